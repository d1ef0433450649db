//! Finds the built harnesses in a folder such as OSS-Fuzz's `$OUT`, which also holds tools, libraries and data.

use std::fs;
use std::io::Read;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

use cgfuzz_base::error::{Context, Result};
use memchr::memmem;
use object::{Object, ObjectKind};

use super::{Entry, HARNESS, Image, Reset, recognise};
use crate::binary::elf::Elf;

/// Fuzzers and their tools, which mention the harness's name without being one.
const TOOLS: [&str; 6] = [
    "cgfuzz",
    "llvm-symbolizer",
    "honggfuzz",
    "centipede",
    "jazzer_driver",
    "jazzer_driver_with_sanitizer",
];

/// The programs directly in a folder, sorted by name.
#[derive(Debug, Default)]
pub struct Programs {
    pub harnesses: Vec<PathBuf>,
    /// The executables that take no input through a harness.
    pub others: Vec<PathBuf>,
}

impl Programs {
    pub fn in_folder(folder: &Path) -> Result<Self> {
        let entries = fs::read_dir(folder).and_then(Iterator::collect::<std::io::Result<Vec<_>>>);
        let mut paths: Vec<_> = entries
            .to("read", folder)?
            .iter()
            .map(fs::DirEntry::path)
            .collect();
        paths.sort();
        let mut programs = Self::default();
        for path in paths
            .into_iter()
            .filter(|path| path.is_file() && !is_ruled_out_by_name(path))
        {
            let is_executable =
                fs::metadata(&path).to("read", &path)?.permissions().mode() & 0o111 != 0;
            if is_harness(&path, is_executable)? {
                programs.harnesses.push(path);
            } else if is_executable {
                programs.others.push(path);
            }
        }
        Ok(programs)
    }
}

fn is_ruled_out_by_name(path: &Path) -> bool {
    let name = path.file_name().unwrap_or_default().to_string_lossy();
    TOOLS.contains(&&*name)
        || name.starts_with('.')
        || name
            .split('.')
            .skip(1)
            .any(|part| part == "so" || part == "debug")
}

/// A harness that cannot be run counts too, so that the job fails and does not pass without it.
fn is_harness(path: &Path, is_executable: bool) -> Result<bool> {
    let mut start = Vec::new();
    let read = fs::File::open(path).and_then(|file| file.take(4).read_to_end(&mut start));
    read.to("read", path)?;
    let is_script =
        start.starts_with(b"#!") && is_executable && path.file_name() != Some("build.sh".as_ref());
    if !is_script && start != b"\x7fELF" {
        return Ok(false);
    }
    let image = Image::open(path).to("read", path)?;
    let bytes = image.bytes().to("read", path)?;
    let has_name = || memmem::find(&bytes, HARNESS.as_bytes()).is_some();
    Ok(match Elf::parse_if_elf(path, &bytes) {
        Ok(Some(elf)) => {
            let (plan, traits) = recognise::examine(&elf);
            plan.entry == Entry::Harness
                || plan.reset == Reset::None
                || traits.takeover_obstacle.is_some()
        }
        // OSS-Fuzz marks a script that starts a harness by the function's name, in a comment.
        Ok(None) => has_name(),
        Err(_) => {
            let is_library = object::File::parse(&*bytes)
                .is_ok_and(|file| file.entry() == 0 || file.kind() == ObjectKind::Core);
            !is_library && has_name()
        }
    })
}
