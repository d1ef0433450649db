//! Runs each find again before it joins the corpus, to time it and to see that its new coverage is its own doing.
//!
//! A program that uses random numbers, the clock or addresses takes some edges by chance. An input that is kept
//! for one of those teaches the search nothing, and looks rare enough to draw many turns.

use std::time::{Duration, Instant};

use anyhow::Result;
use cgfuzz_runner::Session;
use cgfuzz_runner::session::{Measure, RunRequest, Score};

use super::executor::BatchExecutor;
use super::observer::{Feature, TraceObserver};
use super::strict::Audited;
use super::time_budget::TimeBudget;

/// An edge is unstable once this many finds have failed to take it again. One chance is not enough, since an
/// edge may need both the right input and luck.
const STRIKES: u8 = 3;
/// The share of the search's time for runs in a fresh process.
const FRESH_SHARE: f64 = 0.03;
/// The share for finds without a new edge. Past it they are believed, which costs little since they get few turns.
const MINOR_SHARE: f64 = 0.02;

/// An input that seemed to bring something new.
pub struct Candidate {
    pub input: Vec<u8>,
    /// Its index in its batch.
    pub index: usize,
    pub observed: TraceObserver,
    /// The features that no input had before it. The session counts them as seen from then on.
    pub novel: Vec<Feature>,
    /// Those of their edges that no input had taken at all.
    pub new_edges: Vec<u32>,
    /// It has run again alone, so its cost is its own and not the mean of its batch.
    pub is_timed: bool,
}

pub struct Calibration {
    /// By edge. It is empty for as long as the target has been stable.
    strikes: Vec<u8>,
    /// How many finds have lost a new edge, and how many have kept all of theirs.
    lost_edges: usize,
    kept_edges: usize,
    fresh_runs: TimeBudget,
    minor_runs: TimeBudget,
}

fn sorted(mut features: Vec<Feature>) -> Vec<Feature> {
    features.sort_unstable();
    features
}

impl Calibration {
    pub fn new() -> Self {
        Self {
            strikes: Vec::new(),
            lost_edges: 0,
            kept_edges: 0,
            minor_runs: TimeBudget::with_advance(MINOR_SHARE, Duration::from_millis(500)),
            fresh_runs: TimeBudget::with_advance(FRESH_SHARE, Duration::from_secs(1)),
        }
    }

    /// Takes the edges that are known to be unstable out of a trace.
    pub fn remove_unstable(&self, trace: &mut TraceObserver) {
        if !self.strikes.is_empty() {
            trace
                .features
                .retain(|&(edge, _)| self.strikes.get(edge as usize) < Some(&STRIKES));
        }
    }

    /// Leaves in the candidate only the new features and records that it has again.
    pub fn run(
        &mut self,
        executor: &mut BatchExecutor,
        candidate: &mut Candidate,
        measure: Option<Measure>,
    ) -> Result<()> {
        let (started, has_new_edge) = (Instant::now(), !candidate.new_edges.is_empty());
        if !has_new_edge && self.minor_runs.is_used_up() {
            return Ok(());
        }
        let mut lost = Vec::new();
        // No input is shorter than 0 bytes. So this only tells a target with breakpoints which ones to arm.
        executor.session.watch(&candidate.novel, 0);
        // An edge that chance alone decides would often survive a single run.
        let rounds = 1 + usize::from(has_new_edge && self.lost_edges * 8 > self.kept_edges);
        for _ in 0..rounds {
            let request = RunRequest {
                ignore_coverage: true,
                needs_only_watched: candidate.novel.len() <= Session::MAX_WATCHED,
                measure: measure.filter(|_| !candidate.observed.records.is_empty()),
                ..RunRequest::traced()
            };
            // The input has set its records, and must be able to break them again.
            let lower = |&Score { slot, value }: &Score| {
                executor.session.set_record(Score {
                    slot,
                    value: value.saturating_sub(1),
                })
            };
            let standing: Vec<_> = candidate.observed.records.iter().map(lower).collect();
            executor.begin_uncounted();
            executor.push(&candidate.input);
            executor.audited = Audited::None;
            let is_traced = executor
                .advance(&request)?
                .is_some_and(|stop| stop.is_traced);
            let (again, ()) = &mut executor.observers;
            if is_traced && request.measure.is_none() {
                candidate.observed.cost = again.cost;
                candidate.is_timed = true;
            }
            let records = &mut candidate.observed.records;
            for record in standing {
                executor.session.set_record(record);
            }
            records.retain(|record| again.records.binary_search(record).is_ok());
            again.features.sort_unstable();
            let is_lost = |feature: &&Feature| again.features.binary_search(feature).is_err();
            lost.extend(candidate.novel.iter().filter(is_lost));
        }
        lost.sort_unstable();
        lost.dedup();
        self.excuse_first_time_edges(executor, candidate, &mut lost)?;
        if !has_new_edge {
            self.minor_runs.spent += started.elapsed();
        } else if lost
            .iter()
            .any(|(edge, _)| candidate.new_edges.contains(edge))
        {
            self.lost_edges += 1;
        } else {
            self.kept_edges += 1;
        }
        for &(edge, bucket) in &lost {
            self.strikes.resize(executor.session.edges(), 0);
            let strikes = &mut self.strikes[edge as usize];
            *strikes = strikes.saturating_add(1);
            if *strikes < STRIKES {
                executor.session.mark_unseen(edge, bucket);
            } else {
                executor.session.mark_seen(edge, u8::MAX);
            }
        }
        if !lost.is_empty() {
            candidate
                .observed
                .features
                .retain(|feature| lost.binary_search(feature).is_err());
        }
        Ok(())
    }

    /// Code that fills a cache or loads a module runs once in a process. Its edges are stable from a fresh start.
    fn excuse_first_time_edges(
        &mut self,
        executor: &mut BatchExecutor,
        candidate: &Candidate,
        lost: &mut Vec<Feature>,
    ) -> Result<()> {
        let is_new = |(edge, _): &Feature| candidate.new_edges.contains(edge);
        if lost.iter().any(is_new) && !self.fresh_runs.is_used_up() {
            let started = Instant::now();
            let fresh = sorted(executor.trace_in_fresh_process(&candidate.input)?);
            lost.retain(|feature| fresh.binary_search(feature).is_err());
            self.fresh_runs.spent += started.elapsed();
        }
        Ok(())
    }
}
