//! `--min-severity`, and suppressed findings in the summary.

mod common;

use common::Project;

const QUICK: &str = "--target h.c --timeout 20 --reproduction-attempts 1";

/// `a` overflows an integer, which is low. `b` writes past a heap block, which is high.
fn project() -> Project {
    let project = Project::new();
    let body = "if (size == 1 && data[0] == 'a') { sink = INT32_MAX; sink += size > 0; }\n\
                if (size == 1 && data[0] == 'b') { volatile char *p = malloc(1); p[size] = 1; free((void *)p); }";
    project.write("h.c", common::harness(body));
    project
}

#[test]
fn a_finding_below_the_severity_is_listed_and_fails_nothing() {
    let project = project();
    let run = |options: &str| {
        project.cgfuzz(&format!(
            "run {QUICK} --iterations 0 --json --seed ok {options}"
        ))
    };
    let mild = run("--seed a --min-severity medium").expect(0);
    assert_eq!(mild.each("severity"), ["low"]);
    project
        .cgfuzz("triage crashes --min-severity medium")
        .expect(0);
    project.cgfuzz("triage crashes").expect(1);
    let grave = run("--seed b --min-severity HIGH").expect(1);
    assert_eq!(grave.each("severity"), ["high", "low"]);
    project
        .cgfuzz("triage crashes --min-severity severe")
        .expect(2)
        .says("low, medium, high, critical");
}

#[test]
fn a_search_does_not_stop_at_a_finding_below_the_severity() {
    let options = "--seed a --seed ok --stop-on-first --min-severity high --time 2m --json";
    let ran = project()
        .cgfuzz(&format!("run {QUICK} {options}"))
        .expect(1);
    assert_eq!(ran.each("severity"), ["high", "low"]);
}

#[test]
fn a_job_takes_the_severity_from_its_file_or_its_command_and_only_counts_what_is_suppressed() {
    let project = project();
    let config = "[defaults]\nmin-severity = \"critical\"\nfail-on = \"any\"\n\
                  [targets.h]\ntarget = \"h.c\"\nseed = [\"a\", \"b\", \"ok\"]\ntimeout = 20\n";
    project.write("cgfuzz.toml", config);
    let quiet = project.cgfuzz("ci --replay-only --json").expect(0);
    assert_eq!(quiet.each("severity"), ["high", "low"]);
    let summary = || project.text("cgfuzz-reports/summary.md");
    assert!(summary().contains("signed-integer-overflow"));

    let suppress =
        "[[suppress]]\npattern = \"class=signed-integer-overflow\"\nreason = \"harmless\"\n";
    project.write("cgfuzz.toml", format!("{config}{suppress}"));
    let red = project
        .cgfuzz("ci --replay-only --json --min-severity high")
        .expect(1);
    assert_eq!(red.json()["failing"].as_array().unwrap().len(), 1);
    assert!(summary().contains("1 cause, 2 findings (1 known, 1 suppressed)"));
    assert!(
        summary().contains("heap-buffer-overflow")
            && !summary().contains("signed-integer-overflow")
    );

    let suppressed = red.findings()[1]["id"].as_str().unwrap().to_owned();
    let asked = project.cgfuzz(&format!("report --markdown - --only {suppressed}"));
    assert!(asked.expect(0).stdout.contains("signed-integer-overflow"));
}
