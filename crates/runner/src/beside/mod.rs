//! The files that OSS-Fuzz's layout puts beside a target `NAME`: `NAME.options`, `NAME.dict` and
//! `NAME_seed_corpus.zip`.

mod options;

use std::path::{Path, PathBuf};

pub use options::OptionsFile;

use crate::build::Language;

pub fn options_file(target: &Path) -> Option<PathBuf> {
    find(target, ".options")
}

pub fn dictionary(target: &Path) -> Option<PathBuf> {
    find(target, ".dict")
}

pub fn seed_archive(target: &Path) -> Option<PathBuf> {
    find(target, "_seed_corpus.zip")
}

/// `NAME` is a program's whole file name, and a source file's without its extension.
fn find(target: &Path, suffix: &str) -> Option<PathBuf> {
    // A Python file may be followed by `:function`.
    let extension = target.extension().unwrap_or_default().to_string_lossy();
    let is_source =
        Language::of(target).is_some() || matches!(extension.split(':').next(), Some("py" | "rs"));
    let mut name = if is_source {
        target.file_stem()?
    } else {
        target.file_name()?
    }
    .to_owned();
    name.push(suffix);
    // A link to nothing counts, so that it is reported and the target does not quietly run without the file.
    Some(target.with_file_name(name))
        .filter(|path| path.symlink_metadata().is_ok() && !path.is_dir())
}
