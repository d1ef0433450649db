//! Limits one kind of work to a share of the search's time.

use std::time::{Duration, Instant};

/// The caller adds the time that the work takes to `spent`, and skips the work while the budget is
/// used up.
pub struct TimeBudget {
    started: Instant,
    pub spent: Duration,
    share: f64,
    advance: Duration,
}

impl TimeBudget {
    pub fn new(share: f64) -> Self {
        Self::with_advance(share, Duration::ZERO)
    }

    /// Grants `advance` at once besides the share, for work that pays most at the start.
    pub fn with_advance(share: f64, advance: Duration) -> Self {
        Self {
            started: Instant::now(),
            spent: Duration::ZERO,
            share,
            advance,
        }
    }

    pub fn is_used_up(&self) -> bool {
        !self.allows(Duration::ZERO)
    }

    /// Whether work that cannot be cut short, and is expected to take `time`, would stay within the budget.
    pub fn allows(&self, time: Duration) -> bool {
        self.spent + time <= self.advance + self.started.elapsed().mul_f64(self.share)
    }
}
