//! `cgfuzz report`: lists a crash directory's findings, and runs nothing.

use std::path::PathBuf;

use anyhow::Result;
use serde::Serialize;

use super::console::Console;
use super::findings::{self, Finding};
use crate::store::{DEFAULT_DIRECTORY, Store};
use crate::text::plural;

/// List the findings; nothing is run
#[derive(Debug, clap::Args)]
#[group(skip)]
#[command(after_help = "\
Examples:
  cgfuzz report
  cgfuzz report nightly/crashes --json")]
pub struct Args {
    /// The crash directory [default: crashes]
    #[arg(value_name = "DIR")]
    directory: Option<PathBuf>,
    /// The same as DIR
    #[arg(long, value_name = "DIR", conflicts_with = "directory")]
    crashes: Option<PathBuf>,
    /// Print one JSON object
    #[arg(long)]
    json: bool,
}

#[derive(Serialize)]
struct Output<'a> {
    format: u32,
    findings: Vec<Finding<'a>>,
    damaged: Vec<String>,
}

pub fn run(args: Args) -> Result<()> {
    let mut console = Console::new();
    let store = Store::open(&args.directory.or(args.crashes).unwrap_or_else(|| DEFAULT_DIRECTORY.into()))?;
    let listing = store.list()?;
    let damaged: Vec<_> = listing.damaged.iter().map(ToString::to_string).collect();
    damaged.iter().for_each(|damage| console.warn(damage));
    if let count @ 1.. = store.waiting().len() {
        console
            .warn(&format!("{} in the inbox still to look at; run `cgfuzz triage`", plural(count, "crash")));
    }
    if args.json {
        super::print_json(&Output {
            format: 1,
            findings: findings::to_json(&store, &listing.records),
            damaged,
        })
    } else {
        super::print(&findings::table(&store, &listing.records))
    }
}
