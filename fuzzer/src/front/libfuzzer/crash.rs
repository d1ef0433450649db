//! Tells a failure as libFuzzer would: its kind, its exit status, and its report with symbols.

use std::fmt::Write;
use std::io;
use std::sync::LazyLock;

use cgfuzz_base::text::{pattern, printable_lines};
use cgfuzz_runner::{Failure, Target};
use cgfuzz_triage::analysis::symbolize_text;
use cgfuzz_triage::report::Report;
use cgfuzz_triage::{Class, reports_of};
use regex::Regex;

use super::options::Options;
use super::{OUT_OF_MEMORY, has_lost_reader, log};

/// A report's first line, with the tool that wrote it and what it saw.
static HEADING: LazyLock<Regex> = LazyLock::new(|| pattern(r"(?m)^==\d+==ERROR: (\w+): (.*)$"));
static FRAME: LazyLock<Regex> = LazyLock::new(|| pattern(r"^ +#(\d+) (.*)$"));
static RUNTIME_FRAME: LazyLock<Regex> =
    LazyLock::new(|| pattern(r"^0x[0-9a-f]+ in (cgfuzz_|__wrap_main\b)"));
/// A frame's function, and its place in the source.
static PLACE: LazyLock<Regex> = LazyLock::new(|| pattern(r"(?m)^ +#0 \S+ in (.*) (\S+)$"));
/// A summary that has lost its place along with its raw address.
static BARE_SUMMARY: LazyLock<Regex> =
    LazyLock::new(|| pattern(r"(?m)^SUMMARY: \w+Sanitizer: [\w-]+$"));

/// How libFuzzer would have ended.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Ending {
    /// A sanitizer has ended the process.
    Sanitizer,
    /// UBSan has let the process go on.
    Undefined,
    Leak,
    Signal,
    Exit,
    WroteInput,
    Timeout,
    OutOfMemory,
}

impl Ending {
    fn of(report: &Report, options: &Options) -> Self {
        let class = Class::of(&report.class);
        let heading = HEADING.captures(&report.text);
        let (tool, seen) = heading
            .as_ref()
            .map_or(("", ""), |parts| (parts.extract::<2>().1).into());
        let signal = seen.split(' ').next().unwrap_or_default();
        let is_ours = tool == "cgfuzz" || !report.text.contains("Sanitizer");
        // cgfuzz has the sanitizers report these signals too, which they do not by default.
        let is_left_to_libfuzzer = matches!(signal, "ABRT" | "ILL" | "TRAP")
            && options.sanitizer_signals.iter().all(|name| name != signal);
        match class {
            _ if !report.fatal => Self::Undefined,
            Class::MemoryLeak => Self::Leak,
            _ if !is_ours && !is_left_to_libfuzzer => Self::Sanitizer,
            Class::Timeout => Self::Timeout,
            Class::OutOfMemory if is_ours => Self::OutOfMemory,
            Class::UnexpectedExit => Self::Exit,
            _ if seen.contains("overwrites its const input") => Self::WroteInput,
            _ => Self::Signal,
        }
    }

    pub fn artifact_kind(self) -> &'static str {
        match self {
            Self::Leak => "leak",
            Self::Timeout => "timeout",
            Self::OutOfMemory => "oom",
            Self::Sanitizer | Self::Undefined | Self::Signal | Self::Exit | Self::WroteInput => {
                "crash"
            }
        }
    }

    pub fn status(self, options: &Options) -> u8 {
        match self {
            Self::Sanitizer => options.sanitizer_status as u8,
            Self::Undefined => (options.sanitizer_status as u8).max(1),
            Self::Timeout => options.timeout_exitcode as u8,
            Self::OutOfMemory => OUT_OF_MEMORY,
            Self::Leak | Self::Signal | Self::Exit | Self::WroteInput => {
                options.error_exitcode as u8
            }
        }
    }

    /// What libFuzzer writes in its heading and in its summary, unless the report is a sanitizer's.
    fn own_words(self, report: &Report, options: &Options) -> Option<(String, &'static str)> {
        let same = |words: &'static str| (words.to_owned(), words);
        let allocation = HEADING
            .captures(&report.text)
            .map(|parts| parts[2].to_owned())
            .filter(|seen| seen.contains("malloc("));
        let over_limit = || {
            format!(
                "out-of-memory (used: over the limit of {}Mb)",
                options.rss_limit_mb
            )
        };
        Some(match self {
            Self::Sanitizer | Self::Undefined | Self::Leak => return None,
            Self::Signal => same("deadly signal"),
            Self::Exit => same("fuzz target exited"),
            Self::WroteInput => (
                "fuzz target overwrites its const input".to_owned(),
                "overwrites-const-input",
            ),
            Self::Timeout => (
                format!("timeout after {} seconds", options.timeout),
                "timeout",
            ),
            Self::OutOfMemory => (allocation.unwrap_or_else(over_limit), "out-of-memory"),
        })
    }
}

/// An input, and the reports of its run.
pub struct Crash {
    pub input: Vec<u8>,
    pub ending: Ending,
    reports: Vec<Report>,
    /// LeakSanitizer's last line, which belongs to none of its reports.
    leak_summary: Option<String>,
}

impl Crash {
    /// `None` if there is no report.
    pub fn new(
        input: &[u8],
        failure: &Failure,
        target: &Target,
        options: &Options,
    ) -> Option<Self> {
        let reports = reports_of(failure, target);
        let is_leak_summary =
            |line: &&str| line.starts_with("SUMMARY: ") && line.contains(" leaked in ");
        Some(Self {
            input: input.to_vec(),
            ending: Ending::of(reports.last()?, options),
            reports,
            leak_summary: failure
                .output
                .lines()
                .rfind(is_leak_summary)
                .map(str::to_owned),
        })
    }

    /// Whether the user has told UBSan to go on after all that this run has shown.
    pub fn is_survived(&self, options: &Options) -> bool {
        self.ending == Ending::Undefined && options.survives_undefined
    }

    /// Whether the harness has only died of printing to a stream whose reader has gone.
    pub fn is_of_closed_output(&self) -> bool {
        let is_sigpipe = |report: &Report| report.class == "sigpipe";
        self.reports.iter().all(is_sigpipe)
            && (has_lost_reader(io::stdout()) || has_lost_reader(io::stderr()))
    }

    /// A hash for each report, which is the same for a repeat of it.
    pub fn keys(&self) -> impl Iterator<Item = u64> {
        self.reports.iter().map(Report::raw_key)
    }

    pub fn print(&self, options: &Options) {
        let mut text = String::new();
        for report in &self.reports {
            let named = without_runtime_frames(&symbolize_text(&report.text));
            text += &match Ending::of(report, options).own_words(report, options) {
                Some((heading, summary)) => as_own_report(&named, &heading, summary),
                None => with_place_in_summary(&named),
            };
        }
        text.extend(self.leak_summary.as_deref());
        // The harness's own output may have stopped in mid-line.
        log(&format!("\n{}", printable_lines(&text)));
        match self.ending {
            Ending::Leak => log("INFO: to ignore leaks on libFuzzer side use -detect_leaks=0."),
            Ending::Undefined if !options.survives_undefined => log(
                "INFO: undefined behaviour fails the run; UBSAN_OPTIONS=halt_on_error=0 lets it go on",
            ),
            _ => {}
        }
    }

    pub fn write_artifact(&self, options: &Options) {
        let path = options.artifact_path(self.ending.artifact_kind(), &self.input);
        options.write_artifact(&path, &self.input);
    }
}

/// Other tools would take cgfuzz's own frames for a part of the bug.
fn without_runtime_frames(report: &str) -> String {
    let mut kept = String::new();
    let mut number = 0;
    for line in report.lines() {
        let Some(frame) = FRAME.captures(line) else {
            kept.extend([line, "\n"]);
            continue;
        };
        if &frame[1] == "0" {
            number = 0;
        }
        if !RUNTIME_FRAME.is_match(&frame[2]) {
            let _ = writeln!(kept, "    #{number} {}", &frame[2]);
            number += 1;
        }
    }
    kept
}

/// Keeps what came before the heading, such as an assertion's message, and the stacks.
fn as_own_report(report: &str, heading: &str, summary: &str) -> String {
    let (before, after) = HEADING.find(report).map_or((report, ""), |found| {
        (&report[..found.start()], &report[found.end()..])
    });
    let is_message = |line: &&str| !line.contains("DEADLYSIGNAL") && !line.starts_with("=====");
    let is_stack = |line: &&str| FRAME.is_match(line) || line.ends_with(" here:");
    let heading = format!("=={}== ERROR: libFuzzer: {heading}", std::process::id());
    let summary = format!("SUMMARY: libFuzzer: {summary}");
    let lines = before.lines().filter(is_message).chain([heading.as_str()]);
    let lines = lines.chain(after.lines().filter(is_stack));
    lines
        .chain([summary.as_str()])
        .flat_map(|line| [line, "\n"])
        .collect()
}

fn with_place_in_summary(report: &str) -> String {
    let (Some(summary), Some(frame)) = (BARE_SUMMARY.find(report), PLACE.captures(report)) else {
        return report.to_owned();
    };
    let (before, after) = report.split_at(summary.end());
    format!("{before} {} in {}{after}", &frame[2], &frame[1])
}

#[cfg(test)]
mod tests {
    use super::*;

    const ABORT: &str = "\
h: h.c:4: parse: Assertion `size' failed.
AddressSanitizer:DEADLYSIGNAL
=================================================================
==7==ERROR: AddressSanitizer: ABRT on unknown address 0x1
    #0 0x1 in cgfuzz_on_signal (/h+0x1)
    #1 0x2 in parse(char const*, int) /h.c:4:3
    #2 0x3 in cgfuzz_run_harness (/h+0x3)
    #3 0x4 in _start (/h+0x4)

AddressSanitizer can not provide additional info.
SUMMARY: AddressSanitizer: ABRT
";

    #[test]
    fn an_own_report_keeps_the_message_and_the_programs_frames() {
        let report = as_own_report(&without_runtime_frames(ABORT), "deadly signal", "signal");
        let heading = format!("=={}== ERROR: libFuzzer: deadly signal", std::process::id());
        assert_eq!(
            report.lines().collect::<Vec<_>>(),
            [
                "h: h.c:4: parse: Assertion `size' failed.",
                &heading,
                "    #0 0x2 in parse(char const*, int) /h.c:4:3",
                "    #1 0x4 in _start (/h+0x4)",
                "SUMMARY: libFuzzer: signal"
            ]
        );
    }

    #[test]
    fn a_summary_names_the_first_frame() {
        let report = with_place_in_summary(&without_runtime_frames(ABORT));
        assert!(report.ends_with("Sanitizer: ABRT /h.c:4:3 in parse(char const*, int)\n"));
    }
}
