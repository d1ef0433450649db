//! Keeps a worker and its target on one processor. They take turns, thousands of times a second, and
//! waking an idle processor for each turn can cost more than the inputs do.
//!
//! Now and then both are let go for a moment, so that the kernel can move them away from other work.

use std::fs;
use std::time::{Duration, Instant};

use rustix::process::Pid;
use rustix::thread::{CpuSet, gettid, sched_getaffinity, sched_getcpu, sched_setaffinity};

const BOUND: Duration = Duration::from_millis(250);
const FREE: Duration = Duration::from_millis(4);
/// A target may have left any number of processes.
const MOST_THREADS: usize = 256;

pub struct Placement {
    /// `None` if the worker is never to be bound.
    allowed: Option<CpuSet>,
    is_bound: bool,
    next_change: Instant,
}

impl Placement {
    /// For the calling thread, which must be the one that starts the target.
    pub fn new() -> Self {
        let is_possible = fs::exists("/proc/thread-self/children").unwrap_or(false);
        let is_wanted = is_possible && std::env::var_os("CGFUZZ_NO_AFFINITY").is_none();
        let allowed = sched_getaffinity(None).ok().filter(|allowed| is_wanted && allowed.count() > 1);
        // A target that starts threads shows it before it is first bound.
        Self { allowed, is_bound: false, next_change: Instant::now() + BOUND / 4 }
    }

    /// Threads on one processor would hide their races, so a target that has used any stays free.
    pub fn tend(&mut self, target_uses_threads: bool) {
        let Some(allowed) = self.allowed.filter(|_| Instant::now() >= self.next_change) else { return };
        self.is_bound = !self.is_bound && !target_uses_threads;
        let mut here = CpuSet::new();
        here.set(sched_getcpu());
        for thread in family() {
            let _ = sched_setaffinity(Some(thread), if self.is_bound { &here } else { &allowed });
        }
        self.next_change = Instant::now() + if self.is_bound { BOUND } else { FREE };
        self.allowed.take_if(|_| target_uses_threads);
    }
}

/// This thread, and every thread of the processes that descend from it.
fn family() -> Vec<Pid> {
    let (mut threads, mut next) = (vec![gettid()], 0);
    while next < threads.len() && threads.len() < MOST_THREADS {
        let id = threads[next].as_raw_nonzero();
        let children = fs::read_to_string(format!("/proc/{id}/task/{id}/children")).unwrap_or_default();
        let tasks = children.split_whitespace().flat_map(|child| fs::read_dir(format!("/proc/{child}/task")));
        let ids = tasks.flatten().flatten().filter_map(|task| task.file_name().to_str()?.parse().ok());
        threads.extend(ids.filter_map(Pid::from_raw).take(MOST_THREADS));
        next += 1;
    }
    threads
}
