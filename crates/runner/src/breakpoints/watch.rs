//! Breakpoints that also record a comparison's operands. Mirrors `struct watch` in `watches.c`.

use super::table::{READ_SIZE, encode_read};
use crate::binary::operands::{Comparison, Operand, Shape};

const VALUE_BYTES: usize = 32;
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
        if let &Operand::Memory(address) = operand {
            read.copy_from_slice(&encode_read(address, size, limit, ends_at_nul));
        }
    }
    watch
}

/// `None` if the call was made, and did not get to the comparison.
pub(super) fn decode(comparison: &Comparison, watch: &[u8]) -> Option<Vec<Value>> {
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
