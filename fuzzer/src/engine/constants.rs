//! Tokens from a program's file, for a target that cannot log its comparisons: the strings in its
//! read-only data, and on x86-64 the numbers that its code compares with.

use std::collections::{BTreeSet, HashSet};
use std::ops::RangeInclusive;

use cgfuzz_runner::Target;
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
            for bytes in [&target.artifact.program]
                .into_iter()
                .chain(&target.artifact.libraries)
                .flat_map(std::fs::read)
            {
                object::File::parse(bytes.as_slice())
                    .iter()
                    .for_each(|file| constants.add(file));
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
        // Each string comes with whether it is a guess, which is one that no code was seen to
        // refer to.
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
        self.strings.extend(
            strings
                .into_iter()
                .map(|(_, string)| string.to_vec())
                .filter(|string| seen.insert(string.clone())),
        );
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

/// The code, cut where each function begins, and whether that function is a runtime's.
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

/// What x86-64 code refers to. Instructions are recognised without decoding those around them, so a
/// few of the results are noise.
#[derive(Default)]
struct CodeReferences {
    addresses: BTreeSet<u64>,
    numbers: BTreeSet<Vec<u8>>,
}

impl CodeReferences {
    fn scan(&mut self, address: u64, code: &[u8]) {
        for at in 0..code.len() {
            let previous = code[at.saturating_sub(1)];
            let (skipped, width) = match code[at..] {
                // lea register, [rip + offset]
                [0x48 | 0x4c, 0x8d, mode, a, b, c, d, ..] if mode & 0xc7 == 5 => {
                    let next = address + at as u64 + 7;
                    self.addresses
                        .insert(next.wrapping_add_signed(i32::from_le_bytes([a, b, c, d]).into()));
                    continue;
                }
                // movabs, which loads whatever is too long to be an operand
                [0x48 | 0x49, 0xb8..=0xbf, ..] => (2, 8),
                // cmp and xor with eax, unless the byte is the operand of the opcode before it
                [0x3d | 0x35, ..] if !matches!(previous, 0x80..=0x8d) => (1, 4),
                // cmp and xor with any register or memory
                [0x81, mode, index, ..] if mode >> 3 & 7 >= 6 => {
                    (2 + address_length(mode, index), 4)
                }
                _ => continue,
            };
            let width = if previous == 0x66 { 2 } else { width };
            if let Some(number) = code.get(at + skipped..at + skipped + width) {
                let length = number
                    .iter()
                    .rposition(|&byte| byte != 0)
                    .map_or(0, |last| last + 1);
                self.numbers
                    .extend((length > 1).then(|| number[..length].to_vec()));
            }
        }
    }
}

/// The bytes between an instruction's ModRM byte and its immediate operand.
fn address_length(mode: u8, index: u8) -> usize {
    let has_index = mode >> 6 != 3 && mode & 7 == 4;
    let displacement = match mode >> 6 {
        0 if mode & 7 == 5 || has_index && index & 7 == 5 => 4,
        1 => 1,
        2 => 4,
        _ => 0,
    };
    usize::from(has_index) + displacement
}
