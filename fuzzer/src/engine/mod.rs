//! The search: LibAFL fuzzers on threads, each with its own target process.
//!
//! ```text
//! scheduler -> stages -> a batch in shared memory -> the target
//!     ^                                                 |  only what needs attention
//!   corpus <- feedback <- observers <- executor <-------+
//!                                         +-> triage
//! ```

mod allowance;
mod bandit;
mod campaign;
mod checkers;
mod constants;
mod context;
mod executor;
mod feedback;
mod hangs;
mod lines;
mod mutators;
mod observer;
mod placement;
mod scheduler;
mod stages;
mod storage;
mod strict;
mod techniques;
mod types;
mod worker;

use std::sync::atomic::Ordering::Relaxed;
use std::sync::mpsc::{self, Receiver, RecvTimeoutError};
use std::sync::{Arc, OnceLock};
use std::thread::JoinHandle;
use std::time::{Duration, Instant};

use anyhow::{Result, anyhow};
use campaign::Campaign;
pub use campaign::StopReason;
use cgfuzz_base::{Cancel, threads};
use cgfuzz_runner::{Limits, Target};
use cgfuzz_triage::pipeline::Pipeline;
use cgfuzz_triage::remote::Arrivals;
use cgfuzz_triage::subject::Subject;
pub(crate) use observer::named;
pub use techniques::Technique;
pub use types::Dice;

use crate::corpus::CorpusFolder;
use crate::grammar::Grammar;
use crate::search::{Search, StopOptions, Summary};

/// After a stop, an input that is running gets its time limit to show what it is, up to this.
const LONGEST_GRACE: Duration = Duration::from_secs(2);
/// The strict runs of the last finds get this long.
const STRICT_GRACE: Duration = Duration::from_secs(10);

pub struct Plan {
    pub target: Target,
    pub limits: Limits,
    pub folder: CorpusFolder,
    /// What the folder holds.
    pub stored: Vec<Vec<u8>>,
    pub seeds: Vec<Vec<u8>>,
    /// Inputs that other machines find meanwhile.
    pub arrivals: Option<Arrivals>,
    pub tokens: Vec<Vec<u8>>,
    pub grammar: Option<Arc<Grammar>>,
    pub disabled: Vec<Technique>,
    pub max_size: usize,
    pub workers: usize,
    pub rng_seed: u64,
    pub stop: StopOptions,
    /// Only a new line, and not a new edge or hit count, puts `--plateau` off.
    pub is_plateau_of_lines: bool,
}

impl Plan {
    pub fn new(
        subject: &Subject,
        folder: CorpusFolder,
        stored: Vec<Vec<u8>>,
        seeds: Vec<Vec<u8>>,
        max_size: usize,
    ) -> Self {
        let mut limits = subject.limits.clone();
        limits.cancel = Cancel::default();
        let rng_seed = libafl_bolts::rands::random_seed() >> 32; // short enough to type
        let (target, stop) = (subject.target.clone(), StopOptions::default());
        Self {
            target,
            limits,
            folder,
            stored,
            seeds,
            arrivals: None,
            tokens: Vec::new(),
            grammar: None,
            disabled: Vec::new(),
            max_size,
            workers: 1,
            rng_seed,
            stop,
            is_plateau_of_lines: false,
        }
    }

    pub fn has_coverage(&self) -> bool {
        self.target.has_edges() || self.target.has_lines()
    }
}

pub struct Engine {
    campaign: Arc<Campaign>,
    threads: Vec<cgfuzz_base::error::Result<JoinHandle<Result<()>>>>,
    /// Nothing is ever sent: it disconnects when the last worker ends.
    running: Receiver<()>,
    started: Instant,
    stopped: OnceLock<Instant>,
}

impl Engine {
    pub fn start(plan: Plan, pipeline: &Pipeline) -> Self {
        let (campaign, starts) = Campaign::new(plan);
        let (alive, running) = mpsc::channel();
        let started = Instant::now();
        let spawn = |start| {
            let (shared, intake, alive) = (Arc::clone(&campaign), pipeline.intake(), alive.clone());
            let checking = pipeline.companion_intakes();
            let thread = threads::spawn(move || {
                // One worker's end is the end of all, whether by an error or by a panic.
                let _alive = (alive, shared.stop_on_drop());
                worker::run(&shared, start, intake, checking)
            });
            thread.inspect_err(|_| campaign.stop(StopReason::Error))
        };
        Self {
            threads: starts.into_iter().map(spawn).collect(),
            campaign,
            running,
            started,
            stopped: OnceLock::new(),
        }
    }

    /// The gcov lines reached so far, by file name and number.
    pub fn reached_lines(&self) -> Vec<(String, u32)> {
        self.campaign.reached_lines()
    }

    /// To be called once `wait` has returned true.
    pub fn finish(self) -> Result<Summary> {
        let summary = self.summary();
        for thread in self.threads {
            thread?.join().map_err(|_| {
                anyhow!("the search hit an internal error; what it found is stored")
            })??;
        }
        Ok(summary)
    }
}

impl Search for Engine {
    fn elapsed(&self) -> Duration {
        self.started.elapsed()
    }

    fn wait(&self, patience: Duration) -> bool {
        if let Some(reason) = self.campaign.stop_reason() {
            let waits = matches!(
                reason,
                StopReason::Time | StopReason::Iterations | StopReason::Plateau
            );
            let grace = if waits {
                LONGEST_GRACE.min(self.campaign.limits.timeout * 2)
            } else {
                Duration::ZERO
            };
            let waited = self.stopped.get_or_init(Instant::now).elapsed();
            if waited >= grace {
                self.campaign.limits.cancel.set();
            }
            if !waits || waited >= STRICT_GRACE {
                self.campaign.strict_limits.cancel.set();
            }
        }
        self.running.recv_timeout(patience) == Err(RecvTimeoutError::Disconnected)
    }

    fn stop(&self, reason: StopReason) {
        self.campaign.stop(reason);
    }

    fn summary(&self) -> Summary {
        self.campaign.summary(self.elapsed())
    }

    fn take_warnings(&self) -> Vec<String> {
        self.campaign.take_warnings()
    }

    fn rounds(&self) -> u64 {
        self.campaign.counts.rounds.load(Relaxed)
    }
}
