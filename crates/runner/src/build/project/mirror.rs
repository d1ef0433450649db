//! Keeps a copy of a project's sources up to date, without what the user's own builds have left among them.
//!
//! A file is copied again when its content changes, and then gets the present time. So a build system sees every
//! edit, also one that a checkout or an archive has given an old time stamp.

use std::collections::BTreeMap;
use std::ffi::OsStr;
use std::fs::{self, File, Metadata};
use std::io::{self, Read};
use std::os::unix::fs::{MetadataExt, PermissionsExt, symlink};
use std::path::{Path, PathBuf};
use std::time::SystemTime;

use cgfuzz_base::error::{Context, Error, Result};
use serde::{Deserialize, Serialize};

use crate::build::rebase::joined;

const MAX_FILES: usize = 500_000;
const MAX_BYTES: u64 = 8 << 30;
const MAX_DEPTH: usize = 64;

/// Folders that no build reads.
const UNUSED_FOLDERS: [&str; 15] = [
    ".git",
    ".hg",
    ".svn",
    ".cache",
    ".deps",
    ".libs",
    ".tox",
    "__pycache__",
    "autom4te.cache",
    "CMakeFiles",
    "node_modules",
    "cgfuzz-build",
    "cgfuzz-reports",
    "cgfuzz-state",
    ".mypy_cache",
];
/// Files that mark their folder as one that a tool has made.
const GENERATED_MARKS: [&str; 5] = [
    "CMakeCache.txt",
    "meson-private",
    "config.status",
    "CACHEDIR.TAG",
    "pyvenv.cfg",
];
/// These are large and change with each search, so they are linked and not copied.
const DATA_FOLDERS: [&str; 4] = ["corpus", "corpora", "crashes", "artifacts"];
const OBJECT_EXTENSIONS: [&str; 8] = ["o", "lo", "la", "gch", "gcno", "gcda", "dwo", "pyc"];
/// What `configure` and `cmake` write when they are run in the source folder.
const CONFIGURED_FILES: [&str; 8] = [
    "config.status",
    "config.log",
    "config.cache",
    "configure.log",
    "libtool",
    "stamp-h1",
    "CMakeCache.txt",
    "cmake_install.cmake",
];
/// A library in such a folder may have come without its sources.
const VENDOR_FOLDERS: [&str; 7] = [
    "vendor",
    "third_party",
    "third-party",
    "3rdparty",
    "external",
    "deps",
    "prebuilt",
];

/// What each file was when it was last copied, by its path in the project.
#[derive(Debug, Default, Serialize, Deserialize)]
pub(super) struct Manifest(BTreeMap<String, Copied>);

#[derive(Debug, Clone, Serialize, Deserialize)]
struct Copied {
    /// Changes whenever the file is written.
    stamp: String,
    /// The hash of its content, or where it leads if it is a link.
    content: String,
}

#[derive(Debug, Default)]
pub(super) struct Changes {
    pub has_additions: bool,
    /// The files that were edited or removed, by their paths in the project.
    pub edited: Vec<PathBuf>,
}

impl Manifest {
    pub fn files(&self) -> impl Iterator<Item = &Path> {
        self.0.keys().map(Path::new)
    }

    /// Makes `copy` follow `origin`.
    pub fn update(&mut self, origin: &Path, copy: &Path) -> Result<Changes> {
        let mut scan = Scan {
            origin,
            found: BTreeMap::new(),
            bytes: 0,
        };
        scan.visit(Path::new(""), false)?;
        let is_first = self.0.is_empty();
        let mut changes = Changes::default();
        self.0.retain(|name, _| {
            let stays = scan.found.contains_key(name);
            if !stays && !copy.join(name).is_dir() {
                let _ = fs::remove_file(copy.join(name));
                changes.edited.push(name.into());
            }
            stays
        });
        for (name, entry) in scan.found {
            let earlier = self.0.get(&name);
            let stamp = entry.stamp();
            if earlier.is_some_and(|earlier| earlier.stamp == stamp) {
                continue;
            }
            let source = origin.join(&name);
            // No build could read such a file either.
            let Ok(content) = entry.content(&source) else {
                continue;
            };
            if earlier.is_none_or(|earlier| earlier.content != content) {
                let target = copy.join(&name);
                entry
                    .copy(&source, &target, is_first)
                    .to("write", &target)?;
                match earlier {
                    Some(_) => changes.edited.push(PathBuf::from(&name)),
                    None => changes.has_additions |= source.is_file(),
                }
            }
            self.0.insert(name, Copied { stamp, content });
        }
        Ok(changes)
    }
}

enum Entry {
    File(Metadata),
    Link(PathBuf),
    Folder,
}

impl Entry {
    fn stamp(&self) -> String {
        match self {
            Self::File(found) => format!(
                "{} {} {}.{}",
                found.ino(),
                found.len(),
                found.ctime(),
                found.ctime_nsec()
            ),
            Self::Link(target) => target.to_string_lossy().into_owned(),
            Self::Folder => String::new(),
        }
    }

    fn content(&self, source: &Path) -> io::Result<String> {
        let Self::File(found) = self else {
            return Ok(self.stamp());
        };
        let mut hasher = blake3::Hasher::new();
        io::copy(&mut File::open(source)?, &mut hasher)?;
        Ok(format!(
            "{} {:o}",
            &hasher.finalize().to_hex()[..32],
            found.mode() & 0o100
        ))
    }

    /// The first copy keeps the times, by which `make` decides whether a generated file that is there is current.
    fn copy(&self, source: &Path, target: &Path, keeps_time: bool) -> io::Result<()> {
        fs::create_dir_all(target.parent().unwrap_or(target))?;
        if fs::remove_file(target).is_err() && !matches!(self, Self::Folder) {
            let _ = fs::remove_dir_all(target);
        }
        match self {
            Self::Folder => fs::create_dir_all(target),
            Self::Link(destination) => symlink(destination, target),
            Self::File(found) => {
                let mut file = File::create(target)?;
                io::copy(&mut File::open(source)?, &mut file)?;
                file.set_permissions(fs::Permissions::from_mode(found.mode() & 0o777 | 0o600))?;
                let now = SystemTime::now();
                file.set_modified(if keeps_time {
                    found.modified()?.min(now)
                } else {
                    now
                })
            }
        }
    }
}

struct Scan<'a> {
    origin: &'a Path,
    found: BTreeMap<String, Entry>,
    bytes: u64,
}

impl Scan<'_> {
    fn visit(&mut self, inside: &Path, is_configured: bool) -> Result<()> {
        let folder = self.origin.join(inside);
        let has = |name: &&str| folder.join(name).exists();
        let is_configured = is_configured || ["config.status", "CMakeCache.txt"].iter().any(has);
        for entry in fs::read_dir(&folder).into_iter().flatten().flatten() {
            let (Ok(name), Ok(found)) = (entry.file_name().into_string(), entry.metadata()) else {
                continue;
            };
            let (path, full) = (inside.join(&name), entry.path());
            if UNUSED_FOLDERS.contains(&name.as_str())
                || is_configured && is_configured_file(&full, &name)
                || !found.is_dir() && is_built_file(&path, &full, &found)
            {
                continue;
            }
            if found.is_dir() {
                if DATA_FOLDERS.contains(&name.as_str()) && !has_build_file(&full) {
                    self.add(&path, Entry::Link(full))?;
                    continue;
                }
                // A Makefile may expect the folder, though nothing in it is copied.
                self.add(&path, Entry::Folder)?;
                if !is_generated_folder(&full) && path.iter().count() < MAX_DEPTH {
                    self.visit(&path, is_configured)?;
                }
            } else if found.is_file() {
                self.bytes += found.len();
                self.add(&path, Entry::File(found))?;
            } else if let Ok(destination) = fs::read_link(&full) {
                let reached = joined(&folder, &destination);
                let stays_inside = reached.starts_with(self.origin);
                self.add(
                    &path,
                    Entry::Link(if stays_inside { destination } else { reached }),
                )?;
            }
        }
        Ok(())
    }

    fn add(&mut self, path: &Path, entry: Entry) -> Result<()> {
        self.found
            .insert(path.to_string_lossy().into_owned(), entry);
        if self.found.len() <= MAX_FILES && self.bytes <= MAX_BYTES {
            return Ok(());
        }
        Err(Error::Usage(format!(
            "{} has over {MAX_FILES} files or {} GiB, which is too much to copy for a build; give --project the library's own folder, or write a `build` command",
            self.origin.display(),
            MAX_BYTES >> 30
        )))
    }
}

fn has_build_file(folder: &Path) -> bool {
    let names = [
        "CMakeLists.txt",
        "meson.build",
        "Makefile.am",
        "Makefile.in",
        "Makefile",
        "configure",
        "__init__.py",
    ];
    names.iter().any(|name| {
        // CMake writes a Makefile of its own.
        folder.join(name).exists()
            && (*name != "Makefile"
                || !GENERATED_MARKS
                    .iter()
                    .any(|mark| folder.join(mark).exists()))
    })
}

/// A build folder, a virtual environment, or a folder of `cgfuzz ci`.
pub fn is_generated_folder(folder: &Path) -> bool {
    // cgfuzz's own folders ignore themselves in this way, whatever their names.
    fs::read(folder.join(".gitignore")).is_ok_and(|text| text == b"*\n") && !has_build_file(folder)
        || crate::cache::root().is_ok_and(|cache| cache == folder)
        || GENERATED_MARKS
            .iter()
            .any(|mark| folder.join(mark).exists())
            && !has_build_file(folder)
}

/// Whether configuring in place has made this file. A stale `config.h` would hide the one of our build.
fn is_configured_file(full: &Path, name: &str) -> bool {
    let has_template = |ending: &&str| full.with_file_name(format!("{name}{ending}")).is_file();
    CONFIGURED_FILES.contains(&name)
        || name != "configure"
            && [".in", ".cmake", ".cmake.in", ".cmakein"]
                .iter()
                .any(has_template)
}

/// An object, a library or a program, which `make` would take for up to date.
fn is_built_file(path: &Path, full: &Path, found: &Metadata) -> bool {
    let extension = path.extension().and_then(OsStr::to_str).unwrap_or_default();
    if OBJECT_EXTENSIONS.contains(&extension) {
        return true;
    }
    let is_library = matches!(extension, "a" | "so") || path.to_string_lossy().contains(".so.");
    let is_vendored = path
        .iter()
        .any(|part| VENDOR_FOLDERS.iter().any(|name| part == *name));
    let is_compiled = || {
        let mut magic = [0; 4];
        let is_read = File::open(full)
            .and_then(|mut file| file.read_exact(&mut magic))
            .is_ok();
        is_read && [b"\x7fELF", b"!<ar", b"!<th"].contains(&&magic)
    };
    let may_be_compiled = is_library || found.is_file() && found.mode() & 0o100 != 0;
    may_be_compiled && !is_vendored && full.is_file() && is_compiled()
}
