//! Many machines, through the real binary: each `Project` is a machine with folders of its own.

#[cfg(feature = "cloud")]
mod cloud;
#[path = "../common/mod.rs"]
mod common;
mod failures;
mod fleet;
mod servers;

use common::{Project, harness};

/// Crashes on any input that starts with `X`.
fn shallow() -> String {
    harness("if (size > 0 && data[0] == 'X') *nowhere = 1;")
}

fn machine(source: &str) -> Project {
    let project = Project::new();
    project.build("t", source, "--sanitize none");
    project
}

/// A directory for a remote, and its URL.
fn remote() -> (tempfile::TempDir, String) {
    let folder = tempfile::tempdir().unwrap();
    let url = format!("file://{}/remote", folder.path().display());
    (folder, url)
}

/// C that is true when the 12 bytes at `data + at` are `word`, in a way that no comparison gives away.
fn is_word(at: usize, word: &str) -> String {
    let hash = word.bytes().fold(0_u64, |hash, byte| {
        (hash ^ u64::from(byte)).wrapping_mul(0x100_0000_01b3)
    });
    let step = |inner: String, place| format!("(({inner} ^ data[{place}]) * 0x100000001b3ull)");
    format!(
        "(size >= {} && {} == {hash}ull)",
        at + 12,
        (at..at + 12).fold("0ull".to_owned(), step)
    )
}

#[test]
fn a_bug_that_needs_two_machines_is_found_only_with_sync() {
    let (header, token) = (is_word(0, "k7#Qz0-vLp2$"), is_word(12, "Wm9!tr4&Xe8@"));
    let source = harness(&format!(
        "if {header} {{ sink = 1; if {token} *nowhere = 1; }}"
    ));
    let (seeded, worded) = (machine(&source), machine(&source));
    worded.write("words", "\"Wm9!tr4&Xe8@\"\n");
    let (with_seed, with_words) = (
        "run --target t --seed k7#Qz0-vLp2$ --json",
        "run --target t --dict words --json",
    );
    for (machine, line) in [(&seeded, with_seed), (&worded, with_words)] {
        assert_eq!(
            machine
                .cgfuzz(&format!("{line} --iterations 500000"))
                .expect(0)
                .findings()
                .len(),
            0
        );
    }

    let (_folder, url) = remote();
    let waiting = worded.spawn(&format!(
        "{with_words} --sync {url} --sync-interval 50ms --stop-on-first --time 100"
    ));
    seeded.cgfuzz(&format!("{with_seed} --sync {url} --iterations 1000"));
    let found = common::Ran::from(waiting.wait_with_output().unwrap()).expect(1);
    assert_eq!(found.only_finding()["class"], "null-dereference");
}

#[test]
fn new_means_new_to_the_fleet() {
    let (_folder, url) = remote();
    let line = format!(
        "run --target t --seed Xlonger --iterations 2000 --fail-on new --json --sync {url}"
    );
    let status = |source: &str, exit| machine(source).cgfuzz(&line).expect(exit).each("status");
    assert_eq!(status(&shallow(), 1), ["new"]);
    assert_eq!(status(&shallow(), 0), ["known"]);

    let mended = machine(&harness("sink = size > 0 && data[0] == 'X';"));
    assert_eq!(
        mended
            .cgfuzz(&format!("triage --target t --sync {url} --json"))
            .expect(0)
            .each("status"),
        ["fixed"]
    );
    assert_eq!(
        Project::new()
            .cgfuzz(&format!("report --sync {url} --json"))
            .each("status"),
        ["fixed"]
    );
    assert_eq!(status(&shallow(), 1), ["regressed"]);
    assert_eq!(status(&shallow(), 0), ["known"]);
}

#[test]
fn hits_add_up_once() {
    let (_folder, url) = remote();
    let machines = [machine(&shallow()), machine(&shallow())];
    let alone = |machine: &Project| {
        machine
            .cgfuzz("run --target t --seed X --iterations 3000 --json")
            .only_finding()["hits"]
            .as_u64()
    };
    let total: Option<u64> = machines.iter().map(alone).sum();
    for machine in machines.iter().cycle().take(6) {
        machine.cgfuzz(&format!("sync {url} --target t")).expect(0);
    }
    for machine in &machines {
        assert_eq!(
            machine.cgfuzz("report --json").only_finding()["hits"].as_u64(),
            total
        );
    }
}

#[test]
fn a_finding_brings_no_command_and_other_settings_cannot_close_it() {
    let (_folder, url) = remote();
    let source = "#include <stdlib.h>\nint main(int count, char **words) { if (count > 1) abort(); return !words; }";
    machine(source)
        .cgfuzz(&format!(
            "run --target t --input stdin --iterations 5 --sync {url} -- --strict-flag"
        ))
        .expect(1);

    let analyzer = machine(source);
    let ran = analyzer
        .cgfuzz(&format!("triage --sync {url} --json"))
        .expect(2)
        .says("came without a command");
    let record = analyzer.text(&format!("crashes/crash_{}.json", ran.each("id")[0]));
    assert!(
        !record.contains("strict-flag") && !record.contains("\"command\""),
        "{record}"
    );
    let ran = analyzer.cgfuzz(&format!(
        "triage --target t --input stdin --sync {url} --json"
    ));
    assert_eq!(ran.says("arguments differ").each("status"), ["known"]);
}

#[test]
fn only_what_is_new_here_is_stored_and_none_of_it_is_sent_back() {
    let (_folder, url) = remote();
    let source = harness(&format!(
        "if {} *nowhere = 1; if {} sink = 1;",
        is_word(0, "the-last-one"),
        is_word(0, "a-rare-input")
    ));
    let (donor, fuzzer) = (Project::new(), machine(&source));
    (0..300).for_each(|number| {
        donor.write(
            &format!("corpus/t/{number}"),
            format!("the same path {number}"),
        );
    });
    donor.write("corpus/t/rare", "a-rare-input, with a tail to trim");
    donor.cgfuzz(&format!("sync {url} --name t")).expect(0);
    donor.write("corpus/t/last", "the-last-one");
    assert_eq!(
        donor.cgfuzz(&format!("sync {url} --name t --json")).json()["inputs_sent"],
        1
    );

    let ran = fuzzer
        .cgfuzz(&format!(
            "run --target t --workers 2 --stop-on-first --time 100 --json --sync {url}"
        ))
        .expect(1);
    assert_eq!(ran.json()["sync"]["inputs_received"], 302);
    let stored: Vec<_> = fuzzer
        .list("corpus/t")
        .iter()
        .map(|name| fuzzer.read(&format!("corpus/t/{name}")))
        .collect();
    assert!(stored.len() < 20, "{}", stored.len());
    let back = donor.cgfuzz(&format!("sync {url} --name t --json")).json();
    assert_eq!(back["inputs_received"], ran.json()["sync"]["inputs_sent"]);
}

#[test]
fn format_1_stays_readable() {
    let url = format!(
        "file://{}",
        common::repository()
            .join("fuzzer/tests/sync/format_1")
            .display()
    );
    let analyzer = Project::new();
    let finding = analyzer
        .cgfuzz(&format!("report --sync {url} --json"))
        .expect(0)
        .only_finding();
    assert_eq!(
        (&finding["class"], &finding["status"]),
        (&"null-dereference".into(), &"known".into())
    );
    assert_eq!(analyzer.read(finding["input"].as_str().unwrap()), b"CRASH");
    let received = analyzer
        .cgfuzz(&format!("sync {url} --name crash_word --json"))
        .expect(0)
        .json();
    assert_eq!(
        (&received["inputs_received"], &received["writes"]),
        (&2.into(), &0.into())
    );
    let status = analyzer
        .cgfuzz(&format!("sync {url} --status"))
        .expect(0)
        .stdout;
    assert!(
        status.contains("worker-0") && status.contains("finished"),
        "{status}"
    );
}

#[test]
fn the_slurm_recipe_runs() {
    let ((_folder, url), project) = (remote(), machine(&shallow()));
    let programs = std::path::Path::new(common::CGFUZZ)
        .parent()
        .unwrap()
        .display();
    let task = |role: &str, number: &str| {
        let mut command = project.program(common::repository().join("scripts/cluster/slurm.sh"));
        command
            .args([role, "./t", &url])
            .envs([("SLURM_ARRAY_TASK_ID", number), ("FUZZ_TIME", "1")]);
        common::Ran::of(command.env(
            "PATH",
            format!("{programs}:{}", std::env::var("PATH").unwrap()),
        ))
    };
    project.write("fuzz-state/task-0/corpus/crash", "X");
    project.write("fuzz-state/task-0/corpus/pass", "a");
    task("fuzz", "0").expect(1);
    task("fuzz", "1").expect(0);
    let upkeep = task("upkeep", "").expect(0).stdout;
    assert!(
        ["task-0", "task-1", "kept ", "1 known"]
            .iter()
            .all(|words| upkeep.contains(words)),
        "{upkeep}"
    );
}

#[test]
fn nightly_jobs_share_their_findings() {
    let (_folder, url) = remote();
    let night = |exit| {
        let project = machine(&shallow());
        project.write(
            "cgfuzz.toml",
            "[targets.t]\ntarget = \"t\"\nseed = [\"X\", \"a\"]\niterations = 2000\n",
        );
        project
            .cgfuzz(&format!("ci --time 100 --json --sync {url}"))
            .expect(exit)
            .each("status")
    };
    assert_eq!(night(1), ["new"]);
    assert_eq!(night(0), ["known"]);
}
