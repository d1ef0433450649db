//! What a program does alone, it does under cgfuzz: with its threads, libraries, signal handlers, descriptors and heap.

mod common;

use common::{Project, Ran};

const HEADERS: &str = "#define _GNU_SOURCE\n#include <dlfcn.h>\n#include <fcntl.h>\n#include <libgen.h>\n#include <malloc.h>\n\
    #include <pthread.h>\n#include <semaphore.h>\n#include <setjmp.h>\n#include <signal.h>\n#include <stdint.h>\n\
    #include <stdio.h>\n#include <stdlib.h>\n#include <string.h>\n#include <sys/mman.h>\n#include <sys/wait.h>\n\
    #include <unistd.h>\n#define BUG __attribute__((noinline)) void\n";
/// Either way in calls `take` with the input's first byte, and a harness calls `start` first.
const HARNESS: &str = "int LLVMFuzzerInitialize(int *argc, char ***argv) { start(); return 0; }\n\
    int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) { if (size) take(*data); return 0; }\n";
const MAIN: &str =
    "int main(void) { start(); int c = getchar(); if (c >= 0) take(c); return 0; }\n";

/// Runs each letter of `seeds` as an input.
fn run(project: &Project, target: &str, seeds: &str) -> Ran {
    let seeds: Vec<_> = seeds.chars().map(|seed| format!("--seed {seed}")).collect();
    let _ = std::fs::remove_dir_all(project.path("crashes"));
    let _ = std::fs::remove_dir_all(project.path("corpus"));
    project.cgfuzz(&format!(
        "run --target {target} {} --iterations 0 --timeout 5 --fail-on never --allow-inert --json",
        seeds.join(" ")
    ))
}

/// Each finding as `class in function`, sorted. All must replay.
#[track_caller]
fn reliable_bugs(ran: Ran) -> Vec<String> {
    let ran = ran.expect(0);
    assert!(
        ran.each("reproducibility")
            .iter()
            .all(|how| how == "always"),
        "{}",
        ran.stdout
    );
    ran.bugs()
}

/// Checks the findings of `code`, both as a harness and with a `main`.
#[track_caller]
fn assert_both_find(project: &Project, code: &str, options: &str, seeds: &str, expected: &[&str]) {
    for (entry, delivery) in [(HARNESS, ""), (MAIN, "--input stdin")] {
        project.write("t.c", format!("{HEADERS}{code}\n{entry}"));
        assert_eq!(
            reliable_bugs(run(project, &format!("t.c {options} {delivery}"), seeds)),
            expected,
            "{entry}"
        );
    }
    project.assert_nothing_is_left();
}

/// A thread serves every input. `BEGIN` marks the function that starts it.
const POOL: &str = "static sem_t asked, done; static int job;
    BUG work(void) { if (job == 'R') abort(); }
    static void *serve(void *unused) { for (;;) { sem_wait(&asked); work(); sem_post(&done); } }
    BEGIN(void) { pthread_t thread; sem_init(&asked, 0, 0); sem_init(&done, 0, 0); pthread_create(&thread, 0, serve, 0); }
    static void take(int c) { job = c; sem_post(&asked); sem_wait(&done); }";

fn threads_work(project: &Project) {
    let in_constructor = POOL.replace(
        "BEGIN",
        "static void start(void) {} __attribute__((constructor)) static void begin",
    );
    assert_both_find(project, &in_constructor, "", "aRb", &["abort in work"]);
    project.write(
        "t.c",
        [
            HEADERS,
            &POOL.replace("BEGIN", "static void start"),
            HARNESS,
        ]
        .concat(),
    );
    let found = project.cgfuzz("run --target t.c --seed a --time 120 --timeout 5 --stop-on-first --json --crashes searched");
    assert_eq!(found.expect(1).each("function"), ["work"]);
}

#[test]
fn threads_that_start_before_the_first_input_serve_it() {
    threads_work(&Project::new());
}

#[test]
fn a_pool_of_openmp_survives_start_up() {
    let project = Project::new();
    let code = "static int table[256];
        static void start(void) { _Pragma(\"omp parallel for num_threads(2)\") for (int i = 0; i < 256; i++) table[i] = i; }
        BUG take(int c) { start(); if (table[c] == 'R') abort(); }";
    assert_both_find(
        &project,
        code,
        "--cflags=-fopenmp",
        "aR",
        &["abort in take"],
    );
}

#[test]
fn a_helper_process_from_start_up_is_the_child_of_the_process_that_runs_inputs() {
    let code = "static pid_t helper; static void start(void) { if (!(helper = fork())) { pause(); _exit(0); } }
        static void take(int c) { if (waitpid(helper, 0, WNOHANG) != 0) abort(); }";
    assert_both_find(&Project::new(), code, "", "ab", &[]);
}

#[test]
fn a_start_up_that_fails_only_the_second_time_is_an_error_and_no_finding() {
    let project = Project::new();
    let once = format!(
        "static void start(void) {{ if (access(\"{}\", F_OK) == 0) abort(); begin(); }}",
        project.path("ran").display()
    );
    let mark = format!(
        "static void *mark(void) {{ return fopen(\"{}\", \"w\"); }}\n",
        project.path("ran").display()
    );
    let pool = POOL.replace("BEGIN", "static void begin").replace(
        "if (job == 'R') abort();",
        "if (job == 'R') mark(), abort();",
    );
    project.write("t.c", [HEADERS, &mark, &pool, &once, HARNESS].concat());
    let ran = project
        .cgfuzz("run --target t.c --seed R --seed ab --iterations 0 --timeout 5")
        .expect(2);
    assert!(!ran.stdout.contains("in start"), "{}", ran.stdout);
}

fn unloading_works(project: &Project) {
    let plugin = "static int calls; BUG decode(int c) { if (++calls > 1) abort(); if (c == 'R') { volatile char *volatile p = malloc(2); p[2] = 1; } }";
    project.write("p.c", format!("{HEADERS}{plugin}"));
    project.cgfuzz("cc -w -shared -fPIC p.c -o p.so").expect(0);
    let code = format!(
        "static void take(int c) {{ for (int i = 0; i < 2; i++) {{
            void *library = dlopen(\"{}\", RTLD_NOW); ((void (*)(int))dlsym(library, \"decode\"))(c); dlclose(library); }} }}
        static void start(void) {{ take('a'); }}",
        project.path("p.so").display()
    );
    assert_both_find(
        project,
        &code,
        "",
        "aRb",
        &["heap-buffer-overflow in decode"],
    );
}

#[test]
fn a_library_that_is_unloaded_starts_afresh_and_its_bug_is_found() {
    unloading_works(&Project::new());
}

#[test]
fn libraries_that_inputs_load_have_their_own_edges_in_every_child() {
    let project = Project::new();
    project.write("p.c", "int decode(int c) { return c; }");
    for name in ["a", "b"] {
        project
            .cgfuzz(&format!("cc -shared -fPIC p.c -o {name}.so"))
            .expect(0);
    }
    let code = format!(
        "static void start(void) {{}} static void take(int c) {{ char path[4096]; sprintf(path, \"{}/%c.so\", c);
            void *library = dlopen(path, RTLD_NOW); if (library) {{ ((int (*)(int))dlsym(library, \"decode\"))(c); dlclose(library); }} }}",
        project.path("").display()
    );
    project.write("t.c", [HEADERS, &code, MAIN].concat());
    let covered =
        |seeds| run(&project, "t.c --input stdin", seeds).json()["coverage"]["covered"].as_u64();
    assert!(covered("ab") > covered("a"));
}

/// Each input picks a way in which a handler ends the process.
const GIVING_UP: &str = "static int way; static sigjmp_buf recovery;
    static void sorry(int number) {
        if (way == 'A' || way == 'G') _exit(1);
        if (way == 'B') exit(0);
        if (way == 'C') abort();
        if (way == 'D') { signal(number, SIG_DFL); raise(number); }
        if (way == 'E') siglongjmp(recovery, 1);
    }
    static void start(void) { signal(SIGSEGV, sorry); signal(SIGABRT, sorry); }
    #define WILD(name) BUG name(void) { *(volatile int *)0x10000 = 1; }
    WILD(exits_at_once) WILD(exits) WILD(aborts) WILD(raises) WILD(jumps) WILD(returns)
    BUG fails(void) { abort(); }
    static void take(int c) {
        way = c;
        if (sigsetjmp(recovery, 1)) return;
        if (c == 'A') exits_at_once(); if (c == 'B') exits(); if (c == 'C') aborts();
        if (c == 'D') raises(); if (c == 'E') jumps(); if (c == 'F') returns(); if (c == 'G') fails();
    }";
const GIVEN_UP: [&str; 7] = [
    "abort in fails",
    "segv in aborts",
    "segv in exits",
    "segv in exits_at_once",
    "segv in jumps",
    "segv in raises",
    "segv in returns",
];

#[test]
fn a_crash_is_found_whatever_the_programs_handler_does_with_it() {
    assert_both_find(&Project::new(), GIVING_UP, "", "aABCDEFG", &GIVEN_UP);
}

/// A sent signal has the sender's process id where a fault has its address. Here that id is 7, as in a container.
const SENDING: &str = "#include <sys/syscall.h>
    static int *volatile nothing; static int way;
    BUG sends(void) {
        siginfo_t info = {.si_signo = SIGSEGV, .si_code = SI_QUEUE}; info.si_pid = 7;
        syscall(SYS_rt_tgsigqueueinfo, getpid(), gettid(), SIGSEGV, &info); way = 0;
    }
    static void again(int number) { signal(number, SIG_DFL); if (way == 'N') raise(number); else sends(); if (way == 'X') _exit(1); }
    BUG null(void) { exit(*nothing); } BUG wild(void) { *(volatile int *)0x10000 = 1; } BUG leaves(void) { *(volatile int *)0x20000 = 1; }
    static void start(void) {}
    static void take(int c) {
        way = c;
        if (c == 'S') sends();
        if (c != 'a') signal(SIGSEGV, again);
        if (c == 'N') null(); if (c == 'W') wild(); if (c == 'X') leaves();
    }";

#[test]
fn a_sent_signal_is_no_null_dereference_and_does_not_replace_a_fault() {
    let project = Project::new();
    project.write("t.c", [HEADERS, SENDING, MAIN].concat());
    for sanitizers in ["address", "none"] {
        let target = format!("t.c --input stdin --sanitize {sanitizers}");
        let ran = run(&project, &target, "aNSWX");
        let messages = ran.each("message").join("\n");
        for address in ["0x0", "0x10000", "0x20000"] {
            assert!(
                messages.contains(&format!("address {address}")),
                "{messages}"
            );
        }
        let expected = [
            "null-dereference in null",
            "segv in leaves",
            "segv in sends",
            "segv in wild",
        ];
        assert_eq!(reliable_bugs(ran), expected, "{sanitizers}");
    }
}

const BLOCKING: &str = "static int *volatile nothing;\nvoid start(void) {}\n\
    BUG reads(void) { exit(*nothing); }\nBUG writes(void) { *nothing = 1; }\n\
    void take(int c) { sigset_t all; sigfillset(&all);\n\
    if (c == 'R') sigprocmask(SIG_BLOCK, &all, 0), reads();\n\
    if (c == 'W') pthread_sigmask(SIG_SETMASK, &all, 0), writes(); }";
const BLOCKED: [&str; 2] = ["null-dereference in reads", "null-dereference in writes"];

#[test]
fn crashes_stay_apart_in_a_program_that_blocks_every_signal() {
    let project = Project::new();
    assert_both_find(&project, BLOCKING, "--sanitize address", "aRW", &BLOCKED);
    project.gcc("-g -w t.c -o t");
    assert_eq!(
        reliable_bugs(run(&project, "./t --input stdin", "aRW")),
        BLOCKED
    );
}

#[test]
fn a_plain_binarys_handler_hides_no_crash_either() {
    let project = Project::new();
    project.write("t.c", [HEADERS, GIVING_UP, MAIN].concat());
    project.gcc("-g -w t.c -o t");
    assert_eq!(
        reliable_bugs(run(&project, "./t --input stdin", "aABCDEFG")),
        GIVEN_UP
    );
}

/// A write barrier, a probe of memory and a probe of the processor, and then a real crash.
const RECOVERING: &str = "static char *page; static sigjmp_buf probe; static struct sigaction earlier;
    static void on_fault(int number, siginfo_t *info, void *context) {
        if (info->si_addr == page) mprotect(page, 4096, PROT_READ | PROT_WRITE); else siglongjmp(probe, 1);
    }
    static void start(void) { page = mmap(0, 4096, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0); }
    BUG take(int c) {
        struct sigaction action = {.sa_sigaction = on_fault, .sa_flags = SA_SIGINFO};
        sigaction(SIGSEGV, &action, &earlier); sigaction(SIGILL, &action, 0);
        for (int i = 0; i < 40; i++) { mprotect(page, 4096, PROT_NONE); *(volatile char *)page = 1; }
        if (!sigsetjmp(probe, 1)) c += *(volatile char *)0x10000;
        if (!sigsetjmp(probe, 1)) __builtin_trap();
        sigaction(SIGSEGV, &earlier, 0);
        if (signal(SIGTERM, SIG_DFL) != SIG_DFL) abort();
        if (c == 'R') *(volatile int *)0x20000 = 1;
    }";

#[test]
fn a_fault_that_the_program_recovers_from_is_no_finding() {
    let project = Project::new();
    assert_both_find(&project, RECOVERING, "", "ab", &[]);
    assert_both_find(&project, RECOVERING, "", "aR", &["segv in take"]);
}

const FORKING: &str = "static void start(void) {}
    BUG overflows(void) { volatile char *volatile p = malloc(1); p[2] = 1; }
    BUG wraps(int c) { volatile int most = 2147483647; most += c; }
    static void take(int c) {
        const pid_t child = fork();
        if (!child) { if (c == 'R') overflows(); if (c == 'U') wraps(c); if (c == 'T') raise(SIGTERM); _exit(3); }
        waitpid(child, 0, 0);
    }";
const FORKED: [&str; 2] = [
    "heap-buffer-overflow in overflows",
    "signed-integer-overflow in wraps",
];

#[test]
fn a_report_in_a_forked_child_is_a_finding() {
    assert_both_find(&Project::new(), FORKING, "", "aRUTb", &FORKED);
}

const CLOSING: &str = "static void start(void) {}
    BUG overflows(void) { volatile char *volatile p = malloc(1); p[2] = 1; }
    BUG reuses(void) { volatile char *volatile p = malloc(1); free((void *)p); *p = 1; }
    static void take(int c) {
        if (c == 'R') { for (int fd = 2; fd < 1024; fd++) close(fd); overflows(); }
        closefrom(3);
        if (c == 'S') reuses();
    }";
const CLOSED: [&str; 2] = [
    "heap-buffer-overflow in overflows",
    "heap-use-after-free in reuses",
];

#[test]
fn a_program_may_close_all_of_its_descriptors() {
    assert_both_find(&Project::new(), CLOSING, "", "aRbS", &CLOSED);
}

#[test]
#[ignore = "needs clang"]
fn all_of_that_holds_under_a_sanitizer_that_is_linked_statically() {
    let project = Project::with_compiler("clang-19");
    threads_work(&project);
    unloading_works(&project);
    assert_both_find(&project, GIVING_UP, "", "aABCDEFG", &GIVEN_UP);
    assert_both_find(&project, BLOCKING, "--sanitize address", "aRW", &BLOCKED);
    assert_both_find(&project, RECOVERING, "", "aR", &["segv in take"]);
    assert_both_find(&project, FORKING, "", "aRUTb", &FORKED);
    assert_both_find(&project, CLOSING, "", "aRbS", &CLOSED);
}

#[test]
fn the_heap_is_untouched_when_main_starts() {
    let project = Project::new();
    let code = "int main(void) { struct mallinfo2 heap = mallinfo2(); if (heap.arena || heap.hblks) abort(); return 0; }";
    project.build("linked", &[HEADERS, code].concat(), "--sanitize none");
    project.gcc("linked.c -o plain");
    for target in [
        "./linked --input arg",
        "./plain --input stdin",
        "./plain --input file",
    ] {
        assert_eq!(
            reliable_bugs(run(&project, target, "a")),
            [""; 0],
            "{target}"
        );
        project.write("input", "a");
        let replayed = project.cgfuzz(&format!("replay input --target {target}"));
        assert!(!replayed.stdout.contains("abort"), "{}", replayed.stdout);
    }
}

#[test]
fn data_beside_the_source_is_found_from_the_programs_path() {
    let project = Project::new();
    project.write("src/near.dat", "R");
    project.write("data/far.dat", "S");
    let code = "static int read_beside(char *program, const char *name) {
            char path[8192]; sprintf(path, \"%s/%s\", dirname(program), name); return fgetc(fopen(path, \"r\")); }
        int main(int argc, char **argv) {
            char own[4096] = {0}; readlink(\"/proc/self/exe\", own, sizeof own - 1);
            if (read_beside(argv[0], \"near.dat\") == 'R' && read_beside(own, \"../data/far.dat\") == 'S' && getchar() == 'R') abort();
            return 0; }";
    project.write("src/t.c", [HEADERS, code].concat());
    assert_eq!(
        reliable_bugs(run(&project, "src/t.c --input stdin", "aR")),
        ["abort in main"]
    );
}

#[test]
#[ignore = "needs clang-19"]
fn coverage_names_a_source_where_it_lies_and_not_by_its_link_in_the_cache() {
    let project = Project::with_compiler("clang-19");
    project.write("t.c", common::harness("sink = size;"));
    project
        .cgfuzz("cov --target t.c --seed a --lcov t.info")
        .expect(0);
    let expected = format!(
        "SF:{}\n",
        project.path("t.c").canonicalize().unwrap().display()
    );
    assert!(
        project.text("t.info").contains(&expected),
        "{}",
        project.text("t.info")
    );
}
