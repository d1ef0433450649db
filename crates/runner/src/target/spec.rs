//! A target as the user named it. This is what a crash record stores to run it again.

use std::fmt;
use std::path::PathBuf;
use std::str::FromStr;

use serde::{Deserialize, Serialize};

use super::python;
use crate::sanitizer::Sanitizers;

/// Stands for the input file's path in a target's arguments.
pub const FILE_PLACEHOLDER: &str = "@@";

/// How a program with a `main` gets its input.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
#[non_exhaustive]
pub enum Delivery {
    Stdin,
    File,
    Arg,
}

impl FromStr for Delivery {
    type Err = &'static str;

    fn from_str(word: &str) -> Result<Self, Self::Err> {
        match word {
            "stdin" => Ok(Self::Stdin),
            "file" => Ok(Self::File),
            "arg" => Ok(Self::Arg),
            _ => Err("choose stdin, file or arg"),
        }
    }
}

impl fmt::Display for Delivery {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        out.write_str(match self {
            Self::Stdin => "stdin",
            Self::File => "file",
            Self::Arg => "arg",
        })
    }
}

#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
#[non_exhaustive]
pub struct Spec {
    pub path: PathBuf,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub args: Vec<String>,
    /// How a `main` gets its input. When it is not given, each way is tried.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub input: Option<Delivery>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub crash_exit_codes: Vec<u8>,
    /// This, `flags` and `coverage` say how to build a source file.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub sanitize: Option<Sanitizers>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub flags: Vec<String>,
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub coverage: bool,
    #[serde(skip_serializing_if = "python::Options::is_empty")]
    pub python: python::Options,
    /// Environment variables that triage hides from the target in an experiment.
    #[serde(skip)]
    pub unset_variables: Vec<String>,
}

impl Spec {
    pub fn new(path: impl Into<PathBuf>) -> Self {
        Self {
            path: path.into(),
            ..Self::default()
        }
    }
}
