//! Shares `--iterations` and `--plateau` among the workers. A worker claims a batch's worth of
//! mutants before it runs them, so that together the workers never run more than was asked for.

use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;

use super::config::{StopConditions, StopReason};

#[derive(Default)]
pub struct IterationBudget {
    stop: StopConditions,
    done: AtomicU64,
    /// The mutants that have run, plus those that workers are about to run.
    claimed: AtomicU64,
    /// How many mutants had run when the coverage last grew.
    last_find: AtomicU64,
}

impl IterationBudget {
    pub fn new(stop: StopConditions) -> Self {
        Self {
            stop,
            ..Self::default()
        }
    }

    pub fn done(&self) -> u64 {
        self.done.load(Relaxed)
    }

    /// Whether a count of mutants ends the search, and not only the clock.
    pub fn is_limited(&self) -> bool {
        self.limit().is_some()
    }

    /// The count of mutants at which the search ends unless it finds more, and why it ends there.
    fn limit(&self) -> Option<(u64, StopReason)> {
        let last_find = self.last_find.load(Relaxed);
        let iterations = self
            .stop
            .iterations
            .map(|count| (count, StopReason::Iterations));
        let plateau = self
            .stop
            .plateau
            .map(|count| (count.saturating_add(last_find), StopReason::Plateau));
        let limits = iterations.into_iter().chain(plateau);
        limits.min_by_key(|&(limit, _)| limit)
    }

    /// Claims the right to run up to `wanted` mutants, and returns how many were granted.
    pub fn claim(&self, wanted: usize) -> usize {
        let limit = self.limit().map_or(u64::MAX, |(limit, _)| limit);
        let grant = |claimed: u64| limit.saturating_sub(claimed).min(wanted as u64);
        let add = |claimed| Some(claimed + grant(claimed));
        let before = self.claimed.fetch_update(Relaxed, Relaxed, add);
        before.map_or(0, grant) as usize
    }

    /// Ends a claim and gives back its unused part. Returns why to stop, if the budget is spent.
    pub fn settle(&self, granted: usize, used: usize) -> Option<StopReason> {
        self.claimed.fetch_sub((granted - used) as u64, Relaxed);
        let done = self.done.fetch_add(used as u64, Relaxed) + used as u64;
        let (limit, reason) = self.limit()?;
        (done >= limit).then_some(reason)
    }

    /// Restarts the count for `--plateau`. `ahead` mutants of the finder's batch are not yet in `done`.
    pub fn note_find(&self, ahead: usize, has_new_line: bool) {
        if has_new_line || !self.stop.plateau_counts_only_lines {
            self.last_find
                .fetch_max(self.done() + ahead as u64, Relaxed);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn budget(iterations: Option<u64>, plateau: Option<u64>) -> IterationBudget {
        IterationBudget::new(StopConditions {
            iterations,
            plateau,
            ..StopConditions::default()
        })
    }

    #[test]
    fn claims_never_pass_the_limit_and_what_is_unused_comes_back() {
        let budget = budget(Some(100), None);
        assert_eq!([70, 70, 70].map(|wanted| budget.claim(wanted)), [70, 30, 0]);
        assert_eq!(budget.settle(70, 50), None);
        assert_eq!(budget.claim(70), 20);
        assert_eq!(budget.settle(30, 30), None);
        assert_eq!(budget.settle(20, 20), Some(StopReason::Iterations));
    }

    #[test]
    fn racing_workers_run_exactly_the_limit() {
        let budget = budget(Some(100_000), None);
        let work = || {
            while let granted @ 1.. = budget.claim(7) {
                budget.settle(granted, granted.div_ceil(2));
            }
        };
        std::thread::scope(|scope| (0..4).for_each(|_| drop(scope.spawn(work))));
        assert_eq!(budget.done(), 100_000);
    }

    #[test]
    fn a_find_moves_the_plateau_but_not_the_iterations() {
        let budget = budget(Some(150), Some(100));
        assert_eq!(budget.claim(500), 100);
        budget.note_find(30, false);
        assert_eq!(budget.settle(100, 100), None);
        assert_eq!(budget.claim(500), 30);
        assert_eq!(budget.settle(30, 30), Some(StopReason::Plateau));
        budget.note_find(0, false);
        assert_eq!(budget.claim(500), 20);
    }

    #[test]
    fn a_plateau_of_lines_ignores_new_edges() {
        let mut budget = budget(None, Some(100));
        budget.stop.plateau_counts_only_lines = true;
        budget.note_find(50, false);
        budget.note_find(10, true);
        assert_eq!(budget.claim(500), 110);
    }
}
