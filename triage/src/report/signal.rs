//! Signals: their classes, and the notices that shells and build tools print for them.

use super::{Report, Role};
use crate::class::Class;

/// Linux's numbers on x86-64 and AArch64, with the words that `strsignal` has for them.
const SIGNALS: [(i32, &str, &str); 14] = [
    (1, "HUP", "hangup"),
    (2, "INT", "interrupt"),
    (3, "QUIT", "quit"),
    (4, "ILL", "illegal instruction"),
    (5, "TRAP", "trace/breakpoint trap"),
    (6, "ABRT", "aborted"),
    (7, "BUS", "bus error"),
    (8, "FPE", "floating point exception"),
    (9, "KILL", "killed"),
    (11, "SEGV", "segmentation fault"),
    (13, "PIPE", "broken pipe"),
    (15, "TERM", "terminated"),
    (24, "XCPU", "cpu time limit exceeded"),
    (31, "SYS", "bad system call"),
];

pub(super) fn name(number: i32) -> Option<&'static str> {
    SIGNALS
        .iter()
        .find(|signal| signal.0 == number)
        .map(|signal| signal.1)
}

/// The class of a signal, named without its `SIG`.
pub(super) fn class(name: &str) -> Class {
    match name {
        "SEGV" | "BUS" => Class::Segv,
        "FPE" => Class::DivideByZero,
        // `__builtin_trap` raises SIGILL on x86-64 and SIGTRAP on AArch64.
        "ABRT" | "ILL" | "TRAP" => Class::Abort,
        "XCPU" => Class::Timeout,
        _ => Class::Unknown,
    }
}

/// The crash signal that a line names, in words or as `SIGSEGV`.
pub(super) fn named_in(line: &str) -> Option<(i32, &'static str)> {
    let lower = line
        .to_ascii_lowercase()
        .replace("floating-point", "floating point");
    SIGNALS
        .iter()
        .filter(|(_, name, _)| class(name) != Class::Unknown)
        .find(|(_, name, words)| lower.contains(words) || line.contains(&format!("SIG{name}")))
        .map(|&(number, name, _)| (number, name))
}

/// Reads `Segmentation fault (core dumped)`, alone or after a job's name.
pub(super) fn parse_notice(line: &str) -> Option<Report> {
    let (number, name) = named_in(line)?;
    // Other programs say "Aborted" too, but in a sentence.
    let is_notice = name != "ABRT"
        || line.contains("(core dumped)")
        || line.contains("SIGABRT")
        || line.contains("Aborted  ")
        || line.trim() == "Aborted"
        || line.ends_with("] Aborted");
    is_notice.then(|| {
        Report {
            text: format!("{}\n", line.trim()),
            ..Report::from_signal(number)
        }
        .with_role(Role::Fallback)
    })
}
