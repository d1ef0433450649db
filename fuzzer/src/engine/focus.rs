//! Sends most turns to the entries that reach a pull request's changed lines.

use std::collections::{BTreeMap, HashMap};
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;

use super::entry::CorpusEntry;
use super::observer::Feature;

/// The share of the turns for entries that reach a changed line. The others look for further ways there.
const SHARE: f64 = 0.8;
/// The same while entries only come near one.
const NEARBY_SHARE: f64 = 0.4;

/// The edges on and near the changed lines. All workers of all turns of a target share one.
#[derive(Debug, Default)]
pub struct Focus {
    /// By edge: 1 on a changed line, less with the distance from one, and 0 for most.
    nearness: Vec<f64>,
    is_reached: AtomicBool,
}

impl Focus {
    /// `distances` has, for some edges, the number of lines to the nearest changed one.
    pub fn new(distances: &BTreeMap<u32, u32>) -> Self {
        let size = distances.keys().last().map_or(0, |&edge| edge as usize + 1);
        let mut nearness = vec![0.0; size];
        for (&edge, &distance) in distances {
            nearness[edge as usize] = (1.0 + f64::from(distance)).powi(-3);
        }
        Self {
            nearness,
            is_reached: AtomicBool::new(false),
        }
    }

    pub fn is_empty(&self) -> bool {
        self.nearness.is_empty()
    }

    /// Whether some entry has run a changed line.
    pub fn is_reached(&self) -> bool {
        self.is_reached.load(Relaxed)
    }

    fn nearness(&self, edge: u32) -> f64 {
        self.nearness.get(edge as usize).copied().unwrap_or(0.0)
    }

    pub(super) fn is_changed(&self, edge: u32) -> bool {
        self.nearness(edge) >= 1.0
    }

    /// The edges of an entry's trace that are in the focus.
    pub(super) fn edges_in(&self, trace: &[Feature]) -> Vec<u32> {
        let edges = trace.iter().map(|&(edge, _)| edge);
        let edges: Vec<_> = edges.filter(|&edge| self.nearness(edge) > 0.0).collect();
        if edges.iter().any(|&edge| self.is_changed(edge)) {
            self.is_reached.store(true, Relaxed);
        }
        edges
    }

    /// Moves weight to the entries in the focus. Each edge gets a part by its nearness, and divides it among the
    /// entries that take it, so a changed line that few inputs reach gets as much as one that all do.
    pub(super) fn reweigh(&self, entries: &[CorpusEntry], weights: &mut [(usize, f64)]) {
        let mut takers = HashMap::<u32, f64>::new();
        let is_for_edges = |id: usize| entries[id].measure.is_none();
        let mut total = 0.0;
        for &(id, weight) in weights.iter().filter(|&&(id, _)| is_for_edges(id)) {
            total += weight;
            for &edge in &entries[id].focus_edges {
                *takers.entry(edge).or_default() += weight;
            }
        }
        let parts: f64 = takers.keys().map(|&edge| self.nearness(edge)).sum();
        let share = if self.is_reached() {
            SHARE
        } else {
            NEARBY_SHARE
        };
        let added = total * share / (1.0 - share);
        for (id, weight) in weights.iter_mut().filter(|(id, _)| is_for_edges(*id)) {
            let edges = entries[*id].focus_edges.iter();
            let gain = edges.map(|edge| added * self.nearness(*edge) / parts / takers[edge]);
            *weight *= 1.0 + gain.sum::<f64>();
        }
    }
}

#[test]
fn the_one_entry_that_reaches_a_changed_line_gets_most_of_the_weight() {
    let focus = Focus::new(&[(7, 0), (6, 2)].into());
    let entry = |id: u32| CorpusEntry {
        focus_edges: focus.edges_in(&[(1, 1), (6, 1), (7 + id, 1)]),
        ..CorpusEntry::default()
    };
    let others: Vec<_> = (1..100).map(entry).collect();
    assert!(!focus.is_reached());
    let entries: Vec<_> = [entry(0)].into_iter().chain(others).collect();
    assert!(focus.is_reached());
    let mut weights: Vec<_> = (0..100).map(|id| (id, 1.0)).collect();
    focus.reweigh(&entries, &mut weights);
    let total: f64 = weights.iter().map(|(_, weight)| weight).sum();
    assert!((0.75..0.8).contains(&(weights[0].1 / total)), "{weights:?}");
    assert!(weights.iter().all(|&(_, weight)| weight >= 1.0));
}
