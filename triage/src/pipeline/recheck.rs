//! Runs a stored finding's inputs on today's build. If one still fails, the record is updated at once. If
//! none does, the gate decides later whether the finding is fixed.

use std::sync::Arc;
use std::time::Duration;

use cgfuzz_base::error::Result;
use cgfuzz_base::locking::lock;
use cgfuzz_http::request::{Request, Sequence};

use super::filing::stack_name;
use super::minimize::runs_to_see;
use super::queue::Task;
use super::{Worker, drift};
use crate::analysis::{Diagnosis, Outline};
use crate::case::Case;
use crate::class::Class;
use crate::conditions::changed_variable;
use crate::experiment::{CaseResult, RunOptions};
use crate::gate::{Doubt, InputRuns, Recheck, RunEnd};
use crate::minimize::FILLER;
use crate::store::{Conditions, Record, Reproducibility, Status, StoredInput, TargetStatus};

/// A flaky finding whose rate was never measured is taken to fail this rarely.
const UNKNOWN_RATE: f64 = 0.02;
/// A re-check reuses the timeout stored in the record. Anyone may have written that, so it is capped.
const LONGEST_EARLIER_LIMIT: Duration = Duration::from_mins(10);

pub(super) fn clean_runs_needed(stored: &StoredInput, attempts: u32) -> u32 {
    match (stored.failure_rate, stored.reproducibility) {
        (_, Reproducibility::Never) => attempts,
        // The rate comes from a few dozen runs, so the true one may well be half of it.
        (Some(rate), _) => runs_to_see((rate / 2.0).max(UNKNOWN_RATE)),
        (None, Reproducibility::Flaky) => runs_to_see(UNKNOWN_RATE),
        (None, _) => attempts,
    }
    .max(1)
}

/// An input gets at least the time that it had when it failed, since it may fail late.
pub(super) fn earlier_time_limit(then: Option<&Conditions>) -> Duration {
    let earlier =
        then.and_then(|then| Duration::try_from_secs_f64(then.timeout_seconds * 1.5).ok());
    earlier.unwrap_or_default().min(LONGEST_EARLIER_LIMIT)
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
        let Some(in_target) = own.or(record.main_target().map(|(_, in_target)| in_target)) else {
            return Ok(());
        };
        // If the finding is already fixed, one run of each input is enough to notice a regression.
        let attempts = if in_target.status == Status::Fixed {
            1
        } else {
            shared.settings.attempts
        };
        let mut inputs = Vec::new();
        for stored in &in_target.inputs {
            let mut runs = InputRuns {
                needed: clean_runs_needed(stored, attempts),
                ends: Vec::new(),
            };
            match shared.store.read_case(&record, stored) {
                Ok(case) => {
                    if let Some(diagnosis) =
                        self.run_until_decided(&record, in_target, &case, &mut runs)?
                    {
                        match own {
                            Some(_) => self.reopen(id, stored, &diagnosis)?,
                            None => self.add_this_target(&record, stored, &case, &diagnosis)?,
                        }
                        return self.look_behind(&record, in_target, &diagnosis);
                    }
                }
                Err(damage) => runs
                    .ends
                    .push(RunEnd::Unclear(Doubt::Obstacle(damage.to_string()))),
            }
            inputs.push(runs);
        }
        if own.is_some() {
            let recheck = Recheck::of(&inputs, self.changed_conditions(&record, in_target));
            let mut state = lock(&shared.state);
            if recheck == Recheck::Passes && !state.hits.contains_key(id) {
                state
                    .passed_inputs
                    .insert(id.to_owned(), in_target.inputs.clone());
            }
            if recheck != Recheck::Unknown(Doubt::NeverFailed) && !state.hits.contains_key(id) {
                state.not_reproduced.insert(id.to_owned());
            }
            state.rechecks.insert(id.to_owned(), recheck);
        }
        Ok(())
    }

    /// Files another target's finding for this one, in which its input has failed too.
    fn add_this_target(
        &self,
        record: &Record,
        stored: &StoredInput,
        case: &Case,
        diagnosis: &Diagnosis,
    ) -> Result<()> {
        let mut named = diagnosis.clone();
        lock(&self.shared.state)
            .index
            .first_at_place(&record.id)
            .clone_into(&mut named.id);
        let finding = record
            .oracle
            .clone()
            .map(|oracle| (record.id.as_str(), oracle));
        self.shared
            .file(finding, &named, case, stored.reproducibility)
            .map(drop)
    }

    /// The reason, if there is one, why passing inputs do not prove that the bug is gone.
    fn changed_conditions(&self, record: &Record, in_target: &TargetStatus) -> Option<Doubt> {
        if in_target
            .inputs
            .iter()
            .all(|stored| stored.reproducibility == Reproducibility::Never)
        {
            return Some(Doubt::NeverFailed);
        }
        let is_same_build = || {
            let stamp = in_target
                .build
                .as_ref()
                .filter(|_| in_target.status != Status::Fixed);
            stamp.is_some_and(|stamp| {
                self.shared
                    .program_hash()
                    .is_some_and(|program| stamp.is_current(program))
            })
        };
        let is_foreign_news = in_target.status.is_news()
            && in_target.command.is_none()
            && in_target.conditions.is_some();
        let changed = self
            .shared
            .subject
            .changed_options(in_target, &record.class());
        let reason = changed
            .or_else(|| changed_variable(&in_target.variables))
            .or_else(|| {
                let reason = if record.class() == Class::MemoryLeak && !self.experiment.sees_leaks()
                {
                    "leaks cannot be checked here"
                } else if is_foreign_news {
                    "another machine has just found it"
                } else if is_same_build()
                    && self.shared.subject.is_self_contained()
                    && !self.fails_on_any_input(record)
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
    fn fails_on_any_input(&self, record: &Record) -> bool {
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

    /// Runs a case until it has passed often enough, or a run is not clean. Returns the bug if it showed.
    fn run_until_decided(
        &mut self,
        record: &Record,
        in_target: &TargetStatus,
        case: &Case,
        runs: &mut InputRuns,
    ) -> Result<Option<Diagnosis>> {
        if let Some(doubt) = self.refusal(case) {
            runs.ends.push(RunEnd::Unclear(doubt));
            return Ok(None);
        }
        let earlier_conditions = Conditions::when_found(in_target);
        let inputs = case.sequence();
        let options = self.options_for(record, earlier_conditions.as_ref());
        let options = options.with_memory(case.memory);
        let has_less_memory = earlier_conditions
            .is_some_and(|then| self.shared.subject.limits.memory < then.memory_limit);
        'runs: while runs.ends.len() < runs.needed as usize
            && runs.ends.iter().all(|end| *end == RunEnd::Clean)
        {
            let mut result = CaseResult::default();
            // A busy machine can cut one run short, so that has to happen twice to mean anything.
            for _ in 0..2 {
                result = self.experiment.run_case(&inputs, options)?;
                let own = self.diagnosis_of(&record.id, &result);
                if let Some(own) =
                    own.or_else(|| self.same_bug_with_new_id(record, &result.diagnoses))
                {
                    if self.fails_by_another_bug(record, own, case)? {
                        runs.ends.push(RunEnd::Clean);
                        continue 'runs;
                    }
                    runs.ends.push(RunEnd::SameBug);
                    return Ok(Some(own.clone()));
                }
                let is_over_limit = |other: &Diagnosis| other.class().is_over_limit();
                if result.disturbance.is_none() && !result.diagnoses.iter().any(is_over_limit) {
                    break;
                }
            }
            let end = if let Some(disturbance) = result.disturbance {
                RunEnd::Unclear(Doubt::Obstacle(disturbance))
            } else if has_less_memory && result.shows(&Class::OutOfMemory) {
                inconclusive("its input passes --memory-limit, which is lower than it was")
            } else {
                self.file_others(record, case, result)?
            };
            runs.ends.push(end);
        }
        Ok(None)
    }

    fn options_for(&self, record: &Record, then: Option<&Conditions>) -> RunOptions {
        let limit = self.shared.subject.limits.timeout;
        if record.class() == Class::Timeout {
            return RunOptions::new(limit);
        }
        let earlier = earlier_time_limit(then);
        RunOptions::new(self.confirming_options().timeout.max(earlier))
    }

    /// Records any other bugs that a run showed, and says whether the run counts as a pass for this finding.
    fn file_others(&mut self, record: &Record, case: &Case, result: CaseResult) -> Result<RunEnd> {
        let reproducibility = if case.history.is_empty() {
            Reproducibility::Always
        } else {
            Reproducibility::Stateful
        };
        let mut end = result.doubt.map_or(RunEnd::Clean, inconclusive);
        for other in result.diagnoses.iter() {
            let simplest = if case.memory.is_default() {
                case.clone()
            } else {
                self.simplest_case(other, &case.input, case.memory)?
            };
            let id = self.file(other, &simplest, reproducibility)?;
            if self.may_hide(other, record) {
                end = inconclusive(format!(
                    "its input now ends at {id} ({}), which may hide it",
                    other.class
                ));
            }
        }
        Ok(end)
    }

    fn may_hide(&self, other: &Diagnosis, record: &Record) -> bool {
        // A service's replies say how far the sequence got.
        let is_told = self.shared.subject.target.service().is_some()
            && record.line.is_none()
            && !other.class().is_over_limit()
            && record.class() != Class::MemoryLeak;
        !is_told && drift::may_hide(other, record, &self.shared.analyzer)
    }

    /// Finds the record's bug under an id that no finding has. That happens when its line was edited,
    /// or when the rules for ids have changed.
    fn same_bug_with_new_id<'a>(
        &self,
        record: &Record,
        found: &'a [Diagnosis],
    ) -> Option<&'a Diagnosis> {
        // New rules may give two stored findings one id. Each stays open for as long as its input fails.
        let outline = record.outline();
        let is_renamed = |now: &&Diagnosis| {
            let fits = |outline: &Outline| outline.fits(now) || outline.has_gained_stack(now);
            record.answers_to(&now.id) || outline.as_ref().is_some_and(fits)
        };
        if let Some(renamed) = found.iter().find(is_renamed) {
            return Some(renamed);
        }
        let is_unknown = |now| lock(&self.shared.state).index.find(now).is_none();
        let has_stayed = |now| {
            let mut analyzer = self.shared.analyzer.lock();
            analyzer.has_other_line(now, |id| record.is_at(id))
        };
        let mut alike = found.iter().filter(|now| drift::is_alike(record, now));
        alike.find(|&now| is_unknown(now) && !has_stayed(now))
    }

    fn reopen(&self, id: &str, failing: &StoredInput, diagnosis: &Diagnosis) -> Result<()> {
        let shared = &self.shared;
        let mut transaction = shared.store.begin()?;
        let Some(before) = transaction.load(id)? else {
            return Ok(());
        };
        let mut record = before.clone();
        let Some(in_target) = record.targets.get_mut(&shared.subject.name) else {
            return Ok(());
        };
        in_target.fail_again();
        self.adopt_command(in_target, &before.class());
        if let Some(place) = in_target
            .inputs
            .iter()
            .position(|stored| stored.input == failing.input)
        {
            in_target.inputs[..=place].rotate_right(1);
            let first = &mut in_target.inputs[0];
            first.stack = stack_name(diagnosis);
            in_target.is_minimized &= place == 0 && first.reproducibility != Reproducibility::Never;
        }
        if !in_target.is_minimized {
            shared.queue.push(Task::Minimize(id.to_owned()));
        }
        record.learn_ids(diagnosis);
        if shared.make_main_input(&mut record) {
            record.describe(diagnosis);
        }
        shared.save_failed(&mut transaction, &mut record, Some(&before), diagnosis)
    }

    /// Stores today's command with the finding. The bug shows under it too, so a later pass proves a fix.
    fn adopt_command(&self, in_target: &mut TargetStatus, class: &Class) {
        let mut command = self.shared.command.clone();
        if let Some(earlier) = &in_target.command {
            let sanitizers = self.shared.subject.target.sanitizers();
            // Without its sanitizer a bug shows only by luck, so a later pass of this build would prove nothing.
            if !sanitizers.includes(&in_target.sanitizers) {
                return;
            }
            // Tighter limits could cut the next re-check short.
            if !class.is_over_limit() {
                command.timeout_seconds = command.timeout_seconds.max(earlier.timeout_seconds);
                command.memory_limit = command.memory_limit.max(earlier.memory_limit);
            }
        }
        in_target.command = Some(command);
    }
}
