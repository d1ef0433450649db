//! What a worker knows of one entry of its corpus, besides its bytes.

use std::ops::Range;
use std::time::Duration;

use cgfuzz_runner::session::Measure;

use super::observer::Feature;

#[derive(Debug, Default)]
#[expect(
    clippy::struct_excessive_bools,
    reason = "independent facts about one entry"
)]
pub struct CorpusEntry {
    /// The features that the corpus has thanks to it. A shorter input may replace it only if it has them too.
    pub own_features: Vec<Feature>,
    /// How many of those were edges that no input had taken.
    pub new_edges: usize,
    /// The measure on which it broke a record, if it is kept for that alone.
    pub measure: Option<Measure>,
    /// How many records it holds, over all measures.
    pub records: usize,
    pub size: usize,
    /// How many edges it takes.
    pub edges: usize,
    /// Those of them that are on or near a pull request's changed lines.
    pub focus_edges: Vec<u32>,
    /// The bytes in which it differs from the entry that it was made from.
    pub changed: Option<Range<usize>>,
    /// The time of one run of the entry.
    pub cost: Duration,
    /// `cost` comes from a run of the entry alone.
    pub is_timed: bool,
    /// The mean time of one of its mutants, with their crashes and hangs.
    pub mutant_cost: Duration,
    pub turns: u32,
    /// The turns spent on it without success: each adds to it, and each find halves it.
    pub idle: f64,
    /// The solver has tried the patches for its comparisons.
    pub is_solved: bool,
    /// It is one of the few seeds that the user chose, so it stays although others cover as much.
    pub is_pinned: bool,
    /// Other entries have taken over all that it brought, and it gets no more turns.
    pub is_culled: bool,
    /// It has shrunk since its edges and its cost were last measured.
    pub is_stale: bool,
}

impl CorpusEntry {
    /// Lower is better: small and fast.
    pub fn burden(&self) -> f64 {
        (self.cost.as_secs_f64() + 1e-6) * (self.size + 8) as f64
    }

    /// Notes that the entry's bytes, `old`, were replaced with the shorter `new`.
    pub fn note_shrunk(&mut self, old: &[u8], new: &[u8]) {
        self.size = new.len();
        self.is_stale = true;
        let (cut, removed) = (
            difference(old, new).start,
            old.len().saturating_sub(new.len()),
        );
        let moved = |at: usize| {
            if at > cut {
                at.saturating_sub(removed).max(cut)
            } else {
                at
            }
        };
        self.changed = self
            .changed
            .take()
            .map(|changed| moved(changed.start)..moved(changed.end));
    }
}

/// The part of `new` that lies between the start and the end which it shares with `old`.
pub fn difference(old: &[u8], new: &[u8]) -> Range<usize> {
    let is_same = |(one, other): &(&u8, &u8)| one == other;
    let start = old.iter().zip(new).take_while(is_same).count();
    let ends = old[start..].iter().rev().zip(new[start..].iter().rev());
    start..new.len() - ends.take_while(is_same).count()
}

#[test]
fn the_changed_range_moves_with_its_bytes_when_the_entry_shrinks() {
    let mut entry = CorpusEntry {
        changed: Some(difference(b"abcdefgh", b"abcdeXYZh")),
        ..CorpusEntry::default()
    };
    assert_eq!(entry.changed, Some(5..8));
    entry.note_shrunk(b"abcdeXYZh", b"aeXYZh");
    assert_eq!(entry.changed, Some(2..5));
    entry.note_shrunk(b"aeXYZh", b"aeXYZ");
    assert_eq!(entry.changed, Some(2..5));
}
