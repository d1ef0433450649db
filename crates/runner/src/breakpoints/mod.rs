//! Tells which addresses of a running target were ever executed, whatever its instrumentation.
//!
//! This module writes the table of addresses that `runtime/breakpoints/breakpoints.c` maps in the target.
//! Each breakpoint fires once, so it costs nothing after that, and only the first input to reach it is seen.

mod watch;

use std::collections::BTreeMap;
use std::ffi::{OsStr, OsString};
use std::fs::{self, File};
use std::os::fd::AsRawFd;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::{FileExt, MetadataExt};
use std::path::PathBuf;

use cgfuzz_base::error::{Context, Error, Result};
use rustix::fs::MemfdFlags;
pub use watch::Value;
use watch::WATCH_SIZE;

use crate::binary::operands::Comparison;
use crate::cache;
use crate::target::Target;

const MAX_MODULES: usize = 256;
/// The target notes each library that it loads in a record: the file's device and inode, and then its path.
const MAX_LOADED: usize = 4096;
const LOADED_SIZE: usize = 4096;
const LOADED_PATH_AT: usize = 16;
const LOADED_COUNT_AT: u64 = 32;
const HAS_WATCHES_AT: u64 = 40;
const HEADER_WORDS: usize = 6 + 4 * MAX_MODULES;
/// The records of the loaded libraries follow the header, and the addresses follow them.
const LOADED_AT: usize = 8 * HEADER_WORDS;
const ADDRESSES_AT: usize = LOADED_AT + MAX_LOADED * LOADED_SIZE;

pub struct Breakpoints {
    table: File,
    program: PathBuf,
    was_hit: Vec<u8>,
    /// If they record operands, each one's module and comparison.
    watches: Vec<(PathBuf, Comparison)>,
}

impl Breakpoints {
    /// Makes every later session of `target` plant the breakpoints. They are given by module, as
    /// ascending addresses of instructions, and are numbered in that order.
    pub fn plant(target: &mut Target, modules: &[(PathBuf, Vec<u64>)]) -> Result<Self> {
        let program = target.spec.path.clone();
        if modules.len() > MAX_MODULES {
            let problem =
                format!("has over {MAX_MODULES} libraries with debug information; use --coverage");
            return Err(Error::Unusable {
                path: program,
                problem,
            });
        }
        let count: usize = modules.iter().map(|(_, addresses)| addresses.len()).sum();
        let mut words = vec![0, 0, modules.len() as u64, count as u64, 0, 0];
        let mut first = 0;
        for (path, addresses) in modules {
            let file = fs::metadata(path).to("read", path)?;
            let end = first + addresses.len() as u64;
            words.extend([file.dev(), file.ino(), first, end]);
            first = end;
        }
        let header: Vec<u8> = words.iter().flat_map(|word| word.to_ne_bytes()).collect();
        let addresses = modules.iter().flat_map(|(_, addresses)| addresses);
        // The flags of the hits follow. One more byte gives the file its size even without breakpoints.
        let addresses: Vec<u8> = addresses
            .flat_map(|address| address.to_ne_bytes())
            .chain(vec![0; count + 1])
            .collect();
        let table = rustix::fs::memfd_create("breakpoints", MemfdFlags::CLOEXEC);
        let table = File::from(table.to("make shared memory for", &program)?);
        table
            .write_all_at(&header, 0)
            .and_then(|()| table.write_all_at(&addresses, ADDRESSES_AT as u64))
            .to("make shared memory for", &program)?;
        target.breakpoints =
            Some(format!("/proc/{}/fd/{}", std::process::id(), table.as_raw_fd()).into());
        Ok(Self {
            table,
            program,
            was_hit: vec![0; count],
            watches: Vec::new(),
        })
    }

    /// Like `plant`, with a breakpoint that records the operands of each comparison, by module and trigger.
    pub fn watch(
        target: &mut Target,
        modules: &BTreeMap<PathBuf, BTreeMap<u64, Comparison>>,
    ) -> Result<Self> {
        let addresses = modules
            .iter()
            .map(|(path, all)| (path.clone(), all.keys().copied().collect()));
        let mut planted = Self::plant(target, &addresses.collect::<Vec<_>>())?;
        for (path, all) in modules {
            planted
                .watches
                .extend(all.values().map(|one| (path.clone(), one.clone())));
        }
        let watches: Vec<u8> = planted
            .watches
            .iter()
            .flat_map(|(_, one)| watch::encode(one))
            .collect();
        let table = &planted.table;
        table
            .write_all_at(&watches, planted.watch_at(0))
            .and_then(|()| table.write_all_at(&1_u64.to_ne_bytes(), HAS_WATCHES_AT))
            .to("make shared memory for", &planted.program)?;
        Ok(planted)
    }

    /// The watches follow the flags of the hits.
    fn watch_at(&self, number: usize) -> u64 {
        let count = self.was_hit.len();
        (ADDRESSES_AT + 8 * count + count.next_multiple_of(8) + number * WATCH_SIZE) as u64
    }

    /// The module, the trigger and the operands of each watched comparison that has run since the last call.
    pub fn take_values(&mut self) -> Result<Vec<(PathBuf, u64, Vec<Value>)>> {
        let mut found = Vec::new();
        for number in self.take_hits()? {
            let mut bytes = [0; WATCH_SIZE];
            let read = self.table.read_exact_at(&mut bytes, self.watch_at(number));
            read.to("read the breakpoints of", &self.program)?;
            let (module, comparison) = &self.watches[number];
            let values = watch::decode(comparison, &bytes);
            found.extend(values.map(|values| (module.clone(), comparison.trigger(), values)));
        }
        Ok(found)
    }

    /// The breakpoints that were hit since the last call. The target must have started.
    pub fn take_hits(&mut self) -> Result<Vec<usize>> {
        let (mut is_planted, mut now) = ([0; 8], vec![0; self.was_hit.len()]);
        self.table
            .read_exact_at(&mut is_planted, 0)
            .to("read the breakpoints of", &self.program)?;
        if is_planted == [0; 8] {
            let problem = "takes no breakpoints: it is linked statically, or its code cannot be made \
                           writable; build it with --coverage";
            return Err(Error::Unusable {
                path: self.program.clone(),
                problem: problem.to_owned(),
            });
        }
        let flags = (ADDRESSES_AT + 8 * now.len()) as u64;
        self.table
            .read_exact_at(&mut now, flags)
            .to("read the breakpoints of", &self.program)?;
        if now == self.was_hit {
            return Ok(Vec::new());
        }
        let hits = (0..now.len())
            .filter(|&number| now[number] != self.was_hit[number])
            .collect();
        self.was_hit = now;
        Ok(hits)
    }

    /// The shared libraries that any process of the target has loaded so far, with or without breakpoints.
    pub fn loaded_libraries(&self) -> Result<Vec<PathBuf>> {
        let read = |bytes: &mut [u8], at: u64| {
            let read = self.table.read_exact_at(bytes, at);
            read.to("read the breakpoints of", &self.program)
        };
        let mut count = [0; 8];
        read(&mut count, LOADED_COUNT_AT)?;
        let count = u64::from_ne_bytes(count) as usize;
        if count > MAX_LOADED {
            return Err(Error::Unusable {
                path: self.program.clone(),
                problem: format!(
                    "loads over {MAX_LOADED} different libraries; measure fewer inputs"
                ),
            });
        }
        let mut records = vec![0; count * LOADED_SIZE];
        read(&mut records, LOADED_AT as u64)?;
        let paths = records.chunks(LOADED_SIZE).filter_map(|record| {
            let path = record[LOADED_PATH_AT..].split(|&byte| byte == 0).next()?;
            (!path.is_empty()).then(|| OsStr::from_bytes(path).into())
        });
        Ok(paths.collect())
    }
}

/// If the target has breakpoints, adds the variables that preload the planting library and name the table.
pub(crate) fn add_to(
    environment: &mut Vec<(&'static str, OsString)>,
    target: &Target,
) -> Result<()> {
    let Some(table) = &target.breakpoints else {
        return Ok(());
    };
    let mut libraries = cache::BREAKPOINTS.path()?.into_os_string();
    if let Some((_, others)) = environment
        .iter()
        .rfind(|(name, _)| *name == "CGFUZZ_PRELOAD")
    {
        libraries = [others.clone(), libraries].join(":".as_ref());
    }
    environment.extend([
        ("CGFUZZ_PRELOAD", libraries),
        ("CGFUZZ_BREAKPOINTS", table.into()),
    ]);
    Ok(())
}
