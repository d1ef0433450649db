//! `cgfuzz api`: fuzzes an HTTP service, and triages what is found.

use std::path::PathBuf;

use anyhow::{Result, ensure};
use cgfuzz_base::console::Console;
use cgfuzz_triage::cli::sync::LinkOptions;
use cgfuzz_triage::cli::{print, print_json};
use cgfuzz_triage::gate::Exit;
use cgfuzz_triage::remote::IfMissing;
use cgfuzz_triage::store::Store;
use serde::Serialize;
use serde_json::Value;

use super::cov::save;
use super::fuzzed::{Fuzzed, Json, OutputOptions};
use crate::api::{Job, tally};
use crate::coverage::{self, html, lcov};
use crate::search::Recorder;

/// Fuzz an HTTP service from its OpenAPI description. This changes and deletes the service's data
#[derive(Debug, clap::Args)]
#[command(after_help = "\
Examples:
  cgfuzz api --spec openapi.yaml --url http://127.0.0.1:8000 --start 'python app.py' --time 10m
  cgfuzz api --spec openapi.json --url http://127.0.0.1:8000 --bearer-env TOKEN --coverage-host 127.0.0.1:3001")]
pub struct Args {
    /// Write the lines reached as an LCOV tracefile
    #[arg(long, value_name = "FILE")]
    lcov: Option<PathBuf>,
    /// Write the lines reached to DIR/index.html
    #[arg(long, value_name = "DIR")]
    html: Option<PathBuf>,
    #[command(flatten)]
    output: OutputOptions,
    #[command(flatten)]
    job: Job,
    #[command(flatten)]
    link: LinkOptions,
}

#[derive(Serialize)]
struct Output<'a> {
    #[serde(flatten)]
    fuzzed: Json<'a>,
    requests: u64,
    operations: &'a [tally::Row],
    passed_over: &'a [String],
    /// For each source file, its lines by what reached them first.
    files: Value,
}

pub fn run(args: &Args) -> Result<Exit> {
    let mut console = Console::new();
    let stats = args.output.open_stats()?;
    args.link.remote.open(IfMissing::Create)?; // a bad URL should not have to wait for the service
    let mut job = args.job.clone();
    job.course.link = Some(args.link.clone());
    let ready = job.open(&mut console)?;
    let service = &ready.subject.target;
    ensure!(
        service.has_lines() || args.lcov.is_none() && args.html.is_none(),
        "--lcov and --html need a coverage agent; give --coverage-host, or --start for a Python service"
    );
    let store = Store::create(&args.output.crashes)?;
    let mut recorder = Recorder::new(&store, &ready.subject.name, stats);
    let (summary, progress, outcome) =
        job.fuzz(&ready, &store, &mut recorder, &mut console, &mut ())?;
    let health = job.health(&ready, &summary, &store);
    let fuzzed = Fuzzed::judge(&store, &job.course, summary, outcome, &health, &mut console)?;

    let (operations, requests) = (progress.tally.rows(&ready.description), progress.requests);
    let lines = progress.tally.into_report(&service.lines());
    if let Some(file) = &args.lcov {
        save(&console, file, &lcov::render(&lines))?;
    }
    if let Some(folder) = &args.html {
        save(
            &console,
            &folder.join("index.html"),
            &html::render(&lines, &ready.subject.name)?,
        )?;
    }
    if args.output.json {
        print_json(&Output {
            fuzzed: fuzzed.json(),
            requests,
            operations: &operations,
            passed_over: &ready.description.passed_over,
            files: coverage::summary::json(&lines)["files"].take(),
        })?;
    } else {
        let lines = if lines.files().is_empty() {
            String::new()
        } else {
            coverage::summary::text(&lines) + "\n"
        };
        let (operations, summary, findings) =
            (tally::table(&operations), &fuzzed.summary, fuzzed.table());
        print(&format!(
            "{operations}\n{lines}{requests} requests, {summary}\n\n{findings}"
        ))?;
    }
    fuzzed.finish(&mut console)
}
