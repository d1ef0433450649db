//! Why a target could not be built or run. Each message names the cause and the fix.

use std::io;
use std::path::{Path, PathBuf};

pub type Result<T> = std::result::Result<T, Error>;

#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    #[error("cannot {action} {}: {cause}", path.display())]
    Io { action: &'static str, path: PathBuf, cause: io::Error },
    #[error("the target {} does not exist; give --target a source file or a program", .0.display())]
    Missing(PathBuf),
    #[error("the target {} {problem}", path.display())]
    Unusable { path: PathBuf, problem: String },
    #[error("{0}")]
    Usage(String),
    #[error("the build failed:\n{output}\nThe command was: {command}")]
    Compile { command: String, output: String },
    #[error("the target {} {problem} before its first input{}", path.display(), quoted(output))]
    Startup { path: PathBuf, problem: String, output: String },
    /// The machine or cgfuzz's runtime failed, so the run says nothing about the input.
    #[error("cannot run the target {}: {problem}", path.display())]
    Runtime { path: PathBuf, problem: String },
    #[error("the gcov file {} {defect}", path.display())]
    Gcov { path: PathBuf, defect: crate::gcov::Defect },
    /// A service, or its coverage agent, does not answer.
    #[error("{0}")]
    Unreachable(String),
    #[error("interrupted")]
    Cancelled,
}

fn quoted(output: &str) -> String {
    match output.trim() {
        "" => "; run it by hand to see what it needs".to_owned(),
        text => format!("; fix what it reports:\n{text}"),
    }
}

/// Names the action and the path in an I/O error.
pub(crate) trait Context<T> {
    fn to(self, action: &'static str, path: impl AsRef<Path>) -> Result<T>;
}

impl<T, E: Into<io::Error>> Context<T> for std::result::Result<T, E> {
    fn to(self, action: &'static str, path: impl AsRef<Path>) -> Result<T> {
        self.map_err(|cause| Error::Io { action, path: path.as_ref().to_owned(), cause: cause.into() })
    }
}
