//! The nightly job: many targets, one time budget, one state folder and one verdict.
//!
//! ```text
//! | builds | turns of re-checking, fuzzing and triage | rest of triage, pruning | reports |
//!                                              search ^                 closing ^    time ^
//! ```
//!
//! Paths are relative to the configuration's folder, which is the working directory throughout.

pub mod config;
pub mod discover;
mod member;
mod prepare;
mod schedule;
mod shell;
mod turns;
mod verdict;
mod work;

use std::fs;
use std::io::ErrorKind;
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use anyhow::Result;
use cgfuzz_triage::cli::console::Console;
use cgfuzz_triage::cli::{Exit, interrupts};
use cgfuzz_triage::error::Context;
use cgfuzz_triage::export::{Export, Format, JobResult};
use cgfuzz_triage::store::{NIGHTLY_STATE, Record, Store, Suppression};
use config::Config;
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
        Self { search: before_end(0.2, 90), closing: before_end(0.03, 5) }
    }
}

pub struct Plan {
    pub config: Config,
    pub started: Instant,
    pub time: Duration,
    /// Whether the configuration has more targets than this job.
    pub is_partial: bool,
}

/// A job whose reports are written.
pub struct Finished {
    pub exit: Exit,
    pub result: JobResult,
    pub members: Vec<Member>,
    pub records: Vec<Record>,
    pub store: Store,
    pub reports: PathBuf,
}

pub fn run(plan: Plan, console: &mut Console) -> Result<Finished> {
    interrupts::listen();
    let Config { settings, build, targets, suppressions } = plan.config;
    let state = settings.state.unwrap_or_else(|| NIGHTLY_STATE.into());
    let reports = settings.reports.unwrap_or_else(|| "cgfuzz-reports".into());
    clear_reports(&reports)?;
    let figures = StatsFile::open(&settings.stats.unwrap_or_else(|| reports.join(STATS)))?;
    let store = open_store(&state, suppressions)?;
    let cores =
        settings.workers.unwrap_or_else(|| std::thread::available_parallelism().map_or(1, usize::from));
    let deadlines = Deadlines::new(plan.started, plan.time);
    let mut members: Vec<_> =
        targets.into_iter().map(|target| Member::new(target, &state, &store, &figures)).collect();

    prepare::all(&build, &mut members, cores, deadlines.search, console);
    turns::fuzz(&mut members, &store, cores, deadlines);
    turns::close(&mut members, &store, cores, deadlines.closing);

    let mut listing = store.list()?;
    listing.damaged.iter().for_each(|damage| console.error(&damage.to_string()));
    let is_ours =
        |record: &Record| members.iter().any(|member| record.targets.contains_key(&member.config.name));
    listing.records.retain(|record| !plan.is_partial || is_ours(record));
    for record in listing.records.iter().filter(|record| record.status.is_open() && !is_ours(record)) {
        let id = &record.id;
        console.warn(&format!(
            "{id} stays open unchecked, since its target is not configured; suppress it if that is gone"
        ));
    }
    let (exit, result) = verdict::judge(&mut members, &listing.records, listing.damaged.len());
    let mut export = Export::new(&store, &listing.records);
    export.job = Some(&result);
    if plan.is_partial {
        let names: Vec<_> = members.iter().map(|member| member.config.name.as_str()).collect();
        export.category = format!("cgfuzz/{}", names.join(","));
    }
    for (format, name) in REPORTS {
        export.write(format, &reports.join(name))?;
    }
    Ok(Finished { exit, result, members, records: listing.records, store, reports })
}

impl Finished {
    /// Makes this job's findings known. A job that was not done may be red for another reason, or be
    /// read by nobody, so its findings stay new.
    pub fn acknowledge(mut self) -> Result<Exit> {
        if self.exit != Exit::Incomplete {
            for record in &mut self.records {
                record
                    .targets
                    .retain(|name, _| self.members.iter().any(|member| member.config.name == *name));
            }
            self.records.retain(|record| !record.targets.is_empty());
            self.store.acknowledge(&self.records)?;
        }
        Ok(self.exit)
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
    for name in REPORTS.map(|(_, name)| name).into_iter().chain([STATS]) {
        match fs::remove_file(folder.join(name)) {
            Err(cause) if cause.kind() == ErrorKind::NotFound => {}
            removed => removed.to("replace", folder.join(name))?,
        }
    }
    Ok(rustix::fs::access(folder, rustix::fs::Access::WRITE_OK).map_err(Into::into).to("write in", folder)?)
}

/// The suppressions are stored, so that `report` and `triage` agree with the job.
fn open_store(state: &Path, mut configured: Vec<Suppression>) -> Result<Store> {
    create_folder(state)?;
    let mut store = Store::create(&state.join("crashes"))?;
    configured.iter_mut().for_each(|suppression| suppression.reason += CONFIGURED);
    store.edit_suppressions(|all| {
        all.retain(|suppression| !suppression.reason.ends_with(CONFIGURED));
        all.extend(configured);
    })?;
    Ok(store)
}
