//! Takes the search's failures in place of triage. The first one ends the search, unless `-ignore_*` names its kind.

use std::collections::{HashMap, HashSet};
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex};

use cgfuzz_base::error::Result;
use cgfuzz_base::locking::lock;
use cgfuzz_runner::session::{Purpose, RunRequest, Stop};
use cgfuzz_runner::{Failure, Session, Target};
use cgfuzz_triage::outside_signal;

use super::crash::{Crash, Ending};
use super::log;
use super::options::Options;
use crate::engine::FailureSink;

/// Past this many different reports, the earlier ones are forgotten, which bounds the memory.
const REMEMBERED: usize = 1 << 16;

/// How often each kind of failure has been ignored.
#[derive(Debug, Clone, Copy, Default)]
pub struct Ignored {
    pub ooms: u64,
    pub timeouts: u64,
    pub crashes: u64,
}

#[derive(Default)]
struct State {
    seen: HashSet<u64>,
    ignored: Ignored,
    /// The ignored failures that are new, and have yet to be printed.
    waiting: Vec<Crash>,
    fatal: Option<Crash>,
    /// Inputs that may be hangs, and that the search had no time to run to the limit.
    suspects: Vec<Vec<u8>>,
}

pub struct Failures {
    options: Arc<Options>,
    state: Mutex<State>,
    has_fatal: AtomicBool,
}

impl Failures {
    pub fn new(options: &Arc<Options>) -> Arc<Self> {
        Arc::new(Self {
            options: Arc::clone(options),
            state: Mutex::default(),
            has_fatal: AtomicBool::new(false),
        })
    }

    pub fn sink(self: &Arc<Self>) -> Box<dyn FailureSink> {
        Box::new(Sink {
            failures: Arc::clone(self),
            silenced: HashMap::new(),
        })
    }

    pub fn has_fatal(&self) -> bool {
        self.has_fatal.load(Ordering::Relaxed)
    }

    pub fn ignored(&self) -> Ignored {
        lock(&self.state).ignored
    }

    fn ignores(&self, ending: Ending) -> bool {
        let flag = match ending {
            Ending::Timeout => self.options.ignore_timeouts,
            Ending::OutOfMemory => self.options.ignore_ooms,
            _ => self.options.ignore_crashes,
        };
        self.options.fork != 0 && flag != 0
    }

    fn count(&self, ending: Ending) {
        let ignored = &mut lock(&self.state).ignored;
        *match ending {
            Ending::Timeout => &mut ignored.timeouts,
            Ending::OutOfMemory => &mut ignored.ooms,
            _ => &mut ignored.crashes,
        } += 1;
    }

    /// Returns whether it is one not seen before.
    fn add(&self, crash: Crash) -> bool {
        if !crash.is_survived(&self.options) {
            if !self.ignores(crash.ending) {
                lock(&self.state).fatal.get_or_insert(crash);
                self.has_fatal.store(true, Ordering::Relaxed);
                return true;
            }
            self.count(crash.ending);
        }
        let mut state = lock(&self.state);
        if state.seen.len() >= REMEMBERED {
            state.seen.clear();
        }
        let is_new = crash.keys().filter(|&key| state.seen.insert(key)).count() > 0;
        state.waiting.extend(is_new.then_some(crash));
        is_new
    }

    /// Prints the ignored failures that have come since the last call, and writes their inputs.
    pub fn print_ignored(&self) {
        let waiting = std::mem::take(&mut lock(&self.state).waiting);
        for crash in waiting {
            crash.print(&self.options);
            if !crash.is_survived(&self.options) {
                crash.write_artifact(&self.options);
            }
        }
    }

    /// Runs the possible hangs to the time limit. libFuzzer too finishes an input however late it is.
    pub fn run_suspects(self: &Arc<Self>, target: &Target) -> Result<()> {
        let suspects = std::mem::take(&mut lock(&self.state).suspects);
        if suspects.is_empty() || self.has_fatal() || self.ignores(Ending::Timeout) {
            return Ok(());
        }
        log("INFO: running the slowest inputs to their end, or to -timeout");
        let mut session = Session::start(target, self.options.limits(), Purpose::Strict)?;
        let mut sink = self.sink();
        for input in suspects.iter().take_while(|_| !self.has_fatal()) {
            let stop = session.run_one(input, &RunRequest::default())?;
            sink.record(&mut session, &stop)?;
        }
        Ok(())
    }

    pub fn take_fatal(&self) -> Option<Crash> {
        lock(&self.state).fatal.take()
    }
}

struct Sink {
    failures: Arc<Failures>,
    /// The ignored crashes that the target no longer prints, by their `Failure::key`.
    silenced: HashMap<u32, Ending>,
}

fn passes_alone(search: &Session, input: &[u8]) -> Result<bool> {
    let mut session = Session::start(search.target(), search.limits().clone(), Purpose::Strict)?;
    Ok(session
        .run_one(input, &RunRequest::default())?
        .failure
        .is_none())
}

impl FailureSink for Sink {
    fn record(&mut self, session: &mut Session, stop: &Stop) -> Result<bool> {
        let Some(failure) = &stop.failure else {
            return Ok(false);
        };
        let known = failure.key.and_then(|key| self.silenced.get(&key));
        if let Some(&ending) = known.filter(|_| failure.is_silenced) {
            self.failures.count(ending);
            return Ok(false);
        }
        let input = session.input(stop.index);
        if let Some(signal) = outside_signal(failure)
            && passes_alone(session, input)?
        {
            log(&format!(
                "WARNING: signal {signal} has ended the harness from outside; the search goes on"
            ));
            return Ok(false);
        }
        let Some(crash) = Crash::new(input, failure, session.target(), &self.failures.options)
        else {
            return Ok(false);
        };
        let has_room = self.silenced.len() < REMEMBERED;
        if let Some(key) = failure.key.filter(|_| has_room)
            && self.failures.ignores(crash.ending)
        {
            self.silenced.insert(key, crash.ending);
            session.silence(key);
        }
        Ok(self.failures.add(crash))
    }

    fn suspect(&self, _: &Failure, input: &[u8]) -> Result<()> {
        lock(&self.failures.state).suspects.push(input.to_vec());
        Ok(())
    }

    fn ends_search(&self) -> bool {
        self.failures.has_fatal()
    }
}
