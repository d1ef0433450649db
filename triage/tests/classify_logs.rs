//! Grouping of recorded reports whose bugs are known by construction, however they were saved.

use std::collections::{BTreeMap, BTreeSet};
use std::fs;
use std::path::Path;

use cgfuzz_triage::analysis::Analyzer;
use cgfuzz_triage::classify::{Classifier, Row};
use cgfuzz_triage::report::parse;
use proptest::prelude::*;
use proptest::sample::{Index, select};
use proptest::test_runner::RngSeed;
use serde::Deserialize;

#[derive(Deserialize)]
struct Answer {
    report: String,
    bug: String,
    class: String,
    function: Option<String>,
    case: String,
    #[serde(skip)]
    text: String,
}

fn answers(set: &str) -> Vec<Answer> {
    let folder = Path::new(env!("CARGO_MANIFEST_DIR"))
        .join("tests/data/reports")
        .join(set);
    let mut answers: Vec<Answer> =
        serde_json::from_slice(&fs::read(folder.join("truth.json")).unwrap()).unwrap();
    for answer in &mut answers {
        let bytes = fs::read(folder.join("reports").join(&answer.report)).unwrap();
        answer.text = cgfuzz_base::text::decode(&bytes).into_owned();
    }
    answers
}

fn classify<'a>(logs: impl IntoIterator<Item = (&'a str, Vec<u8>)>) -> Vec<Row> {
    let mut analyzer = Analyzer::new(&[]).unwrap();
    let mut classifier = Classifier::new(&mut analyzer);
    for (name, log) in logs {
        classifier.add(name, &log);
    }
    classifier.finish()
}

fn classify_saved<'a>(
    answers: impl IntoIterator<Item = &'a Answer>,
    save: impl Fn(&str) -> Vec<u8>,
) -> Vec<Row> {
    classify(
        answers
            .into_iter()
            .map(|answer| (answer.report.as_str(), save(&answer.text))),
    )
}

fn as_is(text: &str) -> Vec<u8> {
    text.into()
}

#[test]
fn every_bug_of_the_first_set_is_one_group() {
    assert_grouped_as_planted("planted");
}

#[test]
fn every_bug_of_the_second_set_is_one_group() {
    assert_grouped_as_planted("independent");
}

fn assert_grouped_as_planted(set: &str) {
    let answers = answers(set);
    let mut rows = classify_saved(&answers, as_is);
    // The answers are about a log's first report.
    rows.dedup_by(|later, first| later.source == first.source);
    assert_eq!(rows.len(), answers.len());
    let mut pairs = BTreeSet::new();
    for (row, answer) in rows.iter().zip(&answers) {
        assert_eq!(row.class, answer.class, "{}", row.source);
        assert!(
            answer.function.is_none() || row.function == answer.function,
            "{row:?}"
        );
        pairs.insert((&answer.bug, &row.id));
    }
    let (bugs, ids): (BTreeSet<&String>, BTreeSet<&String>) = pairs.iter().copied().unzip();
    assert_eq!(
        (ids.len(), pairs.len()),
        (bugs.len(), bugs.len()),
        "{pairs:#?}"
    );
}

#[test]
fn the_order_of_the_logs_does_not_matter() {
    let answers = answers("planted");
    let ids = |rows: Vec<Row>| {
        rows.into_iter()
            .map(|row| (row.source, row.id))
            .collect::<BTreeMap<_, _>>()
    };
    assert_eq!(
        ids(classify_saved(&answers, as_is)),
        ids(classify_saved(answers.iter().rev(), as_is))
    );
}

#[track_caller]
fn assert_reads_the_same(
    form: &str,
    answers: &[Answer],
    expected: &[Row],
    save: impl Fn(&str) -> Vec<u8>,
) {
    let rows = classify_saved(answers, save);
    for (row, expected) in rows.iter().zip(expected) {
        assert_eq!(
            (&row.source, &row.id, &row.class, &row.function),
            (
                &expected.source,
                &expected.id,
                &expected.class,
                &expected.function
            ),
            "{form}"
        );
    }
    assert_eq!(rows.len(), expected.len(), "{form}");
}

#[test]
fn the_way_a_log_was_saved_does_not_matter() {
    let mut answers = answers("planted");
    answers.retain(|answer| !answer.case.starts_with("saved:") || answer.case == "saved:gdb");
    let expected = classify_saved(&answers, as_is);
    // N stands for a number that changes from line to line.
    for prefix in [
        "> > ",
        "    ",
        "2025-03-04T10:15:0N.1234410Z ",
        "fuzz\tRun tests\t2025-03-04T10:15:0N.1234410Z ",
        "Mar  4 10:15:0N box app[412]: ",
        "web-1  | ",
        "#12 N.345 ",
        "7: ",
        "[N.000123] [stderr] ",
        "E   ",
        "\x1b[1;31m",
    ] {
        assert_reads_the_same(prefix, &answers, &expected, |text| {
            let lines = ["starting"].into_iter().chain(text.lines()).enumerate();
            lines
                .flat_map(|(n, line)| {
                    [&prefix.replace('N', &(n % 10).to_string()), line, "\n"]
                        .concat()
                        .into_bytes()
                })
                .collect()
        });
    }
    let check = |form, save: &dyn Fn(&str) -> Vec<u8>| {
        assert_reads_the_same(form, &answers, &expected, save);
    };
    check("PowerShell", &|text| {
        format!("\u{feff}{}", text.replace('\n', "\r\n"))
            .encode_utf16()
            .flat_map(u16::to_le_bytes)
            .collect()
    });
    check("big-endian UTF-16", &|text| {
        format!("\u{feff}{text}")
            .encode_utf16()
            .flat_map(u16::to_be_bytes)
            .collect()
    });
    check("no indentation", &|text| {
        text.lines()
            .flat_map(|line| [line.trim_start(), "\n"].concat().into_bytes())
            .collect()
    });
    check("double spacing", &|text| {
        text.replace('\n', "\r\r\n").into()
    });
    check("Docker", &|text| {
        text.lines()
            .flat_map(|line| format!("{}\n", serde_json::json!({ "log": line })).into_bytes())
            .collect()
    });
}

#[test]
fn one_file_may_hold_all_the_reports() {
    let mut answers = answers("planted");
    // An assertion without a stack would take the next report's abort for its own.
    answers.retain(|answer| answer.case != "merge:no-stack");
    let joined: Vec<&str> = answers.iter().map(|answer| answer.text.as_str()).collect();
    let ids = |rows: Vec<Row>| {
        rows.into_iter()
            .map(|row| (row.class, row.function, row.id))
            .collect::<Vec<_>>()
    };
    let (together, apart) = (
        ids(classify([("all", joined.join("\nnext test\n").into())])),
        ids(classify_saved(&answers, as_is)),
    );
    for (together, apart) in together.iter().zip(&apart) {
        assert_eq!(together, apart);
    }
    assert_eq!(together.len(), apart.len());
}

#[test]
fn a_hang_caught_in_its_callee_is_the_same_hang() {
    let hang = |functions: &[&str]| {
        let frames = functions
            .iter()
            .chain(&["LLVMFuzzerTestOneInput"])
            .enumerate();
        let frames: Vec<String> = frames
            .map(|(n, function)| format!("    #{n} 0x10 in {function} /s/a.c:7\n"))
            .collect();
        (
            "log",
            format!(
                "==1== ERROR: libFuzzer: timeout after 2 seconds\n{}",
                frames.concat()
            )
            .into_bytes(),
        )
    };
    let rows = classify([hang(&["spin"]), hang(&["peek", "spin"]), hang(&["wait"])]);
    assert_eq!(rows[0].id, rows[1].id);
    assert_ne!(rows[0].id, rows[2].id);
}

static TEXTS: std::sync::LazyLock<Vec<String>> = std::sync::LazyLock::new(|| {
    let group = include_str!("data/reports/exception_group.txt").to_owned();
    answers("planted")
        .into_iter()
        .map(|answer| answer.text)
        .chain([group])
        .collect()
});

proptest! {
    #![proptest_config(ProptestConfig { cases: 1000, rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..ProptestConfig::default() })]

    #[test]
    fn damaged_reports_still_get_well_formed_ids(
        picks in any::<[Index; 2]>(),
        edits in prop::collection::vec(
            (any::<Index>(), 0..60usize, select(&["", "\n", "é", "<", ">", "(", ")", "'", "\"", "::", " ", "#0 ", "operator", "99999999999999999999"][..])),
            1..30,
        ),
    ) {
        let mut log = picks.map(|pick| pick.get(&TEXTS).as_bytes()).concat();
        for (at, length, insert) in edits {
            let at = at.index(log.len() + 1);
            log.splice(at..log.len().min(at + length), insert.bytes());
        }
        let reports = parse(&String::from_utf8_lossy(&log));
        prop_assert!(reports.iter().all(|report| report.raw_key() == report.clone().raw_key() && !report.message.contains('\n')));
        for row in classify([("log", log)]) {
            prop_assert!(row.id.len() == 16 && !row.class.is_empty(), "{row:?}");
        }
    }

    #[test]
    fn output_around_a_report_changes_nothing(pick in any::<Index>(), before in "([a-z =:]{0,40}\n){0,5}", after in "([a-z =:]{0,40}\n){0,5}") {
        let text = pick.get(&TEXTS);
        let essence = |text: &str| parse(text).into_iter().map(|report| (report.raw_key(), report.class, report.stack)).collect::<Vec<_>>();
        prop_assert_eq!(essence(&format!("{before}{text}\n{after}")), essence(text));
    }
}
