//! The table of breakpoints that the target maps. Mirrors `runtime/breakpoints/breakpoints.h`, which explains it.

use std::ffi::OsStr;
use std::fs::{self, File};
use std::os::fd::AsRawFd;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::{FileExt, MetadataExt};
use std::path::{Path, PathBuf};

use cgfuzz_base::error::{Context, Error, Result};
use rustix::fs::MemfdFlags;

use crate::binary::operands::Address;

pub(super) const MAX_MODULES: usize = 256;
/// The target notes each library that it loads in a record: the file's device and inode, and then its path.
const MAX_LOADED: usize = 4096;
const LOADED_SIZE: usize = 4096;
const LOADED_PATH_AT: usize = 16;
const LOADED_COUNT_AT: usize = 32;
/// The records of the loaded libraries follow the header, and the sites follow them.
const LOADED_AT: usize = 8 * (6 + 5 * MAX_MODULES);
const SITES_AT: usize = LOADED_AT + MAX_LOADED * LOADED_SIZE;
const SITE_SIZE: usize = 16;
pub(super) const READ_SIZE: usize = 16;
pub(super) const NO_REGISTER: u8 = 0xff;

#[derive(Debug, Clone, Copy)]
pub(super) enum Purpose {
    Hits,
    Watches,
    Search,
}

/// A `struct site`. Its addresses count from its module's origin.
#[derive(Debug, Clone, Copy, Default)]
pub(super) struct Site {
    pub address: u32,
    pub jump_byte: u32,
    pub target: u32,
    pub first_comparison: u32,
}

pub(super) struct ModuleSites {
    pub path: PathBuf,
    pub origin: u64,
    /// Ascending.
    pub sites: Vec<Site>,
}

#[derive(Debug)]
pub(super) struct Table {
    file: File,
    /// The path that errors name.
    program: PathBuf,
    /// The number of sites.
    pub count: usize,
}

impl Table {
    /// `rest` is what follows the sites, and has `comparisons` of them if it is for a search.
    pub fn new(
        program: &Path,
        purpose: Purpose,
        modules: &[ModuleSites],
        comparisons: u32,
        rest: &[u8],
    ) -> Result<Self> {
        let count: usize = modules.iter().map(|module| module.sites.len()).sum();
        let mut words = vec![0, 0, modules.len() as u64, count as u64, 0, purpose as u64];
        let mut first = 0;
        for module in modules {
            let file = fs::metadata(&module.path).to("read", &module.path)?;
            let end = first + module.sites.len() as u64;
            words.extend([file.dev(), file.ino(), module.origin, first, end]);
            first = end;
        }
        let header: Vec<u8> = words.iter().flat_map(|word| word.to_ne_bytes()).collect();
        let last = Site {
            first_comparison: comparisons,
            ..Site::default()
        };
        let mut sites = Vec::with_capacity((count + 1) * SITE_SIZE);
        let all = modules.iter().flat_map(|module| &module.sites);
        for site in all.chain([&last]) {
            let fields = [
                site.address,
                site.jump_byte,
                site.target,
                site.first_comparison,
            ];
            sites.extend_from_slice(fields.map(u32::to_ne_bytes).as_flattened());
        }
        let file = rustix::fs::memfd_create("breakpoints", MemfdFlags::CLOEXEC);
        let file = File::from(file.to("make shared memory for", program)?);
        for (at, bytes) in [
            (0, &header[..]),
            (SITES_AT, &sites),
            (SITES_AT + sites.len(), rest),
        ] {
            file.write_all_at(bytes, at as u64)
                .to("make shared memory for", program)?;
        }
        Ok(Self {
            file,
            program: program.to_owned(),
            count,
        })
    }

    /// By which the target opens it.
    pub fn path(&self) -> PathBuf {
        format!("/proc/{}/fd/{}", std::process::id(), self.file.as_raw_fd()).into()
    }

    fn read(&self, at: usize, size: usize) -> Result<Vec<u8>> {
        let mut bytes = vec![0; size];
        self.file
            .read_exact_at(&mut bytes, at as u64)
            .to("read the breakpoints of", &self.program)?;
        Ok(bytes)
    }

    fn word(&self, at: usize) -> Result<u64> {
        let bytes = self.read(at, 8)?;
        Ok(bytes.first_chunk().copied().map_or(0, u64::from_ne_bytes))
    }

    /// `at` counts from the end of the sites.
    pub fn read_rest(&self, at: usize, size: usize) -> Result<Vec<u8>> {
        self.read(SITES_AT + (self.count + 1) * SITE_SIZE + at, size)
    }

    /// Whether some process of the target has planted the breakpoints.
    pub fn is_planted(&self) -> Result<bool> {
        Ok(self.word(0)? != 0)
    }

    pub fn unusable(&self, problem: String) -> Error {
        Error::Unusable {
            path: self.program.clone(),
            problem,
        }
    }

    /// The shared libraries that any process of the target has loaded so far, with or without breakpoints.
    pub fn loaded_libraries(&self) -> Result<Vec<PathBuf>> {
        let count = self.word(LOADED_COUNT_AT)? as usize;
        if count > MAX_LOADED {
            return Err(self.unusable(format!(
                "loads over {MAX_LOADED} different libraries; measure fewer inputs"
            )));
        }
        let records = self.read(LOADED_AT, count * LOADED_SIZE)?;
        let paths = records.chunks(LOADED_SIZE).filter_map(|record| {
            let path = record[LOADED_PATH_AT..].split(|&byte| byte == 0).next()?;
            (!path.is_empty()).then(|| OsStr::from_bytes(path).into())
        });
        Ok(paths.collect())
    }
}

/// A `struct read` of `size` bytes of memory.
pub(super) fn encode_read(
    address: Address,
    size: u8,
    limit: Option<u8>,
    ends_at_nul: bool,
) -> [u8; READ_SIZE] {
    let (index, scale) = address.index.unwrap_or((NO_REGISTER, 0));
    let mut read = [0; READ_SIZE];
    read[..8].copy_from_slice(&address.offset.to_ne_bytes());
    read[8..].copy_from_slice(&[
        address.base.unwrap_or(NO_REGISTER),
        index,
        scale,
        size,
        limit.unwrap_or(NO_REGISTER),
        ends_at_nul.into(),
        address.is_in_module.into(),
        address.is_indirect.into(),
    ]);
    read
}
