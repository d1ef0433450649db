//! The corpus that passed in a target's last search, kept while it has findings at an oracle. An input
//! that passed beside those bugs, and now fails there, shows a further one.

use std::collections::BTreeSet;
use std::path::PathBuf;

use cgfuzz_base::error::Result;
use cgfuzz_base::files;
use serde::{Deserialize, Serialize};

use super::{Store, write_json};

const MAX_INPUTS: usize = 100_000;
const MAX_BYTES: usize = 4 << 20;

#[derive(Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub(crate) struct PassedInputs {
    /// A hash of the program that they passed in.
    pub program: Option<String>,
    /// The findings at oracles that failed in that search.
    pub findings: BTreeSet<String>,
    /// Content names.
    pub inputs: BTreeSet<String>,
}

impl PassedInputs {
    pub fn add(&mut self, input: &[u8]) {
        if self.inputs.len() < MAX_INPUTS {
            self.inputs.insert(files::content_name(input));
        }
    }

    pub fn has(&self, input: &[u8]) -> bool {
        !self.inputs.is_empty() && self.inputs.contains(&files::content_name(input))
    }
}

impl Store {
    fn passed_path(&self, target: &str) -> PathBuf {
        self.state("passed").join(format!("{target}.json"))
    }

    /// Empty if there is no such list, or it cannot be read.
    pub(crate) fn passed_inputs(&self, target: &str) -> PassedInputs {
        let bytes = files::read_limited(&self.passed_path(target), MAX_BYTES);
        serde_json::from_slice(&bytes.unwrap_or_default()).unwrap_or_default()
    }

    pub(crate) fn set_passed_inputs(&self, target: &str, passed: &PassedInputs) -> Result<()> {
        write_json(&self.passed_path(target), passed)
    }
}
