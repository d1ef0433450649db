//! `--input socket`: the input is what a client sends to an unchanged server. The servers are the C files here.

#[path = "../common/mod.rs"]
mod common;

use std::io::ErrorKind;
use std::net::{TcpListener, UdpSocket};
use std::os::unix::net::{UnixListener, UnixStream};
use std::process::Stdio;

use common::{Project, Ran, repository};

const OVERFLOW: &[&str] = &["HELP\n", "LOGIN\n", "NAP\n", "NAME a-very-long-name\n"];
const ONLY_SEEDS: &str = "--iterations 0 --fail-on never --reproduction-attempts 1 --json";

fn with_sources(project: Project) -> Project {
    for name in [
        "commands.h",
        "styles.c",
        "lines.c",
        "outgoing.c",
        "libraries.c",
        "threads.c",
    ] {
        let source = repository().join("fuzzer/tests/servers").join(name);
        project.write(name, std::fs::read(source).unwrap());
    }
    project
}

/// A project in which cgfuzz has built `styles`.
fn built(project: Project, options: &str) -> Project {
    let project = with_sources(project);
    let line = format!("build styles.c -o styles {options} -pthread");
    project.cgfuzz(&line).expect(0);
    project
}

fn write_messages(project: &Project, name: &str, messages: &[&str]) {
    project.write(name, messages.join("~~next~~\n"));
}

fn replay(project: &Project, messages: &[&str], target: &str) -> Ran {
    write_messages(project, "input", messages);
    project.cgfuzz(&format!(
        "replay input --json --input socket --target {target}"
    ))
}

/// The exchange of a replay, as one line.
#[track_caller]
fn exchange(ran: &Ran) -> String {
    let step = |step: &serde_json::Value| {
        let arrow = if step["from"] == "client" { '>' } else { '<' };
        format!("{arrow}{}", step["text"].as_str().unwrap_or("end"))
    };
    let json = ran.json();
    let steps = json["exchange"]["steps"].as_array().unwrap();
    steps.iter().map(step).collect::<Vec<_>>().join(" ")
}

#[track_caller]
fn assert_overflows(project: &Project, target: &str) {
    let ran = replay(project, OVERFLOW, target).expect(1);
    assert_eq!(ran.bugs(), ["heap-buffer-overflow in set_name"], "{target}");
    let ending = r">LOGIN\n <welcome\n >NAP\n <done\n >NAME a-very-long-name\n";
    assert!(
        exchange(&ran).ends_with(ending),
        "{target}: {}",
        exchange(&ran)
    );
}

#[test]
fn a_server_is_recognised_and_its_bug_is_no_timeout() {
    let project = with_sources(Project::new());
    project.write("seed", "LOGIN\nNAME a-very-long-name\n");
    let ran = project.cgfuzz("run --target lines.c --seeds seed --iterations 200 --json");
    let ran = ran.expect(1).says("it waits for a client");
    assert_eq!(ran.bugs(), ["heap-buffer-overflow in set_name"]);

    // It is told to read stdin, so it is fuzzed in vain, and that is said.
    let line = "run --target lines.c --input stdin --iterations 20 --crashes other --json";
    let ran = project.cgfuzz(line).expect(2).says("--input socket");
    assert_eq!(ran.bugs(), [""; 0]);
    project.assert_nothing_is_left();
}

#[test]
fn a_thread_may_wait_for_every_signal_and_another_may_crash_after_the_reply() {
    let project = with_sources(Project::new());
    project.gcc("-g threads.c -o threads -pthread");
    let ran = replay(&project, &["a", "b"], "./threads").expect(0);
    assert!(exchange(&ran).starts_with(">a <ok >b <ok"));
    let ran = replay(&project, &["a", "W"], "./threads").expect(1);
    assert_eq!(ran.bugs(), ["null-dereference in work"]);
}

#[test]
fn a_server_that_cannot_be_served_is_an_error_and_no_timeout() {
    let project = with_sources(Project::new());
    project.gcc("-static -w lines.c -o lines");
    let ran = project.cgfuzz("run --target ./lines --timeout 0.2 --iterations 10");
    ran.expect(2)
        .says("only waits on a socket")
        .says("link it dynamically");
    assert_eq!(project.list("crashes"), [""; 0]);
}

#[test]
fn a_server_behind_a_script_or_with_a_thread_before_main_is_served() {
    let project = built(Project::new(), "--");
    for (name, lines) in [("last.sh", "exec"), ("first.sh", "")] {
        let program = project.path("styles");
        project.write(
            name,
            format!(
                "#!/bin/sh\n{lines} {} blocking\nexit 0\n",
                program.display()
            ),
        );
        Ran::of(project.program("chmod").args(["+x", name])).expect(0);
        assert_overflows(&project, &format!("./{name}"));
    }
    let project = built(project, "-- -DEARLY_THREAD");
    assert_overflows(&project, "./styles -- blocking");
    replay(&project, &["LOGIN"], "./styles -- blocking")
        .expect(0)
        .says("started anew");
    project.assert_nothing_is_left();
}

#[test]
fn a_bug_behind_a_login_is_found_minimized_replayed_exported_and_closed() {
    let project = built(Project::new(), "-- -DONE_BUG");
    // The real port is taken all the while.
    let taken = TcpListener::bind("127.0.0.1:0").unwrap();
    let port = taken.local_addr().unwrap().port().to_string();
    let cgfuzz = |line: &str| Ran::of(project.command(line).env("PORT", &port));
    // The server takes each read for one command, so only the seed's lines get past the login.
    project.write("seed", "HELP\nLOGIN\nHELP\nNAME al\nHELP\n");
    let ran = cgfuzz(
        "run --target ./styles --input socket --seeds seed --workers 2 --iterations 1500 --json -- blocking",
    );
    let finding = ran.expect(1).only_finding();
    assert_eq!(finding["function"], "set_name");
    let id = finding["id"].as_str().unwrap();
    let minimized = project.text(&format!("crashes/crash_{id}.bin"));
    assert_eq!(minimized, "LOGIN~~next~~\nNAME 00000000");

    let shown = cgfuzz(&format!("replay {id}")).expect(1).stdout;
    let expected = format!(
        "The exchange with tcp4:{port}:\n    server | hello\\n\n    client | LOGIN\n    server | welcome\\n\n    \
         client | NAME 00000000\n\n"
    );
    assert!(shown.starts_with(&expected), "{shown}");
    project.write("lines", "HELP\nLOGIN\nNAME a-very-long-name\n");
    let shown = cgfuzz("replay lines").expect(1).says("each line").stdout;
    assert!(shown.contains(r"\x1b[2Jno help") && !shown.contains('\x1b'));
    taken.set_nonblocking(true).unwrap();
    assert_eq!(taken.accept().unwrap_err().kind(), ErrorKind::WouldBlock);

    cgfuzz(&format!("export {id} -o out")).expect(0);
    let readme = project.text(&format!("out/{id}/README.md"));
    let send = readme
        .lines()
        .find(|line| line.contains("send.py"))
        .unwrap();
    drop(taken);
    let mut server = project.program("timeout");
    server
        .args(["60", "./styles", "blocking"])
        .env("PORT", &port);
    let server = server.stderr(Stdio::piped()).spawn().unwrap();
    let mut client = project.program("sh");
    Ran::of(client.args(["-c", send]).env("D", format!("out/{id}"))).expect(0);
    Ran::from(server.wait_with_output().unwrap()).says("heap-buffer-overflow");

    assert_eq!(
        cgfuzz("triage crashes --json").expect(1).each("status"),
        ["known"]
    );
    let mended = project
        .text("commands.h")
        .replace("malloc(8)", "malloc(256)");
    project.write("commands.h", mended);
    cgfuzz("build styles.c -o styles -- -DONE_BUG -pthread").expect(0);
    assert_eq!(
        cgfuzz("triage crashes --json").expect(0).each("status"),
        ["fixed"]
    );
    project.assert_nothing_is_left();
}

fn assert_every_style_is_served(project: &Project) {
    let styles = "blocking once stdio select poll epoll timer threads forks pool workers daemon daemon-pool ipv6 unix udp late-timer";
    for style in styles.split(' ') {
        let target = format!("./styles -- {style}");
        assert_overflows(project, &target);
        // Neither start-up's leak nor what the server still holds is a finding.
        let harmless = ["LOGIN\n", "KEEP\n", "LARGE\n", "NAP\n"];
        let ran = replay(project, &harmless, &target).expect(0);
        assert!(exchange(&ran).contains(r">NAP\n <done\n"), "{style}");
    }
    project.assert_nothing_is_left();
}

#[test]
fn every_style_of_server_is_served() {
    let project = built(Project::new(), "-- -D_FORTIFY_SOURCE=2");
    assert_every_style_is_served(&project);
    let ran = replay(&project, &["LOGIN", "", "CRASH"], "./styles -- new-udp").expect(1);
    assert_eq!(ran.bugs(), ["null-dereference in crash"]);
}

#[test]
#[ignore = "needs clang-19"]
fn every_style_of_server_is_served_under_a_static_sanitizer() {
    assert_every_style_is_served(&built(Project::with_compiler("clang-19"), "--"));
    for sanitizer in ["memory", "thread"] {
        let project = built(
            Project::with_compiler("clang-19"),
            &format!("--sanitize {sanitizer} --"),
        );
        for style in ["threads", "epoll", "ipv6", "udp", "daemon"] {
            replay(
                &project,
                &["LOGIN\n", "HELP\n"],
                &format!("./styles -- {style}"),
            )
            .expect(0);
        }
    }
}

#[test]
#[ignore = "needs libevent-dev and libuv1-dev"]
fn servers_on_event_libraries_are_served() {
    let project = with_sources(Project::new());
    let line = "build libraries.c -o server -- -levent -luv -pthread";
    project.cgfuzz(line).expect(0);
    for library in ["libevent", "libuv", "libuv-udp"] {
        assert_overflows(&project, &format!("./server -- {library}"));
        let line = format!(
            "run --target ./server --seed LOGIN --iterations 0 --crashes {library} -- {library}"
        );
        project
            .cgfuzz(&line)
            .expect(0)
            .says("it waits for a client");
    }
}

#[test]
fn a_stripped_server_that_others_built_is_served() {
    let project = with_sources(Project::new());
    project.gcc("-O2 -D_FORTIFY_SOURCE=2 -s -w styles.c -o styles -pthread");
    for style in ["select", "poll", "epoll", "forks", "daemon-pool", "udp"] {
        write_messages(&project, "seed", &["LOGIN", "CRASH"]);
        let line = format!(
            "run --target ./styles --seeds seed --seed HELP --crashes {style} --name {style} {ONLY_SEEDS} -- {style}"
        );
        let ran = project
            .cgfuzz(&line)
            .expect(0)
            .says("it waits for a client");
        assert_eq!(ran.each("class"), ["null-dereference"], "{style}");
    }
    project.assert_nothing_is_left();
}

#[test]
#[cfg(target_arch = "x86_64")]
fn a_stripped_server_is_searched_by_breakpoints() {
    let project = with_sources(Project::new());
    project.gcc("-O2 -s -w -DONE_BUG -DABORTS styles.c -o styles -pthread");
    // The first is forked at its wait, the second forks for each client, and the third is started anew.
    for style in ["epoll", "forks", "daemon-pool"] {
        write_messages(&project, "seed", &["LOGIN", "aaaaaaaa"]);
        let ran = project.cgfuzz(&format!(
            "run --target ./styles --seeds seed --crashes {style} --name {style} --iterations 20000 \
             --stop-on-first --timeout 20 --json -- {style}"
        ));
        let ran = ran.expect(1).says("with coverage by breakpoints");
        assert_eq!(ran.each("class"), ["abort"], "{style}");
    }
}

#[test]
fn a_hang_or_a_leak_is_found_in_the_thread_or_process_that_has_it() {
    let project = built(Project::new(), "--");
    for (style, command, class, function) in [
        ("blocking", "LOSE", "memory-leak", "lose"),
        ("stdio", "LOSE\n", "memory-leak", "lose"),
        ("udp", "LOSE", "memory-leak", "lose"),
        ("threads", "LOSE", "memory-leak", "lose"),
        ("workers", "LOSE", "memory-leak", "lose"),
        ("threads", "LOCK", "timeout", "lock_twice"),
        ("pool", "LOCK", "timeout", "lock_twice"),
        ("threads", "SLEEP", "timeout", "sleep_on"),
        ("forks", "SPIN", "timeout", "spin"),
        ("select", "SPIN", "timeout", "spin"),
    ] {
        let target = format!("./styles --timeout 0.5 -- {style}");
        let ran = replay(&project, &["LOGIN\n", command], &target).expect(1);
        let finding = ran.only_finding();
        let mut stack = finding["stack"].as_array().unwrap().iter();
        assert_eq!(finding["class"], class, "{style}");
        assert!(
            stack.any(|frame| frame["function"] == function),
            "{style}: {finding}"
        );
    }
    project.assert_nothing_is_left();
}

#[test]
fn the_search_sees_into_a_process_for_each_client_and_inputs_share_nothing() {
    let project = built(Project::new(), "--sanitize none -- -DONE_BUG -DABORTS");
    for style in ["forks", "epoll"] {
        let line = format!(
            "run --target ./styles --input socket --seed HELP --iterations 4000 --name {style} --crashes {style} --json -- {style}"
        );
        assert_eq!(
            project.cgfuzz(&line).expect(1).bugs(),
            ["abort in set_name"],
            "{style}"
        );
    }
    project.assert_nothing_is_left();
}

#[test]
fn a_port_is_chosen_and_a_program_that_is_no_server_is_an_error() {
    let project = built(Project::new(), "--");
    let ran = replay(&project, OVERFLOW, "./styles -- both").expect(0);
    ran.says("to tcp4:2121").says("also listens on udp4:2121");
    assert_overflows(&project, "./styles --port udp:2121 -- both");
    let ran = replay(&project, OVERFLOW, "./styles --port 99 -- both").expect(2);
    ran.says("choose from tcp4:2121, udp4:2121");
    let ran = replay(&project, OVERFLOW, "./styles -- no-such-style").expect(2);
    ran.says("never waited for a client: it exited with status 3")
        .says("usage: styles");
    replay(&project, OVERFLOW, "./styles -- @@")
        .expect(2)
        .says("drop --input socket");
    replay(&project, OVERFLOW, "./styles --port http")
        .expect(2)
        .says("tcp:N");

    write_messages(&project, "seeds/one", OVERFLOW);
    let table = "[targets.server]\ntarget = \"./styles\"\ninput = \"socket\"\nport = \"udp:2121\"\nargs = [\"both\"]\nseeds = [\"seeds\"]\n";
    project.write("cgfuzz.toml", table);
    let ran = project.cgfuzz("ci --replay-only --json").expect(1);
    assert_eq!(ran.each("function"), ["set_name"]);
    project.assert_nothing_is_left();
}

#[test]
fn a_server_reaches_no_other_and_spares_the_files_of_a_running_one() {
    let project = built(Project::new(), "--");
    let (tcp, udp) = std::iter::repeat_with(|| {
        let tcp = TcpListener::bind("127.0.0.1:0").unwrap();
        Some((
            tcp.try_clone().unwrap(),
            UdpSocket::bind(tcp.local_addr().unwrap()).ok()?,
        ))
    })
    .take(20)
    .flatten()
    .next()
    .unwrap();
    project.write("empty", "");
    let mut command = project.command("replay empty --target outgoing.c --json");
    command.env("OTHER", tcp.local_addr().unwrap().port().to_string());
    let ran = Ran::of(&mut command).expect(0);
    let told = "<tcp no, udp yes, sendto 1, raw no, child no";
    assert!(exchange(&ran).starts_with(told), "{}", exchange(&ran));
    tcp.set_nonblocking(true).unwrap();
    udp.set_nonblocking(true).unwrap();
    assert_eq!(tcp.accept().unwrap_err().kind(), ErrorKind::WouldBlock);
    assert_eq!(
        udp.recv(&mut [0]).unwrap_err().kind(),
        ErrorKind::WouldBlock
    );

    let path = project.path("running.sock");
    let _running = UnixListener::bind(&path).unwrap();
    let mut command = project.command("replay empty --target ./styles -- unix");
    Ran::of(command.env("SOCKET_PATH", &path))
        .expect(0)
        .says("running.sock");
    UnixStream::connect(&path).unwrap();

    project.write("running.pid", "1\n");
    let mut command = project.command("replay empty --target ./styles -- daemon");
    let ran = Ran::of(command.env("PID_FILE", project.path("running.pid")));
    ran.expect(0).says("it waits for a client");
    assert_eq!(project.text("running.pid"), "1\n");
}

#[test]
#[ignore = "needs gdb"]
fn gdb_stops_at_the_fault_in_any_process_of_a_server() {
    let project = built(Project::new(), "--");
    project.gcc("-g -w styles.c -o plain -pthread");
    write_messages(&project, "input", &["LOGIN\n", "CRASH\n"]);
    for target in [
        "./styles -- blocking",
        "./styles -- forks",
        "./styles -- daemon-pool",
        "./plain -- udp",
    ] {
        let ran = project
            .cgfuzz(&format!("replay input --gdb --target {target}"))
            .expect(1);
        let last_frame = ran.stdout.lines().rfind(|line| line.starts_with('#'));
        assert!(
            last_frame.unwrap_or_default().contains("crash ()"),
            "{target}: {}{}",
            ran.stdout,
            ran.stderr
        );
    }
}
