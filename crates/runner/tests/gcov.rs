//! gcov lines from real programs, against the compiler's own `gcov`.

use std::collections::{BTreeMap, BTreeSet};
use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::time::Duration;

use cgfuzz_base::error::Result;
use cgfuzz_runner::build::Recipe;
use cgfuzz_runner::gcov::{Counters, LineMap, Notes};
use cgfuzz_runner::session::{Hashing, Purpose, RunRequest};
use cgfuzz_runner::{Delivery, Limits, Session, Spec, Target};
use proptest::prelude::*;
use tempfile::TempDir;

const INPUTS: [&str; 7] = ["", "a bee ate all ", "b", "x", "g", "((", "abx"];

/// Each executable line as (file name, number), and whether it ran.
type Verdicts = BTreeMap<(String, u32), bool>;

fn fixtures() -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/gcov")
}

fn shell(folder: &Path, script: &str) -> String {
    let done = Command::new("sh")
        .args(["-ec", script])
        .current_dir(folder)
        .output()
        .unwrap();
    assert!(
        done.status.success(),
        "{script}: {}",
        String::from_utf8_lossy(&done.stderr)
    );
    String::from_utf8(done.stdout).unwrap()
}

fn build(script: &str) -> TempDir {
    let folder = tempfile::tempdir().unwrap();
    for name in ["main.c", "words.c", "words.h", "shapes.cc"] {
        fs::copy(fixtures().join(name), folder.path().join(name)).unwrap();
    }
    shell(folder.path(), script);
    folder
}

fn start(program: &Path) -> Result<Session> {
    let mut spec = Spec::new(program);
    spec.input = Some(Delivery::Arg);
    let target = Target::open(&spec, &mut |_| {})?;
    Session::start(
        &target,
        Limits::new(Duration::from_secs(20), 2 << 30),
        Purpose::Search,
    )
}

fn file_name(path: &Path) -> String {
    path.file_name().unwrap().to_string_lossy().into_owned()
}

fn ours(session: &mut Session, input: &str) -> Verdicts {
    let stop = session
        .run_one(input.as_bytes(), &RunRequest::traced())
        .unwrap();
    let reached: BTreeSet<u32> = session
        .trace()
        .map(|(line, _)| line)
        .filter(|_| stop.is_traced)
        .collect();
    let map = session.line_map().unwrap();
    let mut verdicts = Verdicts::new();
    for (index, line) in (0..).zip(&map.lines) {
        let key = (file_name(&map.files[line.file as usize].path), line.number);
        *verdicts.entry(key).or_default() |= reached.contains(&index);
    }
    verdicts
}

fn reached(session: &mut Session, input: &str, file: &str) -> Vec<u32> {
    let verdicts = ours(session, input).into_iter();
    verdicts
        .filter(|((name, _), ran)| *ran && name == file)
        .map(|((_, line), _)| line)
        .collect()
}

fn gcovs(folder: &Path, gcov: &str, input: &str) -> Verdicts {
    let script = format!(
        "./prog '{input}' >/dev/null || true; for f in *.gcda; do {gcov} -p $f >/dev/null; cat ./*.gcov; rm ./*.gcov $f; done"
    );
    let (mut verdicts, mut file) = (Verdicts::new(), String::new());
    // After a template's own lines, gcov repeats them for each instance.
    let mut last = 0;
    for line in shell(folder, &script).lines() {
        let fields: Vec<&str> = line.splitn(4, ':').map(str::trim).collect();
        match (
            &fields[..],
            fields.get(1).and_then(|number| number.parse().ok()),
        ) {
            ([_, "0", "Source", path], _) => (file, last) = (file_name(Path::new(path)), 0),
            ([count, ..], Some(number)) if number > last => {
                last = number;
                if *count != "-" {
                    *verdicts.entry((file.clone(), number)).or_default() |=
                        !count.starts_with(['#', '=']);
                }
            }
            _ => {}
        }
    }
    verdicts
}

fn assert_equal_to_gcov(script: &str, gcov: &str) {
    let folder = build(script);
    let mut session = start(&folder.path().join("prog")).unwrap();
    for input in INPUTS {
        let ours = ours(&mut session, input);
        assert_eq!(
            shell(folder.path(), "find . -name '*.gcda'"),
            "",
            "the user's counters were written"
        );
        let theirs = gcovs(folder.path(), gcov, input);
        let lines: BTreeSet<_> = ours.keys().chain(theirs.keys()).collect();
        let differing = lines
            .into_iter()
            .filter(|line| ours.get(line) != theirs.get(line));
        let differing: Vec<_> = differing
            .map(|line| (line, ours.get(line), theirs.get(line)))
            .collect();
        assert!(
            differing.is_empty() && ours.values().any(|&ran| ran),
            "{script}, {input:?}: {differing:?}"
        );
    }
}

fn assert_compiler_agrees(cc: &str, cxx: &str, gcov: &str) {
    for level in ["-O0", "-O2"] {
        assert_equal_to_gcov(
            &format!("{cc} {level} --coverage -o prog main.c words.c"),
            gcov,
        );
        assert_equal_to_gcov(&format!("{cxx} {level} --coverage -o prog shapes.cc"), gcov);
    }
}

/// `GCC_PREFIX=/opt/gcc-15/bin/` checks another version.
#[test]
fn lines_equal_gcovs() {
    let prefix = std::env::var("GCC_PREFIX").unwrap_or_default();
    assert_compiler_agrees(
        &format!("{prefix}gcc"),
        &format!("{prefix}g++"),
        &format!("{prefix}gcov"),
    );
}

#[test]
#[ignore = "needs clang-19 and llvm-19"]
fn lines_equal_llvm_covs() {
    assert_compiler_agrees("clang-19", "clang++-19", "llvm-cov-19 gcov");
}

#[test]
fn static_programs_and_shared_libraries_count() {
    assert_equal_to_gcov("gcc -static --coverage -o prog main.c words.c", "gcov");
    let library = "gcc -shared -fPIC --coverage -o libwords.so words.c";
    assert_equal_to_gcov(
        &format!("{library}; gcc --coverage -o prog main.c -L. -lwords '-Wl,-rpath,$ORIGIN'"),
        "gcov",
    );
}

#[test]
fn a_crash_has_no_lines_and_leaves_none_behind() {
    let folder = build("gcc --coverage -o prog main.c words.c");
    let mut session = start(&folder.path().join("prog")).unwrap();
    let before = ours(&mut session, "b");
    ours(&mut session, "a b");
    assert!(!ours(&mut session, "!").values().any(|&ran| ran));
    assert_eq!(ours(&mut session, "b"), before);
    session.restart();
    assert_eq!(ours(&mut session, "b"), before);
}

#[test]
fn a_batch_stops_only_for_something_new() {
    let folder = build("gcc --coverage -o prog main.c words.c");
    let mut session = start(&folder.path().join("prog")).unwrap();
    session.begin_batch();
    assert!(
        ["g", "g", "b", "b", "g", "b"]
            .iter()
            .all(|input| session.push(input.as_bytes()))
    );
    let mut stops = Vec::new();
    while let Some(stop) = session
        .run(&RunRequest {
            hashing: Some(Hashing::Edges),
            ..RunRequest::default()
        })
        .unwrap()
    {
        for (feature, bucket) in session.trace().collect::<Vec<_>>() {
            session.mark_seen(feature, bucket);
        }
        stops.push((stop.index, stop.executed, stop.is_novel));
    }
    assert_eq!(stops, [(0, 1, true), (2, 2, true), (5, 3, false)]);
    let hashes: Vec<_> = (0..3)
        .map(|index| session.take_hash(index).unwrap())
        .collect();
    assert!(hashes[0] == hashes[1] && hashes[1] != hashes[2]);
}

#[test]
fn a_harness_has_edges_and_the_lines_of_each_input_alone() {
    let source = "#include <stddef.h>\nint sink;\nint LLVMFuzzerInitialize(int *argc, char ***argv) {\nreturn 0;\n}\n\
        int LLVMFuzzerTestOneInput(const char *data, size_t size) {\nif (size == 1)\nsink = 1;\n\
        if (size == 2)\nsink = data[size];\nreturn 0;\n}\n";
    let folder = tempfile::tempdir().unwrap();
    fs::write(folder.path().join("harness.c"), source).unwrap();
    let mut build = Recipe::new(vec![folder.path().join("harness.c")]);
    build.instrumentation.lines = true;
    build.run(&folder.path().join("prog")).unwrap();
    let mut session = start(&folder.path().join("prog")).unwrap();
    let map = session.line_map().unwrap().clone();
    let at_startup: Vec<_> = session
        .startup_lines()
        .iter()
        .map(|&line| map.lines[line as usize].number)
        .collect();
    assert_eq!(at_startup, [3, 4]);
    assert_eq!(reached(&mut session, "a", "harness.c"), [6, 7, 8, 9, 11]);
    assert!(
        session
            .trace()
            .any(|(feature, _)| feature as usize >= session.first_edge())
    );
    assert_eq!(reached(&mut session, "", "harness.c"), [6, 7, 9, 11]);
    assert_eq!(reached(&mut session, "ab", "harness.c"), [0; 0]);
    assert_eq!(reached(&mut session, "", "harness.c"), [6, 7, 9, 11]);
}

#[test]
fn notes_are_found_after_a_move_and_under_a_profile_folder() {
    let compile = "mkdir -p a/obj; mv *.c *.h a; cd a; gcc --coverage -c words.c -o obj/words.o; \
                   gcc --coverage -o prog main.c obj/words.o";
    for script in [
        format!("{compile}; cd ..; mv a b"),
        format!("{compile} -fprofile-dir=$PWD/out; cd ..; ln -s a b"),
    ] {
        let folder = build(&script);
        let mut session = start(&folder.path().join("b/prog")).unwrap();
        assert!(
            reached(&mut session, "a", "words.c").contains(&8),
            "{script}"
        );
        assert!(
            reached(&mut session, "a", "main.c").contains(&31),
            "{script}"
        );
        assert!(
            session
                .line_map()
                .unwrap()
                .files
                .iter()
                .all(|file| file.path.is_file())
        );
    }
}

#[test]
fn bad_notes_are_named_with_the_fix() {
    let damages = [
        ("rm words.gcno", "is missing"),
        ("truncate -s 101 words.gcno", "is truncated"),
        ("echo text, not notes > words.gcno", "is not a gcov file"),
        (
            "printf '*99Z' | dd of=words.gcno bs=1 seek=4 conv=notrunc",
            "unknown gcov version `Z99*`",
        ),
        (
            "echo 'int more(void) { return 1; }' >> words.c; gcc --coverage -frandom-seed=1 -c words.c",
            "is stale",
        ),
    ];
    for (damage, expected) in damages {
        let folder = build(&format!(
            "gcc --coverage -c words.c; gcc --coverage -o prog main.c words.o; {damage}"
        ));
        let run = start(&folder.path().join("prog"))
            .and_then(|mut it| it.run_one(b"a", &RunRequest::traced()));
        let message = run.unwrap_err().to_string();
        assert!(
            message.contains("/words.gcno ") && message.contains(expected),
            "{damage}: {message}"
        );
        assert!(message.contains("build the program"), "{message}");
    }
}

#[test]
fn truncated_counters_are_named() {
    let limit = "printf '#include <signal.h>\\n#include <sys/resource.h>\\nint main() { signal(SIGXFSZ, SIG_IGN); \
                 return setrlimit(RLIMIT_FSIZE, &(struct rlimit){30, 30}); }' > small.c";
    let folder = build(&format!("{limit}; gcc --coverage -o small small.c"));
    let mut session = start(&folder.path().join("small")).unwrap();
    let message = session
        .run_one(b"a", &RunRequest::traced())
        .unwrap_err()
        .to_string();
    assert!(
        message.contains("small.gcda is truncated; check for a full disk"),
        "{message}"
    );
}

/// `tests/gcov/recorded/make.sh` wrote these, with the lines that each compiler's own gcov reported.
fn recordings() -> Vec<[Vec<u8>; 3]> {
    let files = fs::read_dir(fixtures().join("recorded"))
        .unwrap()
        .map(|entry| entry.unwrap().path());
    let notes: BTreeSet<_> = files
        .filter(|path| path.extension().unwrap() == "gcno")
        .collect();
    notes
        .iter()
        .map(|path| {
            ["gcno", "gcda", "txt"].map(|kind| fs::read(path.with_extension(kind)).unwrap())
        })
        .collect()
}

#[test]
fn every_layout_is_read() {
    let recordings = recordings();
    assert!(recordings.len() >= 6);
    for [notes, counters, expected] in recordings {
        let lines = LineMap::lines_of(
            Notes::parse(&notes).unwrap(),
            &Counters::parse(&counters).unwrap(),
        );
        let expected = String::from_utf8(expected).unwrap();
        assert_eq!(
            lines.unwrap(),
            expected
                .split_whitespace()
                .map(|line| line.parse().unwrap())
                .collect()
        );
        assert!((0..counters.len() - 4).all(|size| Counters::parse(&counters[..size]).is_err()));
    }
}

#[test]
fn damaged_files_never_panic() {
    let recordings = recordings();
    let seed = prop::test_runner::RngSeed::Fixed(4);
    let config = ProptestConfig {
        cases: 5000,
        rng_seed: seed,
        ..ProptestConfig::default()
    };
    let edits = prop::collection::vec(
        (
            0..2_usize,
            any::<usize>(),
            prop_oneof![0..12_u8, any::<u8>()],
        ),
        1..6,
    );
    proptest!(config, |(which in 0..recordings.len(), edits in edits)| {
        let mut files = recordings[which].clone();
        for (file, at, byte) in edits {
            let size = files[file].len();
            files[file][at % size] = byte;
        }
        if let (Ok(notes), Ok(counters)) = (Notes::parse(&files[0]), Counters::parse(&files[1])) {
            let lines = LineMap::lines_of(notes, &counters).unwrap_or_default();
            prop_assert!(!lines.contains(&0) && lines.len() < files[0].len());
        }
    });
}
