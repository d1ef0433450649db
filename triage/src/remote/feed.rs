//! Reads the new packs of one folder of a remote in order, and sends this machine's own.

use std::collections::{HashSet, VecDeque};
use std::path::Path;

use cgfuzz_base::error::Result;

use super::ledger::{Ledger, Mark, PackMarks};
use super::log::{Fetched, Log, Notice};
use super::pack::Pack;
use super::{PARALLEL_REQUESTS, Remote, in_parallel};

/// A machine that finds this many new packs in one sync puts off sending its own. However many machines there
/// are, they therefore write about this many packs in each sync interval.
const CROWDED_PACKS: usize = 32;

pub(super) struct Feed {
    pub ledger: Ledger,
    remote: Remote,
    folder: String,
    log: Log,
    /// The identity of the remote when it was first polled. If that changes, the fields below start anew.
    remote_identity: Option<String>,
    /// The names of the packs that are already read, are queued in `unread`, or were sent by this machine.
    handled: HashSet<String>,
    unread: VecDeque<String>,
    /// The contents of the first few packs of `unread`.
    fetched: VecDeque<Fetched>,
    /// A compaction deleted a pack before it was read, so its replacement is to be looked for.
    has_missed_some: bool,
    /// How many packs the last poll found.
    new_packs: usize,
}

impl Feed {
    /// `folder` is the folder on the remote, and `local` the one on this machine that holds the ledger.
    pub fn new(remote: &Remote, folder: &str, local: &Path) -> Self {
        Self {
            ledger: Ledger::open(local, &format!("{}/{folder}", remote.url())),
            remote: remote.clone(),
            folder: folder.to_owned(),
            log: Log::new(remote, folder),
            remote_identity: None,
            handled: HashSet::new(),
            unread: VecDeque::new(),
            fetched: VecDeque::new(),
            has_missed_some: false,
            new_packs: 0,
        }
    }

    /// Queues the newly announced packs. `here` gives the hashes of what this machine has. It is called only
    /// on the first poll, and again if the remote was recreated.
    pub fn poll(&mut self, here: impl FnOnce(&Ledger) -> Result<HashSet<Mark>>) -> Result<()> {
        let identity = self.remote.identity()?;
        if self.remote_identity.as_ref() == Some(&identity) {
            let news = self.log.news()?;
            self.new_packs = self.enqueue(news);
            return Ok(());
        }
        self.log = Log::new(&self.remote, &self.folder);
        self.remote_identity = None;
        (self.unread, self.fetched) = Default::default();
        let here = here(&self.ledger)?;
        let news = self.log.news()?;
        news.iter()
            .filter(|notice| notice.is_damage)
            .for_each(|notice| self.ledger.forget(&notice.pack));
        let announced = news.iter().map(|notice| notice.pack.as_str()).collect();
        self.handled = self.ledger.reconcile(&identity, &announced, &here);
        self.new_packs = self.enqueue(news);
        self.remote_identity = Some(identity);
        Ok(())
    }

    fn enqueue(&mut self, news: Vec<Notice>) -> usize {
        let before = self.unread.len();
        for Notice {
            pack, is_damage, ..
        } in news
        {
            if is_damage {
                self.ledger.forget(&pack);
            } else if self.handled.insert(pack.clone()) {
                self.unread.push_back(pack);
            }
        }
        self.unread.len() - before
    }

    pub fn is_crowded(&self) -> bool {
        self.new_packs >= CROWDED_PACKS
    }

    /// Hands the next pack to `take`, or returns false. After an error the same pack comes again.
    pub fn read(&mut self, take: impl FnOnce(&Ledger, &Pack) -> Result<PackMarks>) -> Result<bool> {
        if self.unread.is_empty() && std::mem::take(&mut self.has_missed_some) {
            let news = self.log.news()?;
            self.enqueue(news);
        }
        if self.fetched.is_empty() {
            let names: Vec<_> = self.unread.iter().take(PARALLEL_REQUESTS).collect();
            self.fetched = in_parallel(&names, |name| self.log.fetch(name))?.into();
        }
        let (Some(name), Some(fetched)) = (self.unread.front(), self.fetched.front()) else {
            return Ok(false);
        };
        match fetched {
            Fetched::Whole(pack) => {
                let pack_marks = take(&self.ledger, pack)?;
                self.ledger.add(name.clone(), pack_marks);
            }
            Fetched::Gone => self.has_missed_some = true,
            Fetched::Damaged => {
                self.ledger.forget(name);
                self.log.report_damage(name);
            }
        }
        self.unread.pop_front();
        self.fetched.pop_front();
        Ok(true)
    }

    /// Sends the draft if it holds anything, and leaves it empty. Returns how many items went.
    pub fn send(&mut self, draft: &mut Draft) -> Result<usize> {
        let Draft { pack, pack_marks } = std::mem::replace(draft, Draft::new());
        if pack.len() > 0 {
            let name = self.log.publish(&pack)?;
            self.handled.insert(name.clone());
            self.ledger.add(name, pack_marks);
        }
        Ok(pack.len())
    }
}

/// A pack that is being filled, and the hashes to enter in the ledger once it is sent.
pub(super) struct Draft {
    pub pack: Pack,
    pub pack_marks: PackMarks,
}

impl Draft {
    pub fn new() -> Self {
        Self {
            pack: Pack::new(),
            pack_marks: PackMarks::default(),
        }
    }
}
