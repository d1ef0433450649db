//! Chooses where a search's breakpoints go in a module's x86-64 code, which may be stripped.
//!
//! A breakpoint in data or inside an instruction would corrupt the program, so what is not sure is left out.

mod comparisons;
mod edges;
mod function;
mod sanitizer;

use std::collections::{HashMap, HashSet};
use std::ops::Range;

use iced_x86::{Mnemonic, OpKind};
use object::read::elf::ElfFile64;
use object::{Endianness, Object};

pub(crate) use comparisons::ComparingInstruction;
pub(crate) use edges::Detour;
use edges::{CriticalEdge, Padding};
use function::Function;

use super::functions::{code_sections, function_bounds};
use super::program::{Program, constant_address};

/// The start files' functions have no entries for unwinding, and take less than this.
const START_UP_CODE: u64 = 1024;
/// Code that lies further than this from the module's first is left out.
const WIDEST: u64 = 1 << 30;

#[derive(Debug, Default)]
pub(crate) struct ModuleBlocks {
    /// Where each basic block starts, ascending.
    pub starts: Vec<u64>,
    pub detours: Vec<Detour>,
    /// Ascending.
    pub comparisons: Vec<ComparingInstruction>,
}

/// What a module's code says about its own addresses. Each list ascends.
#[derive(Default)]
struct References {
    /// The targets of the jumps and calls that leave their function.
    entered: Vec<u64>,
    /// Addresses that are put in a register. Each is a function, a label or data.
    taken: Vec<u64>,
    /// Addresses whose memory is read.
    read: Vec<u64>,
}

/// The addresses of an ascending list that lie in `range`.
fn within<'a>(addresses: &'a [u64], range: &Range<u64>) -> &'a [u64] {
    let before = |limit: u64| addresses.partition_point(|&address| address < limit);
    &addresses[before(range.start)..before(range.end)]
}

/// What is known of a module while its functions are read.
struct ModuleCode<'a> {
    program: &'a Program<'a>,
    functions: &'a [Range<u64>],
    references: References,
    /// Whether each address that has been called is known never to return.
    dead_ends: HashMap<u64, bool>,
}

impl ModuleBlocks {
    /// The error completes a sentence that starts with "since".
    pub fn read(bytes: &[u8]) -> Result<Self, &'static str> {
        let elf = ElfFile64::<Endianness>::parse(bytes).map_err(|_| "it is no ELF file")?;
        if !cfg!(target_arch = "x86_64") || elf.architecture() != object::Architecture::X86_64 {
            return Err("only x86-64 code takes breakpoints for a search");
        }
        let mut functions = function_bounds(&elf);
        let first = functions.first().map_or(0, |function| function.start);
        functions.retain(|function| function.end - first < WIDEST);
        let size = |ranges: &[Range<u64>]| -> u128 {
            let sizes = ranges.iter().map(|range| range.end - range.start);
            sizes.map(u128::from).sum()
        };
        let is_only_entry = functions.iter().all(|one| one.start == elf.entry());
        if is_only_entry
            || size(&code_sections(&elf)) > 4 * size(&functions) + u128::from(START_UP_CODE)
        {
            return Err(
                "most of its code has neither symbols nor entries in .eh_frame, which tell code from data",
            );
        }
        let program = Program::new(&elf, None);
        let mut module = ModuleCode {
            program: &program,
            functions: &functions,
            references: References::of(&program, &functions),
            dead_ends: HashMap::new(),
        };
        let blocks = module.blocks(&sanitizer::functions_of(&elf, &program, &functions));
        if blocks.starts.is_empty() {
            return Err("none of its code could be told from data");
        }
        Ok(blocks)
    }
}

impl References {
    /// This must see all functions before any is read. Each is then decoded again, since to keep the
    /// instructions would take ten times the size of the code.
    fn of(program: &Program, functions: &[Range<u64>]) -> Self {
        let mut found = Self::default();
        let whole = extent(functions);
        for function in functions {
            for instruction in &program.decode(function.clone()) {
                if instruction.op0_kind() == OpKind::NearBranch64 {
                    let target = Some(instruction.near_branch64());
                    found
                        .entered
                        .extend(target.filter(|target| !function.contains(target)));
                } else if let Some(address) = constant_address(instruction)
                    && whole.contains(&address)
                {
                    let reads = instruction.mnemonic() != Mnemonic::Lea
                        && instruction.op_kinds().any(|kind| kind == OpKind::Memory);
                    let list = if reads {
                        &mut found.read
                    } else {
                        &mut found.taken
                    };
                    list.push(address);
                }
            }
        }
        for list in [&mut found.entered, &mut found.taken, &mut found.read] {
            list.sort_unstable();
        }
        found
    }
}

fn extent(functions: &[Range<u64>]) -> Range<u64> {
    let ends = functions.first().zip(functions.last());
    ends.map_or(0..0, |(first, last)| first.start..last.end)
}

impl ModuleCode<'_> {
    fn blocks(&mut self, left_out: &HashSet<u64>) -> ModuleBlocks {
        let mut blocks = ModuleBlocks::default();
        let mut padding = Padding::new(extent(self.functions));
        let mut edges: Vec<CriticalEdge> = Vec::new();
        for (number, bounds) in self.functions.iter().enumerate() {
            if left_out.contains(&bounds.start) {
                continue;
            }
            let Some(function) = Function::read(self, bounds) else {
                continue;
            };
            blocks.starts.extend(function.block_starts());
            blocks
                .comparisons
                .extend(comparisons::of(&function, self.program));
            edges.extend(edges::critical_in(&function, self.program));
            let next = self.functions.get(number + 1);
            let gap = bounds.end..next.map_or(bounds.end, |next| next.start);
            padding.add(&function, self, gap);
        }
        blocks.detours = padding.route(&edges);
        blocks
    }
}
