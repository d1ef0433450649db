//! What C, C++ and Rust runtimes print just before they abort.

use std::sync::LazyLock;

use regex::Regex;

use super::lines::LineCursor;
use super::{Frame, Report, Role, clip, one_line};
use crate::class::Class;

static ASSERTIONS: LazyLock<Vec<Regex>> = LazyLock::new(|| {
    [
        // glibc and libstdc++
        r"(?<place>[^:]+:[0-9]+): (?:(?<function>.*?): )?Assertion [`'](?<expression>.*?)(?:' failed\.?)?$",
        // musl
        r"Assertion failed: (?<expression>.*) \((?<file>[^:]+): (?<function>.*): (?<line>[0-9]+)\)$",
        // The BSDs and macOS
        r"Assertion failed: \((?<expression>.*)\), function (?<function>.*), file (?<file>.*), line (?<line>[0-9]+)",
        // libc++
        r"(?<place>[^:]+:[0-9]+): assertion (?<expression>.*) failed: ",
        // GLib
        r"(?<place>[^:]+:[0-9]+):(?<function>[^:]*): assertion failed:? (?<expression>.*)",
        // glog and Abseil
        r"(?<place>[^ :]+:[0-9]+)\] Check failed: (?<expression>.*?)(?: \(.* vs\. .*)?$",
    ]
    .iter()
    .map(|pattern| Regex::new(pattern).expect("a fixed pattern"))
    .collect()
});

/// The first phrase that a line contains gives its class.
const PHRASES: &[(&str, Class)] = &[
    ("*** stack smashing detected", Class::StackSmashing),
    ("*** buffer overflow detected", Class::FortifyAbort),
    ("*** %n in writable segment detected", Class::FortifyAbort),
    ("*** invalid %N$ use detected", Class::FortifyAbort),
    ("free(): double free", Class::DoubleFree),
    ("double free or corruption (out)", Class::Abort),
    ("double free or corruption", Class::DoubleFree),
    ("free(): invalid pointer", Class::BadFree),
    ("munmap_chunk(): invalid pointer", Class::BadFree),
    ("realloc(): invalid pointer", Class::BadFree),
    ("terminate called without an active exception", Class::Abort),
    ("has overflowed its stack", Class::StackOverflow),
];

/// The `Report::detail` of an abort by an allocator that found its own metadata overwritten.
pub(crate) const HEAP_CORRUPTION: &str = "heap corruption";

pub(super) fn parse(line: &str, lines: &mut LineCursor) -> Option<Report> {
    let mut report = assertion(line)
        .or_else(|| exception(line))
        .or_else(|| runtime_check(line))?;
    report.push_text(line);
    if report.class() == Class::UncaughtException
        && let Some(what) = lines.next_if(|line| line.trim_start().starts_with("what():"))
    {
        report.push_text(what);
        let what = what.trim_start()["what():".len()..].trim_start();
        report.message = one_line(&format!("{}: {what}", report.message));
    }
    Some(report.with_role(Role::LastWords))
}

fn assertion(line: &str) -> Option<Report> {
    if !line.contains("ssertion ") && !line.contains("Check failed") {
        return None;
    }
    let line = clip(line, 4096);
    let found = ASSERTIONS
        .iter()
        .find_map(|pattern| pattern.captures(line))?;
    let part = |name: &str| found.name(name).map_or("", |part| part.as_str());
    let place = match part("place") {
        "" => Frame::at(&format!("{}:{}", part("file"), part("line"))),
        place => Frame::at(place),
    };
    let mut report = Report::new(&Class::AssertionFailure, part("expression"));
    // gcc appends the template's arguments as `[with T = int]`, clang as `[T = int]`.
    let function = part("function");
    report.location = Some(place.named(function.split(" [").next().unwrap_or(function)));
    report.detail = report.message.split_whitespace().collect();
    Some(report)
}

fn exception(line: &str) -> Option<Report> {
    let (kind, message) =
        if let Some((_, rest)) = line.split_once("after throwing an instance of '") {
            (rest.trim_end_matches('\''), rest.trim_end_matches('\''))
        } else {
            let (_, rest) = line.split_once("uncaught exception of type ")?;
            (rest.split(": ").next().unwrap_or(rest), rest)
        };
    let mut report = Report::new(&Class::UncaughtException, message);
    report.detail = one_line(&kind.replace("__1::", "").replace("__cxx11::", ""));
    report.explicit = true;
    Some(report)
}

fn runtime_check(line: &str) -> Option<Report> {
    let line = line.trim_start();
    let is_corruption = [
        "free(): ",
        "malloc(): ",
        "realloc(): ",
        "malloc_consolidate(): ",
        "corrupted ",
        "double free",
    ]
    .iter()
    .any(|start| line.starts_with(start))
        && ["corrupt", "invalid", "unaligned", "mismatching", "too many"]
            .iter()
            .any(|word| line.contains(word));
    let class = match PHRASES.iter().find(|(phrase, _)| line.contains(phrase)) {
        Some((_, class)) => class.clone(),
        None if is_corruption => Class::Abort,
        None if line.starts_with("memory allocation of ") && line.ends_with("bytes failed") => {
            Class::OutOfMemory
        }
        None => return None,
    };
    let mut report = Report::new(&class, line);
    if class == Class::Abort && is_corruption {
        HEAP_CORRUPTION.clone_into(&mut report.detail);
    }
    Some(report)
}
