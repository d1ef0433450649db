//! Recognises a stored finding whose id was made by an earlier signature scheme.
//!
//! The first knew nothing of where an exception or an uninitialized value came from, had no stack for a
//! signal such as SIGPIPE, knew fewer helpers, and never blamed Python's standard library. The second knew
//! fewer of the runtimes' messages and frames. Such a bug has another id today, so it is recognised by its stack.
//! The third knew no functions in stripped code, and blamed no installed library. Its id is computed again.

use super::frames::Place;
use super::names::Name;
use super::origin::{Origin, is_system_module, origin};
use super::site::OwnStacks;
use super::{Diagnosis, OtherStack};
use crate::class::{Class, Family};
use crate::report::{Frame, NO_EXCEPTION, Report};

/// The messages of an abort whose cause was not understood.
const UNEXPLAINED: [&str; 7] = [
    "SIGABRT",
    "SIGILL",
    "SIGTRAP",
    "killed by SIGABRT",
    "killed by SIGILL",
    "deadly signal",
    NO_EXCEPTION,
];

/// What a stored finding says about its failure, whatever its id is.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Outline {
    scheme: u32,
    /// Its id and its aliases.
    ids: Vec<String>,
    class: Class,
    message: String,
    /// The function and the line that it blames.
    place: (Option<String>, Option<u32>),
    calls: Vec<Call>,
}

/// A frame that is neither a runtime's nor a fuzzing engine's.
#[derive(Clone, Debug, PartialEq, Eq)]
struct Call {
    function: String,
    file_name: Option<String>,
    line: Option<u32>,
    /// Only in a stripped module, where nothing else tells frames apart.
    offset: Option<u64>,
}

impl Outline {
    pub fn new(
        scheme: u32,
        ids: Vec<String>,
        class: Class,
        message: &str,
        place: (Option<String>, Option<u32>),
        stack: &[Frame],
    ) -> Self {
        Self {
            scheme,
            ids,
            class,
            message: message.to_owned(),
            place,
            calls: calls(stack),
        }
    }

    /// Whether an earlier scheme would have stored `diagnosis` with this outline.
    pub fn fits(&self, diagnosis: &Diagnosis) -> bool {
        let earlier_id = diagnosis.third_scheme_id.as_ref();
        self.scheme < 2 && self.fits_first_scheme(diagnosis)
            || self.scheme < 3 && self.fits_second_scheme(diagnosis)
            || earlier_id.is_some_and(|id| self.ids.contains(id))
    }

    /// Whether the finding's own input, which once died without a stack, now dies of the same signal with one. That is
    /// so for a binary behind a script, and for a jump to a wild address.
    pub fn has_gained_stack(&self, now: &Diagnosis) -> bool {
        let is_same_signal = match self.class {
            Class::Segv => matches!(
                now.class().family(),
                Family::MemoryAccess | Family::Recursion
            ),
            Class::Abort => now.sanitizer.is_none() && !now.class().is_over_limit(),
            _ => self.class == now.class(),
        };
        self.calls.is_empty() && now.fatal && is_same_signal
    }

    fn fits_first_scheme(&self, diagnosis: &Diagnosis) -> bool {
        let class = diagnosis.class();
        if !diagnosis.may_differ_in_first_scheme {
            return false;
        } else if class.is_signal() && self.calls.is_empty() {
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
        let function = |call: &Call| (call.function.clone(), call.file_name.clone());
        is_same_class
            && self
                .calls
                .iter()
                .map(function)
                .eq(calls(stack).iter().map(function))
    }

    /// Whether it is the very same failure, on the same lines, of which more is understood today.
    fn fits_second_scheme(&self, diagnosis: &Diagnosis) -> bool {
        let class = diagnosis.class();
        let is_explained = UNEXPLAINED.contains(&self.message.as_str())
            && diagnosis.sanitizer.is_none()
            && matches!(
                class,
                Class::Abort
                    | Class::AssertionFailure
                    | Class::BadFree
                    | Class::DoubleFree
                    | Class::FortifyAbort
                    | Class::OutOfMemory
                    | Class::Panic
                    | Class::UncaughtException
            );
        let Some(innermost) = self.calls.first() else {
            return is_explained
                && self.message != diagnosis.message
                && calls(&diagnosis.stack).is_empty();
        };
        let is_same_message = self.message == diagnosis.message
            || self.class != class && diagnosis.message.contains(&self.message);
        // Further stacks, such as where the memory was freed, can tell two bugs with one faulting stack apart.
        let is_reclassified = diagnosis.other_stacks.is_empty()
            && (is_explained || is_same_message && self.place.1 == diagnosis.line);
        let blamed_a_runtime = self.class == class && self.place.0 != diagnosis.function;
        // Every stored finding is tried, so the cheap comparisons come first.
        (is_reclassified || blamed_a_runtime)
            && diagnosis
                .stack
                .iter()
                .any(|frame| frame.line == innermost.line)
            && self.calls == calls(&diagnosis.stack)
    }
}

fn calls(stack: &[Frame]) -> Vec<Call> {
    let mut calls = Vec::new();
    for frame in stack {
        let name = frame
            .function
            .as_deref()
            .map(Name::parse)
            .unwrap_or_default();
        if !matches!(origin(frame, &name), Origin::Runtime | Origin::Engine) {
            calls.push(Call {
                function: name.unqualified().to_owned(),
                file_name: frame.file_name().map(str::to_owned),
                line: frame.line,
                offset: frame.offset.filter(|_| frame.function.is_none()),
            });
        }
        // What calls a harness depends on the runtime's version.
        if name.unqualified() == "LLVMFuzzerTestOneInput" {
            break;
        }
    }
    calls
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

/// The report without what the fourth scheme has added to its frames, if there is any such thing.
pub(super) fn as_third_scheme_saw(report: &Report) -> Option<Report> {
    let is_changed = |frame: &Frame| {
        frame.stripped.is_some()
            || frame.is_in_target && frame.module.as_deref().is_some_and(is_system_module)
    };
    if !report.stack.iter().any(is_changed) {
        return None;
    }
    let mut report = report.clone();
    for frame in report.stacks_mut().flatten() {
        frame.stripped = None;
        frame.is_in_target = false;
    }
    Some(report)
}
