//! Moves a report from the place that passed an exception or a panic on to the place where it began.

use std::mem::{replace, take};

use super::frames::FrameRules;
use crate::class::Class;
use crate::report::{Frame, Report};

/// The stacks must have been symbolized.
pub(super) fn move_to_origin(report: &mut Report, rules: &mut FrameRules) {
    let mut thrown = take(&mut report.thrown);
    // The runtime keeps only the inner frames of a throw, and all of those may be a library's.
    if rules.own_places(&thrown).is_empty() {
        thrown.clear();
    }
    match report.class() {
        Class::UncaughtException => {
            move_to(report, thrown);
            // `std::throw_with_nested` only wraps the exception that it is handling.
            let wrappers = ["std::_Nested_exception<", "::__nested<"];
            let is_nested = wrappers.iter().any(|name| report.message.contains(name));
            if is_nested && !rules.own_places(&report.other).is_empty() {
                let nested = take(&mut report.other);
                move_to(report, nested);
            }
        }
        Class::Panic => {
            if let Some(first) = first_panic(report) {
                move_to(report, first);
            }
        }
        // A handler that aborts or exits does so for exceptions from anywhere.
        _ if report.other.is_empty() => report.other = thrown,
        _ => {}
    }
}

fn move_to(report: &mut Report, origin: Vec<Frame>) {
    if !origin.is_empty() {
        let later = replace(&mut report.stack, origin);
        report.rethrows.insert(0, later);
    }
}

/// The stack of the panic that printed the report's message, if a later one has ended the program.
fn first_panic(report: &Report) -> Option<Vec<Frame>> {
    let printed_message = |stack: &&Vec<Frame>| {
        let location = report.location.as_ref();
        location.is_some_and(|location| stack.iter().any(|frame| frame.is_on_line_of(location)))
    };
    let is_resumed = |stack: &[Frame]| calls(stack, "resume_unwind");
    let mut earlier = report.earlier_panics.iter();
    if is_resumed(&report.stack) {
        let named = earlier
            .clone()
            .filter(|stack| !is_resumed(stack))
            .find(printed_message);
        named
            .or_else(|| earlier.find(|stack| !is_resumed(stack)))
            .cloned()
    } else if printed_message(&&report.stack) {
        None
    } else {
        earlier.find(printed_message).cloned()
    }
}

pub(super) fn calls(stack: &[Frame], part_of_name: &str) -> bool {
    let mut names = stack.iter().filter_map(|frame| frame.function.as_deref());
    names.any(|name| name.contains(part_of_name))
}
