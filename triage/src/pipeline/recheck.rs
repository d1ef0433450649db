//! Runs a stored finding's inputs on today's build. One that fails is stored at once; whether one that
//! does not is fixed is for the gate to say.

use std::sync::Arc;
use std::time::Duration;

use cgfuzz_base::error::Result;
use cgfuzz_base::locking::lock;
use cgfuzz_http::request::{Request, Sequence};

use super::filing::stack_name;
use super::polish::runs_to_see;
use super::queue::Job;
use super::{Worker, drift};
use crate::analysis::{Diagnosis, Wanted};
use crate::case::Case;
use crate::class::Class;
use crate::conditions::changed_variable;
use crate::gate::{Doubt, InputRuns, Recheck, RunEnd};
use crate::minimize::FILLER;
use crate::probe::{Diagnoses, Trial};
use crate::store::{Conditions, Record, Reproducibility, Status, StoredInput, TargetStatus};

/// A flaky finding whose rate was never measured is taken to fail this rarely.
const UNKNOWN_RATE: f64 = 0.02;
/// A record may come from anywhere, so the time that it can ask for has a limit.
const LONGEST_EARLIER_LIMIT: Duration = Duration::from_mins(10);

fn clean_runs_needed(kept: &StoredInput, attempts: u32) -> u32 {
    match (kept.failure_rate, kept.reproducibility) {
        (_, Reproducibility::Never) => attempts,
        // The rate comes from a few dozen runs, so the true one may well be half of it.
        (Some(rate), _) => runs_to_see((rate / 2.0).max(UNKNOWN_RATE)),
        (None, Reproducibility::Flaky) => runs_to_see(UNKNOWN_RATE),
        (None, _) => attempts,
    }
    .max(1)
}

fn inconclusive(reason: impl Into<String>) -> RunEnd {
    RunEnd::Unclear(Doubt::Inconclusive(reason.into()))
}

impl Worker {
    pub(super) fn recheck(&mut self, id: &str) -> Result<()> {
        let shared = Arc::clone(&self.shared);
        let Ok(Some(record)) = shared.store.load(id) else {
            return Ok(());
        };
        let own = record.targets.get(&shared.subject.name);
        let Some(exposure) = own.or(record.main_target().map(|(_, exposure)| exposure)) else {
            return Ok(());
        };
        // Once fixed, one run of each input is enough to watch for its return.
        let attempts = if exposure.status == Status::Fixed {
            1
        } else {
            shared.settings.attempts
        };
        let mut inputs = Vec::new();
        for kept in &exposure.inputs {
            let mut runs = InputRuns {
                needed: clean_runs_needed(kept, attempts),
                ends: Vec::new(),
            };
            match shared.store.read_case(&record, kept) {
                Ok(case) => match self.run_case(&record, exposure, &case, &mut runs)? {
                    Some(diagnosis) if own.is_some() => return self.reopen(id, kept, &diagnosis),
                    Some(mut diagnosis) => {
                        id.clone_into(&mut diagnosis.id);
                        return shared
                            .file(&diagnosis, &case, kept.reproducibility)
                            .map(drop);
                    }
                    None => {}
                },
                Err(damage) => runs
                    .ends
                    .push(RunEnd::Unclear(Doubt::Obstacle(damage.to_string()))),
            }
            inputs.push(runs);
        }
        if own.is_some() {
            let recheck = Recheck::of(&inputs, self.changed_conditions(&record, exposure));
            let mut state = lock(&shared.state);
            if recheck == Recheck::Passes && !state.met.contains_key(id) {
                state
                    .passed_inputs
                    .insert(id.to_owned(), exposure.inputs.clone());
            }
            if recheck != Recheck::Unknown(Doubt::NeverFailed) && !state.met.contains_key(id) {
                state.unshown.insert(id.to_owned());
            }
            state.rechecks.insert(id.to_owned(), recheck);
        }
        Ok(())
    }

    /// Why inputs that pass here and now do not show that the bug is gone, if so.
    fn changed_conditions(&self, record: &Record, exposure: &TargetStatus) -> Option<Doubt> {
        if exposure
            .inputs
            .iter()
            .all(|kept| kept.reproducibility == Reproducibility::Never)
        {
            return Some(Doubt::NeverFailed);
        }
        let is_same_build = || {
            let stamp = exposure
                .build
                .as_ref()
                .filter(|_| exposure.status != Status::Fixed);
            stamp.is_some_and(|stamp| {
                self.shared
                    .program_hash()
                    .is_some_and(|program| stamp.is_current(program))
            })
        };
        let is_foreign_news = exposure.status.is_news()
            && exposure.command.is_none()
            && exposure.conditions.is_some();
        let changed = self
            .shared
            .subject
            .changed_options(exposure, &record.class());
        let reason = changed
            .or_else(|| changed_variable(&exposure.variables))
            .or_else(|| {
                let reason = if record.class() == Class::MemoryLeak && !self.probe.sees_leaks() {
                    "leaks cannot be checked here"
                } else if is_foreign_news {
                    "another machine has just found it"
                } else if is_same_build()
                    && self.shared.subject.is_self_contained()
                    && !self.fails_on_anything(record)
                {
                    "this is the very build that failed, so the bug depends on something outside it"
                } else {
                    return None;
                };
                Some(reason.to_owned())
            });
        reason.map(Doubt::Inconclusive)
    }

    /// Whether no byte of the input matters. Such a failure comes from the set-up, as when a data file is
    /// missing, and is mended without a new build.
    fn fails_on_anything(&self, record: &Record) -> bool {
        let input = self.shared.store.read_content(record, &record.minimized);
        record.reproducibility == Reproducibility::Always
            && !record.class().is_over_limit()
            && input.is_ok_and(|input| input.iter().all(|&byte| byte == FILLER))
    }

    /// Why a case must not be sent to the service, if so.
    fn refusal(&self, case: &Case) -> Option<Doubt> {
        self.shared.subject.target.service()?;
        case.sequence().into_iter().find_map(|input| {
            let Ok(sequence) = Sequence::parse(input) else {
                return Some(Doubt::Inconclusive(
                    "its input is not a sequence of requests".to_owned(),
                ));
            };
            let mut operations = sequence.requests.iter().map(Request::operation);
            let excluded =
                operations.find(|operation| self.shared.settings.excluded.contains(operation))?;
            Some(Doubt::Excluded(excluded))
        })
    }

    /// Runs a case as often as `runs` needs, or until one is not clean. Returns the bug if it showed.
    fn run_case(
        &mut self,
        record: &Record,
        exposure: &TargetStatus,
        case: &Case,
        runs: &mut InputRuns,
    ) -> Result<Option<Diagnosis>> {
        if let Some(doubt) = self.refusal(case) {
            runs.ends.push(RunEnd::Unclear(doubt));
            return Ok(None);
        }
        let then = Conditions::when_found(exposure);
        let (inputs, trial) = (case.sequence(), self.trial_for(record, then.as_ref()));
        let has_less_memory =
            then.is_some_and(|then| self.shared.subject.limits.memory < then.memory_limit);
        while runs.ends.len() < runs.needed as usize
            && runs.ends.iter().all(|end| *end == RunEnd::Clean)
        {
            let mut found = Diagnoses::default();
            // A busy machine can cut one run short, so that has to happen twice to mean anything.
            for _ in 0..2 {
                found = self.probe.run(&inputs, trial)?;
                if let Some(own) = self
                    .own(&record.id, &found)
                    .or_else(|| self.moved(record, &found))
                {
                    runs.ends.push(RunEnd::SameBug);
                    return Ok(Some(own.clone()));
                } else if self.probe.mishap.is_none()
                    && !found.iter().any(|other| other.class().is_over_limit())
                {
                    break;
                }
            }
            let end = if let Some(mishap) = self.probe.mishap.take() {
                RunEnd::Unclear(Doubt::Obstacle(mishap))
            } else if has_less_memory
                && found
                    .iter()
                    .any(|other| other.class() == Class::OutOfMemory)
            {
                inconclusive("its input passes --memory-limit, which is lower than it was")
            } else {
                self.file_others(record, case, &found)?
            };
            runs.ends.push(end);
        }
        Ok(None)
    }

    /// An input gets at least the time that it had when it failed, since it may fail late.
    fn trial_for(&self, record: &Record, then: Option<&Conditions>) -> Trial {
        let limit = self.shared.subject.limits.timeout;
        if record.class() == Class::Timeout {
            return Trial::full(limit);
        }
        let earlier =
            then.and_then(|then| Duration::try_from_secs_f64(then.timeout_seconds * 1.5).ok());
        Trial::full(
            self.confirming()
                .timeout
                .max(earlier.unwrap_or_default().min(LONGEST_EARLIER_LIMIT)),
        )
    }

    /// Files the other bugs that a run showed, and says what the run is worth for this finding.
    fn file_others(&mut self, record: &Record, case: &Case, found: &[Diagnosis]) -> Result<RunEnd> {
        let kind = if case.history.is_empty() {
            Reproducibility::Always
        } else {
            Reproducibility::Stateful
        };
        let mut end = self.probe.doubt.take().map_or(RunEnd::Clean, inconclusive);
        for other in found {
            let id = self.shared.file(other, case, kind)?;
            if self.is_in_front(other, record) {
                end = inconclusive(format!(
                    "its input now ends at {id} ({}), which may hide it",
                    other.class
                ));
            }
        }
        Ok(end)
    }

    /// Whether a run that showed `other` may have ended before it got to the finding's bug.
    fn is_in_front(&self, other: &Diagnosis, record: &Record) -> bool {
        // A leak is reported once the input has run to its end.
        if !other.fatal || other.class() == Class::MemoryLeak {
            return false;
        } else if other.class().is_over_limit() || record.class() == Class::MemoryLeak {
            return true;
        } else if self.shared.subject.target.service().is_some() && record.line.is_none() {
            return false; // the replies say how far the sequence got
        }
        let start = record
            .stack
            .iter()
            .position(|frame| frame.line.is_some() && frame.line == record.line);
        let then = &record.stack[start.unwrap_or(record.stack.len())..];
        let find = &mut |file: &str, wanted: Wanted| self.probe.analyzer().find_lines(file, wanted);
        !drift::is_past(then, drift::faulting_line(record), &other.stack, find)
    }

    /// The same bug under an id that nothing has: its line was edited, or the rules for ids changed.
    fn moved<'a>(&self, record: &Record, found: &'a [Diagnosis]) -> Option<&'a Diagnosis> {
        found
            .iter()
            .filter(|now| drift::is_alike(record, now))
            .find(|now| {
                let is_unknown = lock(&self.shared.state).index.find(now).is_none();
                is_unknown
                    && !self
                        .probe
                        .analyzer()
                        .has_other_line(now, |id| record.answers_to(id))
            })
    }

    fn reopen(&self, id: &str, failing: &StoredInput, diagnosis: &Diagnosis) -> Result<()> {
        let shared = &self.shared;
        let mut transaction = shared.store.begin()?;
        let Some(before) = transaction.load(id)? else {
            return Ok(());
        };
        let mut record = before.clone();
        let Some(exposure) = record.targets.get_mut(&shared.subject.name) else {
            return Ok(());
        };
        exposure.fail_again();
        self.adopt_command(exposure, &before.class());
        if let Some(place) = exposure
            .inputs
            .iter()
            .position(|kept| kept.input == failing.input)
        {
            exposure.inputs[..=place].rotate_right(1);
            let first = &mut exposure.inputs[0];
            first.stack = stack_name(diagnosis);
            exposure.is_polished &= place == 0 && first.reproducibility != Reproducibility::Never;
        }
        if !exposure.is_polished {
            shared.queue.push(Job::Polish(id.to_owned()));
        }
        record.learn_ids(diagnosis);
        if shared.lead(&mut record) {
            record.describe(diagnosis);
        }
        shared.save_met(&mut transaction, &mut record, Some(&before), diagnosis)
    }

    /// The bug shows under today's command too, so a later pass under that command proves a fix.
    fn adopt_command(&self, exposure: &mut TargetStatus, class: &Class) {
        let mut command = self.shared.command.clone();
        if let Some(earlier) = &exposure.command {
            let sanitizers = self.shared.subject.target.sanitizers();
            // Without its sanitizer a bug shows only by luck, so such a build stays unfit to close it.
            if !sanitizers.includes(&exposure.sanitizers) {
                return;
            }
            // Tighter limits could cut the next re-check short.
            if !class.is_over_limit() {
                command.timeout_seconds = command.timeout_seconds.max(earlier.timeout_seconds);
                command.memory_limit = command.memory_limit.max(earlier.memory_limit);
            }
        }
        exposure.command = Some(command);
    }
}
