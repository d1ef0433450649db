//! What `run` and `api` share: where their results go, and the JSON of those results.

use std::path::PathBuf;

use anyhow::Result;
use cgfuzz_triage::cli::findings::{self, Finding};
use cgfuzz_triage::pipeline::Outcome;
use cgfuzz_triage::store::{DEFAULT_DIRECTORY, Store};
use serde::Serialize;

use crate::search::{StatsFile, Summary};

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
pub struct Fuzzed<'a> {
    format: u32,
    #[serde(flatten)]
    summary: &'a Summary,
    findings: Vec<Finding<'a>>,
    /// The ids of stored findings that no longer fail.
    fixed: &'a [String],
    untriaged: usize,
}

impl<'a> Fuzzed<'a> {
    pub fn new(store: &Store, summary: &'a Summary, outcome: &'a Outcome) -> Self {
        let findings = findings::to_json(store, &outcome.findings);
        Self { format: 1, summary, findings, fixed: &outcome.fixed, untriaged: outcome.untriaged }
    }
}
