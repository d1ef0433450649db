//! Recovers basic blocks, with their jumps and calls, from a module's x86-64 code.

use std::collections::{BTreeMap, BTreeSet, HashMap, HashSet};
use std::ops::Range;
use std::path::Path;

use iced_x86::{Code as Opcode, Instruction, Mnemonic, OpKind};

pub use super::program::Callee;
use super::program::{Program, constant_address, is_conditional_jump, with_program};
use super::toolchain;

/// How far before an indirect jump its table may be read, in instructions.
const TABLE_DISTANCE: usize = 12;

/// Instructions that run together. A call ends a block, since it may not return.
#[derive(Debug, Default)]
pub struct Block {
    /// The address of its last instruction.
    pub last: u64,
    pub end: u64,
    /// The address of its function.
    pub function: u64,
    pub next: Vec<u64>,
    pub callee: Option<Callee>,
    /// The functions and tables whose addresses it takes.
    pub uses: Vec<u64>,
    pub returns: bool,
    /// It has a sanitizer print a report.
    pub reports: bool,
}

#[derive(Debug, Default)]
pub struct ModuleFlow {
    pub blocks: BTreeMap<u64, Block>,
    /// The functions that were asked for. The other blocks are of those that they call.
    pub wanted: HashSet<u64>,
    /// The functions and further tables that each data object points to.
    pub tables: HashMap<u64, Vec<u64>>,
    pub exports: HashMap<String, u64>,
}

impl ModuleFlow {
    /// `is_wanted` is given each function's addresses. The result is empty for other processors' code.
    pub fn read(module: &Path, is_wanted: &dyn Fn(Range<u64>) -> bool) -> Self {
        with_program(module, |program| {
            let mut flow = Self::default();
            for symbol in program.code.functions.values() {
                let is_glue = toolchain::is_instrumentation_glue(symbol.name);
                if !is_glue && is_wanted(symbol.address..symbol.address.saturating_add(symbol.size))
                {
                    flow.wanted.insert(symbol.address);
                }
            }
            let names = program.code.by_name.iter();
            let exports = names.filter(|(_, address)| {
                flow.wanted.contains(address) && program.code.functions[address].is_global
            });
            flow.exports = exports
                .map(|(&name, &address)| (name.to_owned(), address))
                .collect();
            let mut pending: Vec<_> = flow.wanted.iter().copied().collect();
            let mut seen = flow.wanted.clone();
            while let Some(address) = pending.pop() {
                let referenced = flow.add(program, address);
                let referenced = referenced
                    .into_iter()
                    .map(|to| program.function_around(to).unwrap_or(to));
                pending.extend(referenced.filter(|&to| !program.is_opaque(to) && seen.insert(to)));
            }
            flow.split_at_foreign_jumps(program);
            flow.cut_calls_that_cannot_return();
            flow
        })
    }

    /// Adds a function or a table, and returns the addresses that it names.
    fn add(&mut self, program: &Program, address: u64) -> Vec<u64> {
        if let Some(pointers) = program.pointers_in(address) {
            self.tables.insert(address, pointers.clone());
            return pointers;
        }
        let code = program.instructions(address);
        let tables = jump_tables(program, &code, &|to| program.is_in_cold_part(to));
        let mut starts: BTreeSet<_> = tables.values().flatten().copied().collect();
        let is_jump = |one: &&Instruction| one.op0_kind() == OpKind::NearBranch64;
        starts.extend(code.iter().filter(is_jump).map(Instruction::near_branch64));
        let mut named = Vec::new();
        let mut open: Option<(u64, Block)> = None;
        for (index, instruction) in code.iter().enumerate() {
            // The function's own address, since `instructions` may have passed over data at its start.
            let start = if index == 0 {
                address
            } else {
                instruction.ip()
            };
            let (start, mut block) = open.take().unwrap_or((start, Block::default()));
            block.function = address;
            block.last = instruction.ip();
            block.end = instruction.next_ip();
            let following = code.get(index + 1).map(Instruction::ip);
            let ends = block.take(program, instruction, following, &tables);
            if !ends && following.is_some_and(|next| !starts.contains(&next)) {
                open = Some((start, block));
                continue;
            }
            block.next.extend(following.filter(|_| !ends));
            named.extend(block.next.iter().chain(&block.uses));
            named.extend(block.local_callee());
            self.blocks.insert(start, block);
        }
        named
    }

    /// The compiler moves seldom-run code to a function of its own, which jumps back into the middle of a block.
    fn split_at_foreign_jumps(&mut self, program: &Program) {
        let targets = self.blocks.values().flat_map(|block| &block.next);
        let inside: BTreeSet<_> = targets
            .filter(|to| !self.blocks.contains_key(to))
            .copied()
            .collect();
        for target in inside {
            let Some((&start, block)) = self.blocks.range_mut(..target).next_back() else {
                continue;
            };
            if target >= block.end {
                continue;
            }
            let code = program.decode(start..block.end);
            let Some(before) = code.iter().find(|one| one.next_ip() == target) else {
                continue;
            };
            let head = Block {
                last: before.ip(),
                end: target,
                function: block.function,
                next: vec![target],
                ..Block::default()
            };
            let tail = std::mem::replace(block, head);
            self.blocks.insert(target, tail);
        }
    }

    /// What follows a call of a function such as `png_error` is unrelated code, and not the call's sequel.
    fn cut_calls_that_cannot_return(&mut self) {
        let mut dependents = HashMap::<u64, Vec<u64>>::new();
        let mut pending = Vec::new();
        for (&start, block) in &self.blocks {
            for needed in block.next.iter().copied().chain(block.local_callee()) {
                dependents.entry(needed).or_default().push(start);
            }
            pending.push(start);
        }
        let mut returning = HashSet::new();
        while let Some(start) = pending.pop() {
            // Code that was not decoded is taken to return.
            let can_return = |to: u64| returning.contains(&to) || !self.blocks.contains_key(&to);
            let block = &self.blocks[&start];
            let goes_on = block.local_callee().is_none_or(can_return);
            if goes_on
                && (block.returns || block.next.iter().copied().any(can_return))
                && returning.insert(start)
            {
                pending.extend(dependents.get(&start).into_iter().flatten());
            }
        }
        let dead_ends = self
            .blocks
            .keys()
            .filter(|start| !returning.contains(start));
        let dead_ends: HashSet<_> = dead_ends.copied().collect();
        for block in self.blocks.values_mut() {
            if block
                .local_callee()
                .is_some_and(|callee| dead_ends.contains(&callee))
            {
                block.next.clear();
                block.returns = false;
            }
        }
    }
}

impl Block {
    fn local_callee(&self) -> Option<u64> {
        match self.callee {
            Some(Callee::Local(address)) => Some(address),
            _ => None,
        }
    }

    /// Notes what an instruction does, and returns whether it ends the block.
    fn take(
        &mut self,
        program: &Program,
        instruction: &Instruction,
        following: Option<u64>,
        tables: &HashMap<u64, Vec<u64>>,
    ) -> bool {
        match instruction.mnemonic() {
            Mnemonic::Ret => self.returns = true,
            Mnemonic::Ud2 | Mnemonic::Ud1 | Mnemonic::Int3 | Mnemonic::Hlt => {}
            Mnemonic::Jmp if tables.contains_key(&instruction.ip()) => {
                self.next.clone_from(&tables[&instruction.ip()]);
            }
            Mnemonic::Jmp if program.stays_in_function(instruction) => {
                self.next.push(instruction.near_branch64());
            }
            Mnemonic::Call | Mnemonic::Jmp => {
                let (callee, name) = program.callee(instruction);
                let is_tail_call = instruction.mnemonic() == Mnemonic::Jmp;
                if !is_tail_call && name.starts_with("__sanitizer_cov_") {
                    return false;
                }
                let goes_on = !toolchain::never_returns(name);
                self.returns = is_tail_call && goes_on;
                self.next
                    .extend(following.filter(|_| goes_on && !is_tail_call));
                self.reports = toolchain::is_sanitizer_report(name);
                self.callee = Some(callee);
            }
            _ if is_conditional_jump(instruction) => {
                self.next.extend(following);
                self.next.push(instruction.near_branch64());
            }
            _ => {
                let named = constant_address(instruction);
                self.uses
                    .extend(named.and_then(|address| program.object_at(address)));
                return false;
            }
        }
        true
    }
}

/// The destinations of each indirect jump that a `switch` was compiled to. `is_cold` says whether an address
/// may be in a piece that the compiler has split off the function.
pub(super) fn jump_tables(
    program: &Program,
    code: &[Instruction],
    is_cold: &dyn Fn(u64) -> bool,
) -> HashMap<u64, Vec<u64>> {
    let is_indirect =
        |one: &Instruction| one.code() == Opcode::Jmp_rm64 && !one.is_ip_rel_memory_operand();
    if !code.iter().any(is_indirect) {
        return HashMap::new();
    }
    let named: BTreeSet<_> = code.iter().filter_map(constant_address).collect();
    let is_instruction =
        |address: &u64| code.binary_search_by_key(address, Instruction::ip).is_ok();
    // A table has no stated size. It ends where the next begins, or with an entry that leads to no instruction.
    let read = |instruction: &Instruction| {
        let table = constant_address(instruction)?;
        let end = named
            .range(table.checked_add(1)?..)
            .next()
            .copied()
            .unwrap_or(u64::MAX);
        let is_relative = instruction.is_ip_rel_memory_operand();
        let entry = |at| {
            if is_relative {
                Some(table.wrapping_add_signed(i32::from_le_bytes(program.read(at)?).into()))
            } else {
                program.read(at).map(u64::from_le_bytes)
            }
        };
        let entries = (table..end)
            .step_by(if is_relative { 4 } else { 8 })
            .map_while(entry);
        let entries: BTreeSet<_> = entries
            .take_while(|to| is_instruction(to) || is_cold(*to))
            .collect();
        (!entries.is_empty()).then(|| Vec::from_iter(entries))
    };
    let mut tables = HashMap::new();
    for (index, jump) in code.iter().enumerate().filter(|(_, one)| is_indirect(one)) {
        let near = || code[..=index].iter().rev().take(TABLE_DISTANCE);
        // In a loop, the table's address is often put in a register long before.
        let base = near()
            .find(|one| one.memory_index_scale() == 4)
            .map(Instruction::memory_base);
        let loads_base = |one: &&Instruction| {
            one.mnemonic() == Mnemonic::Lea && Some(one.op0_register()) == base
        };
        let hoisted = code[..index]
            .iter()
            .rev()
            .chain(&code[index..])
            .filter(loads_base);
        tables.extend(
            hoisted
                .chain(near())
                .find_map(read)
                .map(|found| (jump.ip(), found)),
        );
    }
    tables
}
