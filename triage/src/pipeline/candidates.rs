//! Repeats of a crash at an oracle that may show another bug. They wait here, in memory, for an experiment.

use std::collections::{HashMap, VecDeque};
use std::time::{Duration, Instant};

use crate::analysis::Diagnosis;
use crate::oracle::{Edges, Sieve};

/// The most that may wait with one raw stack, and the most bytes that may wait in all.
const MAX_PER_STACK: usize = 128;
const MAX_BYTES: usize = 32 << 20;
/// The experiments may take `HEAD_START` plus `SHARE` of the time that has passed.
const HEAD_START: Duration = Duration::from_secs(10);
const SHARE: f64 = 0.05;

pub(super) struct Candidate {
    pub raw_key: u64,
    pub input: Vec<u8>,
    /// `None` until the search knows that the crash is at an oracle, and traces it.
    pub edges: Option<Edges>,
    /// The edges that it was chosen for.
    pub novel: Edges,
}

/// An oracle at which a finding has failed in this run.
pub(super) struct Watched {
    pub diagnosis: Diagnosis,
    /// `None` until its findings have been examined.
    pub sieve: Option<Sieve>,
}

pub(super) struct Candidates {
    /// By the id of the first finding there.
    pub oracles: HashMap<String, Watched>,
    pub waiting: VecDeque<Candidate>,
    /// The edges that passing inputs have taken in the search.
    pub passing_edges: Vec<u32>,
    /// Whether the queue has a task for them.
    pub is_scheduled: bool,
    pub spent: Duration,
    started: Instant,
}

impl Default for Candidates {
    fn default() -> Self {
        Self {
            oracles: HashMap::new(),
            waiting: VecDeque::new(),
            passing_edges: Vec::new(),
            is_scheduled: false,
            spent: Duration::ZERO,
            started: Instant::now(),
        }
    }
}

impl Candidates {
    pub fn sieve(&self, first: &str) -> Option<&Sieve> {
        self.oracles.get(first)?.sieve.as_ref()
    }

    pub fn has_time(&self) -> bool {
        self.spent < HEAD_START + self.started.elapsed().mul_f64(SHARE)
    }

    /// Keeps an input unless there is no room, or one that waits already stands for it.
    pub fn add(&mut self, raw_key: u64, input: &[u8], edges: Option<Edges>, novel: Edges) -> bool {
        let alike = || self.waiting.iter().filter(|other| other.raw_key == raw_key);
        let stands_for_it = |other: &Candidate| {
            other.input == input || !novel.is_empty() && novel.is_subset(&other.novel)
        };
        let bytes: usize = self.waiting.iter().map(|other| other.input.len()).sum();
        let is_kept =
            alike().count() < MAX_PER_STACK && bytes < MAX_BYTES && !alike().any(stands_for_it);
        if is_kept {
            self.waiting.push_back(Candidate {
                raw_key,
                input: input.to_vec(),
                edges,
                novel,
            });
        }
        is_kept
    }
}
