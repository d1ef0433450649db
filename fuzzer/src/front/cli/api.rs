//! `cgfuzz api`: fuzzes an HTTP service, and triages what is found.

use std::path::PathBuf;

use anyhow::{Result, ensure};
use cgfuzz_base::console::Console;
use cgfuzz_triage::cli::sync::SyncOptions;
use cgfuzz_triage::cli::{print, print_json};
use cgfuzz_triage::gate::Exit;
use serde::Serialize;
use serde_json::Value;

use super::cov::save;
use super::fuzz::{JudgedRun, OutputOptions, RunJson, fuzz};
use crate::api::tally;
use crate::coverage::{self, html, lcov};
use crate::front::flags::ApiFlags;
use crate::search::{SearchOptions, ServiceTarget};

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
    api: ApiFlags,
    #[command(flatten)]
    sync: SyncOptions,
}

#[derive(Serialize)]
struct ApiJson<'a> {
    #[serde(flatten)]
    run: RunJson<'a>,
    requests: u64,
    operations: &'a [tally::OperationRow],
    passed_over: &'a [String],
    /// The line coverage of each source file, in the form that `cgfuzz cov --json` gives it.
    files: Value,
}

pub fn run(args: Args) -> Result<Exit> {
    let (api, search) = args.api.into_options();
    let open = |search: &SearchOptions, console: &mut Console| {
        let service = api.open(search, console)?;
        ensure!(
            service.subject.target.has_lines() || args.lcov.is_none() && args.html.is_none(),
            "--lcov and --html need a coverage agent; give --coverage-host, or --start for a Python service"
        );
        Ok(service)
    };
    let show = |service: ServiceTarget, judged: &JudgedRun, console: &Console| {
        let ServiceTarget {
            subject,
            description,
            progress,
            ..
        } = service;
        let requests = progress.requests;
        let operations = progress.tally.rows(&description);
        let lines = progress.tally.into_report(&subject.target.lines());
        if let Some(file) = &args.lcov {
            save(console, file, &lcov::render(&lines))?;
        }
        if let Some(folder) = &args.html {
            let page = html::render(&lines, &subject.name)?;
            save(console, &folder.join("index.html"), &page)?;
        }
        if args.output.json {
            return print_json(&ApiJson {
                run: judged.json(),
                requests,
                operations: &operations,
                passed_over: &description.passed_over,
                files: coverage::summary::json(&lines)["files"].take(),
            });
        }
        let lines = if lines.files().is_empty() {
            String::new()
        } else {
            coverage::summary::text(&lines) + "\n"
        };
        print(&format!(
            "{}\n{lines}{requests} requests, {}\n\n{}",
            tally::table(&operations),
            judged.statistics,
            judged.table()
        ))
    };
    fuzz(search, args.sync, &args.output, open, show)
}
