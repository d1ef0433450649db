//! Finds out how a `main` wants its input, by trying stdin, a file and an argument.

use std::collections::HashSet;
use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher};

use rustix::fs::inotify::{self, CreateFlags, WatchFlags};

use super::{Delivery, Kind, Target};
use crate::error::Result;
use crate::session::{Limits, Purpose, Request, Session};

const PROBES: [&[u8]; 4] =
    [b"a", b"0 12,34;-5.6e7\n", b"{\"key\": [true, \"%41+\"]} <a href='/'>\\n</a>", b"\x89\xff\x01"];
const SEEDS_TRIED: usize = 4;

impl Target {
    /// Settles the delivery of a `main` for which none was given. Returns false if the program
    /// reacted to none, which leaves it on stdin.
    pub fn detect_delivery(&mut self, limits: &Limits, seeds: &[&[u8]]) -> Result<bool> {
        if self.is_harness || self.spec.input.is_some() {
            return Ok(true);
        }
        let probes: Vec<_> = PROBES.into_iter().chain(seeds.iter().copied().take(SEEDS_TRIED)).collect();
        // AFL's fork server has its arguments before there is an input.
        let argument = (self.kind != Kind::Afl).then_some(Delivery::Arg);
        for delivery in [Delivery::Stdin, Delivery::File].into_iter().chain(argument) {
            self.spec.input = Some(delivery);
            if reacts(&mut Session::start(self, limits.clone(), Purpose::Search)?, &probes)? {
                return Ok(true);
            }
        }
        self.spec.input = Some(Delivery::Stdin);
        Ok(false)
    }
}

fn reacts(session: &mut Session, probes: &[&[u8]]) -> Result<bool> {
    let file_reads = inotify::init(CreateFlags::CLOEXEC | CreateFlags::NONBLOCK).ok();
    let baseline = observe(session, probes[0])?;
    if let Some(watcher) = &file_reads {
        // There is no file to watch unless the input goes in one.
        let _ =
            inotify::add_watch(watcher, session.input_file(), WatchFlags::ACCESS | WatchFlags::CLOSE_NOWRITE);
    }
    let again = observe(session, probes[0])?;
    let read_file = file_reads.is_some_and(|watcher| rustix::io::read(watcher, &mut [0; 256]).is_ok());
    if session.read_stdin() || read_file {
        return Ok(true);
    }
    let mut differing = HashSet::new();
    for probe in &probes[1..] {
        let seen = observe(session, probe)?;
        differing.extend((0..seen.len()).filter(|&sign| seen[sign] != baseline[sign]));
    }
    // A sign that changes by itself, with the clock for one, says nothing.
    Ok(differing.into_iter().any(|sign| again[sign] == baseline[sign]))
}

/// Hashes of each sign that a run gives: its end, its coverage, its comparisons and its output.
fn observe(session: &mut Session, input: &[u8]) -> Result<[u64; 4]> {
    let stop = session.run_one(input, &Request { log_comparisons: true, ..Request::traced() })?;
    let hasher = BuildHasherDefault::<DefaultHasher>::default();
    Ok([
        hasher.hash_one((stop.failure.map(|failure| failure.fate), session.exit_status())),
        hasher.hash_one(session.trace().collect::<Vec<_>>()),
        hasher.hash_one(session.comparisons()),
        hasher.hash_one(session.output()),
    ])
}
