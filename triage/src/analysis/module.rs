//! The symbols and debug information of one executable or shared library.

use std::ops::Range;
use std::path::Path;

use cgfuzz_runner::debug_info::{DebugInfo, ElfFile, Reader, debug_file, with_elf};
use cgfuzz_runner::functions::{function_around, function_bounds};
use cgfuzz_runner::is_sanitizer_interface;
use gimli::{AttributeValue, UnitOffset, UnitRef};
use object::{Object, ObjectSymbol, SymbolKind};

use super::names::demangle;
use crate::report::{Frame, StrippedFunction};

struct Symbol {
    start: u64,
    end: u64,
    name: String,
}

/// Everything is copied out of the files, so rebuilding the target cannot disturb it.
pub(super) struct Module {
    pub build_id: Option<u64>,
    /// Whether there is a full symbol table, and not only the exported names.
    pub has_symbols: bool,
    symbols: Vec<Symbol>,
    lines: Option<Lines>,
    /// The addresses of each function, if it has neither symbols nor lines.
    stripped_functions: Vec<Range<u64>>,
    has_sanitizer: bool,
}

struct Lines {
    debug: DebugInfo,
    index: addr2line::Context<Reader>,
}

impl Module {
    pub fn load(path: &Path, wants_lines: bool) -> Option<Self> {
        let mut module = with_elf(path, |elf| Some(Self::from_elf(elf)))?;
        if let Some(file) = debug_file(path).filter(|file| file != path)
            && let Some(separate) = with_elf(&file, |elf| Some(Self::from_elf(elf)))
            && separate.has_symbols
        {
            module.has_symbols = true;
            module.symbols = separate.symbols;
        }
        if wants_lines && let Some(debug) = DebugInfo::of(path) {
            module.lines = debug.index().map(|index| Lines { debug, index });
        }
        if wants_lines && !module.has_symbols && module.lines.is_none() {
            let bounds = with_elf(path, |elf| Some(function_bounds(elf)));
            module.stripped_functions = bounds.unwrap_or_default();
        }
        Some(module)
    }

    fn from_elf(elf: &ElfFile) -> Self {
        let mut symbols: Vec<Symbol> = elf
            .symbols()
            .chain(elf.dynamic_symbols())
            .filter(|symbol| symbol.kind() == SymbolKind::Text && symbol.size() > 0)
            .filter_map(|symbol| {
                let start = symbol.address();
                let name = symbol.name().ok()?.to_owned();
                Some(Symbol {
                    start,
                    end: start.saturating_add(symbol.size()),
                    name,
                })
            })
            .collect();
        // Of an address's names, keep an interceptor's, which marks sanitizer code, or else the shortest.
        symbols.sort_by_cached_key(|symbol| {
            let is_interceptor = symbol.name.starts_with("__interceptor_");
            (symbol.start, !is_interceptor, symbol.name.len())
        });
        symbols.dedup_by_key(|symbol| symbol.start);
        let whole_id = elf.build_id().ok().flatten();
        let build_id = whole_id.and_then(|id| Some(u64::from_be_bytes(*id.first_chunk()?)));
        Self {
            build_id,
            has_symbols: elf.symbol_table().is_some(),
            has_sanitizer: symbols.iter().any(|one| is_sanitizer_interface(&one.name)),
            symbols,
            lines: None,
            stripped_functions: Vec::new(),
        }
    }

    pub fn has_lines(&self) -> bool {
        self.lines.is_some()
    }

    /// A file of split DWARF that a lookup has needed and not found.
    pub fn missing_file(&self) -> Option<&Path> {
        self.lines.as_ref()?.debug.missing_file()
    }

    /// The frames at an address: inlined functions first, then the one that holds them.
    pub fn frames_at(&self, address: u64) -> Vec<Frame> {
        let from_source = || source_frames(self.lines.as_ref()?, address);
        let mut frames = from_source().unwrap_or_default();
        if frames.is_empty() {
            let function = function_around(&self.stripped_functions, address);
            frames.push(Frame {
                stripped: function.map(|function| StrippedFunction {
                    start: function.start,
                    size: function.end - function.start,
                    may_be_sanitizers: self.has_sanitizer,
                }),
                ..Frame::default()
            });
        }
        let before = &self.symbols[..self
            .symbols
            .partition_point(|symbol| symbol.start <= address)];
        if let (Some(outer), Some(symbol)) = (
            frames.last_mut(),
            before.last().filter(|symbol| address < symbol.end),
        ) {
            outer
                .function
                .get_or_insert_with(|| demangle(&symbol.name).into_owned());
            // `-gline-tables-only` does not say where functions start, but their first instruction does.
            outer.function_line = outer.function_line.or_else(|| {
                source_frames(self.lines.as_ref()?, symbol.start)?
                    .pop()
                    .filter(|first| first.file == outer.file)?
                    .line
            });
        }
        frames
    }
}

fn source_frames(Lines { debug, index }: &Lines, address: u64) -> Option<Vec<Frame>> {
    let unit = debug.finish(index.find_dwarf_and_unit(address));
    let mut found = debug.finish(index.find_frames(address)).ok()?;
    let mut frames = Vec::new();
    while let Ok(Some(frame)) = found.next() {
        let name = frame
            .function
            .as_ref()
            .and_then(|function| function.raw_name().ok());
        let place = frame.location.as_ref();
        let line = place.and_then(|place| place.line).filter(|&line| line > 0);
        frames.push(Frame {
            function: name.map(|name| demangle(&name).into_owned()),
            file: place.and_then(|place| place.file).map(str::to_owned),
            line,
            column: place
                .and_then(|place| place.column)
                .filter(|&column| column > 0 && line.is_some()),
            function_line: unit
                .zip(frame.dw_die_offset)
                .and_then(|(unit, entry)| first_line(unit, entry)),
            ..Frame::default()
        });
    }
    Some(frames)
}

/// The line of a function's definition. An inlined copy refers to the original for it.
fn first_line(unit: UnitRef<Reader>, mut offset: UnitOffset) -> Option<u32> {
    for _ in 0..4 {
        let entry = unit.entry(offset).ok()?;
        if let Some(line) = entry.attr_value(gimli::DW_AT_decl_line) {
            return line.udata_value()?.try_into().ok();
        }
        let origin = entry
            .attr_value(gimli::DW_AT_abstract_origin)
            .or_else(|| entry.attr_value(gimli::DW_AT_specification));
        let Some(AttributeValue::UnitRef(next)) = origin else {
            return None;
        };
        offset = next;
    }
    None
}
