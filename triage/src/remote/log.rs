//! The packs in one folder of a remote, and the log of numbered notices that announces them to readers.
//!
//! A writer numbers its notice one past the highest that it has seen, so several may share a number. A reader
//! lists from `LOOK_BACK` numbers before the highest that it has seen, which takes one request however long
//! the log is. Readers could miss a slow writer's notice, so the writer lists once more after writing, and
//! announces again if the log has moved on by half of `LOOK_BACK`.

use std::collections::BTreeSet;

use cgfuzz_base::error::Result;

use super::Remote;
use super::pack::{self, MAX_PACK_BYTES, Pack};

const LOOK_BACK: u64 = 16;
const DIGITS: usize = 12;
const ATTEMPTS: usize = 8;

#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Notice {
    number: u64,
    pub pack: String,
    /// It says that the pack is damaged, and so asks whoever has its items to send them again.
    pub is_damage: bool,
}

impl Notice {
    fn parse(name: &str) -> Option<Self> {
        let (number, rest) = name.split_once('-')?;
        let pack = rest.strip_suffix("-damaged").unwrap_or(rest);
        let is_number = number.len() == DIGITS && number.bytes().all(|byte| byte.is_ascii_digit());
        let number = number
            .parse()
            .ok()
            .filter(|_| is_number && pack::is_name(pack))?;
        Some(Self {
            number,
            pack: pack.to_owned(),
            is_damage: pack != rest,
        })
    }

    fn name(&self) -> String {
        let suffix = if self.is_damage { "-damaged" } else { "" };
        format!("{:0DIGITS$}-{}{suffix}", self.number, self.pack)
    }
}

pub(super) enum Fetched {
    Whole(Pack),
    /// A compaction has deleted the pack, after announcing the packs that replace it.
    Gone,
    Damaged,
}

pub(super) struct Log {
    remote: Remote,
    folder: String,
    /// The highest number that has been seen.
    head: u64,
    /// The notices of the last listing, which the next one may show again.
    recent: BTreeSet<Notice>,
    /// The notices that `news` has not returned yet.
    fresh: Vec<Notice>,
    known_damage: BTreeSet<String>,
}

impl Log {
    pub fn new(remote: &Remote, folder: &str) -> Self {
        Self {
            remote: remote.clone(),
            folder: folder.to_owned(),
            head: 0,
            recent: BTreeSet::new(),
            fresh: Vec::new(),
            known_damage: BTreeSet::new(),
        }
    }

    pub fn pack_key(&self, name: &str) -> String {
        format!("{}/packs/{name}", self.folder)
    }

    pub fn notice_key(&self, notice: &Notice) -> String {
        format!("{}/log/{}", self.folder, notice.name())
    }

    /// The notices that no earlier call returned, oldest first.
    pub fn news(&mut self) -> Result<Vec<Notice>> {
        self.look()?;
        Ok(std::mem::take(&mut self.fresh))
    }

    fn look(&mut self) -> Result<()> {
        let first = self.head.checked_sub(LOOK_BACK);
        let after = first.map_or(String::new(), |first| format!("{first:0DIGITS$}"));
        let listed = self.remote.list(&format!("{}/log", self.folder), &after)?;
        let notices: BTreeSet<_> = listed
            .iter()
            .filter_map(|object| Notice::parse(&object.name))
            .collect();
        let head = notices.last().map_or(0, |last| last.number);
        // A compaction always leaves a later notice than those that it deletes.
        if head < std::mem::replace(&mut self.head, head) {
            self.head = 0;
            return Err(self
                .remote
                .failure(format!("objects were deleted from {}", self.folder)));
        }
        self.fresh.extend(notices.difference(&self.recent).cloned());
        for notice in notices.iter().filter(|notice| notice.is_damage) {
            self.known_damage.insert(notice.pack.clone());
        }
        self.recent = notices;
        Ok(())
    }

    /// Uploads and announces a pack. Returns its name once every reader is sure to learn of it.
    pub fn publish(&mut self, pack: &Pack) -> Result<String> {
        let name = pack::name_of(pack.bytes());
        self.remote.put(&self.pack_key(&name), pack.bytes())?;
        self.announce(&name, false)?;
        Ok(name)
    }

    fn announce(&mut self, pack: &str, is_damage: bool) -> Result<()> {
        for _ in 0..ATTEMPTS {
            let notice = Notice {
                number: self.head + 1,
                pack: pack.to_owned(),
                is_damage,
            };
            if Notice::parse(&notice.name()).is_none() {
                return Err(self.remote.failure(format!(
                    "{}/log has run out of numbers; delete its last object",
                    self.folder
                )));
            }
            self.remote.put(&self.notice_key(&notice), &[])?;
            self.look()?;
            if self.head < notice.number + LOOK_BACK / 2 {
                return Ok(());
            }
        }
        Err(self
            .remote
            .failure("other machines write faster than this one can follow; raise --sync-interval"))
    }

    /// Downloads a pack. It tries twice before calling one damaged, since the transfer may be at fault.
    pub fn fetch(&self, name: &str) -> Result<Fetched> {
        for _ in 0..2 {
            let Some(bytes) = self.remote.get(&self.pack_key(name), MAX_PACK_BYTES)? else {
                return Ok(Fetched::Gone);
            };
            if let Some(pack) = Pack::check(name, bytes) {
                return Ok(Fetched::Whole(pack));
            }
        }
        Ok(Fetched::Damaged)
    }

    pub fn report_damage(&mut self, name: &str) {
        let url = self.remote.url();
        let key = self.pack_key(name);
        self.remote.warn(format!(
            "{url}/{key} is damaged and is passed over; machines that have its contents will send them again"
        ));
        if !self.known_damage.contains(name) {
            let _ = self.announce(name, true); // a reader may have no right to write
        }
    }

    /// The packs that exist, announced or not.
    pub fn stored_packs(&self) -> Result<Vec<String>> {
        let listed = self.remote.list(&format!("{}/packs", self.folder), "")?;
        let names = listed.into_iter().map(|object| object.name);
        Ok(names.filter(|name| pack::is_name(name)).collect())
    }
}
