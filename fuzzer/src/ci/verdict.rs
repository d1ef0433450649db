//! The gate: which findings fail the job, and whether the job was done at all.

use std::collections::BTreeSet;

use cgfuzz_triage::cli::options::FailOn;
use cgfuzz_triage::cli::{Exit, interrupts};
use cgfuzz_triage::export::{JobResult, TargetResult};
use cgfuzz_triage::store::{Record, Status};
use cgfuzz_triage::text::plural;

use super::member::Member;

fn fails_gate(member: &Member, record: &Record) -> bool {
    let Some(exposure) = record.targets.get(&member.config.name) else { return false };
    let is_gated = match record.class.as_str() {
        "timeout" => member.config.policy.fail_on_timeout,
        "out-of-memory" => member.config.policy.fail_on_out_of_memory,
        _ => true,
    };
    is_gated
        && record.status != Status::Suppressed
        && match member.config.job.course().triage.fail_on {
            FailOn::Any => exposure.status.is_news() || member.met.contains(&record.id),
            FailOn::New => exposure.status.is_news(),
            FailOn::Never => false,
        }
}

fn result_of(member: &Member) -> TargetResult {
    let mut result = TargetResult::default();
    (result.name, result.error) = (member.config.name.clone(), member.error.clone());
    if let Some(total) = member.recorder.total() {
        (result.executions, result.seconds) = (total.executions, total.seconds);
        (result.coverage, result.corpus_size) =
            (total.coverage.to_string(), total.corpus_size.saturating_sub(member.pruned));
    }
    result
}

/// `damaged` counts the records that could not be read, which may be of anything.
pub fn judge(members: &mut [Member], records: &[Record], damaged: usize) -> (Exit, JobResult) {
    let (mut job, mut untriaged) = (JobResult::default(), 0);
    for member in members.iter_mut() {
        let failing: BTreeSet<_> = records
            .iter()
            .filter(|record| fails_gate(member, record))
            .map(|record| record.id.clone())
            .collect();
        let waiting =
            if member.config.job.course().triage.fail_on == FailOn::Never { 0 } else { member.untriaged };
        member.check_work(!failing.is_empty() || waiting > 0);
        untriaged += waiting;
        job.failing.extend(failing);
        job.targets.push(result_of(member));
    }
    let broken = members.iter().filter(|member| member.error.is_some()).count();
    let reasons = [
        (interrupts::count(), Exit::Incomplete, "interrupted".to_owned()),
        (
            broken,
            Exit::Incomplete,
            format!("{broken} of {} could not be fuzzed", plural(members.len(), "target")),
        ),
        (damaged, Exit::Incomplete, format!("{} could not be read", plural(damaged, "record"))),
        (
            job.failing.len(),
            Exit::Failed,
            format!("{} failed the gate", plural(job.failing.len(), "finding")),
        ),
        (untriaged, Exit::Failed, format!("{} still to triage", plural(untriaged, "crash"))),
    ];
    let reasons: Vec<_> = reasons.into_iter().filter(|(count, ..)| *count > 0).collect();
    let exit = reasons.iter().map(|(_, exit, _)| *exit).max().unwrap_or(Exit::Passed);
    let reasons = reasons.into_iter().map(|(.., text)| text).collect::<Vec<_>>().join(", ");
    job.verdict = match exit {
        Exit::Passed => format!("passed, with {} fuzzed", plural(members.len(), "target")),
        Exit::Failed => reasons,
        Exit::Incomplete => format!("incomplete: {reasons}"),
    };
    (job.is_complete, job.has_passed) = (exit != Exit::Incomplete, exit == Exit::Passed);
    (exit, job)
}
