//! The nightly job: many targets, one time budget, one state folder and one verdict.
//!
//! ```text
//! | builds | turns of re-checking, fuzzing and triage | rest of triage, pruning | reports |
//!                                              search ^                 closing ^    time ^
//! ```
//!
//! Paths are relative to the configuration's folder, which is the working directory throughout.

mod config;
pub mod discover;
mod member;
mod prepare;
mod prune;
mod schedule;
mod shell;
mod turns;

use std::collections::BTreeSet;
use std::fs;
use std::io::ErrorKind;
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use anyhow::Result;
use cgfuzz_base::console::Console;
use cgfuzz_base::error::Context;
use cgfuzz_base::interrupts;
use cgfuzz_base::text::plural;
use cgfuzz_triage::cli::verdict::{self, Decision};
use cgfuzz_triage::export::{Export, Format, JobResult, TargetResult};
use cgfuzz_triage::gate::{Exit, Verdict};
use cgfuzz_triage::store::{Record, Store, Suppression};
pub use config::{BuildCommands, JobConfig, TargetConfig};
pub use member::Member;

use crate::search::StatsFile;

const TICK: Duration = Duration::from_millis(10);
const REPORTS: [(Format, &str); 4] = [
    (Format::Sarif, "findings.sarif"),
    (Format::Junit, "junit.xml"),
    (Format::Markdown, "summary.md"),
    (Format::Html, "index.html"),
];
const STATS: &str = "stats.jsonl";
/// Tells a suppression that the configuration owns from one that `cgfuzz suppress` made.
const CONFIGURED: &str = " (configured)";

#[derive(Debug, Clone, Copy)]
struct Deadlines {
    search: Instant,
    closing: Instant,
}

impl Deadlines {
    fn new(started: Instant, time: Duration) -> Self {
        let before_end = |share: f64, most: u64| {
            started + time.saturating_sub(time.mul_f64(share).min(Duration::from_secs(most)))
        };
        Self {
            search: before_end(0.2, 90),
            closing: before_end(0.03, 5),
        }
    }
}

/// A job whose reports are written.
pub struct Finished {
    pub verdict: Verdict,
    pub result: JobResult,
    pub members: Vec<Member>,
    pub records: Vec<Record>,
    pub store: Store,
    pub reports: PathBuf,
    /// The names of all builds of its targets.
    builds: BTreeSet<String>,
}

pub fn run(config: JobConfig, console: &mut Console) -> Result<Finished> {
    interrupts::listen();
    let JobConfig {
        cores,
        state,
        reports,
        ..
    } = config;
    clear_reports(&reports)?;
    let stats = StatsFile::open(&config.stats.unwrap_or_else(|| reports.join(STATS)))?;
    let store = open_store(&state, config.suppressions)?;
    let deadlines = Deadlines::new(config.started, config.time);
    let new_member = |target| Member::new(target, &state, &store, &stats);
    let mut members: Vec<_> = config.targets.into_iter().map(new_member).collect();

    prepare::all(
        &config.build,
        &mut members,
        cores,
        deadlines.search,
        console,
    );
    turns::fuzz(&mut members, &store, cores, deadlines);
    turns::close(&mut members, &store, cores, deadlines.closing);

    let evidence: Vec<_> = members
        .iter_mut()
        .map(|member| member.evidence(config.is_replay))
        .collect();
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
    for (member, target) in members.iter_mut().zip(&verdict.targets) {
        target
            .problem
            .iter()
            .for_each(|problem| member.fail(problem));
    }
    let mut healthy: Vec<_> = members
        .iter_mut()
        .zip(&verdict.targets)
        .filter(|(_, target)| target.is_healthy)
        .map(|(member, _)| member)
        .collect();
    if !config.is_replay {
        turns::prune(
            healthy.iter_mut().map(|member| &mut **member).collect(),
            cores,
            deadlines.closing,
        );
    }
    healthy
        .iter()
        .try_for_each(|member| member.keep_baseline(&store))?;

    let is_checked = |record: &Record| record.targets.keys().any(|name| builds.contains(name));
    let is_ours = |record: &Record| {
        members
            .iter()
            .any(|member| record.is_of(&member.config.name))
    };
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
    let result = job_result(&members, &verdict, config.is_replay);
    let mut export = Export::new(&store, &records);
    export.job = Some(&result);
    if config.is_partial {
        let names: Vec<_> = members
            .iter()
            .map(|member| member.config.name.as_str())
            .collect();
        export.category = format!("cgfuzz/{}", names.join(","));
    }
    for (format, name) in REPORTS {
        export.write(format, &reports.join(name))?;
    }
    Ok(Finished {
        verdict,
        result,
        members,
        records,
        store,
        reports,
        builds,
    })
}

fn target_result(member: &Member) -> TargetResult {
    let mut result = TargetResult::default();
    result.name.clone_from(&member.config.name);
    result.error.clone_from(&member.error);
    if let Some(total) = member.recorder.total() {
        result.executions = total.executions;
        result.seconds = total.seconds;
        result.coverage = total.coverage.to_string();
        result.corpus_size = total.corpus_size.saturating_sub(member.pruned);
    }
    result
}

fn job_result(members: &[Member], verdict: &Verdict, is_replay: bool) -> JobResult {
    let work = if is_replay { "replayed" } else { "fuzzed" };
    let mut job = JobResult::default();
    job.verdict = match verdict.exit {
        Exit::Passed => format!("passed, with {} {work}", plural(members.len(), "target")),
        Exit::Failed => verdict.reasons.clone(),
        Exit::Incomplete => format!("incomplete: {}", verdict.reasons),
    };
    job.is_complete = verdict.exit != Exit::Incomplete;
    job.has_passed = verdict.exit == Exit::Passed;
    job.targets = members.iter().map(target_result).collect();
    job.failing.clone_from(&verdict.failing);
    job
}

impl Finished {
    /// Makes the findings of this job's builds known, if the gate allows it.
    pub fn acknowledge(mut self) -> Result<Exit> {
        if self.verdict.may_acknowledge() {
            for record in &mut self.records {
                record.targets.retain(|name, _| self.builds.contains(name));
            }
            self.records.retain(|record| !record.targets.is_empty());
            self.store.acknowledge(&self.records)?;
        }
        Ok(self.verdict.exit)
    }
}

/// A folder that is made here keeps itself out of version control.
fn create_folder(folder: &Path) -> Result<()> {
    if !folder.is_dir() {
        fs::create_dir_all(folder).to("create", folder)?;
        fs::write(folder.join(".gitignore"), "*\n").to("write in", folder)?;
    }
    Ok(())
}

/// So that a job that is killed does not leave the last one's verdict as its own.
fn clear_reports(folder: &Path) -> Result<()> {
    create_folder(folder)?;
    for (_, name) in REPORTS {
        cgfuzz_base::files::check_own_report(&folder.join(name))?;
    }
    for name in REPORTS.map(|(_, name)| name).into_iter().chain([STATS]) {
        match fs::remove_file(folder.join(name)) {
            Err(cause) if cause.kind() == ErrorKind::NotFound => {}
            removed => removed.to("replace", folder.join(name))?,
        }
    }
    Ok(rustix::fs::access(folder, rustix::fs::Access::WRITE_OK).to("write in", folder)?)
}

/// The suppressions are stored, so that `report` and `triage` agree with the job.
fn open_store(state: &Path, mut configured: Vec<Suppression>) -> Result<Store> {
    create_folder(state)?;
    cgfuzz_triage::store::check_nightly_state(state)?;
    let mut store = Store::create(&state.join("crashes"))?;
    configured
        .iter_mut()
        .for_each(|suppression| suppression.reason += CONFIGURED);
    store.edit_suppressions(|all| {
        all.retain(|suppression| !suppression.reason.ends_with(CONFIGURED));
        all.extend(configured);
    })?;
    Ok(store)
}
