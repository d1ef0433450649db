//! Findings are grouped by what one fix removes, and `explain` points at that fix.

mod common;
mod services;

use common::{Project, Ran, harness, repository};
use serde_json::{Value, json};

const SEEDS: &str = "--seeds seeds --iterations 0";

/// The example, with a seed for each of its findings. Only the first two have too large a count.
fn add_pack(project: &Project) {
    project.copy_example("pack.c");
    project.write("seeds/sum", "PACKS0000000");
    project.write("seeds/fill", "PACKF0000000");
    project.write("seeds/look_up", "PACKL000\0\0\0\x01");
}

fn text(value: &Value) -> &str {
    value.as_str().unwrap()
}

/// The functions of each cause's findings, sorted.
fn causes(ran: &Ran) -> Vec<String> {
    let findings = ran.findings();
    let functions = |cause: &Value| {
        let members = findings
            .iter()
            .filter(|finding| finding["cause"] == cause["id"]);
        let mut functions: Vec<_> = members.map(|finding| text(&finding["function"])).collect();
        assert_eq!(functions.len(), cause["findings"].as_array().unwrap().len());
        functions.sort_unstable();
        functions.join(" ")
    };
    let mut causes: Vec<_> = ran.json()["causes"]
        .as_array()
        .unwrap()
        .iter()
        .map(functions)
        .collect();
    causes.sort();
    causes
}

fn id_of(ran: &Ran, function: &str) -> String {
    let found = ran
        .findings()
        .into_iter()
        .find(|finding| finding["function"] == function);
    text(&found.unwrap()["id"]).to_owned()
}

fn explain(project: &Project, id: &str) -> Value {
    project
        .cgfuzz(&format!("explain {id} --json"))
        .expect(0)
        .json()
}

fn one_field_behind_two_findings(project: &Project) {
    let remote = format!("file://{}", project.path("remote").display());
    add_pack(project);
    let ran = project
        .cgfuzz(&format!(
            "run --target pack.c {SEEDS} --sync {remote} --json"
        ))
        .expect(1);
    assert_eq!(causes(&ran), ["fill sum", "look_up"]);

    let sum = id_of(&ran, "sum");
    let explained = explain(project, &sum);
    assert_eq!(explained["suspects"][0]["function"], "read_header");
    assert_eq!(explained["deciding_bytes"], json!([8, 9, 10, 11]));
    let shown = project
        .cgfuzz(&format!("explain {sum} --save-passing good"))
        .expect(0)
        .stdout;
    let marks = format!("{}^^ ^^ ^^ ^^", " ".repeat(24));
    for expected in [
        "|   header->count = get32(data + 8);",
        "in fill (pack.c:",
        &marks,
    ] {
        assert!(shown.contains(expected), "no {expected:?} in:\n{shown}");
    }
    assert!(project.read("good").starts_with(b"PACKS"));
    project.cgfuzz("replay good --target pack.c").expect(0);

    let elsewhere = project
        .cgfuzz(&format!("report other --sync {remote} --json"))
        .expect(0);
    assert_eq!(causes(&elsewhere), ["fill sum", "look_up"]);

    let checked = project
        .text("pack.c")
        .replace("8);\n  return 1;", "8);\n  return header->count <= 8;");
    project.write("pack.c", checked);
    let fixed = project.cgfuzz("triage --json").expect(1).json()["fixed"].clone();
    let mut expected = [id_of(&ran, "fill"), sum];
    expected.sort();
    assert_eq!(fixed, json!(expected));
}

#[test]
fn one_field_behind_two_findings_is_one_cause_which_one_fix_closes() {
    one_field_behind_two_findings(&Project::new());
}

#[test]
#[ignore = "needs clang"]
fn one_field_behind_two_findings_is_one_cause_with_clang() {
    one_field_behind_two_findings(&Project::with_compiler("clang"));
}

#[test]
fn two_bugs_in_one_function_and_one_buffer_stay_two_causes() {
    let project = Project::new();
    let body = "if (size < 3) return 0;
        char *cells = calloc(8, 1);
        if (data[0] == 'A') sink = cells[data[1]];
        if (data[0] == 'B') sink = cells[data[2] / 2];
        free(cells);";
    project.write("two.c", harness(body));
    let ran = project
        .cgfuzz("run --target two.c --seed A00 --seed B00 --iterations 0 --json")
        .expect(1);
    assert_eq!(causes(&ran), ["LLVMFuzzerTestOneInput"; 2]);
}

#[test]
fn the_reader_is_found_in_a_copy_of_the_input_that_a_main_has_read() {
    let project = Project::new();
    add_pack(&project);
    let main = "#include <stdio.h>
        int main(void) {
          uint8_t *copy = malloc(64);
          parse(copy, fread(copy, 1, 64, stdin));
          free(copy);
        }";
    project.write(
        "tool.c",
        project
            .text("pack.c")
            .replace("LLVMFuzzerTestOneInput", "parse")
            + main,
    );
    let ran = project
        .cgfuzz(&format!("run --target tool.c {SEEDS} --json"))
        .expect(1);
    assert_eq!(causes(&ran), ["fill sum", "look_up"]);
}

#[test]
fn a_later_run_or_explain_itself_makes_up_for_experiments_that_were_left_out() {
    let project = Project::new();
    project.copy_example("pack.c");
    for (name, input) in [("s", "PACKS0000000"), ("f", "PACKF0000000")] {
        project.write(&format!("found/{name}"), input);
    }
    let ran = project
        .cgfuzz("triage --target pack.c --import found --no-minimize --json")
        .expect(1);
    assert_eq!(causes(&ran), ["fill", "sum"]);
    assert_eq!(ran.json()["causes"][0]["suspects"], json!([]));
    assert_eq!(
        explain(&project, &id_of(&ran, "sum"))["suspects"][0]["function"],
        "sum"
    );
    assert_eq!(
        causes(&project.cgfuzz("triage --json").expect(1)),
        ["fill sum"]
    );
}

#[test]
fn a_python_finding_has_deciding_bytes_and_suspects() {
    let project = Project::new();
    let source = "def pick(data):\n    return 'abc'[data[2] // 8]\n\n\n\
        def fuzz(data):\n    if len(data) > 2 and data[0] == 80:\n        pick(data)\n";
    project.write("pick.py", source);
    let ran = project
        .cgfuzz("run --target pick.py --seed P00 --iterations 0 --json")
        .expect(1);
    let explained = explain(&project, &id_of(&ran, "pick"));
    assert_eq!(explained["deciding_bytes"], json!([2]));
    assert_eq!(explained["nearest_passing"]["offset"], 2);
    assert_eq!(explained["suspects"][0]["function"], "pick");
}

#[track_caller]
fn assert_only_a_sentence(project: &Project, id: &str, options: &str, words: &str) {
    let shown = project
        .cgfuzz(&format!("explain {id} {options}"))
        .expect(0)
        .stdout;
    assert!(
        shown.contains(words) && !shown.contains("Suspects"),
        "{shown}"
    );
    let explained = explain(project, &format!("{id} {options}"));
    assert!(text(&explained["note"]).contains(words), "{explained}");
    assert_eq!(explained["suspects"], json!([]));
    assert_eq!(explained["causes"][0]["suspects"], json!([]));
}

#[test]
fn a_flaky_finding_and_a_timeout_get_a_sentence_and_no_suspect() {
    let project = Project::new();
    // Every other run fails. The file is outside the scratch folder, so it outlives each process.
    let body = r#"if (size && data[0] == 'H') for (;;) sink = 1;
        if (!size || data[0] != 'F') return 0;
        if (unlink(MARK) == 0) abort();
        fclose(fopen(MARK, "w"));"#;
    let mark = format!("#define MARK \"{}\"\n", project.path("mark").display());
    project.write("unreliable.c", mark + &harness(body));
    project.write("found/flaky", "F");
    project.write("found/hang", "H");
    let ran = project.cgfuzz("triage --target unreliable.c --import found --timeout 0.3 --reproduction-attempts 2 --json");
    let ran = ran.expect(1);
    assert_eq!(ran.each("class"), ["abort", "timeout"]);
    for finding in ran.findings() {
        let words = if finding["class"] == "abort" {
            "only in some runs"
        } else {
            "it is a timeout"
        };
        assert_only_a_sentence(&project, text(&finding["id"]), "", words);
    }
}

#[test]
fn findings_of_format_1_are_explained_unless_they_are_stateful_or_their_target_is_gone() {
    let project = Project::new();
    let fixture = repository().join("fuzzer/tests/formats/crashes-1/.");
    Ran::of(project.program("cp").arg("-r").arg(fixture).arg(".")).expect(0);
    let findings = project.cgfuzz("report stored --json").expect(0).findings();
    let id_with = |reproducibility: &str| {
        let found = findings
            .iter()
            .find(|finding| finding["reproducibility"] == reproducibility);
        text(&found.unwrap()["id"])
    };
    assert_only_a_sentence(
        &project,
        id_with("stateful"),
        "--crashes stored",
        "after earlier inputs",
    );

    std::fs::rename(project.path("bugs.c"), project.path("moved")).unwrap();
    assert_only_a_sentence(&project, id_with("always"), "--crashes stored", "is gone");
    std::fs::rename(project.path("moved"), project.path("bugs.c")).unwrap();
    let explained = explain(&project, &format!("{} --crashes stored", id_with("always")));
    assert!(
        explained["note"].is_null() && explained["suspects"][0]["line"].is_u64(),
        "{explained}"
    );
}

#[test]
fn a_services_finding_gets_a_sentence_and_no_suspect() {
    let site = services::Site::unruly(&json!({"/drop": {"get": {}}, "/fine": {"get": {}}}));
    let ran = site
        .start_and_fuzz("--iterations 10 --reproduction-attempts 1")
        .expect(1);
    assert_only_a_sentence(
        &site.project,
        text(&ran.only_finding()["id"]),
        "",
        "a service's finding",
    );
}
