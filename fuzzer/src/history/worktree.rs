//! One commit's files in a temporary folder.
//!
//! `git worktree` would register the folder in the user's repository, where it stays if cgfuzz is killed. So the
//! folder is a repository of its own that borrows the user's objects, and builds can still ask git for a version.

use std::fs::{self, File};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::time::{Duration, SystemTime};

use anyhow::{Context, Result};
use cgfuzz_triage::provenance::git_in;
use tempfile::TempDir;

use super::repository::{Repository, output, path_of};

const PREFIX: &str = "cgfuzz-worktree-";
/// A younger folder may belong to a process that is about to lock it.
const ABANDONED_AFTER: Duration = Duration::from_mins(1);

/// It is removed when it is dropped. Each commit gets a new one, since an incremental build can be stale.
pub struct Worktree {
    pub root: PathBuf,
    pub commit: String,
    _folder: TempDir,
    _lock: File,
}

impl Worktree {
    pub fn new(repository: &Repository, commit: &str) -> Result<Self> {
        remove_abandoned();
        let folder = TempDir::with_prefix(PREFIX).context("cannot make a temporary folder")?;
        let lock = File::open(folder.path())?;
        lock.lock()?;
        let name = repository.root.file_name().unwrap_or("checkout".as_ref());
        let root = folder.path().canonicalize()?.join(name);
        check_out(repository, commit, &root)?;
        Ok(Self {
            root,
            commit: commit.to_owned(),
            _folder: folder,
            _lock: lock,
        })
    }

    /// Copies `original` to `file` here, unless the commit has that. Returns whether it did.
    pub fn add(&self, original: &Path, file: &Path) -> Result<bool> {
        let copy = self.root.join(file);
        let nearest = copy.ancestors().find_map(|above| above.canonicalize().ok());
        // A link in the commit could lead out of the worktree.
        let is_inside = nearest.is_some_and(|found| found.starts_with(&self.root));
        if copy.symlink_metadata().is_ok() || !original.is_file() || !is_inside {
            return Ok(false);
        }
        fs::create_dir_all(copy.parent().unwrap_or(&self.root))?;
        fs::copy(original, &copy)?;
        // If it is a generated file, the build must take it for out of date.
        File::open(&copy)?.set_modified(SystemTime::UNIX_EPOCH + Duration::from_hours(48))?;
        Ok(true)
    }
}

impl Drop for Worktree {
    fn drop(&mut self) {
        cgfuzz_runner::remove_builds_of(&self.root);
    }
}

fn check_out(repository: &Repository, commit: &str, root: &Path) -> Result<()> {
    let git_path = |name: &str| -> Result<PathBuf> {
        let path = repository.bytes(&["rev-parse", "--git-path", name])?;
        Ok(repository.root.join(path_of(&path)))
    };
    fs::create_dir_all(root)?;
    let format = repository.text(&["rev-parse", "--show-object-format"])?;
    let mut init = git_in(root);
    init.args(["-c", "init.defaultRefFormat=files"]).args([
        "init",
        "--quiet",
        "--template=",
        "--object-format",
        &format,
    ]);
    output(&mut init)?;
    let own = root.join(".git");
    let objects = git_path("objects")?;
    fs::write(
        own.join("objects/info/alternates"),
        objects.as_os_str().as_bytes(),
    )?;
    if let Ok(boundary) = fs::read(git_path("shallow")?) {
        fs::write(own.join("shallow"), boundary)?;
    }
    let tags = [
        "for-each-ref",
        "--format=%(objectname) %(refname)",
        "refs/tags",
    ];
    fs::write(own.join("packed-refs"), repository.bytes(&tags)?)?;
    fs::write(own.join("HEAD"), format!("{commit}\n"))?;

    // The user's repository writes the files, since it knows its filters and can fetch what a partial clone lacks.
    let mut git = git_in(&repository.root);
    for setting in [
        "core.sparseCheckout",
        "core.splitIndex",
        "index.sparse",
        "submodule.recurse",
    ] {
        git.args(["-c", &format!("{setting}=false")]);
    }
    git.env("GIT_INDEX_FILE", own.join("index"))
        .arg("--work-tree")
        .arg(root)
        .args(["read-tree", "-u", "--reset", commit]);
    output(&mut git)?;
    check_out_submodules(repository, commit, root)
}

/// A submodule that the user has not checked out stays empty here too.
fn check_out_submodules(repository: &Repository, commit: &str, root: &Path) -> Result<()> {
    let tree = repository.bytes(&["ls-tree", "-r", "-z", commit])?;
    let entries = tree.split(|&byte| byte == 0);
    for entry in entries.filter_map(|entry| entry.strip_prefix(b"160000 commit ")) {
        let mut fields = entry.splitn(2, |&byte| byte == b'\t');
        let hash = String::from_utf8_lossy(fields.next().unwrap_or_default());
        let path = path_of(fields.next().unwrap_or_default());
        let submodule = Repository {
            root: repository.root.join(&path),
        };
        if submodule.root.join(".git").exists() {
            submodule
                .resolve(&hash)
                .and_then(|hash| check_out(&submodule, &hash, &root.join(&path)))
                .with_context(|| format!("in the submodule {}", path.display()))?;
        }
    }
    Ok(())
}

/// Removes the worktrees of this user's runs that were killed. This only saves space, so errors are ignored.
fn remove_abandoned() {
    let entries = fs::read_dir(std::env::temp_dir()).into_iter().flatten();
    for entry in entries.flatten() {
        let is_stale = |data: fs::Metadata| {
            let age = data.modified().ok().and_then(|time| time.elapsed().ok());
            data.is_dir()
                && data.uid() == rustix::process::getuid().as_raw()
                && age > Some(ABANDONED_AFTER)
        };
        if entry.file_name().as_bytes().starts_with(PREFIX.as_bytes())
            && entry.metadata().is_ok_and(is_stale)
            && File::open(entry.path()).is_ok_and(|folder| folder.try_lock().is_ok())
        {
            let _ = fs::remove_dir_all(entry.path());
        }
    }
}
