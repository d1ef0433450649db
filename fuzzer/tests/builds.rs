//! What the plain compiler builds, `cgfuzz cc` builds, and the result is a target.

mod common;
mod compiling;

use common::{Project, Ran, harness};
use compiling::shell;

const LIBRARY: &str = "int parse(const char *data, unsigned long size) {
  return size == 3 && data[0] == 'K' ? data[size] : 0;
}
";
const MAIN: &str = "#include <stdlib.h>
#include <unistd.h>
int parse(const char *, unsigned long);
int main(void) {
  char *data = malloc(3);
  int result = parse(data, read(0, data, 3));
  free(data);
  return result;
}
";
/// Debian has lld under its plain name only in that folder.
const OTHER_LINKERS: [&str; 3] = ["gold", "lld -B/usr/lib/llvm-19/bin", "mold"];

fn project() -> Project {
    let project = Project::new();
    project.write("parse.c", LIBRARY);
    project.write("main.c", MAIN);
    let call = "int parse(const uint8_t *, size_t); sink = parse(data, size);";
    project.write("fuzz.c", harness(call));
    project
}

#[track_caller]
fn build(project: &Project, real: &str, commands: &str) {
    assert_eq!(shell(project, real, commands).expect(0).stderr, "");
}

/// The library's overflow is found, with the default sanitizers and no warning.
#[track_caller]
fn assert_finds_the_bug(project: &Project, target: &str) {
    let options = "--seed a --seed abc --seed KEY --iterations 0 --timeout 20 --triage-time 20";
    let input = if target == "main" {
        "--input stdin"
    } else {
        ""
    };
    let ran = project
        .cgfuzz(&format!(
            "run --target {target} {input} {options} --reproduction-attempts 1 --crashes {target}.crashes --json"
        ))
        .expect(1)
        .says("sanitizers: address,undefined)");
    assert!(!ran.stderr.contains("warning"), "{}", ran.stderr);
    assert_eq!(ran.each("class"), ["heap-buffer-overflow"]);
    assert_eq!(ran.each("function"), ["parse"]);
}

fn partial_links_work(real: &str) {
    let project = project();
    build(&project, real, "$CC -c parse.c fuzz.c");
    for part in [
        "-r parse.o",
        "-Wl,-r parse.o",
        "-Xlinker --relocatable parse.c",
    ] {
        let commands = format!("$CC -nostdlib -no-pie {part} -o part.o; $CC fuzz.o part.o -o fuzz");
        build(&project, real, &commands);
    }
    assert_finds_the_bug(&project, "fuzz");
}

fn hidden_symbols_leave_the_runtime_visible(real: &str, linker: &str) {
    let project = project();
    project.write("plain.map", "{ global: main; local: *; };");
    project.write("named.map", "TOOL_1 { global: main; local: *; };");
    project.write("library.map", "LIB_1 { global: parse; local: *; };");
    project.write("options", "--exclude-libs ALL --version-script named.map");
    let commands = format!(
        "CC=\"$CC -fuse-ld={linker}\"; USE='-L. -Wl,--as-needed,--gc-sections,--fatal-warnings -lparse -Wl,-rpath,$ORIGIN'
         $CC -fPIC -shared parse.c -Wl,--version-script=library.map,--no-undefined -z defs -o libparse.so
         $CC main.c $USE -Wl,--version-script=plain.map -o main
         $CC fuzz.c $USE -Wl,@options -o fuzz"
    );
    shell(&project, real, &commands).expect(0);
    assert_finds_the_bug(&project, "main");
    assert_finds_the_bug(&project, "fuzz");
}

fn precompiled_headers_are_used(real: &str) {
    let project = Project::new();
    project.write("all.hpp", "#include <stddef.h>\nenum { ANSWER = 0 };\n");
    project.write("main.cc", "int main() { return ANSWER; }\n");
    let commands =
        "$CXX -x c++-header all.hpp -o all.hpp.gch; USE='-Winvalid-pch -Werror -include all.hpp'
                    $CXX $USE -c main.cc; $CXX $USE main.cc -o main; ./main";
    build(&project, real, commands);
}

fn static_and_bare_programs_link_and_run(real: &str) {
    let project = project();
    let start = "void _exit(int);\n__attribute__((force_align_arg_pointer)) void _start(void) { _exit(0); }";
    project.write("start.c", start);
    let commands = "$CC -c -fno-pie parse.c start.c; ar rcsT libparse.a parse.o; $CC -shared -fPIC parse.c -o libparse.so
         $CC -static main.c -L. -lparse -lm -o main
         $CC -no-pie -nodefaultlibs fuzz.c libparse.a -lc -o fuzz; ./fuzz start.c 2>/dev/null
         $CC -no-pie -nostartfiles start.o -o bare; ./bare";
    build(&project, real, commands);
    assert_finds_the_bug(&project, "main");
}

/// Each of these has the same status and output under the plain compiler.
fn probes_are_not_misled(real: &str) {
    let project = Project::new();
    for function in ["cfree", "xdr_int", "cos", "crypt"] {
        let source = format!("char {function}();\nint main(void) {{ return {function}(); }}");
        project.write(&format!("{function}.c"), source);
    }
    let huge = "#include <stdlib.h>\nint main(void) { void *volatile block = malloc(-1ul / 4); return !!block; }";
    project.write("huge.c", huge);
    for probe in [
        "$CC -Wl,--version 2>/dev/null | head -1",
        "$CC -v 2>&1 | tail -1",
        "$CC -w -c cfree.c -MD; grep -o 'cfree[.oc:]*' cfree.d",
        "$CC -w xdr_int.c 2>/dev/null",
        "$CC -w -c cfree.c; $CC cfree.o 2>/dev/null",
        "$CC -w crypt.c 2>/dev/null",
        "cp cos.c conftest.c; $CC -w -fno-builtin conftest.c -o conftest 2>/dev/null",
        "cp huge.c conftest.c; $CC conftest.c -o conftest; ./conftest",
        "mkdir -p cmTC_1.dir; $CC -c huge.c -o cmTC_1.dir/a.o; $CC cmTC_1.dir/a.o -o cmTC_1; ./cmTC_1",
        "mkdir -p meson-private; cp huge.c meson-private/testfile.c; $CC meson-private/testfile.c; ./a.out",
        "$CC -c huge.c -o conftest.o; $CC -shared -v conftest.o 2>&1 | grep -o 'asan\\|cgfuzz[^ ]*o ' || true",
    ] {
        let answer = |ran: Ran| (ran.status, ran.stdout, ran.stderr);
        let expected = answer(shell(&project, real, &format!("CC={real}; {probe}")));
        assert_eq!(answer(shell(&project, real, probe)), expected, "{probe}");
    }
}

#[test]
fn gcc_links_partially() {
    partial_links_work("gcc");
}

#[test]
fn gcc_takes_version_scripts() {
    hidden_symbols_leave_the_runtime_visible("gcc", "bfd");
}

#[test]
fn gcc_uses_precompiled_headers() {
    precompiled_headers_are_used("gcc");
}

#[test]
#[cfg(target_arch = "x86_64")]
fn gcc_links_static_and_bare_programs() {
    static_and_bare_programs_link_and_run("gcc");
}

#[test]
fn gcc_answers_probes() {
    probes_are_not_misled("gcc");
}

#[test]
#[ignore = "needs clang-19"]
fn clang_builds_the_same() {
    partial_links_work("clang-19");
    hidden_symbols_leave_the_runtime_visible("clang-19", "bfd");
    precompiled_headers_are_used("clang-19");
    static_and_bare_programs_link_and_run("clang-19");
    probes_are_not_misled("clang-19");
}

#[test]
#[ignore = "needs clang-19, gold, lld-19 and mold"]
fn other_linkers_work() {
    for linker in OTHER_LINKERS {
        hidden_symbols_leave_the_runtime_visible("gcc", linker);
        hidden_symbols_leave_the_runtime_visible("clang-19", linker);
    }
}

#[test]
fn a_probe_may_link_an_instrumented_library() {
    let project = project();
    let commands =
        "$CC -c parse.c; cp main.c conftest.c; $CC conftest.c parse.o -o conftest; ./conftest";
    build(&project, "gcc", commands);
}

#[test]
fn a_library_that_asan_intercepts_stays_linked() {
    let project = Project::new();
    project.write(
        "crypt.c",
        "char *crypt(const char *key, const char *salt) { return \"own\"; }",
    );
    let main = "char *crypt(const char *, const char *);\nint main(void) { return *crypt(\"a\", \"b\") != 'o'; }";
    project.write("main.c", main);
    let commands = "gcc -shared -fPIC crypt.c -o libcrypt.so
                    $CC main.c -L. -Wl,--as-needed -lcrypt '-Wl,-rpath,$ORIGIN'; ./a.out";
    build(&project, "gcc", commands);
}

#[test]
fn a_program_exports_none_of_its_own_symbols() {
    let project = Project::new();
    project.write(
        "plugin.c",
        "int value(void) { return 0; }\nint run(void) { return value(); }",
    );
    project.write(
        "main.c",
        "#include <dlfcn.h>
         int value(void) { return 1; }
         int absent(void);
         int unused(void) { return absent(); }
         int main(void) {
           int (*run)(void) = dlsym(dlopen(\"./plugin.so\", RTLD_NOW), \"run\");
           return run() + value() != 1;
         }",
    );
    let commands = "$CC -shared -fPIC plugin.c -o plugin.so; $CC -ffunction-sections -Wl,--gc-sections main.c; ./a.out";
    build(&project, "gcc", commands);
}

#[test]
fn gccs_lto_is_dropped_by_build_too() {
    let project = project();
    let command = "build fuzz.c parse.c -o fuzz -- -pipe -flto=auto -fno-fat-lto-objects";
    project.cgfuzz(command).expect(0);
    assert_finds_the_bug(&project, "fuzz");
}

#[test]
#[ignore = "needs clang-19, llvm-19 and lld-19"]
fn thin_lto_builds_and_links_foreign_bitcode() {
    let project = project();
    project.write("other.c", "int other(void) { return 1; }");
    let commands = "LTO='-flto=thin -fvisibility=hidden -fsanitize=cfi -fsanitize-cfi-cross-dso -fwhole-program-vtables'
         $CC $LTO -c parse.c fuzz.c; clang-19 -flto=thin -c other.c; llvm-ar-19 rcs all.a parse.o other.o
         $CC -flto=thin -fuse-ld=lld -Wl,--thinlto-jobs=1 fuzz.o -Wl,-u,other all.a -o by-lld
         $CC $LTO -Wl,-plugin-opt=jobs=1 fuzz.o -Wl,-u,other all.a -o fuzz";
    build(&project, "clang-19", commands);
    assert_finds_the_bug(&project, "fuzz");
}

#[test]
fn werror_fails_only_what_the_plain_compiler_fails() {
    let project = Project::new();
    let small = "void use(char *);\nvoid f(void) { char a[1], b[1], c[1], d[1]; use(a); use(b); use(c); use(d); }";
    project.write("small.c", small);
    project.write("wrong.c", "int f(int a) { if (a) return 1; }");
    build(
        &project,
        "gcc",
        "$CC -Werror -Wframe-larger-than=64 -c small.c; nm small.o | grep -q __asan_",
    );
    shell(&project, "gcc", "$CC -Werror -Wreturn-type -c wrong.c")
        .expect(1)
        .says("control reaches end");
    assert!(!project.path("wrong.o").exists());
}

#[test]
#[cfg(target_arch = "x86_64")]
fn a_source_gives_up_only_what_it_cannot_be_compiled_with() {
    let project = Project::new();
    let constant = "template <class T> T made();\nconstexpr bool known = &made<int> != nullptr;\n\
                    int at(int *p) { return p[known]; }";
    project.write("constant.cc", constant);
    project.write(
        "frame.c",
        "int f(int *p) { __asm__ volatile(\"\" ::: \"rbp\"); return *p; }",
    );
    for (command, lost) in [
        ("$CXX -O2 -c constant.cc", "UBSan"),
        ("$CC -O2 -c frame.c", "frame pointers"),
    ] {
        shell(
            &project,
            "gcc",
            &format!("{command} -o a.o; nm a.o | grep -q __asan_report"),
        )
        .expect(0)
        .says(&format!("compiled without {lost},"));
    }
}

#[test]
fn a_failed_build_shows_the_compilers_own_error() {
    let project = project();
    let run = "run --target fuzz.c --iterations 0";
    let failed = project
        .cgfuzz(run)
        .expect(2)
        .says("undefined reference to `parse'");
    assert!(
        !failed.stderr.contains("define neither"),
        "{}",
        failed.stderr
    );

    project.write(
        "fuzz.c",
        "#warning one of many\n".repeat(500) + "int broken = absent;",
    );
    project.cgfuzz(run).expect(2).says("undeclared");
    project.write("fuzz.c", "int no_entry;");
    project
        .cgfuzz(run)
        .expect(2)
        .says("define neither `main` nor");
}

#[test]
fn a_plain_member_of_a_thin_archive_is_named() {
    let project = project();
    let commands = "gcc -c parse.c; mkdir sub; mv parse.o sub; ar rcsT thin.a sub/parse.o; $CC fuzz.c thin.a -o fuzz";
    build(&project, "gcc", commands);
    project
        .cgfuzz("run --target fuzz --seed a --iterations 0")
        .expect(2)
        .says("no instrumentation: thin.a;");
}

#[test]
#[ignore = "needs clang-19"]
fn msan_names_a_system_library_that_it_cannot_see_into() {
    let project = Project::with_compiler("clang-19");
    let body = "int crypt_checksalt(const char *);
        if (size > 3 && data[0] == 'a' && data[1] == 'b' && data[2] == 'c') sink = crypt_checksalt(\"ab\");";
    project.write("fuzz.c", harness(body));
    project
        .cgfuzz("run --target fuzz.c --sanitize memory --cflags=-lcrypt --seed a --seed abcd --iterations 0")
        .expect(0)
        .says("libcrypt.so")
        .says("Nor can MSan");
}

#[test]
#[ignore = "needs clang-19"]
fn msan_asks_for_an_instrumented_cxx_library() {
    let project = Project::with_compiler("clang-19");
    let entry = "extern \"C\" int LLVMFuzzerTestOneInput(const char *data, unsigned long size)";
    let source = |body: &str| format!("{body}\n{entry} {{ return size && count(*data) > 1; }}");
    let run = |flags: &str| {
        project.cgfuzz(&format!(
            "run --target fuzz.cc --sanitize memory --seed a --seed= --iterations 0 {flags}"
        ))
    };
    let with_set =
        "#include <set>\nint count(char c) { return std::set<char>{c, 'b', 'c'}.count('b'); }";
    project.write("fuzz.cc", source(with_set));
    for flags in ["", "--cflags=-static-libstdc++"] {
        run(flags)
            .expect(2)
            .says("needs an instrumented C++ library");
    }
    assert_eq!(project.list("crashes"), [""; 0]);

    let inline_only =
        "#include <vector>\nint count(char c) { return std::vector<char>(c & 7, 1).size() == 9; }";
    project.write("fuzz.cc", source(inline_only));
    run("").expect(0).says("sanitizers: memory)");

    // This stands in for a libc++ that was built with MSan.
    project.write(
        "library.cc",
        "namespace std { void fill(int *to) { *to = 1; } }",
    );
    let calls =
        "namespace std { void fill(int *); }\nint count(char) { int n; std::fill(&n); return n; }";
    project.write("fuzz.cc", source(calls));
    shell(
        &project,
        "",
        "clang++-19 -fsanitize=memory -shared -fPIC library.cc -o libc++.so.1",
    )
    .expect(0);
    run(&format!(
        "--cflags={}",
        project.path("libc++.so.1").display()
    ))
    .expect(0);
}
