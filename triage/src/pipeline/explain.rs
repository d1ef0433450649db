//! The step that runs the experiments on a finding's cause, and stores what they show.

use cgfuzz_base::error::Result;
use cgfuzz_base::locking::lock;

use super::Worker;
use crate::cause::{self, Examiner};

impl Worker {
    pub(super) fn explain(&mut self, id: &str) -> Result<()> {
        let timeout = self.confirming_options().timeout;
        let shared = &self.shared;
        let Ok(Some(record)) = shared.store.load(id) else {
            return Ok(());
        };
        // An explanation is of the record's `.bin`, which may be another target's input.
        let in_target = record.targets.get(&shared.subject.name);
        let stored = in_target.map(|in_target| &in_target.inputs[0]);
        let stored = stored.filter(|stored| {
            stored.input == record.minimized && cause::is_due(&record, shared.program_hash())
        });
        let Some(Ok(case)) = stored.map(|stored| shared.store.read_case(&record, stored)) else {
            return Ok(());
        };
        let mut examiner = Examiner {
            experiment: &mut *self.experiment,
            analyzer: &shared.analyzer,
            resolve: &|diagnosis| lock(&shared.state).index.resolve(diagnosis).to_owned(),
            timeout,
            program_hash: shared.program_hash(),
        };
        let explanation = examiner.examine(&record, &case)?;
        shared
            .store
            .update(id, |record| record.renew_explanation(explanation))?;
        Ok(())
    }
}
