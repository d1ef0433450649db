//! Chooses the few drafts, or changes to one, that together cover most.

use std::collections::HashSet;

/// What a draft offers to a choice among several.
pub struct Offer<'a> {
    pub edges: &'a HashSet<u64>,
    /// A factor on what it adds.
    pub weight: f64,
    /// It must add this share of the edges that are covered before it.
    pub least_share: f64,
}

impl Offer<'_> {
    /// How many edges it adds to these, if that is enough.
    pub fn gain_over(&self, covered: &HashSet<u64>) -> Option<usize> {
        let gain = self.edges.difference(covered).count();
        (gain > 0 && gain as f64 >= covered.len() as f64 * self.least_share).then_some(gain)
    }
}

/// The indexes of the offers that add enough to `covered` and to each other, the best first.
pub fn greedy_cover(offers: &[Offer], covered: &HashSet<u64>) -> Vec<usize> {
    let mut covered = covered.clone();
    let mut chosen = Vec::new();
    loop {
        let scores = offers.iter().enumerate().filter_map(|(index, offer)| {
            Some((index, offer.gain_over(&covered)? as f64 * offer.weight))
        });
        // Of equal ones `max_by` takes the last, and the first is wanted.
        let Some((index, _)) = scores.rev().max_by(|one, other| one.1.total_cmp(&other.1)) else {
            return chosen;
        };
        covered.extend(offers[index].edges);
        chosen.push(index);
    }
}

/// The items at these indexes, in that order.
pub fn pick<T>(items: Vec<T>, indexes: &[usize]) -> Vec<T> {
    let mut items: Vec<_> = items.into_iter().map(Some).collect();
    let picked = indexes.iter().filter_map(|&index| items[index].take());
    picked.collect()
}
