//! A failure of the machine or of cgfuzz's runtime is an error. It is no finding, and fixes none.

mod common;

use std::fs;
use std::process::Child;

use common::{Project, Ran, harness, wait_until};
use rustix::process::{Pid, Signal, kill_process};

const READER: &str = "#include <stdio.h>\n#include <stdlib.h>\n\
    int main(int argc, char **argv) { FILE *file = fopen(argv[1], \"r\"); if (getc(file) == 'X') abort(); }\n";

/// Preloaded, it makes the call that `FAILING` names fail in a fork server, `TIMES` times if that is set.
const FAULTS: &str = r#"#define _GNU_SOURCE
#include <dlfcn.h>
#include <errno.h>
#include <fcntl.h>
#include <stdlib.h>
#include <string.h>
static int fails(const char *name, int cause) {
  static int times;
  int is_keeper = strstr(program_invocation_name, "keeper") && fcntl(221, F_GETFD) >= 0;
  if (is_keeper || fcntl(220, F_GETFD) < 0 || strcmp(getenv("FAILING"), name)) return 0;
  if (getenv("TIMES") && ++times > atoi(getenv("TIMES"))) return 0;
  return errno = cause;
}
#define REAL(name) ((long (*)())dlsym(RTLD_NEXT, name))
int fork(void) { return fails("fork", EAGAIN) ? -1 : REAL("fork")(); }
int _Fork(void) { return fails("fork", EAGAIN) ? -1 : REAL("_Fork")(); }
long pwrite(int fd, void *data, long size, long at) { return fails("write", ENOSPC) ? -1 : REAL("pwrite")(fd, data, size, at); }
long pwrite64(int fd, void *data, long size, long at) { return pwrite(fd, data, size, at); }
"#;

#[track_caller]
fn assert_still_known(project: &Project, class: &str) {
    let ran = project.cgfuzz("triage --json");
    assert_eq!(
        (ran.each("class"), ran.each("status")),
        (vec![class.to_owned()], vec!["known".to_owned()])
    );
}

#[test]
fn a_failed_fork_or_write_is_an_error() {
    let script = "import sys\nif open(sys.argv[1]).read(1) == 'X':\n    raise KeyError\n";
    for (target, class) in [
        ("linked", "abort"),
        ("preloaded", "abort"),
        ("script.py", "KeyError"),
    ] {
        let project = Project::new();
        project.write("faults.c", FAULTS);
        project.write("script.py", script);
        project.build("linked", READER, "--sanitize none");
        Ran::of(
            project
                .program("gcc")
                .args("linked.c -o preloaded".split(' ')),
        )
        .expect(0);
        Ran::of(
            project
                .program("gcc")
                .args("-std=gnu11 -shared -fPIC faults.c -o faults.so".split(' ')),
        )
        .expect(0);
        project
            .cgfuzz(&format!(
                "run --target {target} --seed X --iterations 0 --timeout 60 -- @@"
            ))
            .expect(1);
        let triage = |failing: &str| {
            let mut command = project.command("triage");
            command
                .env("LD_PRELOAD", project.path("faults.so"))
                .env("FAILING", failing);
            command
        };
        Ran::of(&mut triage("fork"))
            .expect(2)
            .says("cannot fork")
            .says("ulimit -u");
        Ran::of(&mut triage("write"))
            .expect(2)
            .says("No space left on device")
            .says("TMPDIR");
        let after_a_hiccup = Ran::of(triage("fork").arg("--json").env("TIMES", "3"));
        assert_eq!(after_a_hiccup.each("status"), ["known"], "{target}");
        assert_still_known(&project, class);
    }
}

/// If `GATE` names an empty file, the input writes its process's id there, and crashes once the file is gone.
fn project_with_a_gated_crash() -> Project {
    let project = Project::new();
    let body = r#"if (!size || data[0] != 'X') return 0;
        FILE *gate = getenv("GATE") ? fopen(getenv("GATE"), "r+") : NULL;
        if (gate && getc(gate) == EOF) {
          fprintf(gate, "%d\n", getpid());
          fclose(gate);
          while (!access(getenv("GATE"), F_OK)) usleep(1000);
        }
        abort();"#;
    project.build("t", &harness(body), "--sanitize none");
    project
        .cgfuzz("run --target t --seed X --iterations 0 --timeout 2")
        .expect(1);
    project
}

/// Starts triage, and returns it with the child, the server, the keeper and cgfuzz, once the input runs.
fn triage_up_to_the_gate(project: &Project, options: &str) -> (Child, Vec<Pid>) {
    project.write("gate", "");
    let mut command = project.command(&format!("triage --json {options}"));
    command
        .env("GATE", project.path("gate"))
        .stdout(std::process::Stdio::piped());
    let triage = command
        .stderr(std::process::Stdio::piped())
        .spawn()
        .unwrap();
    wait_until("the input runs", || project.text("gate").ends_with('\n'));
    let parent = |process: &i32| {
        let status = fs::read_to_string(format!("/proc/{process}/status")).unwrap();
        status
            .lines()
            .find_map(|line| line.strip_prefix("PPid:")?.trim().parse().ok())
    };
    let family = std::iter::successors(project.text("gate").trim().parse().ok(), parent);
    (
        triage,
        family
            .take(4)
            .map(|process| Pid::from_raw(process).unwrap())
            .collect(),
    )
}

#[test]
fn a_server_or_keeper_that_is_killed_from_outside_is_an_error() {
    let project = project_with_a_gated_crash();
    for victim in [1, 2] {
        let (triage, family) = triage_up_to_the_gate(&project, "--timeout 60");
        kill_process(family[victim], Signal::KILL).unwrap();
        Ran::from(triage.wait_with_output().unwrap())
            .expect(2)
            .says("not by the input");
        project.assert_nothing_is_left();
        assert_still_known(&project, "abort");
    }
}

#[test]
fn a_paused_job_has_no_timeout() {
    let project = project_with_a_gated_crash();
    let (triage, family) = triage_up_to_the_gate(&project, "--timeout 2");
    family
        .iter()
        .rev()
        .for_each(|&process| kill_process(process, Signal::STOP).unwrap());
    std::thread::sleep(std::time::Duration::from_millis(3200));
    family
        .iter()
        .rev()
        .for_each(|&process| kill_process(process, Signal::CONT).unwrap());
    std::thread::sleep(std::time::Duration::from_millis(50));
    fs::remove_file(project.path("gate")).unwrap();
    let ran = Ran::from(triage.wait_with_output().unwrap());
    assert_eq!(
        (ran.each("class"), ran.each("status")),
        (vec!["abort".to_owned()], vec!["known".to_owned()])
    );
}

#[test]
fn an_input_that_is_stopped_from_outside_is_no_hang() {
    let project = project_with_a_gated_crash();
    let (triage, family) = triage_up_to_the_gate(&project, "--timeout 2");
    kill_process(family[0], Signal::STOP).unwrap();
    Ran::from(triage.wait_with_output().unwrap())
        .expect(2)
        .says("something else stopped");
    assert_still_known(&project, "abort");
}

#[test]
fn a_report_in_the_middle_of_a_flood_is_kept() {
    let project = Project::new();
    let flood = "for (int i = 0; i < 20000; i++) fputs(\"debug: nothing at all has gone wrong so far\\n\", stderr);";
    let body = format!(
        "if (size && data[0] == 'X') {{ {flood} sink = 2147483647; sink += data[0]; {flood} }}"
    );
    project.build("t", &harness(&body), "");
    let ran = project.cgfuzz("run --target t --seed X --iterations 0 --timeout 60 --json");
    assert_eq!(ran.each("class"), ["signed-integer-overflow"]);
}

#[test]
fn the_edges_of_the_six_hundredth_library_count() {
    let project = Project::new();
    project.write(
        "l.c",
        "volatile int sink;\nvoid f(char c) { if (c == 'a') sink = 1; else if (c == 'b') sink++; }\n",
    );
    Ran::of(
        project
            .command("cc -O0 -shared -fPIC l.c -o 0.so")
            .env("CGFUZZ_SANITIZE", "none"),
    )
    .expect(0);
    (1..600).for_each(|number| project.write(&format!("{number}.so"), project.read("0.so")));
    let loader = format!(
        "#include <dlfcn.h>\n#include <stdio.h>\nstatic void (*f)(char);\nint LLVMFuzzerInitialize() {{\nchar path[4096];\n\
         for (int i = 0; i < 600; i++) {{\nsprintf(path, \"{}/%d.so\", i);\nf = dlsym(dlopen(path, RTLD_NOW), \"f\");\n}}\nreturn 0;\n}}\n",
        project.path("").display()
    );
    project.build(
        "t",
        &format!("{loader}{}", harness("if (size) f(data[0]);")),
        "--sanitize none",
    );
    project
        .cgfuzz("run --target t --seed a --seed b --iterations 0 --timeout 60")
        .expect(0);
    assert_eq!(
        project
            .list("corpus/t")
            .iter()
            .filter(|name| !name.starts_with('.'))
            .count(),
        2
    );
}
