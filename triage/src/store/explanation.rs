//! What experiments on a finding's input have shown of its cause, as the record keeps it.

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
    /// The offsets, ascending, of the bytes whose change removes the failure and little else.
    pub deciding_bytes: Vec<usize>,
    /// The change that makes the input pass with the least change to its path.
    pub nearest_passing: Option<ByteChange>,
    /// Best first.
    pub suspects: Vec<Suspect>,
    pub relations: Vec<Relation>,
    pub debug: serde_json::Value,
}

/// Other values for some neighbouring bytes of an input.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct ByteChange {
    pub offset: usize,
    pub bytes: Vec<u8>,
}

impl ByteChange {
    pub fn offsets(&self) -> std::ops::Range<usize> {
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
}

/// What the experiments on one finding showed of another.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Relation {
    pub finding: String,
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

    /// Takes another machine's explanation if it is of this record's input, and this record has none.
    pub(super) fn unite_explanations(&mut self, theirs: Option<Explanation>) {
        if self.explanation().is_none() {
            self.explanation = theirs.filter(|found| found.input == self.minimized);
        }
    }
}
