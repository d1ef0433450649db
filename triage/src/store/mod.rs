//! The crash directory. Any number of processes may write to it, and any may be killed at any time:
//! changes happen under one lock, and a record is written last, after the files that it names.

mod baseline;
mod contents;
mod explanation;
mod inbox;
mod index;
mod merge;
mod oracle;
mod origin;
mod passed;
mod periods;
mod provenance;
mod record;
mod redact;
mod schedule;
mod suppress;
#[cfg(test)]
mod tests;
mod transaction;
mod writeup;

use std::fs;
use std::io::ErrorKind;
use std::path::{Path, PathBuf};

pub use baseline::{CorpusUse, Reach};
use cgfuzz_base::error::{Context, Error, Result};
use cgfuzz_base::files::scan::Scan;
use cgfuzz_base::files::{self, Durability};
use cgfuzz_base::names::{STATE, split_name};
use cgfuzz_base::text::plural;
pub use explanation::*;
pub(crate) use inbox::{CrashNote, InboxItem};
pub(crate) use index::Index;
pub(crate) use merge::MAX_STORED_INPUTS;
pub use merge::{Merged, Merger};
pub(crate) use oracle::share_a_branch;
pub use oracle::{AtOracle, Branch};
pub use origin::FirstCommit;
pub(crate) use passed::PassedInputs;
pub use periods::Period;
pub use provenance::Provenance;
pub(crate) use record::now;
pub use record::{
    BuildStamp, Command, Conditions, FORMAT, Record, Replays, Reproducibility, Status, StoredInput,
    TargetStatus,
};
pub use suppress::Suppression;
pub(crate) use transaction::Transaction;

pub const DEFAULT_DIRECTORY: &str = "crashes";
/// Where `cgfuzz ci` keeps its crash directory, unless it is told otherwise.
pub const NIGHTLY_STATE: &str = "cgfuzz-state";
/// Keeps git from changing the line ends of inputs. It names only our files, since the folder may hold others.
const GIT_ATTRIBUTES: &str =
    "/crash_*.bin -text\n/crash_*.orig -text\n/crash_*.d/* -text\n/inbox/* -text\n";
const MAX_RECORD_BYTES: usize = 16 << 20;

#[derive(Debug, Clone)]
pub struct Store {
    root: PathBuf,
    suppressions: Vec<Suppression>,
}

/// The records of a directory, most urgent first, and what could not be read.
#[derive(Debug, Default)]
#[non_exhaustive]
pub struct Listing {
    pub records: Vec<Record>,
    pub damaged: Vec<Error>,
}

/// A source file's path for display: relative, if it lies under the working directory.
pub(crate) fn project_path(file: &str) -> String {
    let path = Path::new(file);
    if path.is_absolute() && path.exists() {
        files::shortest(path).display().to_string()
    } else {
        file.to_owned()
    }
}

/// The git checkout that holds the folder, or else the folder itself.
pub(crate) fn checkout_of(folder: &Path) -> PathBuf {
    let checkout = folder.ancestors().find(|above| above.join(".git").exists());
    checkout.unwrap_or(folder).to_owned()
}

/// Fails if the state folder of `cgfuzz ci` has a symbolic link where the job would read, write or prune.
/// That folder is restored from a CI cache, so it is not trusted.
pub fn check_nightly_state(state: &Path) -> Result<()> {
    files::check_plain(&state.join(DEFAULT_DIRECTORY))?;
    files::check_plain_tree(&state.join("corpus"))
}

/// Writes a file of the directory's state, and makes its folder if need be.
fn write_json(path: &Path, value: &impl serde::Serialize) -> Result<()> {
    let folder = path.parent().unwrap_or(path);
    fs::create_dir_all(folder).to("create", folder)?;
    let json = serde_json::to_vec(value).map_err(std::io::Error::from);
    files::write(path, &json.to("write", path)?, Durability::Written)
}

/// Counts records by status, as in `3 findings (2 new, 1 known)`.
pub fn tally(records: &[Record]) -> String {
    let statuses = [
        Status::Regressed,
        Status::New,
        Status::Known,
        Status::Suppressed,
        Status::Fixed,
    ];
    let counts = statuses.map(|status| {
        let has_it = |record: &&Record| record.status == status;
        (records.iter().filter(has_it).count(), status)
    });
    let parts: Vec<_> = counts
        .iter()
        .filter(|(count, _)| *count > 0)
        .map(|(count, status)| format!("{count} {status}"))
        .collect();
    let total = plural(records.len(), "finding");
    format!("{total} ({})", parts.join(", "))
}

/// Open findings first, then by severity.
pub fn sort(records: &mut [Record]) {
    records.sort_by_cached_key(|record| {
        let urgency = (record.status.min(Status::Known), record.severity);
        let place = (record.file.clone(), record.line);
        (std::cmp::Reverse(urgency), place, record.id.clone())
    });
}

impl Store {
    /// Names a directory without looking at it.
    pub(crate) fn at(root: &Path) -> Self {
        Self {
            root: root.to_owned(),
            suppressions: Vec::new(),
        }
    }

    /// Opens an existing directory, and changes nothing in it.
    pub fn open(root: &Path) -> Result<Self> {
        match fs::read_dir(root) {
            Err(cause) if cause.kind() == ErrorKind::NotFound => {
                let root = root.display();
                let example = Path::new(NIGHTLY_STATE).join(DEFAULT_DIRECTORY);
                let hint = if Self::is_at(&example) {
                    format!(", such as {}", example.display())
                } else {
                    String::new()
                };
                return Err(Error::Usage(format!(
                    "the crash directory {root} does not exist; name one that a run wrote{hint}"
                )));
            }
            listed => listed.to("read the crash directory", root)?,
        };
        let inner = root.join(DEFAULT_DIRECTORY);
        if !Self::is_at(root) && Self::is_at(&inner) {
            let root = root.display();
            let inner = inner.display();
            return Err(Error::Usage(format!(
                "{root} is not a crash directory, but holds one; name {inner}"
            )));
        }
        let mut store = Self::at(root);
        store.check_own_folders()?;
        store.check_format()?;
        store.suppressions = store.stored_suppressions()?;
        Ok(store)
    }

    /// Opens a directory for writing, and makes it if need be.
    pub fn create(root: &Path) -> Result<Self> {
        fs::create_dir_all(root).to("create the crash directory", root)?;
        let store = Self::open(root)?;
        for folder in [store.state(""), store.inbox()] {
            fs::create_dir_all(&folder).to("create", &folder)?;
            files::remove_partial(&folder);
        }
        files::remove_partial(root);
        // Always written, so that a directory that cannot be written fails now, not at the first bug.
        let format = format!("{FORMAT}\n").into_bytes();
        files::write(&store.state("format"), &format, Durability::Written)?;
        let attributes = root.join(".gitattributes");
        if attributes.symlink_metadata().is_err() {
            files::write(&attributes, GIT_ATTRIBUTES.as_bytes(), Durability::Written)?;
        }
        Ok(store)
    }

    /// Only cgfuzz writes in these folders, and it makes no links. With none there, whatever is read,
    /// written or removed in them stays inside the directory.
    fn check_own_folders(&self) -> Result<()> {
        let state = self.root.join(STATE);
        files::check_plain(&state)?;
        for entry in fs::read_dir(&state).into_iter().flatten().flatten() {
            // `damaged` holds the files of broken findings. They may be links, but are never read again.
            if entry.file_name() == "damaged" {
                files::check_plain(&entry.path())?;
            } else {
                files::check_plain_tree(&entry.path())?;
            }
        }
        files::check_plain_tree(&self.inbox())
    }

    pub fn is_at(path: &Path) -> bool {
        path.join(STATE).join("format").is_file()
    }

    fn check_format(&self) -> Result<()> {
        let path = self.state("format");
        let text = match fs::read_to_string(&path) {
            Err(cause) if cause.kind() == ErrorKind::NotFound => return Ok(()),
            read => read.to("read", &path)?,
        };
        match text.trim().parse() {
            Ok(found) if found > FORMAT => Err(Error::NewerFormat {
                path: self.root.clone(),
                found,
            }),
            Err(_) if !text.trim().is_empty() => Err(Error::Damaged {
                path,
                problem: "it holds no number".to_owned(),
            }),
            _ => Ok(()),
        }
    }

    pub fn root(&self) -> &Path {
        &self.root
    }

    /// The path of one of cgfuzz's bookkeeping files in the crash directory, such as `lock` or `format`.
    pub fn state(&self, name: &str) -> PathBuf {
        self.root.join(STATE).join(name)
    }

    /// A finding's file: `bin`, `orig`, `json`, `txt`, or its folder `d`.
    pub fn path(&self, id: &str, extension: &str) -> PathBuf {
        self.root.join(format!("crash_{id}.{extension}"))
    }

    pub fn ids(&self) -> Result<Vec<String>> {
        let mut ids = Vec::new();
        for entry in fs::read_dir(&self.root).to("read", &self.root)? {
            let name = entry.to("read", &self.root)?.file_name();
            if let Some((id, "json")) = split_name(&name.to_string_lossy()) {
                ids.push(id.to_owned());
            }
        }
        ids.sort();
        Ok(ids)
    }

    pub fn load(&self, id: &str) -> Result<Option<Record>> {
        #[derive(serde::Deserialize)]
        struct Versioned {
            format: u64,
        }

        let path = self.path(id, "json");
        // Every change of a finding loads it first, so no input is written or removed through a link.
        files::check_plain(&self.path(id, "d"))?;
        let bytes = match files::read_stored(&path, MAX_RECORD_BYTES) {
            Err(Error::Io { cause, .. }) if cause.kind() == ErrorKind::NotFound => return Ok(None),
            read => read?,
        };
        let mut record =
            Record::parse(&bytes).map_err(|problem| match serde_json::from_slice(&bytes) {
                Ok(Versioned { format }) if format > FORMAT => Error::NewerFormat {
                    path: path.clone(),
                    found: format,
                },
                _ => Error::Damaged {
                    path: path.clone(),
                    problem,
                },
            })?;
        if record.id != id {
            return Err(Error::Damaged {
                path,
                problem: format!("it is the record of {}", record.id),
            });
        }
        self.derive_status(&mut record);
        Ok(Some(record))
    }

    pub fn list(&self) -> Result<Listing> {
        let mut listing = Listing::default();
        for id in self.ids()? {
            match self.load(&id) {
                Ok(record) => listing.records.extend(record),
                Err(newer @ Error::NewerFormat { .. }) => return Err(newer),
                Err(damage) => listing.damaged.push(damage),
            }
        }
        sort(&mut listing.records);
        Ok(listing)
    }

    /// The one finding whose id, or else whose alias, starts with `prefix`.
    pub fn find(&self, prefix: &str) -> Result<Record> {
        let mut ids = self.ids()?;
        ids.retain(|id| id.starts_with(prefix));
        if ids.is_empty() {
            let has_alias =
                |record: &Record| record.aliases.iter().any(|alias| alias.starts_with(prefix));
            let records = self.list()?.records.into_iter();
            ids = records.filter(has_alias).map(|record| record.id).collect();
        }
        let root = self.root.display();
        let missing = || {
            Error::Usage(format!(
                "`{prefix}` is not a finding in {root}; `cgfuzz report {root}` lists the ids"
            ))
        };
        match ids.as_slice() {
            [] => Err(missing()),
            [id] => self.load(id)?.ok_or_else(missing),
            [first, second, ..] => Err(Error::Usage(format!(
                "`{prefix}` matches {} findings, {first} and {second} among them; give more of the id",
                ids.len()
            ))),
        }
    }

    /// The loose files: those in the directory or its inbox that belong to no finding or waiting crash.
    pub fn loose_files(&self) -> Result<Vec<PathBuf>> {
        Ok(self.scan_loose()?.files)
    }

    /// Finds the loose files, and also the entries among them that cannot be run, such as symbolic links.
    pub fn scan_loose(&self) -> Result<Scan> {
        let is_loose = |path: &Path| {
            let inside = path.strip_prefix(&self.root).unwrap_or(path);
            let first = inside.iter().next().unwrap_or_default().to_string_lossy();
            let is_ours = match split_name(&first) {
                Some((_, "json" | "txt")) => true,
                Some((id, _)) => self.path(id, "json").symlink_metadata().is_ok(),
                None => self.is_waiting(path),
            };
            !is_ours && !is_readme(path) && !files::is_hidden(path, &self.root)
        };
        let mut scan = Scan::without_links(&self.root)?;
        scan.retain(is_loose);
        Ok(scan)
    }

    /// Removes a target that no longer exists from its findings, and returns how many it had. A finding that
    /// has no other target keeps its inputs, without the command.
    pub(crate) fn forget_target(&self, name: &str) -> Result<usize> {
        let mut count = 0;
        let mut records = self.list()?.records;
        records.retain(|record| record.targets.contains_key(name));
        for listed in &records {
            let mut transaction = self.begin()?;
            let Some(mut record) = self.load(&listed.id)? else {
                continue;
            };
            if record.targets.len() > 1 {
                record.targets.remove(name);
            } else {
                for in_target in record.targets.values_mut() {
                    in_target.command = None;
                    in_target.is_forgotten = true;
                }
            }
            transaction.commit(&mut record)?;
            count += 1;
        }
        Ok(count)
    }

    /// Marks findings as reported, which turns new and regressed ones into known ones.
    pub fn acknowledge(&self, reported: &[Record]) -> Result<()> {
        for seen in reported.iter().filter(|record| record.status.is_news()) {
            let mut transaction = self.begin()?;
            let Some(mut record) = self.load(&seen.id)? else {
                continue;
            };
            for (name, in_target) in &mut record.targets {
                let reported_as = seen.targets.get(name).map(|then| then.status);
                if in_target.status.is_news() && reported_as.is_some_and(Status::is_news) {
                    in_target.status = Status::Known;
                }
            }
            transaction.commit(&mut record)?;
        }
        Ok(())
    }
}

pub(crate) fn is_readme(path: &Path) -> bool {
    path.file_name().is_some_and(|name| {
        name.to_string_lossy()
            .to_ascii_uppercase()
            .starts_with("README")
    })
}
