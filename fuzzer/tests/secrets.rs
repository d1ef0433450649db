//! No secret reaches a file, a remote or the output, and a finding that needs one can still be replayed.

mod common;
mod services;

use std::fs;
use std::path::Path;
use std::process::Command;

use common::{Project, Ran, harness};
use serde_json::{Value, json};
use services::free_port;

/// Longer than an operand, so that the search meets it cut short.
const SECRET: &str = "madeUp0123x7Qk29LmZ4pwB6tYc8Hd5RvN3sJ9e";
const OTHER: &str = "anotherMadeUpValueWithOnlyLetters";
const PATIENT: &str = "--timeout 60 --triage-time 10m --json";

fn has_piece(bytes: &[u8]) -> bool {
    SECRET
        .as_bytes()
        .windows(8)
        .any(|piece| memchr::memmem::find(bytes, piece).is_some())
}

#[track_caller]
fn assert_files_are_clean(path: &Path) {
    if path.is_dir() {
        for entry in fs::read_dir(path).unwrap() {
            assert_files_are_clean(&entry.unwrap().path());
        }
    } else {
        let bytes = fs::read(path).unwrap();
        assert!(
            !has_piece(&bytes),
            "{}:\n{}",
            path.display(),
            String::from_utf8_lossy(&bytes)
        );
    }
}

#[track_caller]
fn run_cleanly(command: &mut Command, status: i32) -> Ran {
    let ran = Ran::of(command).expect(status);
    let output = format!("{}{}", ran.stdout, ran.stderr);
    assert!(!has_piece(output.as_bytes()), "{output}");
    ran
}

/// Writes every report without knowing any secret, and then searches the whole project.
#[track_caller]
fn assert_project_is_clean(project: &Project) {
    run_cleanly(
        &mut project.command("report --html r.html --sarif r.sarif --junit r.xml --markdown r.md"),
        0,
    );
    assert_files_are_clean(&project.path(""));
}

fn sync(project: &Project) -> String {
    format!("--sync file://{}", project.path("remote").display())
}

fn id_of(ran: &Ran) -> String {
    ran.only_finding()["id"].as_str().unwrap().to_owned()
}

#[test]
fn what_a_python_target_prints_is_masked() {
    let project = Project::new();
    let source = "import base64, os\ndef fuzz(data):\n    if data.startswith(b's3'):\n\
        \x20       url = os.environ['DATABASE_URL']\n\
        \x20       raise ValueError(f\"{url} {'x' * 410} {url.split(':')[2]} {base64.b64encode(url.encode())}\")\n";
    project.write("h.py", source);
    let mut run = project.command(&format!(
        "run --target h.py --seed s3 --iterations 20 --stats s {PATIENT} {}",
        sync(&project)
    ));
    let ran = run_cleanly(
        run.env("DATABASE_URL", format!("postgres://app:{SECRET}@db/shop")),
        1,
    );
    let message = ran.only_finding()["message"].to_string();
    assert!(
        message.contains("postgres://app:${DATABASE_URL_PASSWORD}@db/shop"),
        "{message}"
    );
    assert_project_is_clean(&project);
}

#[test]
fn a_target_does_not_inherit_the_credentials_of_sync() {
    let project = Project::new();
    let body = r#"const char *key = getenv("AWS_SECRET_ACCESS_KEY"); if (key && key[0] == 'm') abort(); if (size > 3) sink++;"#;
    project.build("t", &harness(body), "");
    project.write("input", "a");
    run_cleanly(
        project
            .command("replay input --target t")
            .env("AWS_SECRET_ACCESS_KEY", SECRET),
        1,
    );
    let mut run = project.command(&format!(
        "run --target t --iterations 2000 {PATIENT} {}",
        sync(&project)
    ));
    run_cleanly(run.env("AWS_SECRET_ACCESS_KEY", SECRET), 0);
    let own = Ran::of(run.env("CGFUZZ_TARGET_AWS_SECRET_ACCESS_KEY", "mine"));
    assert_eq!(own.each("class"), ["abort"]);
}

/// The search gets past the comparison with a value that is no secret, and never stores one that is.
fn check_comparison(project: &Project, target: &str) {
    let line = format!(
        "run --target {target} --seed abcdefghijklmnopqrstuvwxyz --iterations 20000 {PATIENT}"
    );
    let elsewhere = "--crashes plain --corpus plain-corpus --stop-on-first";
    Ran::of(
        project
            .command(&format!("{line} {elsewhere}"))
            .env("GREETING", &OTHER[..20]),
    )
    .expect(1);
    let mut run = project.command(&format!("{line} {}", sync(project)));
    run_cleanly(
        run.env("GREETING", &SECRET[..20])
            .env("ADMIN_KEY", &SECRET[..20]),
        0,
    );
    assert_project_is_clean(project);
}

#[test]
fn a_harness_does_not_teach_its_secret() {
    let project = Project::new();
    let body = r#"const char *key = getenv("GREETING"); if (size >= 20 && !memcmp(data, key, strlen(key))) abort();"#;
    project.write("t.c", harness(body));
    check_comparison(&project, "t.c");
}

#[test]
fn a_python_harness_does_not_teach_its_secret() {
    let project = Project::new();
    project.write("t.py", "import os\nKEY = os.environb[b'GREETING']\ndef fuzz(data):\n    if data[:20] == KEY:\n        raise KeyError\n    if data[:1] == b'!':\n        return\n");
    check_comparison(&project, "t.py");
}

#[test]
fn a_failing_input_keeps_a_reference_to_its_secret() {
    let project = Project::new();
    let body = r#"if (size > 8 && size < 200 && !memcmp(data, "key=", 4)) {
        const char *key = getenv("ADMIN_KEY");
        if (key && size >= 4 + strlen(key) && !memcmp(data + 4, key, strlen(key))) abort();
    }"#;
    project.build("t", &harness(body), "");
    let mut run = project.command(&format!(
        "run --target t --seed key={SECRET}.. --seed a --iterations 500 {PATIENT} {}",
        sync(&project)
    ));
    let id = id_of(&run_cleanly(run.env("ADMIN_KEY", SECRET), 1));
    assert_eq!(
        project.text(&format!("crashes/crash_{id}.bin")),
        "key=${cgfuzz-secret:ADMIN_KEY}"
    );
    run_cleanly(
        project
            .command(&format!("replay {id}"))
            .env("ADMIN_KEY", OTHER),
        1,
    );
    project
        .cgfuzz(&format!("replay {id}"))
        .expect(2)
        .says("set the environment variable ADMIN_KEY");
    assert_eq!(
        project
            .cgfuzz("triage --json")
            .says("ADMIN_KEY")
            .each("status"),
        ["known"]
    );
    assert_project_is_clean(&project);
}

const LOGIN: &str = r#"#include <stdio.h>
#include <stdlib.h>
#include <string.h>
int main(int count, char **words) {
  if (getchar() != 'X') return 0;
  fprintf(stderr, "terminate called after throwing an instance of 'Refused'\n  what():  %s\n", words[2]);
  if (strlen(words[2]) > 30 && words[2][0] != '$') abort();
}
"#;

#[test]
fn a_secret_in_the_arguments_is_asked_for_by_name() {
    let project = Project::new();
    project.build("t", LOGIN, "");
    let line = format!("run --target t --input stdin --seed X --seed a --iterations 20 {PATIENT}");
    let ran = run_cleanly(
        &mut project.command(&format!("{line} {} -- --password {SECRET}", sync(&project))),
        1,
    );
    let id = id_of(&ran);
    assert!(
        ran.only_finding()["message"]
            .as_str()
            .unwrap()
            .contains("${CGFUZZ_SECRET_PASSWORD}")
    );
    project
        .cgfuzz(&format!("replay {id}"))
        .expect(2)
        .says("set the environment variable CGFUZZ_SECRET_PASSWORD");
    run_cleanly(
        project
            .command(&format!("replay {id}"))
            .env("CGFUZZ_SECRET_PASSWORD", SECRET),
        1,
    );
    assert_project_is_clean(&project);

    // A new password is no other way to run the target, so it can show a fix.
    project.build("t", &LOGIN.replace("abort()", "return 1"), "");
    let triage = project.cgfuzz(&format!("triage --json --target t -- --password {OTHER}"));
    assert_eq!(triage.each("status"), ["fixed"], "{}", triage.stderr);
}

#[test]
fn what_is_only_named_like_a_secret_changes_nothing() {
    let project = Project::new();
    project.write(
        "h.py",
        "def decode(data):\n    return 1 // (data != b'a')\ndef fuzz(data):\n    decode(data)\n",
    );
    let run = |crashes: &str| {
        project.command(&format!(
            "run --target h.py --seed a --seed b --iterations 0 --crashes {crashes} {PATIENT}"
        ))
    };
    let plain = Ran::of(&mut run("plain")).only_finding();
    let folder = project.path("").display().to_string();
    let variables = [
        ("PASSWORD", "decode"),
        ("API_KEY", "data"),
        ("USE_TOKEN", "true"),
        ("TLS_KEY", &folder),
    ];
    let named = Ran::of(run("named").envs(variables)).only_finding();
    for field in ["id", "function", "file", "message"] {
        assert_eq!(plain[field], named[field]);
    }
}

const APP: &str = r#"
import os, sys
from http.server import BaseHTTPRequestHandler, HTTPServer
from urllib.parse import parse_qs, urlparse
KEY = os.environ["ADMIN_KEY"]
class Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        url = urlparse(self.path)
        key = parse_qs(url.query).get("key", [""])[0]
        text = ""
        if key == KEY:
            text = "the key was guessed"
        elif url.path == "/broken" and not KEY.startswith("$"):
            text = f"the database refused {KEY} today"
        self.send_response(500 if text else 200)
        self.send_header("Content-Length", str(len(text)))
        self.end_headers()
        self.wfile.write(text.encode())
HTTPServer(("127.0.0.1", int(sys.argv[1])), Handler).serve_forever()
"#;

fn service() -> (Project, u16) {
    let project = Project::new();
    let key = json!({"name": "key", "in": "query", "required": true, "schema": {"type": "string"}});
    let paths = json!({"/admin": {"get": {"parameters": [key]}}, "/broken": {"get": {}}});
    project.write("app.py", APP);
    project.write(
        "spec.json",
        json!({"openapi": "3.0.0", "paths": paths}).to_string(),
    );
    (project, free_port())
}

fn api(project: &Project, port: u16, options: &str, start: &str) -> Command {
    let url = format!("http://127.0.0.1:{port}");
    let mut api = project.command(&format!(
        "api --spec spec.json --url {url} --rng-seed 1 {PATIENT} {options}"
    ));
    api.args(["--start", &format!("{start} python3 app.py {port}")]);
    api
}

#[test]
fn a_service_neither_teaches_nor_prints_its_secret() {
    let (project, port) = service();
    let options = format!("--iterations 100 --html lines {}", sync(&project));
    let ran = run_cleanly(
        api(&project, port, &options, "").env("ADMIN_KEY", SECRET),
        1,
    );
    assert_eq!(ran.each("function"), ["GET /broken"]);
    assert_project_is_clean(&project);
    let mut other = api(&project, port, "--iterations 0 --crashes other", "");
    assert_eq!(id_of(&Ran::of(other.env("ADMIN_KEY", OTHER))), id_of(&ran));
}

#[test]
fn a_secret_in_the_start_command_is_asked_for_by_name() {
    let (project, port) = service();
    let id = id_of(&run_cleanly(
        &mut api(
            &project,
            port,
            "--iterations 50",
            &format!("ADMIN_KEY='{SECRET}'"),
        ),
        1,
    ));
    project
        .cgfuzz(&format!("replay {id}"))
        .expect(2)
        .says("set the environment variable CGFUZZ_SECRET_ADMIN_KEY");
    run_cleanly(
        project
            .command(&format!("replay {id}"))
            .env("CGFUZZ_SECRET_ADMIN_KEY", SECRET),
        1,
    );
    for url in [
        format!("http://me:{SECRET}@127.0.0.1:{port}"),
        format!("http://127.0.0.1:{port}/?token={SECRET}"),
    ] {
        run_cleanly(
            &mut project.command(&format!("triage --json --url {url}")),
            2,
        );
    }
    assert_project_is_clean(&project);
}

#[test]
fn ci_prints_no_secret_of_its_configuration_or_its_builds() {
    let project = Project::new();
    project.write("t.c", LOGIN);
    let (first, second) = SECRET.split_at(20);
    let config = format!(
        "build = 'echo $NPM_TOKEN; REGISTRY_PASSWORD={first} false'\n\
         [targets.t]\ntarget = 't.c'\nargs = ['--password', '{second}']\n\
         [targets.s]\nspec = 'spec.json'\nurl = 'http://127.0.0.1:1'\nheader = ['X-Door: {}']\n",
        &SECRET[4..30]
    );
    project.write("cgfuzz.toml", config);
    run_cleanly(&mut project.command("ci --check"), 0);
    run_cleanly(&mut project.command("ci --check --json"), 0);
    run_cleanly(
        project
            .command("ci --time 10m --json")
            .env("NPM_TOKEN", SECRET),
        2,
    )
    .says("${NPM_TOKEN}");
    fs::remove_file(project.path("cgfuzz.toml")).unwrap();
    assert_files_are_clean(&project.path(""));
}

#[test]
fn the_secrets_of_an_old_record_do_not_travel_on() {
    let project = Project::new();
    project.build("t", LOGIN, "");
    let line = format!(
        "run --target t --input stdin --seed X --seed a --iterations 0 {PATIENT} -- --word {OTHER}"
    );
    let id = id_of(&project.cgfuzz(&line).expect(1));
    let (argument, printed) = SECRET.split_at(20);
    let argument = argument.repeat(2);
    let path = format!("crashes/crash_{id}.json");
    let old = project
        .text(&path)
        .replace("--word", "--password")
        .replace(OTHER, &argument);
    let mut old: Value = serde_json::from_str(&old).unwrap();
    old["report"] = format!("cannot connect with {{'AWS_SECRET_ACCESS_KEY': '{printed}'}}").into();
    project.write(&path, old.to_string());

    run_cleanly(&mut project.command("report --json"), 0);
    run_cleanly(
        &mut project.command("report --html out/r.html --sarif out/r.sarif --markdown out/r.md"),
        0,
    );
    assert_files_are_clean(&project.path("out"));
    assert_eq!(
        id_of(&run_cleanly(
            &mut project.command(&format!("replay {id} --json")),
            1
        )),
        id
    );
    run_cleanly(
        &mut project.command(&format!("sync file://{}", project.path("remote").display())),
        0,
    );
    assert!(!project.list("remote/findings").is_empty());
    assert_files_are_clean(&project.path("remote"));
}
