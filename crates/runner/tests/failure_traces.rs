//! The edges and comparisons of inputs that crash, in real programs under each runtime.

use std::collections::BTreeSet;
use std::path::Path;
use std::process::Command;
use std::time::Duration;

use cgfuzz_runner::build::Recipe;
use cgfuzz_runner::session::{Purpose, RunRequest};
use cgfuzz_runner::target::Server;
use cgfuzz_runner::{Fate, Limits, Session, Spec, Target};

/// The first byte chooses a crash, and a second byte of `+` takes a detour on the way to it.
const HARNESS: &str = r"
#include <stdint.h>
#include <stdlib.h>
static volatile int sink, largest = 2147483647, *volatile nowhere;
int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
  if (size < 2) return 0;
  if (data[1] == '+') sink = 1;
  if (data[0] == 'o') sink = data[size];
  if (data[0] == 'z') *nowhere = 1;
  if (data[0] == 'a') abort();
  if (data[0] == 'x') exit(86);
  if (data[0] == 'u') sink = largest + data[0];
  if (data[1] == '$') sink = 2;
  return 0;
}
";

const MAIN: &str = r"
#include <unistd.h>
int main(void) {
  uint8_t *data = calloc(2, 1);
  LLVMFuzzerTestOneInput(data, read(0, data, 2));
  free(data);
}
";

const PYTHON: &str = r"
import os
def fuzz(data):
    if len(data) < 2:
        return
    if data[1] == 43:
        data += b'!'
    if data[0] == 97:
        raise ValueError
    if data[0] == 120:
        os._exit(3)
    if data[1] == 36:
        data += b'?'
";

struct Traced {
    edges: BTreeSet<(u32, u8)>,
    operands: BTreeSet<u64>,
    key: Option<u32>,
}

fn trace_crash(session: &mut Session, input: [u8; 2]) -> Traced {
    let request = RunRequest {
        trace_failures: true,
        log_comparisons: true,
        ..RunRequest::traced()
    };
    let stop = session.run_one(&input, &request).unwrap();
    assert!(stop.is_traced && !stop.is_novel, "{input:?}: {stop:?}");
    let failure = stop.failure.unwrap();
    assert_ne!(failure.fate, Fate::Survived);
    let comparisons = session.comparisons();
    Traced {
        edges: session.trace().collect(),
        operands: comparisons
            .iter()
            .flat_map(|logged| [logged.left.integer(), logged.right.integer()])
            .collect(),
        key: failure.key,
    }
}

fn assert_crashes_are_traced(path: &Path, server: Server, crashes: &str) {
    let target = Target::open(&Spec::new(path), &mut |_| {}).unwrap();
    assert_eq!(target.plan.server, server);
    let limits = Limits::new(Duration::from_mins(1), 2 << 30);
    let mut session = Session::start(&target, limits, Purpose::Strict).unwrap();
    for crash in crashes.bytes() {
        let direct = trace_crash(&mut session, [crash, b'-']);
        let detour = trace_crash(&mut session, [crash, b'+']);
        assert!(!direct.edges.is_empty());
        assert_ne!(direct.edges, detour.edges);
        assert!(direct.operands.contains(&b'+'.into()));
        assert!(!direct.operands.contains(&b'$'.into()));

        // Neither an earlier input nor a silenced report changes the trace.
        let passed = session.run_one(b"-$", &RunRequest::traced()).unwrap();
        assert!(passed.failure.is_none());
        if let Some(key) = direct.key {
            session.silence(key);
        }
        assert_eq!(trace_crash(&mut session, [crash, b'-']).edges, direct.edges);

        let unasked = session
            .run_one(&[crash, b'-'], &RunRequest::traced())
            .unwrap();
        assert!(unasked.failure.is_some() && !unasked.is_traced);
    }
}

#[test]
fn the_linked_runtime_traces_crashes() {
    let programs = [
        (HARNESS.to_owned(), "address,undefined", "ozaxu"),
        (HARNESS.to_owned(), "none", "zax"),
        (
            format!("{HARNESS}{MAIN}").replace("LLVMFuzzerTestOneInput", "parse"),
            "address",
            "oza",
        ),
    ];
    for (text, sanitizers, crashes) in programs {
        let folder = tempfile::tempdir().unwrap();
        let source = folder.path().join("target.c");
        let program = folder.path().join("target");
        std::fs::write(&source, text).unwrap();
        let mut recipe = Recipe::new(vec![source]);
        recipe.instrumentation.sanitizers = sanitizers.parse().unwrap();
        recipe.flags = vec!["-O0".into(), "-fno-sanitize-recover=all".into()];
        recipe.run(&program).unwrap();
        assert_crashes_are_traced(&program, Server::Linked, crashes);
    }
}

#[test]
#[ignore = "needs clang-19"]
fn the_preloaded_runtime_traces_crashes() {
    let folder = tempfile::tempdir().unwrap();
    std::fs::write(folder.path().join("target.c"), HARNESS).unwrap();
    let compiled = Command::new("clang-19")
        .args([
            "-fsanitize=fuzzer,address,undefined",
            "-fno-sanitize-recover=all",
        ])
        .args(["target.c", "-o", "target"])
        .current_dir(&folder)
        .status()
        .unwrap();
    assert!(compiled.success());
    assert_crashes_are_traced(&folder.path().join("target"), Server::Preloaded, "ozaxu");
}

#[test]
fn the_python_runtime_traces_exceptions_and_exits() {
    let folder = tempfile::tempdir().unwrap();
    std::fs::write(folder.path().join("target.py"), PYTHON).unwrap();
    assert_crashes_are_traced(&folder.path().join("target.py:fuzz"), Server::Python, "ax");
}
