//! Puts a failing case under its finding: a new record, a regression, a better input, or nothing.

use cgfuzz_base::error::{Error, Result};
use cgfuzz_base::locking::lock;

use super::queue::Job;
use super::{Event, Shared};
use crate::analysis::Diagnosis;
use crate::case::Case;
use crate::conditions::variable_hash;
use crate::store::{
    self, BuildStamp, KEPT_INPUTS, Record, Replays, Reproducibility, Status, StoredInput,
    TargetStatus, Transaction,
};

pub(super) fn stack_name(diagnosis: &Diagnosis) -> String {
    format!("{:016x}", diagnosis.stack_hash)
}

pub(super) fn keep(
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
    }
}

impl Shared {
    /// The finding for `seen`, if this run has met it with an input that always shows it.
    pub(super) fn met_reliably(&self, seen: &Diagnosis) -> Option<String> {
        let id = {
            let state = lock(&self.state);
            state
                .index
                .find(seen)
                .filter(|id| state.met.contains_key(*id))?
                .to_owned()
        };
        let record = self.store.load(&id).ok()??;
        (record.targets.get(&self.subject.name)?.inputs[0].reproducibility
            == Reproducibility::Always)
            .then_some(id)
    }

    /// Stores that `case` showed this bug, and returns the finding's id.
    pub(super) fn file(
        &self,
        diagnosis: &Diagnosis,
        case: &Case,
        reproducibility: Reproducibility,
    ) -> Result<String> {
        let mut transaction = self.store.begin()?;
        let id = lock(&self.state).index.resolve(diagnosis).to_owned();
        let kept = keep(&mut transaction, diagnosis, case, reproducibility);
        let before = transaction.load(&id)?;
        let mut record = before.clone().unwrap_or_else(|| {
            let mut record = Record::new(diagnosis, &kept.input, &case.input);
            (record.id, record.hits) = (id.clone(), 1);
            record
        });
        record.learn_ids(diagnosis);
        if self.expose(&mut record, kept) {
            if self.lead(&mut record) {
                record.describe(diagnosis);
                let crashes = u32::from(reproducibility != Reproducibility::Never);
                record.replays = Replays {
                    attempts: 1,
                    crashes,
                    normal: 1 - crashes,
                    ..Replays::default()
                };
            }
            self.queue.push(Job::Polish(id.clone()));
        }
        if before.is_none() {
            lock(&self.state).created.insert(id.clone());
        }
        self.save_met(&mut transaction, &mut record, before.as_ref(), diagnosis)?;
        Ok(id)
    }

    /// Adds an input to this target's part of the record. Returns whether it is now the one to replay.
    fn expose(&self, record: &mut Record, kept: StoredInput) -> bool {
        // A bug that is known through one target is no news in another.
        let is_known = record
            .targets
            .values()
            .any(|exposure| exposure.status == Status::Known);
        let status = if is_known { Status::Known } else { Status::New };
        // Where the stored inputs no longer show the bug, this one must be the first.
        let is_needed = kept.reproducibility != Reproducibility::Never
            && lock(&self.state).unshown.remove(&record.id);
        let had = record
            .targets
            .get(&self.subject.name)
            .into_iter()
            .flat_map(|exposure| &exposure.inputs);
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
        let exposure = record.targets.entry(self.subject.name.clone());
        let exposure =
            exposure.or_insert_with(|| TargetStatus::new(status, self.subject.target.sanitizers()));
        exposure.inputs.retain(|had| !damaged.contains(had));
        let leads = is_needed
            || exposure.status == Status::Fixed
            || exposure
                .inputs
                .first()
                .is_none_or(|first| kept.reproducibility < first.reproducibility);
        if leads {
            exposure.command = Some(self.command.clone());
            exposure.sanitizers = self.subject.target.sanitizers();
            exposure.fail_again();
            exposure.is_polished = false;
            exposure.inputs.retain(|had| {
                had.input != kept.input && had.reproducibility <= kept.reproducibility
            });
            exposure.inputs.insert(0, kept);
            exposure.inputs.truncate(KEPT_INPUTS);
        } else if exposure.inputs.len() < KEPT_INPUTS
            && kept.reproducibility == Reproducibility::Always
            && exposure
                .inputs
                .iter()
                .all(|had| had.stack != kept.stack && had.input != kept.input)
        {
            exposure.inputs.push(kept);
        }
        leads
    }

    /// Makes this target's first input the record's `.bin`, unless another target has a better claim.
    /// Returns whether it is.
    pub(super) fn lead(&self, record: &mut Record) -> bool {
        let name = &self.subject.name;
        let Some(first) = record
            .targets
            .get(name)
            .map(|exposure| exposure.inputs[0].clone())
        else {
            return false;
        };
        let has_claim = |(other, exposure): (&String, &TargetStatus)| {
            let theirs = &exposure.inputs[0];
            other != name
                && exposure.status != Status::Fixed
                && exposure.command.is_some()
                && theirs.input == record.minimized
                && theirs.reproducibility <= first.reproducibility
        };
        if record.targets.iter().any(has_claim) {
            return false;
        }
        (record.minimized, record.reproducibility) = (first.input, first.reproducibility);
        true
    }

    /// Writes a record that has just failed, if that changed it, and announces it once in a run.
    pub(super) fn save_met(
        &self,
        transaction: &mut Transaction,
        record: &mut Record,
        before: Option<&Record>,
        diagnosis: &Diagnosis,
    ) -> Result<()> {
        let is_first = !lock(&self.state).met.contains_key(&record.id);
        if let Some(exposure) = record
            .targets
            .get_mut(&self.subject.name)
            .filter(|_| is_first)
        {
            exposure.build = self
                .program_hash()
                .map(|program| BuildStamp::new(program, &diagnosis.stack));
            exposure.check_of.clone_from(&self.subject.check_of);
            exposure.is_forgotten = false;
            // It has failed with the variables as they are now, so any that is gone was not needed,
            // and of any that has changed the value does not matter.
            exposure.variables.retain(|name, hash| {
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
        let mut state = lock(&self.state);
        state.index.add(record);
        if is_first {
            state.met.insert(record.id.clone(), 0);
            state.events.push(Event::Met(Box::new(record.clone())));
        }
        Ok(())
    }
}
