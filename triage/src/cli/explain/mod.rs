//! `cgfuzz explain`: what is known of a finding's cause. It runs the experiments first if they are due.

mod text;

use std::path::PathBuf;

use anyhow::{Context, Result};
use cgfuzz_base::console::Console;
use cgfuzz_base::error::Error;
use cgfuzz_base::files::{self, Durability};
use serde::Serialize;

use super::configured::{Configuration, Recorded};
use super::json::Findings;
use super::options::TargetOptions;
use super::service::{EitherTarget, ServiceOptions};
use crate::cause::{self, Examiner};
use crate::experiment::{self, SharedAnalyzer};
use crate::store::{ByteChange, Index, Record, Status, Store, Suspect};

/// Show the bytes that decide a finding, the nearest input that passes, and where the fix likely belongs
#[derive(Debug, clap::Args)]
#[group(skip)]
#[command(after_help = "\
Examples:
  cgfuzz explain 9f2c                          a finding, by the start of its id
  cgfuzz explain 9f2c --save-passing good.bin  also write the nearest input that passes")]
pub struct Args {
    /// A finding's id, or its start
    id: String,
    /// The crash directory [default: crashes, or else that of cgfuzz.toml]
    #[arg(long, value_name = "DIR")]
    crashes: Option<PathBuf>,
    /// Write the nearest input that passes
    #[arg(long, value_name = "FILE")]
    save_passing: Option<PathBuf>,
    /// Print one JSON object
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    pub target: TargetOptions,
}

/// What there is to say about one finding.
#[derive(Serialize)]
struct Explained<'a> {
    format: u32,
    id: &'a str,
    cause: &'a str,
    /// Why the experiments could not be run now, or showed nothing.
    note: Option<String>,
    evidence: &'a str,
    deciding_bytes: &'a [usize],
    nearest_passing: Option<&'a ByteChange>,
    suspects: &'a [Suspect],
    /// The cause, and its findings.
    #[serde(flatten)]
    listed: Findings<'a>,
}

pub fn run(args: &mut Args, configuration: &dyn Configuration) -> Result<()> {
    args.target.needs_no_edges = true;
    let mut console = Console::new();
    let store = Store::open(
        args.crashes
            .as_deref()
            .unwrap_or(configuration.crash_directory()),
    )?;
    let mut record = super::find(&store, &args.id)?;
    let input = store.read_content(&record, &record.minimized)?;
    let mut records = store.list()?.records;
    let note = args.examine_if_due(&store, &mut record, &records, configuration, &mut console)?;
    records.retain(|listed| listed.id != record.id);
    records.insert(0, record.clone());

    // The first cause is that of the first record.
    let cause = cause::group(&records).swap_remove(0);
    let members: Vec<_> = cause.findings.iter().copied().cloned().collect();
    let explanation = cause::usable_explanation(&record);
    let explained = Explained {
        format: 1,
        id: &record.id,
        cause: &cause.leader().id,
        note,
        evidence: &cause.evidence,
        deciding_bytes: explanation.map_or(&[], |found| &found.deciding_bytes),
        nearest_passing: explanation.and_then(|found| found.nearest_passing.as_ref()),
        suspects: &cause.suspects,
        listed: Findings::new(&store, &members),
    };
    if let Some(path) = &args.save_passing {
        let change = explained.nearest_passing.with_context(|| {
            format!(
                "no input near that of {} is known to pass; leave out --save-passing to see why",
                record.id
            )
        })?;
        files::write(path, &change.apply(&input), Durability::Written)?;
        console.note(&format!("wrote {}", path.display()));
    }
    if args.json {
        super::print_json(&explained)
    } else {
        let input = record.secrets().conceal_input(&input);
        super::print(&text::render(&explained, &record, &input, &members, &store))
    }
}

impl Args {
    /// Renews the record's explanation if the program or the input has changed since it was made. Returns the
    /// reason if that cannot be done.
    fn examine_if_due(
        &self,
        store: &Store,
        record: &mut Record,
        all: &[Record],
        configuration: &dyn Configuration,
        console: &mut Console,
    ) -> Result<Option<String>> {
        if let Some(obstacle) = cause::obstacle(record) {
            return Ok(Some(obstacle.to_owned()));
        } else if record.status == Status::Fixed {
            return Ok(Some("it is fixed, so no experiment was run now".to_owned()));
        }
        let (name, in_target) = record.main_target().context("the record has no target")?;
        let given = EitherTarget {
            program: &self.target,
            service: &ServiceOptions::default(),
        };
        if in_target.command.is_none() && !given.is_given() && configuration.options(name).is_none()
        {
            return Ok(Some(
                "it came without a command, so no experiment was run now; give --target".to_owned(),
            ));
        }
        let recorded = Recorded {
            store,
            name,
            check_of: in_target.check_of.as_deref(),
            command: in_target.command.as_ref(),
        };
        let opened = recorded.open(console, given, Some(configuration));
        let subject = match opened {
            Err(error) if given.is_given() => return Err(error),
            Err(error) if matches!(error.downcast_ref(), Some(Error::Missing(_))) => {
                return Ok(Some(format!(
                    "its target {name} is gone, so no experiment was run now; build it, or give --target"
                )));
            }
            Err(error) => {
                return Ok(Some(format!(
                    "its target cannot be run: {}",
                    super::describe(&error)
                )));
            }
            Ok(subject) => subject,
        };
        let program_hash = subject.program_hash();
        if !cause::is_due(record, program_hash.as_deref()) {
            return Ok(None);
        }
        let cases = cause::cases(store, record, in_target)?;
        let mut index = Index::default();
        all.iter().for_each(|listed| index.add(listed));
        let analyzer = SharedAnalyzer::new(&subject)?;
        console.note("varying its input, which takes a few seconds");
        let mut examiner = Examiner {
            experiment: &mut *experiment::open(&subject, &analyzer),
            analyzer: &analyzer,
            resolve: &|diagnosis| index.resolve(diagnosis).to_owned(),
            timeout: subject.limits.timeout.mul_f64(1.5),
            program_hash: program_hash.as_deref(),
            hurry: None,
        };
        let explanation = examiner.examine(record, &cases)?;
        let note = explanation.obstacle.clone();
        record.renew_explanation(explanation.clone());
        if let Err(error) = store.update(&record.id, |stored| stored.renew_explanation(explanation))
        {
            console.warn(&format!("the result is not kept: {error}"));
        }
        Ok(note)
    }
}
