//! Keeps a compiled draft on trial from acting outside its process. `confine.c` has the filter.

use std::path::{Path, PathBuf};

use anyhow::Result;

use super::drafter::DRAFT_PREFIX;
use super::output::create_file;
use super::trial::Failed;

/// Writes the source into `folder`. A program of drafts links it, and calls `cgfuzz_draft_confine` before an input.
pub fn write_source(folder: &Path) -> Result<PathBuf> {
    let source = folder.join(format!("{DRAFT_PREFIX}_confine.c"));
    create_file(&source, include_bytes!("confine.c"))?;
    Ok(source)
}

/// Whether the filter has ended the draft. If that has blocked the signal, the kernel does so without a handler.
pub fn has_stopped(failed: &Failed) -> bool {
    failed.diagnosis.class == "sigsys" || failed.diagnosis.text.contains("has_outside_effect")
}
