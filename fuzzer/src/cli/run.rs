//! `cgfuzz run`: fuzzes a target, and triages what is found.

use std::path::PathBuf;

use anyhow::{Result, bail};
use cgfuzz_triage::cli::console::Console;
use cgfuzz_triage::cli::findings::{self, Finding};
use cgfuzz_triage::cli::options::FailOn;
use cgfuzz_triage::cli::sync::LinkOptions;
use cgfuzz_triage::cli::{Exit, print, print_json};
use cgfuzz_triage::pipeline::Outcome;
use cgfuzz_triage::remote::IfMissing;
use cgfuzz_triage::store::{DEFAULT_DIRECTORY, Store};
use serde::Serialize;

use crate::search::{Job, Recorder, StatsFile, Summary};

/// Fuzz a target, and triage what is found
#[derive(Debug, clap::Args)]
#[command(after_help = "\
Examples:
  cgfuzz run --target parser.c --time 10m                   build a harness or a main, and fuzz it
  cgfuzz run --target ./tool --seeds samples -- --check @@  @@ stands for the input file
  cgfuzz run --target ./fuzz --time 1h --workers auto --fail-on new --json")]
pub struct Args {
    /// The crash directory
    #[arg(long, value_name = "DIR", default_value = DEFAULT_DIRECTORY)]
    crashes: PathBuf,
    /// Append the figures to this file during the run, a JSON object on each line
    #[arg(long, value_name = "FILE")]
    stats: Option<PathBuf>,
    /// Print one JSON object
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    job: Job,
    #[command(flatten)]
    link: LinkOptions,
}

#[derive(Serialize)]
struct Output<'a> {
    format: u32,
    #[serde(flatten)]
    summary: &'a Summary,
    findings: Vec<Finding<'a>>,
    /// The ids of stored findings that no longer fail.
    fixed: &'a [String],
    untriaged: usize,
}

pub fn run(args: &Args) -> Result<Exit> {
    let mut console = Console::new();
    let stats = args.stats.as_deref().map(StatsFile::open).transpose()?;
    args.link.remote.open(IfMissing::Create)?; // a bad URL should not have to wait for a build
    let job = Job { link: Some(args.link.clone()), ..args.job.clone() };
    let ready = job.open(&mut console)?;
    let store = Store::create(&args.crashes)?;
    let mut recorder = Recorder::new(&store, &ready.subject.name, stats);
    let (summary, outcome) = job.fuzz(&ready, &store, &mut recorder, &mut console, &mut ())?;
    if summary.executions == 0 {
        bail!("the run ended before its first input; allow it more time");
    } else if summary.passes == 0 {
        console.warn("every input failed, so nothing behind that bug was fuzzed; fix it first");
    }
    report(args, &store, &summary, &outcome)?;
    store.acknowledge(&outcome.findings)?;
    if summary.sync.as_ref().is_some_and(|sync| sync.error.is_none()) {
        args.link.send_reported(&store, &mut console)?;
    }
    let fail_on = args.job.triage.fail_on;
    let is_red = outcome.findings.iter().any(|record| fail_on.stops(record))
        || outcome.untriaged > 0 && fail_on != FailOn::Never;
    Ok(if is_red { Exit::Failed } else { Exit::Passed })
}

fn report(args: &Args, store: &Store, summary: &Summary, outcome: &Outcome) -> Result<()> {
    if args.json {
        let findings = findings::to_json(store, &outcome.findings);
        print_json(&Output {
            format: 1,
            summary,
            findings,
            fixed: &outcome.fixed,
            untriaged: outcome.untriaged,
        })
    } else {
        print(&format!("{summary}\n\n{}", findings::table(store, &outcome.findings)))
    }
}
