//! A bounded choice of the inputs that fail in a pull request's job.
//!
//! Triage stores few inputs of a finding, and none for a repeat. But a new bug can fault on an old one's line, and
//! then only another of its inputs shows that the base does not have it.

use std::collections::{BTreeMap, HashSet};
use std::sync::Mutex;

use cgfuzz_base::locking::lock;

use super::focus::Focus;
use super::observer::Feature;

const LONGEST_INPUT: usize = 1 << 20;
const MOST_STARTING: usize = 48;
/// The limit for each of the other three kinds.
const MOST_OF_A_KIND: usize = 16;

/// All workers of all turns of a target share one.
#[derive(Debug, Default)]
pub struct FailingInputs(Mutex<Kept>);

type Inputs = BTreeMap<[u8; 32], Vec<u8>>;

#[derive(Debug, Default)]
struct Kept {
    /// Each takes a set of changed edges that no earlier one took. `ways` has those sets.
    through_change: Inputs,
    ways: HashSet<Vec<u32>>,
    /// Seeds and corpus entries.
    starting: Inputs,
    /// Each takes an edge that no earlier one took. `edges` has all those.
    novel: Inputs,
    edges: HashSet<u32>,
    /// Those of the rest with the lowest hashes, which is an even sample. A change need not have an edge of its own.
    sample: Inputs,
}

impl FailingInputs {
    /// `trace` is empty if it is not known.
    pub(super) fn offer(
        &self,
        input: &[u8],
        is_mutant: bool,
        trace: &[Feature],
        focus: Option<&Focus>,
    ) {
        if input.len() > LONGEST_INPUT {
            return;
        }
        let hash = *blake3::hash(input).as_bytes();
        let edges = trace.iter().map(|&(edge, _)| edge);
        let is_changed = |edge: &u32| focus.is_some_and(|focus| focus.is_changed(*edge));
        let mut way: Vec<_> = edges.clone().filter(is_changed).collect();
        way.sort_unstable();
        let kept = &mut *lock(&self.0);
        let edges_before = kept.edges.len();
        kept.edges.extend(edges);
        if !way.is_empty() && kept.ways.len() < MOST_OF_A_KIND && kept.ways.insert(way) {
            kept.through_change.insert(hash, input.to_vec());
        } else if !is_mutant && kept.starting.len() < MOST_STARTING {
            kept.starting.insert(hash, input.to_vec());
        } else if kept.edges.len() > edges_before && kept.novel.len() < MOST_OF_A_KIND {
            kept.novel.insert(hash, input.to_vec());
        } else {
            kept.sample.insert(hash, input.to_vec());
            if kept.sample.len() > MOST_OF_A_KIND {
                kept.sample.pop_last();
            }
        }
    }

    /// Each input once, with those first that are likeliest to fail because of the change.
    pub fn list(&self) -> Vec<Vec<u8>> {
        let kept = lock(&self.0);
        let kinds = [
            &kept.through_change,
            &kept.starting,
            &kept.novel,
            &kept.sample,
        ];
        let mut seen = HashSet::new();
        let all = kinds.into_iter().flatten();
        all.filter(|(hash, _)| seen.insert(**hash))
            .map(|(_, input)| input.clone())
            .collect()
    }
}

#[test]
fn a_late_input_that_takes_a_changed_edge_is_kept_among_many_repeats() {
    let focus = Focus::new(&[(7, 0)].into());
    let failing = FailingInputs::default();
    for number in 0..5000_u32 {
        let trace = [(1, 1), (100 + number, 1)];
        failing.offer(&number.to_le_bytes(), number > 99, &trace, Some(&focus));
    }
    failing.offer(b"changed", true, &[(1, 1), (7, 1)], Some(&focus));
    let inputs = failing.list();
    assert_eq!(inputs[0], b"changed");
    assert_eq!(inputs.len(), 1 + MOST_STARTING + 2 * MOST_OF_A_KIND);
}
