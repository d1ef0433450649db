//! The Python agent: lines, comparisons and tracebacks from within a service.

mod common;
mod services;

use common::{CGFUZZ, Ran};
use serde_json::Value;
use services::{Site, free_port};

/// Each of the shop's bugs is one finding with the shortest sequence.
fn check_findings(site: &Site, ran: &Ran) -> Vec<Value> {
    assert_eq!(ran.each("function"), ["quote", "quote", "read_item", "search"], "{}", ran.stderr);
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
    let ran = site.start_and_fuzz("--iterations 2000 --lcov lines.info --html lines").expect(1);
    check_findings(&site, &ran);
    let files = &ran.json()["files"];
    assert_eq!([&files[0]["file"], &files[1]["file"]], ["plain_app.py", "shop.py"]);
    assert!(files[1]["startup"].as_u64() > Some(0) && files[1]["fuzzing"].as_u64() > Some(0));
    assert_eq!(files[1]["covered"], files[1]["total"].as_u64().unwrap());
    assert!(site.project.text("lines.info").contains("shop.py\n"));
    assert!(site.project.text("lines/index.html").contains("back-ordered"));
}

#[test]
fn the_agent_serves_a_service_that_starts_elsewhere() {
    let (site, port) = (Site::shop("plain_app.py"), free_port().to_string());
    let _service =
        site.run_as(site.project.program(CGFUZZ).args(["agent", "--port", &port, "--", "python3"]));
    let ran = site
        .fuzz(&format!("--iterations 2000 --coverage-format lcov --coverage-host 127.0.0.1:{port}"))
        .expect(1);
    check_findings(&site, &ran);
    assert!(
        std::net::TcpStream::connect(format!("127.0.0.2:{port}")).is_err(),
        "it listens on every address"
    );
}

#[test]
fn the_agent_does_nothing_unless_switched_on() {
    let site = Site::shop("plain_app.py");
    let folder = site.project.cgfuzz("agent --print-path").expect(0).stdout;
    let check = "import sys; print('sitecustomize' in sys.modules, 'cgfuzz_runtime' in sys.modules)";
    let ran = Ran::of(site.project.program("python3").args(["-c", check]).env("PYTHONPATH", folder.trim()));
    assert_eq!(ran.stdout, "True False\n");
}

fn check_framework(app: &'static str) {
    let site = Site::shop(app);
    let findings = check_findings(&site, &site.start_and_fuzz("--iterations 2000").expect(1));
    let _service = site.run();
    findings.iter().for_each(|finding| site.assert_curl_gets_500(finding));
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
