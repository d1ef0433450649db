//! Time that leaves out pauses, so that a stopped job or a suspended machine makes no input late.

use std::time::{Duration, Instant};

/// If a wait lasts this much longer than it should, cgfuzz itself is taken to have been paused, and the wait
/// counts as only one tick.
const LONGEST_DELAY: Duration = Duration::from_millis(50);

/// To be read after each wait of at most `tick`.
pub(super) struct Stopwatch {
    tick: Duration,
    last_read: Instant,
    elapsed: Duration,
}

impl Stopwatch {
    pub fn start(tick: Duration) -> Self {
        Self {
            tick,
            last_read: Instant::now(),
            elapsed: Duration::ZERO,
        }
    }

    pub fn read(&mut self) -> Duration {
        self.read_at(Instant::now())
    }

    fn read_at(&mut self, now: Instant) -> Duration {
        let gap = now - std::mem::replace(&mut self.last_read, now);
        self.elapsed += if gap > self.tick + LONGEST_DELAY {
            self.tick
        } else {
            gap
        };
        self.elapsed
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_pause_counts_as_one_tick() {
        let mut watch = Stopwatch::start(Duration::from_millis(10));
        let start = watch.last_read;
        let readings =
            [12, 3012, 3020].map(|at| watch.read_at(start + Duration::from_millis(at)).as_millis());
        assert_eq!(readings, [12, 22, 30]);
    }
}
