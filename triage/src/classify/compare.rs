//! Judges whether two saved reports of one family and one function show the same bug.

use std::collections::HashSet;
use std::sync::Arc;

use super::fingerprint::{BareFrame, Fingerprint};
use super::revisions::{LineMove, Revisions};
use crate::analysis::is_entry_point;
use crate::class::{Class, Family};

/// Stacks whose innermost functions agree to this depth are one bug, whoever allocated the memory.
const DECISIVE_FRAMES: usize = 3;

/// How surely two reports are one bug. Later variants are surer.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Likeness {
    /// They must stay apart, even if a third report resembles both.
    Different,
    Unknown,
    /// They agree as far as the less complete one goes.
    Compatible,
    /// Their lines differ, as they would after an edit further up in the file.
    Moved,
    /// Like `Moved`, but all the lines differ by the same amount.
    MovedUniformly,
    Same,
}

/// What all the logs together show.
#[derive(Default)]
pub(super) struct Survey {
    pub revisions: Revisions,
    /// Functions that other kinds of failure pass through, such as a dispatcher.
    pub shared_callers: HashSet<Arc<str>>,
}

fn differ<T: PartialEq>(a: Option<T>, b: Option<T>) -> bool {
    a.zip(b).is_some_and(|(a, b)| a != b)
}

/// How many frames, from the innermost, are in the same functions, and how many on the same lines.
pub(super) fn shared_frames(a: &Fingerprint, b: &Fingerprint) -> (usize, usize) {
    let shared = || {
        a.stack
            .iter()
            .zip(&b.stack)
            .take_while(|(a, b)| a.name == b.name)
    };
    (
        shared().count(),
        shared().take_while(|(a, b)| a.line == b.line).count(),
    )
}

pub(super) fn compare(a: &Fingerprint, b: &Fingerprint, survey: &Survey) -> Likeness {
    match a.key.family {
        Family::Recursion => compare_cycles(&a.key.site, &b.key.site),
        Family::Of(Class::Timeout) => compare_hangs(a, b, survey),
        _ if contradict(a, b) => Likeness::Different,
        _ => compare_sites(a, b, survey).min(compare_owners(a, b)),
    }
}

/// Whether the reports' details, variables or scopes show that they are two bugs. They never do if both have
/// the same faulting instruction and the same stack.
fn contradict(a: &Fingerprint, b: &Fingerprint) -> bool {
    let is_same_instruction =
        a.instruction.is_some() && a.instruction == b.instruction && a.stack == b.stack;
    let details = [&a.key.detail, &b.key.detail]
        .map(|detail| Some(detail).filter(|detail| !detail.is_empty()));
    let is_same_build = a.build.is_some() && a.build == b.build;
    let is_other_variable = is_same_build
        && a.instruction != b.instruction
        && differ(a.key.variable.as_ref(), b.key.variable.as_ref());
    let lines = [a, b].map(|fingerprint| fingerprint.key.site.first().and_then(|frame| frame.line));
    let is_other_scope = (lines[0].is_none() || lines[0] != lines[1])
        && differ(a.key.scope.as_ref(), b.key.scope.as_ref());
    !is_same_instruction && (differ(details[0], details[1]) || is_other_variable || is_other_scope)
}

fn compare_sites(a: &Fingerprint, b: &Fingerprint, survey: &Survey) -> Likeness {
    let site_a = &a.key.site[..];
    let site_b = &b.key.site[..];
    let is_same_message = a.raised_message == b.raised_message;
    // A function that raises a message of its own found the fault itself, so its callers do not matter.
    let is_own_check = is_same_message
        && a.raised_message
            .as_ref()
            .is_some_and(|raised_message| raised_message.contains(' '))
        && a.has_own_message;
    let depth = if is_own_check { 1 } else { usize::MAX };
    let mut likeness = if site_a.len() == site_b.len() || is_own_check {
        Likeness::Same
    } else {
        Likeness::Compatible
    };
    if !is_same_message
        && site_a.len().min(site_b.len()) < 2
        && a.stack.len().min(b.stack.len()) < 2
    {
        return Likeness::Unknown;
    }
    for (index, (from, to)) in site_a.iter().zip(site_b).take(depth).enumerate() {
        if differ(from.name.as_ref(), to.name.as_ref()) {
            // Without debug information, an inlined caller leaves no frame.
            let lost_frame = |frame: &BareFrame, other: &Fingerprint| {
                let is_it = |outer: &BareFrame| outer.name == frame.name && outer.line.is_some();
                frame.line.is_none() && other.stack.iter().skip(index).any(is_it)
            };
            return if lost_frame(from, b) || lost_frame(to, a) {
                Likeness::Compatible
            } else {
                Likeness::Different
            };
        }
        if differ(from.file.as_ref(), to.file.as_ref())
            || differ(from.code.as_ref(), to.code.as_ref())
        {
            return Likeness::Different;
        }
        likeness = likeness.min(match (from.line, to.line) {
            _ if !a.lines_matter || from.line == to.line => Likeness::Same,
            (None, _) | (_, None) => Likeness::Compatible,
            _ => match survey.revisions.judge((a, from), (b, to)) {
                LineMove::Impossible => Likeness::Different,
                LineMove::Uniform if is_same_message || index > 0 || site_a.len() > 1 => {
                    Likeness::MovedUniformly
                }
                LineMove::Likely if is_same_message => Likeness::Moved,
                _ => Likeness::Unknown,
            },
        });
    }
    likeness
}

/// Compares who owns the overrun buffers. If a function such as a copy routine overruns buffers of two
/// different owners, it is taken for a mere helper, and each owner has a bug of its own.
fn compare_owners(a: &Fingerprint, b: &Fingerprint) -> Likeness {
    let (Some(owner_a), Some(owner_b)) = (&a.key.owner, &b.key.owner) else {
        return if a.key.owner == b.key.owner {
            Likeness::Same
        } else {
            Likeness::Compatible
        };
    };
    let (same_functions, same_lines) = shared_frames(a, b);
    let is_other_buffer =
        differ(owner_a.buffer.as_ref(), owner_b.buffer.as_ref()) && same_lines == 1;
    let is_same_path = same_functions >= DECISIVE_FRAMES.min(a.stack.len().max(b.stack.len()));
    // Without debug information, an owner that was inlined shows as its caller.
    let was_inlined = |bare: &Fingerprint, name: &Arc<str>, full: &Fingerprint| {
        bare.stack.iter().all(|frame| frame.line.is_none())
            && full
                .stack
                .iter()
                .any(|frame| frame.line.is_some() && frame.name.as_ref() == Some(name))
    };
    if was_inlined(a, &owner_a.name, b) || was_inlined(b, &owner_b.name, a) {
        Likeness::Compatible
    } else if is_other_buffer || (owner_a.name != owner_b.name && !is_same_path) {
        Likeness::Different
    } else {
        Likeness::Same
    }
}

/// Compares two stack overflows by the functions that make up their recursion.
fn compare_cycles(a: &[BareFrame], b: &[BareFrame]) -> Likeness {
    let within = |few: &[BareFrame], many: &[BareFrame]| {
        few.iter().all(|frame| {
            many.iter().any(|other| {
                other.name == frame.name && !differ(other.file.as_ref(), frame.file.as_ref())
            })
        })
    };
    // Without debug information, the inlined functions of a cycle leave no frames.
    let may_lack_frames =
        |site: &[BareFrame]| site.first().is_some_and(|frame| frame.line.is_none());
    match (within(a, b), within(b, a)) {
        (true, true) => Likeness::Same,
        (true, _) if may_lack_frames(a) => Likeness::Compatible,
        (_, true) if may_lack_frames(b) => Likeness::Compatible,
        _ => Likeness::Different,
    }
}

/// Compares two hangs. Each stack is a snapshot, taken in the endless loop or in anything that it calls, so
/// one bug can show different innermost frames.
fn compare_hangs(a: &Fingerprint, b: &Fingerprint, survey: &Survey) -> Likeness {
    let from_outermost = a.stack.iter().rev().zip(b.stack.iter().rev());
    let outer = from_outermost.take_while(|(a, b)| a.name == b.name).count();
    if outer == a.stack.len() && outer == b.stack.len() {
        return Likeness::Same;
    }
    // The innermost function that both are in.
    let in_b = |frame: &&BareFrame| b.stack.iter().any(|other| other.name == frame.name);
    let meeting = a.stack.iter().find(in_b);
    let Some(meeting) = meeting.and_then(|frame| frame.name.as_ref()) else {
        return Likeness::Different;
    };
    let stopped_there = [a, b].map(|fingerprint| {
        let innermost = fingerprint.stack.first();
        innermost.and_then(|frame| frame.name.as_ref()) == Some(meeting)
    });
    if is_entry_point(meeting) || survey.shared_callers.contains(meeting) {
        if stopped_there.contains(&true) {
            Likeness::Compatible
        } else {
            Likeness::Different
        }
    } else if stopped_there == [true, true] {
        // A shared callee says little about which loop called it.
        Likeness::Compatible
    } else if stopped_there.contains(&true) {
        Likeness::Moved
    } else if a.stack.iter().any(|frame| {
        frame
            .name
            .as_ref()
            .is_some_and(|name| survey.shared_callers.contains(name))
    }) {
        Likeness::Compatible
    } else {
        Likeness::Unknown
    }
}
