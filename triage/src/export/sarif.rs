//! SARIF 2.1.0, as GitHub's code scanning reads it.
//!
//! GitHub identifies an alert by its rule, file and `primaryLocationLineHash`. That hash is set to the
//! finding's id, which does not depend on line numbers. An upload closes every alert that it omits, so all
//! open findings are listed.

use std::collections::BTreeMap;
use std::path::Path;

use cgfuzz_base::secrets;
use cgfuzz_base::text::{all_but, percent_encode_set};
use serde_json::{Value, json};

use super::Export;
use super::repository::Repository;
use super::view::{
    FRAMES_SHOWN, STACKS_SHOWN, SUSPECTS_SHOWN, last_lines_of, line_of, replay_command,
    suspect_place,
};
use crate::analysis::{OtherStack, Severity};
use crate::cause::{self, Cause};
use crate::class::Class;
use crate::report::Frame;
use crate::store::{Record, Suspect};

const SCHEMA: &str =
    "https://docs.oasis-open.org/sarif/sarif/v2.1.0/errata01/os/schemas/sarif-schema-2.1.0.json";
/// GitHub's code scanning shows at most this many results.
const MAX_RESULTS: usize = 5000;

pub(super) fn log(export: &Export) -> Value {
    let repository = Repository::here();
    let mut causes = cause::group(export.records);
    causes.retain(|cause| cause.findings.iter().any(|record| record.status.is_open()));
    let mut open = Vec::new();
    for cause in &causes {
        let own = cause
            .findings
            .iter()
            .filter(|record| record.status.is_open());
        open.extend(own.map(|record| (cause, *record)));
    }
    open.truncate(MAX_RESULTS);
    let mut rules = BTreeMap::new();
    for (_, record) in &open {
        let worst = rules.entry(rule_id(record)).or_insert(record.severity);
        *worst = record.severity.max(*worst);
    }
    let results: Vec<_> = open
        .iter()
        .map(|(cause, record)| result(export, cause, record, &repository))
        .collect();
    let rules: Vec<_> = rules
        .iter()
        .map(|(class, &severity)| rule(class, severity))
        .collect();
    let mut run = json!({
        "tool": {"driver": {"name": "cgfuzz", "version": env!("CARGO_PKG_VERSION"), "rules": rules}},
        "automationDetails": {"id": format!("{}/", export.category.trim_end_matches('/'))},
        "properties": {"causes": causes.iter().take(MAX_RESULTS).map(cause_summary).collect::<Value>()},
        "results": results,
    });
    if let Some(job) = export.job {
        let errors = job.targets.iter().filter_map(|target| {
            let text = format!("{}: {}", target.name, secrets::mask(target.error.as_ref()?));
            Some(json!({"level": "error", "message": message(&text)}))
        });
        let warnings = job.targets.iter().filter_map(|target| {
            let text = format!(
                "{}: {}",
                target.name,
                secrets::mask(target.warning.as_ref()?)
            );
            Some(json!({"level": "warning", "message": message(&text)}))
        });
        run["invocations"] = json!([{"executionSuccessful": job.is_complete, "toolExecutionNotifications": errors.chain(warnings).collect::<Value>()}]);
    }
    json!({"$schema": SCHEMA, "version": "2.1.0", "runs": [run]})
}

/// The class as a rule id. A Python exception can have any name, so unusual characters become `-`.
fn rule_id(record: &Record) -> String {
    let letters = record.class.chars().take(100).map(|c| {
        if c.is_alphanumeric() || "_.".contains(c) {
            c
        } else {
            '-'
        }
    });
    Some(letters.collect::<String>())
        .filter(|id| !id.is_empty())
        .unwrap_or_else(|| "unknown".to_owned())
}

fn level(severity: Severity) -> &'static str {
    if severity >= Severity::High {
        "error"
    } else {
        "warning"
    }
}

fn rule(class: &str, severity: Severity) -> Value {
    let score = match severity {
        Severity::Critical => "9.5",
        Severity::High => "8.0",
        Severity::Medium => "5.5",
        Severity::Low => "2.0",
    };
    let tags = ["security".to_owned(), "fuzzing".to_owned()];
    let cwe = Class::of(class)
        .facts()
        .cwe
        .map(|number| format!("external/cwe/cwe-{number}"));
    json!({
        "id": class,
        "shortDescription": {"text": format!("{class} found by fuzzing")},
        "fullDescription": {"text": format!("An input made a fuzz target fail with {class}.")},
        "help": {"text": "Run the replay command in the alert, with the job's crash directory at hand, to see the \
                          full report. The alert closes once the stored inputs no longer fail."},
        "defaultConfiguration": {"level": level(severity)},
        "properties": {"tags": tags.into_iter().chain(cwe).collect::<Value>(), "security-severity": score},
    })
}

fn cause_summary(cause: &Cause) -> Value {
    let ids: Vec<_> = cause.findings.iter().map(|record| &record.id).collect();
    json!({"id": cause.leader().id, "findings": ids, "evidence": line_of(&cause.evidence, 500)})
}

/// In a SARIF message, brackets make a link and braces a placeholder.
fn escaped(text: &str) -> String {
    let text = line_of(text, 2000)
        .replace('\\', r"\\")
        .replace('[', r"\[")
        .replace(']', r"\]");
    text.replace('{', "{{").replace('}', "}}")
}

fn message(text: &str) -> Value {
    json!({"text": escaped(text)})
}

/// A relative path is taken from the repository's root.
fn location(file: &str, line: Option<u32>) -> Value {
    let uri = percent_encode_set(file, const { &all_but(b"-._~/") });
    let artifact = if Path::new(file).is_absolute() {
        json!({"uri": format!("file://{uri}")})
    } else {
        json!({"uri": uri, "uriBaseId": "%SRCROOT%"})
    };
    let line = line.unwrap_or(1).max(1);
    json!({"physicalLocation": {
        "artifactLocation": artifact,
        "region": {"startLine": line, "startColumn": 1, "endLine": line},
    }})
}

/// A place in a function, whose file may be unknown or outside the repository.
fn place(
    function: &str,
    file: Option<&String>,
    line: Option<u32>,
    repository: &Repository,
) -> Value {
    let file = file.filter(|file| !file.is_empty());
    let file = file.map(|file| repository.find(file).unwrap_or_else(|| file.clone()));
    let mut place = file.map_or(json!({}), |file| location(&file, line));
    place["logicalLocations"] = json!([{"name": line_of(function, 300), "kind": "function"}]);
    place
}

fn function_of(frame: &Frame) -> &str {
    let function = frame.function.as_deref();
    function.filter(|name| !name.is_empty()).unwrap_or("?")
}

/// The frames that are in the repository, from the outermost call to the innermost.
fn code_flow(title: &str, frames: &[Frame], repository: &Repository) -> Option<Value> {
    let step = |frame: &Frame| {
        let mut step = location(&repository.find(frame.file.as_ref()?)?, frame.line);
        step["message"] = message(function_of(frame));
        Some(json!({"location": step}))
    };
    let steps: Vec<_> = frames
        .iter()
        .take(FRAMES_SHOWN)
        .rev()
        .filter_map(step)
        .collect();
    (!steps.is_empty())
        .then(|| json!({"message": message(title), "threadFlows": [{"locations": steps}]}))
}

fn stack(stack: &OtherStack, repository: &Repository) -> Value {
    let frame = |frame: &Frame| json!({"location": place(function_of(frame), frame.file.as_ref(), frame.line, repository)});
    let frames = stack.program_frames().iter().take(FRAMES_SHOWN);
    json!({"message": message(&stack.heading()), "frames": frames.map(frame).collect::<Value>()})
}

fn related_location(number: usize, suspect: &Suspect, repository: &Repository) -> Value {
    let mut related = place(
        &suspect.function,
        suspect.file.as_ref(),
        suspect.line,
        repository,
    );
    related["id"] = number.into();
    related["message"] = message(&format!(
        "Suspect {number}, {}: {}",
        suspect.function, suspect.reason
    ));
    related
}

/// Code scanning shows a related location only if the message links to it.
fn result_message(export: &Export, cause: &Cause, record: &Record) -> Value {
    let mut sentences = vec![escaped(&format!(
        "{} in {}: {}. Cause {}: {}.",
        line_of(&record.class, 100),
        line_of(&record.place(), 400),
        line_of(record.message.trim_end_matches('.'), 400),
        cause.leader().id,
        line_of(cause.evidence.trim_end_matches('.'), 500),
    ))];
    if let Some(first) = record.introduced_by() {
        sentences.push(escaped(&line_of(&format!("Introduced by {first}."), 300)));
    }
    let link = |(number, suspect): (usize, &Suspect)| {
        format!(
            "[{}]({number})",
            escaped(&line_of(&suspect_place(suspect), 200))
        )
    };
    let links: Vec<_> = (1..=3).zip(&cause.suspects).map(link).collect();
    if !links.is_empty() {
        sentences.push(format!("Suspects: {}.", links.join(", ")));
    }
    sentences.push(escaped(&format!(
        "Explain it with: {} ; replay it with: {}",
        export.store.explain_command("cgfuzz", record),
        replay_command(export.store, record)
    )));
    json!({"text": sentences.join(" ")})
}

fn result(export: &Export, cause: &Cause, record: &Record, repository: &Repository) -> Value {
    let (file, line) = repository.place_of(record);
    let mut result = json!({
        "ruleId": rule_id(record),
        "level": level(record.severity),
        "message": result_message(export, cause, record),
        "locations": [location(&file, line)],
        "partialFingerprints": {"primaryLocationLineHash": format!("{}:1", record.id)},
        "baselineState": if export.is_old(record) { "unchanged" } else { "new" },
        "properties": {
            "id": record.id, "cause": cause.leader().id, "status": record.status, "severity": record.severity,
            "reproducibility": record.reproducibility, "targets": record.targets.keys().collect::<Vec<_>>(),
            "revision": record.revision, "introduced_by": record.introduced_by(),
            "output": last_lines_of(&record.output).join("\n"),
        },
    });
    let suspects = (1..=SUSPECTS_SHOWN).zip(&cause.suspects);
    let related = suspects.map(|(number, suspect)| related_location(number, suspect, repository));
    // Code scanning shows flows and no stacks. A stack also has the frames outside the repository.
    let mut flows = Vec::from_iter(code_flow("Fails at", &record.stack, repository));
    let mut stacks = Vec::new();
    for other in record.other_stacks.iter().take(STACKS_SHOWN) {
        let shown = stack(other, repository);
        // The schema wants no stack twice.
        if !stacks.contains(&shown) {
            stacks.push(shown);
            flows.extend(code_flow(&other.heading(), &other.frames, repository));
        }
    }
    for (key, list) in [
        ("relatedLocations", related.collect()),
        ("codeFlows", flows),
        ("stacks", stacks),
    ] {
        if !list.is_empty() {
            result[key] = list.into();
        }
    }
    result
}
