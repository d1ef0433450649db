//! What a harness that was written for libFuzzer or AFL++ can count on.

mod common;

use common::{CGFUZZ, Project, Ran, harness, repository};
use serde_json::Value;

const ONLY_SEEDS: &str = "--iterations 0 --timeout 20 --json";
const HEADERS: &str =
    "#include <fcntl.h>\n#include <pthread.h>\n#include <stdint.h>\n#include <stdio.h>
#include <stdlib.h>\n#include <string.h>\n#include <unistd.h>\nstatic volatile int sink;\n";

/// In `commands`, `$CGFUZZ` is the binary under test.
fn shell(project: &Project, commands: &str) -> Ran {
    let mut command = project.program("sh");
    command.args(["-ec", commands]).env("CGFUZZ", CGFUZZ);
    Ran::of(command.env("REPOSITORY", repository()))
}

fn with_main(source: &str) -> Project {
    let project = Project::new();
    project.write("m.c", format!("{HEADERS}{source}"));
    project
}

/// AFL++'s usual program, with `data` and `size` in `body`.
fn in_loop(before: &str, limit: u32, body: &str, after: &str) -> Project {
    with_main(&format!(
        "__AFL_FUZZ_INIT();
         int main(void) {{
           {before}
           __AFL_INIT();
           unsigned char *data = __AFL_FUZZ_TESTCASE_BUF;
           while (__AFL_LOOP({limit})) {{
             unsigned size = __AFL_FUZZ_TESTCASE_LEN;
             {body}
           }}
           {after}
         }}"
    ))
}

/// Each input is a file in `seeds`, and they run in the order given.
fn write_seeds<T: AsRef<[u8]>>(project: &Project, inputs: impl IntoIterator<Item = T>) {
    for (number, input) in inputs.into_iter().enumerate() {
        project.write(&format!("seeds/{number:04}"), input);
    }
}

fn run_seeds(project: &Project, target: &str) -> Ran {
    project.cgfuzz(&format!("run --seeds seeds {ONLY_SEEDS} --target {target}"))
}

fn input_of(project: &Project, finding: &Value) -> String {
    project.text(finding["input"].as_str().unwrap())
}

/// The contents of the seeds that `cmin` keeps, sorted.
fn kept(project: &Project, target: &str) -> Vec<String> {
    let _ = std::fs::remove_dir_all(project.path("small"));
    let line = format!("cmin --corpus seeds --output small --timeout 20 --target {target}");
    project.cgfuzz(&line).expect(0);
    contents(project, "small")
}

fn contents(project: &Project, folder: &str) -> Vec<String> {
    let names = project.list(folder).into_iter();
    let inputs = names.filter(|name| !name.starts_with('.'));
    let mut texts: Vec<_> = inputs
        .map(|name| project.text(&format!("{folder}/{name}")))
        .collect();
    texts.sort();
    texts
}

// ---- FuzzedDataProvider ----

#[test]
fn gcc_finds_the_provider_and_a_copy_of_the_projects_wins() {
    let project = Project::new();
    project.write("a.c", "#include <fuzzer/FuzzedDataProvider.h>\n");
    project.write("own/fuzzer/FuzzedDataProvider.h", "int own_copy;\n");
    let listed = project.cgfuzz("cc -M -MG a.c").expect(0);
    assert!(
        listed
            .stdout
            .contains("cgfuzz_include/fuzzer/FuzzedDataProvider.h")
    );
    let text = project.cgfuzz("cc -E -isystem own a.c").expect(0).stdout;
    assert!(text.contains("own_copy"));
}

#[test]
#[ignore = "needs g++ and clang-19"]
fn the_provider_gives_the_values_of_clangs_without_a_warning() {
    let project = Project::new();
    shell(
        &project,
        r#"source=$REPOSITORY/crates/runner/tests/programs/provider_calls.cc
           strict="-I$REPOSITORY/crates/runner/runtime/include -Wall -Wextra -Wconversion -Wsign-conversion -Wshadow \
                   -Wold-style-cast -pedantic -Werror"
           clang++-19 "$source" -o theirs && ./theirs >expected
           for compiler in 'g++ -std=c++11 -O1' 'clang++-19 -std=c++20'; do
             $compiler $strict -fsanitize=undefined,float-cast-overflow -fno-sanitize-recover=all "$source" -o ours
             ./ours >got
             cmp got expected
           done"#,
    )
    .expect(0);
    assert_eq!(project.text("got").lines().count(), 200_000);
}

#[test]
#[ignore = "needs g++"]
fn with_gcc_the_provider_is_searched_through_and_is_in_no_finding() {
    let project = Project::new();
    project.write(
        "h.cc",
        r#"#include <fuzzer/FuzzedDataProvider.h>
           extern "C" int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
             FuzzedDataProvider in(data, size);
             char field[4];
             if (in.ConsumeIntegral<uint16_t>() == 777 && in.ConsumeRandomLengthString(8) == "go") in.ConsumeData(field, 5);
             return 0;
           }"#,
    );
    let ran = project.cgfuzz("run --target h.cc --time 100 --stop-on-first --timeout 20 --json");
    let finding = ran.expect(1).only_finding();
    assert_eq!(finding["class"], "stack-buffer-overflow");
    assert_eq!(finding["function"], "LLVMFuzzerTestOneInput");
    assert_eq!(finding["line"], 5);
    assert_export_fails_alone(&project, &finding, "stack-buffer-overflow");

    project.write(
        "quiet.cc",
        r#"#include <fuzzer/FuzzedDataProvider.h>
           extern "C" int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
             FuzzedDataProvider in(data, size);
             in.ConsumeIntegral<uint64_t>();
             in.ConsumeRandomLengthString();
             return 0;
           }"#,
    );
    write_seeds(&project, ["1", "123", "ab12345678", r"a\\b\c12345678"]);
    assert_eq!(kept(&project, "quiet.cc"), ["1"]);
}

/// Runs the commands that the README of an export gives for a plain compiler.
fn assert_export_fails_alone(project: &Project, finding: &Value, words: &str) {
    let id = finding["id"].as_str().unwrap();
    project.cgfuzz(&format!("export {id} -o out")).expect(0);
    let folder = format!("out/{}", project.list("out").last().unwrap());
    let readme = project.text(&format!("{folder}/README.md"));
    let is_command = |line: &&str| line.contains("\"$D\"/program");
    let commands: Vec<_> = readme.lines().filter(is_command).collect();
    shell(project, &format!("D={folder}\n{}", commands.join("\n")))
        .expect(1)
        .says(words);
}

// ---- Extra counters, -1 and the const input ----

/// `library.c` counts by an input's second byte, and `h.c` by its first. The third is stored as a value.
fn with_extra_counters() -> Project {
    let project = Project::new();
    let counters = "__attribute__((section(\"__libfuzzer_extra_counters\"))) static volatile unsigned char extra[257];";
    project.write(
        "library.c",
        format!("{counters} void count(unsigned char byte) {{ extra[byte]++; }}"),
    );
    let body = "if (size < 3) return 0;
                if (extra[data[0]]++) abort(); /* it has not been cleared */
                COUNT(data[1]);
                extra[256] = data[2] - '0';";
    project.write(
        "h.c",
        format!(
            "#include <dlfcn.h>
             #ifdef LATE
             #define COUNT(byte) do {{ void *library = dlopen(LATE, RTLD_NOW); \\
               ((void (*)(unsigned char))dlsym(library, \"count\"))(byte); dlclose(library); }} while (0)
             #else
             void count(unsigned char);
             #define COUNT count
             #endif
             {counters}\n{}",
            harness(body)
        ),
    );
    write_seeds(&project, ["aa1", "aa1 again", "ba1", "ab1", "aa2"]);
    project
}

fn assert_extra_counters_count(project: &Project, compiler: &str, linking: &str) {
    let commands = format!(
        r#"export CGFUZZ_CC={compiler}
           "$CGFUZZ" cc -fPIC -shared library.c -o libcount.so -Wl,--gc-sections {linking}
           "$CGFUZZ" cc h.c "$PWD/libcount.so" -o early -fdata-sections -Wl,--gc-sections {linking}
           "$CGFUZZ" cc h.c -DLATE="\"$PWD/libcount.so\"" -o late {linking}"#
    );
    shell(project, &commands).expect(0);
    for target in ["early", "late"] {
        assert_eq!(kept(project, target), ["aa2", "ab1", "ba1"], "{target}");
    }
}

#[test]
fn extra_counters_count_in_cmin_and_in_the_search() {
    let project = with_extra_counters();
    assert_extra_counters_count(&project, "gcc", "");
    let ran =
        project.cgfuzz("run --target early --seed aa1 --iterations 30000 --timeout 20 --json");
    let covered = ran.expect(0).json()["coverage"]["covered"]
        .as_u64()
        .unwrap();
    assert!(covered > 400, "{covered}");

    std::fs::remove_dir_all(project.path("seeds")).unwrap();
    write_seeds(&project, ["aa1", "aa2", "aa3"]);
    assert_eq!(kept(&project, "early").len(), 3, "each value is a feature");
}

#[test]
#[ignore = "needs clang-19 and lld"]
fn extra_counters_count_with_clang_and_in_a_libfuzzer_binary() {
    let project = with_extra_counters();
    assert_extra_counters_count(&project, "clang-19", "-fuse-ld=lld-19");
    let build = "clang-19 -fsanitize=fuzzer,address -O1 h.c library.c -o foreign";
    shell(&project, build).expect(0);
    assert_eq!(kept(&project, "foreign"), ["aa2", "ab1", "ba1"]);
}

const REJECTS_AND_WRITES: &str =
    "if (size && data[0] == 'R') { for (size_t i = 0; i < size; i++) sink++; return -1; }
    if (size && data[0] == 'W') { *(volatile uint8_t *)data = 0; return size > 1 ? -1 : 0; }
    if (size && data[0] == 'k') sink++; else sink = 0;";

fn assert_rejected_inputs_are_not_kept(project: &Project, target: &str) {
    write_seeds(project, ["R", "Rejected", "k", "o"]);
    assert_eq!(kept(project, target), ["k", "o"], "{target}");
    let corpus = format!("{target}-corpus");
    project.cgfuzz(&format!(
        "run --target {target} --seeds seeds --corpus {corpus} --crashes {target}-found --iterations 3000 --timeout 20"
    ));
    let first = |name: &String| project.read(&format!("{corpus}/{name}")).first().copied();
    let firsts: Vec<_> = project.list(&corpus).iter().filter_map(first).collect();
    assert!(
        firsts.contains(&b'k') && !firsts.contains(&b'R'),
        "{firsts:?}"
    );
}

fn assert_a_write_is_found(project: &Project, target: &str) {
    for seed in ["W", "Wrejected"] {
        let line = format!(
            "run --target {target} --seed k --seed {seed} --corpus {target}-{seed} --crashes {target}-{seed}-found {ONLY_SEEDS}"
        );
        let finding = project.cgfuzz(&line).expect(1).only_finding();
        assert_eq!(finding["class"], "overwrites-const-input");
    }
}

#[test]
fn minus_one_keeps_an_input_out_and_a_write_to_it_is_a_finding() {
    let project = Project::new();
    project.build("h", &harness(REJECTS_AND_WRITES), "--sanitize none");
    assert_rejected_inputs_are_not_kept(&project, "h");
    assert_a_write_is_found(&project, "h");

    let python = "def fuzz(data):\n  if data[:1] == b'R':\n    return -1\n  if data[:1] == b'k':\n    return 1\n";
    project.write("h.py", python);
    assert_rejected_inputs_are_not_kept(&project, "h.py");
}

const RUNS_DRIVER: &str = "int LLVMFuzzerRunDriver(int *, char ***, int (*)(const uint8_t *, size_t));
    static int is_ready;
    static int check(const uint8_t *data, size_t size) {
      if (is_ready && size && data[0] == 'P') abort();
      return LLVMFuzzerTestOneInput(data, size);
    }
    int main(int argc, char **argv) { is_ready = 1; return LLVMFuzzerRunDriver(&argc, &argv, check); }";

#[test]
#[ignore = "needs clang-19 and AFL++"]
fn the_drivers_of_libfuzzer_and_afl_run_the_harness_that_they_are_given() {
    let project = Project::new();
    project.write("h.c", harness(REJECTS_AND_WRITES));
    project.write("d.c", harness(REJECTS_AND_WRITES) + RUNS_DRIVER);
    shell(
        &project,
        r#"clang-19 -g -fsanitize=fuzzer h.c -o libfuzzer
           clang-19 -g -fsanitize=fuzzer-no-link d.c -lstdc++ -o no-main \
             "$(clang-19 -print-file-name="libclang_rt.fuzzer_no_main-$(uname -m).a")" -lstdc++ -lm
           afl-clang-fast -fsanitize=fuzzer h.c -o afl
           afl-clang-fast -fsanitize=fuzzer d.c -o afl-main"#,
    )
    .expect(0);
    for target in ["libfuzzer", "no-main", "afl", "afl-main"] {
        assert_rejected_inputs_are_not_kept(&project, target);
    }
    for target in ["libfuzzer", "no-main"] {
        assert_a_write_is_found(&project, target);
    }
    for target in ["no-main", "afl-main"] {
        let line = format!(
            "run --target {target} --seed x --seed P --corpus {target}-P --crashes {target}-P-found {ONLY_SEEDS}"
        );
        let finding = project.cgfuzz(&line).expect(1).only_finding();
        assert_eq!(finding["function"], "check", "{target}");
    }
}

// ---- AFL++'s macros ----

#[test]
fn a_persistent_loop_is_searched_and_its_finding_replays_by_hand() {
    let body = "if (size > 7 && !memcmp(data, \"KEYWORD!\", 8)) abort();";
    let project = in_loop("", 1000, body, "");
    let ran = project.cgfuzz("run --target m.c --time 100 --stop-on-first --timeout 20 --json");
    let finding = ran.expect(1).says("in persistent mode").only_finding();
    assert_eq!(finding["function"], "main");
    assert_eq!(input_of(&project, &finding), "KEYWORD!");
    let id = finding["id"].as_str().unwrap();
    project.cgfuzz(&format!("replay {id}")).expect(1);
    assert_export_fails_alone(&project, &finding, "ABRT");

    project
        .cgfuzz("cc -std=c99 -Wall -Wextra -Wnested-externs -Wno-unused-variable -Werror m.c -o m")
        .expect(0);
    shell(&project, "echo harmless | ./m").expect(0);
    shell(&project, "echo KEYWORD! | ./m").expect(134);
}

#[test]
fn a_process_takes_as_many_inputs_as_its_loop_allows_and_start_up_runs_once() {
    let note = |what| format!("dprintf(log, \"{what}\");");
    let before = format!(
        "int runs = 0, log = open(LOG, O_WRONLY | O_APPEND); {}",
        note("s")
    );
    let body = format!(
        "if (++runs > 5) abort(); if (runs == 5) {} if (size && *data == 'x') sink++;",
        note("5")
    );
    let project = in_loop(&before, 5, &body, "");
    project.write("log", "");
    let flag = format!("--cflags=-DLOG='\"{}\"'", project.path("log").display());
    let line = format!("run --target m.c {flag} --sanitize none --iterations 1000 --timeout 20");
    project.cgfuzz(&line).expect(0);
    let log = project.text("log");
    let (starts, full_loops) = (log.matches('s').count(), log.matches('5').count());
    assert!(starts < 20 && full_loops > 50, "{starts} {full_loops}");
}

#[test]
fn a_crash_that_needs_an_earlier_input_keeps_it() {
    let body =
        "if (size && *data == 'A') is_armed = 1; if (size && *data == 'B' && is_armed) abort();";
    let project = in_loop("int is_armed = 0;", 1000, body, "");
    write_seeds(&project, ["A", "x", "B"]);
    let finding = run_seeds(&project, "m.c").expect(1).only_finding();
    assert_eq!(finding["reproducibility"], "stateful");
    let id = finding["id"].as_str().unwrap();
    project.cgfuzz(&format!("replay {id}")).expect(1);
}

#[test]
fn a_leak_is_its_inputs_and_neither_start_up_nor_an_exit_is_a_finding() {
    let before = "char *volatile context = malloc(99); char *volatile block = 0;";
    let body = "context[0] = 1;
                if (size && *data == 'L') block = malloc(10);
                if (size && *data == 'E') exit(1);
                if (size && *data == 'R') return 2;";
    let project = in_loop(before, 7, body, "context = block = 0;");
    let harmless = ('a'..='t').chain(['E', 'R']).map(String::from);
    write_seeds(&project, harmless);
    run_seeds(&project, "m.c").expect(0);
    project.write("seeds/0010-leak", "Leak");
    let finding = run_seeds(&project, "m.c").expect(1).only_finding();
    assert_eq!(finding["class"], "memory-leak");
    assert_eq!(input_of(&project, &finding), "L");
    assert_eq!(finding["reproducibility"], "always");
}

#[test]
fn a_crash_after_the_loop_is_that_of_the_input_that_causes_it() {
    let body = "if (size && *data == 'F') { free(context); break; } if (size && *data == 'N') is_broken = 1;";
    let before = "char *volatile context = malloc(9); int is_broken = 0;";
    let project = in_loop(
        before,
        1000,
        body,
        "free(context);\nif (is_broken) abort();",
    );
    write_seeds(&project, ["a", "Free", "Null"]);
    let ran = run_seeds(&project, "m.c").expect(1);
    assert_eq!(ran.each("class"), ["abort", "double-free"]);
    let inputs: Vec<_> = ran
        .findings()
        .iter()
        .map(|found| input_of(&project, found))
        .collect();
    assert!(
        inputs.contains(&"F".into()) && inputs.contains(&"N".into()),
        "{inputs:?}"
    );
}

/// Each is a `main` that passes its input to `check`, and how cgfuzz describes it once it has built it.
const READERS: [(&str, &str); 5] = [
    (
        "while (__AFL_LOOP(1000)) { int n = 0, c; while (n < 8 && (c = getchar()) != EOF) text[n++] = c; check(n); }",
        "in persistent mode (main, input on stdin",
    ),
    (
        "if (argc < 2 || access(argv[1], R_OK)) return 2;
         __AFL_INIT();
         while (__AFL_LOOP(1000)) { FILE *f = fopen(argv[1], \"r\"); check(fread(text, 1, 8, f)); fclose(f); }",
        "in persistent mode (main, input in a file",
    ),
    (
        "while (__AFL_LOOP(1000)) { check(read(0, text, 8)); close(0); }",
        "in persistent mode",
    ),
    (
        "do check(fread(text, 1, 8, stdin)); while (__AFL_LOOP(1000));",
        "in persistent mode",
    ),
    ("__AFL_INIT(); check(read(0, text, 8));", "at __AFL_INIT"),
];

/// Builds `main` by `compile`, and expects the one seed that crashes to be found after others have run.
fn assert_reads_each_input(main: &str, compile: &str) -> Ran {
    let project = with_main(&format!(
        "static char text[8];
         static void check(long size) {{ if (size == 2 && text[0] == 'K' && text[1] == 'E') abort(); }}
         int main(int argc, char **argv) {{ {main} }}"
    ));
    shell(&project, &format!("{compile} m.c -o m")).expect(0);
    write_seeds(&project, ["a", "b", "more than is read", "KE"]);
    let ran = run_seeds(&project, "m").expect(1);
    assert_eq!(ran.only_finding()["function"], "check", "{main}");
    ran
}

const CC: &str = "CGFUZZ_SANITIZE=none \"$CGFUZZ\" cc";

#[test]
fn loops_and_deferred_programs_read_stdin_or_a_file() {
    for (main, description) in READERS {
        assert_reads_each_input(main, CC).says(description);
    }
}

#[test]
fn a_fork_point_that_is_not_reached_or_comes_too_late_is_not_used() {
    let unreached = "if (argc > 5) while (__AFL_LOOP(9)) sink++; check(read(0, text, 8));";
    assert_reads_each_input(unreached, CC).says("its __AFL_LOOP takes none");
    for main in [
        "long size = read(0, text, 8); __AFL_INIT(); check(size);",
        "long size = read(0, text, 8); while (__AFL_LOOP(9)) check(size);",
        "if (argc < 2) return 2; int fd = open(argv[1], O_RDONLY); while (__AFL_LOOP(9)) check(read(fd, text, 8));",
        "if (argc < 2) return 2; int fd = open(argv[1], O_RDONLY); __AFL_INIT(); check(read(fd, text, 8));",
        "__AFL_INIT(); if (argc < 2) return 2; strncpy(text, argv[1], 7); check(strlen(text));",
    ] {
        let ran = assert_reads_each_input(main, CC);
        assert!(!ran.stderr.contains("at __AFL_INIT"), "{}", ran.stderr);
    }
}

#[test]
fn a_thread_of_start_up_is_there_in_the_loop() {
    let before = "pthread_t thread; pthread_create(&thread, 0, (void *(*)(void *))pause, 0);";
    let body = "if (size && *data == 'T' && !access(\"/proc/self/task\", R_OK)) {
                  pthread_cancel(thread); pthread_join(thread, 0); abort(); }";
    let project = in_loop(before, 2, body, "");
    write_seeds(&project, ["a", "b", "c", "T"]);
    let ran = run_seeds(&project, "m.c --sanitize none").expect(1);
    assert_eq!(ran.only_finding()["class"], "abort");
}

#[test]
fn a_source_for_both_fuzzers_is_built_for_the_one_that_is_asked_for() {
    let project = Project::new();
    let main = "#ifdef __AFL_COMPILER
        __AFL_FUZZ_INIT();
        int main(void) {
          sink = 7;
          while (__AFL_LOOP(100)) LLVMFuzzerTestOneInput(__AFL_FUZZ_TESTCASE_BUF, __AFL_FUZZ_TESTCASE_LEN);
        }
        #else
        int LLVMFuzzerInitialize(int *argc, char ***argv) { sink = 7; return 0; }
        #endif";
    let source = harness("if (size && *data == 'K' && sink == 7) abort();");
    project.write("h.c", format!("{source}{main}\n"));
    write_seeds(&project, ["a", "K"]);
    for (flags, description) in [
        ("", "persistent mode"),
        ("-fsanitize=fuzzer", "(LLVMFuzzerTestOneInput"),
    ] {
        shell(&project, &format!("rm -rf crashes; {CC} {flags} h.c -o h")).expect(0);
        run_seeds(&project, "h").expect(1).says(description);
    }
}

#[test]
fn a_loop_in_the_code_under_test_leaves_a_harness_a_harness() {
    let project = Project::new();
    let tool = "void tool(void) { while (__AFL_LOOP(9)) sink++; }\n";
    let source = harness("if (size && *data == 'K') abort();") + tool;
    project.build("h", &source, "--sanitize none");
    write_seeds(&project, ["a", "K"]);
    let ran = run_seeds(&project, "h").expect(1);
    ran.says("cgfuzz (LLVMFuzzerTestOneInput;");
}

#[test]
fn a_program_chooses_what_counts_as_coverage() {
    let project = with_main(
        "__AFL_FUZZ_INIT();
         __AFL_COVERAGE();
         __AFL_COVERAGE_START_OFF();
         extern unsigned char *__afl_area_ptr;
         int main(void) {
           unsigned char *data = __AFL_FUZZ_TESTCASE_BUF;
           while (__AFL_LOOP(1000)) {
             if (__AFL_FUZZ_TESTCASE_LEN < 1) continue;
             if (*data == '1') sink++;
             __AFL_COVERAGE_ON();
             if (*data == '2') sink++;
             __AFL_COVERAGE_DISCARD();
             if (*data == 'A') sink++;
             if (*data == 'S') { __AFL_COVERAGE_SKIP(); continue; }
             __afl_area_ptr[data[1] == '!']++;
             __AFL_COVERAGE_OFF();
             if (*data == '3') sink++;
             __AFL_COVERAGE_ON();
             if (*data == 'B') sink++;
             __AFL_COVERAGE_OFF();
             if (*data == '4') sink++;
           }
         }",
    );
    write_seeds(&project, ["A", "B", "S", "c!", "1..", "2..", "3..", "4.."]);
    assert_eq!(kept(&project, "m.c"), ["A", "B", "c!"]);
}

#[test]
#[ignore = "needs g++, clang-19 and AFL++"]
fn a_loop_in_cxx_reads_each_input_from_cin() {
    let project = Project::new();
    project.write(
        "m.cc",
        r#"#include <cstdlib>
           #include <iostream>
           #include <string>
           int main() {
             std::ios::sync_with_stdio(SYNC);
             while (__AFL_LOOP(1000)) {
               std::string word;
               if (std::cin >> word && word == "KE") std::abort();
             }
           }"#,
    );
    write_seeds(&project, ["a", "b c d", "KE"]);
    for compiler in [
        r#"CGFUZZ_CXX=g++ "$CGFUZZ" c++ -DSYNC=true -Wall -Wextra -pedantic -Werror"#,
        r#"CGFUZZ_CXX=clang++-19 "$CGFUZZ" c++ -DSYNC=false -Wall -Wextra -pedantic -Werror"#,
        "afl-clang-fast++ -DSYNC=true",
    ] {
        shell(&project, &format!("rm -rf crashes; {compiler} m.cc -o m")).expect(0);
        let ran = run_seeds(&project, "m").expect(1).says("persistent mode");
        assert_eq!(ran.only_finding()["class"], "abort");
    }
}

// ---- Binaries that AFL++ built ----

#[test]
#[ignore = "needs AFL++"]
fn an_afl_binary_reads_stdin_or_a_file_in_its_loop() {
    for (main, _) in READERS {
        assert_reads_each_input(main, "afl-clang-fast").says("an AFL++ binary");
    }
}

#[test]
#[ignore = "needs AFL++"]
fn an_afl_harness_may_load_a_library_as_it_starts() {
    let project = Project::new();
    project.write(
        "p.c",
        "#include <stdlib.h>
         static volatile int sink;
         void decode(int byte) { if (byte == 'P') abort(); if (byte == 'q') sink++; }",
    );
    let start = "#include <dlfcn.h>
        static void (*decode)(int);
        int LLVMFuzzerInitialize(int *argc, char ***argv) {
          decode = dlsym(dlopen(PLUGIN, RTLD_NOW), \"decode\");
          return 0;
        }\n";
    project.write(
        "h.c",
        start.to_owned() + &harness("if (size) decode(*data);"),
    );
    shell(
        &project,
        r#"afl-clang-fast -shared -fPIC p.c -o p.so
           afl-clang-fast -fsanitize=fuzzer -DPLUGIN="\"$PWD/p.so\"" h.c -o h -ldl -rdynamic"#,
    )
    .expect(0);
    write_seeds(&project, ["q", "x"]);
    assert_eq!(kept(&project, "h"), ["q", "x"]);
    project.write("seeds/crash", "P");
    let finding = run_seeds(&project, "h").expect(1).only_finding();
    assert_eq!(finding["function"], "decode");
}
