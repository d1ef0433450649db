//! The inputs whose coverage is measured.

use std::path::PathBuf;

use anyhow::Result;
use cgfuzz_base::files;

use super::report::Phase;
use crate::corpus::{self, StartingInput};

pub type Input = (Phase, InputSource);

/// An input that is read only when its turn comes, since a corpus can be larger than memory.
pub enum InputSource {
    Literal(Vec<u8>),
    File(PathBuf),
    /// A seed that a search has loaded.
    Seed(StartingInput),
}

/// Puts the seeds before the corpus, and each from its smallest input up.
pub fn sort(inputs: &mut [Input]) {
    inputs.sort_by_cached_key(|(phase, source)| (*phase == Phase::Fuzzing, source.size()));
}

impl InputSource {
    pub fn read(&self) -> Result<Vec<u8>> {
        match self {
            Self::Literal(bytes) => Ok(bytes.clone()),
            Self::File(path) => Ok(files::read_input(path)?),
            Self::Seed(seed) => Ok(corpus::contents([seed])?.concat()),
        }
    }

    fn size(&self) -> u64 {
        match self {
            Self::Literal(bytes) => bytes.len() as u64,
            Self::File(path) => path.metadata().map_or(0, |found| found.len()),
            Self::Seed(seed) => seed.size as u64,
        }
    }

    pub(super) fn name(&self) -> String {
        match self {
            Self::Literal(_) => "--seed".to_owned(),
            Self::File(path) => path.to_string_lossy().into_owned(),
            Self::Seed(seed) => format!("the seed {}", seed.name),
        }
    }
}
