//! Ids of real programs' crashes, across builds, directories and edits.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use cgfuzz_triage::analysis::{Analyzer, Diagnosis};
use cgfuzz_triage::report::{Report, parse};
use tempfile::TempDir;

const PROGRAM: &str = include_str!("data/reports/sites.c");
const CASES: [&str; 10] = [
    "width", "height", "left", "right", "fill", "magic", "footer", "first", "second", "nest",
];

fn succeed(command: &mut Command) {
    let output = command.output().unwrap();
    assert!(
        output.status.success(),
        "{command:?}: {}",
        String::from_utf8_lossy(&output.stderr)
    );
}

struct Build {
    folder: TempDir,
}

impl Build {
    fn new(compiler: &str, flags: &[&str], source: &str) -> Self {
        let build = Self {
            folder: tempfile::Builder::new()
                .prefix("a folder (")
                .tempdir()
                .unwrap(),
        };
        fs::write(build.path("sites.c"), source).unwrap();
        let common = [
            "-g",
            "-fsanitize=address",
            "-fno-omit-frame-pointer",
            "sites.c",
            "-o",
            "sites",
        ];
        succeed(
            Command::new(compiler)
                .args(common)
                .args(flags)
                .current_dir(&build.folder),
        );
        build
    }

    fn path(&self, name: &str) -> PathBuf {
        self.folder.path().join(name)
    }

    fn reports(&self, case: &str, offset: &str) -> Vec<Report> {
        // Older sanitizers cannot start where addresses are randomized widely. Containers may refuse.
        let can_fix_addresses = Command::new("setarch")
            .args(["-R", "true"])
            .output()
            .is_ok_and(|run| run.status.success());
        let mut command = Command::new(if can_fix_addresses { "setarch" } else { "env" });
        command
            .args(can_fix_addresses.then_some("-R"))
            .arg(self.path("sites"))
            .args([case, offset]);
        let output = command
            .env("ASAN_OPTIONS", "symbolize=0:handle_abort=1:detect_leaks=0")
            .output()
            .unwrap();
        parse(&String::from_utf8_lossy(&output.stderr))
    }

    fn diagnose(&self, case: &str, offset: &str) -> Diagnosis {
        let [diagnosis] = Analyzer::new(&[])
            .unwrap()
            .diagnose(self.reports(case, offset))
            .try_into()
            .unwrap();
        diagnosis
    }

    fn ids(&self) -> Vec<String> {
        CASES
            .iter()
            .map(|case| self.diagnose(case, "8").id)
            .collect()
    }
}

fn count_distinct<T: Ord>(values: impl IntoIterator<Item = T>) -> usize {
    values
        .into_iter()
        .collect::<std::collections::BTreeSet<_>>()
        .len()
}

#[test]
fn ids_tell_bugs_apart_and_survive_optimization_and_edits() {
    let plain = Build::new("gcc", &["-O0"], PROGRAM);
    let ids = plain.ids();
    assert_eq!(count_distinct(&ids), CASES.len());
    assert_eq!(
        count_distinct(CASES.map(|case| plain.reports(case, "8")[0].raw_key())),
        CASES.len()
    );
    assert_eq!(
        plain.reports("width", "8")[0].raw_key(),
        plain.reports("width", "9")[0].raw_key()
    );

    let edited = format!(
        "/* A later revision. */\n\n\n{}",
        PROGRAM.replace("  sink = left", "  sink++;\n\tsink  = left")
    );
    assert_eq!(Build::new("gcc", &["-O2", "-no-pie"], &edited).ids(), ids);
}

#[test]
#[ignore = "needs clang-19"]
fn ids_are_the_same_for_gcc_and_clang() {
    assert_eq!(
        Build::new("clang-19", &["-O1"], PROGRAM).ids(),
        Build::new("gcc", &["-O0"], PROGRAM).ids()
    );
}

#[test]
fn one_site_is_one_bug_with_or_without_the_source() {
    let build = Build::new("gcc", &["-O1"], PROGRAM);
    let with_source = CASES.map(|case| build.diagnose(case, "8"));
    assert!(
        with_source[0]
            .source
            .as_ref()
            .unwrap()
            .lines()
            .any(|line| line.starts_with('>') && line.contains("p[0] << 8"))
    );
    assert!(
        with_source[0].text.contains(" in fetch ") && with_source[0].text.contains(" in width ")
    );
    assert_eq!(
        build.diagnose("fill", "8").id,
        build.diagnose("refill", "8").id,
        "one bug, two callers"
    );

    for has_source in [true, false] {
        let (near, far) = (
            build.diagnose("width", "8"),
            build.diagnose("width", "1099511627776"),
        );
        assert_eq!(
            (near.class.as_str(), far.class.as_str()),
            ("heap-buffer-overflow", "segv")
        );
        assert_eq!((&near.id, near.source.is_some()), (&far.id, has_source));
        if has_source {
            fs::remove_file(build.path("sites.c")).unwrap();
        }
    }
    let without_source = build.ids();
    assert_eq!(count_distinct(&without_source), CASES.len());
    for (known, id) in with_source.iter().zip(&without_source) {
        assert!(known.id == *id || known.aliases.contains(id), "{known:?}");
    }
}

#[test]
fn a_stripped_program_uses_its_debug_file_or_else_offsets() {
    let build = Build::new("gcc", &["-O1"], PROGRAM);
    let id = build.diagnose("width", "8").id;
    let objcopy = |args: &[&str]| {
        succeed(
            Command::new("objcopy")
                .args(args)
                .current_dir(&build.folder),
        );
    };
    objcopy(&[
        "--only-keep-debug",
        "--compress-debug-sections",
        "sites",
        "apart.dbg",
    ]);
    objcopy(&["--strip-all", "--add-gnu-debuglink=apart.dbg", "sites"]);
    assert_eq!(build.diagnose("width", "8").id, id);

    fs::remove_file(build.path("apart.dbg")).unwrap();
    let mut analyzer = Analyzer::new(&[]).unwrap();
    let found = CASES.map(|case| analyzer.diagnose(build.reports(case, "8")).remove(0));
    assert_eq!(count_distinct(found.iter().map(|bug| &bug.id)), CASES.len());
    assert!(found[0].function.is_none() && found[0].text.contains("sites+0x"));
    let [warning] = analyzer.take_warnings().try_into().unwrap();
    assert!(warning.contains("sites is stripped"), "{warning}");
    assert!(analyzer.take_warnings().is_empty());
}

fn diagnose_output(command: &mut Command) -> Vec<Diagnosis> {
    let output = command.output().unwrap();
    Analyzer::new(&[])
        .unwrap()
        .diagnose(parse(&String::from_utf8_lossy(&output.stderr)))
}

fn python(case: &str) -> Vec<Diagnosis> {
    let script = Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/data/reports/failures.py");
    diagnose_output(
        Command::new("python3")
            .arg(script)
            .arg(case)
            .env("PYTHON_COLORS", "0"),
    )
}

#[test]
fn python_failures_name_the_programs_function() {
    for (case, class, function) in [
        ("comprehension", "ValueError", "comprehension"),
        ("chained", "Invalid", "chained"),
        ("syntax", "SyntaxError", "syntax"),
        ("recurse", "RecursionError", "recurse"),
        ("crash", "segv", "crash"),
        ("hang", "timeout", "hang"),
    ] {
        let [found] = python(case).try_into().unwrap();
        assert_eq!(
            (found.class.as_str(), found.function.as_deref()),
            (class, Some(function))
        );
    }
    assert_ne!(
        python("port")[0].id,
        python("host")[0].id,
        "two callers of one helper"
    );
    assert_ne!(
        python("bad_key")[0].id,
        python("bad_comma")[0].id,
        "two bugs in the library under test"
    );
}

#[test]
fn an_exception_group_gives_its_members() {
    let found = Analyzer::new(&[])
        .unwrap()
        .diagnose(parse(include_str!("data/reports/exception_group.txt")));
    let found: Vec<_> = found
        .iter()
        .map(|bug| (bug.class.as_str(), bug.function.as_deref().unwrap()))
        .collect();
    assert_eq!(found, [("KeyError", "a"), ("ValueError", "b")]);
}

#[test]
fn a_panic_in_a_thread_is_one_bug_in_either_backtrace_style() {
    let folder = tempfile::tempdir().unwrap();
    let source = folder.path().join("app.rs");
    let code = "fn total(rows: &[u8]) -> u8 {\n    (0..9).map(|i| rows[i]).sum()\n}\n\
                fn main() {\n    std::thread::spawn(|| total(&[1])).join().unwrap();\n}\n";
    fs::write(&source, code).unwrap();
    succeed(
        Command::new("rustc")
            .arg("-g")
            .arg(&source)
            .arg("--out-dir")
            .arg(folder.path()),
    );
    let run = |style| {
        diagnose_output(Command::new(folder.path().join("app")).env("RUST_BACKTRACE", style))
    };
    let ([short], [full]) = (
        run("1").try_into().unwrap(),
        run("full").try_into().unwrap(),
    );
    assert_eq!(
        (short.class.as_str(), short.function.as_deref(), short.line),
        ("panic", Some("total"), Some(2))
    );
    assert_eq!(short.id, full.id);
}
