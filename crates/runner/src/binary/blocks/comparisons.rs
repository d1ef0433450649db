//! Finds the instructions whose operands the search wants. `runtime/breakpoints/comparisons.c` does the work of each.

use iced_x86::{Instruction, Mnemonic, OpKind, Register};

use super::function::{Function, is_terminator};
use crate::binary::operands::{Operand, keeps_flags, operand, width};
use crate::binary::program::{Program, is_conditional_jump};

/// How many instructions may lie between a comparison and the jump that it decides, or the table that it guards.
const NEAR: usize = 8;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[repr(u8)]
pub(crate) enum Operation {
    Compare,
    Subtract,
    ExclusiveOr,
    /// A `cmp` of a jump table's index with the last one.
    CheckCases,
}

#[derive(Debug, Clone)]
pub(crate) struct ComparingInstruction {
    pub address: u64,
    pub length: u8,
    pub first_byte: u8,
    pub operation: Operation,
    /// The width of the operands, in bytes.
    pub size: u8,
    pub operands: [Operand; 2],
    pub branch: Option<Branch>,
    /// With `Operation::CheckCases`, the value that the table's first entry is for.
    pub first_case: i32,
}

/// The conditional jump that a comparison decides.
#[derive(Debug, Clone, Copy)]
pub(crate) struct Branch {
    pub jump: u64,
    pub target: u64,
    pub next: u64,
}

pub(super) fn of(function: &Function, program: &Program) -> Vec<ComparingInstruction> {
    let reached = (0..function.code.len()).filter(|&at| function.roles[at].is_reached);
    reached
        .filter_map(|at| comparison_at(function, at, program))
        .collect()
}

fn comparison_at(
    function: &Function,
    at: usize,
    program: &Program,
) -> Option<ComparingInstruction> {
    let instruction = &function.code[at];
    let mut operation = match instruction.mnemonic() {
        Mnemonic::Cmp => Operation::Compare,
        Mnemonic::Sub => Operation::Subtract,
        Mnemonic::Xor => Operation::ExclusiveOr,
        _ => return None,
    };
    let operands = [operand(instruction, 0)?, operand(instruction, 1)?];
    let after = &function.code[at + 1..];
    // Compilers turn a short `memcmp` into an `xor` of each word, and join the results by `or`.
    let joins = |one: &Instruction| {
        operation == Operation::ExclusiveOr
            && matches!(one.mnemonic(), Mnemonic::Or | Mnemonic::Xor)
    };
    let mut near = after.iter().take(NEAR);
    let jump = near
        .position(|one| is_conditional_jump(one) || !keeps_flags(one) && !joins(one))
        .filter(|&jump| is_conditional_jump(&after[jump]));
    let only_compares = operation == Operation::Compare;
    let writes_memory = !only_compares && instruction.op0_kind() != OpKind::Register;
    if operands[0] == operands[1]
        || writes_memory
        || !only_compares && jump.is_none()
        || has_narrow_address(instruction)
    {
        return None;
    }
    let mut first_case = 0;
    if only_compares
        && matches!(operands[1], Operand::Constant(..=0xffff))
        && jump.is_some_and(|jump| guards_table(function, &after[jump..]))
    {
        operation = Operation::CheckCases;
        first_case = subtracted_from(operands[0], &function.code[..at]).unwrap_or(0);
    }
    Some(ComparingInstruction {
        address: instruction.ip(),
        length: instruction.len() as u8,
        first_byte: *program.code.bytes_at(instruction.ip(), 1).first()?,
        operation,
        size: width(instruction)?,
        operands,
        branch: jump.map(|jump| Branch {
            jump: after[jump].ip(),
            target: after[jump].near_branch64(),
            next: after[jump].next_ip(),
        }),
        first_case,
    })
}

/// Whether its address wraps around at 32 bits.
fn has_narrow_address(instruction: &Instruction) -> bool {
    let is_narrow = |register| {
        (Register::EAX..=Register::R15D).contains(&register) || register == Register::EIP
    };
    is_narrow(instruction.memory_base()) || is_narrow(instruction.memory_index())
}

/// `code` starts with a conditional jump.
fn guards_table(function: &Function, code: &[Instruction]) -> bool {
    let mut near = code[1..].iter().take(NEAR);
    let next_jump = near.find(|one| is_terminator(one) || is_conditional_jump(one));
    code[0].mnemonic() == Mnemonic::Ja
        && next_jump.is_some_and(|jump| function.tables.contains_key(&jump.ip()))
}

/// The constant that was taken from a value to make the `index` that it is at the end of `code`.
fn subtracted_from(index: Operand, code: &[Instruction]) -> Option<i32> {
    let mut near = code.iter().rev().take(NEAR);
    let maker = near.find(|one| operand(one, 0) == Some(index))?;
    match (maker.mnemonic(), operand(maker, 1)?) {
        (Mnemonic::Sub, Operand::Constant(taken)) => Some((taken as u32).cast_signed()),
        (Mnemonic::Add, Operand::Constant(added)) => {
            Some((added as u32).cast_signed().wrapping_neg())
        }
        (Mnemonic::Lea, Operand::Memory(sum)) if sum.index.is_none() => {
            Some((sum.offset as u32).cast_signed().wrapping_neg())
        }
        _ => None,
    }
}
