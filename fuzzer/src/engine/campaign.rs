//! What the workers of one search share: the counts, the budget, the corpus folder and each other's finds.

use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicU64};
use std::sync::mpsc::{self, Receiver, Sender};
use std::sync::{Arc, Mutex, Once, OnceLock};
use std::time::Duration;

use anyhow::Result;
use cgfuzz_base::Cancel;
use cgfuzz_base::clock::Clock;
use cgfuzz_base::locking::lock;
use cgfuzz_runner::session::{Purpose, Stop};
use cgfuzz_runner::target::Reset;
use cgfuzz_runner::{Limits, Session, Target};
use cgfuzz_triage::remote::Arrivals;

use super::checkers::Patterns;
use super::config::{SearchConfig, StopReason};
use super::constants::Constants;
use super::failing::FailingInputs;
use super::focus::Focus;
use super::iterations::IterationBudget;
use super::lines::ReachedLines;
use super::observer::Feature;
use super::saved_schedule::SavedSchedule;
use super::statistics::{CoverageCount, InPlaceCount, LineCount, Snapshot, Statistics};
use super::techniques::Technique;
use crate::corpus::{CorpusFolder, StartingInput};
use crate::grammar::Grammar;

pub type SharedInputs = Arc<[StartingInput]>;

/// What one worker begins with. The inputs are freed once every worker has run them.
pub struct WorkerStart {
    pub number: usize,
    pub stored: SharedInputs,
    pub seeds: SharedInputs,
    pub schedule: Arc<SavedSchedule>,
    pub finds_of_others: Receiver<Arc<[u8]>>,
}

#[derive(Default)]
pub struct Counts {
    pub executions: AtomicU64,
    /// Runs that neither failed nor were cut short.
    pub passes: AtomicU64,
    pub without_fork: AtomicU64,
    pub crashes: AtomicU64,
    pub timeouts: AtomicU64,
    /// How many turns corpus entries have had.
    pub turns: AtomicU64,
    /// The first worker has run every starting input.
    pub has_loaded: AtomicBool,
    /// The most resident memory that a target was seen with, in bytes.
    peak_memory: AtomicU64,
    /// The longest time of an input that was timed alone.
    slowest_millis: AtomicU64,
}

impl Counts {
    pub fn note_costs(&self, session: &Session, stop: &Stop) {
        self.peak_memory.fetch_max(session.peak_memory(), Relaxed);
        if stop.executed == 1 {
            let millis = stop.elapsed.as_millis() as u64;
            self.slowest_millis.fetch_max(millis, Relaxed);
        }
    }
}

/// The coverage of all workers together.
#[derive(Default)]
struct SharedCoverage {
    /// For each edge, a bit for every hit-count bucket that any worker has seen.
    buckets: Vec<u8>,
    /// The features below this index are gcov lines, and the rest are edges.
    first_edge: usize,
    edges: usize,
    /// How many bits are set in `buckets`.
    features: usize,
    lines: Option<ReachedLines>,
    finds: usize,
}

pub struct Campaign {
    pub target: Target,
    pub limits: Limits,
    /// The limits of strict runs. They are cancelled later than `limits`, so the last finds are still
    /// audited.
    pub strict_limits: Limits,
    /// Why one of the builds cannot be checked for leaks, and what to do about it.
    leak_check_problem: OnceLock<String>,
    fork_reason: OnceLock<String>,
    breakpoints_warning: Once,
    pub focus: Option<Arc<Focus>>,
    pub failing: Option<Arc<FailingInputs>>,
    pub tokens: Vec<Vec<u8>>,
    pub grammar: Option<Arc<Grammar>>,
    disabled: Vec<Technique>,
    /// This and `patterns` are made by the first worker that needs them.
    pub constants: OnceLock<Constants>,
    pub patterns: OnceLock<Patterns>,
    pub max_size: usize,
    pub runs_long_inputs_whole: bool,
    pub makes_only_ascii: bool,
    pub rng_seed: u64,
    pub counts: Counts,
    pub after_loading: OnceLock<Snapshot>,
    pub folder: Mutex<CorpusFolder>,
    pub arrivals: Option<Arrivals>,
    pub budget: IterationBudget,
    /// How many seeds and stored inputs the search started from.
    local_inputs: usize,
    stop_reason: OnceLock<StopReason>,
    reached: Mutex<SharedCoverage>,
    /// The channels on which each worker gets the finds of the others.
    workers: Vec<Sender<Arc<[u8]>>>,
    warnings: Mutex<Vec<String>>,
    /// What the workers that have ended have learnt.
    schedule: Mutex<Option<SavedSchedule>>,
}

/// Stops the search when a worker ends, which matters if it ends by an error or a panic.
pub struct StopOnDrop<'a>(&'a Campaign);

impl Drop for StopOnDrop<'_> {
    fn drop(&mut self) {
        self.0.stop(StopReason::Error);
    }
}

impl Campaign {
    pub fn new(config: SearchConfig) -> (Arc<Self>, Vec<WorkerStart>) {
        let stored = SharedInputs::from(config.stored);
        let seeds = SharedInputs::from(config.seeds);
        let schedule = Arc::new(config.schedule);
        let (workers, starts) = (0..config.workers)
            .map(|number| {
                let (sender, finds_of_others) = mpsc::channel();
                let start = WorkerStart {
                    number,
                    stored: Arc::clone(&stored),
                    seeds: Arc::clone(&seeds),
                    schedule: Arc::clone(&schedule),
                    finds_of_others,
                };
                (sender, start)
            })
            .unzip();
        // The search cancels its own runs when it ends, which must not cancel those of triage.
        let mut limits = config.limits;
        limits.cancel = Cancel::default();
        limits.clock = Clock::start();
        let mut strict_limits = limits.clone();
        strict_limits.cancel = Cancel::default();
        let campaign = Self {
            target: config.target.for_search(),
            limits,
            strict_limits,
            leak_check_problem: OnceLock::new(),
            fork_reason: OnceLock::new(),
            breakpoints_warning: Once::new(),
            tokens: config.tokens,
            grammar: config.grammar,
            focus: config.focus,
            failing: config.failing,
            disabled: config.disabled,
            constants: OnceLock::new(),
            patterns: OnceLock::new(),
            max_size: config.max_size,
            runs_long_inputs_whole: config.runs_long_inputs_whole,
            makes_only_ascii: config.makes_only_ascii,
            after_loading: OnceLock::new(),
            rng_seed: config.rng_seed,
            counts: Counts::default(),
            budget: IterationBudget::new(config.stop),
            folder: Mutex::new(config.folder),
            arrivals: config.arrivals,
            local_inputs: stored.len() + seeds.len(),
            stop_reason: OnceLock::new(),
            reached: Mutex::default(),
            workers,
            warnings: Mutex::default(),
            schedule: Mutex::default(),
        };
        (Arc::new(campaign), starts)
    }

    pub fn uses(&self, technique: Technique) -> bool {
        !self.disabled.contains(&technique)
    }

    pub fn has_coverage(&self) -> bool {
        self.target.has_edges() || self.target.has_lines()
    }

    /// Starts a session of `build` for one worker. The first problem with leak checking becomes a warning.
    pub fn start_session(&self, build: &Target) -> Result<Session> {
        let session = Session::start(&build.for_search(), self.limits.clone(), Purpose::Search)?;
        if let Some(problem) = session.leak_check_problem()
            && self.leak_check_problem.set(problem.clone()).is_ok()
        {
            self.warn(&problem);
        }
        Ok(session)
    }

    /// Says once why a `main` is no longer reset in place.
    pub fn note_fork_reason(&self, session: &Session) {
        if let Some(reason) = session.fork_reason()
            && self.fork_reason.get().is_none()
            && self.fork_reason.set(reason.to_owned()).is_ok()
        {
            self.warn(&format!(
                "each input gets a fork, which is slower, since {reason}; --fork does so from the start"
            ));
        }
    }

    /// Tells the workers to end. Only the first reason is kept.
    pub fn stop(&self, reason: StopReason) {
        let _ = self.stop_reason.set(reason);
    }

    pub fn stop_on_drop(&self) -> StopOnDrop<'_> {
        StopOnDrop(self)
    }

    pub fn stop_reason(&self) -> Option<StopReason> {
        self.stop_reason.get().copied()
    }

    /// Reports that `used` of the `granted` mutants ran, and stops the search if `budget` is now spent.
    pub fn settle(&self, granted: usize, used: usize) {
        // A quick worker must not end the search while the first is still at the starting inputs.
        if let Some(reason) = self.budget.settle(granted, used)
            && self.counts.has_loaded.load(Relaxed)
        {
            self.stop(reason);
        }
    }

    /// Adds features that are new to one worker to the shared coverage. `ahead` is how many mutants
    /// of its current batch have run.
    pub fn reach(&self, features: &[Feature], session: &Session, ahead: usize) {
        let mut guard = lock(&self.reached);
        let reached = &mut *guard;
        reached
            .buckets
            .resize(session.edges().max(reached.buckets.len()), 0);
        reached.first_edge = session.first_edge();
        if reached.lines.is_none() {
            reached.lines = ReachedLines::at_start_of(session);
        }
        let lines = reached.lines.as_mut();
        let has_new_line = lines.is_some_and(|lines| lines.add(features));
        let mut is_new = false;
        for &(edge, bucket) in features {
            let seen = &mut reached.buckets[edge as usize];
            reached.edges += usize::from(*seen == 0 && edge as usize >= reached.first_edge);
            is_new |= *seen & bucket != bucket;
            reached.features += (bucket & !*seen).count_ones() as usize;
            *seen |= bucket;
        }
        reached.finds += usize::from(is_new);
        if has_new_line || is_new {
            self.budget.note_find(ahead, has_new_line);
        }
    }

    pub fn reached_lines(&self) -> Vec<(String, u32)> {
        let reached = lock(&self.reached);
        reached
            .lines
            .iter()
            .flat_map(ReachedLines::listing)
            .collect()
    }

    pub fn share(&self, finder: usize, input: &[u8]) {
        let input: Arc<[u8]> = input.into();
        let workers = self.workers.iter().enumerate();
        for (_, worker) in workers.filter(|&(number, _)| number != finder) {
            // A worker that has ended needs no more finds.
            let _ = worker.send(Arc::clone(&input));
        }
    }

    pub fn workers(&self) -> usize {
        self.workers.len()
    }

    pub fn add_schedule(&self, of_worker: SavedSchedule) {
        match &mut *lock(&self.schedule) {
            Some(schedule) => schedule.merge(of_worker),
            none => *none = Some(of_worker),
        }
    }

    /// `None` if no entry has had a turn, so that a run that only replays leaves the stored schedule as it is.
    pub fn take_schedule(&self) -> Option<SavedSchedule> {
        lock(&self.schedule)
            .take()
            .filter(|_| self.budget.done() > 0 && self.counts.has_loaded.load(Relaxed))
    }

    pub fn warn(&self, warning: &str) {
        lock(&self.warnings).push(warning.to_owned());
    }

    /// Says once that the breakpoints have made the program fail.
    pub fn warn_of_breakpoints(&self) {
        self.breakpoints_warning.call_once(|| {
            self.warn(
                "some inputs fail only with breakpoints, which is no finding; the search cannot follow those \
                 inputs, and if they are many, --no-breakpoints is faster",
            );
        });
    }

    pub fn take_warnings(&self) -> Vec<String> {
        std::mem::take(&mut lock(&self.warnings))
    }

    fn coverage(&self) -> CoverageCount {
        let reached = lock(&self.reached);
        let lines = reached.lines.as_ref().map(|lines| LineCount {
            covered: lines.covered(),
            total: lines.total(),
        });
        if self.target.has_edges() {
            let total = Some(reached.buckets.len().saturating_sub(reached.first_edge));
            CoverageCount {
                kind: "edges",
                covered: reached.edges,
                total,
                lines,
            }
        } else if self.target.has_lines() {
            CoverageCount::of_lines(lines.unwrap_or_default())
        } else {
            CoverageCount::NONE
        }
    }

    pub fn snapshot(&self) -> Snapshot {
        let (edges, features) = {
            let reached = lock(&self.reached);
            (reached.edges, reached.features)
        };
        let folder = lock(&self.folder);
        Snapshot {
            executions: self.counts.executions.load(Relaxed),
            mutants: self.budget.done(),
            has_loaded: self.counts.has_loaded.load(Relaxed),
            edges,
            features,
            corpus_size: folder.len(),
            corpus_bytes: folder.bytes(),
            new_files: folder.new_files(),
            peak_memory: self.counts.peak_memory.load(Relaxed),
            slowest: Duration::from_millis(self.counts.slowest_millis.load(Relaxed)),
        }
    }

    pub fn statistics(&self, elapsed: Duration) -> Statistics {
        let coverage = self.coverage();
        let finds = lock(&self.reached).finds;
        Statistics {
            executions: self.counts.executions.load(Relaxed),
            seconds: elapsed.as_micros() as f64 / 1e6,
            workers: self.workers.len(),
            rng_seed: self.rng_seed,
            corpus_size: lock(&self.folder).len(),
            coverage,
            passes: self.counts.passes.load(Relaxed),
            mutants: self.budget.done(),
            turns: self.counts.turns.load(Relaxed),
            finds,
            has_loaded: self.counts.has_loaded.load(Relaxed),
            crashes: self.counts.crashes.load(Relaxed),
            timeouts: self.counts.timeouts.load(Relaxed),
            stop_reason: self.stop_reason(),
            in_place: (self.target.plan.reset == Reset::InPlace).then(|| InPlaceCount {
                executions: self.counts.without_fork.load(Relaxed),
                fork_reason: self.fork_reason.get().cloned(),
            }),
            leak_check_problem: self.leak_check_problem.get().cloned(),
            starting_inputs: Some(
                self.local_inputs + self.arrivals.as_ref().map_or(0, Arrivals::count),
            ),
        }
    }
}
