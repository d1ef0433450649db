//! Keeps a search with breakpoints near the speed of a blind one.
//!
//! A run with a whole trace or a log of comparisons meets thousands of traps, and costs as much as dozens of plain
//! runs. Such runs are not limited while they find something. In turns that find nothing, they get a small share
//! of the time.

use std::time::Duration;

use cgfuzz_runner::Target;

use super::time_budget::TimeBudget;

const SHARE: f64 = 0.05;
const ADVANCE: Duration = Duration::from_secs(1);

pub struct TrapTime {
    /// `None` for a target without breakpoints.
    budget: Option<TimeBudget>,
    in_turn: Duration,
}

impl TrapTime {
    pub fn new(target: &Target) -> Self {
        let budget = || TimeBudget::with_advance(SHARE, ADVANCE);
        Self {
            budget: target.has_breakpoints().then(budget),
            in_turn: Duration::ZERO,
        }
    }

    pub fn note(&mut self, time: Duration) {
        self.in_turn += time;
    }

    pub fn end_turn(&mut self, has_found: bool) {
        let time = std::mem::take(&mut self.in_turn);
        if let Some(budget) = self.budget.as_mut().filter(|_| !has_found) {
            budget.spent += time;
        }
    }

    /// Whether work that needs many traps is to be skipped for now.
    pub fn is_used_up(&self) -> bool {
        self.budget.as_ref().is_some_and(TimeBudget::is_used_up)
    }
}
