//! `cgfuzz sync`: one exchange with a remote, or a view of the machines that use it.

use std::path::PathBuf;
use std::time::{Duration, SystemTime};

use anyhow::Result;
use cgfuzz_base::console::Console;
use cgfuzz_base::text::{plural, printable};
use cgfuzz_base::units;
use cgfuzz_triage::cli::{print, print_json, sync};
use cgfuzz_triage::gate::Exit;
use cgfuzz_triage::remote::{
    Address, CommonCorpus, CommonFindings, IfMissing, Machine, Remote, SeenMachine, SyncReport,
};
use cgfuzz_triage::store::{DEFAULT_DIRECTORY, Store};
use cgfuzz_triage::subject;
use serde::Serialize;

/// A machine is shown as silent once it was last seen over this many sync intervals plus `SLACK_SECONDS` ago.
const MISSED_ROUNDS: f64 = 3.0;
const SLACK_SECONDS: f64 = 5.0;

/// Exchange corpus and findings with a remote, once; or show its machines
#[derive(Debug, clap::Args)]
#[command(group = clap::ArgGroup::new("named").multiple(true))]
#[command(after_help = "\
Examples:
  cgfuzz sync s3://bucket/fuzz --target parser.c   the target's corpus, and all findings
  cgfuzz sync file:///mnt/fuzz                     the findings only
  cgfuzz sync file:///mnt/fuzz --status")]
#[expect(
    clippy::struct_excessive_bools,
    reason = "each is a flag of the command line"
)]
pub struct Args {
    /// file:///PATH, s3://, gs:// or az://BUCKET/PREFIX
    url: String,
    /// The target whose corpus to exchange; it only gives the name, and is not run
    #[arg(long, value_name = "T", group = "named")]
    target: Option<PathBuf>,
    /// The target's name in the remote [default: from its path]
    #[arg(long, value_parser = subject::check_name, group = "named")]
    name: Option<String>,
    /// The corpus, read and written [default: corpus/NAME]
    #[arg(long, value_name = "DIR", requires = "named")]
    corpus: Option<PathBuf>,
    /// The crash directory
    #[arg(long, value_name = "DIR", default_value = DEFAULT_DIRECTORY)]
    crashes: PathBuf,
    /// Send the corpus, and store none of the common one
    #[arg(long, requires = "named")]
    no_download: bool,
    /// List the machines with speed, coverage and when each was last seen; exchange nothing
    #[arg(long, conflicts_with_all = ["corpus", "crashes", "no_download"])]
    status: bool,
    /// Without keys in the environment, ask the cloud instance's metadata service for credentials
    #[arg(long)]
    instance_credentials: bool,
    /// Print one JSON object
    #[arg(long)]
    json: bool,
}

pub fn run(args: &Args) -> Result<Exit> {
    let name = args
        .name
        .clone()
        .or_else(|| args.target.as_deref().map(subject::default_name));
    let name = name.map(|name| subject::check_name(&name)).transpose();
    let name = name.map_err(|_| anyhow::anyhow!("--target gives no name; give --name"))?;
    let if_missing = if args.status {
        IfMissing::Refuse
    } else {
        IfMissing::Create
    };
    let remote = Remote::open(
        &Address::parse(&args.url)?,
        if_missing,
        args.instance_credentials,
    )?;
    if args.status {
        return show_status(&remote.machines(name.as_deref())?, args.json).map(|()| Exit::Passed);
    }
    let folder = |name: &str| crate::corpus::folder_of(name, args.corpus.as_deref());
    let mut corpus = name
        .map(|name| CommonCorpus::new(&remote, &name, &folder(&name)))
        .transpose()?;
    let mut findings = CommonFindings::new(&remote, &Store::create(&args.crashes)?);
    let exchanged = findings
        .receive(drop)
        .and_then(|()| findings.send())
        .and_then(|()| {
            corpus.as_mut().map_or(Ok(()), |corpus| {
                if args.no_download {
                    corpus.survey()
                } else {
                    corpus.download()
                }?;
                corpus.send()
            })
        });
    let mut console = Console::new();
    let mut report = SyncReport::new(&remote, corpus.as_mut(), &findings)?;
    sync::show_warnings(&remote, &mut console);
    report.error = exchanged.err().map(|error| error.to_string());
    report.error.iter().for_each(|error| console.error(error));
    sync::warn_of_unsent(&report, &mut console);
    if args.json {
        print_json(&SyncJson {
            format: 1,
            report: &report,
        })?;
    } else if report.error.is_none() {
        print(&format!("{}\n", printable(&sync::describe(&report))))?;
    }
    let is_whole = report.error.is_none() && report.unsent_inputs + report.unsent_findings == 0;
    Ok(if is_whole {
        Exit::Passed
    } else {
        Exit::Incomplete
    })
}

#[derive(Serialize)]
struct SyncJson<'a> {
    format: u32,
    #[serde(flatten)]
    report: &'a SyncReport,
}

#[derive(Serialize)]
struct MachineRow<'a> {
    #[serde(flatten)]
    machine: &'a Machine,
    /// `running`, `finished` or `silent`.
    state: &'static str,
    executions_per_second: f64,
    last_seen: String,
    #[serde(skip)]
    age: Duration,
}

impl<'a> MachineRow<'a> {
    fn new(
        SeenMachine {
            machine, last_seen, ..
        }: &'a SeenMachine,
    ) -> Self {
        let last_seen = SystemTime::now().min(*last_seen);
        let age = last_seen.elapsed().unwrap_or_default();
        let state = if machine.has_finished {
            "finished"
        } else if age.as_secs_f64() > machine.interval_seconds * MISSED_ROUNDS + SLACK_SECONDS {
            "silent"
        } else {
            "running"
        };
        let executions_per_second =
            machine.progress.executions as f64 / machine.progress.seconds.max(1e-3);
        let last_seen = humantime::format_rfc3339_seconds(last_seen).to_string();
        Self {
            machine,
            state,
            executions_per_second,
            last_seen,
            age,
        }
    }

    fn cells(&self) -> [String; 9] {
        let Machine {
            name,
            target,
            sanitizers,
            progress,
            ..
        } = self.machine;
        let text = |text: &str| {
            if text.is_empty() {
                "-".to_owned()
            } else {
                printable(text).chars().take(60).collect()
            }
        };
        [
            text(name),
            text(target),
            text(sanitizers),
            self.state.to_owned(),
            format!("{}/s", units::brief(self.executions_per_second)),
            match progress.coverage_kind.as_str() {
                kind @ ("edges" | "lines") => format!("{} {kind}", progress.covered),
                _ => text(""),
            },
            progress.corpus_size.to_string(),
            progress.findings.to_string(),
            format!("{} ago", units::clock(self.age)),
        ]
    }
}

fn show_status(machines: &[SeenMachine], is_json: bool) -> Result<()> {
    let rows: Vec<_> = machines.iter().map(MachineRow::new).collect();
    if is_json {
        return print_json(&serde_json::json!({"format": 1, "machines": rows}));
    } else if rows.is_empty() {
        return print("no machines\n");
    }
    let header = [
        "MACHINE",
        "TARGET",
        "SANITIZERS",
        "STATE",
        "SPEED",
        "COVERAGE",
        "CORPUS",
        "FINDINGS",
        "LAST SEEN",
    ];
    let table: Vec<_> = std::iter::once(header.map(str::to_owned))
        .chain(rows.iter().map(MachineRow::cells))
        .collect();
    let width = |column: usize| {
        table
            .iter()
            .map(|cells| cells[column].chars().count())
            .max()
            .unwrap_or(0)
    };
    let widths: [usize; 9] = std::array::from_fn(width);
    let line = |cells: &[String; 9]| {
        let padded: Vec<_> = cells
            .iter()
            .zip(widths)
            .map(|(cell, width)| format!("{cell:width$}"))
            .collect();
        padded.join("  ").trim_end().to_owned() + "\n"
    };
    let running: Vec<_> = rows.iter().filter(|row| row.state == "running").collect();
    let speed = running
        .iter()
        .fold(0.0, |sum, row| sum + row.executions_per_second);
    let total = format!(
        "{} running, {}/s in all",
        plural(running.len(), "machine"),
        units::brief(speed)
    );
    print(&format!(
        "{}{total}\n",
        table.iter().map(line).collect::<String>()
    ))
}
