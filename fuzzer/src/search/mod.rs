//! One target, fuzzed and triaged: what `run`, `api` and `lines` do once, and `ci` for each turn.

mod checks;
mod driver;
mod fleet;
mod health;
mod inputs;
mod program;
mod recorder;
mod service;

use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use anyhow::Result;
use cgfuzz_base::Cancel;
use cgfuzz_base::console::Console;
use cgfuzz_triage::cli::sync::SyncOptions;
use cgfuzz_triage::gate::{BuildEvidence, FailOn, Policy};
use cgfuzz_triage::pipeline::Pipeline;
use cgfuzz_triage::store::Store;
use cgfuzz_triage::subject::Subject;
pub use driver::{SearchDriver, SearchResult, Supervisor};
pub use health::Health;
pub use inputs::{InputOptions, seeds_or_archive};
pub use program::{ProgramOptions, ProgramTarget};
pub use recorder::{Recorder, StatsFile};
pub use service::{ApiOptions, ServiceTarget};

use crate::corpus;
use crate::coverage::CoverageReport;
use crate::engine::{FailingInputs, Focus, Statistics, StopConditions};

/// The options that a search has whether its target is a program or a service.
#[derive(Debug, Clone)]
pub struct SearchOptions {
    pub workers: usize,
    /// `None` picks one at random.
    pub rng_seed: Option<u64>,
    /// `None` stands for the usual folder for the target's name.
    pub corpus: Option<PathBuf>,
    pub stop: StopConditions,
    pub reproduction_attempts: u32,
    /// How long triage may go on after the search.
    pub triage_time: Duration,
    /// Which findings fail the run.
    pub policy: Policy,
    /// The target may pass although its coverage does not react to the input.
    pub allows_inert: bool,
    /// How to exchange inputs and findings with other machines.
    pub sync: Option<SyncOptions>,
    /// The part of a program that is to get most of the time.
    pub focus: Option<Arc<Focus>>,
    /// Where to keep some of the inputs that fail, for a comparison with the base of a pull request.
    pub failing: Option<Arc<FailingInputs>>,
}

impl Default for SearchOptions {
    fn default() -> Self {
        Self {
            workers: 1,
            rng_seed: None,
            corpus: None,
            stop: StopConditions::default(),
            reproduction_attempts: 3,
            triage_time: Duration::from_mins(1),
            policy: Policy::new(FailOn::Any),
            allows_inert: false,
            sync: None,
            focus: None,
            failing: None,
        }
    }
}

impl SearchOptions {
    fn corpus_folder(&self, target_name: &str) -> PathBuf {
        corpus::folder_of(target_name, self.corpus.as_deref())
    }

    /// A random seed has 32 bits, so that it is short enough to type.
    fn pick_rng_seed(&self) -> u64 {
        self.rng_seed
            .unwrap_or_else(|| libafl_bolts::rands::random_seed() >> 32)
    }
}

/// A program that is built, or a service that answers.
pub trait FuzzTarget: Send {
    fn name(&self) -> &str;

    /// What the search cannot see, which a report must say beside its result.
    fn warning(&self) -> Option<&str> {
        None
    }

    /// A program's builds. The first is the one that is fuzzed, and the others are those of `--check`. A
    /// service has none.
    fn builds(&self) -> Vec<&Subject> {
        Vec::new()
    }

    /// What measures the lines that its inputs reach, after its last search. It is `None` if it has no lines.
    /// A program runs the files of `further` too.
    fn measurement(&mut self, options: &SearchOptions, further: &[PathBuf]) -> Option<Measurement>;

    fn start_triage(&self, options: &SearchOptions, store: &Store) -> Result<Pipeline>;

    /// Re-checks the target's findings, searches, and triages. It does not mark new findings as known, since
    /// that must wait until the caller has reported them.
    fn fuzz(&mut self, driver: SearchDriver) -> Result<SearchResult>;

    /// To be asked after the target's last search, with the statistics of all its searches.
    fn health(
        &self,
        options: &SearchOptions,
        total: &Statistics,
        builds: &[BuildEvidence],
        store: &Store,
    ) -> Result<Health>;
}

/// It owns all that it needs, so that it can run on a thread which is not waited for.
pub type Measurement = Box<dyn FnOnce(&Cancel) -> Result<CoverageReport> + Send>;

/// Describes a target that has yet to be built or started.
#[derive(Debug, Clone)]
pub enum TargetKind {
    Program(Box<ProgramOptions>),
    Service(Box<ApiOptions>),
}

impl TargetKind {
    pub fn open(
        &self,
        options: &SearchOptions,
        console: &mut Console,
    ) -> Result<Box<dyn FuzzTarget>> {
        Ok(match self {
            Self::Program(program) => Box::new(program.open(options, console)?),
            Self::Service(service) => Box::new(service.open(options, console)?),
        })
    }
}
