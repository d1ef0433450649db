//! `cgfuzz export`: writes a folder for each finding, for someone who has no cgfuzz.

use std::fs;
use std::path::{Path, PathBuf};

use anyhow::{Result, ensure};
use cgfuzz_base::console::Console;
use cgfuzz_base::error::Context;
use cgfuzz_base::names::{EXPORT_MANIFEST, EXPORTED_HISTORY, EXPORTED_INPUT};
use cgfuzz_base::secrets;
use cgfuzz_base::text::printable;
use serde_json::{Value, json};

use super::json::{CauseJson, FindingJson};
use crate::cause::{self, Cause};
use crate::export::Handover;
use crate::store::{Record, Store};

/// Write what someone else needs to see a bug: input, report, cause, build command, compiler and revision
#[derive(Debug, clap::Args)]
#[group(skip)]
#[command(after_help = "\
Examples:
  cgfuzz export 9f2c -o upstream                                a folder to attach to a bug report
  cgfuzz run --target parser.c --seeds upstream --iterations 0  the same as a regression test")]
pub struct Args {
    /// Findings, by their ids or the starts of those
    #[arg(required = true, value_name = "ID")]
    ids: Vec<String>,
    /// Each finding gets a new folder in this one, named by its id
    #[arg(short, long, value_name = "DIR")]
    output: PathBuf,
    /// The crash directory [default: crashes, or else that of cgfuzz.toml]
    #[arg(long, value_name = "DIR")]
    crashes: Option<PathBuf>,
    /// Print one JSON object
    #[arg(long)]
    json: bool,
}

struct Exported<'a> {
    record: &'a Record,
    cause: &'a Cause<'a>,
    folder: PathBuf,
    handover: Handover,
}

pub fn run(args: &Args, default_crashes: &Path) -> Result<()> {
    let mut console = Console::new();
    let store = Store::open(args.crashes.as_deref().unwrap_or(default_crashes))?;
    let find = |id: &String| Ok(super::find(&store, id)?.id);
    let ids = args.ids.iter().map(find).collect::<Result<Vec<_>>>()?;
    let records = store.list()?.records;
    let causes = cause::group(&records);
    // Everything is read and checked first, so that a mistake leaves nothing behind.
    let mut all = Vec::new();
    for cause in &causes {
        for record in cause
            .findings
            .iter()
            .filter(|record| ids.contains(&record.id))
        {
            let folder = args.output.join(&record.id);
            ensure!(
                folder.symlink_metadata().is_err(),
                "{} exists, and nothing is overwritten; remove it, or choose another folder with -o",
                folder.display()
            );
            let handover = Handover::new(&store, cause, record)?;
            all.push(Exported {
                record,
                cause,
                folder,
                handover,
            });
        }
    }
    fs::create_dir_all(&args.output).to("create", &args.output)?;
    for exported in &mut all {
        let manifest = secrets::known().to_json(&document(
            &store,
            std::slice::from_ref(exported),
            Path::new(""),
        ))?;
        exported
            .handover
            .add(EXPORT_MANIFEST, (manifest + "\n").as_bytes());
        exported.write()?;
        let id = &exported.record.id;
        for caveat in &exported.handover.caveats {
            console.warn(&format!("{id}: {caveat}"));
        }
    }
    if args.json {
        return super::print_json(&document(&store, &all, &args.output));
    }
    super::print(&all.iter().map(Exported::summary).collect::<String>())
}

/// `output` is the folder that holds those of the findings.
fn document(store: &Store, all: &[Exported], output: &Path) -> Value {
    let mut causes: Vec<_> = all
        .iter()
        .map(|exported| CauseJson::from(exported.cause))
        .collect();
    causes.dedup_by(|one, other| one.id == other.id);
    for cause in &mut causes {
        cause
            .findings
            .retain(|id| all.iter().any(|exported| exported.record.id == *id));
    }
    let finding = |exported: &Exported| {
        let record = exported.record;
        let mut finding = json!(FindingJson::new(store, record, &exported.cause.leader().id));
        let provenance = record
            .main_target()
            .and_then(|(_, in_target)| in_target.provenance.clone());
        let provenance = provenance.unwrap_or_default();
        let folder = output.join(&record.id);
        finding["input"] = json!(folder.join(EXPORTED_INPUT).to_string_lossy());
        finding["folder"] = json!(folder.to_string_lossy());
        finding["compiler"] = json!(provenance.compiler);
        finding["build_command"] = json!(provenance.build_command);
        finding["caveats"] = json!(exported.handover.caveats);
        finding
    };
    json!({"format": 1, "causes": causes, "findings": all.iter().map(finding).collect::<Value>()})
}

impl Exported<'_> {
    fn write(&self) -> Result<()> {
        // This fails if the folder has appeared since the check, so whatever is in it is ours.
        fs::create_dir(&self.folder).to("create", &self.folder)?;
        let written = self.handover.files.iter().try_for_each(|(name, bytes)| {
            let path = self.folder.join(name);
            fs::create_dir_all(path.parent().unwrap_or(&self.folder))
                .and_then(|()| fs::write(&path, bytes))
                .to("write", &path)
        });
        if written.is_err() {
            let _ = fs::remove_dir_all(&self.folder);
        }
        Ok(written?)
    }

    /// Names every file, since the user is about to send them to someone.
    fn summary(&self) -> String {
        let shown = |name: &Path| match name.parent() {
            Some(folder) if folder == EXPORTED_HISTORY => {
                format!("{}/", folder.display())
            }
            _ => name.display().to_string(),
        };
        let mut names: Vec<_> = self
            .handover
            .files
            .iter()
            .map(|(name, _)| shown(name))
            .collect();
        names.sort();
        names.dedup();
        let title = format!(
            "{}: {} in {}",
            self.folder.display(),
            self.record.class,
            self.record.place()
        );
        format!(
            "{}\n    {}\n",
            printable(&title),
            printable(&names.join(", "))
        )
    }
}
