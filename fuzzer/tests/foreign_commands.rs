//! A recorded command runs unasked only if this user has run it, or it keeps to the project.

mod common;
mod services;

use std::fs;
use std::os::unix::fs::PermissionsExt;

use common::{Project, Ran, harness};
use serde_json::{Value, json};
use services::Site;

const REFUSED: &str = "the recorded command was not run";
const MAIN: &str = "#include <stdio.h>\n#include <stdlib.h>\nint main(int count, char **words) {\n\
    FILE *file = count == 3 ? fopen(words[2], \"r\") : NULL;\nif (file && fgetc(file) == 'B') abort();\n\
    if (file) fclose(file);\nreturn 0;\n}\n";

/// Makes this a machine on which the user has run nothing.
fn forget_commands(project: &Project) {
    fs::remove_dir_all(project.path("../cache/commands")).unwrap();
}

/// Finds the target's bug, and returns the path of its record.
fn find(project: &Project, target: &str) -> String {
    let found = project.cgfuzz(&format!(
        "run --seed BUG --iterations 0 --timeout 30 --json --target {target}"
    ));
    format!("crashes/crash_{}.json", found.expect(1).each("id")[0])
}

/// Sets fields of the record's one command.
fn edit_command(project: &Project, path: &str, fields: &Value) {
    let mut record: Value = serde_json::from_slice(&project.read(path)).unwrap();
    let exposure = record["targets"]
        .as_object_mut()
        .unwrap()
        .values_mut()
        .next()
        .unwrap();
    exposure["command"]
        .as_object_mut()
        .unwrap()
        .extend(fields.as_object().unwrap().clone());
    project.write(path, record.to_string());
}

/// Writes a script that leaves the file `RAN`.
fn write_marker(project: &Project, name: &str) {
    project.write(
        name,
        format!("#!/bin/sh\ntouch {}\n", project.path("RAN").display()),
    );
    fs::set_permissions(project.path(name), fs::Permissions::from_mode(0o755)).unwrap();
}

#[track_caller]
fn assert_refused(project: &Project, line: &str) -> Ran {
    let ran = project.cgfuzz(line).expect(2).says(REFUSED);
    assert!(!project.path("RAN").exists());
    ran
}

#[test]
fn the_projects_own_targets_need_no_options_on_a_fresh_machine() {
    let project = Project::new();
    project.write("include/limit.h", "int is_bad(int);\n");
    project.write("lib.c", "int is_bad(int byte) { return byte == BAD; }\n");
    project.write(
        "h.c",
        format!(
            "#include <limit.h>\n{}",
            harness("if (size && is_bad(*data)) abort();")
        ),
    );
    project.build("tool", MAIN, "");
    project.write("h.py", "def check(data):\n    assert data[:1] != b'B'\n");
    find(
        &project,
        "h.c --cflags=-Iinclude --cflags=-DBAD=66 --cflags=lib.c --cflags=-lm",
    );
    find(&project, "tool -- --check @@");
    find(&project, "h.py:check --python python3");
    forget_commands(&project);
    let rechecked = project.cgfuzz("triage crashes/ --json").expect(1);
    assert_eq!(rechecked.each("status"), ["known"; 3]);
    assert_eq!(rechecked.json()["errors"], json!([]));
}

#[test]
fn recorded_flags_start_nothing_even_if_the_target_is_named() {
    let project = Project::new();
    project.write("bug.c", harness("if (size && *data == 'B') abort();"));
    let record = find(&project, "bug.c");
    write_marker(&project, "crashes/.x/ld");
    edit_command(&project, &record, &json!({"flags": ["-B", "crashes/.x"]}));
    assert_refused(&project, "triage").says("--target bug.c --cflags=-B --cflags=crashes/.x");
    assert_refused(&project, "triage --target bug.c");
    assert_refused(&project, &format!("replay {record}"));
    project.cgfuzz("triage --target bug.c --cflags=").expect(1);
    assert!(!project.path("RAN").exists());
}

#[test]
fn a_program_from_elsewhere_is_not_run() {
    let project = Project::new();
    project.build("tool", MAIN, "");
    let record = find(&project, "tool -- --check @@");
    let stored = project.read(&record);
    write_marker(&project, "crashes/.x/run");
    for fields in [
        json!({"path_from_here": ".x/run"}),
        json!({"path": "/bin/sh", "path_from_here": "", "args": ["crashes/.x/run"]}),
        json!({"path": "/bin/sh", "path_from_here": "", "args": ["@@"]}),
        json!({"args": ["--filter=crashes/.x/run", "@@"]}),
    ] {
        project.write(&record, &stored);
        edit_command(&project, &record, &fields);
        assert_refused(&project, "triage");
    }
    let named = project
        .cgfuzz("triage --target tool --json")
        .says("the recorded arguments are left out");
    assert_eq!(named.each("status"), ["known"]);
}

#[test]
fn a_note_in_the_inbox_is_data_too() {
    let project = Project::new();
    write_marker(&project, "crashes/.x/run");
    let command = json!({"path": "crashes/.x/run", "path_from_here": ".x/run", "timeout_seconds": 1, "memory_limit": 1 << 30});
    let failure = json!({"fate": "reported", "output": ""});
    let note = json!({"target": "t", "command": command, "failure": failure});
    project.write("crashes/inbox/0123456789abcdef.json", note.to_string());
    project.write("crashes/inbox/0123456789abcdef.bin", "x");
    assert_refused(&project, "triage");
}

#[test]
fn a_recorded_python_or_function_is_checked() {
    let project = Project::new();
    project.write(
        "h.py",
        "import os\ndef TestOneInput(data):\n    assert data[:1] != b'B'\n",
    );
    let record = find(&project, "h.py");
    write_marker(&project, "crashes/.x/bin/python");
    for python in [
        json!({"interpreter": "crashes/.x/bin/python"}),
        json!({"environment": "crashes/.x"}),
        json!({"function": "os.system"}),
    ] {
        edit_command(&project, &record, &json!({"python": python}));
        Ran::of(
            project
                .command("triage --target h.py")
                .env_remove("VIRTUAL_ENV"),
        )
        .expect(2)
        .says(REFUSED);
        assert!(!project.path("RAN").exists());
    }
}

#[test]
fn what_this_user_ran_needs_no_options() {
    let project = Project::new();
    project.write(
        "../outside/bug.c",
        harness("if (size && *data == 'B') abort();"),
    );
    find(&project, "../outside/bug.c --name far --cflags=-B/usr/bin");
    project.cgfuzz("triage").expect(1);
    forget_commands(&project);
    let refused = assert_refused(&project, "triage");
    let options = refused
        .stderr
        .lines()
        .find(|line| line.starts_with("  --name far"))
        .unwrap();
    project.cgfuzz(&format!("triage {options}")).expect(1);
    project.cgfuzz("triage").expect(1);
}

#[test]
fn a_service_is_started_and_sent_credentials_only_as_this_user_did() {
    let site = Site::shop("plain_app.py");
    let project = &site.project;
    let start = format!("exec python3 plain_app.py {}", site.port);
    let with_token = |line: &str| Ran::of(project.command(line).env("TOKEN", "not-for-everyone"));
    let mut fuzz = site.api("--iterations 2000 --stop-on-first --bearer-env TOKEN");
    let found = Ran::of(
        fuzz.args(["--start", &start])
            .env("TOKEN", "not-for-everyone"),
    )
    .expect(1);
    let record = format!("crashes/crash_{}.json", found.each("id")[0]);
    let replay = format!("replay {record}");
    with_token(&replay).expect(1);
    forget_commands(project);
    with_token(&replay).expect(2).says(REFUSED).says(&start);

    let url = format!("http://127.0.0.1:{}", site.port);
    let credentials = json!([{"in": "header", "name": "X-Key", "value": "${TOKEN}"}]);
    let plain = format!("python3 plain_app.py {}", site.port);
    edit_command(
        project,
        &record,
        &json!({"service": {"url": url, "start": plain, "credentials": credentials}}),
    );
    with_token(&replay)
        .expect(2)
        .says("it would send the environment variable TOKEN");
    edit_command(project, &record, &json!({"service": {"url": url}}));
    assert_refused(project, &replay);
    edit_command(
        project,
        &record,
        &json!({"service": {"url": url, "start": "touch RAN"}}),
    );
    project
        .cgfuzz(&format!("{replay} --url {url}"))
        .expect(2)
        .says("is left out");
    assert!(!project.path("RAN").exists());
    edit_command(
        project,
        &record,
        &json!({"service": {"url": url, "start": plain}}),
    );
    project.cgfuzz(&replay).expect(1);
}
