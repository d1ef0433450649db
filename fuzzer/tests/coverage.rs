//! `cgfuzz lines`, `cgfuzz cov` and the line observer, through the real binary.

mod common;

use std::collections::BTreeMap;
use std::path::Path;
use std::process::Output;

use serde_json::{Value, json};

const CGI_DECODER: &str = include_str!("../../native_targets/cgi_decode.c");

/// Line 5 runs at start-up, 13 for the seed, 15 for an input of the corpus, and 17 for none.
const HARNESS: &str = r#"#include <stdlib.h>
#include "library.h"
int sink;
int LLVMFuzzerInitialize(int *argc, char ***argv) {
  sink = 1; /* <script>alert(1)</script> */
  return 0;
}
void forgotten(void) {
  sink = 2;
}
int LLVMFuzzerTestOneInput(const char *data, size_t size) {
  if (size == 1)
    sink = 3;
  if (size == 2)
    sink = twice(sink);
  if (size == 9)
    forgotten();
  if (size == 3)
    abort();
  return 0;
}
"#;
const LIBRARY: &str = "static inline int twice(int value) {\n  return value * 2;\n}\n";

/// A project that is driven by shell scripts.
struct Project(common::Project);

impl Project {
    fn with(files: &[(&str, &str)]) -> Self {
        let project = Self(common::Project::new());
        for (name, text) in files {
            project.0.write(name, text);
        }
        project
    }

    fn with_harness() -> Self {
        let inputs = [
            ("seeds/first", "a"),
            ("inputs/<b>two", "<i"),
            ("inputs/crash", "abc"),
            ("inputs/long", "abcd"),
        ];
        Self::with(
            &[
                &[("harness.c", HARNESS), ("library.h", LIBRARY)],
                &inputs[..],
            ]
            .concat(),
        )
    }

    /// Runs a shell script, in which `cgfuzz` is the binary under test.
    fn attempt(&self, script: &str) -> Output {
        let folder = Path::new(common::CGFUZZ).parent().unwrap();
        let path = format!("{}:{}", folder.display(), std::env::var("PATH").unwrap());
        self.0
            .program("sh")
            .args(["-ec", script])
            .env("PATH", path)
            .output()
            .unwrap()
    }

    fn run(&self, script: &str) -> String {
        let done = self.attempt(script);
        assert!(
            done.status.success(),
            "{script}: {}",
            String::from_utf8_lossy(&done.stderr)
        );
        String::from_utf8(done.stdout).unwrap()
    }

    fn json(&self, script: &str) -> Value {
        serde_json::from_str(&self.run(&format!("{script} --timeout 20 --json"))).unwrap()
    }

    fn assert_refused(&self, script: &str, expected: &str) {
        let done = self.attempt(script);
        let message = String::from_utf8_lossy(&done.stderr);
        assert!(
            done.status.code() == Some(2) && message.contains(expected),
            "{script}: {message}"
        );
        assert!(done.stdout.is_empty());
    }

    /// The count of each line of one source file in `out.info`.
    fn counts(&self, source: &str) -> BTreeMap<u32, u32> {
        let tracefile = self.0.text("out.info");
        let record = tracefile
            .split("end_of_record")
            .find(|record| record.contains(&format!("/{source}\n")));
        let counts = record
            .unwrap()
            .lines()
            .filter_map(|line| line.strip_prefix("DA:")?.split_once(','));
        counts
            .map(|(line, count)| (line.parse().unwrap(), count.parse().unwrap()))
            .collect()
    }

    /// What every method must tell about the harness.
    fn assert_covers_harness(&self, target: &str, method: &str) {
        let options = "--seeds seeds --corpus inputs --lcov out.info --html report";
        let result = self.json(&format!("cgfuzz cov --target {target} {options}"));
        assert_eq!(
            (&result["method"], &result["inputs"]),
            (&json!(method), &json!(4))
        );
        assert_eq!(result["failed_inputs"][0]["name"], "inputs/crash");
        assert_eq!(result["unreached_functions"][0]["function"], "forgotten");
        let counts = self.counts("harness.c");
        assert_eq!(
            [5, 9, 13, 15, 17].map(|line| counts[&line]),
            [1, 0, 1, 1, 0]
        );
        assert_eq!(self.counts("library.h")[&2], 1);

        let page = self.0.text("report/index.html");
        let row = |text: &str| page.lines().find(|line| line.contains(text)).unwrap();
        assert!(row("sink = 1;").contains("class=\"startup\""));
        assert!(
            row("sink = 3;").contains("class=\"seeds\"") && row("sink = 3;").contains(">first</a>")
        );
        assert!(
            row("twice(sink)").contains("class=\"fuzzing\"")
                && row("twice(sink)").contains("&lt;b&gt;two")
        );
        assert!(row("sink = 2;").contains("class=\"missed\""));
        assert!(
            !page.contains("<script") && !page.contains("<b>two") && !page.contains("<code><i")
        );
    }
}

#[test]
fn lines_reaches_all_of_the_cgi_decoder_and_ends() {
    let project = Project::with(&[("test.c", CGI_DECODER)]);
    let done = project.attempt(
        "gcc --coverage -o test.exe test.c; cgfuzz lines ./test.exe -show --rng-seed 1 --timeout 20",
    );
    let progress = String::from_utf8_lossy(&done.stderr);
    assert!(
        done.status.success() && progress.contains("inputs generated, 35 of 37 lines covered"),
        "{progress}"
    );
    assert_eq!(project.run("ls"), "test.c\ntest.exe\ntest.gcno\n");

    let by_hand = "for text in a+%4F%4f % %zz %00; do ./test.exe $text >/dev/null || true; done; gcov -t test.gcda";
    let listing = project.run(&format!(
        "{by_hand} | awk -F: '$1 ~ /[0-9]/ {{ print \"test.c:\" $2 + 0 }}'"
    ));
    let listing: Vec<_> = listing.lines().collect();
    assert_eq!(
        String::from_utf8(done.stdout).unwrap(),
        format!("35\n{}\n", listing.join(", "))
    );
}

#[test]
fn lines_sorts_by_file_and_tells_of_crashes() {
    let main = "int abort(), other();\nint main(int argc, char **argv) {\nif (*argv[1] == 'x')\nabort();\nreturn other();\n}";
    let other = format!("int other() {{{}return 0; }}", "\n".repeat(9));
    let project = Project::with(&[("z.c", main), ("a.c", &other)]);
    project.run("gcc -w --coverage -o prog z.c a.c");
    let command = "cgfuzz lines prog --seed a --seed x --iterations 20 --timeout 20";
    let done = project.attempt(command);
    assert_eq!(
        String::from_utf8_lossy(&done.stdout),
        "5\na.c:1, a.c:10, z.c:2, z.c:3, z.c:5\n"
    );
    assert!(String::from_utf8_lossy(&done.stderr).contains("add --crashes DIR"));
    assert_eq!(
        project.run(&format!(
            "{command} --crashes kept >/dev/null; cat kept/*.bin"
        )),
        "x"
    );
}

#[test]
fn what_cannot_be_measured_is_refused_with_the_fix() {
    let project = Project::with(&[("test.c", CGI_DECODER)]);
    project.run(
        "gcc -o plain test.c; gcc -g -static -o static test.c; gcc --coverage -o test test.c; rm test.gcno",
    );
    project.assert_refused("cgfuzz lines plain", "build it with `gcc --coverage`");
    project.assert_refused("cgfuzz lines test", "test.gcno is missing");
    project.assert_refused(
        "cgfuzz run --target test --input arg",
        "test.gcno is missing",
    );
    project.assert_refused(
        "cgfuzz cov --target plain --seed a",
        "build it with -g or --coverage",
    );
    project.assert_refused("cgfuzz cov --target static --seed a", "linked statically");
    project.assert_refused(
        "cgfuzz cov --target plain",
        "there are no inputs in corpus/plain",
    );
}

/// The decoder has gcov's counters in both builds or in neither, and never an edge of its own.
#[test]
fn the_line_observer_keeps_an_input_that_the_edges_drop() {
    let decoder = "int decode(const char *data) {\nif (*data == 'k')\nreturn 1;\nreturn 0;\n}\n";
    let harness = "int decode(const char *);\nint LLVMFuzzerTestOneInput(const char *data, unsigned long size) {\n\
                   if (size) decode(data);\nreturn 0;\n}\n";
    let project = Project::with(&[("decoder.c", decoder), ("harness.c", harness)]);
    let search = |flag: &str, corpus: &str| {
        project.run(&format!(
            "gcc -c {flag} decoder.c; cgfuzz build {flag} --sanitize none harness.c -o prog -- decoder.o"
        ));
        let limits = "--max-input-size 1 --iterations 15000 --rng-seed 1 --allow-inert";
        let result = project.json(&format!(
            "cgfuzz run --target prog --seed a --corpus {corpus} {limits}"
        ));
        (
            result["coverage"].clone(),
            project.run(&format!("cat {corpus}/*")).contains('k'),
        )
    };
    let (edges_alone, is_kept) = search("", "without");
    assert!(!is_kept && edges_alone["lines"].is_null(), "{edges_alone}");
    let (both, is_kept) = search("--coverage", "with");
    assert!(
        is_kept && both["kind"] == "edges" && both["covered"].as_u64() > Some(0),
        "{both}"
    );
    assert_eq!(both["lines"], json!({"covered": 7, "total": 7}));
}

#[test]
fn a_stock_program_is_searched_on_its_lines_by_several_workers() {
    let project = Project::with(&[("test.c", CGI_DECODER)]);
    project.run("gcc --coverage -o test test.c; ./test a; cp test.gcda before");
    let result = project
        .json("cgfuzz run --target test --seed a+%41 --workers 2 --iterations 500 --rng-seed 1");
    let coverage = &result["coverage"];
    assert!(
        coverage["kind"] == "lines"
            && coverage["total"] == 37
            && coverage["covered"].as_u64() > Some(27)
    );
    let replayed = project.json("cgfuzz cov --target test --seed a+%41");
    assert_eq!(replayed["coverage"]["covered"], coverage["covered"]);
    project.run("cmp before test.gcda");
}

#[test]
fn cov_rebuilds_a_source_file_with_gcov() {
    let project = Project::with_harness();
    project.assert_covers_harness("harness.c", "gcov");
    assert_eq!(
        [12, 19].map(|line| project.counts("harness.c")[&line]),
        [3, 0]
    );
}

#[test]
fn cov_measures_a_built_harness_as_it_is() {
    let project = Project::with_harness();
    project.run("cgfuzz build harness.c -o prog -- -O0");
    project.assert_covers_harness("prog", "breakpoints");
    assert_eq!(
        project.counts("harness.c")[&19],
        1,
        "the lines before a crash count"
    );
}

#[test]
fn breakpoints_agree_with_gcov_and_survive_a_programs_own_signal_handling() {
    let guarded = "#include <signal.h>\nint decode(int, char **);\nint main(int argc, char **argv) {\n\
                   sigset_t all;\nsigfillset(&all);\nsigprocmask(SIG_BLOCK, &all, 0);\nsignal(SIGTRAP, SIG_IGN);\n\
                   return decode(argc, argv);\n}\n";
    let project = Project::with(&[("test.c", CGI_DECODER), ("main.c", guarded)]);
    let measure = |flag: &str| {
        project.run(&format!(
            "gcc {flag} -Dmain=decode -shared -fPIC -o libtest.so test.c"
        ));
        project.run(&format!(
            "gcc {flag} -o prog main.c -L. -ltest '-Wl,-rpath,$ORIGIN'"
        ));
        let result = project
            .json("cgfuzz cov --target prog --input arg --seed a+%4f --seed % --lcov out.info");
        assert_eq!(result["failed_inputs"], json!([]));
        project.counts("test.c")
    };
    let (exact, by_breakpoints) = (measure("--coverage"), measure("-g"));
    assert!(
        exact
            .iter()
            .all(|(line, count)| by_breakpoints[line] == *count.min(&1)),
        "{exact:?} {by_breakpoints:?}"
    );
}

#[test]
#[ignore = "needs clang-19 and AFL++"]
fn cov_measures_libfuzzer_and_afl_binaries() {
    for compiler in [
        "clang-19 -fsanitize=fuzzer,address",
        "AFL_DONT_OPTIMIZE=1 afl-clang-fast -fsanitize=fuzzer",
    ] {
        let project = Project::with_harness();
        project.run(&format!("{compiler} -g -O0 harness.c -o prog"));
        project.assert_covers_harness("prog", "breakpoints");
    }
}

#[test]
#[ignore = "needs lcov"]
fn genhtml_reads_the_tracefile() {
    let project = Project::with_harness();
    let coverage =
        &project.json("cgfuzz cov --target harness.c --corpus inputs --lcov out.info")["coverage"];
    let summary = project.run("genhtml out.info -o pages");
    assert!(
        summary.contains(&format!(
            "({} of {} lines)",
            coverage["covered"], coverage["total"]
        )),
        "{summary}"
    );
}
