//! What `replay` prints of the bugs that a run showed.

use cgfuzz_base::text::{printable, printable_lines};
use serde::Serialize;

use super::exchange::ShownExchange;
use crate::analysis::{Diagnosis, OtherStack, Severity};
use crate::cause;
use crate::cli::json::CauseJson;
use crate::report::Frame;
use crate::store::{self, Record};
use crate::wording::prefixed;

#[derive(Serialize)]
pub struct Output<'a> {
    format: u32,
    failed: bool,
    attempts: u32,
    causes: Vec<CauseJson>,
    findings: Vec<Bug<'a>>,
    #[serde(skip_serializing_if = "Option::is_none")]
    exchange: Option<ShownExchange>,
}

#[derive(Serialize)]
struct Bug<'a> {
    id: &'a str,
    cause: String,
    class: &'a str,
    function: Option<&'a str>,
    file: Option<String>,
    line: Option<u32>,
    severity: Severity,
    message: &'a str,
    stack: &'a [Frame],
    other_stacks: &'a [OtherStack],
    report: &'a str,
    output: &'a str,
    #[serde(skip_serializing_if = "Option::is_none")]
    input_value: Option<&'a str>,
    /// The stored finding's, since a replay stores nothing.
    revision: Option<&'a str>,
}

impl<'a> Output<'a> {
    /// `stored` are the records of the crash directory, if there is one.
    pub fn new(
        found: &'a [Diagnosis],
        stored: &'a [Record],
        attempts: u32,
        exchange: Option<ShownExchange>,
    ) -> Self {
        let is_found = |record: &&Record| found.iter().any(|bug| bug.id == record.id);
        let met: Vec<_> = stored.iter().filter(is_found).cloned().collect();
        let mut causes: Vec<_> = cause::group(&met).iter().map(CauseJson::from).collect();
        let mut findings = Vec::new();
        for diagnosis in found {
            let id = &diagnosis.id;
            let known = causes.iter().find(|cause| cause.findings.contains(id));
            let known = known.map(|cause| cause.id.clone());
            if known.is_none() {
                causes.push(unexamined(id));
            }
            let record = stored.iter().find(|record| record.id == *id);
            findings.push(Bug {
                id,
                cause: known.unwrap_or_else(|| id.clone()),
                class: &diagnosis.class,
                function: diagnosis.function.as_deref(),
                file: diagnosis.file.as_deref().map(store::project_path),
                line: diagnosis.line,
                severity: diagnosis.severity,
                message: &diagnosis.message,
                stack: &diagnosis.stack,
                other_stacks: &diagnosis.other_stacks,
                report: &diagnosis.text,
                output: &diagnosis.output,
                input_value: diagnosis.input_value.as_deref(),
                revision: record.and_then(|record| record.revision.as_deref()),
            });
        }
        Self {
            format: 1,
            failed: !found.is_empty(),
            attempts,
            causes,
            findings,
            exchange,
        }
    }
}

/// The cause of a bug that is in no record.
fn unexamined(id: &str) -> CauseJson {
    CauseJson {
        id: id.to_owned(),
        findings: vec![id.to_owned()],
        evidence:
            "it is not stored, so it has not been examined; `cgfuzz triage --import` does both"
                .to_owned(),
        suspects: Vec::new(),
    }
}

pub fn title(bug: &Diagnosis) -> String {
    let function = prefixed(" in ", bug.function.as_ref());
    let file = bug.file.as_deref().map(store::project_path);
    let place = file.zip(bug.line);
    let place = place.map_or(String::new(), |(file, line)| format!(" ({file}:{line})"));
    format!("{} {}{function}{place}", bug.id, bug.class)
}

/// If the finding that was asked for is among the bugs, the others are only named.
pub fn text(found: &[Diagnosis], wanted: Option<&str>) -> String {
    let wanted = wanted.filter(|&id| found.iter().any(|bug| bug.id == id));
    let is_shown = |bug: &&Diagnosis| wanted.is_none_or(|id| bug.id == id);
    let (shown, named): (Vec<_>, Vec<_>) = found.iter().partition(is_shown);
    // All bugs of one run have the same output.
    let output = shown.first().map_or("", |bug| bug.output.trim_end());
    let mut text = String::new();
    if let Some(value) = shown.first().and_then(|bug| bug.input_value.as_deref()) {
        text = format!("The input stands for:\n{}\n\n", indented(value));
    }
    if !output.is_empty() {
        text.extend(["The target printed:\n", &indented(output), "\n\n"]);
    }
    let shown: Vec<_> = shown.into_iter().map(describe).collect();
    text += &shown.join("\n");
    for bug in named {
        text += &printable(&format!("also met: {}", title(bug)));
        text.push('\n');
    }
    text
}

fn indented(text: &str) -> String {
    format!("    {}", printable_lines(text).replace('\n', "\n    "))
}

fn describe(bug: &Diagnosis) -> String {
    let mut parts = vec![printable_lines(bug.text.trim())];
    // A sanitizer prints its further stacks as a part of its report.
    let is_in_report = |frame: &Frame| bug.text.contains(&frame.to_string());
    for stack in &bug.other_stacks {
        if !stack.program_frames().iter().all(is_in_report) {
            let frames = stack.lines().join("\n");
            parts.push(format!(
                "{}:\n{}",
                printable(&stack.heading()),
                indented(&frames)
            ));
        }
    }
    parts.extend(bug.source.as_deref().map(printable_lines));
    let reason = &bug.severity_reason;
    let verdict = format!("{}; severity {}: {reason}", title(bug), bug.severity);
    parts.push(printable(&verdict).into_owned());
    parts.join("\n\n") + "\n"
}
