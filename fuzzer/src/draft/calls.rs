//! What drafters share: which calls of Python and Rust are worth making, which has failed, and how they are listed.

use std::fs;

use super::trial::{Failed, Trial, is_draft_frame};
use super::words::Words;

/// The most calls that follow the one which takes the input.
pub const MAX_FOLLOW_UPS: usize = 6;

const INPUTS: &str = "data text string str s bytes b buf buffer input src source content contents doc document \
    markup payload raw blob body message msg packet chunk line code expr expression query sql json xml html yaml \
    toml encoded";
const LOCATIONS: &str = "path paths pathname filepath filename fname dir dirname directory folder url uri \
    command cmd argv program executable host hostname endpoint dsn module package";
/// A function with one of these words trusts its input, or keeps it.
const TRUSTS: &str = "unsafe unchecked trusted unwrap expect assert must register unregister";
const FEEDS: &str = "feed write update push receive consume";
const FINISHES: &str = "close finish finalize flush end";
/// A method with one of these words undoes the work, needs a certain state, or waits.
const NO_FOLLOW_UP: &str = "close clear reset pop remove delete drop free leak save write print show display \
    run start stop serve join lock acquire release open input edit clone copy";

pub fn names_input(parameter: &str) -> bool {
    Words::of(parameter).has(INPUTS)
}

/// Whether a string that this function gets in this parameter may name a file, a host or a command.
pub fn names_location(function: &Words, parameter: &str) -> bool {
    let parameter = Words::of(parameter);
    parameter.has(LOCATIONS)
        || parameter.has("file files")
        || function.has("file files filename path dir directory open")
        || function.has("url uri") && function.has("from load read get")
}

pub fn may_call(function: &Words) -> bool {
    !function.has_effects() && !function.has(TRUSTS)
}

pub fn may_follow(method: &Words) -> bool {
    may_call(method) && !method.has(NO_FOLLOW_UP)
}

/// Whether a method takes a part of the input, so that another one must say that it has ended.
pub fn feeds(method: &Words) -> bool {
    method.has(FEEDS)
}

pub fn finishes(method: &str) -> bool {
    super::words::is_among(method, FINISHES)
}

/// `merged` and what `variant` has more than `base`, in order. `None` if that is too long.
pub fn merge<T: Clone + Ord>(base: &[T], merged: &[T], variant: &[T]) -> Option<Vec<T>> {
    let added = variant.iter().filter(|call| !base.contains(call));
    let mut all: Vec<_> = merged.iter().chain(added).cloned().collect();
    all.sort();
    all.dedup();
    (all.len() <= MAX_FOLLOW_UPS).then_some(all)
}

/// The line of the draft in which it has failed.
pub fn failing_line(failed: &Failed) -> Option<String> {
    let mut frames = failed.diagnosis.stack.iter();
    let frame = frames.find(|frame| is_draft_frame(frame))?;
    let text = fs::read_to_string(frame.file.as_ref()?).ok()?;
    let line = text.lines().nth(frame.line?.checked_sub(1)? as usize)?;
    Some(line.trim().to_owned())
}

/// Whether the trial has no input that passed, other than the empty one.
pub fn nothing_passes(trial: &Trial) -> bool {
    let mut runs = trial.runs.iter();
    runs.all(|run| run.has_failed || run.input.bytes.is_empty())
}

/// A name for a variable that holds an object of this class, unless that is among `taken`.
pub fn variable_for(class: &str, taken: &str) -> Option<String> {
    let name = Words::of(class).iter().next_back()?.to_owned();
    (name.len() > 2 && !super::words::is_among(&name, taken)).then_some(name)
}

/// The stem of a harness's file, such as `decoder_feed` for the method `feed` of `Decoder`.
pub fn file_stem(owner: &str, function: &str) -> String {
    // A name that is in lower case keeps its digits, as in `b64decode`.
    let lowered = |name: &str| {
        if name.contains(char::is_uppercase) {
            Words::of(name).snake_case()
        } else {
            name.trim_start_matches("r#").to_owned()
        }
    };
    let stem = format!("{}_{}", lowered(owner), lowered(function));
    stem.trim_matches('_').to_owned()
}

/// Joins names as a sentence does.
pub fn listed(names: &[String]) -> String {
    match names {
        [first @ .., last] if !first.is_empty() => format!("{} and {last}", first.join(", ")),
        _ => names.concat(),
    }
}

/// Breaks a text into lines that each begin with `prefix`.
pub fn wrapped(text: &str, prefix: &str, width: usize) -> String {
    let mut lines: Vec<String> = Vec::new();
    for word in text.split(' ') {
        match lines.last_mut() {
            Some(line) if line.len() + word.len() < width => *line = format!("{line} {word}"),
            _ => lines.push(format!("{prefix}{word}")),
        }
    }
    lines.join("\n")
}

#[test]
fn a_path_is_told_by_the_name_of_the_parameter_or_of_the_function() {
    for (function, parameter, is_location) in [
        ("load", "config_path", true),
        ("parse_file", "source", true),
        ("from_url", "s", true),
        ("run", "cmd", true),
        ("parse_url", "text", false),
        ("loads", "s", false),
    ] {
        let found = names_location(&Words::of(function), parameter);
        assert_eq!(found, is_location, "{function}({parameter})");
    }
}
