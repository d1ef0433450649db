//! Fuzzes one draft for a moment. All drafts share the corpus, since they mostly read the same format.

use std::collections::HashSet;
use std::path::PathBuf;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use anyhow::Result;
use cgfuzz_base::hashing::hash;
use cgfuzz_base::locking::lock;
use cgfuzz_runner::session::Stop;
use cgfuzz_runner::{Failure, Session, Target};
use cgfuzz_triage::reports_of;

use super::Job;
use super::trial::{self, Input, Origin};
use crate::corpus::{self, CorpusFolder, StartingInput};
use crate::engine::{
    Engine, FailureSink, ProgramEngine, SavedSchedule, SearchConfig, StopConditions, StopReason,
};

const TICK: Duration = Duration::from_millis(20);
const LEAST_MAX_SIZE: usize = 4096;
/// One burst hands back this many failing inputs at most.
const MAX_FAILING: usize = 16;

pub struct Burst {
    /// An input for each different failure.
    pub failing: Vec<Input>,
    /// It ended before its time, since the coverage had stopped growing.
    pub has_plateaued: bool,
}

fn folder(job: &Job) -> PathBuf {
    job.scratch.join("corpus")
}

/// The inputs that all bursts so far have kept, the smallest first.
pub fn found_inputs(job: &Job) -> Result<Vec<Input>> {
    let (_, stored) = CorpusFolder::open(&folder(job))?;
    let contents = corpus::contents(stored.iter())?;
    Ok(contents
        .iter()
        .map(|bytes| Input::new(bytes, Origin::Found))
        .collect())
}

/// Fuzzes for `time`, or until `plateau` inputs in a row have brought nothing new.
pub fn run(job: &Job, target: &Target, name: &str, time: Duration, plateau: u64) -> Result<Burst> {
    let (folder, stored) = CorpusFolder::open(&folder(job))?;
    let longest = job.seeds.iter().map(|seed| seed.bytes.len()).max();
    let starting = Input::starting(&job.seeds).into_iter();
    let config = SearchConfig {
        target: target.clone(),
        limits: trial::limits(),
        folder,
        seeds: starting
            .map(|seed| StartingInput::of_text(&seed.bytes))
            .collect(),
        rng_seed: job.options.rng_seed.wrapping_add(stored.len() as u64),
        stored,
        schedule: SavedSchedule::default(),
        arrivals: None,
        focus: None,
        failing: None,
        tokens: Vec::new(),
        grammar: None,
        disabled: Vec::new(),
        max_size: longest.unwrap_or(0).max(LEAST_MAX_SIZE),
        runs_long_inputs_whole: true,
        makes_only_ascii: false,
        workers: job.options.workers,
        stop: StopConditions {
            time: Some(time),
            plateau: Some(plateau),
            ..StopConditions::default()
        },
    };
    let collector = Collector::default();
    let engine = ProgramEngine::start_with(config, || (Box::new(collector.clone()), Vec::new()));
    while !engine.wait(TICK) {
        if job.progress.is_interrupted() {
            engine.stop(StopReason::Interrupted);
        } else if engine.elapsed() >= time {
            engine.stop(StopReason::Time);
        }
        job.progress.show(&format!("fuzzing {name}"));
    }
    let (statistics, _) = engine.finish()?;
    let failing = std::mem::take(&mut lock(&collector.0).inputs);
    Ok(Burst {
        failing,
        has_plateaued: statistics.stop_reason == Some(StopReason::Plateau),
    })
}

#[derive(Default)]
struct Collected {
    seen: HashSet<u64>,
    inputs: Vec<Input>,
}

/// Keeps failing inputs for a trial to judge.
#[derive(Clone, Default)]
struct Collector(Arc<Mutex<Collected>>);

impl Collector {
    fn add(&self, key: u64, input: &[u8]) -> bool {
        let mut collected = lock(&self.0);
        let is_new = collected.inputs.len() < MAX_FAILING && collected.seen.insert(key);
        collected
            .inputs
            .extend(is_new.then(|| Input::new(input, Origin::Failing)));
        is_new
    }
}

impl FailureSink for Collector {
    fn record(&mut self, session: &mut Session, stop: &Stop) -> cgfuzz_base::error::Result<bool> {
        let Some(failure) = stop.failure.as_ref().filter(|failure| !failure.is_silenced) else {
            return Ok(false);
        };
        if let Some(key) = failure.key {
            session.silence(key);
        }
        let reports = reports_of(failure, session.target());
        let places: Vec<_> = reports
            .iter()
            .map(|report| (&report.class, &report.stack[..report.stack.len().min(3)]))
            .collect();
        Ok(self.add(hash(places), session.input(stop.index)))
    }

    fn suspect(&self, _: &Failure, input: &[u8]) -> cgfuzz_base::error::Result<()> {
        self.add(0, input);
        Ok(())
    }
}
