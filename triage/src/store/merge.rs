//! Takes in a record from another crash directory. Merging is a union, so doing it twice, or in
//! another order, ends the same.

use super::{Record, Status, Store};
use crate::error::Result;

/// Each target keeps at most this many inputs with a finding.
pub(crate) const KEPT_INPUTS: usize = 5;

impl Store {
    /// `read` gives the contents that the record names. Its commands are dropped: it is only data.
    pub fn merge(
        &self,
        mut foreign: Record,
        mut read: impl FnMut(&str) -> Result<Vec<u8>>,
    ) -> Result<Record> {
        let mut transaction = self.begin()?;
        foreign.targets.values_mut().for_each(|exposure| exposure.command = None);
        let known = transaction.load(&foreign.id)?;
        let mut record = match known.clone() {
            Some(ours) => unite(ours, foreign),
            None => foreign,
        };
        if known.as_ref() != Some(&record) {
            for name in record
                .contents()
                .filter(|name| !known.iter().flat_map(Record::contents).any(|had| had == *name))
            {
                transaction.stage_as(name, read(name)?);
            }
            transaction.commit(&mut record)?;
        }
        Ok(record)
    }
}

fn unite(mut ours: Record, theirs: Record) -> Record {
    let rank =
        |record: &Record| (record.status == Status::Fixed, record.reproducibility, record.minimized_size);
    let prefers_theirs = rank(&theirs) < rank(&ours);
    for (name, foreign) in theirs.targets {
        let exposure = ours.targets.entry(name).or_insert_with(|| foreign.clone());
        for kept in foreign.inputs {
            if prefers_theirs && kept.input == theirs.minimized {
                exposure.inputs.retain(|had| had.input != kept.input);
                exposure.inputs.insert(0, kept);
                exposure.inputs.truncate(KEPT_INPUTS);
                exposure.is_polished = foreign.is_polished;
            } else if exposure.inputs.len() < KEPT_INPUTS
                && exposure.inputs.iter().all(|had| had.stack != kept.stack)
            {
                exposure.inputs.push(kept);
            }
        }
    }
    if prefers_theirs {
        (ours.minimized, ours.minimized_size) = (theirs.minimized, theirs.minimized_size);
        (ours.reproducibility, ours.replays) = (theirs.reproducibility, theirs.replays);
    }
    for (ids, more) in
        [(&mut ours.aliases, theirs.aliases), (&mut ours.sourceless_ids, theirs.sourceless_ids)]
    {
        let unknown: Vec<_> = more.into_iter().filter(|id| !ids.contains(id)).collect();
        ids.extend(unknown);
    }
    ours.hits = ours.hits.max(theirs.hits);
    ours.first_seen = ours.first_seen.min(theirs.first_seen);
    ours.last_seen = ours.last_seen.max(theirs.last_seen);
    ours
}
