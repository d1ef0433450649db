//! A program as a target: a harness or a `main`, with the further builds of `--check`.

use std::collections::HashSet;
use std::path::{Path, PathBuf};

use anyhow::Result;
use cgfuzz_base::console::Console;
use cgfuzz_base::text::{name_some, plural, shell_word};
use cgfuzz_runner::{Sanitizer, Sanitizers};
use cgfuzz_triage::cli::options::TargetOptions;
use cgfuzz_triage::gate::BuildEvidence;
use cgfuzz_triage::pipeline::{Pipeline, Settings};
use cgfuzz_triage::store::{CorpusUse, Store};
use cgfuzz_triage::subject::Subject;

use super::inputs::{InputOptions, Inputs, seeds_or_archive};
use super::{FuzzTarget, Health, Measurement, SearchDriver, SearchOptions, SearchResult, checks};
use crate::coverage::inputs::InputSource;
use crate::coverage::{self, Phase};
use crate::engine::{ProgramEngine, SearchConfig, Statistics, StopConditions};

/// This many seeds are used to see how the target takes its input, and whether they follow the grammar.
const SEEDS_TRIED: usize = 32;

#[derive(Debug, Clone)]
pub struct ProgramOptions {
    pub target: TargetOptions,
    /// The builds of `--check`: each a program, or a list of sanitizers.
    pub checks: Vec<PathBuf>,
    pub inputs: InputOptions,
}

pub struct ProgramTarget {
    /// Names the code that the search cannot see into.
    pub warning: Option<String>,
    /// The build that is fuzzed.
    pub subject: Subject,
    /// The builds of `--check`.
    pub checking: Vec<Subject>,
    pub inputs: Inputs,
    /// The gcov lines that the last search reached, by file name and number.
    pub reached_lines: Vec<(String, u32)>,
}

impl ProgramOptions {
    pub fn fuzzed_sanitizers(&self) -> Option<Sanitizers> {
        checks::fuzzed_sanitizers(&self.target, &self.checks)
    }

    /// The builds of `--check` that are files, and not lists of sanitizers.
    pub fn check_files(&self) -> impl Iterator<Item = &PathBuf> {
        let checks = self.checks.iter();
        checks.filter(|check| checks::sanitizers_in(check).is_none())
    }

    /// Makes the paths of the builds mean the files of the checkout at the absolute `root`.
    pub fn move_to(&mut self, root: &Path) -> Result<()> {
        for check in &mut self.checks {
            if checks::sanitizers_in(check).is_none() {
                *check = root.join(&*check);
            }
        }
        self.target.move_to(root)
    }

    /// Reads the inputs, and builds the program if it is a source file.
    pub fn open(&self, options: &SearchOptions, console: &mut Console) -> Result<ProgramTarget> {
        let mut fuzzed = self.target.clone();
        fuzzed.sanitize = self.fuzzed_sanitizers();
        fuzzed.build(console)?;
        let mut named = self.inputs.clone();
        if let Some(target) = self.target.target.as_deref() {
            named.seed_paths = seeds_or_archive(&named.seed_paths, target, console);
        }
        let mut inputs = named.read()?;
        let seeds = inputs.sample_seeds(SEEDS_TRIED)?;
        let seeds: Vec<_> = seeds.iter().map(Vec::as_slice).collect();
        let (mut subject, mut checking) =
            checks::open_builds(&self.target, &self.checks, &seeds, console)?;
        subject.target.check_searchable()?;
        inputs.add_from_beside(&subject, console)?;
        if subject.target.is_server() {
            inputs.add_line_by_line()?;
        }
        for build in checking.iter_mut().chain([&mut subject]) {
            build.allows_inert = options.allows_inert;
        }
        let mut warning = None;
        if let Some(gap) = subject
            .target
            .uninstrumented()
            .filter(|_| !subject.target.has_lines())
        {
            let under_msan = if subject.target.artifact.sanitizers.has(Sanitizer::Memory) {
                ". Nor can MSan, which may therefore report memory that was written there"
            } else {
                ""
            };
            console.warn(warning.insert(format!(
                "the search cannot see into {}: no instrumentation{under_msan}",
                name_some(&gap.parts)
            )));
        }
        if let Some(text) = what_breakpoints_miss(&subject, &seeds) {
            console.warn(warning.insert(text));
        }
        if let Some(grammar) = &inputs.grammar
            && !seeds.is_empty()
            && seeds.iter().all(|seed| grammar.parse(seed).is_none())
        {
            console.warn("the seeds do not follow --grammar, so only their bytes are mutated; does it allow their spaces and last newline?");
        }
        Ok(ProgramTarget {
            subject,
            checking,
            inputs,
            reached_lines: Vec::new(),
            warning,
        })
    }
}

impl FuzzTarget for ProgramTarget {
    fn name(&self) -> &str {
        &self.subject.name
    }

    fn warning(&self) -> Option<&str> {
        self.warning.as_deref()
    }

    fn builds(&self) -> Vec<&Subject> {
        [&self.subject].into_iter().chain(&self.checking).collect()
    }

    fn measurement(&mut self, options: &SearchOptions, further: &[PathBuf]) -> Option<Measurement> {
        let Subject {
            target, mut limits, ..
        } = self.subject.clone();
        let seeds = self.inputs.seeds.clone();
        let folder = options.corpus_folder(self.name());
        let further = further.to_vec();
        Some(Box::new(move |cancel| {
            limits.cancel = cancel.clone();
            let stored = cgfuzz_base::files::scan::Scan::of(&folder)?.files;
            // The corpus has a copy of each seed, named by its content.
            let names: HashSet<_> = seeds.iter().map(|seed| folder.join(&seed.name)).collect();
            let found = stored
                .into_iter()
                .chain(further)
                .filter(|file| !names.contains(file));
            let seeds = seeds
                .into_iter()
                .map(|seed| (Phase::Seeds, InputSource::Seed(seed)));
            let mut all: Vec<_> = seeds
                .chain(found.map(|file| (Phase::Fuzzing, InputSource::File(file))))
                .collect();
            coverage::inputs::sort(&mut all);
            coverage::replay::measure(&target, &limits, &all, false, &mut |_| {})
        }))
    }

    fn start_triage(&self, options: &SearchOptions, store: &Store) -> Result<Pipeline> {
        let mut settings = Settings::new(options.reproduction_attempts, options.workers);
        settings.min_severity = options.policy.min_severity;
        let mut pipeline = Pipeline::start(store, &self.subject, settings)?;
        for build in &self.checking {
            pipeline.add_companion(build)?;
        }
        Ok(pipeline)
    }

    fn fuzz(&mut self, mut driver: SearchDriver) -> Result<SearchResult> {
        let subject = &self.subject;
        let store = driver.store;
        let schedule = store.schedule(&subject.name);
        let mut config =
            self.inputs
                .configure(subject, driver.options, schedule, driver.console)?;
        config.arrivals = driver.join_remote(subject, config.folder.path(), config.max_size)?;
        let is_quiet = driver.is_quiet;
        let (result, output) = driver.run(self, |pipeline, console| {
            if !is_quiet {
                announce(&config, console);
            }
            Ok(ProgramEngine::start(config, pipeline))
        })?;
        if let Some(schedule) = &output.schedule {
            store.set_schedule(&self.subject.name, schedule)?;
        }
        self.reached_lines = output.reached_lines;
        Ok(result)
    }

    fn health(
        &self,
        options: &SearchOptions,
        total: &Statistics,
        builds: &[BuildEvidence],
        store: &Store,
    ) -> Result<Health> {
        let corpus = CorpusUse {
            target: self.name().to_owned(),
            arguments: self.subject.target.spec.args.clone(),
            folder: options.corpus_folder(self.name()),
        };
        Health::of_program(self, corpus, total, builds, store)
    }
}

/// For a binary without instrumentation: why it is fuzzed blind, or which libraries the user should name.
fn what_breakpoints_miss(subject: &Subject, seeds: &[&[u8]]) -> Option<String> {
    if let Some(reason) = subject.target.why_blind() {
        return Some(format!(
            "the target is fuzzed blind, since {reason}; for coverage, build it with `cgfuzz build`, or with CC='cgfuzz cc'"
        ));
    }
    // This is only advice, so a library that does not bear breakpoints must not end the search.
    let busy = subject.target.busy_libraries(&subject.limits, seeds).ok()?;
    let options: Vec<_> = busy
        .iter()
        .map(|name| format!("--library {}", shell_word(name)))
        .collect();
    (!busy.is_empty()).then(|| {
        format!(
            "much of the target's work happens in {}, which the search cannot see into; add {}",
            name_some(&busy),
            options.join(" ")
        )
    })
}

fn announce(config: &SearchConfig, console: &mut Console) {
    let is_endless = config.stop == StopConditions::default();
    console.note(&format!(
        "fuzzing with {}, from {} and {} in {} (--rng-seed {}){}",
        plural(config.workers, "worker"),
        plural(config.seeds.len(), "seed"),
        plural(config.stored.len(), "input"),
        config.folder.path().display(),
        config.rng_seed,
        if is_endless { "; Ctrl-C ends it" } else { "" },
    ));
}
