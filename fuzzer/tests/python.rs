//! Python targets through the real binary.

mod common;

use common::{Project, Ran};

/// Far above what any of these inputs needs, on a busy machine too.
const PATIENT: &str = "--timeout 20 --reproduction-attempts 1 --rng-seed 1 --json";

fn project_with(name: &str, source: &str) -> Project {
    let project = Project::new();
    project.write(name, source);
    project
}

fn search(project: &Project, options: &str) -> Ran {
    project.cgfuzz(&format!(
        "run {PATIENT} --time 100 --stop-on-first --target {options}"
    ))
}

fn try_seeds(project: &Project, options: &str) -> Ran {
    project.cgfuzz(&format!("run {PATIENT} --iterations 0 --target {options}"))
}

fn minimized(project: &Project, ran: &Ran) -> String {
    project.text(ran.only_finding()["input"].as_str().unwrap())
}

#[test]
fn a_script_that_raises_is_stored_and_found_from_a_blank_seed() {
    let project = Project::new();
    project.copy_example("python/crash_word.py");
    let line = "run --target crash_word.py --seed CRASH --iterations 100 --timeout 10 --max-input-size 4096 \
                --reproduction-attempts 3 --workers 2 --json";
    let seeded = project.cgfuzz(line).expect(1).says("main, input on stdin");
    assert_eq!(seeded.each("class"), ["RuntimeError"]);
    assert_eq!(seeded.each("reproducibility"), ["always"]);
    assert_eq!(minimized(&project, &seeded), "CRASH");

    let found = search(
        &project,
        "crash_word.py --seed a --corpus other --crashes more",
    )
    .expect(1);
    assert_eq!(found.each("id"), seeded.each("id"));
    assert!(found.json()["executions"].as_u64().unwrap() > 1);
    assert!(!project.path("__pycache__").exists());
}

#[test]
fn each_kind_of_comparison_is_solved() {
    let project = project_with(
        "locks.py",
        r#"
import re
def fuzz(data):
    text = data.decode("latin-1")
    if text.startswith("<<begin ") and text.endswith(" finish>>"):
        match text[8:12]:
            case "open" | "shut":
                if text[12:18] in {"sesame", "window"} and re.match(r"key-\d{3}", text[18:]):
                    if int.from_bytes(data[25:29], "big") == 0x5EC12E75:
                        raise KeyError
"#,
    );
    let seed = "0123456789abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ";
    assert_eq!(
        search(&project, &format!("locks.py --seed {seed}"))
            .expect(1)
            .each("class"),
        ["KeyError"]
    );
}

#[test]
fn a_script_gets_a_file_or_an_argument_if_it_wants_one() {
    let reads = [
        ("open(sys.argv[1]).read()", "in a file"),
        ("sys.argv[1]", "in an argument"),
        ("open(0).read()", "on stdin"),
    ];
    for (read, delivery) in reads {
        let project = project_with(
            "tool.py",
            &format!("import sys\nif {read} == 'magic':\n    [][0]\n"),
        );
        let ran = search(&project, "tool.py --seed a --expect UnicodeError")
            .expect(1)
            .says(delivery);
        assert_eq!(ran.each("class"), ["IndexError"]);
        assert_eq!(minimized(&project, &ran), "magic");
    }
}

#[test]
fn exceptions_are_classed_by_type_and_told_apart_by_place() {
    let project = project_with(
        "kinds.py",
        r#"
import sys
class Rejected(ValueError): pass
class Own(Exception): pass
def wrap(data):
    try:
        first(data) if data == b"6" else second(data)
    except LookupError as error:
        raise RuntimeError("wrapped") from error
def first(data): return {}[data]
def second(data): return [][len(data)]
def deep(): deep()
def fuzz(data):
    if data == b"0": raise Rejected
    if data == b"1": raise Own("no")
    if data == b"2": sys.exit(3)
    if data == b"3": sys.exit(0)
    if data == b"4": deep()
    if data == b"5": bytearray(1 << 50)
    if data in (b"6", b"7"): wrap(data)
    if data == b"8": raise KeyboardInterrupt
"#,
    );
    let seeds: Vec<_> = (0..9).map(|seed| format!("--seed {seed}")).collect();
    let ran = try_seeds(
        &project,
        &format!("kinds.py --expect ValueError {}", seeds.join(" ")),
    )
    .expect(1);
    assert_eq!(
        ran.each("class"),
        [
            "KeyboardInterrupt",
            "MemoryError",
            "Own",
            "RecursionError",
            "RuntimeError",
            "RuntimeError",
            "SystemExit"
        ]
    );
}

#[test]
fn a_hang_an_exit_a_hard_crash_and_a_memory_hog_show_their_python_function() {
    let source = r#"
import ctypes, os, re, time
def spins():
    while True: step()
def step(): pass
def backtracks(): re.match("(a+)+b", "a" * 99)
def leaves(): os._exit(4)
def faults(): ctypes.string_at(8)
def hoards():
    kept = b"x" * (400 << 20)
    time.sleep(100)
def fuzz(data):
    globals().get(data.decode("latin-1"), step)()
"#;
    let cases = [
        ("spins", "timeout", "--timeout 2"),
        ("backtracks", "timeout", "--timeout 2"),
        ("leaves", "unexpected-exit", "--timeout 20"),
        ("faults", "segv", "--timeout 20"),
        (
            "hoards",
            "out-of-memory",
            "--timeout 20 --memory-limit 200M",
        ),
    ];
    let project = project_with("unruly.py", source);
    for (function, class, limits) in cases {
        let line = format!(
            "run --target unruly.py --seed {function} --seed fine --iterations 0 --json {limits}"
        );
        let ran = project.cgfuzz(&format!(
            "{line} --reproduction-attempts 1 --crashes {function}"
        ));
        let finding = ran.expect(1).only_finding();
        assert_eq!(
            (finding["class"].as_str(), finding["function"].as_str()),
            (Some(class), Some(function))
        );
    }
}

#[test]
fn state_that_an_exception_left_behind_is_no_second_bug() {
    let source = "busy = False\ndef fuzz(data):\n    global busy\n    assert not busy\n    busy = True\n    \
                  if data[:1] < b'\\x40': raise ValueError\n    busy = False\n";
    let project = project_with("lock.py", source);
    let ran = project
        .cgfuzz(&format!(
            "run --target lock.py --seed a --iterations 300 {PATIENT}"
        ))
        .expect(1);
    assert_eq!(ran.each("class"), ["ValueError"]);
    assert!(ran.json()["crashes"].as_u64().unwrap() > 3);
}

#[test]
fn a_script_that_cannot_run_twice_in_one_process_is_no_finding() {
    let sources = [
        "import multiprocessing, sys\nmultiprocessing.set_start_method('fork')\nsys.stdin.read()\n",
        "import fileinput\nfor line in fileinput.input():\n    break\n",
    ];
    for source in sources {
        let line = format!("run --target once.py --seed a --iterations 20 {PATIENT}");
        let ran = project_with("once.py", source).cgfuzz(&line).expect(0);
        assert_eq!(ran.json()["crashes"], 0);
        assert_ne!(ran.json()["corpus_size"], 0);
    }
}

#[test]
fn a_script_imports_what_it_would_under_python() {
    let project = project_with(
        "tool.py",
        r#"
import os, sys
from token import Token
def find_library():
    sys.path.insert(0, os.path.join(os.path.dirname(__file__), "lib"))
find_library()
import hidden
hidden.check(Token(__builtins__.input()))
"#,
    );
    project.write("token.py", "class Token(str): pass\n");
    project.write("lib/hidden.py", "def check(token): assert token != 'bad'\n");
    assert_eq!(
        try_seeds(&project, "tool.py --seed bad --expect EOFError")
            .expect(1)
            .each("function"),
        ["check"]
    );
}

#[test]
fn an_exception_in_a_thread_counts_and_a_message_is_no_report() {
    let project = project_with(
        "t.py",
        r#"
import threading
def work(): 1 / 0
def fuzz(data):
    if data == b"thread":
        thread = threading.Thread(target=work)
        thread.start()
        thread.join()
    if data == b"quote":
        raise ValueError("the child said:\nTraceback (most recent call last):\nKeyError: 1\nAborted")
"#,
    );
    let ran = try_seeds(&project, "t.py --seed thread --seed quote").expect(1);
    assert_eq!(ran.each("class"), ["ValueError", "ZeroDivisionError"]);
    assert_eq!(ran.each("function"), ["fuzz", "work"]);
    let report = |id: &String| project.text(&format!("crashes/crash_{id}.txt"));
    assert!(
        ran.each("id")
            .iter()
            .map(report)
            .any(|text| text.contains("\n  KeyError: 1\n"))
    );
}

#[test]
fn strings_of_unequal_length_are_solved_to_the_last_planted_bug() {
    let project = Project::new();
    project.copy_example("python/settings.py");
    let line = format!(
        "run --target settings.py --expect SettingsError --time 100 --plateau 200000 {PATIENT}"
    );
    assert_eq!(
        project.cgfuzz(&line).expect(1).each("class"),
        [
            "AssertionError",
            "IndexError",
            "KeyError",
            "RecursionError",
            "ZeroDivisionError"
        ]
    );
}

#[test]
fn a_new_branch_is_noticed_at_the_end_of_a_long_trace() {
    let source = "def fuzz(data):\n    for _ in range(200 + sum(data) % 999): pass\n    if data == b'47': return 1\n";
    let seeds: Vec<_> = (10..60)
        .map(|seed| format!("--seed {seed}{}", "x".repeat(seed % 47 % 9)))
        .collect();
    let ran = try_seeds(
        &project_with("t.py", source),
        &format!("t.py {}", seeds.join(" ")),
    )
    .expect(0);
    // The loop's body and its end, and both ways of the test.
    assert_eq!(ran.json()["coverage"]["covered"], 4);
}

#[test]
fn an_atheris_harness_chooses_its_modules_and_may_start_through_a_helper() {
    let total = |imports: &str| {
        let source = format!(
            "import atheris, start\n{imports}\nif __name__ == '__main__':\n    start.go(len)\n"
        );
        let project = project_with("t.py", &source);
        project.write(
            "start.py",
            "import atheris\ndef go(f):\n    atheris.Setup([], f)\n    atheris.Fuzz()\n",
        );
        project.write("own.py", "import colorsys\ndef unused(): pass\n");
        let ran = try_seeds(&project, "t.py").expect(0).says("(len)");
        ran.json()["coverage"]["total"].as_u64().unwrap()
    };
    let without_standard = total("import own");
    assert!(total("with atheris.instrument_imports(): import own") > without_standard);
    assert!(total("import own; atheris.instrument_all()") > without_standard);
    assert_eq!(
        total("with atheris.instrument_imports(include=['other']): import own"),
        without_standard - 1
    );
}

#[test]
fn an_atheris_harness_runs_unchanged_with_its_own_mutator() {
    let source = r#"
import sys, zlib
import atheris

@atheris.instrument_func
def check(data):
    try:
        provider = atheris.FuzzedDataProvider(zlib.decompress(data))
    except zlib.error:
        return
    if provider.ConsumeBytes(1) == b"!" and provider.ConsumeBool():
        raise OverflowError

def mutator(data, max_size, seed):
    try:
        data = zlib.decompress(data)
    except zlib.error:
        data = b"hi"
    return zlib.compress(atheris.Mutate(data, 8))

def main():
    atheris.instrument_all()
    atheris.Setup(sys.argv, check, custom_mutator=mutator)
    atheris.Fuzz()

if __name__ == "__main__":
    main()
"#;
    let ran = search(&project_with("packed.py", source), "packed.py")
        .expect(1)
        .says("(check)");
    assert_eq!(ran.each("class"), ["OverflowError"]);
}

#[test]
fn a_record_replays_with_no_flag_and_a_fix_closes_it() {
    let project = project_with(
        "lib/checks.py",
        "from . import rules\ndef run(data): rules.apply(data)\n",
    );
    project.write("lib/__init__.py", "");
    project.write(
        "lib/rules.py",
        "def apply(data):\n    if data == b'x': data.nope\n    raise OSError\n",
    );
    let ran = try_seeds(
        &project,
        "lib/checks.py:run --seed x --seed y --expect OSError",
    )
    .expect(1);
    assert_eq!(ran.each("function"), ["apply"]);
    let replayed = project
        .cgfuzz(&format!("replay {}", ran.each("id")[0]))
        .expect(1);
    assert!(
        replayed.stdout.contains("AttributeError"),
        "{}",
        replayed.stdout
    );

    project.write("lib/rules.py", "def apply(data):\n    raise OSError\n");
    assert_eq!(
        project.cgfuzz("triage --json").expect(0).each("status"),
        ["fixed"]
    );
}

#[test]
fn a_broken_set_up_is_an_error_and_no_finding() {
    let cases = [
        ("def fuzz(data:\n", "t.py", "SyntaxError"),
        (
            "import no_such_module\ndef fuzz(data): pass\n",
            "t.py",
            "No module named 'no_such_module'",
        ),
        (
            "import sys, no_such_module\nsys.stdin.read()\n",
            "t.py",
            "No module named 'no_such_module'",
        ),
        (
            "def fuzz(data):\n    import no_such_module\n",
            "t.py",
            "No module named 'no_such_module'",
        ),
        (
            "def main():\n    import no_such_module\nmain()\n",
            "t.py",
            "No module named 'no_such_module'",
        ),
        (
            "def fuzz(data): pass\n",
            "t.py --instrument no_such_module",
            "has no such module",
        ),
        (
            "def fuzz(data): pass\n",
            "t.py:other",
            "has no attribute 'other'",
        ),
        ("def parse(data): pass\n", "t.py", "FILE.py:FUNCTION"),
        ("def parse(a, b): pass\n", "t.py:parse", "its one argument"),
        (
            "def fuzz(data): pass\n",
            "t.py --python no-such-python",
            "cannot be started",
        ),
        (
            "def fuzz(data): pass\n",
            "t.py --python /bin/true",
            "does not answer as one",
        ),
        (
            "def fuzz(data): pass\n",
            "t.py --expect 1+1",
            "an exception's class",
        ),
    ];
    for (source, options, message) in cases {
        let project = project_with("t.py", source);
        try_seeds(&project, options).expect(2).says(message);
        assert!(
            project
                .list("crashes")
                .iter()
                .all(|name| !name.starts_with("crash_"))
        );
    }
}

const LATE: &str = "def check(data):\n    if data == b'ab':\n        return 1\n    return 2\ndef unused():\n    return 3\n";

fn project_with_late_import() -> Project {
    let project = project_with(
        "t.py",
        "def fuzz(data):\n    if data[:1] == b'a':\n        import late\n        late.check(data)\n",
    );
    project.write("late.py", LATE);
    project
}

#[test]
fn cov_counts_the_lines_of_modules_that_are_imported_late() {
    let project = project_with_late_import();
    project
        .cgfuzz("cov --target t.py --seed b --seed ab --timeout 20 --lcov out.info")
        .expect(0);
    let lcov = project.text("out.info");
    let late = lcov
        .split("end_of_record")
        .find(|record| record.contains("late.py"))
        .unwrap();
    let lines: Vec<_> = late
        .lines()
        .filter_map(|line| line.strip_prefix("DA:"))
        .collect();
    assert_eq!(lines, ["1,1", "2,1", "3,1", "4,0", "5,1", "6,0"]);
}

#[test]
fn workers_agree_on_counters_and_options_choose_the_modules() {
    let total = |options: &str| {
        let line = format!(
            "run --target t.py --seed ab --seed ac --seed b --iterations 500 {PATIENT} {options}"
        );
        project_with_late_import().cgfuzz(&line).expect(0).json()["coverage"]["total"]
            .as_u64()
            .unwrap()
    };
    assert_eq!(
        [
            total("--workers 2"),
            total("--no-instrument la*"),
            total("--instrument json")
        ],
        [6, 3, 3]
    );
}

#[test]
fn cmin_keeps_one_input_for_each_path() {
    let project = project_with(
        "t.py",
        "def fuzz(data):\n    if data[:1] == b'a':\n        return 1\n",
    );
    for input in ["a", "ab", "abc", "b", "bc"] {
        project.write(&format!("inputs/{input}"), input);
    }
    project
        .cgfuzz("cmin --target t.py --corpus inputs --output small --timeout 20")
        .expect(0);
    assert_eq!(
        project
            .list("small")
            .iter()
            .filter(|name| !name.starts_with('.'))
            .count(),
        2
    );
}

#[test]
fn the_active_virtual_environment_is_used_and_remembered() {
    let project = project_with(
        "t.py",
        "import only_here\ndef fuzz(data): only_here.fail()\n",
    );
    Ran::of(
        project
            .program("python3")
            .args(["-m", "venv", "--without-pip", "env"]),
    )
    .expect(0);
    let packages = format!("env/lib/{}/site-packages", project.list("env/lib")[0]);
    project.write(
        &format!("{packages}/only_here.py"),
        "def fail(): raise TypeError\n",
    );
    let mut command = project.command(&format!(
        "run --target t.py --seed a --iterations 0 {PATIENT}"
    ));
    let ran = Ran::of(command.env("VIRTUAL_ENV", project.path("env"))).expect(1);
    Ran::of(
        project
            .command(&format!("replay {}", ran.each("id")[0]))
            .env_remove("VIRTUAL_ENV"),
    )
    .expect(1);
}

fn finds_the_overflow_in_a_c_library(compiler: &'static str) {
    let project = Project::with_compiler(compiler);
    project.write(
        "unpack.c",
        "#include <stdlib.h>\n#include <string.h>\nint unpack(const char *data, int size) {\n\
         if (size < 8 || data[0] != 'P' || data[1] != 'K' || memcmp(data + 2, \"zip!\", 4)) return 0;\n\
         volatile char *copy = malloc(size);\ncopy[size] = 1;\nfree((void *)copy);\nreturn 1;\n}\n",
    );
    project.write(
        "t.py",
        "import ctypes, os\nlibrary = ctypes.CDLL(os.path.join(os.path.dirname(__file__), 'unpack.so'))\n\
         def load(data):\n    library.unpack(data, len(data))\ndef fuzz(data):\n    load(data)\n",
    );
    project
        .cgfuzz("cc -shared -fPIC unpack.c -o unpack.so")
        .expect(0);
    let ran = search(&project, "t.py --seed abcdefghij")
        .expect(1)
        .says("sanitizers: address");
    assert_eq!(
        (ran.each("class"), ran.each("function")),
        (vec!["heap-buffer-overflow".into()], vec!["unpack".into()])
    );
    let report = project.text(&format!("crashes/crash_{}.txt", ran.each("id")[0]));
    assert!(
        report.contains("unpack.c:6") && report.contains("t.py:4"),
        "{report}"
    );
}

#[test]
fn a_c_library_is_guided_sanitized_and_shown_under_python_frames() {
    finds_the_overflow_in_a_c_library("gcc");
}

#[test]
#[ignore = "needs clang-19"]
fn a_c_library_from_clang_is_too() {
    finds_the_overflow_in_a_c_library("clang-19");
}
