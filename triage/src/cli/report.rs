//! `cgfuzz report`: lists or exports a crash directory's findings, and runs nothing.

use std::collections::HashSet;
use std::path::{Path, PathBuf};

use anyhow::{Result, ensure};
use cgfuzz_base::console::Console;
use cgfuzz_base::text::plural;
use serde::Serialize;

use super::json::Findings;
use super::sync::{self, RemoteOptions};
use crate::cause;
use crate::export::{Export, Format};
use crate::remote::IfMissing;
use crate::store::{Record, Store};

/// List the causes and their findings, or export them as SARIF, JUnit, Markdown or HTML; nothing is run
#[derive(Debug, clap::Args)]
#[group(skip)]
#[command(after_help = "\
Examples:
  cgfuzz report
  cgfuzz report nightly/crashes --json
  cgfuzz report --only 9f2c --markdown issue.md
  cgfuzz report --html report.html --sarif findings.sarif
  cgfuzz report --markdown - >> \"$GITHUB_STEP_SUMMARY\"")]
pub struct Args {
    /// The crash directory [default: crashes, or else that of cgfuzz.toml]
    #[arg(value_name = "DIR")]
    directory: Option<PathBuf>,
    /// The same as DIR
    #[arg(long, value_name = "DIR", conflicts_with = "directory")]
    crashes: Option<PathBuf>,
    /// Only the cause of this finding, by its id or the start of that; repeatable
    #[arg(long, value_name = "ID")]
    only: Vec<String>,
    /// Write the open findings as SARIF 2.1.0, for code scanning; each FILE can be -, for stdout
    #[arg(long, value_name = "FILE")]
    sarif: Option<PathBuf>,
    /// Write JUnit XML, in which each open finding is a failed test
    #[arg(long, value_name = "FILE")]
    junit: Option<PathBuf>,
    /// Write Markdown, for a job summary
    #[arg(long, value_name = "FILE")]
    markdown: Option<PathBuf>,
    /// Write one page that needs no other file
    #[arg(long, value_name = "FILE")]
    html: Option<PathBuf>,
    /// The SARIF category; give each crash directory that is uploaded its own [default: cgfuzz]
    #[arg(long, value_name = "NAME", requires = "sarif")]
    sarif_category: Option<String>,
    /// Print one JSON object
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    remote: RemoteOptions,
}

#[derive(Serialize)]
struct Output<'a> {
    format: u32,
    #[serde(flatten)]
    findings: Findings<'a>,
    damaged: Vec<String>,
}

pub fn run(args: Args, default_crashes: &Path) -> Result<()> {
    let mut console = Console::new();
    let wanted = [
        (Format::Sarif, args.sarif),
        (Format::Junit, args.junit),
        (Format::Markdown, args.markdown),
        (Format::Html, args.html),
    ];
    let wanted: Vec<_> = wanted
        .into_iter()
        .filter_map(|(format, path)| Some((format, path?)))
        .collect();
    let is_stdout = |path: &Path| path == "-" || path == "/dev/stdout";
    let printed = wanted.iter().filter(|(_, path)| is_stdout(path)).count();
    ensure!(
        printed + usize::from(args.json) <= 1,
        "only one format can go to stdout; give the others a file"
    );
    for (index, (_, path)) in wanted.iter().enumerate() {
        let is_taken = wanted[..index].iter().any(|(_, earlier)| earlier == path);
        ensure!(
            !is_taken,
            "{} is named for two formats; give each its own file",
            path.display()
        );
    }
    let root = args
        .directory
        .or(args.crashes)
        .unwrap_or_else(|| default_crashes.to_owned());
    if let Some(remote) = args.remote.open(IfMissing::Refuse)? {
        sync::receive_findings(&remote, &Store::create(&root)?, &mut console)?;
    }
    let store = Store::open(&root)?;
    let mut listing = store.list()?;
    if listing.records.is_empty() && !Store::is_at(&root) {
        console.warn(&format!(
            "no run has written to {}; is it the crash directory?",
            root.display()
        ));
    }
    if !args.only.is_empty() {
        keep_causes_of(&args.only, &store, &mut listing.records)?;
    }
    let mut damaged = listing.damaged;
    for record in &listing.records {
        damaged.extend(store.damaged_contents(record));
    }
    let damaged: Vec<_> = damaged.iter().map(ToString::to_string).collect();
    damaged.iter().for_each(|damage| console.warn(damage));
    if let count @ 1.. = store.waiting().len() {
        console.warn(&format!(
            "{} in the inbox still to look at; run `cgfuzz triage`",
            plural(count, "crash")
        ));
    }
    let mut export = Export::new(&store, &listing.records);
    export.category = args.sarif_category.unwrap_or(export.category);
    export.lists_suppressed = !args.only.is_empty();
    for (format, path) in &wanted {
        if is_stdout(path) {
            super::print(&export.render(*format)?)?;
        } else {
            export.write(*format, path)?;
            console.note(&format!("wrote {}", path.display()));
        }
    }
    if printed > 0 {
        Ok(())
    } else if args.json {
        super::print_json(&Output {
            format: 1,
            findings: Findings::new(&store, &listing.records),
            damaged,
        })
    } else {
        super::print(&super::table(&store, &listing.records))
    }
}

/// Keeps the findings that share a cause with one of `ids`.
fn keep_causes_of(ids: &[String], store: &Store, records: &mut Vec<Record>) -> Result<()> {
    let mut named = HashSet::new();
    for id in ids {
        named.insert(super::find(store, id)?.id);
    }
    let mut kept = HashSet::new();
    for cause in cause::group(records) {
        if cause
            .findings
            .iter()
            .any(|record| named.contains(&record.id))
        {
            kept.extend(cause.findings.iter().map(|record| record.id.clone()));
        }
    }
    records.retain(|record| kept.contains(&record.id));
    Ok(())
}
