//! Finds the inputs in what other tools leave behind. Their files are only ever read.

use std::path::{Path, PathBuf};

use crate::error::{Error, Result};
use crate::files;
use crate::store::{self, Store};

/// What a path given to `--import` holds.
#[derive(Debug, Default)]
#[non_exhaustive]
pub struct Imported {
    pub files: Vec<PathBuf>,
    /// The findings that were merged from another crash directory.
    pub findings: Vec<String>,
    pub damaged: Vec<Error>,
}

pub fn import(into: &Store, path: &Path) -> Result<Imported> {
    if !Store::is_at(path) {
        return Ok(Imported { files: crash_files(path)?, ..Imported::default() });
    }
    if files::normalize(path) == files::normalize(into.root()) {
        return Ok(Imported::default());
    }
    let other = Store::open(path)?;
    let listing = other.list()?;
    let mut imported =
        Imported { files: other.loose_files()?, damaged: listing.damaged, findings: Vec::new() };
    imported.files.extend(other.waiting().iter().map(|(ticket, _)| ticket.input()));
    let mut merger = into.merger(None)?;
    for record in listing.records {
        match merger.merge(record.clone(), |name| other.read_content(&record, name)) {
            Ok(outcome) => imported.findings.push(outcome.after.id),
            Err(error @ Error::Io { action: "read", .. }) => imported.damaged.push(error),
            Err(error) => return Err(error),
        }
    }
    Ok(imported)
}

/// All files, except an AFL++ instance's queue and statistics, honggfuzz's report, and READMEs.
fn crash_files(path: &Path) -> Result<Vec<PathBuf>> {
    let found = files::walk(path)?;
    if !path.is_dir() {
        return Ok(found);
    }
    let is_afl_instance = |folder: &Path| folder.join("queue").is_dir() && folder.join("crashes").is_dir();
    let instances: Vec<_> = found.iter().flat_map(|file| file.ancestors().skip(1).take(2)).collect();
    let mut instances: Vec<_> =
        instances.into_iter().filter(|folder| folder.starts_with(path)).map(Path::to_owned).collect();
    instances.sort();
    instances.dedup();
    instances.retain(|folder| is_afl_instance(folder));
    let is_input = |file: &PathBuf| match instances
        .iter()
        .find_map(|instance| file.strip_prefix(instance).ok())
    {
        _ if store::is_readme(file) || file.ends_with("HONGGFUZZ.REPORT.TXT") => false,
        Some(inside) => ["crashes", "hangs"].iter().any(|kept| inside.to_string_lossy().starts_with(kept)),
        None => true,
    };
    Ok(found.into_iter().filter(is_input).collect())
}
