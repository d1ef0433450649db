//! A run that shows nothing about its target exits 2, says why, and closes and prunes nothing.

mod common;
mod services;

use std::fs;

use common::{Project, Ran, harness};
use serde_json::Value;

const NIGHT: &str = "ci --time 10m --workers 1 --json";
const QUICK: &str = "[defaults]\niterations = 600\nrng-seed = 1\ntimeout = 60\n";

/// Reacts to its input in many ways, and aborts on `E`.
const PARSE: &str = "#define CASE(x) case x: sink = x; if (i + 1 < size && data[i + 1] == x + 1) sink--; break;
    if (size && data[0] == 'E') abort();
    for (size_t i = 0; i < size && i < 8; i++) switch (data[i]) { CASE('a') CASE('c') CASE('e') CASE('g') CASE('i') }";
const SEEDS: &str = "seed = [\"E\", \"abcd\", \"efgh\", \"ijaa\", \"cegi\"]\n";

/// A program with a `main` that runs `before`, reads its file, and runs `body`.
fn tool(before: &str, body: &str) -> String {
    let main = "uint8_t data[64]; size_t size = fread(data, 1, 64, fopen(argv[argc - 1], \"r\"));
        return LLVMFuzzerTestOneInput(data, size); }";
    format!(
        "{}int main(int argc, char **argv) {{ {before}\n{main}",
        harness(body)
    )
    .replace("LLVMFuzzerTestOneInput", "parse")
}

fn only_target(ran: &Ran) -> Value {
    ran.json()["targets"][0].clone()
}

#[track_caller]
fn assert_problem(document: &Value, words: &str) {
    assert!(
        document["problem"]
            .as_str()
            .is_some_and(|problem| problem.contains(words)),
        "{document}"
    );
}

#[test]
fn edges_that_depend_on_chance_neither_hide_a_reaction_nor_pass_for_one() {
    let project = Project::new();
    // No two runs are alike.
    let tosses = "if (*coin++ & 1) sink++;\n".repeat(32);
    let unreached = format!(
        "if (getenv(\"NOT_SET\")) {{ {} }}\n",
        "if (sink & 1) sink++;".repeat(99)
    );
    let chance =
        format!("char coins[32], *coin = coins; getentropy(coins, 32);\n{tosses}{unreached}");
    for (reaction, status) in [("if (size && data[0] == 'b') sink = 1;", 0), ("", 2)] {
        project.build(
            "t",
            &harness(&format!("{chance}{reaction}")),
            "--sanitize none",
        );
        // Too few inputs run for the search to show by itself that the target reacts.
        let ran = project.cgfuzz("run --target t --seed a --iterations 0 --timeout 60 --json");
        assert_eq!(ran.expect(status).json()["problem"].is_null(), status == 0);
    }
}

#[test]
fn a_target_that_ignores_or_refuses_every_input_does_not_pass() {
    let project = Project::new();
    let lazy = "static int has_run; if (!has_run) has_run = sink = 1; if (!getenv(\"NOT_SET\")) return 0;\n";
    project.write("lazy.c", harness(&format!("{lazy}{PARSE}")));
    project.write("rejects.c", harness("return -1;"));
    project.write(
        "config.c",
        tool(
            "if (!fopen(\"missing.conf\", \"r\")) return !!fputs(\"no config\\n\", stderr);",
            PARSE,
        ),
    );
    project.write("idle.py", "def TestOneInput(data):\n    pass\n");
    project.write("wrapper.sh", "#!/bin/sh\nexec ./does-not-exist \"$@\"\n");
    project.write("piped.sh", "#!/bin/sh\n./does-not-exist \"$@\" | cat\n");
    let parsers = [PARSE; 4].join("\n");
    project.write(
        "sized.c",
        harness(&format!(
            "if (size < 4) return sink = 2; if (!getenv(\"NOT_SET\")) return 0;\n{parsers}"
        )),
    );
    Ran::of(
        project
            .program("chmod")
            .args(["+x", "wrapper.sh", "piped.sh"]),
    )
    .expect(0);
    let table = [
        ("lazy.c", "does not react", 0),
        ("idle.py", "does not react", 0),
        ("config.c -- @@", "it says: no config", 0),
        ("sized.c", "does not react", 0),
        ("piped.sh -- @@", "not found", 0),
        ("rejects.c", "rejected every input", 2),
        ("wrapper.sh -- @@", "status 127", 2),
    ];
    for (target, words, status_if_allowed) in table {
        let run = |options: &str| {
            project.cgfuzz(&format!(
                "run --iterations 150 --timeout 60 --json {options} --target {target}"
            ))
        };
        assert_problem(&run("").expect(2).says(words).json(), words);
        let allowed = run("--allow-inert").expect(status_if_allowed);
        assert_eq!(
            allowed.json()["problem"].is_null(),
            status_if_allowed == 0,
            "{target}"
        );
    }
}

#[test]
fn a_blind_target_that_runs_passes() {
    let project = Project::new();
    project.write("blind.c", tool("", "return size > 3 && data[0] == 'a';"));
    Ran::of(project.program("gcc").args(["blind.c", "-o", "blind"])).expect(0);
    let ran = project
        .cgfuzz("run --target blind --iterations 150 --timeout 60 --json -- @@")
        .expect(0);
    assert_eq!(ran.json()["problem"], Value::Null);
}

#[test]
fn a_bug_on_every_input_is_red_when_new_and_incomplete_when_known() {
    let project = Project::new();
    project.write("h.c", harness("if (size) abort();"));
    project.write(
        "cgfuzz.toml",
        format!("{QUICK}[targets.h]\ntarget = \"h.c\"\niterations = 120\n"),
    );
    assert_eq!(
        only_target(&project.cgfuzz(NIGHT).expect(1))["problem"],
        Value::Null
    );
    let target = only_target(&project.cgfuzz(NIGHT).expect(2));
    assert_problem(&target, "every input failed");
    assert_eq!(target["error"], target["problem"]);
}

#[test]
fn a_renamed_flag_closes_and_prunes_nothing_and_a_fix_does() {
    let project = Project::new();
    let build = |flag: &str, body: &str| {
        let usage = format!(
            "if (strcmp(argv[1], \"{flag}\")) {{ fputs(\"usage: tool\\n\", stderr); return 2; }}"
        );
        project.build("tool", &tool(&usage, body), "--sanitize none");
    };
    project.write(
        "cgfuzz.toml",
        format!("{QUICK}[targets.tool]\ntarget = \"tool\"\nargs = [\"--check\", \"@@\"]\n{SEEDS}"),
    );
    build("--check", PARSE);
    project.cgfuzz(NIGHT).expect(1);
    let corpus = project.list("cgfuzz-state/corpus/tool");

    build("--verify", PARSE);
    let night = project.cgfuzz(NIGHT).expect(2);
    assert_problem(&only_target(&night), "usage: tool");
    assert_eq!(night.each("status"), ["known"]);
    assert!(
        corpus.len() > 4
            && corpus
                .iter()
                .all(|name| project.list("cgfuzz-state/corpus/tool").contains(name))
    );
    for command in [
        "ci --replay-only --json",
        "triage cgfuzz-state/crashes --json",
    ] {
        assert_eq!(
            project
                .cgfuzz(command)
                .expect(2)
                .says("usage: tool")
                .each("status"),
            ["known"]
        );
    }

    build("--check", &PARSE.replace("abort()", "sink = 0"));
    let replay = project.cgfuzz("ci --replay-only --json").expect(0);
    assert_eq!(replay.each("status"), ["fixed"]);
    assert_eq!(
        (&replay.json()["verdict"], &only_target(&replay)["pruned"]),
        (&"passed, with 1 target replayed".into(), &0.into())
    );
}

#[test]
fn a_replay_of_nothing_does_not_pass() {
    let project = Project::new();
    project.write("h.c", harness(PARSE));
    project.write("cgfuzz.toml", "[targets.h]\ntarget = \"h.c\"\n");
    assert_problem(
        &only_target(&project.cgfuzz("ci --replay-only --json").expect(2)),
        "to replay",
    );
}

#[test]
fn a_corpus_that_suddenly_reaches_little_is_a_problem_but_a_removal_is_not() {
    let project = Project::new();
    let parse = PARSE.replace("abort()", "sink = 0");
    let guard = "if (size < 2) return 0; if (access(getenv(\"TABLES\"), R_OK)) return 0;\n";
    project.write("h.c", harness(&format!("{guard}{parse}")));
    project.write("tables", "");
    let run = |options: &str| {
        let seeds = "--seed abcd --seed efgh --seed ijaa --seed cegi --sanitize none";
        let mut command = project.command(&format!(
            "run --target h.c --iterations 2000 --json {seeds} {options}"
        ));
        Ran::of(command.env("TABLES", project.path("tables")))
    };
    run("").expect(0);
    fs::remove_file(project.path("tables")).unwrap();
    for _ in 0..2 {
        assert_problem(&run("").expect(2).json(), "in the last healthy run");
    }
    project.write("h.c", harness("if (size > 2) sink = 1;"));
    run("").expect(0);
}

#[test]
fn a_library_without_instrumentation_is_a_problem() {
    let project = Project::new();
    project.write(
        "lib.c",
        harness(PARSE)
            .replace("LLVMFuzzerTestOneInput", "parse")
            .replace("abort()", "sink = 0"),
    );
    project.write(
        "h.c",
        harness("int parse(const uint8_t *, size_t); if (size > 1) parse(data, size);"),
    );
    Ran::of(
        project
            .program("sh")
            .args(["-c", "gcc -c lib.c && ar rc lib.a lib.o"]),
    )
    .expect(0);
    let ran = project
        .cgfuzz("run --target h.c --cflags=lib.a --iterations 200 --json")
        .expect(2);
    assert_problem(&ran.json(), "lib.a");
    project
        .cgfuzz("run --target h.c --cflags=lib.c --iterations 200")
        .expect(0);
}

#[test]
fn triage_closes_nothing_on_a_build_that_a_run_would_refuse() {
    let project = Project::new();
    let overflow = "{ char *volatile block = malloc(1); sink = block[1]; free(block); }";
    let library = |guard: &str| {
        harness(&format!("{guard}\n{}", PARSE.replace("abort();", overflow)))
            .replace("LLVMFuzzerTestOneInput", "parse")
    };
    let archive = |compiler: &str, source: String| {
        project.write("lib.c", source);
        Ran::of(
            project
                .program("sh")
                .args(["-c", &format!("{compiler} -c lib.c && ar rc lib.a lib.o")]),
        )
        .expect(0);
    };
    let ours = format!("{} cc", common::CGFUZZ);
    project.write(
        "h.c",
        harness("int parse(const uint8_t *, size_t); if (size > 1) parse(data, size);"),
    );
    archive(&ours, library("if (getenv(\"NOT_SET\")) return 0;"));
    let seeds = "--seed EE --seed abcd --seed efgh --seed ijaa --seed cegi --corpus elsewhere";
    project
        .cgfuzz(&format!(
            "run --target h.c --cflags=lib.a --iterations 300 --timeout 60 {seeds}"
        ))
        .expect(1);
    archive("gcc", library(""));
    assert_eq!(
        project
            .cgfuzz("triage --json")
            .expect(2)
            .says("lib.a")
            .each("status"),
        ["known"]
    );
    archive(&ours, library("if (!getenv(\"NOT_SET\")) return 0;"));
    assert_eq!(
        project
            .cgfuzz("triage --json")
            .expect(2)
            .says("shows nothing")
            .each("status"),
        ["known"]
    );
    archive(&ours, library("if (data[0] == 'E') return 0;"));
    assert_eq!(
        project.cgfuzz("triage --json").expect(0).each("status"),
        ["fixed"]
    );
}

#[test]
fn pruning_removes_only_files_that_cgfuzz_named() {
    let project = Project::new();
    project.write("h.c", harness("if (size > 2) sink = 1;"));
    project.write(
        "cgfuzz.toml",
        format!("{QUICK}[targets.h]\ntarget = \"h.c\"\nseeds = \"corpus/h\"\n"),
    );
    let own = ["0123456789abcdef", "README.md", "issue-1.txt", "old/sample"];
    own.iter().for_each(|name| {
        project.write(
            &format!("corpus/h/{name}"),
            format!("a sample named {name}"),
        );
    });
    let redundant = b"a long input that an earlier night has stored";
    project.write(
        &format!("corpus/h/{}", cgfuzz_base::files::content_name(redundant)),
        redundant,
    );
    let night = project.cgfuzz(&format!("{NIGHT} --state .")).expect(0);
    assert!(only_target(&night)["pruned"].as_u64() >= Some(1));
    assert!(
        own.iter()
            .all(|name| project.path("corpus/h").join(name).exists())
    );
}

const SERVICE: &str = r#"import http.server, sys
class Handler(http.server.BaseHTTPRequestHandler):
    def do_GET(self):
        status, body = eval(open("mode").read(), {"path": self.path})
        self.send_response(status)
        self.send_header("Content-Length", str(len(body)))
        self.send_header("Location", "/login")
        self.end_headers()
        self.wfile.write(body.encode())
    def log_message(self, *_):
        pass
http.server.HTTPServer(("127.0.0.1", int(sys.argv[1])), Handler).serve_forever()
"#;

#[test]
fn a_service_where_nothing_succeeds_closes_nothing() {
    let (project, port) = (Project::new(), services::free_port());
    project.write("service.py", SERVICE);
    project.write(
        "o.json",
        r#"{"openapi": "3.0.0", "paths": {"/a": {"get": {}}, "/b": {"get": {}}}}"#,
    );
    let keys = format!(
        "spec = \"o.json\"\nurl = \"http://127.0.0.1:{port}\"\nstart = \"python3 service.py {port}\""
    );
    project.write(
        "cgfuzz.toml",
        format!("{QUICK}[targets.s]\n{keys}\nno-agent = true\niterations = 5\n"),
    );
    project.write("mode", "(500, 'broken') if path == '/a' else (200, '')");
    project.cgfuzz(NIGHT).expect(1);
    for status in ["302", "401", "403", "404"] {
        project.write("mode", format!("({status}, 'no ' + path)"));
        let night = project.cgfuzz(NIGHT).expect(2);
        assert_problem(
            &only_target(&night),
            &format!("answered {status} to every request"),
        );
        assert_eq!(night.each("status"), ["known"]);
    }
    let triage = "triage cgfuzz-state/crashes --json";
    assert_eq!(project.cgfuzz(triage).expect(2).each("status"), ["known"]);
    project.write("mode", "(302, '') if path == '/a' else (200, '')");
    assert_eq!(
        project
            .cgfuzz(triage)
            .expect(2)
            .says("answered 302")
            .each("status"),
        ["known"]
    );
    // A 404 of the operation's own is an honest fix.
    project.write(
        "mode",
        "(404, 'there is no such note') if path == '/a' else (404, 'no ' + path)",
    );
    assert_eq!(project.cgfuzz(triage).expect(0).each("status"), ["fixed"]);
}

#[test]
#[ignore = "needs clang-19"]
fn a_sanitizer_that_was_not_asked_for_is_not_missed() {
    // clang's C++ runtimes hold parts of UBSan, whichever sanitizer is asked for.
    let project = Project::with_compiler("clang-19");
    let source = harness(&PARSE.replace("abort()", "delete new int"))
        .replace("int LLVMFuzzer", "extern \"C\" int LLVMFuzzer");
    project.write("h.cc", source);
    for sanitizer in ["address", "thread", "memory"] {
        let options = format!("--sanitize {sanitizer} --seed abcd --iterations 2000");
        project
            .cgfuzz(&format!("run --target h.cc {options}"))
            .expect(0)
            .says(&format!("sanitizers: {sanitizer})"));
    }
}
