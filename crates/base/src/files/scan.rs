//! Finds the inputs in a folder: every regular file at any depth, dotfiles and linked folders included.
//! Whatever else is there is listed with a reason, so that no input is left out in silence.

use std::collections::HashSet;
use std::fs::{self, DirEntry};
use std::io::ErrorKind;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use super::{PARTIAL, is_content_name};
use crate::error::{Context, Result};
use crate::names::{EXPORT_MANIFEST, EXPORTED_HISTORY, EXPORTED_INPUT, STATE, split_name};

/// A folder of thousands of broken links must not fill the terminal.
const MAX_WARNINGS: usize = 20;

#[derive(Debug, Default)]
pub struct Scan {
    /// The inputs, sorted by path.
    pub files: Vec<PathBuf>,
    skipped: Vec<Skipped>,
}

#[derive(Debug, PartialEq, Eq, PartialOrd, Ord)]
struct Skipped {
    path: PathBuf,
    reason: &'static str,
}

struct Folder {
    path: PathBuf,
    follows_links: bool,
}

enum EntryKind {
    Input,
    Folder,
    /// Ignored without a warning: cgfuzz's own state files and notes, or a file that has just been deleted.
    Nothing,
    Skipped(&'static str),
}

/// The inputs at or under `path`, for a caller that has no need to say what else is there.
pub fn walk(path: &Path) -> Result<Vec<PathBuf>> {
    Ok(Scan::of(path)?.files)
}

impl Scan {
    /// Symbolic links are followed, except in a folder where cgfuzz stores findings.
    pub fn of(path: &Path) -> Result<Self> {
        if !fs::metadata(path).to("read", path)?.is_dir() {
            return Ok(Self {
                files: vec![path.to_owned()],
                ..Self::default()
            });
        }
        Self::from_folder(Folder {
            path: path.to_owned(),
            follows_links: true,
        })
    }

    pub fn without_links(path: &Path) -> Result<Self> {
        Self::from_folder(Folder {
            path: path.to_owned(),
            follows_links: false,
        })
    }

    fn from_folder(root: Folder) -> Result<Self> {
        let mut scan = Self::default();
        let mut seen = HashSet::new();
        let mut folders = vec![root];
        while let Some(folder) = folders.pop() {
            let found = fs::metadata(&folder.path).to("read", &folder.path)?;
            if !seen.insert((found.dev(), found.ino())) {
                continue;
            }
            let entries: Vec<_> = fs::read_dir(&folder.path)
                .and_then(Iterator::collect)
                .to("read", &folder.path)?;
            let follows_links = folder.follows_links && !entries.iter().any(marks_crash_directory);
            let is_export = entries
                .iter()
                .any(|entry| entry.file_name() == EXPORT_MANIFEST);
            for entry in entries {
                let path = entry.path();
                let kind = match entry.file_name() {
                    name if !is_export || name == EXPORTED_INPUT => {
                        classify(&entry, follows_links)?
                    }
                    name if name == EXPORTED_HISTORY => EntryKind::Skipped(
                        "its finding needs these inputs in order in one process, so this run does not test for that; the README has a command that does",
                    ),
                    _ => EntryKind::Nothing,
                };
                match kind {
                    EntryKind::Input => scan.files.push(path),
                    EntryKind::Folder => folders.push(Folder {
                        path,
                        follows_links,
                    }),
                    EntryKind::Nothing => {}
                    EntryKind::Skipped(reason) => scan.skipped.push(Skipped { path, reason }),
                }
            }
        }
        scan.files.sort();
        scan.skipped.sort();
        Ok(scan)
    }

    pub fn retain(&mut self, is_wanted: impl Fn(&Path) -> bool) {
        self.files.retain(|path| is_wanted(path));
        self.skipped.retain(|entry| is_wanted(&entry.path));
    }

    /// Moves the files for which `applies` holds to the skipped ones, so that they get a warning.
    pub fn pass_over(&mut self, reason: &'static str, applies: impl Fn(&Path) -> bool) {
        let paths = self.files.extract_if(.., |path| applies(path));
        self.skipped
            .extend(paths.map(|path| Skipped { path, reason }));
    }

    pub fn warnings(&self) -> Vec<String> {
        let describe =
            |entry: &Skipped| format!("{} is not run: {}", entry.path.display(), entry.reason);
        let mut warnings: Vec<_> = self
            .skipped
            .iter()
            .take(MAX_WARNINGS)
            .map(describe)
            .collect();
        if let Some(next) = self.skipped.get(MAX_WARNINGS) {
            let count = self.skipped.len() - MAX_WARNINGS;
            warnings.push(format!(
                "{count} more are not run, from {} on",
                next.path.display()
            ));
        }
        warnings
    }
}

/// A folder of findings is recognized by its `.cgfuzz` folder, or by a finding's JSON record, since a copy
/// made with `*` lacks that folder.
fn marks_crash_directory(entry: &DirEntry) -> bool {
    let name = entry.file_name();
    name == STATE || matches!(split_name(&name.to_string_lossy()), Some((_, "json")))
}

fn classify(entry: &DirEntry, follows_links: bool) -> Result<EntryKind> {
    let path = entry.path();
    let name = entry.file_name();
    let name = name.to_string_lossy();
    if name.starts_with(PARTIAL) {
        return Ok(EntryKind::Skipped("cgfuzz had not finished writing it"));
    } else if name.starts_with(STATE) || name.strip_prefix(".sync-").is_some_and(is_content_name) {
        return Ok(EntryKind::Nothing);
    } else if [".git", ".hg", ".svn"].contains(&&*name) {
        return Ok(EntryKind::Skipped("it belongs to version control"));
    }
    let mut kind = match entry.file_type() {
        Err(cause) if cause.kind() == ErrorKind::NotFound => return Ok(EntryKind::Nothing),
        kind => kind.to("read", &path)?,
    };
    if kind.is_symlink() {
        if !follows_links {
            return Ok(EntryKind::Skipped("it is a link in a crash directory"));
        }
        kind = match fs::metadata(&path) {
            Err(cause) if cause.kind() != ErrorKind::PermissionDenied => {
                return Ok(EntryKind::Skipped("it is a link to nothing"));
            }
            found => found.to("read", &path)?.file_type(),
        };
        if kind.is_dir() && leads_upward(&path) {
            return Ok(EntryKind::Skipped("it is a link to a folder that holds it"));
        }
    }
    Ok(if kind.is_file() {
        EntryKind::Input
    } else if kind.is_dir() {
        EntryKind::Folder
    } else {
        EntryKind::Skipped("it is a socket, a pipe or a device")
    })
}

fn leads_upward(link: &Path) -> bool {
    link.canonicalize()
        .is_ok_and(|goal| super::normalize(link).starts_with(goal))
}
