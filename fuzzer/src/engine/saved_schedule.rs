//! What a search has learnt besides its corpus. It is kept in the crash directory, so that the next search goes on
//! where this one stopped.

use std::collections::BTreeMap;
use std::ops::Range;

use base64::prelude::{BASE64_STANDARD, Engine};
use cgfuzz_base::secrets;
use cgfuzz_runner::session::Measure;
use libafl::corpus::CorpusId;
use serde::{Deserialize, Serialize};

use super::bandit::Tally;
use super::context::StageContext;
use super::entry::CorpusEntry;
use super::storage::with_input;

const MOST_ENTRIES: usize = 200_000;
/// The limit on the bytes of all `SavedSchedule::climbers` of one worker.
const CLIMBERS_BYTES: usize = 256 << 10;

#[derive(Debug, Clone, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct SavedSchedule {
    /// The number of edges in the program, which changes with nearly any change to its code.
    pub edges: usize,
    /// By content name.
    pub entries: BTreeMap<String, SavedEntry>,
    /// In base64, the least tired entries that are kept for records and so are not in the corpus folder.
    climbers: Vec<(String, SavedEntry)>,
    pub mutation: SavedMutation,
}

/// What the bandits have learnt, and how far the size limit has grown.
#[derive(Debug, Clone, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct SavedMutation {
    pub size_limit: usize,
    pub turns: Vec<Vec<Tally>>,
    pub menus: Vec<Vec<Tally>>,
}

#[derive(Debug, Clone, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct SavedEntry {
    turns: u32,
    idle: u32,
    solved: bool,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub measure: Option<Measure>,
    #[serde(skip_serializing_if = "Option::is_none")]
    changed: Option<Range<usize>>,
}

impl SavedEntry {
    fn of(entry: &CorpusEntry) -> Self {
        Self {
            turns: entry.turns,
            idle: entry.idle as u32,
            solved: entry.is_solved,
            measure: entry.measure,
            changed: entry.changed.clone(),
        }
    }

    /// In a changed program an entry may meet new comparisons, so there it has its first turn again.
    pub fn restore(&self, entry: &mut CorpusEntry, is_same_program: bool) {
        // An edit of one line may leave the number of edges as it was.
        let is_same_program = is_same_program && entry.focus_edges.is_empty();
        entry.turns = if is_same_program { self.turns } else { 0 };
        entry.is_solved = self.solved && is_same_program;
        entry.idle = f64::from(self.idle) / if is_same_program { 1.0 } else { 4.0 };
        entry.changed = self
            .changed
            .clone()
            .filter(|changed| changed.start <= changed.end && changed.end <= entry.size);
    }
}

impl SavedSchedule {
    pub fn of_worker(context: &StageContext, mutation: SavedMutation) -> Self {
        let entries = context.scheduler().ratings.entries.iter().enumerate();
        let mut entries: Vec<_> = entries.filter(|(_, entry)| !entry.is_culled).collect();
        entries.sort_by(|(_, one), (_, other)| one.idle.total_cmp(&other.idle));
        let mut schedule = Self {
            edges: context.executor.session.edges(),
            mutation,
            ..Self::default()
        };
        let mut room = CLIMBERS_BYTES;
        for (id, entry) in entries.into_iter().take(MOST_ENTRIES) {
            if let Some(name) = context.worker.storage.name_of(CorpusId(id)) {
                schedule
                    .entries
                    .insert(name.to_owned(), SavedEntry::of(entry));
            } else if entry.measure.is_some() && entry.size <= room {
                room -= entry.size;
                let encode = |input: &[u8]| {
                    (!secrets::known().is_in_input(input)).then(|| BASE64_STANDARD.encode(input))
                };
                let encoded = with_input(context.state, CorpusId(id), encode);
                schedule
                    .climbers
                    .extend(encoded.map(|input| (input, SavedEntry::of(entry))));
            }
        }
        schedule
    }

    /// Adds another worker's schedule. Where both know an entry, the one that has fuzzed it more counts.
    /// Each worker's bandits have learnt the same target, so those of one are enough.
    pub fn merge(&mut self, other: Self) {
        self.mutation.size_limit = self.mutation.size_limit.max(other.mutation.size_limit);
        self.climbers.extend(other.climbers);
        self.climbers.sort_by(|(one, _), (other, _)| one.cmp(other));
        self.climbers.dedup_by(|(one, _), (other, _)| one == other);
        for (name, theirs) in other.entries {
            let has_room = self.entries.len() < MOST_ENTRIES;
            if self
                .entries
                .get(&name)
                .map_or(has_room, |ours| ours.turns < theirs.turns)
            {
                self.entries.insert(name, theirs);
            }
        }
    }

    pub fn climbers(&self) -> impl Iterator<Item = (Vec<u8>, &SavedEntry)> {
        let climbers = self.climbers.iter();
        climbers
            .filter_map(|(input, schedule)| Some((BASE64_STANDARD.decode(input).ok()?, schedule)))
    }
}

#[test]
fn a_merge_keeps_the_climbers_of_both_workers_once() {
    let worker = |inputs: [&[u8]; 2]| SavedSchedule {
        climbers: Vec::from(
            inputs.map(|input| (BASE64_STANDARD.encode(input), SavedEntry::default())),
        ),
        ..SavedSchedule::default()
    };
    let mut merged = worker([b"a", b"b"]);
    merged.merge(worker([b"b", b"c"]));
    let inputs: Vec<_> = merged.climbers().map(|(input, _)| input).collect();
    assert_eq!(inputs, [b"a", b"b", b"c"]);
}
