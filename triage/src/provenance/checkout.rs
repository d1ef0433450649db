//! Asks git about the checkout that holds a target's source.

use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use cgfuzz_runner::build::shell;

use crate::store::checkout_of;

#[derive(Debug)]
pub struct Checkout {
    pub root: PathBuf,
}

impl Checkout {
    pub fn holding(path: &Path) -> Option<Self> {
        let root = checkout_of(&path.canonicalize().ok()?);
        root.join(".git").exists().then_some(Self { root })
    }

    /// `None` before the first commit, and without git.
    pub fn head(&self) -> Option<String> {
        let answer = self.git(&["rev-parse", "--verify", "HEAD"])?;
        Some(String::from_utf8(answer).ok()?.trim().to_owned())
    }

    /// The tracked files and submodules that differ from the commit.
    pub fn changed(&self) -> Vec<PathBuf> {
        // Unlike `git diff`, this leaves the index alone. Each entry starts with two letters and a space.
        let status = [
            "status",
            "--porcelain",
            "-z",
            "--no-renames",
            "--untracked-files=no",
        ];
        self.paths(&status, 3)
    }

    pub fn tracked(&self) -> Vec<PathBuf> {
        self.paths(&["ls-files", "-z"], 0)
    }

    fn paths(&self, arguments: &[&str], prefix_size: usize) -> Vec<PathBuf> {
        let answer = self.git(arguments).unwrap_or_default();
        let entries = answer.split(|&byte| byte == 0);
        let names = entries.filter(|entry| entry.len() > prefix_size);
        names
            .map(|entry| self.root.join(OsStr::from_bytes(&entry[prefix_size..])))
            .collect()
    }

    fn git(&self, arguments: &[&str]) -> Option<Vec<u8>> {
        let answer = git_in(&self.root).args(arguments).output().ok()?;
        answer.status.success().then_some(answer.stdout)
    }
}

/// A git command for this folder, which runs no hook and leaves the index alone.
pub fn git_in(folder: &Path) -> Command {
    let mut git = shell::command("git", folder);
    git.args(["--no-optional-locks", "-c", "core.fsmonitor=false"])
        .args(["-c", "core.hooksPath=/dev/null"])
        .stdin(Stdio::null());
    git
}
