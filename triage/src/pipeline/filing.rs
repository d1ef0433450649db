//! Puts a failing case under its finding: a new record, a regression, a better input, or nothing.

use cgfuzz_base::error::{Error, Result};
use cgfuzz_base::locking::lock;

use super::queue::Task;
use super::{Event, PipelineContext};
use crate::analysis::Diagnosis;
use crate::case::Case;
use crate::conditions::variable_hash;
use crate::provenance::BuildOrigin;
use crate::store::{
    self, AtOracle, BuildStamp, MAX_STORED_INPUTS, Record, Replays, Reproducibility, Status,
    StoredInput, TargetStatus, Transaction,
};

pub(super) fn stack_name(diagnosis: &Diagnosis) -> String {
    format!("{:016x}", diagnosis.stack_hash)
}

pub(super) fn stage_case(
    transaction: &mut Transaction,
    diagnosis: &Diagnosis,
    case: &Case,
    reproducibility: Reproducibility,
) -> StoredInput {
    StoredInput {
        input: transaction.stage(&case.input),
        history: (!case.history.is_empty()).then(|| transaction.stage(case.history.bytes())),
        stack: stack_name(diagnosis),
        reproducibility,
        failure_rate: None,
        memory: case.memory,
    }
}

impl PipelineContext {
    /// The finding for `seen`, if it has failed in this run and has an input that always shows it.
    pub(super) fn reliable_finding(&self, seen: &Diagnosis) -> Option<String> {
        let id = {
            let state = lock(&self.state);
            let id = state.index.find(seen)?;
            state.hits.contains_key(id).then(|| id.to_owned())?
        };
        let record = self.store.load(&id).ok()??;
        (record.targets.get(&self.subject.name)?.inputs[0].reproducibility
            == Reproducibility::Always)
            .then_some(id)
    }

    /// Stores that `case` showed this bug, and returns the finding's id. At an oracle the caller names the
    /// finding, with what a new record is to say of the oracle.
    pub(super) fn file(
        &self,
        at_oracle: Option<(&str, AtOracle)>,
        diagnosis: &Diagnosis,
        case: &Case,
        reproducibility: Reproducibility,
    ) -> Result<String> {
        let mut transaction = self.store.begin()?;
        let (id, oracle) = match at_oracle {
            Some((id, oracle)) => (id.to_owned(), Some(oracle)),
            None => (lock(&self.state).index.resolve(diagnosis).to_owned(), None),
        };
        let stored = stage_case(&mut transaction, diagnosis, case, reproducibility);
        let before = transaction.load(&id)?;
        let mut record = before.clone().unwrap_or_else(|| {
            let mut record = Record::new(diagnosis, &stored.input, &case.input);
            record.id.clone_from(&id);
            record.hits = 1;
            record.oracle = oracle;
            if record.is_behind_another() {
                record.sourceless_ids.clear();
            }
            record
        });
        record.learn_ids(diagnosis);
        if self.add_input(&mut record, stored) {
            if self.make_main_input(&mut record) {
                record.describe(diagnosis);
                let crashes = u32::from(reproducibility != Reproducibility::Never);
                record.replays = Replays {
                    attempts: 1,
                    crashes,
                    normal: 1 - crashes,
                    ..Replays::default()
                };
            }
            self.queue.push(Task::Minimize(id.clone()));
        }
        if before.is_none() {
            lock(&self.state).created.insert(id.clone());
        }
        self.save_failed(&mut transaction, &mut record, before.as_ref(), diagnosis)?;
        Ok(id)
    }

    /// Adds an input to this target's part of the record. Returns whether it is now the one to replay.
    fn add_input(&self, record: &mut Record, stored: StoredInput) -> bool {
        // A bug that is already known in one target does not count as new in another.
        let is_known = record
            .targets
            .values()
            .any(|in_target| in_target.status == Status::Known);
        let status = if is_known { Status::Known } else { Status::New };
        // If the re-check did not reproduce the bug, this input replaces the one to replay.
        let is_needed = stored.reproducibility != Reproducibility::Never
            && lock(&self.state).not_reproduced.remove(&record.id);
        let before = record.targets.get(&self.subject.name);
        let had = before.into_iter().flat_map(|in_target| &in_target.inputs);
        let is_damaged = |had: &&StoredInput| {
            matches!(
                self.store.read_case(record, had),
                Err(Error::Damaged { .. })
            )
        };
        let damaged: Vec<_> = had
            .filter(|had| is_needed && is_damaged(had))
            .cloned()
            .collect();
        let in_target = record.targets.entry(self.subject.name.clone());
        let in_target = in_target
            .or_insert_with(|| TargetStatus::new(status, self.subject.target.sanitizers()));
        in_target.inputs.retain(|had| !damaged.contains(had));
        let is_less_reliable = |first: &StoredInput| stored.rank() < first.rank();
        let goes_first = is_needed
            || in_target.status == Status::Fixed
            || in_target.inputs.first().is_none_or(is_less_reliable);
        if goes_first {
            in_target.command = Some(self.command.clone());
            in_target.sanitizers = self.subject.target.sanitizers();
            in_target.fail_again();
            in_target.is_minimized = false;
            in_target.inputs.retain(|had| {
                had.input != stored.input && had.reproducibility <= stored.reproducibility
            });
            in_target.inputs.insert(0, stored);
            in_target.inputs.truncate(MAX_STORED_INPUTS);
        } else if in_target.inputs.len() < MAX_STORED_INPUTS
            && stored.reproducibility == Reproducibility::Always
            && in_target
                .inputs
                .iter()
                .all(|had| had.stack != stored.stack && had.input != stored.input)
        {
            in_target.inputs.push(stored);
        }
        goes_first
    }

    /// Makes this target's first input the record's `.bin`, unless that is another target's input,
    /// which is still open and at least as reliable. Returns whether it did.
    pub(super) fn make_main_input(&self, record: &mut Record) -> bool {
        let name = &self.subject.name;
        let Some(first) = record
            .targets
            .get(name)
            .map(|in_target| in_target.inputs[0].clone())
        else {
            return false;
        };
        let is_better = |(other, in_target): (&String, &TargetStatus)| {
            let theirs = &in_target.inputs[0];
            other != name
                && in_target.status != Status::Fixed
                && in_target.command.is_some()
                && theirs.input == record.minimized
                && theirs.reproducibility <= first.reproducibility
        };
        if record.targets.iter().any(is_better) {
            return false;
        }
        record.minimized = first.input;
        record.reproducibility = first.reproducibility;
        true
    }

    /// Writes a record that has just failed, if that changed it, and announces it once in a run.
    pub(super) fn save_failed(
        &self,
        transaction: &mut Transaction,
        record: &mut Record,
        before: Option<&Record>,
        diagnosis: &Diagnosis,
    ) -> Result<()> {
        let is_first = !lock(&self.state).hits.contains_key(&record.id);
        if let Some(in_target) = record
            .targets
            .get_mut(&self.subject.name)
            .filter(|_| is_first)
        {
            in_target.build = self
                .program_hash()
                .map(|program| BuildStamp::new(program, &diagnosis.stack));
            let origin = self.origin.get_or_init(|| BuildOrigin::of(&self.subject));
            in_target.provenance = origin.provenance_after(in_target.provenance.take());
            record.revision.clone_from(&origin.revision);
            in_target.check_of.clone_from(&self.subject.check_of);
            in_target.is_forgotten = false;
            // The finding has just failed in today's environment. So a recorded variable that is now unset is
            // not needed, and one that has changed may have any value, which an empty hash stands for.
            in_target.variables.retain(|name, hash| {
                let now = variable_hash(name);
                if now.as_ref() != Some(hash) {
                    hash.clear();
                }
                now.is_some()
            });
        }
        if is_first || before != Some(record) {
            record.last_seen = store::now();
            transaction.commit(record)?;
        }
        if is_first && self.settings.minimizes {
            self.queue.push(match record.explanation() {
                None => Task::Explain(record.id.clone()),
                Some(_) => Task::ExplainAgain(record.id.clone()),
            });
        }
        let mut state = lock(&self.state);
        state.index.add(record);
        if is_first {
            state.hits.insert(record.id.clone(), 0);
            state.events.push(Event::Failed(Box::new(record.clone())));
        }
        Ok(())
    }
}
