//! Reading and writing files so that neither a kill nor a full disk leaves one half-written.

use std::fs::{self, File};
use std::io::{self, Read, Write};
use std::os::fd::AsRawFd;
use std::os::unix::fs::PermissionsExt;
use std::path::{Component, Path, PathBuf};

use cgfuzz_runner::session::MAX_INPUT;
use rustix::fs::{AtFlags, CWD, Mode, OFlags};

use crate::error::{Context, Result};

/// Folders nested deeper than this are not searched for inputs.
const MAX_DEPTH: usize = 32;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Durability {
    /// Survives the end of this process.
    Written,
    /// Survives the end of the machine.
    Synced,
}

/// 16 hex digits that name a content.
pub fn content_name(bytes: &[u8]) -> String {
    blake3::hash(bytes).to_hex()[..16].to_owned()
}

pub fn is_content_name(name: &str) -> bool {
    name.len() == 16 && name.bytes().all(|byte| matches!(byte, b'0'..=b'9' | b'a'..=b'f'))
}

/// Replaces `path` in one step. The file has no name until it is whole, where the file system allows.
pub fn write(path: &Path, bytes: &[u8], durability: Durability) -> Result<()> {
    let folder = path.parent().filter(|folder| !folder.as_os_str().is_empty()).unwrap_or(Path::new("."));
    let put_bytes = |mut file: &File| {
        file.write_all(bytes)?;
        if durability == Durability::Synced { file.sync_data() } else { Ok(()) }
    };
    let mut temporary = tempfile::Builder::new();
    temporary.prefix(".cgfuzz-partial-").permissions(fs::Permissions::from_mode(0o666));
    let flags = OFlags::TMPFILE | OFlags::WRONLY | OFlags::CLOEXEC;
    if let Ok(file) = rustix::fs::open(folder, flags, Mode::from_raw_mode(0o666)).map(File::from) {
        put_bytes(&file).to("write", path)?;
        let unnamed = format!("/proc/self/fd/{}", file.as_raw_fd());
        let link = |name: &Path| Ok(rustix::fs::linkat(CWD, &unnamed, CWD, name, AtFlags::SYMLINK_FOLLOW)?);
        if link(path).is_ok() {
            return Ok(());
        } else if let Ok(named) = temporary.make_in(folder, link) {
            return named.persist(path).map_err(|failure| failure.error).to("write", path);
        }
    }
    let file = temporary.tempfile_in(folder).to("write", path)?;
    put_bytes(file.as_file()).to("write", path)?;
    file.persist(path).map(drop).map_err(|failure| failure.error).to("write", path)
}

/// Removes what a writer that was killed long ago left in `folder`.
pub fn remove_partial(folder: &Path) {
    for entry in fs::read_dir(folder).into_iter().flatten().flatten() {
        let age = || entry.metadata().ok()?.modified().ok()?.elapsed().ok();
        if entry.file_name().to_string_lossy().starts_with(".cgfuzz-partial-")
            && age().is_some_and(|age| age.as_secs() > 60)
        {
            let _ = fs::remove_file(entry.path());
        }
    }
}

/// Reads a file of at most `limit` bytes.
pub fn read_limited(path: &Path, limit: usize) -> Result<Vec<u8>> {
    let read = || {
        let file = File::open(path)?;
        let mut bytes = Vec::new();
        let fits = file.metadata()?.len() <= limit as u64
            && file.take(limit as u64 + 1).read_to_end(&mut bytes)? <= limit;
        if fits {
            Ok(bytes)
        } else {
            Err(io::Error::other(format!("it is over the limit of {} MiB", limit >> 20)))
        }
    };
    read().to("read", path)
}

pub fn read_input(path: &Path) -> Result<Vec<u8>> {
    read_limited(path, MAX_INPUT)
}

/// The regular files at or under `path`, sorted, without dotfiles and linked folders.
pub fn walk(path: &Path) -> Result<Vec<PathBuf>> {
    if !fs::metadata(path).to("read", path)?.is_dir() {
        return Ok(vec![path.to_owned()]);
    }
    let mut found = Vec::new();
    let mut folders = vec![(path.to_owned(), 0)];
    while let Some((folder, depth)) = folders.pop() {
        for entry in fs::read_dir(&folder).to("read", &folder)? {
            let entry = entry.to("read", &folder)?;
            let Ok(kind) = entry.file_type() else { continue };
            if entry.file_name().as_encoded_bytes().starts_with(b".") {
                continue;
            }
            if kind.is_dir() && depth < MAX_DEPTH {
                folders.push((entry.path(), depth + 1));
            } else if kind.is_file() || kind.is_symlink() && entry.path().is_file() {
                found.push(entry.path());
            }
        }
    }
    found.sort();
    Ok(found)
}

/// An absolute path without `.` and `..`, in which only the last part may be a link.
pub fn normalize(path: &Path) -> PathBuf {
    let absolute = std::path::absolute(path).unwrap_or_else(|_| path.to_owned());
    match (absolute.parent().and_then(|folder| folder.canonicalize().ok()), absolute.file_name()) {
        (Some(folder), Some(name)) => folder.join(name),
        _ => absolute.canonicalize().unwrap_or(absolute),
    }
}

/// The way from the folder `base` to `path`.
pub fn relative_to(path: &Path, base: &Path) -> PathBuf {
    let (path, base) = (normalize(path), base.canonicalize().unwrap_or_else(|_| normalize(base)));
    let common = path.components().zip(base.components()).take_while(|(ours, theirs)| ours == theirs).count();
    base.components()
        .skip(common)
        .map(|_| Component::ParentDir)
        .chain(path.components().skip(common))
        .collect()
}

/// Relative if `path` is under the working directory, else absolute.
pub fn shortest(path: &Path) -> PathBuf {
    let relative = relative_to(path, Path::new("."));
    if relative.starts_with("..") { normalize(path) } else { relative }
}
