//! Tokens from a program's file, for a target that cannot log its comparisons: the strings in its
//! read-only data, and on x86-64 the numbers that its code compares with.

use std::collections::{BTreeSet, HashSet};
use std::ops::RangeInclusive;

use cgfuzz_runner::Target;
use iced_x86::{Decoder, DecoderOptions, Mnemonic, OpKind};
use object::{Architecture, Object, ObjectSection, ObjectSymbol, SectionKind, SymbolKind};

const STRING_LENGTHS: RangeInclusive<usize> = 2..=32;
/// Only this much of each section is read, so that a huge program does not delay the start.
const MOST_BYTES: usize = 32 << 20;
/// Prefixes of the functions of sanitizers, gcov and fuzzing engines, whose constants no input
/// needs.
const RUNTIMES: [&str; 11] = [
    "__",
    "_ZN11__sanitizer",
    "_ZN6__",
    "_ZN7__",
    "_ZN14__interception",
    "_ZNK11__sanitizer",
    "_ZN6fuzzer",
    "gcov_",
    "llvm_",
    "cgfuzz_",
    "mangle_path",
];

#[derive(Debug, Default)]
pub struct Constants {
    pub strings: Vec<Vec<u8>>,
    pub numbers: Vec<Vec<u8>>,
}

impl Constants {
    pub fn of(target: &Target) -> Self {
        let mut constants = Self::default();
        if !target.logs_comparisons() {
            let artifact = &target.artifact;
            let paths = [&artifact.program].into_iter().chain(&artifact.libraries);
            for bytes in paths.flat_map(std::fs::read) {
                if let Ok(file) = object::File::parse(bytes.as_slice()) {
                    constants.add(&file);
                }
            }
        }
        constants
    }

    fn add(&mut self, file: &object::File) {
        let mut own = CodeReferences::default();
        let mut runtime = CodeReferences::default();
        if file.architecture() == Architecture::X86_64 {
            for (address, code, is_runtime) in stretches_of_code(file) {
                if is_runtime { &mut runtime } else { &mut own }.scan(address, code);
            }
        }
        // Each string is paired with `is_guess`, which is true unless the target's code takes its address.
        let mut strings = Vec::new();
        for (mut address, data) in contents(file, |name, _| name.starts_with(".rodata")) {
            for run in data.split(|&byte| byte == 0) {
                // A string can follow other data directly, and the linker stores "ink" as the end of "link".
                let end = address + run.len() as u64;
                let inner = own
                    .addresses
                    .range(address..end)
                    .map(|start| &run[(start - address) as usize..]);
                strings.extend(inner.map(|string| (false, string)));
                strings.extend((!runtime.addresses.contains(&address)).then_some((true, run)));
                address = end + 1;
            }
        }
        let is_readable = |byte: &u8| byte.is_ascii_graphic() || byte.is_ascii_whitespace();
        strings.retain(|&(is_guess, string)| {
            STRING_LENGTHS.contains(&string.len()) && (!is_guess || string.iter().all(is_readable))
        });
        strings.sort_by_key(|&(is_guess, _)| is_guess);
        let mut seen = HashSet::new();
        for (_, string) in strings {
            if seen.insert(string) {
                self.strings.push(string.to_vec());
            }
        }
        for number in own.numbers {
            self.numbers
                .extend([number.iter().rev().copied().collect(), number]);
        }
    }
}

/// The address and the bytes of each section that is `wanted` by its name and kind.
fn contents<'a>(
    file: &object::File<'a>,
    wanted: fn(&str, SectionKind) -> bool,
) -> Vec<(u64, &'a [u8])> {
    let sections = file
        .sections()
        .filter(|section| wanted(section.name().unwrap_or_default(), section.kind()));
    let contents = sections.filter_map(|section| Some((section.address(), section.data().ok()?)));
    contents
        .filter(|&(address, _)| address < u64::MAX / 2)
        .map(|(address, data)| (address, &data[..data.len().min(MOST_BYTES)]))
        .collect()
}

/// Splits the code into functions: each one's address, its bytes, and whether `RUNTIMES` matches its name.
fn stretches_of_code<'a>(file: &object::File<'a>) -> Vec<(u64, &'a [u8], bool)> {
    let is_runtime = |name: &str| RUNTIMES.iter().any(|start| name.starts_with(start));
    let functions = file
        .symbols()
        .filter(|symbol| symbol.kind() == SymbolKind::Text);
    let mut starts: Vec<_> = functions
        .map(|symbol| (symbol.address(), symbol.name().is_ok_and(is_runtime)))
        .collect();
    starts.sort_unstable();
    let mut stretches = Vec::new();
    for (base, mut code) in contents(file, |name, kind| {
        kind == SectionKind::Text && !name.starts_with(".plt")
    }) {
        for &(start, is_runtime) in starts.iter().rev() {
            if let Some((before, function)) = start
                .checked_sub(base)
                .and_then(|at| code.split_at_checked(at as usize))
                && !function.is_empty()
            {
                stretches.push((start, function, is_runtime));
                code = before;
            }
        }
        stretches.push((base, code, false));
    }
    stretches
}

/// The addresses that x86-64 code takes, and the numbers that it compares with, in little endian.
#[derive(Default)]
struct CodeReferences {
    addresses: BTreeSet<u64>,
    numbers: BTreeSet<Vec<u8>>,
}

impl CodeReferences {
    fn scan(&mut self, address: u64, code: &[u8]) {
        for instruction in Decoder::with_ip(64, code, address, DecoderOptions::NONE) {
            let width = match (instruction.mnemonic(), instruction.op1_kind()) {
                (Mnemonic::Lea, _) if instruction.is_ip_rel_memory_operand() => {
                    self.addresses.insert(instruction.ip_rel_memory_address());
                    continue;
                }
                // A number that is too long to be an operand of `cmp` is loaded into a register first.
                (Mnemonic::Mov, OpKind::Immediate64) => 8,
                (Mnemonic::Cmp | Mnemonic::Xor, OpKind::Immediate32 | OpKind::Immediate32to64) => 4,
                (Mnemonic::Cmp | Mnemonic::Xor, OpKind::Immediate16) => 2,
                _ => continue,
            };
            let mut number = instruction.immediate(1).to_le_bytes()[..width].to_vec();
            while number.pop_if(|byte| *byte == 0).is_some() {}
            // Mutation finds a single byte by itself.
            if number.len() > 1 {
                self.numbers.insert(number);
            }
        }
    }
}

#[test]
fn compared_numbers_and_taken_addresses_are_read_from_code() {
    let code: [&[u8]; 6] = [
        b"\x48\x8d\x3d\x10\0\0\0", // lea rdi, [rip + 0x10]
        b"\x81\x7f\x04RIFF",       // cmp dword [rdi + 4], "RIFF"
        b"\x66\x3dMZ",             // cmp ax, "MZ"
        b"\x48\xb8magic!\0\0",     // movabs rax, "magic!"
        b"\x3d\xc8\0\0\0",         // cmp eax, 200
        b"\x05=abc",               // add eax, with the opcode of a cmp in its operand
    ];
    let mut references = CodeReferences::default();
    references.scan(0x1000, &code.concat());
    assert_eq!(Vec::from_iter(references.addresses), [0x1017]);
    assert_eq!(
        Vec::from_iter(references.numbers),
        [&b"MZ"[..], b"RIFF", b"magic!"]
    );
}
