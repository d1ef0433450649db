//! What each target's corpus reached in its last healthy run.

use std::collections::BTreeSet;
use std::fs;
use std::path::{Path, PathBuf};

use cgfuzz_base::error::{Context, Result};
use cgfuzz_base::files::{self, Durability, content_name};
use serde::{Deserialize, Serialize};

use super::{Conditions, Store};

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
    /// A hash of the target's arguments, since with others it is meant to do something else.
    arguments: String,
    /// Hashes of the names of some files, by which the same corpus is recognised wherever it lies.
    corpus: Vec<String>,
}

/// One target with one set of arguments and one corpus.
#[derive(Debug, Clone)]
pub struct CorpusUse {
    pub target: String,
    pub arguments: Vec<String>,
    pub folder: PathBuf,
}

fn hashed_names(folder: &Path) -> BTreeSet<String> {
    let names = fs::read_dir(folder).into_iter().flatten().flatten().map(|entry| entry.file_name());
    let inputs = names.filter(|name| !name.as_encoded_bytes().starts_with(b"."));
    inputs.map(|name| content_name(name.as_encoded_bytes())).collect()
}

impl Store {
    fn baseline_path(&self, target: &str) -> PathBuf {
        self.state(FOLDER).join(format!("{target}.json"))
    }

    /// What the corpus reached, if the folder still holds most of the inputs that did so.
    pub fn baseline(&self, of: &CorpusUse) -> Option<Reach> {
        let bytes = files::read_limited(&self.baseline_path(&of.target), MAX_BYTES).ok()?;
        let Baseline { reach, arguments, corpus } = serde_json::from_slice(&bytes).ok()?;
        let names = hashed_names(&of.folder);
        let left = corpus.iter().filter(|name| names.contains(*name)).count();
        (arguments == Conditions::hash(&of.arguments) && left * 4 > corpus.len() * 3).then_some(reach)
    }

    pub fn set_baseline(&self, of: &CorpusUse, reach: Reach) -> Result<()> {
        let corpus = hashed_names(&of.folder).into_iter().take(SAMPLED_FILES).collect();
        let baseline = Baseline { reach, arguments: Conditions::hash(&of.arguments), corpus };
        let (folder, path) = (self.state(FOLDER), self.baseline_path(&of.target));
        fs::create_dir_all(&folder).to("create", &folder)?;
        let json = serde_json::to_vec(&baseline).map_err(std::io::Error::from).to("write", &path)?;
        files::write(&path, &json, Durability::Written)
    }
}
