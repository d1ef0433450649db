//! Inputs from other machines that wait for the search to run them.

use std::collections::VecDeque;
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use cgfuzz_base::locking::lock;

/// Inputs come from the remote store in bundles called packs. No more packs are read while the search has
/// this many bytes still to run.
const WAITING_BYTES: usize = 64 << 20;
const TICK: Duration = Duration::from_millis(5);

#[derive(Debug, Clone)]
pub struct Arrivals(Arc<Mutex<Waiting>>);

#[derive(Debug)]
struct Waiting {
    inputs: VecDeque<Vec<u8>>,
    bytes: usize,
    /// How many inputs have come in all, including those that the search has taken.
    count: usize,
    is_closed: bool,
    /// Whether the first exchange with the remote has ended. That one reads the whole corpus that the
    /// machines share.
    has_caught_up: bool,
    /// A remote that has sent nothing for `patience` since `last_change` is not waited for.
    patience: Duration,
    last_change: Instant,
}

impl Arrivals {
    pub(super) fn new(patience: Duration) -> Self {
        Self(Arc::new(Mutex::new(Waiting {
            inputs: VecDeque::new(),
            bytes: 0,
            count: 0,
            is_closed: false,
            has_caught_up: false,
            patience,
            last_change: Instant::now(),
        })))
    }

    /// For inputs that come from this machine, so that there is no first exchange to wait for.
    pub fn local() -> Self {
        let arrivals = Self::new(Duration::ZERO);
        arrivals.catch_up();
        arrivals
    }

    pub fn take(&self, most: usize) -> Vec<Vec<u8>> {
        let mut waiting = lock(&self.0);
        let count = most.min(waiting.inputs.len());
        let inputs: Vec<_> = waiting.inputs.drain(..count).collect();
        waiting.bytes -= inputs.iter().map(Vec::len).sum::<usize>();
        if count > 0 {
            waiting.last_change = Instant::now();
        }
        inputs
    }

    /// Waits a moment if no input is here. Returns false once the common corpus has all been taken,
    /// or the remote has kept silent for too long.
    pub fn wait(&self) -> bool {
        let waiting = lock(&self.0);
        if !waiting.inputs.is_empty() {
            return true;
        }
        let expects_more =
            !waiting.has_caught_up && waiting.last_change.elapsed() < waiting.patience;
        drop(waiting);
        if expects_more {
            std::thread::sleep(TICK);
        }
        expects_more
    }

    pub fn count(&self) -> usize {
        lock(&self.0).count
    }

    pub(super) fn catch_up(&self) {
        lock(&self.0).has_caught_up = true;
    }

    /// The search has ended, and wants no more. Returns how many inputs it has left.
    pub(super) fn close(&self) -> usize {
        let mut waiting = lock(&self.0);
        waiting.is_closed = true;
        waiting.inputs.len()
    }

    /// Whether to read another pack. If the queue is full, the first exchange waits for room, because it must
    /// read the whole shared corpus. A later exchange returns false at once.
    pub fn wait_for_room(&self) -> bool {
        loop {
            let waiting = lock(&self.0);
            let has_room = waiting.bytes < WAITING_BYTES;
            if waiting.is_closed || has_room || waiting.has_caught_up {
                return has_room && !waiting.is_closed;
            }
            drop(waiting);
            std::thread::sleep(TICK);
        }
    }

    pub fn push(&self, input: &[u8]) {
        let mut waiting = lock(&self.0);
        waiting.bytes += input.len();
        waiting.count += 1;
        waiting.inputs.push_back(input.to_vec());
    }
}
