//! Breakpoints that also record a comparison's operands. Mirrors `struct watch` in `breakpoints.c`.

use crate::binary::operands::{Address, Comparison, Operand, Shape};

const VALUE_BYTES: usize = 32;
const NO_REGISTER: u8 = 0xff;
const READ_SIZE: usize = 16;
const ADDRESS_AT: usize = 2 * READ_SIZE;
const REGISTERS_AT: usize = ADDRESS_AT + 8;
const VALUES_AT: usize = REGISTERS_AT + 16 * 8;
const SIZES_AT: usize = VALUES_AT + 2 * VALUE_BYTES;
const IS_RECORDED_AT: usize = SIZES_AT + 2;
pub(super) const WATCH_SIZE: usize = SIZES_AT + 8;

/// A value that a comparison had.
#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Value {
    /// Its bits, and its width in bytes.
    Integer(u64, u8),
    /// The first 32 at most.
    Bytes(Vec<u8>),
}

/// What tells the target which memory to read. It records all the registers anyway.
pub(super) fn encode(comparison: &Comparison) -> [u8; WATCH_SIZE] {
    let (size, limit, ends_at_nul) = match comparison.shape {
        Shape::Integers(size) => (size, None, false),
        Shape::Bytes { limit, ends_at_nul } => (VALUE_BYTES as u8, limit, ends_at_nul),
    };
    let mut watch = [0; WATCH_SIZE];
    watch[ADDRESS_AT..REGISTERS_AT].copy_from_slice(&comparison.address.to_ne_bytes());
    for (operand, read) in comparison.operands.iter().zip(watch.chunks_mut(READ_SIZE)) {
        if let &Operand::Memory(Address {
            base,
            index,
            offset,
            is_in_module,
            is_indirect,
        }) = operand
        {
            let (index, scale) = index.unwrap_or((NO_REGISTER, 0));
            let base = base.unwrap_or(NO_REGISTER);
            let limit = limit.unwrap_or(NO_REGISTER);
            read[..8].copy_from_slice(&offset.to_ne_bytes());
            read[8..].copy_from_slice(&[
                base,
                index,
                scale,
                size,
                limit,
                ends_at_nul.into(),
                is_in_module.into(),
                is_indirect.into(),
            ]);
        }
    }
    watch
}

/// `None` if the call was made, and did not get to the comparison.
pub(super) fn decode(comparison: &Comparison, watch: &[u8; WATCH_SIZE]) -> Option<Vec<Value>> {
    let word = |at: usize| {
        watch[at..]
            .first_chunk()
            .map_or(0, |bytes| u64::from_le_bytes(*bytes))
    };
    let value = |(place, operand): (usize, &Operand)| {
        let at = VALUES_AT + place * VALUE_BYTES;
        let Shape::Integers(size) = comparison.shape else {
            let size = usize::from(watch[SIZES_AT + place]).min(VALUE_BYTES);
            return Value::Bytes(watch[at..at + size].to_vec());
        };
        let bits = match *operand {
            Operand::Constant(bits) => bits,
            Operand::Register { number, shift } => {
                word(REGISTERS_AT + 8 * usize::from(number)) >> shift
            }
            Operand::Memory(_) => word(at),
        };
        Value::Integer(bits & u64::MAX >> (64 - 8 * size), size)
    };
    let values = comparison.operands.iter().enumerate().map(value);
    (watch[IS_RECORDED_AT] != 0).then(|| values.collect())
}
