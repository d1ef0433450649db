//! Tells which addresses of a running target are executed, whatever its instrumentation.
//!
//! This module writes the tables that `runtime/breakpoints/` maps in the target. `Breakpoints` fire once in all, so
//! only the first input to reach one is seen. `SearchSites` give the coverage of each input.

mod search;
mod table;
mod watch;

use std::collections::BTreeMap;
use std::ffi::OsString;
use std::path::{Path, PathBuf};

use cgfuzz_base::error::{Error, Result};
pub(crate) use search::SearchSites;
use table::{MAX_MODULES, ModuleSites, Purpose, Site, Table};
pub use watch::Value;
use watch::WATCH_SIZE;

use crate::binary::operands::Comparison;
use crate::cache;

pub struct Breakpoints {
    table: Table,
    was_hit: Vec<u8>,
    /// If they record operands, each one's module and comparison.
    watches: Vec<(PathBuf, Comparison)>,
}

impl Breakpoints {
    /// They are given by module, as ascending addresses of instructions, and are numbered in that order.
    /// `program` is the path that errors name.
    pub fn new(program: &Path, modules: &[(PathBuf, Vec<u64>)]) -> Result<Self> {
        Self::with_watches(program, modules, Vec::new())
    }

    /// Breakpoints that record the operands of each comparison, by module and trigger.
    pub fn watching(
        program: &Path,
        modules: &BTreeMap<PathBuf, BTreeMap<u64, Comparison>>,
    ) -> Result<Self> {
        let addresses = modules
            .iter()
            .map(|(path, all)| (path.clone(), all.keys().copied().collect()));
        let watches = modules
            .iter()
            .flat_map(|(path, all)| all.values().map(|one| (path.clone(), one.clone())));
        Self::with_watches(program, &addresses.collect::<Vec<_>>(), watches.collect())
    }

    fn with_watches(
        program: &Path,
        modules: &[(PathBuf, Vec<u64>)],
        watches: Vec<(PathBuf, Comparison)>,
    ) -> Result<Self> {
        let unusable = |problem: String| Error::Unusable {
            path: program.to_owned(),
            problem,
        };
        if modules.len() > MAX_MODULES {
            return Err(unusable(format!(
                "has over {MAX_MODULES} libraries with debug information; use --coverage"
            )));
        }
        let in_module = |(path, addresses): &(PathBuf, Vec<u64>)| {
            let origin = addresses.first().copied().unwrap_or(0);
            let site = |address: &u64| {
                Some(Site {
                    address: (address - origin).try_into().ok()?,
                    ..Site::default()
                })
            };
            Some(ModuleSites {
                path: path.clone(),
                origin,
                sites: addresses.iter().map(site).collect::<Option<_>>()?,
            })
        };
        let modules: Option<Vec<_>> = modules.iter().map(in_module).collect();
        let modules =
            modules.ok_or_else(|| unusable("has over 4 GiB of code; use --coverage".to_owned()))?;
        let count: usize = modules.iter().map(|module| module.sites.len()).sum();
        // The flags of the hits come first, and the watches follow them.
        let mut rest = vec![0; count.next_multiple_of(8)];
        rest.extend(watches.iter().flat_map(|(_, one)| watch::encode(one)));
        let purpose = if watches.is_empty() {
            Purpose::Hits
        } else {
            Purpose::Watches
        };
        Ok(Self {
            table: Table::new(program, purpose, &modules, 0, &rest)?,
            was_hit: vec![0; count],
            watches,
        })
    }

    /// By which the target opens their table, for as long as they last.
    pub(crate) fn path(&self) -> PathBuf {
        self.table.path()
    }

    /// The module, the trigger and the operands of each watched comparison that has run since the last call.
    pub fn take_values(&mut self) -> Result<Vec<(PathBuf, u64, Vec<Value>)>> {
        let mut found = Vec::new();
        for number in self.take_hits()? {
            let at = self.was_hit.len().next_multiple_of(8) + number * WATCH_SIZE;
            let bytes = self.table.read_rest(at, WATCH_SIZE)?;
            let (module, comparison) = &self.watches[number];
            let values = watch::decode(comparison, &bytes);
            found.extend(values.map(|values| (module.clone(), comparison.trigger(), values)));
        }
        Ok(found)
    }

    /// The breakpoints that were hit since the last call. The target must have started.
    pub fn take_hits(&mut self) -> Result<Vec<usize>> {
        if !self.table.is_planted()? {
            let problem = "takes no breakpoints: it is linked statically, or its code cannot be made \
                           writable; build it with --coverage";
            return Err(self.table.unusable(problem.to_owned()));
        }
        let now = self.table.read_rest(0, self.was_hit.len())?;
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
        self.table.loaded_libraries()
    }
}

/// Adds the variables that preload the planting library and name its table.
pub(crate) fn add_to(environment: &mut Vec<(&'static str, OsString)>, table: &Path) -> Result<()> {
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
