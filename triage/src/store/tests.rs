//! Whatever changes a record goes through, the directory holds exactly the contents that it names.

use std::collections::BTreeSet;

use cgfuzz_base::files::{content_name, walk};
use cgfuzz_runner::Sanitizers;
use proptest::prelude::*;
use proptest::test_runner::RngSeed;

use super::{Record, Reproducibility, Status, Store, StoredInput, TargetStatus};
use crate::analysis::Analyzer;
use crate::report::Report;

/// Makes `inputs` the record's, the first as its `.bin`.
fn put(store: &Store, message: &str, inputs: &[Vec<u8>]) -> Record {
    let diagnosis = Analyzer::new(&[])
        .unwrap()
        .diagnose(vec![Report::without_stack("abort", message)])
        .remove(0);
    let mut transaction = store.begin().unwrap();
    let keep = |input: &Vec<u8>| StoredInput {
        input: transaction.stage(input),
        history: None,
        stack: content_name(input),
        reproducibility: Reproducibility::Always,
        failure_rate: None,
    };
    let stored: Vec<_> = inputs.iter().map(keep).collect();
    let stored = transaction.load(&diagnosis.id).unwrap();
    let mut record =
        stored.unwrap_or_else(|| Record::new(&diagnosis, &stored[0].input, &inputs[0]));
    record.minimized.clone_from(&stored[0].input);
    let in_target = TargetStatus {
        inputs: stored,
        is_minimized: true,
        ..TargetStatus::new(Status::New, Sanitizers::none())
    };
    record.targets.insert("target".to_owned(), in_target);
    transaction.commit(&mut record).unwrap();
    record
}

#[test]
fn an_input_that_was_replaced_meanwhile_is_no_damage() {
    let folder = tempfile::tempdir().unwrap();
    let store = Store::create(folder.path()).unwrap();
    put(&store, "bug", &[b"as found".to_vec()]);
    let loaded = put(&store, "bug", &[b"smaller".to_vec()]);
    put(&store, "bug", &[b"s".to_vec()]);
    assert_eq!(
        store
            .read_case(&loaded, &loaded.targets["target"].inputs[0])
            .unwrap()
            .input,
        b"s"
    );
    assert!(store.damaged_contents(&loaded).is_empty());
}

proptest! {
    #![proptest_config(ProptestConfig { cases: 24, rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..ProptestConfig::default() })]

    #[test]
    fn contents_follow_the_record(
        message in "\\PC{0,40}",
        changes in prop::collection::vec(prop::collection::vec(prop::collection::vec(0_u8..2, 0..3), 1..4), 1..6),
    ) {
        let folder = tempfile::tempdir().unwrap();
        let store = Store::create(folder.path()).unwrap();
        for inputs in &changes {
            let record = put(&store, &message, inputs);
            prop_assert_eq!(&store.list().unwrap().records, std::slice::from_ref(&record));
            prop_assert_eq!(&std::fs::read(store.path(&record.id, "bin")).unwrap(), &inputs[0]);
            prop_assert_eq!(&std::fs::read(store.path(&record.id, "orig")).unwrap(), &changes[0][0]);
            for name in record.contents() {
                prop_assert_eq!(content_name(&store.read_content(&record, name).unwrap()), name);
            }
            let further: BTreeSet<_> = record.contents().filter(|name| ![&record.minimized, &record.original].contains(&&name.to_string())).collect();
            prop_assert_eq!(walk(folder.path()).unwrap().len(), 5 + further.len());
            prop_assert!(store.loose_files().unwrap().is_empty());
        }
    }
}
