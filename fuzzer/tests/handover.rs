//! What a finding takes along to someone else: its build, `cgfuzz export`, and `replay` in a clone and under gdb.

mod common;

use std::fs::{self, File};
use std::time::{Duration, SystemTime};

use common::{Project, Ran, harness};
use serde_json::Value;

const ONCE: &str = "--iterations 0 --timeout 20";
const OVERFLOW: &str = "if (size > 0 && data[0] == 'O') { char *block = malloc(2); block[size + 1] = 1; free(block); }";
const STATEFUL: &str = "static int armed; if (size && data[0] == 'a') armed = 1; if (size && data[0] == 'b' && armed) abort();";

fn id_of(finding: &Value) -> &str {
    finding["id"].as_str().unwrap()
}

fn id_in(ran: &Ran, class: &str) -> String {
    let findings = ran.findings();
    let finding = findings.iter().find(|finding| finding["class"] == class);
    id_of(finding.unwrap_or_else(|| panic!("no {class} in {}", ran.stdout))).to_owned()
}

/// Runs the README's commands as a maintainer would, who has nothing of cgfuzz's.
fn follow_readme(project: &Project, folder: &str) -> Ran {
    let readme = project.text(&format!("{folder}/README.md"));
    let commands: Vec<_> = readme
        .lines()
        .filter(|line| line.contains("\"$D\""))
        .collect();
    assert!(!commands.concat().contains("cgfuzz"), "{readme}");
    let mut shell = project.program("sh");
    Ran::of(
        shell
            .env("D", folder)
            .args(["-e", "-c", &commands.join("\n")]),
    )
}

#[test]
fn an_export_shows_the_bug_without_cgfuzz_and_is_a_regression_test() {
    let project = Project::new();
    // Any file of the export but its input would abort.
    let body = format!("{OVERFLOW}\n{STATEFUL}\nif (size > LONGEST) *nowhere = 1;");
    project.write("fuzz/h.c", harness(&body));
    let target = "--target fuzz/h.c --cflags=-DLONGEST=40";
    let ran = project
        .cgfuzz(&format!(
            "run {target} --seed O --seed a --seed b {ONCE} --json"
        ))
        .expect(1);
    let (overflow, stateful) = (id_in(&ran, "heap-buffer-overflow"), id_in(&ran, "abort"));

    let exported = project
        .cgfuzz(&format!("export {} -o out --json", &overflow[..6]))
        .expect(0)
        .only_finding();
    assert_eq!(project.read(exported["input"].as_str().unwrap()), b"O");
    assert!(exported["compiler"].as_str().unwrap().starts_with("gcc "));
    assert!(
        exported["build_command"]
            .as_str()
            .unwrap()
            .contains("fuzz/h.c")
    );
    assert_eq!(exported["revision"], Value::Null);
    assert_eq!(
        project.read(&format!("out/{overflow}/source/h.c")),
        project.read("fuzz/h.c")
    );
    follow_readme(&project, &format!("out/{overflow}"))
        .expect(1)
        .says("AddressSanitizer: heap-buffer-overflow");

    project.write(&format!("out/{overflow}/README.md"), "mine");
    project
        .cgfuzz(&format!("export {stateful} {overflow} -o out"))
        .expect(2)
        .says("nothing is overwritten");
    assert_eq!(project.list("out"), [overflow.as_str()]);
    assert_eq!(project.text(&format!("out/{overflow}/README.md")), "mine");
    project
        .cgfuzz(&format!("export {stateful} -o out"))
        .expect(0)
        .says("does not test for it");
    follow_readme(&project, &format!("out/{stateful}"))
        .expect(1)
        .says("AddressSanitizer: ABRT");

    let test = format!("run {target} --seeds out --corpus none --crashes other {ONCE} --json");
    let ran = project
        .cgfuzz(&test)
        .expect(1)
        .says("from 2 seeds")
        .says("earlier is not run");
    assert_eq!(id_of(&ran.only_finding()), overflow);
    project.write(
        "fuzz/h.c",
        harness(&body.replace("malloc(2)", "malloc(size + 2)")),
    );
    project.cgfuzz(&test).expect(0);
}

#[test]
fn an_export_runs_a_prebuilt_main_and_python_and_holds_no_secret() {
    const SECRET: &str = "madeUp0123456789token";
    let project = Project::new();
    project.write(
        "include/limit.h",
        "static inline int is_bad(int letter) { return letter == 'B'; }",
    );
    let main = "#include <stdio.h>\n#include <stdlib.h>\n#include \"limit.h\"\n\
                int main(int argc, char **argv) { FILE *file = fopen(argv[argc - 1] + 5, \"r\");\n\
                if (is_bad(fgetc(file))) { fprintf(stderr, \"bad, with %s\\n\", argv[1]); abort(); } return fclose(file); }";
    project.build("tool", main, "-- -Iinclude");
    let ran = project
        .cgfuzz(&format!(
            "run --target tool --seed B {ONCE} --json -- --token={SECRET} --in=@@"
        ))
        .expect(1);
    let id = id_in(&ran, "abort");
    Ran::of(
        project
            .command(&format!("export {id} -o out"))
            .env("API_TOKEN", SECRET),
    )
    .expect(0);
    Ran::of(project.program("grep").args(["-r", SECRET, "out"])).expect(1);
    // The first command runs the program as it is, and the others compile it anew.
    let folder = format!("out/{id}");
    follow_readme(&project, &folder)
        .expect(1)
        .says("AddressSanitizer: ABRT");
    project.write("tool", "#!/bin/sh\n");
    follow_readme(&project, &folder)
        .expect(1)
        .says("AddressSanitizer: ABRT");

    project.write("lib/table.py", "ROWS = [1]\n");
    project.write(
        "lib/h.py",
        "import table\ndef fuzz(data):\n    if data[:1] == b'P':\n        table.ROWS[1]\n",
    );
    let ran = project
        .cgfuzz(&format!("run --target lib/h.py --seed P {ONCE} --json"))
        .expect(1);
    let id = id_in(&ran, "IndexError");
    let exported = project
        .cgfuzz(&format!("export {id} -o out --json"))
        .expect(0)
        .only_finding();
    assert!(
        exported["compiler"]
            .as_str()
            .unwrap()
            .starts_with("CPython 3.")
    );
    follow_readme(&project, &format!("out/{id}"))
        .expect(1)
        .says("IndexError");
    project
        .cgfuzz(&format!("replay {id} --gdb"))
        .expect(2)
        .says("compiled programs");
}

#[test]
fn a_fresh_clone_builds_what_its_own_configuration_says_and_nothing_that_a_record_says() {
    let project = Project::new();
    project.write("h.c", harness(OVERFLOW));
    let config = "state = 'kept'\nbuild = 'mkdir -p bin'\n\
                  [targets.h]\nbuild = 'cgfuzz build h.c -o bin/h'\ntarget = 'bin/h'\nseed = 'O'\ntimeout = 20\nargs = ['--exec']\n\
                  [targets.other]\nbuild = 'touch other-was-built'\ntarget = 'h.c'\n";
    project.write("cgfuzz.toml", config);
    let finding = project
        .cgfuzz("ci --replay-only --only h --json")
        .expect(1)
        .only_finding();
    let id = id_of(&finding);
    project.cgfuzz("triage kept/crashes").expect(1);
    let record = format!("kept/crashes/crash_{id}.json");
    assert!(
        project
            .text(&record)
            .contains(r"mkdir -p bin\ncgfuzz build h.c -o bin/h")
    );
    project.write(
        &record,
        project
            .text(&record)
            .replace("mkdir -p bin", "touch record-was-run"),
    );

    fs::remove_dir_all(project.path("bin")).unwrap();
    // In another cache the recorded argument has never been run, so only the configuration vouches for it.
    let mut replay = project.command(&format!("replay {id} --json"));
    let replayed = Ran::of(replay.env("CGFUZZ_CACHE", project.path("cache")))
        .expect(1)
        .says("building: cgfuzz build");
    assert_eq!(replayed.json()["causes"][0]["findings"][0], id);
    assert!(!project.path("record-was-run").exists() && !project.path("other-was-built").exists());
    project.write("input", "Other");
    let again = project.cgfuzz("replay input --json").expect(1);
    let again = again.says("building: cgfuzz build");
    assert_eq!(id_of(&again.only_finding()), id);

    // No build command could run without a PATH.
    project.write(
        "cgfuzz.toml",
        "state = 'kept'\n[targets.other]\ntarget = 'other'\n",
    );
    let mut without_gdb = project.command(&format!("replay {id} --gdb"));
    Ran::of(without_gdb.env("PATH", "/nonexistent"))
        .expect(2)
        .says("needs gdb");
    fs::remove_dir_all(project.path("bin")).unwrap();
    project.write(
        "cgfuzz.toml",
        config.replace("mkdir -p bin", "echo no room; false"),
    );
    project
        .cgfuzz(&format!("replay {id}"))
        .expect(2)
        .says("no room");
    fs::remove_file(project.path("cgfuzz.toml")).unwrap();
    project
        .cgfuzz(&format!("replay {id} --crashes kept/crashes"))
        .expect(2)
        .says("does not exist");
}

#[test]
#[ignore = "needs git"]
fn the_revision_is_the_commit_that_the_code_came_from() {
    let project = Project::new();
    let git = |line: &str| {
        let mut git = project.program("git");
        git.args([
            "-C",
            "library",
            "-c",
            "user.name=a",
            "-c",
            "user.email=a@example.org",
        ]);
        Ran::of(git.args(line.split(' ')))
            .expect(0)
            .stdout
            .trim()
            .to_owned()
    };
    let seen = |target: &str| {
        let finding = project
            .cgfuzz(&format!("run --target {target} --seed O {ONCE} --json"))
            .expect(1)
            .only_finding();
        (
            finding["revision"].clone(),
            project.text(&format!("crashes/crash_{}.txt", id_of(&finding))),
        )
    };
    project.write("library/h.c", harness(OVERFLOW));
    project.write("library/notes", "");
    project.cgfuzz("build library/h.c -o outside").expect(0);
    git("init");
    git("add .");
    git("commit -m first");
    project.write("library/notes", "not a part of the program");
    for target in ["library/h.c", "outside"] {
        let (revision, text) = seen(target);
        assert_eq!(revision, git("rev-parse HEAD"));
        assert!(!text.contains("uncommitted"), "{text}");
    }

    project.write("library/h.c", harness(OVERFLOW) + "/* edited */\n");
    let later = SystemTime::now() + Duration::from_mins(1);
    File::open(project.path("library/h.c"))
        .unwrap()
        .set_modified(later)
        .unwrap();
    let (revision, text) = seen("library/h.c");
    assert_eq!(revision, git("rev-parse HEAD"));
    assert!(
        text.contains("with uncommitted changes to library/h.c"),
        "{text}"
    );
    git("commit -am second");
    assert_eq!(seen("library/h.c").0, git("rev-parse HEAD"));
    assert_eq!(seen("outside").0, Value::Null);
}

/// What gdb answers to `commands`, which are piped in once it has stopped.
fn under_gdb(project: &Project, id: &str, commands: &str) -> String {
    project.write("commands", format!("echo ANSWERS\\n\n{commands}\n"));
    let mut replay = project.command(&format!("replay {id} --gdb"));
    let ran = Ran::of(replay.stdin(File::open(project.path("commands")).unwrap())).expect(1);
    project.assert_nothing_is_left();
    let answers = ran.stdout.split_once("ANSWERS");
    answers
        .unwrap_or_else(|| panic!("{}{}", ran.stdout, ran.stderr))
        .1
        .to_owned()
}

#[test]
#[ignore = "needs gdb"]
fn gdb_stops_in_the_frame_of_the_finding() {
    let project = Project::new();
    let body = format!(
        "{OVERFLOW}\n{STATEFUL}\nif (size && data[0] == 'U') {{\nsink = data[0] + 2147483647;\nsink = 1 << data[0];\n}}\n\
         assert(!size || data[0] != 'A');\nif (size && data[0] == 'L') sink = !malloc(5);"
    );
    project.write("h.c", harness(&body));
    let seeds = "--seed O --seed U --seed A --seed a --seed b --seed L";
    let ran = project
        .cgfuzz(&format!("run --target h.c {seeds} {ONCE} --json"))
        .expect(1);
    for (class, code) in [
        ("heap-buffer-overflow", "block[size + 1]"),
        ("signed-integer-overflow", "2147483647"),
        ("invalid-shift", "1 << data[0]"),
        ("assertion-failure", "assert("),
        ("abort", "armed"),
    ] {
        let answers = under_gdb(&project, &id_in(&ran, class), "frame");
        assert!(answers.contains(code), "{class}: {answers}");
    }
    let leak = id_in(&ran, "memory-leak");
    project
        .cgfuzz(&format!("replay {leak} --gdb"))
        .expect(2)
        .says("no moment of failure");
}

#[test]
#[ignore = "needs gdb"]
fn gdb_gets_the_arguments_and_the_input_as_a_replay_does() {
    let project = Project::new();
    let main = "#include <stdio.h>\n#include <string.h>\nint main(int argc, char **argv) {\n\
                int letter = argc == 2 ? getchar() : argv[2][0] == '/' ? fgetc(fopen(argv[2], \"r\")) : argv[2][0];\n\
                if (letter == '$' && !strcmp(argv[1], \"it's;*\")) *(volatile int *)0 = letter;\n}";
    project.build("tool", main, "--sanitize none -- -O0");
    for how in ["stdin", "file", "arg"] {
        let run = format!(
            "run --target tool --name {how} --input {how} --seed $ {ONCE} --json -- it's;*"
        );
        let id = id_in(&project.cgfuzz(&run).expect(1), "null-dereference");
        let answers = under_gdb(
            &project,
            &format!("{id} --name {how}"),
            "print letter\nrun\nprint letter + 1",
        );
        assert!(
            answers.contains("= 36") && answers.contains("= 37"),
            "{how}: {answers}"
        );
    }

    let rust = "fn pick(all: &[u8]) -> u8 {\n    all[usize::from(all[0])]\n}\n\
                fn main() { let mut all = Vec::new(); std::io::copy(&mut std::io::stdin(), &mut all).unwrap();\n\
                if all.starts_with(b\"R\") { let _ = std::panic::catch_unwind(|| panic!()); pick(&all); } }";
    project.write("panics.rs", rust);
    Ran::of(project.program("rustc").args(["-g", "panics.rs"])).expect(0);
    project.write("found/input", "R");
    let ran = project
        .cgfuzz("triage --target panics --input stdin --import found --timeout 20 --json")
        .expect(1);
    let answers = under_gdb(&project, &id_in(&ran, "panic"), "frame");
    assert!(answers.contains("all[usize::from(all[0])]"), "{answers}");
}
