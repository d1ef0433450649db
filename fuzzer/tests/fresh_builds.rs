//! What is tested is what is on disk: no cache hands back the build of other sources or settings.

mod common;
mod compiling;

use std::time::SystemTime;

use cgfuzz_runner::{Spec, Target};
use common::{Project, Ran, harness};
use compiling::shell;

const HARMLESS: &str = "int check(int byte) { return byte == 'S'; }\n";
const FAILING: &str = "int check(int byte) { return 1 / (byte - 82); }\n";
const RUN: &str = "cgfuzz run --target h.c --seed R --seed other --iterations 0";

/// Runs before and after `change`, which brings a bug in. `check.c` is harmless, and `bad.c` has the bug.
#[track_caller]
fn assert_change_is_seen(declaration: &str, setup: &str, options: &str, change: &str) {
    let project = Project::new();
    project.write(
        "h.c",
        format!(
            "{declaration}\n{}",
            harness("if (size && data[0] == 'R') sink = check(data[0]);")
        ),
    );
    project.write("check.c", HARMLESS);
    project.write("bad.c", FAILING);
    let run = format!("{RUN} {options}");
    shell(&project, "gcc", &format!("{setup}\n{run}"))
        .expect(0)
        .says("building it");
    // Every file keeps its old time.
    shell(
        &project,
        "gcc",
        &format!("{change}\nfind . -type f -exec touch -d 2001-01-01 {{}} +\n{run}"),
    )
    .expect(1);
}

const DECLARED: &str = "int check(int);";
const INCLUDED: &str = "#include <check.h>";

#[test]
fn a_header_of_any_source_counts() {
    let setup = "cp check.c check.h; echo 'int unused;' > last.c";
    assert_change_is_seen(INCLUDED, setup, "--cflags='-I. last.c'", "cp bad.c check.h");
}

#[test]
fn a_header_that_newly_shadows_another_counts() {
    assert_change_is_seen(
        INCLUDED,
        "mkdir a b; cp check.c b/check.h",
        "--cflags='-Ia -Ib'",
        "cp bad.c a/check.h",
    );
}

#[test]
fn the_include_path_of_the_environment_counts() {
    let setup = "mkdir a b; cp check.c a/check.h; cp bad.c b/check.h; export CPATH=a";
    assert_change_is_seen(INCLUDED, setup, "", "export CPATH=b");
}

#[test]
fn a_response_file_and_what_it_names_count() {
    assert_change_is_seen(
        DECLARED,
        "$CC -c check.c; echo check.o > flags",
        "--cflags=@flags",
        "$CC -c bad.c -o check.o",
    );
}

#[test]
fn a_library_that_newly_shadows_another_counts() {
    let setup = "mkdir a b; $CC -c check.c bad.c; ar rc b/libcheck.a check.o";
    assert_change_is_seen(
        DECLARED,
        setup,
        "--cflags='-L a -Wl,-L,b -l check'",
        "ar rc a/libcheck.a bad.o",
    );
}

#[test]
fn the_member_of_a_thin_archive_counts() {
    let setup = "$CC -c check.c; ar rcT libcheck.a check.o";
    assert_change_is_seen(
        DECLARED,
        setup,
        "--cflags=libcheck.a",
        "$CC -c bad.c -o check.o",
    );
}

#[test]
fn an_unchanged_target_is_not_built_again() {
    let project = Project::new();
    project.write("h.c", harness("if (size && data[0] == 'R') sink = 1;"));
    shell(&project, "gcc", RUN).expect(0).says("building it");
    let again = shell(&project, "gcc", &format!("touch h.c; {RUN}")).expect(0);
    assert!(!again.stderr.contains("building it"), "{}", again.stderr);
}

#[test]
fn a_python_replay_does_not_trust_bytecode() {
    let project = Project::new();
    project.write(
        "h.py",
        "import library\ndef fuzz(data):\n    library.parse(data)\n",
    );
    project.write(
        "library.py",
        "def parse(data):\n    return 1 // (len(data) - 9)\n",
    );
    project.write("input", "x");
    let edit = "touch -d 2001-01-01 library.py; python3 -m compileall -q library.py
        sed -i s/9/1/ library.py; touch -d 2001-01-01 library.py";
    shell(&project, "gcc", edit).expect(0);
    let ran = project
        .cgfuzz("triage --target h.py --import input --json")
        .expect(1);
    assert_eq!(ran.each("class"), ["ZeroDivisionError"]);
}

/// Compiles under ccache without sanitizers and then with them, and runs the second build.
fn after_another_setting(real: &str, setup: &str, compiler: &str) -> Ran {
    let project = Project::new();
    project.write(
        "h.c",
        harness("volatile char *row = malloc(2); if (size == 1) row[2] = 1; free((void *)row);"),
    );
    let commands = format!(
        "export CCACHE_DIR=$PWD/ccache; touch -d 2001-01-01 h.c; {setup}
        CGFUZZ_SANITIZE=none {compiler} -MD -c h.c
        find \"$CGFUZZ_CACHE\" -name '*.h' -exec touch -d 2001-01-01 {{}} +; CGFUZZ_SANITIZE=none {compiler} -MD -c h.c
        {compiler} -MD -c h.c; $CC h.o -o h
        cgfuzz run --target h --seed R --iterations 0 --json"
    );
    shell(&project, real, &commands)
}

#[test]
#[ignore = "needs ccache and clang-19"]
fn ccache_does_not_reuse_an_object_of_other_settings() {
    let launched = "ccache $(cgfuzz cc --print-path)";
    let masquerade = "mkdir bin; ln -s $(command -v ccache) bin/gcc; PATH=$PWD/bin:$PATH";
    for (real, setup, compiler) in [
        ("gcc", "", launched),
        ("clang-19", "", launched),
        ("gcc", "", "ccache cgfuzz cc"),
        ("gcc", "export CCACHE_DEPEND=1", launched),
        ("gcc", "export CCACHE_SLOPPINESS=time_macros", launched),
        ("gcc", masquerade, "$CC"),
        ("ccache clang-19", "", "$CC"),
    ] {
        let ran = after_another_setting(real, setup, compiler).expect(1);
        assert_eq!(
            ran.each("class"),
            ["heap-buffer-overflow"],
            "{real}, {setup}, {compiler}"
        );
    }
}

#[test]
fn a_program_left_from_another_setting_is_refused() {
    let project = Project::new();
    project.write("h.c", harness("sink = size;"));
    shell(
        &project,
        "gcc",
        "CGFUZZ_SANITIZE=none $CC h.c -o h; touch -d 2001-01-01 h",
    )
    .expect(0);
    let target = Target::open(&Spec::new(project.path("h")), &mut |_| {}).unwrap();
    let check = |command: &str, started| target.check_built_by(&[command.to_owned()], started);
    let refusal = check("make", SystemTime::now()).unwrap_err().to_string();
    assert!(
        refusal.contains("left from a build with CGFUZZ_SANITIZE=none"),
        "{refusal}"
    );
    check("CGFUZZ_SANITIZE=thread make", SystemTime::now()).unwrap_err();
    check("CGFUZZ_SANITIZE=none make", SystemTime::now()).unwrap();
    check("./builds-it-anew", SystemTime::UNIX_EPOCH).unwrap();
}
