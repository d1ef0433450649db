//! Removes the inputs that add no coverage from a target's corpus.

use std::collections::HashSet;
use std::fs;
use std::path::{Path, PathBuf};

use anyhow::Result;
use cgfuzz_base::{Cancel, files};
use cgfuzz_runner::Session;
use cgfuzz_runner::session::Purpose;
use cgfuzz_triage::subject::Subject;

use crate::cmin::{self, Keep};

/// Returns how many files were removed. Only a file that lies in the folder itself and is named by
/// its content is removed, since any other is the user's.
pub fn remove_redundant(subject: &Subject, folder: &Path, cancel: &Cancel) -> Result<usize> {
    if !subject.target.has_edges() && !subject.target.has_lines() {
        return Ok(0);
    }
    // An input may matter only to a library that has no breakpoints.
    if subject.target.has_breakpoints() && subject.target.has_unnamed_libraries() {
        return Ok(0);
    }
    let mut limits = subject.limits.clone();
    limits.cancel = cancel.clone();
    let mut session = Session::start(&subject.target, limits, Purpose::Search)?;
    let mut measured = HashSet::<PathBuf>::new();
    let mut unmeasured = HashSet::new();
    let selection = cmin::select(
        &mut session,
        files::walk(folder)?,
        Keep::AllCounts,
        &mut |session, stop, _| {
            let path = folder.join(files::content_name(session.input(stop.index)));
            // An input that a bug cuts short today, or that is rejected, may have its coverage back tomorrow.
            if stop.failure.is_none() && stop.is_traced {
                measured.insert(path);
            } else {
                unmeasured.insert(path);
            }
            if cancel.is_set() {
                Err(cgfuzz_base::error::Error::Cancelled)
            } else {
                Ok(())
            }
        },
    )?;
    // If no input reached any edge, the measurement itself has failed, so nothing is removed.
    let is_redundant = |path: &&PathBuf| {
        selection.edges > 0 && measured.contains(*path) && !unmeasured.contains(*path)
    };
    let redundant = selection
        .dropped
        .iter()
        .map(|(path, _)| path)
        .filter(is_redundant);
    Ok(redundant
        .filter(|path| fs::remove_file(path).is_ok())
        .count())
}
