//! Finds the comparison that decides an x86-64 branch, and where its operands are when it runs.
//!
//! It reads backwards from the branch, and follows a truth value through moves to where it was made. So
//! `if (memcmp(a, b, 4))` gives `a` and `b`, and not what `memcmp` returned.

use std::collections::{HashSet, VecDeque};
use std::path::Path;

use iced_x86::{Instruction, MemorySize, Mnemonic, OpKind, Register};

use super::program::{Callee, Program, is_conditional_jump, with_program};

/// How many instructions a value is followed back.
const LONGEST_TRAIL: usize = 80;
/// How many truth values in a row, as in `ok = a == b; if (!ok)`.
const DEEPEST: usize = 4;
/// Registers by their numbers in the machine's encoding.
const RAX: u8 = 0;
const RDX: u8 = 2;
const RSI: u8 = 6;
const RDI: u8 = 7;
const CALLER_SAVED: [u8; 9] = [0, 1, 2, 6, 7, 8, 9, 10, 11];
/// A mangled name without the type of its argument.
const STRING_COMPARE: &str = "_ZNKSt7__cxx1112basic_stringIcSt11char_traitsIcESaIcEE7compareE";

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Operand {
    Constant(u64),
    /// `shift` is 8 for a register such as `ah`.
    Register {
        number: u8,
        shift: u8,
    },
    Memory(Address),
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub struct Address {
    pub base: Option<u8>,
    /// A register and its scale.
    pub index: Option<(u8, u8)>,
    pub offset: u64,
    /// The offset is an address in the module's file.
    pub is_in_module: bool,
    /// What is there is a pointer to the operand.
    pub is_indirect: bool,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Shape {
    /// Integers of this many bytes.
    Integers(u8),
    /// Bytes in memory, up to the count in the register `limit` if there is one.
    Bytes {
        limit: Option<u8>,
        ends_at_nul: bool,
    },
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Comparison {
    /// The instruction before which the operands are to be read.
    pub address: u64,
    /// If that is in another function, which has other callers too, the call through which it is to be reached.
    pub call: Option<u64>,
    pub shape: Shape,
    /// Two, or for a `switch` with a jump table, one.
    pub operands: Vec<Operand>,
}

#[derive(Debug, Clone, Default)]
pub struct Condition {
    pub comparison: Option<Comparison>,
    /// The call whose result is tested, if the comparison that makes that result was not found.
    pub result_of: Option<Call>,
}

#[derive(Debug, Clone, Copy)]
pub struct Call {
    pub address: u64,
    /// A function of the same module.
    pub callee: u64,
}

impl Comparison {
    /// Where its breakpoint goes.
    pub fn trigger(&self) -> u64 {
        self.call.unwrap_or(self.address)
    }
}

/// The condition of each branch, which is given by its address.
pub fn conditions(module: &Path, branches: &[u64]) -> Vec<Condition> {
    if branches.is_empty() {
        return Vec::new();
    }
    let find = |program: &Program, branch: u64| {
        let code = program.instructions(program.function_around(branch)?);
        let at = code.binary_search_by_key(&branch, Instruction::ip).ok()?;
        if is_conditional_jump(&code[at]) {
            from_flags(program, &code[..at], 0)
        } else {
            switched_value(program, &code[..at]).filter(|_| code[at].mnemonic() == Mnemonic::Jmp)
        }
    };
    let mut found: Vec<_> = with_program(module, |program| {
        let all = branches
            .iter()
            .map(|&branch| find(program, branch).unwrap_or_default());
        all.collect()
    });
    found.resize(branches.len(), Condition::default());
    found
}

impl From<Comparison> for Condition {
    fn from(comparison: Comparison) -> Self {
        Self {
            comparison: Some(comparison),
            result_of: None,
        }
    }
}

/// A general register's number, width in bytes and shift.
fn general(register: Register) -> Option<(u8, u8, u8)> {
    let from = |first: Register, count: u32| {
        let index = (register as u32).checked_sub(first as u32)?;
        (index < count).then_some(index as u8)
    };
    let low = from(Register::AL, 4).or(from(Register::SPL, 12).map(|index| index + 4));
    low.map(|number| (number, 1, 0))
        .or(from(Register::AH, 4).map(|number| (number, 1, 8)))
        .or(from(Register::AX, 16).map(|number| (number, 2, 0)))
        .or(from(Register::EAX, 16).map(|number| (number, 4, 0)))
        .or(from(Register::RAX, 16).map(|number| (number, 8, 0)))
}

pub(super) fn operand(instruction: &Instruction, place: u32) -> Option<Operand> {
    if place >= instruction.op_count() {
        return None;
    }
    match instruction.op_kind(place) {
        OpKind::Register => {
            let (number, _, shift) = general(instruction.op_register(place))?;
            Some(Operand::Register { number, shift })
        }
        // Thread-local memory, whose address is in no general register.
        OpKind::Memory if matches!(instruction.segment_prefix(), Register::FS | Register::GS) => {
            None
        }
        OpKind::Memory => {
            let number = |register| general(register).map(|(number, ..)| number);
            let scale = instruction.memory_index_scale() as u8;
            Some(Operand::Memory(Address {
                base: number(instruction.memory_base()),
                index: number(instruction.memory_index()).map(|index| (index, scale)),
                offset: instruction.memory_displacement64(),
                is_in_module: instruction.is_ip_rel_memory_operand(),
                is_indirect: false,
            }))
        }
        _ => instruction.try_immediate(place).ok().map(Operand::Constant),
    }
}

/// The width of the first operand, in bytes.
pub(super) fn width(instruction: &Instruction) -> Option<u8> {
    match instruction.memory_size() {
        _ if instruction.op0_kind() == OpKind::Register => {
            Some(general(instruction.op0_register())?.1)
        }
        MemorySize::UInt8 | MemorySize::Int8 => Some(1),
        MemorySize::UInt16 | MemorySize::Int16 => Some(2),
        MemorySize::UInt32 | MemorySize::Int32 => Some(4),
        MemorySize::UInt64 | MemorySize::Int64 => Some(8),
        _ => None,
    }
}

fn is_move(instruction: &Instruction) -> bool {
    use Mnemonic::{Mov, Movsx, Movsxd, Movzx};
    matches!(instruction.mnemonic(), Mov | Movzx | Movsx | Movsxd)
}

fn stores_flag(instruction: &Instruction) -> bool {
    use Mnemonic::{Seta, Setae, Setb, Setbe, Sete, Setg, Setge, Setl, Setle, Setne, Setns, Sets};
    [
        Seta, Setae, Setb, Setbe, Sete, Setg, Setge, Setl, Setle, Setne, Setns, Sets,
    ]
    .contains(&instruction.mnemonic())
}

pub(super) fn keeps_flags(instruction: &Instruction) -> bool {
    use Mnemonic::{
        Bswap, Cdqe, Lea, Movaps, Movd, Movdqa, Movdqu, Movq, Movups, Nop, Not, Pop, Push,
    };
    let others = [
        Bswap, Cdqe, Lea, Movaps, Movd, Movdqa, Movdqu, Movq, Movups, Nop, Not, Pop, Push,
    ];
    is_move(instruction)
        || stores_flag(instruction)
        || is_conditional_jump(instruction)
        || others.contains(&instruction.mnemonic())
}

/// The comparison whose flags are there at the end of `code`.
fn from_flags(program: &Program, code: &[Instruction], depth: usize) -> Option<Condition> {
    let at = code.iter().rposition(|one| !keeps_flags(one))?;
    let setter = &code[at];
    let left = operand(setter, 0)?;
    let right = match (setter.mnemonic(), operand(setter, 1)) {
        (Mnemonic::Test, right) if right == Some(left) => Operand::Constant(0),
        (Mnemonic::Cmp | Mnemonic::Sub | Mnemonic::Xor | Mnemonic::Test | Mnemonic::And, right) => {
            right?
        }
        (Mnemonic::Add, Some(Operand::Constant(added))) => Operand::Constant(added.wrapping_neg()),
        (Mnemonic::Dec, _) => Operand::Constant(1),
        _ => return None,
    };
    let plain = Comparison {
        address: setter.ip(),
        call: None,
        shape: Shape::Integers(width(setter)?),
        operands: vec![left, right],
    };
    let is_truth_test = matches!(right, Operand::Constant(0 | 1)) && depth < DEEPEST;
    let origin = is_truth_test.then(|| from_value(program, &code[..at], left, depth + 1));
    let mut condition = origin.flatten().unwrap_or_default();
    condition.comparison.get_or_insert(plain);
    Some(condition)
}

/// What an instruction has to do with a truth value that is in some holder after it.
enum Origin {
    /// The value was in this holder before.
    Earlier(Operand),
    Made(Condition),
    Unknown,
}

/// Looks at the last instruction of `code`.
fn origin(program: &Program, code: &[Instruction], holder: Operand, depth: usize) -> Origin {
    let Some((instruction, before)) = code.split_last() else {
        return Origin::Unknown;
    };
    let made = |condition: Option<Condition>| condition.map_or(Origin::Unknown, Origin::Made);
    let is_clobbered =
        matches!(holder, Operand::Register { number, .. } if CALLER_SAVED.contains(&number));
    let source = operand(instruction, 1);
    match instruction.mnemonic() {
        // Without optimization, clang jumps to the next instruction after a call that may throw.
        Mnemonic::Jmp if instruction.near_branch_target() == instruction.next_ip() => {
            Origin::Earlier(holder)
        }
        Mnemonic::Jmp | Mnemonic::Ret => Origin::Unknown,
        Mnemonic::Call if holder == register(RAX) => made(from_call(program, instruction, depth)),
        Mnemonic::Call if is_clobbered => Origin::Unknown,
        Mnemonic::Call | Mnemonic::Cmp | Mnemonic::Test | Mnemonic::Push => Origin::Earlier(holder),
        _ if operand(instruction, 0) != Some(holder) => Origin::Earlier(holder),
        _ if is_move(instruction) => match source {
            None | Some(Operand::Constant(_)) => Origin::Unknown,
            Some(from) => Origin::Earlier(from),
        },
        _ if stores_flag(instruction) => made(from_flags(program, before, depth)),
        Mnemonic::And | Mnemonic::Xor if matches!(source, Some(Operand::Constant(1 | 0xff))) => {
            Origin::Earlier(holder)
        }
        _ => Origin::Unknown,
    }
}

/// The comparison that made the truth value which is in `holder` at the end of `code`.
fn from_value(
    program: &Program,
    code: &[Instruction],
    mut holder: Operand,
    depth: usize,
) -> Option<Condition> {
    for end in (0..=code.len()).rev().take(LONGEST_TRAIL) {
        match origin(program, &code[..end], holder, depth) {
            Origin::Earlier(earlier) => holder = earlier,
            Origin::Made(condition) => return Some(condition),
            Origin::Unknown => break,
        }
    }
    None
}

/// The comparison whose result a function returns. Its ways join before the return, so jumps are followed back too.
fn from_result(program: &Program, code: &[Instruction], depth: usize) -> Option<Condition> {
    let returns = (0..code.len()).filter(|&at| code[at].mnemonic() == Mnemonic::Ret);
    let mut pending: VecDeque<_> = returns.map(|at| (at, register(RAX))).collect();
    let mut seen = HashSet::new();
    while let Some((at, holder)) = pending
        .pop_front()
        .filter(|_| seen.len() < 4 * LONGEST_TRAIL)
    {
        if !seen.insert(at) {
            continue;
        }
        let jumps =
            (0..code.len()).filter(|&from| code[from].near_branch_target() == code[at].ip());
        pending.extend(
            jumps
                .filter(|&from| code[from].mnemonic() != Mnemonic::Call)
                .map(|from| (from, holder)),
        );
        match origin(program, &code[..at], holder, depth) {
            Origin::Earlier(earlier) => pending.push_back((at - 1, earlier)),
            Origin::Made(condition) if condition.comparison.is_some() => return Some(condition),
            Origin::Made(_) | Origin::Unknown => {}
        }
    }
    None
}

fn register(number: u8) -> Operand {
    Operand::Register { number, shift: 0 }
}

fn from_call(program: &Program, call: &Instruction, depth: usize) -> Option<Condition> {
    let (callee, name) = program.callee(call);
    // Sanitizers and the linker's `--wrap` put a prefix before the name.
    let name = if name.starts_with("__") {
        name.rsplit('_').next()?
    } else {
        name
    };
    // `compare` of libstdc++'s `std::string`, whose first member points to its text.
    let argument = name.strip_prefix(STRING_COMPARE);
    let is_string = [argument.is_some(), argument == Some("RKS4_")];
    let (limit, ends_at_nul) = match (name, callee) {
        ("memcmp" | "bcmp", _) => (Some(RDX), false),
        ("strncmp" | "strncasecmp", _) => (Some(RDX), true),
        ("strcmp" | "strcasecmp" | "strstr" | "strcasestr", _) => (None, true),
        _ if matches!(argument, Some("PKc" | "RKS4_")) => (None, true),
        (_, Callee::Local(callee)) if !program.is_opaque(callee) => {
            return Some(from_function(
                program,
                Call {
                    address: call.ip(),
                    callee,
                },
                depth,
            ));
        }
        _ => return None,
    };
    let pointed_at = |base, is_indirect| {
        Operand::Memory(Address {
            base: Some(base),
            is_indirect,
            ..Address::default()
        })
    };
    let comparison = Comparison {
        address: call.ip(),
        call: None,
        shape: Shape::Bytes { limit, ends_at_nul },
        operands: vec![pointed_at(RDI, is_string[0]), pointed_at(RSI, is_string[1])],
    };
    Some(comparison.into())
}

fn from_function(program: &Program, call: Call, depth: usize) -> Condition {
    let made = (depth < DEEPEST)
        .then(|| from_result(program, &program.instructions(call.callee), depth + 1));
    match made.flatten().and_then(|condition| condition.comparison) {
        // Only the outermost call is the branch's own.
        Some(inner) => Comparison {
            call: Some(call.address),
            ..inner
        }
        .into(),
        None => Condition {
            comparison: None,
            result_of: Some(call),
        },
    }
}

/// A jump table's index has lost the value, so that is taken from the call that traces the `switch`.
fn switched_value(program: &Program, code: &[Instruction]) -> Option<Condition> {
    let mut near = (0..code.len()).rev().take(LONGEST_TRAIL);
    let at = near.find(|&at| code[at].mnemonic() == Mnemonic::Call)?;
    if program.callee(&code[at]).1 != "__sanitizer_cov_trace_switch" {
        return None;
    }
    // gcc's code jumps over the call unless comparisons are being logged.
    let skip = code[..at]
        .last()
        .filter(|one| one.near_branch_target() == code[at].next_ip());
    let comparison = Comparison {
        address: skip.unwrap_or(&code[at]).ip(),
        call: None,
        shape: Shape::Integers(8),
        operands: vec![register(RDI)],
    };
    Some(comparison.into())
}
