//! The blockers of `cgfuzz cov`, and the line coverage of `cgfuzz ci`.

mod common;

use std::fmt::Write;

use common::Project;
use serde_json::{Value, json};

/// `record` is the code that the checksum hides. `other` is smaller, and behind a branch with more lines of its own.
const PARSER: &str = r"#include <setjmp.h>
#include <stdint.h>
#include <stdio.h>
#include <string.h>
#define APART __attribute__((noinline)) static
static volatile int sink;
static jmp_buf failed;
APART uint32_t sum(const uint8_t *data, size_t size) {
  uint32_t total = 0x5eed0000;
  for (size_t i = 4; i < size; i++) total += data[i];
  return total;
}
APART uint32_t stored(const uint8_t *data) { uint32_t value; memcpy(&value, data, 4); return value; }
APART void record(const uint8_t *data) {
RECORD}
APART void other(const uint8_t *data) {
  sink = data[5];
  sink += 2;
}
";

/// Each shape's helpers and the body of its parser. `BLOCKER` marks the line that is to be named.
const SHAPES: [(&str, &str); 7] = [
    (
        "",
        "if (stored(data) != sum(data, size)) return; /* BLOCKER */\nrecord(data);",
    ),
    (
        "APART int is_whole(const uint8_t *data, size_t size) { return stored(data) == sum(data, size); }",
        "if (is_whole(data, size)) /* BLOCKER */\nrecord(data);",
    ),
    (
        "APART int check(const uint8_t *data, size_t size) {\nif (stored(data) != sum(data, size)) {\nsink = 1;\n\
         return -1;\n}\nsink = 2;\nreturn 0;\n}",
        "if (check(data, size) != 0) return; /* BLOCKER */\nrecord(data);",
    ),
    (
        "APART void fail(void) { longjmp(failed, 1); }\nAPART void check(const uint8_t *data, size_t size) {\n\
         if (stored(data) != sum(data, size)) fail(); /* BLOCKER */\n}",
        "if (setjmp(failed)) return;\ncheck(data, size);\nrecord(data);",
    ),
    (
        "static void (*handlers[])(const uint8_t *) = {record, 0};",
        "if (stored(data) != sum(data, size)) return; /* BLOCKER */\nif (handlers[data[4] & 1]) handlers[data[4] & 1](data);",
    ),
    (
        "",
        "if (stored(data) != sum(data, size)) return; /* BLOCKER */\nswitch (data[4]) {\ncase 1: sink = 7; break;\n\
         case 2: sink += 9; break;\ncase 3: record(data); break;\ncase 4: sink ^= 3; break;\ncase 5: sink *= 5; break;\n\
         case 6: sink -= 11; break;\n}",
    ),
    (
        "",
        "uint32_t digest = sum(data, size);\nif (memcmp(data, &digest, 4) != 0) return; /* BLOCKER */\nrecord(data);",
    ),
];
const RECORD_LINES: u64 = 14;
const HARNESS: &str =
    "int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) { parse(data, size); return 0; }";
const MAIN: &str = "int main(void) { uint8_t data[64]; parse(data, fread(data, 1, sizeof data, stdin)); return 0; }";
/// Its stored checksum is 0x64636261, and its real one 0x5eed0104.
const SEEDS: &str = "--seed abc --seed abcdAAAA --timeout 20";

fn parser((helpers, body): (&str, &str), entry: &str) -> String {
    let record = (0..RECORD_LINES).fold(String::new(), |mut text, number| {
        writeln!(text, "  sink += data[{}] * {number};", number % 8).unwrap();
        text
    });
    format!(
        "{}{helpers}\nAPART void parse(const uint8_t *data, size_t size) {{\nif (size < 8) return;\n\
         if (data[7] == 'Z') {{\nother(data);\nsink++;\nsink--;\nreturn;\n}}\n{body}\n}}\n{entry}\n",
        PARSER.replace("RECORD", &record)
    )
}

#[track_caller]
fn first_blocker(project: &Project, file: &str, options: &str) -> Value {
    let report = project
        .cgfuzz(&format!("cov --json {SEEDS} {options}"))
        .expect(0)
        .json();
    let source = project.text(file);
    let line = source
        .lines()
        .position(|line| line.contains("BLOCKER"))
        .unwrap()
        + 1;
    let first = &report["blockers"][0];
    assert_eq!(
        (&first["file"], &first["line"]),
        (&json!(file), &json!(line)),
        "{source}\n{report:#}"
    );
    assert!(first["unreached"].as_u64() >= Some(RECORD_LINES), "{first}");
    assert!(first["source"].as_str().unwrap().contains("BLOCKER"));
    first.clone()
}

#[track_caller]
fn assert_has_both_checksums(blocker: &Value) {
    let sample = &blocker["compared"][0];
    let mut sides =
        [sample["left"].as_str(), sample["right"].as_str()].map(Option::unwrap_or_default);
    sides.sort_unstable();
    let expected = [
        ["0x5eed0104", "0x64636261"],
        [r#""\x04\x01\xed^""#, r#""abcd""#],
    ];
    assert!(expected.contains(&sides), "{blocker}");
}

/// At `-O0` with gcov's counters, as `cov` builds a source file, or optimized with sanitizers, as for fuzzing.
fn check_every_shape(compiler: &'static str, is_optimized: bool) {
    let project = Project::with_compiler(compiler);
    for shape in SHAPES {
        project.write("p.c", parser(shape, HARNESS));
        let options = if is_optimized {
            project.cgfuzz("build p.c -o p").expect(0);
            "--target p"
        } else {
            "--target p.c"
        };
        assert_has_both_checksums(&first_blocker(&project, "p.c", options));
    }
}

#[test]
fn the_first_blocker_of_a_source_file_is_its_checksum() {
    check_every_shape("gcc", false);
}

#[test]
fn the_first_blocker_of_an_optimized_build_is_its_checksum() {
    check_every_shape("gcc", true);
}

#[test]
#[ignore = "needs clang"]
fn the_first_blocker_is_the_checksum_with_clang() {
    check_every_shape("clang", false);
    check_every_shape("clang", true);
}

#[test]
fn a_program_without_instrumentation_has_blockers() {
    let project = Project::new();
    project.write("p.c", parser(SHAPES[5], MAIN));
    for flags in ["-O2", "-O0 -no-pie -fno-pie"] {
        project.gcc(&format!("-g {flags} p.c -o p"));
        assert_has_both_checksums(&first_blocker(&project, "p.c", "--target p --input stdin"));
    }
}

#[test]
fn gcov_alone_gives_the_blocker_and_says_that_it_has_no_values() {
    let project = Project::new();
    project.write("p.c", parser(SHAPES[0], MAIN));
    project.gcc("--coverage p.c -o p");
    let first = first_blocker(&project, "p.c", "--target p --input stdin");
    assert_eq!(first["compared"], json!([]));
    let text = project
        .cgfuzz(&format!("cov {SEEDS} --target p --input stdin"))
        .expect(0)
        .stdout;
    assert!(
        text.contains("could not be read") && text.contains("Build with -g"),
        "{text}"
    );
}

#[test]
fn code_that_two_branches_lead_to_is_shared_unless_only_one_depends_on_the_input() {
    let project = Project::new();
    let body = "if (data[0] == 1)\nrecord(data);\nif (data[1] == 2)\nrecord(data);";
    project.write("p.c", parser(("", body), HARNESS));
    let blockers = |more: &str| {
        let ran = project.cgfuzz(&format!("cov --json {SEEDS} {more} --target p.c"));
        ran.expect(0).json()["blockers"].take()
    };
    // `record` has its first and its last line too.
    let whole = RECORD_LINES + 2;
    let even = blockers("");
    for blocker in [&even[0], &even[1]] {
        assert_eq!(
            [&blocker["exclusive"], &blocker["unreached"]],
            [1, 1 + whole / 2],
            "{even:#}"
        );
    }
    let first = &blockers("--seed aXcdAAAA")[0];
    assert_eq!(first["source"], "if (data[1] == 2)");
    assert_eq!(first["unreached"], 1 + whole);
}

#[test]
fn a_checksum_that_ends_a_loop_hides_the_records_that_would_follow() {
    let project = Project::new();
    let helper = "APART void check(const uint8_t *data, size_t size) {\n\
                  if (stored(data) != sum(data, size)) { /* BLOCKER */\nif (!sink)\nlongjmp(failed, 1);\nsink = 3;\n}\n}";
    let body = "if (setjmp(failed)) return;\nfor (volatile size_t at = 4; at < size; at++) {\n\
                if (data[at] == 'A')\ncheck(data, size);\nelse\nrecord(data);\n}";
    project.write("p.c", parser((helper, body), HARNESS));
    assert_has_both_checksums(&first_blocker(
        &project,
        "p.c",
        "--target p.c --seed abcdABBB",
    ));
}

#[test]
fn a_helper_shows_the_values_that_the_blocker_gave_it() {
    let project = Project::new();
    let helper =
        "__attribute__((noipa)) static int same(uint32_t a, uint32_t b) { return a == b; }";
    let body = "sink = same(data[0], 7);\nif (same(stored(data), sum(data, size))) /* BLOCKER */\nrecord(data);";
    project.write("p.c", parser((helper, body), HARNESS));
    let first = first_blocker(&project, "p.c", "--target p.c");
    assert_has_both_checksums(&first);
    assert!(first["compared_at"].as_str().unwrap().starts_with("p.c:"));
}

#[test]
#[ignore = "needs g++ and clang"]
fn a_string_that_is_checked_by_a_function_that_throws_is_the_first_blocker() {
    let helper = "#include <string>\nAPART void check(const std::string &kind) {\n\
                  if (kind != \"MAGIC\") throw 1; /* BLOCKER */\n}";
    let body = "try {\ncheck(std::string((const char *)data, 4));\nrecord(data);\n} catch (int) {}";
    for compiler in ["gcc", "clang"] {
        let project = Project::with_compiler(compiler);
        project.write(
            "p.cc",
            parser((helper, body), &format!("extern \"C\" {HARNESS}")),
        );
        let sample = &first_blocker(&project, "p.cc", "--target p.cc")["compared"][0];
        assert_eq!(
            [&sample["left"], &sample["right"]],
            ["\"abcd\"", "\"MAGIC\""]
        );
    }
}

#[test]
fn a_blocker_counts_a_library_and_is_shown_as_text() {
    let project = Project::new();
    project.write(
        "library.c",
        parser(
            ("", "record(data);"),
            "void deep(const uint8_t *data) { parse(data, 8); }",
        ),
    );
    let body = "void deep(const uint8_t *);\nif (size >= 4 && !memcmp(data, \"<b>\\033\", 4)) /* BLOCKER */\ndeep(data);";
    project.write("h.c", common::harness(body));
    project.gcc("-g -shared -fPIC library.c -o libdeep.so");
    let library = project.path("libdeep.so");
    let options = format!("--target h.c --cflags {}", library.display());
    let first = first_blocker(&project, "h.c", &options);
    assert_eq!(first["function"], "LLVMFuzzerTestOneInput");
    let text = project
        .cgfuzz(&format!("cov {SEEDS} {options} --html page"))
        .expect(0)
        .stdout;
    assert!(text.contains(r#"compared "abcd" with "<b>\x1b""#), "{text}");
    let page = project.text("page/index.html");
    assert!(
        page.contains("blocker, hides")
            && page.contains("&lt;b&gt;\\x1b")
            && !page.contains("\"<b>")
    );
}

#[test]
fn the_first_blocker_in_python_is_the_checksum() {
    let project = Project::new();
    let record = "        self.seen = data[0]\n".repeat(RECORD_LINES as usize);
    project.write(
        "records.py",
        format!("class Record:\n    def __init__(self, data):\n{record}"),
    );
    let start = "import records\nKINDS = {1: records.Record}\n\
                 def total(data):\n    return 0x5eed0000 + sum(data[4:])\n\
                 def stored(data):\n    return int.from_bytes(data[:4], 'little')\n";
    for (helper, body) in [
        (
            "",
            "if stored(data) != total(data):  # BLOCKER\n        return\n    records.Record(data)",
        ),
        (
            "",
            "if stored(data) == total(data): KINDS[1](data)  # BLOCKER",
        ),
        (
            "def is_whole(data):\n    return stored(data) == total(data)",
            "if is_whole(data):  # BLOCKER\n        records.Record(data)",
        ),
        (
            "def check(data):\n    if stored(data) != total(data):  # BLOCKER\n        raise ValueError\n\
             def header(data):\n    return check(data)",
            "try:\n        header(data)\n        records.Record(data)\n    except ValueError:\n        pass",
        ),
    ] {
        let harness = format!(
            "{start}{helper}\ndef fuzz(data):\n    if len(data) < 8:\n        return\n    {body}\n"
        );
        project.write("p.py", harness);
        assert_has_both_checksums(&first_blocker(&project, "p.py", "--target p.py"));
    }
}

#[test]
fn a_job_writes_its_coverage_and_the_change_since_the_last() {
    let project = Project::new();
    project.write("p.c", parser(SHAPES[0], HARNESS));
    project.write(
        "cgfuzz.toml",
        "[targets.p]\ntarget = \"p.c\"\nseeds = \"seeds\"\ntimeout = 20\n",
    );
    project.write("seeds/short", "abc");
    project.write("seeds/wrong", "abcdAAAA");
    let night =
        || project.cgfuzz("ci --replay-only --json").expect(0).json()["targets"][0]["lines"].take();
    let summary = || project.text("cgfuzz-reports/summary.md");

    let first = night();
    assert_eq!(first["previous"], Value::Null);
    assert_has_both_checksums(&first["blockers"][0]);
    assert!(
        summary().contains("| first measurement | parse (p.c:"),
        "{}",
        summary()
    );
    let tracefile = project.text("cgfuzz-reports/coverage/p.info");
    assert!(tracefile.contains(&format!("LF:{}\nLH:{}\n", first["total"], first["covered"])));
    assert!(
        project
            .text("cgfuzz-reports/coverage/p.html")
            .contains("BLOCKER")
    );
    assert!(
        project
            .text("cgfuzz-reports/index.html")
            .contains("href=\"coverage")
    );

    project.write("seeds/right", b"\x04\x01\xed\x5eAAAA");
    let second = night();
    assert_eq!(second["previous"]["covered"], first["covered"]);
    let gained = second["covered"].as_u64().unwrap() - first["covered"].as_u64().unwrap();
    assert!(gained >= RECORD_LINES && summary().contains(&format!("| +{gained} lines, from ")));

    project.write("cgfuzz-state/coverage/p.json", "{\"lines\": [");
    assert_eq!(night()["previous"], Value::Null);
    project.write("cgfuzz-reports/coverage/p.html", "mine");
    project
        .cgfuzz("ci --replay-only")
        .expect(2)
        .says("was not written by cgfuzz");
}
