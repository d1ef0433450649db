//! Reads from a function's symbol whose code it is.

use std::collections::{HashMap, HashSet};
use std::sync::{Arc, LazyLock};

use cgfuzz_base::text::pattern;
use regex::Regex;

use crate::draft::words::is_among;

/// The package of the program of drafts.
pub const PROGRAM: &str = "drafts";
const STANDARD_CRATES: &str = "core alloc std hashbrown __rustc";

/// The first name of each path, which is a crate's.
static CRATE: LazyLock<Regex> = LazyLock::new(|| pattern(r"(?-u)(?:^|[<( &\[])(\w+)::"));

fn demangled(symbol: &str) -> String {
    format!("{:#}", rustc_demangle::demangle(symbol))
}

/// Whether the function is of the crate or of one that it depends on, since many a crate is only a facade.
pub fn is_library(symbol: &str) -> bool {
    let name = demangled(symbol);
    // The types that a generic function is used with say nothing about whose it is.
    let plain = name.split("::<").next().unwrap_or_default();
    let own = if name.contains("::<impl ") {
        &name
    } else {
        plain
    };
    let mut crates = CRATE.captures_iter(own);
    !name.starts_with("core::ptr::drop_in_place")
        && crates.any(|found| !is_among(&found[1], STANDARD_CRATES) && &found[1] != PROGRAM)
}

/// The functions in which edges were reached: for each name, the words of the paths that lead to it.
pub struct Reached(HashMap<String, Vec<Vec<String>>>);

impl Reached {
    pub fn of(symbols: &HashSet<Arc<str>>) -> Self {
        let mut by_name: HashMap<_, Vec<_>> = HashMap::new();
        for name in symbols.iter().map(|symbol| demangled(symbol)) {
            let mut depth = 0_usize;
            let outside_brackets = name.chars().filter(|&letter| {
                depth =
                    (depth + usize::from(letter == '<')).saturating_sub(usize::from(letter == '>'));
                depth == 0 && letter != '>'
            });
            let outside: String = outside_brackets.collect();
            let mut steps = outside.rsplit("::");
            let last = steps.find(|step| !step.is_empty() && !step.starts_with('{'));
            let words = name.split(|c: char| !c.is_alphanumeric() && c != '_');
            let paths = by_name
                .entry(last.unwrap_or_default().to_owned())
                .or_default();
            paths.push(words.map(str::to_owned).collect());
        }
        Self(by_name)
    }

    /// `scope` is the function's type, or else its crate.
    pub fn has(&self, scope: &str, function: &str) -> bool {
        let mut words = self.0.get(function).into_iter().flatten().flatten();
        words.any(|word| word == scope)
    }
}

#[test]
fn a_symbol_shows_whose_function_it_is() {
    let of_trait = "_ZN59_$LT$tally..Sheet$u20$as$u20$core..str..traits..FromStr$GT$8from_str17h0123456789abcdefE";
    assert!(is_library(of_trait));
    assert!(is_library("_ZN5tally5parse17h0123456789abcdefE"));
    assert!(!is_library(
        "_ZN4core3str8converts9from_utf817h0123456789abcdefE"
    ));
    assert!(!is_library("LLVMFuzzerTestOneInput"));
    let reached = Reached::of(&HashSet::from([of_trait.into()]));
    assert!(reached.has("Sheet", "from_str"));
    assert!(!reached.has("Row", "from_str"));
}
