//! What happens to cgfuzz itself: signals, kills, a full disk, a rival run, a rebuild under its feet.

mod common;

use std::io::{BufRead, BufReader, Read};
use std::process::Child;
use std::time::Duration;

use common::{Project, Ran, harness, wait_until};
use rustix::process::{Pid, Signal, kill_process};

/// A bug for each of 26 first letters.
fn many_bugs() -> String {
    let cases = (b'a'..=b'z')
        .map(|letter| format!("case {letter}: nowhere[{letter}] = {letter}; break;\n"));
    harness(&format!(
        "if (size > 1) switch (data[0]) {{\n{}}}",
        cases.collect::<String>()
    ))
}

fn signal(child: &Child, signal: Signal) {
    kill_process(Pid::from_child(child), signal).unwrap();
}

/// Reads stderr up to the first line that has `words`, and returns the rest of it.
fn read_until(child: &mut Child, words: &str) -> impl Read + use<> {
    let mut stderr = BufReader::new(child.stderr.take().unwrap());
    assert!(
        stderr
            .by_ref()
            .lines()
            .any(|line| line.unwrap().contains(words)),
        "never said {words:?}"
    );
    stderr
}

#[test]
fn ctrl_c_and_sigterm_end_with_the_summary() {
    let project = Project::new();
    project.build(
        "t",
        &harness("if (size == 1 && data[0] == 'X') abort();"),
        "",
    );
    for (interrupt, status) in [(Signal::INT, "new"), (Signal::TERM, "known")] {
        let mut child = project.spawn("run --target t --seed X --timeout 60 --workers 2 --json");
        let _stderr = read_until(&mut child, "abort in");
        signal(&child, interrupt);
        let ran = Ran::from(child.wait_with_output().unwrap()).expect(1);
        assert_eq!(
            (&ran.json()["stop_reason"], &ran.only_finding()["status"]),
            (&"interrupted".into(), &status.into())
        );
        project.assert_nothing_is_left();
    }
}

fn survives_kills(count: u64) {
    let project = Project::new();
    project.build("t", &many_bugs(), "--sanitize none");
    for round in 0..count {
        // A new directory now and then, so that kills keep landing in first writes too.
        let crashes = format!("crashes{}", round / 4);
        let mut child = project.spawn(&format!(
            "run --target t --crashes {crashes} --workers 2 --timeout 60 --rng-seed {round} --time 120"
        ));
        let mut stderr = BufReader::new(read_until(&mut child, "fuzzing with"));
        let mut said = String::new();
        // The last kill in each directory waits for a finding, so that there is one to lose.
        let must_find = round % 4 == 3;
        while must_find && !said.contains("new: ") {
            assert_ne!(stderr.read_line(&mut said).unwrap(), 0, "{said}");
        }
        std::thread::sleep(Duration::from_micros(
            round.wrapping_mul(0x9e37_79b9_7f4a_7c15) % 300_000,
        ));
        signal(&child, Signal::KILL);
        child.wait().unwrap();
        stderr.read_to_string(&mut said).unwrap();
        wait_until("the target has ended", || project.leftovers().is_empty());

        let report = project
            .cgfuzz(&format!("report {crashes} --json"))
            .expect(0);
        assert_eq!(report.json()["damaged"], serde_json::json!([]));
        // No run has finished, so nothing may have turned known.
        assert!(report.each("status").iter().all(|status| status == "new"));
        assert!(
            report
                .each("input")
                .iter()
                .all(|input| project.read(input).len() > 1)
        );
        let announced: Vec<_> = said
            .lines()
            .filter_map(|line| line.strip_prefix("new: ")?.get(..16))
            .collect();
        assert!(!must_find || !announced.is_empty(), "{said}");
        for id in announced {
            assert!(
                report.each("id").iter().any(|stored| stored == id),
                "{id} is lost"
            );
        }
    }
    let finished = project.cgfuzz(&format!(
        "triage crashes{} --target t --timeout 60 --json",
        (count - 1) / 4
    ));
    let verdicts = finished.each("reproducibility");
    assert!(!verdicts.is_empty());
    assert!(verdicts.iter().all(|verdict| verdict == "always"));
    assert!(
        project
            .list(&format!("crashes{}/inbox", (count - 1) / 4))
            .iter()
            .all(|name| name.starts_with('.'))
    );
}

#[test]
fn a_kill_loses_nothing_and_leaves_nothing() {
    survives_kills(12);
}

#[test]
#[ignore = "takes a minute"]
fn nor_do_two_hundred_kills() {
    survives_kills(200);
}

#[test]
#[ignore = "needs to mount a small file system, in a user namespace or as root"]
fn a_full_disk_stops_the_run_and_damages_nothing() {
    let project = Project::new();
    project.build("t", &many_bugs(), "--sanitize none");
    let script = "mkdir small && mount -t tmpfs -o size=96k none small && \
        { \"$0\" run --target t --crashes small/crashes --time 100; echo \"status $?\" >&2; } && \
        \"$0\" report small/crashes --json";
    let ran = Ran::of(
        project
            .program("unshare")
            .args(["-rm", "sh", "-c", script, common::CGFUZZ]),
    );
    let ran = ran.expect(0).says("free some space").says("status 2");
    assert_eq!(ran.json()["damaged"], serde_json::json!([]));
}

#[test]
fn two_runs_share_a_crash_directory_and_a_corpus() {
    let project = Project::new();
    project.build("t", &many_bugs(), "--sanitize none");
    let seeds: Vec<_> = ('a'..='z')
        .map(|letter| format!("--seed {letter}zz"))
        .collect();
    let line = format!(
        "run --target t --iterations 500 --timeout 60 --reproduction-attempts 1 --json {}",
        seeds.join(" ")
    );
    let runs = [project.spawn(&line), project.spawn(&line)]
        .map(|child| Ran::from(child.wait_with_output().unwrap()).expect(1));
    let report = project.cgfuzz("report --json");
    assert_eq!(report.findings().len(), 26);
    assert!(runs.iter().all(|run| run.each("id") == report.each("id")));
    assert!(
        report
            .findings()
            .iter()
            .all(|finding| finding["minimized_size"] == 2)
    );
}

#[test]
fn a_rebuild_during_a_run_does_not_corrupt_it() {
    let project = Project::new();
    let gate = project.path("go");
    let body = format!("if (size && access({gate:?}, F_OK) == 0)\n  *nowhere = 1;");
    project.build("t", &harness(&body), "--sanitize address");
    let mut child = project.spawn("run --target t --stop-on-first --timeout 60 --json");
    let _stderr = read_until(&mut child, "fuzzing with");
    project.build(
        "t",
        &("\n".repeat(5) + &harness("if (size > 9) sink = 2;")),
        "--sanitize none",
    );
    project.write("go", "");
    let finding = Ran::from(child.wait_with_output().unwrap())
        .expect(1)
        .only_finding();
    let line = harness(&body)
        .lines()
        .position(|line| line.contains("*nowhere = 1"))
        .unwrap()
        + 1;
    assert_eq!(
        (&finding["line"], &finding["reproducibility"]),
        (&line.into(), &"always".into())
    );
}
