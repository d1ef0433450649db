//! Solves the service's logged comparisons: where a request holds one operand, the other is tried there.

use std::collections::HashSet;
use std::hash::{DefaultHasher, Hash, Hasher};

use cgfuzz_http::request::Sequence;
use cgfuzz_http::request::sequence::{UNIQUE, plain};
use serde_json::Value;

use super::tasks::Priority;

/// Remembers past attempts, so that a comparison that every request makes is not retried for every entry.
#[derive(Default)]
pub struct Solver {
    tried: HashSet<u64>,
}

const MAX_TRIED: usize = 1 << 18;
const MAX_CANDIDATES: usize = 128;
/// An operand shorter than this occurs in most values by chance, so a match on it gets a lower priority.
const MIN_DISTINCTIVE_LENGTH: usize = 3;

/// Returns the values to try in place of `old`, given that the service compared `found` with `wanted`.
fn replacements(old: &Value, found: &str, wanted: &str) -> Vec<Value> {
    let text = plain(old);
    match (old, wanted.parse::<i64>()) {
        (Value::Number(_), Ok(number)) if text == found => [0, 1, -1]
            .into_iter()
            .map(|step| number.saturating_add(step).into())
            .collect(),
        (Value::String(_), _) if text.eq_ignore_ascii_case(found) => vec![wanted.into()],
        (Value::String(_), _) if !found.is_empty() && text.contains(found) => {
            let ends = text
                .strip_suffix(found)
                .map(|start| format!("{start}{wanted}").into());
            [text.replacen(found, wanted, 1).into()]
                .into_iter()
                .chain(ends)
                .collect()
        }
        // The service may have compared the string's length, so strings of the wanted length are tried.
        (Value::String(_), Ok(length @ 0..=4096)) if found == text.chars().count().to_string() => {
            [0, 1]
                .into_iter()
                .map(|more| {
                    text.chars()
                        .chain(['a'])
                        .cycle()
                        .take(length as usize + more)
                        .collect::<String>()
                        .into()
                })
                .collect()
        }
        _ => Vec::new(),
    }
}

/// The sequence as the service saw it, with `word` in place of each placeholder for a unique value.
pub fn with_unique_filled_in(sequence: &Sequence, word: &str) -> Sequence {
    let mut fixed = sequence.clone();
    for request in &mut fixed.requests {
        cgfuzz_http::request::sequence::replace_text(&mut request.values, UNIQUE, word);
    }
    fixed
}

impl Solver {
    /// Notes an attempt, and returns whether it is new.
    pub fn is_first(&mut self, attempt: impl Hash) -> bool {
        if self.tried.len() > MAX_TRIED {
            self.tried.clear();
        }
        let mut hasher = DefaultHasher::new();
        attempt.hash(&mut hasher);
        self.tried.insert(hasher.finish())
    }

    /// Returns changed copies of `sequence` that may satisfy the comparisons. `seen` is the
    /// sequence as it was sent. `context` is a hash of the lines that it ran: a change is tried
    /// again only where that differs.
    pub fn candidates(
        &mut self,
        sequence: &Sequence,
        seen: &Sequence,
        comparisons: &[(String, String)],
        context: u64,
    ) -> Vec<(Priority, Sequence)> {
        let mut changes = Vec::new();
        for (index, request) in seen.requests.iter().enumerate().rev() {
            let operation = request.operation();
            for slot in request
                .slots()
                .into_iter()
                .filter(|slot| !request.is_linked(slot))
            {
                let Some(old) = request
                    .values
                    .pointer(&slot)
                    .filter(|old| old.is_string() || old.is_number())
                else {
                    continue;
                };
                let text = plain(old);
                for (found, wanted) in comparisons {
                    let news = replacements(old, found, wanted);
                    let is_whole = text.eq_ignore_ascii_case(found);
                    if news.is_empty()
                        || !self.is_first((&operation, &slot, wanted, is_whole, context))
                    {
                        continue;
                    }
                    let is_telling = is_whole || found.len() >= MIN_DISTINCTIVE_LENGTH;
                    let priority = if !self.is_first((&operation, &slot, wanted, is_telling)) {
                        Priority::Repeat
                    } else if is_telling && self.is_first((&slot, wanted)) {
                        Priority::NewValue
                    } else {
                        Priority::Variation
                    };
                    changes.extend(
                        news.into_iter()
                            .map(|new| (priority, index, slot.clone(), new)),
                    );
                }
            }
        }
        changes.sort_by_key(|&(priority, ..)| priority);
        let apply = |(priority, index, slot, new): (Priority, usize, String, Value)| {
            let mut candidate = sequence.clone();
            candidate.requests[index].set(&slot, new);
            (priority, candidate)
        };
        changes
            .into_iter()
            .take(MAX_CANDIDATES)
            .map(apply)
            .collect()
    }
}
