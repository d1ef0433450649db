//! Where a module's functions start and end. The tables for unwinding tell that, and `strip` leaves them.

use std::ops::Range;

use gimli::{BaseAddresses, CieOrFde, EhFrame, LittleEndian, UnwindSection};
use object::{Object, ObjectSection, ObjectSymbol, SectionKind, SymbolKind};

/// The addresses of the module's sections of code, without the stubs that lead to other modules.
pub(crate) fn code_sections<'data>(elf: &impl Object<'data>) -> Vec<Range<u64>> {
    let sections = elf.sections().filter(|section| {
        section.kind() == SectionKind::Text
            && !section.name().is_ok_and(|name| name.contains("plt"))
    });
    sections
        .map(|section| span(section.address(), section.size()))
        .collect()
}

fn span(start: u64, size: u64) -> Range<u64> {
    start..start.saturating_add(size)
}

/// The addresses of each function that has an entry in `.eh_frame` or a symbol. They ascend, and do not overlap.
pub fn function_bounds<'data>(elf: &impl Object<'data>) -> Vec<Range<u64>> {
    let symbols = elf.symbols().chain(elf.dynamic_symbols());
    let named = symbols
        .filter(|symbol| symbol.kind() == SymbolKind::Text && symbol.is_definition())
        .map(|symbol| span(symbol.address(), symbol.size()));
    let sections = code_sections(elf);
    let is_code = |function: &Range<u64>| {
        let holds = |code: &Range<u64>| code.start <= function.start && function.end <= code.end;
        !function.is_empty() && sections.iter().any(holds)
    };
    let all = unwound_ranges(elf).into_iter().chain(named);
    let mut functions: Vec<_> = all.filter(is_code).collect();
    functions.sort_by_key(|function| function.start);
    functions.dedup_by(|later, earlier| later.start < earlier.end);
    functions
}

/// The one of `function_bounds` that holds the address.
pub fn function_around(functions: &[Range<u64>], address: u64) -> Option<&Range<u64>> {
    let after = functions.partition_point(|function| function.start <= address);
    functions[..after]
        .last()
        .filter(|function| address < function.end)
}

/// A damaged table gives the entries before the damage.
fn unwound_ranges<'data>(elf: &impl Object<'data>) -> Vec<Range<u64>> {
    let Some(section) = elf.section_by_name(".eh_frame") else {
        return Vec::new();
    };
    let table = EhFrame::new(section.data().unwrap_or_default(), LittleEndian);
    let bases = BaseAddresses::default().set_eh_frame(section.address());
    let mut entries = table.entries(&bases);
    let mut ranges = Vec::new();
    while let Ok(Some(entry)) = entries.next() {
        // The entry for a signal's trampoline starts a byte before its code.
        if let CieOrFde::Fde(partial) = entry
            && let Ok(entry) = partial.parse(EhFrame::cie_from_offset)
            && !entry.is_signal_trampoline()
        {
            ranges.push(span(entry.initial_address(), entry.len()));
        }
    }
    ranges
}
