//! What experiments on a finding's input have shown of its cause, as the record keeps it.

use std::ops::Range;

use serde::{Deserialize, Serialize};

use super::Record;

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
#[non_exhaustive]
pub struct Explanation {
    /// The content name of the input that was examined. The offsets below are into that input.
    pub input: String,
    /// A hash of the program that it was examined on.
    pub program: Option<String>,
    /// Why the experiments showed nothing, as a sentence.
    pub obstacle: Option<String>,
    /// Triage had too little time for all the experiments, so a later run repeats them.
    pub is_hurried: bool,
    /// The offsets, ascending, of the bytes whose change removes the failure and little else.
    pub deciding_bytes: Vec<usize>,
    /// The change that makes the input pass with the least change to its path.
    pub nearest_passing: Option<ByteChange>,
    /// Best first.
    pub suspects: Vec<Suspect>,
    /// Where the program reads the bytes that matter.
    pub fields: Vec<Field>,
    /// The other findings that the same input shows.
    pub companions: Vec<Companion>,
    /// The ids of the failures that other sizes in the deciding bytes lead to. Not all need be findings.
    pub turns_into: Vec<String>,
    pub fault: FaultPlace,
}

/// Other values for some neighbouring bytes of an input.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct ByteChange {
    pub offset: usize,
    pub bytes: Vec<u8>,
}

impl ByteChange {
    pub fn offsets(&self) -> Range<usize> {
        self.offset..self.offset.saturating_add(self.bytes.len())
    }

    /// The changed input. Bytes past its end are left out, since a record can hold anything.
    pub fn apply(&self, input: &[u8]) -> Vec<u8> {
        let mut changed = input.to_vec();
        for (old, new) in changed.iter_mut().skip(self.offset).zip(&self.bytes) {
            *old = *new;
        }
        changed
    }
}

/// A place where the fix may belong.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct Suspect {
    pub function: String,
    pub file: Option<String>,
    pub line: Option<u32>,
    /// Why it is suspected, as in `reads bytes 12 to 15`.
    pub reason: String,
    /// Numbered source lines around `line`.
    pub source: Option<String>,
    /// How strongly. It means something only beside the weights of other suspects.
    pub weight: u32,
}

/// Bytes of the input that the program reads at one place. Two inputs can have the same field at different
/// offsets, so it is known by that place.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Field {
    /// A hash of the reading line and its callers.
    pub key: String,
    /// The reading line, as `function (file:line)`.
    pub reader: String,
    pub offsets: Vec<usize>,
    pub role: Role,
    pub lean: Lean,
    /// Set if the input failed with no other value there, as is so for a tag or a magic number.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub only_value: Option<u8>,
}

/// How directly a byte bears on a failure, by how little of the path changes when it removes it.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Role {
    MostDeciding,
    Deciding,
    Contributing,
}

/// On which side of the passing values a failing byte lies.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Lean {
    TooLarge,
    TooSmall,
    Neither,
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Companion {
    pub finding: String,
    /// Whether it is reported before this finding.
    pub is_earlier: bool,
    /// Whether most changes to the deciding bytes that remove this finding remove that one too.
    pub goes_along: bool,
    /// Whether none of them does.
    #[serde(default)]
    pub is_independent: bool,
}

/// Where a failure happens, as hashes that can be compared with those of another finding.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct FaultPlace {
    /// The name of the innermost function that is no helper.
    pub function: Option<String>,
    /// That function's line.
    pub line: Option<String>,
    /// The lines that called that function, innermost first.
    pub calls: Vec<String>,
}

impl Explanation {
    /// The texts that could hold a secret.
    pub(super) fn texts_mut(&mut self) -> impl Iterator<Item = &mut String> {
        let sources = self
            .suspects
            .iter_mut()
            .filter_map(|suspect| suspect.source.as_mut());
        sources.chain(&mut self.obstacle)
    }
}

impl Record {
    /// `None` until the experiments have run on the input that is now `crash_<id>.bin`.
    pub fn explanation(&self) -> Option<&Explanation> {
        self.explanation
            .as_ref()
            .filter(|found| found.input == self.minimized)
    }

    /// Takes a newer explanation, unless the stored one tells more.
    pub(crate) fn renew_explanation(&mut self, newer: Explanation) {
        let older = self.explanation.replace(newer);
        self.unite_explanations(older);
    }

    /// Takes another machine's explanation if it is of this record's input, and tells more than this one's.
    pub(super) fn unite_explanations(&mut self, theirs: Option<Explanation>) {
        let rank = |found: &Explanation| {
            (found.input == self.minimized).then_some((found.obstacle.is_none(), !found.is_hurried))
        };
        if theirs.as_ref().and_then(rank) > self.explanation.as_ref().and_then(rank) {
            self.explanation = theirs;
        }
    }
}
