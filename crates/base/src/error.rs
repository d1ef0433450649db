//! Why cgfuzz could not do its job. What a target does wrong is data, and never an error.
//!
//! Each message names the cause and the fix.

use std::io;
use std::path::{Path, PathBuf};

pub type Result<T> = std::result::Result<T, Error>;

#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    #[error("cannot {action} {}: {cause}{}", path.display(), advice(cause))]
    Io {
        action: &'static str,
        path: PathBuf,
        cause: io::Error,
    },
    #[error("the target {} does not exist; give --target a source file or a program", .0.display())]
    Missing(PathBuf),
    #[error("the target {} {problem}", path.display())]
    Unusable { path: PathBuf, problem: String },
    #[error("{0}")]
    Usage(String),
    #[error("the build failed:\n{output}\nThe command was: {command}")]
    Compile { command: String, output: String },
    #[error("the target {} {problem} before its first input{}", path.display(), quoted(output))]
    Startup {
        path: PathBuf,
        problem: String,
        output: String,
    },
    /// The machine or cgfuzz's runtime failed, so the run says nothing about the input.
    #[error("cannot run the target {}: {problem}", path.display())]
    Runtime { path: PathBuf, problem: String },
    #[error("the gcov file {} {defect}", path.display())]
    Gcov { path: PathBuf, defect: String },
    /// A service, or its coverage agent, does not answer.
    #[error("{0}")]
    Unreachable(String),
    #[error("{} is in format {found}, which is newer than this cgfuzz reads; upgrade cgfuzz", path.display())]
    NewerFormat { path: PathBuf, found: u64 },
    #[error("{} is damaged ({problem}); restore it from a copy, or {}", path.display(), recovery_advice(path))]
    Damaged { path: PathBuf, problem: String },
    #[error("cannot use the remote {url}: {problem}")]
    Remote { url: String, problem: String },
    #[error("the input is not a sequence of requests: {0}")]
    NotASequence(String),
    #[error("interrupted")]
    Cancelled,
}

/// A finding is useless without its input, so a damaged input means deleting the whole finding.
fn recovery_advice(path: &Path) -> String {
    let mut names = path.iter().rev().take(2).filter_map(|name| name.to_str());
    match names.find_map(crate::names::split_name) {
        Some((id, "bin" | "orig" | "d")) => format!("delete crash_{id}.* to forget the finding"),
        _ => "move it away".to_owned(),
    }
}

fn advice(cause: &io::Error) -> &'static str {
    use io::ErrorKind::{
        AlreadyExists, NotADirectory, PermissionDenied, QuotaExceeded, ReadOnlyFilesystem,
        StorageFull,
    };
    match cause.kind() {
        StorageFull | QuotaExceeded => {
            "; free some space and run again, since what was stored is intact"
        }
        PermissionDenied | ReadOnlyFilesystem => {
            "; change its permissions, or choose another place"
        }
        AlreadyExists | NotADirectory => {
            "; a file is where a folder should be, so choose another place"
        }
        _ => "",
    }
}

fn quoted(output: &str) -> String {
    match output.trim() {
        "" => "; run it by hand to see what it needs".to_owned(),
        text => format!("; fix what it reports:\n{text}"),
    }
}

/// Names the action and the path in an I/O error.
pub trait Context<T> {
    fn to(self, action: &'static str, path: impl AsRef<Path>) -> Result<T>;
}

impl<T, E: Into<io::Error>> Context<T> for std::result::Result<T, E> {
    fn to(self, action: &'static str, path: impl AsRef<Path>) -> Result<T> {
        self.map_err(|cause| Error::Io {
            action,
            path: path.as_ref().to_owned(),
            cause: cause.into(),
        })
    }
}
