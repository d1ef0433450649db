//! Holds some kind of work to a share of the search's time.

use std::time::{Duration, Instant};

pub struct Allowance {
    started: Instant,
    pub spent: Duration,
    share: f64,
    advance: Duration,
}

impl Allowance {
    pub fn new(share: f64) -> Self {
        Self::with_advance(share, Duration::ZERO)
    }

    /// For work that pays most at the start.
    pub fn with_advance(share: f64, advance: Duration) -> Self {
        Self {
            started: Instant::now(),
            spent: Duration::ZERO,
            share,
            advance,
        }
    }

    pub fn is_used_up(&self) -> bool {
        self.spent > self.advance + self.started.elapsed().mul_f64(self.share)
    }
}
