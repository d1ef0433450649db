//! Takes failures from the search. A repeated crash is recognised by its unsymbolized stack alone, so it
//! costs no symbolizing and no file, and the target is told not to print its report again.

use std::collections::HashMap;
use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::Duration;

use cgfuzz_base::error::Result;
use cgfuzz_base::locking::lock;
use cgfuzz_http::request::Sequence;
use cgfuzz_http::service::Fault;
use cgfuzz_runner::session::Stop;
use cgfuzz_runner::{Failure, Session};

use super::PipelineContext;
use super::identify::CrashSource;
use super::queue::Task;
use crate::case::Case;
use crate::failure::reports_of;
use crate::oracle::Edges;
use crate::report::Report;
use crate::service;
use crate::store::CrashNote;
use crate::subject::AnyTarget;

/// Past this many unsymbolized ("raw") stacks, the triaged ones are forgotten, which bounds the memory.
const REMEMBERED: usize = 1 << 16;

#[derive(Debug, Default)]
struct RawStack {
    hits: u64,
    /// The finding, once triage has said which.
    id: Option<String>,
    is_triaged: bool,
    /// Its first input did not reproduce the crash reliably, so another is wanted when `hits` reaches this.
    again_at: Option<u64>,
}

#[derive(Debug, Default)]
pub(super) struct RawStacks(HashMap<u64, RawStack>);

impl RawStacks {
    /// Counts a hit, and says whether triage wants this input.
    fn count(&mut self, key: u64) -> bool {
        let stack = self.0.entry(key).or_default();
        stack.hits += 1;
        let is_wanted = stack.again_at.take_if(|due| stack.hits >= *due).is_some();
        is_wanted || stack.hits == 1 && !stack.is_triaged
    }

    /// Notes which finding triage has made of this stack.
    pub fn settle(&mut self, key: u64, id: Option<String>, wants_another: bool) {
        let Some(stack) = self.0.get_mut(&key) else {
            return;
        };
        stack.is_triaged = true;
        stack.id = id.or(stack.id.take());
        stack.again_at = wants_another.then_some(stack.hits * 2);
    }

    pub fn finding(&self, key: u64) -> Option<&str> {
        self.0.get(&key)?.id.as_deref()
    }

    pub fn is_triaged(&self, key: u64) -> bool {
        self.0.get(&key).is_none_or(|stack| stack.is_triaged)
    }

    /// Takes back a hit that belongs to another finding than the stack's.
    fn uncount(&mut self, key: u64) {
        if let Some(stack) = self.0.get_mut(&key) {
            stack.hits = stack.hits.saturating_sub(1);
        }
    }

    /// Moves the hits to the findings that they belong to.
    pub fn credit(&mut self, hits: &mut HashMap<String, u64>) {
        for stack in self.0.values_mut() {
            if let Some(count) = stack.id.as_ref().and_then(|id| hits.get_mut(id)) {
                *count += std::mem::take(&mut stack.hits);
            }
        }
    }
}

/// The edges that the search's passing inputs have taken, numbered as in triage.
fn passing_edges(session: &Session) -> Vec<u32> {
    let seen = session
        .seen()
        .get(session.first_edge()..)
        .unwrap_or_default();
    let numbered = (0..).zip(seen);
    numbered
        .filter_map(|(edge, &buckets)| (buckets != 0).then_some(edge))
        .collect()
}

pub struct Intake {
    shared: Arc<PipelineContext>,
    /// For each crash that the target no longer prints, maps its `Failure::key` to its `Report::raw_key`.
    silenced: HashMap<u32, u64>,
}

impl Intake {
    pub(super) fn new(shared: Arc<PipelineContext>) -> Self {
        Self {
            shared,
            silenced: HashMap::new(),
        }
    }

    pub fn target(&self) -> &AnyTarget {
        &self.shared.subject.target
    }

    /// Takes the failure at which `session` stopped, if any. Returns whether it was one not seen before.
    pub fn record(&mut self, session: &mut Session, stop: &Stop) -> Result<bool> {
        let Some(failure) = &stop.failure else {
            return Ok(false);
        };
        let reports = reports_of(failure, session.target());
        let mut keys: Vec<u64> = reports.iter().map(Report::raw_key).collect();
        match (failure.key, reports.last()) {
            (Some(key), _) if failure.is_silenced => keys.extend(self.silenced.get(&key)),
            (Some(key), Some(last)) if last.fatal => self.silence(session, key, last.raw_key()),
            _ => {}
        }
        if !self.count(&keys) {
            if let Some(&key) = keys.last().filter(|_| failure.key.is_some()) {
                self.sift(key, session, stop);
            }
            return Ok(false);
        }
        // A strict run's session has seen no coverage.
        let passing = passing_edges(session);
        if !passing.is_empty() {
            lock(&self.shared.state).candidates.passing_edges = passing;
        }
        let case = Case {
            history: session.history(stop).collect(),
            ..Case::alone(session.input(stop.index))
        };
        self.deposit(failure, &case)?;
        while !self.shared.queue.wait_for_room(Duration::from_millis(50))
            && !session.limits().cancel.is_set()
        {}
        Ok(true)
    }

    /// Takes an input that has passed and joins the corpus.
    pub fn note_corpus_entry(&self, input: &[u8]) {
        lock(&self.shared.state).corpus.add(input);
    }

    /// Whether the search is to keep the trace of each crash, which makes every run a little slower.
    pub fn wants_traces(&self) -> bool {
        self.shared.traces_failures.load(Ordering::Relaxed)
    }

    /// Keeps a repeated crash as a candidate if it is, or may be, at an oracle, and its path is a new one.
    fn sift(&self, key: u64, session: &Session, stop: &Stop) {
        let input = session.input(stop.index);
        if self.shared.passed_earlier().has(input) {
            lock(&self.shared.state).candidates.add_first(key, input);
            return self.shared.plan_oracle_work();
        }
        let mut guard = lock(&self.shared.state);
        let state = &mut *guard;
        let first = state.oracle_of_stack(key);
        let Some(sieve) = first.and_then(|first| state.candidates.sieve(first)) else {
            if first.is_some() || !state.raw_stacks.is_triaged(key) {
                state.candidates.add(key, input, None, Edges::new());
            }
            return;
        };
        if !stop.is_traced || sieve.marks.is_empty() {
            return;
        }
        let offset = session.first_edge() as u32;
        let edges: Edges = session
            .trace()
            .filter_map(|(edge, _)| edge.checked_sub(offset))
            .collect();
        if let Some(id) = sieve.claimant(&edges) {
            if let Some(hits) = state.hits.get_mut(id) {
                *hits += 1;
                state.raw_stacks.uncount(key);
            }
            return;
        }
        let is_unexplained = sieve.is_unexplained(&edges);
        let has_passed = |edge: u32| session.seen()[(edge + offset) as usize] != 0;
        let is_novel =
            |&edge: &u32| !sieve.tried.contains(&edge) && (is_unexplained || !has_passed(edge));
        let novel: Edges = edges.iter().copied().filter(is_novel).collect();
        if novel.is_empty() && is_unexplained {
            state.candidates.add_unexplained(key, input);
        } else if !novel.is_empty() && state.candidates.add(key, input, Some(edges), novel) {
            state.candidates.passing_edges = passing_edges(session);
        }
        let is_due = !state.candidates.is_scheduled
            && !state.candidates.waiting.is_empty()
            && state.candidates.has_time();
        drop(guard);
        if is_due {
            self.shared.plan_oracle_work();
        }
    }

    /// Takes a possible hang: an input that the search stopped well before the time limit, and had no time to
    /// run to its end. It is a finding only if it fails in triage.
    pub fn suspect(&self, failure: &Failure, input: &[u8]) -> Result<()> {
        self.deposit(failure, &Case::alone(input))
    }

    /// Counts a service's fault, and says whether triage wants its case.
    pub fn wants(&self, fault: &Fault) -> bool {
        self.count(&[service::report_of(fault).raw_key()])
    }

    /// Takes the failing requests of a fault that `wants` asked for, and the writes that came before.
    pub fn record_fault(
        &self,
        fault: &Fault,
        earlier: &Sequence,
        failing: &Sequence,
    ) -> Result<()> {
        let history = earlier.requests.first().map(|_| earlier.to_bytes());
        let case = Case {
            history: history.as_deref().into_iter().collect(),
            ..Case::alone(&failing.to_bytes())
        };
        self.deposit(&fault.to_failure(), &case)
    }

    fn silence(&mut self, session: &mut Session, key: u32, raw_key: u64) {
        if self.silenced.len() >= REMEMBERED {
            self.silenced.clear();
            session.end_silence();
        }
        self.silenced.insert(key, raw_key);
        session.silence(key);
    }

    fn count(&self, keys: &[u64]) -> bool {
        let mut guard = lock(&self.shared.state);
        let state = &mut *guard;
        if state.raw_stacks.0.len() >= REMEMBERED {
            state.raw_stacks.credit(&mut state.hits);
            state.raw_stacks.0.retain(|_, stack| !stack.is_triaged);
        }
        keys.iter()
            .filter(|&&key| state.raw_stacks.count(key))
            .count()
            > 0
    }

    fn deposit(&self, failure: &Failure, case: &Case) -> Result<()> {
        let PipelineContext {
            store,
            subject,
            command,
            queue,
            ..
        } = &*self.shared;
        let note = CrashNote {
            target: subject.name.clone(),
            command: command.clone(),
            failure: failure.clone(),
        };
        let item = store.deposit(&note, case)?;
        let silenced_key = failure.key.filter(|_| failure.is_silenced);
        let silenced = silenced_key.and_then(|key| self.silenced.get(&key).copied());
        let copy = Arc::new((note.failure, Case::alone(&case.input)));
        queue.push(Task::Identify(CrashSource::Search {
            item,
            silenced,
            copy,
        }));
        Ok(())
    }
}
