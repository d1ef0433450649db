//! `cgfuzz api` finds a service's bugs, and the usual triage serves them.

mod common;
mod services;

use std::fs;
use std::process::Stdio;

use common::{Ran, wait_until};
use rustix::process::{Pid, Signal, kill_process};
use serde_json::json;
use services::{Site, post};

#[test]
fn bugs_are_found_from_outside_and_later_shown_fixed() {
    let site = Site::shop("plain_app.py");
    let ran = site
        .start_and_fuzz("--no-agent --iterations 1500")
        .expect(1);
    assert_eq!(ran.json()["coverage"]["kind"], "none");
    assert_eq!(
        ran.each("class"),
        ["KeyError", "ValueError", "ZeroDivisionError"]
    );
    assert_eq!(ran.each("reproducibility"), ["always"; 3]);
    let deep = ran
        .findings()
        .into_iter()
        .find(|finding| finding["function"] == "read_item")
        .unwrap();
    assert_eq!(site.methods(&deep), ["POST", "PUT", "GET"]);

    let replay = format!("replay {}", deep["id"].as_str().unwrap());
    assert!(
        site.project
            .cgfuzz(&replay)
            .expect(1)
            .says("running, as recorded")
            .stdout
            .contains("curl ")
    );
    site.project.write(
        "shop.py",
        site.project
            .text("shop.py")
            .replace("// item[\"pack_size\"]", ""),
    );
    site.project.cgfuzz(&replay).expect(0);
    assert_eq!(
        site.project
            .cgfuzz("triage --json")
            .expect(1)
            .each("status"),
        ["fixed", "known", "known"]
    );
}

#[test]
fn errors_without_a_traceback_are_told_apart_by_their_masked_message() {
    let word =
        json!({"name": "word", "in": "query", "required": true, "schema": {"type": "string"}});
    let mode = json!({"name": "mode", "in": "query", "schema": {"enum": ["a", "b"]}});
    let site = Site::unruly(&json!({"/echo": {"get": {"parameters": [word, mode]}}}));
    let _service = site.run();
    let ran = site.fuzz("--iterations 300").expect(1);
    assert_eq!(ran.each("class"), ["server-error"; 2]);
    assert_eq!(ran.each("function"), ["GET /echo"; 2]);
}

#[test]
fn a_service_that_dies_hangs_or_drops_is_restarted_and_reported() {
    let site = Site::unruly(
        &json!({"/die": {"get": {}}, "/drop": {"get": {}}, "/hang": {"get": {}}, "/fine": {"get": {}}}),
    );
    let ran = site
        .start_and_fuzz("--iterations 20 --timeout 2 --reproduction-attempts 1")
        .expect(1);
    assert_eq!(
        ran.each("class"),
        ["dropped-connection", "service-died", "timeout"]
    );
    assert_eq!(ran.each("function"), ["GET /die", "GET /drop", "GET /hang"]);
    assert!(
        std::net::TcpStream::connect(("127.0.0.1", site.port)).is_err(),
        "the service outlived cgfuzz"
    );
}

#[test]
fn a_death_that_nothing_undoes_is_stored_and_ends_the_run() {
    let site = Site::unruly(&json!({"/die": {"get": {}}}));
    let _service = site.run();
    site.fuzz("--iterations 20")
        .expect(2)
        .says("does not answer");
    assert_eq!(
        site.project.cgfuzz("report --json").expect(0).each("class"),
        ["service-died"]
    );
}

#[test]
fn machines_share_sequences_and_findings_but_keep_their_exclusions() {
    let word =
        json!({"name": "word", "in": "query", "required": true, "schema": {"type": "string"}});
    let paths = json!({"/echo": {"get": {"parameters": [word]}}, "/fine": {"get": {}}, "/notes": {"post": post("text")}});
    let (first, second) = (Site::unruly(&paths), Site::unruly(&paths));
    let (_services, sync) = (
        (first.run(), second.run()),
        format!(
            "--fail-on new --sync file://{}",
            first.project.path("remote").display()
        ),
    );
    for (name, request) in [
        (
            "echo",
            json!({"method": "GET", "path": "/echo", "values": {"query": {"word": "from-the-first"}}}),
        ),
        (
            "note",
            json!({"method": "POST", "path": "/notes", "values": {"body": {"text": "excluded"}}}),
        ),
    ] {
        first.project.write(
            &format!("corpus/openapi/{name}"),
            json!({"requests": [request]}).to_string(),
        );
    }
    let found = first
        .fuzz(&format!("--name openapi --iterations 100 {sync}"))
        .expect(1);

    let failing =
        json!({"method": "GET", "path": "/echo", "values": {"query": {"word": "letters"}}});
    second.project.write(
        "corpus/openapi/own",
        json!({"requests": [failing]}).to_string(),
    );
    let command = &mut second.api(&format!("--name openapi --exclude POST --time 100 {sync}"));
    let running = command
        .stdout(Stdio::piped())
        .stderr(Stdio::piped())
        .spawn()
        .unwrap();
    let log = second.project.path("requests.log");
    wait_until("the sequence is sent", || {
        fs::read_to_string(&log).is_ok_and(|log| log.contains("from-the-first"))
    });
    kill_process(Pid::from_child(&running), Signal::INT).unwrap();
    let known = Ran::from(running.wait_with_output().unwrap()).expect(0);
    assert_eq!(known.each("id"), found.each("id"));
    assert!(
        second
            .received()
            .iter()
            .all(|request| request["method"] == "GET")
    );
}

#[test]
fn another_machines_finding_is_not_sent_if_excluded_nor_closed_without_credentials() {
    let paths = json!({"/private": {"get": {}}, "/fine": {"get": {}}});
    let (first, second) = (Site::unruly(&paths), Site::unruly(&paths));
    let _services = (first.run(), second.run());
    let options = format!(
        "--iterations 20 --sync file://{}",
        first.project.path("remote").display()
    );
    let seed =
        json!({"method": "GET", "path": "/fine", "values": {"query": {"key": "s3cr3t-t0ken"}}});
    first
        .project
        .write("seed", json!({"requests": [seed, seed]}).to_string());
    Ran::of(
        first
            .api(&format!("{options} --seeds seed --bearer-env TOKEN"))
            .env("TOKEN", "s3cr3t-t0ken"),
    )
    .expect(1);
    Ran::of(
        first
            .project
            .program("grep")
            .args(["-r", "s3cr3t", "remote", "corpus"]),
    )
    .expect(1);

    Ran::of(
        second
            .api(&format!("{options} --exclude /private --bearer-env TOKEN"))
            .env("TOKEN", "s3cr3t-t0ken"),
    )
    .expect(0)
    .says("GET /private, which is excluded");
    assert!(
        second
            .received()
            .iter()
            .all(|request| !request["target"].to_string().contains("private"))
    );
    second.fuzz(&options).expect(2).says("fewer credentials");
    assert_eq!(
        second.project.cgfuzz("report --json").each("status"),
        ["known"]
    );
}

#[test]
fn a_failure_on_leftover_state_gets_the_request_that_left_it() {
    let site = Site::unruly(&json!({"/notes": {"get": {}, "post": post("text")}}));
    site.project.write(
        "seeds/1",
        r#"{"requests": [{"method": "POST", "path": "/notes", "values": {"body": {"text": ""}}}]}"#,
    );
    site.project.write(
        "seeds/2",
        r#"{"requests": [{"method": "GET", "path": "/notes"}]}"#,
    );
    let finding = site
        .start_and_fuzz("--seeds seeds --iterations 0")
        .expect(1)
        .only_finding();
    assert_eq!(site.methods(&finding), ["POST", "GET"]);
    assert_eq!(finding["reproducibility"], "always");
}

#[test]
fn a_finding_can_be_replayed_where_names_must_be_unique() {
    let site = Site::unruly(&json!({"/users": {"post": post("name")}, "/users/{id}": {"get": {}}}));
    let _service = site.run();
    let finding = site.fuzz("--iterations 50").expect(1).only_finding();
    assert_eq!(site.methods(&finding), ["POST", "GET"]);
    assert_eq!(finding["replays"]["crashes"], 3);
}

#[test]
fn secrets_stay_out_of_files_and_a_refusal_fixes_nothing() {
    let site = Site::unruly(&json!({"/private": {"get": {}}}));
    let service = site.run();
    site.fuzz("--iterations 5")
        .expect(2)
        .says("401 to every request");
    site.fuzz("--bearer-env CGFUZZ_TEST_UNSET")
        .expect(2)
        .says("set the environment variable CGFUZZ_TEST_UNSET");
    let mut command = site.api("--iterations 20 --bearer-env TOKEN --header X-Key:an0ther-secret");
    let ran = Ran::of(command.env("TOKEN", "s3cr3t-t0ken")).expect(1);
    assert!(!format!("{}{}", ran.stdout, ran.stderr).contains("s3cr3t"));
    Ran::of(
        site.project
            .program("grep")
            .args(["-rE", "s3cr3t|an0ther", "crashes", "corpus"]),
    )
    .expect(1);

    let triage = |token| {
        Ran::of(
            site.project
                .command("triage --json")
                .env("TOKEN", token)
                .env("CGFUZZ_HEADER_X_KEY", "k"),
        )
    };
    assert_eq!(
        triage("expired")
            .says("stays open: GET /private was answered 401")
            .each("status"),
        ["known"]
    );
    let mut replay = site.project.command(&format!(
        "replay {}",
        ran.only_finding()["id"].as_str().unwrap()
    ));
    Ran::of(
        replay
            .env("TOKEN", "expired")
            .env("CGFUZZ_HEADER_X_KEY", "k"),
    )
    .expect(2)
    .says("answered 401");
    drop(service);
    assert_eq!(
        triage("s3cr3t-t0ken")
            .expect(2)
            .says("does not answer")
            .each("status"),
        ["known"]
    );
}

#[test]
fn a_secret_that_a_link_brings_back_stays_out_of_files() {
    let site = Site::unruly(
        &json!({"/session": {"get": {}}, "/notes": {"get": {}, "post": post("text")}}),
    );
    let link = json!({"to": "/body/token", "reply": 0, "from": "/token"});
    let note = json!({"method": "POST", "path": "/notes", "values": {"body": {"text": "", "token": ""}}, "links": [link]});
    site.project.write(
        "seeds/1",
        json!({"requests": [{"method": "GET", "path": "/session"}, note]}).to_string(),
    );
    site.project.write(
        "seeds/2",
        r#"{"requests": [{"method": "GET", "path": "/notes"}]}"#,
    );
    let mut command = site.api("--seeds seeds --iterations 0 --bearer-env TOKEN --start");
    command
        .arg(format!("python3 unruly.py {}", site.port))
        .env("TOKEN", "s3cr3t-t0ken");
    assert_eq!(
        site.methods(&Ran::of(&mut command).expect(1).only_finding()),
        ["POST", "GET"]
    );
    assert!(
        site.received()
            .iter()
            .any(|request| request["body"].as_str().unwrap().contains("s3cr3t"))
    );
    Ran::of(
        site.project
            .program("grep")
            .args(["-r", "s3cr3t", "crashes", "corpus"]),
    )
    .expect(1);
}

#[test]
fn a_reply_that_breaks_the_description_is_a_finding_on_request() {
    let schema = json!({"properties": {"count": {"type": "integer"}}});
    let responses = json!({"2XX": {"content": {"application/json": {"schema": schema}}}});
    let site = Site::unruly(&json!({"/count": {"get": {"responses": responses}}}));
    let _service = site.run();
    site.fuzz("--iterations 5").expect(0);
    assert_eq!(
        site.fuzz("--iterations 5 --check-replies")
            .expect(1)
            .each("class"),
        ["spec-violation"]
    );
    site.project.write(
        "openapi.yaml",
        site.project
            .text("openapi.yaml")
            .replace("integer", "string"),
    );
    assert_eq!(
        site.project
            .cgfuzz("triage --json")
            .expect(0)
            .each("status"),
        ["fixed"]
    );
}

#[test]
#[ignore = "needs curl"]
fn curl_sends_what_cgfuzz_sent() {
    let site = Site::unruly(&json!({"/users": {"post": post("name")}, "/users/{id}": {"get": {}}}));
    let _service = site.run();
    let finding = site.fuzz("--iterations 50").expect(1).only_finding();
    (0..2).for_each(|_| site.assert_curl_gets_500(&finding));

    let awkward = "'\"$(touch run) `x` \\n \u{0}\n\u{1b}é%";
    for media_type in [
        "application/json",
        "application/x-www-form-urlencoded",
        "multipart/form-data",
    ] {
        let values = json!({"body": {"a": awkward, "f": awkward}, "query": {"q": awkward}, "cookie": {"c": awkward}, "header": {"X-A": awkward}});
        let request = json!({"method": "POST", "path": "/upload", "values": values, "media_type": media_type, "files": ["f"]});
        site.project
            .write("one.json", json!({"requests": [request]}).to_string());
        let mut replay = site.project.command(&format!(
            "replay one.json --url http://127.0.0.1:{} --basic-env LOGIN",
            site.port
        ));
        let shown = Ran::of(replay.env("LOGIN", "me:pass word"))
            .expect(1)
            .stdout;
        let commands = shown
            .split_once("in bash:\n")
            .unwrap()
            .1
            .lines()
            .next()
            .unwrap();
        Ran::of(
            site.project
                .program("bash")
                .args(["-ec", commands])
                .env("LOGIN", "me:pass word")
                .env("no_proxy", "*"),
        )
        .expect(0);
        let [.., ours, curls] = &site.received()[..] else {
            panic!("too few requests")
        };
        for part in [
            "/target",
            "/body",
            "/headers/cookie",
            "/headers/x-a",
            "/headers/content-type",
            "/headers/authorization",
        ] {
            assert_eq!(
                ours.pointer(part).expect(part),
                curls.pointer(part).expect(part)
            );
        }
    }
}

#[test]
fn the_nightly_job_takes_a_service() {
    let site = Site::unruly(&json!({"/upload": {"get": {}}, "/fine": {"get": {}}}));
    let keys = format!(
        "spec = 'openapi.yaml'\nurl = 'http://127.0.0.1:{0}'\nstart = 'python3 unruly.py {0}'",
        site.port
    );
    let defaults = "[defaults]\niterations = 20\ntimeout = 60\nmax-input-size = 64";
    site.project.write(
        "cgfuzz.toml",
        format!("{defaults}\n[targets.site]\n{keys}\n"),
    );
    site.project.cgfuzz("ci --time 10m").expect(1);
    assert_eq!(
        site.project
            .cgfuzz("report cgfuzz-state/crashes --json")
            .each("function"),
        ["GET /upload"]
    );
    site.project.cgfuzz("ci --time 10m").expect(0);
}
