//! What `run` and `api` share: where their results go, their verdict, and the JSON of both.

use std::collections::BTreeSet;
use std::path::PathBuf;

use anyhow::Result;
use cgfuzz_base::console::Console;
use cgfuzz_triage::cli::findings::{self, Finding};
use cgfuzz_triage::cli::verdict::{self, Decision};
use cgfuzz_triage::gate::{Exit, Policy, TargetEvidence, TargetVerdict, Verdict};
use cgfuzz_triage::pipeline::Outcome;
use cgfuzz_triage::store::{DEFAULT_DIRECTORY, Record, Status, Store};
use serde::Serialize;

use crate::search::{Health, SearchOptions, StatsFile, Summary};

#[derive(Debug, clap::Args)]
pub struct OutputOptions {
    /// The crash directory
    #[arg(long, value_name = "DIR", default_value = DEFAULT_DIRECTORY)]
    pub crashes: PathBuf,
    /// Append the figures to this file during the run, a JSON object on each line
    #[arg(long, value_name = "FILE")]
    stats: Option<PathBuf>,
    /// Print one JSON object
    #[arg(long)]
    pub json: bool,
}

impl OutputOptions {
    pub fn open_stats(&self) -> Result<Option<StatsFile>> {
        self.stats.as_deref().map(StatsFile::open).transpose()
    }
}

#[derive(Serialize)]
pub struct Json<'a> {
    format: u32,
    #[serde(flatten)]
    summary: &'a Summary,
    /// Why the run shows nothing about the target.
    problem: Option<&'a str>,
    findings: Vec<Finding<'a>>,
    /// The ids of stored findings that no longer fail.
    fixed: BTreeSet<&'a str>,
    /// The ids of those that neither failed nor could be shown fixed.
    unchecked: BTreeSet<&'a str>,
    untriaged: usize,
}

/// One target's run, judged, with its fixed findings closed.
pub struct Fuzzed<'a> {
    store: &'a Store,
    course: &'a SearchOptions,
    pub summary: Summary,
    verdict: Verdict,
    findings: Vec<Record>,
    untriaged: usize,
}

impl<'a> Fuzzed<'a> {
    pub fn judge(
        store: &'a Store,
        course: &'a SearchOptions,
        summary: Summary,
        mut outcome: Outcome,
        health: &Health,
        console: &mut Console,
    ) -> Result<Self> {
        let untriaged = outcome.untriaged();
        health.add_to(&mut outcome.builds);
        let target = TargetEvidence {
            policy: Policy::new(course.triage.fail_on),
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
        let fuzzed = Self {
            store,
            course,
            summary,
            verdict,
            findings,
            untriaged,
        };
        if fuzzed.target().is_healthy {
            health.keep_as_baseline(store)?;
        }
        Ok(fuzzed)
    }

    fn target(&self) -> &TargetVerdict {
        &self.verdict.targets[0]
    }

    pub fn json(&self) -> Json<'_> {
        let target = self.target();
        Json {
            format: 1,
            summary: &self.summary,
            problem: target.problem.as_deref(),
            findings: findings::to_json(self.store, &self.findings),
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

    /// "No findings" would be a claim, which a run that was not done cannot make.
    pub fn table(&self) -> String {
        if self.findings.is_empty() && self.verdict.exit == Exit::Incomplete {
            return format!("incomplete: {}\n", self.verdict.reasons);
        }
        findings::table(self.store, &self.findings)
    }

    /// Once the findings have been printed, makes them known here and to the fleet.
    pub fn finish(self, console: &mut Console) -> Result<Exit> {
        if let Some(problem) = &self.target().problem {
            console.error(&format!(
                "this run shows nothing about the target: {problem}"
            ));
        }
        if self.verdict.may_acknowledge() {
            self.store.acknowledge(&self.findings)?;
        }
        if let Some(link) = &self.course.link
            && self
                .summary
                .sync
                .as_ref()
                .is_some_and(|sync| sync.error.is_none())
        {
            link.send_reported(self.store, console)?;
        }
        Ok(self.verdict.exit)
    }
}
