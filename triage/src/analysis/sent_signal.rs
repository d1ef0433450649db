//! A SIGSEGV that the program sent to itself has no faulting address. Sanitizers and gdb print the process id
//! as one, so in a log from a container it looks like a null dereference.

use crate::class::Class;
use crate::report::Report;

/// The C library's own frames above the program's call are no more than this.
const DEPTH: usize = 3;
const SENDERS: [&str; 5] = ["raise", "gsignal", "kill", "tgkill", "pthread_kill"];

pub(super) fn ignore_address(report: &mut Report) {
    let frames = report.stack.iter().take(DEPTH);
    let was_sent = frames
        .filter_map(|frame| frame.function.as_deref())
        .map(|name| name.trim_start_matches("__GI_").trim_start_matches('_'))
        .any(|name| SENDERS.contains(&name.trim_end_matches("_implementation")));
    if was_sent && report.class() == Class::NullDereference {
        report.set_class(&Class::Segv);
    }
}
