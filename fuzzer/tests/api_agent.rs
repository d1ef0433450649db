//! The Python agent: lines, comparisons and tracebacks from within a service.

mod common;
mod services;

use std::io::{Read, Write};
use std::net::TcpListener;

use common::{CGFUZZ, Ran};
use serde_json::{Value, json};
use services::{Site, free_port};

/// Each of the shop's bugs is one finding with the shortest sequence.
fn check_findings(site: &Site, ran: &Ran) -> Vec<Value> {
    assert_eq!(
        ran.each("function"),
        ["quote", "quote", "read_item", "search"],
        "{}",
        ran.stderr
    );
    assert_eq!(ran.each("reproducibility"), ["always"; 4]);
    for finding in ran.findings() {
        let shortest: &[&str] = match finding["function"].as_str() {
            Some("read_item") => &["POST", "PUT", "GET"],
            Some("search") => &["GET"],
            _ => &["POST"],
        };
        assert_eq!(site.methods(&finding), shortest);
    }
    ran.findings()
}

#[test]
fn the_injected_agent_leads_to_every_bug_and_tells_start_up_from_requests() {
    let site = Site::shop("plain_app.py");
    let ran = site
        .start_and_fuzz("--iterations 2000 --lcov lines.info --html lines")
        .expect(1);
    check_findings(&site, &ran);
    let files = &ran.json()["files"];
    assert_eq!(
        [&files[0]["file"], &files[1]["file"]],
        ["plain_app.py", "shop.py"]
    );
    assert!(files[1]["startup"].as_u64() > Some(0) && files[1]["fuzzing"].as_u64() > Some(0));
    assert_eq!(files[1]["covered"], files[1]["total"].as_u64().unwrap());
    assert!(site.project.text("lines.info").contains("shop.py\n"));
    assert!(
        site.project
            .text("lines/index.html")
            .contains("back-ordered")
    );
}

#[test]
fn a_magic_value_of_an_optional_parameter_is_solved_without_a_search() {
    let site = Site::shop("plain_app.py");
    let ran = site
        .start_and_fuzz("--iterations 12 --exclude /items* --exclude /quotes")
        .expect(1);
    assert_eq!(
        site.requests(&ran.only_finding())[0]["values"]["query"]["q"],
        "status:back-ordered"
    );
}

#[test]
fn the_agent_serves_a_service_that_starts_elsewhere() {
    let (site, port) = (Site::shop("plain_app.py"), free_port().to_string());
    let _service = site.run_as(
        site.project
            .program(CGFUZZ)
            .args(["agent", "--port", &port, "--", "python3"]),
    );
    let ran = site
        .fuzz(&format!(
            "--iterations 2000 --coverage-format lcov --coverage-host 127.0.0.1:{port}"
        ))
        .expect(1);
    check_findings(&site, &ran);
    let again = site
        .fuzz(&format!("--iterations 0 --coverage-host 127.0.0.1:{port}"))
        .json();
    assert!(
        again["files"][1]["seeds"].as_u64() > Some(20),
        "a second search is not told of old lines: {again}"
    );
    assert!(
        std::net::TcpStream::connect(format!("127.0.0.2:{port}")).is_err(),
        "it listens on every address"
    );
}

#[test]
fn the_agent_does_nothing_unless_switched_on() {
    let site = Site::shop("plain_app.py");
    let folder = site.project.cgfuzz("agent --print-path").expect(0).stdout;
    let check =
        "import sys; print('sitecustomize' in sys.modules, 'cgfuzz_runtime' in sys.modules)";
    let ran = Ran::of(
        site.project
            .program("python3")
            .args(["-c", check])
            .env("PYTHONPATH", folder.trim()),
    );
    assert_eq!(ran.stdout, "True False\n");
}

#[test]
fn a_tracer_sees_the_same_lines_with_the_agent_as_without() {
    let site = Site::shop("plain_app.py");
    let trace = "import sys\nlines = set()\n\
        def trace(frame, *_):\n    if frame.f_code.co_filename.endswith('shop.py'):\n        lines.add(frame.f_lineno)\n        return trace\n\
        sys.settrace(trace)\nimport shop\nshop.search('a')\nshop.quote({})\nprint(sorted(lines))";
    let plain = Ran::of(site.project.program("python3").args(["-c", trace]))
        .expect(0)
        .stdout;
    let mut agent = site
        .project
        .command(&format!("agent --port {} -- python3 -c", free_port()));
    assert_eq!(Ran::of(agent.arg(trace)).expect(0).stdout, plain);
    assert!(plain.split(',').count() > 20, "{plain}");
}

#[test]
fn an_agent_that_measures_the_wrong_code_is_pointed_out() {
    let site = Site::shop("plain_app.py");
    let start = format!(
        "python3 -c 'import runpy; runpy.run_path(\"plain_app.py\", run_name=\"__main__\")' {}",
        site.port
    );
    let fuzz = |module| {
        let options = format!("--iterations 0 --fail-on never --instrument {module} --start");
        Ran::of(site.api(&options).arg(&start)).expect(0)
    };
    fuzz("shopp").says("saw no request run any line");
    assert!(!fuzz("shop").stderr.contains("saw no request"));
}

#[test]
fn another_agent_is_sent_only_the_documented_request() {
    let site = Site::unruly(&json!({"/fine": {"get": {}}}));
    let (_service, listener) = (site.run(), TcpListener::bind("127.0.0.1:0").unwrap());
    let address = listener.local_addr().unwrap();
    let agent = std::thread::spawn(move || {
        let (mut stream, mut request, mut is_started) =
            (listener.accept().unwrap().0, [0; 8], false);
        while stream.read_exact(&mut request).is_ok() {
            assert_eq!(request, [0x01, 0xC0, 0xC0, 0x10, 0x07, 0x40, 0x01, 0x01]);
            let [early, late] = [!is_started, is_started].map(u8::from);
            let text = format!(
                "TN:\nSF:unruly.py\nDA:9,{late},-\nDA:3,{early},-\nDA:12,0,-\nend_of_record\n"
            );
            for part in [
                &[0x11][..],
                &(text.len() as u32).to_le_bytes(),
                text.as_bytes(),
                &[0x20],
            ] {
                stream.write_all(part).unwrap();
            }
            is_started = true;
        }
    });
    let ran = site
        .fuzz(&format!(
            "--iterations 20 --coverage-format lcov --coverage-host {address}"
        ))
        .expect(0)
        .json();
    agent.join().unwrap();
    assert_eq!(
        ran["coverage"],
        json!({"kind": "lines", "covered": 2, "total": 3})
    );
    assert_eq!(ran["files"][0]["startup"], 1);
}

fn check_framework(app: &'static str) {
    let site = Site::shop(app);
    let findings = check_findings(&site, &site.start_and_fuzz("--iterations 2000").expect(1));
    let _service = site.run();
    findings
        .iter()
        .for_each(|finding| site.assert_curl_gets_500(finding));
}

#[test]
#[ignore = "needs flask and curl"]
fn flask() {
    check_framework("flask_app.py");
}

#[test]
#[ignore = "needs fastapi, uvicorn and curl"]
fn fastapi() {
    check_framework("fastapi_app.py");
}
