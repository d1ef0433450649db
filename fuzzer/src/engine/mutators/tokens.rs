//! Tokens: the user's dictionary, the strings of the program, and the constants that it compares its input with.

use std::collections::{HashMap, HashSet};

use cgfuzz_base::secrets;
use cgfuzz_runner::session::Comparison;

use super::blocks::{insertion_point, open_gap};
use crate::engine::constants::Constants;
use crate::random::RandExt;

/// For each list but the dictionary. It is far above what a large program has, and only bounds the memory.
const MOST_TOKENS: usize = 1 << 18;
/// A comparison site gives at most this many strings. One with more is taken to compare no constants.
const MOST_PER_SITE: usize = 1024;
/// A word's neighbours are up to this many words before and after it.
const NEIGHBOURHOOD: usize = 32;

#[derive(Default)]
pub struct Tokens {
    /// A list is chosen first and then a token, so that a long list does not drown a short one.
    lists: [Vec<Vec<u8>>; 4],
    known: [HashSet<Vec<u8>>; 4],
    /// The tokens that are one word each, in the order in which the dictionary and the program have them.
    words: Vec<Vec<u8>>,
    word_numbers: HashMap<Vec<u8>, usize>,
    /// How many strings each comparison site has given.
    harvested_at: HashMap<u32, usize>,
}

const DICTIONARY: usize = 0;
const COMPARED: usize = 1;
const NUMBERS: usize = 2;
const STORED: usize = 3;

fn is_word(token: &[u8]) -> bool {
    let belongs = |byte: &u8| byte.is_ascii_alphanumeric() || b"_-".contains(byte);
    token.iter().all(belongs) && token.iter().any(u8::is_ascii_alphabetic)
}

impl Tokens {
    pub fn new(dictionary: &[Vec<u8>]) -> Self {
        let mut tokens = Self::default();
        for token in dictionary {
            tokens.add(DICTIONARY, token);
            tokens.add_word(token);
        }
        tokens
    }

    /// Returns whether the list has the token now, and lacked it before.
    fn add(&mut self, list: usize, token: &[u8]) -> bool {
        let has_room = list == DICTIONARY || self.lists[list].len() < MOST_TOKENS;
        let is_wanted = has_room
            && !token.is_empty()
            && !self.known[list].contains(token)
            && !secrets::known().is_in_operand(token);
        if is_wanted {
            self.known[list].insert(token.to_vec());
            self.lists[list].push(token.to_vec());
        }
        is_wanted
    }

    fn add_word(&mut self, token: &[u8]) {
        if is_word(token)
            && !self.word_numbers.contains_key(token)
            && !secrets::known().is_in_operand(token)
        {
            self.word_numbers.insert(token.to_vec(), self.words.len());
            self.words.push(token.to_vec());
        }
    }

    pub fn add_constants(&mut self, constants: &Constants) {
        for string in &constants.strings {
            if self.add(STORED, string) {
                self.add_word(string);
            }
        }
        for number in &constants.numbers {
            self.add(NUMBERS, number);
        }
    }

    /// Takes the constants from a comparison that `input` led to.
    pub fn harvest(&mut self, input: &[u8], comparison: &Comparison) {
        if comparison.is_bytes {
            for operand in [comparison.left.bytes(), comparison.right.bytes()] {
                if operand.len() > 1
                    && !self.known[COMPARED].contains(operand)
                    && memchr::memmem::find(input, operand).is_none()
                {
                    let count = self.harvested_at.entry(comparison.site).or_default();
                    *count += 1;
                    if *count <= MOST_PER_SITE {
                        self.add(COMPARED, operand);
                    }
                }
            }
        } else if comparison.left_is_constant {
            self.add_number(comparison.left.bytes());
        }
    }

    /// Adds a little-endian number in both byte orders.
    pub fn add_number(&mut self, bytes: &[u8]) {
        let last = bytes.iter().rposition(|&byte| byte != 0);
        let mut number = bytes[..last.map_or(0, |last| last + 1)].to_vec();
        self.add(NUMBERS, &number);
        number.reverse();
        self.add(NUMBERS, &number);
    }

    pub fn pick(&self, rand: &mut impl RandExt) -> Option<&[u8]> {
        let first = rand.under(self.lists.len());
        let list = (0..self.lists.len())
            .map(|step| &self.lists[(first + step) % self.lists.len()])
            .find(|list| !list.is_empty())?;
        rand.pick(list).map(Vec::as_slice)
    }

    pub fn pick_word(&self, rand: &mut impl RandExt) -> Option<&[u8]> {
        let listed = [DICTIONARY, COMPARED].get(rand.under(8));
        let token = listed.and_then(|&list| rand.pick(&self.lists[list]));
        token.or_else(|| rand.pick(&self.words)).map(Vec::as_slice)
    }

    /// A word that is stored near `word`. The rows of one table, such as keywords or a class's methods, lie
    /// together, and one of them can stand where another does.
    pub fn pick_neighbour(&self, word: &[u8], rand: &mut impl RandExt) -> Option<&[u8]> {
        let number = *self.word_numbers.get(word)?;
        let distance = rand.span(NEIGHBOURHOOD).cast_signed() * [1, -1][rand.under(2)];
        self.words
            .get(number.checked_add_signed(distance)?)
            .map(Vec::as_slice)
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
