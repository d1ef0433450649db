//! Records all that can be observed of one run, to tell whether a program reacts to its input.

use std::collections::HashSet;
use std::time::{Duration, Instant};

use cgfuzz_base::error::Result;
use cgfuzz_base::hashing::hash;
use rustix::fs::inotify::{self, CreateFlags, WatchFlags};

use super::{Fate, Leaks, RunRequest, Session};

const LONGEST_COMPLAINT: usize = 200;
/// Chance alone gives one of two inputs an edge in all of this many runs, and the other in none, once in 4 billion times.
const TELLING_RUNS: usize = 16;
/// Inputs of several kinds, of which a program is likely to treat some differently.
pub(super) const PROBES: [&[u8]; 4] = [
    b"a",
    b"0 12,34;-5.6e7\n",
    b"{\"key\": [true, \"%41+\"]} <a href='/'>\\n</a>",
    b"\x89\xff\x01",
];

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum InputEnd {
    /// It ran to its end. The exit status of a harness is 0.
    Finished(i32),
    /// The harness returned -1.
    Rejected,
    Failed,
}

/// `trace`, `comparisons` and `output` are hashes. Each is `None` if it differed between two runs
/// of the same input, as output with a time stamp does.
#[derive(Debug, Clone)]
pub struct Observation {
    pub size: usize,
    pub ending: InputEnd,
    pub trace: Option<u64>,
    /// The number of edges that the input reached.
    pub reached: usize,
    pub comparisons: Option<u64>,
    pub output: Option<u64>,
    /// A `main` was seen to read its standard input or its input file.
    pub has_read: bool,
    /// The first line that the target wrote to stderr.
    pub complaint: String,
}

impl Session {
    /// Runs the input twice, each time in a process that has run no other.
    pub fn observe(&mut self, input: &[u8], timeout: Duration) -> Result<Observation> {
        let started = Instant::now();
        let first = self.observe_once(input, timeout)?;
        // A hang is not waited for twice.
        if first.ending == InputEnd::Failed && started.elapsed() >= timeout {
            return Ok(Observation {
                trace: None,
                comparisons: None,
                output: None,
                ..first
            });
        }
        // The first run has created the input file, if there is one, so the second can watch for reads.
        let watcher = inotify::init(CreateFlags::CLOEXEC | CreateFlags::NONBLOCK)
            .ok()
            .filter(|watcher| {
                inotify::add_watch(
                    watcher,
                    self.input_file(),
                    WatchFlags::ACCESS | WatchFlags::CLOSE_NOWRITE,
                )
                .is_ok()
            });
        let again = self.observe_once(input, timeout)?;
        let read_file =
            watcher.is_some_and(|watcher| rustix::io::read(watcher, &mut [0; 256]).is_ok());
        let stable = |one: Option<u64>, other: Option<u64>| one.filter(|_| one == other);
        Ok(Observation {
            trace: stable(first.trace, again.trace),
            comparisons: stable(first.comparisons, again.comparisons),
            output: stable(first.output, again.output),
            has_read: again.has_read || read_file,
            ..first
        })
    }

    /// Whether one of the inputs has an edge or a comparison in each of its runs that the other has in none. This
    /// also holds up for a program whose runs of one input are never quite alike.
    pub fn tells_apart(&mut self, inputs: [&[u8]; 2], timeout: Duration) -> Result<bool> {
        let mut own = [HashSet::new(), HashSet::new()];
        for round in 0..TELLING_RUNS {
            // The inputs take turns, so that what changes with the time belongs to neither.
            let Some(first) = self.signs(inputs[0], timeout)? else {
                return Ok(false);
            };
            let Some(second) = self.signs(inputs[1], timeout)? else {
                return Ok(false);
            };
            for (own, only_here) in own.iter_mut().zip([&first - &second, &second - &first]) {
                *own = if round == 0 {
                    only_here
                } else {
                    &*own & &only_here
                };
            }
            if own.iter().all(HashSet::is_empty) {
                return Ok(false);
            }
        }
        Ok(true)
    }

    /// A hash for each edge and each comparison of one run, unless it fails.
    fn signs(&mut self, input: &[u8], timeout: Duration) -> Result<Option<HashSet<u64>>> {
        let run = self.observe_once(input, timeout)?;
        let has_signs = run.trace.is_some() && run.ending != InputEnd::Failed;
        Ok(has_signs.then(|| {
            let comparisons = self.comparisons().into_iter().map(hash);
            self.trace().map(hash).chain(comparisons).collect()
        }))
    }

    fn observe_once(&mut self, input: &[u8], timeout: Duration) -> Result<Observation> {
        self.use_fresh_process();
        let request = RunRequest {
            log_comparisons: true,
            leaks: Leaks::Never,
            timeout: Some(timeout),
            ..RunRequest::traced()
        };
        let stop = self.run_one(input, &request)?;
        let is_main = !self.target.is_harness();
        let ending = match stop.failure.as_ref().map(|failure| failure.fate) {
            None | Some(Fate::Survived) if stop.is_rejected => InputEnd::Rejected,
            None | Some(Fate::Survived) if is_main => {
                InputEnd::Finished(libc::WEXITSTATUS(self.exit_status()))
            }
            None | Some(Fate::Survived) => InputEnd::Finished(0),
            Some(_) => InputEnd::Failed,
        };
        let trace: Vec<_> = if stop.is_traced {
            self.trace().collect()
        } else {
            Vec::new()
        };
        let output = self.output();
        let line = output
            .lines()
            .map(str::trim)
            .find(|line| !line.is_empty())
            .unwrap_or_default();
        Ok(Observation {
            size: input.len(),
            ending,
            trace: stop.is_traced.then(|| hash(&trace)),
            reached: trace.len(),
            comparisons: Some(hash(self.comparisons())),
            has_read: is_main && self.read_stdin() || self.has_read_message(),
            complaint: line[..line.floor_char_boundary(LONGEST_COMPLAINT)].to_owned(),
            output: Some(hash(&output)),
        })
    }
}

/// Whether the program reads the probes, or does not treat them all alike.
pub(super) fn reacts(session: &mut Session, probes: &[&[u8]]) -> Result<bool> {
    let timeout = session.limits().timeout;
    let signs = |seen: &Observation| [seen.trace, seen.comparisons, seen.output];
    let baseline = session.observe(probes[0], timeout)?;
    if baseline.has_read {
        return Ok(true);
    }
    for probe in &probes[1..] {
        let seen = session.observe(probe, timeout)?;
        let differs = |(one, other): (Option<u64>, Option<u64>)| {
            one.zip(other).is_some_and(|(one, other)| one != other)
        };
        if seen.has_read
            || seen.ending != baseline.ending
            || signs(&seen).into_iter().zip(signs(&baseline)).any(differs)
        {
            return Ok(true);
        }
    }
    Ok(false)
}
