//! Takes failures from the search. A repeated crash is recognised by its unsymbolized stack alone, so it
//! costs no symbolizing and no file, and the target is told not to print its report again.

use std::collections::HashMap;
use std::sync::Arc;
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

    /// Moves the hits to the findings that they belong to.
    pub fn credit(&mut self, hits: &mut HashMap<String, u64>) {
        for stack in self.0.values_mut() {
            if let Some(count) = stack.id.as_ref().and_then(|id| hits.get_mut(id)) {
                *count += std::mem::take(&mut stack.hits);
            }
        }
    }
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
            return Ok(false);
        }
        let case = Case {
            history: session.history(stop).collect(),
            input: session.input(stop.index).to_vec(),
        };
        self.deposit(failure, &case)?;
        while !self.shared.queue.wait_for_room(Duration::from_millis(50))
            && !session.limits().cancel.is_set()
        {}
        Ok(true)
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
            input: failing.to_bytes(),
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
