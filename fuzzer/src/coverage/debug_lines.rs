//! Reads from a module's DWARF where each source line's code begins.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use anyhow::Result;
use cgfuzz_triage::analysis::is_engine_file;
use gimli::{
    AttributeValue, DebuggingInformationEntry, EndianSlice, NativeEndian, UnitOffset, UnitRef,
};
use object::{Object, ObjectSection, SectionKind};

use super::report::{CoverageReport, Place, SourceFunction};

type Reader<'data> = EndianSlice<'data, NativeEndian>;

/// The lines that are reached when each address is executed.
pub type Statements = BTreeMap<u64, Vec<Place>>;

/// Adds the module's lines and functions to the report, from the files that are `wanted`.
pub fn read(
    module: &Path,
    wanted: &dyn Fn(&Path) -> bool,
    report: &mut CoverageReport,
) -> Result<Statements> {
    let bytes = std::fs::read(module)?;
    let Ok(elf) = object::File::parse(&*bytes) else {
        return Ok(Statements::new());
    };
    let sections = gimli::DwarfSections::load(|id| {
        elf.section_by_name(id.name())
            .map(|found| found.uncompressed_data())
            .transpose()
            .map(Option::unwrap_or_default)
    })?;
    let dwarf = sections.borrow(|section| Reader::new(section, NativeEndian));
    let code = elf
        .sections()
        .filter(|section| section.kind() == SectionKind::Text);
    let code =
        code.map(|section| section.address()..section.address().saturating_add(section.size()));
    let mut lines = LineReader {
        code: code.collect(),
        wanted,
        report,
        files: HashMap::new(),
        statements: Statements::new(),
    };
    let mut headers = dwarf.units();
    while let Some(header) = headers.next()? {
        let unit = dwarf.unit(header)?;
        if unit
            .name
            .is_some_and(|name| is_engine_file(&name.to_string_lossy()))
        {
            continue;
        }
        lines.files.clear();
        let rows = lines.read_rows(unit.unit_ref(&dwarf))?;
        if !rows.is_empty() {
            lines.read_functions(unit.unit_ref(&dwarf), &rows)?;
        }
    }
    Ok(lines.statements)
}

struct LineReader<'a> {
    code: Vec<std::ops::Range<u64>>,
    wanted: &'a dyn Fn(&Path) -> bool,
    report: &'a mut CoverageReport,
    /// The report's index for each file number of the current unit; `None` if it is not wanted.
    files: HashMap<u64, Option<usize>>,
    statements: Statements,
}

impl LineReader<'_> {
    /// The linker leaves the functions that it dropped in the debug information, at address zero.
    fn is_code(&self, address: u64) -> bool {
        self.code.iter().any(|section| section.contains(&address))
    }

    fn place(&mut self, unit: UnitRef<Reader>, file: u64, line: u64) -> Option<Place> {
        let file = *self.files.entry(file).or_insert_with(|| {
            file_path(unit, file)
                .filter(|path| (self.wanted)(path))
                .map(|path| self.report.add_file(&path))
        });
        Some((file?, u32::try_from(line).ok().filter(|&line| line > 0)?))
    }

    fn add(&mut self, address: u64, place: Place) {
        self.report.add_line(place);
        self.statements.entry(address).or_default().push(place);
    }

    /// Returns the unit's statements, by address.
    fn read_rows(&mut self, unit: UnitRef<Reader>) -> Result<Vec<(u64, Place)>> {
        let Some(program) = unit.line_program.clone() else {
            return Ok(Vec::new());
        };
        let mut rows = program.rows();
        let mut found = Vec::new();
        let mut sequence = Vec::new();
        let mut start = None;
        while let Some((_, row)) = rows.next_row()? {
            let first = *start.get_or_insert(row.address());
            if row.end_sequence() {
                found.extend(
                    sequence
                        .drain(..)
                        .filter(|&(address, _)| address < row.address()),
                );
                start = None;
            } else if row.is_stmt() && self.is_code(first) && self.is_code(row.address()) {
                let place = self.place(unit, row.file_index(), row.line().map_or(0, u64::from));
                sequence.extend(place.map(|place| (row.address(), place)));
            }
        }
        found.sort_unstable();
        found
            .iter()
            .for_each(|&(address, place)| self.add(address, place));
        Ok(found)
    }

    /// Assigns each statement to the innermost function around it. An inlined call has no code of its own, so
    /// the line of the call counts as reached when the inlined code begins.
    fn read_functions(&mut self, unit: UnitRef<Reader>, rows: &[(u64, Place)]) -> Result<()> {
        let mut functions: Vec<(Option<Place>, SourceFunction)> = Vec::new();
        let mut owners: Vec<Option<usize>> = vec![None; rows.len()];
        let mut entries = unit.entries();
        while let Some(entry) = entries.next_dfs()? {
            if !matches!(
                entry.tag(),
                gimli::DW_TAG_subprogram | gimli::DW_TAG_inlined_subroutine
            ) {
                continue;
            }
            let mut ranges = unit.die_ranges(entry)?;
            let mut has_code = false;
            while let Some(range) = ranges.next()? {
                if range.begin >= range.end || !self.is_code(range.begin) {
                    continue;
                }
                has_code = true;
                if let Some(call) =
                    self.attributed(unit, entry, gimli::DW_AT_call_file, gimli::DW_AT_call_line)
                {
                    self.add(range.begin, call);
                }
                let [from, to] =
                    [range.begin, range.end].map(|end| rows.partition_point(|row| row.0 < end));
                owners[from..to].fill(Some(functions.len()));
            }
            if has_code {
                functions.push(self.declaration(unit, entry.offset()));
            }
        }
        for (&(_, (file, line)), owner) in rows.iter().zip(owners) {
            if let Some((Some(start), function)) = owner.map(|owner| &mut functions[owner]) {
                function
                    .lines
                    .extend((file == start.0 && line >= start.1).then_some(line));
            }
        }
        for (start, function) in functions {
            if let Some(start) = start {
                self.report.add_function(start, function);
            }
        }
        Ok(())
    }

    /// The source line that a DWARF entry gives in its attributes `file` and `line`.
    fn attributed(
        &mut self,
        unit: UnitRef<Reader>,
        entry: &DebuggingInformationEntry<Reader>,
        file: gimli::DwAt,
        line: gimli::DwAt,
    ) -> Option<Place> {
        self.place(unit, number(entry, file)?, number(entry, line)?)
    }

    /// A function's first line and name. An inlined copy has them from its original, and that may
    /// have them from its declaration.
    fn declaration(
        &mut self,
        unit: UnitRef<Reader>,
        offset: UnitOffset,
    ) -> (Option<Place>, SourceFunction) {
        let chain: Vec<_> = std::iter::successors(unit.entry(offset).ok(), |entry| {
            match entry
                .attr_value(gimli::DW_AT_abstract_origin)
                .or(entry.attr_value(gimli::DW_AT_specification))
            {
                Some(AttributeValue::UnitRef(next)) => unit.entry(next).ok(),
                _ => None,
            }
        })
        .take(4)
        .collect();
        let text = |name| {
            chain
                .iter()
                .find_map(|entry| unit.attr_string(entry.attr_value(name)?).ok())
        };
        let symbol = text(gimli::DW_AT_linkage_name).or_else(|| text(gimli::DW_AT_name));
        let first = |name| chain.iter().find_map(|entry| number(entry, name));
        let start = first(gimli::DW_AT_decl_file)
            .zip(first(gimli::DW_AT_decl_line))
            .filter(|_| symbol.is_some());
        let symbol = symbol
            .map(|symbol| symbol.to_string_lossy().into_owned())
            .unwrap_or_default();
        let function = SourceFunction {
            symbol,
            lines: BTreeSet::new(),
        };
        (
            start.and_then(|(file, line)| self.place(unit, file, line)),
            function,
        )
    }
}

fn number(entry: &DebuggingInformationEntry<Reader>, name: gimli::DwAt) -> Option<u64> {
    match entry.attr_value(name)? {
        AttributeValue::FileIndex(index) => Some(index),
        other => other.udata_value(),
    }
}

fn file_path(unit: UnitRef<Reader>, index: u64) -> Option<PathBuf> {
    let header = unit.line_program.as_ref()?.header();
    let file = header.file(index)?;
    // Directory index zero means the compilation directory, which `comp_dir` supplies below.
    let folder = file
        .directory(header)
        .filter(|_| file.directory_index() != 0);
    let parts = [
        unit.comp_dir,
        folder.and_then(|folder| unit.attr_string(folder).ok()),
    ];
    let parts = parts
        .into_iter()
        .flatten()
        .chain([unit.attr_string(file.path_name()).ok()?]);
    let path: PathBuf = parts
        .map(|part| std::ffi::OsStr::from_bytes(part.slice()))
        .collect();
    Some(cgfuzz_runner::gcov::normalize(&path))
}
