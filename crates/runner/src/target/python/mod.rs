//! Python files as targets. The package in `runtime/python` loads and runs them.

mod extensions;
mod interpreter;
mod ledger;
pub(crate) mod runtime;

use std::collections::BTreeSet;
use std::io::Read;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use cgfuzz_base::error::{Context, Result};
pub(crate) use extensions::Extensions;
pub use interpreter::Interpreter;
pub(crate) use ledger::Ledger;
pub use ledger::{Decision, Function, SourceFile, StatementMap};
pub use runtime::{agent_folder, runtime_folder};
use serde::{Deserialize, Serialize};

use super::{Target, Uninstrumented};

/// The user's options for a Python target.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
#[non_exhaustive]
pub struct Options {
    #[serde(skip_serializing_if = "Option::is_none")]
    pub interpreter: Option<PathBuf>,
    /// The virtual environment that was active. It is recorded so that a replay can use it if none is active.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub environment: Option<PathBuf>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub function: Option<String>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub instrument: Vec<String>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub no_instrument: Vec<String>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub expect: Vec<String>,
}

impl Options {
    pub fn is_empty(&self) -> bool {
        *self == Self::default()
    }
}

/// What the Python runtime does with the file: find its entry and its extensions, count branches,
/// or count statements.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Mode {
    Inspect,
    Branches,
    Lines,
}

#[derive(Debug, Clone)]
pub(crate) struct Python {
    pub interpreter: Interpreter,
    pub mode: Mode,
    pub ledger: Arc<Ledger>,
    pub extensions: Extensions,
    /// The function that takes the input; empty for a script.
    pub entry: String,
    /// The files of the standard library whose coverage is measured.
    pub standard_files: Arc<BTreeSet<PathBuf>>,
    /// The folders of its project, which go first on `sys.path`.
    pub module_folders: Vec<PathBuf>,
}

pub fn is_source(path: &Path) -> bool {
    path.extension().is_some_and(|extension| extension == "py")
}

/// Takes `FILE.py:FUNCTION` apart, unless a file has that very name.
pub fn split_function(path: &Path) -> Option<(PathBuf, String)> {
    let (file, function) = path.to_str()?.rsplit_once(':')?;
    (is_source(Path::new(file)) && !function.is_empty() && !path.exists())
        .then(|| (file.into(), function.to_owned()))
}

/// Whether a file is Python by its name, or by the interpreter on its first line.
pub fn recognises(path: &Path) -> bool {
    let mut start = Vec::new();
    let _ = std::fs::File::open(path).and_then(|file| file.take(256).read_to_end(&mut start));
    let first_line = start
        .split(|&byte| byte == b'\n')
        .next()
        .unwrap_or_default();
    is_source(path)
        || first_line.starts_with(b"#!") && memchr::memmem::find(first_line, b"python").is_some()
}

impl Target {
    /// A copy of a Python target that counts statements instead of branches. It is `None` for other targets.
    pub fn with_python_lines(&self) -> Result<Option<Self>> {
        let Some(python) = self.python.clone() else {
            return Ok(None);
        };
        let ledger = Arc::new(Ledger::new().to("make shared memory for", &self.spec.path)?);
        Ok(Some(Self {
            python: Some(Python {
                mode: Mode::Lines,
                ledger,
                ..python
            }),
            ..self.clone()
        }))
    }

    /// Whether this is a file of Python's standard library whose coverage is measured.
    pub fn measures_standard_file(&self, path: &Path) -> bool {
        let python = self.python.as_ref();
        python.is_some_and(|python| python.standard_files.contains(path))
    }

    /// The files that a Python target has imported so far, with the line of each counter.
    pub fn python_lines(&self) -> StatementMap {
        self.python
            .as_ref()
            .map(|python| python.ledger.line_map())
            .unwrap_or_default()
    }
}

impl Python {
    pub fn uninstrumented(&self) -> Option<Uninstrumented> {
        let parts: Vec<_> = self
            .ledger
            .unmeasured()
            .iter()
            .map(|path| super::uninstrumented::shown(path))
            .collect();
        (!parts.is_empty()).then(|| Uninstrumented {
            parts,
            hides_code_under_test: self.ledger.is_glue(),
        })
    }

    pub fn origin(&self) -> String {
        let extensions = if self.extensions.is_empty() {
            ""
        } else {
            " with instrumented C extensions"
        };
        let reloading = self
            .ledger
            .obstacle_to_fork()
            .map_or_else(String::new, |obstacle| {
                format!(", loaded anew in each process since loading it makes {obstacle}")
            });
        format!(
            "a Python file{extensions}, run by {}{reloading}",
            self.interpreter
        )
    }
}
