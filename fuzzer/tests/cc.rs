//! `cgfuzz cc` and `cgfuzz c++` as the compiler of builds that know nothing of them.

mod common;
mod compiling;

use common::{Project, Ran, harness};
use compiling::shell;

const SEARCH: &str = "--rng-seed 1 --time 100 --stop-on-first --timeout 20 --json";
const LIBRARY: &str = "#include <string.h>
int parse(const char *data, size_t size) { return size >= 8 && !memcmp(data, \"ARCHIVE1\", 8) ? data[size] : 0; }
";

fn library_project() -> Project {
    let project = Project::new();
    project.write("parse.c", LIBRARY);
    project.write(
        "fuzz.c",
        harness("int parse(const uint8_t *, size_t); sink = parse(data, size);"),
    );
    project
}

#[track_caller]
fn assert_library_bug_is_found(project: &Project, target: &str) {
    let finding = project
        .cgfuzz(&format!("run --target {target} {SEARCH}"))
        .expect(1)
        .only_finding();
    assert_eq!(
        (&finding["class"], &finding["function"]),
        (&"heap-buffer-overflow".into(), &"parse".into())
    );
}

fn assert_libfuzzer_script_works(real: &str) {
    let project = library_project();
    project.write(
        "link flags",
        "-fsanitize=fuzzer,address -L. 'lib fuzz.a' -lparse -Wl,-rpath,$ORIGIN",
    );
    let built = shell(
        &project,
        real,
        "CFLAGS='-Wall -Wno-unused -Werror -pipe -flto -fno-plt -O1 -fomit-frame-pointer -fsanitize=fuzzer-no-link'
         $CC $CFLAGS -fPIC -shared -Wl,-z,defs parse.c -o libparse.so
         $CC $CFLAGS -c fuzz.c
         ar rc 'lib fuzz.a' fuzz.o
         $CC $CFLAGS '@link flags' -s -o fuzz",
    );
    assert_eq!(built.expect(0).stderr, "");
    assert_library_bug_is_found(&project, "fuzz");
}

#[test]
fn a_libfuzzer_build_script_works_with_gcc() {
    assert_libfuzzer_script_works("gcc");
}

#[test]
#[ignore = "needs clang-19"]
fn a_libfuzzer_build_script_works_with_clang() {
    assert_libfuzzer_script_works("clang-19");
}

#[test]
#[cfg(target_arch = "x86_64")]
fn assembly_in_either_syntax_keeps_its_coverage() {
    let project = library_project();
    shell(
        &project,
        "gcc",
        "$CC -S parse.c; $CC -masm=intel -c fuzz.c; $CC fuzz.o parse.s -o fuzz",
    )
    .expect(0);
    assert_library_bug_is_found(&project, "fuzz");
}

/// What configure scripts ask must get the real compiler's answer, and nothing on stderr.
fn assert_probes_are_answered(real: &str) {
    let project = Project::new();
    project.write(
        "ok.c",
        "#include <stdio.h>\nint main(void) { return printf(\"%d\", (int)sizeof(short)) < 0; }",
    );
    project.write(
        "absent.c",
        "char no_such_function(void);\nint main(void) { return no_such_function(); }",
    );
    project.write("empty.c", "int unused;");
    for probe in [
        "$CC --version",
        "$CC -dumpmachine",
        "$CC -print-prog-name=ld",
        "$CC -MM ok.c",
        "echo 'one two' | $CC -E -P -",
        "$CC -fsyntax-only ok.c",
        "$CC -x c - < ok.c && ./a.out",
        "$CC -static ok.c -o ok && ./ok",
        "$CC -c ok.c empty.c && $CC -r ok.o empty.o -o both.o && $CC both.o -o ok && ./ok",
        "$CC absent.c 2>/dev/null",
        "$CC empty.c 2>/dev/null",
        "$CC -Werror -fno-such-option -c ok.c 2>/dev/null",
    ] {
        let answer = |ran: Ran| (ran.status, ran.stdout, ran.stderr);
        let expected = answer(shell(&project, real, &format!("CC={real}; {probe}")));
        assert_eq!(answer(shell(&project, real, probe)), expected, "{probe}");
    }
}

#[test]
fn probes_get_gccs_answers() {
    assert_probes_are_answered("gcc");
}

#[test]
#[ignore = "needs clang-19"]
fn probes_get_clangs_answers() {
    assert_probes_are_answered("clang-19");
}

#[test]
fn a_tool_may_leak_in_a_build_but_not_under_cgfuzz() {
    let project = Project::new();
    project.copy_example("cmake/make_magic.c");
    shell(&project, "gcc", "$CC make_magic.c -o tool && ./tool").expect(0);
    project.write("input", "a");
    let replayed = project
        .cgfuzz("replay input --target tool --input stdin --timeout 20")
        .expect(1);
    assert!(
        replayed.stdout.contains("memory-leak"),
        "{}",
        replayed.stdout
    );
}

#[test]
fn the_sanitizers_come_from_the_environment_and_the_command_line() {
    let project = Project::new();
    project.write("fuzz.c", harness("if (size == 1) sink = data[0];"));
    for (command, sanitizers) in [
        ("CGFUZZ_SANITIZE=none $CC", "none"),
        ("CGFUZZ_SANITIZE=none $CC -fsanitize=address", "address"),
        ("$CC -fsanitize=thread", "thread,undefined"),
        ("$CC -fno-sanitize=address", "undefined"),
    ] {
        shell(&project, "gcc", &format!("{command} fuzz.c -o fuzz")).expect(0);
        project
            .cgfuzz("run --target fuzz --seed a --seed bc --iterations 1")
            .expect(0)
            .says(&format!("sanitizers: {sanitizers})"));
    }
    shell(&project, "gcc", "CGFUZZ_SANITIZE=adress $CC fuzz.c")
        .expect(2)
        .says("`adress` is no sanitizer");
}

#[test]
fn no_way_of_naming_cgfuzz_as_the_compiler_recurses() {
    let project = Project::new();
    project.write("fuzz.c", harness(""));
    project.write("my-cc", "#!/bin/sh\nexec cgfuzz cc \"$@\"\n");
    project.write("loop", "@loop");
    for compiler in ["cgfuzz cc", "$(cgfuzz cc --print-path)", "$PWD/my-cc"] {
        let commands = format!(
            "chmod +x my-cc; unset CGFUZZ_CC; export CC=\"{compiler}\" CGFUZZ_SANITIZE=none
             $CC fuzz.c -o one; cgfuzz build fuzz.c -o two --sanitize none; ./one fuzz.c; ./two fuzz.c"
        );
        shell(&project, "", &commands).expect(0);
    }
    shell(&project, "no-such-cc", "$CC fuzz.c")
        .expect(2)
        .says("CGFUZZ_CC=no-such-cc is not a compiler");
    shell(&project, "gcc", "$CC @loop")
        .expect(2)
        .says("response files");
}

#[test]
#[ignore = "needs cmake, make, g++ and clang-19"]
fn a_cmake_project_gives_the_bug_in_its_shared_library() {
    let in_one_word = "-DCMAKE_C_COMPILER=$(cgfuzz cc --print-path) -DCMAKE_CXX_COMPILER=$(cgfuzz c++ --print-path)";
    for (real, options) in [("gcc", ""), ("clang-19", in_one_word)] {
        let project = Project::new();
        shell(
            &project,
            real,
            &format!("cmake -S $EXAMPLES/cmake -B build {options}; cmake --build build"),
        )
        .expect(0);
        let ran = project
            .cgfuzz(&format!("run --target build/unpack {SEARCH}"))
            .expect(1)
            .says("input on stdin");
        assert_eq!(ran.only_finding()["function"], "archive_name_length");
    }
}
