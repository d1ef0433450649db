//! The defaults find what libFuzzer's defaults find, and the program's own sanitizer options hold.

mod common;

use common::{Project, Ran, harness};

const ONLY_SEEDS: &str = "--iterations 0 --timeout 60 --reproduction-attempts 1 --json";
const SEARCH: &str =
    "--iterations 20000000 --stop-on-first --timeout 60 --reproduction-attempts 1 --json";

/// Each of these is harmless when its argument is 0, and takes the same edges either way.
const BUGS: &str = r"#include <stdio.h>
#include <stdlib.h>
#define APART __attribute__((noinline, unused)) static
static char *volatile kept, *volatile slots[2];
static char spare[8];
APART void lose(int is_bad) {
  slots[0] = malloc(40);
  free(slots[is_bad]);
  slots[0] = NULL;
}
APART void use_late(int is_bad) {
  char *volatile places[] = {spare, malloc(80)};
  static char *next[600];
  free(places[1]);
  for (int i = 0; i < 200; i++) free(kept = malloc(8 + is_bad * 100000));
  for (int i = 0; i < 600; i++) next[i] = malloc(80);
  places[is_bad][0] = 1;
  for (int i = 0; i < 600; i++) free(next[i]);
}
APART void remember(int is_bad) {
  char name[3000];
  char *volatile places[] = {spare, name};
  kept = places[is_bad];
}
APART void descend(int depth) {
  char path[3000];
  char *volatile mine = path;
  if (depth) descend(depth - 1);
  else kept[0] = 2;
  mine[0] = 1;
}
APART void use_returned(int is_bad) {
  remember(is_bad);
  descend(20);
}
/* Reachable, so no leak, but every input now leaves a block alive. */
APART void intern(void) {
  static void **volatile words;
  void **word = malloc(8);
  *word = words;
  words = word;
}
";
const KINDS: [(&str, &str); 3] = [
    ("lose", "memory-leak"),
    ("use_late", "heap-use-after-free"),
    ("use_returned", "stack-use-after-return"),
];
/// Whether the input starts with an X, without a branch.
const IS_X: &str = "((unsigned)(data[0] ^ 'X') - 1) >> 31";

fn bug_harness(bug: &str) -> String {
    format!(
        "{BUGS}{}",
        harness(&format!("intern();\nif (size) {bug}({IS_X});"))
    )
}

fn bug_main(bug: &str) -> String {
    format!("{BUGS}int main(void) {{ unsigned char data[] = {{getchar()}}; {bug}({IS_X}); }}\n")
}

/// Forty harmless inputs, and a longer one that is not.
fn write_crowd(project: &Project, folder: &str) {
    (10..50).for_each(|number| project.write(&format!("{folder}/{number}"), format!("a{number}")));
    project.write(&format!("{folder}/bad"), "X and more");
}

#[track_caller]
fn assert_finds(project: &Project, line: &str, class: &str) {
    let finding = project.cgfuzz(line).only_finding();
    assert_eq!(
        (&finding["class"], &finding["reproducibility"]),
        (&class.into(), &"always".into()),
        "{line}"
    );
    assert_eq!(
        project.read(finding["input"].as_str().unwrap())[0],
        b'X',
        "{line}"
    );
}

fn every_command_runs_given_inputs_strictly(project: &Project) {
    write_crowd(project, "inputs");
    for (bug, class) in KINDS {
        project.build(bug, &bug_harness(bug), "--sanitize address");
        project.build("fast", &bug_harness(bug), "--sanitize none");
        project.build("main", &bug_main(bug), "--sanitize address");
        write_crowd(project, &format!("corpus-{bug}"));
        let lines = [
            format!("run --target {bug} --seeds inputs {ONLY_SEEDS}"),
            format!("run --target {bug} --corpus corpus-{bug} --workers 2 {ONLY_SEEDS}"),
            format!("run --target fast --check {bug} --seeds inputs {ONLY_SEEDS}"),
            format!("run --target main --seeds inputs {ONLY_SEEDS}"),
            format!("triage --target {bug} --import inputs/bad --timeout 60 --json"),
            format!("cmin --target {bug} --corpus inputs --output small-{bug} --timeout 60 --json"),
        ];
        for (number, line) in lines.iter().enumerate() {
            let option = if line.starts_with("triage") {
                ""
            } else {
                "--crashes"
            };
            assert_finds(
                project,
                &format!("{line} {option} crashes-{bug}-{number}"),
                class,
            );
        }
    }
}

#[test]
fn given_inputs_run_under_the_sanitizers_own_settings() {
    every_command_runs_given_inputs_strictly(&Project::new());
}

#[test]
fn a_mutant_without_new_coverage_shows_its_bug() {
    for (bug, class) in KINDS {
        let project = Project::new();
        project.build("t", &bug_harness(bug), "--sanitize address");
        assert_finds(
            &project,
            &format!("run --target t --seed abc {SEARCH}"),
            class,
        );
    }
}

#[test]
fn a_block_from_start_up_can_be_lost_too() {
    let project = Project::new();
    let setup = format!("{BUGS}int LLVMFuzzerInitialize() {{ kept = malloc(8); return 0; }}\n");
    for (name, body) in [
        ("dropped", "kept = NULL;"),
        ("even", "free(kept); kept = NULL; lose(1);"),
    ] {
        let source = format!(
            "{setup}{}",
            harness(&format!("if (size && data[0] == 'X') {{ {body} }}"))
        );
        project.build(name, &source, "--sanitize address");
        let line =
            format!("run --target {name} --seed a --seed X --crashes crashes-{name} {ONLY_SEEDS}");
        assert_finds(&project, &line, "memory-leak");
    }
}

#[test]
fn a_leak_at_start_up_is_a_finding_and_hides_no_other() {
    let setup = "__attribute__((constructor)) static void set_up(void) { kept = malloc(8); kept = NULL; }\n";
    for source in [bug_harness("lose"), bug_main("lose")] {
        let project = Project::new();
        project.build("t", &format!("{source}{setup}"), "--sanitize address");
        let ran = project.cgfuzz(&format!("run --target t --seed a --seed X {ONLY_SEEDS}"));
        assert_eq!(ran.each("function"), ["lose", "set_up"]);
        assert_eq!(
            project.cgfuzz("triage --json").each("status"),
            ["known", "known"]
        );
    }
}

#[test]
fn a_bug_after_a_long_history_is_found() {
    let project = Project::new();
    let body = "static char *table;\nstatic size_t total;\nif (!table) table = malloc(1);\n\
        total += size;\ntable[total > 60 << 20] = 1;";
    project.build("t", &harness(body), "--sanitize address");
    project.write("seed", "a".repeat(30_000));
    let ran = project.cgfuzz(&format!(
        "run --target t --seeds seed --triage-time 0 {SEARCH}"
    ));
    assert_eq!(ran.each("class"), ["heap-buffer-overflow"]);
}

#[test]
fn a_harness_that_writes_to_its_input_is_reported() {
    let project = Project::new();
    project.build(
        "t",
        &harness("if (size && data[0] == 'X') *(volatile uint8_t *)data = 0;"),
        "",
    );
    assert_finds(
        &project,
        &format!("run --target t --seed a --seed X {ONLY_SEEDS}"),
        "overwrites-const-input",
    );
}

fn own_options_hold(project: &Project) {
    let options = "const char *__asan_default_options(void) { return \"detect_stack_use_after_return=0\"; }\n";
    project.build(
        "t",
        &format!(
            "{}{options}",
            bug_harness("use_returned").replace("kept[0] = 2", "(void)*(volatile char *)kept")
        ),
        "--sanitize address",
    );
    let line = format!("run --target t --seed a --seed X {ONLY_SEEDS}");
    let classes = |ran: Ran| {
        ran.each("class")
            .contains(&"stack-use-after-return".to_owned())
    };
    assert!(!classes(project.cgfuzz(&line)));
    assert!(classes(Ran::of(
        project
            .command(&line)
            .env("ASAN_OPTIONS", "detect_stack_use_after_return=1")
    )));
}

#[test]
fn the_programs_options_win_over_ours_and_the_users_over_those() {
    own_options_hold(&Project::new());
}

fn suppressions_hold(project: &Project) {
    let other = "static inline __attribute__((always_inline)) void inlined(void) { kept = malloc(9); kept = NULL; }\n";
    let body = "if (size && data[0] == 'X') lose(1);\nif (size && data[0] == 'Y') inlined();";
    let source = format!("{BUGS}{other}{}", harness(body));
    let built_in = "const char *__lsan_default_suppressions(void) { return \"leak:^lose$\"; }\n";
    project.build("plain", &source, "--sanitize address");
    project.build(
        "built-in",
        &format!("{source}{built_in}"),
        "--sanitize address",
    );
    project.write("leaks.supp", "leak:^lose$\n");
    let run = |target: &str, crashes: &str| {
        project.command(&format!(
            "run --target {target} --seed X --seed Y --crashes {crashes} {ONLY_SEEDS}"
        ))
    };
    let all = Ran::of(&mut run("plain", "all"));
    assert_eq!(all.each("function"), ["inlined", "lose"]);
    assert_eq!(
        Ran::of(&mut run("built-in", "a")).each("function"),
        ["inlined"]
    );
    let by_file =
        Ran::of(run("plain", "b").env("LSAN_OPTIONS", "suppressions=leaks.supp")).only_finding();
    let unsuppressed = all
        .findings()
        .into_iter()
        .find(|finding| finding["function"] == "inlined")
        .unwrap();
    assert_eq!(by_file["id"], unsuppressed["id"]);
    Ran::of(run("plain", "c").env("LSAN_OPTIONS", "suppressions=missing.supp"))
        .expect(2)
        .says("missing.supp");
}

#[test]
fn suppressions_work_by_name_and_change_no_other_id() {
    suppressions_hold(&Project::new());
}

#[test]
#[ignore = "needs clang"]
fn the_same_holds_with_clang() {
    own_options_hold(&Project::with_compiler("clang-19"));
    suppressions_hold(&Project::with_compiler("clang-19"));
    every_command_runs_given_inputs_strictly(&Project::with_compiler("clang-19"));
}

#[test]
#[ignore = "needs AFL++"]
fn an_afl_binary_is_checked_for_leaks() {
    let persistent = bug_main("lose").replace(
        "{ unsigned char data[] = {getchar()};",
        "{ unsigned char data[1]; while (__AFL_LOOP(1000)) if (read(0, data, 1) == 1)",
    );
    for source in [
        bug_main("lose"),
        format!("#include <unistd.h>\n{persistent}"),
    ] {
        let project = Project::new();
        project.write("t.c", source);
        // gcc's sanitizer library is there whichever clang AFL++ was built for.
        Ran::of(
            project
                .program("afl-clang-fast")
                .args("-g t.c -o t -Wl,-u,__asan_init -lasan".split(' ')),
        )
        .expect(0);
        assert_finds(
            &project,
            &format!("run --target t --seed a --seed X {ONLY_SEEDS}"),
            "memory-leak",
        );
    }
}

#[test]
fn a_leak_check_that_may_not_use_ptrace_is_told_of() {
    let project = Project::new();
    let forbid = "#include <linux/filter.h>\n#include <linux/seccomp.h>\n#include <sys/prctl.h>\n#include <sys/syscall.h>\n\
        __attribute__((constructor)) static void forbid_ptrace(void) {\n\
        struct sock_filter rules[] = {BPF_STMT(BPF_LD | BPF_W | BPF_ABS, 0), BPF_JUMP(BPF_JMP | BPF_JEQ, SYS_ptrace, 0, 1),\n\
        BPF_STMT(BPF_RET, SECCOMP_RET_ERRNO | 1), BPF_STMT(BPF_RET, SECCOMP_RET_ALLOW)};\n\
        prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0);\n\
        prctl(PR_SET_SECCOMP, SECCOMP_MODE_FILTER, &(struct sock_fprog){4, rules});\n}\n";
    project.build(
        "t",
        &format!("{forbid}{}", bug_harness("lose")),
        "--sanitize address",
    );
    let line = format!("run --target t --seed X {ONLY_SEEDS}");
    assert!(
        project
            .cgfuzz(&line)
            .expect(2)
            .says("leaks cannot be checked")
            .findings()
            .is_empty()
    );
    Ran::of(project.command(&line).env("ASAN_OPTIONS", "detect_leaks=0")).expect(0);
}
