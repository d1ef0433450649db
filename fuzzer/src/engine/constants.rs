//! Tokens from a program's file: the strings in its read-only data, in their order. For a target that cannot
//! log its comparisons, on x86-64, also the numbers that its code compares with.

use std::cmp::Reverse;
use std::collections::{BTreeSet, HashSet};
use std::fs;
use std::ops::{Range, RangeInclusive};

use cgfuzz_runner::Target;
use cgfuzz_runner::target::Server;
use iced_x86::{Decoder, DecoderOptions, Instruction, Mnemonic, OpKind};
use object::{
    Architecture, Object, ObjectSection, ObjectSymbol, ReadCache, SectionKind, SymbolKind,
};

const STRING_LENGTHS: RangeInclusive<usize> = 2..=32;
/// Only this much of each section is read, so that a huge program does not delay the start.
const MOST_BYTES: usize = 32 << 20;
/// Strings that are further apart than this many bytes say nothing of each other.
const NEAR: u64 = 2048;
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

type File<'a> = object::File<'a, &'a ReadCache<fs::File>>;

#[derive(Debug, Default)]
pub struct Constants {
    pub strings: Vec<Vec<u8>>,
    pub numbers: Vec<Vec<u8>>,
}

impl Constants {
    pub fn of(target: &Target) -> Self {
        let mut constants = Self::default();
        let artifact = &target.artifact;
        // A Python target's program is the interpreter. Its runtime collects the target's own strings.
        let program = (target.plan.server != Server::Python).then_some(&artifact.program);
        let mut named = target.named_libraries().unwrap_or_default();
        named.retain(|library| !artifact.libraries.contains(library));
        let paths = program.into_iter().chain(&artifact.libraries).chain(&named);
        // Most of a large program's file is debug information, so only the sections that are needed are read.
        for cache in paths.flat_map(fs::File::open).map(ReadCache::new) {
            if let Ok(file) = object::File::parse(&cache) {
                let (own, runtime) = own_and_runtime_references(&file);
                constants.add_strings(&file, &own, &runtime);
                constants.strings.extend(own.words.iter().cloned());
                if !target.logs_comparisons() {
                    constants.add_numbers(own);
                }
            }
        }
        constants
    }

    /// Adds each number in both byte orders.
    fn add_numbers(&mut self, own: CodeReferences) {
        for number in own.numbers {
            self.numbers
                .extend([number.iter().rev().copied().collect(), number]);
        }
    }

    fn add_strings(&mut self, file: &File, own: &CodeReferences, runtime: &CodeReferences) {
        // Some strings have no reference of their own, as in a list that is one long literal. The strings of one library lie together, so such a string is
        // taken to be the runtime's if the nearest that code refers to, before it and after it, both are.
        let is_among_runtime = |address: u64| {
            let before =
                |code: &CodeReferences| code.addresses.range(..=address).next_back().copied();
            let after = |code: &CodeReferences| {
                code.addresses
                    .range(address..)
                    .next()
                    .map(|&at| Reverse(at))
            };
            before(runtime) > before(own)
                && after(runtime) > after(own)
                && address - before(runtime).unwrap_or(0) < NEAR
        };
        // Each string is paired with `is_guess`, which is true unless the target's code takes its address.
        let mut strings = Vec::new();
        let read_only = contents(file, |name, _| name.starts_with(".rodata"));
        // The strings that data points to come first, in the order of the pointers, so that a table stays together.
        let mut pointers: Vec<_> = file.dynamic_relocations().into_iter().flatten().collect();
        pointers.sort_by_key(|&(place, _)| place);
        for address in pointers
            .iter()
            .map(|(_, pointer)| pointer.addend().cast_unsigned())
        {
            let rest = read_only
                .iter()
                .find_map(|(start, data)| data.get(address.checked_sub(*start)? as usize..));
            let string = rest.and_then(|rest| {
                rest[..rest.len().min(STRING_LENGTHS.end() + 1)]
                    .split(|&byte| byte == 0)
                    .next()
            });
            strings.extend(string.map(|string| (true, string)));
        }
        for (mut address, data) in read_only {
            for run in data.split(|&byte| byte == 0) {
                // A string can follow other data directly, and the linker stores "ink" as the end of "link".
                let end = address + run.len() as u64;
                let inner = own
                    .addresses
                    .range(address..end)
                    .map(|start| &run[(start - address) as usize..]);
                strings.extend(inner.map(|string| (false, string)));
                strings
                    .extend((run.len() > 1 && !is_among_runtime(address)).then_some((true, run)));
                address = end + 1;
            }
        }
        let is_readable = |byte: &u8| byte.is_ascii_graphic() || byte.is_ascii_whitespace();
        strings.retain(|&(is_guess, string)| {
            STRING_LENGTHS.contains(&string.len())
                && !is_asan_note(string)
                && (!is_guess || string.iter().all(is_readable))
        });
        let mut seen = HashSet::new();
        for (_, string) in strings {
            if seen.insert(string) {
                self.strings.push(string.to_vec());
            }
        }
    }
}

/// What the target's own code refers to, and what the code of the runtimes that are linked to it does.
fn own_and_runtime_references(file: &File) -> (CodeReferences, CodeReferences) {
    let mut own = CodeReferences::default();
    let mut runtime = CodeReferences::default();
    let counters = file.section_by_name("__sancov_cntrs");
    let counters = counters.map(|section| section.address()..section.address() + section.size());
    if file.architecture() == Architecture::X86_64 {
        for (address, code, has_runtime_name) in stretches_of_code(file) {
            let function = CodeReferences::of(address, code, counters.as_ref());
            // A runtime's static functions have names like any others, but they count no edges.
            let is_own = if counters.is_some() {
                function.counts_edges
            } else {
                !has_runtime_name
            };
            if is_own { &mut own } else { &mut runtime }.add(function);
        }
    }
    (own, runtime)
}

/// ASan names each string literal, and describes each stack frame, as in `2 32 8 3 end 64 4 5 count`.
fn is_asan_note(string: &[u8]) -> bool {
    let is_frame = matches!(
        string,
        [b'1'..=b'9', b' ', b'3', b'2', b' ', ..] | [b'1'..=b'9', b' ', b'4', b'8', b' ', ..]
    );
    is_frame || string.starts_with(b".str") || string.starts_with(b"*.LC")
}

/// The address and the bytes of each section that is `wanted` by its name and kind.
fn contents<'a>(file: &File<'a>, wanted: fn(&str, SectionKind) -> bool) -> Vec<(u64, &'a [u8])> {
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
fn stretches_of_code<'a>(file: &File<'a>) -> Vec<(u64, &'a [u8], bool)> {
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
    /// The strings of short `memcmp`s that the compiler has expanded after instrumenting, as rustc does.
    words: BTreeSet<Vec<u8>>,
    counts_edges: bool,
}

impl CodeReferences {
    fn add(&mut self, other: Self) {
        self.addresses.extend(other.addresses);
        self.numbers.extend(other.numbers);
        self.words.extend(other.words);
    }

    /// `counters` is where the program has its edge counters.
    fn of(address: u64, code: &[u8], counters: Option<&Range<u64>>) -> Self {
        let mut found = Self::default();
        let mut pieces = Vec::new();
        for instruction in Decoder::with_ip(64, code, address, DecoderOptions::NONE) {
            found
                .words
                .extend(expanded_comparison(&mut pieces, &instruction));
            found.counts_edges |= instruction.is_ip_rel_memory_operand()
                && counters.is_some_and(|counters| {
                    counters.contains(&instruction.ip_rel_memory_address())
                });
            let width = match (instruction.mnemonic(), instruction.op1_kind()) {
                (Mnemonic::Lea, _) if instruction.is_ip_rel_memory_operand() => {
                    found.addresses.insert(instruction.ip_rel_memory_address());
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
                found.numbers.insert(number);
            }
        }
        found
    }
}

/// An expanded `memcmp` applies `xor` to two pieces of the string, and joins the results with `or`. `pieces` holds
/// those that came before `instruction`. At the `or`, this returns the string.
fn expanded_comparison(pieces: &mut Vec<Vec<u8>>, instruction: &Instruction) -> Vec<Vec<u8>> {
    match (instruction.mnemonic(), instruction.op1_kind()) {
        (Mnemonic::Mov, OpKind::Immediate32 | OpKind::Immediate64) | (Mnemonic::Xor, _) => {
            let value = instruction.try_immediate(1).ok();
            let mut piece = value
                .map(|value| value.to_le_bytes().to_vec())
                .unwrap_or_default();
            piece.truncate(if instruction.op1_kind() == OpKind::Immediate64 {
                8
            } else {
                4
            });
            while piece.pop_if(|byte| *byte == 0).is_some() {}
            pieces.extend((!piece.is_empty()).then_some(piece));
        }
        (Mnemonic::Mov | Mnemonic::Movzx, _) => {}
        (mnemonic, _) => {
            if let (Mnemonic::Or, [first, second]) = (mnemonic, &std::mem::take(pieces)[..]) {
                // The pieces of a string of seven bytes share one, and the code may load them in either order.
                let join = |head: &[u8], tail: &[u8]| {
                    let shared = (1..tail.len()).rfind(|&size| head.ends_with(&tail[..size]));
                    [head, &tail[shared.unwrap_or(0)..]].concat()
                };
                return vec![join(first, second), join(second, first)];
            }
        }
    }
    Vec::new()
}

#[test]
fn the_string_of_an_expanded_comparison_is_put_together() {
    let five: &[u8] = b"\x8b\x07\x35TALL\x0f\xb6\x4f\x04\x83\xf1Y\x09\xc1"; // xor, movzx, xor, or
    let seven: &[u8] = b"\xb8VERS\x33\x07\xb9SION\x33\x4f\x03\x09\xc1"; // mov, xor, mov, xor, or
    let words = CodeReferences::of(0, &[five, seven].concat(), None).words;
    assert!(
        words.contains(&b"TALLY"[..]) && words.contains(&b"VERSION"[..]),
        "{words:?}"
    );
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
    let references = CodeReferences::of(0x1000, &code.concat(), None);
    assert_eq!(Vec::from_iter(references.addresses), [0x1017]);
    assert_eq!(
        Vec::from_iter(references.numbers),
        [&b"MZ"[..], b"RIFF", b"magic!"]
    );
}
