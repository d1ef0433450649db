//! What a remote is known to have, kept in a local file so that nothing is sent twice or sent back.
//!
//! The file is only a cache: without it, packs are read again. So a line that a kill cut short is
//! passed over, and a folder that cannot be written does no harm.

use std::collections::{BTreeMap, HashSet};
use std::fs::File;
use std::io::Write;
use std::path::{Path, PathBuf};

use cgfuzz_base::files::{self, Durability, content_name};
use serde::{Deserialize, Serialize};

const MAX_BYTES: usize = 1 << 30;
/// The name of a made-up pack, which keeps the marks of the packs that compactions have deleted.
const REPLACED: &str = "replaced";

/// A hash of one thing that a remote can have: an input, a finding's id, or a state of a finding.
pub(super) type Mark = u64;

pub(super) fn mark_of(bytes: &[u8]) -> Mark {
    Mark::from_str_radix(&content_name(bytes), 16).unwrap_or_default()
}

/// What one pack holds.
#[derive(Debug, Default, Serialize, Deserialize)]
pub(super) struct PackMarks {
    /// Its inputs or findings. While this machine has them all, the pack need not be read again.
    pub items: Vec<Mark>,
    /// Marks of other things that need not be sent because of this pack, such as a finding's status and hits.
    pub details: Vec<Mark>,
}

impl PackMarks {
    fn marks(&self) -> impl Iterator<Item = Mark> {
        self.items.iter().chain(&self.details).copied()
    }
}

pub(super) struct Ledger {
    path: PathBuf,
    /// The identity of the remote, which is the file's first line.
    identity: String,
    packs: BTreeMap<String, PackMarks>,
    marks: HashSet<Mark>,
}

fn line(value: &impl Serialize) -> Vec<u8> {
    [
        serde_json::to_vec(value).unwrap_or_default(),
        b"\n".to_vec(),
    ]
    .concat()
}

impl Ledger {
    /// The ledger in `folder` for the part of a remote that `url` names.
    pub fn open(folder: &Path, url: &str) -> Self {
        let path = folder.join(format!(".sync-{}", content_name(url.as_bytes())));
        let bytes = files::read_limited(&path, MAX_BYTES).unwrap_or_default();
        let mut lines = bytes.split(|&byte| byte == b'\n');
        let identity = lines
            .next()
            .and_then(|line| serde_json::from_slice(line).ok())
            .unwrap_or_default();
        let packs: BTreeMap<String, PackMarks> = lines
            .filter_map(|line| serde_json::from_slice::<(String, PackMarks)>(line).ok())
            .collect();
        Self {
            path,
            identity,
            marks: packs.values().flat_map(PackMarks::marks).collect(),
            packs,
        }
    }

    pub fn has(&self, mark: Mark) -> bool {
        self.marks.contains(&mark)
    }

    pub fn add(&mut self, pack: String, pack_marks: PackMarks) {
        let _ = File::options()
            .append(true)
            .open(&self.path)
            .and_then(|mut file| file.write_all(&line(&(&pack, &pack_marks))));
        self.marks.extend(pack_marks.marks());
        self.packs.insert(pack, pack_marks);
    }

    /// Forgets a damaged pack, so that the items that no other pack holds are sent again.
    pub fn forget(&mut self, pack: &str) {
        if self.packs.remove(pack).is_some() {
            self.save();
        }
    }

    /// Drops outdated entries, given the packs that the remote has `announced` and the marks of what is
    /// `here`. Returns the packs that need not be read, because this machine has all their items.
    pub fn reconcile(
        &mut self,
        identity: &str,
        announced: &HashSet<&str>,
        here: &HashSet<Mark>,
    ) -> HashSet<String> {
        if self.identity != identity {
            identity.clone_into(&mut self.identity);
            self.packs.clear();
        }
        let mut replaced = HashSet::new();
        self.packs.retain(|pack, pack_marks| {
            let is_live = announced.contains(pack.as_str());
            if !is_live {
                replaced.extend(pack_marks.marks().filter(|mark| here.contains(mark)));
            }
            is_live
        });
        let held = self
            .packs
            .iter()
            .filter(|(_, pack_marks)| pack_marks.items.iter().all(|mark| here.contains(mark)));
        let held = held.map(|(pack, _)| pack.clone()).collect();
        let mut marks = PackMarks::default();
        marks.details.extend(replaced);
        self.packs.insert(REPLACED.to_owned(), marks);
        self.save();
        held
    }

    fn save(&mut self) {
        self.marks = self.packs.values().flat_map(PackMarks::marks).collect();
        let lines =
            std::iter::once(line(&self.identity)).chain(self.packs.iter().map(|pack| line(&pack)));
        let bytes: Vec<u8> = lines.flatten().collect();
        let _ = files::write(&self.path, &bytes, Durability::Written);
    }
}
