//! `--check`: a fast build searches, and slower ones with sanitizers see the inputs that take new edges.

mod common;

use common::{Project, harness};

const SEARCH: &str = "--seed aaaa --rng-seed 1 --iterations 200000 --json";

/// Without a sanitizer neither bug shows.
fn silent_bugs(overread: usize) -> String {
    harness(&format!(
        "if (size < 4) return 0;
        if (data[0] == 'H' && data[1] == 'P') sink = data[size - 1 + {overread}];
        if (data[0] == 'U' && data[1] == 'B') {{ sink = 0x7fffffff; sink += data[1]; }}"
    ))
}

#[test]
fn findings_belong_to_the_build_that_saw_them() {
    let project = Project::new();
    for (name, list) in [
        ("fast", "none"),
        ("asan", "address"),
        ("ubsan", "undefined"),
    ] {
        project.build(name, &silent_bugs(1), &format!("--sanitize {list}"));
    }
    project
        .cgfuzz(&format!("run --target fast --corpus alone {SEARCH}"))
        .expect(0);
    let run = project
        .cgfuzz(&format!(
            "run --target fast --check asan --check ubsan --workers 2 {SEARCH}"
        ))
        .expect(1);
    assert_eq!(
        run.each("class"),
        ["heap-buffer-overflow", "signed-integer-overflow"]
    );
    assert_eq!(run.each("reproducibility"), ["always", "always"]);
    for id in run.each("id") {
        project.cgfuzz(&format!("replay {id}")).expect(1);
    }

    // The fast build passes on both inputs, and that closes nothing.
    project
        .cgfuzz(&format!("run --target fast {SEARCH}"))
        .expect(0);
    assert_eq!(
        project.cgfuzz("report --json").each("status"),
        ["known", "known"]
    );
    project.build("asan", &silent_bugs(0), "--sanitize address");
    assert_eq!(
        project.cgfuzz("triage --json").expect(1).each("status"),
        ["fixed", "known"]
    );
}

#[test]
fn a_source_file_is_built_for_each_list_and_a_stored_corpus_is_checked() {
    let project = Project::new();
    project.write("silent.c", silent_bugs(1));
    project.write("corpus/silent.c/earlier", "HP..");
    let run = project
        .cgfuzz("run --target silent.c --check address --iterations 1 --json")
        .expect(1);
    let finding = run.says("sanitizers: none").only_finding();
    assert_eq!(finding["class"], "heap-buffer-overflow");
    project
        .cgfuzz(&format!("replay {}", finding["id"].as_str().unwrap()))
        .expect(1);
}

#[test]
fn builds_that_cannot_work_together_are_refused() {
    let project = Project::new();
    project.build("fast", &silent_bugs(1), "--sanitize none");
    project
        .cgfuzz("run --target fast --check address")
        .expect(2)
        .says("needs a C, C++ or Rust source file");
    project
        .cgfuzz("run --target fast --check fast")
        .expect(2)
        .says("second time");
    project
        .cgfuzz("run --target fast --check missing")
        .expect(2)
        .says("missing");
    project
        .cgfuzz("run --target /bin/cat --no-breakpoints --input stdin --check fast")
        .expect(2)
        .says("reports none");
}
