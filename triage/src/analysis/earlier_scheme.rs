//! Recognises a stored finding whose id was made by the first signature scheme.
//!
//! That scheme knew nothing of where an exception or an uninitialized value came from, had no stack for a
//! signal such as SIGPIPE, knew fewer helpers, and never blamed Python's standard library. Such a bug has
//! another id today, so it is recognised by the functions on its stack.

use super::frames::Place;
use super::names::Name;
use super::origin::{Origin, origin};
use super::site::OwnStacks;
use super::{Diagnosis, OtherStack};
use crate::class::Class;
use crate::report::{Frame, Report};

/// What a stored finding says about its failure, whatever its id is.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Outline {
    class: Class,
    message: String,
    /// Each with the name of its file.
    functions: Vec<(String, Option<String>)>,
}

impl Outline {
    pub fn new(class: Class, message: &str, stack: &[Frame]) -> Self {
        Self {
            class,
            message: message.to_owned(),
            functions: functions(stack),
        }
    }

    /// Whether the first scheme would have stored `diagnosis` with this outline, and under another id.
    pub fn fits(&self, diagnosis: &Diagnosis) -> bool {
        let class = diagnosis.class();
        if !diagnosis.may_differ_in_first_scheme {
            return false;
        } else if class.is_signal() && self.functions.is_empty() {
            // Most signals were known only by their numbers.
            let number = self.message.strip_prefix("killed by signal ");
            let renamed = number
                .and_then(|number| number.parse().ok())
                .map(Report::from_signal);
            return renamed.map_or(self.message == diagnosis.message, |now| {
                now.class() == class
            });
        }
        let passed_on = [OtherStack::RETHROWN, OtherStack::TERMINATED];
        let mut others = diagnosis.other_stacks.iter();
        let last = others.rfind(|other| passed_on.contains(&other.event.as_str()));
        let stack = last.map_or(&diagnosis.stack, |last| &last.frames);
        let is_same_class =
            self.class == class || self.class == Class::Unknown && class.is_signal();
        is_same_class && self.functions == functions(stack)
    }
}

fn functions(stack: &[Frame]) -> Vec<(String, Option<String>)> {
    let mut functions = Vec::new();
    for frame in stack {
        let name = frame
            .function
            .as_deref()
            .map(Name::parse)
            .unwrap_or_default();
        if !matches!(origin(frame, &name), Origin::Runtime | Origin::Engine) {
            functions.push((
                name.unqualified().to_owned(),
                frame.file_name().map(str::to_owned),
            ));
        }
        // What calls a harness depends on the runtime's version.
        if name.unqualified() == "LLVMFuzzerTestOneInput" {
            break;
        }
    }
    functions
}

/// Whether a rule that the first scheme lacked applies to this report.
pub(super) fn may_differ_in_first_scheme(report: &Report, stacks: &OwnStacks) -> bool {
    let class = report.class();
    // A measured frame is in Python's standard library, and yet is the code under test.
    let is_measured = |place: &Place| place.frame.is_measured;
    class.is_signal()
        || class == Class::UseOfUninitializedValue
        || !report.rethrows.is_empty()
        // Outside races and lock-order inversions, `other` is a stack such as a chained exception's cause.
        || !report.other.is_empty() && !matches!(class, Class::DataRace | Class::LockOrderInversion)
        || stacks.fault.iter().any(is_measured)
}
