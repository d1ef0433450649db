//! `cgfuzz triage`: triages what is waiting, loose or imported, and re-checks every finding.

use std::collections::{BTreeMap, BTreeSet};
use std::path::PathBuf;
use std::time::{Duration, Instant};

use anyhow::{Result, bail, ensure};
use serde::Serialize;

use super::console::Console;
use super::findings::{self, Finding};
use super::options::{FailOn, TargetOptions, TriageOptions};
use super::service::{Choice, ServiceOptions};
use super::sync::{self, RemoteOptions};
use super::{Exit, interrupts, units};
use crate::import::import;
use crate::pipeline::{Outcome, Pipeline, Settings};
use crate::remote::IfMissing;
use crate::store::{Command, DEFAULT_DIRECTORY, Record, Status, Store};
use crate::subject::{Subject, Tested};
use crate::text::{plural, printable, shell_word};

/// The files that did not fail are all in the JSON; a terminal gets this many.
const PASSED_SHOWN: usize = 20;

/// Triage what is waiting, loose or imported, and re-check every finding
#[derive(Debug, clap::Args)]
#[group(skip)]
#[command(after_help = "\
Examples:
  cgfuzz triage                                   is each finding in crashes/ still there?
  cgfuzz triage --target ./fuzz --import afl-out  turn another fuzzer's crash files into findings")]
pub struct Args {
    /// The crash directory [default: crashes]
    #[arg(value_name = "DIR")]
    directory: Option<PathBuf>,
    /// The same as DIR
    #[arg(long, value_name = "DIR", conflicts_with = "directory")]
    crashes: Option<PathBuf>,
    /// Crash files, a folder of them, another fuzzer's output or another crash directory; only read; repeatable
    #[arg(long, value_name = "PATH")]
    import: Vec<PathBuf>,
    /// Take a target that is gone, by its name, off the findings; repeatable
    #[arg(long, value_name = "NAME")]
    forget: Vec<String>,
    /// Inputs to run at once, or `auto`
    #[arg(long, value_name = "N", default_value = "1", value_parser = units::workers)]
    workers: usize,
    /// How long triage may take; minimizing is cut first [default: as long as it needs]
    #[arg(long, value_name = "D", value_parser = units::duration)]
    triage_time: Option<Duration>,
    /// Group and replay, but leave the inputs as they are
    #[arg(long)]
    no_minimize: bool,
    /// Print one JSON object
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    triage: TriageOptions,
    #[command(flatten)]
    remote: RemoteOptions,
    #[command(flatten)]
    target: TargetOptions,
    #[command(flatten)]
    service: ServiceOptions,
}

#[derive(Serialize)]
struct Output<'a> {
    format: u32,
    findings: Vec<Finding<'a>>,
    not_crashing: Vec<String>,
    untriaged: usize,
    /// Why targets could not be run.
    errors: &'a [String],
}

/// What there is to do besides each target's own findings.
#[derive(Default)]
struct Extra {
    files: Vec<PathBuf>,
    findings: BTreeSet<String>,
}

pub fn run(args: &Args) -> Result<Exit> {
    let mut console = Console::new();
    // With findings of its own it may be the first to use a remote; without, a missing one is a mistake.
    let has_own = !args.import.is_empty() || args.root().exists();
    let remote = args.remote.open(if has_own { IfMissing::Create } else { IfMissing::Refuse })?;
    let store = args.open_store()?;
    for name in &args.forget {
        let count = store.forget_target(name)?;
        ensure!(count > 0, "no finding comes from a target named {name}; `cgfuzz report --json` lists them");
        console.note(&format!("{name} is taken off {}", plural(count, "finding")));
    }
    let (mut outcomes, mut errors) = (Vec::new(), Vec::new());
    if let Some(Err(error)) =
        remote.as_ref().map(|remote| sync::receive_findings(remote, &store, &mut console))
    {
        console.warn(&format!("{error}; only the findings that are here are triaged"));
        errors.push(error.to_string());
    }
    let extra = gather(args, &store, &mut console)?;
    let records = store.list()?.records;
    let known = recorded_targets(&store, &records);
    let chosen = match args.choice().name(&known) {
        Some(name) => BTreeMap::from([(name.clone(), known.get(&name).cloned())]),
        None => known.into_iter().map(|(name, command)| (name, Some(command))).collect(),
    };
    if chosen.is_empty() && !extra.files.is_empty() {
        bail!(
            "{} to triage, but no record says what to run; give --target",
            plural(extra.files.len(), "file")
        );
    }
    let started = Instant::now();
    for (name, command) in chosen.iter().take_while(|_| interrupts::count() == 0) {
        let opened = match command {
            Some(command) => args.choice().open_recorded(&mut console, name, &store, command),
            None => args.choice().open(&mut console, &[]),
        };
        let time = args.triage_time.map(|time| time.saturating_sub(started.elapsed()));
        match opened.and_then(|subject| args.triage(&store, &subject, (&records, &extra), time, &mut console))
        {
            Ok(outcome) => outcomes.push(outcome),
            Err(error) if args.choice().is_given() => return Err(error),
            Err(error) => {
                let (problem, word) = (super::describe(&error), shell_word(name));
                errors.push(format!(
                    "the findings of {name} were not re-checked: {problem}\n\
                     If it has moved, give --name {word} with --target; if it is gone, --forget {word}"
                ));
                console.error(&errors[errors.len() - 1]);
            }
        }
    }
    let exit = args.report(&store, &outcomes, &errors, &mut console)?;
    let is_sent = remote.map_or(Ok(true), |remote| sync::send_findings(&remote, &store, &mut console))?;
    Ok(if is_sent && errors.is_empty() && outcomes.len() == chosen.len() { exit } else { Exit::Incomplete })
}

fn gather(args: &Args, store: &Store, console: &mut Console) -> Result<Extra> {
    let mut extra = Extra { files: store.loose_files()?, ..Extra::default() };
    for path in &args.import {
        let imported = import(store, path)?;
        if imported.files.is_empty() && imported.findings.is_empty() {
            console.warn(&format!("{} holds nothing to import", path.display()));
        }
        imported.damaged.iter().for_each(|damage| console.warn(&damage.to_string()));
        extra.files.extend(imported.files);
        extra.findings.extend(imported.findings);
    }
    extra.files.sort();
    extra.files.dedup();
    Ok(extra)
}

/// How to run each target that the directory knows of, by its latest record.
pub(super) fn recorded_targets(store: &Store, records: &[Record]) -> BTreeMap<String, Command> {
    let mut by_age: Vec<_> = records.iter().collect();
    by_age.sort_by_key(|record| &record.last_seen);
    let exposures = by_age.into_iter().flat_map(|record| &record.targets);
    let recorded = exposures.filter_map(|(name, exposure)| Some((name.clone(), exposure.command.clone()?)));
    recorded
        .chain(store.waiting().into_iter().map(|(_, arrival)| (arrival.target, arrival.command)))
        .collect()
}

impl Args {
    fn choice(&self) -> Choice<'_> {
        Choice { program: &self.target, service: &self.service }
    }

    fn root(&self) -> PathBuf {
        self.directory.clone().or_else(|| self.crashes.clone()).unwrap_or_else(|| DEFAULT_DIRECTORY.into())
    }

    fn open_store(&self) -> Result<Store> {
        let root = self.root();
        if self.import.is_empty() && self.remote.sync.is_none() {
            Store::open(&root)?; // a mistyped name must not pass as a directory without findings
        }
        for path in &self.import {
            crate::error::Context::to(std::fs::metadata(path), "import", path)?;
        }
        Ok(Store::create(&root)?)
    }

    fn triage(
        &self,
        store: &Store,
        subject: &Subject<Tested>,
        (records, extra): (&[Record], &Extra),
        time: Option<Duration>,
        console: &mut Console,
    ) -> Result<Outcome> {
        let mut settings = Settings::new(self.triage.reproduction_attempts, self.workers);
        settings.minimizes = !self.no_minimize;
        let pipeline = Pipeline::start(store, subject, settings)?;
        let is_own = |record: &&Record| record.targets.contains_key(&subject.name);
        let is_stranger = !records.iter().any(|record| is_own(&record)) && extra.files.is_empty();
        if is_stranger && !records.is_empty() && extra.findings.is_empty() {
            let name = &subject.name;
            console.warn(&format!("no finding comes from a target named {name}, so it cannot show one fixed; if it is an earlier target under a new path, give that one's --name"));
        }
        for record in records.iter().filter(|record| !is_own(record)) {
            let has_no_command = record.targets.values().all(|exposure| exposure.command.is_none());
            if self.choice().is_given() && (is_stranger || has_no_command) {
                pipeline.try_finding(&record.id);
            }
        }
        extra.files.iter().for_each(|path| pipeline.import(path.clone()));
        Ok(findings::conclude(pipeline, time, console)?)
    }

    fn report(
        &self,
        store: &Store,
        outcomes: &[Outcome],
        errors: &[String],
        console: &mut Console,
    ) -> Result<Exit> {
        let listing = store.list()?;
        listing.damaged.iter().for_each(|damage| console.warn(&damage.to_string()));
        let lacks_command = |record: &&Record| {
            record.status != Status::Fixed && record.targets.values().all(|e| e.command.is_none())
        };
        if let (count @ 1.., false) =
            (listing.records.iter().filter(lacks_command).count(), self.choice().is_given())
        {
            console.warn(&format!(
                "{} came without a command; give --target to re-check them",
                plural(count, "finding")
            ));
        }
        let passed_all =
            |path: &&PathBuf| outcomes.iter().all(|outcome| outcome.passed_files.binary_search(path).is_ok());
        let passed = outcomes.iter().take(1).flat_map(|outcome| &outcome.passed_files).filter(passed_all);
        let not_crashing: Vec<_> = passed.map(|path| path.display().to_string()).collect();
        let untriaged = outcomes.iter().map(|outcome| outcome.untriaged).sum();
        if self.json {
            let findings = findings::to_json(store, &listing.records);
            super::print_json(&Output { format: 1, findings, not_crashing, untriaged, errors })?;
        } else {
            super::print(&(list_passed(&not_crashing) + &findings::table(store, &listing.records)))?;
        }
        store.acknowledge(&listing.records)?;
        let unchecked_news = listing.records.iter().filter(|record| record.status.is_news());
        let mut failed = outcomes.iter().flat_map(|outcome| &outcome.findings).chain(unchecked_news);
        let fail_on = self.triage.fail_on;
        let is_red = failed.any(|record| fail_on.stops(record)) || untriaged > 0 && fail_on != FailOn::Never;
        let was_cut = outcomes.iter().any(|outcome| outcome.unchecked > 0);
        Ok(if was_cut {
            Exit::Incomplete
        } else if is_red {
            Exit::Failed
        } else {
            Exit::Passed
        })
    }
}

fn list_passed(paths: &[String]) -> String {
    if paths.is_empty() {
        return String::new();
    }
    let mut lines = vec![format!("{} did not crash:", plural(paths.len(), "file"))];
    lines.extend(paths.iter().take(PASSED_SHOWN).map(|path| format!("  {}", printable(path))));
    if paths.len() > PASSED_SHOWN {
        lines.push(format!("  and {} more, which --json names", paths.len() - PASSED_SHOWN));
    }
    lines.join("\n") + "\n"
}
