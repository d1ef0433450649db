//! `cgfuzz ci` and `cgfuzz init`. Targets end by `iterations`, so that a busy machine changes no result.

mod common;

use std::fs;
use std::path::Path;

use common::{PATIENCE, Project, Ran, harness, wait_until};
use rustix::process::{Pid, Signal, kill_process};
use serde_json::Value;

const JOB: &str = "ci --time 10m --json";
const QUICK: &str =
    "[defaults]\niterations = 2000\nrng-seed = 1\nseed = [\"hello\", \"BUG\"]\ntimeout = 20\n";
const CLEAN: &str = "if (size > 0 && data[0] == 'h') sink = 1;";
const BUGGY: &str = "if (size > 2 && memcmp(data, \"BUG\", 3) == 0) *nowhere = 1;";

fn table(name: &str, keys: &str) -> String {
    format!("[targets.{name}]\ntarget = \"{name}.c\"\n{keys}\n")
}

fn with_target(body: &str, keys: &str) -> Project {
    let project = Project::new();
    project.write("parser.c", harness(body));
    project.write("cgfuzz.toml", format!("{QUICK}{}", table("parser", keys)));
    project
}

fn target(ran: &Ran, name: &str) -> Value {
    ran.json()["targets"]
        .as_array()
        .unwrap()
        .iter()
        .find(|target| target["name"] == name)
        .unwrap()
        .clone()
}

fn alerts(project: &Project) -> Vec<String> {
    let sarif: Value =
        serde_json::from_slice(&project.read("cgfuzz-reports/findings.sarif")).unwrap();
    let key = |result: &Value| {
        let file = &result["locations"][0]["physicalLocation"]["artifactLocation"]["uri"];
        format!(
            "{} {file} {}",
            result["ruleId"], result["partialFingerprints"]
        )
    };
    let mut keys: Vec<_> = sarif["runs"][0]["results"]
        .as_array()
        .unwrap()
        .iter()
        .map(key)
        .collect();
    keys.sort();
    keys
}

/// Waits for the process whose id a build command wrote to `file`.
fn started(project: &Project, file: &str) -> String {
    let id = || fs::read_to_string(project.path(file)).unwrap_or_default();
    wait_until("the build starts", || id().ends_with('\n'));
    id().trim().to_owned()
}

fn wait_for_end(process: &str) {
    let stat = || fs::read_to_string(format!("/proc/{process}/stat"));
    wait_until("the build's process ends", || {
        stat().map_or(true, |stat| stat.contains(") Z "))
    });
}

/// Each night has a fresh checkout in another place, and the state under another name.
#[test]
fn four_nights() {
    let mut before: Option<(Project, String)> = None;
    let mut first_alerts = Vec::new();
    let nights = [
        (true, 1, "new"),
        (true, 0, "known"),
        (false, 0, "fixed"),
        (true, 1, "regressed"),
    ];
    for (night, (has_bugs, exit, status)) in nights.into_iter().enumerate() {
        let (project, state, moved) = (
            Project::new(),
            format!("cache/night{night}"),
            "\n".repeat(night),
        );
        project.write(
            "fuzz/parser.c",
            moved.clone() + &harness(if has_bugs { BUGGY } else { CLEAN }),
        );
        // Only the first night has the seed, so the later ones go by what the state remembers.
        let search = if night == 0 {
            "iterations = 2000\nseed = \"BUG\""
        } else {
            "iterations = 1"
        };
        let targets = "[targets.parser]\nbuild = \"cgfuzz build fuzz/parser.c -o out/parser\"\ntarget = \"out/parser\"\n";
        project.write(
            "cgfuzz.toml",
            format!("[defaults]\ntimeout = 20\n{search}\n{targets}"),
        );
        if let Some((old, old_state)) = before.take() {
            fs::create_dir(project.path("cache")).unwrap();
            fs::rename(old.path(&old_state), project.path(&state)).unwrap();
        }
        let ran = project
            .cgfuzz(&format!("{JOB} --state {state}"))
            .expect(exit);
        assert_eq!(ran.each("status"), [status], "night {night}");
        if night == 0 {
            first_alerts = alerts(&project);
            assert!(
                first_alerts[0].contains("\"fuzz/parser.c\""),
                "{first_alerts:?}"
            );
        }
        assert_eq!(
            alerts(&project),
            if has_bugs { &first_alerts[..] } else { &[] },
            "night {night}"
        );
        assert_eq!(
            project
                .text("cgfuzz-reports/junit.xml")
                .contains("<failure"),
            exit == 1
        );
        assert!(
            project
                .text("cgfuzz-reports/summary.md")
                .contains(if exit == 1 { "failed" } else { "passed" })
        );
        for finding in ran.findings() {
            let replay = finding["replay"].as_str().unwrap();
            Ran::of(project.program("sh").args(["-c", replay])).expect(has_bugs.into());
        }
        assert_eq!(fs::read_dir(project.temporary()).unwrap().count(), 0);
        before = Some((project, state));
    }
}

#[test]
fn broken_targets_stop_no_other_and_its_findings_stay_new() {
    let project = with_target(BUGGY, "");
    project.write("typo.c", "int LLVMFuzzerTestOneInput(");
    project.write("stale.c", harness(CLEAN));
    let broken = [
        table("typo", ""),
        table("missing", ""),
        table("stale", "build = \"echo no rule; exit 3\""),
    ];
    project.write("all.toml", project.text("cgfuzz.toml") + &broken.concat());
    let ran = project
        .cgfuzz(&format!("{JOB} --config all.toml"))
        .expect(2)
        .says("[stale] no rule");
    assert_eq!(
        ran.json()["verdict"],
        "incomplete: 3 of 4 targets could not be fuzzed, 1 finding failed the gate"
    );
    assert!(target(&ran, "parser")["executions"].as_u64().unwrap() >= 2000);
    assert_eq!(target(&ran, "stale")["executions"], 0);
    assert_eq!(
        project
            .text("cgfuzz-reports/junit.xml")
            .matches("<error")
            .count(),
        3
    );
    assert_eq!(project.cgfuzz(JOB).expect(1).each("status"), ["new"]);
}

#[test]
fn a_build_that_hangs_is_ended_with_all_that_it_started() {
    let project = with_target(CLEAN, "");
    let hangs =
        "build = \"setsid sh -c 'echo $$ > pid; exec sleep 600' & sleep 600\"\nbuild-timeout = 3";
    // The compiler waits for ever for this header.
    Ran::of(project.program("mkfifo").arg("never.h")).expect(0);
    project.write("stuck.c", "#include \"never.h\"\n");
    project.write(
        "cgfuzz.toml",
        project.text("cgfuzz.toml") + &table("hangs", hangs) + &table("stuck", "build-timeout = 1"),
    );
    let ran = project.cgfuzz(JOB).expect(2);
    for name in ["hangs", "stuck"] {
        assert!(
            target(&ran, name)["error"]
                .as_str()
                .unwrap()
                .contains("did not end within")
        );
    }
    assert_eq!(target(&ran, "parser")["error"], Value::Null);
    wait_for_end(&started(&project, "pid"));
    let reader_is_gone = || {
        let flags = rustix::fs::OFlags::WRONLY | rustix::fs::OFlags::NONBLOCK;
        rustix::fs::open(project.path("never.h"), flags, rustix::fs::Mode::empty()).is_err()
    };
    assert!(reader_is_gone());
}

#[test]
fn the_time_covers_the_builds_and_a_job_that_did_not_fuzz_is_red() {
    let project = with_target(CLEAN, "");
    project.write(
        "cgfuzz.toml",
        format!("build = \"sleep 600\"\n{}", project.text("cgfuzz.toml")),
    );
    let ran = project.cgfuzz("ci --time 0.5 --json").expect(2);
    assert!(ran.json()["seconds"].as_f64().unwrap() < PATIENCE.as_secs_f64());
    assert!(
        project
            .text("cgfuzz-reports/summary.md")
            .contains("incomplete")
    );
    with_target(CLEAN, "").cgfuzz("ci --time 1ms").expect(2);
}

#[test]
fn a_known_bug_that_every_input_hits_is_not_green() {
    let project = with_target("*nowhere = 1;", "iterations = 20");
    project.cgfuzz(JOB).expect(1);
    project
        .cgfuzz(JOB)
        .expect(2)
        .says("nothing behind that bug was fuzzed");
}

#[test]
fn sigkill_during_a_build_leaves_no_process() {
    let project = with_target(CLEAN, "build = \"sleep 600 & echo $! > pid; wait\"");
    let mut job = project.spawn(JOB);
    let sleeper = started(&project, "pid");
    job.kill().unwrap();
    job.wait().unwrap();
    wait_for_end(&sleeper);
}

#[test]
fn sigterm_writes_the_reports_and_keeps_findings_new() {
    let project = with_target(BUGGY, "iterations = 1_000_000_000_000");
    let job = project.spawn(JOB);
    wait_until("a finding", || {
        project
            .list("cgfuzz-state/crashes")
            .iter()
            .any(|name| name.contains(".json"))
    });
    kill_process(Pid::from_child(&job), Signal::TERM).unwrap();
    let ran = Ran::from(job.wait_with_output().unwrap()).expect(2);
    assert!(
        ran.json()["verdict"]
            .as_str()
            .unwrap()
            .contains("interrupted")
    );
    assert_eq!(alerts(&project).len(), 1);
    assert_eq!(
        project
            .cgfuzz("report cgfuzz-state/crashes --json")
            .each("status"),
        ["new"]
    );
    assert_eq!(fs::read_dir(project.temporary()).unwrap().count(), 0);
}

#[test]
fn findings_stay_new_until_the_reports_are_written() {
    let project = with_target(BUGGY, "build = \"mkdir cgfuzz-reports/index.html\"");
    project.cgfuzz(JOB).expect(2).says("index.html");
    assert_eq!(
        project
            .cgfuzz("report cgfuzz-state/crashes --json")
            .each("status"),
        ["new"]
    );
}

#[test]
fn a_suppression_holds_while_it_is_configured() {
    let project = with_target(
        BUGGY,
        "suppress = [{ pattern = \"class=null-*\", reason = \"reported\" }]",
    );
    assert_eq!(project.cgfuzz(JOB).expect(0).each("status"), ["suppressed"]);
    assert_eq!(
        project
            .cgfuzz("report cgfuzz-state/crashes --json")
            .each("status"),
        ["suppressed"]
    );
    assert!(alerts(&project).is_empty());
    project.write("cgfuzz.toml", format!("{QUICK}{}", table("parser", "")));
    assert_eq!(project.cgfuzz(JOB).expect(1).each("status"), ["new"]);
    project.cgfuzz(JOB).expect(0);
    project.cgfuzz(&format!("{JOB} --fail-on any")).expect(1);
}

#[test]
fn timeouts_and_out_of_memory_have_their_own_switches() {
    let project = Project::new();
    let on_seed = |deed: &str| {
        harness(&format!(
            "if (size == 3 && memcmp(data, \"BUG\", 3) == 0) {deed}"
        ))
    };
    project.write("slow.c", on_seed("for (;;) sink = 1;"));
    project.write(
        "greedy.c",
        on_seed("{ void *volatile block = malloc(3ul << 30); free(block); }"),
    );
    let limits = "iterations = 1\nreproduction-attempts = 1\nfail-on = \"any\"";
    for (switch, failing) in [
        ("fail-on-timeout", "out-of-memory"),
        ("fail-on-out-of-memory", "timeout"),
    ] {
        let targets = table("slow", &format!("timeout = 0.3\n{limits}")) + &table("greedy", limits);
        project.write("cgfuzz.toml", format!("{QUICK}{switch} = false\n{targets}"));
        let ran = project.cgfuzz(JOB).expect(1);
        assert_eq!(ran.each("class"), ["out-of-memory", "timeout"]);
        let expected = ran
            .findings()
            .into_iter()
            .filter(|finding| finding["class"] == failing);
        assert_eq!(
            ran.json()["failing"],
            expected
                .map(|finding| finding["id"].clone())
                .collect::<Value>()
        );
    }
}

#[test]
fn paths_follow_the_configuration_and_the_corpus_is_pruned() {
    let project = Project::new();
    project.write("repo/parser.c", harness(BUGGY));
    project.write("repo/samples/bug", "BUG");
    project.write(
        "repo/cgfuzz.toml",
        table(
            "parser",
            "seeds = \"samples\"\niterations = 10\ntimeout = 20",
        ),
    );
    (0..50).for_each(|number| {
        let input = format!("same {number}");
        let name = cgfuzz_base::files::content_name(input.as_bytes());
        project.write(&format!("repo/cgfuzz-state/corpus/parser/{name}"), input);
    });
    let ran = project
        .cgfuzz(&format!(
            "{JOB} --config repo/cgfuzz.toml --reports out --stats figures.jsonl"
        ))
        .expect(1);
    assert_eq!(project.list(""), ["figures.jsonl", "out", "repo"]);
    assert_eq!(ran.only_finding()["file"], "parser.c");
    assert!(
        project
            .path(ran.only_finding()["input"].as_str().unwrap())
            .is_file()
    );
    let kept = project.list("repo/cgfuzz-state/corpus/parser").len();
    assert!((1..10).contains(&kept), "{kept}");
    assert_eq!(target(&ran, "parser")["corpus_size"], kept);
}

#[test]
fn more_targets_than_processors_all_get_turns_and_only_leaves_the_others_alone() {
    let project = Project::new();
    project.build("clean", &harness(CLEAN), "--sanitize none");
    let tables: Vec<_> = (0..6)
        .map(|number| format!("[targets.t{number}]\ntarget = \"clean\"\n"))
        .collect();
    project.write(
        "cgfuzz.toml",
        format!("workers = 2\n{QUICK}{}", tables.concat()),
    );
    let ran = project.cgfuzz(JOB).expect(0);
    assert!((0..6).all(|number| {
        target(&ran, &format!("t{number}"))["executions"]
            .as_u64()
            .unwrap()
            >= 2000
    }));
    let ran = project.cgfuzz(&format!("{JOB} --only t3")).expect(0);
    assert_eq!(ran.json()["targets"].as_array().unwrap().len(), 1);
    assert!(
        project
            .text("cgfuzz-reports/findings.sarif")
            .contains("\"cgfuzz/t3/\"")
    );
    project
        .cgfuzz(&format!("{JOB} --only t9"))
        .expect(2)
        .says("the names are t0, t1");
}

#[test]
fn a_wrong_configuration_is_refused_before_anything_is_made() {
    let project = with_target(CLEAN, "tiemout = 3");
    project
        .cgfuzz(JOB)
        .expect(2)
        .says("cgfuzz.toml, line 8: unknown key `tiemout`; did you mean `timeout`?");
    assert!(!project.path("cgfuzz-state").exists());
    with_target(CLEAN, "").cgfuzz("ci").expect(2).says("--time");
    Project::new().cgfuzz(JOB).expect(2).says("cgfuzz init");
}

#[test]
fn init_writes_a_configuration_that_finds_the_bug() {
    let project = Project::new();
    project.cgfuzz("init").expect(2).says("no harness");
    project.write(
        "include/lib/parse.h",
        "#include <stddef.h>\nint parse(const unsigned char *, size_t);\n",
    );
    let library = "#include <lib/parse.h>\n#include <stdlib.h>\n\
                   int parse(const unsigned char *text, size_t size) { if (size == 3 && *text == 'B') abort(); return 0; }\n";
    project.write("my src/parse.c", library);
    project.write(
        "fuzz/fuzz_parse.c",
        format!(
            "#include \"lib/parse.h\"\n{}",
            harness("parse(data, size);")
        ),
    );
    project.write("fuzz/fuzz_parse_seeds/one", "BUG");
    project.write("fuzz/fuzz_parse.dict", "\"BUG\"\n");
    project.write(
        "fuzz/driver.c",
        "int LLVMFuzzerTestOneInput(const char *, long);\nint main(void) { return 0; }\n",
    );
    project.write("vendor/other.c", harness(""));
    project.write("tools/fuzz_text.py", "def TestOneInput(data):\n    pass\n");
    project.write(
        "crate/fuzz/Cargo.toml",
        "[package]\nname = 'fuzz'\n[[bin]]\nname = 'decode'\npath = 'fuzz_targets/decode.rs'\n",
    );
    project.write(
        "crate/fuzz/fuzz_targets/decode.rs",
        "fuzz_target!(|data: &[u8]| {});\n",
    );
    let found = project.cgfuzz("init --json").expect(0).json();
    let names: Vec<_> = found["targets"]
        .as_array()
        .unwrap()
        .iter()
        .map(|one| one["name"].as_str().unwrap())
        .collect();
    assert_eq!(names, ["decode", "fuzz_parse", "fuzz_text"]);
    project.cgfuzz("init").expect(2).says("--force");
    let listed = project.cgfuzz("ci --check").expect(0).stdout;
    assert!(
        listed.contains("--seeds=fuzz/fuzz_parse_seeds --dict=fuzz/fuzz_parse.dict"),
        "{listed}"
    );
    assert!(
        listed.contains("--target=crate/fuzz/fuzz_targets/decode.rs"),
        "{listed}"
    );

    project.write(
        "cgfuzz.toml",
        project
            .text("cgfuzz.toml")
            .replace("[defaults]\n", "[defaults]\niterations = 10\n"),
    );
    let finding = project
        .cgfuzz(&format!("{JOB} --only fuzz_parse"))
        .expect(1)
        .only_finding();
    assert_eq!(
        Path::new(finding["file"].as_str().unwrap()),
        Path::new("my src/parse.c")
    );
    assert!(alerts(&project)[0].contains("my%20src/parse.c"));
}
