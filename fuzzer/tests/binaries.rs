//! Coverage by breakpoints, for binaries without instrumentation.
#![cfg(target_arch = "x86_64")]

mod common;

use common::{Project, Ran};

const WITH_BREAKPOINTS: &str = "with coverage by breakpoints";
/// A busy machine must not turn a slow run into a timeout.
const SEARCH: &str = "--timeout 20 --json";

fn shell(project: &Project, script: &str) {
    Ran::of(project.program("sh").args(["-ec", script])).expect(0);
}

/// A stripped `-O2` build of a file of `native_targets/binaries`, named `program`.
fn example(file: &str, flags: &str) -> Project {
    let project = Project::new();
    project.copy_example(&format!("binaries/{file}"));
    let compiler = if file.contains(".cc") { "g++" } else { "gcc" };
    shell(
        &project,
        &format!("{compiler} -O2 -s -pthread {flags} {file} -o program"),
    );
    project
}

/// A C program whose `main` has `body`, with the input in `data` and `size`.
fn tool(before: &str, body: &str) -> String {
    format!(
        "#define _GNU_SOURCE\n#include <dlfcn.h>\n#include <pthread.h>\n#include <signal.h>\n#include <stdio.h>\n\
         #include <stdlib.h>\n#include <string.h>\n#include <sys/syscall.h>\n#include <unistd.h>\n\
         static int *volatile nowhere;\nstatic volatile int sink;\nstatic unsigned char data[64];\n{before}\n\
         int main(void) {{\nsize_t size = fread(data, 1, sizeof data, stdin);\n{body}\nreturn 0;\n}}\n"
    )
}

/// Tests for a word that is computed, and so is found only by the operands of the comparison.
const HAS_WORD: &str = "(({ static volatile unsigned half = 0x1b3a5c7d; unsigned word; memcpy(&word, data, 4); \
                        word == 2 * half; }))";
const WORD: [u8; 4] = (2 * 0x1b3a_5c7d_u32).to_le_bytes();

fn built(source: &str, flags: &str) -> Project {
    let project = Project::new();
    project.write("program.c", source);
    shell(
        &project,
        &format!("gcc -O2 -s program.c {flags} -o program"),
    );
    project
}

fn input_of(project: &Project, finding: &serde_json::Value) -> Vec<u8> {
    project.read(finding["input"].as_str().unwrap())
}

#[track_caller]
fn finds_the_word(project: &Project, options: &str) -> Ran {
    let ran = project.cgfuzz(&format!(
        "run --seed abcdefgh --iterations 3000 --stop-on-first {SEARCH} {options}"
    ));
    let ran = ran.expect(1).says(WITH_BREAKPOINTS);
    assert_eq!(input_of(project, &ran.only_finding()), WORD);
    ran
}

#[test]
fn seven_chained_tests_of_scrambled_bytes_are_passed() {
    let project = example("chain.c", "");
    let ran = project.cgfuzz(&format!(
        "run --target program --seed aaaaaaaa --iterations 60000 --stop-on-first {SEARCH}"
    ));
    let ran = ran.expect(1).says(WITH_BREAKPOINTS);
    assert_eq!(ran.json()["coverage"]["kind"], "edges");
    let input = input_of(&project, &ran.only_finding());
    let scramble = |byte: &u8| (byte ^ 0x5a).wrapping_mul(37).wrapping_add(11);
    let scrambled: Vec<_> = input.iter().map(scramble).collect();
    assert_eq!(scrambled, [0x91, 0x27, 0xc4, 0x6e, 0xb3, 0x18, 0xd9]);
}

#[test]
fn cases_handlers_threads_and_children_are_searched_at_any_address() {
    for flags in ["-fPIE -pie", "-fno-pie -no-pie"] {
        let project = example("shapes.cc", flags);
        for start in ["sf", "e_", "t_", "f_", "h_", "w_", "x_"] {
            project.write(&format!("seeds/{start}"), format!("{start}..ABCDEFGH"));
        }
        let ran = project.cgfuzz(&format!(
            "run --target program --seeds seeds --iterations 4000 --workers 2 {SEARCH}"
        ));
        let ran = ran.expect(1).says(WITH_BREAKPOINTS);
        assert!(!ran.stderr.contains("fail only with"), "{}", ran.stderr);
        let findings = ran.findings();
        let first_byte = |finding| input_of(&project, finding)[0];
        let mut shapes: Vec<_> = findings.iter().map(first_byte).collect();
        shapes.sort_unstable();
        assert_eq!(String::from_utf8_lossy(&shapes), "efhstw", "{flags}");
    }
}

#[test]
fn a_comparison_has_the_same_effect_under_its_breakpoint() {
    // The trial at the start logs comparisons, and would fall back to a blind search if the program aborted.
    let project = example("flags.c", "");
    let ran = project.cgfuzz(&format!("run --target program --iterations 200 {SEARCH}"));
    ran.expect(0).says(WITH_BREAKPOINTS);
}

#[test]
fn cmin_keeps_an_input_that_only_skips_an_if() {
    let body = r#"if (__builtin_expect(data[0] == 'a', 1)) puts("a"); __asm__ volatile(""); if (data[1] == 'b') puts("b");"#;
    let project = built(&tool("", body), "-fno-reorder-blocks -fno-thread-jumps");
    for input in ["ab", "abc", "abcd", "xb"] {
        project.write(&format!("inputs/{input}"), input);
    }
    project
        .cgfuzz("cmin --target program --corpus inputs --output small")
        .expect(0);
    let kept = project.list("small").into_iter();
    let mut kept: Vec<_> = kept
        .map(|name| project.text(&format!("small/{name}")))
        .collect();
    kept.sort();
    assert_eq!(kept, ["ab", "xb"]);
}

#[test]
fn each_bug_of_a_stripped_program_is_one_finding_with_a_lasting_id() {
    for flags in ["", "-rdynamic"] {
        let project = example("bugs.c", &format!("-fno-stack-protector {flags}"));
        let triage = |way: char, crashes: &str| {
            for bug in "abcdrsh".chars() {
                project.write(&format!("{crashes}-inputs/{bug}"), format!("{bug}{way}"));
            }
            let ran = project.cgfuzz(&format!(
                "triage {crashes} --target program --import {crashes}-inputs --timeout 0.3 \
                 --reproduction-attempts 1 --json"
            ));
            ran.expect(1)
        };
        let first = triage('1', "first");
        assert_eq!(first.findings().len(), 7, "{flags}\n{}", first.stdout);
        assert_eq!(
            triage('2', "second").each("id"),
            first.each("id"),
            "{flags}"
        );
    }
}

#[test]
fn a_finding_of_the_third_signature_scheme_keeps_its_id() {
    let project = example("bugs.c", "");
    project.write("inputs/a", "a1");
    let ran = project.cgfuzz("triage --target program --import inputs --json");
    let today = ran.expect(1).only_finding()["id"]
        .as_str()
        .unwrap()
        .to_owned();
    let record = project.text(&format!("crashes/crash_{today}.json"));
    let mut record: serde_json::Value = serde_json::from_str(&record).unwrap();
    // That scheme knew no more of a stripped program than is known today of one whose file is gone.
    let report = record["report"].as_str().unwrap();
    project.write("log", report.replace("/work/program+", "/gone/program+"));
    let classified = project.cgfuzz("classify log --json").json();
    let earlier = classified["reports"][0]["id"].as_str().unwrap().to_owned();
    assert_ne!(earlier, today);
    record["signature_scheme"] = 3.into();
    project.write(&format!("crashes/crash_{today}.json"), record.to_string());
    shell(
        &project,
        &format!(
            "cd crashes; sed -i s/{today}/{earlier}/g crash_*.json
             for file in crash_*; do mv $file $(echo $file | sed s/{today}/{earlier}/); done"
        ),
    );
    project.write("inputs/other-way", "a2");
    let ran = project.cgfuzz("triage --import inputs --json").expect(1);
    assert_eq!(ran.each("id"), [earlier]);
}

#[test]
fn a_library_that_does_the_work_is_named_and_then_searched() {
    let library = tool("", "").replace("int main(void)", "void unused(void)")
        + &format!(
            "void parse(const unsigned char *data) {{\n{}\nif {HAS_WORD} *nowhere = 1; }}",
            "sink = sink * 3 + data[sink & 7];".repeat(40)
        );
    let linked = tool("void parse(const unsigned char *);", "parse(data);");
    let plug_in = r#"((void (*)(void *))dlsym(dlopen("libparse.so", RTLD_NOW), "parse"))(data);"#;
    for (source, flags) in [(linked, "-L. -lparse"), (tool("", plug_in), "-ldl")] {
        let project = Project::new();
        project.write("parse.c", library.replace("return 0;", ""));
        project.write("program.c", source);
        shell(
            &project,
            &format!(
                "gcc -O2 -s -shared -fPIC parse.c -o libparse.so
                 gcc -O2 -s program.c {flags} -Wl,-rpath,$PWD -o program"
            ),
        );
        let ran = project.cgfuzz(&format!("run --target program --iterations 200 {SEARCH}"));
        let ran = ran.expect(0).says("cannot see into; add --library ");
        let advice = ran.stderr.split_once("; add ").unwrap().1;
        let advice = advice.lines().next().unwrap();
        let ran = finds_the_word(&project, &format!("--target program {advice}"));
        assert!(!ran.stderr.contains("cannot see into"), "{}", ran.stderr);
        project.cgfuzz("triage").expect(1).says("--library=");

        let name = advice.split_once(' ').unwrap().1;
        project.write(
            "cgfuzz.toml",
            format!("[targets.tool]\ntarget = 'program'\nlibrary = ['{name}']\n"),
        );
        finds_the_word(&project, "--target tool --crashes again");
    }
}

#[test]
fn a_library_that_cannot_be_measured_is_an_error() {
    let project = built(&tool("", "sink = size;"), "");
    project.write("notes.txt", "no library");
    for (name, words) in [
        ("libabsent", "loads no such library"),
        ("libc", "part of the compiler or the C library"),
        ("./notes.txt", "it is no ELF file"),
    ] {
        let ran = project.cgfuzz(&format!("run --target program --time 9 --library {name}"));
        ran.expect(2).says(words);
    }
}

#[test]
fn a_program_that_cannot_take_breakpoints_is_fuzzed_blind_and_the_run_says_why() {
    let plain = tool("", "if (data[0] > 127) *nowhere = 1;");
    let checks_itself = tool(
        "int main(void);\nstatic void *volatile code = main;\nstatic char copy[64];\n\
         __attribute__((constructor)) static void keep(void) { memcpy(copy, code, sizeof copy); }",
        "if (memcmp(copy, code, sizeof copy)) return 3; if (data[0] > 127) *nowhere = 1;",
    );
    for (source, flags, options, reason) in [
        (&plain, "-static", "", "since it is linked statically"),
        (&plain, "-fno-asynchronous-unwind-tables", "", ".eh_frame"),
        (&plain, "", "--no-breakpoints", "since --no-breakpoints"),
        (&checks_itself, "", "", "since it behaves differently"),
    ] {
        let project = built(source, flags);
        let ran = project.cgfuzz(&format!(
            "run --target program --iterations 3000 --stop-on-first {SEARCH} {options}"
        ));
        let ran = ran.expect(1).says("fuzzed blind").says(reason);
        assert_eq!(ran.json()["coverage"]["kind"], "none");
        assert_eq!(ran.findings().len(), 1);
    }
}

#[test]
fn a_failure_that_only_a_breakpoint_causes_is_no_finding() {
    let blocks_traps = format!(
        "unsigned long all = -1; if {HAS_WORD} {{ syscall(SYS_rt_sigprocmask, SIG_BLOCK, &all, NULL, 8); \
         if (size > 1) puts(\"on\"); }}"
    );
    let project = built(&tool("", &blocks_traps), "");
    let ran = project.cgfuzz(&format!(
        "run --target program --seed abcdefgh --iterations 1500 {SEARCH}"
    ));
    let ran = ran.expect(0).says("fail only with breakpoints");
    assert_eq!(ran.json()["crashes"], 0);
    assert!(ran.findings().is_empty());
}

#[test]
fn a_write_to_the_programs_own_code_still_crashes() {
    let project = built(
        &tool(
            "",
            "if (data[0] & 1) sink++; *(volatile char *)(data[1] == 0xee ? (char *)main : (char *)data) = 0;",
        ),
        "",
    );
    let ran = project.cgfuzz(&format!(
        "run --target program --seed ab --iterations 20000 --stop-on-first {SEARCH}"
    ));
    assert_eq!(ran.expect(1).says(WITH_BREAKPOINTS).findings().len(), 1);
}

#[test]
fn a_program_behind_a_script_or_with_an_early_thread_is_searched() {
    let body = format!("if {HAS_WORD} *nowhere = 1;");
    for script in [
        "exec $HERE/program",
        "cat >copy; $HERE/program <copy; rm copy",
    ] {
        let project = built(&tool("", &body), "");
        project.write("run", format!("#!/bin/sh\nHERE=$(dirname $0)\n{script}\n"));
        shell(&project, "chmod +x run");
        finds_the_word(&project, "--target run").says("a script that starts");
    }
    let early = "static void *idle(void *none) { pause(); return none; }\n\
                 __attribute__((constructor)) static void start(void) { pthread_t one; pthread_create(&one, 0, idle, 0); }";
    let project = built(&tool(early, &body), "-pthread");
    finds_the_word(&project, "--target program").says("started anew");
}

#[test]
fn a_thread_that_meets_breakpoints_while_they_are_planted_does_not_crash() {
    let tests = "if (sink == 5) sink = 6;\n".repeat(500);
    let early = format!(
        "static void *spin(void *none) {{ for (;;) {{ {tests} }} return none; }}\n\
         __attribute__((constructor)) static void start(void) {{ pthread_t one; pthread_create(&one, 0, spin, 0); }}"
    );
    let project = built(&tool(&early, "if (size > 1) puts(\"on\");"), "-pthread");
    let ran = project.cgfuzz(&format!("run --target program --iterations 100 {SEARCH}"));
    assert_eq!(ran.expect(0).says(WITH_BREAKPOINTS).json()["crashes"], 0);
}

fn finds_an_overflow_under_asan(compiler: &str) {
    let body = format!(
        "volatile char *volatile block = malloc(4); if {HAS_WORD} block[4] = 1; free((void *)block);"
    );
    let project = Project::new();
    project.write("program.c", tool("", &body));
    shell(
        &project,
        &format!("{compiler} -O2 -s -fsanitize=address program.c -o program"),
    );
    let ran = finds_the_word(&project, "--target program");
    assert_eq!(ran.each("class"), ["heap-buffer-overflow"]);
}

#[test]
fn a_sanitized_binary_without_coverage_is_searched() {
    finds_an_overflow_under_asan("gcc");
}

#[test]
#[ignore = "needs clang-19"]
fn a_sanitizer_that_is_linked_in_gets_no_breakpoints() {
    finds_an_overflow_under_asan("clang-19");
}

#[test]
fn an_ordinary_rust_program_is_searched() {
    let project = Project::new();
    project.write(
        "program.rs",
        "use std::io::Read;\nfn main() { let mut word = [0; 4]; let _ = std::io::stdin().read(&mut word);\n\
         assert!(u32::from_le_bytes(word) != 2 * std::hint::black_box(0x1b3a_5c7d)); }",
    );
    shell(&project, "rustc -O -Cstrip=symbols program.rs");
    let ran = finds_the_word(&project, "--target program");
    assert_eq!(ran.each("class"), ["panic"]);
}

#[test]
fn a_binary_that_ignores_its_input_is_inert() {
    let project = built("int main(void) { return 0; }", "");
    let ran = project.cgfuzz(&format!(
        "run --target program --input stdin --iterations 200 {SEARCH}"
    ));
    assert!(ran.expect(2).json()["problem"].is_string());
}
