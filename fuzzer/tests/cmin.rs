//! `cgfuzz cmin`.

mod common;

use common::{Project, Ran, harness};

const BODY: &str = "
  if (size && data[0] == 'R') return -1;
  for (size_t i = 0; i < size; i++) {
    if (data[i] == 'a') sink = 1;
    else if (data[i] == 'b') sink = 2;
    else if (data[i] == 'c') sink = 3;
    else if (data[i] == '!') abort();
  }";

fn project_with(inputs: &[&str]) -> Project {
    let project = Project::new();
    project.build("fuzz", &harness(BODY), "--sanitize none");
    for (number, input) in inputs.iter().enumerate() {
        project.write(&format!("corpus/fuzz/{number}"), input);
    }
    project
}

fn contents(project: &Project, folder: &str) -> Vec<String> {
    let mut texts: Vec<_> = project
        .list(folder)
        .iter()
        .map(|name| project.text(&format!("{folder}/{name}")))
        .collect();
    texts.sort();
    texts
}

#[test]
fn the_coverage_stays_in_few_small_files() {
    let project = project_with(&[
        "a",
        "b",
        "ab",
        "cab",
        "cab",
        "ccab",
        "aaaaaaaa",
        "aaaaaaaaa",
        "Rejected",
    ]);
    let before = contents(&project, "corpus/fuzz");
    let edges = project
        .cgfuzz("cmin --target fuzz --output edges --edges-only --timeout 20 --json")
        .expect(0)
        .json();
    assert_eq!(contents(&project, "edges"), ["cab"]);
    assert_eq!(
        (&edges["inputs"], &edges["kept"], &edges["kept_bytes"]),
        (&9.into(), &1.into(), &3.into())
    );

    project
        .cgfuzz("cmin --target fuzz --output highest --timeout 20")
        .expect(0);
    assert_eq!(contents(&project, "highest"), ["aaaaaaaa", "ccab"]);

    project
        .cgfuzz("cmin --target fuzz --output counts --all-counts --timeout 20")
        .expect(0);
    let kept = contents(&project, "counts");
    assert!(kept.len() > 2, "{kept:?}");
    assert!(
        kept.contains(&"aaaaaaaa".to_owned()) && kept.contains(&"ccab".to_owned()),
        "{kept:?}"
    );
    assert!(
        !kept.contains(&"aaaaaaaaa".to_owned()) && !kept.contains(&"Rejected".to_owned()),
        "{kept:?}"
    );
    let again = project
        .cgfuzz("cmin --target fuzz --corpus counts --output again --timeout 20 --json")
        .expect(0);
    assert_eq!(again.json()["edges"], edges["edges"]);
    assert_eq!(contents(&project, "corpus/fuzz"), before);
    assert!(!project.path("crashes").exists());
}

#[test]
fn a_crashing_input_goes_to_triage_and_stays_new() {
    let project = project_with(&["a", "b!", "cc!", "c"]);
    let ran = project
        .cgfuzz("cmin --target fuzz --output small --timeout 20 --json")
        .expect(0);
    assert_eq!(
        (&ran.json()["failed"], &ran.only_finding()["class"]),
        (&2.into(), &"abort".into())
    );
    assert_eq!(contents(&project, "small"), ["a", "c"]);
    assert_eq!(project.list("corpus/fuzz").len(), 4);
    project.cgfuzz("triage --fail-on new").expect(1);
}

#[test]
fn wrong_folders_and_blind_targets_are_refused() {
    let project = project_with(&["a"]);
    project.write("full/precious", "mine");
    project.write("empty/.git/HEAD", "");
    std::os::unix::fs::symlink("corpus/fuzz", project.path("link")).unwrap();
    for (options, words) in [
        ("--output corpus/fuzz", "never changes"),
        ("--output link/deep/er", "never changes"),
        ("--output full", "already holds files"),
        ("--output out --corpus absent", "absent"),
        ("--output out --corpus empty", "holds no inputs"),
    ] {
        project
            .cgfuzz(&format!("cmin --target fuzz {options}"))
            .expect(2)
            .says(words);
    }
    project.write(
        "plain.c",
        "#include <stdio.h>\nint main(void) { return getchar(); }",
    );
    Ran::of(project.program("gcc").args(["plain.c", "-o", "plain"])).expect(0);
    project
        .cgfuzz("cmin --target plain --no-breakpoints --corpus corpus/fuzz --output out")
        .expect(2)
        .says("no coverage");
    assert_eq!(
        (
            project.list("corpus/fuzz").len(),
            project.text("full/precious")
        ),
        (1, "mine".to_owned())
    );
}
