//! Stored inputs are used only if they are intact, and no link in a crash directory is followed.

mod common;

use std::fs;
use std::os::unix::fs::symlink;

use common::{Project, Ran, harness};

const PRIVATE: &str = "my-private-text";

/// A project with one finding, whose input ends with a line break, and that finding's files without their ending.
fn with_finding() -> (Project, String) {
    let project = Project::new();
    project.write(
        "bug.c",
        harness(r#"if (size >= 4 && !memcmp(data, "BUG\n", 4)) abort();"#),
    );
    project.write("seed", "BUG\nand more");
    project.write("private", PRIVATE);
    let found = project
        .cgfuzz("run --target bug.c --seeds seed --iterations 0 --timeout 30 --json")
        .expect(1);
    let stem = format!("crashes/crash_{}", found.each("id")[0]);
    (project, stem)
}

#[track_caller]
fn shell(project: &Project, script: &str) -> Ran {
    Ran::of(project.program("sh").args(["-ec", script])).expect(0)
}

fn link(project: &Project, name: &str, goal: &str) {
    shell(project, &format!("rm -rf {name}"));
    symlink(project.path(goal), project.path(name)).unwrap();
}

#[test]
fn an_input_that_was_changed_is_damage() {
    let (project, stem) = with_finding();
    let bin = format!("{stem}.bin");
    for (change, problem) in [
        (
            format!("printf 'BUG\\r\\n' > {bin}"),
            "it is not the input that was stored",
        ),
        (
            format!("printf 'BUG\\n' > same; ln -s ../same {bin}"),
            "it is a link",
        ),
        (format!("mkfifo {bin}"), "it is not a regular file"),
        (String::new(), "it is missing"),
    ] {
        shell(&project, &format!("rm -f {bin}; {change}"));
        let listed = project.cgfuzz("report --json").expect(0).json();
        assert!(
            listed["damaged"][0].as_str().unwrap().contains(problem),
            "{listed}"
        );
        project
            .cgfuzz(&format!("replay {stem}.json"))
            .expect(2)
            .says(problem);
        assert_eq!(project.cgfuzz("triage --json").each("status"), ["known"]);
    }
}

#[test]
fn an_intact_copy_stands_in() {
    let (project, stem) = with_finding();
    shell(
        &project,
        &format!("cp {stem}.bin {stem}.orig; echo changed > {stem}.bin"),
    );
    project.cgfuzz(&format!("replay {stem}.json")).expect(1);
}

#[test]
fn only_what_is_intact_is_imported() {
    let (project, stem) = with_finding();
    link(&project, &format!("{stem}.orig"), "private");
    link(&project, "crashes/loose", "private");
    let import = |into: &str| {
        project.cgfuzz(&format!(
            "triage {into} --import crashes --target bug.c --json"
        ))
    };
    let partly = import("partly").says("it is a link");
    assert_eq!(partly.each("class"), ["abort"]);
    assert_eq!(partly.json()["not_crashing"], serde_json::json!([]));
    link(&project, &format!("{stem}.bin"), "private");
    assert!(import("nothing").findings().is_empty());
    shell(&project, &format!("! grep -r {PRIVATE} partly nothing"));
}

#[test]
fn nothing_is_read_or_written_through_a_link() {
    let (project, stem) = with_finding();
    fs::create_dir(project.path("elsewhere")).unwrap();
    shell(
        &project,
        &format!("cp -a crashes intact; cp {stem}.json record"),
    );
    for (name, goal) in [
        ("crashes/.cgfuzz", "elsewhere"),
        ("crashes/.cgfuzz/lock", "elsewhere/lock"),
        ("crashes/.cgfuzz/history", "elsewhere"),
        ("crashes/.cgfuzz/damaged", "elsewhere"),
        ("crashes/.cgfuzz/suppressions.json", "private"),
        ("crashes/inbox", "elsewhere"),
        ("crashes/inbox/0123456789abcdef.bin", "private"),
        (&format!("{stem}.d"), "elsewhere"),
        (&format!("{stem}.json"), "record"),
    ] {
        shell(&project, "rm -r crashes; cp -a intact crashes");
        link(&project, name, goal);
        project
            .cgfuzz("report")
            .says(&format!("{name} is damaged (it is a link"));
        project.cgfuzz("run --target bug.c --seeds seed --iterations 0 --timeout 30");
        assert!(project.list("elsewhere").is_empty(), "{name}");
    }
}

#[test]
#[ignore = "needs git"]
fn a_committed_directory_survives_autocrlf() {
    let (project, stem) = with_finding();
    shell(
        &project,
        "git init -q; git add bug.c crashes; git -c user.name=t -c user.email=t@example.invalid commit -qm base
         git clone -q -c core.autocrlf=true . clone",
    );
    assert!(project.text("clone/bug.c").contains("\r\n"));
    assert_eq!(project.read(&format!("clone/{stem}.bin")), b"BUG\n");
    let rechecked = Ran::of(
        project
            .command("triage --json")
            .current_dir(project.path("clone")),
    )
    .expect(1);
    assert_eq!(rechecked.each("status"), ["known"]);
}

#[test]
fn a_report_shows_no_file_that_a_record_only_names() {
    let (project, stem) = with_finding();
    let record = project
        .text(&format!("{stem}.json"))
        .replace("bug.c", "private");
    project.write(&format!("{stem}.json"), record);
    link(&project, &format!("{stem}.bin"), "private");
    for format in ["html", "markdown", "sarif", "junit"] {
        assert!(
            !project
                .cgfuzz(&format!("report --{format} -"))
                .expect(0)
                .stdout
                .contains(PRIVATE),
            "{format}"
        );
    }
}

#[test]
fn a_link_in_a_remote_is_refused() {
    let (project, _) = with_finding();
    shell(&project, "mkdir elsewhere remote");
    let sync = format!("triage --sync file://{}", project.path("remote").display());
    project.cgfuzz(&sync).expect(1);
    link(&project, "remote/findings", "elsewhere");
    project.cgfuzz(&sync).expect(2).says("is a link");
    assert!(project.list("elsewhere").is_empty());
}
