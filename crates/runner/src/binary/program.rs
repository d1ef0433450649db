//! A module's functions and data, as far as following its control flow needs them. Only x86-64 is understood.

use std::collections::{BTreeMap, HashMap};
use std::fs;
use std::ops::Range;
use std::path::Path;

use iced_x86::{Code as Opcode, Decoder, DecoderOptions, Instruction, Mnemonic, OpKind, Register};
use object::read::elf::ElfFile64;
use object::{
    Endianness, Object, ObjectKind, ObjectSection, ObjectSymbol, RelocationTarget, SectionKind,
    SymbolKind,
};

use super::code::Code;
use super::debug_info::debug_file;
use super::toolchain;

/// Only this much of a data object is searched for pointers.
const LARGEST_TABLE: u64 = 1 << 20;
/// Up to version 16, clang's `-fsanitize=function` starts a function with a jump over this signature.
const FUNCTION_SIGNATURE: &[u8] = b"\xeb\x06v2";
const SIGNATURE_SIZE: u64 = 8;

#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Callee {
    Local(u64),
    /// A function of another module.
    Import(String),
    /// The call goes through a pointer that is computed.
    Pointer,
}

pub(super) struct Program<'data> {
    pub code: Code<'data>,
    /// The start and the end of each function, and of each data object.
    functions: BTreeMap<u64, u64>,
    objects: BTreeMap<u64, u64>,
    data: BTreeMap<u64, &'data [u8]>,
    /// The module's own addresses that the loader writes, by where it writes them.
    relocated: HashMap<u64, u64>,
    /// It is loaded at a fixed address, so its data holds pointers as they are.
    is_fixed: bool,
}

pub(super) fn with_program<T: Default>(module: &Path, read: impl FnOnce(&Program) -> T) -> T {
    let bytes = fs::read(module).unwrap_or_default();
    let separate = debug_file(module).filter(|file| file != module);
    let separate = separate
        .and_then(|file| fs::read(file).ok())
        .unwrap_or_default();
    let parse = |bytes| ElfFile64::<Endianness>::parse(bytes).ok();
    match parse(&*bytes) {
        Some(elf) if cfg!(target_arch = "x86_64") => {
            read(&Program::new(&elf, parse(&*separate).as_ref()))
        }
        _ => T::default(),
    }
}

pub(super) fn is_conditional_jump(instruction: &Instruction) -> bool {
    instruction.op0_kind() == OpKind::NearBranch64
        && !matches!(instruction.mnemonic(), Mnemonic::Jmp | Mnemonic::Call)
}

/// The address that an instruction names outright. In code for a fixed address, any large number may be one.
pub(super) fn constant_address(instruction: &Instruction) -> Option<u64> {
    if instruction.is_ip_rel_memory_operand() {
        return Some(instruction.ip_rel_memory_address());
    }
    let has_memory = instruction.op_kinds().any(|kind| kind == OpKind::Memory);
    let number = match instruction.code() {
        Opcode::Mov_r32_imm32 | Opcode::Mov_r64_imm64 | Opcode::Mov_rm64_imm32 => {
            instruction.immediate(1)
        }
        _ if has_memory && instruction.memory_base() == Register::None => {
            instruction.memory_displacement64()
        }
        _ => return None,
    };
    // Linkers put such a program at 2 MiB or above, and smaller numbers would pass for a movable one's addresses.
    Some(number).filter(|&number| number >= 2 << 20)
}

impl<'data> Program<'data> {
    /// A stripped module's symbols are in its `separate` debug file.
    pub fn new(
        elf: &ElfFile64<'data, Endianness>,
        separate: Option<&ElfFile64<'data, Endianness>>,
    ) -> Self {
        let mut code = Code::new(elf);
        if let Some(named) = separate.map(Code::new) {
            code.functions.extend(named.functions);
            code.by_name.extend(named.by_name);
        }
        let span = |start: u64, size: u64| (start, start.saturating_add(size));
        let is_users_data = |symbol: &object::read::elf::ElfSymbol64| {
            symbol.kind() == SymbolKind::Data
                && symbol.name().is_ok_and(|name| !name.starts_with("__"))
        };
        let objects = separate.unwrap_or(elf).symbols().filter(is_users_data);
        let is_data = |kind| {
            matches!(
                kind,
                SectionKind::Data | SectionKind::ReadOnlyData | SectionKind::ReadOnlyDataWithRel
            )
        };
        let data = elf.sections().filter(|section| is_data(section.kind()));
        let relocations = elf.dynamic_relocations().into_iter().flatten();
        let relocated = relocations.filter_map(|(slot, relocation)| match relocation.target() {
            RelocationTarget::Absolute => Some((slot, relocation.addend().cast_unsigned())),
            RelocationTarget::Symbol(index) => {
                let symbol =
                    object::ObjectSymbolTable::symbol_by_index(&elf.dynamic_symbol_table()?, index)
                        .ok()?;
                symbol.is_definition().then(|| (slot, symbol.address()))
            }
            _ => None,
        });
        Self {
            functions: code
                .functions
                .values()
                .map(|one| span(one.address, one.size))
                .collect(),
            objects: objects.map(|one| span(one.address(), one.size())).collect(),
            data: data
                .filter_map(|one| Some((one.address(), one.data().ok()?)))
                .collect(),
            relocated: relocated.collect(),
            is_fixed: elf.kind() == ObjectKind::Executable,
            code,
        }
    }

    pub fn function_around(&self, address: u64) -> Option<u64> {
        start_around(&self.functions, address)
    }

    fn name_at(&self, address: u64) -> &'data str {
        self.code
            .functions
            .get(&address)
            .map_or("", |symbol| symbol.name)
    }

    /// Whether the address is in a piece such as `parse.cold`, which the compiler has split off a function.
    pub fn is_in_cold_part(&self, address: u64) -> bool {
        self.function_around(address)
            .is_some_and(|start| self.name_at(start).contains(".cold"))
    }

    /// Whether a jump is no tail call.
    pub fn stays_in_function(&self, jump: &Instruction) -> bool {
        let target = jump.near_branch64();
        let is_inside = |start| start != target || Some(start) == self.function_around(jump.ip());
        jump.op0_kind() == OpKind::NearBranch64
            && (self.function_around(target).is_some_and(is_inside) || self.is_in_cold_part(target))
    }

    /// Whether it is a sanitizer's or an engine's function, which calls none of the user's.
    pub fn is_opaque(&self, address: u64) -> bool {
        let symbol = self.code.functions.get(&address);
        symbol.is_some_and(|symbol| {
            symbol.is_from_toolchain && !toolchain::is_language_library(symbol.name)
        })
    }

    /// The start of the function or the data object that an address stands for, directly or as a slot of the
    /// global offset table.
    pub fn object_at(&self, address: u64) -> Option<u64> {
        let direct = |address| {
            let function = Some(address).filter(|address| self.functions.contains_key(address));
            function.or_else(|| start_around(&self.objects, address))
        };
        direct(address).or_else(|| direct(*self.relocated.get(&address)?))
    }

    /// What a data object points to; `None` if none starts here.
    pub fn pointers_in(&self, object: u64) -> Option<Vec<u64>> {
        let end = (*self.objects.get(&object)?).min(object.saturating_add(LARGEST_TABLE));
        let stored = |at| {
            self.read(at)
                .map(u64::from_le_bytes)
                .filter(|_| self.is_fixed)
        };
        let words = (object..end).step_by(8);
        let pointers =
            words.filter_map(|at| self.relocated.get(&at).copied().or_else(|| stored(at)));
        Some(pointers.filter_map(|to| self.object_at(to)).collect())
    }

    pub fn read<const N: usize>(&self, address: u64) -> Option<[u8; N]> {
        let (start, bytes) = self.data.range(..=address).next_back()?;
        bytes
            .get((address - start) as usize..)?
            .first_chunk()
            .copied()
    }

    pub fn decode(&self, addresses: Range<u64>) -> Vec<Instruction> {
        let bytes = self.code.bytes_at(
            addresses.start,
            addresses.end.saturating_sub(addresses.start),
        );
        Decoder::with_ip(64, bytes, addresses.start, DecoderOptions::NONE)
            .into_iter()
            .collect()
    }

    /// A function's code. It is empty if some of it is no instruction, since a breakpoint there could corrupt data.
    pub fn instructions(&self, function: u64) -> Vec<Instruction> {
        let Some(&end) = self.functions.get(&function) else {
            return Vec::new();
        };
        let has_signature = self
            .code
            .bytes_at(function, SIGNATURE_SIZE)
            .starts_with(FUNCTION_SIGNATURE);
        let code = self.decode(function + u64::from(has_signature) * SIGNATURE_SIZE..end);
        if code.iter().any(Instruction::is_invalid) {
            Vec::new()
        } else {
            code
        }
    }

    /// What a call or a tail call leads to, and its name if that is known.
    pub fn callee(&self, call: &Instruction) -> (Callee, &'data str) {
        let local = |address| (Callee::Local(address), self.name_at(address));
        let named = |name: &'data str| match self.code.by_name.get(name) {
            Some(&address) => (Callee::Local(address), name),
            None => (Callee::Import(name.to_owned()), name),
        };
        let found = if call.op0_kind() == OpKind::NearBranch64 {
            let target = call.near_branch64();
            let stub = self
                .code
                .stub_target(target)
                .filter(|_| !self.functions.contains_key(&target));
            Some(stub.map_or_else(|| local(target), named))
        } else if call.is_ip_rel_memory_operand() {
            let slot = call.ip_rel_memory_address();
            // A pointer in a variable can change, and one in the global offset table cannot.
            let fixed = self
                .relocated
                .get(&slot)
                .filter(|_| start_around(&self.objects, slot).is_none());
            self.code
                .slots
                .get(&slot)
                .copied()
                .map(named)
                .or(fixed.copied().map(local))
        } else {
            None
        };
        found.unwrap_or((Callee::Pointer, ""))
    }
}

fn start_around(spans: &BTreeMap<u64, u64>, address: u64) -> Option<u64> {
    let (&start, &end) = spans.range(..=address).next_back()?;
    (address < end).then_some(start)
}
