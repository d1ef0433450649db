//! An experiment on a real harness.

use std::env;
use std::process::Command;
use std::time::Duration;

use cgfuzz_runner::{Limits, Spec, Target};
use cgfuzz_triage::experiment::{self, RunOptions, SharedAnalyzer};
use cgfuzz_triage::subject::Subject;

const HARNESS: &str = r#"
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/ioctl.h>

static volatile int is_open;

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
    uint32_t word;
    if (size != sizeof word) return 0;
    memcpy(&word, data, sizeof word);
    fputs("read a word\n", stderr);
    /* Waits until that has been read, since a passing run does not wait for its output. */
    for (int unread = 1; unread > 0 && ioctl(2, FIONREAD, &unread) == 0;) {}
    if (word == 0x6e65706f) is_open = 1;
    if (is_open && word == 0x6d6f6f62) abort();
    return 0;
}
"#;

#[test]
fn each_case_of_a_batch_gets_a_fresh_process_and_a_trace_even_if_it_crashes() {
    let folder = tempfile::tempdir().unwrap();
    // The build must stay out of the user's cache, and only a new process can safely get a variable.
    if env::var_os("CGFUZZ_CACHE").is_none() {
        let mut again = Command::new(env::current_exe().unwrap());
        again.env("CGFUZZ_CACHE", folder.path().join("cache"));
        return assert!(again.status().unwrap().success());
    }
    let path = folder.path().join("harness.c");
    std::fs::write(&path, HARNESS).unwrap();
    let mut spec = Spec::default();
    spec.path = path;
    let target = Target::open(&spec, &mut |_| {}).unwrap();
    let limits = Limits::new(Duration::from_mins(1), 2 << 30);
    let mut options = RunOptions::new(limits.timeout);
    let subject = Subject::new("harness".to_owned(), target, limits).to_any();
    let mut experiment = experiment::open(&subject, &SharedAnalyzer::new(&subject).unwrap());
    assert!(
        experiment
            .run_case(&[b"boom"], options)
            .unwrap()
            .trace
            .is_none()
    );

    options.traces = true;
    options.logs_comparisons = true;
    let results = experiment
        .run(&[&[b"open"], &[b"boom"], &[b"open", b"boom"]], options)
        .unwrap();
    let [_, passed, crashed] = results.try_into().unwrap();
    assert!(passed.fate.is_none() && passed.diagnoses.is_empty());
    assert_eq!(passed.output, "read a word\n");
    assert!(crashed.fate.is_some() && crashed.output.contains("read a word"));
    assert_eq!(crashed.diagnoses[0].class, "abort");
    let passed = passed.trace.unwrap();
    let crashed = crashed.trace.unwrap();
    assert!(
        crashed
            .edges
            .iter()
            .any(|edge| !passed.edges.contains(edge))
    );
    assert!(
        crashed
            .comparisons
            .iter()
            .any(|operands| operands.left == b"boom" && operands.right == b"boom")
    );
}
