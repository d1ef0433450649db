//! Reads from a module's DWARF where each source line's code begins.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::ops::Range;
use std::path::{Path, PathBuf};

use anyhow::Result;
use cgfuzz_runner::debug_info::{DebugInfo, Reader, SourceUnit, path_of, with_elf};
use gimli::{AttributeValue, DebuggingInformationEntry, UnitOffset, UnitRef};
use object::{Object, ObjectSection, SectionKind};

use super::report::{CoverageReport, Place, SourceFunction};

#[derive(Default)]
pub struct ModuleLines {
    /// The lines that are reached when each address is executed.
    pub statements: BTreeMap<u64, Vec<Place>>,
    /// The same for the sources that were skipped. The report has their files, and none of their lines.
    pub skipped: BTreeMap<u64, Vec<Place>>,
    /// Says what could not be read.
    pub defect: Option<String>,
    /// The start and the end of each stretch of code that has lines, whether or not they are wanted.
    described: BTreeMap<u64, u64>,
}

impl ModuleLines {
    pub fn has_any(&self) -> bool {
        !self.described.is_empty()
    }

    pub fn describes(&self, address: u64) -> bool {
        let before = self.described.range(..=address).next_back();
        before.is_some_and(|(_, &end)| address < end)
    }
}

/// Adds the module's lines and functions to the report, from the files that are `wanted`. `skips` is asked
/// about each source that the compiler was given.
pub fn read(
    module: &Path,
    wanted: &dyn Fn(&Path) -> bool,
    skips: &dyn Fn(&Path) -> bool,
    report: &mut CoverageReport,
) -> ModuleLines {
    let Some(debug) = DebugInfo::of(module) else {
        return ModuleLines::default();
    };
    let code = with_elf(module, |elf| {
        let code = elf
            .sections()
            .filter(|section| section.kind() == SectionKind::Text);
        let ranges =
            code.map(|section| section.address()..section.address().saturating_add(section.size()));
        Some(ranges.collect())
    });
    let mut reader = LineReader {
        code: code.unwrap_or_default(),
        wanted,
        report,
        files: HashMap::new(),
        is_unwanted: false,
        is_skipping: false,
        found: ModuleLines::default(),
    };
    for unit in debug.units() {
        // The headers that a compiler's own library includes may have any path, so its units go as a whole.
        let source = unit.source();
        reader.is_unwanted = source.as_deref().is_some_and(|source| !wanted(source));
        reader.is_skipping = source.as_deref().is_some_and(skips);
        if let Err(cause) = reader.read_unit(&unit) {
            reader.found.defect = Some(format!(
                "part of its debug information is damaged ({cause}); build it again"
            ));
        }
    }
    if let Some(file) = debug.missing_file() {
        let defect = format!(
            "its functions and inlined calls, since {} is missing",
            file.display()
        );
        reader.found.defect.get_or_insert(defect);
    }
    reader.found
}

struct LineReader<'a> {
    code: Vec<Range<u64>>,
    wanted: &'a dyn Fn(&Path) -> bool,
    report: &'a mut CoverageReport,
    /// The report's index for each file number of the current unit; `None` if it is not wanted.
    files: HashMap<u64, Option<usize>>,
    /// None of the current unit's lines is wanted.
    is_unwanted: bool,
    /// Something else measures the current unit's lines.
    is_skipping: bool,
    found: ModuleLines,
}

impl LineReader<'_> {
    fn read_unit(&mut self, unit: &SourceUnit) -> Result<()> {
        self.files.clear();
        let rows = self.read_rows(unit.lines())?;
        if rows.is_empty() || self.is_skipping {
            return Ok(());
        }
        self.read_functions(unit, &rows)
    }

    /// The linker leaves the functions that it dropped in the debug information, at address zero.
    fn is_code(&self, address: u64) -> bool {
        self.code.iter().any(|section| section.contains(&address))
    }

    fn place(&mut self, unit: UnitRef<Reader>, file: u64, line: u64) -> Option<Place> {
        let file = *self.files.entry(file).or_insert_with(|| {
            file_path(unit, file)
                .filter(|path| !self.is_unwanted && (self.wanted)(path))
                .map(|path| self.report.add_file(&path))
        });
        Some((file?, u32::try_from(line).ok().filter(|&line| line > 0)?))
    }

    fn add(&mut self, address: u64, place: Place) {
        let statements = if self.is_skipping {
            &mut self.found.skipped
        } else {
            self.report.add_line(place);
            &mut self.found.statements
        };
        statements.entry(address).or_default().push(place);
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
                if self.is_code(first) {
                    self.found.described.insert(first, row.address());
                }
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
    fn read_functions(&mut self, source: &SourceUnit, rows: &[(u64, Place)]) -> Result<()> {
        let unit = source.entries();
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
                if let Some(call) = self.attributed(
                    source.lines(),
                    entry,
                    gimli::DW_AT_call_file,
                    gimli::DW_AT_call_line,
                ) {
                    self.add(range.begin, call);
                }
                let [from, to] =
                    [range.begin, range.end].map(|end| rows.partition_point(|row| row.0 < end));
                owners[from..to].fill(Some(functions.len()));
            }
            if has_code {
                functions.push(self.declaration(source, entry.offset()));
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
        source: &SourceUnit,
        offset: UnitOffset,
    ) -> (Option<Place>, SourceFunction) {
        let unit = source.entries();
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
            .map(|symbol| String::from_utf8_lossy(&symbol).into_owned())
            .unwrap_or_default();
        let function = SourceFunction {
            symbol,
            lines: BTreeSet::new(),
        };
        (
            start.and_then(|(file, line)| self.place(source.lines(), file, line)),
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
        unit.comp_dir.clone(),
        folder.and_then(|folder| unit.attr_string(folder).ok()),
    ];
    let parts = parts
        .into_iter()
        .flatten()
        .chain([unit.attr_string(file.path_name()).ok()?]);
    let path: PathBuf = parts.map(|part| path_of(&part)).collect();
    Some(cgfuzz_runner::gcov::normalize(&path))
}
