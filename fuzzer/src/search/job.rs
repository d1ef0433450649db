//! One target, fuzzed and triaged: what `run` does once, and `ci` for each turn of each target.

use std::path::PathBuf;
use std::sync::Arc;

use anyhow::Result;
use cgfuzz_base::console::Console;
use cgfuzz_base::units;
use cgfuzz_triage::cli::options::TargetOptions;
use cgfuzz_triage::gate::BuildEvidence;
use cgfuzz_triage::gate::health::name_some;
use cgfuzz_triage::pipeline::{Outcome, Pipeline, Settings};
use cgfuzz_triage::remote::Link;
use cgfuzz_triage::store::{CorpusUse, Store};
use cgfuzz_triage::subject::Subject;

use super::{Health, InputOptions, Recorder, SearchOptions, Summary, Supervisor, checks};
use crate::grammar::Grammar;

const SEEDS_TRIED: usize = 32;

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
    pub course: SearchOptions,
}

/// A job's target, built and recognised, and the files that its options name.
pub struct Ready {
    pub subject: Subject,
    pub(super) checking: Vec<Subject>,
    grammar: Option<Arc<Grammar>>,
    pub(super) seeds: Vec<Vec<u8>>,
    tokens: Vec<Vec<u8>>,
}

impl Ready {
    /// The one that searches, then those of `--check`.
    pub fn builds(&self) -> impl Iterator<Item = &Subject> {
        std::iter::once(&self.subject).chain(&self.checking)
    }
}

impl Job {
    pub fn open(&self, console: &mut Console) -> Result<Ready> {
        let seeds = self.inputs.read_seeds()?;
        let tokens = self.inputs.read_dictionaries()?;
        let grammar = self.inputs.read_grammar()?;
        let samples: Vec<_> = seeds.iter().map(Vec::as_slice).collect();
        let (mut subject, mut checking) =
            checks::open_builds(&self.target, &self.check, &samples, console)?;
        subject.target.check_searchable()?;
        for build in checking.iter_mut().chain([&mut subject]) {
            build.allows_inert = self.course.health.allow_inert;
        }
        if let Some(gap) = subject
            .target
            .uninstrumented()
            .filter(|_| !subject.target.has_lines())
        {
            console.warn(&format!(
                "the search cannot see into {}: no instrumentation",
                name_some(&gap.parts)
            ));
        }
        if let Some(grammar) = &grammar
            && !seeds.is_empty()
            && seeds
                .iter()
                .take(SEEDS_TRIED)
                .all(|seed| grammar.parse(seed).is_none())
        {
            console.warn("the seeds do not follow --grammar, so only their bytes are mutated; does it allow their spaces and last newline?");
        }
        Ok(Ready {
            subject,
            checking,
            grammar,
            seeds,
            tokens,
        })
    }

    pub fn start_triage(&self, ready: &Ready, store: &Store) -> Result<Pipeline> {
        let settings = Settings::new(self.course.triage.reproduction_attempts, self.workers);
        let mut pipeline = Pipeline::start(store, &ready.subject, settings)?;
        ready
            .checking
            .iter()
            .try_for_each(|build| pipeline.add_companion(build))?;
        Ok(pipeline)
    }

    /// To be asked once the target's last search in the job has ended.
    pub fn health(
        &self,
        ready: &Ready,
        summary: &Summary,
        builds: &[BuildEvidence],
        store: &Store,
    ) -> Result<Health> {
        let name = &ready.subject.name;
        let corpus = CorpusUse {
            target: name.clone(),
            arguments: ready.subject.target.spec.args.clone(),
            folder: self.inputs.corpus_path(name),
        };
        Health::of_program(ready, corpus, summary, builds, store)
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
        let mut plan = self
            .inputs
            .plan(&ready.subject, ready.seeds.clone(), console)?;
        (plan.workers, plan.stop, plan.tokens) =
            (self.workers, self.course.stop.clone(), ready.tokens.clone());
        plan.grammar.clone_from(&ready.grammar);
        plan.rng_seed = self.rng_seed.unwrap_or(plan.rng_seed);

        let link = self
            .course
            .join(&ready.subject, store, (plan.folder.path(), plan.max_size))?;
        plan.arrivals = link.as_ref().map(Link::arrivals);
        let pipeline = self.start_triage(ready, store)?;
        self.course.run(
            (link, pipeline),
            recorder,
            console,
            supervisor,
            |followers, console| {
                let (local, arrivals) =
                    (plan.seeds.len() + plan.stored.len(), plan.arrivals.clone());
                let summary = super::run(
                    plan,
                    followers.pipeline,
                    console,
                    &mut |engine, summary, console| {
                        followers.tick(engine, summary, console);
                    },
                )?;
                let starting_inputs = Some(local + arrivals.map_or(0, |arrivals| arrivals.count()));
                Ok(Summary {
                    starting_inputs,
                    ..summary
                })
            },
        )
    }
}
