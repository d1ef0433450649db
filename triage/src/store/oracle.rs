//! What a record keeps of a finding that fails at an oracle, where several bugs can share one place.

use serde::{Deserialize, Serialize};

use super::Record;
use crate::wording::prefixed;

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct AtOracle {
    /// The id that the place gives, which belongs to the first finding there.
    pub first: String,
    /// In a later finding: other ids that the place has had.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub aliases: Vec<String>,
    /// The branches that only its failing inputs take, best first. `None` until it has been examined.
    #[serde(default)]
    pub branches: Option<Vec<Branch>>,
}

#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
#[non_exhaustive]
pub struct Branch {
    /// A hash of the function's name and the line's text, which stays the same from build to build.
    pub key: String,
    pub function: String,
    pub file: Option<String>,
    pub line: Option<u32>,
    /// Numbered source lines around `line`.
    pub source: Option<String>,
}

/// Whether the two lists have a branch in common.
pub(crate) fn share_a_branch(ours: &[Branch], theirs: &[Branch]) -> bool {
    ours.iter()
        .any(|one| theirs.iter().any(|other| one.key == other.key))
}

impl AtOracle {
    pub(crate) fn new(first: &str, branches: Option<Vec<Branch>>) -> Self {
        Self {
            first: first.to_owned(),
            aliases: Vec::new(),
            branches,
        }
    }
}

impl Record {
    /// The id of the first finding at this one's place. It is its own, unless it was found behind another.
    pub fn first_at_place(&self) -> &str {
        self.oracle
            .as_ref()
            .map_or(&self.id, |oracle| &oracle.first)
    }

    pub(crate) fn is_behind_another(&self) -> bool {
        self.first_at_place() != self.id
    }

    /// Whether a failure with this id is at this finding's place.
    pub(crate) fn is_at(&self, id: &str) -> bool {
        let mut aliases = self.oracle.iter().flat_map(|oracle| &oracle.aliases);
        self.answers_to(id) || self.first_at_place() == id || aliases.any(|alias| alias == id)
    }

    /// The branches that only this finding's failing inputs take, if it fails at an oracle.
    pub fn branches(&self) -> &[Branch] {
        let branches = self
            .oracle
            .as_ref()
            .and_then(|oracle| oracle.branches.as_deref());
        branches.unwrap_or_default()
    }

    /// What is added to the message of a finding behind another, whose row would otherwise be the same.
    pub(super) fn route(&self) -> String {
        match self.branches().first() {
            _ if !self.is_behind_another() => String::new(),
            None => ", by a further bug".to_owned(),
            Some(branch) => {
                let line = prefixed(":", branch.line);
                let place = branch.file.as_ref().map(|file| format!(" ({file}{line})"));
                format!(
                    ", by way of {}{}",
                    branch.function,
                    place.unwrap_or_default()
                )
            }
        }
    }

    pub(crate) fn set_branches(&mut self, branches: Vec<Branch>) {
        let earlier_route = self.route();
        let first = self.first_at_place().to_owned();
        let oracle = self
            .oracle
            .get_or_insert_with(|| AtOracle::new(&first, None));
        oracle.branches = Some(branches);
        if let Some(message) = self.message.strip_suffix(&earlier_route) {
            self.message = format!("{message}{}", self.route());
        }
    }

    /// Makes a record from elsewhere one of the local finding `ours`, which has another role at their oracle.
    /// Its ids are dropped, since the place's own id must go on leading to the first finding here.
    pub(super) fn become_part_of(&mut self, ours: &Self) {
        self.id.clone_from(&ours.id);
        self.aliases.clear();
        self.sourceless_ids.clear();
        self.message.clone_from(&ours.message);
        self.oracle.clone_from(&ours.oracle);
    }
}
