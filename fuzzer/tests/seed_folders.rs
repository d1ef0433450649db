//! Every file in a folder of inputs is run, and whatever else is there is named.

mod common;

use std::os::unix::fs::symlink;
use std::os::unix::net::UnixListener;

use common::{Project, harness};

/// Each of the three inputs that are easily missed has a bug of its own.
fn project() -> Project {
    let project = Project::new();
    let body = "if (size != 5) return 0;\nif (data[4] == '1') abort();\nif (data[4] == '2') sink = *nowhere;\n\
                if (data[4] == '3') assert(!size);\nif (data[4] == '4') exit(3);";
    project.write("h.c", harness(body));
    project.write("inputs/plain", "ok");
    project.write("inputs/.editorconfig", "BOOM1");
    project.write("real/x", "BOOM2");
    project.write(&format!("inputs/.hidden/{}x", "d/".repeat(40)), "BOOM3");
    project.write("inputs/.git/HEAD", "BOOM4");
    for (goal, name) in [
        ("../real", "inputs/linked"),
        ("../inputs", "real/back"),
        ("..", "inputs/up"),
        ("gone", "inputs/broken"),
    ] {
        symlink(goal, project.path(name)).unwrap();
    }
    UnixListener::bind(project.path("inputs/socket")).unwrap();
    project
}

#[track_caller]
fn assert_names_the_rest(stderr: &str) {
    for name in [".git", "up", "broken", "socket"] {
        assert!(
            stderr.contains(&format!("inputs/{name} is not run")),
            "{name}:\n{stderr}"
        );
    }
}

#[test]
fn seeds_and_the_corpus_are_run_whole() {
    let project = project();
    for option in ["--seeds", "--corpus"] {
        let ran = project
            .cgfuzz(&format!(
                "run --target h.c {option} inputs --crashes c{option} --iterations 0 --timeout 30 --json"
            ))
            .expect(1);
        assert_eq!(ran.findings().len(), 3, "{}", ran.stdout);
        assert_names_the_rest(&ran.stderr);
    }
}

#[test]
fn an_import_is_run_whole() {
    let ran = project()
        .cgfuzz("triage --target h.c --import inputs --timeout 30 --json")
        .expect(1);
    assert_eq!(ran.findings().len(), 3, "{}", ran.stdout);
}

#[test]
fn cmin_and_cov_count_every_file() {
    let project = project();
    let kept = project
        .cgfuzz("cmin --target h.c --corpus inputs -o small --timeout 30 --json")
        .expect(0);
    assert_eq!(kept.json()["failed"], 3);
    assert_names_the_rest(
        &project
            .cgfuzz("cov --target h.c --seeds inputs --timeout 30")
            .expect(0)
            .stderr,
    );
}

#[test]
fn a_crash_directory_among_the_seeds_keeps_its_links_to_itself() {
    let project = project();
    project.write("theirs/.cgfuzz/format", "1\n");
    symlink("../real/x", project.path("theirs/input")).unwrap();
    project
        .cgfuzz(
            "run --target h.c --seeds theirs --seed fine --seed other --iterations 0 --timeout 30",
        )
        .expect(0)
        .says("theirs/input is not run: it is a link in a crash directory");
}
