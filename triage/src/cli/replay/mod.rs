//! `cgfuzz replay`: runs one input and shows its symbolized report.

mod shown;

use std::path::{Path, PathBuf};

use anyhow::{Result, bail};
use cgfuzz_base::console::Console;
use cgfuzz_base::files;

use super::options::TargetOptions;
use super::service::{EitherTarget, ServiceOptions};
use crate::case::Case;
use crate::conditions::changed_variable;
use crate::gate::Exit;
use crate::replay::replay;
use crate::store::{DEFAULT_DIRECTORY, Record, Reproducibility, Status, Store, TargetStatus};
use crate::subject::{AnyTarget, Subject};

/// The default number of attempts for a finding that is known not to fail every time.
const FLAKY_ATTEMPTS: u32 = 30;

/// Run one input and show its symbolized report; the exit status is 1 if it fails
#[derive(Debug, clap::Args)]
#[group(skip)]
#[command(after_help = "\
Examples:
  cgfuzz replay 9f2c                       a finding, by the start of its id
  cgfuzz replay input.bin --target ./fuzz  any file")]
pub struct Args {
    /// A finding's id, or its start, or an input file
    #[arg(value_name = "ID_OR_FILE")]
    what: PathBuf,
    /// The crash directory
    #[arg(long, value_name = "DIR", default_value = DEFAULT_DIRECTORY)]
    crashes: PathBuf,
    /// Runs to try until one fails [default: 1, and 30 for a flaky finding]
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u32).range(1..))]
    reproduction_attempts: Option<u32>,
    /// Print one JSON object
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    target: TargetOptions,
    #[command(flatten)]
    service: ServiceOptions,
}

pub fn run(args: &Args) -> Result<Exit> {
    let mut console = Console::new();
    let finding = args.finding()?;
    let mut attempts = 1;
    let (subject, case) = if let Some((store, record)) = &finding {
        let (name, in_target) = args.chosen_target(record);
        let stored = &in_target.inputs[0];
        if stored.reproducibility != Reproducibility::Always {
            attempts = FLAKY_ATTEMPTS;
        }
        let case = store.read_case(record, stored)?;
        let subject = match &in_target.command {
            Some(command) => {
                args.either_target()
                    .open_recorded(&mut console, name, store, command)?
            }
            None if args.either_target().is_given() => {
                args.either_target().open(&mut console, &[])?
            }
            None => bail!(
                "{} came from elsewhere, without a command; give --target",
                record.id
            ),
        };
        (subject, case)
    } else {
        let input = files::read_input(&args.what)?;
        (
            args.open_for_file(&mut console, &input)?,
            Case::alone(&input),
        )
    };
    let inputs = case.sequence();
    if inputs.len() > 1 {
        console.note(&format!(
            "this bug needs {} earlier inputs, which run first",
            inputs.len() - 1
        ));
    }
    let records = match &finding {
        Some((store, _)) => store.list()?.records,
        None => args.store_for_file().map_or(Ok(Vec::new()), |store| {
            store.list().map(|listing| listing.records)
        })?,
    };
    let result = replay(
        &subject,
        &case,
        &records,
        args.reproduction_attempts.unwrap_or(attempts),
    )?;
    let made = result.attempts;
    let found = result.diagnoses;
    result
        .warnings
        .iter()
        .for_each(|warning| console.warn(warning));
    let in_target = finding
        .as_ref()
        .filter(|_| found.is_empty())
        .map(|(_, record)| args.chosen_target(record).1);
    if let Some(change) = in_target.and_then(|in_target| changed_variable(&in_target.variables)) {
        bail!("cannot tell whether it still fails: {change}");
    }
    match (result.doubt.filter(|_| found.is_empty()), &finding) {
        (Some(doubt), Some(_)) => {
            bail!(
                "cannot tell whether it still fails: {doubt}; check the credentials and the service"
            )
        }
        (Some(doubt), None) => console.warn(&doubt),
        (None, _) => {}
    }
    if args.json {
        super::print_json(&shown::Output::new(&found, &records, made))?;
    } else if found.is_empty() {
        let times = (made > 1).then(|| format!(" {made} times"));
        super::print(&format!("the input passed{}\n", times.unwrap_or_default()))?;
    } else {
        let wanted = finding.as_ref().map(|(_, record)| record.id.as_str());
        super::print(&shown::text(&found, wanted))?;
    }
    Ok(if found.is_empty() {
        Exit::Passed
    } else {
        Exit::Failed
    })
}

impl Args {
    fn either_target(&self) -> EitherTarget<'_> {
        EitherTarget {
            program: &self.target,
            service: &self.service,
        }
    }

    /// The finding that is meant: by its id, or by the path of its `.bin`.
    fn finding(&self) -> Result<Option<(Store, Record)>> {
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
        let store = Store::open(&self.crashes)?;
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

    /// The crash directory that holds the file, or else the one that is named, if that exists.
    fn store_for_file(&self) -> Option<Store> {
        let mut folders = self.what.ancestors().skip(1).take(2);
        let root = folders.find(|folder| Store::is_at(folder));
        Store::open(root.unwrap_or(&self.crashes)).ok()
    }

    /// Without `--target`, a file runs on the crash directory's target, if there is just one.
    fn open_for_file(&self, console: &mut Console, input: &[u8]) -> Result<Subject<AnyTarget>> {
        if let (false, Some(store)) = (self.either_target().is_given(), self.store_for_file()) {
            let targets = super::recorded::latest_commands(&store, &store.list()?.records);
            let mut fitting = targets.iter().filter(|(name, _)| {
                self.target
                    .name
                    .as_ref()
                    .is_none_or(|wanted| wanted == *name)
            });
            if let (Some((name, command)), None) = (fitting.next(), fitting.next()) {
                return self
                    .either_target()
                    .open_recorded(console, name, &store, command);
            }
        }
        self.either_target().open(console, &[input])
    }
}
