//! A `ci` state as release 0.1.0 wrote it, with a `--check` build, a service and their corpora.

mod common;
mod services;

use common::{Project, Ran, repository};

fn project() -> Project {
    let project = Project::new();
    let fixture = repository().join("fuzzer/tests/formats/state-1/.");
    Ran::of(project.program("cp").arg("-r").arg(fixture).arg(".")).expect(0);
    let port = services::free_port().to_string();
    project.write(
        "cgfuzz.toml",
        project.text("cgfuzz.toml").replace("18431", &port),
    );
    project
}

fn statuses(ran: &Ran) -> Vec<String> {
    let describe = |finding: &serde_json::Value| {
        format!("{} {}", finding["id"], finding["status"]).replace('"', "")
    };
    let mut statuses: Vec<_> = ran.findings().iter().map(describe).collect();
    statuses.sort();
    statuses
}

#[test]
fn a_state_in_format_1_opens_whole_and_is_rechecked() {
    let project = project();
    let stored = [
        "17ee6ff1a45e045e new",
        "70a6f8dd692e8b1d fixed",
        "f0d1f68d31ec61be known",
        "f5663c7f3ebdd1ec new",
    ];
    let listed = project
        .cgfuzz("report cgfuzz-state/crashes --json")
        .expect(0);
    assert_eq!(statuses(&listed), stored);
    assert_eq!(listed.json()["damaged"], serde_json::json!([]));

    let night = project
        .cgfuzz("ci --time 10m --fail-on any --json")
        .expect(1);
    assert_eq!(statuses(&night), stored);
    for target in night.json()["targets"].as_array().unwrap() {
        assert!(
            target["error"].is_null() && target["corpus_size"].as_u64() > Some(0),
            "{target}"
        );
    }
}
