//! Reading and writing files so that neither a kill nor a full disk leaves one half-written.

pub mod archives;
pub mod scan;

use std::fs::{self, File, FileType};
use std::io::{self, Read, Write};
use std::os::fd::AsRawFd;
use std::os::unix::fs::PermissionsExt;
use std::path::{Component, Path, PathBuf};

pub use crate::names::{content_name, is_content_name};
use rustix::fs::{AtFlags, CWD, Mode, OFlags};
pub use scan::walk;

use crate::error::{Context, Error, Result};

/// The longest input that cgfuzz reads or runs.
pub const MAX_INPUT: usize = 256 << 20;
/// Starts the name of a file that is still being written.
pub const PARTIAL: &str = ".cgfuzz-partial-";
/// Texts by which cgfuzz recognizes its own SARIF, JUnit, Markdown, HTML and LCOV reports. Each report has one of
/// them in its first `REPORT_START` bytes.
const REPORT_MARKS: [&str; 6] = [
    ": \"cgfuzz",
    "<testsuites name=\"cgfuzz\"",
    "## cgfuzz: ",
    "<title>cgfuzz: ",
    "<title>Coverage of ",
    "TN:\nSF:",
];
const REPORT_START: u64 = 4096;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Durability {
    /// Survives a kill of this process.
    Written,
    /// Survives a power failure.
    Synced,
}

/// Replaces `path` in one step. The file has no name until it is whole, where the file system allows.
pub fn write(path: &Path, bytes: &[u8], durability: Durability) -> Result<()> {
    let folder = path
        .parent()
        .filter(|folder| !folder.as_os_str().is_empty())
        .unwrap_or(Path::new("."));
    let put_bytes = |mut file: &File| {
        file.write_all(bytes)?;
        if durability == Durability::Synced {
            file.sync_data()
        } else {
            Ok(())
        }
    };
    let mut temporary = tempfile::Builder::new();
    temporary
        .prefix(PARTIAL)
        .permissions(fs::Permissions::from_mode(0o666));
    let flags = OFlags::TMPFILE | OFlags::WRONLY | OFlags::CLOEXEC;
    if let Ok(file) = rustix::fs::open(folder, flags, Mode::from_raw_mode(0o666)).map(File::from) {
        put_bytes(&file).to("write", path)?;
        let unnamed = format!("/proc/self/fd/{}", file.as_raw_fd());
        let link = |name: &Path| {
            Ok(rustix::fs::linkat(
                CWD,
                &unnamed,
                CWD,
                name,
                AtFlags::SYMLINK_FOLLOW,
            )?)
        };
        if link(path).is_ok() {
            return Ok(());
        } else if let Ok(named) = temporary.make_in(folder, link) {
            return named
                .persist(path)
                .map_err(|failure| failure.error)
                .to("write", path);
        }
    }
    let file = temporary.tempfile_in(folder).to("write", path)?;
    put_bytes(file.as_file()).to("write", path)?;
    file.persist(path)
        .map(drop)
        .map_err(|failure| failure.error)
        .to("write", path)
}

/// Removes what a writer that was killed long ago left in `folder`.
pub fn remove_partial(folder: &Path) {
    for entry in fs::read_dir(folder).into_iter().flatten().flatten() {
        let age = || entry.metadata().ok()?.modified().ok()?.elapsed().ok();
        if entry.file_name().to_string_lossy().starts_with(PARTIAL)
            && age().is_some_and(|age| age.as_secs() > 60)
        {
            let _ = fs::remove_file(entry.path());
        }
    }
}

pub fn read_limited(path: &Path, limit: usize) -> Result<Vec<u8>> {
    File::open(path)
        .and_then(|file| read_to_limit(file, limit))
        .to("read", path)
}

fn read_to_limit(file: File, limit: usize) -> io::Result<Vec<u8>> {
    let mut bytes = Vec::new();
    let fits = file.metadata()?.len() <= limit as u64
        && file.take(limit as u64 + 1).read_to_end(&mut bytes)? <= limit;
    if fits {
        Ok(bytes)
    } else {
        Err(io::Error::other(format!(
            "it is over the limit of {} MiB",
            limit >> 20
        )))
    }
}

pub fn read_input(path: &Path) -> Result<Vec<u8>> {
    read_limited(path, MAX_INPUT)
}

/// Reads a file that cgfuzz stored. It may have come from another machine, so a symbolic link or a pipe in
/// its place is reported as damage.
pub fn read_stored(path: &Path, limit: usize) -> Result<Vec<u8>> {
    check_kind(
        path,
        fs::symlink_metadata(path).to("read", path)?.file_type(),
        false,
    )?;
    // The flags hold even if the file is replaced after that check.
    let flags = OFlags::RDONLY | OFlags::NOFOLLOW | OFlags::NONBLOCK | OFlags::CLOEXEC;
    let file = rustix::fs::open(path, flags, Mode::empty()).map_err(io::Error::from);
    file.and_then(|file| read_to_limit(file.into(), limit))
        .to("read", path)
}

fn check_kind(path: &Path, kind: FileType, may_be_folder: bool) -> Result<()> {
    let problem = if kind.is_file() || kind.is_dir() && may_be_folder {
        return Ok(());
    } else if kind.is_symlink() {
        "it is a link, and links in stored data are never followed"
    } else {
        "it is not a regular file"
    };
    Err(Error::Damaged {
        path: path.to_owned(),
        problem: problem.to_owned(),
    })
}

/// Fails if `path` is a link, a pipe or a device. It need not exist.
pub fn check_plain(path: &Path) -> Result<()> {
    fs::symlink_metadata(path).map_or(Ok(()), |found| check_kind(path, found.file_type(), true))
}

/// Applies `check_plain` to `path` and everything under it.
pub fn check_plain_tree(path: &Path) -> Result<()> {
    check_plain(path)?;
    let mut folders = vec![path.to_owned()];
    while let Some(folder) = folders.pop() {
        for entry in fs::read_dir(&folder).into_iter().flatten().flatten() {
            let Ok(kind) = entry.file_type() else {
                continue;
            };
            check_kind(&entry.path(), kind, true)?;
            if kind.is_dir() {
                folders.push(entry.path());
            }
        }
    }
    Ok(())
}

/// Fails if a report of a fixed name, in a folder that the user chose, would replace someone else's file.
pub fn check_own_report(path: &Path) -> Result<()> {
    let mut start = Vec::new();
    if path.is_file() {
        File::open(path)
            .and_then(|file| file.take(REPORT_START).read_to_end(&mut start))
            .to("read", path)?;
    }
    if start.is_empty()
        || REPORT_MARKS
            .iter()
            .any(|mark| memchr::memmem::find(&start, mark.as_bytes()).is_some())
    {
        return Ok(());
    }
    Err(Error::Usage(format!(
        "{} was not written by cgfuzz, and a report would replace it; move it, or choose another folder",
        path.display()
    )))
}

/// Whether `path` is a dotfile or in a dot folder, below `root`.
pub fn is_hidden(path: &Path, root: &Path) -> bool {
    path.strip_prefix(root).is_ok_and(|inside| {
        inside
            .iter()
            .any(|name| name.as_encoded_bytes().starts_with(b"."))
    })
}

/// An absolute path without `.` and `..`, in which only the last part may be a link.
pub fn normalize(path: &Path) -> PathBuf {
    let absolute = std::path::absolute(path).unwrap_or_else(|_| path.to_owned());
    match (
        absolute
            .parent()
            .and_then(|folder| folder.canonicalize().ok()),
        absolute.file_name(),
    ) {
        (Some(folder), Some(name)) => folder.join(name),
        _ => absolute.canonicalize().unwrap_or(absolute),
    }
}

pub fn relative_to(path: &Path, base: &Path) -> PathBuf {
    let path = normalize(path);
    let base = base.canonicalize().unwrap_or_else(|_| normalize(base));
    let common = path
        .components()
        .zip(base.components())
        .take_while(|(ours, theirs)| ours == theirs)
        .count();
    base.components()
        .skip(common)
        .map(|_| Component::ParentDir)
        .chain(path.components().skip(common))
        .collect()
}

/// Relative if `path` is under the working directory, else absolute.
pub fn shortest(path: &Path) -> PathBuf {
    let relative = relative_to(path, Path::new("."));
    if relative.starts_with("..") {
        normalize(path)
    } else {
        relative
    }
}
