//! A target as the user named it. This is what a crash record stores to run it again.

use std::fmt;
use std::path::PathBuf;
use std::str::FromStr;

use serde::{Deserialize, Serialize};

use super::{Port, python};
use crate::beside::OptionsFile;
use crate::build::project::Project;
use crate::sanitizer::Sanitizers;

/// Stands for the input file's path in a target's arguments.
pub const FILE_PLACEHOLDER: &str = "@@";
const LONGEST_FILE_NAME: usize = 255;

/// How a program with a `main` gets its input.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
#[non_exhaustive]
pub enum Delivery {
    Stdin,
    File,
    Arg,
    /// As what a client sends to a server.
    Socket,
}

impl FromStr for Delivery {
    type Err = &'static str;

    fn from_str(word: &str) -> Result<Self, Self::Err> {
        match word {
            "stdin" => Ok(Self::Stdin),
            "file" => Ok(Self::File),
            "arg" => Ok(Self::Arg),
            "socket" => Ok(Self::Socket),
            _ => Err("choose stdin, file, arg or socket"),
        }
    }
}

impl fmt::Display for Delivery {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        out.write_str(match self {
            Self::Stdin => "stdin",
            Self::File => "file",
            Self::Arg => "arg",
            Self::Socket => "socket",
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
    /// The name of the input file, which then lies in the target's working folder.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub input_name: Option<String>,
    /// Which of a server's listeners gets the input. When it is not given, the first one does.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub port: Option<Port>,
    /// The listener that this came to, as seen when the server was started.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub listener: Option<Port>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub crash_exit_codes: Vec<u8>,
    /// A search gives each input a fresh process. Triage always does, so a record has no use for this.
    #[serde(skip)]
    pub fork: bool,
    /// For a binary without instrumentation, the shared libraries that get breakpoints too, by name or by path.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub libraries: Vec<String>,
    /// Such a binary is to be fuzzed blind.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub no_breakpoints: bool,
    /// This, `flags` and `coverage` say how to build a source file.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub sanitize: Option<Sanitizers>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub flags: Vec<String>,
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub coverage: bool,
    #[serde(skip_serializing_if = "python::Options::is_empty")]
    pub python: python::Options,
    /// The project that a source file is built against.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub project: Option<Project>,
    /// The checkout that stands in for the working directory, if the target is of another one.
    #[serde(skip)]
    pub root: Option<PathBuf>,
    /// Makes a cargo-fuzz harness write there the value that an input stands for, and not run it.
    #[serde(skip)]
    pub(crate) value_file: Option<PathBuf>,
    /// Where it runs, if not in a scratch folder. The files that it leaves there stay.
    #[serde(skip)]
    pub working_folder: Option<PathBuf>,
    /// Environment variables that triage hides from the target in an experiment.
    #[serde(skip)]
    pub unset_variables: Vec<String>,
    /// What the `NAME.options` beside it says. That is read at each run, and never from a record.
    #[serde(skip)]
    pub options_file: OptionsFile,
}

impl Spec {
    pub fn new(path: impl Into<PathBuf>) -> Self {
        Self {
            path: path.into(),
            ..Self::default()
        }
    }

    /// Whether cgfuzz compiles the target or its project, and so chooses its sanitizers.
    pub fn is_compiled(&self) -> bool {
        crate::build::is_source(&self.path) || self.project.is_some()
    }

    /// The extension that the input file must have, as in `@@.pic`. That counts only if no `@@` is without
    /// one, since in `@@ -o @@.out` the longer name is another file.
    pub fn input_extension(&self) -> Option<&str> {
        let mut suffixes = self
            .args
            .iter()
            .filter_map(|word| word.split_once(FILE_PLACEHOLDER))
            .map(|(_, after)| after);
        let is_extension = |suffix: &str| {
            suffix.len() > 1
                && suffix.starts_with('.')
                && suffix
                    .chars()
                    .all(|c| c == '.' || c.is_ascii_alphanumeric())
        };
        let has_own_name = self.input_name.is_some() || !suffixes.clone().all(is_extension);
        suffixes.next().filter(|_| !has_own_name)
    }
}

/// Checks the value of `--input-name`.
pub fn check_input_name(name: &str) -> Result<String, &'static str> {
    if matches!(name, "" | "." | "..")
        || name.contains(['/', '\0'])
        || name.len() > LONGEST_FILE_NAME
    {
        return Err("give a file's name without a folder, such as in.pic, of at most 255 bytes");
    }
    Ok(name.to_owned())
}

#[test]
fn an_extension_after_the_placeholder_is_the_input_files_unless_a_bare_one_names_it() {
    let extension = |args: &str| {
        let spec = Spec {
            args: args.split(' ').map(str::to_owned).collect(),
            ..Spec::default()
        };
        spec.input_extension().map(str::to_owned)
    };
    assert_eq!(
        extension("--in=@@.tar.gz -o @@.out").as_deref(),
        Some(".tar.gz")
    );
    for args in ["@@ -o @@.out", "-o @@.out @@", "@@[0]", "--quiet"] {
        assert_eq!(extension(args), None, "{args}");
    }
}
