//! Runs the schedule on threads, then the closing work: the rest of triage, each target's health, and pruning.

use std::sync::{Arc, Mutex};
use std::thread::{self, ScopedJoinHandle};
use std::time::{Duration, Instant};

use cgfuzz_base::locking::lock;
use cgfuzz_base::{Cancel, interrupts, threads};
use cgfuzz_triage::store::Store;

use super::schedule::{Relevance, Schedule};
use super::target_run::TargetRun;
use super::{Deadlines, TICK};
use crate::engine::{Focus, Statistics, StopReason};
use crate::search::Supervisor;

/// A step of triage may take this share of the time that is left, so that the next has some.
const TRIAGE_SHARE: f64 = 0.6;
/// Replaces `TRIAGE_SHARE` if every target has a processor of its own, since then only pruning follows.
const UNSHARED_TRIAGE: f64 = 0.85;
/// How often a job that may need its reserve looks for findings.
const RESERVE_POLL: Duration = Duration::from_millis(500);
const INTERNAL_ERROR: &str = "cgfuzz hit an internal error; what it found is stored";

fn until(end: Instant) -> Duration {
    end.saturating_duration_since(Instant::now())
}

/// Time that the search gives up if it has findings for which other commits are to be built.
pub struct Reserve<'a> {
    pub time: Duration,
    pub is_needed: Box<dyn Fn() -> bool + 'a>,
}

impl Reserve<'_> {
    /// If the search must end now, returns when triage must.
    fn claim(&self, deadlines: Deadlines) -> Option<Instant> {
        let left = until(deadlines.search);
        let is_due = left <= self.time && (self.is_needed)();
        deadlines.closing.checked_sub(left).filter(|_| is_due)
    }
}

fn relevance(focus: Option<&Arc<Focus>>) -> Relevance {
    match focus {
        Some(focus) if focus.is_empty() => Relevance::Unrelated,
        Some(focus) if !focus.is_reached() => Relevance::Contains,
        _ => Relevance::Reaches,
    }
}

/// Reports a turn to the schedule, and stops it when the schedule says so.
struct TurnSupervisor<'a> {
    index: usize,
    schedule: &'a Mutex<Schedule>,
    started: Instant,
    closing: &'a Mutex<Instant>,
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
        let closing = *lock(self.closing);
        Duration::from_secs_f64(allowed.min(until(closing).as_secs_f64() * self.triage_share))
    }
}

/// Gives the targets their turns until the deadline for searching. Returns when triage must end.
pub fn fuzz(
    runs: &mut [TargetRun],
    store: &Store,
    cores: usize,
    deadlines: Deadlines,
    mut reserve: Option<Reserve>,
) -> Instant {
    let runs: Vec<_> = runs
        .iter_mut()
        .filter(|run| run.is_usable())
        .map(Mutex::new)
        .collect();
    let limits = runs.iter().map(|run| lock(run).config.search.workers);
    let focus_of = |run| lock::<&mut TargetRun>(run).config.search.focus.clone();
    let focuses: Vec<_> = runs.iter().map(focus_of).collect();
    let closing = &Mutex::new(deadlines.closing);
    let started = Instant::now();
    let mut polled = started;
    let now = || started.elapsed().as_secs_f64();
    let span = until(deadlines.search).as_secs_f64();
    let schedule = &Mutex::new(Schedule::new(limits, cores, span));
    let triage_share = if runs.len() <= cores {
        UNSHARED_TRIAGE
    } else {
        TRIAGE_SHARE
    };
    thread::scope(|scope| {
        let mut running: Vec<(usize, ScopedJoinHandle<bool>)> = Vec::new();
        loop {
            if polled.elapsed() >= RESERVE_POLL && lock(schedule).has_served_all() {
                polled = Instant::now();
                if let Some(end) = reserve.as_ref().and_then(|time| time.claim(deadlines)) {
                    *lock(closing) = end;
                    lock(schedule).end_at(now());
                    reserve = None;
                }
            }
            let mut locked = lock(schedule);
            for (index, focus) in focuses.iter().enumerate() {
                locked.set_relevance(index, relevance(focus.as_ref()));
            }
            for (index, thread) in running.extract_if(.., |(_, thread)| thread.is_finished()) {
                let retires = thread
                    .join()
                    .inspect_err(|_| lock(&runs[index]).fail(INTERNAL_ERROR));
                locked.end(index, now(), retires.unwrap_or(true));
            }
            while interrupts::count() == 0
                && let Some((index, workers)) = locked.begin(now())
            {
                let run = &runs[index];
                let take_turn = move || {
                    let mut supervisor = TurnSupervisor {
                        index,
                        schedule,
                        started,
                        closing,
                        triage_share,
                    };
                    lock(run).take_turn(store, workers, until(deadlines.search), &mut supervisor)
                };
                match threads::spawn_in(scope, take_turn) {
                    Ok(thread) => running.push((index, thread)),
                    Err(error) => {
                        lock(run).fail(&error.to_string());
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
    *lock(closing)
}

/// Finishes the triage that the turns left, and then checks the health of each target.
pub fn close(runs: &mut [TargetRun], store: &Store, cores: usize, end: Instant) {
    let mut behind: Vec<_> = runs
        .iter_mut()
        .filter(|run| run.has_triage_left())
        .collect();
    // A crash that has no id yet matters more than an input that could be smaller.
    behind.sort_by_key(|run| run.untriaged() == 0);
    let workers = (cores / behind.len().max(1)).max(1);
    in_parallel(behind, cores, end, |run, rounds, _| {
        let time = until(end).mul_f64(if run.untriaged() > 0 {
            1.0
        } else {
            TRIAGE_SHARE
        });
        run.finish_triage(store, workers, time / rounds);
    });
    for run in runs.iter_mut().filter(|run| run.is_usable()) {
        run.examine(store);
    }
}

pub fn prune(runs: Vec<&mut TargetRun>, cores: usize, end: Instant) {
    in_parallel(runs, cores, end, |run, _, cancel| run.prune(cancel));
}

/// Calls `work` with a flag that is set at `end`, or by an interrupt.
pub fn until_deadline<T: Send>(
    end: Instant,
    work: impl FnOnce(&Cancel) -> T + Send,
) -> anyhow::Result<T> {
    let cancel = Cancel::default();
    thread::scope(|scope| {
        let thread = threads::spawn_in(scope, || work(&cancel))?;
        wait_for(std::slice::from_ref(&thread), end, &cancel);
        thread.join().map_err(|_| anyhow::anyhow!(INTERNAL_ERROR))
    })
}

fn wait_for<T>(threads: &[ScopedJoinHandle<T>], end: Instant, cancel: &Cancel) {
    while !threads.iter().all(ScopedJoinHandle::is_finished) {
        if interrupts::count() > 0 || until(end).is_zero() {
            cancel.set();
        }
        thread::sleep(TICK);
    }
}

/// Calls `work` for each target, on up to `cores` threads. It is told how many targets its thread
/// has left, this one included, and gets a flag that is set at `end`.
fn in_parallel(
    runs: Vec<&mut TargetRun>,
    cores: usize,
    end: Instant,
    work: impl Fn(&mut TargetRun, u32, &Cancel) + Sync,
) {
    let threads = cores.min(runs.len());
    let queue = Mutex::new(runs.into_iter());
    let cancel = Cancel::default();
    let next = || {
        let mut queue = lock(&queue);
        let rounds = queue.len().div_ceil(cores) as u32;
        Some((queue.next().filter(|_| interrupts::count() == 0)?, rounds))
    };
    let serve = || {
        for (run, rounds) in std::iter::from_fn(&next) {
            if std::panic::catch_unwind(std::panic::AssertUnwindSafe(|| work(run, rounds, &cancel)))
                .is_err()
            {
                run.fail(INTERNAL_ERROR);
            }
        }
    };
    thread::scope(|scope| {
        // If no thread can be started, the work stays undone, and the verdict reports that.
        let threads: Vec<_> = (0..threads)
            .filter_map(|_| threads::spawn_in(scope, serve).ok())
            .collect();
        wait_for(&threads, end, &cancel);
    });
}
