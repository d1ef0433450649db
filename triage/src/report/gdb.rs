//! Backtraces from gdb, of a live process or a core file.

use std::sync::LazyLock;

use cgfuzz_base::text::pattern;
use regex::Regex;

use super::frame::{parse_hex, split_number};
use super::lines::{LineCursor, starts_report};
use super::sanitizer::ZERO_PAGE;
use super::{Frame, Report, Role, push_frame, signal};
use crate::class::Class;

/// Commands, registers and the locals of `bt full` may come between frames.
const MAX_OTHER_LINES: usize = 200;

/// Where a function's name ends and its argument list starts.
static ARGUMENTS: LazyLock<Regex> = LazyLock::new(|| {
    Regex::new(r" \((?:(?:\.\.\.)?\)(?: at | from |$)|[A-Za-z0-9_@.#]+=|$)")
        .expect("a fixed pattern")
});

/// How gdb shows a `char *`: its address, perhaps a symbol, and the text.
static STRING: LazyLock<Regex> = LazyLock::new(|| pattern(r#"= ?0x[0-9a-f]+ (?:<[^ ]*> )?""#));

/// The backtrace of one thread.
#[derive(Default)]
struct Backtrace {
    thread: Option<String>,
    /// Each frame's text, with the lines that gdb wrapped joined again.
    frames: Vec<(usize, String)>,
}

pub(super) fn is_backtrace(text: &str) -> bool {
    text.contains("#0  ") && !text.contains("==")
}

/// Whether a line shows a variable's text. That may look like a report, as the format of an assertion does.
pub(super) fn quotes_a_string(line: &str) -> bool {
    STRING.is_match(line)
}

pub(super) fn parse(first: &str, lines: &mut LineCursor) -> Option<Report> {
    let first = first.trim_start();
    let has_signal = !first.starts_with('#') && first.contains(" signal ");
    if !has_signal && !split_number(first).is_some_and(|(_, rest)| ARGUMENTS.is_match(rest)) {
        return None;
    }
    let name = signal::named_in(first)
        .filter(|_| has_signal)
        .map(|(_, name)| name);
    let class = match name {
        Some(name) => signal::class(name),
        None if first.contains("SIGINT") || first.contains("SIGALRM") => Class::Timeout,
        None => Class::Unknown,
    };
    let (backtrace, fault_address) = read_backtrace(first, lines);
    // gdb announces a signal again when it lets the process die of it.
    if backtrace.frames.is_empty() {
        return name.map(|_| Report::without_stack(class.word(), first).with_role(Role::Fallback));
    }
    let signal_line = has_signal.then_some(first);
    let message = signal_line.unwrap_or("a backtrace without a signal");
    let mut report = Report::new(&class, message);
    if has_signal {
        report.push_text(first);
    }
    let mut innermost = Vec::new();
    for (number, text) in &backtrace.frames {
        report.push_text(&format!("#{number:<2} {text}"));
        if text.contains("<signal handler called>") {
            report.stack.clear();
            innermost.clear();
        } else {
            push_frame(&mut report.stack, parse_frame(text));
            innermost.push(text.as_str());
        }
    }
    if name == Some("SEGV") {
        let is_null = fault_address.map_or_else(
            || has_null_argument(&innermost),
            |address| address < ZERO_PAGE,
        );
        if is_recursion(&report.stack) {
            report.set_class(&Class::StackOverflow);
        } else if is_null {
            report.set_class(&Class::NullDereference);
        }
    }
    if matches!(class, Class::Abort | Class::Unknown) {
        report.role = Role::Death;
    }
    Some(report)
}

/// The crashing thread's backtrace, and the faulting address if `$_siginfo` was printed.
fn read_backtrace(first: &str, lines: &mut LineCursor) -> (Backtrace, Option<u64>) {
    let thread_in =
        |line: &str, before: &str| Some(line.strip_prefix(before)?.split(' ').next()?.to_owned());
    let mut crashed = thread_in(first, "Thread ");
    let mut thread = None;
    let mut fault_address = None;
    let mut all: Vec<Backtrace> = Vec::new();
    let mut ahead = lines.clone();
    let mut others = 0;
    let mut is_open = false;
    let mut next = Some(first);
    while let Some(line) = next {
        let line = line.trim_start();
        let frame = split_number(line)
            .filter(|(_, rest)| ARGUMENTS.is_match(rest) || rest.starts_with(['<', '0']));
        let last = all.last_mut();
        others += 1;
        if let Some((number, rest)) = frame {
            match last.filter(|_| number > 0) {
                Some(backtrace) if backtrace.frames.len() >= super::MAX_FRAMES => {}
                Some(backtrace) => backtrace.frames.push((number, rest.to_owned())),
                None => {
                    drop_needless(&mut all, crashed.as_deref());
                    all.push(Backtrace {
                        thread: thread.take(),
                        frames: vec![(number, rest.to_owned())],
                    });
                }
            }
            others = 0;
            is_open = !rest.contains(") at ") && !rest.contains(") from ");
            *lines = ahead.clone();
        } else if let Some((_, text)) = last
            .and_then(|backtrace| backtrace.frames.last_mut())
            .filter(|(_, text)| {
                is_open
                    && others < 10
                    && (line.starts_with("at ")
                        || line.starts_with("from ")
                        || text.ends_with([',', '(']))
            })
        {
            text.extend([if text.ends_with('(') { "" } else { " " }, line]);
        } else if let Some((_, address)) = line
            .split_once("si_addr = ")
            .or_else(|| line.split_once(" = (void *) "))
        {
            let number = address.split([',', ' ', '}']).next();
            fault_address = number.and_then(parse_hex).or(fault_address);
        } else {
            crashed = crashed.or_else(|| thread_in(line, "[Current thread is "));
            thread = thread_in(line, "Thread ")
                .filter(|_| line.ends_with(':'))
                .or(thread);
            is_open = false;
        }
        next = ahead.next_if(|line| {
            others < MAX_OTHER_LINES && (!starts_report(line) || quotes_a_string(line))
        });
    }
    drop_needless(&mut all, crashed.as_deref());
    (all.pop().unwrap_or_default(), fault_address)
}

/// Keeps the crashed thread's first backtrace. Opening a core file prints the innermost frame alone, so a
/// later one with more frames takes the place of such a one.
fn drop_needless(all: &mut Vec<Backtrace>, crashed: Option<&str>) {
    all.retain(|backtrace| {
        backtrace.thread.is_none() || crashed.is_none() || backtrace.thread.as_deref() == crashed
    });
    let fullest = all.iter().position(|backtrace| backtrace.frames.len() > 1);
    all.drain(..fullest.unwrap_or(0));
    all.truncate(1);
}

/// Reads `0x55d2 in function (arguments) at file:line`, or `... from library`.
fn parse_frame(text: &str) -> Frame {
    let (address, rest) = match text
        .split_once(" in ")
        .and_then(|(address, rest)| Some((parse_hex(address)?, rest)))
    {
        Some((address, rest)) => (Some(address), rest),
        None => (None, text),
    };
    let name_end = ARGUMENTS.find(rest).map(|found| found.start());
    let (function, tail) = rest.split_at(name_end.unwrap_or(rest.len()));
    let place = tail.rsplit_once(") at ").map(|(_, place)| Frame::at(place));
    let mut frame = place.filter(|at| at.line.is_some()).unwrap_or_default();
    if frame.file.is_none() {
        frame.module = tail
            .rsplit_once(") from ")
            .map(|(_, module)| module.to_owned());
    }
    Frame {
        address,
        ..frame.named(function)
    }
}

/// gdb does not print the faulting address, but a null argument in the faulting call gives it away.
fn has_null_argument(frames: &[&str]) -> bool {
    let is_null = |text: &&str| {
        text.contains("=0x0,") || text.contains("=0x0)") || text.starts_with("0x0000000000000000 ")
    };
    // String routines are written in assembly, and show no arguments.
    let depth = if frames.first().is_some_and(|top| top.contains(" () ")) {
        2
    } else {
        1
    };
    frames.iter().take(depth).any(is_null)
}

/// Whether a backtrace ends in mid-recursion, because gdb or this parser cut it short.
fn is_recursion(stack: &[Frame]) -> bool {
    let repeats = |frame: &Frame| {
        let is_same = |other: &&Frame| other.function == frame.function;
        stack.iter().filter(is_same).count() >= 3
    };
    let is_deep = stack.len() >= super::MAX_FRAMES;
    // In a short backtrace, the innermost frame must be part of the recursion too.
    let ends = [
        stack.last(),
        if is_deep { stack.last() } else { stack.first() },
    ];
    ends.iter()
        .all(|end| end.is_some_and(|frame| frame.function.is_some() && repeats(frame)))
}
