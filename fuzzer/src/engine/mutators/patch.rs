//! Input-to-state: finds where an input holds one side of a comparison, and what would make it the other.

use std::collections::HashSet;

use cgfuzz_runner::session::{Comparison, Operand};

use super::blocks::open;
use crate::random::Dice;

/// A value that the input holds in more places than this is tried in a random few of them.
const PLACES: usize = 4;
/// A size or a length field is taken to differ from what it is compared with by a header of up to this.
const LONGEST_HEADER: u64 = 16;
const LONGEST_PADDING: u64 = 1 << 16;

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
        let (at, inserted) = (self.at.min(input.len()), self.inserted.bytes());
        let removed = self.removed.min(input.len() - at);
        if removed == inserted.len() {
            input[at..at + removed].copy_from_slice(inserted);
        } else {
            input.drain(at..at + removed);
            open(input, at, inserted.len()).copy_from_slice(inserted);
        }
        input.resize((input.len() + self.padding).min(max_size), b'0');
    }
}

pub struct PatchFinder {
    /// The byte values in the input, which rule most searches out.
    present: [bool; 256],
    /// The pairs of operands that have had their turn on this input.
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

/// One search in one input.
struct Search<'a, D> {
    input: &'a [u8],
    present: &'a [bool; 256],
    dice: &'a mut D,
    patches: &'a mut Vec<Patch>,
}

impl PatchFinder {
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
        dice: &mut impl Dice,
        patches: &mut Vec<Patch>,
    ) {
        if !self.done.insert((comparison.left, comparison.right)) {
            return;
        }
        let mut search = Search {
            input,
            present: &self.present,
            dice,
            patches,
        };
        let directions = [
            (comparison.right, comparison.left),
            (comparison.left, comparison.right),
        ];
        for (found, wanted) in
            directions
                .into_iter()
                .take(if comparison.left_is_constant { 1 } else { 2 })
        {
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

impl<D: Dice> Search<'_, D> {
    /// Up to `PLACES` offsets of `needle`, from a random start on.
    fn places(&mut self, needle: &[u8]) -> impl Iterator<Item = usize> + use<D> {
        let mut places = [None; PLACES];
        if !needle.is_empty() && needle.iter().all(|&byte| self.present[usize::from(byte)]) {
            let (input, start) = (self.input, self.dice.under(self.input.len()));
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

    fn integer(&mut self, found: u64, wanted: u64, size: usize) {
        let before = self.patches.len();
        // A wide match is the likelier one, and makes the narrow ones needless.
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
                let wanted = signed(wanted).wrapping_add([0, 0, 1, -1][self.dice.under(4)]);
                self.add(at, digits.len(), wanted.to_string().as_bytes(), 0);
            }
        }
        let is_size = (self.input.len() as u64)
            .checked_sub(found)
            .is_some_and(|header| header <= LONGEST_HEADER);
        if is_size && size >= 4 && wanted > found && wanted - found <= LONGEST_PADDING {
            let padding = (wanted - found) as usize + self.dice.under(2);
            self.add(self.input.len(), 0, &[], padding);
        }
    }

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
                let near = wanted.wrapping_add_signed([1, -1][self.dice.under(2)]);
                if self.dice.one_in(2) {
                    self.add(at, width, &encode(near)[..width], 0);
                }
                let may_be_length = found <= self.input.len() as u64 && found < 0x20;
                if (may_be_length || self.dice.one_in(4))
                    && wanted > found
                    && wanted - found <= LONGEST_PADDING
                {
                    // Compilers turn `<= 40` into `< 41`.
                    let length = wanted - u64::from(self.dice.one_in(2));
                    self.add(
                        at,
                        width,
                        &encode(length)[..width],
                        (wanted - found) as usize,
                    );
                }
            }
        }
    }
}
