//! `-reload`: searches that share a corpus folder, as those of `-jobs` do, take in each other's files.

use std::collections::HashSet;
use std::ffi::OsString;
use std::fs;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use cgfuzz_base::files::{self, PARTIAL};
use cgfuzz_base::locking::lock;
use cgfuzz_triage::remote::Arrivals;

use super::sha1_name;

/// Listing a large folder is slow, so the gap after it is at least this many times as long.
const GAP_FACTOR: u32 = 200;

pub struct Reloader {
    folder: PathBuf,
    interval: Duration,
    due: Instant,
    /// The names of the files that this search has read or written.
    known: Arc<Mutex<HashSet<OsString>>>,
    pub arrivals: Arrivals,
}

fn names_in(folder: &Path) -> impl Iterator<Item = OsString> {
    let entries = fs::read_dir(folder).into_iter().flatten().flatten();
    entries
        .filter(|entry| entry.file_type().is_ok_and(|kind| kind.is_file()))
        .map(|entry| entry.file_name())
        .filter(|name| !name.as_encoded_bytes().starts_with(PARTIAL.as_bytes()))
}

impl Reloader {
    /// To be made before the folder is first read, so that no file is missed.
    pub fn new(folder: &Path, interval: Duration) -> Self {
        Self {
            folder: folder.to_owned(),
            interval,
            due: Instant::now() + interval,
            known: Arc::new(Mutex::new(names_in(folder).collect())),
            arrivals: Arrivals::local(),
        }
    }

    /// Names the files that the search writes, and notes that they are its own.
    pub fn namer(&self) -> impl Fn(&[u8]) -> String + use<> {
        let known = Arc::clone(&self.known);
        move |input| {
            let name = sha1_name(input);
            lock(&known).insert(name.clone().into());
            name
        }
    }

    pub fn tick(&mut self) {
        let started = Instant::now();
        if started < self.due {
            return;
        }
        for name in names_in(&self.folder).take_while(|_| self.arrivals.wait_for_room()) {
            let path = self.folder.join(&name);
            // Another search may have replaced the file by a smaller one since it was listed.
            let is_new = lock(&self.known).insert(name);
            if is_new && let Ok(input) = files::read_input(&path) {
                self.arrivals.push(&input);
            }
        }
        self.due = started + self.interval.max(started.elapsed() * GAP_FACTOR);
    }
}
