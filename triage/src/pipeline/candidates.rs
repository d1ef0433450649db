//! Repeats of a crash at an oracle that may show another bug. They wait here, in memory, for an experiment.

use std::collections::{HashMap, VecDeque};
use std::sync::Arc;
use std::time::{Duration, Instant};

use cgfuzz_base::locking::lock;
use cgfuzz_base::text::plural;

use super::identify::CrashSource;
use super::queue::Task;
use super::{PipelineContext, State};
use crate::analysis::Diagnosis;
use crate::oracle::{Edges, Sieve};
use crate::store::PassedInputs;

/// The most that may wait with one raw stack, and the most bytes that may wait in all.
const MAX_PER_STACK: usize = 128;
const MAX_BYTES: usize = 32 << 20;
/// In one run, this many inputs that used to pass are tried, and as many that no known bug accounts for,
/// although they have no new edge.
const MAX_WITHOUT_NEW_EDGE: usize = 64;
/// The experiments may take `HEAD_START` plus `SHARE` of the time that has passed.
const HEAD_START: Duration = Duration::from_secs(10);
const SHARE: f64 = 0.05;

pub(super) struct Candidate {
    pub raw_key: u64,
    pub input: Vec<u8>,
    /// `None` if it was not chosen for its edges, as before the search knows that the crash is at an oracle.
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
    regressions: usize,
    unexplained: usize,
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
            regressions: 0,
            unexplained: 0,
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

    /// Puts an input that used to pass before the others. It is the best evidence of a further bug.
    pub fn add_first(&mut self, raw_key: u64, input: &[u8]) {
        if self.regressions < MAX_WITHOUT_NEW_EDGE
            && self.waiting.iter().all(|other| other.input != input)
        {
            self.regressions += 1;
            self.waiting.push_front(Candidate {
                raw_key,
                input: input.to_vec(),
                edges: None,
                novel: Edges::new(),
            });
        }
    }

    /// Keeps one input at a time that has no new edge, and that no known bug accounts for.
    pub fn add_unexplained(&mut self, raw_key: u64, input: &[u8]) {
        if self.unexplained < MAX_WITHOUT_NEW_EDGE && self.waiting.is_empty() && !self.is_scheduled
        {
            self.unexplained += 1;
            self.add(raw_key, input, None, Edges::new());
        }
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

impl State {
    /// The oracle that crashes with this raw stack are at, as the id of its first finding.
    pub(super) fn oracle_of_stack(&self, raw_key: u64) -> Option<&str> {
        let first = self.index.first_at_place(self.raw_stacks.finding(raw_key)?);
        self.candidates.oracles.contains_key(first).then_some(first)
    }

    /// Whether a candidate is still worth an experiment, or may turn out to be.
    fn wants(&self, candidate: &Candidate) -> bool {
        let Some(first) = self.oracle_of_stack(candidate.raw_key) else {
            return !self.raw_stacks.is_triaged(candidate.raw_key);
        };
        match (self.candidates.sieve(first), &candidate.edges) {
            (None, _) => true,
            (Some(sieve), None) => !sieve.marks.is_empty(),
            (Some(sieve), Some(edges)) => {
                sieve.claimant(edges).is_none()
                    && candidate
                        .novel
                        .iter()
                        .any(|edge| !sieve.tried.contains(edge))
            }
        }
    }

    fn drop_unwanted_candidates(&mut self) {
        let mut waiting = std::mem::take(&mut self.candidates.waiting);
        waiting.retain(|candidate| self.wants(candidate));
        self.candidates.waiting = waiting;
    }

    /// An oracle that needs work, with the place of the candidate to try there, if there is one.
    pub(super) fn next_oracle_work(&self) -> Option<(String, Option<usize>)> {
        let mut oracles = self.candidates.oracles.iter();
        if let Some((first, _)) = oracles.find(|(_, watched)| watched.sieve.is_none()) {
            return Some((first.clone(), None));
        }
        let mut waiting = self.candidates.waiting.iter().enumerate();
        let next = waiting.find_map(|(place, candidate)| {
            Some((
                self.oracle_of_stack(candidate.raw_key)?.to_owned(),
                Some(place),
            ))
        });
        next.filter(|_| self.candidates.has_time())
    }
}

impl PipelineContext {
    /// Queues a task if an oracle needs work and none is queued yet.
    pub(super) fn plan_oracle_work(&self) {
        let mut state = lock(&self.state);
        state.drop_unwanted_candidates();
        if !state.candidates.is_scheduled && state.next_oracle_work().is_some() {
            state.candidates.is_scheduled = true;
            self.queue.push(Task::Identify(CrashSource::Candidates));
        }
    }

    /// The corpus of the last search, unless that ran this very build, in which only chance can make it fail.
    pub(super) fn passed_earlier(&self) -> &Arc<PassedInputs> {
        self.passed_earlier.get_or_init(|| {
            let passed = self.store.passed_inputs(&self.subject.name);
            let is_same_build = self.subject.is_self_contained()
                && !passed.inputs.is_empty()
                && passed.program.as_deref() == self.program_hash();
            Arc::new(if is_same_build {
                PassedInputs::default()
            } else {
                passed
            })
        })
    }

    /// Keeps the search's corpus for the next one to compare with, if a finding at an oracle has failed.
    pub(super) fn store_passed_inputs(&self) {
        let mut state = lock(&self.state);
        let mut passed = std::mem::take(&mut state.corpus);
        let is_at_oracle = |id: &&String| {
            state
                .candidates
                .oracles
                .contains_key(state.index.first_at_place(id))
        };
        passed.findings = state.hits.keys().filter(is_at_oracle).cloned().collect();
        drop(state);
        if !passed.findings.is_empty() && !passed.inputs.is_empty() {
            passed.program = self.program_hash().map(str::to_owned);
            if let Err(error) = self.store.set_passed_inputs(&self.subject.name, &passed) {
                self.warn(error.to_string());
            }
        }
    }

    /// Says so if a further bug may have gone unseen for lack of time.
    pub(super) fn warn_of_waiting_candidates(&self) {
        let mut state = lock(&self.state);
        state.drop_unwanted_candidates();
        let waiting = std::mem::take(&mut state.candidates.waiting);
        let traced = waiting.iter().filter(|candidate| candidate.edges.is_some());
        let count = traced.count();
        drop(state);
        if count > 0 {
            self.warn(format!(
                "there was no time to examine {} that reached a known assertion by a new path",
                plural(count, "input")
            ));
        }
    }
}
