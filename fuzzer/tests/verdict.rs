//! Only evidence closes a finding, and nothing that a job saw is lost on the way to its status.

mod common;

use std::fs;
use std::process::Stdio;

use common::{Project, Ran, harness, wait_until};
use rustix::process::{Pid, Signal, kill_process};
use serde_json::Value;

const NIGHT: &str = "ci --time 10m --workers 1 --json";
const QUICK: &str = "[defaults]\niterations = 300\nrng-seed = 1\ntimeout = 60\n";
const RUN: &str = "run --iterations 0 --timeout 60 --json";
const CRASH: &str = "if (size && data[0] == 'X') abort();";
const FIXED: &str = "if (size && data[0] == 'X') sink = 1;";

/// The class and the status of each finding, sorted.
#[track_caller]
fn statuses(ran: &Ran) -> Vec<String> {
    let describe = |finding: &Value| {
        format!(
            "{} {}",
            finding["class"].as_str().unwrap(),
            finding["status"].as_str().unwrap()
        )
    };
    let mut all: Vec<_> = ran.findings().iter().map(describe).collect();
    all.sort();
    all
}

#[test]
fn a_finding_of_a_checking_build_is_gated_reported_and_suppressed_like_any_other() {
    let project = Project::new();
    project.write(
        "p.c",
        harness(
            "char *volatile block = malloc(4); if (size && data[0] == 'R') sink = block[4]; free(block);",
        ),
    );
    project.write("ok.c", harness(FIXED));
    let config = format!(
        "{QUICK}[targets.ok]\ntarget = \"ok.c\"\n[targets.p]\ntarget = \"p.c\"\ncheck = \"address\"\nseed = \"R\"\n"
    );
    project.write("cgfuzz.toml", &config);
    assert_eq!(
        statuses(&project.cgfuzz(NIGHT).expect(1)),
        ["heap-buffer-overflow new"]
    );
    project.cgfuzz(&format!("{NIGHT} --only p")).expect(0);
    project
        .cgfuzz(&format!("{NIGHT} --only p --fail-on any"))
        .expect(1);
    assert!(
        project
            .text("cgfuzz-reports/findings.sarif")
            .contains("heap-buffer-overflow")
    );
    project.write(
        "cgfuzz.toml",
        config + "suppress = [{ pattern = \"class=heap*\", reason = \"later\" }]\n",
    );
    project
        .cgfuzz(&format!("{NIGHT} --only p --fail-on any"))
        .expect(0);
}

#[test]
fn a_bug_that_needs_a_variable_stays_open_without_it() {
    let project = Project::new();
    let c = |version: u8| {
        harness(&format!(
            "sink = {version}; if (getenv(\"APP_MODE\") && *getenv(\"APP_MODE\") == 's') {{ {CRASH} }} {FIXED}"
        ))
    };
    let python = |version: u8| {
        format!(
            "import os\ndef TestOneInput(data):  # {version}\n    if data[:1] == b'X' and os.environ.get('APP_MODE') == 'strict':\n        raise KeyError\n"
        )
    };
    let sources: [(&str, &dyn Fn(u8) -> String); 2] = [("h.c", &c), ("h.py", &python)];
    for (name, source) in sources {
        let with_mode =
            |line: String, mode: &str| Ran::of(project.command(&line).env("APP_MODE", mode));
        project.write(name, source(1));
        with_mode(
            format!("{RUN} --target {name} --seed X --crashes in-{name}"),
            "strict",
        )
        .expect(1);
        project.write(name, source(2));
        let triage = format!("triage in-{name} --json");
        assert_eq!(
            project
                .cgfuzz(&triage)
                .expect(2)
                .says("APP_MODE")
                .each("status"),
            ["known"]
        );
        assert_eq!(
            with_mode(triage.clone(), "lax")
                .expect(2)
                .says("another value")
                .each("status"),
            ["known"]
        );
        let id = &project
            .cgfuzz(&format!("report in-{name} --json"))
            .each("id")[0];
        project
            .cgfuzz(&format!("replay {id} --crashes in-{name}"))
            .expect(2)
            .says("APP_MODE");
        project.write(
            name,
            source(2)
                .replace("abort()", "sink = 3")
                .replace("raise KeyError", "return"),
        );
        assert_eq!(
            with_mode(triage, "strict").expect(0).each("status"),
            ["fixed"]
        );
    }
}

#[test]
fn the_build_that_failed_cannot_show_its_own_fix() {
    let project = Project::new();
    project.write("switch", "");
    let body = format!(
        "if (!access(\"{}\", F_OK)) {{ {CRASH} }} {FIXED}",
        project.path("switch").display()
    );
    project.build("t", &harness(&body), "--sanitize none");
    project
        .cgfuzz(&format!("{RUN} --target t --seed X"))
        .expect(1);
    fs::remove_file(project.path("switch")).unwrap();
    assert_eq!(
        project
            .cgfuzz("triage --json")
            .expect(2)
            .says("the very build")
            .each("status"),
        ["known"]
    );
    let ran = project
        .cgfuzz(&format!("{RUN} --target t --fail-on new"))
        .expect(0);
    assert_eq!(
        (
            ran.json()["fixed"].as_array().unwrap().len(),
            ran.json()["unchecked"].as_array().unwrap().len()
        ),
        (0, 1)
    );
}

#[test]
fn a_fix_in_a_plug_in_or_in_the_set_up_needs_no_new_program() {
    let project = Project::new();
    let plug_in = |verdict: u8| {
        project.write("plug.c", format!("int verdict = {verdict};"));
        Ran::of(
            project
                .program("gcc")
                .args("-shared -fPIC plug.c -o plug.so".split(' ')),
        )
        .expect(0);
    };
    let load = format!(
        "*(int *)dlsym(dlopen(\"{}\", RTLD_NOW), \"verdict\")",
        project.path("plug.so").display()
    );
    project.build(
        "host",
        &format!(
            "#include <dlfcn.h>\n{}",
            harness(&format!("if ({load}) {{ {CRASH} }} {FIXED}"))
        ),
        "--sanitize none -- -ldl",
    );
    project.build(
        "needy",
        &harness(&format!(
            "if (access(\"{}\", R_OK)) abort(); {FIXED}",
            project.path("data").display()
        )),
        "--sanitize none",
    );
    plug_in(1);
    for target in ["host", "needy"] {
        project
            .cgfuzz(&format!("{RUN} --target {target} --seed X"))
            .expect(1);
    }
    plug_in(0);
    project.write("data", "");
    assert_eq!(
        project.cgfuzz("triage --json").expect(0).each("status"),
        ["fixed"; 2]
    );
}

#[test]
fn a_shorter_timeout_neither_closes_nor_replaces_a_slow_bug() {
    let project = Project::new();
    project.build(
        "t",
        &harness("if (size && data[0] == 'X') { usleep(150000); abort(); }"),
        "--sanitize none",
    );
    project
        .cgfuzz(&format!(
            "{RUN} --target t --seed X --reproduction-attempts 1"
        ))
        .expect(1);
    for options in ["--timeout 20ms", ""] {
        assert_eq!(
            statuses(
                &project
                    .cgfuzz(&format!("triage --json {options}"))
                    .expect(1)
            ),
            ["abort known"]
        );
    }
}

#[test]
fn a_crash_that_turns_into_a_hang_is_not_fixed() {
    let project = Project::new();
    project.build("t", &harness(CRASH), "--sanitize none");
    project
        .cgfuzz("run --target t --seed X --iterations 0 --timeout 0.5")
        .expect(1);
    project.build(
        "t",
        &harness("while (size && data[0] == 'X') sink++;"),
        "--sanitize none",
    );
    let ran = project
        .cgfuzz("triage --json --no-minimize --reproduction-attempts 1")
        .expect(1);
    assert_eq!(statuses(&ran), ["abort known", "timeout new"]);
}

#[test]
fn a_new_bug_beside_a_known_one_is_new() {
    let parser = |first: &str, old: &str| {
        let parse = format!(
            "#include <stdlib.h>\nstatic volatile int kept;\n\
             __attribute__((noinline)) static void parse(const unsigned char *data, size_t size) {{\n\
             volatile char *name = malloc(8), *tag = malloc(2);\n{first}\n{old}\n\
             free((void *)name); free((void *)tag);\n}}\n"
        );
        parse + &harness("if (size && data[0] == 'X') parse(data, size);")
    };
    let old = "kept = name[size + 8];";
    let table: [(&str, &str, &[&str]); 4] = [
        ("tag[size + 2] = 1;", old, &["known", "new"]),
        ("kept = tag[size + 2];", old, &["known", "new"]),
        ("", "kept = 1 + name[8 + size];", &["known"]),
        ("", "name[size + 8] = 1;", &["fixed", "new"]),
    ];
    let project = Project::new();
    for (number, (first, second, expected)) in table.into_iter().enumerate() {
        project.write("p.c", parser("", old));
        project
            .cgfuzz(&format!(
                "{RUN} --target p.c --sanitize address --seed X --crashes c{number}"
            ))
            .expect(1);
        project.write("p.c", parser(first, second));
        let ran = project.cgfuzz(&format!("triage c{number} --json --fail-on new"));
        assert_eq!(
            ran.expect(expected.contains(&"new").into()).each("status"),
            expected,
            "{first} {second}"
        );
    }
}

#[test]
fn triage_checks_each_finding_with_its_own_arguments() {
    let project = Project::new();
    let tool = |decoder: &str| {
        format!(
            "#include <stdio.h>\n#include <stdlib.h>\n\
             static void encode(int byte) {{ if (byte == 'E') abort(); }}\nstatic void decode(int byte) {{ {decoder} }}\n\
             int main(int argc, char **argv) {{ (argv[1][2] == 'e' ? encode : decode)(getc(fopen(argv[2], \"r\"))); }}\n"
        )
    };
    project.build(
        "tool",
        &tool("if (byte == 'D') abort();"),
        "--sanitize none",
    );
    project
        .cgfuzz(&format!("{RUN} --target tool --seed E -- --encode @@"))
        .expect(1);
    project
        .cgfuzz(&format!("{RUN} --target tool --seed D -- --decode @@"))
        .expect(1)
        .says("arguments differ");
    project.build("tool", &tool(""), "--sanitize none");
    assert_eq!(
        project.cgfuzz("triage --json").expect(1).each("status"),
        ["fixed", "known"]
    );
}

#[test]
fn damage_is_never_a_pass_and_a_new_input_mends_it() {
    let project = Project::new();
    project.build("t", &harness(CRASH), "--sanitize none");
    let finding = project
        .cgfuzz(&format!("{RUN} --target t --seed X"))
        .expect(1)
        .only_finding();
    let file = |extension: &str| {
        format!(
            "crashes/crash_{}.{extension}",
            finding["id"].as_str().unwrap()
        )
    };
    let commands = [
        "triage --json --fail-on never".to_owned(),
        format!("{RUN} --target t --fail-on new"),
    ];

    let record = project.read(&file("json"));
    project.write(&file("json"), [b"<<<<<<< HEAD\n", &record[..]].concat());
    commands
        .iter()
        .for_each(|command| drop(project.cgfuzz(command).expect(2).says("damaged")));
    project.write(&file("json"), record);

    project.write(&file("bin"), "Y");
    fs::remove_file(project.path(&file("orig"))).unwrap();
    commands
        .iter()
        .for_each(|command| drop(project.cgfuzz(command).expect(2).says("stays open")));
    project
        .cgfuzz(&format!("{RUN} --target t --seed Xyz --fail-on new"))
        .expect(0);
    project.build("t", &harness(FIXED), "--sanitize none");
    assert_eq!(
        project.cgfuzz("triage --json").expect(0).each("status"),
        ["fixed"]
    );
}

#[test]
fn a_finding_without_a_command_is_not_passed_until_its_target_is_forgotten() {
    let project = Project::new();
    project.build("t", &harness(CRASH), "--sanitize none");
    project
        .cgfuzz(&format!("{RUN} --target t --seed X --crashes theirs"))
        .expect(1);
    project
        .cgfuzz("triage --import theirs")
        .expect(2)
        .says("without a command");
    project.cgfuzz("triage --forget t").expect(0);
}

#[test]
fn a_hang_in_flight_at_the_end_waits_in_the_inbox() {
    let project = Project::new();
    let body = format!(
        "if (size && data[0] == 'H') {{ usleep(400000); fclose(fopen(\"{}\", \"w\")); pause(); }}",
        project.path("hangs").display()
    );
    project.build("t", &harness(&body), "--sanitize none");
    let run = project.spawn("run --target t --seed H --timeout 1h --triage-time 0 --json");
    wait_until("the input hangs", || project.path("hangs").exists());
    kill_process(Pid::from_child(&run), Signal::INT).unwrap();
    let ran = Ran::from(run.wait_with_output().unwrap()).expect(1);
    assert_eq!(ran.json()["untriaged"], 1);
    assert!(
        project
            .list("crashes/inbox")
            .iter()
            .any(|name| project.read(&format!("crashes/inbox/{name}")) == b"H")
    );
}

#[test]
fn the_common_corpus_counts_as_starting_inputs_and_runs_whole() {
    let project = Project::new();
    let remote = format!("--sync file://{}", project.path("remote").display());
    let body = "if (size > 8 && data[8] == 'y') sink = 1;";
    project.build("t", &harness(body), "--sanitize none");
    project
        .cgfuzz(&format!("{RUN} --target t --seed 01234567y {remote}"))
        .expect(0);
    project.build(
        "t",
        &harness(&body.replace("sink = 1", "abort()")),
        "--sanitize none",
    );
    let other_machine = "--corpus other --crashes other-crashes --max-input-size 4 --workers 2";
    project
        .cgfuzz(&format!(
            "{RUN} --target t --seed x {other_machine} {remote}"
        ))
        .expect(1);
}

/// Preloaded, it lets the call number `AT` of one kind fail, and all after it if `STAYS` is set. The count
/// is kept in a file, so that it goes over all processes.
const FAULTS: &str = r#"#define _GNU_SOURCE
#include <dlfcn.h>
#include <errno.h>
#include <fcntl.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
static int fails(const char *kind, int cause) {
  static int *count;
  if (strcmp(getenv("KIND"), kind)) return 0;
  if (!count) count = mmap(0, 4, PROT_READ | PROT_WRITE, MAP_SHARED, open(getenv("COUNT"), O_RDWR | O_CLOEXEC), 0);
  int number = __sync_add_and_fetch(count, 1), at = atoi(getenv("AT"));
  return number == at || (number > at && getenv("STAYS")) ? errno = cause : 0;
}
#define REAL(name) ((long (*)())dlsym(RTLD_NEXT, name))
static int forked(long child) {
  if (child == 0 && fails("kill", 1)) REAL("raise")(9);
  if (child == 0 && fails("term", 1)) REAL("raise")(15);
  return child;
}
int fork(void) { return fails("fork", ENOMEM) ? -1 : forked(REAL("fork")()); }
int _Fork(void) { return fails("fork", ENOMEM) ? -1 : forked(REAL("_Fork")()); }
int pthread_create(void *a, void *b, void *c, void *d) { return fails("thread", 1) ? EAGAIN : REAL("pthread_create")(a, b, c, d); }
long pwrite(int fd, void *data, long size, long at) { return fails("write", EIO) ? -1 : REAL("pwrite")(fd, data, size, at); }
long write(int fd, void *data, long size) {
  int is_file = fd > 2 && REAL("lseek")(fd, 0L, 1) >= 0;
  return is_file && fails("disk", ENOSPC) ? -1 : REAL("write")(fd, data, size);
}
"#;

#[test]
fn a_fault_at_any_step_of_a_recheck_closes_and_files_nothing() {
    let project = Project::new();
    let reader = |version: u8| {
        format!(
            "#include <stdio.h>\n#include <stdlib.h>\nvolatile int version = {version};\n\
             int main(int argc, char **argv) {{ if (getc(fopen(argv[1], \"r\")) == 'X') abort(); }}\n"
        )
    };
    project.write("faults.c", FAULTS);
    Ran::of(
        project
            .program("gcc")
            .args("-w -std=gnu11 -shared -fPIC faults.c -o faults.so".split(' ')),
    )
    .expect(0);
    project.build("t", &reader(1), "--sanitize none");
    project
        .cgfuzz(&format!("{RUN} --target t --seed X -- @@"))
        .expect(1);
    let record = project
        .list("crashes")
        .into_iter()
        .find(|name| name.ends_with("json"))
        .unwrap();
    let record = format!("crashes/{record}");
    let stored = project.read(&record);
    // The bug is still there in another build, so nothing but the runs keeps it open.
    project.build("t", &reader(2), "--sanitize none");
    for (kind, stays) in ["fork", "thread", "write", "disk", "kill", "term"]
        .into_iter()
        .flat_map(|kind| [(kind, false), (kind, true)])
    {
        for step in 1.. {
            project.write(&record, &stored);
            project.write("count", [0; 4]);
            let mut triage = project.command("triage --json --reproduction-attempts 1");
            triage
                .env("LD_PRELOAD", project.path("faults.so"))
                .env("COUNT", project.path("count"));
            triage
                .env("KIND", kind)
                .env("AT", step.to_string())
                .envs(stays.then_some(("STAYS", "1")));
            let ran = Ran::of(triage.stderr(Stdio::piped()));
            let context = format!("{kind} at step {step}, stays: {stays}\n{}", ran.stderr);
            assert!(
                matches!(ran.status, Some(1 | 2)) && !ran.stderr.contains("panicked"),
                "{context}"
            );
            assert_eq!(
                statuses(&project.cgfuzz("report --json")),
                ["abort known"],
                "{context}"
            );
            if u32::from_ne_bytes(project.read("count").try_into().unwrap()) < step {
                assert!(step > 1, "no call of this kind was made: {context}");
                break;
            }
        }
    }
}
