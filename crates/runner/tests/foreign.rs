//! Programs that cgfuzz did not build: libFuzzer's, AFL++'s and plain ones.

use std::path::Path;
use std::process::Command;
use std::time::Duration;

use cgfuzz_runner::session::{Purpose, RunRequest};
use cgfuzz_runner::target::Server;
use cgfuzz_runner::{Delivery, Failure, Fate, Limits, Session, Spec, Target};
use tempfile::TempDir;

fn limits() -> Limits {
    Limits::new(Duration::from_secs(20), 2 << 30)
}

/// Runs shell commands that build `target` from the sources in `$SRC`.
fn build(commands: &str) -> (TempDir, Target) {
    let folder = tempfile::tempdir().unwrap();
    let sources = Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/programs");
    let built = Command::new("sh")
        .args(["-ec", commands])
        .env("SRC", sources)
        .current_dir(&folder)
        .output()
        .unwrap();
    assert!(
        built.status.success(),
        "{commands}: {}",
        String::from_utf8_lossy(&built.stderr)
    );
    let target = Target::open(&Spec::new(folder.path().join("target")), &mut |_| {}).unwrap();
    (folder, target)
}

fn start(target: &Target) -> Session {
    Session::start(target, limits(), Purpose::Triage).unwrap()
}

fn failure(session: &mut Session, input: &str) -> Option<Failure> {
    session
        .run_one(input.as_bytes(), &RunRequest::default())
        .unwrap()
        .failure
}

#[track_caller]
fn fails_with(session: &mut Session, input: &str, text: &str) -> Failure {
    let failure = failure(session, input).unwrap_or_else(|| panic!("{input:?} passed"));
    assert!(
        failure.output.contains(text),
        "{input:?} gave {:?}:\n{}",
        failure.fate,
        failure.output
    );
    failure
}

fn trace(session: &mut Session, input: &str) -> Vec<(u32, u8)> {
    let stop = session
        .run_one(input.as_bytes(), &RunRequest::traced())
        .unwrap();
    assert!(
        stop.is_traced && stop.failure.is_none(),
        "{input:?}: {stop:?}"
    );
    session.trace().collect()
}

#[track_caller]
fn assert_edges_follow_input(session: &mut Session) {
    trace(session, "a");
    let usual = trace(session, "a");
    assert!(!usual.is_empty());
    assert_eq!(trace(session, "b"), usual);
    assert_ne!(trace(session, "needle"), usual);
}

fn assert_hang_is_survived(session: &mut Session) -> Failure {
    let hasty = RunRequest {
        timeout: Some(Duration::from_millis(500)),
        ..RunRequest::default()
    };
    let hang = session.run_one(b"h", &hasty).unwrap().failure.unwrap();
    assert_eq!(hang.fate, Fate::TimedOut);
    assert!(failure(session, "a").is_none());
    hang
}

fn logs_needle(session: &mut Session) -> bool {
    session
        .run_one(
            b"abcdef",
            &RunRequest {
                log_comparisons: true,
                ..RunRequest::default()
            },
        )
        .unwrap();
    session
        .comparisons()
        .iter()
        .any(|logged| logged.right.bytes() == b"needle")
}

/// "2" fails only after "1" in the same process.
fn assert_state_is_tracked(session: &mut Session) {
    session.use_fresh_process();
    assert!(failure(session, "1").is_none());
    let stop = session.run_one(b"2", &RunRequest::default()).unwrap();
    assert!(stop.failure.is_some());
    assert_eq!(session.history(&stop).collect::<Vec<_>>(), [b"1"]);
    assert!(failure(session, "1").is_none());
    session.use_fresh_process();
    assert!(failure(session, "2").is_none());
}

#[test]
#[ignore = "needs clang-19"]
fn a_libfuzzer_binary_is_taken_over() {
    for flags in ["-pie", "-no-pie", "-rdynamic -s"] {
        let (_folder, target) = build(&format!(
            "clang-19 -O1 -fsanitize=fuzzer,address,undefined {flags} $SRC/harness.c -o target"
        ));
        assert!(
            target.describe().starts_with("a libFuzzer binary (LLVM"),
            "{}",
            target.describe()
        );
        let mut session = start(&target);
        assert_edges_follow_input(&mut session);
        assert!(logs_needle(&mut session));
        assert!(
            session
                .comparisons()
                .iter()
                .any(|logged| !logged.is_bytes && logged.left.integer() == 6)
        );
        assert_eq!(
            fails_with(&mut session, "u", "signed integer overflow").fate,
            Fate::Survived
        );
        fails_with(&mut session, "m", "out-of-memory");
        fails_with(&mut session, "x", "unexpected-exit");
        let first = fails_with(&mut session, "o", "heap-buffer-overflow");
        session.silence(first.key.unwrap());
        assert!(failure(&mut session, "o").unwrap().is_silenced);
        assert_state_is_tracked(&mut session);
    }
}

#[test]
#[ignore = "needs clang-19"]
fn a_libfuzzer_binary_keeps_its_libraries_its_mutator_and_its_own_main() {
    let (_folder, target) = build(
        r"clang-19 -fsanitize=fuzzer-no-link -DCUSTOM_MUTATOR -DLLVMFuzzerTestOneInput=entry -shared -fPIC \
             $SRC/harness.c -o libentry.so
           echo 'int entry(), LLVMFuzzerInitialize(), LLVMFuzzerRunDriver();
                 int main(int argc, char **argv) { return LLVMFuzzerRunDriver(&argc, &argv, entry); }' > main.c
           clang-19 -w -c main.c
           clang++-19 -fsanitize=fuzzer-no-link main.o -L. -lentry -Wl,-rpath,$PWD -o target \
             $(clang-19 -print-file-name=libclang_rt.fuzzer_no_main-$(uname -m).a)",
    );
    let mut session = start(&target);
    assert_edges_follow_input(&mut session);
    session.begin_batch();
    session.push(b"some input");
    let (mutants, stop) = session.mutate_batch(1, 64, &RunRequest::default()).unwrap();
    assert!(
        stop.failure.is_none() && mutants[0].starts_with(b"!"),
        "{stop:?} {mutants:?}"
    );
}

#[test]
#[ignore = "needs clang-19"]
fn a_stripped_libfuzzer_binary_says_why_and_still_replays() {
    let (folder, target) =
        build("clang-19 -O1 -s -fsanitize=fuzzer,address,undefined $SRC/harness.c -o target");
    assert!(
        target
            .check_searchable()
            .unwrap_err()
            .to_string()
            .contains("stripped")
    );
    let mut session = start(&target);
    assert!(failure(&mut session, "a").is_none());
    fails_with(&mut session, "o", "heap-buffer-overflow");
    fails_with(&mut session, "u", "signed integer overflow");
    fails_with(&mut session, "m", "out-of-memory");
    fails_with(&mut session, "x", "exited");
    assert_hang_is_survived(&mut session);
    assert_eq!(std::fs::read_dir(&folder).unwrap().count(), 1);
}

#[test]
#[ignore = "needs clang-19"]
fn a_static_libfuzzer_binary_says_why_and_still_replays() {
    let (_folder, target) = build(
        "clang-19 -fsanitize=fuzzer-no-link -c $SRC/harness.c
         clang++-19 -static harness.o $(clang-19 -print-file-name=libclang_rt.fuzzer-$(uname -m).a) -o target",
    );
    assert!(
        target
            .check_searchable()
            .unwrap_err()
            .to_string()
            .contains("statically")
    );
    let mut session = start(&target);
    assert!(failure(&mut session, "a").is_none());
    assert_eq!(failure(&mut session, "z").unwrap().fate, Fate::Signaled(11));
}

#[test]
fn a_program_that_only_holds_other_fuzzers_texts_is_plain() {
    let this_test =
        Target::open(&Spec::new(std::env::current_exe().unwrap()), &mut |_| {}).unwrap();
    assert_eq!(this_test.plan.server, Server::Preloaded);
}

#[test]
#[ignore = "needs AFL++"]
fn afl_programs_run_through_their_fork_server() {
    let mut compilers = vec![
        "afl-clang-fast",
        "AFL_LLVM_INSTRUMENT=CLASSIC afl-clang-fast",
        "afl-clang-fast -s",
    ];
    if cfg!(target_arch = "x86_64") {
        compilers.extend(["afl-gcc", "afl-gcc -s"]);
    }
    for compiler in compilers {
        let (_folder, mut target) = build(&format!("{compiler} $SRC/reader.c -o target"));
        assert_eq!(target.plan.server, Server::Afl, "{compiler}");
        assert!(target.detect_delivery(&limits(), &[]).unwrap());
        for delivery in [Delivery::Stdin, Delivery::File] {
            target.spec.input = Some(delivery);
            let mut session = start(&target);
            assert_edges_follow_input(&mut session);
            let usual = trace(&mut session, "a");
            let crash = fails_with(&mut session, "z", "cgfuzz: SEGV on unknown address 0x0");
            session.silence(crash.key.unwrap());
            assert!(failure(&mut session, "z").unwrap().is_silenced);
            assert_eq!(
                trace(&mut session, "a"),
                usual,
                "a crash leaves no counts behind"
            );
            assert!(failure(&mut session, "x").is_none());
        }
    }
}

#[test]
#[ignore = "needs AFL++"]
fn afl_persistent_mode_keeps_its_history() {
    let (_folder, mut target) = build("AFL_USE_ASAN=1 afl-clang-fast $SRC/afl_loop.c -o target");
    assert!(target.detect_delivery(&limits(), &[]).unwrap());
    let mut session = start(&target);
    assert_edges_follow_input(&mut session);
    assert_state_is_tracked(&mut session);
    assert!(
        assert_hang_is_survived(&mut session)
            .output
            .contains("cgfuzz: timeout\n    #0 ")
    );
    fails_with(&mut session, "z", "AddressSanitizer: SEGV");
    for input in ["1", "a", "a", "a", "a", "2"] {
        assert!(
            failure(&mut session, input).is_none(),
            "the loop ends after five inputs"
        );
    }
}

#[test]
#[ignore = "needs AFL++"]
fn a_harness_under_afls_driver_is_batched() {
    let (_folder, target) =
        build("AFL_USE_ASAN=1 afl-clang-fast -fsanitize=fuzzer $SRC/harness.c -o target");
    assert!(target.plan.server == Server::Preloaded && target.is_harness());
    let mut session = start(&target);
    assert_edges_follow_input(&mut session);
    fails_with(&mut session, "o", "heap-buffer-overflow");

    let (_folder, target) = build("afl-clang-fast -s -fsanitize=fuzzer $SRC/harness.c -o target");
    assert_eq!(target.plan.server, Server::Afl);
    assert_state_is_tracked(&mut start(&target));
}

#[test]
fn both_afl_handshakes_bring_the_map_and_the_dictionary() {
    for hello in ["", "-DHELLO=0x41464c01", "-DHELLO=0x41464c01 -static"] {
        let (_folder, target) = build(&format!("cc {hello} $SRC/afl_mock.c -o target"));
        let mut session = start(&target);
        assert_eq!(session.edges(), 300);
        assert_eq!(session.dictionary(), [&b"GET"[..], b"magic"]);
        assert_eq!(trace(&mut session, "a"), [(97, 1)]);
        assert_state_is_tracked(&mut session);

        (0..97)
            .chain(98..300)
            .for_each(|edge| session.mark_seen(edge, 0xff));
        session.use_fresh_process();
        session.begin_batch();
        assert!(
            ["b", "c", "a", "d", "1", "e", "2", "2", "f"]
                .iter()
                .all(|input| session.push(input.as_bytes()))
        );
        let stops = std::iter::from_fn(|| session.run(&RunRequest::default()).unwrap());
        let told: Vec<_> = stops
            .map(|stop| (stop.index, stop.is_novel, stop.failure.is_some()))
            .collect();
        assert_eq!(
            told,
            [(2, true, false), (6, false, true), (8, false, false)],
            "{hello}"
        );
    }
}

#[test]
fn a_broken_afl_fork_server_hangs_nothing() {
    let (_folder, target) = build("cc -DHELLO=0x41464c07 $SRC/afl_mock.c -o target");
    let refusal = Session::start(&target, limits(), Purpose::Search)
        .err()
        .unwrap()
        .to_string();
    assert!(refusal.contains("unknown version 0x7"), "{refusal}");

    let (_folder, target) = build("cc $SRC/afl_mock.c -o target");
    let mut session = start(&target);
    assert_eq!(failure(&mut session, "k").unwrap().fate, Fate::Signaled(9));
    let hasty = RunRequest {
        timeout: Some(Duration::from_millis(200)),
        ..RunRequest::default()
    };
    assert_eq!(
        session.run_one(b"s", &hasty).unwrap().failure.unwrap().fate,
        Fate::TimedOut
    );
    assert_eq!(trace(&mut session, "a"), [(97, 1)]);
}

#[test]
#[ignore = "needs g++"]
fn a_c_programs_plugin_can_catch_its_own_exception() {
    let (_folder, target) = build(
        r#"echo 'extern "C" int work() { try { throw 1; } catch (int) {} return 0; }' > plugin.cc
           c++ -shared -fPIC plugin.cc -o plugin.so
           echo 'int main(void) { return ((int (*)(void))dlsym(dlopen(PLUGIN, RTLD_NOW), "work"))(); }' > main.c
           cc -include dlfcn.h -DPLUGIN="\"$PWD/plugin.so\"" main.c -ldl -o target"#,
    );
    assert!(failure(&mut start(&target), "a").is_none());
}

fn assert_plain_sanitizers_report(compiler: &str) {
    let (_folder, target) = build(&format!(
        "{compiler} -fsanitize=address,undefined $SRC/reader.c -o target"
    ));
    assert!(!target.has_edges());
    let mut session = start(&target);
    assert!(failure(&mut session, "a").is_none());
    fails_with(&mut session, "o", "heap-buffer-overflow");
    assert_eq!(
        fails_with(&mut session, "u", "signed integer overflow").fate,
        Fate::Survived
    );

    let (_folder, target) = build(&format!(
        "{compiler} -s -fsanitize=undefined $SRC/reader.c -o target"
    ));
    fails_with(&mut start(&target), "u", "signed integer overflow");
    let (_folder, target) = build(&format!(
        "{compiler} -fsanitize=undefined $SRC/reader.c -o target"
    ));
    fails_with(&mut start(&target), "z", "SEGV");
}

#[test]
fn plain_programs_report_through_gccs_sanitizers() {
    assert_plain_sanitizers_report("gcc");
    assert_plain_sanitizers_report("gcc -static-libasan -static-libubsan");
}

#[test]
#[ignore = "needs clang-19"]
fn plain_programs_report_through_clangs_sanitizers() {
    assert_plain_sanitizers_report("clang-19");
}

#[test]
fn a_rust_panic_comes_with_the_stack_that_raised_it() {
    let (_folder, target) = build("rustc -g $SRC/panics.rs -o target");
    let mut session = start(&target);
    assert!(failure(&mut session, "caught").is_none());
    let index = fails_with(&mut session, "index", "index out of bounds");
    let parse = fails_with(&mut session, "parse", "ParseIntError");
    assert!(
        index.output.contains("cgfuzz: ABRT") && index.key != parse.key,
        "{index:?}"
    );
}

#[test]
#[ignore = "needs AFL++"]
fn an_afl_fork_server_gives_the_edges_of_a_crash() {
    let (_folder, target) = build("afl-clang-fast -O0 $SRC/reader.c -o target");
    let mut session = start(&target);
    let request = RunRequest {
        trace_failures: true,
        ..RunRequest::traced()
    };
    let usual = trace(&mut session, "a");
    let stop = session.run_one(b"z", &request).unwrap();
    assert!(stop.is_traced && stop.failure.is_some(), "{stop:?}");
    let crashed: Vec<_> = session.trace().collect();
    assert!(crashed.iter().any(|edge| !usual.contains(edge)));
    assert_eq!(trace(&mut session, "a"), usual);
}
