//! `cgfuzz classify`: groups saved reports into bugs.

use std::collections::HashMap;
use std::fs::{self, File};
use std::io::{self, BufWriter, Read, Write};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use cgfuzz_base::text::{plural, printable};

use crate::analysis::Analyzer;
use crate::classify::{Classifier, Row};
use crate::wording::prefixed;

const MAX_LOG_BYTES: u64 = 256 << 20;
/// How many logs the table names under each bug. The JSON names them all.
const LOGS_SHOWN: usize = 3;

/// Classify and group saved crash reports; nothing is run or stored
#[derive(Debug, clap::Args)]
#[group(skip)]
#[command(after_help = "\
Examples:
  cgfuzz classify logs/
  ./fuzz crash.bin 2>&1 | cgfuzz classify - --json")]
pub struct Args {
    /// Log files, folders of them, or - for standard input
    #[arg(required = true, value_name = "LOG")]
    logs: Vec<PathBuf>,
    /// Pass over frames whose function, file or module matches this glob; repeatable
    #[arg(long, value_name = "PATTERN")]
    ignore_frame: Vec<String>,
    /// Print one JSON object, with a row for each report
    #[arg(long)]
    json: bool,
}

#[derive(serde::Serialize)]
struct Output<'a> {
    format: u32,
    reports: &'a [Row],
    /// The logs in which no report was found.
    no_report: &'a [String],
}

pub fn run(args: Args) -> Result<()> {
    let mut analyzer = Analyzer::new(&args.ignore_frame)?;
    let mut classifier = Classifier::new(&mut analyzer);
    let mut no_report = Vec::new();
    for path in expand(args.logs)? {
        let source = path.to_string_lossy();
        let log = read_log(&path).with_context(|| format!("cannot read {}", printable(&source)))?;
        if classifier.add(&source, &cgfuzz_base::secrets::known().mask_bytes(&log)) == 0 {
            let hint = if is_compressed(&log) {
                "; it is compressed, so unpack it first"
            } else {
                ""
            };
            eprintln!("warning: no report in {}{hint}", printable(&source));
            no_report.push(source.into_owned());
        }
    }
    let rows = classifier.finish();
    for warning in analyzer.take_warnings() {
        eprintln!("warning: {}", printable(&warning));
    }
    match print(
        &Output {
            format: 1,
            reports: &rows,
            no_report: &no_report,
        },
        args.json,
    ) {
        Err(error) if error.kind() == io::ErrorKind::BrokenPipe => Ok(()),
        result => result.context("cannot write the result"),
    }
}

/// Replaces each folder with the files under it, in order of name.
fn expand(paths: Vec<PathBuf>) -> Result<Vec<PathBuf>> {
    let mut files = Vec::new();
    for path in paths {
        if path == Path::new("-") || !path.is_dir() {
            files.push(path);
            continue;
        }
        let before = files.len();
        list_folder(&path, &mut files)?;
        ensure!(
            files.len() > before,
            "{} holds no files; name the logs, or a folder of them",
            printable(&path.to_string_lossy())
        );
    }
    Ok(files)
}

fn list_folder(folder: &Path, files: &mut Vec<PathBuf>) -> Result<()> {
    let mut entries = fs::read_dir(folder)
        .and_then(Iterator::collect::<io::Result<Vec<_>>>)
        .with_context(|| format!("cannot list {}", printable(&folder.to_string_lossy())))?;
    entries.sort_by_cached_key(fs::DirEntry::file_name);
    for entry in entries
        .iter()
        .filter(|entry| !entry.file_name().as_encoded_bytes().starts_with(b"."))
    {
        // Links to folders are not followed, since they can form a loop.
        if entry.file_type().is_ok_and(|kind| kind.is_dir()) {
            list_folder(&entry.path(), files)?;
        } else if entry.path().is_file() {
            files.push(entry.path());
        }
    }
    Ok(())
}

fn read_log(path: &Path) -> Result<Vec<u8>> {
    const TOO_LARGE: &str = "it is larger than 256 MiB; split it, or pass only its end with `tail -c 50M LOG | cgfuzz classify -`";
    let input: Box<dyn Read> = if path == Path::new("-") {
        Box::new(io::stdin())
    } else {
        let file = File::open(path)?;
        ensure!(file.metadata()?.len() <= MAX_LOG_BYTES, TOO_LARGE);
        Box::new(file)
    };
    let mut log = Vec::new();
    input.take(MAX_LOG_BYTES + 1).read_to_end(&mut log)?;
    ensure!(log.len() as u64 <= MAX_LOG_BYTES, TOO_LARGE);
    Ok(log)
}

fn is_compressed(log: &[u8]) -> bool {
    let magics: [&[u8]; 5] = [
        b"\x1f\x8b",
        b"PK\x03\x04",
        b"\xfd7zXZ",
        b"\x28\xb5\x2f\xfd",
        b"BZh",
    ];
    magics.iter().any(|magic| log.starts_with(magic))
}

fn print(output: &Output, json: bool) -> io::Result<()> {
    let mut out = BufWriter::new(io::stdout().lock());
    if json {
        serde_json::to_writer(&mut out, output)?;
        writeln!(out)?;
    } else {
        print_bugs(output.reports, &mut out)?;
    }
    out.flush()
}

/// Lists the bugs, the gravest and then the most frequent first.
fn print_bugs(rows: &[Row], out: &mut impl Write) -> io::Result<()> {
    let mut by_id: HashMap<&str, Vec<&Row>> = HashMap::new();
    for row in rows {
        by_id.entry(&row.id).or_default().push(row);
    }
    let mut bugs: Vec<Vec<&Row>> = by_id.into_values().collect();
    for reports in &mut bugs {
        reports.sort_by_key(|row| std::cmp::Reverse((row.severity, row.function.is_some())));
    }
    bugs.sort_by_key(|reports| {
        (
            std::cmp::Reverse((reports[0].severity, reports.len())),
            &reports[0].id,
        )
    });
    for reports in &bugs {
        let row = reports[0];
        let function = prefixed(" in ", row.function.as_ref());
        let place = row.file.as_ref().zip(row.line);
        let place = place.map_or(String::new(), |(file, line)| format!(" at {file}:{line}"));
        let title = format!("{}{function}{place}", row.class);
        writeln!(out, "{}  {:8}  {}", row.id, row.severity, printable(&title))?;
        writeln!(out, "    {}", printable(&row.message))?;
        let mut logs: Vec<&str> = reports.iter().map(|row| row.source.as_str()).collect();
        logs.dedup();
        let more = if logs.len() > LOGS_SHOWN { ", ..." } else { "" };
        logs.truncate(LOGS_SHOWN);
        let count = plural(reports.len(), "report");
        writeln!(out, "    {count}: {}{more}", printable(&logs.join(", ")))?;
    }
    let bugs = plural(bugs.len(), "bug");
    writeln!(out, "{bugs} in {}", plural(rows.len(), "report"))
}
