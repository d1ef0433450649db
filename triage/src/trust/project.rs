//! Tells the files of the project at hand from those that came with a crash directory.

use std::env;
use std::ffi::OsStr;
use std::os::unix::fs::PermissionsExt;
use std::path::{Component, Path, PathBuf};

use cgfuzz_base::files;

use crate::store::{NIGHTLY_STATE, Store, checkout_of};

/// Where packages install headers and libraries.
const SYSTEM_FOLDERS: [&str; 5] = ["/usr", "/opt", "/lib", "/lib64", "/nix/store"];

pub(super) struct Project {
    here: PathBuf,
    /// The checkout that holds the working directory, or else that directory.
    root: PathBuf,
    /// The crash directory, and what is cached along with it.
    data: Vec<PathBuf>,
}

pub(super) fn is_executable(path: &Path) -> bool {
    path.metadata()
        .is_ok_and(|found| found.is_file() && found.permissions().mode() & 0o111 != 0)
}

fn search_path() -> Vec<PathBuf> {
    env::split_paths(&env::var_os("PATH").unwrap_or_default())
        .filter(|folder| folder.is_absolute())
        .collect()
}

pub(super) fn is_on_search_path(name: &str) -> bool {
    search_path()
        .iter()
        .any(|folder| is_executable(&folder.join(name)))
}

/// `python`, `python3` or `python3.12`.
fn is_python_name(name: &OsStr) -> bool {
    let version = name.to_str().and_then(|name| name.strip_prefix("python"));
    version.is_some_and(|version| {
        version
            .bytes()
            .all(|byte| byte.is_ascii_digit() || byte == b'.')
    })
}

impl Project {
    pub fn new(here: &Path, crashes: &Path) -> Self {
        let real = |path: &Path| {
            path.canonicalize()
                .unwrap_or_else(|_| files::normalize(path))
        };
        let here = real(here);
        let root = checkout_of(&here);
        let crashes = real(crashes);
        let beside = crashes.parent().unwrap_or(&crashes);
        let cached = if beside.ends_with(NIGHTLY_STATE) {
            beside.to_owned()
        } else {
            beside.join("corpus")
        };
        Self {
            here,
            root,
            data: vec![cached, crashes],
        }
    }

    /// Relative paths are taken from the working directory.
    pub fn path(&self, path: impl AsRef<Path>) -> PathBuf {
        self.here.join(path)
    }

    /// Whether the path leads into or through a crash directory, or into git's hooks and settings.
    fn is_data(&self, path: &Path) -> bool {
        let path = self.path(path);
        let is_data = |real: &Path| {
            self.data.iter().any(|folder| real.starts_with(folder))
                || real.iter().any(|name| name == ".git")
                || real
                    .ancestors()
                    .any(|folder| !self.here.starts_with(folder) && Store::is_at(folder))
        };
        // The working directory may itself be in there, and `..` then leads out.
        let mut steps = path
            .ancestors()
            .filter(|step| !self.here.starts_with(step) || **step == path);
        steps.any(|step| step.canonicalize().is_ok_and(|real| is_data(&real)))
    }

    /// Where the path leads, or would lead once it is made. `None` if that cannot be told.
    fn destination(&self, path: &Path) -> Option<PathBuf> {
        let path = self.path(path);
        let existing = path
            .ancestors()
            .find(|step| step.symlink_metadata().is_ok())?;
        let rest = path.strip_prefix(existing).ok()?;
        let goes_down = rest
            .components()
            .all(|part| matches!(part, Component::Normal(_)));
        Some(existing.canonicalize().ok()?.join(rest)).filter(|_| goes_down && !self.is_data(&path))
    }

    /// Whether the path is in the project, with its links resolved. It need not exist.
    pub fn has(&self, path: &Path) -> bool {
        self.root.parent().is_some()
            && self
                .destination(path)
                .is_some_and(|real| real.starts_with(&self.root))
    }

    /// Like `has`, but false for what a package manager has installed there, such as `.venv/bin/pip`.
    pub fn owns(&self, path: &Path) -> bool {
        let holds_packages =
            |folder: &Path| folder.ends_with("node_modules") || folder.join("pyvenv.cfg").exists();
        let is_package = |real: PathBuf| {
            real.ancestors()
                .take_while(|folder| *folder != self.root)
                .any(holds_packages)
        };
        self.has(path) && !self.destination(path).is_some_and(is_package)
    }

    /// Whether the path is in the project, or among the system's headers and libraries.
    pub fn may_build_with(&self, path: &Path) -> bool {
        let is_installed =
            |real: PathBuf| SYSTEM_FOLDERS.iter().any(|folder| real.starts_with(folder));
        self.has(path) || self.destination(path).is_some_and(is_installed)
    }

    /// Whether this is a Python on the `PATH` or of the system, or a virtual environment of the project.
    pub fn has_python(&self, python: &Path) -> bool {
        let python = if self.path(python).is_dir() {
            python.join("bin/python")
        } else {
            python.to_owned()
        };
        let (Some(folder), Some(name)) = (python.parent(), python.file_name()) else {
            return false;
        };
        // The interpreter of a virtual environment is a link that leaves it, so its folder decides.
        is_python_name(name)
            && (folder == ""
                || self.may_build_with(folder)
                || search_path().iter().any(|on| on == folder))
    }
}
