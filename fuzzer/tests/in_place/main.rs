//! A `main` without a fork: it is the default, finds what forks find, and goes back to them with a reason.
#![cfg(target_arch = "x86_64")]

#[path = "../common/mod.rs"]
mod common;
mod session;

use common::{Project, Ran};

const HEADERS: &str = "#include <fcntl.h>\n#include <pthread.h>\n#include <stdio.h>\n#include <stdlib.h>\n\
    #include <string.h>\n#include <sys/mman.h>\n#include <unistd.h>\n\
    static volatile int sink;\nstatic void *volatile kept;\n";
/// A sanitizer's mappings look the same as this one, so it is not put back.
const UNSEEN_STATE: &str = "static int *runs;\n__attribute__((constructor)) static void start(void) {\n\
    runs = mmap(0, 4096, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0); }\n";
const FALLS_BACK: &str = "each input gets a fork";

fn search(project: &Project, options: &str) -> Ran {
    project.cgfuzz(&format!(
        "run --target ./t --seed a --workers 1 --timeout 10 --json {options}"
    ))
}

fn without_fork(ran: &Ran) -> u64 {
    ran.json()["in_place"]["executions"].as_u64().unwrap()
}

#[track_caller]
fn assert_falls_back(ran: Ran, reason: &str) {
    let ran = ran.expect(0).says(reason);
    assert_eq!(ran.stderr.matches(FALLS_BACK).count(), 1, "{}", ran.stderr);
    let json = ran.json();
    assert!(
        json["in_place"]["fork_reason"]
            .as_str()
            .unwrap()
            .contains(reason)
    );
    assert!(ran.findings().is_empty(), "{}", ran.stdout);
}

#[test]
fn a_search_finds_a_crash_and_a_leak_without_a_fork() {
    let project = Project::new();
    let main = "int main(int argc, char **argv) { char text[8] = {0}; FILE *file = fopen(argv[1], \"r\");\n\
        kept = malloc(8); sink = fread(text, 1, 7, file);\n\
        if (text[0] == 'L') kept = NULL;\n\
        if (text[0] == 'C') { free(kept); sink = *(char *)kept; }\n\
        exit(text[0] == 'e'); }";
    project.build("t", &format!("{HEADERS}{main}"), "");
    let ran = search(&project, "--iterations 5000 -- @@").expect(1);
    assert_eq!(ran.each("class"), ["heap-use-after-free", "memory-leak"]);
    assert_eq!(ran.each("reproducibility"), ["always", "always"]);
    assert!(
        without_fork(&ran) > 2500 && !ran.stderr.contains(FALLS_BACK),
        "{}",
        ran.stdout
    );
    project.assert_nothing_is_left();
}

/// Appends the id of its process to the file `log` in the project.
fn logging_its_process(project: &Project) -> String {
    let log = project.path("log").display().to_string();
    format!(
        "{{ int log = open({log:?}, O_WRONLY | O_APPEND); dprintf(log, \"%d\\n\", getpid()); close(log); }}"
    )
}

/// The most inputs that one process has run since the last call.
fn longest_life(project: &Project) -> usize {
    let log = project.text("log");
    project.write("log", "");
    let mut processes: Vec<_> = log.lines().collect();
    processes.sort_unstable();
    let lives = processes.chunk_by(|one, other| one == other);
    lives.map(<[_]>::len).max().unwrap()
}

#[test]
fn the_option_and_the_key_give_each_input_a_fresh_process() {
    let project = Project::new();
    let log = logging_its_process(&project);
    let main = format!("int main(void) {{ {log} if (getchar() == 'b') sink = 1; }}");
    let harness = format!(
        "int LLVMFuzzerTestOneInput(const char *data, size_t size) {{ {log} if (size > 1) sink = 1; return 0; }}"
    );
    for code in [harness, main] {
        project.write("log", "");
        project.build("t", &format!("{HEADERS}{code}"), "--sanitize none");
        search(&project, "--iterations 300").expect(0);
        assert!(longest_life(&project) > 50);
        let ran = search(&project, "--iterations 300 --fork").expect(0);
        assert!(ran.json().get("in_place").is_none());
        assert_eq!(longest_life(&project), 1);
    }
    project.write(
        "cgfuzz.toml",
        "[targets.forked]\ntarget = \"./t\"\nfork = true\n",
    );
    project
        .cgfuzz("run --target forked --iterations 300")
        .expect(0);
    assert_eq!(longest_life(&project), 1);
}

#[test]
fn a_program_that_always_starts_a_thread_goes_back_to_forks() {
    let project = Project::new();
    let code = "static void *work(void *unused) { if (getchar() == 'b') sink = 1; return unused; }\n\
        int main(void) { pthread_t thread; pthread_create(&thread, 0, work, 0); return pthread_join(thread, 0); }";
    project.build("t", &format!("{HEADERS}{code}"), "--sanitize none");
    assert_falls_back(
        search(&project, "--iterations 600"),
        "the program starts threads",
    );
}

#[test]
fn state_that_the_reset_misses_ends_the_mode_and_is_no_finding() {
    for (effect, reason) in [
        ("sink = 2", "took other paths without a fork"),
        ("abort()", "failed without a fork and passed with one"),
    ] {
        let project = Project::new();
        let main = format!(
            "int main(void) {{ if (getchar() == 'b') sink = 1; if (++*runs > 1) {effect}; }}"
        );
        project.build(
            "t",
            &format!("{HEADERS}{UNSEEN_STATE}{main}"),
            "--sanitize address",
        );
        let ran = search(&project, "--iterations 500");
        assert_eq!(ran.json()["crashes"], 0);
        assert_falls_back(ran, reason);
    }
}

#[test]
fn a_seed_that_fails_only_in_a_fresh_process_is_a_finding() {
    let project = Project::new();
    let main = "int main(void) { int is_first = !(*runs)++, letter = getchar(); if (is_first & (letter == 'z')) abort(); }";
    project.build(
        "t",
        &format!("{HEADERS}{UNSEEN_STATE}{main}"),
        "--sanitize address",
    );
    project.write("seeds/m", "z");
    for number in 0..40 {
        project.write(
            &format!("seeds/{}{number}", ["a", "z"][number % 2]),
            number.to_string(),
        );
    }
    let ran = search(&project, "--seeds seeds --iterations 0 --allow-inert").expect(1);
    assert_eq!(ran.each("reproducibility"), ["always"]);
}

#[test]
fn a_stored_input_that_leaks_is_a_finding() {
    let project = Project::new();
    // Both ways have the same edges and leave the same number of blocks.
    let main = "int main(void) { static void *volatile table[2]; table[0] = malloc(8); table[getchar() != 'z'] = 0; }";
    project.build("t", &format!("{HEADERS}{main}"), "");
    for number in 0..100 {
        project.write(
            &format!("corpus/t/{number}"),
            if number == 70 {
                "z".into()
            } else {
                number.to_string()
            },
        );
    }
    let ran = search(&project, "--iterations 0 --allow-inert").expect(1);
    assert_eq!(ran.each("class"), ["memory-leak"]);
}

#[test]
fn edges_that_depend_on_chance_or_on_addresses_do_not_end_the_mode() {
    let project = Project::new();
    let main = "int main(void) { char byte; getentropy(&byte, 1); kept = malloc(8);\n\
        if (byte & 1) sink = 1;\nif ((size_t)kept & 32) sink = 2;\nif (getchar() == 'b') sink = 3; }";
    project.build("t", &format!("{HEADERS}{main}"), "--sanitize address");
    let ran = search(&project, "--iterations 3000").expect(0);
    assert!(
        ran.json()["in_place"]["fork_reason"].is_null(),
        "{}",
        ran.stderr
    );
    assert!(without_fork(&ran) >= 3000);
}

#[test]
fn a_tool_that_replaces_its_input_file_gets_each_input_whole() {
    let project = Project::new();
    // The file's first byte says how long it must be, in the seeds.
    let main = "int main(int argc, char **argv) { char text[64]; int file = open(argv[1], O_RDWR);\n\
        if (read(file, text, sizeof text) != text[0] - '0' || access(\"out\", F_OK) == 0) return 9;\n\
        if (text[1] == 'w') sink = write(file, \"more\", 4);\n\
        if (text[1] == 'r') rename(argv[1], \"out\"); }";
    project.build("t", &format!("{HEADERS}{main}"), "--sanitize none");
    for number in 0..200 {
        let size = 5 + number * 7 % 5;
        let seed = format!("{size}{}{number:03}....", ["w", "r", ".", "."][number % 4]);
        project.write(&format!("seeds/{number}"), &seed[..size]);
    }
    let ran = project
        .cgfuzz("run --target ./t --seeds seeds --iterations 0 --workers 1 --crash-exit-code 9 --allow-inert --json -- @@")
        .expect(0);
    assert!(
        ran.json()["in_place"]["fork_reason"].is_null(),
        "{}",
        ran.stderr
    );
    assert!(without_fork(&ran) >= 200);
}

#[test]
fn a_stock_coverage_program_reaches_the_same_lines_without_a_fork() {
    let project = Project::new();
    project.copy_example("cgi_decode.c");
    Ran::of(
        project
            .program("gcc")
            .args(["--coverage", "cgi_decode.c", "-o", "t"]),
    )
    .expect(0);
    let found = search(&project, "--iterations 2000").expect(0);
    assert!(without_fork(&found) >= 2000 && !found.stderr.contains(FALLS_BACK));
    let forked = search(&project, "--iterations 0 --fork").expect(0);
    assert_eq!(found.json()["coverage"], forked.json()["coverage"]);
}

#[test]
fn a_deferred_start_is_reset_to_its_fork_point() {
    let project = Project::new();
    let main = "int main(void) { char *table = calloc(1, 8); int on_stack[2] = {0}; kept = on_stack;\n\
        __AFL_INIT();\nif (table[0]++ || on_stack[1]++) abort();\nif (getchar() == 'b') sink = 1;\nfree(table); }";
    project.build("t", &format!("{HEADERS}{main}"), "");
    let ran = search(&project, "--iterations 1000")
        .expect(0)
        .says("__AFL_INIT");
    assert!(
        without_fork(&ran) >= 1000 && !ran.stderr.contains(FALLS_BACK),
        "{}",
        ran.stderr
    );
}

#[test]
#[ignore = "needs clang with its sanitizers"]
fn clangs_check_of_virtual_calls_does_not_end_the_mode() {
    let project = Project::with_compiler("clang");
    let main = "#include <cstdio>\nstruct A { virtual bool is_b(int c) { return c == 'b'; } };\n\
        int main() { A a, *volatile some = &a; if (some->is_b(getchar())) puts(\"b\"); }";
    project.write("t.cc", main);
    project.cgfuzz("build t.cc -o t").expect(0);
    let ran = search(&project, "--seed b --iterations 3000").expect(0);
    assert!(without_fork(&ran) >= 3000, "{}", ran.stderr);
}

#[test]
#[ignore = "needs clang with MemorySanitizer"]
fn a_read_of_uninitialized_memory_is_found() {
    let project = Project::with_compiler("clang");
    let main =
        "int main(void) { kept = malloc(8); if (getchar() == 'U' && *(char *)kept) sink = 1; }";
    project.build("t", &format!("{HEADERS}{main}"), "--sanitize memory");
    let ran = search(&project, "--iterations 3000 --stop-on-first").expect(1);
    assert_eq!(ran.each("class"), ["use-of-uninitialized-value"]);
}
