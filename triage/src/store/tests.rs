//! Records and their inputs, through changes, damage and merges.

use std::collections::BTreeSet;

use cgfuzz_base::files::{content_name, walk};
use cgfuzz_runner::Sanitizers;
use proptest::prelude::*;
use proptest::test_runner::RngSeed;

use super::{Record, Reproducibility, Status, Store, StoredInput, Suppression, TargetStatus};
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
        memory: cgfuzz_runner::MemorySetup::default(),
    };
    let stored: Vec<_> = inputs.iter().map(keep).collect();
    let before = transaction.load(&diagnosis.id).unwrap();
    let mut record =
        before.unwrap_or_else(|| Record::new(&diagnosis, &stored[0].input, &inputs[0]));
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

/// A directory with one new finding.
fn store_with(input: &[u8]) -> (tempfile::TempDir, Store, Record) {
    let folder = tempfile::tempdir().unwrap();
    let store = Store::create(folder.path()).unwrap();
    let record = put(&store, "bug", &[input.to_vec()]);
    (folder, store, record)
}

fn stored_status(store: &Store, id: &str) -> Status {
    store.load(id).unwrap().unwrap().status
}

#[test]
fn an_edited_input_is_damage() {
    let (_folder, store, record) = store_with(b"line\n");
    for extension in ["bin", "orig"] {
        std::fs::write(store.path(&record.id, extension), b"line\r\n").unwrap();
    }
    assert!(store.read_content(&record, &record.minimized).is_err());
    assert_eq!(store.damaged_contents(&record).len(), 1);
}

#[test]
fn a_damaged_record_is_listed_as_such_and_set_aside_before_it_is_replaced() {
    let (_folder, store, record) = store_with(b"first");
    std::fs::write(store.path(&record.id, "json"), b"{").unwrap();
    assert_eq!(store.list().unwrap().damaged.len(), 1);
    put(&store, "bug", &[b"second".to_vec()]);
    let set_aside = walk(&store.state("damaged")).unwrap();
    assert!(
        set_aside
            .iter()
            .any(|path| std::fs::read(path).unwrap() == b"first")
    );
}

#[test]
fn a_record_keeps_its_stored_keys_and_cannot_name_a_path() {
    let (_folder, _, record) = store_with(b"input");
    let mut json = serde_json::to_value(&record).unwrap();
    assert_eq!(json["targets"]["target"]["is_polished"], true);
    json["minimized"] = "../elsewhere".into();
    assert!(Record::parse(json.to_string().as_bytes()).is_err());
}

#[test]
fn only_the_targets_that_were_reported_become_known() {
    let (_folder, store, reported) = store_with(b"input");
    let add_target = |record: &mut Record| {
        let copy = record.targets["target"].clone();
        record.targets.insert("later".to_owned(), copy);
    };
    store.update(&reported.id, add_target).unwrap();
    store.acknowledge(std::slice::from_ref(&reported)).unwrap();
    let targets = store.load(&reported.id).unwrap().unwrap().targets;
    assert_eq!(targets["target"].status, Status::Known);
    assert_eq!(targets["later"].status, Status::New);
}

#[test]
fn a_suppression_needs_all_its_conditions_and_leaves_a_fixed_finding_fixed() {
    let (_folder, mut store, record) = store_with(b"input");
    store.suppress([Suppression::new("class=abort,message=other", "a reason").unwrap()]);
    assert_eq!(stored_status(&store, &record.id), Status::New);
    store.suppress([Suppression::new("class=abort,message=b*", "a reason").unwrap()]);
    assert_eq!(stored_status(&store, &record.id), Status::Suppressed);
    let fix =
        |record: &mut Record| record.targets.get_mut("target").unwrap().status = Status::Fixed;
    store.update(&record.id, fix).unwrap();
    assert_eq!(stored_status(&store, &record.id), Status::Fixed);
}

#[test]
fn a_merge_takes_the_smaller_input_and_the_later_status_and_counts_hits_once() {
    let (_folder, store, _) = store_with(b"a long input");
    let (_other_folder, _, mut foreign) = store_with(b"short");
    foreign.hits = 7;
    foreign.targets.get_mut("target").unwrap().status = Status::Known;
    let mut merger = store.merger(None).unwrap();
    for _ in 0..2 {
        let after = merger
            .merge(foreign.clone(), |_| Ok(b"short".to_vec()))
            .unwrap()
            .after;
        assert_eq!(after.hits, 7);
        assert_eq!(after.status, Status::Known);
        assert_eq!(
            std::fs::read(store.path(&after.id, "bin")).unwrap(),
            b"short"
        );
    }
}
