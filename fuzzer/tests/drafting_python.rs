//! `cgfuzz harness` on Python modules.

mod common;

use common::{Project, Ran};
use serde_json::Value;

/// Drafting ends by itself long before this time, once nothing is left to try.
const DRAFT: &str = "harness --workers 1 --time 10m --json -o fuzz";

const RECORDS: &str = r#"
class RecordError(Exception):
    pass


class Table:
    def __init__(self):
        self._rows = []

    def first_row(self):
        return self._rows[0]

    def _title(self):
        return self.first_row()

    def render(self):
        lines = []
        for name, value in self._rows:
            if value.isdigit():
                lines.append(f"{name}: {int(value[:5]):,}")
            elif value:
                lines.append(f"{name}: {value!r}")
            else:
                lines.append(name)
        return lines


def parse(text):
    table = Table()
    for line in text.split("\n"):
        if line.startswith("!"):
            table._rows.append((line.split(" ")[1], ""))
        elif line.startswith("<"):
            raise EOFError("a tag is not closed")
        elif line.startswith("{"):
            raise RecordError("this is JSON")
        elif "=" in line:
            table._rows.append(tuple(part.strip() for part in line.split("=", 1)))
        elif line:
            table._rows.append((line, ""))
    return table
"#;

fn strings(list: &Value, field: &str) -> Vec<String> {
    let items = list.as_array().unwrap().iter();
    items
        .map(|item| item[field].as_str().unwrap().to_owned())
        .collect()
}

/// The text of the harness whose first call is this one.
fn harness_of(project: &Project, outcome: &Value, call: &str) -> String {
    let mut harnesses = outcome["harnesses"].as_array().unwrap().iter();
    let found = harnesses.find(|harness| harness["calls"][0] == call);
    project.text(
        found.unwrap_or_else(|| panic!("{call}: {outcome:#}"))["path"]
            .as_str()
            .unwrap(),
    )
}

#[test]
fn a_package_gets_a_harness_that_catches_its_rejections_and_shows_its_bug() {
    let project = Project::new();
    project.write("src/records/__init__.py", RECORDS);
    let trap = format!("open({:?}, 'w')\n", project.path("imported"));
    for name in ["__main__.py", "tests/__init__.py", "setup.py"] {
        project.write(&format!("src/records/{name}"), &trap);
    }
    project.write("seeds/one", "a = 1\nb = x\n! c\n");
    project.write("fuzz/fuzz_parse.py", "mine");
    let outcome = project
        .cgfuzz(&format!("{DRAFT} src/records --seeds seeds"))
        .expect(0)
        .json();

    assert_eq!(
        strings(&outcome["harnesses"], "path"),
        ["fuzz/fuzz_parse_2.py"]
    );
    assert_eq!(project.text("fuzz/fuzz_parse.py"), "mine");
    assert!(!project.path("imported").exists());
    let text = harness_of(&project, &outcome, "records.parse");
    assert!(text.contains("result.render()"), "{text}");
    assert_eq!(strings(&outcome["failures"], "class"), ["IndexError"]);
    assert_eq!(strings(&outcome["failures"], "blame"), ["library"]);

    // It runs from any folder, and only the bug is a finding.
    let mut run = project.command("run --target ../fuzz/fuzz_parse_2.py --seed < --seed { --seed ! --seed a=1 --iterations 0 --json");
    project.write("elsewhere/empty", "");
    let finding = Ran::of(run.current_dir(project.path("elsewhere")))
        .expect(1)
        .only_finding();
    assert_eq!(
        (&finding["class"], &finding["function"]),
        (&"IndexError".into(), &"parse".into())
    );
}

#[test]
fn streams_generators_and_objects_that_are_fed_get_the_input_in_their_own_type() {
    let project = Project::new();
    let branches = |indent: &str, item: &str| {
        let branch = |limit| format!("{indent}if {item} > {limit}:\n{indent}    total += 1\n");
        [10, 50, 100, 200].map(branch).concat()
    };
    let library = format!(
        "def scan(fp):\n    total = 0\n    for byte in fp.read():\n{}        yield total\n\n\
         class Decoder:\n    def feed(self, data):\n        self.kept = data + b''\n\n    \
         def close(self):\n        total = 0\n        for byte in self.kept:\n{}",
        branches("        ", "byte"),
        branches("            ", "byte")
    );
    project.write("wire.py", library);
    let outcome = project.cgfuzz(&format!("{DRAFT} wire")).expect(0).json();
    let scan = harness_of(&project, &outcome, "wire.scan");
    assert!(
        scan.contains("for _ in wire.scan(io.BytesIO(data)):"),
        "{scan}"
    );
    let fed = harness_of(&project, &outcome, "wire.Decoder.feed");
    assert!(
        fed.contains("decoder.feed(data)\n        decoder.close()"),
        "{fed}"
    );
    assert_eq!(outcome["failures"], Value::Array(Vec::new()));
    for path in strings(&outcome["harnesses"], "path") {
        project
            .cgfuzz(&format!("run --target {path} --iterations 300"))
            .expect(0);
    }
}

#[test]
fn a_function_that_turns_out_to_write_a_file_is_stopped_and_dropped() {
    let project = Project::new();
    let library = format!(
        "def parse(text: str):\n    if len(text) > 1:\n        open({:?}, 'w')\n    return text\n",
        project.path("written")
    );
    project.write("notes.py", library);
    project
        .cgfuzz(&format!("{DRAFT} notes.py"))
        .expect(2)
        .says("acts outside its process");
    assert_eq!(project.list(""), ["notes.py"]);
}

#[test]
fn a_module_that_does_not_import_or_has_no_usable_function_is_an_error() {
    let project = Project::new();
    project.write("broken.py", "import not_installed_anywhere\n");
    project.write(
        "plain.py",
        "def add(a: int, b: int): ...\ndef load(path: str): ...\ndef parse_file(source): ...\ndef _parse(text): ...\n\
         def decode(items): ...\n",
    );
    for (module, words) in [
        ("broken.py", "No module named 'not_installed_anywhere'"),
        ("no_such_package", "no_such_package cannot be imported"),
        ("missing.py", "missing.py"),
        ("plain", "plain has no public function"),
        ("plain --python no-such-python", "no-such-python"),
        ("plain -- -O2", "are for C and C++"),
    ] {
        project
            .cgfuzz(&format!("{DRAFT} {module}"))
            .expect(2)
            .says(words);
    }
    assert_eq!(project.list(""), ["broken.py", "plain.py"]);
}
