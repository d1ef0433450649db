//! How the build in which a finding failed was made, so that someone else can make it too.

use serde::{Deserialize, Serialize};

/// It is only ever shown, and never run.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
#[non_exhaustive]
pub struct Provenance {
    pub compiler: Option<String>,
    pub build_command: Option<String>,
}

impl Provenance {
    /// The texts that could hold a secret.
    pub(super) fn texts_mut(&mut self) -> impl Iterator<Item = &mut String> {
        self.compiler.iter_mut().chain(&mut self.build_command)
    }
}
