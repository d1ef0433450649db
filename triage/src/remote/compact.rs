//! Replaces many packs (bundles of inputs or findings) with few, while other machines read and write.
//!
//! A compaction deletes only packs that it has read, and only once their replacement is announced. So
//! a pack that comes meanwhile stays, a reader that misses one finds its replacement later in the log,
//! and a compaction that is killed, or two at once, leave some items twice and lose none.

use std::collections::HashSet;
use std::path::{Path, PathBuf};

use cgfuzz_base::error::{Context, Result};
use cgfuzz_base::files;
use serde::Serialize;

use super::log::{Fetched, Log, Notice};
use super::pack::{MAX_ITEM_BYTES, Pack};
use super::{PARALLEL_REQUESTS, Remote, corpus, findings, in_parallel};
use crate::store::Store;

#[derive(Debug, Clone, Copy, Default, Serialize)]
#[non_exhaustive]
pub struct Compacted {
    pub packs_removed: usize,
    pub packs_written: usize,
}

/// The packs of one folder at one moment.
struct Snapshot {
    log: Log,
    notices: Vec<Notice>,
    /// The names of the packs that will be replaced.
    read: HashSet<String>,
    items: usize,
    has_damage: bool,
}

impl Snapshot {
    /// Passes every pack in `folder` to `take`. If that returns false, the pack will not be deleted.
    fn take(
        remote: &Remote,
        folder: &str,
        mut take: impl FnMut(&Pack) -> Result<bool>,
    ) -> Result<Self> {
        remote.identity()?;
        let mut log = Log::new(remote, folder);
        let notices = log.news()?;
        let announced = notices.iter().filter(|notice| !notice.is_damage);
        let mut names: Vec<_> = announced.map(|notice| notice.pack.clone()).collect();
        names.extend(log.stored_packs()?);
        let mut unique = HashSet::new();
        names.retain(|name| unique.insert(name.clone()));
        let mut snapshot = Self {
            log,
            notices,
            read: unique,
            items: 0,
            has_damage: false,
        };
        for names in names.chunks(PARALLEL_REQUESTS) {
            for (name, fetched) in names
                .iter()
                .zip(in_parallel(names, |name| snapshot.log.fetch(name))?)
            {
                match fetched {
                    Fetched::Whole(pack) if take(&pack)? => snapshot.items += pack.len(),
                    Fetched::Whole(_) => drop(snapshot.read.remove(name)),
                    Fetched::Gone => {}
                    Fetched::Damaged => {
                        snapshot.has_damage = true;
                        snapshot.log.report_damage(name);
                    }
                }
            }
        }
        Ok(snapshot)
    }

    fn replace(
        mut self,
        remote: &Remote,
        items: impl ExactSizeIterator<Item = Result<Vec<u8>>>,
    ) -> Result<Compacted> {
        // Every machine reads the replacement, so one that gains nothing is not written.
        if items.len() == 0 || self.read.len() == 1 && items.len() == self.items && !self.has_damage
        {
            return Ok(Compacted::default());
        }
        let mut items = items.peekable();
        let mut pack = Pack::new();
        let mut packs_written = 0;
        while let Some(item) = items.next() {
            pack.push(&item?);
            if pack.is_full() || items.peek().is_none() {
                self.log
                    .publish(&std::mem::replace(&mut pack, Pack::new()))?;
                packs_written += 1;
            }
        }
        // Damage notices are kept, so that a machine that is offline now can still resend the lost items.
        let replaced = self
            .notices
            .iter()
            .filter(|notice| !notice.is_damage && self.read.contains(&notice.pack));
        remote.delete_all(self.read.iter().map(|name| self.log.pack_key(name)))?;
        remote.delete_all(replaced.map(|notice| self.log.notice_key(notice)))?;
        Ok(Compacted {
            packs_removed: self.read.len(),
            packs_written,
        })
    }
}

/// A local copy of the corpus that machines share for a target, from which the caller chooses what to keep.
pub struct Compaction {
    remote: Remote,
    snapshot: Snapshot,
    copy: tempfile::TempDir,
}

fn scratch() -> Result<tempfile::TempDir> {
    tempfile::Builder::new()
        .prefix("cgfuzz-sync-")
        .tempdir()
        .to("create a folder in", std::env::temp_dir())
}

impl Compaction {
    pub fn begin(remote: &Remote, target: &str) -> Result<Self> {
        let copy = scratch()?;
        let snapshot = Snapshot::take(remote, &corpus::folder_of(target), |pack| {
            for input in pack.items() {
                corpus::write_input(copy.path(), input)?;
            }
            Ok(true)
        })?;
        Ok(Self {
            remote: remote.clone(),
            snapshot,
            copy,
        })
    }

    /// The folder that holds the copy.
    pub fn inputs(&self) -> &Path {
        self.copy.path()
    }

    /// Replaces the shared corpus with `kept`. Inputs that were uploaded since `begin` stay too.
    pub fn finish(self, kept: &[PathBuf]) -> Result<Compacted> {
        let read = |path: &PathBuf| files::read_limited(path, MAX_ITEM_BYTES);
        self.snapshot.replace(&self.remote, kept.iter().map(read))
    }
}

impl Remote {
    /// Merges the remote's records into one for each finding, and deletes the status objects of old runs.
    pub fn compact_findings(&self) -> Result<Compacted> {
        let folder = scratch()?;
        let store = Store::create(folder.path())?;
        let mut merger = store.merger(None)?;
        let snapshot = Snapshot::take(self, findings::FOLDER, |pack| {
            let merge = |is_whole, item| {
                Ok(findings::merge(self, &mut merger, item)?.is_some() && is_whole)
            };
            pack.items().into_iter().try_fold(true, merge)
        })?;
        let listing = store.list()?;
        listing.damaged.into_iter().next().map_or(Ok(()), Err)?;
        let encode = |record| findings::encode(&store, record);
        let compacted = snapshot.replace(self, listing.records.iter().map(encode))?;
        self.forget_old_runs()?;
        Ok(compacted)
    }
}
