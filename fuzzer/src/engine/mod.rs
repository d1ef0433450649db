//! The search: LibAFL fuzzers on threads, each with its own target process.
//!
//! ```text
//! scheduler -> stages -> a batch in shared memory -> the target
//!     ^                                                 |  only what needs attention
//!   corpus <- feedback <- observers <- executor <-------+
//!                                         +-> triage
//! ```

mod admission;
mod affinity;
mod bandit;
mod calibration;
mod campaign;
mod checkers;
mod climb;
mod config;
mod constants;
mod context;
mod entry;
mod executor;
mod failing;
mod feedback;
mod focus;
mod goals;
mod hangs;
mod iterations;
mod lines;
mod mutators;
mod observer;
mod pace;
mod ratings;
mod saved_schedule;
mod scheduler;
mod sink;
mod solver;
mod stages;
mod statistics;
mod storage;
mod strict;
mod techniques;
mod time_budget;
mod trap_time;
mod types;
mod weights;
mod worker;

use std::sync::mpsc::{self, Receiver, RecvTimeoutError};
use std::sync::{Arc, OnceLock};
use std::thread::JoinHandle;
use std::time::{Duration, Instant};

use anyhow::{Result, anyhow};
use campaign::Campaign;
use cgfuzz_base::threads;
use cgfuzz_triage::pipeline::{Intake, Pipeline};
pub use config::{SearchConfig, StopConditions, StopReason};
pub use failing::FailingInputs;
pub use focus::Focus;
pub(crate) use observer::named;
pub use saved_schedule::SavedSchedule;
pub use sink::FailureSink;
pub use stages::MAX_SEEDS_ALL_KEPT;
pub use statistics::{CoverageCount, LineCount, Snapshot, Statistics};
pub use techniques::Technique;
pub use worker::ignore_cancellation;

/// When the search ends, a running input gets twice its time limit to finish or hang, but at most this.
const LONGEST_GRACE: Duration = Duration::from_secs(2);
/// When the search ends, the strict runs of its last finds get this long before they are cancelled.
const STRICT_GRACE: Duration = Duration::from_secs(10);

/// A search that is running on other threads, on a program or on a service.
pub trait Engine {
    /// What the search returns besides its statistics.
    type Output;

    /// The time that counts against `--time`, which the target's start-up does not.
    fn elapsed(&self) -> Duration;
    /// Waits up to `patience`, and returns whether all workers have ended.
    fn wait(&self, patience: Duration) -> bool;
    fn stop(&self, reason: StopReason);
    fn statistics(&self) -> Statistics;
    fn take_warnings(&self) -> Vec<String>;
    /// To be called once `wait` has returned true. It fails if a worker did.
    fn finish(self) -> Result<(Statistics, Self::Output)>;
}

pub fn join_worker(thread: JoinHandle<Result<()>>) -> Result<()> {
    thread
        .join()
        .map_err(|_| anyhow!("the search hit an internal error; what it found is stored"))?
}

pub struct ProgramOutput {
    /// The gcov lines that were reached, by file name and number.
    pub reached_lines: Vec<(String, u32)>,
    pub schedule: Option<SavedSchedule>,
}

pub struct ProgramEngine {
    campaign: Arc<Campaign>,
    threads: Vec<cgfuzz_base::error::Result<JoinHandle<Result<()>>>>,
    /// Nothing is ever sent: it disconnects when the last worker ends.
    running: Receiver<()>,
    stopped: OnceLock<Instant>,
}

impl ProgramEngine {
    pub fn start(config: SearchConfig, pipeline: &Pipeline) -> Self {
        Self::start_with(config, || {
            (Box::new(pipeline.intake()), pipeline.companion_intakes())
        })
    }

    /// `sinks` is called for each worker, and says where its failures go, and those of each `--check` build.
    pub fn start_with(
        config: SearchConfig,
        sinks: impl Fn() -> (Box<dyn FailureSink>, Vec<Intake>),
    ) -> Self {
        let (campaign, starts) = Campaign::new(config);
        let (alive, running) = mpsc::channel();
        let spawn = |start| {
            let shared = Arc::clone(&campaign);
            let alive = alive.clone();
            let (sink, checking) = sinks();
            let thread = threads::spawn(move || {
                // When one worker ends, by an error or a panic too, all the others must end.
                let _alive = (alive, shared.stop_on_drop());
                worker::run(&shared, start, sink, checking)
            });
            thread.inspect_err(|_| campaign.stop(StopReason::Error))
        };
        Self {
            threads: starts.into_iter().map(spawn).collect(),
            campaign,
            running,
            stopped: OnceLock::new(),
        }
    }

    pub fn snapshot(&self) -> Snapshot {
        self.campaign.snapshot()
    }

    /// `None` until every starting input has run.
    pub fn snapshot_after_loading(&self) -> Option<Snapshot> {
        self.campaign.after_loading.get().copied()
    }
}

impl Engine for ProgramEngine {
    type Output = ProgramOutput;

    fn elapsed(&self) -> Duration {
        self.campaign.limits.clock.elapsed()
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

    fn statistics(&self) -> Statistics {
        self.campaign.statistics(self.elapsed())
    }

    fn take_warnings(&self) -> Vec<String> {
        self.campaign.take_warnings()
    }

    fn finish(self) -> Result<(Statistics, Self::Output)> {
        let statistics = self.statistics();
        for thread in self.threads {
            join_worker(thread?)?;
        }
        let output = ProgramOutput {
            reached_lines: self.campaign.reached_lines(),
            schedule: self.campaign.take_schedule(),
        };
        Ok((statistics, output))
    }
}
