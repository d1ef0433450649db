//! A cursor over output that skips to the lines where reports start.

use std::iter::successors;
use std::sync::LazyLock;

use cgfuzz_base::text::pattern;
use regex::{Match, Regex};

use super::{MAX_GAP_LINES, clip};

/// Longer lines are cut. C++ templates make frames of several kilobytes.
pub(super) const MAX_LINE_BYTES: usize = 16 * 1024;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Dialect {
    Sanitizer,
    Leaks,
    Summary,
    Ubsan,
    Panic,
    Traceback,
    FaultHandler,
    Gdb,
    LastWords,
    Shell,
    ExitCode,
}

/// For each format, text that a report's first line contains. Its parser decides if a match is a report.
const MARKERS: &[(Dialect, &[&str])] = &[
    (Dialect::Summary, &["SUMMARY: "]),
    (
        Dialect::Sanitizer,
        &["Sanitizer: ", "ERROR: libFuzzer: ", "ERROR: cgfuzz: "],
    ),
    (Dialect::Leaks, &["Direct leak of ", "Indirect leak of "]),
    (Dialect::Ubsan, &[": runtime error: "]),
    (
        Dialect::Panic,
        &["panicked at ", "aborting due to panic at "],
    ),
    (Dialect::Traceback, &["Traceback (most recent call last):"]),
    (
        Dialect::FaultHandler,
        &[
            "Fatal Python error: ",
            super::windows::PYTHON_HEADING,
            "(most recent call first):",
            super::python::CALLER_HEADING,
        ],
    ),
    (
        Dialect::Gdb,
        &[
            " received signal SIG",
            "Program terminated with signal ",
            "#0  ",
        ],
    ),
    (
        Dialect::LastWords,
        &[
            "Assertion ",
            ": assertion ",
            "Hardening assertion ",
            "Check failed: ",
            "In function:",
            ": Undefined behavior detected.",
            "contract violation in function ",
            " virtual method called",
            " virtual function called!",
            " was thrown in -fno-exceptions mode",
            "libc++abi: terminating",
            "terminate called ",
            "uncaught exception of type ",
            " detected ***",
            "***: terminated",
            "Fatal glibc error: ",
            "Fatal error: glibc detected",
            "free(): ",
            "alloc(): ",
            "malloc_consolidate(): ",
            "munmap_chunk(): ",
            "mremap_chunk(): ",
            "(): unaligned ",
            "invalid fastbin entry",
            "break adjusted to free",
            "double free or corruption",
            "corrupted size vs. prev_size",
            "corrupted double-linked list",
            "has overflowed its stack",
            "memory allocation of ",
            "fatal runtime error: ",
            "Run-Time Check Failure #",
            "HEAP CORRUPTION DETECTED: ",
        ],
    ),
    (
        Dialect::Shell,
        &[
            "egmentation fault",
            "Aborted",
            "Floating point exception",
            "Bus error",
            "Illegal instruction",
            "Trace/breakpoint trap",
            "(core dumped)",
            "(signal: ",
            "IOT instruction",
        ],
    ),
    (
        Dialect::ExitCode,
        &[
            "code: 0x",
            "code 0x",
            "status 0x",
            "code -",
            "code: -",
            "status -",
            "code 322",
            "code: 322",
            "status 322",
        ],
    ),
];

static ANY_MARKER: LazyLock<Regex> = LazyLock::new(|| {
    let markers: Vec<String> = MARKERS
        .iter()
        .flat_map(|(_, all)| all.iter().map(|m| regex::escape(m)))
        .collect();
    pattern(&markers.join("|"))
});

fn dialect_of_marker(marker: &str) -> Option<Dialect> {
    MARKERS
        .iter()
        .find(|(_, all)| all.contains(&marker))
        .map(|(format, _)| *format)
}

/// The next marker. Any program may print an exit code, so one gives way to a later marker on its line.
fn find_marker(text: &str, from: usize) -> Option<Match<'_>> {
    let is_exit_code = |found: &Match| dialect_of_marker(found.as_str()) == Some(Dialect::ExitCode);
    let first = ANY_MARKER.find_at(text, from)?;
    if !is_exit_code(&first) {
        return Some(first);
    }
    let rest = &text.as_bytes()[first.end()..];
    let line = &text[..first.end() + memchr::memchr(b'\n', rest).unwrap_or(rest.len())];
    let mut later = successors(Some(first), |last| ANY_MARKER.find_at(line, last.end()));
    later.find(|found| !is_exit_code(found)).or(Some(first))
}

/// Whether a parser should leave this line to the next report.
pub(super) fn starts_report(line: &str) -> bool {
    let Some(marker) = find_marker(line, 0) else {
        return false;
    };
    match dialect_of_marker(marker.as_str()) {
        Some(Dialect::Sanitizer) => line.contains("ERROR: ") || line.contains("WARNING: "),
        Some(Dialect::Gdb) => marker.as_str() != "#0  ",
        Some(Dialect::LastWords) => {
            let starts = ["Assertion `", "terminate called ", "memory allocation of "];
            starts.iter().any(|start| line.contains(start))
        }
        Some(Dialect::Leaks | Dialect::Summary | Dialect::Shell | Dialect::ExitCode) | None => {
            false
        }
        Some(_) => true,
    }
}

pub(super) struct ReportStart<'a> {
    pub format: Dialect,
    pub line: &'a str,
    /// Where that line starts in the text.
    pub position: usize,
    /// The number of lines since the end of the last report. It is exact only up to `MAX_GAP_LINES`.
    pub gap: usize,
}

#[derive(Clone)]
pub(super) struct LineCursor<'a> {
    text: &'a str,
    position: usize,
    report_end: usize,
}

impl<'a> LineCursor<'a> {
    pub fn new(text: &'a str) -> Self {
        Self::resume(text, 0, 0)
    }

    pub fn resume(text: &'a str, position: usize, report_end: usize) -> Self {
        Self {
            text,
            position,
            report_end,
        }
    }

    /// Consumes everything up to and including the next line that may start a report.
    pub fn next_start(&mut self) -> Option<ReportStart<'a>> {
        let marker = find_marker(self.text, self.position)?;
        let before = &self.text.as_bytes()[self.position..marker.start()];
        let line_start = self.position + memchr::memrchr(b'\n', before).map_or(0, |at| at + 1);
        // Long lines are cut, so start at most 4096 bytes before the marker to keep it in the line.
        self.position = line_start.max(
            self.text
                .floor_char_boundary(marker.start().saturating_sub(4096)),
        );
        let skipped = &self.text.as_bytes()[self.report_end..self.position];
        let recent = &skipped[skipped.len().saturating_sub(MAX_LINE_BYTES)..];
        let gap = if recent.len() < skipped.len() {
            usize::MAX
        } else {
            memchr::memchr_iter(b'\n', recent)
                .take(MAX_GAP_LINES + 1)
                .count()
        };
        Some(ReportStart {
            format: dialect_of_marker(marker.as_str())?,
            position: self.position,
            line: self.next()?,
            gap,
        })
    }

    pub fn position(&self) -> usize {
        self.position
    }

    pub fn report_end(&self) -> usize {
        self.report_end
    }

    pub fn mark_report_end(&mut self) {
        self.report_end = self.position;
    }

    pub fn peek(&self) -> Option<&'a str> {
        self.clone().next()
    }

    pub fn next_if(&mut self, wanted: impl FnOnce(&str) -> bool) -> Option<&'a str> {
        let mut ahead = self.clone();
        let line = ahead.next().filter(|line| wanted(line))?;
        *self = ahead;
        Some(line)
    }
}

impl<'a> Iterator for LineCursor<'a> {
    type Item = &'a str;

    fn next(&mut self) -> Option<&'a str> {
        let rest = &self.text[self.position..];
        if rest.is_empty() {
            return None;
        }
        let end = memchr::memchr(b'\n', rest.as_bytes());
        self.position += end.map_or(rest.len(), |at| at + 1);
        Some(clip(&rest[..end.unwrap_or(rest.len())], MAX_LINE_BYTES).trim_end())
    }
}
