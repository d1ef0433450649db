//! The size and offset fields of an input, and how to keep them true when bytes are inserted or removed.

use std::ops::Range;

/// A number in the input that gives the distance from `anchor` to some later place. An offset has its anchor at
/// the start of the input or of a table, and a size has it at the start of what it measures.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Field {
    pub at: usize,
    pub width: usize,
    pub is_big_endian: bool,
    pub anchor: usize,
    pub value: usize,
}

impl Field {
    pub fn read(input: &[u8], at: usize, width: usize, is_big_endian: bool) -> Option<Self> {
        let bytes = input.get(at..at + width)?.iter();
        let add = |value: usize, &byte: &u8| value << 8 | usize::from(byte);
        let value = if is_big_endian {
            bytes.fold(0, add)
        } else {
            bytes.rev().fold(0, add)
        };
        Some(Self {
            at,
            width,
            is_big_endian,
            anchor: 0,
            value,
        })
    }

    pub fn bytes(&self) -> Range<usize> {
        self.at..self.at + self.width
    }

    /// The place that it points to.
    pub fn end(&self) -> usize {
        self.anchor + self.value
    }

    pub fn write(&self, input: &mut [u8]) {
        if let Some(bytes) = input.get_mut(self.bytes()) {
            bytes.copy_from_slice(&self.value.to_le_bytes()[..self.width]);
            if self.is_big_endian {
                bytes.reverse();
            }
        }
    }

    pub fn is_in(&self, input: &[u8]) -> bool {
        let now = Self::read(input, self.at, self.width, self.is_big_endian);
        now.is_some_and(|now| now.value == self.value) && self.end() <= input.len()
    }
}

/// Replaces `removed` with `inserted`, and mends the fields that reach over that place. Bytes that are inserted
/// right at the end of a size count towards it, and those right at an offset's goal move the goal.
pub fn replace(
    input: &mut Vec<u8>,
    fields: &mut Vec<Field>,
    removed: Range<usize>,
    inserted: &[u8],
) {
    input.splice(removed.clone(), inserted.iter().copied());
    let moved = |place: usize| place.max(removed.end) - removed.len() + inserted.len();
    fields.retain(|field| field.bytes().end <= removed.start || field.at >= removed.end);
    for field in fields {
        let end = if field.end() >= removed.start {
            moved(field.end())
        } else {
            field.end()
        };
        if field.at >= removed.end {
            field.at = moved(field.at);
        }
        if field.anchor > removed.start {
            field.anchor = moved(field.anchor);
        }
        field.value = end - field.anchor;
        field.write(input);
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    /// A total size of two bytes, an offset of the last letter, and the size of the word.
    fn sample() -> (Vec<u8>, Vec<Field>) {
        let input = b"\0\x09\x08\x04word!".to_vec();
        let field = |at, width, anchor| Field {
            anchor,
            ..Field::read(&input, at, width, true).unwrap()
        };
        let fields = vec![field(0, 2, 0), field(2, 1, 0), field(3, 1, 4)];
        (input, fields)
    }

    #[test]
    fn only_the_fields_that_reach_over_a_change_are_mended() {
        let after = |removed, inserted| {
            let (mut input, mut fields) = sample();
            replace(&mut input, &mut fields, removed, inserted);
            input
        };
        assert_eq!(after(6..6, b"++"), b"\0\x0b\x0a\x06wo++rd!");
        assert_eq!(after(5..7, b""), b"\0\x07\x06\x02wd!");
        assert_eq!(after(9..9, b"+"), b"\0\x0a\x08\x04word!+");
        assert_eq!(after(3..3, b"+"), b"\0\x0a\x09+\x04word!");
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: proptest::test_runner::RngSeed::Fixed(1), ..Default::default() })]

        #[test]
        fn the_fields_that_are_left_stay_true(changes in prop::collection::vec((0..20_usize, 0..4_usize, 0..4_usize), 1..6)) {
            let (mut input, mut fields) = sample();
            for (start, removed, inserted) in changes {
                let removed = start.min(input.len())..(start + removed).min(input.len());
                replace(&mut input, &mut fields, removed, &b"+++"[..inserted]);
                prop_assert!(fields.iter().all(|field| field.is_in(&input)));
            }
        }
    }
}
