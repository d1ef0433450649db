//! Runs one case until it fails, and says which findings it shows. It stores nothing.

use cgfuzz_base::error::Result;

use crate::analysis::Diagnosis;
use crate::case::Case;
use crate::experiment::{self, CaseResult, RunOptions, SharedAnalyzer};
use crate::store::{Index, Record};
use crate::subject::{AnyTarget, Subject};

pub(crate) struct Replayed {
    /// The bugs of the run that failed. One that is among the given records has that record's id.
    pub diagnoses: Vec<Diagnosis>,
    pub attempts: u32,
    /// Why a pass does not show that a bug is gone.
    pub doubt: Option<String>,
    pub warnings: Vec<String>,
}

/// `records` are the findings that the case may show.
pub(crate) fn replay(
    subject: &Subject<AnyTarget>,
    case: &Case,
    records: &[Record],
    most_attempts: u32,
) -> Result<Replayed> {
    let mut index = Index::default();
    records.iter().for_each(|record| index.add(record));
    let analyzer = SharedAnalyzer::new(subject)?;
    let mut experiment = experiment::open(subject, &analyzer);
    let mut result = CaseResult::default();
    let mut attempts = 0;
    while result.diagnoses.is_empty() && attempts < most_attempts {
        result = experiment.run_case(&case.sequence(), RunOptions::new(subject.limits.timeout))?;
        attempts += 1;
    }
    let resolved = |diagnosis: &Diagnosis| Diagnosis {
        id: index.resolve(diagnosis).to_owned(),
        ..diagnosis.clone()
    };
    let warnings = analyzer.lock().take_warnings();
    Ok(Replayed {
        diagnoses: result.diagnoses.iter().map(resolved).collect(),
        attempts,
        doubt: result.doubt,
        warnings,
    })
}
