//! Finds the instruction that increments each edge counter of a module.

use std::collections::HashMap;

use object::read::elf::ElfFile64;
use object::{Architecture, Endianness, Object, ObjectSection, SectionKind};

use super::functions::function_bounds;
use super::instructions::{Step, steps};
use crate::protocol::MAX_EDGES;

#[derive(Debug, Clone, Copy)]
pub struct Counting {
    pub instruction: u64,
    /// The conditional jump that leads straight to it. A block that clang has added only to count an edge has
    /// no source line, and that jump does.
    pub branch: Option<u64>,
    /// It counts how often the sides of a comparison are equal, as `counters.s` has gcc's code do.
    pub counts_equality: bool,
}

/// For each counter in order, the x86-64 instruction that refers to it, if there is one.
pub(crate) fn counting_instructions(module: &[u8]) -> Vec<Option<Counting>> {
    let Ok(elf) = ElfFile64::<Endianness>::parse(module) else {
        return Vec::new();
    };
    let Some(counters) = elf.section_by_name("__sancov_cntrs") else {
        return Vec::new();
    };
    let mut found = vec![None; (counters.size() as usize).min(MAX_EDGES)];
    if elf.architecture() != Architecture::X86_64 {
        return found;
    }
    // clang puts data before a function for UBSan, so decoding starts anew at each function.
    let functions = function_bounds(&elf);
    let mut pieces = Vec::new();
    for section in elf
        .sections()
        .filter(|section| section.kind() == SectionKind::Text)
    {
        let (mut code, start) = (section.data().unwrap_or_default(), section.address());
        for function in functions.iter().rev() {
            let offset = function.start.wrapping_sub(start) as usize;
            if let Some((before, piece)) = code.split_at_checked(offset) {
                pieces.push((function.start, piece));
                code = before;
            }
        }
        pieces.push((start, code));
    }
    pieces.sort_by_key(|(start, _)| *start);
    let all_steps = || pieces.iter().flat_map(|(start, code)| steps(code, *start));
    let mut counter_at = HashMap::new();
    for (instruction, step) in all_steps() {
        let Step::Access {
            address,
            adds_register,
        } = step
        else {
            continue;
        };
        let index = address.wrapping_sub(counters.address()) as usize;
        if let Some(slot @ None) = found.get_mut(index) {
            *slot = Some(Counting {
                instruction,
                branch: None,
                counts_equality: adds_register,
            });
            counter_at.insert(instruction, index);
        }
    }
    for (jump, step) in all_steps() {
        let Step::Branch(destinations) = step else {
            continue;
        };
        for &index in destinations
            .iter()
            .filter_map(|address| counter_at.get(address))
        {
            if let Some(counting) = &mut found[index] {
                counting.branch.get_or_insert(jump);
            }
        }
    }
    found
}
