//! The exports of `cgfuzz report`, and the statistics of a run.

mod common;

use std::path::Path;

use common::{Project, Ran, harness};
use serde_json::Value;

const EXPORT: &str =
    "report --sarif out/f.sarif --junit out/junit.xml --markdown out/f.md --html out/f.html";
const FILES: [&str; 4] = ["out/f.sarif", "out/junit.xml", "out/f.md", "out/f.html"];

/// Markup and escapes in its function's name, its file's, its message, its source and its input.
const MARKED_UP: &str = r#"#include <stddef.h>
#undef NDEBUG
#include <assert.h>
static void tag(const unsigned char *data);
#define FAIL(text) __assert_fail(text, "m.c", 1, "<i>tag</i>")
int LLVMFuzzerTestOneInput(const unsigned char *data, size_t size) {
  if (size >= 3 && data[0] == '<' && data[1] == 'u' && data[2] == '>') tag(data);
  return 0;
}
__attribute__((noipa)) static void tag(const unsigned char *data) {
  FAIL("\033[31m</pre><script>alert(1)</script>]]> [link](x) {0} | **b** \uffff\u202e"); /* <svg onload=alert(3)> */
}
"#;
const FUNCTION: &str = "<img src=x onerror=alert(2)>\x1b[32m|`name`";
const RAW: [&str; 5] = ["<img", "<script", "<svg onload", "<u>", "<i>tag"];

fn marked_up() -> Project {
    let project = Project::new();
    project.write("<u>&\x1b[1m.c", MARKED_UP);
    // No compiler takes such a name, so it replaces one of the same length in the program.
    let stand_in = "q".repeat(FUNCTION.len());
    project
        .cgfuzz(&format!(
            "build <u>&\x1b[1m.c -o program -- -Dtag={stand_in}"
        ))
        .expect(0);
    let mut program = project.read("program");
    for at in memchr::memmem::find_iter(&program.clone(), &stand_in) {
        program[at..at + FUNCTION.len()].copy_from_slice(FUNCTION.as_bytes());
    }
    project.write("program", program);
    let ran = project
        .cgfuzz("run --target program --seed <u> --iterations 10 --timeout 20")
        .expect(1);
    assert!(!ran.stdout.contains('\x1b') && !ran.stderr.contains('\x1b'));
    project.cgfuzz(EXPORT).expect(0);
    project
}

fn records() -> Project {
    let project = Project::new();
    project.copy_example("records.c");
    let seeds = "--seed name=0123456789abcdef --seed amount=999999999 --seed inherit=";
    project
        .cgfuzz(&format!(
            "run --target records.c {seeds} --iterations 0 --timeout 20"
        ))
        .expect(1);
    project
}

/// Runs a Python program that gets the file's name, and returns what it prints.
fn python(project: &Project, program: &str, file: &str) -> String {
    Ran::of(project.program("python3").args(["-c", program, file]))
        .expect(0)
        .stdout
}

#[test]
fn a_targets_text_stays_text_in_every_output() {
    let project = marked_up();
    let listings = ["report", "report --json"].map(|line| project.cgfuzz(line).expect(0).stdout);
    for text in FILES.map(|file| project.text(file)).iter().chain(&listings) {
        assert!(
            !text.contains(|letter: char| letter.is_control() && letter != '\n'),
            "{text}"
        );
    }
    for file in &FILES[1..] {
        let text = project.text(file);
        assert!(
            text.contains("alert(1)") && text.contains("alert(2)"),
            "{text}"
        );
        assert!(
            RAW.iter().all(|raw| !text.contains(raw)) && !text.contains('\u{202e}'),
            "{text}"
        );
    }
    let markdown = project.text("out/f.md");
    assert!(
        ["[link]", "**b**", "`name`"]
            .iter()
            .all(|markup| !markdown.contains(markup)),
        "{markdown}"
    );
    assert!(
        markdown
            .lines()
            .filter(|line| line.starts_with('|'))
            .all(|row| row.matches('|').count() == 7)
    );
    let program = "import sys, xml.etree.ElementTree as E; print(ascii(E.parse(sys.argv[1]).find('.//failure').text))";
    assert!(
        python(&project, program, "out/junit.xml").contains("</pre><script>alert(1)</script>]]>")
    );
    let sarif: Value = serde_json::from_slice(&project.read("out/f.sarif")).unwrap();
    let result = &sarif["runs"][0]["results"][0];
    assert!(
        result["message"]["text"]
            .as_str()
            .unwrap()
            .contains(r"\[link\](x) {{0}}"),
        "{result}"
    );
    assert_eq!(
        result["locations"][0]["physicalLocation"]["artifactLocation"]["uri"],
        "%3Cu%3E%26%1B%5B1m.c"
    );
}

#[test]
fn the_exports_agree_with_the_findings() {
    let project = records();
    project
        .cgfuzz("suppress class=signed-integer-overflow --reason harmless")
        .expect(0);
    let findings = project
        .cgfuzz(&format!("{EXPORT} --json"))
        .expect(0)
        .findings();
    let sarif: Value = serde_json::from_slice(&project.read("out/f.sarif")).unwrap();
    let results = sarif["runs"][0]["results"].as_array().unwrap();
    assert_eq!((findings.len(), results.len()), (3, 2));
    for (finding, result) in findings.iter().zip(results) {
        assert_eq!(result["ruleId"], finding["class"]);
        let place = &result["locations"][0]["physicalLocation"];
        assert_eq!(
            (
                &place["artifactLocation"]["uri"],
                &place["region"]["startLine"]
            ),
            (&finding["file"], &finding["line"])
        );
        let flow = result["codeFlows"][0]["threadFlows"][0]["locations"]
            .as_array()
            .unwrap();
        assert_eq!(&flow[flow.len() - 1]["location"]["physicalLocation"], place);
    }
    let program = "import sys, xml.etree.ElementTree as E; suite = E.parse(sys.argv[1]).find('testsuite')\n\
                   print([(int(suite.get(count)), len(suite.findall('.//' + tag))) for count, tag in \
                   [('tests', 'testcase'), ('failures', 'failure'), ('skipped', 'skipped')]])";
    assert_eq!(
        python(&project, program, "out/junit.xml"),
        "[(3, 3), (2, 2), (1, 1)]\n"
    );
    let page = project.text("out/f.html");
    let page = page.replace("<mark>", "").replace("</mark>", "");
    assert!(
        page.contains("69 6e 68 65 72 69 74 3d")
            && page.contains("harmless")
            && page.contains("<polyline")
    );
    assert_eq!(
        project.cgfuzz("report --markdown -").expect(0).stdout,
        project.text("out/f.md")
    );
    project
        .cgfuzz("report --markdown - --json")
        .expect(2)
        .says("only one format");
    project
        .cgfuzz("report --html records.c/page.html")
        .expect(2)
        .says("records.c");
}

/// One unchecked count that fails in two places, and a use after free that has nothing to do with it.
const TWO_BUGS: &str = r#"#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
static volatile int sink;
__attribute__((noipa)) static int read_count(const uint8_t *header) {
  return header[1];
}
__attribute__((noipa)) static int scale(int count) {
  return count * 0x1000000;
}
__attribute__((noipa)) static void fill(char *row, int count) {
  for (int i = 0; i < count; i++) row[i] = 1;
}
__attribute__((noipa)) static char *open_row(void) { return malloc(8); }
__attribute__((noipa)) static void close_row(char *row) { free(row); }
int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
  if (size == 2 && data[0] == 'C') {
    char row[127];
    int count = read_count(data);
    sink = scale(count);
    fill(row, count);
  }
  if (size == 1 && data[0] == 'F') {
    char *row = open_row();
    close_row(row);
    fputs("closed the row\n", stderr);
    sink = row[0];
  }
  return 0;
}
"#;

fn two_bugs() -> (Project, Ran) {
    let project = Project::new();
    project.write("h.c", TWO_BUGS);
    project.write("seeds/count", b"C\xf0");
    let run = "run --target h.c --seeds seeds --seed F --iterations 0 --timeout 20 --json";
    let ran = project.cgfuzz(run).expect(1);
    project.cgfuzz(EXPORT).expect(0);
    (project, ran)
}

#[test]
fn every_format_leads_with_causes_and_has_all_that_the_failure_said() {
    let (project, ran) = two_bugs();
    let causes = ran.json()["causes"].clone();
    let size = |cause: &&Value| cause["findings"].as_array().unwrap().len();
    let [count, freed] = [2, 1].map(|wanted| {
        let found = causes
            .as_array()
            .unwrap()
            .iter()
            .find(|cause| size(cause) == wanted);
        found.unwrap_or_else(|| panic!("{causes}"))
    });
    let text = |value: &Value| value.as_str().unwrap().to_owned();
    let table = project.cgfuzz("report").expect(0).stdout;
    assert_eq!(
        table
            .lines()
            .filter(|line| line.starts_with("known "))
            .count(),
        3
    );
    assert!(
        table.contains("\ncause 2 of 2: ")
            && table.ends_with("\n3 findings (3 known) in crashes\n")
    );
    for shown in FILES.map(|file| project.text(file)).iter().chain([&table]) {
        assert!(shown.contains(&text(&count["evidence"])), "{shown}");
        assert!(
            shown.contains(&format!("cgfuzz explain {}", text(&count["id"]))),
            "{shown}"
        );
        assert!(shown.contains("read_count"), "{shown}");
    }
    let freed = text(&freed["id"]);
    let others = [
        project.text(&format!("crashes/crash_{freed}.txt")),
        project.cgfuzz(&format!("replay {freed}")).expect(1).stdout,
        ran.stdout,
    ];
    for shown in FILES.map(|file| project.text(file)).iter().chain(&others) {
        for said in ["closed the row", "open_row", "close_row"] {
            assert!(shown.contains(said), "no {said} in {shown}");
        }
    }
    let page = project.text("out/f.html");
    assert!(page.contains("The nearest input that passes") && page.contains("return header[1];"));
    assert!(
        regex::Regex::new("   0  43 <mark>..</mark>")
            .unwrap()
            .is_match(&page),
        "{page}"
    );

    let only = format!("report --only {}", &text(&count["findings"][1])[..8]);
    let listed = project.cgfuzz(&format!("{only} --json")).expect(0);
    assert_eq!(listed.json()["causes"], Value::from(vec![count.clone()]));
    assert_eq!(
        listed.each("cause"),
        [text(&count["id"]), text(&count["id"])]
    );
    let sarif = project
        .cgfuzz(&format!("{only} --sarif -"))
        .expect(0)
        .json();
    let results = sarif["runs"][0]["results"].as_array().unwrap();
    let related = &results[1]["relatedLocations"][0]["physicalLocation"];
    assert_eq!(
        (results.len(), &related["region"]["startLine"]),
        (2, &count["suspects"][0]["line"])
    );
    let both = project
        .cgfuzz(&format!("{only} --only {freed} --json"))
        .expect(0);
    assert_eq!(both.findings().len(), 3);
    project
        .cgfuzz("report --only none")
        .expect(2)
        .says("is not a finding");
}

#[test]
fn many_causes_of_which_nothing_is_known_share_a_heading() {
    let project = Project::new();
    let lines = (1..=5).map(|size| format!("assert(size != {size});\n"));
    project.write("h.c", harness(&lines.collect::<Vec<_>>().concat()));
    (1..=5).for_each(|size| project.write(&format!("found/{size}"), "x".repeat(size)));
    let triage = "triage --target h.c --import found --no-minimize --timeout 20";
    let table = project.cgfuzz(triage).expect(1).stdout;
    let starting = |start| table.lines().filter(|line| line.starts_with(start)).count();
    assert_eq!(
        ["new ", "cause", "causes 1 to 5 of 5"].map(starting),
        [5, 1, 1],
        "{table}"
    );
}

#[test]
fn sarif_names_files_from_the_root_of_the_repository() {
    let project = Project::new();
    project.write(".git/HEAD", "");
    project.write("lib/fuzz/h.c", harness("if (size == 1) *nowhere = 1;"));
    let inside = |line: &str| Ran::of(project.command(line).current_dir(project.path("lib")));
    inside("run --target fuzz/h.c --seed x --iterations 0 --timeout 20").expect(1);
    let sarif = inside("report --sarif - --sarif-category lib")
        .expect(0)
        .json();
    assert_eq!(
        sarif["runs"][0]["results"][0]["locations"][0]["physicalLocation"]["artifactLocation"]["uri"],
        "lib/fuzz/h.c"
    );
    assert_eq!(sarif["runs"][0]["automationDetails"]["id"], "lib/");
}

#[test]
fn statistics_can_be_followed_during_a_run_and_end_with_its_totals() {
    let project = Project::new();
    project.write("h.c", harness("if (size > 0 && data[0] == 'h') sink = 1;"));
    let run = project.spawn("run --target h.c --timeout 20 --stats logs/stats.jsonl --json");
    let written = || std::fs::read_to_string(project.path("logs/stats.jsonl")).unwrap_or_default();
    common::wait_until("two lines", || written().matches('\n').count() >= 2);
    rustix::process::kill_process(
        rustix::process::Pid::from_child(&run),
        rustix::process::Signal::INT,
    )
    .unwrap();
    let summary = Ran::from(run.wait_with_output().unwrap()).expect(0).json();
    let lines: Vec<Value> = written()
        .lines()
        .map(|line| serde_json::from_str(line).unwrap())
        .collect();
    assert!(lines.is_sorted_by_key(|line| line["executions"].as_u64().unwrap()));
    assert_eq!(
        (&lines[0]["target"], &lines[0]["stop_reason"]),
        (&"h.c".into(), &Value::Null)
    );
    for key in ["executions", "coverage", "stop_reason"] {
        assert_eq!(lines[lines.len() - 1][key], summary[key]);
    }
    project
        .cgfuzz("run --target h.c --iterations 1 --stats h.c/stats")
        .expect(2)
        .says("h.c");
}

#[test]
#[ignore = "needs check-jsonschema, and the schema in the serde-sarif crate"]
fn sarif_passes_its_schema() {
    let project = marked_up();
    project.write("schema/src/lib.rs", "");
    let manifest = "[package]\nname = \"schema\"\nedition = \"2021\"\n[dependencies]\nserde-sarif = \"=0.8.0\"\n[workspace]\n";
    project.write("schema/Cargo.toml", manifest);
    let metadata = "metadata --format-version 1 --manifest-path schema/Cargo.toml";
    let metadata = Ran::of(project.program(env!("CARGO")).args(metadata.split(' ')))
        .expect(0)
        .json();
    let package = metadata["packages"]
        .as_array()
        .unwrap()
        .iter()
        .find(|package| package["name"] == "serde-sarif");
    let schema = Path::new(package.unwrap()["manifest_path"].as_str().unwrap())
        .with_file_name("src/schema.json");

    project.copy_example("records.c");
    let targets = "[targets.records]\ntarget = \"records.c\"\nseed = \"inherit=\"\niterations = 1\n[targets.gone]\ntarget = \"gone\"";
    project.write("cgfuzz.toml", targets);
    project.cgfuzz("ci --time 10m").expect(2);
    project.write("causes.sarif", two_bugs().0.read("out/f.sarif"));
    project.write("empty/README", "");
    project.cgfuzz("report empty --sarif empty.sarif").expect(0);
    project.write(
        "wrong.sarif",
        project
            .text("out/f.sarif")
            .replace("\"startLine\"", "\"firstLine\""),
    );
    for (file, status) in [
        ("out/f.sarif", 0),
        ("cgfuzz-reports/findings.sarif", 0),
        ("causes.sarif", 0),
        ("empty.sarif", 0),
        ("wrong.sarif", 1),
    ] {
        // One of the schema's own patterns has a stray bracket, which the strict dialect refuses.
        let options = ["--regex-variant", "nonunicode", "--schemafile"];
        Ran::of(
            project
                .program("check-jsonschema")
                .args(options)
                .arg(&schema)
                .arg(file),
        )
        .expect(status);
    }
}

/// The document as Chromium has built it, which is what counts: its tags, its attributes and its text.
fn as_chromium_sees(project: &Project, page: &str) -> Value {
    let mut chromium = project.program("chromium");
    chromium.args([
        "--headless",
        "--disable-gpu",
        "--disable-quic",
        "--no-first-run",
        "--disable-sync",
    ]);
    chromium.args([
        "--disable-background-networking",
        "--disable-component-update",
        "--dump-dom",
    ]);
    chromium.args(
        rustix::process::geteuid()
            .is_root()
            .then_some("--no-sandbox"),
    );
    chromium.arg(format!(
        "--user-data-dir={}",
        project.path(&format!("{page}.profile")).display()
    ));
    let dom = Ran::of(chromium.arg(format!("file://{}", project.path(page).display())))
        .expect(0)
        .stdout;
    project.write("dom.html", dom);
    let program = "import html.parser, json, sys\n\
                   seen = {'tags': '', 'attributes': '', 'text': ''}\n\
                   def start(tag, pairs): seen['tags'] += f' {tag} '; seen['attributes'] += ''.join(f' {name}' for name, _ in pairs)\n\
                   def text(data): seen['text'] += data\n\
                   parser = html.parser.HTMLParser(); parser.handle_starttag, parser.handle_data = start, text\n\
                   parser.feed(open(sys.argv[1], encoding='utf-8').read()); print(json.dumps(seen))";
    serde_json::from_str(&python(project, program, "dom.html")).unwrap()
}

#[test]
#[ignore = "needs chromium and markdown-it"]
fn a_browser_shows_a_targets_markup_as_text() {
    let project = marked_up();
    let rendered = Ran::of(project.program("markdown-it").arg("out/f.md"))
        .expect(0)
        .stdout;
    project.write(
        "out/markdown.html",
        format!("<!doctype html><meta charset=utf-8>{rendered}"),
    );
    for page in ["out/f.html", "out/markdown.html"] {
        let seen = as_chromium_sees(&project, page);
        let [tags, attributes, text] =
            ["tags", "attributes", "text"].map(|part| seen[part].as_str().unwrap());
        assert!(
            [" script ", " img ", " u "]
                .iter()
                .all(|tag| !tags.contains(tag)),
            "{tags}"
        );
        assert!(
            !attributes.contains(" on") && !attributes.contains(" src"),
            "{attributes}"
        );
        for shown in [
            r"\u{1b}[31m</pre><script>alert(1)</script>",
            "<img src=x onerror=alert(2)>",
            "<svg onload",
            "<u>&",
        ] {
            assert!(text.contains(shown), "no {shown} in {page}:\n{text}");
        }
    }
}
