//! Fuzzing and triage of programs that were built for another fuzzer, or for none.

mod common;

use common::{Project, Ran, harness, repository};

const SEARCH: &str = "--rng-seed 1 --timeout 20 --json";

fn shell(project: &Project, commands: &str) {
    Ran::of(
        project
            .program("sh")
            .args(["-ec", commands])
            .env("REPOSITORY", repository()),
    )
    .expect(0);
}

#[test]
#[ignore = "needs clang-19"]
fn a_libfuzzer_binary_is_solved_and_its_stripped_copy_replays() {
    let project = Project::new();
    project.write(
        "fuzz.c",
        harness(r#"if (size >= 12 && !memcmp(data, "open sesame!", 12)) sink = data[size];"#),
    );
    shell(
        &project,
        "clang-19 -g -O1 -fsanitize=fuzzer,address fuzz.c -o fuzz; strip fuzz -o stripped",
    );
    let ran = project.cgfuzz(&format!(
        "run --target fuzz --time 100 --stop-on-first {SEARCH}"
    ));
    let finding = ran.expect(1).says("a libFuzzer binary").only_finding();
    assert_eq!(
        (&finding["class"], &finding["minimized_size"]),
        (&"heap-buffer-overflow".into(), &12.into())
    );

    project
        .cgfuzz("run --target stripped --time 1")
        .expect(2)
        .says("before `strip`");
    project.write("found/input", "open sesame! and more");
    let triaged =
        project.cgfuzz("triage other --target stripped --import found --timeout 20 --json");
    let finding = triaged.expect(1).only_finding();
    assert_eq!(
        (&finding["class"], &finding["minimized_size"]),
        (&"heap-buffer-overflow".into(), &12.into())
    );
}

/// The flags are those of `cargo fuzz build`, which takes minutes to install.
#[test]
#[ignore = "needs clang-19 and the crate libfuzzer-sys"]
fn a_cargo_fuzz_project_gives_its_two_panics() {
    let project = Project::new();
    shell(
        &project,
        r#"cp -r "$REPOSITORY/native_targets/cargo_fuzz" records
           host=$(rustc --print host-tuple)
           export CARGO_PROFILE_RELEASE_DEBUG=line-tables-only
           export RUSTC_BOOTSTRAP=1 CUSTOM_LIBFUZZER_PATH=$(clang-19 -print-file-name=libclang_rt.fuzzer-$(uname -m).a)
           export RUSTFLAGS="-Cpasses=sancov-module -Cllvm-args=-sanitizer-coverage-level=4 \
             -Cllvm-args=-sanitizer-coverage-inline-8bit-counters -Cllvm-args=-sanitizer-coverage-pc-table \
             -Cllvm-args=-sanitizer-coverage-trace-compares -Cllvm-args=-simplifycfg-branch-fold-threshold=0 \
             --cfg fuzzing -Zsanitizer=address -Cdebug-assertions -Ccodegen-units=1"
           cargo build --release --manifest-path records/fuzz/Cargo.toml --target $host --target-dir built
           cp built/$host/release/parse ."#,
    );
    let ran = project.cgfuzz(&format!(
        "run --target parse --seed PICK --seed NAMEx --iterations 100000 {SEARCH}"
    ));
    let ran = ran.expect(1).says("a cargo-fuzz binary");
    assert_eq!(ran.each("class"), ["panic", "panic"]);
    assert_eq!(ran.each("function"), ["name_length", "pick"]);
}

#[test]
#[ignore = "needs AFL++"]
fn an_afl_binary_is_searched_by_its_coverage() {
    let project = Project::new();
    project.write(
        "loop.c",
        "#include <stdlib.h>\n#include <unistd.h>\n__AFL_FUZZ_INIT();
         static volatile int sink;
         static void check(const unsigned char *data, int size) {
           if (size < 4 || data[0] != 'F') return;
           sink = 1; if (data[1] != 'U') return;
           sink = 2; if (data[2] != 'Z') return;
           sink = 3; if (data[3] == '!') abort();
         }
         int main(void) {
           const unsigned char *data = __AFL_FUZZ_TESTCASE_BUF;
           while (__AFL_LOOP(1000)) check(data, __AFL_FUZZ_TESTCASE_LEN);
         }",
    );
    shell(&project, "afl-clang-fast loop.c -o loop");
    let ran = project.cgfuzz(&format!(
        "run --target loop --seed aaaa --time 100 --stop-on-first {SEARCH}"
    ));
    let finding = ran
        .expect(1)
        .says("an AFL++ binary in persistent mode")
        .only_finding();
    assert_eq!(
        (&finding["class"], &finding["function"]),
        (&"abort".into(), &"check".into())
    );
    assert_eq!(project.text(finding["input"].as_str().unwrap()), "FUZ!");
}

#[test]
fn a_plain_program_without_breakpoints_is_fuzzed_blind_with_a_warning() {
    let project = Project::new();
    project.write(
        "plain.c",
        "#include <stdio.h>\nstatic int *volatile nowhere;\nint main(void) { if (getchar() > 127) *nowhere = 1; }",
    );
    shell(&project, "gcc -g plain.c -o plain");
    let ran = project.cgfuzz(&format!(
        "run --target plain --no-breakpoints --time 100 --stop-on-first {SEARCH}"
    ));
    let ran = ran
        .expect(1)
        .says("an uninstrumented program")
        .says("warning:")
        .says("cgfuzz cc");
    assert_eq!(ran.json()["coverage"]["kind"], "none");
    assert_eq!(
        (ran.each("class"), ran.each("function")),
        (vec!["null-dereference".into()], vec!["main".into()])
    );
}

#[test]
fn the_panics_of_an_ordinary_rust_program_stay_apart() {
    let project = Project::new();
    shell(
        &project,
        r#"rustc -g "$REPOSITORY/crates/runner/tests/programs/panics.rs""#,
    );
    for input in ["index", "parse", "caught"] {
        project.write(&format!("inputs/{input}"), input);
    }
    let ran = project
        .cgfuzz("triage --target panics --import inputs --timeout 20 --json")
        .expect(1);
    assert_eq!(ran.each("class"), ["panic", "panic"]);
    assert_eq!(ran.each("function"), ["index", "parse"]);
}
