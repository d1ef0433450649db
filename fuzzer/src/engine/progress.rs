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
/// The limit on the bytes of all `Progress::climbers` of one worker.
const CLIMBERS_BYTES: usize = 256 << 10;

#[derive(Debug, Clone, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Progress {
    /// The number of edges in the program, which changes with nearly any change to its code.
    pub edges: usize,
    /// By content name.
    pub entries: BTreeMap<String, EntryProgress>,
    /// In base64, the least tired entries that are kept for records and so are not in the corpus folder.
    climbers: Vec<(String, EntryProgress)>,
    pub mutation: MutationProgress,
}

/// What the bandits have learnt, and how far the size limit has grown.
#[derive(Debug, Clone, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct MutationProgress {
    pub size_limit: usize,
    pub turns: Vec<Vec<Tally>>,
    pub menus: Vec<Vec<Tally>>,
}

#[derive(Debug, Clone, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct EntryProgress {
    turns: u32,
    idle: u32,
    solved: bool,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub measure: Option<Measure>,
    #[serde(skip_serializing_if = "Option::is_none")]
    focus: Option<Range<usize>>,
}

impl EntryProgress {
    fn of(entry: &CorpusEntry) -> Self {
        Self {
            turns: entry.turns,
            idle: entry.idle as u32,
            solved: entry.is_solved,
            measure: entry.measure,
            focus: entry.focus.clone(),
        }
    }

    /// In a changed program an entry may meet new comparisons, so there it has its first turn again.
    pub fn restore(&self, entry: &mut CorpusEntry, is_same_program: bool) {
        entry.turns = if is_same_program { self.turns } else { 0 };
        entry.is_solved = self.solved && is_same_program;
        entry.idle = f64::from(self.idle) / if is_same_program { 1.0 } else { 4.0 };
        entry.focus = self
            .focus
            .clone()
            .filter(|focus| focus.start <= focus.end && focus.end <= entry.size);
    }
}

impl Progress {
    pub fn of_worker(context: &StageContext, mutation: MutationProgress) -> Self {
        let entries = context.scheduler().ratings.entries.iter().enumerate();
        let mut entries: Vec<_> = entries.filter(|(_, entry)| !entry.is_culled).collect();
        entries.sort_by(|(_, one), (_, other)| one.idle.total_cmp(&other.idle));
        let mut progress = Self {
            edges: context.executor.session.edges(),
            mutation,
            ..Self::default()
        };
        let mut room = CLIMBERS_BYTES;
        for (id, entry) in entries.into_iter().take(MOST_ENTRIES) {
            if let Some(name) = context.worker.storage.name_of(CorpusId(id)) {
                progress
                    .entries
                    .insert(name.to_owned(), EntryProgress::of(entry));
            } else if entry.measure.is_some() && entry.size <= room {
                room -= entry.size;
                let encode = |input: &[u8]| {
                    (!secrets::known().is_in_input(input)).then(|| BASE64_STANDARD.encode(input))
                };
                let encoded = with_input(context.state, CorpusId(id), encode);
                progress
                    .climbers
                    .extend(encoded.map(|input| (input, EntryProgress::of(entry))));
            }
        }
        progress
    }

    /// Adds another worker's progress. Where both know an entry, the one that has fuzzed it more counts.
    pub fn merge(&mut self, other: Self) {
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

    pub fn climbers(&self) -> impl Iterator<Item = (Vec<u8>, &EntryProgress)> {
        let climbers = self.climbers.iter();
        climbers
            .filter_map(|(input, progress)| Some((BASE64_STANDARD.decode(input).ok()?, progress)))
    }
}
