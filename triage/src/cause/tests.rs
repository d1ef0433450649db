//! The grouping, on records whose explanations are given.

use proptest::prelude::*;
use serde_json::{Value, json};

use super::*;
use crate::store::Status;

/// A finding in `function`, decided by a field that `reader` reads.
fn record(id: usize, function: &str, reader: &str, field: &Value) -> Record {
    let mut read = json!({"key": reader, "reader": reader, "offsets": [12, 13], "role": "most-deciding", "lean": "too-large"});
    read.as_object_mut()
        .unwrap()
        .extend(field.as_object().unwrap().clone());
    let explanation = json!({
        "input": "in", "deciding_bytes": [12, 13], "fields": [read],
        "fault": {"function": function, "line": format!("line {id}"), "calls": ["parse"]},
        "suspects": [{"function": function, "weight": 100}, {"function": reader, "weight": 70}],
    });
    serde_json::from_value(json!({
        "format": 1, "id": format!("{id:016x}"), "class": "heap-buffer-overflow", "family": "memory-access",
        "function": function, "message": "", "severity": "high", "severity_reason": "", "status": "new",
        "reproducibility": "always", "replays": {}, "original_size": 14, "minimized_size": 14, "hits": 1,
        "first_seen": "", "last_seen": "", "signature_scheme": 1, "minimized": "in", "original": "in",
        "targets": {}, "stack": [], "report": "", "explanation": explanation,
    }))
    .unwrap()
}

fn pair(first: &Value, second: &Value) -> [Record; 2] {
    [
        record(1, "sum", "header", first),
        record(2, "fill", "header", second),
    ]
}

#[test]
fn one_field_that_is_wrong_in_one_way_makes_one_cause_and_its_reader_the_first_suspect() {
    let records = pair(&json!({}), &json!({}));
    let [cause] = group(&records).try_into().unwrap();
    assert_eq!(
        cause.evidence,
        "both follow from too large a value in the field that header reads (bytes 12 to 13 of 0000000000000001)"
    );
    assert_eq!(cause.suspects[0].function, "header");
}

#[test]
fn evidence_against_a_merge_or_a_lack_of_evidence_keeps_findings_apart() {
    let usual = json!({});
    assert_eq!(group(&pair(&usual, &json!({"lean": "too-small"}))).len(), 2);
    assert_eq!(
        group(&pair(&usual, &json!({"role": "contributing"}))).len(),
        2
    );
    assert_eq!(
        group(&pair(
            &json!({"only_value": 65}),
            &json!({"only_value": 66})
        ))
        .len(),
        2
    );
    assert_eq!(
        group(&[
            record(1, "sum", "width", &usual),
            record(2, "sum", "height", &usual)
        ])
        .len(),
        2
    );
    let changes: [fn(&mut Record); 4] = [
        |record| record.status = Status::Fixed,
        |record| record.reproducibility = Reproducibility::Flaky,
        |record| record.minimized = "another input".to_owned(),
        |record| record.class = "signed-integer-overflow".to_owned(),
    ];
    for (number, change) in changes.iter().enumerate() {
        let mut records = pair(&usual, &usual);
        change(&mut records[1]);
        assert_eq!(group(&records).len(), 2, "change {number}");
    }
}

#[test]
fn offsets_are_put_in_words() {
    assert_eq!(describe_bytes(&[4]), "byte 4");
    assert_eq!(describe_bytes(&[4, 12, 13, 14]), "bytes 4 and 12 to 14");
    assert_eq!(
        describe_bytes(&[0, 2, 4, 6, 8, 9, 11]),
        "bytes 0, 2, 4, 6 and 3 more"
    );
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: proptest::test_runner::RngSeed::Fixed(1), cases: 64, ..Default::default() })]

    #[test]
    fn each_finding_is_in_one_cause_whose_id_does_not_depend_on_the_order(
        kinds in proptest::collection::vec((0..4, 0..6, any::<bool>()), 0..60),
    ) {
        let make = |(id, &(function, reader, is_small)): (usize, &(i32, i32, bool))| {
            let lean = if is_small { "too-small" } else { "too-large" };
            record(id, &format!("f{function}"), &format!("r{reader}"), &json!({"lean": lean}))
        };
        let mut records: Vec<_> = kinds.iter().enumerate().map(make).collect();
        let leaders = |records: &[Record]| {
            let mut pairs = Vec::new();
            for cause in group(records) {
                pairs.extend(cause.findings.iter().map(|record| (record.id.clone(), cause.leader().id.clone())));
            }
            pairs.sort();
            pairs
        };
        let forwards = leaders(&records);
        prop_assert!(forwards.iter().map(|(id, _)| id).eq(records.iter().map(|record| &record.id)));
        records.reverse();
        prop_assert_eq!(leaders(&records), forwards);
    }
}
