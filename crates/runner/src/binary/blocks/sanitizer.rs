//! Finds the functions of a sanitizer that is linked in statically. It blocks signals by system calls, so a breakpoint
//! in it could end the process.

use std::collections::HashSet;
use std::ops::Range;

use iced_x86::OpKind;
use object::read::elf::ElfFile64;
use object::{Endianness, Object, ObjectSymbol, SymbolKind};

use crate::binary::functions::function_around;
use crate::binary::program::Program;
use crate::binary::toolchain;

/// Where each of them starts. After `strip`, only the exported ones have names. But the linker keeps an archive's
/// code together, and the sanitizer calls the program only through pointers.
pub(super) fn functions_of(
    elf: &ElfFile64<Endianness>,
    program: &Program,
    functions: &[Range<u64>],
) -> HashSet<u64> {
    let exported = elf
        .dynamic_symbols()
        .filter(|symbol| symbol.kind() == SymbolKind::Text && symbol.is_definition())
        .filter(|symbol| symbol.name().is_ok_and(toolchain::is_sanitizer_interface));
    let addresses: Vec<_> = exported.map(|symbol| symbol.address()).collect();
    let (Some(&first), Some(&last)) = (addresses.iter().min(), addresses.iter().max()) else {
        return HashSet::new();
    };
    let is_its_own = |function: &&Range<u64>| {
        (first..=last).contains(&function.start) || program.is_opaque(function.start)
    };
    let mut pending: Vec<_> = functions.iter().filter(is_its_own).collect();
    let mut found: HashSet<_> = pending.iter().map(|function| function.start).collect();
    while let Some(function) = pending.pop() {
        let code = program.decode(function.clone());
        let direct = code
            .iter()
            .filter(|one| one.op0_kind() == OpKind::NearBranch64);
        let callees = direct.filter_map(|one| function_around(functions, one.near_branch64()));
        pending.extend(callees.filter(|callee| found.insert(callee.start)));
    }
    found
}
