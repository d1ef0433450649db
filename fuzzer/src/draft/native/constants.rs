//! Chooses the numbers and flags that a draft passes.

use super::catalog::Catalog;
use super::plan::{Argument, FunctionId};
use super::read::{Kind, Parameter, Style};
use crate::draft::words::Words;

/// How many values of one parameter are tried.
const MAX_VALUES: usize = 16;
/// Zero is a fair value for a number with one of these words, whatever the library.
const ZERO_IS_PLAIN: &str = "flag flags opt opts option options offset start flush";
const SWITCHES: &str =
    "is has use allow enable require strict pretty fmt formatted recurse recursive bool boolean";
/// A constant with one of these words changes what the caller must promise, or reaches outside the process.
const CHANGES_CONTRACT: &str = "insitu inplace situ nocopy nullterm terminated trust trusted assume unchecked nocheck \
    check valid validate padded borrow own owned static noent dtdload xinclude write create";
/// An enumerator with one of these last words only marks the end of its list.
const SENTINELS: &str = "max count last num end invalid unknown mask force size sentinel";

fn is_switch(parameter: &Parameter) -> bool {
    parameter.ty.kind == Kind::Bool
        || parameter.words.has(SWITCHES)
        || Words::of(&parameter.ty.spelling).has_part("bool")
}

fn is_harmless(name: &str) -> bool {
    let words = Words::of(name);
    !words.has(CHANGES_CONTRACT) && !words.ends_with(SENTINELS)
}

impl Catalog {
    /// The constants that the examples give as this argument, the most frequent first.
    pub fn shown_in_examples(&self, id: FunctionId, at: usize) -> Vec<&str> {
        let function = self.function(id);
        let place = at.wrapping_sub((function.style == Style::Method).into());
        let mut shown = self.examples.constants(function.short_name(), place);
        let takes_text = function.parameters[at].ty.target().is_bytes()
            && function.parameters[at].ty.is_nullable()
            || matches!(function.parameters[at].ty.target().kind, Kind::Standard(_));
        shown.retain(|text| {
            text.starts_with('"') == takes_text && (takes_text || is_harmless(text))
        });
        shown
    }

    /// What a number is at first, and one other value to try.
    pub fn numbers(&self, id: FunctionId, at: usize) -> Vec<Argument> {
        let parameter = &self.function(id).parameters[at];
        let words = &parameter.words;
        let guess = |text: &str| Argument::Guess(text.to_owned());
        let known = self.values(id, at);
        let known = known.iter().map(|text| Argument::literal(text));
        let shown = self.shown_in_examples(id, at);
        let mut numbers: Vec<_> = match &parameter.ty.kind {
            Kind::Enum(_) => known.collect(),
            // The whole input comes in one call, which is therefore the last.
            _ if words.has("final last finish eof") => vec![Argument::literal("1")],
            _ if is_switch(parameter) => known.collect(),
            _ if words.has(ZERO_IS_PLAIN) => vec![Argument::literal("0")],
            // An index that is right for the example's data may be wrong for another input.
            _ if is_index(parameter) => vec![guess("0")],
            _ if !shown.is_empty() => shown.into_iter().map(Argument::literal).collect(),
            Kind::Float if words.has("height size pixels") => vec![Argument::literal("16")],
            Kind::Float if words.has("shift x y") && !words.has("scale") => {
                vec![Argument::literal("0")]
            }
            Kind::Float => vec![Argument::literal("1")],
            _ if words.has_part("codepoint char") || words.has("ch c cp") => vec![guess("'A'")],
            _ if words.has_part("limit") => vec![guess("1 << 26")],
            _ if words.has_part("size len capacity max depth") => vec![guess("1024"), guess("1")],
            _ if words.has("width height w h") => vec![guess("16")],
            _ => known.take(1).chain([guess("0"), guess("1")]).collect(),
        };
        numbers.truncate(2);
        numbers
    }

    /// The values that the interface or the examples offer for a number.
    pub fn values(&self, id: FunctionId, at: usize) -> Vec<String> {
        let function = self.function(id);
        let parameter = &function.parameters[at];
        let mut values: Vec<_> = match &parameter.ty.kind {
            Kind::Bool if self.interface.is_cxx => {
                return vec!["false".to_owned(), "true".to_owned()];
            }
            Kind::Enum(key) => {
                // An enum of flags need not have a name for none of them.
                let is_flags = !self.interface.is_cxx && parameter.words.has("flags opts options");
                let named = self.interface.enums.get(key).into_iter().flatten().cloned();
                is_flags
                    .then(|| "0".to_owned())
                    .into_iter()
                    .chain(named)
                    .collect()
            }
            _ if parameter.words.has("final last finish eof") => return Vec::new(),
            // A word such as `fmt` may name a switch, or a choice among constants.
            _ if is_switch(parameter)
                && (parameter.words.iter().count() > 1
                    || self.named_for(id, parameter, &[]).len() < 2) =>
            {
                return vec!["0".to_owned(), "1".to_owned()];
            }
            _ if parameter.words.has("level quality")
                && function.words.has_part("compress deflate encode")
                && self.shown_in_examples(id, at).is_empty() =>
            {
                return ["5", "1", "9"].map(str::to_owned).to_vec();
            }
            Kind::Float => Vec::new(),
            _ if is_index(parameter) => Vec::new(),
            _ => {
                let shown = self
                    .shown_in_examples(id, at)
                    .into_iter()
                    .take(MAX_VALUES / 2);
                let shown: Vec<_> = shown
                    .filter(|text| !text.contains('|'))
                    .map(str::to_owned)
                    .collect();
                let named = self.named_for(id, parameter, &shown);
                shown.into_iter().chain(named).collect()
            }
        };
        let mut seen = std::collections::HashSet::new();
        values.retain(|value| is_harmless(value) && seen.insert(value.clone()));
        values.truncate(MAX_VALUES);
        values
    }

    /// The constants whose names tie them to the parameter, such as `MD_OPT_SMART` to `options`.
    fn named_for(&self, id: FunctionId, parameter: &Parameter, shown: &[String]) -> Vec<String> {
        let function = self.function(id);
        let is_flags = parameter.words.has("flag flags opt opts option options");
        let stem = parameter
            .words
            .iter()
            .next_back()
            .unwrap_or_default()
            .trim_end_matches('s');
        let family = |name: &str| name.rsplit_once('_').map(|(start, _)| start.to_owned());
        let families: Vec<_> = shown
            .iter()
            .filter_map(|name| family(name))
            .filter(|start| start.contains('_'))
            .collect();
        let is_tied = |name: &&String| {
            let words = Words::of(name);
            let has_stem = |word: &str| {
                let word = word.trim_end_matches('s');
                word.len() >= 3 && stem.starts_with(word)
            };
            words.iter().skip(1).any(has_stem) && !words.has("error err version min")
                || is_flags && function.comment.contains(*name) && !words.has("error err ok")
                || families.iter().any(|start| name.starts_with(start))
        };
        let names = self.interface.constants.iter().map(|(name, _)| name);
        let tied: Vec<_> = names.filter(is_tied).cloned().collect();
        if !tied.is_empty() || !is_flags {
            return tied;
        }
        // Flags whose names do not say so are still single bits.
        let is_bit = |text: &str| {
            let number = text.strip_prefix("0x").and_then(|digits| {
                u64::from_str_radix(digits.trim_end_matches(['u', 'U', 'l', 'L']), 16).ok()
            });
            number.is_some_and(u64::is_power_of_two)
                || text.to_lowercase().replace('u', "").starts_with("1<<")
        };
        let bits = self
            .interface
            .constants
            .iter()
            .filter(|(_, text)| is_bit(text));
        bits.map(|(name, _)| name.clone()).collect()
    }

    /// How a result that is an enum shows success: by one enumerator, or by being none of those for an end or an
    /// error. The parts of the check are separated by commas.
    pub fn check_of_enum(&self, id: FunctionId) -> Option<String> {
        let Kind::Enum(key) = &self.function(id).result.kind else {
            return None;
        };
        if let Some(name) = self.success_of(id) {
            return Some(format!("== {name}"));
        }
        let is_ending = |name: &&String| {
            Words::of(name).ends_with("eof eoi eos done error err invalid fail failed failure")
        };
        let names = self.interface.enums.get(key)?;
        let mut endings: Vec<_> = names.iter().filter(is_ending).collect();
        // `END` alone ends the input, but `OBJECT_END` does not.
        let ends = names.iter().filter(|name| Words::of(name).ends_with("end"));
        let shortest = names
            .iter()
            .map(|name| Words::of(name).iter().count())
            .min();
        endings.extend(ends.filter(|name| Some(Words::of(name).iter().count()) == shortest));
        let checks: Vec<_> = endings.iter().map(|name| format!("!= {name}")).collect();
        (1..=3).contains(&checks.len()).then(|| checks.join(","))
    }

    /// The enumerator or the macro that stands for success in the function's result.
    pub fn success_of(&self, id: FunctionId) -> Option<&str> {
        let is_success = |name: &str| {
            let words = Words::of(name);
            words.ends_with("ok success noerror succeeded")
                || words.has("error err") && words.has("no none")
        };
        if let Kind::Enum(key) = &self.function(id).result.kind {
            let names = self.interface.enums.get(key)?;
            return names
                .iter()
                .map(String::as_str)
                .find(|name| is_success(name));
        }
        let constants = self.interface.constants.iter();
        let mut zeros = constants.filter(|(name, text)| text == "0" && is_success(name));
        let only = zeros.next().filter(|_| zeros.next().is_none());
        only.map(|(name, _)| name.as_str())
    }
}

pub fn is_index(parameter: &Parameter) -> bool {
    parameter
        .words
        .has("index idx i j pos position nth row column col")
}
