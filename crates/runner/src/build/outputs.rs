//! Makes a build command compile anew when its sanitizers change.
//!
//! `make` does not know that an object depends on `CGFUZZ_SANITIZE`. So `cgfuzz cc` notes each object and program
//! that it writes for such a command, and those of other sanitizers are deleted before the command runs again.

use std::collections::BTreeSet;
use std::ffi::{OsStr, OsString};
use std::fs::{self, OpenOptions};
use std::io::Write;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::process::Command;

use cgfuzz_base::error::{Context, Result};

use super::arguments::{Arguments, Product};
use crate::cache;
use crate::sanitizer::Sanitizers;

/// Names the log of the running command, as `LIST.COMMAND`: its sanitizers, and a hash of its text.
const LOG_VARIABLE: &str = "CGFUZZ_OUTPUTS";

/// Deletes what was compiled in `root` with other sanitizers, and has the outputs of `script` noted.
pub fn keep_to_one_list(
    command: &mut Command,
    script: &str,
    root: &Path,
    sanitizers: Option<&Sanitizers>,
) -> Result<()> {
    let list = sanitizers.map_or_else(Sanitizers::from_environment, |list| Ok(list.clone()))?;
    let root = root.canonicalize().to("find", root)?;
    let folder = cache::folder_for("outputs", root.as_os_str().as_bytes())?;
    let own = folder.join(format!(
        "{list}.{}",
        &blake3::hash(script.as_bytes()).to_hex()[..16]
    ));
    for log in fs::read_dir(&folder).to("read", &folder)?.flatten() {
        let log = log.path();
        let text = fs::read(&log).unwrap_or_default();
        let mut kept = Vec::new();
        for entry in text
            .split_inclusive(|&byte| byte == 0)
            .collect::<BTreeSet<_>>()
        {
            let Some(path) = intact_file(entry) else {
                continue;
            };
            // Commands may share objects, but another's program is another target.
            let is_object = path.extension().is_some_and(|kind| kind == "o");
            if log.file_stem() != own.file_stem()
                && (is_object || log.extension() == own.extension())
            {
                fs::remove_file(path).to("replace", path)?;
            } else {
                kept.extend(entry);
            }
        }
        fs::write(&log, &kept).to("write", &log)?;
    }
    command.env(LOG_VARIABLE, own);
    Ok(())
}

/// Notes what a successful call of `cgfuzz cc` has written, if it is part of such a command.
pub fn note(words: &[OsString]) {
    let Some(log) = std::env::var_os(LOG_VARIABLE).map(PathBuf::from) else {
        return;
    };
    // A Makefile that sets the variable itself is not ours to clean.
    let follows_us = Sanitizers::from_environment()
        .is_ok_and(|list| log.file_stem() == Some(list.to_string().as_ref()));
    let Some(arguments) = Arguments::parse(words).ok().filter(|_| follows_us) else {
        return;
    };
    // A shared library stays, since a program that is already open may need it. It is linked anew with its objects.
    let written = match arguments.product() {
        Product::Program => arguments.output.clone().into_iter().collect(),
        Product::Unlinked if arguments.has("-c") => objects_of(&arguments),
        _ => Vec::new(),
    };
    let entries: Vec<_> = written.iter().filter_map(|path| entry_of(path)).collect();
    let file = OpenOptions::new().create(true).append(true).open(log);
    // An output that goes unnoted is left in place, and a link with other sanitizers then fails or is refused.
    let _ = file.and_then(|mut file| file.write_all(&entries.concat()));
}

/// The objects that a command with `-c` writes, in the order of its sources.
pub(super) fn objects_of(arguments: &Arguments) -> Vec<PathBuf> {
    let beside = |source: &PathBuf| Some(Path::new(source.file_name()?).with_extension("o"));
    match &arguments.output {
        Some(output) => vec![output.clone()],
        None => arguments.files.iter().filter_map(beside).collect(),
    }
}

/// The time of the file's last change and its path. The time tells it from a later file of the user's.
fn entry_of(path: &Path) -> Option<Vec<u8>> {
    let found = fs::symlink_metadata(path)
        .ok()
        .filter(fs::Metadata::is_file)?;
    let time = format!("{}.{} ", found.mtime(), found.mtime_nsec());
    let path = std::path::absolute(path).ok()?;
    Some([time.as_bytes(), path.as_os_str().as_bytes(), b"\0"].concat())
}

fn intact_file(entry: &[u8]) -> Option<&Path> {
    let start = memchr::memchr(b' ', entry)? + 1;
    let path = Path::new(OsStr::from_bytes(entry[start..].strip_suffix(b"\0")?));
    (entry_of(path)? == entry).then_some(path)
}
