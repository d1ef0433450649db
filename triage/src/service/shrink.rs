//! Minimizes a sequence: first its requests, then their values.
//!
//! Restarting the service takes as long as a thousand requests, so candidates first run without a restart.
//! Each must fail twice in a row, which rules out a failure that the state left by its first run prevents.
//! The result then runs after a restart. If it passes there, it depended on state from earlier candidates,
//! and shrinking starts over with a restart for each step.

use std::collections::HashSet;

use cgfuzz_http::request::sequence::{UNIQUE, last_key};
use cgfuzz_http::request::{Request, Sequence};
use serde_json::Value;

use crate::case::Case;
use crate::minimize::{Verdict, minimize_list};

/// A value for ids, so large that no earlier sequence will have created an object with it.
const ABSENT: u32 = 999_999_999;
/// One character that replaces the [`UNIQUE`] placeholder while text is shortened, so that it stays whole.
const UNIQUE_LETTER: &str = "\u{10fffd}";

/// The inputs of a case as one sequence.
pub(crate) fn joined(inputs: &[&[u8]]) -> Result<Sequence, String> {
    let mut whole = Sequence::default();
    for input in inputs {
        whole.append(&Sequence::parse(input)?);
    }
    Ok(whole)
}

/// Returns the smaller case, and whether it is as small as it gets. `judge` gets a candidate, and
/// whether to restart the service before it.
pub(crate) fn minimize(
    case: &Case,
    can_restart: bool,
    mut judge: impl FnMut(&[u8], bool) -> Verdict,
) -> (Case, bool) {
    let Ok(whole) = joined(&case.sequence()) else {
        return (case.clone(), true);
    };
    let mut fails_in = |runs: &[bool], candidate: &[u8]| {
        runs.iter()
            .map(|&is_fresh| judge(candidate, is_fresh))
            .find(|&verdict| verdict != Verdict::Fails)
            .unwrap_or(Verdict::Fails)
    };
    let is_repeatable =
        !can_restart || fails_in(&[false, false], &whole.to_bytes()) == Verdict::Fails;
    if is_repeatable {
        let (best, is_minimal) = shrink(&whole, &mut |candidate| {
            fails_in(&[false, false], candidate)
        });
        // If time ran out before this check, keep the result. The replays after minimizing will test it.
        if !can_restart || fails_in(&[true], &best.to_bytes()) != Verdict::Passes {
            return (Case::alone(&best.to_bytes()), is_minimal);
        }
    }
    let runs: &[bool] = if is_repeatable {
        &[false, true]
    } else {
        &[true]
    };
    let (best, is_minimal) = shrink(&whole, &mut |candidate| fails_in(runs, candidate));
    (Case::alone(&best.to_bytes()), is_minimal)
}

fn shrink(sequence: &Sequence, judge: &mut dyn FnMut(&[u8]) -> Verdict) -> (Sequence, bool) {
    let mut shrinker = Shrinker {
        best: sequence.clone(),
        judge,
        tried: HashSet::new(),
        is_stopped: false,
    };
    loop {
        let before = shrinker.best.clone();
        shrinker.delete_requests();
        (0..shrinker.best.requests.len())
            .rev()
            .for_each(|index| shrinker.shrink_values(index));
        if shrinker.is_stopped || shrinker.best == before {
            return (shrinker.best, !shrinker.is_stopped);
        }
    }
}

/// An id of the same form as `value` that no object of the service is expected to have.
fn absent(value: &Value) -> Value {
    match value.as_str() {
        Some(text) if text.len() > ABSENT.to_string().len() && !text.contains(UNIQUE) => {
            text.replace(char::is_alphanumeric, "9").into()
        }
        Some(_) => ABSENT.to_string().into(),
        None => ABSENT.into(),
    }
}

/// The sequence with only the requests at `remaining`. A value that was linked to a removed request's
/// reply becomes an id that does not exist, so that it cannot name an object of an earlier candidate.
fn with_only(sequence: &Sequence, remaining: &[usize]) -> Sequence {
    let mut shorter = sequence.select(remaining);
    for (request, &index) in shorter.requests.iter_mut().zip(remaining) {
        for link in &sequence.requests[index].links {
            if let Some(value) = request
                .values
                .pointer(&link.to)
                .filter(|_| !request.is_linked(&link.to))
            {
                request.set(&link.to, absent(value));
            }
        }
    }
    shorter
}

struct Shrinker<'a> {
    best: Sequence,
    judge: &'a mut dyn FnMut(&[u8]) -> Verdict,
    /// No candidate runs twice, which also keeps two passes from undoing each other for ever.
    tried: HashSet<blake3::Hash>,
    is_stopped: bool,
}

impl Shrinker<'_> {
    fn attempt(&mut self, candidate: Sequence) -> Verdict {
        if self.is_stopped {
            return Verdict::Stop;
        } else if candidate == self.best {
            return Verdict::Fails;
        }
        let bytes = candidate.to_bytes();
        if candidate.requests.is_empty() || !self.tried.insert(blake3::hash(&bytes)) {
            return Verdict::Passes;
        }
        let verdict = (self.judge)(&bytes);
        self.is_stopped = verdict == Verdict::Stop;
        if verdict == Verdict::Fails {
            self.best = candidate;
        }
        verdict
    }

    fn edit(&mut self, index: usize, change: impl FnOnce(&mut Request) -> bool) -> Verdict {
        let mut candidate = self.best.clone();
        if change(&mut candidate.requests[index]) {
            self.attempt(candidate)
        } else {
            Verdict::Passes
        }
    }

    fn set(&mut self, index: usize, slot: &str, value: impl Into<Value>) -> Verdict {
        self.edit(index, |request| {
            request.set(slot, value.into());
            true
        })
    }

    fn delete_requests(&mut self) {
        let whole = self.best.clone();
        let all: Vec<_> = (0..whole.requests.len()).collect();
        minimize_list(&all, |remaining| self.attempt(with_only(&whole, remaining)));
    }

    fn shrink_values(&mut self, index: usize) {
        let mut position = 0;
        while !self.is_stopped
            && let Some(slot) = self.best.requests[index].slots().get(position)
        {
            if self.edit(index, |request| request.remove(slot)) != Verdict::Fails {
                self.simplify(index, slot);
                position += 1;
            }
        }
    }

    fn simplify(&mut self, index: usize, slot: &str) {
        let request = &self.best.requests[index];
        let Some(value) = request.values.pointer(slot).cloned() else {
            return;
        };
        if request.is_linked(slot) {
            self.edit(index, |request| {
                match request.values.pointer_mut(slot) {
                    Some(Value::String(unused)) => unused.clear(),
                    Some(unused) => *unused = 0.into(),
                    None => return false,
                }
                true
            });
            return;
        }
        let is_id = last_key(slot).to_ascii_lowercase().ends_with("id")
            && (value.is_string() || value.is_number());
        if is_id && self.set(index, slot, absent(&value)) == Verdict::Fails {
            return;
        }
        match value {
            Value::String(text) => self.shorten(index, slot, &text),
            Value::Number(number) => self.lower(index, slot, number.as_i64()),
            Value::Array(items)
                if items.len() > 2
                    && self.best.requests[index]
                        .links
                        .iter()
                        .all(|link| !link.to.starts_with(slot)) =>
            {
                let all: Vec<_> = items.iter().collect();
                minimize_list(&all, |remaining| {
                    let array: Value = remaining.iter().copied().cloned().collect();
                    self.set(index, slot, array)
                });
            }
            _ => {}
        }
    }

    fn shorten(&mut self, index: usize, slot: &str, text: &str) {
        let is_empty_allowed = !slot.starts_with("/path/");
        let plainest = ["", "a", UNIQUE]
            .into_iter()
            .filter(|plain| plain.len() <= text.len() && (is_empty_allowed || !plain.is_empty()));
        if plainest
            .into_iter()
            .any(|plain| self.set(index, slot, plain) == Verdict::Fails)
        {
            return;
        }
        let letters: Vec<char> = text.replace(UNIQUE, UNIQUE_LETTER).chars().collect();
        minimize_list(&letters, |remaining| {
            if remaining.is_empty() {
                return Verdict::Passes;
            }
            let text = String::from_iter(remaining);
            self.set(index, slot, text.replace(UNIQUE_LETTER, UNIQUE))
        });
    }

    /// Moves a number towards zero, by bisection.
    fn lower(&mut self, index: usize, slot: &str, number: Option<i64>) {
        if [0, 1]
            .into_iter()
            .any(|small| self.set(index, slot, small) == Verdict::Fails)
        {
            return;
        }
        let (mut passing, Some(mut failing)) = (0_i64, number) else {
            return;
        };
        // If one step towards zero already passes, the exact number matters, so bisection is skipped.
        if self.set(index, slot, failing - failing.signum()) != Verdict::Fails {
            return;
        }
        failing -= failing.signum();
        while failing.abs_diff(passing) > 1 && !self.is_stopped {
            let middle = passing.midpoint(failing);
            *if self.set(index, slot, middle) == Verdict::Fails {
                &mut failing
            } else {
                &mut passing
            } = middle;
        }
    }
}

#[cfg(test)]
mod tests {
    use cgfuzz_http::request::Link;
    use proptest::prelude::*;
    use serde_json::json;

    use super::*;

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: proptest::test_runner::RngSeed::Fixed(1), failure_persistence: None, cases: 40, ..ProptestConfig::default() })]

        #[test]
        fn only_what_the_bug_needs_is_left(noise in 0_usize..9, count in 41_i64.., text in "[a-z]{0,9}<[a-z]{0,9}") {
            let mut make = Request::new("POST", "/a");
            make.values = json!({"body": {"count": count, "text": text, "tags": [1, 2, 3]}, "query": {"x": 1}});
            let mut read = Request::new("GET", "/a/{id}");
            read.values = json!({"path": {"id": 7}});
            read.link(Link::new("/path/id", noise, "/id"));
            let padding = vec![Request::new("GET", "/"); noise];
            let whole = Sequence::new([padding.clone(), vec![make], padding, vec![read]].concat());
            let (case, is_minimal) = minimize(&Case::alone(&whole.to_bytes()), false, |bytes, _| {
                let requests = Sequence::parse(bytes).unwrap().requests;
                let fails = requests.iter().flat_map(|request| &request.links).any(|link| {
                    let body = &requests[link.reply].values["body"];
                    body["count"].as_i64() > Some(40) && body["text"].as_str().is_some_and(|text| text.contains('<'))
                });
                if fails { Verdict::Fails } else { Verdict::Passes }
            });
            let requests = Sequence::parse(&case.input).unwrap().requests;
            prop_assert!(is_minimal && requests.len() == 2);
            prop_assert_eq!(&requests[0].values, &json!({"body": {"count": 41, "text": "<"}}));
        }
    }
}
