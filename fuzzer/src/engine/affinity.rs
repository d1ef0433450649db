//! Keeps a worker and its target on one processor. They hand over to each other thousands of times
//! a second, and waking an idle processor each time can cost more than the inputs do.
//!
//! Now and then both are freed for a moment, so that the kernel can move them away from other work.

use std::fs;
use std::time::{Duration, Instant};

use cgfuzz_base::processes;
use rustix::process::{Pid, getpid};
use rustix::thread::{gettid, sched_getaffinity, sched_getcpu, sched_setaffinity};

/// A worker and its target stay on one processor for `BOUND`, and are then free to move for `FREE`.
const BOUND: Duration = Duration::from_millis(250);
const FREE: Duration = Duration::from_millis(4);
/// At most this many threads are moved, since a target may have left any number of processes behind.
const MOST_THREADS: usize = 256;

#[derive(Clone, Copy, PartialEq, Eq)]
enum Binding {
    Untouched,
    Bound,
    LetGo,
}

pub struct CpuAffinity {
    is_on: bool,
    hold: Binding,
    has_seen_threads: bool,
    next_change: Instant,
}

impl CpuAffinity {
    /// For the calling thread, which must be the one that starts the target.
    pub fn new() -> Self {
        let is_possible = fs::exists("/proc/thread-self/children").unwrap_or(false);
        Self {
            is_on: is_possible && std::env::var_os("CGFUZZ_NO_AFFINITY").is_none(),
            hold: Binding::Untouched,
            has_seen_threads: false,
            // The first binding is delayed, so that a target that starts threads has usually done so by then.
            next_change: Instant::now() + BOUND / 4,
        }
    }

    /// Binds or frees the worker and its target, if that is due. A target that has ever used threads stays
    /// free, because running them all on one processor would hide their races.
    pub fn tend(&mut self, target_uses_threads: bool) {
        self.has_seen_threads |= target_uses_threads;
        if !self.is_on || Instant::now() < self.next_change {
            return;
        }
        // The main thread is never bound, so its mask is what the user allows, even after a later `taskset`.
        let Ok(mut wanted) = sched_getaffinity(Some(getpid())) else {
            return;
        };
        let may_bind = !self.has_seen_threads && wanted.count() > 1;
        self.hold = match self.hold {
            Binding::Bound => Binding::LetGo,
            _ if may_bind => Binding::Bound,
            unchanged => unchanged,
        };
        if self.hold == Binding::Bound {
            wanted.clear();
            wanted.set(sched_getcpu());
        }
        // The mask is set again even if already freed, since a thread that started meanwhile may be bound.
        if self.hold != Binding::Untouched {
            family()
                .into_iter()
                .for_each(|thread| _ = sched_setaffinity(Some(thread), &wanted));
        }
        self.next_change = Instant::now()
            + if may_bind && self.hold == Binding::LetGo {
                FREE
            } else {
                BOUND
            };
    }
}

/// This thread, and every thread of the processes that descend from it.
fn family() -> Vec<Pid> {
    let own = gettid().as_raw_pid().cast_unsigned();
    let others = processes::descendants_of(own, MOST_THREADS, drop)
        .into_iter()
        .flat_map(processes::threads_of);
    let threads = std::iter::once(own).chain(others).take(MOST_THREADS);
    threads
        .filter_map(|thread| Pid::from_raw(thread.cast_signed()))
        .collect()
}
