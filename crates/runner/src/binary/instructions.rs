//! Decodes machine code to find the addresses that its instructions refer to.

use iced_x86::{Code, Decoder, DecoderOptions, MemorySize, OpKind};

/// An address that one instruction uses, and what for.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum AddressUse {
    Call(u64),
    Jump(u64),
    /// A call through the pointer that is stored at this address.
    IndirectCall(u64),
    /// A jump through the pointer that is stored at this address.
    IndirectJump(u64),
    /// The address is loaded into a register.
    Address(u64),
    /// The memory at this address is read or written.
    Memory(u64),
}

/// The addresses used by x86-64 `code` that is loaded at `start`. Short and conditional jumps are left
/// out, since they seldom leave their function.
pub(super) fn address_uses(code: &[u8], start: u64) -> impl Iterator<Item = AddressUse> + '_ {
    let decoder = Decoder::with_ip(64, code, start, DecoderOptions::NONE);
    decoder.into_iter().filter_map(|instruction| {
        let operand = instruction
            .is_ip_rel_memory_operand()
            .then(|| instruction.ip_rel_memory_address());
        match instruction.code() {
            Code::INVALID => None,
            Code::Call_rel32_64 => Some(AddressUse::Call(instruction.near_branch64())),
            Code::Jmp_rel32_64 => Some(AddressUse::Jump(instruction.near_branch64())),
            Code::Call_rm64 => operand.map(AddressUse::IndirectCall),
            Code::Jmp_rm64 => operand.map(AddressUse::IndirectJump),
            Code::Lea_r64_m => operand.map(AddressUse::Address),
            _ => operand.map(AddressUse::Memory),
        }
    })
}

/// What an instruction does, as far as that tells where a counter belongs.
pub(super) enum Step {
    /// It reads or writes a fixed address.
    Access { address: u64, adds_register: bool },
    /// A conditional jump, with the two addresses at which it can go on.
    Branch([u64; 2]),
}

/// The accesses and branches of x86-64 `code` that is loaded at `start`, each with its own address.
pub(super) fn steps(code: &[u8], start: u64) -> impl Iterator<Item = (u64, Step)> + '_ {
    let decoder = Decoder::with_ip(64, code, start, DecoderOptions::NONE);
    decoder.into_iter().filter_map(|instruction| {
        let step = match instruction.code() {
            Code::INVALID
            | Code::Lea_r64_m
            | Code::Call_rel32_64
            | Code::Jmp_rel32_64
            | Code::Jmp_rel8_64 => return None,
            _ if instruction.is_ip_rel_memory_operand() => Step::Access {
                address: instruction.ip_rel_memory_address(),
                adds_register: instruction.code() == Code::Add_rm8_r8,
            },
            _ if instruction.op0_kind() == OpKind::NearBranch64 => {
                Step::Branch([instruction.next_ip(), instruction.near_branch64()])
            }
            _ => return None,
        };
        Some((instruction.ip(), step))
    })
}

/// How many bytes of memory the x86-64 instruction at the start of `code` accesses. A vector counts
/// as the smallest one, of 16 bytes.
pub(crate) fn bytes_accessed(code: &[u8]) -> usize {
    match Decoder::new(64, code, DecoderOptions::NONE)
        .decode()
        .memory_size()
    {
        MemorySize::UInt8 | MemorySize::Int8 | MemorySize::Unknown => 1,
        MemorySize::UInt16 | MemorySize::Int16 => 2,
        MemorySize::UInt32 | MemorySize::Int32 | MemorySize::Float32 => 4,
        MemorySize::UInt64 | MemorySize::Int64 | MemorySize::Float64 => 8,
        _ => 16,
    }
}

/// Whether `code`, built for this machine and loaded at `start`, directly calls a wanted address.
pub(super) fn calls_any(code: &[u8], start: u64, is_wanted: impl Fn(u64) -> bool) -> bool {
    if cfg!(target_arch = "x86_64") {
        return address_uses(code, start)
            .any(|used| matches!(used, AddressUse::Call(target) if is_wanted(target)));
    }
    // Every AArch64 instruction is one word. `bl` is six fixed bits, then a distance in words.
    let words = code.as_chunks().0.iter().copied().map(u32::from_le_bytes);
    words.zip((start..).step_by(4)).any(|(word, address)| {
        let distance = word.cast_signed() << 6 >> 4;
        word >> 26 == 0b10_0101 && is_wanted(address.wrapping_add_signed(distance.into()))
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_operand_is_not_taken_for_an_instruction() {
        let code: [&[u8]; 5] = [
            b"\x48\xb8\xe8\x01\0\0\0\0\0\0", // movabs $0x1e8, %rax
            b"\xe8\x10\0\0\0",               // call
            b"\x80\x05\x20\0\0\0\x01",       // addb $1, 0x20(%rip)
            b"\x48\x8d\x05\x30\0\0\0",       // lea 0x30(%rip), %rax
            b"\xf2\xff\x25\x40\0\0\0",       // bnd jmp *0x40(%rip)
        ];
        let found: Vec<_> = address_uses(&code.concat(), 0x1000).collect();
        let expected = [
            AddressUse::Call(0x101f),
            AddressUse::Memory(0x1036),
            AddressUse::Address(0x104d),
            AddressUse::IndirectJump(0x1064),
        ];
        assert_eq!(found, expected);
    }
}
