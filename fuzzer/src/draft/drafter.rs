//! What the search needs to know of a language.

use std::collections::HashSet;
use std::hash::Hash;
use std::path::Path;
use std::sync::Arc;

use anyhow::Result;
use cgfuzz_runner::Target;

use super::trial::{Failed, Trial};

/// The name of each file and function that holds a draft in a trial begins with this. That tells a draft's
/// frames and edges from the library's.
pub const DRAFT_PREFIX: &str = "cgfuzz_draft";

/// The name of the callback through which a library reads the input.
pub const READER: &str = "read_input";

/// Writes, builds and judges the drafts for one library.
pub trait Drafter: Sync {
    /// A harness as data.
    type Draft: Clone + Eq + Hash + Send + Sync;

    /// The shortest drafts that hand the input to the library, the most promising first.
    fn openings(&self) -> Vec<Self::Draft>;

    /// The drafts that differ from this one in one way, such as one more call, the most promising first.
    fn variants(&self, _draft: &Self::Draft) -> Vec<Variant<Self::Draft>> {
        Vec::new()
    }

    /// Makes in `merged` the change that leads from `base` to `variant`. `None` if the two changes conflict.
    fn combine(
        &self,
        _base: &Self::Draft,
        _merged: &Self::Draft,
        _variant: &Self::Draft,
    ) -> Option<Self::Draft> {
        None
    }

    /// A draft that must pass before `variant` is trusted, such as the same call with a far larger number.
    fn proof(&self, _base: &Self::Draft, _variant: &Self::Draft) -> Option<Self::Draft> {
        None
    }

    /// A target for each draft, or `None` for one that does not compile cleanly. Several threads call this at
    /// once, each with an empty folder of its own.
    fn build(&self, drafts: &[Self::Draft], folder: &Path) -> Result<Vec<Option<Target>>>;

    /// The most drafts that `build` is to get at once.
    fn batch_size(&self) -> usize;

    /// Whether edges count that lie here: in a function with this symbol, or in this Python file.
    fn is_library(&self, place: &str) -> bool;

    /// Fills in what a trial without failures has shown. `None` if it has shown too little to trust the draft.
    fn settle(&self, draft: &Self::Draft, _trial: &Trial) -> Option<Self::Draft> {
        Some(draft.clone())
    }

    /// Other drafts that may not fail as this one did, such as one that frees a result, the likeliest first.
    fn mend(&self, _draft: &Self::Draft, _trial: &Trial) -> Vec<Self::Draft> {
        Vec::new()
    }

    /// Why the failure of `original` may be the library's although `mended` passes.
    fn doubt_despite(
        &self,
        _original: &Self::Draft,
        _failed: &Failed,
        _mended: &Self::Draft,
    ) -> Option<String> {
        None
    }

    fn blame(&self, draft: &Self::Draft, trial: &Trial, failed: &Failed) -> Blame;

    /// The draft without the part that failed. `None` if nothing useful would be left.
    fn without(&self, _draft: &Self::Draft, _failed: &Failed) -> Option<Self::Draft> {
        None
    }

    /// A factor of at most 1 on the draft's coverage, by which the quicker or plainer of two like drafts wins.
    fn merit(&self, _draft: &Self::Draft) -> f64 {
        1.0
    }

    /// Whether the library has accepted any input of the trial, as far as can be told.
    fn has_succeeded(&self, _draft: &Self::Draft, _trial: &Trial) -> bool {
        true
    }

    /// Whether the draft holds something that further calls can use.
    fn can_grow(&self, _draft: &Self::Draft) -> bool {
        false
    }

    /// Whether the draft is only to be kept if no other covers as much.
    fn is_last_resort(&self, _draft: &Self::Draft) -> bool {
        false
    }

    /// The draft as the user gets it, for a file in `folder`.
    fn harness(&self, draft: &Self::Draft, folder: &Path) -> Harness;

    /// Writes a harness that has passed its trials, and returns the options of `cgfuzz run` that it needs besides
    /// `--target`. `path` does not exist yet.
    fn install(&self, harness: &Harness, path: &Path) -> Result<Vec<String>>;

    /// Each public function, with whether it is among these functions in which edges were reached.
    fn public_functions(&self, reached: &HashSet<Arc<str>>) -> Vec<(String, bool)>;

    /// The likely cause and the fix, if no draft has passed.
    fn advice(&self) -> String;
}

pub struct Variant<Draft> {
    pub draft: Draft,
    /// Names the change, and is the same for the same change to a later draft.
    pub key: u64,
    /// Only some inputs take the change, in place of what they did before. Merging it may therefore lose edges.
    pub is_alternative: bool,
}

/// Whose fault a failure is.
#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Blame {
    /// The draft stays, and the failure is shown with this reason.
    Library(String),
    /// The draft loses the call, and the failure is shown with this reason.
    Unclear(String),
    /// The draft breaks the library's contract, and loses the call.
    Draft,
}

pub struct Harness {
    /// The file's name, such as `fuzz_parse.c`.
    pub file_name: String,
    pub text: String,
    /// The library's functions that it calls, the one that takes the input first.
    pub calls: Vec<String>,
}
