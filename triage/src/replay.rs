//! Runs one case until it fails, and says which findings it shows. It stores nothing.

use cgfuzz_base::error::Result;
use cgfuzz_base::files::content_name;

use crate::analysis::Diagnosis;
use crate::case::Case;
use crate::experiment::{self, CaseResult, RunOptions, SharedAnalyzer};
use crate::oracle::{Attribution, EdgePlaces, Oracle, calls_at_oracle};
use crate::store::{Index, Record, Store};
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
    let options = RunOptions::new(subject.limits.timeout).with_memory(case.memory);
    let mut attempts = 0;
    while result.diagnoses.is_empty() && attempts < most_attempts {
        result = experiment.run_case(&case.sequence(), options)?;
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

/// Gives a failure at an oracle the id of the right one among the store's findings there, or the id that a
/// further one would get.
pub(crate) fn tell_apart(
    subject: &Subject<AnyTarget>,
    store: &Store,
    case: &Case,
    replayed: &mut Replayed,
) -> Result<()> {
    let Some(failure) = replayed.diagnoses.iter_mut().find(|found| found.fatal) else {
        return Ok(());
    };
    let mut records = store.list()?.records;
    let mut index = Index::default();
    records.iter().for_each(|record| index.add(record));
    let first = failure.id.clone();
    records.retain(|record| index.first_at_place(&record.id) == first);
    let is_known_input = |record: &Record| record.minimized == content_name(&case.input);
    if records.iter().all(|record| record.oracle.is_none())
        || matches!(&records[..], [only] if only.id == first && is_known_input(only))
    {
        return Ok(());
    }
    let analyzer = SharedAnalyzer::new(subject)?;
    let mut experiment = experiment::open(subject, &analyzer);
    // The failure's id has been replaced by its finding's, and the experiments need the one of this build.
    let options = RunOptions::new(subject.limits.timeout).with_memory(case.memory);
    let again = experiment.run_case(&case.sequence(), options)?;
    let Some(own) = again
        .diagnoses
        .iter()
        .find(|own| index.resolve(own) == first)
    else {
        return Ok(());
    };
    let Some(on_stack) = calls_at_oracle(own, &analyzer) else {
        return Ok(());
    };
    let places = EdgePlaces::new(&subject.target, &analyzer);
    let mut oracle = Oracle::new(
        &first,
        own,
        on_stack,
        experiment,
        places,
        subject.limits.timeout,
    );
    oracle.learn(store, &records, &subject.name)?;
    let stored_with = records.iter().find(|record| is_known_input(record));
    failure.id = match (oracle.attribute(&case.input)?, stored_with) {
        (Attribution::Likeliest(_) | Attribution::Unseen(_), Some(record)) => record.id.clone(),
        (attribution, _) => attribution.id().to_owned(),
    };
    Ok(())
}
