//! Fuzzes an HTTP service from its OpenAPI description: a LibAFL fuzzer whose input is a sequence of requests.
//!
//! ```text
//! description -> generate, compose -> a sequence -> executor -> the service, and its agent
//!                values, sequences, solve  ^           |  |
//!                                       corpus <-------+  +-> triage
//! ```

mod compose;
mod executor;
mod generate;
mod parts;
mod pattern;
mod samples;
mod sequences;
mod setup;
mod solve;
pub mod tally;
mod tasks;
mod values;
mod worker;
mod xml;

use std::sync::mpsc::{self, Receiver, RecvTimeoutError};
use std::sync::{Arc, Mutex, OnceLock};
use std::thread::JoinHandle;
use std::time::{Duration, Instant};

use anyhow::Result;
use cgfuzz_base::locking::lock;
use cgfuzz_base::{Cancel, threads};
use cgfuzz_http::openapi::description::Description;
use cgfuzz_http::request::Sequence;
use cgfuzz_http::service::Service;
use cgfuzz_triage::pipeline::Pipeline;
use cgfuzz_triage::remote::Arrivals;
use cgfuzz_triage::subject::Subject;
use tally::ReplyTally;

use crate::corpus::CorpusFolder;
use crate::engine::{
    CoverageCount, Engine, LineCount, Statistics, StopConditions, StopReason, join_worker,
};

/// A request that is still running when the search's time is up gets this much longer. If it has not finished
/// by then, triage checks whether it is a hang.
const GRACE: Duration = Duration::from_millis(300);

pub struct ServiceSearchConfig {
    pub description: Arc<Description>,
    pub folder: CorpusFolder,
    /// The seeds and the stored inputs.
    pub sequences: Vec<Sequence>,
    pub tokens: Vec<Vec<u8>>,
    /// The inputs that other machines find while the search runs.
    pub arrivals: Option<Arrivals>,
    pub rng_seed: u64,
    pub stop: StopConditions,
}

#[derive(Default)]
pub struct ServiceProgress {
    executions: u64,
    pub requests: u64,
    crashes: u64,
    timeouts: u64,
    corpus_size: usize,
    turns: u64,
    mutants: u64,
    has_loaded: bool,
    lines: LineCount,
    pub tally: ReplyTally,
    warnings: Vec<String>,
}

/// What the search's thread and its supervisor share.
struct ServiceCampaign {
    description: Arc<Description>,
    service: Service,
    timeout: Duration,
    stop: StopConditions,
    rng_seed: u64,
    started: Instant,
    cancel: Cancel,
    stop_reason: OnceLock<StopReason>,
    progress: Mutex<ServiceProgress>,
}

impl ServiceCampaign {
    /// Tells the worker to end. Only the first reason is kept.
    fn end(&self, reason: StopReason) {
        let _ = self.stop_reason.set(reason);
        if reason != StopReason::Time {
            self.cancel.set();
        }
    }

    fn is_stopped(&self) -> bool {
        self.stop_reason.get().is_some()
    }
}

/// The engine has one worker, since coverage cannot be attributed to a request while several are running.
pub struct ServiceEngine {
    campaign: Arc<ServiceCampaign>,
    thread: JoinHandle<Result<()>>,
    /// Nothing is ever sent: it disconnects when the thread ends.
    running: Receiver<()>,
    stopped: OnceLock<Instant>,
}

impl ServiceEngine {
    pub fn start(
        subject: &Subject<Service>,
        config: ServiceSearchConfig,
        pipeline: &Pipeline,
    ) -> Result<Self> {
        let campaign = Arc::new(ServiceCampaign {
            description: Arc::clone(&config.description),
            service: subject.target.clone(),
            timeout: subject.limits.timeout,
            stop: config.stop,
            rng_seed: config.rng_seed,
            started: Instant::now(),
            cancel: Cancel::default(),
            stop_reason: OnceLock::new(),
            progress: Mutex::default(),
        });
        let (alive, running) = mpsc::channel();
        let shared = Arc::clone(&campaign);
        let intake = pipeline.intake();
        let searching = campaign.service.begin_search();
        let thread = threads::spawn(move || {
            let _alive = alive;
            let _searching = searching;
            worker::run(&shared, config, intake)
        })?;
        Ok(Self {
            campaign,
            thread,
            running,
            stopped: OnceLock::new(),
        })
    }
}

impl Engine for ServiceEngine {
    type Output = ServiceProgress;

    fn elapsed(&self) -> Duration {
        self.campaign.started.elapsed()
    }

    fn wait(&self, patience: Duration) -> bool {
        if self.campaign.is_stopped() && self.stopped.get_or_init(Instant::now).elapsed() >= GRACE {
            self.campaign.cancel.set();
        }
        self.running.recv_timeout(patience) == Err(RecvTimeoutError::Disconnected)
    }

    fn stop(&self, reason: StopReason) {
        self.campaign.end(reason);
    }

    fn take_warnings(&self) -> Vec<String> {
        std::mem::take(&mut lock(&self.campaign.progress).warnings)
    }

    fn finish(self) -> Result<(Statistics, ServiceProgress)> {
        let statistics = self.statistics();
        join_worker(self.thread)?;
        let progress = std::mem::take(&mut *lock(&self.campaign.progress));
        Ok((statistics, progress))
    }

    fn statistics(&self) -> Statistics {
        let progress = lock(&self.campaign.progress);
        let coverage = match progress.lines.total {
            0 => CoverageCount::NONE,
            _ => CoverageCount::of_lines(progress.lines),
        };
        Statistics {
            turns: progress.turns,
            leak_check_problem: None,
            in_place: None,
            starting_inputs: None,
            executions: progress.executions,
            seconds: self.elapsed().as_micros() as f64 / 1e6,
            workers: 1,
            rng_seed: self.campaign.rng_seed,
            corpus_size: progress.corpus_size,
            coverage,
            mutants: progress.mutants,
            finds: 0,
            has_loaded: progress.has_loaded,
            crashes: progress.crashes,
            timeouts: progress.timeouts,
            passes: progress
                .executions
                .saturating_sub(progress.crashes + progress.timeouts),
            stop_reason: self.campaign.stop_reason.get().copied(),
        }
    }
}
