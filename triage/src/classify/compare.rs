//! Judges whether two saved reports of one family and one function show the same bug.

use std::collections::HashSet;
use std::sync::Arc;

use super::revisions::{Move, Revisions};
use super::sighting::{Sighting, Spot};
use crate::analysis::is_entry_point;
use crate::class::{Class, Family};

/// Stacks that agree this far are one bug, whoever allocated the memory.
const DECISIVE_FRAMES: usize = 3;

/// How surely two reports are one bug. Later variants are surer.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Verdict {
    /// They must stay apart, even if a third report resembles both.
    Different,
    Unknown,
    /// They agree as far as the less complete one goes.
    Compatible,
    Moved,
    MovedUniformly,
    Same,
}

/// What all the logs together show.
#[derive(Default)]
pub(super) struct Context {
    pub revisions: Revisions,
    /// Functions that other kinds of failure pass through, such as a dispatcher.
    pub thoroughfares: HashSet<Arc<str>>,
}

fn differ<T: PartialEq>(a: Option<T>, b: Option<T>) -> bool {
    a.zip(b).is_some_and(|(a, b)| a != b)
}

/// How many frames, from the innermost, are in the same functions, and how many on the same lines.
pub(super) fn shared_frames(a: &Sighting, b: &Sighting) -> (usize, usize) {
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

pub(super) fn compare(a: &Sighting, b: &Sighting, context: &Context) -> Verdict {
    match a.key.family {
        Family::Recursion => compare_cycles(&a.key.site, &b.key.site),
        Family::Of(Class::Timeout) => compare_hangs(a, b, context),
        _ if contradict(a, b) => Verdict::Different,
        _ => compare_sites(a, b, context).min(compare_owners(a, b)),
    }
}

/// Whether the details rule out one bug. One instruction is one bug, whatever else it reported.
fn contradict(a: &Sighting, b: &Sighting) -> bool {
    let is_same_instruction =
        a.instruction.is_some() && a.instruction == b.instruction && a.stack == b.stack;
    let details = [&a.key.detail, &b.key.detail]
        .map(|detail| Some(detail).filter(|detail| !detail.is_empty()));
    let is_same_build = a.build.is_some() && a.build == b.build;
    let is_other_variable = is_same_build
        && a.instruction != b.instruction
        && differ(a.key.variable.as_ref(), b.key.variable.as_ref());
    let lines = [a, b].map(|sighting| sighting.key.site.first().and_then(|spot| spot.line));
    let is_other_scope = (lines[0].is_none() || lines[0] != lines[1])
        && differ(a.key.scope.as_ref(), b.key.scope.as_ref());
    !is_same_instruction && (differ(details[0], details[1]) || is_other_variable || is_other_scope)
}

fn compare_sites(a: &Sighting, b: &Sighting, context: &Context) -> Verdict {
    let (site_a, site_b) = (&a.key.site[..], &b.key.site[..]);
    let same_words = a.words == b.words;
    // Words of the function's own show that it found the fault itself, whoever called it.
    let speaks_for_itself =
        same_words && a.words.as_ref().is_some_and(|words| words.contains(' ')) && a.has_own_words;
    let depth = if speaks_for_itself { 1 } else { usize::MAX };
    let mut verdict = if site_a.len() == site_b.len() || speaks_for_itself {
        Verdict::Same
    } else {
        Verdict::Compatible
    };
    if !same_words && site_a.len().min(site_b.len()) < 2 && a.stack.len().min(b.stack.len()) < 2 {
        return Verdict::Unknown;
    }
    for (index, (from, to)) in site_a.iter().zip(site_b).take(depth).enumerate() {
        if differ(from.name.as_ref(), to.name.as_ref()) {
            // Without debug information, an inlined caller leaves no frame.
            let lost_frame = |spot: &Spot, other: &Sighting| {
                spot.line.is_none()
                    && other
                        .stack
                        .iter()
                        .skip(index)
                        .any(|outer| outer.name == spot.name && outer.line.is_some())
            };
            return if lost_frame(from, b) || lost_frame(to, a) {
                Verdict::Compatible
            } else {
                Verdict::Different
            };
        }
        if differ(from.file.as_ref(), to.file.as_ref())
            || differ(from.code.as_ref(), to.code.as_ref())
        {
            return Verdict::Different;
        }
        verdict = verdict.min(match (from.line, to.line) {
            _ if !a.lines_count || from.line == to.line => Verdict::Same,
            (None, _) | (_, None) => Verdict::Compatible,
            _ => match context.revisions.judge((a, from), (b, to)) {
                Move::Impossible => Verdict::Different,
                Move::Uniform if same_words || index > 0 || site_a.len() > 1 => {
                    Verdict::MovedUniformly
                }
                Move::Likely if same_words => Verdict::Moved,
                _ => Verdict::Unknown,
            },
        });
    }
    verdict
}

/// A function that overruns the buffers of two owners is their helper, and shows two bugs.
fn compare_owners(a: &Sighting, b: &Sighting) -> Verdict {
    let (Some(owner_a), Some(owner_b)) = (&a.key.owner, &b.key.owner) else {
        return if a.key.owner == b.key.owner {
            Verdict::Same
        } else {
            Verdict::Compatible
        };
    };
    let (same_functions, same_lines) = shared_frames(a, b);
    let is_other_buffer =
        differ(owner_a.buffer.as_ref(), owner_b.buffer.as_ref()) && same_lines == 1;
    let is_same_path = same_functions >= DECISIVE_FRAMES.min(a.stack.len().max(b.stack.len()));
    // Without debug information, an owner that was inlined shows as its caller.
    let was_inlined = |bare: &Sighting, name: &Arc<str>, full: &Sighting| {
        bare.stack.iter().all(|spot| spot.line.is_none())
            && full
                .stack
                .iter()
                .any(|spot| spot.line.is_some() && spot.name.as_ref() == Some(name))
    };
    if was_inlined(a, &owner_a.name, b) || was_inlined(b, &owner_b.name, a) {
        Verdict::Compatible
    } else if is_other_buffer || (owner_a.name != owner_b.name && !is_same_path) {
        Verdict::Different
    } else {
        Verdict::Same
    }
}

fn compare_cycles(a: &[Spot], b: &[Spot]) -> Verdict {
    let within = |few: &[Spot], many: &[Spot]| {
        few.iter().all(|spot| {
            many.iter().any(|other| {
                other.name == spot.name && !differ(other.file.as_ref(), spot.file.as_ref())
            })
        })
    };
    // Without debug information, the inlined functions of a cycle leave no frames.
    let may_lack_frames = |site: &[Spot]| site.first().is_some_and(|spot| spot.line.is_none());
    match (within(a, b), within(b, a)) {
        (true, true) => Verdict::Same,
        (true, _) if may_lack_frames(a) => Verdict::Compatible,
        (_, true) if may_lack_frames(b) => Verdict::Compatible,
        _ => Verdict::Different,
    }
}

/// Each log caught its hang at one instant, in the loop or in anything that the loop calls.
fn compare_hangs(a: &Sighting, b: &Sighting, context: &Context) -> Verdict {
    let outer = a
        .stack
        .iter()
        .rev()
        .zip(b.stack.iter().rev())
        .take_while(|(a, b)| a.name == b.name)
        .count();
    if outer == a.stack.len() && outer == b.stack.len() {
        return Verdict::Same;
    }
    // The innermost function that both are in.
    let in_b = |spot: &&Spot| b.stack.iter().any(|other| other.name == spot.name);
    let Some(meeting) = a
        .stack
        .iter()
        .find(in_b)
        .and_then(|spot| spot.name.as_ref())
    else {
        return Verdict::Different;
    };
    let stopped_there = [a, b].map(|sighting| {
        sighting.stack.first().and_then(|spot| spot.name.as_ref()) == Some(meeting)
    });
    if is_entry_point(meeting) || context.thoroughfares.contains(meeting) {
        if stopped_there.contains(&true) {
            Verdict::Compatible
        } else {
            Verdict::Different
        }
    } else if stopped_there == [true, true] {
        // A shared callee says little about which loop called it.
        Verdict::Compatible
    } else if stopped_there.contains(&true) {
        Verdict::Moved
    } else if a.stack.iter().any(|spot| {
        spot.name
            .as_ref()
            .is_some_and(|name| context.thoroughfares.contains(name))
    }) {
        Verdict::Compatible
    } else {
        Verdict::Unknown
    }
}
