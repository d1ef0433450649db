//! SARIF 2.1.0, as GitHub's code scanning reads it.
//!
//! GitHub identifies an alert by its rule, file and `primaryLocationLineHash`. That hash is set to the
//! finding's id, which does not depend on line numbers. An upload closes every alert that it omits, so all
//! open findings are listed.

use std::collections::BTreeMap;

use cgfuzz_base::secrets;
use cgfuzz_base::text::{all_but, percent_encode_set};
use serde_json::{Value, json};

use super::Export;
use super::repository::Repository;
use super::view::{FRAMES_SHOWN, line_of, replay_command};
use crate::analysis::Severity;
use crate::class::Class;
use crate::store::{Record, Status};

const SCHEMA: &str =
    "https://docs.oasis-open.org/sarif/sarif/v2.1.0/errata01/os/schemas/sarif-schema-2.1.0.json";
/// GitHub's code scanning shows at most this many results.
const MAX_RESULTS: usize = 5000;

pub(super) fn log(export: &Export) -> Value {
    let repository = Repository::here();
    let is_open = |record: &&Record| record.status.is_open();
    let open = export.records.iter().filter(is_open);
    let open: Vec<_> = open.take(MAX_RESULTS).collect();
    let mut rules = BTreeMap::new();
    for record in &open {
        let worst = rules.entry(rule_id(record)).or_insert(record.severity);
        *worst = record.severity.max(*worst);
    }
    let results: Vec<_> = open
        .iter()
        .map(|record| result(export, record, &repository))
        .collect();
    let rules: Vec<_> = rules
        .iter()
        .map(|(class, &severity)| rule(class, severity))
        .collect();
    let mut run = json!({
        "tool": {"driver": {"name": "cgfuzz", "version": env!("CARGO_PKG_VERSION"), "rules": rules}},
        "automationDetails": {"id": format!("{}/", export.category.trim_end_matches('/'))},
        "results": results,
    });
    if let Some(job) = export.job {
        let errors = job.targets.iter().filter_map(|target| {
            let text = format!("{}: {}", target.name, secrets::mask(target.error.as_ref()?));
            Some(json!({"level": "error", "message": message(&text)}))
        });
        run["invocations"] = json!([{"executionSuccessful": job.is_complete, "toolExecutionNotifications": errors.collect::<Value>()}]);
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

/// In a SARIF message, brackets make a link and braces a placeholder.
fn message(text: &str) -> Value {
    let text = line_of(text, 2000)
        .replace('\\', r"\\")
        .replace('[', r"\[")
        .replace(']', r"\]");
    json!({"text": text.replace('{', "{{").replace('}', "}}")})
}

fn location(file: &str, line: Option<u32>) -> Value {
    let uri = percent_encode_set(file, const { &all_but(b"-._~/") });
    let line = line.unwrap_or(1).max(1);
    json!({"physicalLocation": {
        "artifactLocation": {"uri": uri, "uriBaseId": "%SRCROOT%"},
        "region": {"startLine": line, "startColumn": 1, "endLine": line},
    }})
}

fn result(export: &Export, record: &Record, repository: &Repository) -> Value {
    let (file, line) = repository.place_of(record);
    let text = format!(
        "{} in {}: {}. Replay it with: {}",
        line_of(&record.class, 100),
        line_of(&record.place(), 400),
        line_of(record.message.trim_end_matches('.'), 400),
        replay_command(export.store, record)
    );
    let mut result = json!({
        "ruleId": rule_id(record),
        "level": level(record.severity),
        "message": message(&text),
        "locations": [location(&file, line)],
        "partialFingerprints": {"primaryLocationLineHash": format!("{}:1", record.id)},
        "baselineState": if record.status == Status::Known { "unchanged" } else { "new" },
        "properties": {
            "id": record.id, "status": record.status, "severity": record.severity,
            "reproducibility": record.reproducibility, "targets": record.targets.keys().collect::<Vec<_>>(),
        },
    });
    // A flow runs from the outermost call to the fault.
    let steps = record
        .stack
        .iter()
        .take(FRAMES_SHOWN)
        .rev()
        .filter_map(|frame| {
            let mut step = location(&repository.find(frame.file.as_ref()?)?, frame.line);
            let function = frame.function.as_deref().filter(|name| !name.is_empty());
            step["message"] = message(function.unwrap_or("?"));
            Some(json!({"location": step}))
        });
    let steps: Vec<_> = steps.collect();
    if !steps.is_empty() {
        result["codeFlows"] = json!([{"threadFlows": [{"locations": steps}]}]);
    }
    result
}
