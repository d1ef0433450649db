//! The step that runs the experiments on a finding's cause, and stores what they show.

use cgfuzz_base::error::Result;
use cgfuzz_base::locking::lock;

use super::Worker;
use crate::cause::{self, Examiner};
use crate::store::TargetStatus;

impl Worker {
    pub(super) fn explain(&mut self, id: &str) -> Result<()> {
        let timeout = self.confirming_options().timeout;
        let shared = &self.shared;
        let Ok(Some(record)) = shared.store.load(id) else {
            return Ok(());
        };
        // An explanation is of the record's `.bin`, which may be another target's input.
        let in_target = record.targets.get(&shared.subject.name);
        let is_due = |in_target: &&TargetStatus| {
            in_target.inputs[0].input == record.minimized
                && cause::is_due(&record, shared.program_hash())
        };
        let Some(Ok(cases)) = in_target
            .filter(is_due)
            .map(|in_target| cause::cases(&shared.store, &record, in_target))
        else {
            return Ok(());
        };
        let mut examiner = Examiner {
            experiment: &mut *self.experiment,
            analyzer: &shared.analyzer,
            resolve: &|diagnosis| lock(&shared.state).index.resolve(diagnosis).to_owned(),
            timeout,
            program_hash: shared.program_hash(),
            hurry: shared.queue.time_to_explain(),
        };
        let explanation = examiner.examine(&record, &cases)?;
        shared
            .store
            .update(id, |record| record.renew_explanation(explanation))?;
        Ok(())
    }
}
