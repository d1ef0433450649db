//! What `run` and `api` share: one search of one target, its verdict, and the JSON of both.

use std::collections::BTreeSet;
use std::path::PathBuf;

use anyhow::Result;
use cgfuzz_base::console::Console;
use cgfuzz_triage::cli::json::Findings;
use cgfuzz_triage::cli::sync::SyncOptions;
use cgfuzz_triage::cli::table;
use cgfuzz_triage::cli::verdict::{self, Decision};
use cgfuzz_triage::gate::{Exit, JobVerdict, TargetEvidence, TargetVerdict};
use cgfuzz_triage::remote::{IfMissing, SyncReport};
use cgfuzz_triage::store::{DEFAULT_DIRECTORY, Record, Status, Store};
use serde::Serialize;

use crate::engine::Statistics;
use crate::search::{
    FuzzTarget, Health, Recorder, SearchDriver, SearchOptions, SearchResult, StatsFile,
};

#[derive(Debug, clap::Args)]
pub struct OutputOptions {
    /// The crash directory
    #[arg(long, value_name = "DIR", default_value = DEFAULT_DIRECTORY)]
    crashes: PathBuf,
    /// Append the figures to this file during the run, a JSON object on each line
    #[arg(long, value_name = "FILE")]
    stats: Option<PathBuf>,
    /// Print one JSON object
    #[arg(long)]
    pub json: bool,
}

/// Opens a target with `open`, fuzzes and judges it, and has `print` show the result.
pub fn fuzz<T: FuzzTarget>(
    mut options: SearchOptions,
    sync: SyncOptions,
    output: &OutputOptions,
    open: impl FnOnce(&SearchOptions, &mut Console) -> Result<T>,
    print: impl FnOnce(T, &JudgedRun, &Console) -> Result<()>,
) -> Result<Exit> {
    let mut console = Console::new();
    let stats = output.stats.as_deref().map(StatsFile::open).transpose()?;
    // A bad URL is reported before the target is built or started.
    sync.remote.open(IfMissing::Create)?;
    options.sync = Some(sync);
    let mut target = open(&options, &mut console)?;
    let store = Store::create(&output.crashes)?;
    let mut recorder = Recorder::new(&store, target.name(), stats);
    let mut driver = SearchDriver::new(&options, &store, &mut console);
    driver.recorder = Some(&mut recorder);
    let result = target.fuzz(driver)?;
    let health = target.health(&options, &result.statistics, &result.triage.builds, &store)?;
    let judged = JudgedRun::judge(&store, &options, result, &health, &mut console)?;
    print(target, &judged, &console)?;
    judged.finish(&mut console)
}

#[derive(Serialize)]
pub struct RunJson<'a> {
    format: u32,
    #[serde(flatten)]
    statistics: &'a Statistics,
    #[serde(skip_serializing_if = "Option::is_none")]
    sync: Option<&'a SyncReport>,
    /// Why the run did not really test the target, if it did not.
    problem: Option<&'a str>,
    #[serde(flatten)]
    findings: Findings<'a>,
    /// The ids of stored findings that no longer fail.
    fixed: BTreeSet<&'a str>,
    /// The ids of those that neither failed nor could be shown fixed.
    unchecked: BTreeSet<&'a str>,
    untriaged: usize,
}

/// One target's search with the gate's verdict. The findings that it showed to be fixed are already closed.
pub struct JudgedRun<'a> {
    store: &'a Store,
    options: &'a SearchOptions,
    pub statistics: Statistics,
    sync: Option<SyncReport>,
    verdict: JobVerdict,
    findings: Vec<Record>,
    untriaged: usize,
}

impl<'a> JudgedRun<'a> {
    fn judge(
        store: &'a Store,
        options: &'a SearchOptions,
        result: SearchResult,
        health: &Health,
        console: &mut Console,
    ) -> Result<Self> {
        let mut outcome = result.triage;
        let untriaged = outcome.untriaged();
        health.add_to(&mut outcome.builds);
        let target = TargetEvidence {
            policy: options.policy,
            error: None,
            builds: outcome.builds,
        };
        let Decision {
            verdict,
            records: mut findings,
            ..
        } = verdict::decide(store, vec![target], false, console)?;
        let ids: BTreeSet<_> = outcome.findings.iter().map(|record| &record.id).collect();
        findings.retain(|record| ids.contains(&record.id) && record.status != Status::Fixed);
        let judged = Self {
            store,
            options,
            statistics: result.statistics,
            sync: result.sync,
            verdict,
            findings,
            untriaged,
        };
        if judged.target().is_healthy {
            health.keep_as_baseline(store)?;
        }
        Ok(judged)
    }

    fn target(&self) -> &TargetVerdict {
        &self.verdict.targets[0]
    }

    pub fn json(&self) -> RunJson<'_> {
        let target = self.target();
        RunJson {
            format: 1,
            statistics: &self.statistics,
            sync: self.sync.as_ref(),
            problem: target.problem.as_deref(),
            findings: Findings::new(self.store, &self.findings),
            fixed: target
                .fixed
                .iter()
                .map(|finding| finding.id.as_str())
                .collect(),
            unchecked: target
                .undecided
                .iter()
                .map(|finding| finding.id.as_str())
                .collect(),
            untriaged: self.untriaged,
        }
    }

    /// The table of findings. An incomplete run says why instead, since "no findings" would
    /// mislead.
    pub fn table(&self) -> String {
        if self.findings.is_empty() && self.verdict.exit == Exit::Incomplete {
            return format!("incomplete: {}\n", self.verdict.reasons);
        }
        table(self.store, &self.findings)
    }

    /// Once the findings have been printed, marks them as known, here and on the remote.
    fn finish(self, console: &mut Console) -> Result<Exit> {
        if let Some(problem) = &self.target().problem {
            console.error(&format!(
                "this run shows nothing about the target: {problem}"
            ));
        }
        if self.verdict.may_acknowledge() {
            self.store.acknowledge(&self.findings)?;
        }
        if let Some(sync) = &self.options.sync
            && self.sync.as_ref().is_some_and(|sync| sync.error.is_none())
        {
            sync.send_reported(self.store, console)?;
        }
        Ok(self.verdict.exit)
    }
}
