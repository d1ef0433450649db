//! Finds the crash reports in a program's output: one parser per format, one [`Report`] type.
//!
//! Parsing is pure, and takes time in proportion to the text, whatever the text is.

mod assertion;
mod frame;
mod gdb;
mod join;
mod last_words;
mod lines;
mod mask;
mod own_output;
mod python;
mod raw_key;
mod rust;
mod sanitizer;
mod signal;
mod stream;
mod ubsan;
mod windows;

use cgfuzz_runner::{Sanitizer, Sanitizers};
use serde::{Deserialize, Serialize};

use crate::class::Class;

pub(crate) use assertion::parse_line as parse_assertion;
pub use frame::Frame;
pub(crate) use frame::StrippedFunction;
pub(crate) use frame::{TRAP_MESSAGE, base_name, parse_sanitizer_frame, with_slashes};
use join::{Found, Joiner};
pub(crate) use last_words::{HEAP_CORRUPTION, NO_EXCEPTION, heap_failure_in};
use lines::{Dialect, LineCursor};
pub(crate) use mask::mask_values;
pub(crate) use own_output::report_ranges;
pub(crate) use rust::BROKEN_PRECONDITION;
pub(crate) use stream::ReportStream;

/// Reports past this many in one text are not read.
pub const MAX_REPORTS: usize = 100_000;
/// The innermost frames kept of any stack. Sanitizers print at most 256.
const MAX_FRAMES: usize = 256;
/// Once a text has given this many frames, further stacks are cut short, to bound memory.
const FRAME_BUDGET: usize = 500_000;
const FRAMES_OVER_BUDGET: usize = 12;
const MAX_SAMPLES: usize = 64;
const MAX_MESSAGE_BYTES: usize = 500;
pub(crate) const MAX_TEXT_BYTES: usize = 128 * 1024;
/// The most lines between a message, such as a failed assertion, and the report of the abort after it.
const MAX_GAP_LINES: usize = 40;

/// One failure, as the program or its sanitizer described it.
///
/// Of its serialized form, only the public fields are stable.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
#[non_exhaustive]
#[expect(
    clippy::struct_excessive_bools,
    reason = "independent facts about one failure"
)]
pub struct Report {
    /// The kind of failure, such as `heap-buffer-overflow` or `KeyError`.
    pub class: String,
    /// One line that describes the failure.
    pub message: String,
    /// False for undefined behaviour that the program may have survived.
    pub fatal: bool,
    /// The faulting stack, innermost frame first.
    pub stack: Vec<Frame>,
    /// The report's own lines, without the output around them.
    pub text: String,
    /// The sanitizer without which this failure goes unseen.
    pub(crate) sanitizer: Option<String>,
    /// The source location that the message itself names, as an assertion's or UBSan's does.
    pub(crate) location: Option<Frame>,
    /// Text that tells two failures in one function apart when their source lines cannot.
    pub(crate) detail: String,
    pub(crate) access: Option<Access>,
    /// The program chose to fail here: `raise`, `throw` or `panic!`.
    pub(crate) explicit: bool,
    /// The class is the name of a Python exception.
    pub(crate) python: bool,
    pub(crate) freed: Vec<Frame>,
    /// Where the memory came from: an allocation, or the frame that holds the variable.
    pub(crate) allocated: Vec<Frame>,
    /// The stack or global variable that was overrun, or never initialized.
    pub(crate) variable: Option<String>,
    /// The other access of a race, or the cause of a chained exception.
    pub(crate) other: Vec<Frame>,
    /// Where the C++ exception that was being handled was first thrown, if `stack` no longer shows it.
    pub(crate) thrown: Vec<Frame>,
    /// The Rust panics that were caught before this failure, latest first.
    pub(crate) earlier_panics: Vec<Vec<Frame>>,
    /// Once analysis has made `stack` an exception's origin: where it was passed on, earliest first.
    pub(crate) rethrows: Vec<Vec<Frame>>,
    /// A timer's signal has stopped running code, so the stack is a matter of chance.
    pub(crate) is_place_arbitrary: bool,
    /// Further stacks that were sampled during the same hang.
    pub(crate) samples: Vec<Vec<Frame>>,
    /// The request that a service failed on, as `GET /notes/{id}`.
    pub(crate) operation: Option<String>,
    #[serde(skip)]
    role: Role,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub(crate) enum Access {
    Read,
    Write,
    Execute,
}

/// How a piece of output combines with its neighbours into one report.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
enum Role {
    #[default]
    Whole,
    /// Says why the process is about to die.
    LastWords,
    /// Says that the process died, but not why.
    Death,
    /// Is only a consequence of the report before it, such as a second panic.
    Echo,
    /// The Python frames under the native ones of the report before it.
    Caller,
    /// A shell's notice or a lone summary, used when there is nothing better.
    Fallback,
}

impl Report {
    pub(crate) fn stacks_mut(&mut self) -> impl Iterator<Item = &mut Vec<Frame>> {
        let stacks = [
            &mut self.stack,
            &mut self.freed,
            &mut self.allocated,
            &mut self.other,
            &mut self.thrown,
        ];
        let further = self.samples.iter_mut().chain(&mut self.earlier_panics);
        stacks.into_iter().chain(further)
    }

    /// A report for a process that failed and printed nothing usable.
    pub fn without_stack(class: &str, message: &str) -> Self {
        let mut report = Self::new(&Class::of(class), message);
        report.detail = mask_values(&report.message);
        report.text = format!("{}\n", report.message);
        report
    }

    /// A report for a process that a signal ended silently.
    pub fn from_signal(number: i32) -> Self {
        let name = signal::name(number);
        let class = signal::class_of_death(&name);
        let mut report = Self::without_stack(class.word(), &format!("killed by SIG{name}"));
        report.detail = format!("signal {number}");
        report
    }

    /// Turns a timeout into a death by this signal. Python prints the same stack for either.
    pub(crate) fn into_signal(self, number: i32) -> Self {
        let silent = Self::from_signal(number);
        Self {
            is_place_arbitrary: ["sigalrm", "sigprof", "sigxcpu"].contains(&silent.class.as_str()),
            stack: self.stack,
            text: format!("{}{}", silent.text, self.text),
            ..silent
        }
    }

    /// Turns a timeout into an out-of-memory report. Python prints the same stack for either limit.
    pub(crate) fn into_out_of_memory(self, message: &str) -> Self {
        Self {
            class: Class::OutOfMemory.word().to_owned(),
            message: message.to_owned(),
            samples: Vec::new(),
            ..self
        }
    }

    #[doc(hidden)]
    pub fn class(&self) -> Class {
        Class::of(&self.class)
    }

    pub(crate) fn set_class(&mut self, class: &Class) {
        class.word().clone_into(&mut self.class);
    }

    pub(crate) fn sanitizer(&self) -> Option<Sanitizer> {
        sanitizer_named(self.sanitizer.as_deref()?)
    }

    fn new(class: &Class, message: &str) -> Self {
        Self {
            class: clip(class.word(), 100).to_owned(),
            message: one_line(message),
            fatal: true,
            ..Self::default()
        }
    }

    fn with_role(mut self, role: Role) -> Self {
        self.role = role;
        self
    }

    fn push_text(&mut self, line: &str) {
        if self.text.len() < MAX_TEXT_BYTES {
            self.text.push_str(line);
            self.text.push('\n');
        }
    }

    fn push_lines<'a>(&mut self, lines: impl IntoIterator<Item = &'a str>) {
        for line in lines {
            self.push_text(line);
        }
    }

    fn append_text(&mut self, other: &Self) {
        self.push_lines(other.text.lines());
    }
}

/// Every report in a program's output, in order.
pub fn parse(text: &str) -> Vec<Report> {
    let reports = parse_with_spans(text).into_iter();
    reports.map(|(report, _)| report).collect()
}

fn parse_with_spans(text: &str) -> Vec<Found> {
    let mut lines = LineCursor::new(text);
    let mut joiner = Joiner::default();
    let mut reports = Vec::new();
    let mut frames = 0;
    let mut keep = |reports: &mut Vec<Found>, (mut report, spans): Found| {
        frames += report.stack.len();
        if frames > FRAME_BUDGET {
            report.stack.truncate(FRAMES_OVER_BUDGET);
            report.stack.shrink_to_fit();
        }
        if reports.len() < MAX_REPORTS {
            reports.push((report, spans));
        }
    };
    while reports.len() < MAX_REPORTS
        && let Some(start) = lines.next_start()
    {
        let pieces = parse_pieces(start.format, start.line, &mut lines);
        joiner.add(&start, pieces, &mut lines, &mut |found| {
            keep(&mut reports, found);
        });
    }
    joiner.finish(&mut |found| keep(&mut reports, found));
    reports
}

fn parse_pieces<'a>(format: Dialect, line: &'a str, lines: &mut LineCursor<'a>) -> Vec<Report> {
    let piece = match format {
        Dialect::Sanitizer => return sanitizer::parse(line, lines),
        Dialect::Leaks => return sanitizer::parse_further_leaks(line, lines),
        Dialect::Traceback => return python::parse_traceback(line, lines),
        Dialect::Summary => sanitizer::parse_summary(line),
        Dialect::Ubsan => ubsan::parse(line, lines),
        Dialect::Panic => rust::parse(line, lines),
        Dialect::FaultHandler => python::parse_fault_handler(line, lines),
        Dialect::Gdb => gdb::parse(line, lines),
        Dialect::LastWords => last_words::parse(line, lines),
        Dialect::Shell => signal::parse_notice(line),
        Dialect::ExitCode => windows::parse_notice(line),
    };
    piece.into_iter().collect()
}

pub(crate) fn sanitizer_named(name: &str) -> Option<Sanitizer> {
    name.parse::<Sanitizers>().ok()?.iter().next()
}

fn clip(text: &str, bytes: usize) -> &str {
    &text[..text.floor_char_boundary(bytes)]
}

fn one_line(message: &str) -> String {
    clip(
        message.trim().lines().next().unwrap_or(""),
        MAX_MESSAGE_BYTES,
    )
    .to_owned()
}

fn push_frame(stack: &mut Vec<Frame>, frame: Frame) {
    if stack.len() < MAX_FRAMES {
        stack.push(frame);
    }
}
