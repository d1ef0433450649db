//! Reads from a function's x86-64 code whether it counts edges, what it compares, and what it calls.

use std::collections::{BTreeMap, HashMap};
use std::ops::Range;

use object::read::elf::ElfFile64;
use object::{
    Endianness, Object, ObjectSection, ObjectSymbol, ObjectSymbolTable, RelocationTarget,
    SymbolKind,
};

use super::instructions::{AddressUse, address_uses};
use super::toolchain;

const COUNTER_SECTIONS: [&str; 3] = ["__sancov_cntrs", "__sancov_guards", "__sancov_bools"];
const STRING_COMPARISONS: [&str; 6] = [
    "memcmp",
    "bcmp",
    "strcmp",
    "strncmp",
    "strcasecmp",
    "strncasecmp",
];
/// The size of a stub in the procedure linkage table: in mold's, `endbr64`, a `mov` and a jump.
const LONGEST_STUB: u64 = 16;

/// A function, under one of its names.
#[derive(Clone, Copy)]
pub(super) struct Symbol<'data> {
    pub name: &'data str,
    pub address: u64,
    pub size: u64,
    pub is_global: bool,
    /// Inline functions and templates are weak.
    pub is_weak: bool,
    pub is_from_toolchain: bool,
}

impl Symbol<'_> {
    /// Whether it is an ordinary function of the user's, which would have counters had its file been
    /// instrumented. A name with a dot, such as `parse.cold`, is a piece that the compiler split off.
    pub fn is_users_own(&self) -> bool {
        !(self.is_from_toolchain
            || self.is_weak
            || self.name.contains('.')
            || toolchain::is_rust(self.name))
    }
}

/// What one function does.
#[derive(Default)]
pub(super) struct Body<'data> {
    pub counters: usize,
    pub comparisons: usize,
    /// A weighted count of the comparisons that look at data; see `note_call`.
    pub decisions: usize,
    pub runs_other_code: bool,
    pub callees: Vec<u64>,
    pub imports: Vec<&'data str>,
}

/// A module's machine code, with the tables that give names to its addresses.
pub(super) struct Code<'data> {
    pub functions: HashMap<u64, Symbol<'data>>,
    pub by_name: HashMap<&'data str, u64>,
    /// The symbol that the loader puts in each slot of the global offset table.
    pub slots: HashMap<u64, &'data str>,
    counters: Vec<Range<u64>>,
    /// The sections of code, by their addresses.
    sections: BTreeMap<u64, &'data [u8]>,
}

impl<'data> Code<'data> {
    pub fn new(elf: &ElfFile64<'data, Endianness>) -> Self {
        let mut functions: HashMap<u64, Symbol> = HashMap::new();
        let mut by_name = HashMap::new();
        for found in elf.symbols().chain(elf.dynamic_symbols()) {
            let Ok(name) = found.name() else { continue };
            // mold gives names to the stubs of the procedure linkage table.
            if found.kind() != SymbolKind::Text || found.is_undefined() || name.contains("$plt") {
                continue;
            }
            let symbol = Symbol {
                name,
                address: found.address(),
                size: found.size(),
                is_global: found.is_global(),
                is_weak: found.is_weak(),
                is_from_toolchain: toolchain::is_toolchain_function(name),
            };
            // Any toolchain alias counts: a sanitizer's `malloc` is also `__interceptor_malloc`.
            functions
                .entry(symbol.address)
                .or_insert(symbol)
                .is_from_toolchain |= symbol.is_from_toolchain;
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

    pub fn bytes_at(&self, address: u64, size: u64) -> &'data [u8] {
        let Some((start, bytes)) = self.sections.range(..=address).next_back() else {
            return &[];
        };
        let rest = bytes.get((address - start) as usize..).unwrap_or_default();
        &rest[..rest.len().min(size as usize)]
    }

    /// The symbol to which the stub of the procedure linkage table at `address` jumps.
    pub fn stub_target(&self, address: u64) -> Option<&'data str> {
        match address_uses(self.bytes_at(address, LONGEST_STUB), address).next()? {
            AddressUse::IndirectJump(slot) => self.slots.get(&slot).copied(),
            _ => None,
        }
    }

    pub fn read_body(&self, symbol: &Symbol) -> Body<'data> {
        let inside = symbol.address..symbol.address.saturating_add(symbol.size);
        let mut body = Body::default();
        for used in address_uses(self.bytes_at(symbol.address, symbol.size), symbol.address) {
            match used {
                AddressUse::Call(target) | AddressUse::Jump(target)
                    if !inside.contains(&target) =>
                {
                    let name = self.functions.get(&target).map(|callee| callee.name);
                    let name = name.or_else(|| self.stub_target(target));
                    self.note_call(name, Some(target), &mut body);
                }
                AddressUse::IndirectCall(slot) | AddressUse::IndirectJump(slot) => {
                    self.note_call(self.slots.get(&slot).copied(), None, &mut body);
                }
                AddressUse::Address(target) | AddressUse::Memory(target)
                    if self.counters.iter().any(|range| range.contains(&target)) =>
                {
                    body.counters += 1;
                }
                // A function whose address is taken will be called through it.
                AddressUse::Address(target) if self.functions.contains_key(&target) => {
                    body.callees.push(target);
                }
                _ => {}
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
            // Comparing single bytes is the surest sign of a parser, so it counts twice.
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

/// Whether the function loads a library or starts a program, or is a sanitizer's interceptor for one.
pub(super) fn is_loader(function: &str) -> bool {
    const LOADERS: [&str; 6] = ["dlopen", "execv", "execl", "system", "popen", "posix_spawn"];
    let name = function
        .rsplit_once("interceptor_")
        .map_or(function, |(_, name)| name.trim_start_matches("trampoline_"));
    LOADERS.iter().any(|loader| {
        name.strip_prefix(loader)
            .is_some_and(|rest| rest.len() <= 2)
    })
}
