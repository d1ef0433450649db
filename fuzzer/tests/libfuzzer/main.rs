//! libFuzzer's command line on a harness that cgfuzz linked. The scripts in `scripts.rs` also run on the same
//! harness linked with libFuzzer itself, which keeps their results honest.

#[path = "../common/mod.rs"]
mod common;
mod scripts;

use std::collections::BTreeSet;
use std::fs;
use std::os::unix::fs::symlink;
use std::path::Path;

use common::{CGFUZZ, PATIENCE, Project, Ran, harness, repository};
use regex::RegexBuilder;
use scripts::Script;

const PLANTED: &str = include_str!("planted.c");
const WITHOUT_ENGINE: &str = "/usr/bin:/bin";

/// A project in which `h` is `planted.c`, linked by cgfuzz, with the engine beside it.
fn linked_by_cgfuzz(compiler: &'static str, sanitizers: &str) -> Project {
    let project = Project::with_compiler(compiler);
    project.write("planted.c", PLANTED);
    let mut link = project.command("cc -w -O1 -fsanitize=fuzzer planted.c -o h");
    Ran::of(link.env("CGFUZZ_SANITIZE", sanitizers)).expect(0);
    symlink(CGFUZZ, project.path("cgfuzz")).unwrap();
    project
}

/// Runs a script in `folder`, with stderr and stdout as one. A search that finds nothing is ended.
fn shell(project: &Project, folder: &str, text: &str) -> Ran {
    let mut shell = project.program("timeout");
    shell.arg(PATIENCE.as_secs().to_string());
    shell.args(["sh", "-c", &format!("exec 2>&1; {text}; exit $?")]);
    shell.current_dir(project.path(folder));
    let output = shell.env("PATH", WITHOUT_ENGINE).output().unwrap();
    let text = String::from_utf8_lossy(&output.stdout).into_owned();
    Ran {
        status: output.status.code(),
        stdout: String::new(),
        stderr: text,
    }
}

/// Returns how the script's result differs from the expected one.
fn differences(project: &Project, folder: &str, script: &Script) -> Vec<String> {
    fs::create_dir(project.path(folder)).unwrap();
    symlink("../h", project.path(folder).join("h")).unwrap();
    let ran = shell(project, folder, script.text);
    let mut wrong = Vec::new();
    if ran.status != Some(script.status) {
        wrong.push(format!("status {:?}, not {}", ran.status, script.status));
    }
    for line in script.lines {
        let pattern = line.trim_start_matches('!');
        let pattern = RegexBuilder::new(pattern).multi_line(true).build().unwrap();
        if pattern.is_match(&ran.stderr) == line.starts_with('!') {
            wrong.push(format!("line {line}"));
        }
    }
    let mut kinds = BTreeSet::new();
    for name in project.list(folder) {
        let Some((kind @ ("crash" | "leak" | "oom" | "timeout"), hash)) = name.split_once('-')
        else {
            continue;
        };
        kinds.insert(kind.to_owned());
        let content = project.read(&format!("{folder}/{name}"));
        if sha1_smol::Sha1::from(content).digest().to_string() != hash {
            wrong.push(format!("{name} has another SHA-1"));
        }
    }
    if !kinds.iter().eq(script.artifacts) {
        wrong.push(format!("artifacts {kinds:?}, not {:?}", script.artifacts));
    }
    if !wrong.is_empty() {
        let end = &ran.stderr[ran
            .stderr
            .floor_char_boundary(ran.stderr.len().saturating_sub(4000))..];
        wrong.push(format!("in: {}\n{end}\n", script.text));
    }
    wrong
}

#[track_caller]
fn check(project: &Project, scripts: &[&[Script]]) {
    let numbered = scripts.iter().copied().flatten().enumerate();
    let wrong: Vec<_> = numbered
        .flat_map(|(number, script)| differences(project, &format!("script{number}"), script))
        .collect();
    assert!(wrong.is_empty(), "{}", wrong.join("\n"));
}

#[test]
fn files_and_a_corpus_run_without_the_engine() {
    let project = linked_by_cgfuzz("gcc", "address");
    fs::remove_file(project.path("cgfuzz")).unwrap();
    let without_search = &scripts::CORPUS[..scripts::CORPUS.len() - 1];
    check(&project, &[scripts::FILES, without_search]);
}

#[test]
fn a_search_keeps_to_its_flags() {
    let project = linked_by_cgfuzz("gcc", "address");
    let with_search = &scripts::CORPUS[scripts::CORPUS.len() - 1..];
    check(&project, &[scripts::SEARCH, with_search]);
    project.assert_nothing_is_left();
}

#[test]
fn each_failure_has_libfuzzers_words_status_and_artifact() {
    check(&linked_by_cgfuzz("gcc", "address"), &[scripts::FAILURES]);
}

#[test]
fn jobs_and_forks_share_a_corpus_and_ignore_what_they_are_told_to() {
    check(&linked_by_cgfuzz("gcc", "address"), &[scripts::PROCESSES]);
}

#[test]
fn corpora_are_merged_and_crashes_are_reduced() {
    check(&linked_by_cgfuzz("gcc", "address"), &[scripts::TOOLS]);
}

#[test]
#[ignore = "needs clang-19"]
fn the_scripts_hold_with_clang() {
    check(&linked_by_cgfuzz("clang-19", "address"), &scripts::ALL);
}

#[test]
#[ignore = "needs clang-19 and its libFuzzer"]
fn the_scripts_hold_for_libfuzzer_itself() {
    let project = Project::new();
    project.write("planted.c", PLANTED);
    let flags = "-w -g -O1 -fsanitize=fuzzer,address planted.c -o h";
    Ran::of(project.program("clang-19").args(flags.split(' '))).expect(0);
    check(&project, &scripts::ALL);
}

#[test]
fn the_engine_is_found_beside_the_harness_or_on_the_path_or_is_named() {
    let project = linked_by_cgfuzz("gcc", "none");
    shell(
        &project,
        "",
        "mkdir far out out/lib; mv cgfuzz far; cp h out",
    )
    .expect(0);
    for flags in [
        "-runs=9",
        "-max_total_time=9",
        "-merge=1 far far",
        "-jobs=1",
    ] {
        shell(&project, "", &format!("out/h {flags}"))
            .expect(1)
            .says("nothing was fuzzed: this needs the engine");
    }
    for setup in [
        "export PATH=$PWD/far:$PATH",
        "cp -P far/cgfuzz out/lib/cgfuzz.bin",
        "rm out/lib/*; cp -P far/cgfuzz out",
    ] {
        shell(&project, "", &format!("{setup}; out/h -runs=9"))
            .expect(0)
            .says("Done 9 runs");
    }
}

#[test]
fn a_crash_without_a_sanitizer_has_a_stack() {
    let project = linked_by_cgfuzz("gcc", "none");
    shell(&project, "", "PLANTED=segv ./h -seed=1")
        .expect(77)
        .says("ERROR: libFuzzer: deadly signal")
        .says("planted.c:");
    shell(&project, "", "PLANTED=segv ./h crash-*")
        .expect(77)
        .says("ERROR: libFuzzer: deadly signal\n    #0 0x");
}

#[test]
fn undefined_behaviour_fails_a_run_unless_the_user_lets_it_go_on() {
    let project = linked_by_cgfuzz("gcc", "address,undefined");
    project.write("c/a", "wrap");
    for arguments in ["c/a", "-runs=0 c", "-seed=1"] {
        shell(&project, "", &format!("PLANTED=wrap ./h {arguments}"))
            .expect(1)
            .says("runtime error: signed integer overflow");
    }
    for arguments in ["c/a", "-runs=99 c"] {
        let line = format!("UBSAN_OPTIONS=halt_on_error=0 PLANTED=wrap ./h {arguments}");
        shell(&project, "", &line).expect(0).says("runtime error:");
    }
}

#[test]
fn without_leak_detection_there_is_no_check_at_exit_either() {
    let project = linked_by_cgfuzz("gcc", "address");
    project.write("c/a", "leak");
    for arguments in ["c/a", "-runs=99 c"] {
        let line = format!("PLANTED=leak ./h -detect_leaks=0 {arguments}");
        shell(&project, "", &line).expect(0);
    }
}

#[test]
fn a_flag_that_does_nothing_is_named() {
    let project = linked_by_cgfuzz("gcc", "none");
    shell(
        &project,
        "",
        "./h -runs=9x -entropic=0 -print_coverage=1 -handle_segv=0 --max_len=1 --own",
    )
    .expect(0)
    .says("'-runs=9x' is read as -runs=9")
    .says("'-entropic=0' has no effect")
    .says("'-print_coverage=1' has no effect: `cgfuzz cov`")
    .says("'-handle_segv=0' has no effect")
    .says("did you mean '-max_len=1'")
    .says("'--own' starts with '--'");
    shell(&project, "", "./h -analyze_dict=1")
        .expect(1)
        .says("'-analyze_dict=1' cannot be done");
}

#[test]
fn the_manual_has_each_flag_that_the_help_has() {
    let project = linked_by_cgfuzz("gcc", "none");
    let manual = fs::read_to_string(repository().join("docs/migrating.md")).unwrap();
    let help = shell(&project, "", "./h -help=1").expect(0).stderr;
    let flags = help.lines().filter_map(|line| line.split_once('\t'));
    let names: Vec<_> = flags.map(|(name, _)| name.trim()).collect();
    assert!(names.len() > 30, "{help}");
    for name in names {
        assert!(manual.contains(&format!("`-{name}")), "{name}");
    }
}

#[test]
fn a_hang_is_not_lost_when_the_time_ends_first() {
    let project = linked_by_cgfuzz("gcc", "none");
    project.write("c/a", "x");
    project.build(
        "slow",
        &harness("while (size > 1) sink = 1;"),
        "--sanitize none",
    );
    shell(
        &project,
        "",
        "./slow -seed=1 -runs=1000 -max_total_time=1 -timeout=4 c",
    )
    .expect(70)
    .says("timeout after 4 seconds");
}

#[test]
fn a_kill_from_outside_is_no_crash() {
    let project = Project::new();
    // The harness stands in for a job runner, and kills itself once.
    let body = r#"if (size > 1 && unlink("armed") == 0) raise(SIGKILL);"#;
    project.build("h", &harness(body), "--sanitize none");
    symlink(CGFUZZ, project.path("cgfuzz")).unwrap();
    project.write("c/a", "ab");
    shell(&project, "", "touch armed; ./h -runs=99 c")
        .expect(0)
        .says("from outside");
}

#[test]
fn a_thread_that_crashes_between_two_batches_fails_the_run() {
    let project = Project::new();
    let thread = r#"
#include <pthread.h>
/* Waits until the main thread sleeps, which it does only between two batches. */
static void *crash_when_idle(void *unused) {
  for (char line[512] = ""; !strstr(line, ") S ");) {
    FILE *status = fopen("/proc/self/stat", "r");
    fgets(line, sizeof line, status);
    fclose(status);
  }
  abort();
}
static void start_thread(void) {
  pthread_t thread;
  if (getenv("CGFUZZ_SEARCHES") && unlink("armed") == 0) pthread_create(&thread, 0, crash_when_idle, 0);
}"#;
    let source = format!(
        "static void start_thread(void);\n{}{thread}",
        harness("start_thread();")
    );
    project.build("h", &source, "--sanitize none");
    symlink(CGFUZZ, project.path("cgfuzz")).unwrap();
    shell(&project, "", "touch armed; ./h")
        .expect(77)
        .says(" in crash_when_idle ");
}

#[test]
fn a_merge_writes_the_line_counters_of_the_files_that_pass() {
    let project = Project::new();
    project.write("h.c", harness("if (size == 2) abort();"));
    project
        .cgfuzz("cc --coverage -fsanitize=fuzzer h.c -o h")
        .expect(0);
    symlink(CGFUZZ, project.path("cgfuzz")).unwrap();
    project.write("in/passes", "a");
    project.write("in/fails", "ab");
    shell(&project, "", "mkdir out; ./h -merge=1 out in && ls *.gcda").expect(0);
}

#[test]
fn minimizing_keeps_the_bug_and_merging_drops_what_is_rejected() {
    let project = Project::new();
    let body = "if (size && data[0] == 'R') return -1;\nif (size > 3) abort();\nif (size > 1) *nowhere = 1;";
    project.build("h", &harness(body), "--sanitize none");
    symlink(CGFUZZ, project.path("cgfuzz")).unwrap();
    project.write("a", "a long input");
    shell(
        &project,
        "",
        "./h -minimize_crash=1 -exact_artifact_path=b a",
    )
    .expect(0);
    assert_eq!(project.read("b").len(), 4);
    project.write("in/rejected", "R");
    shell(&project, "", "mkdir out; ./h -merge=1 out in").expect(0);
    assert_eq!(project.list("out"), [""; 0]);
}

#[test]
fn a_control_file_is_not_believed_for_another_build_or_a_changed_file() {
    let project = linked_by_cgfuzz("gcc", "none");
    let merge = "mkdir -p out; PLANTED=path ./h -merge=1 -merge_control_file=m out in";
    project.write("in/1", "a");
    project.write("in/2", "a");
    shell(&project, "", merge).expect(0).says("1 new files");
    shell(
        &project,
        "",
        &format!("printf b >in/2; touch -d tomorrow in/2; {merge}"),
    )
    .expect(0)
    .says("1 new files");
    project.build("h", &harness("sink = size;"), "--sanitize none");
    shell(&project, "", merge)
        .expect(0)
        .says(" 0 processed earlier");
}

const OWN_MAIN: &str = r"
#include <stdint.h>
#include <stdlib.h>
int LLVMFuzzerRunDriver(int *, char ***, int (*)(const uint8_t *, size_t));
static int ready;
static int check(const uint8_t *data, size_t size) {
  if (ready && size > 1 && data[0] == 'A' && data[1] == 'B') abort();
  return 0;
}
int main(int argc, char **argv) {
  ready = 1;
  return LLVMFuzzerRunDriver(&argc, &argv, check);
}
";

#[test]
fn a_main_may_hand_its_harness_to_the_driver() {
    let project = Project::new();
    symlink(CGFUZZ, project.path("cgfuzz")).unwrap();
    project.write("plain.c", OWN_MAIN);
    let decoy = "int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) { return 0; }";
    project.write("decoy.c", format!("{OWN_MAIN}{decoy}"));
    for line in [
        "-fsanitize=fuzzer plain.c",
        "-fsanitize=fuzzer-no-link decoy.c /nowhere/libclang_rt.fuzzer_no_main-x86_64.a -Wl,--gc-sections",
    ] {
        project.cgfuzz(&format!("cc {line} -o h")).expect(0);
        let found = project.cgfuzz("run --target ./h --seed AB --seed x --iterations 0 --json");
        assert_eq!(found.expect(1).only_finding()["function"], "check");
        shell(&project, "", "rm -rf crashes crash-*; ./h -seed=1")
            .expect(77)
            .says(" in check ");
        shell(&project, "", "./h crash-*").expect(77);
    }
}

#[test]
fn start_up_may_add_flags_and_change_the_folder() {
    let project = Project::new();
    let start_up = r#"
int LLVMFuzzerInitialize(int *argc, char ***argv) {
  static char *words[] = {0, "-runs=7", "-jobs=1", "-max_len=2", 0};
  words[0] = **argv, *argc = 4, *argv = words;
  if (chdir("data") != 0) abort();
  return 0;
}"#;
    let source = harness(r#"if (size > 2 || access("table", F_OK) != 0) abort();"#) + start_up;
    project.build("h", &source, "--sanitize none");
    symlink(CGFUZZ, project.path("cgfuzz")).unwrap();
    project.write("data/table", "");
    shell(&project, "", "./h").expect(0).says("Done 7 runs");
}

#[test]
#[ignore = "needs clang-19"]
fn the_driver_makes_no_report_of_its_own_under_other_sanitizers() {
    for sanitizers in ["memory", "thread", "undefined"] {
        let project = linked_by_cgfuzz("clang-19", sanitizers);
        project.write("c/a", "a");
        project.write("d/a", "abrt");
        for arguments in ["c/a", "-runs=0 -print_final_stats=1 c", "-runs=99 c"] {
            let ran = shell(&project, "", &format!("PLANTED=talk ./h {arguments}")).expect(0);
            assert!(!ran.stderr.contains("Sanitizer"), "{}", ran.stderr);
        }
        shell(&project, "", "PLANTED=abrt ./h -runs=0 d")
            .expect(77)
            .says("Test unit written to ./crash-");
    }
}

#[test]
#[ignore = "needs the clusterfuzz package, in the Python of CLUSTERFUZZ_PYTHON"]
fn clusterfuzz_drives_a_harness_and_names_its_crashes() {
    let project = linked_by_cgfuzz("gcc", "address");
    let python = std::env::var_os("CLUSTERFUZZ_PYTHON").expect("CLUSTERFUZZ_PYTHON is set");
    let script = Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/libfuzzer/with_clusterfuzz.py");
    let mut command = project.program(python);
    Ran::of(command.arg(script).arg(project.path("h"))).expect(0);
}
