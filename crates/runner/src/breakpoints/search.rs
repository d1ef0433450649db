//! The breakpoints that give a search the coverage of a binary. A site's number is that of its edge in a trace.

use std::collections::HashMap;
use std::ffi::OsString;
use std::path::{Path, PathBuf};

use cgfuzz_base::error::Result;

use super::table::{self, ModuleSites, NO_REGISTER, Purpose, READ_SIZE, Site, Table};
use crate::binary::blocks::{ComparingInstruction, ModuleBlocks};
use crate::binary::operands::Operand;

const NO_SITE: u32 = u32::MAX;

/// All the sessions of a target share them.
#[derive(Debug)]
pub(crate) struct SearchSites {
    table: Table,
}

impl SearchSites {
    pub const MAX_MODULES: usize = table::MAX_MODULES;

    /// `program` is the path that errors name.
    pub fn new(program: &Path, modules: Vec<(PathBuf, ModuleBlocks)>) -> Result<Self> {
        let mut listed = Vec::new();
        let mut comparisons = Vec::new();
        let (mut first_site, mut first_comparison) = (0, 0);
        for (path, blocks) in modules {
            let module = sites_of(path, &blocks, first_comparison);
            let number_of = |address: u64| {
                let offset = address.wrapping_sub(module.origin);
                let found = module
                    .sites
                    .binary_search_by_key(&offset, |site| site.address.into());
                found.map_or(NO_SITE, |index| first_site + index as u32)
            };
            let detours = blocks.detours.iter();
            let traps: HashMap<_, _> = detours.map(|one| (one.jump, one.trap)).collect();
            for comparison in &blocks.comparisons {
                let ways = comparison.branch.map_or([NO_SITE; 2], |branch| {
                    let taken = traps.get(&branch.jump).unwrap_or(&branch.target);
                    [number_of(*taken), number_of(branch.next)]
                });
                encode(comparison, module.origin, ways, &mut comparisons);
            }
            first_site += module.sites.len() as u32;
            first_comparison += blocks.comparisons.len() as u32;
            listed.push(module);
        }
        let table = Table::new(
            program,
            Purpose::Search,
            &listed,
            first_comparison,
            &comparisons,
        )?;
        Ok(Self { table })
    }

    pub fn count(&self) -> usize {
        self.table.count
    }

    pub fn is_planted(&self) -> Result<bool> {
        self.table.is_planted()
    }

    /// Adds the variables with which a target plants them.
    pub fn add_to(&self, environment: &mut Vec<(&'static str, OsString)>) -> Result<()> {
        environment.push(("CGFUZZ_SITES", self.count().to_string().into()));
        super::add_to(environment, &self.table.path())
    }
}

/// The module's comparisons are numbered from `first_comparison` on.
fn sites_of(path: PathBuf, blocks: &ModuleBlocks, first_comparison: u32) -> ModuleSites {
    // No site is at the origin itself, so that a `target` of 0 can stand for none.
    let origin = blocks
        .starts
        .first()
        .map_or(0, |first| first.wrapping_sub(1));
    let offset = |address: u64| address.wrapping_sub(origin) as u32;
    let starts = blocks.starts.iter().map(|&start| Site {
        address: offset(start),
        ..Site::default()
    });
    let detours = blocks.detours.iter().map(|detour| Site {
        address: offset(detour.trap),
        jump_byte: offset(detour.jump_byte),
        target: offset(detour.target),
        first_comparison: 0,
    });
    let mut sites: Vec<_> = starts.chain(detours).collect();
    sites.sort_by_key(|site| site.address);
    let mut comparisons = blocks.comparisons.iter().peekable();
    let mut passed = first_comparison;
    for site in &mut sites {
        let is_before = |one: &&ComparingInstruction| offset(one.address) < site.address;
        while comparisons.next_if(is_before).is_some() {
            passed += 1;
        }
        site.first_comparison = passed;
    }
    ModuleSites {
        path,
        origin,
        sites,
    }
}

/// Appends a `struct comparison`.
fn encode(comparison: &ComparingInstruction, origin: u64, ways: [u32; 2], bytes: &mut Vec<u8>) {
    for operand in comparison.operands {
        let value = |constant: u64, register: u8, shift: u8| {
            let mut read = [0; READ_SIZE];
            read[..8].copy_from_slice(&constant.to_ne_bytes());
            read[8..11].copy_from_slice(&[register, NO_REGISTER, shift]);
            read
        };
        bytes.extend_from_slice(&match operand {
            Operand::Constant(constant) => value(constant, NO_REGISTER, 0),
            Operand::Register { number, shift } => value(0, number, shift),
            Operand::Memory(address) => table::encode_read(address, comparison.size, None, false),
        });
    }
    let words = [
        comparison.address.wrapping_sub(origin) as u32,
        ways[0],
        ways[1],
        comparison.first_case.cast_unsigned(),
    ];
    bytes.extend_from_slice(words.map(u32::to_ne_bytes).as_flattened());
    bytes.extend_from_slice(&[
        comparison.operation as u8,
        comparison.size,
        comparison.length,
        comparison.first_byte,
    ]);
    bytes.extend_from_slice(&[0; 4]);
}

#[cfg(all(test, target_arch = "x86_64"))]
mod tests {
    use std::collections::HashSet;
    use std::process::Command;

    use proptest::prelude::*;
    use proptest::test_runner::{Config, RngSeed, TestRunner};

    use super::*;

    #[test]
    fn a_damaged_file_never_panics_and_no_two_sites_share_a_byte() {
        let folder = tempfile::tempdir().unwrap();
        let program = folder.path().join("program");
        let source = concat!(
            env!("CARGO_MANIFEST_DIR"),
            "/tests/programs/compare_scans.c"
        );
        let runtime = concat!(env!("CARGO_MANIFEST_DIR"), "/runtime/protocol");
        let mut compiler = Command::new("cc");
        compiler.args(["-O2", "-s", "-shared", "-fPIC", "-I", runtime, source, "-o"]);
        assert!(compiler.arg(&program).status().unwrap().success());
        let intact = std::fs::read(&program).unwrap();
        assert!(!ModuleBlocks::read(&intact).unwrap().detours.is_empty());

        let changes = prop::collection::vec((0..intact.len(), any::<u8>()), 0..200);
        let mut runner = TestRunner::new(Config {
            cases: 200,
            rng_seed: RngSeed::Fixed(1),
            failure_persistence: None,
            ..Config::default()
        });
        let result = runner.run(&changes, |changes| {
            let mut bytes = intact.clone();
            changes.into_iter().for_each(|(at, byte)| bytes[at] = byte);
            let Ok(blocks) = ModuleBlocks::read(&bytes) else {
                return Ok(());
            };
            let detours = blocks.detours.iter();
            let mut places = blocks.starts.clone();
            places.extend(detours.flat_map(|one| [one.jump_byte, one.trap]));
            prop_assert_eq!(places.iter().collect::<HashSet<_>>().len(), places.len());
            SearchSites::new(&program, vec![(program.clone(), blocks)]).unwrap();
            Ok(())
        });
        result.unwrap();
    }
}
