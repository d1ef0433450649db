//! `cgfuzz run`: fuzzes a target, and triages what is found.

use std::path::PathBuf;
use std::time::Duration;

use anyhow::{Result, bail};
use cgfuzz_triage::cli::console::Console;
use cgfuzz_triage::cli::findings::{self, Finding};
use cgfuzz_triage::cli::options::{FailOn, TargetOptions, TriageOptions};
use cgfuzz_triage::cli::{Exit, print, print_json, units};
use cgfuzz_triage::pipeline::{Outcome, Pipeline, Settings};
use cgfuzz_triage::store::{DEFAULT_DIRECTORY, Store};
use serde::Serialize;

use crate::search::{self, InputOptions, StopOptions, Summary};

/// Fuzz a target, and triage what is found
#[derive(Debug, clap::Args)]
#[command(mut_arg("target", |target| target.required(true)))]
#[command(after_help = "\
Examples:
  cgfuzz run --target parser.c --time 10m                  build a harness or a main, and fuzz it
  cgfuzz run --target ./tool --seeds samples -- --check @@  @@ stands for the input file
  cgfuzz run --target ./fuzz --time 1h --workers auto --fail-on new --json")]
pub struct Args {
    /// The crash directory
    #[arg(long, value_name = "DIR", default_value = DEFAULT_DIRECTORY)]
    crashes: PathBuf,
    /// Parallel workers, or `auto`
    #[arg(long, value_name = "N", default_value = "1", value_parser = units::workers)]
    workers: usize,
    /// Seed of the random choices; timing also steers the search [default: random]
    #[arg(long, value_name = "N")]
    rng_seed: Option<u64>,
    /// Print one JSON object
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    target: TargetOptions,
    #[command(flatten)]
    inputs: InputOptions,
    #[command(flatten)]
    stop: StopOptions,
    #[command(flatten)]
    triage: TriageOptions,
    /// How long triage may go on after the search; minimizing is cut first
    #[arg(long, value_name = "D", default_value = "60", value_parser = units::duration, help_heading = "Triage")]
    triage_time: Duration,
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
    let seeds = args.inputs.read_seeds()?;
    let tokens = args.inputs.read_dictionaries()?;
    let subject = args.target.open(&mut console, &seeds.iter().map(Vec::as_slice).collect::<Vec<_>>())?;
    subject.target.check_searchable()?;
    let store = Store::create(&args.crashes)?;
    let mut plan = args.inputs.plan(&subject, seeds, &mut console)?;
    (plan.workers, plan.stop, plan.tokens) = (args.workers, args.stop.clone(), tokens);
    plan.rng_seed = args.rng_seed.unwrap_or(plan.rng_seed);

    let pipeline =
        Pipeline::start(&store, &subject, Settings::new(args.triage.reproduction_attempts, args.workers))?;
    let searched = search::run(plan, &pipeline, &mut console);
    // What was found before an error is still worth finishing.
    let outcome = findings::conclude(pipeline, Some(args.triage_time), &mut console);
    let (summary, outcome) = (searched?, outcome?);
    if summary.executions == 0 {
        bail!("the run ended before its first input; allow it more time");
    }
    report(args, &store, &summary, &outcome)?;
    store.acknowledge(&outcome.findings)?;
    let fail_on = args.triage.fail_on;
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
