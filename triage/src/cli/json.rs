//! Findings and their causes, in the shape that every command's JSON gives them.

use std::collections::HashMap;

use serde::Serialize;

use super::findings::program_name;
use crate::analysis::{OtherStack, Severity};
use crate::cause::{self, Cause};
use crate::store::{FirstCommit, Record, Replays, Reproducibility, Status, Store, Suspect};

/// The two lists, to be flattened into a command's document.
#[derive(Debug, Default, Serialize)]
pub struct Findings<'a> {
    pub causes: Vec<CauseJson>,
    pub findings: Vec<FindingJson<'a>>,
}

#[derive(Debug, Serialize)]
#[non_exhaustive]
pub struct CauseJson {
    pub id: String,
    pub findings: Vec<String>,
    pub evidence: String,
    pub suspects: Vec<SuspectJson>,
}

#[derive(Debug, Serialize)]
pub struct SuspectJson {
    function: String,
    file: Option<String>,
    line: Option<u32>,
    reason: String,
}

#[derive(Debug, Serialize)]
pub struct FindingJson<'a> {
    id: &'a str,
    cause: &'a str,
    class: &'a str,
    function: Option<&'a str>,
    file: Option<&'a str>,
    line: Option<u32>,
    message: &'a str,
    severity: Severity,
    severity_reason: &'a str,
    status: Status,
    #[serde(skip_serializing_if = "Option::is_none")]
    suppression: Option<&'a str>,
    reproducibility: Reproducibility,
    replays: Replays,
    input: String,
    original_size: usize,
    minimized_size: usize,
    hits: u64,
    targets: Vec<&'a String>,
    first_seen: &'a str,
    last_seen: &'a str,
    revision: Option<&'a str>,
    introduced_by: Option<&'a FirstCommit>,
    output: &'a str,
    #[serde(skip_serializing_if = "Option::is_none")]
    input_value: Option<&'a str>,
    #[serde(skip_serializing_if = "<[_]>::is_empty")]
    other_stacks: &'a [OtherStack],
    replay: String,
}

impl<'a> Findings<'a> {
    pub fn new(store: &Store, records: &'a [Record]) -> Self {
        let causes = cause::group(records);
        let mut leaders = HashMap::new();
        for cause in &causes {
            for record in &cause.findings {
                leaders.insert(&record.id, &cause.leader().id);
            }
        }
        let finding = |record: &'a Record| FindingJson::new(store, record, leaders[&record.id]);
        Self {
            findings: records.iter().map(finding).collect(),
            causes: causes.iter().map(CauseJson::from).collect(),
        }
    }
}

impl<'a> FindingJson<'a> {
    /// `cause` is the id of the finding that leads its cause.
    pub fn new(store: &Store, record: &'a Record, cause: &'a str) -> Self {
        Self {
            id: &record.id,
            cause,
            class: &record.class,
            function: record.function.as_deref(),
            file: record.file.as_deref(),
            line: record.line,
            message: &record.message,
            severity: record.severity,
            severity_reason: &record.severity_reason,
            status: record.status,
            suppression: record.suppression.as_deref(),
            reproducibility: record.reproducibility,
            replays: record.replays,
            input: store.path(&record.id, "bin").display().to_string(),
            original_size: record.original_size,
            minimized_size: record.minimized_size,
            hits: record.hits,
            targets: record.targets.keys().collect(),
            first_seen: &record.first_seen,
            last_seen: &record.last_seen,
            revision: record.revision.as_deref(),
            introduced_by: record.introduced_by(),
            output: &record.output,
            input_value: record.input_value.as_deref(),
            other_stacks: &record.other_stacks,
            replay: store.replay_command(&program_name(), record),
        }
    }
}

impl From<&Cause<'_>> for CauseJson {
    fn from(cause: &Cause) -> Self {
        let ids = cause.findings.iter().map(|record| record.id.clone());
        Self {
            id: cause.leader().id.clone(),
            findings: ids.collect(),
            evidence: cause.evidence.clone(),
            suspects: cause.suspects.iter().map(SuspectJson::from).collect(),
        }
    }
}

impl From<&Suspect> for SuspectJson {
    fn from(suspect: &Suspect) -> Self {
        Self {
            function: suspect.function.clone(),
            file: suspect.file.clone(),
            line: suspect.line,
            reason: suspect.reason.clone(),
        }
    }
}
