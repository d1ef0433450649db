//! One machine's place in one log: the packs that it has yet to read, and the one that it is filling.

use std::collections::{HashSet, VecDeque};
use std::path::Path;

use cgfuzz_base::error::Result;

use super::ledger::{Entry, Ledger, Mark};
use super::log::{Fetched, Log, Notice};
use super::pack::Pack;
use super::{PARALLEL_REQUESTS, Remote, in_parallel};

/// A machine that has seen this many packs since its last round keeps its own for a later one. So a
/// fleet of any size writes about this many in a round, and reads in proportion to its size.
const CROWD: usize = 32;

pub(super) struct Feed {
    pub ledger: Ledger,
    remote: Remote,
    folder: String,
    log: Log,
    /// The identity of the remote that the rest describes.
    joined: Option<String>,
    /// Packs that are read, queued or our own.
    handled: HashSet<String>,
    unread: VecDeque<String>,
    /// The first of `unread`.
    fetched: VecDeque<Fetched>,
    has_missed_some: bool,
    arrivals: usize,
}

impl Feed {
    /// `local` is the folder for the ledger.
    pub fn new(remote: &Remote, folder: &str, local: &Path) -> Self {
        Self {
            ledger: Ledger::open(local, &format!("{}/{folder}", remote.url())),
            remote: remote.clone(),
            folder: folder.to_owned(),
            log: Log::new(remote, folder),
            joined: None,
            handled: HashSet::new(),
            unread: VecDeque::new(),
            fetched: VecDeque::new(),
            has_missed_some: false,
            arrivals: 0,
        }
    }

    /// Learns of new packs. `here` gives the marks of what this machine has, and is asked only at first.
    pub fn poll(&mut self, here: impl FnOnce(&Ledger) -> Result<HashSet<Mark>>) -> Result<()> {
        let identity = self.remote.identity()?;
        if self.joined.as_ref() == Some(&identity) {
            let news = self.log.news()?;
            self.arrivals = self.enqueue(news);
            return Ok(());
        }
        (self.log, self.joined) = (Log::new(&self.remote, &self.folder), None);
        (self.unread, self.fetched) = Default::default();
        let (here, news) = (here(&self.ledger)?, self.log.news()?);
        news.iter()
            .filter(|notice| notice.is_damage)
            .for_each(|notice| self.ledger.forget(&notice.pack));
        let announced = news.iter().map(|notice| notice.pack.as_str()).collect();
        self.handled = self.ledger.reconcile(&identity, &announced, &here);
        self.arrivals = self.enqueue(news);
        self.joined = Some(identity);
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
        self.arrivals >= CROWD
    }

    /// Hands the next pack to `take`, or returns false. After an error the same pack comes again.
    pub fn read(&mut self, take: impl FnOnce(&Ledger, &Pack) -> Result<Entry>) -> Result<bool> {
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
                let entry = take(&self.ledger, pack)?;
                self.ledger.add(name.clone(), entry);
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
        let Draft { pack, entry } = std::mem::replace(draft, Draft::new());
        if pack.len() > 0 {
            let name = self.log.publish(&pack)?;
            self.handled.insert(name.clone());
            self.ledger.add(name, entry);
        }
        Ok(pack.len())
    }
}

/// A pack that is being filled, and what the ledger will say of it.
pub(super) struct Draft {
    pub pack: Pack,
    pub entry: Entry,
}

impl Draft {
    pub fn new() -> Self {
        Self {
            pack: Pack::new(),
            entry: Entry::default(),
        }
    }
}
