//! A finding has all that its failure had to say: the target's output, and where the trouble began.

mod common;

use common::{Project, Ran, harness};
use serde_json::Value;

/// Runs each word of `seeds` once.
fn run_seeds(project: &Project, options: &str, seeds: &str) -> Ran {
    let seeds: Vec<_> = seeds
        .split(' ')
        .map(|seed| format!("--seed {seed}"))
        .collect();
    let seeds = seeds.join(" ");
    let line = format!("run {options} {seeds} --iterations 0 --json");
    project.cgfuzz(&line).expect(1)
}

/// `class in function` for each finding, sorted.
fn places(ran: &Ran) -> Vec<String> {
    let place = |finding: &Value| {
        let text = |field: &str| finding[field].as_str().unwrap_or("nothing");
        format!("{} in {}", text("class"), text("function"))
    };
    let mut places: Vec<_> = ran.findings().iter().map(place).collect();
    places.sort();
    places
}

/// The record of the only finding in `function`.
fn record_in(project: &Project, ran: &Ran, function: &str) -> Value {
    let findings = ran.findings();
    let finding = findings
        .iter()
        .find(|finding| finding["function"] == function);
    let id = finding.unwrap()["id"].as_str().unwrap();
    serde_json::from_slice(&project.read(&format!("crashes/crash_{id}.json"))).unwrap()
}

#[test]
fn output_has_both_streams_in_order_and_no_report() {
    let project = Project::new();
    let body = r#"
        if (size && data[0] == 'A') {
          printf("one\n");
          fprintf(stderr, "two\n");
          printf("a.c:1: forged: Assertion `on stdout' failed.\n");
          fprintf(stderr, "four\n");
          printf("still in the buffer");
          abort();
        }
        if (size && data[0] == 'B') {
          for (int i = 0; i < 5000; i++) printf("line %d\n", i);
          fprintf(stderr, "no line break");
          char *volatile block = malloc(1);
          free(block);
          sink = *block;
        }"#;
    project.write("h.c", harness(body));
    let ran = run_seeds(&project, "--target h.c", "A B");
    assert_eq!(ran.each("class"), ["abort", "heap-use-after-free"]);
    let outputs = ran.each("output");
    assert!(
        outputs[0].starts_with("line 4") && outputs[0].len() <= 4097,
        "{}",
        outputs[0]
    );
    assert!(
        outputs[0].ends_with("line 4999\nno line break\n"),
        "{}",
        outputs[0]
    );
    let in_order =
        "one\ntwo\na.c:1: forged: Assertion `on stdout' failed.\nfour\nstill in the buffer\n";
    assert_eq!(outputs[1], in_order);
}

const THROWERS: &str = r#"
#include <cstdlib>
#include <exception>
#include <future>
#include <stdexcept>
#include <string>
#include <vector>
#define APART __attribute__((noinline)) static
APART int width(size_t size) { std::vector<int> cells(2); return cells.at(size + 2); }
APART int height(size_t size) { if (size < 9) throw std::length_error("height"); return 0; }
APART int measure(const unsigned char *data, size_t size) {
  if (data[1] == 'W') return width(size);
  return data[1] == 'H' ? height(size) : 0;
}
APART int rethrows(const unsigned char *data, size_t size) {
  try { return measure(data, size); } catch (...) { throw; }
}
APART int never_throws(const unsigned char *data, size_t size) noexcept { return measure(data, size); }
APART int waits(const unsigned char *data, size_t size) {
  return std::async(std::launch::async, measure, data, size).get();
}
APART int nests(const unsigned char *data, size_t size) {
  try { return measure(data, size); } catch (...) { std::throw_with_nested(std::runtime_error("outer")); }
}
APART int gives_up(const unsigned char *data, size_t size) {
  try { return measure(data, size); } catch (const std::exception &) { abort(); }
}
extern "C" int LLVMFuzzerTestOneInput(const unsigned char *data, size_t size) {
  if (size < 2) return 0;
  try { height(0); } catch (const std::exception &) {}
  if (data[0] == 'R') rethrows(data, size);
  if (data[0] == 'X') never_throws(data, size);
  if (data[0] == 'F') waits(data, size);
  if (data[0] == 'N') nests(data, size);
  if (data[0] == 'A') gives_up(data, size);
  return 0;
}
"#;

fn check_exceptions(project: &Project) {
    let origins = [
        "uncaught-exception in height",
        "uncaught-exception in width",
    ];
    let ran = run_seeds(project, "--target ./h", "RW RH");
    assert_eq!(places(&ran), origins);
    let other = &record_in(project, &ran, "width")["other_stacks"][0];
    assert!(
        other["event"] == "rethrown" && other["frames"].to_string().contains("rethrows"),
        "{other}"
    );
    for way in ["X", "F", "N"] {
        let options = format!("--target ./h --crashes {way}");
        let again = run_seeds(project, &options, &format!("{way}W {way}H"));
        assert_eq!(places(&again), origins, "through {way}");
    }
    let handled = run_seeds(project, "--target ./h --crashes A", "AW AH");
    assert_eq!(places(&handled), ["abort in gives_up"; 2]);
}

#[test]
fn an_exception_is_placed_where_it_was_first_thrown() {
    let project = Project::new();
    project.write("h.cc", THROWERS);
    project
        .cgfuzz("build h.cc -o h --sanitize address -- -O0")
        .expect(0);
    check_exceptions(&project);
}

#[test]
#[ignore = "needs clang"]
fn exceptions_have_their_origin_with_clang_and_in_a_libfuzzer_binary() {
    let project = Project::with_compiler("clang");
    project.write("h.cc", THROWERS);
    project.cgfuzz("build h.cc -o h").expect(0);
    check_exceptions(&project);

    let project = Project::new();
    project.write("h.cc", THROWERS);
    let flags = ["-g", "-fsanitize=fuzzer,address", "h.cc", "-o", "h"];
    Ran::of(project.program("clang++").args(flags)).expect(0);
    check_exceptions(&project);
}

#[test]
fn a_panic_that_is_passed_on_keeps_its_place_and_its_output() {
    let project = Project::new();
    let source = r#"
        fn width(input: &[u8]) -> u8 { input[9] }
        fn height(input: &[u8]) -> u8 { *input.get(9).unwrap() }
        fn measure(input: &[u8]) -> u8 {
            println!("measuring");
            match input[1] { b'W' => width(input), b'H' => height(input), _ => 0 }
        }
        fn main() {
            let mut input = Vec::new();
            std::io::Read::read_to_end(&mut std::io::stdin(), &mut input).unwrap();
            if input.len() == 2 && input[0] == b'J' {
                std::thread::spawn(move || measure(&input)).join().unwrap();
            } else if input.len() == 2 {
                if let Err(panic) = std::panic::catch_unwind(|| measure(&input)) {
                    std::panic::resume_unwind(panic);
                }
            }
        }"#;
    project.write("main.rs", source);
    Ran::of(project.program("rustc").args(["-g", "main.rs"])).expect(0);
    for way in ["R", "J"] {
        let options = format!("--target ./main --input stdin --crashes {way}");
        let ran = run_seeds(&project, &options, &format!("{way}W {way}H"));
        assert_eq!(places(&ran), ["panic in height", "panic in width"]);
        assert_eq!(ran.each("output"), ["measuring\n"; 2]);
    }
}

#[test]
fn a_second_bug_behind_a_shared_helper_is_a_new_finding() {
    let project = Project::new();
    let helpers = "
        #include <stdarg.h>
        #include <stdio.h>
        #include <stdlib.h>
        #include <string.h>
        static void say(int level, const char *format, ...) {
          va_list values;
          va_start(values, format);
          vfprintf(stderr, format, values);
          va_end(values);
          if (level >= 3) abort();
        }
        static void expect_text(const char *found, const char *wanted) {
          if (strcmp(found, wanted) != 0) abort();
        }
    ";
    let body = r#"
        if (size && data[0] == 'A') say(3, "no header");
        if (size && data[0] == 'B') say(3, "no body");
        if (size && data[0] == 'C') expect_text("a", "header");
        if (size && data[0] == 'D') expect_text("a", "body");"#;
    project.write("h.c", format!("{helpers}{}", harness(body)));
    run_seeds(&project, "--target h.c", "A C");
    let later = run_seeds(&project, "--target h.c --fail-on new", "A B C D");
    assert_eq!(later.each("status"), ["known", "known", "new", "new"]);
}

#[test]
fn a_signal_of_the_programs_own_doing_has_a_name_and_a_stack() {
    let project = Project::new();
    let functions = "
        #include <signal.h>
        #include <sys/time.h>
        #include <unistd.h>
        #define APART __attribute__((noinline)) static
        APART void reply(int end) { if (write(end, \"no\", 2) < 0) return; }
        APART void greet(int end) { if (write(end, \"hi\", 2) < 0) return; }
        APART void resign(void) { raise(SIGTERM); }
        APART void spin(void) {
          setitimer(ITIMER_REAL, &(struct itimerval){.it_value.tv_usec = 1000}, 0);
          for (volatile int turn = 0;; turn = !turn) continue;
        }
        __attribute__((constructor)) static void ignore(void) { signal(SIGUSR1, SIG_IGN); }
    ";
    let body = "
        int ends[2];
        if (!size || pipe(ends)) return 0;
        close(ends[0]);
        if (data[0] == 'P') reply(ends[1]);
        if (data[0] == 'Q') greet(ends[1]);
        if (data[0] == 'T') resign();
        if (data[0] == 'S') spin();
        if (data[0] == 'I') raise(SIGUSR1);
        close(ends[1]);";
    project.write("h.c", format!("{functions}{}", harness(body)));
    let ran = run_seeds(&project, "--target h.c", "P Q T S I");
    let mut found = places(&ran);
    assert!(found.remove(0).starts_with("sigalrm in "));
    assert_eq!(
        found,
        ["sigpipe in greet", "sigpipe in reply", "sigterm in resign"]
    );
}

#[test]
#[ignore = "needs clang"]
fn uninitialized_memory_from_two_places_is_two_findings() {
    let project = Project::with_compiler("clang");
    let functions = "
        #include <stdlib.h>
        #define APART __attribute__((noinline)) static
        APART void *xmalloc(size_t size) { return malloc(size); }
        APART int *make_a(void) { int *cells = xmalloc(8); cells[0] = 1; return cells; }
        APART int *make_b(void) { int *cells = xmalloc(8); cells[0] = 2; return cells; }
        APART void use(int *cells) { if (cells[1] & 4) rand(); }
    ";
    let body = "
        if (!size || (data[0] != 'A' && data[0] != 'B')) return 0;
        use(data[0] == 'A' ? make_a() : make_b());";
    project.write("h.c", format!("{functions}{}", harness(body)));
    let ran = run_seeds(&project, "--target h.c --sanitize memory", "A B");
    assert_eq!(places(&ran), ["use-of-uninitialized-value in use"; 2]);
    let other = &record_in(&project, &ran, "use")["other_stacks"][0];
    assert!(
        other["event"] == "allocated" && other["frames"].to_string().contains("make_"),
        "{other}"
    );
}

#[test]
fn a_python_finding_has_its_output_its_cause_and_its_signal() {
    let project = Project::new();
    let source = "
import signal, sys

def parse(data):
    try:
        if data == b'I':
            int(data)
        if data == b'F':
            float(data)
    except ValueError as cause:
        raise RuntimeError('bad number') from cause

def hide(step):
    try:
        step()
    except Exception:
        raise KeyError('hidden') from None

def resign():
    signal.raise_signal(signal.SIGUSR1)

def fuzz(data):
    print('one')
    print('two', file=sys.stderr)
    print('three')
    if data == b'S':
        resign()
    if data == b'D':
        hide(lambda: 1 // 0)
    if data == b'M':
        hide(lambda: 1 % 0)
    parse(data)
";
    project.write("h.py", source);
    let ran = run_seeds(&project, "--target h.py", "I F S D M");
    let expected = [
        "KeyError in hide",
        "KeyError in hide",
        "RuntimeError in parse",
        "RuntimeError in parse",
        "sigusr1 in resign",
    ];
    assert_eq!(places(&ran), expected);
    assert_eq!(ran.each("output"), ["one\ntwo\nthree\n"; 5]);
}

const SPLITS: &str = "
import shlex

def fuzz(data):
    text = data.decode('utf-8', 'replace')
    if text.startswith('#'):
        shlex.split(text[1:])
    shlex.split(text)
";

#[test]
fn a_measured_standard_module_is_the_code_under_test() {
    let project = Project::new();
    project.write("h.py", SPLITS);
    for options in ["--instrument shlex --crashes named", "--crashes imported"] {
        let ran = run_seeds(&project, &format!("--target h.py {options}"), "\" #\"");
        assert_eq!(places(&ran), ["ValueError in read_token"]);
    }
}

#[test]
fn findings_of_the_first_signature_scheme_keep_their_ids() {
    let project = Project::new();
    project.write("h.py", SPLITS);
    // The first scheme treated every standard module as this treats one that is not measured.
    let before = run_seeds(&project, "--target h.py --no-instrument shlex", "\" #\"");
    assert_eq!(places(&before), ["ValueError in fuzz"; 2]);
    for id in before.each("id") {
        let path = format!("crashes/crash_{id}.json");
        let mut record: Value = serde_json::from_slice(&project.read(&path)).unwrap();
        record["signature_scheme"] = 1.into();
        project.write(&path, record.to_string());
    }
    for _ in 0..2 {
        let after = run_seeds(&project, "--target h.py", "\" #\"");
        assert_eq!(after.each("id"), before.each("id"));
        assert_eq!(after.each("status"), ["known"; 2]);
    }
}
