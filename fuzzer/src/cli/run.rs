//! `cgfuzz run`: fuzzes a target, and triages what is found.

use anyhow::Result;
use cgfuzz_base::console::Console;
use cgfuzz_triage::cli::sync::LinkOptions;
use cgfuzz_triage::cli::{print, print_json};
use cgfuzz_triage::gate::Exit;
use cgfuzz_triage::remote::IfMissing;
use cgfuzz_triage::store::Store;

use super::fuzzed::{Fuzzed, OutputOptions};
use crate::search::{Job, Recorder};

/// Fuzz a target, and triage what is found
#[derive(Debug, clap::Args)]
#[command(after_help = "\
Examples:
  cgfuzz run --target parser.c --time 10m                   build a harness or a main, and fuzz it
  cgfuzz run --target ./tool --seeds samples -- --check @@  @@ stands for the input file
  cgfuzz run --target ./fuzz --time 1h --workers auto --fail-on new --json")]
pub struct Args {
    #[command(flatten)]
    output: OutputOptions,
    #[command(flatten)]
    job: Job,
    #[command(flatten)]
    link: LinkOptions,
}

pub fn run(args: &Args) -> Result<Exit> {
    let mut console = Console::new();
    let stats = args.output.open_stats()?;
    args.link.remote.open(IfMissing::Create)?; // a bad URL should not have to wait for a build
    let mut job = args.job.clone();
    job.course.link = Some(args.link.clone());
    let ready = job.open(&mut console)?;
    let store = Store::create(&args.output.crashes)?;
    let mut recorder = Recorder::new(&store, &ready.subject.name, stats);
    let (summary, outcome) = job.fuzz(&ready, &store, &mut recorder, &mut console, &mut ())?;
    let health = job.health(&ready, &summary, &outcome.builds, &store)?;
    let fuzzed = Fuzzed::judge(&store, &job.course, summary, outcome, &health, &mut console)?;
    if args.output.json {
        print_json(&fuzzed.json())?;
    } else {
        print(&format!("{}\n\n{}", fuzzed.summary, fuzzed.table()))?;
    }
    fuzzed.finish(&mut console)
}
