//! Tells which of a function's bytes are surely instructions, and where its basic blocks start.

use std::collections::HashMap;
use std::ops::Range;

use iced_x86::{Instruction, Mnemonic, OpKind};

use super::{ModuleCode, within};
use crate::binary::flow::jump_tables;
use crate::binary::functions::function_around;
use crate::binary::program::is_conditional_jump;
use crate::binary::toolchain;

/// What is known of one instruction.
#[derive(Debug, Clone, Copy, Default)]
pub(super) struct Role {
    /// Control can get to it.
    pub is_reached: bool,
    pub starts_block: bool,
    /// How many ways lead to it.
    pub ways_in: u32,
}

pub(super) struct Function {
    pub code: Vec<Instruction>,
    /// For each instruction.
    pub roles: Vec<Role>,
    /// The targets of each jump through a table, by the jump's address.
    pub tables: HashMap<u64, Vec<u64>>,
    /// It has an indirect jump whose targets are not known.
    pub jumps_blindly: bool,
}

/// Whether control never gets from it to the next instruction.
pub(super) fn is_terminator(instruction: &Instruction) -> bool {
    use Mnemonic::{Hlt, Jmp, Ret, Ud1, Ud2};
    matches!(instruction.mnemonic(), Jmp | Ret | Ud1 | Ud2 | Hlt)
}

/// Whether it is what assemblers and linkers fill gaps with.
pub(super) fn is_filler(instruction: &Instruction) -> bool {
    matches!(instruction.mnemonic(), Mnemonic::Nop | Mnemonic::Int3)
}

fn is_direct_jump(instruction: &Instruction) -> bool {
    instruction.op0_kind() == OpKind::NearBranch64 && instruction.mnemonic() != Mnemonic::Call
}

impl Function {
    /// Returns `None` if there is a sign that some of it is data.
    pub fn read(module: &mut ModuleCode, bounds: &Range<u64>) -> Option<Self> {
        let code = module.program.decode(bounds.clone());
        let is_read = !within(&module.references.read, bounds).is_empty();
        if code.is_empty() || is_read || code.iter().any(Instruction::is_invalid) {
            return None;
        }
        let is_elsewhere =
            |to: u64| !bounds.contains(&to) && function_around(module.functions, to).is_some();
        let tables = jump_tables(module.program, &code, &is_elsewhere);
        let is_blind = |jump: &Instruction| {
            jump.mnemonic() == Mnemonic::Jmp
                && !is_direct_jump(jump)
                && !jump.is_ip_rel_memory_operand()
                && !tables.contains_key(&jump.ip())
        };
        let mut function = Self {
            jumps_blindly: code.iter().any(is_blind),
            roles: vec![Role::default(); code.len()],
            code,
            tables,
        };
        let mut entries = vec![0];
        let entered = within(&module.references.entered, bounds).iter();
        entries.extend(entered.filter_map(|&address| function.index_of(address)));
        function.follow(entries, module, bounds)?;
        function.follow_unexplained(module, bounds)?;
        Some(function)
    }

    pub fn index_of(&self, address: u64) -> Option<usize> {
        self.code
            .binary_search_by_key(&address, Instruction::ip)
            .ok()
    }

    /// Marks all that control can get to from these instructions. Fails at a jump into the middle of one.
    fn follow(
        &mut self,
        mut targets: Vec<usize>,
        module: &mut ModuleCode,
        bounds: &Range<u64>,
    ) -> Option<()> {
        while let Some(target) = targets.pop() {
            self.roles[target].starts_block = true;
            for at in target..self.code.len() {
                self.roles[at].ways_in += 1;
                if std::mem::replace(&mut self.roles[at].is_reached, true) {
                    break;
                }
                let instruction = &self.code[at];
                if is_direct_jump(instruction) && bounds.contains(&instruction.near_branch64()) {
                    targets.push(self.index_of(instruction.near_branch64())?);
                } else if instruction.mnemonic() == Mnemonic::Jmp {
                    let cases = self.tables.get(&instruction.ip()).into_iter().flatten();
                    targets.extend(cases.filter_map(|&case| self.index_of(case)));
                }
                if is_conditional_jump(instruction) && at + 1 < self.code.len() {
                    targets.push(at + 1);
                    break;
                } else if is_terminator(instruction) || module.never_returns(instruction) {
                    break;
                }
            }
        }
        Some(())
    }

    /// Landing pads, the labels of a computed `goto` and the cases of an unusual `switch` have no jump that is
    /// seen to lead to them. Such code is believed, but not from where some instruction takes its address, as
    /// it would that of data, up to the next code that is sure.
    fn follow_unexplained(&mut self, module: &mut ModuleCode, bounds: &Range<u64>) -> Option<()> {
        let calls = self.code.iter().any(|one| one.mnemonic() == Mnemonic::Call);
        if !calls && !self.jumps_blindly && self.tables.is_empty() {
            return Some(());
        }
        let mut may_be_data = false;
        for at in 0..self.code.len() {
            let instruction = self.code[at];
            if self.roles[at].is_reached {
                may_be_data = false;
                continue;
            }
            let bytes = instruction.ip()..instruction.next_ip();
            may_be_data |= !within(&module.references.taken, &bytes).is_empty();
            if !may_be_data && !is_filler(&instruction) {
                self.follow(vec![at], module, bounds)?;
            }
        }
        Some(())
    }

    /// A block that starts with a trap of the program's own gets no breakpoint.
    pub fn block_starts(&self) -> impl Iterator<Item = u64> {
        let all = self.code.iter().zip(&self.roles);
        all.filter(|(one, role)| role.starts_block && one.mnemonic() != Mnemonic::Int3)
            .map(|(one, _)| one.ip())
    }
}

impl ModuleCode<'_> {
    /// Whether it is a call of a function such as `abort`.
    fn never_returns(&mut self, call: &Instruction) -> bool {
        if call.mnemonic() != Mnemonic::Call || call.op0_kind() != OpKind::NearBranch64 {
            return false;
        }
        let is_dead_end = || toolchain::never_returns(self.program.callee(call).1);
        *self
            .dead_ends
            .entry(call.near_branch64())
            .or_insert_with(is_dead_end)
    }
}
