//! What a search has reached: statuses by operation, and source lines.

use std::collections::{BTreeMap, BTreeSet};
use std::path::Path;

use cgfuzz_base::text::printable;
use cgfuzz_http::openapi::description::Description;
use cgfuzz_http::openapi::operation::Operation;
use cgfuzz_http::service::lcov::LineTable;
use cgfuzz_triage::store::Reach;
use serde::Serialize;

use crate::coverage::{CoverageReport, MeasuredInput, Method, Phase};

/// What a service's replies say about its health.
#[derive(Debug, Clone)]
pub struct Replies {
    /// The operations that succeeded at least once.
    pub operations: Reach,
    /// If no operation succeeded, a message that says what the service answered and what to check.
    pub complaint: Option<String>,
}

#[derive(Debug, Default)]
pub struct ReplyTally {
    /// Replies by operation and status.
    pub statuses: BTreeMap<String, BTreeMap<u16, u64>>,
    /// Each sequence that was the first to reach some lines, and those lines.
    pub firsts: Vec<(MeasuredInput, Vec<u32>)>,
}

/// One operation's line in the table of replies.
#[derive(Debug, Serialize)]
pub struct OperationRow {
    operation: String,
    statuses: BTreeMap<u16, u64>,
    /// Documented statuses that no reply had.
    unreached: Vec<String>,
    #[serde(skip)]
    has_succeeded: bool,
}

impl ReplyTally {
    pub fn rows(&self, description: &Description) -> Vec<OperationRow> {
        let mut rows = BTreeMap::new();
        for operation in &description.operations {
            let name = operation.template.operation();
            let statuses = self.statuses.get(&name).cloned().unwrap_or_default();
            let is_unreached = |listed: &&String| {
                let start = listed.trim_end_matches(['X', 'x']);
                listed.starts_with(|first: char| first.is_ascii_digit())
                    && !statuses
                        .keys()
                        .any(|status| status.to_string().starts_with(start))
            };
            let unreached = operation
                .statuses
                .iter()
                .filter(is_unreached)
                .cloned()
                .collect();
            rows.insert(
                (&operation.template.path, &operation.template.method),
                OperationRow {
                    operation: name,
                    has_succeeded: self.has_succeeded(operation),
                    statuses,
                    unreached,
                },
            );
        }
        rows.into_values().collect()
    }

    /// Whether there are replies, and all have this status.
    pub fn is_all(&self, wanted: u16) -> bool {
        let mut statuses = self.statuses.values().flat_map(BTreeMap::keys);
        !self.statuses.is_empty() && statuses.all(|&status| status == wanted)
    }

    /// A redirect counts as a success only where the description lists it, since it may lead to a login.
    fn has_succeeded(&self, operation: &Operation) -> bool {
        let is_listed = |status: u16| {
            operation.statuses.iter().any(|listed| {
                status
                    .to_string()
                    .starts_with(listed.trim_end_matches(['X', 'x']))
            })
        };
        let mut statuses = self
            .statuses
            .get(&operation.template.operation())
            .into_iter()
            .flat_map(BTreeMap::keys);
        statuses.any(|&status| status < 300 || status < 400 && is_listed(status))
    }

    pub fn replies(&self, description: &Description, url: &str) -> Replies {
        let covered = description
            .operations
            .iter()
            .filter(|operation| self.has_succeeded(operation))
            .count();
        Replies {
            operations: Reach {
                covered,
                total: description.operations.len(),
            },
            complaint: (covered == 0).then(|| self.complaint(description, url)),
        }
    }

    fn complaint(&self, description: &Description, url: &str) -> String {
        let statuses = self.statuses.values().flat_map(BTreeMap::keys);
        let statuses: BTreeSet<u16> = statuses.copied().collect();
        let advice = match (statuses.first(), description.base_path()) {
            (None, _) => {
                return format!(
                    "{url} answered no request; see why it hangs or drops the connection"
                );
            }
            (Some(300..=399 | 401 | 403), _) => {
                "give valid credentials with --bearer-env, --basic-env, --api-key-env or --header"
                    .to_owned()
            }
            (Some(404), Some((path, _))) => {
                format!(
                    "--url must end with the API's base path, which in the description is {path}"
                )
            }
            (Some(404), None) => "--url must end with the API's base path".to_owned(),
            (Some(500..), _) => "fix that first, since nothing behind it was fuzzed".to_owned(),
            _ => "check the description, or give --seeds with requests that it accepts".to_owned(),
        };
        let statuses: Vec<_> = statuses.iter().map(u16::to_string).collect();
        format!(
            "{url} answered {} to every request; {advice}",
            statuses.join(" or ")
        )
    }

    pub fn into_report(self, lines: &LineTable) -> CoverageReport {
        let mut report = CoverageReport::new(Method::Agent);
        let files: Vec<_> = lines
            .files
            .iter()
            .map(|file| report.add_file(Path::new(file)))
            .collect();
        let place = |&index: &u32| {
            let (file, line) = lines.places[index as usize];
            (files[file as usize], line)
        };
        (0..lines.places.len() as u32).for_each(|index| report.add_line(place(&index)));
        report.add_startup(lines.startup.iter().map(place));
        for (input, reached) in self.firsts {
            report.add_input(input, reached.iter().map(place).collect());
        }
        report
    }

    /// Notes a sequence that was the first to reach `lines`.
    pub fn note_first(&mut self, name: String, sequence: &[u8], phase: Phase, lines: Vec<u32>) {
        let text = String::from_utf8_lossy(sequence);
        let preview =
            printable(&text[..text.floor_char_boundary(400)].replace('\n', " ")).into_owned();
        self.firsts.push((
            MeasuredInput {
                name,
                phase,
                size: sequence.len(),
                preview,
                failure: None,
            },
            lines,
        ));
    }
}

pub fn table(rows: &[OperationRow]) -> String {
    let names: Vec<_> = rows.iter().map(|row| printable(&row.operation)).collect();
    let width = names
        .iter()
        .map(|name| name.chars().count())
        .max()
        .unwrap_or(0)
        .clamp(9, 70);
    let mut lines = vec![format!("{:width$}  replies by status", "operation")];
    for (row, name) in rows.iter().zip(names) {
        let mut cells: Vec<_> = row
            .statuses
            .iter()
            .map(|(status, count)| format!("{status}: {count}"))
            .collect();
        if !row.unreached.is_empty() {
            cells.push(format!("never {}", printable(&row.unreached.join(", "))));
        }
        lines.push(format!("{name:width$}  {}", cells.join("  ")));
    }
    let succeeded = rows.iter().filter(|row| row.has_succeeded).count();
    format!(
        "{}\n{succeeded} of {} operations succeeded at least once\n",
        lines.join("\n"),
        rows.len()
    )
}
