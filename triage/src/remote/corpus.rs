//! Syncs a local corpus folder with the common corpus, which all machines share through the remote.
//!
//! An input is sent if the folder holds it and the ledger (the local list of what the remote has) does not.
//! So the finds of a run that was killed, or could not reach the remote, go out with the next run.

use std::collections::{HashMap, HashSet};
use std::path::{Path, PathBuf};

use cgfuzz_base::error::{Context, Result};
use cgfuzz_base::files::{self, Durability};

use super::feed::{Draft, Feed};
use super::ledger::{Ledger, Mark, PackMarks, mark_of};
use super::pack::{MAX_ITEM_BYTES, Pack};
use super::{Arrivals, Remote};

pub(super) fn folder_of(target: &str) -> String {
    format!("corpus/{target}")
}

pub(super) fn write_input(folder: &Path, input: &[u8]) -> Result<()> {
    let path = folder.join(files::content_name(input));
    files::write(&path, input, Durability::Written)
}

struct Folder {
    path: PathBuf,
    /// The content hashes of the files that have been read, so that none is read twice.
    marks: HashMap<PathBuf, Mark>,
}

impl Folder {
    fn scan(&mut self, ledger: &Ledger) -> Result<HashMap<Mark, PathBuf>> {
        let mut found = HashMap::new();
        for path in files::walk(&self.path)? {
            let named = path
                .file_name()
                .and_then(|name| Mark::from_str_radix(name.to_str()?, 16).ok());
            let mark = named
                .filter(|&mark| ledger.has(mark))
                .or_else(|| self.marks.get(&path).copied());
            // The search removes a file when it finds a smaller input for the same coverage.
            let Some(mark) = mark.or_else(|| Some(mark_of(&files::read_input(&path).ok()?))) else {
                continue;
            };
            if !ledger.has(mark) || named != Some(mark) {
                self.marks.insert(path.clone(), mark);
            }
            found.insert(mark, path);
        }
        Ok(found)
    }
}

pub struct CommonCorpus {
    remote: Remote,
    feed: Feed,
    folder: Folder,
    /// The inputs that are in the folder or have been handed to the search.
    seen: HashSet<Mark>,
}

impl CommonCorpus {
    pub fn new(remote: &Remote, target: &str, folder: &Path) -> Result<Self> {
        std::fs::create_dir_all(folder).to("create the corpus folder", folder)?;
        Ok(Self {
            remote: remote.clone(),
            feed: Feed::new(remote, &folder_of(target), folder),
            folder: Folder {
                path: folder.to_owned(),
                marks: HashMap::new(),
            },
            seen: HashSet::new(),
        })
    }

    fn poll(&mut self) -> Result<()> {
        self.feed.poll(|ledger| {
            let here: HashSet<_> = self.folder.scan(ledger)?.into_keys().collect();
            self.seen.extend(&here);
            Ok(here)
        })
    }

    /// Reads packs while `goes_on`, and gives `take` each input that is not here.
    fn receive(
        &mut self,
        goes_on: impl Fn() -> bool,
        mut take: impl FnMut(&[u8], &mut PackMarks) -> Result<()>,
    ) -> Result<()> {
        self.poll()?;
        let mut take_pack = |_: &Ledger, pack: &Pack| {
            let mut pack_marks = PackMarks::default();
            for input in pack.items() {
                let mark = mark_of(input);
                pack_marks.items.push(mark);
                if !self.seen.contains(&mark) {
                    take(input, &mut pack_marks)?;
                    self.seen.insert(mark);
                    self.remote.count(|traffic| traffic.inputs_received += 1);
                }
            }
            Ok(pack_marks)
        };
        while goes_on() && self.feed.read(&mut take_pack)? {}
        Ok(())
    }

    /// Writes every input that the folder lacks into it.
    pub fn download(&mut self) -> Result<()> {
        let folder = self.folder.path.clone();
        self.receive(|| true, |input, _| write_input(&folder, input))
    }

    /// Notes in the ledger which inputs the remote has, without saving them.
    pub fn survey(&mut self) -> Result<()> {
        self.receive(|| true, |_, _| Ok(()))
    }

    /// Hands inputs to a search, which stores those that are new to its build.
    pub(super) fn offer(&mut self, arrivals: &Arrivals, max_size: usize) -> Result<()> {
        self.receive(
            || arrivals.wait_for_room(),
            |input, pack_marks| {
                // The search stores only the first `max_size` bytes. They must not be sent back as new.
                if input.len() > max_size {
                    pack_marks.details.push(mark_of(&input[..max_size]));
                }
                arrivals.push(input);
                Ok(())
            },
        )
    }

    pub(super) fn is_crowded(&self) -> bool {
        self.feed.is_crowded()
    }

    pub fn unsent(&mut self) -> Result<Vec<PathBuf>> {
        let found = self.folder.scan(&self.feed.ledger)?.into_iter();
        Ok(found
            .filter(|(mark, _)| !self.feed.ledger.has(*mark))
            .map(|(_, path)| path)
            .collect())
    }

    /// Uploads the inputs that the remote lacks. Receive first, so that the ledger is up to date.
    pub fn send(&mut self) -> Result<()> {
        let mut paths = self.unsent()?.into_iter().peekable();
        let mut draft = Draft::new();
        while let Some(path) = paths.next() {
            match files::read_limited(&path, MAX_ITEM_BYTES) {
                Ok(input) if cgfuzz_base::secrets::known().is_in_input(&input) => {
                    self.remote.warn(format!(
                        "{} holds a secret, so it is not shared",
                        path.display()
                    ));
                }
                Ok(input) => {
                    draft.pack.push(&input);
                    draft.pack_marks.items.push(mark_of(&input));
                    self.seen.insert(mark_of(&input));
                    self.folder.marks.remove(&path);
                }
                Err(error) if path.exists() => {
                    self.remote.warn(format!("an input is not shared: {error}"));
                }
                Err(_) => {}
            }
            if draft.pack.is_full() || paths.peek().is_none() {
                let sent = self.feed.send(&mut draft)?;
                self.remote.count(|traffic| traffic.inputs_sent += sent);
            }
        }
        Ok(())
    }
}
