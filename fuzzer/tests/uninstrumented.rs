//! Which parts of a target lack instrumentation, and whether they are the code under test.

mod common;
mod compiling;

use std::path::Path;

use cgfuzz_runner::{Spec, Target};
use common::{Project, harness};
use compiling::shell;

const LIBRARY: &str = "#include <stddef.h>
int checksum(const unsigned char *data, size_t size);
int parse(const unsigned char *data, size_t size) {
  if (size > 2 && data[0] == 'P' && data[1] == 'K') return checksum(data, size);
  return 0;
}
";
const DEPENDENCY: &str = "#include <stddef.h>
int checksum(const unsigned char *data, size_t size) { return size ? data[size - 1] : 0; }
";
const GLUE: &str = "int parse(const uint8_t *, size_t);
if (size < 2) return 0;
if (data[0] & 1) parse(data, size); else parse(data + 1, size - 1);";
const PARSER: &str = "int checksum(const uint8_t *, size_t);
if (size > 3 && data[0] == 'F' && data[1] == 'U' && data[2] == 'Z' && data[3] == 'Z') sink = checksum(data, size);";

fn project() -> Project {
    let project = Project::new();
    project.write("parse.c", LIBRARY);
    project.write("checksum.c", DEPENDENCY);
    project.write("glue.c", harness(GLUE));
    project.write("parser.c", harness(PARSER));
    project
}

/// The file names in the parts, or `None`, and whether they hide the code under test.
fn examine(project: &Project, name: &str) -> Option<(Vec<String>, bool)> {
    let target = Target::open(&Spec::new(project.path(name)), &mut |_| {}).unwrap();
    let found = target.uninstrumented()?;
    let names = found.parts.iter().map(|part| {
        Path::new(part)
            .file_name()
            .unwrap()
            .to_str()
            .unwrap()
            .to_owned()
    });
    Some((names.collect(), found.hides_code_under_test))
}

#[track_caller]
fn assert_parts(project: &Project, name: &str, parts: &[&str], hides: bool) {
    assert_eq!(
        examine(project, name),
        Some((parts.iter().map(|&part| part.to_owned()).collect(), hides)),
        "{name}"
    );
}

fn assert_left_over_code_is_named(real: &str) {
    let project = project();
    project.write("main.c", "int parse(const char *, long);\nint main(int count, char **words) { return parse(words[count - 1], 3); }");
    let commands = "gcc -fPIC -c parse.c checksum.c
        ar rc libwhole.a parse.o checksum.o
        $CC glue.c libwhole.a -o whole
        $CC main.c libwhole.a -o tool
        gcc -shared parse.o checksum.o -o libplain.so
        $CC glue.c -L. -lplain -Wl,-rpath,$PWD -o shared";
    shell(&project, real, commands).expect(0);
    assert_parts(&project, "whole", &["libwhole.a"], true);
    assert_parts(&project, "tool", &["libwhole.a"], true);
    assert_parts(&project, "shared", &["libplain.so"], true);

    let commands = "rm libwhole.a; $CC -c parse.c; ar rc libhalf.a parse.o checksum.o; $CC glue.c libhalf.a -o half";
    shell(&project, real, commands).expect(0);
    assert_parts(&project, "half", &["libhalf.a(checksum.o)"], true);

    project.write("Makefile", "libown.a: checksum.o\n\tar rc $@ $^\n");
    shell(
        &project,
        real,
        "ar rc libown.a checksum.o; mv parse.o parse.kept; rm libhalf.a; $CC parser.c libown.a -o busy",
    )
    .expect(0);
    assert_parts(&project, "busy", &["libown.a"], true);

    project.write(
        "Makefile",
        "loose: glue.o parse.o checksum.o\n\t$(CC) $^ -o $@\n",
    );
    shell(
        &project,
        real,
        "rm libown.a; mv parse.kept parse.o; $CC glue.c parse.o checksum.o -o loose",
    )
    .expect(0);
    assert_parts(&project, "loose", &["checksum.o"], true);

    shell(
        &project,
        real,
        "CGFUZZ_SANITIZE=none $CC -c checksum.c; $CC glue.c parse.o checksum.o -o mixed",
    )
    .expect(0);
    assert_parts(
        &project,
        "mixed",
        &["the objects in mixed that were compiled without the address sanitizer"],
        true,
    );
}

fn assert_honest_targets_pass(real: &str) {
    let project = project();
    project.write("sum.s", ".globl checksum\n.type checksum, @function\nchecksum: xor %eax, %eax\nret\n.section .note.GNU-stack,\"\",@progbits\n");
    project.write(
        "plain.c",
        harness("sink = atoi((const char *)data); atexit(abort);"),
    );
    project.write("streams.cc", "#include <sstream>\nextern \"C\" int LLVMFuzzerTestOneInput(const char *data, size_t size) {\nint number;\nstd::istringstream(std::string(data, size)) >> number;\nreturn 0;\n}");
    let commands = "gcc -c checksum.c; ar rc libvendor.a checksum.o; rm checksum.o
        $CC glue.c parse.c libvendor.a -o library
        $CC parser.c libvendor.a -o single
        $CC glue.c parse.c sum.s -o assembler
        $CC plain.c -o plain
        $CXX streams.cc -static-libstdc++ -o streams
        echo 'int main(void) { return 0; }' | gcc -x c - parse.c checksum.c -o blind";
    shell(&project, real, commands).expect(0);
    assert_parts(&project, "library", &["libvendor.a"], false);
    assert_parts(&project, "single", &["libvendor.a"], false);
    for name in ["assembler", "plain", "streams", "blind"] {
        assert_eq!(examine(&project, name), None, "{name}");
    }
}

#[test]
fn code_left_from_a_plain_build_is_named() {
    assert_left_over_code_is_named("gcc");
}

#[test]
fn a_dependency_is_not_the_code_under_test() {
    assert_honest_targets_pass("gcc");
}

#[test]
#[ignore = "needs clang-19"]
fn the_same_holds_with_clang() {
    assert_left_over_code_is_named("clang-19");
    assert_honest_targets_pass("clang-19");
}

#[test]
#[ignore = "needs clang-19 and zlib"]
fn a_libfuzzer_binary_is_judged_too() {
    let project = project();
    let inflate =
        "int uncompress(char *, long *, const uint8_t *, long); char out[64]; long room = 64;";
    project.write(
        "zlib.c",
        harness(&format!(
            "{inflate} if (size) uncompress(out, &room, data, size);"
        )),
    );
    let own = "if (!uncompress(out, &room, data, size) && out[0] == 'A' && out[1] == 'B' && out[2] == 'C' && out[3] == 'D') abort();";
    project.write("own.c", harness(&format!("{inflate} {own}")));
    let commands = "LINK='clang-19 -fsanitize=fuzzer,address,undefined'
        gcc -g -c parse.c checksum.c; $LINK glue.c parse.o checksum.o -o stale; rm *.o
        $LINK glue.c parse.c checksum.c -o fresh
        $LINK zlib.c -l:libz.so.1 -o zlib
        $LINK -O2 own.c -l:libz.so.1 -o own";
    shell(&project, "clang-19", commands).expect(0);
    assert_parts(&project, "stale", &["parse.c"], true);
    let (parts, hides) = examine(&project, "zlib").unwrap();
    assert!(hides && parts[0].starts_with("libz.so"), "{parts:?}");
    assert_eq!(examine(&project, "fresh"), None);
    assert_eq!(examine(&project, "own"), None);
}

#[test]
fn a_python_module_that_cannot_be_instrumented_is_named() {
    let project = project();
    project.write(
        "hidden.py",
        "def parse(data):\n    return data[:1] == b'x'\n",
    );
    project.write(
        "glue.py",
        "import hidden\ndef fuzz(data):\n    if data:\n        hidden.parse(data)\n",
    );
    project.write(
        "own.py",
        "import hidden\ndef fuzz(data):\n    if hidden.parse(data):\n        raise KeyError\n",
    );
    project.write("native.py", "import ctypes, os\nlibrary = ctypes.CDLL(os.path.dirname(__file__) + '/libplain.so')\ndef fuzz(data):\n    library.parse(data, len(data))\n");
    assert_eq!(examine(&project, "glue.py"), None);
    let commands = "python3 -m compileall -qb hidden.py; rm hidden.py; gcc -shared -fPIC parse.c checksum.c -o libplain.so";
    shell(&project, "gcc", commands).expect(0);
    assert_parts(&project, "glue.py", &["hidden.pyc"], true);
    assert_parts(&project, "own.py", &["hidden.pyc"], false);
    assert_parts(&project, "native.py", &["libplain.so"], true);
}

#[test]
fn python_modules_are_instrumented_however_they_are_loaded() {
    let project = Project::new();
    project.write(
        "deep.py",
        "def parse(data):\n    if data[:8] == b'ARCHIVE1':\n        raise KeyError\n",
    );
    shell(
        &project,
        "gcc",
        "python3 -m zipfile -c library.zip deep.py; mv deep.py by-path.py",
    )
    .expect(0);
    let start = "import importlib.util as u, os, sys\nhere = os.path.dirname(__file__)\n";
    let zipped = "sys.path.append(here + '/library.zip')\nimport deep\n";
    let by_path = "spec = u.spec_from_file_location('deep', here + '/by-path.py')\ndeep = u.module_from_spec(spec)\nspec.loader.exec_module(deep)\n";
    for (name, loading) in [("zipped", zipped), ("located", by_path)] {
        project.write(
            &format!("{name}.py"),
            format!("{start}{loading}def fuzz(data):\n    deep.parse(data)\n"),
        );
        let ran = project.cgfuzz(&format!(
            "run --target {name}.py --iterations 50000 --stop-on-first --json"
        ));
        assert_eq!(ran.expect(1).each("class"), ["KeyError"], "{name}");
    }
}
