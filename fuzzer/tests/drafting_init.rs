//! Drafting against a project's own build, and `cgfuzz init` in a repository without a harness.

mod common;

use common::{CGFUZZ, Project, Ran, harness};

const HEADER: &str = "#include <stddef.h>
#include \"tally_limits.h\"
#ifndef WIDE
#error the build defines WIDE
#endif
int tally_parse(const unsigned char *data, size_t size);
int tally_read_hooked(const unsigned char *data, size_t size);
";
const PARSER: &str = "#include <tally.h>
int weigh(int);
int tally_parse(const unsigned char *data, size_t size) {
  int sum = 0;
  for (size_t at = 0; at < size && at < TALLY_MOST; at++) {
    if (data[at] == '{') sum += weigh(1);
    else if (data[at] == '=') sum += weigh(2);
    else if (data[at] > 127) return -1;
  }
  return sum;
}
";
const WEIGHTS: &str = "int weigh(int kind) { return kind == 1 ? 3 : 5; }\n";
/// Only a program that supplies the hook can link this.
const HOOKED: &str = "#include <tally.h>
int users_hook(int);
int tally_read_hooked(const unsigned char *data, size_t size) { return size ? users_hook(*data) : 0; }
";
const MOCK: &str = "#include <stdlib.h>\nint weigh(int kind) { abort(); }\nint users_hook(int byte) { abort(); }\n";
const MAKEFILE: &str = "CFLAGS = -DWIDE -Iinclude -Igen
OBJECTS = src/parse.o src/weigh.o src/hooked.o
all: libtally.a tests/mock.o tool
libtally.a: $(OBJECTS)
\tar rcs $@ $^
tool: src/tool.o libtally.a
\t$(CC) $^ -o $@
$(OBJECTS): gen/tally_limits.h
gen/tally_limits.h:
\tmkdir -p gen && cp src/tally_limits.h.in $@
";
const DRAFT: &str = "init --draft --time 10m --json";
const JOB: &str = "ci --replay-only --workers 1 --json";

fn library() -> Project {
    let project = Project::new();
    project.write("include/tally.h", HEADER);
    project.write("src/tally_limits.h.in", "#define TALLY_MOST 64\n");
    project.write("src/parse.c", PARSER);
    project.write("src/weigh.c", WEIGHTS);
    project.write("src/hooked.c", HOOKED);
    project.write("src/tool.c", "int main(void) { return 0; }\n");
    project.write("tests/mock.c", MOCK);
    project.write("tests/data/braces.txt", "{a}");
    project.write("tests/data/pair.txt", "a=1");
    project
}

fn without_build_system() -> Project {
    let project = library();
    project.write(
        "include/tally_limits.h",
        "#define TALLY_MOST 64\n#define WIDE\n",
    );
    project.write("src/hooked.c", "");
    project
}

/// The configuration works as it is, and its harness reaches the library's code.
#[track_caller]
fn assert_job_finds_a_new_bug(project: &Project) {
    project.cgfuzz(JOB).expect(0);
    let broken = "#include <stdlib.h>\nint weigh(int kind) { if (kind == 2) abort(); return 3; }\n";
    project.write("src/weigh.c", broken);
    assert_eq!(project.cgfuzz(JOB).expect(1).each("function"), ["weigh"]);
}

#[track_caller]
fn assert_drafts_with(project: &Project, system: &str) {
    let ran = project.cgfuzz(DRAFT).expect(0);
    let result = ran.says("nothing defines `users_hook`").json();
    assert_eq!(result["targets"][0]["build_system"], system);
    assert_eq!(result["drafted"]["harnesses"][0]["calls"][0], "tally_parse");
    assert_eq!(result["drafted"]["failures"], serde_json::json!([]));
    let keys = "project = \".\"\nseeds = \"tests/data\"\n";
    assert!(project.text("cgfuzz.toml").contains(keys));
    assert_eq!(project.list("include"), ["tally.h"]);
    assert_job_finds_a_new_bug(project);
}

#[test]
fn a_make_project_gets_harnesses_that_ci_runs() {
    let project = library();
    project.write("Makefile", MAKEFILE);
    assert_drafts_with(&project, "make");
}

#[test]
#[ignore = "needs CMake and make"]
fn a_cmake_project_gets_harnesses_that_ci_runs() {
    let project = library();
    project.write(
        "CMakeLists.txt",
        "cmake_minimum_required(VERSION 3.10)\nproject(tally C)\n\
         configure_file(src/tally_limits.h.in tally_limits.h)\n\
         add_library(tally STATIC src/parse.c src/weigh.c src/hooked.c)\n\
         target_compile_definitions(tally PUBLIC WIDE)\n\
         target_include_directories(tally PUBLIC include ${CMAKE_BINARY_DIR})\n\
         add_library(mock STATIC tests/mock.c)\nadd_executable(tool src/tool.c)\n",
    );
    assert_drafts_with(&project, "cmake");
}

#[test]
fn a_build_that_fails_is_shown_with_the_command_to_correct() {
    let project = library();
    project.write(
        "Makefile",
        MAKEFILE.replace("mkdir -p gen", "echo no generator; false"),
    );
    project.cgfuzz(DRAFT).expect(2).says("no generator").says(
        "cgfuzz harness include/tally.h --project . --examples tests --seeds tests/data -o fuzz",
    );
    assert!(!project.path("cgfuzz.toml").exists());
}

/// Runs `init` on a terminal, and types `answer`. What it prints is in `stdout`.
fn on_terminal(project: &Project, answer: &str) -> Ran {
    let script = "import os, pty, subprocess, sys
ours, theirs = pty.openpty()
child = subprocess.Popen([sys.argv[1], 'init', '--time', '10m'], stdin=theirs, stdout=theirs, stderr=theirs)
os.close(theirs)
os.write(ours, sys.argv[2].encode())
try:
    while chunk := os.read(ours, 4096):
        sys.stdout.buffer.write(chunk)
except OSError:
    pass
sys.exit(child.wait())";
    Ran::of(
        project
            .program("python3")
            .args(["-c", script, CGFUZZ, answer]),
    )
}

#[test]
fn nothing_is_drafted_without_consent() {
    let project = without_build_system();
    project
        .cgfuzz("init")
        .expect(2)
        .says("no harness was found")
        .says("`cgfuzz init --draft` drafts some from include/tally.h");
    let end_of_input = "\u{4}";
    for answer in ["n\n", end_of_input] {
        let shown = on_terminal(&project, answer).expect(2).stdout;
        assert!(
            shown.contains("tests/data") && shown.contains("[Y/n]"),
            "{shown}"
        );
    }
    assert_eq!(project.list(""), ["include", "src", "tests"]);
}

#[test]
fn a_library_without_a_build_system_gets_harnesses_after_a_yes() {
    let project = without_build_system();
    on_terminal(&project, "y\n").expect(0);
    let config = project.text("cgfuzz.toml");
    assert!(config.contains("src/weigh.c"), "{config}");
    assert!(
        !config.contains(project.path("").to_str().unwrap()),
        "{config}"
    );
    assert_job_finds_a_new_bug(&project);
}

#[test]
fn harness_prints_the_tables_for_a_configuration_that_exists() {
    let project = without_build_system();
    project.write("cgfuzz.toml", "[defaults]\n");
    let line = "harness include/tally.h --seeds tests/data --time 10m -o fuzz -- src/parse.c src/weigh.c -Iinclude";
    let stderr = project.cgfuzz(line).expect(0).stderr;
    let (_, tables) = stderr
        .split_once("add this to cgfuzz.toml:")
        .expect(&stderr);
    assert_eq!(project.text("cgfuzz.toml"), "[defaults]\n");
    project.write("cgfuzz.toml", tables);
    project.cgfuzz(JOB).expect(0);
}

#[test]
fn the_evidence_of_a_failure_is_no_harness_and_a_real_one_stops_drafting() {
    let project = Project::new();
    project.write("fuzz/cgfuzz-failures/0123/fuzz_parse.c", harness(""));
    let stderr = project.cgfuzz("init").expect(2).says("no harness").stderr;
    assert!(!stderr.contains("--draft"), "{stderr}");
    project.cgfuzz(DRAFT).expect(2).says("no public header");
    project.write("fuzz/own.c", harness(""));
    let result = project
        .cgfuzz(DRAFT)
        .expect(0)
        .says("nothing is drafted")
        .json();
    assert_eq!(result["targets"].as_array().unwrap().len(), 1);
}
