//! The shared libraries that a program brings along, as opposed to the system's.

use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use memchr::memmem;

const SYSTEM_FOLDERS: [&str; 4] = ["/lib", "/lib64", "/usr/lib", "/usr/lib64"];

pub fn is_system_library(library: &Path) -> bool {
    SYSTEM_FOLDERS
        .iter()
        .any(|folder| library.starts_with(folder))
}

pub fn own_libraries(loader: &Path, program: &Path) -> Vec<PathBuf> {
    loaded_by(loader, program)
        .into_iter()
        .filter(|library| !is_system_library(library))
        .collect()
}

/// Asks the program's loader, as `ldd` does, which runs none of the program's code.
pub fn loaded_by(loader: &Path, program: &Path) -> Vec<PathBuf> {
    // `$ORIGIN` is the folder of the file itself, not of a link to it.
    let program = program
        .canonicalize()
        .unwrap_or_else(|_| program.to_owned());
    let listing = Command::new(loader)
        .arg("--list")
        .arg(program)
        .stdin(Stdio::null())
        .output();
    let listing = listing.map(|finished| finished.stdout).unwrap_or_default();
    let paths = listing.split(|&byte| byte == b'\n').filter_map(|line| {
        let entry = &line[..memmem::rfind(line, b" (0x")?];
        let path =
            memmem::find(entry, b" => ").map_or(entry.trim_ascii_start(), |at| &entry[at + 4..]);
        Path::new(OsStr::from_bytes(path)).canonicalize().ok()
    });
    paths.collect()
}
