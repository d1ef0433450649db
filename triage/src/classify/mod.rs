//! Classifies saved logs and groups their reports into bugs. Nothing is run or stored.
//!
//! A finding's id normally uses the text of the faulting source line, but logs come without their source and
//! from many builds. So the reports are compared with each other instead, by lines, callers and allocations.

mod clean;
mod compare;
mod fingerprint;
mod group;
mod revisions;

use std::collections::HashMap;

use serde::Serialize;

use crate::analysis::{Analyzer, Diagnosis, Severity};
use crate::report;
use fingerprint::Fingerprint;

/// One report, and the bug that it shows.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct Row {
    /// The log that holds the report.
    pub source: String,
    /// Equal for the reports of one bug.
    pub id: String,
    pub class: String,
    pub function: Option<String>,
    pub file: Option<String>,
    pub line: Option<u32>,
    pub message: String,
    pub severity: Severity,
    pub severity_reason: String,
}

/// Collects logs, then groups all their reports at once.
pub struct Classifier<'a> {
    analyzer: &'a mut Analyzer,
    /// Each row, with the number of its fingerprint.
    rows: Vec<(Row, usize)>,
    fingerprints: HashMap<Fingerprint, usize>,
}

impl<'a> Classifier<'a> {
    pub fn new(analyzer: &'a mut Analyzer) -> Self {
        Self {
            analyzer,
            rows: Vec::new(),
            fingerprints: HashMap::new(),
        }
    }

    /// Reads one log, in UTF-8 or in UTF-16 with a byte order mark, and returns how many reports it holds.
    pub fn add(&mut self, source: &str, log: &[u8]) -> usize {
        let before = self.rows.len();
        let mut previous: Option<Diagnosis> = None;
        for report in report::parse(&clean::clean(log)) {
            let examined = self.analyzer.examine(report);
            let diagnosis = &examined.diagnosis;
            // A fatal report on the line that UBSan has just reported is the same bug.
            let follows = previous
                .take()
                .is_some_and(|previous| diagnosis.fatal && previous.leads_to(diagnosis));
            if follows && diagnosis.may_be_a_halt() {
                continue;
            }
            let next = self.fingerprints.len();
            let fingerprint = *self
                .fingerprints
                .entry(Fingerprint::of(&examined))
                .or_insert(next);
            if let Some((_, earlier)) = self.rows.last_mut().filter(|_| follows) {
                *earlier = fingerprint;
            }
            let row = Row {
                source: source.to_owned(),
                id: String::new(),
                class: diagnosis.class.clone(),
                function: diagnosis.function.clone(),
                file: diagnosis.file.clone(),
                line: diagnosis.line,
                message: diagnosis.message.clone(),
                severity: diagnosis.severity,
                severity_reason: diagnosis.severity_reason.clone(),
            };
            self.rows.push((row, fingerprint));
            previous = Some(examined.diagnosis);
        }
        self.rows.len() - before
    }

    /// A row for each report, in the order in which they were added.
    pub fn finish(self) -> Vec<Row> {
        let mut numbered: Vec<_> = self.fingerprints.iter().collect();
        numbered.sort_unstable_by_key(|(_, number)| **number);
        let fingerprints: Vec<_> = numbered.into_iter().map(|(key, _)| key).collect();
        let ids = group::assign_ids(&fingerprints);
        self.rows
            .into_iter()
            .map(|(row, fingerprint)| Row {
                id: ids[fingerprint].clone(),
                ..row
            })
            .collect()
    }
}
