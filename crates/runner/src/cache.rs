//! The per-user folder that holds the unpacked runtime and the builds of source targets.

use std::env;
use std::fs::{self, DirBuilder};
use std::io::{self, Write};
use std::os::unix::fs::{DirBuilderExt, MetadataExt, PermissionsExt};
use std::path::{Path, PathBuf};
use std::sync::{Mutex, OnceLock};
use std::time::{Duration, SystemTime};

use cgfuzz_base::error::{Context, Error, Result};
use cgfuzz_base::locking::lock;
use rustix::fs::{Access, StatVfsMountFlags};

/// A run that is still going may need its build again, so a build is deleted only once unused this long.
const KEPT_UNUSED: Duration = Duration::from_hours(7 * 24);

/// A file that cgfuzz holds in memory, usually from its own executable, and writes to the cache on demand.
#[derive(Clone, Copy)]
pub(crate) struct Embedded {
    /// Relative to the folder that it is unpacked in.
    pub name: &'static str,
    pub bytes: &'static [u8],
}

macro_rules! compiled {
    ($name:literal) => {
        Embedded {
            name: $name,
            bytes: include_bytes!(concat!(env!("OUT_DIR"), "/", $name)),
        }
    };
}

pub(crate) static KEEPER: Embedded = compiled!("cgfuzz-keeper");
pub(crate) static PRELOAD: Embedded = compiled!("cgfuzz-preload.so");
/// `PRELOAD` with fewer mappings and destructors, each of which slows every child of AFL's fork server.
pub(crate) static LEAN_PRELOAD: Embedded = compiled!("cgfuzz-preload-lean.so");
pub(crate) static BREAKPOINTS: Embedded = compiled!("cgfuzz-breakpoints.so");
pub(crate) static PROBE: Embedded = compiled!("cgfuzz-probe.so");
pub(crate) static RUNTIME: Embedded = compiled!("cgfuzz-runtime.o");
pub(crate) static WRAPPERS: Embedded = compiled!("wrappers.o");
pub(crate) static HARNESS_MAIN: Embedded = compiled!("cgfuzz-main.a");
pub(crate) static COUNTERS: Embedded = Embedded {
    name: "counters.s",
    bytes: include_bytes!("../runtime/target/counters.s"),
};

impl Embedded {
    pub fn path(self) -> Result<PathBuf> {
        Ok(unpack(&[self])?.join(self.name))
    }
}

/// Writes the files to a folder named by their content, unless they are there, and returns it.
pub(crate) fn unpack(files: &[Embedded]) -> Result<PathBuf> {
    let mut hasher = blake3::Hasher::new();
    for file in files {
        hasher.update(file.name.as_bytes()).update(file.bytes);
    }
    let folder = root()?
        .join("runtime")
        .join(&hasher.finalize().to_hex()[..16]);
    for file in files {
        let path = folder.join(file.name);
        if !fs::metadata(&path).is_ok_and(|found| found.len() == file.bytes.len() as u64) {
            write_executable(&path, file.bytes).to("write", &path)?;
        }
    }
    Ok(folder)
}

/// The folders that this process has built in, each with its key, which has the paths that it was built from.
static USED: Mutex<Vec<(Vec<u8>, PathBuf)>> = Mutex::new(Vec::new());

pub(crate) fn note_use(key: &[u8], folder: &Path) {
    lock(&USED).push((key.to_owned(), folder.to_owned()));
}

/// Deletes what this process has built from a temporary checkout, since no later run can use it.
pub fn remove_builds_of(checkout: &Path) {
    let path = checkout.as_os_str().as_encoded_bytes();
    let mut used = lock(&USED);
    for (_, folder) in used.extract_if(.., |(key, _)| memchr::memmem::find(key, path).is_some()) {
        let _ = fs::remove_dir_all(folder);
    }
}

/// The folder for `key` in one of the cache's areas. The area's folders that have long gone unused are deleted.
pub(crate) fn folder_for(area: &str, key: &[u8]) -> Result<PathBuf> {
    // CGFUZZ_CACHE may name a folder that has others of the user's own.
    const PREFIX: &str = "cgfuzz-";
    let area = root()?.join(area);
    let folder = area.join(format!("{PREFIX}{}", &blake3::hash(key).to_hex()[..16]));
    fs::create_dir_all(&folder).to("create", &folder)?;
    note_use(key, &folder);
    let _ = fs::File::open(&folder).and_then(|file| file.set_modified(SystemTime::now()));
    for entry in fs::read_dir(&area).to("read", &area)?.flatten() {
        if entry.file_name().to_string_lossy().starts_with(PREFIX) && is_unused(&entry.path()) {
            let _ = fs::remove_dir_all(entry.path());
        }
    }
    Ok(folder)
}

/// Whether a file or a folder of the cache may be deleted. Each use of one sets its time of change.
pub(crate) fn is_unused(path: &Path) -> bool {
    let last_used = fs::symlink_metadata(path).and_then(|found| found.modified());
    last_used.is_ok_and(|time| time.elapsed().is_ok_and(|age| age > KEPT_UNUSED))
}

fn write_executable(path: &Path, bytes: &[u8]) -> io::Result<()> {
    let folder = path.parent().unwrap_or(Path::new("."));
    fs::create_dir_all(folder)?;
    let mut file = tempfile::NamedTempFile::new_in(folder)?;
    file.write_all(bytes)?;
    file.as_file()
        .set_permissions(fs::Permissions::from_mode(0o755))?;
    // Closed before it has its name: a file that is open for writing cannot be executed.
    file.into_temp_path()
        .persist(path)
        .map_err(|failure| failure.error)
}

pub(crate) fn root() -> Result<&'static Path> {
    static ROOT: OnceLock<Option<PathBuf>> = OnceLock::new();
    ROOT.get_or_init(|| candidates().into_iter().find(|folder| is_usable(folder))).as_deref().ok_or_else(
        || {
            Error::Usage(
                "no folder can hold cgfuzz's cache; set CGFUZZ_CACHE to a writable folder of your own that \
             allows execution and has no space or colon in its path"
                    .to_owned(),
            )
        },
    )
}

fn candidates() -> Vec<PathBuf> {
    let variable = |name| env::var_os(name).and_then(|value| std::path::absolute(value).ok());
    if let Some(chosen) = variable("CGFUZZ_CACHE") {
        return vec![chosen];
    }
    let private = format!("cgfuzz-cache-{}", rustix::process::geteuid().as_raw());
    let usual = [
        variable("XDG_CACHE_HOME"),
        variable("HOME").map(|home| home.join(".cache")),
    ];
    let temporary = [env::temp_dir(), "/tmp".into(), "/var/tmp".into()];
    let usual = usual
        .into_iter()
        .flatten()
        .map(|folder| folder.join("cgfuzz"));
    usual
        .chain(temporary.iter().map(|folder| folder.join(&private)))
        .collect()
}

fn is_usable(folder: &Path) -> bool {
    // LD_PRELOAD splits at both characters, and has no way to quote them.
    folder.to_str().is_some_and(|text| !text.contains([' ', ':']))
        && DirBuilder::new().recursive(true).mode(0o700).create(folder).is_ok()
        // Programs are run from here, so it must not be a folder that someone else prepared.
        && fs::symlink_metadata(folder).is_ok_and(|found| found.uid() == rustix::process::geteuid().as_raw())
        && rustix::fs::access(folder, Access::WRITE_OK).is_ok()
        && rustix::fs::statvfs(folder).is_ok_and(|mount| !mount.f_flag.contains(StatVfsMountFlags::NOEXEC))
}
