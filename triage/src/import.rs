//! Finds the inputs in what other tools leave behind. Their files are only ever read.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

use cgfuzz_base::error::{Error, Result};
use cgfuzz_base::files;
use cgfuzz_base::files::scan::Scan;

use crate::store::{self, Store};

/// What a path given to `--import` holds.
#[derive(Debug, Default)]
#[non_exhaustive]
pub struct Imported {
    pub files: Vec<PathBuf>,
    /// The findings that were merged from another crash directory.
    pub findings: Vec<String>,
    pub damaged: Vec<Error>,
    /// A warning for each thing under the path that was skipped because it is not an input.
    pub passed_over: Vec<String>,
}

impl From<Scan> for Imported {
    fn from(scan: Scan) -> Self {
        Self {
            passed_over: scan.warnings(),
            files: scan.files,
            ..Self::default()
        }
    }
}

pub fn import(into: &Store, path: &Path) -> Result<Imported> {
    if !Store::is_at(path) {
        return Ok(crash_files(path)?.into());
    }
    if files::normalize(path) == files::normalize(into.root()) {
        return Ok(Imported::default());
    }
    let other = Store::open(path)?;
    let listing = other.list()?;
    let mut imported = Imported {
        damaged: listing.damaged,
        ..other.scan_loose()?.into()
    };
    imported
        .files
        .extend(other.waiting().iter().map(|(item, _)| item.input()));
    let mut merger = into.merger(None)?;
    for record in listing.records {
        let Some(intact) = other.intact_part(&record, &mut imported.damaged) else {
            continue;
        };
        let outcome = merger.merge(intact, |name| other.read_content(&record, name))?;
        imported.findings.push(outcome.after.id);
    }
    Ok(imported)
}

/// All files, except an AFL++ instance's queue and statistics, honggfuzz's report, and READMEs.
fn crash_files(path: &Path) -> Result<Scan> {
    let mut scan = Scan::of(path)?;
    if !path.is_dir() {
        return Ok(scan);
    }
    let is_afl_instance =
        |folder: &Path| folder.join("queue").is_dir() && folder.join("crashes").is_dir();
    let mut instances = BTreeSet::new();
    for file in &scan.files {
        let folders = file.ancestors().skip(1).take(2);
        instances.extend(folders.map(Path::to_owned));
    }

    instances.retain(|folder| folder.starts_with(path) && is_afl_instance(folder));
    let is_input = |file: &Path| match instances
        .iter()
        .find_map(|instance| file.strip_prefix(instance).ok())
    {
        Some(inside) => ["crashes", "hangs"]
            .iter()
            .any(|folder| inside.to_string_lossy().starts_with(folder)),
        None => true,
    };
    scan.retain(is_input);
    scan.pass_over(
        "its name is that of a fuzzer's notes; to run it, import the file itself",
        |file| store::is_readme(file) || file.ends_with("HONGGFUZZ.REPORT.TXT"),
    );
    Ok(scan)
}
