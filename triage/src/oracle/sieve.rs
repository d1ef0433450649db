//! The part of an oracle's knowledge that a search can apply to each crash, without running anything.

use std::collections::HashSet;

use super::marks::{Edges, Mark};

pub(crate) struct Sieve {
    /// By finding.
    pub marks: Vec<(String, Mark)>,
    /// Edges that have led to no further bug.
    pub tried: HashSet<u32>,
}

impl Sieve {
    pub fn claimant(&self, edges: &Edges) -> Option<&str> {
        let claiming = self.marks.iter().find(|(_, mark)| mark.claims(edges));
        claiming.map(|(id, _)| id.as_str())
    }

    /// Whether no known bug can account for a failure with these edges, even if each of them has passed.
    pub fn is_unexplained(&self, edges: &Edges) -> bool {
        self.marks
            .iter()
            .all(|(_, mark)| *mark != Mark::None && !mark.is_in(edges))
    }
}
