//! The symbols and debug information of one executable or shared library.

use std::fmt::Write;
use std::fs::File;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use gimli::{AttributeValue, EndianArcSlice, RunTimeEndian, UnitOffset, UnitRef};
use object::{Object, ObjectSection, ObjectSymbol, ReadCache, SymbolKind};

use super::names::demangle;
use crate::report::Frame;

type Reader = EndianArcSlice<RunTimeEndian>;
type Elf<'a> = object::File<'a, &'a ReadCache<File>>;

const DEBUG_ROOT: &str = "/usr/lib/debug";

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
    lines: Option<addr2line::Context<Reader>>,
}

/// Runs `read` on an ELF file. Anything but a regular file is refused, since a pipe would block.
fn with_elf<T>(path: &Path, read: impl FnOnce(&Elf) -> Option<T>) -> Option<T> {
    let cache = ReadCache::new(File::open(Some(path).filter(|path| path.is_file())?).ok()?);
    read(&Elf::parse(&cache).ok()?)
}

impl Module {
    pub fn load(path: &Path, wants_lines: bool) -> Option<Self> {
        with_elf(path, |elf| {
            let mut module = Self::from_elf(elf, path, wants_lines);
            if elf.section_by_name(".debug_info").is_none()
                && let Some(separate) = debug_files(elf, path).iter().find_map(|candidate| {
                    with_elf(candidate, |debug| {
                        let matches = debug.build_id().ok() == elf.build_id().ok()
                            && debug.section_by_name(".debug_info").is_some();
                        matches.then(|| Self::from_elf(debug, candidate, wants_lines))
                    })
                })
            {
                module.lines = separate.lines;
                if separate.has_symbols {
                    module.has_symbols = true;
                    module.symbols = separate.symbols;
                }
            }
            Some(module)
        })
    }

    fn from_elf(elf: &Elf, path: &Path, wants_lines: bool) -> Self {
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
        let lines = if wants_lines {
            load_lines(elf, path)
        } else {
            None
        };
        Self {
            build_id,
            has_symbols: elf.symbol_table().is_some(),
            symbols,
            lines,
        }
    }

    pub fn has_lines(&self) -> bool {
        self.lines.is_some()
    }

    /// The frames at an address: inlined functions first, then the one that holds them.
    pub fn frames_at(&self, address: u64) -> Vec<Frame> {
        let from_source = || source_frames(self.lines.as_ref()?, address);
        let mut frames = from_source().unwrap_or_default();
        if frames.is_empty() {
            frames.push(Frame::default());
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

/// Where gdb would look for a separate debug file.
fn debug_files(elf: &Elf, path: &Path) -> Vec<PathBuf> {
    let mut candidates = Vec::new();
    if let Ok(Some([first, rest @ ..])) = elf.build_id() {
        let rest = rest.iter().fold(String::new(), |mut hex, byte| {
            let _ = write!(hex, "{byte:02x}");
            hex
        });
        candidates.push(format!("{DEBUG_ROOT}/.build-id/{first:02x}/{rest}.debug").into());
    }
    if let (Ok(Some((name, _))), Some(folder)) = (elf.gnu_debuglink(), path.parent()) {
        let name = &*String::from_utf8_lossy(name);
        let mirrored = Path::new(DEBUG_ROOT).join(folder.strip_prefix("/").unwrap_or(folder));
        candidates.extend([
            folder.join(name),
            folder.join(".debug").join(name),
            mirrored.join(name),
        ]);
    }
    candidates.push(path.with_added_extension("debug"));
    candidates
}

fn load_dwarf(elf: &Elf) -> Option<gimli::Dwarf<Reader>> {
    elf.section_by_name(".debug_info")?;
    let endian = if elf.is_little_endian() {
        RunTimeEndian::Little
    } else {
        RunTimeEndian::Big
    };
    gimli::Dwarf::load(|id| {
        // The locations of variables are often most of the debug information, and are of no use here.
        let section = elf
            .section_by_name(id.name())
            .filter(|_| !id.name().starts_with(".debug_loc"));
        let data = section
            .map(|section| section.uncompressed_data())
            .transpose()?
            .unwrap_or_default();
        Ok::<_, object::Error>(Reader::new(Arc::from(&*data), endian))
    })
    .ok()
}

fn load_lines(elf: &Elf, path: &Path) -> Option<addr2line::Context<Reader>> {
    let mut dwarf = load_dwarf(elf)?;
    // Distributions move what several debug files have in common into a supplementary file.
    if let (Ok(Some((name, _))), Some(folder)) = (elf.gnu_debugaltlink(), path.parent())
        && let Some(common) = with_elf(&folder.join(&*String::from_utf8_lossy(name)), load_dwarf)
    {
        dwarf.set_sup(common);
    }
    addr2line::Context::from_dwarf(dwarf).ok()
}

fn source_frames(lines: &addr2line::Context<Reader>, address: u64) -> Option<Vec<Frame>> {
    let unit = lines.find_dwarf_and_unit(address).skip_all_loads();
    let mut found = lines.find_frames(address).skip_all_loads().ok()?;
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
