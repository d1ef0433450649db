//! The pipeline's tasks in order of priority, and the time budget for minimizing.

use std::collections::VecDeque;
use std::sync::{Condvar, Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant};

use cgfuzz_base::locking::lock;

use super::identify::CrashSource;

/// The most that one finding's minimizing may take.
pub(super) const MINIMIZING_LIMIT: Duration = Duration::from_secs(30);
/// While a search runs, minimizing may use `HEAD_START` plus `SEARCH_SHARE` of the time that has passed.
const HEAD_START: Duration = Duration::from_millis(300);
const SEARCH_SHARE: f64 = 0.02;
/// The part of the triage time that minimizing may use; the rest is kept for replays and for explaining.
const MINIMIZING_PART: f64 = 0.5;
/// The part of a finding's time to be explained that goes to varying its input. Less than the minimum shows little.
const NEIGHBOURS_PART: f64 = 0.85;
const MIN_EXPLAINING: Duration = Duration::from_millis(150);
/// A search waits while this many crashes are unidentified, which bounds the inbox.
const MAX_UNIDENTIFIED: usize = 64;

#[derive(Debug, Clone, PartialEq, Eq)]
pub(super) enum Task {
    Recheck(String),
    Identify(CrashSource),
    Minimize(String),
    Explain(String),
    /// For a finding that has an explanation, which may be of an earlier build.
    ExplainAgain(String),
}

// Each kind of task waits in a lane of its own, and the lowest number goes first.
const RECHECK: usize = 0;
const IDENTIFY: usize = 1;
const MINIMIZE: usize = 2;
const EXPLAIN: usize = 3;
const EXPLAIN_AGAIN: usize = 4;

impl Task {
    fn lane(&self) -> usize {
        match self {
            Self::Recheck(_) => RECHECK,
            Self::Identify(_) => IDENTIFY,
            Self::Minimize(_) => MINIMIZE,
            Self::Explain(_) => EXPLAIN,
            Self::ExplainAgain(_) => EXPLAIN_AGAIN,
        }
    }
}

#[derive(Default)]
struct Schedule {
    waiting: [VecDeque<Task>; 5],
    running: Vec<Task>,
    done: usize,
    /// No search is running any more, so the remaining tasks may use all the workers.
    is_winding_down: bool,
    is_closed: bool,
    /// When minimizing ends, and when everything does.
    deadlines: Option<(Instant, Instant)>,
    spent_minimizing: Duration,
}

impl Schedule {
    fn open_in(&self, lane: usize) -> usize {
        let running = self.running.iter().filter(|task| task.lane() == lane);
        self.waiting[lane].len() + running.count()
    }

    fn open(&self) -> usize {
        self.running.len() + self.waiting.iter().map(VecDeque::len).sum::<usize>()
    }

    /// While a search runs, thread 0 re-checks and identifies and thread 1 minimizes, so that neither
    /// waits for the other. After it, any thread takes any task. Nothing starts before the re-checks end.
    fn next_for(&mut self, thread: usize, workers: usize) -> Option<Task> {
        let lanes = match thread {
            _ if self.is_winding_down && self.running.len() < workers => RECHECK..EXPLAIN_AGAIN + 1,
            0 if !self.is_winding_down
                || self.running.iter().all(|task| task.lane() >= MINIMIZE) =>
            {
                RECHECK..MINIMIZE
            }
            1 if !self.is_winding_down => MINIMIZE..MINIMIZE + 1,
            _ => return None,
        };
        let are_rechecks_done = self.open_in(RECHECK) == 0;
        let is_rest_done = self.open() == self.open_in(EXPLAIN) + self.open_in(EXPLAIN_AGAIN);
        lanes
            .filter(|&lane| lane == RECHECK || are_rechecks_done)
            // Explaining comes last, since it needs each finding's final input and the ids of all the others.
            .filter(|&lane| lane < EXPLAIN || is_rest_done)
            .find_map(|lane| {
                let place = self.waiting[lane]
                    .iter()
                    .position(|task| !self.running.contains(task))?;
                self.waiting[lane].remove(place)
            })
    }
}

pub(super) struct Queue {
    schedule: Mutex<Schedule>,
    changed: Condvar,
    workers: usize,
    started: Instant,
}

/// A task that is running. It counts as done when this is dropped, also by a panic.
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
        self.queue.change(|schedule| {
            schedule.running.retain(|task| *task != self.task);
            schedule.done += 1;
            schedule.is_closed |= std::thread::panicking();
        });
    }
}

impl Queue {
    pub fn new(workers: usize) -> Self {
        Self {
            schedule: Mutex::default(),
            changed: Condvar::new(),
            workers,
            started: Instant::now(),
        }
    }

    fn change(&self, change: impl FnOnce(&mut Schedule)) {
        change(&mut lock(&self.schedule));
        self.changed.notify_all();
    }

    fn wait_while(
        &self,
        timeout: Duration,
        condition: impl FnMut(&mut Schedule) -> bool,
    ) -> MutexGuard<'_, Schedule> {
        self.changed
            .wait_timeout_while(lock(&self.schedule), timeout, condition)
            .unwrap_or_else(PoisonError::into_inner)
            .0
    }

    pub fn push(&self, task: Task) {
        self.change(|schedule| {
            let lane = &mut schedule.waiting[task.lane()];
            if task.lane() != MINIMIZE || !lane.contains(&task) {
                lane.push_back(task);
            }
        });
    }

    /// An even share of the time left for each finding that has no explanation, if triage has a deadline.
    pub fn time_to_explain(&self) -> Option<Duration> {
        let schedule = lock(&self.schedule);
        let left = schedule
            .deadlines?
            .1
            .saturating_duration_since(Instant::now());
        let rounds = schedule.open_in(EXPLAIN).div_ceil(self.workers).max(1) as u32;
        Some((left / rounds).mul_f64(NEIGHBOURS_PART).max(MIN_EXPLAINING))
    }

    /// Blocks until there is a task for this thread, or none will come.
    pub fn take(&self, thread: usize) -> Option<RunningTask<'_>> {
        let mut schedule = lock(&self.schedule);
        while !schedule.is_closed {
            if let Some(task) = schedule.next_for(thread, self.workers) {
                schedule.running.push(task.clone());
                return Some(RunningTask { queue: self, task });
            }
            schedule = self
                .changed
                .wait(schedule)
                .unwrap_or_else(PoisonError::into_inner);
        }
        None
    }

    /// Returns false if there is still no room after `timeout`.
    pub fn wait_for_room(&self, timeout: Duration) -> bool {
        let is_full = |schedule: &mut Schedule| {
            !schedule.is_closed && schedule.waiting[IDENTIFY].len() >= MAX_UNIDENTIFIED
        };
        !is_full(&mut self.wait_while(timeout, is_full))
    }

    /// Charges `cost` to the budget, and says whether a finding that has `used` this much may go on.
    /// While a search runs, it first sleeps until minimizing is back within its share of the time.
    pub fn may_minimize(&self, cost: Duration, used: Duration) -> bool {
        let spent = {
            let mut schedule = lock(&self.schedule);
            schedule.spent_minimizing += cost;
            schedule.spent_minimizing
        };
        let debt = spent
            .saturating_sub(HEAD_START)
            .div_f64(SEARCH_SHARE)
            .saturating_sub(self.started.elapsed());
        let schedule = self.wait_while(debt, |schedule| {
            !schedule.is_winding_down && !schedule.is_closed
        });
        let fair_share = schedule.deadlines.map_or(MINIMIZING_LIMIT, |(end, _)| {
            let rounds = schedule.open_in(MINIMIZE).div_ceil(self.workers).max(1) as u32;
            // Most findings need far less than an even share of the time left, so each may take twice that.
            let left = end.saturating_duration_since(Instant::now());
            if left.is_zero() {
                left
            } else {
                (left + used) * 2 / rounds
            }
        });
        !schedule.is_closed && used < fair_share.min(MINIMIZING_LIMIT)
    }

    pub fn wind_down(&self, time: Option<Duration>) {
        let now = Instant::now();
        let wanted = time.and_then(|time| {
            Some((
                now.checked_add(time.mul_f64(MINIMIZING_PART))?,
                now.checked_add(time)?,
            ))
        });
        self.change(|schedule| {
            schedule.is_winding_down = true;
            schedule.deadlines = schedule.deadlines.into_iter().chain(wanted).min();
        });
    }

    pub fn wait_until_done(&self, timeout: Duration) -> bool {
        let is_busy = |schedule: &mut Schedule| {
            let has_time = |(_, end)| Instant::now() < end;
            !schedule.is_closed && schedule.open() > 0 && schedule.deadlines.is_none_or(has_time)
        };
        !is_busy(&mut self.wait_while(timeout, is_busy))
    }

    pub fn close(&self) {
        self.change(|schedule| schedule.is_closed = true);
    }

    pub fn progress(&self) -> (usize, usize) {
        let schedule = lock(&self.schedule);
        (schedule.done, schedule.done + schedule.open())
    }

    pub fn has_waiting(&self, task: &Task) -> bool {
        lock(&self.schedule).waiting[task.lane()].contains(task)
    }

    pub fn unidentified(&self) -> usize {
        lock(&self.schedule).open_in(IDENTIFY)
    }
}
