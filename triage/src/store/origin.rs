//! The commit that brought a finding, and the revisions that the nightly job has run on.

use std::fmt;

use cgfuzz_base::error::Result;
use cgfuzz_base::files;
use serde::{Deserialize, Serialize};

use super::{Record, Store, write_json};

const REVISIONS_KEPT: usize = 32;
const MAX_BYTES: usize = 1 << 16;

/// The first commit that has a finding.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct FirstCommit {
    /// The full hash.
    pub commit: String,
    pub subject: String,
}

impl fmt::Display for FirstCommit {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(out, "{:.12} ({})", self.commit, self.subject)
    }
}

/// A bug that comes back after a fix has a new first commit, so the later of two has the higher count.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub(crate) struct Bisected {
    regressions: u32,
    #[serde(flatten)]
    first: FirstCommit,
}

impl Record {
    fn regressions(&self) -> u32 {
        let counts = self.targets.values().map(|own| own.regressions);
        counts.max().unwrap_or(0)
    }

    /// `None` if it has not been bisected since it last came back.
    pub fn introduced_by(&self) -> Option<&FirstCommit> {
        let bisected = self.bisected.as_ref()?;
        (bisected.regressions == self.regressions()).then_some(&bisected.first)
    }
}

impl Store {
    /// Returns the record as it then is.
    pub fn set_introduced_by(&self, id: &str, first: FirstCommit) -> Result<Option<Record>> {
        self.update(id, |record| {
            let regressions = record.regressions();
            record.bisected = Some(Bisected { regressions, first });
        })
    }

    /// The commits on which the nightly job has run the target, the latest last.
    pub fn revisions_run(&self, target: &str) -> Vec<String> {
        let path = self.state("revisions").join(format!("{target}.json"));
        let bytes = files::read_stored(&path, MAX_BYTES).unwrap_or_default();
        let mut commits: Vec<String> = serde_json::from_slice(&bytes).unwrap_or_default();
        // Anyone may have written the file, and its words go to git.
        commits.retain(|commit| commit.bytes().all(|byte| byte.is_ascii_hexdigit()));
        commits
    }

    pub fn add_revision_run(&self, target: &str, commit: &str) -> Result<()> {
        let mut commits = self.revisions_run(target);
        commits.retain(|earlier| earlier != commit);
        commits.push(commit.to_owned());
        let kept = &commits[commits.len().saturating_sub(REVISIONS_KEPT)..];
        write_json(
            &self.state("revisions").join(format!("{target}.json")),
            &kept,
        )
    }
}
