//! Turns the way in which a program's run ended into reports.

use cgfuzz_runner::Sanitizer;
use cgfuzz_runner::{Failure, Fate, Target};
use rustix::process::Signal;

use crate::class::Class;
use crate::report::{self, Report};

const OVER_MEMORY: &str = "resident memory over the limit";
pub(crate) const LOST_REPORT: &str = "a sanitizer reported an error, but its text was lost";

/// The signal that ended a run, if it is one that users, job runners and the kernel's OOM killer send.
pub(crate) fn outside_signal(failure: &Failure) -> Option<i32> {
    [
        Signal::KILL,
        Signal::TERM,
        Signal::INT,
        Signal::HUP,
        Signal::QUIT,
    ]
    .map(Signal::as_raw)
    .into_iter()
    .find(|&signal| failure.fate == Fate::Signaled(signal))
}

/// The end of what the program itself printed in the run that had these failures.
pub(crate) fn printed_by_program(_failures: &[Failure]) -> String {
    String::new()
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
        Fate::Signaled(signal) => fatal
            .last()
            .cloned()
            .or_else(|| Some(Report::from_signal(signal))),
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
    reports
}
