//! Groups findings by cause, which is what one fix removes, and points at where that fix belongs.
//!
//! ```text
//! examine     runs the experiments on one finding, and makes the `Explanation` that its record keeps:
//!   neighbours  varies the input, and `neighbour_runs` runs the variants
//!   deciding    concludes which bytes decide the failure
//!   readers     finds the lines that read them
//!   suspects    ranks the places for a fix
//! ties        compares the explanations of two findings
//! ```
//!
//! A cause is only a view, made afresh from the records by [`group`]. Ids, re-checks and the gate stay with the
//! findings, so a wrong merge can hide nothing.

mod deciding;
mod evidence;
mod examine;
mod neighbour_runs;
mod neighbours;
mod readers;
mod suspects;
#[cfg(test)]
mod tests;
mod ties;

use std::collections::BTreeMap;

use cgfuzz_base::error::Result;
pub use evidence::describe_bytes;
pub(crate) use examine::Examiner;

use crate::case::Case;
use crate::class::Class;
use crate::store::{Explanation, Record, Reproducibility, Store, Suspect, TargetStatus};

/// A finding that follows from another points at the fix this many times less.
const CONSEQUENCE_DIVISOR: u32 = 3;

/// Findings that one fix is expected to remove.
#[derive(Debug)]
pub struct Cause<'a> {
    /// The first leads the cause, and gives it its id.
    pub findings: Vec<&'a Record>,
    /// Why these findings belong together or, for one alone, what is known of it or why nothing is.
    pub evidence: String,
    /// Best first. There are none if the experiments have not run or showed nothing.
    pub suspects: Vec<Suspect>,
}

impl<'a> Cause<'a> {
    pub fn leader(&self) -> &'a Record {
        self.findings[0]
    }
}

/// Why no experiment can be made on a finding, as a sentence, if that is so.
pub(crate) fn obstacle(record: &Record) -> Option<&'static str> {
    let is_service = record.targets.values().any(|in_target| {
        let command = in_target.command.as_ref();
        command.is_some_and(|command| command.service.is_some())
    });
    Some(match record.reproducibility {
        _ if is_service => {
            "it is a service's finding, and only a program's input is varied to find a cause"
        }
        _ if record.class() == Class::Timeout => {
            "it is a timeout, so no line fails and each experiment would take the whole time limit"
        }
        _ if record.class() == Class::OutOfMemory && record.message.contains("resident") => {
            "its memory grows past the limit, so no line fails and each experiment would fill that memory"
        }
        Reproducibility::Flaky => {
            "it fails only in some runs, so a changed input that passes would prove nothing"
        }
        Reproducibility::Stateful => {
            "it fails only after earlier inputs in the same process, so no bytes of one input decide it"
        }
        Reproducibility::Never => {
            "it has not failed again since it was found, so there is nothing to experiment on"
        }
        Reproducibility::Always => return None,
    })
}

/// The record's explanation, unless it shows nothing or the finding has since turned out to be unreliable.
pub(crate) fn usable_explanation(record: &Record) -> Option<&Explanation> {
    record
        .explanation()
        .filter(|found| found.obstacle.is_none() && obstacle(record).is_none())
}

/// Whether the experiments have yet to run on this finding with the program that has this hash.
pub(crate) fn is_due(record: &Record, program_hash: Option<&str>) -> bool {
    let is_current = |found: &Explanation| {
        found.obstacle.is_none() && !found.is_hurried && found.program.as_deref() == program_hash
    };
    obstacle(record).is_none() && !record.explanation().is_some_and(is_current)
}

/// The cases for [`Examiner::examine`]. Only the first is needed, so any other that is damaged is left out.
pub(crate) fn cases(store: &Store, record: &Record, in_target: &TargetStatus) -> Result<Vec<Case>> {
    let first = store.read_case(record, &in_target.inputs[0])?;
    let others = in_target.inputs[1..]
        .iter()
        .flat_map(|stored| store.read_case(record, stored));
    Ok(std::iter::once(first).chain(others).collect())
}

/// Every record is in exactly one cause. The causes come in the order of their first records in `records`.
pub fn group(records: &[Record]) -> Vec<Cause<'_>> {
    // A union-find forest, in which the root of each tree is its lowest index.
    let mut parents: Vec<_> = (0..records.len()).collect();
    let root = |parents: &mut Vec<usize>, mut index: usize| {
        while parents[index] != index {
            parents[index] = parents[parents[index]];
            index = parents[index];
        }
        index
    };
    let mut joining = ties::all(records);
    joining.retain(|tie| {
        let [one, other] = tie.pair.map(|index| root(&mut parents, index));
        parents[one.max(other)] = one.min(other);
        one != other
    });
    let mut groups = BTreeMap::<usize, (Vec<_>, Vec<_>)>::new();
    for (index, record) in records.iter().enumerate() {
        groups
            .entry(root(&mut parents, index))
            .or_default()
            .0
            .push(record);
    }
    for tie in joining {
        groups
            .entry(root(&mut parents, tie.pair[0]))
            .or_default()
            .1
            .push(tie);
    }
    let cause = |(mut findings, ties): (Vec<_>, Vec<_>)| {
        move_leader_first(&mut findings);
        Cause {
            evidence: evidence::sentence(&findings, &ties, records),
            suspects: suspects_of(&findings),
            findings,
        }
    };
    groups.into_values().map(cause).collect()
}

fn is_consequence(record: &Record) -> bool {
    usable_explanation(record).is_some_and(ties::is_consequence)
}

/// The leader is the oldest finding that follows from no other, so that a cause keeps its id as it grows.
fn move_leader_first(findings: &mut [&Record]) {
    let rank = |&place: &usize| {
        (
            is_consequence(findings[place]),
            &findings[place].first_seen,
            &findings[place].id,
        )
    };
    let leader = (0..findings.len()).min_by_key(rank).unwrap_or(0);
    findings[..=leader].rotate_right(1);
}

fn suspects_of(findings: &[&Record]) -> Vec<Suspect> {
    let mut roles = Vec::new();
    for record in findings {
        let divisor = if is_consequence(record) {
            CONSEQUENCE_DIVISOR
        } else {
            1
        };
        for suspect in usable_explanation(record)
            .iter()
            .flat_map(|found| &found.suspects)
        {
            let mut role = Suspect {
                weight: suspect.weight.div_ceil(divisor),
                ..suspect.clone()
            };
            // Offsets are those of one input, which is the leader's unless another is named.
            if role.reason.starts_with(suspects::READS) && record.id != findings[0].id {
                role.reason = format!("{} of {}", role.reason, record.id);
            }
            roles.push(role);
        }
    }
    suspects::combine(roles)
}
