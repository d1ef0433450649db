//! Input-to-state: finds where an input holds one side of a comparison, and what would make it the other.

use std::collections::HashSet;

use cgfuzz_runner::session::{Comparison, Operand};

use super::blocks::open_gap;
use crate::random::RandExt;

/// A value that the input holds in more places than this is tried in a random few of them.
const PLACES: usize = 4;
/// A compared value at most this far below the input's size is taken to be that size minus a header.
const LONGEST_HEADER: u64 = 16;
const LONGEST_PADDING: u64 = 1 << 16;

/// Replaces `removed` bytes at offset `at` with `inserted`.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub struct Patch {
    at: usize,
    removed: usize,
    inserted: Operand,
    /// Bytes to add at the end, for a length field that promises them.
    padding: usize,
}

impl Patch {
    pub fn apply(&self, input: &mut Vec<u8>, max_size: usize) {
        let at = self.at.min(input.len());
        let inserted = self.inserted.bytes();
        let removed = self.removed.min(input.len() - at);
        if removed == inserted.len() {
            input[at..at + removed].copy_from_slice(inserted);
        } else {
            input.drain(at..at + removed);
            open_gap(input, at, inserted.len()).copy_from_slice(inserted);
        }
        input.resize((input.len() + self.padding).min(max_size), b'0');
    }
}

pub struct PatchFinder {
    /// Which byte values the input holds. Most operands have a byte that it lacks, and need no search.
    present: [bool; 256],
    /// The pairs of operands that have been looked for in this input.
    done: HashSet<(Operand, Operand)>,
}

impl Default for PatchFinder {
    fn default() -> Self {
        Self {
            present: [false; 256],
            done: HashSet::new(),
        }
    }
}

/// Looks for the operands of one comparison in one input.
struct PatchSearch<'a, D> {
    input: &'a [u8],
    present: &'a [bool; 256],
    rand: &'a mut D,
    patches: &'a mut Vec<Patch>,
}

impl PatchFinder {
    /// To be called before the comparisons of each new input.
    pub fn begin(&mut self, input: &[u8]) {
        self.present.fill(false);
        input
            .iter()
            .for_each(|&byte| self.present[usize::from(byte)] = true);
        self.done.clear();
    }

    pub fn find(
        &mut self,
        input: &[u8],
        comparison: &Comparison,
        rand: &mut impl RandExt,
        patches: &mut Vec<Patch>,
    ) {
        if !self.done.insert((comparison.left, comparison.right)) {
            return;
        }
        let mut search = PatchSearch {
            input,
            present: &self.present,
            rand,
            patches,
        };
        let directions = [
            (comparison.right, comparison.left),
            (comparison.left, comparison.right),
        ];
        // A constant cannot come from the input, so then only the other side is looked for.
        let count = if comparison.left_is_constant { 1 } else { 2 };
        for (found, wanted) in directions.into_iter().take(count) {
            if comparison.is_bytes {
                search.bytes(found.bytes(), wanted.bytes());
            } else {
                search.integer(found.integer(), wanted.integer(), found.bytes().len());
            }
        }
    }
}

/// Whether `value`, of `size` bytes, is the same number in `width` bytes, signed or not.
fn fits(value: u64, size: usize, width: usize) -> bool {
    let sign_extended = (value << (64 - 8 * size)).cast_signed() >> (64 - 8 * size);
    width == size || value >> (8 * width) == 0 || sign_extended >> (8 * width - 1) == -1
}

impl<D: RandExt> PatchSearch<'_, D> {
    /// Up to `PLACES` offsets of `needle`, from a random start on.
    fn places(&mut self, needle: &[u8]) -> impl Iterator<Item = usize> + use<D> {
        let mut places = [None; PLACES];
        if !needle.is_empty() && needle.iter().all(|&byte| self.present[usize::from(byte)]) {
            let input = self.input;
            let start = self.rand.under(self.input.len());
            let starts = |from, to| {
                memchr::memchr_iter(needle[0], &input[from..to]).map(move |at| from + at)
            };
            let found = starts(start, input.len())
                .chain(starts(0, start))
                .filter(|&at| input[at..].starts_with(needle));
            places
                .iter_mut()
                .zip(found)
                .for_each(|(place, at)| *place = Some(at));
        }
        places.into_iter().flatten()
    }

    fn add(&mut self, at: usize, removed: usize, inserted: &[u8], padding: usize) {
        self.patches.push(Patch {
            at,
            removed,
            inserted: Operand::new(inserted),
            padding,
        });
    }

    /// Adds patches for a comparison of strings or buffers, where the code saw `found` and wanted
    /// `wanted`.
    fn bytes(&mut self, found: &[u8], wanted: &[u8]) {
        // The compared buffer may go on past the input, with zeros or with what was there before.
        let shortest = found.len().min(4);
        let held = (shortest..=found.len())
            .rev()
            .find(|&size| self.places(&found[..size]).next().is_some());
        let text = &found[..memchr::memchr(0, found).unwrap_or(found.len())];
        let found = held.map_or(text, |size| &found[..size]);
        let mut places: Vec<_> = self.places(found).collect();
        if found.is_empty() {
            places.push(self.input.len());
        } else if places.is_empty() && found.is_ascii() {
            places.extend(
                self.places(&found.to_ascii_lowercase())
                    .chain(self.places(&found.to_ascii_uppercase())),
            );
        }
        for at in places {
            self.add(at, found.len(), wanted, 0);
            if found.len() != wanted.len() {
                self.add(at, wanted.len(), wanted, 0);
                self.add(at, wanted.len() + 1, &[wanted, &[0]].concat(), 0);
            }
        }
    }

    /// Adds patches for a comparison of `size`-byte integers, which the input may hold in binary,
    /// in decimal, or as its own length.
    fn integer(&mut self, found: u64, wanted: u64, size: usize) {
        let before = self.patches.len();
        // A wide match is more likely the real field, so narrower widths are tried only if none is found.
        for width in [8, 4, 3, 2, 1].into_iter().filter(|&width| width <= size) {
            if fits(found, size, width) && fits(wanted, size, width) {
                self.binary(found, wanted, width);
            }
            if self.patches.len() > before && found > 0xff {
                break;
            }
        }
        if found > 9 || wanted > 0xff {
            let signed = |value: u64| (value << (64 - 8 * size)).cast_signed() >> (64 - 8 * size);
            let digits = signed(found).to_string();
            for at in self.places(digits.as_bytes()) {
                let wanted = signed(wanted).wrapping_add([0, 0, 1, -1][self.rand.under(4)]);
                self.add(at, digits.len(), wanted.to_string().as_bytes(), 0);
            }
        }
        let is_size = (self.input.len() as u64)
            .checked_sub(found)
            .is_some_and(|header| header <= LONGEST_HEADER);
        if is_size && size >= 4 && wanted > found && wanted - found <= LONGEST_PADDING {
            let padding = (wanted - found) as usize + self.rand.under(2);
            self.add(self.input.len(), 0, &[], padding);
        }
    }

    /// Adds patches where the input holds `found` in `width` bytes, in either byte order.
    fn binary(&mut self, found: u64, wanted: u64, width: usize) {
        for is_big_endian in [false, true].into_iter().take(width.min(2)) {
            let encode = |value: u64| {
                if is_big_endian {
                    (value << (64 - 8 * width)).to_be_bytes()
                } else {
                    value.to_le_bytes()
                }
            };
            for at in self.places(&encode(found)[..width]) {
                self.add(at, width, &encode(wanted)[..width], 0);
                // The comparison may be an inequality, and the value a length that the input must then have.
                let near = wanted.wrapping_add_signed([1, -1][self.rand.under(2)]);
                if self.rand.one_in(2) {
                    self.add(at, width, &encode(near)[..width], 0);
                }
                let may_be_length = found <= self.input.len() as u64 && found < 0x20;
                if (may_be_length || self.rand.one_in(4))
                    && wanted > found
                    && wanted - found <= LONGEST_PADDING
                {
                    // Compilers turn `<= 40` into `< 41`.
                    let length = wanted - u64::from(self.rand.one_in(2));
                    let padding = (wanted - found) as usize;
                    self.add(at, width, &encode(length)[..width], padding);
                }
            }
        }
    }
}
