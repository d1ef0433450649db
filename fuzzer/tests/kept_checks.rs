//! cgfuzz's compiler flags turn off no check, and let the optimizer drop no bug.

mod common;
mod compiling;

use common::{Project, harness};
use compiling::shell;

/// Each function has a bug, and nothing uses what any of them computes.
const IGNORED: &str = "#include <stdint.h>
#include <string.h>
static int returned(const uint8_t *data, size_t size) { return data[size]; }
static int below_a_helper(const uint8_t *data, size_t size) { return data[size] * 3; }
static void helper(const uint8_t *data, size_t size) { below_a_helper(data, size); }
static void unread_local(const uint8_t *data, size_t size) { char name[4]; memcpy(name, data, size); }
static void unread_static(size_t size) { static char last[4]; char *end = last + size; *end = 1; }
static void unused_new(size_t size) { new long[size]; }
static int unterminated(const uint8_t *data) { return strlen((const char *)data); }
static char *volatile dangling;
__attribute__((noinline)) static void leaves(const uint8_t *data) { char frame[8]; frame[0] = data[1]; dangling = frame; }
static int after_return(void) { return *dangling; }
static int overflows(const uint8_t *data) { return data[0] * 0x7000000; }
extern \"C\" int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
  if (size < 6) return 0;
  if (data[0] == 'a') returned(data, size);
  if (data[0] == 'b') helper(data, size);
  if (data[0] == 'c') unread_local(data, size);
  if (data[0] == 'd') unread_static(size);
  if (data[0] == 'e') unused_new(size);
  if (data[0] == 'f') unterminated(data);
  if (data[0] == 'g') overflows(data);
  if (data[0] == 'h') leaves(data), after_return();
  return 0;
}
";

fn assert_ignored_results_are_checked(real: &'static str) {
    let project = Project::with_compiler(real);
    project.write("h.cc", IGNORED);
    for letter in 'a'..='h' {
        project.write(&format!("seeds/{letter}"), format!("{letter}12345"));
    }
    shell(&project, real, "$CXX -O3 -c h.cc; $CXX h.o -o made").expect(0);
    for target in ["h.cc", "made"] {
        let line = format!(
            "run --target {target} --seeds seeds --iterations 0 --crashes {target}.crashes --json"
        );
        let mut functions = project.cgfuzz(&line).expect(1).each("function");
        functions.dedup();
        let planted = [
            "after_return",
            "below_a_helper",
            "overflows",
            "returned",
            "unread_local",
            "unread_static",
            "unterminated",
            "unused_new",
        ];
        assert_eq!(functions, planted, "{target}");
    }
}

#[test]
fn gcc_keeps_what_the_harness_ignores() {
    assert_ignored_results_are_checked("gcc");
}

#[test]
#[ignore = "needs clang-19"]
fn clang_keeps_what_the_harness_ignores() {
    assert_ignored_results_are_checked("clang-19");
}

#[test]
#[ignore = "needs clang-19"]
fn clang_checks_an_offset_from_null() {
    let project = Project::with_compiler("clang-19");
    project.build(
        "h",
        &harness("if (size == 1) nowhere = nowhere + size;"),
        "",
    );
    let ran = project
        .cgfuzz("run --target h --seed b --iterations 0 --json")
        .expect(1);
    assert_eq!(ran.each("class"), ["pointer-overflow"]);
}

#[test]
#[ignore = "needs clang-19"]
fn two_steps_write_what_one_would() {
    let project = Project::new();
    project.write(
        "src/a b.c",
        "#include \"a.h\"\nint table[3];\n#warning once\n",
    );
    project.write("src/a.h", "");
    project.write("broken.c", "int broken(void) { return missing; }");
    let commands = "mkdir out; $CC -MMD -c 'src/a b.c' -o out/a.o; cp out/a.o first.o; $CC -MMD -c 'src/a b.c' -o out/a.o";
    let compiled = shell(&project, "clang-19", commands).expect(0);
    assert_eq!(compiled.stderr.matches("warning: once").count(), 2);
    assert_eq!(project.text("out/a.d"), "out/a.o: src/a\\ b.c src/a.h\n");
    assert!(
        project.read("first.o") == project.read("out/a.o"),
        "a build is not repeatable"
    );
    shell(&project, "clang-19", "$CC -c broken.c")
        .expect(1)
        .says("undeclared identifier");
    project.assert_nothing_is_left();
}
