//! `cgfuzz run`, from a source file to the list of bugs.

mod common;

use std::collections::HashSet;
use std::process::Command;

use common::{Project, Ran, harness, repository};

const RECORDS_BUGS: [&str; 4] = [
    "heap-buffer-overflow",
    "heap-use-after-free",
    "null-dereference",
    "signed-integer-overflow",
];

/// Fuzzes in rounds, each resuming the last, until `count` findings are stored.
fn fuzz_until(project: &Project, target: &str, count: usize) -> Ran {
    for round in 0..40 {
        let ran = project.cgfuzz(&format!(
            "run --target {target} --iterations 50000 --timeout 10 --rng-seed {round} --fail-on never --json"
        ));
        if ran.findings().len() >= count {
            return ran.expect(0);
        }
    }
    panic!(
        "fewer than {count} findings:\n{}",
        project.cgfuzz("report").stdout
    );
}

fn finds_the_planted_bugs(project: &Project) -> Vec<String> {
    project.copy_example("records.c");
    let ran = fuzz_until(project, "records.c", 4);
    assert_eq!(ran.each("class"), RECORDS_BUGS);
    assert_eq!(
        ran.each("function"),
        ["add_amount", "forget", "inherit", "set_name"]
    );
    assert_eq!(ran.each("reproducibility"), ["always"; 4]);
    ran.each("id")
}

#[test]
fn gcc_alone_finds_the_planted_bugs() {
    finds_the_planted_bugs(&Project::new());
}

#[test]
#[ignore = "needs clang-19"]
fn clang_finds_the_same_bugs_under_the_same_ids() {
    assert_eq!(
        finds_the_planted_bugs(&Project::with_compiler("clang-19")),
        finds_the_planted_bugs(&Project::new())
    );
}

#[test]
fn a_shallow_crash_does_not_hide_the_bugs_behind_it() {
    let project = Project::new();
    project.copy_example("shallow.c");
    let functions = [
        "bug_divide",
        "bug_length",
        "bug_null",
        "bug_stack_overflow",
        "bug_use_after_free",
    ];
    for round in 0..60 {
        let ran = project.cgfuzz(&format!(
            "run --target shallow.c --seed a --iterations 1500 --timeout 10 --rng-seed {round} --json"
        ));
        if ran.each("function") == functions {
            return;
        }
    }
    panic!("{}", project.cgfuzz("report").stdout);
}

#[test]
fn a_crashing_seed_is_stored_minimized_and_known_next_time() {
    let project = Project::new();
    project.copy_example("crash_word.c");
    project.cgfuzz("build crash_word.c -o bin").expect(0);
    let command = "run --target bin --seed CRASHES_WITH_MORE --iterations 200 --timeout 10 --rng-seed 1 --json";
    let first = project.cgfuzz(command).expect(1).says("input on stdin");
    let finding = first.only_finding();
    assert_eq!(project.read(finding["input"].as_str().unwrap()), b"CRASH");
    assert_eq!(
        finding["replays"],
        serde_json::json!({"attempts": 3, "crashes": 3, "normal": 0, "timeouts": 0})
    );
    assert_eq!(
        (&finding["status"], &finding["file"], &finding["line"]),
        (&"new".into(), &"crash_word.c".into(), &10.into())
    );

    let id = finding["id"].as_str().unwrap();
    assert_eq!(
        project.read(&format!("crashes/crash_{id}.orig")),
        b"CRASHES_WITH_MORE"
    );
    let text = project.text(&format!("crashes/crash_{id}.txt"));
    for part in [
        "null-dereference in main",
        "*nowhere = 1",
        "5 bytes, minimized from 17",
        "3 of 3",
        "cgfuzz replay",
    ] {
        assert!(text.contains(part), "no {part:?} in:\n{text}");
    }
    assert!(project.list("crashes/inbox").is_empty());

    assert_eq!(
        project.cgfuzz(command).expect(1).only_finding()["status"],
        "known"
    );
    project
        .cgfuzz(&format!("{command} --fail-on new"))
        .expect(0);
    assert_eq!(
        project
            .cgfuzz("triage crashes/ --json")
            .expect(1)
            .says("running, as recorded")
            .each("id"),
        [id]
    );
    assert!(
        project
            .cgfuzz(&format!("replay {}", &id[..4]))
            .expect(1)
            .stdout
            .contains("crash_word.c:10")
    );
}

#[test]
fn a_main_gets_its_input_by_file_or_argument() {
    let project = Project::new();
    let source = "#include <stdio.h>\n#include <stdlib.h>\n#include <string.h>\n\
        int main(int argc, char **argv) {\n  char text[8] = {0};\n  if (argc < 2) return 2;\n\
        #ifdef ARG\n  strncpy(text, argv[argc - 1], 7);\n#else\n  FILE *file = fopen(argv[argc - 1], \"r\");\n\
        if (!file) return 2;\n  if (!fgets(text, 8, file)) text[0] = 0;\n  fclose(file);\n#endif\n\
        if (strcmp(text, \"boom\") == 0) abort();\n  return text[0] == '!' ? 7 : 0;\n}\n";
    project.build("by_file", source, "--sanitize none");
    project.build("by_arg", source, "--sanitize none -- -DARG");
    for (number, (target, taken_for)) in [
        ("by_file", "in a file"),
        ("by_file -- -v @@", "in a file"),
        ("by_arg", "in an argument"),
    ]
    .iter()
    .enumerate()
    {
        let line = format!(
            "run --seed boom --iterations 0 --timeout 10 --json --crashes c{number} --target {target}"
        );
        let finding = project
            .cgfuzz(&line)
            .expect(1)
            .says(taken_for)
            .only_finding();
        assert_eq!(
            (&finding["class"], &finding["function"]),
            (&"abort".into(), &"main".into())
        );
    }
    let exits = "run --target by_arg --seed ! --iterations 0 --timeout 10 --json";
    project.cgfuzz(exits).expect(0);
    assert_eq!(
        project
            .cgfuzz(&format!("{exits} --crash-exit-code 3,7"))
            .expect(1)
            .each("class"),
        ["unexpected-exit"]
    );
}

#[test]
fn initialize_runs_once_and_a_rejected_input_stays_out_of_the_corpus() {
    let project = Project::new();
    let initialize = "static int ready;\nint LLVMFuzzerInitialize(int *argc, char ***argv) { ready++; return 0; }\n";
    let body = "if (ready != 1) abort();\nif (size && data[0] & 1) { for (size_t i = 0; i < size; i++) sink++; return -1; }\nif (size > 3) sink = 1;";
    project.write("t.c", format!("{initialize}{}", harness(body)));
    project
        .cgfuzz("run --target t.c --iterations 5000 --timeout 10 --rng-seed 1")
        .expect(0);
    let inputs: Vec<_> = project
        .list("corpus/t.c")
        .iter()
        .map(|name| project.read(&format!("corpus/t.c/{name}")))
        .collect();
    assert!(
        inputs.len() > 1
            && inputs
                .iter()
                .all(|input| input.first().is_none_or(|byte| byte & 1 == 0)),
        "{inputs:?}"
    );
}

#[test]
fn the_run_goes_on_through_undefined_behaviour() {
    let project = Project::new();
    project.write("t.c", harness("sink = 2147483647;\nsink = sink + 1;\nif (size > 1 && data[0] == 'g' && data[1] == 'o') abort();"));
    let ran = fuzz_until(&project, "t.c", 2);
    assert_eq!(ran.each("class"), ["abort", "signed-integer-overflow"]);
}

#[test]
fn workers_share_one_budget_and_the_corpus_resumes() {
    let project = Project::new();
    project.build(
        "t",
        &harness("for (size_t i = 0; i < size && i < 6; i++) if (data[i] == 'a' + i) sink++; else break;"),
        "",
    );
    let first = project
        .cgfuzz("run --target t --seed x --iterations 30000 --workers 3 --timeout 10 --rng-seed 1 --json")
        .expect(0)
        .json();
    // Each worker also runs the seed and the others' finds.
    assert!(
        (30_003..30_500).contains(&first["executions"].as_u64().unwrap()),
        "{first}"
    );
    assert_eq!(
        (
            &first["workers"],
            &first["stop_reason"],
            &first["coverage"]["kind"]
        ),
        (&3.into(), &"iterations".into(), &"edges".into())
    );
    assert_eq!(first["corpus_size"], project.list("corpus/t").len());
    let resumed = project
        .cgfuzz("run --target t --iterations 0 --timeout 10 --json")
        .expect(0)
        .json();
    assert_eq!(resumed["coverage"], first["coverage"]);
}

#[test]
fn each_stop_option_stops_the_run() {
    let project = Project::new();
    project.build(
        "t",
        &harness("if (size > 2 && data[2] == 'z') abort();"),
        "--sanitize none",
    );
    // The status is left open, since a machine that stalls for the two seconds makes the run incomplete.
    let timed = project.cgfuzz("run --target t --time 2 --timeout 10 --json");
    assert_eq!(timed.json()["stop_reason"], "time");
    for (option, reason) in [
        ("--plateau 2000", "plateau"),
        ("--stop-on-first", "first-finding"),
    ] {
        let ran = project.cgfuzz(&format!(
            "run --target t {option} --timeout 10 --fail-on never --json --corpus {reason}"
        ));
        assert_eq!(ran.expect(0).json()["stop_reason"], reason);
    }
}

#[test]
fn a_long_seed_runs_whole_once_and_no_mutant_passes_the_limit() {
    let project = Project::new();
    project.build(
        "t",
        &harness("if (size == 20) abort();\nif (size > 8) *nowhere = 1;"),
        "--sanitize none",
    );
    let line = format!(
        "run --target t --seed {} --max-input-size 8 --iterations 20000 --timeout 10 --json",
        "x".repeat(20)
    );
    let ran = project
        .cgfuzz(&format!("{line} --triage-time 60"))
        .expect(1)
        .says("will run whole once");
    // The minimizer meets the second bug below 20 bytes, but the search never does.
    assert_eq!(ran.json()["crashes"], 1);
    assert!(ran.each("class").contains(&"abort".to_owned()));
}

#[test]
fn a_source_is_rebuilt_only_when_it_or_a_header_or_a_flag_changes() {
    let project = Project::new();
    project.write("limit.h", "#define LIMIT 1\n");
    project.write(
        "t.c",
        format!(
            "#include \"limit.h\"\n{}",
            harness("if (size > LIMIT) sink = 1;")
        ),
    );
    let builds = |options: &str| {
        project
            .cgfuzz(&format!(
                "run --target t.c --iterations 9 --timeout 60 {options}"
            ))
            .expect(0)
            .stderr
            .contains("building")
    };
    assert_eq!((builds(""), builds("")), (true, false));
    project.write("limit.h", "#define LIMIT 2\n");
    assert_eq!(
        (builds(""), builds("--cflags=-DX"), builds("")),
        (true, true, false)
    );
}

#[test]
fn bad_input_gets_one_message_and_status_2() {
    let project = Project::new();
    project.build("good", &harness(""), "--sanitize none");
    project.build(
        "dies",
        &format!(
            "{}int LLVMFuzzerInitialize() {{ fputs(\"no config\\n\", stderr); exit(1); }}",
            harness("")
        ),
        "",
    );
    project.write("broken.c", "int main(void) { return undeclared; }");
    project.write("neither.c", "int helper(void) { return 0; }");
    project.write("notes.txt", "text");
    project.write("plain", project.read("good"));
    let mut foreign = project.read("good");
    foreign[18] = 0xf3; // RISC-V
    project.write("foreign", foreign);
    let cases = [
        ("--target missing", "does not exist"),
        ("--target plain", "chmod +x"),
        ("--target notes.txt", "neither a Linux program"),
        ("--target foreign", "Riscv64"),
        ("--target broken.c", "undeclared"),
        ("--target neither.c", "neither `main` nor"),
        ("--target dies", "no config"),
        (
            "--target good --crashes notes.txt/crashes",
            "crash directory",
        ),
        ("--target good --corpus notes.txt", "corpus folder"),
        ("--target good --seeds absent", "absent"),
        ("--target good --timeout soon", "500ms"),
        ("--target good --workers 0", "auto"),
        ("--target good --memory-limit 512", "16M"),
        ("--target good --name ../up", "letters"),
    ];
    for (options, words) in cases {
        let ran = project
            .cgfuzz(&format!("run --iterations 10 --json {options}"))
            .expect(2)
            .says(words);
        assert_eq!(
            ran.stderr
                .lines()
                .filter(|line| line.starts_with("error:"))
                .count(),
            1,
            "{}",
            ran.stderr
        );
        assert!(ran.json()["error"].is_string());
    }
}

#[test]
fn likely_mistakes_get_a_warning() {
    let project = Project::new();
    project.write("t.c", harness("sink = 1;"));
    project
        .cgfuzz("run --target t.c --seed t.c --iterations 500 --timeout 60")
        .expect(2)
        .says("does not react")
        .says("use --seeds t.c");
}

#[test]
#[ignore = "needs clang-19 and libstb-dev"]
fn a_real_library_gives_distinct_bugs_that_replay() {
    let project = Project::with_compiler("clang-19");
    let library = repository().join("native_targets/libraries/stb_truetype");
    let mut command =
        project.command("run --iterations 3000 --triage-time 20 --rng-seed 1 --json --target");
    let ran = Ran::of(
        command
            .arg(library.join("harness.c"))
            .arg("--seeds")
            .arg(library.join("seeds")),
    );
    let mut stacks = HashSet::new();
    for finding in ran
        .expect(1)
        .findings()
        .iter()
        .filter(|finding| finding["reproducibility"] == "always")
    {
        let id = finding["id"].as_str().unwrap();
        let replayed = project
            .cgfuzz(&format!("replay {id} --json"))
            .expect(1)
            .findings();
        let own = replayed.iter().find(|bug| bug["id"] == id).unwrap();
        assert!(
            stacks.insert((own["class"].to_string(), own["stack"].to_string())),
            "{own}"
        );
    }
    assert!(stacks.len() > 3);
}

#[test]
fn known_undefined_behaviour_is_not_reported_by_every_child() {
    let project = Project::new();
    let source = "#include <stdio.h>\nstatic volatile int big = 0x7fffffff;\n\
                  int main(void) { int sum = big + 1;\n  return getchar() == sum; }";
    project.build("t", source, "--sanitize undefined");
    let ran = project
        .cgfuzz("run --target t --input stdin --iterations 400 --timeout 10 --json")
        .expect(1);
    assert_eq!(ran.only_finding()["class"], "signed-integer-overflow");
    let reports = ran.json()["crashes"].as_u64().unwrap();
    assert!((9..200).contains(&reports), "{reports} reports");
}

#[test]
fn gcc_tells_apart_two_ways_into_one_block() {
    let project = Project::new();
    project.build(
        "t",
        &harness("if (size && (data[0] == ' ' || data[0] == '\\t')) sink = 1;"),
        "--sanitize none",
    );
    for (name, input) in [("other", "a"), ("space", " "), ("tab", "\t")] {
        project.write(&format!("corpus/t/{name}"), input);
    }
    let kept = project
        .cgfuzz("cmin --target t --output small --edges-only --timeout 20 --json")
        .expect(0)
        .json();
    assert_eq!(
        kept["kept"], 3,
        "two of them enter every block, but each has an edge of its own"
    );
}

#[test]
fn a_target_shares_its_workers_processor_unless_it_starts_threads() {
    let source = |start: &str| {
        let body = format!(
            "{start} usleep(1000); cpu_set_t set; sched_getaffinity(0, sizeof set, &set); if (CPU_COUNT(&set) == 1) abort();"
        );
        let head = "#define _GNU_SOURCE\n#include <pthread.h>\n#include <sched.h>\nvoid *idle(void *it) { return it; }";
        format!("{head}\n{}", harness(&body))
    };
    let project = Project::new();
    project.build("alone", &source(""), "--sanitize none");
    let thread = "pthread_t other; pthread_create(&other, 0, idle, 0); pthread_join(other, 0);";
    project.build("threaded", &source(thread), "--sanitize none");
    let run = |line: &str| {
        project.command(&format!(
            "run --json --fail-on never --stop-on-first --allow-inert --timeout 60 {line}"
        ))
    };
    let was_bound = |command: &mut Command| Ran::of(command).expect(0).json()["crashes"] != 0;
    // Each input sleeps a millisecond, so 500 of them outlast the time after which a target is bound.
    let has_one_processor = rustix::thread::sched_getaffinity(None).unwrap().count() == 1;
    assert!(was_bound(&mut run(
        "--target alone --iterations 100000 --triage-time 0"
    )));
    assert_eq!(
        was_bound(&mut run("--target threaded --iterations 500")),
        has_one_processor
    );
    assert_eq!(
        was_bound(run("--target alone --iterations 500").env("CGFUZZ_NO_AFFINITY", "1")),
        has_one_processor
    );
}
