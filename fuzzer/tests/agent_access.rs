//! The Python agent gives compared values and tracebacks only to its own user, or for its token.

mod common;
mod services;

use std::io::{Read, Write};
use std::net::{TcpListener, TcpStream};

use common::{CGFUZZ, PATIENCE, Ran};
use services::{Running, Site, free_port};

const TOKEN: &str = "madeUp0123madeUp4567madeUp89abcdMadeUp0123madeUp4567madeUp89abcd";
const DUMP: u8 = 0x40;
const COMPARISONS: u8 = 0x44;
const UNLOCK: u8 = 0x47;

fn ask(agent: &mut TcpStream, command: u8, argument: &[u8]) -> String {
    agent.set_read_timeout(Some(PATIENCE)).unwrap();
    agent
        .write_all(
            &[
                &[0x01, 0xC0, 0xC0, 0x10, 0x07, command, 0x01, 0x00],
                argument,
            ]
            .concat(),
        )
        .unwrap();
    let mut take = |size: usize| {
        let mut bytes = vec![0; size];
        agent.read_exact(&mut bytes).unwrap();
        bytes
    };
    let mut text = Vec::new();
    while take(1) == [0x11] {
        let size = u32::from_le_bytes(take(4).try_into().unwrap());
        text.extend(take(size as usize));
    }
    String::from_utf8(text).unwrap()
}

fn unlock(agent: &mut TcpStream, token: &str) {
    ask(
        agent,
        UNLOCK,
        &[&(token.len() as u32).to_le_bytes(), token.as_bytes()].concat(),
    );
}

/// A service whose agent believes that another user started it, which needs no root.
fn run_as_another_user(site: &Site, port: u16) -> Running {
    site.project.write(
        "site/sitecustomize.py",
        "import os\nuser = os.geteuid() + 1\nos.geteuid = lambda: user\n",
    );
    let mut agent = site.project.program(CGFUZZ);
    agent.args(["agent", "--port", &port.to_string(), "--", "python3"]);
    site.run_as(
        agent
            .env("PYTHONPATH", site.project.path("site"))
            .env("CGFUZZ_AGENT_TOKEN", TOKEN),
    )
}

#[test]
fn another_user_gets_line_numbers_and_nothing_else() {
    let (site, port) = (Site::shop("plain_app.py"), free_port());
    let _service = run_as_another_user(&site, port);
    let connect = || TcpStream::connect(("127.0.0.1", port)).unwrap();
    let mut stranger = connect();
    assert!(ask(&mut stranger, DUMP, &[]).contains("shop.py\nDA:"));
    for token in ["", "wrong", &TOKEN[..32]] {
        unlock(&mut stranger, token);
        (0x41..=0x46).for_each(|command| assert_eq!(ask(&mut stranger, command, &[]), ""));
    }
    let mut holder = connect();
    unlock(&mut holder, TOKEN);
    assert_eq!(ask(&mut holder, COMPARISONS, &[]), "[]");
    assert!(
        !ask(&mut stranger, DUMP, &[]).contains("DA:"),
        "it can take the lines from a search"
    );
}

#[test]
fn cgfuzz_needs_the_token_of_another_users_agent() {
    let (site, port) = (Site::shop("plain_app.py"), free_port());
    let _service = run_as_another_user(&site, port);
    let options = format!("--iterations 0 --fail-on never --coverage-host 127.0.0.1:{port}");
    let ran = Ran::of(site.api(&options).env("CGFUZZ_AGENT_TOKEN", TOKEN))
        .expect(0)
        .says("comparisons");
    assert!(ran.json()["files"][1]["startup"].as_u64() > Some(0));
    site.fuzz(&options).expect(2).says("set CGFUZZ_AGENT_TOKEN");
    Ran::of(site.api(&options).env("CGFUZZ_AGENT_TOKEN", "wrong0123"))
        .expect(2)
        .says("set CGFUZZ_AGENT_TOKEN");
}

#[test]
fn an_injected_agent_tells_nothing_to_a_listener_without_the_token() {
    let (site, listener) = (
        Site::shop("plain_app.py"),
        TcpListener::bind("127.0.0.1:0").unwrap(),
    );
    let folder = site.project.cgfuzz("agent --print-path").expect(0).stdout;
    let mut python = site.project.program("python3");
    python
        .env("PYTHONPATH", folder.trim())
        .env("CGFUZZ_AGENT_TOKEN", TOKEN);
    python.env(
        "CGFUZZ_AGENT_CONNECT",
        listener.local_addr().unwrap().port().to_string(),
    );
    let _service = site.run_as(&mut python);
    let (mut agent, mut greeting) = (listener.accept().unwrap().0, [0; 32]);
    agent.read_exact(&mut greeting).unwrap();
    unlock(&mut agent, str::from_utf8(&greeting).unwrap());
    assert_eq!(ask(&mut agent, COMPARISONS, &[]), "");
    assert!(!ask(&mut agent, DUMP, &[]).contains("DA:"));
    unlock(&mut agent, TOKEN);
    assert_eq!(ask(&mut agent, COMPARISONS, &[]), "[]");
}

#[test]
fn cgfuzz_takes_nothing_for_its_agent_that_lacks_the_token() {
    let site = Site::shop("plain_app.py");
    let start = format!(
        "CGFUZZ_AGENT_TOKEN={TOKEN} python3 plain_app.py {}",
        site.port
    );
    Ran::of(
        site.api("--iterations 0 --fail-on never --start")
            .arg(start),
    )
    .says("without a coverage agent");
}
