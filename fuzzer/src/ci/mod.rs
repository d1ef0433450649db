//! The nightly job: many targets, one time budget, one state folder and one verdict.
//!
//! ```text
//! | builds | turns of re-checking, fuzzing and triage | rest of triage, pruning | line coverage, reports |
//!                                              search ^                 closing ^    time ^
//! ```
//!
//! If other commits are to be built, that comes before the reports, and the search ends earlier.
//! Paths are relative to the configuration's folder, which is the working directory throughout.

mod base;
mod bisect;
mod borrowing;
mod change;
mod commands;
mod config;
mod coverage;
pub mod discover;
mod folders;
mod nightly;
mod past;
pub mod preflight;
mod prepare;
mod prune;
mod revisions;
mod schedule;
mod target_run;
mod turns;

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use anyhow::Result;
pub use bisect::{Answer, Bisection, Trial};
use cgfuzz_base::console::Console;
use cgfuzz_base::interrupts;
use cgfuzz_base::text::plural;
use cgfuzz_triage::cli::verdict::{self, Decision};
use cgfuzz_triage::export::{Export, JobResult, TargetResult};
use cgfuzz_triage::gate::{Exit, JobVerdict};
use cgfuzz_triage::store::{Record, Store};
pub use commands::{TargetBuild, Tree};
pub use config::{BuildCommands, ConfigSource, JobConfig, TargetConfig};
use coverage::JobCoverage;
use folders::{REPORTS, STATS, clear_reports, open_store};
pub use folders::{create_folder, create_state};
use past::Past;
pub use revisions::{Revisions, Wanted};
pub use target_run::TargetRun;

use crate::search::StatsFile;

const TICK: Duration = Duration::from_millis(10);

#[derive(Debug, Clone, Copy)]
struct Deadlines {
    /// When the last search must end.
    search: Instant,
    /// When triage and pruning must end, to leave time for the reports.
    closing: Instant,
}

impl Deadlines {
    fn new(started: Instant, time: Duration) -> Self {
        // A deadline lies `share` of the job's time before its end, but at most `most` seconds before it.
        let before_end = |share: f64, most: u64| {
            started + time.saturating_sub(time.mul_f64(share).min(Duration::from_secs(most)))
        };
        Self {
            search: before_end(0.2, 90),
            closing: before_end(0.03, 5),
        }
    }
}

pub struct FinishedJob {
    pub verdict: JobVerdict,
    pub result: JobResult,
    pub runs: Vec<TargetRun>,
    pub records: Vec<Record>,
    pub store: Store,
    pub reports: PathBuf,
    pub past: Past,
    /// The names of all builds of its targets.
    builds: BTreeSet<String>,
}

pub fn run(config: JobConfig, console: &mut Console) -> Result<FinishedJob> {
    interrupts::listen();
    let mut past = Past::new(&config, console);
    let JobConfig {
        cores,
        state,
        reports,
        ..
    } = config;
    clear_reports(&reports)?;
    let stats = StatsFile::open(&config.stats.unwrap_or_else(|| reports.join(STATS)))?;
    let store = open_store(&state, config.suppressions)?;
    let new_run = |target| TargetRun::new(target, &state, &store, &stats);
    let mut runs: Vec<_> = config.targets.into_iter().map(new_run).collect();
    let coverage = JobCoverage::new(&state, &reports, &runs)?;
    let for_coverage = coverage.reserve(&runs, cores, config.time);
    let deadlines = Deadlines::new(config.started, config.time.saturating_sub(for_coverage));

    search(&mut runs, &mut past, &store, cores, deadlines, console);
    let coverage_end = deadlines.closing + for_coverage;
    // This comes before the base's build, which might replace what is measured.
    if config.base.is_some() {
        let records = store.list()?.records;
        runs.iter_mut()
            .for_each(|run| run.measure_findings_too(&store, &records));
        let is_kept = vec![false; runs.len()];
        coverage.measure(&mut runs, &is_kept, cores, coverage_end);
    }
    let mut evidence: Vec<_> = runs
        .iter_mut()
        .map(|run| run.evidence(config.is_replay))
        .collect();
    past.compare(&mut runs, &mut evidence, &store, coverage_end)?;
    let builds: BTreeSet<_> = evidence
        .iter()
        .flat_map(|target| &target.builds)
        .map(|build| build.name.clone())
        .collect();
    let Decision {
        verdict,
        mut records,
        ..
    } = verdict::decide(&store, evidence, interrupts::count() > 0, console)?;
    for (run, target) in runs.iter_mut().zip(&verdict.targets) {
        target.problem.iter().for_each(|problem| run.fail(problem));
    }
    let is_kept: Vec<_> = verdict
        .targets
        .iter()
        .map(|target| verdict.may_keep(target))
        .collect();
    let kept = runs
        .iter_mut()
        .zip(&is_kept)
        .filter(|(_, is_kept)| **is_kept);
    let mut kept: Vec<_> = kept.map(|(run, _)| run).collect();
    if !config.is_replay {
        let pruned = kept.iter_mut().map(|run| &mut **run);
        turns::prune(pruned.collect(), cores, deadlines.closing);
    }
    kept.iter().try_for_each(|run| run.keep_baseline(&store))?;
    if config.base.is_none() {
        coverage.measure(&mut runs, &is_kept, cores, coverage_end);
    }

    let is_checked = |record: &Record| record.targets.keys().any(|name| builds.contains(name));
    let is_ours = |record: &Record| runs.iter().any(|run| record.is_of(&run.config.name));
    records.retain(|record| !config.is_partial || is_checked(record) || is_ours(record));
    for record in records
        .iter()
        .filter(|record| record.status.is_open() && !is_checked(record))
    {
        let id = &record.id;
        console.warn(&format!(
            "{id} stays open unchecked, since this job did not run its target; suppress it if that is gone"
        ));
    }
    past.bisect(&runs, &store, &mut records, coverage_end)?;
    let mut result = job_result(&runs, &verdict, config.is_replay);
    past.describe(&verdict, &mut result);
    write_reports(&store, &records, &result, config.is_partial, &reports)?;
    Ok(FinishedJob {
        verdict,
        result,
        runs,
        records,
        store,
        reports,
        past,
        builds,
    })
}

/// Builds, fuzzes and triages the targets.
fn search(
    runs: &mut [TargetRun],
    past: &mut Past,
    store: &Store,
    cores: usize,
    deadlines: Deadlines,
    console: &Console,
) {
    let building = Instant::now();
    prepare::all(runs, cores, deadlines.search, console);
    past.prepare(runs, building.elapsed());
    let searching = deadlines.search.saturating_duration_since(Instant::now());
    let reserve = past.reserve(runs, store, searching);
    let triage_end = turns::fuzz(runs, store, cores, deadlines, reserve);
    turns::close(runs, store, cores, triage_end);
}

fn write_reports(
    store: &Store,
    records: &[Record],
    job: &JobResult,
    is_partial: bool,
    folder: &Path,
) -> Result<()> {
    let mut export = Export::new(store, records);
    export.job = Some(job);
    if is_partial {
        let names: Vec<_> = job.targets.iter().map(|row| row.name.as_str()).collect();
        export.category = format!("cgfuzz/{}", names.join(","));
    }
    for (format, name) in REPORTS {
        export.write(format, &folder.join(name))?;
    }
    Ok(())
}

fn target_result(run: &TargetRun) -> TargetResult {
    let mut result = TargetResult::default();
    result.name.clone_from(&run.config.name);
    result.error.clone_from(&run.error);
    result.warning = run
        .target
        .as_ref()
        .and_then(|target| Some(target.warning()?.to_owned()));
    if let Some(total) = run.recorder.total() {
        result.executions = total.executions;
        result.seconds = total.seconds;
        result.coverage = total.coverage.to_string();
        result.corpus_size = total.corpus_size.saturating_sub(run.pruned);
    }
    result
}

fn job_result(runs: &[TargetRun], verdict: &JobVerdict, is_replay: bool) -> JobResult {
    let work = if is_replay { "replayed" } else { "fuzzed" };
    let mut job = JobResult::default();
    job.verdict = match verdict.exit {
        Exit::Passed => format!("passed, with {} {work}", plural(runs.len(), "target")),
        Exit::Failed => verdict.reasons.clone(),
        Exit::Incomplete => format!("incomplete: {}", verdict.reasons),
    };
    job.is_complete = verdict.exit != Exit::Incomplete;
    job.has_passed = verdict.exit == Exit::Passed;
    job.targets = runs.iter().map(target_result).collect();
    job.lines = runs.iter().filter_map(coverage::row).collect();
    job.failing.clone_from(&verdict.failing);
    job
}

impl FinishedJob {
    /// Marks this job's findings as reported, so that they are no longer new, if the verdict allows it.
    pub fn acknowledge(mut self) -> Result<Exit> {
        if self.verdict.may_acknowledge() {
            for record in &mut self.records {
                record.targets.retain(|name, _| self.builds.contains(name));
            }
            self.records.retain(|record| !record.targets.is_empty());
            self.store.acknowledge(&self.records)?;
            for run in &self.runs {
                self.past.note_run(&self.store, &run.config.name)?;
            }
        }
        Ok(self.verdict.exit)
    }
}
