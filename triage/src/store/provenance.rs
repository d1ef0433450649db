//! How the build in which a finding failed was made, so that someone else can make it too.

use serde::{Deserialize, Serialize};

/// It is only ever shown, and never run.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
#[non_exhaustive]
pub struct Provenance {
    /// Its name and version. For Python, the interpreter's.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub compiler: Option<String>,
    /// One command on each line.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub build_command: Option<String>,
    /// `build_command` is that of `cgfuzz.toml`.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub is_configured: bool,
    /// A compiler's command that needs no cgfuzz. It lacks `-o`, and a `main` for a harness.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub plain_build_command: Option<String>,
    /// `plain_build_command` comes from the program's debug information, so it may lack flags.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub is_inferred: bool,
    /// How the code differed from the record's `revision`, or why that is not known.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub revision_caveat: Option<String>,
}

impl Provenance {
    /// The texts that could hold a secret.
    pub(super) fn texts_mut(&mut self) -> impl Iterator<Item = &mut String> {
        let texts = [
            &mut self.compiler,
            &mut self.build_command,
            &mut self.plain_build_command,
        ];
        texts.into_iter().flatten()
    }
}
