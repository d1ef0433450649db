//! Tells a harness's own check from a failure inside the code under test.

use crate::analysis::{CallSite, Diagnosis};
use crate::class::Class;
use crate::experiment::SharedAnalyzer;

/// A failure that is more calls than this below the harness's entry is in the code under test.
const MAX_DEPTH: usize = 4;

/// If the diagnosis is of a failure at an oracle, the calls that are running when it fails.
pub(crate) fn calls_at_oracle(
    diagnosis: &Diagnosis,
    analyzer: &SharedAnalyzer,
) -> Option<Vec<CallSite>> {
    let is_deliberate = match diagnosis.class() {
        Class::Abort
        | Class::AssertionFailure
        | Class::AssertionError
        | Class::Panic
        | Class::UncaughtException
        | Class::UnexpectedExit => true,
        _ => {
            let quoted = diagnosis
                .stack
                .first()
                .and_then(|frame| frame.code.as_deref());
            quoted.is_some_and(|code| code.starts_with("raise ") || code.contains(": raise "))
        }
    };
    if !is_deliberate || !diagnosis.fatal {
        return None;
    }
    let mut sites = analyzer.lock().call_sites(diagnosis.stack.clone());
    if let Some(entry) = sites.iter().position(|site| site.is_entry_point) {
        sites.truncate(entry + 1);
    }
    let harness_file = &sites.last()?.file;
    // A helper that only fails for its caller may be in any file. It is part of the id, as is that caller.
    let in_id: Vec<_> = diagnosis.site_functions().collect();
    let chain = sites
        .iter()
        .take_while(|site| in_id.contains(&site.function.as_str()));
    let callers = &sites[chain.count().saturating_sub(1)..];
    let is_oracle =
        callers.len() <= MAX_DEPTH && callers.iter().all(|site| site.file == *harness_file);
    is_oracle.then_some(sites)
}
