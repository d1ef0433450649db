//! Learns from a project's tests and examples which calls it makes, in which order, and with which constants.

use std::cmp::Reverse;
use std::collections::{BTreeMap, HashMap, HashSet};
use std::ffi::OsStr;
use std::path::{Path, PathBuf};

use anyhow::{Result, ensure};
use cgfuzz_base::files::{self, scan};
use cgfuzz_base::text;
use cgfuzz_runner::build::Language;

use super::interface::Interface;
use super::macros::is_integer;
use super::tokens::{Token, lex, spell, split_at_commas, text_at};

const MAX_FILES: usize = 2000;
const LARGEST_FILE: usize = 4 << 20;
const LONGEST_CONSTANT: usize = 60;
/// A call counts as coming before this many later ones.
const WINDOW: usize = 8;

/// Functions are named here without their scopes.
#[derive(Debug, Default)]
pub struct Examples {
    calls: HashMap<String, usize>,
    /// How often the first function is called shortly before the second.
    pairs: HashMap<(String, String), usize>,
    /// How often each constant is given to a function, by the argument's place.
    constants: HashMap<(String, usize), BTreeMap<String, usize>>,
}

fn is_code(path: &Path) -> bool {
    let extension = path.extension().and_then(OsStr::to_str);
    Language::of(path).is_some() || matches!(extension, Some("h" | "hpp" | "inc" | "md"))
}

impl Examples {
    pub fn read(paths: &[PathBuf], interface: &Interface) -> Result<Self> {
        let mut sources = Vec::new();
        for path in paths {
            ensure!(
                path.exists(),
                "--examples {} does not exist; name a file or a folder of tests or examples",
                path.display()
            );
            let found = scan::walk(path)?.into_iter();
            sources.extend(found.filter(|file| file == path || is_code(file)));
        }
        let functions = interface.functions.iter();
        let functions = functions.map(super::Function::short_name).collect();
        let constants = interface.constants.iter();
        let constants = constants.map(|(name, _)| name.clone()).collect();
        let mut examples = Self::default();
        for path in sources.iter().take(MAX_FILES) {
            // A larger file is generated data.
            let Ok(bytes) = files::read_limited(path, LARGEST_FILE) else {
                continue;
            };
            for block in lex(&text::decode(&bytes), &|_, _| true).tokens {
                if block.text == "{" {
                    examples.read_block(&block.inner, &functions, &constants, &mut Vec::new());
                }
            }
        }
        Ok(examples)
    }

    fn read_block<'a>(
        &mut self,
        tokens: &[Token<'a>],
        functions: &HashSet<&str>,
        constants: &HashSet<String>,
        earlier: &mut Vec<&'a str>,
    ) {
        for (at, token) in tokens.iter().enumerate() {
            self.read_block(&token.inner, functions, constants, earlier);
            let name = text_at(tokens, at.wrapping_sub(1));
            if token.text != "(" || !functions.contains(name) {
                continue;
            }
            *self.calls.entry(name.to_owned()).or_default() += 1;
            for before in earlier.iter().rev().take(WINDOW) {
                let pair = ((*before).to_owned(), name.to_owned());
                *self.pairs.entry(pair).or_default() += 1;
            }
            earlier.push(name);
            for (place, argument) in split_at_commas(&token.inner).into_iter().enumerate() {
                let text = spell(argument);
                let is_string = argument.len() == 1 && text.starts_with('"') && text.is_ascii();
                if (is_string || is_integer(argument, constants)) && text.len() <= LONGEST_CONSTANT
                {
                    let counts = self.constants.entry((name.to_owned(), place)).or_default();
                    *counts.entry(text).or_default() += 1;
                }
            }
        }
    }

    pub fn calls(&self, function: &str) -> usize {
        self.calls.get(function).copied().unwrap_or(0)
    }

    /// How often `first` is called shortly before `second`.
    pub fn calls_before(&self, first: &str, second: &str) -> usize {
        let pair = (first.to_owned(), second.to_owned());
        self.pairs.get(&pair).copied().unwrap_or(0)
    }

    /// The integers and strings that are given as this argument, the most frequent first.
    pub fn constants(&self, function: &str, place: usize) -> Vec<&str> {
        let counts = self.constants.get(&(function.to_owned(), place));
        let mut counts: Vec<_> = counts.into_iter().flatten().collect();
        counts.sort_by_key(|(_, count)| Reverse(**count));
        counts.into_iter().map(|(text, _)| text.as_str()).collect()
    }
}
