//! `cgfuzz replay`: runs one input and shows its symbolized report.

mod exchange;
mod gdb;
mod gdb_script;
mod shown;

use std::path::{Path, PathBuf};

use anyhow::{Result, bail, ensure};
use cgfuzz_base::console::Console;
use cgfuzz_base::files;
use cgfuzz_runner::messages;
use exchange::ShownExchange;
use gdb::Debugger;

use super::configured::{Configuration, Recorded};
use super::options::TargetOptions;
use super::service::{EitherTarget, ServiceOptions};
use crate::case::Case;
use crate::conditions::changed_variable;
use crate::gate::Exit;
use crate::replay::{Replayed, replay, tell_apart};
use crate::store::{Record, Reproducibility, Status, Store, TargetStatus};
use crate::subject::{AnyTarget, Subject};

/// The default number of attempts for a finding that is known not to fail every time.
const FLAKY_ATTEMPTS: u32 = 30;

/// Run one input and show its symbolized report; the exit status is 1 if it fails
#[derive(Debug, clap::Args)]
#[group(skip)]
#[command(after_help = "\
Examples:
  cgfuzz replay 9f2c                       a finding, by the start of its id
  cgfuzz replay 9f2c --gdb                 the same run, stopped at the fault
  cgfuzz replay input.bin --target ./fuzz  any file")]
pub struct Args {
    /// A finding's id, or its start, or an input file
    #[arg(value_name = "ID_OR_FILE")]
    what: PathBuf,
    /// The crash directory [default: crashes, or else that of cgfuzz.toml]
    #[arg(long, value_name = "DIR")]
    crashes: Option<PathBuf>,
    /// Run it under gdb, and stop at the fault
    #[arg(long, conflicts_with = "json")]
    gdb: bool,
    /// Runs to try until one fails [default: 1, and 30 for a flaky finding]
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u32).range(1..))]
    reproduction_attempts: Option<u32>,
    /// Print one JSON object
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    pub target: TargetOptions,
    #[command(flatten)]
    service: ServiceOptions,
}

/// What is to be run.
struct Chosen<'a> {
    subject: Subject<AnyTarget>,
    case: Case,
    /// The named finding's part for this target.
    in_target: Option<&'a TargetStatus>,
}

pub fn run(args: &mut Args, configuration: &dyn Configuration) -> Result<Exit> {
    args.target.needs_no_edges = true;
    let mut console = Console::new();
    let crashes = args
        .crashes
        .as_deref()
        .unwrap_or(configuration.crash_directory());
    let (store, record) = match args.finding(crashes)? {
        Some((store, record)) => (Some(store), Some(record)),
        None => (args.store_for_file(crashes), None),
    };
    let listing = store.as_ref().map(Store::list).transpose()?;
    let records = listing.unwrap_or_default().records;
    let mut chosen = match store.as_ref().zip(record.as_ref()) {
        Some((store, record)) => args.choose_finding(&mut console, configuration, store, record)?,
        None => args.choose_file(&mut console, configuration, store.as_ref(), &records)?,
    };
    chosen.split_if_only_lines_fail(&console, &records)?;
    let debugger = args
        .gdb
        .then(|| Debugger::new(&chosen.subject, &chosen.case));
    let debugger = debugger.transpose()?;
    let mut result = chosen.replay(&mut console, &records, args.reproduction_attempts)?;
    if let Some(store) = &store {
        tell_apart(&chosen.subject, store, &chosen.case, &mut result)?;
    }
    let found = &result.diagnoses;
    let wanted = record.as_ref().map(|record| record.id.as_str());
    let exchange = ShownExchange::of(&chosen.subject, &chosen.case)?;
    if let Some(exchange) = exchange.as_ref().filter(|_| !args.json) {
        super::print(&exchange.text())?;
    }
    if args.json {
        super::print_json(&shown::Output::new(
            found,
            &records,
            result.attempts,
            exchange,
        ))?;
    } else if found.is_empty() {
        let times = (result.attempts > 1).then(|| format!(" {} times", result.attempts));
        super::print(&format!("the input passed{}\n", times.unwrap_or_default()))?;
    } else if let Some(debugger) = debugger {
        let place = found.iter().position(|bug| Some(bug.id.as_str()) == wanted);
        let place = place.unwrap_or(found.len() - 1);
        let bug = &found[place];
        console.note(&format!(
            "running it under gdb, up to {}: {}",
            shown::title(bug),
            bug.message
        ));
        debugger.stop_at(found, place)?;
    } else {
        super::print(&shown::text(found, wanted))?;
    }
    Ok(if found.is_empty() {
        Exit::Passed
    } else {
        Exit::Failed
    })
}

impl Chosen<'_> {
    /// A search also sends a seed of several lines one line at a time, so a file is replayed both ways too.
    fn split_if_only_lines_fail(&mut self, console: &Console, records: &[Record]) -> Result<()> {
        let is_file_for_server = self.in_target.is_none() && self.subject.target.is_server();
        let Some(lines) = messages::line_by_line(&self.case.input).filter(|_| is_file_for_server)
        else {
            return Ok(());
        };
        let lines = Case::alone(&lines);
        let fails =
            |case| replay(&self.subject, case, records, 1).map(|run| !run.diagnoses.is_empty());
        if !fails(&self.case)? && fails(&lines)? {
            console.note("it passes as one message, and fails with each line as a message");
            self.case = lines;
        }
        Ok(())
    }

    /// Fails if a finding passes in a way that shows nothing.
    fn replay(
        &self,
        console: &mut Console,
        records: &[Record],
        attempts: Option<u32>,
    ) -> Result<Replayed> {
        if let count @ 1.. = self.case.history.inputs().count() {
            console.note(&format!(
                "this bug needs {count} earlier inputs, which run first"
            ));
        }
        let in_target = self.in_target;
        if let Some(advice) = in_target.and_then(TargetStatus::memory_advice) {
            console.note(&advice);
        }
        let is_flaky =
            in_target.is_some_and(|own| own.inputs[0].reproducibility != Reproducibility::Always);
        let attempts = attempts.unwrap_or(if is_flaky { FLAKY_ATTEMPTS } else { 1 });
        let result = replay(&self.subject, &self.case, records, attempts)?;
        result
            .warnings
            .iter()
            .for_each(|warning| console.warn(warning));
        if !result.diagnoses.is_empty() {
            return Ok(result);
        }
        if let Some(change) = in_target.and_then(|in_target| changed_variable(&in_target.variables))
        {
            bail!("cannot tell whether it still fails: {change}");
        }
        if let Some(doubt) = &result.doubt {
            ensure!(
                in_target.is_none(),
                "cannot tell whether it still fails: {doubt}; check the credentials and the service"
            );
            console.warn(doubt);
        }
        Ok(result)
    }
}

impl Args {
    fn either_target(&self) -> EitherTarget<'_> {
        EitherTarget {
            program: &self.target,
            service: &self.service,
        }
    }

    /// The finding that is meant: by its id, or by the path of its `.bin`.
    fn finding(&self, crashes: &Path) -> Result<Option<(Store, Record)>> {
        let name = self.what.file_name().unwrap_or_default().to_string_lossy();
        if self.what.exists() {
            let (Some((id, "bin" | "json" | "txt")), Some(folder)) =
                (cgfuzz_base::names::split_name(&name), self.what.parent())
            else {
                return Ok(None);
            };
            let store = Store::open(if folder.as_os_str().is_empty() {
                Path::new(".")
            } else {
                folder
            })?;
            return Ok(store.load(id).ok().flatten().map(|record| (store, record)));
        }
        let id = self.what.to_string_lossy().to_ascii_lowercase();
        let id = id.strip_prefix("crash_").unwrap_or(&id);
        if id.is_empty() || !id.bytes().all(|byte| byte.is_ascii_hexdigit()) {
            bail!(
                "{} is neither a file nor a finding's id; `cgfuzz report` lists the ids",
                self.what.display()
            );
        }
        let store = Store::open(crashes)?;
        let record = store.find(id)?;
        Ok(Some((store, record)))
    }

    fn chosen_target<'a>(&self, record: &'a Record) -> (&'a String, &'a TargetStatus) {
        let named = self
            .target
            .name()
            .and_then(|name| record.targets.get_key_value(&name));
        let is_open = |(_, in_target): &(_, &TargetStatus)| {
            in_target.status != Status::Fixed && in_target.command.is_some()
        };
        let open = || {
            let mut candidates = record.main_target().into_iter().chain(&record.targets);
            candidates.find(is_open)
        };
        named
            .or_else(open)
            .or_else(|| record.main_target())
            .expect("a record that was parsed has a target")
    }

    /// The crash directory that holds the file, or else `crashes`, if that exists.
    fn store_for_file(&self, crashes: &Path) -> Option<Store> {
        let mut folders = self.what.ancestors().skip(1).take(2);
        let root = folders.find(|folder| Store::is_at(folder));
        Store::open(root.unwrap_or(crashes)).ok()
    }

    fn choose_finding<'a>(
        &self,
        console: &mut Console,
        configuration: &dyn Configuration,
        store: &Store,
        record: &'a Record,
    ) -> Result<Chosen<'a>> {
        let (name, in_target) = self.chosen_target(record);
        let command = in_target.command.as_ref();
        // This is told before the service is started, or found to be down.
        ensure!(
            !self.gdb || command.is_none_or(|command| command.service.is_none()),
            gdb::NO_SERVICE
        );
        let case = store.read_case(record, &in_target.inputs[0])?;
        let recorded = Recorded {
            store,
            name,
            check_of: in_target.check_of.as_deref(),
            command,
        };
        Ok(Chosen {
            subject: recorded.open(console, self.either_target(), Some(configuration))?,
            case,
            in_target: Some(in_target),
        })
    }

    /// Without `--target`, a file runs on the crash directory's target, if there is just one.
    fn choose_file(
        &self,
        console: &mut Console,
        configuration: &dyn Configuration,
        store: Option<&Store>,
        records: &[Record],
    ) -> Result<Chosen<'static>> {
        let input = files::read_input(&self.what)?;
        let store = store.filter(|_| !self.either_target().is_given());
        let mut targets = store
            .map(|store| super::recorded::latest_commands(store, records))
            .unwrap_or_default();
        targets.retain(|name, _| {
            self.target
                .name
                .as_ref()
                .is_none_or(|wanted| wanted == name)
        });
        let subject = match store.zip(targets.first_key_value()) {
            Some((store, (name, command))) if targets.len() == 1 => {
                let recorded = Recorded {
                    store,
                    name,
                    check_of: None,
                    command: Some(command),
                };
                recorded.open(console, self.either_target(), Some(configuration))?
            }
            _ => self.either_target().open(console, &[&input])?,
        };
        Ok(Chosen {
            subject,
            case: Case::alone(&input),
            in_target: None,
        })
    }
}
