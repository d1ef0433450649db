//! Why triage could not go on.

use std::io;
use std::path::{Path, PathBuf};

pub type Result<T> = std::result::Result<T, Error>;

#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    #[error("cannot {action} {}: {cause}{}", path.display(), advice(cause))]
    Io { action: &'static str, path: PathBuf, cause: io::Error },
    #[error("{} is in format {found}, which is newer than this cgfuzz reads; upgrade cgfuzz", path.display())]
    NewerFormat { path: PathBuf, found: u64 },
    #[error("{} is damaged ({problem}); restore it from a copy, or {}", path.display(), way_out(path))]
    Damaged { path: PathBuf, problem: String },
    #[error("cannot use the remote {url}: {problem}")]
    Remote { url: String, problem: String },
    #[error("{0}")]
    Usage(String),
    #[error("the input is not a sequence of requests: {0}")]
    NotASequence(String),
    #[error(transparent)]
    Target(#[from] cgfuzz_runner::Error),
    #[error(transparent)]
    Analysis(#[from] crate::analysis::Error),
}

impl Error {
    pub(crate) fn is_unreachable(&self) -> bool {
        matches!(self, Self::Target(cgfuzz_runner::Error::Unreachable(_)))
    }

    pub fn is_cancelled(&self) -> bool {
        matches!(self, Self::Target(cgfuzz_runner::Error::Cancelled))
    }
}

/// A finding cannot do without its input, so moving only that away would mend nothing.
fn way_out(path: &Path) -> String {
    let mut names = path.iter().rev().take(2).filter_map(|name| name.to_str());
    match names.find_map(crate::store::split_name) {
        Some((id, "bin" | "orig" | "d")) => format!("delete crash_{id}.* to forget the finding"),
        _ => "move it away".to_owned(),
    }
}

fn advice(cause: &io::Error) -> &'static str {
    use io::ErrorKind::{
        AlreadyExists, NotADirectory, PermissionDenied, QuotaExceeded, ReadOnlyFilesystem, StorageFull,
    };
    match cause.kind() {
        StorageFull | QuotaExceeded => "; free some space and run again, since what was stored is intact",
        PermissionDenied | ReadOnlyFilesystem => "; change its permissions, or choose another place",
        AlreadyExists | NotADirectory => "; a file is where a folder should be, so choose another place",
        _ => "",
    }
}

/// Names the action and the path in an I/O error.
pub trait Context<T> {
    fn to(self, action: &'static str, path: impl AsRef<Path>) -> Result<T>;
}

impl<T> Context<T> for io::Result<T> {
    fn to(self, action: &'static str, path: impl AsRef<Path>) -> Result<T> {
        self.map_err(|cause| Error::Io { action, path: path.as_ref().to_owned(), cause })
    }
}
