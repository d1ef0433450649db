//! What C, C++ and Rust runtimes print just before they abort.

use std::sync::LazyLock;

use cgfuzz_base::text::pattern;
use regex::Regex;

use super::lines::LineCursor;
use super::{Report, Role, assertion, gdb, one_line, rust};
use crate::class::Class;

/// The `Report::detail` of an abort by an allocator that found its own metadata overwritten.
pub(crate) const HEAP_CORRUPTION: &str = "heap corruption";
/// libstdc++ says this whenever `std::terminate` is called directly, as its own checks do.
pub(crate) const NO_EXCEPTION: &str = "terminate called without an active exception";

/// The first phrase that a line contains gives its class.
const PHRASES: &[(&str, Class)] = &[
    ("*** stack smashing detected", Class::StackSmashing),
    ("*** buffer overflow detected", Class::FortifyAbort),
    ("*** %n in writable segment", Class::FortifyAbort),
    ("*** invalid %N$ use detected", Class::FortifyAbort),
    ("*** bit out of range 0 - FD_SETSIZE", Class::FortifyAbort),
    ("*** longjmp causes uninitialized", Class::FortifyAbort),
    ("*** invalid open", Class::Abort),
    ("free(): double free", Class::DoubleFree),
    ("double free or corruption (out)", Class::Abort),
    ("double free or corruption", Class::DoubleFree),
    ("free(): invalid pointer", Class::BadFree),
    ("munmap_chunk(): invalid pointer", Class::BadFree),
    ("mremap_chunk(): invalid pointer", Class::BadFree),
    ("realloc(): invalid pointer", Class::BadFree),
    ("Fatal glibc error: ", Class::Abort),
    ("Fatal error: glibc detected", Class::Abort),
    (NO_EXCEPTION, Class::Abort),
    (" virtual method called", Class::Abort),
    (" virtual function called!", Class::Abort),
    ("uncaught foreign exception", Class::UncaughtException),
    ("libc++abi: terminating", Class::Abort),
    ("has overflowed its stack", Class::StackOverflow),
    (RUST_STACK_OVERFLOW, Class::StackOverflow),
    ("Run-Time Check Failure #2 ", Class::StackSmashing),
    ("Run-Time Check Failure #3 ", Class::UseOfUninitializedValue),
    ("Run-Time Check Failure #", Class::Abort),
];
const RUST_STACK_OVERFLOW: &str = "fatal runtime error: stack overflow";

/// The checks with which glibc's and Microsoft's allocators find their records overwritten.
static HEAP_CHECK: LazyLock<Regex> = LazyLock::new(|| {
    let checks = [
        r"(?:^|[^_])(?:free|(?:m|re|c)alloc|malloc_consolidate|tcache_[a-z_]+|int_mallinfo|__malloc_info|_int_memalign)\(\): (?:[a-z ]*corrupt|invalid (?:next|old|size|chunk)|unaligned |mismatching |too many )",
        r"corrupted (?:size vs\. prev_size|double-linked list)|double free or corruption \(out\)",
        r"invalid fastbin entry \(free\)|break adjusted to free malloc space",
        // Its assertions, in their forms up to 2.35, in 2.36, and since.
        r"[ /]malloc\.c:[0-9]+: (?:sysmalloc|_int_[a-z]+|__libc_[a-z]+|mremap_chunk|munmap_chunk): Assertion `",
        r"Fatal glibc error: (?:malloc assertion failure|(?:[^ ]*/)?(?:malloc|arena)\.c:[0-9]+ )",
        r"HEAP CORRUPTION DETECTED: ",
    ];
    pattern(&checks.join("|"))
});

pub(super) fn parse(line: &str, lines: &mut LineCursor) -> Option<Report> {
    if gdb::quotes_a_string(line) {
        return None;
    }
    let heap_check = || heap_check(line).map(|report| with_text(report, line));
    let report = heap_check()
        .or_else(|| assertion::parse(line, lines))
        .or_else(|| exception(line, lines))
        .or_else(|| rust::parse_failed_allocation(line, lines))
        .or_else(|| runtime_check(line, lines))?;
    Some(report.with_role(Role::LastWords))
}

fn with_text(mut report: Report, line: &str) -> Report {
    report.push_text(line);
    report
}

fn heap_check(line: &str) -> Option<Report> {
    HEAP_CHECK.is_match(line).then(|| {
        let mut report = Report::new(&Class::Abort, line);
        HEAP_CORRUPTION.clone_into(&mut report.detail);
        report
    })
}

fn exception(line: &str, lines: &mut LineCursor) -> Option<Report> {
    let (kind, message) =
        if let Some((_, rest)) = line.split_once("after throwing an instance of '") {
            (rest.trim_end_matches('\''), rest.trim_end_matches('\''))
        } else if let Some((before, _)) = line.split_once(" was thrown in -fno-exceptions mode") {
            (before.rsplit(' ').next().unwrap_or(before), line)
        } else {
            let (_, rest) = line.split_once("uncaught exception of type ")?;
            (rest.split(": ").next().unwrap_or(rest), rest)
        };
    let mut report = with_text(Report::new(&Class::UncaughtException, message), line);
    report.detail = one_line(&kind.replace("__1::", "").replace("__cxx11::", ""));
    // Without exceptions, only the library itself has anything to throw.
    report.explicit = !line.contains("-fno-exceptions");
    if let Some(what) = lines.next_if(|line| line.trim_start().starts_with("what():")) {
        report.push_text(what);
        let what = what.trim_start()["what():".len()..].trim_start();
        report.message = one_line(&format!("{}: {what}", report.message));
    }
    Some(report)
}

fn class_of_phrase(line: &str) -> Option<Class> {
    let found = PHRASES.iter().find(|(phrase, _)| line.contains(phrase));
    found.map(|(_, class)| class.clone())
}

fn runtime_check(line: &str, lines: &mut LineCursor) -> Option<Report> {
    // Those of Rust's fatal errors that speak of a panic only follow from that panic.
    let is_rust_abort = line.contains("fatal runtime error: ") && !line.contains("panic");
    let class = class_of_phrase(line).or(is_rust_abort.then_some(Class::Abort))?;
    let mut report = with_text(Report::new(&class, line), line);
    if class == Class::StackOverflow {
        report.push_lines(lines.next_if(|next| next != line && next.contains(RUST_STACK_OVERFLOW)));
    }
    Some(report)
}

/// What glibc's allocator has found, for an abort whose message was lost. A debugger may show that message
/// in `text`, as an argument.
pub(crate) fn heap_failure_in(text: &str) -> Report {
    let mut quoted = text.lines().filter(|line| line.contains("malloc_printerr"));
    let message = quoted.find_map(|line| line.split('"').nth(1)).unwrap_or("");
    let class = class_of_phrase(message).unwrap_or(Class::Abort);
    let mut report = Report::new(&class, message);
    if class == Class::Abort {
        HEAP_CORRUPTION.clone_into(&mut report.detail);
    }
    report
}
