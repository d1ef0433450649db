//! Each report format, from its text to its diagnosis.

use cgfuzz_triage::analysis::{Analyzer, Diagnosis, Severity};
use cgfuzz_triage::report::{Report, parse};

fn diagnose(text: &str) -> Vec<Diagnosis> {
    Analyzer::new(&[]).unwrap().diagnose(parse(text))
}

#[track_caller]
fn only(text: &str) -> Diagnosis {
    let [diagnosis] = diagnose(text).try_into().unwrap();
    diagnosis
}

#[track_caller]
fn assert_is(text: &str, class: &str, function: Option<&str>) {
    let found = only(text);
    assert_eq!(
        (found.class.as_str(), found.function.as_deref()),
        (class, function),
        "{text}"
    );
}

/// A report of cgfuzz's runtime, with frames given as `function file:line`.
fn own_report(headline: &str, frames: &[&str]) -> String {
    let frames: Vec<String> = frames
        .iter()
        .enumerate()
        .map(|(n, frame)| format!("    #{n} 0x55d0{n:02x} in {frame}\n"))
        .collect();
    format!(
        "==7==ERROR: cgfuzz: {headline}\n{}SUMMARY: cgfuzz: kind\n",
        frames.concat()
    )
}

#[test]
fn names_lose_scope_arguments_and_suffixes() {
    for (printed, name) in [
        ("sum.constprop.0.isra.0", "sum"),
        ("load(int) [clone .cold]", "load"),
        ("_ZN3doc4Page4loadEi", "load"),
        (
            "std::vector<int, std::allocator<int> > a::(anonymous namespace)::all<int>(long) const",
            "all",
        ),
        (
            "decltype(auto) a::visit<std::function<void (int)> >(int&&)",
            "visit",
        ),
        ("Doc::title[abi:cxx11]() const &", "title"),
        (
            "Grid<int, 4>::operator<(Grid<int, 4> const&) const",
            "operator<",
        ),
        ("Out& operator<< <char>(Out&, char)", "operator<<"),
        ("Grid::operator bool() const", "operator bool"),
        ("Grid<long>::~Grid()", "~Grid"),
        (
            "run(int)::{lambda(int)#1}::operator()(int) const",
            "operator()",
        ),
        ("run(int)::$_0::operator()(int) const", "operator()"),
        ("app::Ledger::open::h8b2cad9e81b279bb", "open"),
        ("app[c1f1a4ba060b9bfa]::walk::<u8>::{closure#0}", "walk"),
        ("<app::P<T> as core::fmt::Display>::fmt::{{closure}}", "fmt"),
        (
            "_$LT$app..P$u20$as$u20$core..ops..Drop$GT$::drop::h8b2cad9e81b279bb",
            "drop",
        ),
    ] {
        for place in [
            "/my src/a b.cc:3:1",
            "src/a.cc:3",
            "(/opt/my app (v2)/a+0x10) (BuildId: 0123456789abcdef01)",
        ] {
            assert_is(
                &own_report("ABRT", &[&format!("{printed} {place}")]),
                "abort",
                Some(name),
            );
        }
    }
}

#[test]
fn only_the_programs_frames_are_its_own() {
    let foreign = [
        "cgfuzz_on_signal (/a/t+0x1)",
        "__wrap_memcmp (/a/t+0x1)",
        "handler (/c/cgfuzz-preload.so+0x1)",
        "strlen (/a/t+0x1)",
        "printf_common(void*, char const*, __va_list_tag*) asan_interceptors.cpp.o",
        "_int_free malloc/malloc.c:4434",
        "std::vector<int>::at(unsigned long) /usr/include/c++/12/bits/stl_vector.h:1",
        "memcpy /usr/include/x86_64-linux-gnu/bits/string_fortified.h:29",
        "fuzzer::Fuzzer::CrashCallback() (/a/t+0x1)",
        "core::option::unwrap_failed::h38aa41d559fe4733 (/a/t+0x1)",
        "method_vectorcall ../Objects/classobject.c:59",
        "_PyEval_EvalFrameDefault (/usr/bin/python3.11+0x1)",
    ];
    let own = [
        ("ttUSHORT /usr/include/stb/stb_truetype.h:1286", "ttUSHORT"),
        ("core::Grid::fill(int) (/a/t+0x1)", "fill"),
        ("read /src/io/file.c:9", "read"),
        ("show debug/show.c:9", "show"),
    ];
    for (frame, name) in own {
        assert_is(
            &own_report("ABRT", &[&foreign[..], &[frame]].concat()),
            "abort",
            Some(name),
        );
    }
}

#[test]
fn ignored_frames_are_passed_over() {
    let text = own_report(
        "ABRT",
        &["util::die(int) /s/vendor/util.cc:1", "parse /s/parse.cc:2"],
    );
    for pattern in ["die", "util::*", "vendor/*", "util.cc"] {
        let found = Analyzer::new(&[pattern.to_owned()])
            .unwrap()
            .diagnose(parse(&text));
        assert_eq!(found[0].function.as_deref(), Some("parse"), "{pattern}");
    }
    assert!(
        Analyzer::new(&["a[".to_owned()])
            .err()
            .unwrap()
            .to_string()
            .contains("`a[`")
    );
}

#[test]
fn the_runtimes_reports_have_their_classes() {
    for (headline, class) in [
        ("SEGV on unknown address 0x000000000008", "null-dereference"),
        ("SEGV on unknown address 0x7f0000000008", "segv"),
        ("BUS on unknown address 0x7f0000000008", "segv"),
        ("FPE on unknown address 0x55d000", "divide-by-zero"),
        ("ILL on unknown address 0x55d000", "abort"),
        ("stack-overflow on address 0x7ffc00000000", "stack-overflow"),
        ("out-of-memory (malloc(2411724800))", "out-of-memory"),
        ("unexpected-exit (status 3)", "unexpected-exit"),
        ("timeout", "timeout"),
    ] {
        assert_is(
            &format!("no newline{}", own_report(headline, &["step /s/a.c:3"])),
            class,
            Some("step"),
        );
    }
}

#[test]
fn the_process_id_in_a_raised_signal_is_no_null_address() {
    for top in [
        "__pthread_kill_implementation nptl/pthread_kill.c:44",
        "__GI_raise ../sysdeps/posix/raise.c:26",
        "kill (/lib/libc.so.6+0x1)",
    ] {
        let log = own_report(
            "SEGV on unknown address 0x000000000007",
            &[top, "step /s/a.c:3"],
        );
        assert_is(
            &log.replace("cgfuzz", "AddressSanitizer"),
            "segv",
            Some("step"),
        );
    }
}

#[test]
fn last_words_and_their_abort_are_one_report() {
    let abort = own_report(
        "ABRT on unknown address 0x1",
        &["abort (/lib/libc.so.6+0x1)", "step /s/a.c:3"],
    );
    for (words, class) in [
        (
            "t: a.c:3: void step(int): Assertion `n < 3' failed.",
            "assertion-failure",
        ),
        (
            "Assertion failed: n < 3 (a.c: step: 3)",
            "assertion-failure",
        ),
        (
            "terminate called after throwing an instance of 'Bad'\n  what():  no",
            "uncaught-exception",
        ),
        (
            "libc++abi: terminating due to uncaught exception of type Bad: no",
            "uncaught-exception",
        ),
        (
            "*** stack smashing detected ***: terminated",
            "stack-smashing",
        ),
        (
            "*** buffer overflow detected ***: terminated",
            "fortify-abort",
        ),
        ("free(): double free detected in tcache 2", "double-free"),
        (
            "thread '<unnamed>' panicked at a.c:3:5:\nno\nnote: run with `RUST_BACKTRACE=1` to see more",
            "panic",
        ),
        ("thread 'main' panicked at 'two\nlines', a.c:3:5", "panic"),
        (
            "memory allocation of 99999999999 bytes failed",
            "out-of-memory",
        ),
    ] {
        assert_is(&format!("noise\n{words}\n{abort}"), class, Some("step"));
        assert_eq!(
            parse(&format!("{words}\n{}{abort}", "noise\n".repeat(100))).len(),
            2,
            "{words}"
        );
    }
}

#[test]
fn a_hang_is_one_bug_wherever_it_was_caught() {
    let sample = |inner: &[&str]| own_report("timeout", &[inner, &["main /s/a.c:30"]].concat());
    let first = sample(&["hash /s/a.c:2", "spin /s/a.c:11"])
        + &sample(&["peek /s/a.c:5", "spin /s/a.c:12"]);
    let second = sample(&["spin /s/a.c:13"]) + &sample(&["hash /s/a.c:3", "spin /s/a.c:11"]);
    let other = sample(&["wait /s/a.c:21"]) + &sample(&["hash /s/a.c:3", "wait /s/a.c:22"]);
    assert_is(&first, "timeout", Some("spin"));
    assert_eq!(only(&first).id, only(&second).id);
    assert_ne!(only(&first).id, only(&other).id);
    assert_ne!(parse(&first)[0].raw_key(), parse(&other)[0].raw_key());
}

#[test]
fn undefined_behaviour_joins_the_crash_on_its_line() {
    let shift = "a.c:2:9: runtime error: shift exponent 40 is too large for 32-bit type 'int'\n    #0 0x1 in mask /s/a.c:2\n";
    let store = "a.c:3:6: runtime error: store to null pointer of type 'int'\n    #0 0x1 in step /s/a.c:3\n";
    let crash = own_report("SEGV on unknown address 0x0", &["step /s/a.c:3"]);
    let found = diagnose(&format!("{shift}{store}{crash}"));
    let found: Vec<_> = found
        .iter()
        .map(|bug| (bug.class.as_str(), bug.fatal, bug.sanitizer.as_deref()))
        .collect();
    assert_eq!(
        found,
        [
            ("invalid-shift", false, Some("undefined")),
            ("null-dereference", true, None)
        ]
    );
    assert_is(
        &format!("{shift}{}", own_report("ABRT", &["mask /s/a.c:2"])),
        "invalid-shift",
        Some("mask"),
    );
}

#[test]
fn each_direct_leak_is_a_report() {
    let leak = |kind: &str, function: &str| {
        format!(
            "{kind} leak of 8 byte(s) in 1 object(s) allocated from:\n    #0 0x1 in malloc (/a/t+0x1)\n    #1 0x2 in {function} /s/a.c:3\n\n"
        )
    };
    let functions = |leaks: &[String]| -> Vec<_> {
        let text = format!(
            "==1==ERROR: LeakSanitizer: detected memory leaks\n\n{}",
            leaks.concat()
        );
        diagnose(&text)
            .into_iter()
            .map(|bug| bug.function.unwrap())
            .collect()
    };
    assert_eq!(
        functions(&[
            leak("Direct", "one"),
            leak("Direct", "two"),
            leak("Indirect", "three")
        ]),
        ["one", "two"]
    );
    assert_eq!(functions(&[leak("Indirect", "ring")]), ["ring"]);
}

#[test]
fn gdb_backtraces_follow_the_crashing_thread() {
    let threads = "Thread 2 \"app\" received signal SIGSEGV, Segmentation fault.\n(gdb) thread apply all bt full\n\n\
        Thread 1 (Thread 0x7f (LWP 1) \"app\"):\n#0  0x00007f01 in ?? () from /lib/libc.so.6\n#1  0x00005501 in main () at a.c:30\n\n\
        Thread 2 (Thread 0x7e (LWP 2) \"app\"):\n#0  0x00005502 in doc::Page::draw (this=0x0,\n    name=0x55 \"a) at b:1\")\n    at my src/a.cc:7\n        \
        local = 1\n#1  0x00005503 in work (arg=<optimized out>) at a.cc:20\n";
    assert_is(threads, "null-dereference", Some("draw"));
    assert_eq!(only(threads).file.as_deref(), Some("my src/a.cc"));
    let core = "Program terminated with signal SIGFPE, Arithmetic exception.\n#0  ratio (n=1) at a.c:3\n3\t  n / 0;\n\
        (gdb) bt\n#0  ratio (n=1) at a.c:3\n#1  0x00005501 in main () at a.c:9\n";
    assert_is(core, "divide-by-zero", Some("ratio"));
    assert_eq!(only(core).stack.len(), 2);
    let deep: Vec<String> = (0..9)
        .map(|n| format!("#{n}  0x00005501 in walk (d={n}) at a.c:3\n"))
        .collect();
    assert_is(
        &format!(
            "Program received signal SIGSEGV, Segmentation fault.\n{}",
            deep.concat()
        ),
        "stack-overflow",
        Some("walk"),
    );
    let silent = "#0  0x00007f01 in abort () from /lib/libc.so.6\n#1  0x00007f02 in __assert_fail () from /lib/libc.so.6\n#2  0x00005501 in step () at a.c:3\n";
    assert_is(silent, "assertion-failure", Some("step"));
}

#[test]
fn scraps_count_only_when_there_is_nothing_better() {
    assert_is(
        "./run.sh: line 3:  412 Segmentation fault      (core dumped) ./app\n",
        "segv",
        None,
    );
    assert_is(
        "SUMMARY: AddressSanitizer: double-free /s/a.c:3:1 in step\n",
        "double-free",
        Some("step"),
    );
    assert_is(
        &(own_report("FPE", &["step /s/a.c:3"]) + "Aborted (core dumped)\n"),
        "divide-by-zero",
        Some("step"),
    );
    let chatter = "Aborted by the user\n#0  of 7 done\n#12\tNEW cov: 3\npanic: runtime error: bad\nAssertion level: 2\n";
    assert_eq!(parse(chatter), []);
}

#[test]
fn silent_deaths_differ_by_cause_but_not_by_value() {
    let id = |report| {
        Analyzer::new(&[])
            .unwrap()
            .diagnose(vec![report])
            .remove(0)
            .id
    };
    assert_eq!(Report::from_signal(11).class, "segv");
    assert_ne!(id(Report::from_signal(4)), id(Report::from_signal(6)));
    let late = |message| id(Report::without_stack("timeout", message));
    assert_eq!(late("no answer after 1.5 s"), late("no answer after 20 s"));
    assert_ne!(late("no answer after 1.5 s"), late("no start after 1.5 s"));
}

#[test]
fn severity_follows_the_access_and_the_address() {
    let severity = |address: &str, access: &str| {
        only(&format!("==1==ERROR: cgfuzz: SEGV on unknown address {address}\n==1==The signal is caused by a {access} memory access.\n")).severity
    };
    assert_eq!(severity("0x7f0000000000", "WRITE"), Severity::High);
    assert_eq!(severity("0x7f0000000000", "READ"), Severity::Medium);
    assert_eq!(severity("0x000000000010", "WRITE"), Severity::Medium);
}

#[test]
fn a_report_survives_a_flood_and_leaves_it_out() {
    let flood = "x".repeat(3 << 20);
    let report = own_report("ABRT", &["step /s/a.c:3"]);
    assert_eq!(parse(&format!("{flood}{report}{flood}"))[0].text, report);
}

#[test]
fn layers_of_allocators_do_not_merge_their_callers() {
    let leak = |caller: &str| {
        only(&own_report(
            "out-of-memory (malloc(9))",
            &["grab /s/a.c:1", "text_clone /s/a.c:5", caller],
        ))
        .id
    };
    assert_ne!(leak("read_name /s/a.c:10"), leak("read_title /s/a.c:20"));
}

#[test]
fn one_library_call_is_one_bug_whatever_it_throws() {
    let thrown = |kind: &str, thrower: &str| {
        let frames = [
            "__cxa_throw (/lib/libstdc++.so.6+0x1)",
            thrower,
            "zoom(char const*) /s/a.cc:3",
        ];
        only(&format!(
            "terminate called after throwing an instance of '{kind}'\n{}",
            own_report("ABRT", &frames)
        ))
        .id
    };
    let (library, own) = (
        "std::stoi(std::string const&) (/a/t+0x1)",
        "scale(int) (/a/t+0x1)",
    );
    assert_eq!(
        thrown("std::out_of_range", library),
        thrown("std::invalid_argument", library)
    );
    assert_ne!(thrown("TooLarge", own), thrown("NotANumber", own));
}
