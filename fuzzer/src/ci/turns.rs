//! Runs the schedule on threads, then the closing work: the rest of triage, each target's health, and pruning.

use std::sync::Mutex;
use std::thread::{self, ScopedJoinHandle};
use std::time::{Duration, Instant};

use cgfuzz_base::locking::lock;
use cgfuzz_base::{Cancel, interrupts, threads};
use cgfuzz_triage::store::Store;

use super::member::Member;
use super::schedule::Schedule;
use super::{Deadlines, TICK};
use crate::engine::{Statistics, StopReason};
use crate::search::Supervisor;

/// A step of triage may take this share of the time that is left, so that the next has some.
const TRIAGE_SHARE: f64 = 0.6;
/// The same where no target waits for a processor, so that only pruning follows.
const UNSHARED_TRIAGE: f64 = 0.85;
const INTERNAL_ERROR: &str = "cgfuzz hit an internal error; what it found is stored";

fn until(end: Instant) -> Duration {
    end.saturating_duration_since(Instant::now())
}

struct TurnSupervisor<'a> {
    index: usize,
    schedule: &'a Mutex<Schedule>,
    started: Instant,
    closing: Instant,
    triage_share: f64,
}

impl Supervisor for TurnSupervisor<'_> {
    fn watch(&mut self, statistics: &Statistics) -> Option<StopReason> {
        let covered = (statistics.turns > 0).then_some(statistics.coverage.covered);
        let now = self.started.elapsed().as_secs_f64();
        let goes_on = lock(self.schedule).report(self.index, now, covered);
        (!goes_on).then_some(StopReason::Time)
    }

    fn triage_limit(&self) -> Duration {
        let allowed =
            lock(self.schedule).triage_time(self.index, self.started.elapsed().as_secs_f64());
        Duration::from_secs_f64(allowed.min(until(self.closing).as_secs_f64() * self.triage_share))
    }
}

pub fn fuzz(members: &mut [Member], store: &Store, cores: usize, deadlines: Deadlines) {
    let members: Vec<_> = members
        .iter_mut()
        .filter(|member| member.is_usable())
        .map(Mutex::new)
        .collect();
    let limits = members
        .iter()
        .map(|member| lock(member).config.search.workers);
    let (started, span) = (Instant::now(), until(deadlines.search).as_secs_f64());
    let (schedule, now) = (&Mutex::new(Schedule::new(limits, cores, span)), || {
        started.elapsed().as_secs_f64()
    });
    let triage_share = if members.len() <= cores {
        UNSHARED_TRIAGE
    } else {
        TRIAGE_SHARE
    };
    thread::scope(|scope| {
        let mut running: Vec<(usize, ScopedJoinHandle<bool>)> = Vec::new();
        loop {
            let mut locked = lock(schedule);
            for (index, thread) in running.extract_if(.., |(_, thread)| thread.is_finished()) {
                let retires = thread
                    .join()
                    .inspect_err(|_| lock(&members[index]).fail(INTERNAL_ERROR));
                locked.end(index, now(), retires.unwrap_or(true));
            }
            while interrupts::count() == 0
                && let Some((index, workers)) = locked.begin(now())
            {
                let member = &members[index];
                let take_turn = move || {
                    let mut supervisor = TurnSupervisor {
                        index,
                        schedule,
                        started,
                        closing: deadlines.closing,
                        triage_share,
                    };
                    lock(member).take_turn(store, workers, until(deadlines.search), &mut supervisor)
                };
                match threads::spawn_in(scope, take_turn) {
                    Ok(thread) => running.push((index, thread)),
                    Err(error) => {
                        lock(member).fail(&error.to_string());
                        locked.end(index, now(), true);
                    }
                }
            }
            drop(locked);
            if running.is_empty() {
                return;
            }
            thread::sleep(TICK * 2);
        }
    });
}

pub fn close(members: &mut [Member], store: &Store, cores: usize, end: Instant) {
    let mut behind: Vec<_> = members
        .iter_mut()
        .filter(|member| member.has_triage_left())
        .collect();
    // A crash that has no id yet matters more than an input that could be smaller.
    behind.sort_by_key(|member| member.untriaged() == 0);
    let workers = (cores / behind.len().max(1)).max(1);
    in_parallel(behind, cores, end, |member, rounds, _| {
        let time = until(end).mul_f64(if member.untriaged() > 0 {
            1.0
        } else {
            TRIAGE_SHARE
        });
        member.finish_triage(store, workers, time / rounds);
    });
    for member in members.iter_mut().filter(|member| member.is_usable()) {
        member.examine(store);
    }
}

pub fn prune(members: Vec<&mut Member>, cores: usize, end: Instant) {
    in_parallel(members, cores, end, |member, _, cancel| {
        member.prune(cancel)
    });
}

/// `work` is told how many rounds are left, this one included, and gets a flag that is set at `end`.
fn in_parallel(
    members: Vec<&mut Member>,
    cores: usize,
    end: Instant,
    work: impl Fn(&mut Member, u32, &Cancel) + Sync,
) {
    let (threads, queue, cancel) = (
        cores.min(members.len()),
        Mutex::new(members.into_iter()),
        Cancel::default(),
    );
    let next = || {
        let mut queue = lock(&queue);
        let rounds = queue.len().div_ceil(cores) as u32;
        Some((queue.next().filter(|_| interrupts::count() == 0)?, rounds))
    };
    let serve = || {
        for (member, rounds) in std::iter::from_fn(&next) {
            if std::panic::catch_unwind(std::panic::AssertUnwindSafe(|| {
                work(member, rounds, &cancel)
            }))
            .is_err()
            {
                member.fail(INTERNAL_ERROR);
            }
        }
    };
    thread::scope(|scope| {
        // Work that gets no thread stays undone, which the verdict hears of.
        let threads: Vec<_> = (0..threads)
            .filter_map(|_| threads::spawn_in(scope, serve).ok())
            .collect();
        while !threads.iter().all(ScopedJoinHandle::is_finished) {
            if interrupts::count() > 0 || until(end).is_zero() {
                cancel.set();
            }
            thread::sleep(TICK);
        }
    });
}
