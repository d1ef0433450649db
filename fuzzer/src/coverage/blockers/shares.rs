//! Divides among the branches the unreached code that several of them lead to.
//!
//! In a real library that is most of it. To count it for none would put trifles first, and to count it for each
//! would put first whatever can reach an error handler.

use super::dominators::{Dominators, postorder};

/// Only this many branches get a share, since each costs a walk through the program.
const MOST_SHARERS: usize = 1000;

/// The graph in pieces. A piece is a child of the root in the dominator tree, with all that it dominates.
#[derive(Debug, Default)]
pub struct Pieces {
    edges: Vec<Vec<usize>>,
    lines: Vec<usize>,
    /// How many branches lead to each.
    leaders: Vec<u32>,
    /// Each piece's number, by its first node.
    numbers: Vec<usize>,
    sharers: Vec<usize>,
}

impl Pieces {
    /// `dominated` has the number of lines that each node dominates. `branches` are children of the root.
    pub fn of(
        edges: &[Vec<usize>],
        tree: &Dominators,
        dominated: &[usize],
        branches: std::ops::Range<usize>,
    ) -> Self {
        let mut pieces = Self {
            numbers: vec![0; edges.len()],
            ..Self::default()
        };
        let Some((&root, below)) = tree.postorder.split_last() else {
            return pieces;
        };
        for &node in below.iter().rev() {
            pieces.numbers[node] = if tree.parents[node] == root {
                pieces.lines.push(dominated[node]);
                pieces.lines.len() - 1
            } else {
                pieces.numbers[tree.parents[node]]
            };
        }
        pieces.edges.resize(pieces.lines.len(), Vec::new());
        for &node in below {
            let own = pieces.numbers[node];
            let others = edges[node].iter().map(|&to| pieces.numbers[to]);
            pieces.edges[own].extend(others.filter(|&other| other != own));
        }
        let mut sharers: Vec<_> = branches
            .filter(|&node| !pieces.edges[pieces.numbers[node]].is_empty())
            .collect();
        sharers.sort_by_key(|&node| std::cmp::Reverse(dominated[node]));
        sharers.truncate(MOST_SHARERS);
        pieces.leaders = pieces.count_leaders(&sharers);
        pieces.sharers = sharers;
        pieces
    }

    /// The pieces that a branch leads to, besides its own.
    fn behind(&self, branch: usize) -> Vec<usize> {
        let mut found = postorder(&self.edges, self.numbers[branch]);
        found.pop();
        found
    }

    pub fn count_leaders(&self, branches: &[usize]) -> Vec<u32> {
        let mut counts = vec![0; self.lines.len()];
        for piece in branches.iter().flat_map(|&branch| self.behind(branch)) {
            counts[piece] += 1;
        }
        counts
    }

    /// A branch's part of the shared lines. A piece that `preferred` branches lead to is divided among those alone;
    /// that is a result of `count_leaders`, or empty.
    pub fn share(&self, branch: usize, preferred: &[u32], is_preferred: bool) -> usize {
        if !self.sharers.contains(&branch) {
            return 0;
        }
        let part = |piece: usize| match preferred.get(piece) {
            Some(1..) if !is_preferred => 0.0,
            Some(&count @ 1..) => self.lines[piece] as f64 / f64::from(count),
            _ => self.lines[piece] as f64 / f64::from(self.leaders[piece]),
        };
        self.behind(branch)
            .into_iter()
            .map(part)
            .sum::<f64>()
            .round() as usize
    }
}
