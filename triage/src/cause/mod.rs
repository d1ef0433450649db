//! Groups findings by cause: what one fix removes.

use std::ops::RangeInclusive;

use crate::store::{Record, Suspect};

/// Findings that one fix is expected to remove. It is only a view: nothing else depends on it.
#[derive(Debug)]
pub struct Cause<'a> {
    /// The first leads the cause, and gives it its id.
    pub findings: Vec<&'a Record>,
    /// Why these findings belong together or, for one alone, what is known of it or why nothing is.
    pub evidence: String,
    /// Best first. There are none if the experiments have not run or showed nothing.
    pub suspects: Vec<Suspect>,
}

impl<'a> Cause<'a> {
    pub fn leader(&self) -> &'a Record {
        self.findings[0]
    }
}

/// Every record is in exactly one cause. The causes come in the order of their first records in `records`.
pub fn group(records: &[Record]) -> Vec<Cause<'_>> {
    let alone = |record| Cause {
        findings: vec![record],
        evidence: String::new(),
        suspects: Vec::new(),
    };
    records.iter().map(alone).collect()
}

/// Ascending offsets as runs of neighbours.
pub fn ranges(offsets: &[usize]) -> Vec<RangeInclusive<usize>> {
    let runs = offsets.chunk_by(|one, next| one.checked_add(1) == Some(*next));
    runs.map(|run| run[0]..=run[run.len() - 1]).collect()
}
