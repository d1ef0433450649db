//! Runs batches on the target, counts the runs, and hands in every failure at once.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use anyhow::Result;
use cgfuzz_runner::session::{Hashing, Leaks, RunRequest, Stop};
use cgfuzz_runner::{Fate, Session};
use cgfuzz_triage::pipeline::Intake;
use libafl::executors::ExitKind;

use super::campaign::Campaign;
use super::checkers::Checkers;
use super::config::StopReason;
use super::hangs::{self, Hangs};
use super::observer::Feature;
use super::sink::FailureSink;
use super::strict::{Audited, StrictRuns, StrictWork};
use super::trap_time::TrapTime;
use super::types::Observers;

pub struct BatchExecutor {
    pub session: Session,
    pub campaign: Arc<Campaign>,
    pub hangs: Hangs,
    pub observers: Observers,
    /// Which inputs of the current batch get a strict run.
    pub audited: Audited,
    pub trap_time: TrapTime,
    strict: StrictRuns,
    /// Started by the first call of `trace_in_fresh_process`.
    spare: Option<Session>,
    sink: Box<dyn FailureSink>,
    checkers: Option<Checkers>,
    /// How many inputs the batch may hold, and how many of them have run.
    room: usize,
    executed: usize,
    /// Whether the batch holds mutants, for which `room` was claimed from the budget of `--iterations`.
    is_claimed: bool,
}

pub fn exit_kind(stop: &Stop) -> ExitKind {
    match stop.failure.as_ref().map(|failure| failure.fate) {
        None => ExitKind::Ok,
        Some(Fate::TimedOut) => ExitKind::Timeout,
        Some(Fate::OutOfMemory) => ExitKind::Oom,
        Some(_) => ExitKind::Crash,
    }
}

/// Keeps printable ASCII and white space as they are, and turns any other byte into one of them.
fn to_ascii(byte: u8) -> u8 {
    match byte & 0x7f {
        kept @ (b'\t'..=b'\r' | b' '..=b'~') => kept,
        _ => b' ',
    }
}

impl BatchExecutor {
    pub fn start(
        campaign: &Arc<Campaign>,
        worker: usize,
        sink: Box<dyn FailureSink>,
        checking: Vec<Intake>,
    ) -> Result<Self> {
        let mut session = campaign.start_session(&campaign.target)?;
        session.sample_frequencies(8);
        campaign.reach(&[], &session, 0);

        Ok(Self {
            strict: StrictRuns::new(campaign, &session, worker),
            trap_time: TrapTime::new(&campaign.target),
            spare: None,
            audited: Audited::Finds,
            session,
            campaign: Arc::clone(campaign),
            hangs: Hangs::new(campaign.limits.timeout),
            observers: Observers::default(),
            sink,
            checkers: Checkers::start(campaign, worker, checking)?,
            room: 0,
            executed: 0,
            is_claimed: false,
        })
    }

    /// Begins a batch of up to `wanted` mutated inputs, or fewer near the end of the search.
    pub fn begin(&mut self, wanted: usize) {
        self.begin_uncounted();
        self.room = self.campaign.budget.claim(wanted);
        self.is_claimed = true;
    }

    /// Begins a batch of inputs that this worker did not mutate, which do not count towards `--iterations`.
    pub fn begin_uncounted(&mut self) {
        self.end();
        self.session.begin_batch();
        self.room = usize::MAX;
    }

    /// Ends the batch, and gives the iterations that it did not use back to the other workers.
    pub fn end(&mut self) {
        if self.is_claimed {
            self.campaign.settle(self.room, self.executed);
        }
        self.room = 0;
        self.executed = 0;
        self.is_claimed = false;
        self.audited = Audited::Finds;
    }

    /// Returns false, without adding the input, if the batch is full.
    #[inline]
    pub fn push(&mut self, input: &[u8]) -> bool {
        if self.session.batch_len() >= self.room {
            false
        } else if self.is_claimed && self.campaign.makes_only_ascii {
            let ascii: Vec<_> = input.iter().copied().map(to_ascii).collect();
            self.session.push(&ascii)
        } else {
            self.session.push(input)
        }
    }

    /// How many mutants of the batch have run.
    pub fn used(&self) -> usize {
        if self.is_claimed { self.executed } else { 0 }
    }

    /// Runs the batch on to the next input that needs attention, and fills the observers for it.
    pub fn advance(&mut self, request: &RunRequest) -> Result<Option<Stop>> {
        // With breakpoints a hash needs a whole trace, so the other builds check only the finds.
        let hashes_for_checkers = self.checkers.is_some()
            && request.hashing.is_none()
            && !self.campaign.target.has_breakpoints();
        let hashing = request
            .hashing
            .or(hashes_for_checkers.then_some(Hashing::Edges));
        let request_with_hashes = RunRequest {
            hashing,
            trace_failures: request.trace_failures
                || self.sink.wants_traces()
                || self.campaign.failing.is_some(),
            ..*request
        };
        let in_place_before = self.session.runs_in_place();
        let Some(mut stop) =
            hangs::run_or_suspect(&mut self.session, &request_with_hashes, &*self.sink)?
        else {
            return Ok(None);
        };
        self.executed += stop.executed;
        self.trap_time.note(self.session.take_trap_time());
        if self.session.is_disturbed_by_breakpoints() {
            self.campaign.warn_of_breakpoints();
        }
        let counts = &self.campaign.counts;
        let passes = stop.executed.saturating_sub(stop.failure.is_some().into());
        counts.executions.fetch_add(stop.executed as u64, Relaxed);
        counts.passes.fetch_add(passes as u64, Relaxed);
        let in_place = self.session.runs_in_place().saturating_sub(in_place_before);
        counts.without_fork.fetch_add(in_place, Relaxed);
        counts.note_costs(&self.session, &stop);
        self.campaign.note_fork_reason(&self.session);
        let is_unseen = self.record_failure(&stop, request)?;
        if is_unseen && self.sink.ends_search() {
            self.campaign.stop(StopReason::FirstFinding);
        }
        let audited = self.audited.among(&stop);
        let smaller_entry = (stop.matches_watch && stop.failure.is_none()).then_some(stop.index);
        for index in audited.clone().chain(smaller_entry) {
            self.sink.note_corpus_entry(self.session.input(index));
        }
        let inputs = audited.clone().map(|index| self.session.input(index));
        self.strict.queue(inputs, self.audited, self.is_claimed);
        self.strict
            .follow(&mut self.session, &stop, &mut *self.sink)?;
        if let Some(checkers) = &mut self.checkers {
            checkers.queue(&self.session, audited, self.audited, self.is_claimed);
            let is_fatal = checkers.check(
                &self.campaign,
                &mut self.session,
                &stop,
                hashes_for_checkers,
                is_unseen,
            )?;
            if is_fatal && self.is_claimed {
                stop.is_novel = false;
                stop.broke_record = false;
                stop.matches_watch = false;
            }
        }
        let (observer, ()) = &mut self.observers;
        observer.is_unseen_failure = is_unseen;
        observer.clear_trace();
        if stop.broke_record {
            observer.records = self.session.broken_records();
        }
        if stop.is_novel || stop.broke_record || stop.is_traced && request.stop_each {
            observer.read_trace(&self.session);
            observer.cost = stop.elapsed / stop.executed as u32;
        }
        Ok(Some(stop))
    }

    /// Counts a failure and hands it to triage. Returns whether it is one not seen before.
    fn record_failure(&mut self, stop: &Stop, request: &RunRequest) -> Result<bool> {
        let Some(failure) = &stop.failure else {
            return Ok(false);
        };
        let counts = &self.campaign.counts;
        if failure.fate != Fate::TimedOut {
            counts.crashes.fetch_add(1, Relaxed);
            if let Some(failing) = &self.campaign.failing {
                let trace = stop.is_traced.then(|| self.session.trace());
                let trace: Vec<_> = trace.into_iter().flatten().collect();
                let (input, focus) = (
                    self.session.input(stop.index),
                    self.campaign.focus.as_deref(),
                );
                failing.offer(input, self.is_claimed, &trace, focus);
            }
        } else if request
            .timeout
            .is_some_and(|limit| limit < self.campaign.limits.timeout)
        {
            let is_known_hang = self.hangs.suspect(failure, self.session.input(stop.index));
            counts.timeouts.fetch_add(is_known_hang.into(), Relaxed);
            return Ok(false);
        } else {
            self.hangs.confirm(failure);
            counts.timeouts.fetch_add(1, Relaxed);
        }
        self.strict.record(&mut self.session, stop, &mut *self.sink)
    }

    /// The features of an input that is the first of its process. It runs in a session of its own, so that the
    /// search's process keeps its history.
    pub fn trace_in_fresh_process(&mut self, input: &[u8]) -> Result<Vec<Feature>> {
        let session = match &mut self.spare {
            Some(session) => session,
            none => none.insert(self.campaign.start_session(&self.campaign.target)?),
        };
        session.use_fresh_process();
        let request = RunRequest {
            leaks: Leaks::Never,
            forks: true,
            ..RunRequest::traced()
        };
        let stop = session.run_one(input, &request)?;
        if stop.failure.is_some() {
            self.sink.record(session, &stop)?;
        }
        Ok(session.trace().filter(|_| stop.is_traced).collect())
    }

    /// Makes the strict runs and leak checks of every build that are `due`. It ends the batch.
    pub fn run_strictly(&mut self, due: StrictWork) -> Result<()> {
        self.strict.run(due, &mut self.session, &mut *self.sink)?;
        self.checkers
            .as_mut()
            .map_or(Ok(()), |checkers| checkers.run_strictly(due))
    }

    /// Hands triage the suspected hangs that the search had no time to run to the full timeout.
    pub fn hand_over_suspects(&mut self) -> Result<()> {
        for suspect in self.hangs.take_rest() {
            self.sink.suspect(&suspect.failure, &suspect.input)?;
        }
        Ok(())
    }
}
