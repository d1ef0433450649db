//! Tells which addresses of a running target were ever executed, whatever its instrumentation.
//!
//! This module writes the table of addresses that `runtime/breakpoints/breakpoints.c` maps in the target.
//! Each breakpoint fires once, so it costs nothing after that, and only the first input to reach it is seen.

use std::ffi::OsString;
use std::fs::{self, File};
use std::os::fd::AsRawFd;
use std::os::unix::fs::{FileExt, MetadataExt};
use std::path::PathBuf;

use cgfuzz_base::error::{Context, Error, Result};
use rustix::fs::MemfdFlags;

use crate::cache;
use crate::target::Target;

const MAX_MODULES: usize = 256;
const HEADER_WORDS: usize = 4 + 4 * MAX_MODULES;

pub struct Breakpoints {
    table: File,
    program: PathBuf,
    was_hit: Vec<u8>,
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
        let mut words = vec![0, 0, modules.len() as u64, count as u64];
        let mut first = 0;
        for (path, addresses) in modules {
            let file = fs::metadata(path).to("read", path)?;
            let end = first + addresses.len() as u64;
            words.extend([file.dev(), file.ino(), first, end]);
            first = end;
        }
        words.resize(HEADER_WORDS, 0);
        words.extend(modules.iter().flat_map(|(_, addresses)| addresses));
        let bytes: Vec<u8> = words
            .iter()
            .flat_map(|word| word.to_ne_bytes())
            .chain(vec![0; count])
            .collect();
        let table = rustix::fs::memfd_create("breakpoints", MemfdFlags::CLOEXEC);
        let table = File::from(table.to("make shared memory for", &program)?);
        table
            .write_all_at(&bytes, 0)
            .to("make shared memory for", &program)?;
        target.breakpoints =
            Some(format!("/proc/{}/fd/{}", std::process::id(), table.as_raw_fd()).into());
        Ok(Self {
            table,
            program,
            was_hit: vec![0; count],
        })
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
        let flags = 8 * (HEADER_WORDS + now.len()) as u64;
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
