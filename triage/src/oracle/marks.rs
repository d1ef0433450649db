//! Which edges of a failing path no passing input takes. This is pure logic on sets of edges.

use std::collections::{BTreeSet, HashMap, HashSet};

use cgfuzz_base::hashing::hash;

pub(crate) type Edges = BTreeSet<u32>;

/// This many different passing paths are remembered, at one bit for each of their edges.
const MAX_PATHS: usize = 1 << 14;
/// Pairs are looked for among this many of a path's rarest edges.
const PAIRED_EDGES: usize = 256;

/// What sets a failing path apart from all passing ones, from the best evidence to the weakest.
#[derive(Debug, Clone, PartialEq, Eq)]
pub(crate) enum Mark {
    /// No passing input takes any of these edges.
    Branches(Vec<u32>),
    /// The same, but each only gives up with an error, which often just follows from a bug elsewhere.
    ErrorExits(Vec<u32>),
    /// Passing inputs take each of the two, and none takes both: a wrong result can go unnoticed on another
    /// path, as when both sides reject the input later. The rarer edge comes first.
    Pair(u32, u32),
    /// Only the values differ.
    None,
}

impl Mark {
    pub fn is_in(&self, edges: &Edges) -> bool {
        match self {
            Self::Branches(any) | Self::ErrorExits(any) => {
                any.iter().any(|edge| edges.contains(edge))
            }
            Self::Pair(one, other) => edges.contains(one) && edges.contains(other),
            Self::None => false,
        }
    }

    /// Whether a failing input with these edges needs no further experiment to count as this mark's bug.
    pub fn claims(&self, edges: &Edges) -> bool {
        !matches!(self, Self::ErrorExits(_)) && self.is_in(edges)
    }

    /// The edges that point at the bug.
    pub fn edges(&self) -> &[u32] {
        match self {
            Self::Branches(edges) | Self::ErrorExits(edges) => edges,
            Self::Pair(rarer, _) => std::slice::from_ref(rarer),
            Self::None => &[],
        }
    }
}

/// The paths of the inputs that have passed.
#[derive(Default)]
pub(super) struct Passing {
    hashes: HashSet<u64>,
    /// For each edge, a bit for each path that has it.
    paths_by_edge: HashMap<u32, Vec<u64>>,
    /// Edges that have passed in the search, on paths that are not known.
    in_search: HashSet<u32>,
}

impl Passing {
    /// Returns the edges that no path has had before.
    pub fn add(&mut self, edges: &Edges) -> Vec<u32> {
        let is_new = |edge: &u32| !self.paths_by_edge.contains_key(edge);
        let new_edges = edges.iter().copied().filter(is_new).collect();
        let number = self.hashes.len();
        if number >= MAX_PATHS {
            self.in_search.extend(edges);
        } else if self.hashes.insert(hash(edges)) {
            for &edge in edges {
                let bits = self.paths_by_edge.entry(edge).or_default();
                bits.resize(number / 64 + 1, 0);
                bits[number / 64] |= 1 << (number % 64);
            }
        }
        new_edges
    }

    pub fn add_from_search(&mut self, edges: impl IntoIterator<Item = u32>) {
        self.in_search.extend(edges);
    }

    pub fn takes(&self, edge: u32) -> bool {
        self.paths_by_edge.contains_key(&edge) || self.in_search.contains(&edge)
    }

    fn paths_with(&self, edge: u32) -> &[u64] {
        self.paths_by_edge.get(&edge).map_or(&[], Vec::as_slice)
    }

    /// The mark of a failure that needs all of `needed`.
    pub fn mark_of(&self, needed: &Edges, error_exits: &Edges) -> Mark {
        let unpassed = needed.iter().filter(|&&edge| !self.takes(edge));
        let (exits, branches): (Vec<u32>, Vec<u32>) =
            unpassed.partition(|edge| error_exits.contains(edge));
        if !branches.is_empty() {
            Mark::Branches(branches)
        } else if !exits.is_empty() {
            Mark::ErrorExits(exits)
        } else {
            self.pair_among(needed).unwrap_or(Mark::None)
        }
    }

    fn pair_among(&self, needed: &Edges) -> Option<Mark> {
        // With paths left out, any two edges could seem never to pass together.
        if self.hashes.len() >= MAX_PATHS {
            return None;
        }
        let mut edges: Vec<u32> = needed.iter().copied().collect();
        edges.sort_by_cached_key(|&edge| {
            let counts = self.paths_with(edge).iter().map(|bits| bits.count_ones());
            counts.sum::<u32>()
        });
        edges.truncate(PAIRED_EDGES);
        let pass_together = |one: u32, other: u32| {
            let mut words = self.paths_with(one).iter().zip(self.paths_with(other));
            words.any(|(left, right)| left & right != 0)
        };
        edges.iter().enumerate().find_map(|(place, &rarer)| {
            let other = edges[place + 1..]
                .iter()
                .find(|&&other| !pass_together(rarer, other))?;
            Some(Mark::Pair(rarer, *other))
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_path_is_marked_by_the_best_evidence_that_it_has() {
        let mut passing = Passing::default();
        for path in [[1, 2, 3], [1, 3, 5], [1, 4, 5]] {
            passing.add(&path.into());
        }
        passing.add_from_search([7]);
        let mark = |needed: &[u32]| passing.mark_of(&needed.iter().copied().collect(), &[9].into());
        assert_eq!(mark(&[1, 2, 8, 9]), Mark::Branches(vec![8]));
        assert_eq!(mark(&[1, 2, 9]), Mark::ErrorExits(vec![9]));
        assert_eq!(mark(&[1, 3, 4]), Mark::Pair(4, 3));
        assert_eq!(mark(&[1, 7]), Mark::Pair(7, 1));
        assert_eq!(mark(&[1, 2, 3]), Mark::None);
    }
}
