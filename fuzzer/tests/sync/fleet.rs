//! Three fuzzers converge, whatever happens to them and to the store.

use std::fs::File;
use std::process::{Child, Command};

use rustix::process::{Pid, Signal, kill_process};
use serde_json::Value;

use crate::common::{Project, Ran, harness, wait_until};
use crate::is_word;
use crate::servers::{Server, Share};

/// Each opens a branch, or is a bug, that no search finds by itself.
const BRANCHES: [&str; 4] = [
    "branch-first",
    "branch-secnd",
    "branch-third",
    "branch-later",
];
const BUGS: [&str; 2] = ["bug-the-null", "bug-an-abort"];

fn source() -> String {
    let branches = BRANCHES
        .iter()
        .enumerate()
        .map(|(number, word)| format!("if {}\n  sink = {number};\n", is_word(0, word)));
    let bugs = format!(
        "if {} *nowhere = 1;\nif {} abort();",
        is_word(0, BUGS[0]),
        is_word(0, BUGS[1])
    );
    harness(&format!(
        "usleep(200);\nif (size < 12) return 0;\n{}{bugs}",
        branches.collect::<String>()
    ))
}

fn command(server: &dyn Server, machine: &Project, line: &str) -> Command {
    let mut command = machine.command(&line.replace("URL", &server.url()));
    server.prepare(&mut command);
    command
}

struct Fuzzer<'a>(&'a Project, Child);

impl<'a> Fuzzer<'a> {
    fn start(server: &dyn Server, machine: &'a Project, options: &str) -> Self {
        let line = format!(
            "run --target t --json --fail-on never --sync URL --sync-interval 200ms {options}"
        );
        let file = |name| File::create(machine.path(name)).unwrap();
        Self(
            machine,
            command(server, machine, &line)
                .stdout(file("out"))
                .stderr(file("err"))
                .spawn()
                .unwrap(),
        )
    }

    fn finish(mut self) -> Value {
        kill_process(Pid::from_child(&self.1), Signal::INT).unwrap();
        let status = self.1.wait().unwrap().code();
        Ran {
            status,
            stdout: self.0.text("out"),
            stderr: self.0.text("err"),
        }
        .expect(0)
        .json()
    }
}

impl Drop for Fuzzer<'_> {
    fn drop(&mut self) {
        let _ = self.1.kill();
        let _ = self.1.wait();
    }
}

fn has(machine: &Project, word: &str) -> bool {
    let read =
        |name: &String| std::fs::read(machine.path("corpus/t").join(name)).unwrap_or_default();
    machine
        .list("corpus/t")
        .iter()
        .any(|name| read(name).starts_with(word.as_bytes()))
}

fn findings(machine: &Project) -> usize {
    machine
        .list("crashes")
        .iter()
        .filter(|name| name.split('.').nth(1) == Some("json"))
        .count()
}

/// Every machine must have the same two findings, and a corpus that reaches the same lines.
fn assert_all_see_the_same(server: &dyn Server, machines: &[Project], minimizer: &Project) {
    let mut views = Vec::new();
    for machine in machines.iter().chain([minimizer]) {
        let report = Ran::of(&mut command(server, machine, "report --sync URL --json")).expect(0);
        let facts = |finding: &Value| {
            ["id", "status", "hits", "minimized_size"].map(|field| finding[field].to_string())
        };
        let mut findings: Vec<_> = report.findings().iter().map(facts).collect();
        findings.sort();
        // One build measures every machine's own corpus; the minimizer has only the common one.
        let corpus = machine.path("corpus/t").display().to_string();
        let sync = if std::ptr::eq(machine, minimizer) {
            "--sync URL"
        } else {
            ""
        };
        let lines = Ran::of(&mut command(
            server,
            minimizer,
            &format!("cov --target t.c --name t --corpus {corpus} --lcov lines {sync}"),
        ));
        lines.expect(0);
        let missed: Vec<_> = minimizer
            .text("lines")
            .lines()
            .filter(|line| line.starts_with("DA:") && line.ends_with(",0"))
            .map(str::to_owned)
            .collect();
        views.push((findings, missed));
    }
    assert!(
        views
            .iter()
            .all(|view| *view == views[0] && view.0.len() == 2),
        "{views:#?}"
    );
}

pub fn converge(server: &mut dyn Server) {
    let machines = ["none", "none", "address"].map(|sanitizers| {
        let machine = Project::new();
        machine.build("t", &source(), &format!("--sanitize {sanitizers}"));
        machine
    });
    let [first, second, third] = &machines;

    // The only pack of one branch is damaged before anyone has read it.
    first.write("corpus/t/seed", BRANCHES[0]);
    Ran::of(&mut command(server, first, "sync URL --target t")).expect(0);
    server.overwrite(
        &format!("corpus/t/packs/{}", server.list("corpus/t/packs")[0]),
        "garbage",
    );
    let doomed = Fuzzer::start(
        server,
        second,
        &format!("--machine killed --seed {} --seed {}", BRANCHES[1], BUGS[0]),
    );
    wait_until("the damage is seen", || {
        second.text("err").contains("is damaged")
    });
    let one = Fuzzer::start(server, first, "--machine one");
    let three = Fuzzer::start(
        server,
        third,
        &format!(
            "--machine three --seed {} --seed {}-long",
            BRANCHES[2], BUGS[0]
        ),
    );
    wait_until("three branches have spread", || {
        machines
            .iter()
            .all(|machine| BRANCHES[..3].iter().all(|word| has(machine, word)))
    });

    // One machine is killed, and finds more while the store is away.
    drop(doomed);
    server.stop();
    let two = Fuzzer::start(
        server,
        second,
        &format!("--machine two --seed {} --seed {}", BRANCHES[3], BUGS[1]),
    );
    wait_until("the outage is seen", || {
        second.text("err").contains("sent later") && findings(second) == 2
    });
    server.resume();

    let minimizer = Project::new();
    minimizer.build("t", &source(), "--sanitize none");
    let compacted = Ran::of(&mut command(
        server,
        &minimizer,
        "cmin --target t --sync URL --json",
    ))
    .expect(0)
    .json();
    assert!(
        compacted["sync"]["packs_removed"].as_u64() > compacted["sync"]["packs_written"].as_u64(),
        "{compacted}"
    );
    let is_complete = |machine: &Project| {
        BRANCHES.iter().all(|word| has(machine, word)) && findings(machine) == 2
    };
    wait_until("all have all", || machines.iter().all(is_complete));
    let results = [one, two, three].map(Fuzzer::finish);
    assert_eq!(results[0]["coverage"], results[1]["coverage"]);

    assert_all_see_the_same(server, &machines, &minimizer);

    let status = Ran::of(&mut command(server, &minimizer, "sync URL --status --json"))
        .expect(0)
        .json();
    let finished = status["machines"]
        .as_array()
        .unwrap()
        .iter()
        .filter(|row| row["state"] == "finished");
    let finished: Vec<_> = finished
        .map(|row| (&row["name"], &row["covered"]))
        .collect();
    let covered = |number: usize| &results[number]["coverage"]["covered"];
    assert_eq!(
        finished,
        [
            (&"one".into(), covered(0)),
            (&"three".into(), covered(2)),
            (&"two".into(), covered(1))
        ]
    );
}

#[test]
fn through_a_directory() {
    converge(&mut Share::start());
}
