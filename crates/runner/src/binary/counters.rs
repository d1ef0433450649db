//! Finds the instruction that increments each edge counter of a module.

use object::read::elf::ElfFile64;
use object::{Endianness, Object, ObjectSection, SectionKind};

use super::instructions::memory_operands;

/// For each counter in order, the address of an x86-64 instruction that refers to it, if there is one.
pub(crate) fn counting_instructions(module: &[u8]) -> Vec<Option<u64>> {
    let Ok(elf) = ElfFile64::<Endianness>::parse(module) else {
        return Vec::new();
    };
    let Some(counters) = elf.section_by_name("__sancov_cntrs") else {
        return Vec::new();
    };
    let count = (counters.size() as usize).min(crate::protocol::MAX_EDGES);
    let mut instructions = vec![None; count];
    if elf.architecture() != object::Architecture::X86_64 {
        return instructions;
    }
    for section in elf.sections() {
        let (SectionKind::Text, Ok(code)) = (section.kind(), section.data()) else {
            continue;
        };
        for (instruction, operand) in memory_operands(code, section.address()) {
            let index = operand.wrapping_sub(counters.address()) as usize;
            if let Some(slot) = instructions.get_mut(index) {
                slot.get_or_insert(instruction);
            }
        }
    }
    instructions
}
