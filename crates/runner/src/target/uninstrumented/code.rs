//! Reads from a module's x86-64 code which functions count edges, and what those call.
//!
//! It does not disassemble. Bytes count as a call or a reference only if they lead exactly to a function,
//! an import or a counter, which chance seldom does.

use std::collections::{BTreeMap, HashMap, HashSet};
use std::fs::{self, File};
use std::iter::Sum;
use std::ops::Range;
use std::path::{Path, PathBuf};

use object::read::elf::{ElfFile64, ProgramHeader};
use object::{
    Endianness, Object, ObjectSection, ObjectSymbol, ObjectSymbolTable, ReadCache,
    RelocationTarget, SymbolKind,
};

use super::names;

const COUNTER_SECTIONS: [&str; 3] = ["__sancov_cntrs", "__sancov_guards", "__sancov_bools"];
const STRING_COMPARISONS: [&str; 6] = [
    "memcmp",
    "bcmp",
    "strcmp",
    "strncmp",
    "strcasecmp",
    "strncasecmp",
];
/// Where comparisons are not traced, so many counters stand for one decision.
const COUNTERS_FOR_A_DECISION: usize = 3;
const CALL: u8 = 0xe8;
const JUMP: u8 = 0xe9;
const LOAD_ADDRESS: u8 = 0x8d;
/// A call or a jump through memory.
const INDIRECT: u8 = 0xff;

/// How much instrumented code decides for itself. Comparisons of sizes and pointers are left out, since
/// glue has many, and UBSan adds more.
#[derive(Debug, Clone, Copy, Default)]
pub(super) struct Decisions(usize);

impl Decisions {
    /// Glue checks what each call returns, and may choose among the calls by a byte of the input.
    pub fn could_be_glue(self, calls: usize) -> bool {
        self.0 <= 2 * calls + 2
    }

    pub fn is_surely_glue(self, calls: usize) -> bool {
        self.0 <= calls
    }
}

impl Sum for Decisions {
    fn sum<I: Iterator<Item = Self>>(each: I) -> Self {
        Self(each.map(|decisions| decisions.0).sum())
    }
}

#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Function {
    pub name: String,
    pub address: u64,
    pub size: u64,
    pub is_global: bool,
}

/// A program or a shared library. "Blind" functions are those that have no counters.
#[derive(Debug, Default)]
pub(super) struct Module {
    pub path: PathBuf,
    pub loader: Option<PathBuf>,
    /// The flags of its objects, where the compiler has recorded them.
    pub command_lines: Vec<String>,
    pub has_counters: bool,
    /// Whether a function that decides something has counters, and is public but no entry point.
    pub has_instrumented_library: bool,
    pub decisions: Decisions,
    /// Where each function with counters starts.
    pub instrumented: Vec<u64>,
    /// How many places in instrumented code call each of the module's blind functions, and each import.
    pub blind_calls: BTreeMap<Function, usize>,
    pub imports: HashMap<String, usize>,
    pub blind_exports: HashMap<String, Function>,
    /// Whether it loads libraries or starts programs while it runs.
    pub runs_other_code: bool,
}

/// A function, under one of its names.
#[derive(Clone, Copy)]
struct Symbol<'data> {
    name: &'data str,
    address: u64,
    size: u64,
    is_global: bool,
    /// As inline functions and templates are.
    is_weak: bool,
    is_toolchains: bool,
}

impl Symbol<'_> {
    /// The compiler splits functions into pieces with names such as `parse.cold`.
    fn could_be_a_part(&self) -> bool {
        !(self.is_toolchains
            || self.is_weak
            || self.name.contains('.')
            || names::is_rust(self.name))
    }

    fn function(&self) -> Function {
        Function {
            name: self.name.to_owned(),
            address: self.address,
            size: self.size,
            is_global: self.is_global,
        }
    }
}

/// What one function does.
#[derive(Default)]
struct Body<'data> {
    counters: usize,
    comparisons: usize,
    decisions: usize,
    runs_other_code: bool,
    callees: Vec<u64>,
    imports: Vec<&'data str>,
}

struct Code<'data> {
    functions: HashMap<u64, Symbol<'data>>,
    by_name: HashMap<&'data str, u64>,
    /// The symbol that the loader puts in each slot of the global offset table.
    slots: HashMap<u64, &'data str>,
    counters: Vec<Range<u64>>,
    /// The sections of code, by their addresses.
    sections: BTreeMap<u64, &'data [u8]>,
}

impl Module {
    /// `entry` counts as called once, if it is blind.
    pub fn read(path: &Path, entry: Option<&str>) -> Option<Self> {
        let bytes = fs::read(path).ok()?;
        let elf = ElfFile64::<Endianness>::parse(&*bytes).ok()?;
        let code = Code::new(&elf);
        let loader = elf.elf_program_headers().iter().find_map(|header| {
            Some(PathBuf::from(
                str::from_utf8(header.interpreter(elf.endian(), &*bytes).ok()??).ok()?,
            ))
        });
        let own = code
            .functions
            .values()
            .filter(|symbol| !symbol.is_toolchains);
        let bodies = own.map(|symbol| (symbol.address, code.read_body(symbol)));
        let bodies: HashMap<_, _> = bodies.filter(|(_, body)| body.counters > 0).collect();
        let blind = |address: &u64| {
            code.functions
                .get(address)
                .filter(|symbol| symbol.could_be_a_part() && !bodies.contains_key(address))
        };

        let mut module = Self {
            path: path.to_owned(),
            loader,
            has_counters: !bodies.is_empty(),
            ..Self::default()
        };
        let recorded = elf
            .section_by_name(".GCC.command.line")
            .and_then(|section| section.data().ok());
        let lines = recorded.unwrap_or_default().split(|&byte| byte == 0);
        module.command_lines = lines
            .map(|line| String::from_utf8_lossy(line).into_owned())
            .collect();
        // Without its symbols, most of a module's functions are not seen.
        module.has_instrumented_library = module.has_counters && elf.symbol_table().is_none();
        // A sanitizer's runtime imports them all, so where our code can be told from it, only that counts.
        module.runs_other_code = if module.has_counters {
            bodies.values().any(|body| body.runs_other_code)
        } else {
            code.slots.values().any(|name| is_loader(name))
        };
        let traces_comparisons = bodies.values().any(|body| body.comparisons > 0);
        for (address, body) in &bodies {
            let symbol = code.functions[address];
            let guessed = if traces_comparisons {
                0
            } else {
                body.counters / COUNTERS_FOR_A_DECISION
            };
            let is_entry = symbol.name == "main" || symbol.name.starts_with("LLVMFuzzer");
            let is_public = symbol.is_global && !symbol.is_weak && !is_entry;
            module.has_instrumented_library |= is_public && body.comparisons + guessed > 0;
            module.decisions.0 += body.decisions + guessed;
            module.instrumented.push(*address);
            for name in &body.imports {
                *module.imports.entry((*name).to_owned()).or_default() += 1;
            }
        }
        let callees = bodies.values().flat_map(|body| &body.callees);
        for symbol in callees
            .chain(entry.and_then(|name| code.by_name.get(name)))
            .filter_map(blind)
        {
            *module.blind_calls.entry(symbol.function()).or_default() += 1;
        }
        if entry.is_none() {
            let exported = elf
                .dynamic_symbols()
                .filter(ObjectSymbol::is_definition)
                .filter_map(|export| {
                    Some((
                        export.name().ok()?.to_owned(),
                        blind(&export.address())?.function(),
                    ))
                });
            module.blind_exports = exported.collect();
        }
        Some(module)
    }
}

impl<'data> Code<'data> {
    fn new(elf: &ElfFile64<'data, Endianness>) -> Self {
        let mut functions: HashMap<u64, Symbol> = HashMap::new();
        let mut by_name = HashMap::new();
        for found in elf.symbols().chain(elf.dynamic_symbols()) {
            let Ok(name) = found.name() else { continue };
            if found.kind() != SymbolKind::Text || found.is_undefined() {
                continue;
            }
            let symbol = Symbol {
                name,
                address: found.address(),
                size: found.size(),
                is_global: found.is_global(),
                is_weak: found.is_weak(),
                is_toolchains: names::is_toolchain_function(name),
            };
            // A sanitizer's `malloc` is known by its other name, `__interceptor_malloc`.
            functions
                .entry(symbol.address)
                .or_insert(symbol)
                .is_toolchains |= symbol.is_toolchains;
            by_name.insert(name, symbol.address);
        }
        let slots =
            elf.dynamic_relocations()
                .into_iter()
                .flatten()
                .filter_map(|(slot, relocation)| {
                    let RelocationTarget::Symbol(index) = relocation.target() else {
                        return None;
                    };
                    Some((
                        slot,
                        elf.dynamic_symbol_table()?
                            .symbol_by_index(index)
                            .ok()?
                            .name()
                            .ok()?,
                    ))
                });
        let counters = COUNTER_SECTIONS
            .iter()
            .filter_map(|name| elf.section_by_name(name));
        let sections = elf
            .sections()
            .filter(|section| section.kind() == object::SectionKind::Text);
        Self {
            functions,
            by_name,
            slots: slots.collect(),
            counters: counters
                .map(|found| found.address()..found.address().saturating_add(found.size()))
                .collect(),
            sections: sections
                .filter_map(|section| Some((section.address(), section.data().ok()?)))
                .collect(),
        }
    }

    /// Up to `size` bytes of code.
    fn bytes_at(&self, address: u64, size: u64) -> &'data [u8] {
        let Some((start, bytes)) = self.sections.range(..=address).next_back() else {
            return &[];
        };
        let rest = bytes.get((address - start) as usize..).unwrap_or_default();
        &rest[..rest.len().min(size as usize)]
    }

    /// The symbol to which the stub of the procedure linkage table at `address` jumps.
    fn stub_target(&self, address: u64) -> Option<&'data str> {
        let stub = self.bytes_at(address, 12);
        // `endbr64` and a prefix may come first.
        let at = stub.windows(2).position(|pair| pair == [INDIRECT, 0x25])?;
        self.slots.get(&relative(address, stub, at + 2)?).copied()
    }

    fn read_body(&self, symbol: &Symbol) -> Body<'data> {
        let bytes = self.bytes_at(symbol.address, symbol.size);
        let inside = symbol.address..symbol.address.saturating_add(symbol.size);
        let mut body = Body::default();
        for at in 1..bytes.len() {
            let is_branch = matches!(bytes[at - 1], CALL | JUMP);
            // The operand is then an address relative to the next instruction.
            let is_reference = bytes[at - 1] & 0xc7 == 0x05 && at >= 2;
            let Some(target) = (is_branch || is_reference)
                .then(|| relative(symbol.address, bytes, at))
                .flatten()
            else {
                continue;
            };
            if is_branch && inside.contains(&target) {
                continue;
            }
            if is_branch {
                let name = self.functions.get(&target).map(|callee| callee.name);
                self.note_call(
                    name.or_else(|| self.stub_target(target)),
                    Some(target),
                    &mut body,
                );
            } else if self
                .counters
                .iter()
                .any(|range| range.contains(&target) || range.start == target.wrapping_add(1))
            {
                // An immediate byte may follow the address, and moves the next instruction by one.
                body.counters += 1;
            } else if bytes[at - 2] == LOAD_ADDRESS && self.functions.contains_key(&target) {
                body.callees.push(target);
            } else if bytes[at - 2] == INDIRECT {
                self.note_call(self.slots.get(&target).copied(), None, &mut body);
            }
        }
        body
    }

    fn note_call(&self, name: Option<&'data str>, address: Option<u64>, body: &mut Body<'data>) {
        let Some(name) = name else { return };
        if let Some(traced) = name.strip_prefix("__sanitizer_cov_trace_") {
            let traced = traced.trim_start_matches("const_");
            body.counters += usize::from(matches!(traced, "pc" | "pc_guard"));
            body.comparisons += usize::from(traced.starts_with("cmp") || traced == "switch");
            // To look at bytes is to parse, so that counts twice.
            body.decisions += match traced {
                "cmp1" | "switch" => 2,
                "cmp2" | "cmp4" => 1,
                _ => 0,
            };
            return;
        }
        body.decisions += usize::from(
            STRING_COMPARISONS
                .iter()
                .any(|comparison| name.ends_with(comparison)),
        );
        body.runs_other_code |= is_loader(name);
        let direct = address.filter(|address| self.functions.contains_key(address));
        match direct.or_else(|| self.by_name.get(name).copied()) {
            Some(address) => body.callees.push(address),
            None => body.imports.push(name),
        }
    }
}

/// A sanitizer's wrapper has the same name after a prefix.
fn is_loader(function: &str) -> bool {
    const LOADERS: [&str; 6] = ["dlopen", "execv", "execl", "system", "popen", "posix_spawn"];
    let name = function
        .rsplit_once("interceptor_")
        .map_or(function, |(_, name)| name.trim_start_matches("trampoline_"));
    LOADERS.iter().any(|loader| {
        name.strip_prefix(loader)
            .is_some_and(|rest| rest.len() <= 2)
    })
}

/// Where the four bytes at `at` lead, in code that starts at `start`.
fn relative(start: u64, code: &[u8], at: usize) -> Option<u64> {
    let distance = i32::from_le_bytes(*code.get(at..)?.first_chunk()?);
    Some(
        start
            .wrapping_add(at as u64 + 4)
            .wrapping_add_signed(distance.into()),
    )
}

/// The symbols that a shared library defines.
pub(super) fn exports(library: &Path) -> Option<HashSet<String>> {
    let cache = ReadCache::new(File::open(library).ok()?);
    let elf = object::File::parse(&cache).ok()?;
    let defined = elf
        .dynamic_symbols()
        .filter(|symbol| !symbol.is_undefined());
    Some(
        defined
            .filter_map(|symbol| Some(symbol.name().ok()?.to_owned()))
            .collect(),
    )
}
