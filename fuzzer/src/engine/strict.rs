//! The search runs with cheap sanitizer settings, which can hide a bug. So some inputs run again
//! strictly, which means under the sanitizers' own settings. An audit is a strict run of a group of
//! inputs with a leak check.
//!
//! | Runs strictly | When |
//! |---|---|
//! | starting inputs, arrivals and finds | in groups, with a leak check |
//! | an input that outgrew the quarantine or the fake stack | in a share of the time |
//! | a sample of all inputs, in one process that is not replaced | in a share of the time |

use std::collections::HashSet;
use std::ops::Range;
use std::time::{Duration, Instant};

use anyhow::Result;
use cgfuzz_runner::session::{Leaks, Purpose, RunRequest, Stop};
use cgfuzz_runner::target::{Reset, Server};
use cgfuzz_runner::{Fate, Limits, Session};

use super::campaign::Campaign;
use super::sink::FailureSink;
use super::time_budget::TimeBudget;
use crate::audit::{self, Auditor, Leak};

/// Audits are this far apart, or `AUDIT_GAP_FACTOR` times as long as the last one took if that is more.
const AUDIT_GAP: Duration = Duration::from_secs(1);
const AUDIT_GAP_FACTOR: u32 = 50;
const LONGEST_AUDIT_GAP: Duration = Duration::from_secs(30);
/// The time budgets for the table's last two rows: a share of the search's time, plus an advance on it.
const SAMPLE_SHARE: f64 = 0.02;
const SAMPLE_ADVANCE: Duration = Duration::from_millis(50);
const OUTGROWN_SHARE: f64 = 0.02;
const OUTGROWN_ADVANCE: Duration = Duration::from_millis(300);

/// Which inputs of a batch are to be audited.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Audited {
    All,
    /// All of them, and a `main` gets a fork for each: a seed may be a test of a bug that only a fresh process shows.
    Seeds,
    Finds,
    /// Another worker audits them.
    None,
}

impl Audited {
    pub fn among(self, stop: &Stop) -> Range<usize> {
        match self {
            Self::All | Self::Seeds => survivors(stop),
            Self::Finds if stop.is_novel || stop.broke_record => stop.index..stop.index + 1,
            Self::Finds | Self::None => 0..0,
        }
    }
}

/// Which strict runs and leak checks to make.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum StrictWork {
    /// Only the work that is due by now.
    Now,
    /// Also audit every waiting input, due or not.
    AfterLoading,
    /// Audit every waiting input, and check the search's own process for leaks.
    AtEnd,
}

/// The inputs up to `stop` that ran to their end.
fn survivors(stop: &Stop) -> Range<usize> {
    stop.index + 1 - stop.executed..stop.index + usize::from(!audit::has_died(stop))
}

pub struct StrictRuns {
    auditor: Auditor,
    /// For the corpus of a `main` that is reset in place, which grows faster than forks could take it.
    auditor_in_place: Option<Auditor>,
    audit_due: Instant,
    /// libFuzzer always tries the empty input, which mutation seldom makes.
    wants_empty_input: bool,
    limits: Limits,
    /// The strict session for samples, and for inputs that outgrew ASan's quarantine or fake stack.
    long_lived: Option<Session>,
    /// Only one worker takes samples, since a full quarantine holds hundreds of megabytes.
    samples: Option<TimeBudget>,
    outgrown: TimeBudget,
    /// Leaks from the search's process that an audit has already tried to trace to an input.
    traced_leaks: HashSet<Leak>,
}

impl StrictRuns {
    pub fn new(campaign: &Campaign, search: &Session, worker: usize) -> Self {
        let limits = campaign.strict_limits.clone();
        let target = search.target();
        // A Python process survives its exceptions, so it runs many inputs in the search itself
        // and needs no samples.
        let has_long_life =
            target.is_loop() || target.is_harness() && target.plan.server != Server::Python;
        let takes_samples =
            worker == 0 && (has_long_life || !target.artifact.sanitizers.is_empty());
        Self {
            auditor: Auditor::new(&target.forked(), limits.clone()),
            auditor_in_place: (target.plan.reset == Reset::InPlace)
                .then(|| Auditor::new(target, limits.clone())),
            audit_due: Instant::now() + AUDIT_GAP,
            wants_empty_input: worker == 0 && target.is_harness(),
            limits,
            long_lived: None,
            samples: takes_samples.then(|| TimeBudget::with_advance(SAMPLE_SHARE, SAMPLE_ADVANCE)),
            outgrown: TimeBudget::with_advance(OUTGROWN_SHARE, OUTGROWN_ADVANCE),
            traced_leaks: HashSet::new(),
        }
    }

    /// Adds inputs for the next audit. `are_mutants` says that the starting inputs are done.
    pub fn queue<'a>(
        &mut self,
        inputs: impl Iterator<Item = &'a [u8]>,
        audited: Audited,
        are_mutants: bool,
    ) {
        let auditor = match &mut self.auditor_in_place {
            Some(in_place) if audited != Audited::Seeds => in_place,
            _ => &mut self.auditor,
        };
        inputs.for_each(|input| auditor.push(input));
        if are_mutants && std::mem::take(&mut self.wants_empty_input) {
            self.auditor.push(b"");
        }
    }

    /// Hands the failure at `stop` to triage, and returns whether it is one not seen before. A leak
    /// may come from an earlier input, so the process's inputs are first audited to find which.
    pub fn record(
        &mut self,
        search: &mut Session,
        stop: &Stop,
        sink: &mut dyn FailureSink,
    ) -> Result<bool> {
        if !stop.leak_may_be_older {
            return Ok(sink.record(search, stop)?);
        }
        let leaks = audit::leaks_of(stop);
        let is_new = leaks.iter().any(|leak| !self.traced_leaks.contains(leak));
        self.traced_leaks.extend(leaks);
        // The input itself may have reported something else besides.
        let failure = stop.failure.as_ref();
        let has_more = failure.is_some_and(|failure| failure.output.contains("runtime error:"));
        if is_new {
            search
                .history(stop)
                .chain([search.input(stop.index)])
                .for_each(|input| self.auditor.push(input));
            let found_leaker = self.audit(sink);
            if !matches!(found_leaker, Ok(true)) {
                sink.record(search, stop)?;
                return found_leaker.map(|_| true);
            }
        }
        Ok(has_more && sink.record(search, stop)? || is_new)
    }

    /// Runs inputs up to `stop` again under strict settings: one that outgrew the quarantine or the
    /// fake stack, and all of them if a sample is due.
    pub fn follow(
        &mut self,
        search: &mut Session,
        stop: &Stop,
        sink: &mut dyn FailureSink,
    ) -> Result<()> {
        let survivors = survivors(stop);
        if (stop.outgrew_quarantine || stop.outgrew_fake_stack) && survivors.contains(&stop.index) {
            // The runtime limits how often it flags the fake stack, so only the quarantine needs a budget.
            if stop.outgrew_quarantine && self.outgrown.is_used_up() {
                search.use_full_quarantine();
            }
            let took = self.run_again(search, stop.index..stop.index + 1, sink)?;
            if stop.outgrew_quarantine {
                self.outgrown.spent += took;
            }
        }
        let samples = self.samples.as_ref();
        if samples.is_some_and(|samples| !samples.is_used_up()) && !survivors.is_empty() {
            let took = self.run_again(search, survivors, sink)?;
            self.samples
                .iter_mut()
                .for_each(|samples| samples.spent += took);
        }
        Ok(())
    }

    fn run_again(
        &mut self,
        search: &Session,
        inputs: Range<usize>,
        sink: &mut dyn FailureSink,
    ) -> Result<Duration> {
        let started = Instant::now();
        let session = match &mut self.long_lived {
            Some(session) => session,
            none => none.insert(Session::start(
                &search.target().forked(),
                self.limits.clone(),
                Purpose::Strict,
            )?),
        };
        // The search checks a harness for leaks itself, but checks a `main` too seldom.
        let target = search.target();
        let leaks = if (target.is_harness() || target.is_loop()) && !target.spec.fork {
            Leaks::Never
        } else {
            Leaks::AfterLastInput
        };
        let request = RunRequest {
            ignore_coverage: true,
            leaks,
            ..RunRequest::default()
        };
        session.begin_batch();
        inputs
            .into_iter()
            .all(|index| session.push(search.input(index)));
        while let Some(stop) = session.run(&request)? {
            // These inputs kept to the memory limit in the search, so an excess is due to the quarantine.
            let failure = stop.failure.as_ref();
            if failure.is_some_and(|failure| failure.fate != Fate::OutOfMemory) {
                sink.record(session, &stop)?;
            }
        }
        if self.samples.is_none() {
            session.use_fresh_process();
        }
        Ok(started.elapsed())
    }

    /// Makes the leak checks and the audit that are `due`. To be called between two batches.
    pub fn run(
        &mut self,
        due: StrictWork,
        search: &mut Session,
        sink: &mut dyn FailureSink,
    ) -> Result<()> {
        let leaked = match due {
            StrictWork::AtEnd if search.limits().cancel.is_set() => None,
            StrictWork::AtEnd => search.check_leaks()?,
            StrictWork::Now | StrictWork::AfterLoading => search.check_leaks_if_due()?,
        };
        if search.fork_reason().is_some() {
            self.leave_in_place();
        }
        if let Some(stop) = leaked {
            self.record(search, &stop, sink)?;
        }
        let is_full =
            self.auditor.is_full() || self.auditor_in_place.as_ref().is_some_and(Auditor::is_full);
        if due != StrictWork::Now || is_full || Instant::now() >= self.audit_due {
            self.audit(sink)?;
        }
        Ok(())
    }

    /// The search has gone back to forks, so the audits that wait must not trust a reset either.
    fn leave_in_place(&mut self) {
        let waiting = self.auditor_in_place.take().map(Auditor::into_waiting);
        for input in waiting.into_iter().flatten() {
            self.auditor.push(&input);
        }
    }

    /// Audits the queued inputs. Returns whether any of them leaked.
    fn audit(&mut self, sink: &mut dyn FailureSink) -> Result<bool> {
        let started = Instant::now();
        let mut record = |session: &mut Session, stop: &Stop| sink.record(session, stop).map(drop);
        let mut auditors = self.auditor_in_place.iter_mut().chain([&mut self.auditor]);
        let has_leaked: cgfuzz_base::error::Result<_> = auditors
            .try_fold(false, |has_leaked, auditor| {
                Ok(auditor.run(&mut record)? || has_leaked)
            });
        self.audit_due = Instant::now()
            + (started.elapsed() * AUDIT_GAP_FACTOR).clamp(AUDIT_GAP, LONGEST_AUDIT_GAP);
        Ok(has_leaked?)
    }
}
