//! One target, fuzzed and triaged: what `run` does once, and `ci` for each turn of each target.

use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use anyhow::Result;
use cgfuzz_triage::cli::console::Console;
use cgfuzz_triage::cli::options::{TargetOptions, TriageOptions};
use cgfuzz_triage::cli::sync::LinkOptions;
use cgfuzz_triage::cli::{findings, units};
use cgfuzz_triage::pipeline::{Outcome, Pipeline, Settings};
use cgfuzz_triage::store::Store;
use cgfuzz_triage::subject::Subject;

use super::{InputOptions, Recorder, Search, StopOptions, Summary, checks, fleet};
use crate::grammar::Grammar;

const SEEDS_TRIED: usize = 32;
/// The last exchange gets this long, also when a supervisor has no time left.
const LEAST_SYNC_TIME: Duration = Duration::from_secs(2);

// Every option here, the flattened ones too, is also a key of a target in `cgfuzz.toml`.
#[derive(Debug, Clone, clap::Args)]
#[command(mut_arg("target", |target| target.required(true)))]
pub struct Job {
    /// Parallel workers, or `auto`
    #[arg(long, value_name = "N", default_value = "1", value_parser = units::workers)]
    pub workers: usize,
    /// Seed of the random choices; timing also steers the search [default: random]
    #[arg(long, value_name = "N")]
    pub rng_seed: Option<u64>,
    #[command(flatten)]
    pub target: TargetOptions,
    /// Also run each input with a new set of edges on this slower build: a program, or for a source
    /// file a list of sanitizers; repeatable
    #[arg(long, value_name = "BUILD", help_heading = "Target")]
    pub check: Vec<PathBuf>,
    #[command(flatten)]
    pub inputs: InputOptions,
    #[command(flatten)]
    pub stop: StopOptions,
    #[command(flatten)]
    pub triage: TriageOptions,
    /// How long triage may go on after the search; minimizing is cut first
    #[arg(long, value_name = "D", default_value = "60", value_parser = units::duration, help_heading = "Triage")]
    pub triage_time: Duration,
    /// Set by the command, since a remote is common to all targets.
    #[arg(skip)]
    pub link: Option<LinkOptions>,
}

/// A job's target, built and recognised, and the files that its options name.
pub struct Ready {
    pub subject: Subject,
    checking: Vec<Subject>,
    grammar: Option<Arc<Grammar>>,
    seeds: Vec<Vec<u8>>,
    tokens: Vec<Vec<u8>>,
}

/// Has a say in a job besides its options. `()` has none.
pub trait Supervisor {
    /// Called at every tick of the search, which it may stop.
    fn watch(&mut self, _engine: &dyn Search, _summary: &Summary) {}

    /// Asked when the search has ended.
    fn triage_limit(&mut self) -> Duration {
        Duration::MAX
    }
}

impl Supervisor for () {}

impl Job {
    pub fn open(&self, console: &mut Console) -> Result<Ready> {
        let seeds = self.inputs.read_seeds()?;
        let tokens = self.inputs.read_dictionaries()?;
        let grammar = self.inputs.read_grammar()?;
        let samples: Vec<_> = seeds.iter().map(Vec::as_slice).collect();
        let (subject, checking) = checks::open_builds(&self.target, &self.check, &samples, console)?;
        subject.target.check_searchable()?;
        if let Some(grammar) = &grammar
            && !seeds.is_empty()
            && seeds.iter().take(SEEDS_TRIED).all(|seed| grammar.parse(seed).is_none())
        {
            console.warn("the seeds do not follow --grammar, so only their bytes are mutated; does it allow their spaces and last newline?");
        }
        Ok(Ready { subject, checking, grammar, seeds, tokens })
    }

    pub fn start_triage(&self, ready: &Ready, store: &Store) -> Result<Pipeline> {
        let settings = Settings::new(self.triage.reproduction_attempts, self.workers);
        let mut pipeline = Pipeline::start(store, &ready.subject, settings)?;
        ready.checking.iter().try_for_each(|build| pipeline.add_companion(build))?;
        Ok(pipeline)
    }

    /// Re-checks the target's findings, searches, and triages. Nothing is acknowledged.
    pub fn fuzz(
        &self,
        ready: &Ready,
        store: &Store,
        recorder: &mut Recorder,
        console: &mut Console,
        supervisor: &mut dyn Supervisor,
    ) -> Result<(Summary, Outcome)> {
        let mut plan = self.inputs.plan(&ready.subject, ready.seeds.clone(), console)?;
        (plan.workers, plan.stop, plan.tokens) = (self.workers, self.stop.clone(), ready.tokens.clone());
        plan.grammar.clone_from(&ready.grammar);
        plan.rng_seed = self.rng_seed.unwrap_or(plan.rng_seed);

        let join = |options| fleet::join(options, &ready.subject, store, &mut plan);
        let link = self.link.as_ref().map(join).transpose()?.flatten();
        let pipeline = self.start_triage(ready, store)?;
        let tend = |summary: &Summary, console: &mut Console| {
            if let Some(link) = &link {
                link.tend(fleet::progress(summary, pipeline.findings_met()), &pipeline);
                link.take_warnings().iter().for_each(|warning| console.warn(warning));
            }
        };
        let searched = super::run(plan, &pipeline, console, &mut |engine, summary, console| {
            tend(summary, console);
            // Until the corpus has been run, the coverage is only on its way back to what it was.
            if engine.rounds() > 0 {
                recorder.tick(summary, pipeline.findings_met());
            }
            supervisor.watch(engine, summary);
        });
        if let Ok(summary) = &searched {
            tend(summary, console);
            recorder.finish(summary, pipeline.findings_met(), console);
        }
        // What was found before an error is still worth finishing.
        let time = self.triage_time.min(supervisor.triage_limit());
        let mut outcome = findings::conclude(pipeline, Some(time), console);
        let leave = |(link, options): (_, &LinkOptions)| {
            fleet::leave(
                link,
                options.sync_timeout.min(supervisor.triage_limit().max(LEAST_SYNC_TIME)),
                outcome.as_mut().unwrap_or(&mut Outcome::default()),
                console,
            )
        };
        let sync = link.as_ref().zip(self.link.as_ref()).map(leave).transpose();
        Ok((Summary { sync: sync?, ..searched? }, outcome?))
    }
}
