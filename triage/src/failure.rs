//! Turns the way in which a program's run ended into reports.

use std::path::Path;

use cgfuzz_runner::Sanitizer;
use cgfuzz_runner::session::{Passage, Stream};
use cgfuzz_runner::{Failure, Fate, Target};
use rustix::process::Signal;

use crate::analysis::is_library_source;
use crate::class::Class;
use crate::report::{self, Frame, Report};

/// How much of a program's own output is kept with a finding.
const MAX_OUTPUT_BYTES: usize = 4096;
const OVER_MEMORY: &str = "resident memory over the limit";
pub(crate) const LOST_REPORT: &str = "a sanitizer reported an error, but its text was lost";

/// The signal that ended a run, if a user, a job runner or the kernel's OOM killer may have sent it.
pub fn outside_signal(failure: &Failure) -> Option<i32> {
    let Fate::Signaled(signal) = failure.fate else {
        return None;
    };
    // The runtime reports only a signal that the process itself has caused. But a handler may raise a job
    // runner's request to stop again, and a limit on processor time counts all the inputs that a process has run.
    let is_reported = failure.is_silenced || failure.output.contains("==ERROR: cgfuzz: SIG");
    let may_be_passed_on = [
        Signal::TERM,
        Signal::INT,
        Signal::HUP,
        Signal::QUIT,
        Signal::XCPU,
    ]
    .map(Signal::as_raw)
    .contains(&signal);
    let is_own = is_reported && !may_be_passed_on || signal == Signal::SYS.as_raw();
    (Report::from_signal(signal).class().is_signal() && !is_own).then_some(signal)
}

/// The end of what the program itself printed in the run that had these failures.
pub(crate) fn printed_by_program(failures: &[Failure]) -> String {
    let mut printed = String::new();
    for failure in failures {
        let only_stderr = failure.transcript.is_empty().then(|| Passage {
            stream: Stream::Stderr,
            text: failure.output.clone(),
        });
        let passages: Vec<_> = failure.transcript.iter().chain(&only_stderr).collect();
        append_without_reports(&mut printed, &passages);
    }
    let printed = printed.trim_end();
    let cut = printed.ceil_char_boundary(printed.len().saturating_sub(MAX_OUTPUT_BYTES));
    let end = match printed[cut..].split_once('\n') {
        Some((_, whole_lines)) if cut > 0 => whole_lines,
        _ => &printed[cut..],
    };
    match end.trim_start_matches('\n') {
        "" => String::new(),
        end => format!("{end}\n"),
    }
}

fn append_without_reports(printed: &mut String, passages: &[&Passage]) {
    let of_stderr = passages
        .iter()
        .filter(|passage| passage.stream == Stream::Stderr);
    let stderr: String = of_stderr.map(|passage| passage.text.as_str()).collect();
    let mut reports = report::report_ranges(&stderr).into_iter().peekable();
    let mut passage_end = 0;
    // Everything in `stderr` before this has been copied or skipped.
    let mut done = 0;
    for passage in passages {
        if passage.stream == Stream::Stdout {
            printed.push_str(&passage.text);
            continue;
        }
        passage_end += passage.text.len();
        while let Some(report) = reports.next_if(|report| report.start < passage_end) {
            printed.push_str(&stderr[done..report.start.max(done)]);
            done = done.max(report.end);
        }
        printed.push_str(&stderr[done..passage_end.max(done)]);
        done = done.max(passage_end);
    }
}

/// Marks the frames in Python's standard library that are the code under test. Those are the modules that
/// `--instrument` names. One that is measured by default is so only if the harness calls it directly, since
/// a program that lets `json` raise has a bug of its own.
fn mark_measured_frames(report: &mut Report, target: &Target) {
    let is_measured = |frame: &Frame| {
        let file = frame.file.as_deref();
        file.is_some_and(|file| target.measures_standard_file(Path::new(file)))
    };
    let is_outside_library = |frame: &&Frame| !frame.file.as_deref().is_some_and(is_library_source);
    let is_called_directly =
        || target.is_harness() && report.stack.iter().filter(is_outside_library).count() == 1;
    if target.spec.python.instrument.is_empty() && !is_called_directly() {
        return;
    }
    let stacks = [&mut report.stack, &mut report.other];
    for frame in stacks.into_iter().chain(&mut report.samples).flatten() {
        frame.is_measured = is_measured(frame);
    }
}

/// The reports of a failure. A target can print anything, so the way in which its process ended decides
/// the kind of failure, and the output only supplies the details.
pub fn reports_of(failure: &Failure, target: &Target) -> Vec<Report> {
    let (fatal, mut reports): (Vec<_>, Vec<_>) = report::parse(&failure.output)
        .into_iter()
        .partition(|found| found.fatal);
    if !target.artifact.sanitizers.has(Sanitizer::Undefined) && failure.fate != Fate::Survived {
        // Only UBSan prints non-fatal reports, so in a build without it these are the program's own output.
        reports.clear();
    }
    let last_of = |class: Class| fatal.iter().rfind(|found| found.class() == class).cloned();
    let stackless = |class: Class, message: &str| Report::without_stack(class.word(), message);
    let ending = match failure.fate {
        _ if failure.is_silenced => None,
        Fate::Survived => {
            let is_leak = |found: &&Report| found.class() == Class::MemoryLeak;
            reports.extend(fatal.iter().filter(is_leak).cloned());
            None
        }
        Fate::TimedOut => last_of(Class::Timeout)
            .or_else(|| Some(stackless(Class::Timeout, "no answer within the limit"))),
        Fate::OutOfMemory => last_of(Class::OutOfMemory)
            .or_else(|| Some(last_of(Class::Timeout)?.into_out_of_memory(OVER_MEMORY)))
            .or_else(|| Some(stackless(Class::OutOfMemory, OVER_MEMORY))),
        Fate::Signaled(signal) => Some(report_of_signal(signal, fatal.last())),
        Fate::Exited(code) => fatal.last().cloned().or_else(|| {
            Some(stackless(
                Class::UnexpectedExit,
                &format!("exited with status {code}"),
            ))
        }),
        _ => fatal.last().cloned(),
    };
    reports.extend(ending);
    if reports.is_empty() && !failure.is_silenced {
        reports.push(stackless(Class::Unknown, LOST_REPORT));
    }
    for report in &mut reports {
        mark_measured_frames(report, target);
    }
    reports
}

fn report_of_signal(signal: i32, last: Option<&Report>) -> Report {
    let silent = Report::from_signal(signal);
    match last {
        Some(last) if last.class() == Class::Timeout && silent.class().is_signal() => {
            last.clone().into_signal(signal)
        }
        Some(last) => last.clone(),
        None => silent,
    }
}
