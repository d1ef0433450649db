//! The jobs in order of need, and how much time each may take.

use std::collections::VecDeque;
use std::sync::{Condvar, Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant};

use cgfuzz_base::locking::lock;

use super::identify::CrashSource;

/// The most that one finding's minimizing may take.
pub(super) const MINIMIZING_LIMIT: Duration = Duration::from_secs(30);
/// Beside a search, minimizing gets this head start, then this share of the time.
const HEAD_START: Duration = Duration::from_millis(300);
const SHARE: f64 = 0.02;
/// The part of the triage time that minimizing may use; the rest is kept for replays.
const MINIMIZING_PART: f64 = 0.7;
/// A search waits while this many crashes are unidentified, which bounds the inbox.
const BACKLOG: usize = 64;

#[derive(Debug, Clone, PartialEq, Eq)]
pub(super) enum Task {
    Recheck(String),
    Identify(CrashSource),
    Minimize(String),
}

const RECHECK: usize = 0;
const IDENTIFY: usize = 1;
const MINIMIZE: usize = 2;

impl Task {
    fn lane(&self) -> usize {
        match self {
            Self::Recheck(_) => RECHECK,
            Self::Identify(_) => IDENTIFY,
            Self::Minimize(_) => MINIMIZE,
        }
    }
}

#[derive(Default)]
struct Lanes {
    waiting: [VecDeque<Task>; 3],
    running: Vec<Task>,
    done: usize,
    is_winding_down: bool,
    is_closed: bool,
    /// When minimizing ends, and when everything does.
    deadlines: Option<(Instant, Instant)>,
    spent_minimizing: Duration,
}

impl Lanes {
    fn open_in(&self, lane: usize) -> usize {
        self.waiting[lane].len()
            + self
                .running
                .iter()
                .filter(|task| task.lane() == lane)
                .count()
    }

    fn open(&self) -> usize {
        self.running.len() + self.waiting.iter().map(VecDeque::len).sum::<usize>()
    }

    /// Beside a search, thread 0 identifies and thread 1 polishes, so that neither waits for the other.
    fn next_for(&mut self, thread: usize, workers: usize) -> Option<Task> {
        let lanes = match thread {
            _ if self.is_winding_down && self.running.len() < workers => RECHECK..MINIMIZE + 1,
            0 if !self.is_winding_down
                || self.running.iter().all(|task| task.lane() == MINIMIZE) =>
            {
                RECHECK..MINIMIZE
            }
            1 if !self.is_winding_down => MINIMIZE..MINIMIZE + 1,
            _ => return None,
        };
        let are_rechecks_done = self.open_in(RECHECK) == 0;
        lanes
            .filter(|&lane| lane == RECHECK || are_rechecks_done)
            .find_map(|lane| {
                let place = self.waiting[lane]
                    .iter()
                    .position(|task| !self.running.contains(task))?;
                self.waiting[lane].remove(place)
            })
    }
}

pub(super) struct Queue {
    lanes: Mutex<Lanes>,
    changed: Condvar,
    workers: usize,
    started: Instant,
}

/// A job that is running. It counts as done when this is dropped, also by a panic.
pub(super) struct RunningTask<'a> {
    queue: &'a Queue,
    task: Task,
}

impl RunningTask<'_> {
    pub fn task(&self) -> &Task {
        &self.task
    }

    pub fn give_back(&self) {
        self.queue.push(self.task.clone());
    }
}

impl Drop for RunningTask<'_> {
    fn drop(&mut self) {
        self.queue.change(|lanes| {
            lanes.running.retain(|task| *task != self.task);
            lanes.done += 1;
            lanes.is_closed |= std::thread::panicking();
        });
    }
}

impl Queue {
    pub fn new(workers: usize) -> Self {
        Self {
            lanes: Mutex::default(),
            changed: Condvar::new(),
            workers,
            started: Instant::now(),
        }
    }

    fn change(&self, change: impl FnOnce(&mut Lanes)) {
        change(&mut lock(&self.lanes));
        self.changed.notify_all();
    }

    fn wait_while(
        &self,
        patience: Duration,
        condition: impl FnMut(&mut Lanes) -> bool,
    ) -> MutexGuard<'_, Lanes> {
        self.changed
            .wait_timeout_while(lock(&self.lanes), patience, condition)
            .unwrap_or_else(PoisonError::into_inner)
            .0
    }

    pub fn push(&self, task: Task) {
        self.change(|lanes| {
            let lane = &mut lanes.waiting[task.lane()];
            if task.lane() != MINIMIZE || !lane.contains(&task) {
                lane.push_back(task);
            }
        });
    }

    /// Blocks until there is a job for this thread, or none will come.
    pub fn take(&self, thread: usize) -> Option<RunningTask<'_>> {
        let mut lanes = lock(&self.lanes);
        while !lanes.is_closed {
            if let Some(task) = lanes.next_for(thread, self.workers) {
                lanes.running.push(task.clone());
                return Some(RunningTask { queue: self, task });
            }
            lanes = self
                .changed
                .wait(lanes)
                .unwrap_or_else(PoisonError::into_inner);
        }
        None
    }

    /// Returns false if there is still no room after `patience`.
    pub fn wait_for_room(&self, patience: Duration) -> bool {
        let is_full =
            |lanes: &mut Lanes| !lanes.is_closed && lanes.waiting[IDENTIFY].len() >= BACKLOG;
        !is_full(&mut self.wait_while(patience, is_full))
    }

    /// Books `cost` of minimizing, and says whether a finding that has used `used` may go on. Beside
    /// a search it first sleeps off what is over the share.
    pub fn may_minimize(&self, cost: Duration, used: Duration) -> bool {
        let spent = {
            let mut lanes = lock(&self.lanes);
            lanes.spent_minimizing += cost;
            lanes.spent_minimizing
        };
        let debt = spent
            .saturating_sub(HEAD_START)
            .div_f64(SHARE)
            .saturating_sub(self.started.elapsed());
        let lanes = self.wait_while(debt, |lanes| !lanes.is_winding_down && !lanes.is_closed);
        let fair_share = lanes.deadlines.map_or(MINIMIZING_LIMIT, |(end, _)| {
            let turns = lanes.open_in(MINIMIZE).div_ceil(self.workers).max(1) as u32;
            // Most findings need far less than an even share, so each may take two.
            let left = end.saturating_duration_since(Instant::now());
            if left.is_zero() {
                left
            } else {
                (left + used) * 2 / turns
            }
        });
        !lanes.is_closed && used < fair_share.min(MINIMIZING_LIMIT)
    }

    pub fn wind_down(&self, time: Option<Duration>) {
        let now = Instant::now();
        let wanted = time.and_then(|time| {
            Some((
                now.checked_add(time.mul_f64(MINIMIZING_PART))?,
                now.checked_add(time)?,
            ))
        });
        self.change(|lanes| {
            lanes.is_winding_down = true;
            lanes.deadlines = lanes.deadlines.into_iter().chain(wanted).min();
        });
    }

    pub fn wait_until_done(&self, patience: Duration) -> bool {
        let is_busy = |lanes: &mut Lanes| {
            !lanes.is_closed
                && lanes.open() > 0
                && lanes.deadlines.is_none_or(|(_, end)| Instant::now() < end)
        };
        !is_busy(&mut self.wait_while(patience, is_busy))
    }

    pub fn close(&self) {
        self.change(|lanes| lanes.is_closed = true);
    }

    pub fn progress(&self) -> (usize, usize) {
        let lanes = lock(&self.lanes);
        (lanes.done, lanes.done + lanes.open())
    }

    pub fn unidentified(&self) -> usize {
        lock(&self.lanes).open_in(IDENTIFY)
    }
}
