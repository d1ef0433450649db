//! The life of a finding, and what triage does with other people's files.

mod common;

use std::collections::BTreeMap;
use std::fs;

use common::{Project, Ran, harness, repository};

/// Two bugs in one function, `padding` lines down the file.
fn two_bugs(padding: usize, has_first: bool) -> String {
    let first = if has_first {
        "  if (size && data[0] == 'A') sink = table[size + 7];\n"
    } else {
        ""
    };
    let body = format!(
        "  char *table = calloc(8, 1);\n{first}  if (size && data[0] == 'B') sink = table[size + 8];\n  free(table);"
    );
    "// a later edit\n".repeat(padding) + &harness(&body)
}

/// From each finding's minimized input to one of its fields.
fn by_input(project: &Project, ran: &Ran, field: &str) -> BTreeMap<String, String> {
    let text = |value: &serde_json::Value| {
        value
            .as_str()
            .map_or_else(|| value.to_string(), str::to_owned)
    };
    ran.findings()
        .iter()
        .map(|finding| {
            (
                project.text(&text(&finding["input"])),
                text(&finding[field]),
            )
        })
        .collect()
}

fn with_two_findings() -> Project {
    let project = Project::new();
    project.build("t", &two_bugs(0, true), "--sanitize address");
    project
        .cgfuzz("run --target t --seed A --seed B --iterations 0 --timeout 10")
        .expect(1);
    project
}

#[test]
fn ids_hold_and_statuses_follow_through_edits() {
    let project = with_two_findings();
    let before = project.cgfuzz("report --json").expect(0);
    let ids = by_input(&project, &before, "id");
    assert_eq!(ids.len(), 2);
    let nights = [
        (17, true, "known", 0),
        (3, false, "fixed", 0),
        (3, false, "fixed", 0),
        (40, true, "regressed", 1),
        (40, true, "known", 0),
    ];
    for (padding, has_first, status, exit) in nights {
        project.build("t", &two_bugs(padding, has_first), "--sanitize address");
        let ran = project.cgfuzz("triage --fail-on new --json").expect(exit);
        assert_eq!(by_input(&project, &ran, "id"), ids);
        assert_eq!(
            by_input(&project, &ran, "status")
                .into_values()
                .collect::<Vec<_>>(),
            [status, "known"]
        );
        let line = |ran: &Ran| {
            by_input(&project, ran, "line")["B"]
                .parse::<usize>()
                .unwrap()
        };
        assert_eq!(
            line(&ran),
            line(&before) + padding - usize::from(!has_first)
        );
    }
}

#[test]
fn an_edit_of_the_faulting_line_keeps_the_id() {
    let project = with_two_findings();
    let ids = project.cgfuzz("report --json").each("id");
    project.build(
        "t",
        &two_bugs(0, true).replace("size + 7", "7 + size"),
        "--sanitize address",
    );
    let ran = project
        .cgfuzz("run --target t --seed Anew --iterations 0 --timeout 10 --fail-on new --json")
        .expect(0);
    assert_eq!(ran.each("id"), ids);
}

#[test]
fn only_the_same_target_with_its_sanitizers_can_show_a_fix() {
    let project = with_two_findings();
    let all_known = |ran: Ran| assert_eq!(ran.each("status"), ["known"; 2]);
    project.build("other", &harness(""), "--sanitize address");
    all_known(
        project
            .cgfuzz("triage --target other --json")
            .expect(0)
            .says("--name"),
    );
    project.build("t", &two_bugs(0, true), "--sanitize none");
    all_known(
        project
            .cgfuzz("triage --json")
            .expect(2)
            .says("lacks the address sanitizer"),
    );
    project.build(
        "t",
        &format!("{}int LLVMFuzzerInitialize() {{ exit(1); }}", harness("")),
        "--sanitize address",
    );
    all_known(
        project
            .cgfuzz("triage --json")
            .expect(2)
            .says("before its first input"),
    );
    fs::remove_file(project.path("t")).unwrap();
    all_known(
        project
            .cgfuzz("triage --json")
            .expect(2)
            .says("does not exist"),
    );
    assert_eq!(
        project
            .cgfuzz("triage --target other --name t --json")
            .expect(0)
            .each("status"),
        ["fixed"; 2]
    );
}

#[test]
fn a_sanitizer_option_that_hides_a_bug_does_not_fix_it() {
    let project = Project::new();
    project.copy_example("unruly/leak.c");
    project
        .cgfuzz("run --target leak.c --seed X --iterations 0 --timeout 10")
        .expect(1);
    let ran = Ran::of(
        project
            .command("triage --json")
            .env("ASAN_OPTIONS", "detect_leaks=0"),
    );
    assert_eq!(ran.expect(2).says("stays open").each("status"), ["known"]);
}

#[test]
fn an_overflow_into_several_freed_blocks_is_not_a_bug_for_each() {
    let project = Project::new();
    let body = "char *volatile kept = malloc(8), *volatile first = malloc(8), *volatile second = malloc(8);\n\
        free(first);\nfree(second);\nchar *places[] = {kept + 8, first, second};\n\
        if (size) sink = *places[data[0] % 3];\nfree(kept);";
    project.build("t", &harness(body), "--sanitize address");
    let classes = |crashes: &str, inputs: &[&str]| {
        inputs
            .iter()
            .for_each(|input| project.write(&format!("{crashes}/{input}"), input));
        project
            .cgfuzz(&format!("triage {crashes} --target t --no-minimize --json"))
            .expect(1)
            .each("class")
    };
    assert_eq!(classes("plain", &["1", "2"]), ["heap-use-after-free"; 2]);
    assert_eq!(
        classes("stray", &["0", "1", "2"]),
        ["heap-buffer-overflow", "heap-use-after-free"]
    );
}

#[test]
fn leaks_that_the_c_library_allocates_have_their_places_and_one_stored_without_keeps_its_id() {
    let project = Project::new();
    let reader = |name: &str| {
        format!(
            "__attribute__((noinline)) static void {name}(void) {{ char *line = 0; size_t size = 0;
             FILE *file = fmemopen(\"{name}\", 4, \"r\"); getline(&line, &size, file); fclose(file); line = 0; }}\n"
        )
    };
    let body = harness("if (size && data[0] == 'H') head();\nif (size && data[0] == 'B') body();");
    project.build(
        "t",
        &format!(
            "#include <stdio.h>\n{}{}{body}",
            reader("head"),
            reader("body")
        ),
        "",
    );
    let search = "run --target t --seed a --iterations 0 --timeout 20 --json";
    let ran = project.cgfuzz(&format!("{search} --seed H --crashes new --corpus one"));
    assert_eq!(ran.expect(1).bugs(), ["memory-leak in head"]);

    let mut without_unwinding = project.command(&format!("{search} --seed H"));
    let stored =
        Ran::of(without_unwinding.env("ASAN_OPTIONS", "fast_unwind_on_malloc=1")).expect(1);
    let again = project.cgfuzz("triage --json").expect(1);
    assert_eq!(again.each("id"), stored.each("id"));
    project.write("inputs/other", "B");
    let both = project.cgfuzz("triage --import inputs --json").expect(1);
    assert_eq!(both.bugs(), ["memory-leak in body", "memory-leak in head"]);
    assert!(both.each("id").contains(&stored.each("id")[0]));
}

#[test]
fn a_target_that_is_gone_can_be_forgotten() {
    let project = with_two_findings();
    fs::rename(project.path("t"), project.path("old")).unwrap();
    project.cgfuzz("triage --target old").expect(1);
    project.build("t", &two_bugs(0, false), "--sanitize address");
    let ids = by_input(&project, &project.cgfuzz("triage --json").expect(1), "id");
    project
        .cgfuzz(&format!("replay {}", ids["A"]))
        .expect(1)
        .says("--target old");

    fs::remove_file(project.path("old")).unwrap();
    project.cgfuzz("triage").expect(2).says("--forget old");
    project
        .cgfuzz("triage --forget older")
        .expect(2)
        .says("no finding comes from");
    assert_eq!(
        project
            .cgfuzz("triage --forget old --json")
            .expect(1)
            .each("status"),
        ["fixed", "known"]
    );
    assert_eq!(
        project
            .cgfuzz("triage --forget t --json")
            .expect(0)
            .findings()
            .len(),
        2
    );
}

#[test]
fn the_folder_around_a_crash_directory_is_not_taken_for_an_empty_one() {
    let project = with_two_findings();
    for command in ["report .", "triage ."] {
        project.cgfuzz(command).expect(2).says("name ./crashes");
    }
}

#[test]
fn a_crash_at_start_up_is_shown_with_its_line() {
    let project = Project::new();
    project.build(
        "t",
        &format!(
            "{}int LLVMFuzzerInitialize() {{ return *nowhere; }}",
            harness("")
        ),
        "",
    );
    project
        .cgfuzz("run --target t")
        .expect(2)
        .says("in LLVMFuzzerInitialize ")
        .says("t.c:14");
}

#[test]
fn a_fix_that_only_stops_the_minimized_input_is_none() {
    let project = Project::new();
    let source = |guard: &str| {
        harness(&format!(
            "if (size {guard} && data[0] == 'X')\n  *nowhere = 1;"
        ))
    };
    project.build("t", &source("> 0"), "");
    project
        .cgfuzz("run --target t --seed Xlonger --iterations 0 --timeout 10")
        .expect(1);
    project.build("t", &source("> 1"), "");
    let finding = project.cgfuzz("triage --json").expect(1).only_finding();
    assert_eq!(
        (
            &finding["status"],
            project.text(finding["input"].as_str().unwrap()).as_str()
        ),
        (&"known".into(), "X0")
    );
}

#[test]
fn the_minimizer_keeps_the_bug_and_files_the_one_it_meets() {
    let project = Project::new();
    project.build(
        "t",
        &harness("if (size && data[0] == 'X') {\n if (size < 4) abort();\n *nowhere = 1;\n}"),
        "",
    );
    let ran = project
        .cgfuzz("run --target t --seed Xylophone --iterations 0 --timeout 10 --json")
        .expect(1);
    let expected = [("X", "abort"), ("X000", "null-dereference")]
        .map(|(input, class)| (input.to_owned(), class.to_owned()));
    assert_eq!(by_input(&project, &ran, "class"), expected.into());
}

#[test]
fn suppressed_findings_are_listed_and_fail_no_gate() {
    let project = with_two_findings();
    let id = project.cgfuzz("report --json").each("id").remove(0);
    project
        .cgfuzz(&format!("suppress {id}"))
        .expect(2)
        .says("--reason");
    project
        .cgfuzz("suppress kind=x --reason why")
        .expect(2)
        .says("the keys are");
    project
        .cgfuzz(&format!("suppress {} --reason upstream", &id[..6]))
        .expect(0);
    assert_eq!(
        project.cgfuzz("triage --json").expect(1).each("status"),
        ["known", "suppressed"]
    );
    project
        .cgfuzz("suppress class=heap-*,file=t.c --reason accepted")
        .expect(0);
    assert_eq!(
        project
            .cgfuzz("triage --json")
            .expect(0)
            .each("suppression"),
        ["accepted", "upstream"]
    );
    project
        .cgfuzz("suppress class=heap-*,file=t.c --remove")
        .expect(0);
    assert_eq!(
        project.cgfuzz("report --json").each("status"),
        ["known", "suppressed"]
    );
}

#[test]
fn imported_and_loose_files_are_grouped_and_left_alone() {
    let project = Project::new();
    project.build("t", &two_bugs(0, true), "--sanitize address");
    let files = [
        ("afl/default/crashes/id:000000,sig:06", "A"),
        ("afl/default/crashes/README.txt", "not an input"),
        ("afl/default/queue/id:000000", "not a crash"),
        ("afl/default/fuzzer_stats", "not an input"),
        ("libfuzzer/crash-01", "Aa"),
        ("libfuzzer/crash-02", "harmless"),
        ("crashes/from a mail", "Bb"),
    ];
    files
        .iter()
        .for_each(|(name, content)| project.write(name, content));
    project.cgfuzz("triage").expect(2).says("give --target");
    let ran = project
        .cgfuzz("triage --target t --import afl --import libfuzzer --workers 2 --timeout 10 --json")
        .expect(1);
    assert_eq!(
        by_input(&project, &ran, "hits")
            .into_iter()
            .collect::<Vec<_>>(),
        [("A".into(), "2".into()), ("B".into(), "1".into())]
    );
    assert_eq!(
        ran.json()["not_crashing"],
        serde_json::json!(["libfuzzer/crash-02"])
    );
    files
        .iter()
        .for_each(|(name, content)| assert_eq!(project.text(name), *content));
}

#[test]
fn an_imported_record_brings_no_command() {
    let project = with_two_findings();
    let ran = project
        .cgfuzz("triage merged --import crashes --json")
        .expect(2)
        .says("without a command");
    assert!(!ran.stderr.contains("running"), "{}", ran.stderr);
    project
        .cgfuzz(&format!("replay {} --crashes merged", ran.each("id")[0]))
        .expect(2)
        .says("--target");
    assert_eq!(
        project
            .cgfuzz("triage merged --target t --json")
            .expect(1)
            .each("id"),
        ran.each("id")
    );
}

#[test]
fn the_directory_moves_alone_or_with_its_project() {
    let project = with_two_findings();
    fs::create_dir(project.path("deep")).unwrap();
    project
        .program("cp")
        .args(["-r", "crashes", "deep/copy"])
        .status()
        .unwrap();
    project.cgfuzz("triage deep/copy").expect(1);
    Ran::of(
        project
            .command("triage ../crashes")
            .current_dir(project.path("deep")),
    )
    .expect(1);
}

#[test]
fn a_damaged_record_is_passed_over_and_a_newer_format_refused() {
    let project = with_two_findings();
    let record = format!(
        "crashes/crash_{}.json",
        project.cgfuzz("report --json").each("id")[0]
    );
    project.write(&record, "{\"format\": 1, \"id\"");
    assert_eq!(
        project
            .cgfuzz("report --json")
            .expect(0)
            .says("is damaged")
            .findings()
            .len(),
        1
    );
    project.cgfuzz("triage").expect(2).says("is damaged");
    assert_eq!(project.text(&record), "{\"format\": 1, \"id\"");

    project.write("crashes/.cgfuzz/format", "2\n");
    let listed = project.list("crashes");
    for command in ["report", "triage", "run --target t --iterations 1"] {
        project.cgfuzz(command).expect(2).says("upgrade cgfuzz");
    }
    assert_eq!(
        (
            project.list("crashes"),
            project.text("crashes/.cgfuzz/format")
        ),
        (listed, "2\n".to_owned())
    );
}

#[test]
fn without_time_for_triage_the_gate_is_red_and_no_input_is_lost() {
    let project = Project::new();
    project.build(
        "t",
        &harness("if (size && data[0] == 'X') { usleep(300000); abort(); }"),
        "--sanitize none",
    );
    project
        .cgfuzz("run --target t --seed X --iterations 0 --timeout 20 --triage-time 0")
        .expect(1);
    assert_eq!(
        project
            .cgfuzz("triage --no-minimize --reproduction-attempts 1 --json")
            .expect(1)
            .each("class"),
        ["abort"]
    );
    assert!(project.list("crashes/inbox").is_empty());
}

#[test]
fn a_directory_in_format_1_opens_and_rechecks() {
    let project = Project::new();
    let fixture = repository().join("fuzzer/tests/formats/crashes-1/.");
    project
        .program("cp")
        .arg("-r")
        .arg(fixture)
        .arg(".")
        .status()
        .unwrap();
    let listed = project.cgfuzz("report stored --json").expect(0);
    assert_eq!(
        listed.each("reproducibility"),
        ["always", "always", "stateful"]
    );
    let rechecked = project
        .cgfuzz("triage stored --timeout 10 --json")
        .expect(1);
    assert_eq!(
        (rechecked.each("id"), rechecked.each("status")),
        (listed.each("id"), listed.each("status"))
    );
}
