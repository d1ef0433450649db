//! Says in one sentence why a cause's findings belong together.

use std::collections::BTreeSet;

use super::readers::field_offsets;
use super::ties::{Rule, Tie};
use super::{obstacle, usable_explanation};
use crate::store::{Lean, Record};

const RANGES_NAMED: usize = 4;
const CLAUSES: usize = 2;

/// Ascending offsets in words, as in `bytes 4 and 12 to 15`.
pub fn describe_bytes(offsets: &[usize]) -> String {
    let runs = offsets.chunk_by(|one, next| one.checked_add(1) == Some(*next));
    let mut parts: Vec<_> = runs
        .clone()
        .take(RANGES_NAMED)
        .map(|run| match run {
            [first, .., last] => format!("{first} to {last}"),
            _ => run[0].to_string(),
        })
        .collect();
    if let more @ 1.. = runs.skip(RANGES_NAMED).map(<[_]>::len).sum() {
        parts.push(format!("{more} more"));
    }
    let noun = if offsets.len() == 1 { "byte" } else { "bytes" };
    match parts.split_last() {
        Some((last, earlier @ [_, ..])) => format!("{noun} {} and {last}", earlier.join(", ")),
        _ => format!("{noun} {}", parts.concat()),
    }
}

/// `ties` are those that joined the findings, and refer to `records`.
pub(super) fn sentence(findings: &[&Record], ties: &[Tie], records: &[Record]) -> String {
    if let [only] = findings {
        return of_one(only);
    }
    // Ties that would be put in the same words make one clause.
    let mut groups: Vec<(Tie, BTreeSet<usize>)> = Vec::new();
    for tie in ties {
        let words = |tie: &Tie| (tie.rule, tie.field.map(|field| field.reader.clone()));
        match groups
            .iter_mut()
            .find(|(first, _)| words(first) == words(tie))
        {
            Some((_, members)) => members.extend(tie.pair),
            None => groups.push((*tie, tie.pair.into())),
        }
    }
    groups.sort_by_key(|(_, members)| std::cmp::Reverse(members.len()));
    let mut clauses = Vec::new();
    for (tie, members) in groups.iter().take(CLAUSES) {
        let subject = match members.len() {
            2 if findings.len() == 2 => "both".to_owned(),
            count if count == findings.len() => format!("all {count}"),
            count => format!("{count} of them"),
        };
        clauses.push(format!(
            "{subject} {}",
            predicate(tie, &records[tie.pair[0]])
        ));
    }
    if groups.len() > CLAUSES {
        clauses.push("like evidence ties the rest to these".to_owned());
    }
    clauses.join("; ")
}

fn of_one(record: &Record) -> String {
    if let Some(obstacle) = obstacle(record) {
        return obstacle.to_owned();
    }
    match record.explanation() {
        None => "the experiments on its cause have not run yet".to_owned(),
        Some(found) => match (&found.obstacle, found.deciding_bytes.as_slice()) {
            (Some(obstacle), _) => obstacle.clone(),
            (None, []) => {
                "no change to a few of its bytes removes it and keeps its path".to_owned()
            }
            (None, offsets) => format!("it follows from {}", describe_bytes(offsets)),
        },
    }
}

/// `record` is the first of the tie's two.
fn predicate(tie: &Tie, record: &Record) -> String {
    let explanation = usable_explanation(record);
    let deciding = explanation.map_or(&[][..], |found| &found.deciding_bytes);
    let offsets = match explanation.zip(tie.field) {
        Some((found, field)) => field_offsets(&found.fields, field),
        None => deciding.to_vec(),
    };
    let bytes = format!("{} of {}", describe_bytes(&offsets), record.id);
    let function = explanation.and_then(|found| found.fault.function.as_deref());
    let function = function.unwrap_or("one function");
    let Some(field) = tie.field else {
        return match tie.rule {
            Rule::SameStatement => format!("show in one run, at one statement of {function}"),
            Rule::TurnsInto => {
                format!("fail in {function}, and other values in {bytes} turn one into another")
            }
            _ => format!("show in one run, and go away together when a value changes ({bytes})"),
        };
    };
    let read = format!("that {} reads ({bytes})", field.reader);
    match (tie.rule, field.lean) {
        (Rule::SameFunction, _) => {
            format!("fail alike in {function}, and depend on the field {read}")
        }
        (_, Lean::TooLarge) => format!("follow from too large a value in the field {read}"),
        (_, Lean::TooSmall) => format!("follow from too small a value in the field {read}"),
        (_, Lean::Neither) => format!("follow from the field {read}"),
    }
}
