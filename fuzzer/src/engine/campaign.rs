//! What the workers of one search share: the counts, the budget, the corpus folder and each other's finds.

use std::fmt;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicU64};
use std::sync::mpsc::{self, Receiver, Sender};
use std::sync::{Arc, Mutex, OnceLock};
use std::time::Duration;

use anyhow::Result;
use cgfuzz_base::Cancel;
use cgfuzz_base::locking::lock;
use cgfuzz_runner::session::Purpose;
use cgfuzz_runner::{Limits, Session, Target};
use cgfuzz_triage::remote::Arrivals;
use serde::Serialize;

use super::checkers::Patterns;
use super::constants::Constants;
use super::lines::ReachedLines;
use super::observer::Feature;
use super::{Plan, Technique};
use crate::corpus::CorpusFolder;
use crate::grammar::Grammar;
use crate::search::{Coverage, LineCount, StopOptions, Summary};

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize)]
#[serde(rename_all = "kebab-case")]
pub enum StopReason {
    Iterations,
    Time,
    Plateau,
    FirstFinding,
    Interrupted,
    Error,
}

impl fmt::Display for StopReason {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        out.write_str(match self {
            Self::Iterations => "stopped by --iterations",
            Self::Time => "stopped by --time",
            Self::Plateau => "stopped by --plateau",
            Self::FirstFinding => "stopped at the first finding",
            Self::Interrupted => "interrupted",
            Self::Error => "stopped by an error",
        })
    }
}

pub type SharedInputs = Arc<[Vec<u8>]>;

/// What one worker begins with. The inputs are freed once every worker has run them.
pub struct Start {
    pub number: usize,
    pub stored: SharedInputs,
    pub seeds: SharedInputs,
    pub finds_of_others: Receiver<Arc<[u8]>>,
}

#[derive(Default)]
pub struct Counts {
    pub executions: AtomicU64,
    pub passes: AtomicU64,
    pub crashes: AtomicU64,
    pub timeouts: AtomicU64,
    /// Turns of corpus entries.
    pub rounds: AtomicU64,
    /// The first worker has run every starting input.
    pub has_loaded: AtomicBool,
    /// Mutated inputs that have run, and those plus the ones that workers have claimed.
    iterations: AtomicU64,
    claimed: AtomicU64,
    last_find: AtomicU64,
}

#[derive(Default)]
struct Reached {
    /// The buckets that any worker has seen, by edge.
    buckets: Vec<u8>,
    /// Below this, features come from gcov and are not the target's edges.
    first_edge: usize,
    edges: usize,
    lines: Option<ReachedLines>,
    finds: usize,
}

pub struct Campaign {
    pub target: Target,
    pub limits: Limits,
    /// The same, but cancelled later, so that the last finds get their strict run.
    pub strict_limits: Limits,
    /// Why one of the builds cannot be checked for leaks, and what to do about it.
    leak_check_problem: OnceLock<String>,
    pub tokens: Vec<Vec<u8>>,
    pub grammar: Option<Arc<Grammar>>,
    pub disabled: Vec<Technique>,
    /// These two are made by the first worker that needs them.
    pub constants: OnceLock<Constants>,
    pub patterns: OnceLock<Patterns>,
    pub max_size: usize,
    pub rng_seed: u64,
    pub counts: Counts,
    pub folder: Mutex<CorpusFolder>,
    pub arrivals: Option<Arrivals>,
    stop: StopOptions,
    is_plateau_of_lines: bool,
    stop_reason: OnceLock<StopReason>,
    reached: Mutex<Reached>,
    workers: Vec<Sender<Arc<[u8]>>>,
    warnings: Mutex<Vec<String>>,
}

pub struct StopOnDrop<'a>(&'a Campaign);

impl Drop for StopOnDrop<'_> {
    fn drop(&mut self) {
        self.0.stop(StopReason::Error);
    }
}

impl Campaign {
    pub fn new(plan: Plan) -> (Arc<Self>, Vec<Start>) {
        let Plan {
            target,
            limits,
            folder,
            stored,
            seeds,
            arrivals,
            tokens,
            grammar,
            disabled,
            max_size,
            workers,
            rng_seed,
            stop,
            is_plateau_of_lines,
        } = plan;
        let (stored, seeds): (SharedInputs, SharedInputs) = (stored.into(), seeds.into());
        let (workers, starts) = (0..workers)
            .map(|number| {
                let (sender, finds_of_others) = mpsc::channel();
                (
                    sender,
                    Start {
                        number,
                        stored: Arc::clone(&stored),
                        seeds: Arc::clone(&seeds),
                        finds_of_others,
                    },
                )
            })
            .unzip();
        let mut strict_limits = limits.clone();
        strict_limits.cancel = Cancel::default();
        let campaign = Self {
            target,
            limits,
            strict_limits,
            leak_check_problem: OnceLock::new(),
            tokens,
            grammar,
            disabled,
            constants: OnceLock::new(),
            patterns: OnceLock::new(),
            max_size,
            rng_seed,
            counts: Counts::default(),
            folder: Mutex::new(folder),
            arrivals,
            stop,
            is_plateau_of_lines,
            stop_reason: OnceLock::new(),
            reached: Mutex::default(),
            workers,
            warnings: Mutex::default(),
        };
        (Arc::new(campaign), starts)
    }

    pub fn has_coverage(&self) -> bool {
        self.target.has_edges() || self.target.has_lines()
    }

    /// Starts one worker's process of a build.
    pub fn start_session(&self, build: &Target) -> Result<Session> {
        let session = Session::start(build, self.limits.clone(), Purpose::Search)?;
        if let Some(problem) = session.leak_check_problem()
            && self.leak_check_problem.set(problem.clone()).is_ok()
        {
            self.warn(&problem);
        }
        Ok(session)
    }

    /// The first reason stands.
    pub fn stop(&self, reason: StopReason) {
        let _ = self.stop_reason.set(reason);
    }

    pub fn stop_on_drop(&self) -> StopOnDrop<'_> {
        StopOnDrop(self)
    }

    pub fn stop_reason(&self) -> Option<StopReason> {
        self.stop_reason.get().copied()
    }

    /// The count of mutated inputs at which the search ends, as things stand, and why.
    fn finish_line(&self) -> Option<(u64, StopReason)> {
        let plateau = self.stop.plateau.map(|count| {
            (
                count.saturating_add(self.counts.last_find.load(Relaxed)),
                StopReason::Plateau,
            )
        });
        let iterations = self
            .stop
            .iterations
            .map(|count| (count, StopReason::Iterations));
        iterations
            .into_iter()
            .chain(plateau)
            .min_by_key(|&(line, _)| line)
    }

    /// Claims the right to run up to `wanted` mutated inputs, and returns for how many it was given.
    pub fn claim(&self, wanted: usize) -> usize {
        let line = self.finish_line().map_or(u64::MAX, |(line, _)| line);
        let grant = |claimed: u64| line.saturating_sub(claimed).min(wanted as u64);
        let before = self
            .counts
            .claimed
            .fetch_update(Relaxed, Relaxed, |claimed| Some(claimed + grant(claimed)));
        before.map_or(0, grant) as usize
    }

    /// Ends a claim of `granted` inputs, of which `used` ran.
    pub fn settle(&self, granted: usize, used: usize) {
        self.counts
            .claimed
            .fetch_sub((granted - used) as u64, Relaxed);
        let done = self.counts.iterations.fetch_add(used as u64, Relaxed) + used as u64;
        // A quick worker must not end the search while the first is still at the starting inputs.
        let has_loaded = self.counts.has_loaded.load(Relaxed);
        if let Some((_, reason)) = self
            .finish_line()
            .filter(|&(line, _)| done >= line && has_loaded)
        {
            self.stop(reason);
        }
    }

    /// Notes features that are new to one worker, which is `ahead` inputs into its claim.
    pub fn reach(&self, features: &[Feature], session: &Session, ahead: usize) {
        let mut guard = lock(&self.reached);
        let reached = &mut *guard;
        reached
            .buckets
            .resize(session.edges().max(reached.buckets.len()), 0);
        reached.first_edge = session.first_edge();
        reached.lines = reached
            .lines
            .take()
            .or_else(|| ReachedLines::at_start_of(session));
        let has_new_line = reached
            .lines
            .as_mut()
            .is_some_and(|lines| lines.add(features));
        let mut is_news = false;
        for &(edge, bucket) in features {
            let seen = &mut reached.buckets[edge as usize];
            reached.edges += usize::from(*seen == 0 && edge as usize >= reached.first_edge);
            is_news |= *seen & bucket != bucket;
            *seen |= bucket;
        }
        reached.finds += usize::from(is_news);
        if has_new_line || is_news && !self.is_plateau_of_lines {
            self.counts
                .last_find
                .fetch_max(self.counts.iterations.load(Relaxed) + ahead as u64, Relaxed);
        }
    }

    pub fn reached_lines(&self) -> Vec<(String, u32)> {
        lock(&self.reached)
            .lines
            .as_ref()
            .map(ReachedLines::listing)
            .unwrap_or_default()
    }

    /// Whether a count of inputs ends the search, and not only the clock.
    pub fn is_counted(&self) -> bool {
        self.finish_line().is_some()
    }

    /// Hands a find to the other workers.
    pub fn share(&self, finder: usize, input: &[u8]) {
        let input: Arc<[u8]> = input.into();
        for (_, worker) in self
            .workers
            .iter()
            .enumerate()
            .filter(|&(number, _)| number != finder)
        {
            let _ = worker.send(Arc::clone(&input)); // it may have ended
        }
    }

    pub fn warn(&self, warning: &str) {
        lock(&self.warnings).push(warning.to_owned());
    }

    pub fn take_warnings(&self) -> Vec<String> {
        std::mem::take(&mut lock(&self.warnings))
    }

    fn coverage(&self) -> Coverage {
        let reached = lock(&self.reached);
        let lines = reached.lines.as_ref().map(|lines| LineCount {
            covered: lines.covered(),
            total: lines.total(),
        });
        if self.target.has_edges() {
            let total = Some(reached.buckets.len().saturating_sub(reached.first_edge));
            Coverage {
                kind: "edges",
                covered: reached.edges,
                total,
                lines,
            }
        } else if self.target.has_lines() {
            let LineCount { covered, total } = lines.unwrap_or_default();
            Coverage {
                kind: "lines",
                covered,
                total: Some(total),
                lines: None,
            }
        } else {
            Coverage {
                kind: "none",
                covered: 0,
                total: None,
                lines: None,
            }
        }
    }

    pub fn summary(&self, elapsed: Duration) -> Summary {
        let coverage = self.coverage();
        let finds = lock(&self.reached).finds;
        Summary {
            executions: self.counts.executions.load(Relaxed),
            seconds: elapsed.as_micros() as f64 / 1e6,
            workers: self.workers.len(),
            rng_seed: self.rng_seed,
            corpus_size: lock(&self.folder).len(),
            coverage,
            passes: self.counts.passes.load(Relaxed),
            mutants: self.counts.iterations.load(Relaxed),
            finds,
            has_loaded: self.counts.has_loaded.load(Relaxed),
            crashes: self.counts.crashes.load(Relaxed),
            timeouts: self.counts.timeouts.load(Relaxed),
            stop_reason: self.stop_reason(),
            sync: None,
            replies: None,
            leak_check_problem: self.leak_check_problem.get().cloned(),
            starting_inputs: None,
        }
    }
}
