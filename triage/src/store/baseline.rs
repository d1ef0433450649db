//! The coverage that each target's corpus reached in its last healthy run, for later runs to compare with.

use std::collections::BTreeSet;
use std::fs;
use std::path::{Path, PathBuf};

use cgfuzz_base::error::Result;
use cgfuzz_base::files::{self, content_name};
use serde::{Deserialize, Serialize};

use super::{Conditions, Store, write_json};

const FOLDER: &str = "baseline";
const MAX_BYTES: usize = 1 << 16;
const SAMPLED_FILES: usize = 32;

/// How much of a target a run reached: edges or lines, or a service's operations that succeeded.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub struct Reach {
    pub covered: usize,
    pub total: usize,
}

#[derive(Serialize, Deserialize)]
struct Baseline {
    #[serde(flatten)]
    reach: Reach,
    /// A hash of the target's arguments. With other arguments, its coverage is not comparable.
    arguments: String,
    /// Hashes of the names of some files, by which the same corpus is recognised wherever it lies.
    corpus: Vec<String>,
    /// The corpus folder, relative to the crash directory.
    folder: PathBuf,
}

/// One target with one set of arguments and one corpus.
#[derive(Debug, Clone)]
pub struct CorpusUse {
    pub target: String,
    pub arguments: Vec<String>,
    pub folder: PathBuf,
}

fn hashed_names(folder: &Path) -> BTreeSet<String> {
    let entries = fs::read_dir(folder).into_iter().flatten().flatten();
    let names = entries.map(|entry| entry.file_name());
    let inputs = names.filter(|name| !name.as_encoded_bytes().starts_with(b"."));
    inputs
        .map(|name| content_name(name.as_encoded_bytes()))
        .collect()
}

impl Baseline {
    fn is_of(&self, folder: &Path) -> bool {
        let names = hashed_names(folder);
        let is_left = |name: &&String| names.contains(*name);
        let left = self.corpus.iter().filter(is_left).count();
        left * 4 > self.corpus.len() * 3
    }
}

impl Store {
    fn baseline_path(&self, target: &str) -> PathBuf {
        self.state(FOLDER).join(format!("{target}.json"))
    }

    fn read_baseline(&self, target: &str) -> Option<Baseline> {
        serde_json::from_slice(&files::read_limited(&self.baseline_path(target), MAX_BYTES).ok()?)
            .ok()
    }

    /// What the corpus reached, if the folder still holds most of the inputs that did so.
    pub fn baseline(&self, of: &CorpusUse) -> Option<Reach> {
        let baseline = self
            .read_baseline(&of.target)
            .filter(|baseline| baseline.is_of(&of.folder))?;
        (baseline.arguments == Conditions::hash(&of.arguments)).then_some(baseline.reach)
    }

    /// The corpus folder of the target's last healthy run, if it is still there.
    pub fn corpus_of(&self, target: &str) -> Option<PathBuf> {
        let baseline = self.read_baseline(target)?;
        Some(files::shortest(&self.root.join(&baseline.folder)))
            .filter(|folder| baseline.is_of(folder))
    }

    pub fn set_baseline(&self, of: &CorpusUse, reach: Reach) -> Result<()> {
        let corpus = hashed_names(&of.folder)
            .into_iter()
            .take(SAMPLED_FILES)
            .collect();
        let baseline = Baseline {
            reach,
            arguments: Conditions::hash(&of.arguments),
            corpus,
            folder: files::relative_to(&of.folder, &self.root),
        };
        write_json(&self.baseline_path(&of.target), &baseline)
    }
}
