//! Tokens: the user's dictionary, and the constants that the target compares its input with.

use std::collections::HashSet;

use cgfuzz_base::secrets;
use cgfuzz_runner::session::Comparison;

use super::blocks::{insertion_point, open_gap};
use crate::engine::constants::Constants;
use crate::random::RandExt;

const MOST_HARVESTED: usize = 4096;
/// A comparison site gives at most this many strings. One with more is taken to compare no constants.
const MOST_PER_SITE: usize = 256;

#[derive(Default)]
pub struct Tokens {
    /// A list is chosen first and then a token, so that a long list does not drown a short one.
    lists: [Vec<Vec<u8>>; 3],
    known: HashSet<Vec<u8>>,
    /// How many strings each comparison site has given.
    harvested_at: std::collections::HashMap<u32, usize>,
}

const DICTIONARY: usize = 0;
const STRINGS: usize = 1;
const NUMBERS: usize = 2;

impl Tokens {
    pub fn new(dictionary: &[Vec<u8>]) -> Self {
        let mut tokens = Self::default();
        dictionary
            .iter()
            .for_each(|token| tokens.add(DICTIONARY, token));
        tokens
    }

    fn add(&mut self, list: usize, token: &[u8]) {
        let has_room = list == DICTIONARY || self.lists[list].len() < MOST_HARVESTED;
        if has_room
            && !token.is_empty()
            && !self.known.contains(token)
            && !secrets::known().is_in_operand(token)
        {
            self.known.insert(token.to_vec());
            self.lists[list].push(token.to_vec());
        }
    }

    pub fn add_constants(&mut self, constants: &Constants) {
        for string in &constants.strings {
            self.add(STRINGS, string);
        }
        for number in &constants.numbers {
            self.add(NUMBERS, number);
        }
    }

    /// Takes the constants from the comparisons that `input` led to.
    pub fn harvest(&mut self, input: &[u8], comparisons: &[Comparison]) {
        for comparison in comparisons {
            if comparison.is_bytes {
                for operand in [comparison.left.bytes(), comparison.right.bytes()] {
                    if operand.len() > 1
                        && !self.known.contains(operand)
                        && memchr::memmem::find(input, operand).is_none()
                    {
                        let count = self.harvested_at.entry(comparison.site).or_default();
                        *count += 1;
                        if *count <= MOST_PER_SITE {
                            self.add(STRINGS, operand);
                        }
                    }
                }
            } else if comparison.left_is_constant {
                let bytes = comparison.left.bytes();
                let last = bytes.iter().rposition(|&byte| byte != 0);
                self.add(NUMBERS, &bytes[..last.map_or(0, |last| last + 1)]);
            }
        }
    }

    pub fn pick(&self, rand: &mut impl RandExt) -> Option<&[u8]> {
        let first = rand.under(self.lists.len());
        let list = (0..self.lists.len())
            .map(|step| &self.lists[(first + step) % self.lists.len()])
            .find(|list| !list.is_empty())?;
        rand.pick(list).map(Vec::as_slice)
    }

    pub fn insert(&self, rand: &mut impl RandExt, input: &mut Vec<u8>, room: usize) -> bool {
        let Some(token) = self.pick(rand).filter(|token| token.len() <= room) else {
            return false;
        };
        let at = insertion_point(rand, input);
        open_gap(input, at, token.len()).copy_from_slice(token);
        true
    }

    pub fn overwrite(&self, rand: &mut impl RandExt, input: &mut Vec<u8>, room: usize) -> bool {
        let at = if rand.one_in(16) {
            0
        } else {
            rand.under(input.len())
        };
        let Some(token) = self
            .pick(rand)
            .filter(|token| at + token.len() <= input.len() + room)
        else {
            return false;
        };
        input.resize(input.len().max(at + token.len()), 0);
        input[at..at + token.len()].copy_from_slice(token);
        true
    }
}
