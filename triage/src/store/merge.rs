//! Merges in a record from another crash directory or machine. Doing it twice changes nothing, and any order
//! of merges ends with the same status, the same smallest input and the same count of hits.

use std::cmp::Reverse;
use std::collections::HashMap;

use cgfuzz_base::error::Result;

use super::{AtOracle, Index, Record, Status, Store, StoredInput, TargetStatus, share_a_branch};

/// Each target keeps at most this many inputs with a finding.
pub(crate) const MAX_STORED_INPUTS: usize = 5;
/// A record counts hits for each writer (a cgfuzz process). Only this many of the highest counts are kept.
const COUNTED_WRITERS: usize = 10_000;

/// Merges records into a store, matching each to the local finding by any of its ids.
pub struct Merger<'a> {
    store: &'a Store,
    index: Index,
    writer: Option<&'a str>,
}

#[non_exhaustive]
pub struct Merged {
    pub before: Option<Record>,
    pub after: Record,
}

impl Store {
    /// Hits that were counted here and have no writer yet become those of `writer`.
    pub fn merger<'a>(&'a self, writer: Option<&'a str>) -> Result<Merger<'a>> {
        let mut index = Index::default();
        for record in &self.list()?.records {
            index.add(record);
        }
        Ok(Merger {
            store: self,
            index,
            writer,
        })
    }

    /// Changes a record under the lock, and returns it as it then is.
    pub(crate) fn update(
        &self,
        id: &str,
        change: impl FnOnce(&mut Record),
    ) -> Result<Option<Record>> {
        let mut transaction = self.begin()?;
        let Some(before) = self.load(id)? else {
            return Ok(None);
        };
        let mut record = before.clone();
        change(&mut record);
        if record != before {
            transaction.commit(&mut record)?;
        }
        Ok(Some(record))
    }
}

impl Merger<'_> {
    /// `read` gives an input's bytes by its hash. The record's commands are dropped, as they are untrusted.
    pub fn merge(
        &mut self,
        mut foreign: Record,
        read: impl Fn(&str) -> Result<Vec<u8>>,
    ) -> Result<Merged> {
        let mut transaction = self.store.begin()?;
        foreign
            .targets
            .values_mut()
            .for_each(|in_target| in_target.command = None);
        foreign.claim_hits(None);
        if let Some(ours) = self.same_bug_at_oracle(&foreign) {
            foreign.become_part_of(&ours);
        }
        let before = transaction.load(self.index.find_record(&foreign).unwrap_or(&foreign.id))?;
        let mut sizes = HashMap::new();
        for name in foreign
            .contents()
            .chain(before.iter().flat_map(Record::contents))
        {
            let own = before
                .as_ref()
                .filter(|ours| ours.contents().any(|had| had == name));
            let size = match own.map(|ours| self.store.read_content(ours, name)) {
                Some(Ok(bytes)) => bytes.len(),
                Some(Err(_)) if foreign.contents().all(|theirs| theirs != name) => continue,
                _ => {
                    let bytes = read(name)?;
                    let size = bytes.len();
                    transaction.stage_as(name, bytes);
                    size
                }
            };
            sizes.insert(name.to_owned(), size);
        }
        let mut after = match before.clone() {
            Some(mut ours) => {
                ours.claim_hits(self.writer);
                unite(ours, foreign, &sizes)
            }
            None => foreign,
        };
        if before.as_ref() != Some(&after) {
            transaction.commit(&mut after)?;
        }
        self.index.add(&after);
        Ok(Merged { before, after })
    }

    /// Two machines can find the bugs at an oracle in different orders, and so give them different ids. This
    /// is the local finding with the record's branches, if that is not the one with its id.
    fn same_bug_at_oracle(&self, foreign: &Record) -> Option<Record> {
        if foreign.branches().is_empty() {
            return None;
        }
        let ids = self
            .index
            .findings_at(self.index.first_at_place_of(foreign));
        let here = ids.iter().filter_map(|id| self.store.load(id).ok()?);
        let alike: Vec<_> = here
            .filter(|ours| share_a_branch(ours.branches(), foreign.branches()))
            .collect();
        let namesake = self.index.find_record(foreign);
        let has_namesake = alike.iter().any(|ours| Some(ours.id.as_str()) == namesake);
        alike.into_iter().next().filter(|_| !has_namesake)
    }
}

impl Record {
    fn claimed_hits(&self) -> u64 {
        self.hits_by_writer
            .values()
            .fold(0, |sum, hits| sum.saturating_add(*hits))
    }

    /// Credits `writer` with the hits that no writer has yet. Without a writer they go under the name of the
    /// original input, which the copies of a record share and separate discoveries seldom do.
    pub(crate) fn claim_hits(&mut self, writer: Option<&str>) {
        if let unclaimed @ 1.. = self.hits.saturating_sub(self.claimed_hits()) {
            *self
                .hits_by_writer
                .entry(writer.unwrap_or(&self.original).to_owned())
                .or_default() += unclaimed;
        }
        self.hits = self.claimed_hits();
    }
}

fn unite(mut ours: Record, theirs: Record, sizes: &HashMap<String, usize>) -> Record {
    if (&theirs.last_seen, &theirs.revision) > (&ours.last_seen, &ours.revision) {
        ours.revision.clone_from(&theirs.revision);
    }
    ours.bisected = ours.bisected.max(theirs.bisected.clone());
    // The next re-check gives a second bug at an oracle a finding of its own, if its input is kept until then.
    let may_be_another_bug =
        !theirs.branches().is_empty() && !share_a_branch(ours.branches(), theirs.branches());
    for (name, foreign) in &theirs.targets {
        let in_target = ours
            .targets
            .entry(name.clone())
            .or_insert_with(|| foreign.clone());
        unite_targets(in_target, foreign, sizes, may_be_another_bug);
    }
    // A bug that was already reported for one target does not count as new in another.
    if ours
        .targets
        .values()
        .any(|in_target| in_target.status == Status::Known)
    {
        let new = ours
            .targets
            .values_mut()
            .filter(|in_target| in_target.status == Status::New);
        new.for_each(|in_target| in_target.status = Status::Known);
    }
    // The lower rank has the better `.bin`: still open, then more reliable, then smaller.
    let rank = |record: &Record| {
        let using_input = ours
            .targets
            .values()
            .filter(|in_target| in_target.inputs[0].input == record.minimized);
        let is_open = using_input
            .map(|in_target| in_target.status != Status::Fixed)
            .max();
        (
            Reverse(is_open),
            record.reproducibility,
            record.minimized_size,
            record.minimized.clone(),
        )
    };
    let has_better_input = rank(&theirs) < rank(&ours);
    let is_unexamined = ours
        .oracle
        .as_ref()
        .is_none_or(|oracle| oracle.branches.is_none());
    if let Some(oracle) = theirs.oracle.filter(|_| has_better_input || is_unexamined) {
        ours.oracle
            .get_or_insert_with(|| AtOracle::new(&ours.id, None))
            .branches = oracle.branches;
    }
    if has_better_input {
        ours.minimized = theirs.minimized;
        ours.minimized_size = theirs.minimized_size;
        ours.reproducibility = theirs.reproducibility;
        ours.replays = theirs.replays;
        // Take the description that goes with the better input, unless only ours quotes the source code.
        if theirs.source.is_some() || ours.source.is_none() {
            ours.class = theirs.class;
            ours.message = theirs.message;
            ours.severity = theirs.severity;
            ours.severity_reason = theirs.severity_reason;
            ours.file = theirs.file;
            ours.line = theirs.line;
            ours.stack = theirs.stack;
            ours.source = theirs.source;
            ours.report = theirs.report;
            ours.other_stacks = theirs.other_stacks;
            ours.output = theirs.output;
            ours.input_value = theirs.input_value;
        }
    }
    ours.unite_explanations(theirs.explanation);
    for id in theirs.sourceless_ids {
        if !ours.sourceless_ids.contains(&id) {
            ours.sourceless_ids.push(id);
        }
    }
    for id in theirs.aliases.into_iter().chain([theirs.id]) {
        if !ours.answers_to(&id) && !ours.sourceless_ids.contains(&id) {
            ours.aliases.push(id);
        }
    }
    for (writer, hits) in theirs.hits_by_writer {
        let counted = ours.hits_by_writer.entry(writer).or_default();
        *counted = hits.max(*counted);
    }
    if ours.hits_by_writer.len() > COUNTED_WRITERS {
        let mut counts: Vec<_> = std::mem::take(&mut ours.hits_by_writer)
            .into_iter()
            .collect();
        counts.sort_by_key(|&(_, hits)| Reverse(hits));
        ours.hits_by_writer = counts.into_iter().take(COUNTED_WRITERS).collect();
    }
    ours.hits = ours.claimed_hits();
    ours.first_seen = ours.first_seen.min(theirs.first_seen);
    ours.last_seen = ours.last_seen.max(theirs.last_seen);
    ours
}

/// A finding goes from new to known to fixed, and starts over with each regression, so of two
/// statuses the later can be told without a clock.
fn lifecycle_order(in_target: &TargetStatus) -> (u32, Reverse<Status>) {
    (in_target.regressions, Reverse(in_target.status))
}

fn unite_targets(
    ours: &mut TargetStatus,
    theirs: &TargetStatus,
    sizes: &HashMap<String, usize>,
    may_be_another_bug: bool,
) {
    let size = |name: &String| sizes.get(name).copied().unwrap_or(usize::MAX / 2);
    let rank = |in_target: &TargetStatus| {
        let first = &in_target.inputs[0];
        let StoredInput { input, history, .. } = first;
        let bytes = size(input) + history.as_ref().map_or(0, size);
        (
            Reverse(in_target.regressions),
            first.rank(),
            bytes,
            input.clone(),
        )
    };
    let goes_first = rank(theirs) < rank(ours);
    if ours.provenance.is_none() {
        ours.provenance.clone_from(&theirs.provenance);
    }
    let includes =
        |all: &TargetStatus, part: &TargetStatus| all.sanitizers.includes(&part.sanitizers);
    // An input that fails in another kind of build, or after a fix, may do so where ours does not.
    let adds_evidence = may_be_another_bug
        || ours.sanitizers != theirs.sanitizers
        || ours.status == Status::Fixed && theirs.status != Status::Fixed;
    if includes(theirs, ours) || goes_first && !includes(ours, theirs) {
        ours.sanitizers = theirs.sanitizers.clone();
    }
    if goes_first {
        ours.inputs
            .retain(|had| had.input != theirs.inputs[0].input);
        ours.inputs.insert(0, theirs.inputs[0].clone());
        ours.inputs.truncate(MAX_STORED_INPUTS);
        ours.is_minimized = theirs.is_minimized;
        ours.conditions.clone_from(&theirs.conditions);
        ours.variables.clone_from(&theirs.variables);
    } else if rank(theirs) == rank(ours) {
        ours.is_minimized |= theirs.is_minimized;
    }
    for (place, stored) in theirs.inputs.iter().enumerate() {
        let is_like = |had: &StoredInput| {
            had.input == stored.input || had.stack == stored.stack && !(place == 0 && adds_evidence)
        };
        if ours.inputs.len() < MAX_STORED_INPUTS && !ours.inputs.iter().any(is_like) {
            ours.inputs.push(stored.clone());
        }
    }
    if lifecycle_order(theirs) > lifecycle_order(ours) {
        ours.regressions = theirs.regressions;
        ours.status = theirs.status;
        ours.build.clone_from(&theirs.build);
    }
}
