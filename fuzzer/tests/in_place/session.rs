//! In one session, each input finds the process as a fork would, and each bug still shows.

use std::collections::HashSet;
use std::time::Duration;

use cgfuzz_runner::session::{Leaks, Purpose, RunRequest, Stop};
use cgfuzz_runner::{Delivery, Fate, Limits, Session, Spec, Target};

use crate::common::{Project, Ran, repository};

/// What `state.c` and `state.cc` can leave changed, by the input that does so.
const UNDONE_IN_C: &str = "gRthHwfFLmoarelnicCpdDusbASjx_v";
const UNDONE_IN_CXX: &str = "tcnie";
const NOT_UNDONE: [(u8, &str); 7] = [
    (b'1', "starts threads"),
    (b'2', "forks or executes another"),
    (b'3', "forks or executes another"),
    (b'4', "changes its resource limits"),
    (b'5', "loads a library"),
    (b'6', "sends signals"),
    (b'7', "makes system call 141"),
];

struct Program {
    project: Project,
    target: Target,
}

impl Program {
    /// With no `sanitizers`, it is a stock `--coverage` build.
    fn build(name: &str, compiler: &'static str, sanitizers: Option<&str>) -> Self {
        let project = Project::with_compiler(compiler);
        let folder = repository().join("fuzzer/tests/in_place");
        let [source, library] = [folder.join(name), project.path("library.so")];
        let mut shared = project.program("gcc");
        shared.args(["-shared", "-fPIC", "-o"]).arg(&library);
        Ran::of(shared.arg(folder.join("library.c"))).expect(0);
        let mut build = match sanitizers {
            Some(list) => project.command(&format!("build -o program --sanitize {list}")),
            None => project.program(compiler),
        };
        build.arg(source).args(match sanitizers {
            Some(_) => &["--"][..],
            None => &["--coverage", "-o", "program", "-lm"],
        });
        Ran::of(build.arg(library)).expect(0);
        project.write("log", "");
        let mut spec = Spec::new(project.path("program"));
        spec.input = Some(Delivery::Stdin);
        let log = project.path("log").display().to_string();
        spec.args = vec!["word".into(), "-x".into(), log];
        let target = Target::open(&spec, &mut |_| {}).unwrap().for_search();
        Self { project, target }
    }

    /// A session that has made its first proofs.
    fn start(&self, timeout: Duration) -> Session {
        let limits = Limits::new(timeout, 2 << 30);
        let mut session = Session::start(&self.target, limits, Purpose::Search).unwrap();
        for _ in 0..20 {
            assert!(failures(&mut session, b".").is_empty());
        }
        assert_eq!(session.fork_reason(), None);
        session
    }

    /// The processes of the runs since the last call.
    fn take_processes(&self) -> Vec<String> {
        let text = self.project.text("log");
        self.project.write("log", "");
        text.lines().map(String::from).collect()
    }
}

/// Runs each byte as an input, in one batch.
fn failures(session: &mut Session, inputs: &[u8]) -> Vec<Stop> {
    session.begin_batch();
    assert!(inputs.iter().all(|&byte| session.push(&[byte])));
    let request = RunRequest {
        ignore_coverage: true,
        ..RunRequest::default()
    };
    let stops = std::iter::from_fn(|| session.run(&request).unwrap());
    stops.filter(|stop| stop.failure.is_some()).collect()
}

const AMPLE: Duration = Duration::from_secs(20);

#[track_caller]
fn assert_undoes(program: &Program, changes: &str) {
    let mut session = program.start(AMPLE);
    for change in changes.bytes() {
        program.take_processes();
        let failed = failures(&mut session, &[change; 8]);
        let processes = program.take_processes();
        let change = char::from(change);
        assert!(failed.is_empty(), "{change}: {failed:?}");
        assert_eq!(session.fork_reason(), None, "{change}");
        // A process that fails its own check is replaced, so one that has run several inputs has passed it.
        let most_runs = processes
            .iter()
            .map(|one| processes.iter().filter(|other| one == *other).count());
        assert!(most_runs.max() >= Some(4), "{change}: {processes:?}");
    }
}

#[test]
fn what_an_input_changes_is_put_back_under_asan() {
    assert_undoes(
        &Program::build("state.c", "gcc", Some("address")),
        UNDONE_IN_C,
    );
    assert_undoes(
        &Program::build("state.cc", "gcc", Some("address,undefined")),
        UNDONE_IN_CXX,
    );
}

#[test]
fn what_an_input_changes_is_put_back_without_a_sanitizer() {
    assert_undoes(&Program::build("state.c", "gcc", Some("none")), UNDONE_IN_C);
}

#[test]
fn what_an_input_changes_is_put_back_in_a_stock_coverage_program() {
    assert_undoes(&Program::build("state.c", "gcc", None), UNDONE_IN_C);
    assert_undoes(&Program::build("state.cc", "g++", None), UNDONE_IN_CXX);
}

#[test]
#[ignore = "needs clang with its sanitizers"]
fn what_an_input_changes_is_put_back_beside_a_sanitizer_in_the_executable() {
    for sanitizers in ["address,undefined", "undefined"] {
        assert_undoes(
            &Program::build("state.c", "clang", Some(sanitizers)),
            UNDONE_IN_C,
        );
    }
    assert_undoes(
        &Program::build("state.cc", "clang", Some("address")),
        UNDONE_IN_CXX,
    );
    assert_shows_bugs("clang");
}

#[test]
fn an_input_that_cannot_be_undone_gets_a_fork_and_only_a_habit_ends_the_mode() {
    for sanitizers in ["address", "none"] {
        let program = Program::build("state.c", "gcc", Some(sanitizers));
        let mut session = program.start(AMPLE);
        for (input, _) in NOT_UNDONE {
            program.take_processes();
            assert!(
                failures(
                    &mut session,
                    &[input, b'.', b'.', b'.', b'.', b'.'].repeat(3)
                )
                .is_empty()
            );
            let processes = program.take_processes();
            assert!(
                processes.iter().collect::<HashSet<_>>().len() < 14,
                "{processes:?}"
            );
            assert_eq!(session.fork_reason(), None);
        }
        let habits = NOT_UNDONE
            .iter()
            .take(if sanitizers == "none" { 7 } else { 1 });
        for &(input, reason) in habits {
            let limits = session.limits().clone();
            let mut session = Session::start(&program.target, limits, Purpose::Search).unwrap();
            for _ in 0..100 {
                if session.fork_reason().is_none() {
                    assert!(failures(&mut session, &[input; 8]).is_empty());
                }
            }
            assert!(
                session.fork_reason().unwrap().contains(reason),
                "{:?}",
                session.fork_reason()
            );
            assert!(failures(&mut session, &[input, b'.']).is_empty());
        }
    }
}

fn assert_shows_bugs(compiler: &'static str) {
    let program = Program::build("bugs.c", compiler, Some("address,undefined"));
    let mut session = program.start(AMPLE);
    for (input, words) in [
        (b'g', "global-buffer-overflow"),
        (b'f', "heap-use-after-free"),
        (b's', "heap-use-after-free"),
        (b'd', "double-free"),
        (b'r', "stack-use-after-return"),
        (b'x', "heap-use-after-free"),
        (b'D', "heap-buffer-overflow"),
        (b'u', "signed integer overflow"),
        (b'l', "leak of 24 byte"),
        (b'a', "ABRT"),
    ] {
        // Neither the first input of its process nor the last of its batch, which a proof may run again.
        let failed = failures(&mut session, &[b'.', b'k', b'.', b'k', input, b'.']);
        let [stop] = &failed[..] else {
            panic!("{words}: {failed:?}");
        };
        assert_eq!((stop.index, stop.ran_in_place), (4, false), "{words}");
        assert!(
            stop.failure.as_ref().unwrap().output.contains(words),
            "{words}: {stop:?}"
        );
    }
    assert_eq!(session.fork_reason(), None);
    assert!(session.runs_in_place() >= 20 + 10 * 6);

    // Only a fork can check for leaks, and one is spent on each leak that is not known yet.
    let request = RunRequest {
        leaks: Leaks::AfterLastInput,
        ..RunRequest::default()
    };
    let leaks = |&input: &u8| {
        session
            .run_one(&[input], &request)
            .unwrap()
            .failure
            .is_some()
    };
    let reported: Vec<_> = b"kmlooccL".iter().map(leaks).collect();
    assert_eq!(
        reported,
        [false, false, false, true, false, true, false, true]
    );
}

#[test]
fn each_bug_shows_in_a_process_that_has_run_other_inputs() {
    assert_shows_bugs("gcc");
}

#[test]
fn a_hang_is_confirmed_by_a_fork() {
    let program = Program::build("bugs.c", "gcc", Some("none"));
    let mut session = program.start(Duration::from_secs(1));
    let failed = failures(&mut session, b".h.");
    let seen = |stop: &Stop| {
        (
            stop.index,
            stop.ran_in_place,
            stop.failure.as_ref().unwrap().fate,
        )
    };
    assert_eq!(
        failed.iter().map(seen).collect::<Vec<_>>(),
        [(1, false, Fate::TimedOut)]
    );
}
