//! Syncs a crash directory's findings with those that other machines have sent to the remote.
//!
//! Each item of a pack is a record's JSON followed by its input files, each prefixed with its size. A record
//! is sent when this machine has changed it, never because a merge did.

use std::collections::{HashMap, HashSet};

use cgfuzz_base::error::{Error, Result};
use cgfuzz_base::files::content_name;

use super::Remote;
use super::feed::{Draft, Feed};
use super::ledger::{Ledger, Mark, PackMarks, mark_of};
use super::pack::{self, MAX_ITEM_BYTES, Pack};
use crate::store::{Conditions, Merged, Merger, Record, Store};
use crate::subject::check_name;

pub(super) const FOLDER: &str = "findings";
/// A record grows when it is stored, and must stay within what a crash directory reads.
const MAX_RECORD_BYTES: usize = 4 << 20;

fn id_mark(record: &Record) -> Mark {
    mark_of(record.id.as_bytes())
}

/// A hash of all that other machines need to know of a record, except its hits. The order of its
/// lists does not count.
fn state_mark(record: &Record) -> Mark {
    let mut facts = vec![format!("{} {}", record.id, record.minimized)];
    facts.extend(record.aliases.iter().cloned());
    facts.extend(record.branches().iter().map(|branch| branch.key.clone()));
    for (name, in_target) in &record.targets {
        facts.push(format!(
            "{name} {} {} {}",
            in_target.status, in_target.regressions, in_target.is_minimized
        ));
        for stored in &in_target.inputs {
            facts.push(format!("{name} {}", stored.input));
        }
    }
    facts.sort();
    mark_of(facts.join("\n").as_bytes())
}

fn hit_mark(id: &str, writer: &str, hits: u64) -> Mark {
    mark_of(format!("{id} {writer} {hits}").as_bytes())
}

/// The hashes that tell whether the remote has this version of a record: its hit counts and its state.
fn details(record: &Record) -> impl Iterator<Item = Mark> {
    let hits = record
        .hits_by_writer
        .iter()
        .map(|(writer, &hits)| hit_mark(&record.id, writer, hits));
    hits.chain([state_mark(record)])
}

/// Encodes a record and its inputs as one item of a pack, leaving out its commands and any secrets.
pub(super) fn encode(store: &Store, record: &Record) -> Result<Vec<u8>> {
    let mut contents = HashMap::new();
    for name in record.contents().collect::<HashSet<_>>() {
        contents.insert(name.to_owned(), store.read_content(record, name)?);
    }
    let mut data = record.clone();
    data.redact(&mut contents);
    for in_target in data.targets.values_mut() {
        in_target.conditions = Conditions::when_found(in_target);
        in_target.command = None;
    }
    let json = serde_json::to_vec(&data).map_err(|cause| Error::Usage(cause.to_string()))?;
    let mut item = Vec::new();
    pack::frame(&mut item, &json);
    for name in data.contents().collect::<HashSet<_>>() {
        pack::frame(&mut item, &contents[name]);
    }
    if json.len() > MAX_RECORD_BYTES || item.len() > MAX_ITEM_BYTES {
        let record = MAX_RECORD_BYTES >> 20;
        let all = MAX_ITEM_BYTES >> 20;
        return Err(Error::Usage(format!(
            "it is over the limit of {record} MiB for a record or {all} MiB with its inputs"
        )));
    }
    Ok(item)
}

pub fn decode(item: &[u8]) -> std::result::Result<(Record, HashMap<String, &[u8]>), String> {
    let parts = pack::unframe(item).unwrap_or_default();
    let json = parts
        .first()
        .filter(|json| json.len() <= MAX_RECORD_BYTES)
        .ok_or("it is malformed or too large")?;
    let record = Record::parse(json)?;
    if record.targets.keys().any(|name| check_name(name).is_err()) {
        return Err("a target's name is not valid".to_owned());
    }
    let contents: HashMap<_, _> = parts[1..]
        .iter()
        .map(|&content| (content_name(content), content))
        .collect();
    if record.contents().all(|name| contents.contains_key(name)) {
        Ok((record, contents))
    } else {
        Err("an input is missing, or does not match its hash".to_owned())
    }
}

/// Returns the record as it came and what became of it, or `None` for an item that cannot be used.
pub(super) fn merge(
    remote: &Remote,
    merger: &mut Merger,
    item: &[u8],
) -> Result<Option<(Record, Merged)>> {
    match decode(item) {
        Ok((record, contents)) => {
            let outcome = merger.merge(record.clone(), |name| Ok(contents[name].to_vec()))?;
            Ok(Some((record, outcome)))
        }
        Err(problem) => {
            remote.warn(format!(
                "a finding from {} is passed over: {problem}",
                remote.url()
            ));
            Ok(None)
        }
    }
}

pub struct CommonFindings {
    remote: Remote,
    feed: Feed,
    store: Store,
}

impl CommonFindings {
    pub fn new(remote: &Remote, store: &Store) -> Self {
        Self {
            remote: remote.clone(),
            feed: Feed::new(remote, FOLDER, &store.state("")),
            store: store.clone(),
        }
    }

    /// Merges the records that other machines have sent, and passes each merged record to `show`.
    pub fn receive(&mut self, mut show: impl FnMut(Record)) -> Result<()> {
        let remote = &self.remote;
        let store = &self.store;
        self.feed.poll(|_| {
            let records = store.list()?.records;
            Ok(records
                .iter()
                .flat_map(|record| details(record).chain([id_mark(record)]))
                .collect())
        })?;
        let mut merger = None;
        let mut ids = HashSet::new();
        let mut take = |ledger: &Ledger, pack: &Pack| {
            let merger = match &mut merger {
                Some(merger) => merger,
                none => none.insert(store.merger(Some(remote.writer()))?),
            };
            let mut pack_marks = PackMarks::default();
            for item in pack.items() {
                let Some((mut foreign, Merged { before, after })) = merge(remote, merger, item)?
                else {
                    continue;
                };
                foreign.id.clone_from(&after.id);
                pack_marks.items.push(id_mark(&after));
                pack_marks.details.extend(details(&foreign));
                let is_sent = |mark| ledger.has(mark) || pack_marks.details.contains(&mark);
                if before.as_ref().map(state_mark).is_none_or(is_sent) {
                    pack_marks.details.push(state_mark(&after));
                }
                if before.as_ref() != Some(&after) {
                    remote.count(|traffic| {
                        traffic.findings_received += usize::from(ids.insert(after.id.clone()));
                    });
                }
                show(after);
            }
            Ok(pack_marks)
        };
        while self.feed.read(&mut take)? {}
        Ok(())
    }

    pub fn unsent(&self) -> Result<Vec<Record>> {
        let mut records = self.store.list()?.records;
        records.retain_mut(|record| {
            record.claim_hits(Some(self.remote.writer()));
            details(record).any(|mark| !self.feed.ledger.has(mark))
        });
        Ok(records)
    }

    /// Uploads the records that have changed here. Call `receive` first, so that the ledger is up to date.
    pub fn send(&mut self) -> Result<()> {
        self.send_all(self.unsent()?)
    }

    /// While many machines are writing, this sends only findings that are new to the remote.
    pub(super) fn send_unless_crowded(&mut self) -> Result<()> {
        let mut records = self.unsent()?;
        records.retain(|record| !self.feed.is_crowded() || !self.feed.ledger.has(id_mark(record)));
        self.send_all(records)
    }

    fn send_all(&mut self, records: Vec<Record>) -> Result<()> {
        let mut ids = records.into_iter().map(|record| record.id).peekable();
        let mut draft = Draft::new();
        while let Some(id) = ids.next() {
            // The hits are credited to this writer on disk first, so that a kill cannot get them counted twice.
            if let Some(record) = self
                .store
                .update(&id, |record| record.claim_hits(Some(self.remote.writer())))?
            {
                self.add_to(&mut draft, record);
            }
            if draft.pack.is_full() || ids.peek().is_none() {
                let sent = self.feed.send(&mut draft)?;
                self.remote.count(|traffic| traffic.findings_sent += sent);
            }
        }
        Ok(())
    }

    fn add_to(&self, draft: &mut Draft, mut record: Record) {
        let id = record.id.clone();
        record
            .hits_by_writer
            .retain(|writer, hits| !self.feed.ledger.has(hit_mark(&id, writer, *hits)));
        record.hits = 0; // the receiver adds up the writers' counts
        match encode(&self.store, &record) {
            Ok(item) => {
                draft.pack.push(&item);
                draft.pack_marks.items.push(id_mark(&record));
                draft.pack_marks.details.extend(details(&record));
            }
            Err(error) => self
                .remote
                .warn(format!("the finding {id} is not shared: {error}")),
        }
    }
}
