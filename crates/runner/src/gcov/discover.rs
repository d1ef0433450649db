//! Finds the objects with gcov counters in a program and its libraries, and their notes (`.gcno` files).
//!
//! Compilers disagree on how to name these files, so no name is derived: the path of each `.gcda` is
//! compiled into the program, and its notes have the same stem and stamp.

use std::ffi::OsStr;
use std::fs::{self, File};
use std::io::Read;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::sync::{Arc, OnceLock};

use cgfuzz_base::error::{Error, Result};
use memchr::memmem;

use super::{Defect, LineMap};

const SUFFIX: &[u8] = b".gcda\0";
const LONGEST_PATH: usize = 4096;

#[derive(Debug, Clone)]
pub(crate) struct ObjectFile {
    /// Where the program writes its counters, below `GCOV_PREFIX`.
    pub counters: PathBuf,
    /// The likeliest place of its notes, which need not exist.
    pub notes: PathBuf,
}

/// A program with gcov counters. Its notes are read on first use, since triage does without them.
#[derive(Debug)]
pub(crate) struct Instrumented {
    objects: Vec<ObjectFile>,
    map: OnceLock<Arc<LineMap>>,
}

impl Instrumented {
    pub fn find(program: &Path, bytes: &[u8], libraries: &[PathBuf]) -> Option<Self> {
        let mut objects = objects_in(program, bytes);
        for library in libraries {
            objects.extend(objects_in(library, &fs::read(library).unwrap_or_default()));
        }
        objects.sort_by(|left, right| left.counters.cmp(&right.counters));
        objects.dedup_by(|left, right| left.counters == right.counters);
        (!objects.is_empty()).then(|| Self {
            objects,
            map: OnceLock::new(),
        })
    }

    pub fn line_map(&self) -> Result<Arc<LineMap>> {
        if let Some(map) = self.map.get() {
            return Ok(map.clone());
        }
        // A path that leads out of the `GCOV_PREFIX` folder could overwrite someone else's counters.
        let escapes = |object: &&ObjectFile| super::normalize(&object.counters).starts_with("..");
        if let Some(object) = self.objects.iter().find(escapes) {
            return Err(Error::Gcov {
                path: object.counters.clone(),
                defect: Defect::Damaged.to_string(),
            });
        }
        let map = LineMap::load(&self.objects)?;
        Ok(self.map.get_or_init(|| Arc::new(map)).clone())
    }
}

fn objects_in(module: &Path, bytes: &[u8]) -> Vec<ObjectFile> {
    // The gcov runtimes of gcc and clang both hold this name. Without it, a `.gcda` is just a string.
    if memmem::find(bytes, b"GCOV_PREFIX\0").is_none() {
        return Vec::new();
    }
    let object_ending_at = |end: usize| {
        let window = &bytes[end.saturating_sub(LONGEST_PATH)..end];
        let text = window.rsplit(u8::is_ascii_control).next()?;
        // Data that is not a string may come right before the path.
        let path = |bytes| Path::new(OsStr::from_bytes(bytes));
        let stems = || memchr::memchr_iter(b'/', text).map(|at| path(&text[at..]));
        let stem = stems()
            .find(|stem| stem.with_added_extension("gcno").is_file())
            .or(stems().next())?;
        // Only `-fprofile-dir` makes a relative path, and the name in it begins with `#`.
        let is_mangled = stem.file_name()?.as_bytes().starts_with(b"#");
        let stem = if is_mangled {
            path(text.utf8_chunks().last()?.valid().as_bytes())
        } else {
            stem
        };
        let counters = stem
            .strip_prefix("/")
            .unwrap_or(stem)
            .with_added_extension("gcda");
        Some(ObjectFile {
            counters,
            notes: find_notes(&unmangle(stem), module, bytes),
        })
    };
    memmem::find_iter(bytes, SUFFIX)
        .filter_map(object_ending_at)
        .collect()
}

/// Under `-fprofile-dir`, gcc names the file by the object's path, with `#` for `/` and `^` for `..`.
fn unmangle(stem: &Path) -> PathBuf {
    match stem
        .file_name()
        .and_then(OsStr::to_str)
        .filter(|name| name.starts_with('#'))
    {
        Some(name) => name.replace('#', "/").replace("/^", "/..").into(),
        None => stem.to_owned(),
    }
}

/// Looks for the `.gcno` file where the compiler wrote it. In case the build has been moved, it also tries
/// each tail of that path below each folder that contains the module.
fn find_notes(stem: &Path, module: &Path, bytes: &[u8]) -> PathBuf {
    let original = stem.with_added_extension("gcno");
    let parts: Vec<_> = original.iter().skip(1).collect();
    let tails = || (0..parts.len()).map(|skipped| parts[skipped..].iter().collect::<PathBuf>());
    let moved = module
        .ancestors()
        .skip(1)
        .flat_map(|folder| tails().map(move |tail| folder.join(tail)));
    let existing = || {
        std::iter::once(original.clone())
            .chain(moved.clone())
            .filter(|path| path.is_file())
    };
    // The module holds the stamps of the notes that it was built with.
    let is_ours = |notes: &PathBuf| {
        stamp_of(notes).is_some_and(|stamp| memmem::find(bytes, &stamp).is_some())
    };
    existing()
        .find(is_ours)
        .or_else(|| existing().next())
        .unwrap_or_else(|| original.clone())
}

fn stamp_of(notes: &Path) -> Option<[u8; 4]> {
    let mut header = [0; 12];
    File::open(notes).ok()?.read_exact(&mut header).ok()?;
    header.last_chunk().copied()
}
