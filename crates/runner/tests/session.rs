//! The batch protocol, against real compiled programs.

use std::time::Duration;

use cgfuzz_runner::session::{Purpose, RunRequest, Stop};
use cgfuzz_runner::{Delivery, Fate, Limits, Session, Spec, Target};

const HARNESS: &str = r#"
#include <stdint.h>
#include <stdlib.h>
#include <string.h>
static volatile int sink = 2147483647;
int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
  if (size == 0) return 0;
  if (data[0] == 'o') sink = data[size];
  if (data[0] == 'u') { int sum = sink + data[0]; sink = sum > 0 ? sink : 2147483647; }
  if (data[0] == 'h') for (;;) sink = 1;
  if (data[0] == 'r') return -1;
  if (size == 6 && memcmp(data, "needle", 6) == 0) sink = 2;
  return 0;
}
"#;

fn limits() -> Limits {
    Limits::new(Duration::from_secs(10), 2 << 30)
}

fn open(source: &str) -> (tempfile::TempDir, Target) {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("target.c");
    std::fs::write(&path, source).unwrap();
    let program = folder.path().join("target");
    cgfuzz_runner::build::Recipe::new(vec![path])
        .run(&program)
        .unwrap();
    let target = Target::open(&Spec::new(program), &mut |_| {}).unwrap();
    (folder, target)
}

fn run_all(session: &mut Session, inputs: &[&str], request: &RunRequest) -> Vec<Stop> {
    session.begin_batch();
    assert!(inputs.iter().all(|input| session.push(input.as_bytes())));
    let mut stops = Vec::new();
    while let Some(stop) = session.run(request).unwrap() {
        if stop.is_novel {
            session
                .trace()
                .collect::<Vec<_>>()
                .into_iter()
                .for_each(|(edge, bucket)| session.mark_seen(edge, bucket));
        }
        stops.push(stop);
    }
    stops
}

#[test]
fn a_batch_stops_for_news_and_goes_on_after_a_crash() {
    let (_folder, target) = open(HARNESS);
    let mut session = Session::start(&target, limits(), Purpose::Search).unwrap();
    let stops = run_all(
        &mut session,
        &["a", "b", "r", "o", "c", "u", "d"],
        &RunRequest::default(),
    );
    let told: Vec<_> = stops
        .iter()
        .map(|stop| {
            (
                stop.index,
                stop.is_novel,
                stop.failure.as_ref().map(|f| f.fate),
            )
        })
        .collect();
    let expected = [
        (0, true, None),
        (3, false, Some(Fate::Reported)),
        (5, true, Some(Fate::Survived)),
        (6, false, None),
    ];
    assert_eq!(told, expected);
    assert!(
        stops[1]
            .failure
            .as_ref()
            .unwrap()
            .output
            .contains("heap-buffer-overflow")
    );
    assert_eq!(session.history(&stops[3]).collect::<Vec<_>>(), [b"c", b"u"]);
}

#[test]
fn a_silenced_crash_prints_nothing() {
    let (_folder, target) = open(HARNESS);
    let mut session = Session::start(&target, limits(), Purpose::Search).unwrap();
    let first = session
        .run_one(b"o", &RunRequest::default())
        .unwrap()
        .failure
        .unwrap();
    session.silence(first.key.unwrap());
    let second = session
        .run_one(b"o", &RunRequest::default())
        .unwrap()
        .failure
        .unwrap();
    assert!(
        second.is_silenced && second.key == first.key && !second.output.contains("#0"),
        "{second:?}"
    );
}

#[test]
fn a_hang_is_ended_with_its_stack() {
    let (_folder, target) = open(HARNESS);
    let mut session = Session::start(&target, limits(), Purpose::Triage).unwrap();
    let hasty = RunRequest {
        timeout: Some(Duration::from_millis(500)),
        ..RunRequest::default()
    };
    let failure = session.run_one(b"h", &hasty).unwrap().failure.unwrap();
    assert_eq!(failure.fate, Fate::TimedOut);
    assert!(
        failure.output.contains("cgfuzz: timeout\n    #0 "),
        "{}",
        failure.output
    );
    assert!(
        session
            .run_one(b"a", &RunRequest::default())
            .unwrap()
            .failure
            .is_none()
    );
}

#[test]
fn comparisons_are_logged_on_request() {
    let (_folder, target) = open(HARNESS);
    let mut session = Session::start(&target, limits(), Purpose::Search).unwrap();
    session
        .run_one(
            b"abcdef",
            &RunRequest {
                log_comparisons: true,
                ..RunRequest::default()
            },
        )
        .unwrap();
    let logged = session.comparisons();
    assert!(
        logged
            .iter()
            .any(|c| c.is_bytes && c.right.bytes() == b"needle"),
        "{logged:?}"
    );
    assert!(
        logged.iter().any(|c| !c.is_bytes && c.left.integer() == 6),
        "{logged:?}"
    );
}

#[test]
fn the_delivery_is_found_by_trying() {
    let programs = [
        ("return getchar() == 'q';", Some(Delivery::Stdin)),
        (
            "FILE *f = argc > 1 ? fopen(argv[1], \"r\") : 0; if (f) { getc(f); fclose(f); }",
            Some(Delivery::File),
        ),
        (
            "return argc > 1 && strcmp(argv[1], \"secret\") == 0;",
            Some(Delivery::Arg),
        ),
        ("return 0;", None),
    ];
    for (body, expected) in programs {
        let source = format!(
            "#include <stdio.h>\n#include <string.h>\nint main(int argc, char **argv) {{ {body} }}"
        );
        let (_folder, mut target) = open(&source);
        let reacted = target.detect_delivery(&limits(), &[]).unwrap();
        assert_eq!(target.spec.input.filter(|_| reacted), expected, "{body}");
    }
}
