//! `cgfuzz init`, builds from `cgfuzz.toml`, and the commands that find their targets there.

mod common;

use std::fs::File;
use std::time::SystemTime;

use common::{Project, Ran, harness};

const REPLAY: &str = "ci --replay-only --workers 1 --json";
const ABORTS: &str = "if (size && data[0] == 'A') abort();";
const FIXED: &str = "if (size && data[0] == 'A') sink = 1;";

fn edit(project: &Project, file: &str, old: &str, new: &str) {
    let text = project.text(file);
    assert!(text.contains(old), "{file} has no {old}");
    project.write(file, text.replace(old, new));
}

/// Every file under `folder`, without those of `cgfuzz ci`.
fn files_in(project: &Project, folder: &str) -> Vec<String> {
    let mut names = project.list(folder);
    names.retain(|name| !name.starts_with("cgfuzz"));
    let below = |name: &String| {
        let path = format!("{folder}/{name}");
        [files_in(project, &path), vec![path]].concat()
    };
    names.iter().flat_map(below).collect()
}

/// A configured program with a known finding, and that finding's id.
fn with_built_program() -> (Project, String) {
    let project = Project::new();
    project.write("h.c", harness(ABORTS));
    project.write(
        "cgfuzz.toml",
        "[targets.first]\nbuild = 'cgfuzz build h.c -o h --sanitize none'\ntarget = 'h'\nseed = ['A', 'b']\n",
    );
    let finding = project.cgfuzz(REPLAY).expect(1).only_finding();
    (project, finding["id"].as_str().unwrap().to_owned())
}

#[test]
fn no_command_judges_a_stale_binary() {
    let (project, id) = with_built_program();
    project.write("h.c", harness(FIXED));
    project.cgfuzz(&format!("replay {id}")).expect(0);
    project.write("h.c", harness(ABORTS));
    project
        .cgfuzz("run --target h --seed A --iterations 0 --crashes other")
        .expect(1);
    project.write("h.c", "not C");
    project
        .cgfuzz("triage")
        .expect(2)
        .says("the build `cgfuzz build");
    project.write("h.c", harness(FIXED));
    assert_eq!(
        project.cgfuzz("triage --json").expect(0).each("status"),
        ["fixed"]
    );
}

#[test]
fn commands_find_the_targets_and_the_findings_from_any_folder() {
    let (project, id) = with_built_program();
    project.write("sub/input", "A");
    let in_sub = |line: &str| Ran::of(project.command(line).current_dir(project.path("sub")));
    in_sub("replay input --target first").expect(1);
    in_sub(&format!("explain {id}")).expect(0);
    in_sub("report --markdown list.md").expect(0);
    assert!(project.text("sub/list.md").contains(&id));
    let finding = in_sub("run --target first --iterations 0 --json")
        .expect(1)
        .only_finding();
    assert_eq!(finding["targets"][0], "first");
    in_sub(&format!("suppress {id} --reason known")).expect(0);
    assert_eq!(
        project.cgfuzz("report --json").each("status"),
        ["suppressed"]
    );
    assert_eq!(project.list("sub"), ["input", "list.md"]);
    assert!(!project.path("crashes").exists());
    project
        .cgfuzz("run --target frist")
        .expect(2)
        .says("the names there are first");
}

#[test]
fn a_harness_in_another_language_than_its_library_needs_no_build_system() {
    let project = Project::new();
    project.write("src/count.h", "int count(int);\n");
    project.write("src/count.c", "int count(int class) { return class; }\n");
    project.write("fuzz/h.cc", "#include <count.h>\nextern \"C\" int LLVMFuzzerTestOneInput(const char *, long) { return 0; }\n");
    project.cgfuzz("init").expect(0);
    assert!(
        project
            .text("cgfuzz.toml")
            .contains("cflags = \"-Isrc -xc src/count.c -xnone\"")
    );
}

#[test]
fn an_option_that_is_given_wins_over_the_named_targets_key() {
    let project = Project::new();
    project.write("h.c", harness("if (size && data[0] == MARK) abort();"));
    project.write(
        "cgfuzz.toml",
        "[targets.first]\ntarget = 'h.c'\ncflags = '-DMARK=65'\nsanitize = 'none'\nseed = 'A'\nallow-inert = true\n",
    );
    project
        .cgfuzz("run --target first --iterations 0 --seed b")
        .expect(0);
    project
        .cgfuzz("run --target first --iterations 0")
        .expect(1);
}

/// Like `make`, the build command leaves an object that is there.
fn with_library(keys: &str, library: &str) -> Project {
    let project = Project::new();
    project.write("lib.c", library);
    project.write(
        "h.c",
        harness("void parse(const uint8_t *, size_t); if (size > 1) sink = 1; parse(data, size);"),
    );
    project.write(
        "cgfuzz.toml",
        format!(
            "[targets.h]\nbuild = 'test -f lib.o || cgfuzz cc -c lib.c; ar rcs lib.a lib.o'\n\
             target = 'h.c'\ncflags = 'lib.a'\nseed = ['U', 'other']\n{keys}\n"
        ),
    );
    project
}

#[test]
fn each_list_of_sanitizers_gets_its_own_run_of_the_build_command() {
    let library = "volatile int sink;\nvoid parse(const unsigned char *data, unsigned long size) {\n\
                   if (size == 1 && *data == 'U') { sink = data[size]; sink = 0x7fffffff; sink += *data; } }\n";
    let project = with_library("check = ['address', 'undefined']", library);
    let ran = project.cgfuzz(REPLAY).expect(1);
    assert_eq!(
        ran.each("class"),
        ["heap-buffer-overflow", "signed-integer-overflow"]
    );
    assert_eq!(
        project.cgfuzz("triage --json").expect(1).each("status"),
        ["known", "known"]
    );
}

#[test]
fn sanitize_reaches_a_program_that_only_its_command_builds() {
    let project = Project::new();
    project.write(
        "h.c",
        harness("if (size == 1) { sink = 0x7fffffff; sink += data[0]; }"),
    );
    let table = "[targets.h]\nbuild = 'cgfuzz cc h.c -o h'\ntarget = 'h'\nsanitize = 'undefined'\nseed = ['U', 'other']\n";
    project.write("cgfuzz.toml", table);
    project
        .cgfuzz(REPLAY)
        .expect(1)
        .says("sanitizers: undefined)");
    edit(
        &project,
        "cgfuzz.toml",
        "cgfuzz cc h.c",
        "cgfuzz build --sanitize none h.c",
    );
    project
        .cgfuzz(REPLAY)
        .expect(2)
        .says("lacks the sanitizer undefined");
}

#[test]
#[ignore = "needs clang-19"]
fn the_memory_sanitizer_reaches_a_library() {
    let library = "#include <stdlib.h>\nvolatile int sink;\nvoid parse(const unsigned char *data, size_t size) {\n\
                   int *volatile flags = malloc(sizeof *flags); if (size != 1) *flags = 0;\n\
                   if (*flags & 4) sink++; free(flags); }\n";
    for keys in ["sanitize = 'memory'", "check = ['memory']"] {
        let project = with_library(keys, library);
        let finding = Ran::of(project.command(REPLAY).env("CC", "clang-19"))
            .expect(1)
            .only_finding();
        assert_eq!(finding["class"], "use-of-uninitialized-value");
        assert_eq!(finding["function"], "parse");
    }
}

#[test]
fn check_looks_for_what_the_file_names() {
    let project = Project::new();
    project.write("h.c", harness(""));
    project.write(
        "cgfuzz.toml",
        "[targets.a]\ntarget = 'gone.c'\nseeds = 'samples'\n[targets.b]\ntarget = 'h.c'\nproject = '.'\ndict = 'b.dict'\n\
         [targets.c]\nbuild = 'make tool'\ntarget = 'tool'\n",
    );
    let ran = project.cgfuzz("ci --check").expect(2);
    ran.says("a: `target` names gone.c")
        .says("a: `seeds` names samples")
        .says("b: `dict` names b.dict")
        .says("b: the project . has no CMakeLists.txt");
    project.cgfuzz("ci --check --only c").expect(0);
}

/// Its bug is in a hidden function behind a macro of the build's, a generated header and `-lm`. Its test does not
/// compile. `build_files` are pairs of a name and a text.
fn with_project(build_files: &[(&str, &str)]) -> Project {
    let project = Project::new();
    let files = [
        (
            "include/tally/tally.h",
            "#include <stddef.h>\n#include \"limits_of_tally.h\"\nint tally(const unsigned char *, size_t);\n",
        ),
        ("src/limits_of_tally.h.in", "#define MARK 'B'\n"),
        (
            "src/private.h",
            "#ifndef WIDE\n#error the build defines WIDE\n#endif\nint weigh(int);\n#define LAST 3\n",
        ),
        (
            "src/weigh.c",
            "#include <math.h>\n#include \"private.h\"\nint weigh(int n) { return (int)cbrt(n); }\n",
        ),
        (
            "src/tally.c",
            "#include <tally/tally.h>\n#include \"private.h\"\nint tally(const unsigned char *data, size_t size) {\n\
             if (size == 3 && *data == MARK)\nreturn data[LAST];\nreturn size ? weigh(*data) : 0; }\n",
        ),
        ("tests/mock.c", "int weigh(int n) { return n; }\n"),
        ("tests/broken.c", "#include <not/there.h>\n"),
        ("fuzz/helper.c", "int smaller(int n) { return n / 2; }\n"),
        ("fuzz/parse_seeds/bug", "BUG"),
        ("fuzz/parse_seeds/other", "fine"),
    ];
    for (name, text) in files.iter().chain(build_files) {
        project.write(&format!("my tally/{name}"), text);
    }
    let body = harness("int smaller(int); sink = smaller(tally(data, size)) + weigh(1);");
    project.write(
        "my tally/fuzz/parse.c",
        format!("#include <tally/tally.h>\n#include \"private.h\"\n{body}"),
    );
    project
}

/// From `init` to a finding, through a run that builds nothing, to a fix in a header with an old time stamp.
fn finds_the_bug_and_its_fix(project: &Project, system: &str) {
    let before = files_in(project, "my tally");
    let cgfuzz = |line: &str| Ran::of(project.command(line).current_dir(project.path("my tally")));
    assert_eq!(
        cgfuzz("init --json").expect(0).json()["targets"][0]["build_system"],
        system
    );
    assert!(
        project
            .text("my tally/cgfuzz.toml")
            .contains("target = \"fuzz/parse.c\"\nproject = \".\"\n")
    );
    cgfuzz("ci --check").expect(0);
    let finding = cgfuzz(REPLAY)
        .expect(1)
        .says("building its project")
        .only_finding();
    assert_eq!(finding["class"], "heap-buffer-overflow");
    assert_eq!(
        (&finding["file"], &finding["line"]),
        (&"src/tally.c".into(), &5.into())
    );
    assert_eq!(files_in(project, "my tally"), before);

    let again = cgfuzz("triage").expect(1);
    assert!(!again.stderr.contains("building"), "{}", again.stderr);
    edit(project, "my tally/src/weigh.c", "cbrt(n)", "cbrt(n");
    cgfuzz("triage").expect(2).says("src/weigh.c:3");
    edit(project, "my tally/src/weigh.c", "cbrt(n", "cbrt(n)");
    edit(project, "my tally/src/private.h", "LAST 3", "LAST 2");
    let header = File::open(project.path("my tally/src/private.h")).unwrap();
    header.set_modified(SystemTime::UNIX_EPOCH).unwrap();
    assert_eq!(cgfuzz("triage --json").expect(0).each("status"), ["fixed"]);
}

#[test]
#[ignore = "needs CMake and make"]
fn a_cmake_project_that_was_configured_in_place_needs_only_a_harness() {
    let lists = "cmake_minimum_required(VERSION 3.10)\nproject(tally C)\noption(TALLY_BUILD_TESTS \"\" ON)\n\
                 set(CMAKE_C_VISIBILITY_PRESET hidden)\nconfigure_file(src/limits_of_tally.h.in src/limits_of_tally.h)\n\
                 add_library(weigh STATIC src/weigh.c)\nset_target_properties(weigh PROPERTIES POSITION_INDEPENDENT_CODE ON)\n\
                 target_compile_definitions(weigh PUBLIC WIDE)\nadd_library(tally SHARED src/tally.c)\n\
                 target_include_directories(tally PUBLIC include ${CMAKE_BINARY_DIR}/src)\ntarget_link_libraries(tally weigh m)\n\
                 add_executable(broken tests/broken.c)\nif(TALLY_BUILD_TESTS)\nmessage(FATAL_ERROR \"no network\")\nendif()\n";
    let project = with_project(&[
        ("CMakeLists.txt", lists),
        ("CMakeCache.txt", "CMAKE_C_COMPILER:FILEPATH=/no/cc\n"),
        (
            "src/limits_of_tally.h",
            "#error left from the user's own build\n",
        ),
    ]);
    finds_the_bug_and_its_fix(&project, "cmake");
}

#[test]
#[ignore = "needs CMake, Ninja and make"]
fn a_cmake_project_that_ninja_refuses_is_built_with_make() {
    let lists = "cmake_minimum_required(VERSION 3.10)\nproject(tally C)\n\
                 configure_file(src/limits_of_tally.h.in src/limits_of_tally.h)\n\
                 add_library(tally src/tally.c src/weigh.c)\ntarget_compile_definitions(tally PUBLIC WIDE)\n\
                 target_include_directories(tally PUBLIC include ${CMAKE_BINARY_DIR}/src)\n\
                 target_link_libraries(tally m)\nadd_custom_target(link COMMAND touch link BYPRODUCTS link)\n";
    let project = with_project(&[("CMakeLists.txt", lists)]);
    let cgfuzz = |line: &str| Ran::of(project.command(line).current_dir(project.path("my tally")));
    cgfuzz("init").expect(0);
    assert_eq!(
        cgfuzz(REPLAY).expect(1).only_finding()["class"],
        "heap-buffer-overflow"
    );
}

#[test]
#[ignore = "needs Meson"]
fn a_meson_project_needs_only_a_harness() {
    let build = "project('tally', 'c')\nadd_project_arguments('-DWIDE', language: 'c')\n\
                 configure_file(input: 'src/limits_of_tally.h.in', output: 'limits_of_tally.h', copy: true)\n\
                 library('tally', 'src/tally.c', 'src/weigh.c', include_directories: 'include', gnu_symbol_visibility: 'hidden',\n\
                 dependencies: meson.get_compiler('c').find_library('m'))\nexecutable('broken', 'tests/broken.c')\n\
                 if get_option('tests')\ndependency('not-there')\nendif\n";
    let options = "option('tests', type: 'boolean', value: true)\n";
    finds_the_bug_and_its_fix(
        &with_project(&[("meson.build", build), ("meson_options.txt", options)]),
        "meson",
    );
}

#[test]
#[ignore = "needs Autoconf, Automake and make"]
fn an_autotools_project_without_its_configure_needs_only_a_harness() {
    let configure = "AC_INIT([tally], [1])\nAM_INIT_AUTOMAKE([foreign subdir-objects])\nAC_PROG_CC\nAC_PROG_RANLIB\n\
                     AC_DEFINE([WIDE])\nAC_CONFIG_FILES([Makefile src/limits_of_tally.h])\nAC_OUTPUT\n";
    let makefile = "AM_CPPFLAGS = -Iinclude -Isrc\nlib_LIBRARIES = libtally.a\nlibtally_a_SOURCES = src/tally.c src/weigh.c\n";
    finds_the_bug_and_its_fix(
        &with_project(&[("configure.ac", configure), ("Makefile.am", makefile)]),
        "autotools",
    );
}

#[test]
#[ignore = "needs make"]
fn a_make_project_with_its_own_objects_and_no_list_of_headers_needs_only_a_harness() {
    let makefile = "CFLAGS = -DWIDE -Iinclude -Igen -fPIC\nall: broken tests/mock.o libtally.so\nbroken: tests/broken.c\n\tgcc $< -o $@\n\
                    libtally.so: gen/limits_of_tally.h src/tally.o\n\tgcc $(CFLAGS) -shared src/tally.o src/weigh.c -lm -o $@\n\
                    src/tally.o: | gen/limits_of_tally.h\ngen/limits_of_tally.h:\n\tmkdir gen && cp src/limits_of_tally.h.in $@\n";
    let project = with_project(&[
        ("Makefile", makefile),
        ("src/tally.o", "left from the user's own build"),
    ]);
    finds_the_bug_and_its_fix(&project, "make");
}

#[test]
#[ignore = "needs CMake, make, g++ and zlib1g-dev"]
fn a_library_of_only_headers_gets_its_interface_and_each_sanitizer_its_build() {
    let project = Project::new();
    project.write(
        "CMakeLists.txt",
        "cmake_minimum_required(VERSION 3.10)\nproject(sum CXX)\nadd_library(sum INTERFACE)\n\
         target_include_directories(sum INTERFACE api)\ntarget_compile_definitions(sum INTERFACE STEP=1)\n\
         target_compile_features(sum INTERFACE cxx_std_20)\nadd_library(check STATIC check.cc)\n",
    );
    project.write(
        "api/sum.hpp",
        "int check(const unsigned char *, int);\nconsteval int step() { return STEP; }\n",
    );
    project.write(
        "check.cc",
        "#include <zlib.h>\nint check(const unsigned char *data, int size) { return size == 1 ? data[1] : crc32(0, data, size); }\n",
    );
    project.write(
        "fuzz/sum.cc",
        "#include <sum.hpp>\nextern \"C\" int LLVMFuzzerTestOneInput(const unsigned char *data, unsigned long size) {\n\
         if (size > 0) check(data, size * step()); return 0; }\n",
    );
    project.cgfuzz("init").expect(0);
    edit(
        &project,
        "cgfuzz.toml",
        "project = \".\"",
        "project = \".\"\ncheck = \"address\"\nseed = [\"a\", \"bc\"]",
    );
    let finding = project.cgfuzz(REPLAY).expect(1).only_finding();
    assert_eq!(
        (&finding["file"], &finding["targets"][0]),
        (&"check.cc".into(), &"sum+address".into())
    );
}

#[test]
#[ignore = "needs CMake and make"]
fn code_that_is_only_in_a_program_is_linked_and_kept_up_to_date() {
    let project = Project::new();
    project.write(
        "CMakeLists.txt",
        "cmake_minimum_required(VERSION 3.10)\nproject(tool C)\nadd_executable(tool app/main.c app/options.c)\n",
    );
    project.write("app/main.c", "int main(void) { return 0; }\n");
    project.write("app/last.h", "#define LAST 3\n");
    project.write(
        "app/options.c",
        "#include \"last.h\"\nint option(const unsigned char *data, int size) { return size == 3 ? data[LAST] : 0; }\n",
    );
    project.write(
        "fuzz/options.c",
        harness("int option(const uint8_t *, int); sink = option(data, size);"),
    );
    project
        .cgfuzz("run --target fuzz/options.c --project . --seed BUG --seed fine --iterations 0")
        .expect(1);
    edit(&project, "app/last.h", "3", "2");
    assert_eq!(
        project.cgfuzz("triage --json").expect(0).each("status"),
        ["fixed"]
    );
}

const REAL: &str =
    "int parse(const unsigned char *data, int size) { return size == 3 ? data[3] : 0; }\n";
const NULL: &str =
    "int parse(const unsigned char *data, int size) { return size == 3 ? data[2] : 0; }\n";
const CMAKE: &str = "cmake_minimum_required(VERSION 3.10)\nproject(p C)\n";

/// A harness that calls `parse`, of which `src/real.c` has a bug and `src/null.c` has none.
fn with_parser(build_file: &str, text: &str) -> Project {
    let project = Project::new();
    project.write(build_file, text);
    project.write("src/real.c", REAL);
    project.write("src/null.c", NULL);
    project.write(
        "fuzz/f.c",
        harness("int parse(const uint8_t *, int); sink = parse(data, size);"),
    );
    project.write("fuzz/seeds/bug", "BUG");
    project.write("fuzz/seeds/other", "fine");
    project.write(
        "cgfuzz.toml",
        "[targets.f]\ntarget = 'fuzz/f.c'\nproject = '.'\nseeds = 'fuzz/seeds'\n",
    );
    project
}

#[test]
#[ignore = "needs CMake and make"]
fn of_two_definitions_the_projects_own_link_decides_and_a_tie_is_an_error() {
    let lists = "add_library(a src/null.c)\nadd_library(b src/real.c)\n\
                 if(FUZZ)\nadd_executable(f fuzz/f.c)\ntarget_link_libraries(f b a -fsanitize=fuzzer)\nendif()\n";
    let project = with_parser("CMakeLists.txt", &format!("{CMAKE}{lists}"));
    project
        .cgfuzz(REPLAY)
        .expect(2)
        .says("src/null.c and ")
        .says("src/real.c define `parse`");
    for choice in ["--cflags src/real.c", "--project-flags=-DFUZZ=ON"] {
        let line = format!(
            "run --target fuzz/f.c --project . --seed BUG --seed fine --iterations 0 --json {choice}"
        );
        assert_eq!(
            project.cgfuzz(&line).expect(1).only_finding()["file"],
            "src/real.c"
        );
    }
}

#[test]
#[ignore = "needs CMake and make"]
fn an_undeclared_input_of_a_generator_starts_the_build_afresh_and_nothing_else_does() {
    let lists = "add_custom_command(OUTPUT p.c COMMAND cp ${CMAKE_SOURCE_DIR}/src/p.c.in p.c COMMAND echo run >> ${LOG})\n\
                 add_library(p p.c src/other.c)\n";
    let outside = Project::new();
    let lists = lists.replace("${LOG}", &outside.path("log").display().to_string());
    let project = with_parser("CMakeLists.txt", &format!("{CMAKE}{lists}"));
    project.write("src/p.c.in", NULL);
    for text in ["/* one */\n", "/* two */\n"] {
        project.write(
            "src/other.c",
            format!("#include \"other.h\"\nint other;\n{text}"),
        );
        for file in ["README", "fuzz/seeds/other", "src/other.h"] {
            project.write(file, text);
        }
        project.cgfuzz(REPLAY).expect(0);
        assert_eq!(outside.text("log"), "run\n");
    }
    project.write("src/p.c.in", REAL);
    project.cgfuzz(REPLAY).expect(1);
}

#[test]
#[ignore = "needs Meson"]
fn a_unity_build_names_the_checkouts_files() {
    let build = "project('p', 'c', default_options: ['unity=on'])\nstatic_library('a', 'src/real.c')\nshared_library('b', 'src/real.c')\n";
    let project = with_parser("meson.build", build);
    assert_eq!(
        project.cgfuzz(REPLAY).expect(1).only_finding()["file"],
        "src/real.c"
    );
}

#[test]
#[ignore = "needs make"]
fn a_compiler_that_the_build_names_is_an_error_or_a_warning_in_each_report() {
    let makefile = "libp.a: src/null.c\n\t/usr/bin/gcc -g -c src/null.c\n\tar rcs $@ null.o\n";
    let project = with_parser("Makefile", makefile);
    project
        .cgfuzz(REPLAY)
        .expect(2)
        .says("no instrumentation: src/null.c; the project's build names its own compiler");
    edit(
        &project,
        "cgfuzz.toml",
        "project =",
        "allow-inert = true\nproject =",
    );
    project.cgfuzz(REPLAY).expect(0);
    let reports = project.list("cgfuzz-reports");
    let has_warning = |name: &&String| {
        let path = format!("cgfuzz-reports/{name}");
        project.path(&path).is_file() && project.text(&path).contains("the search cannot see into")
    };
    assert!(
        reports.iter().filter(has_warning).count() >= 4,
        "{reports:?}"
    );
}

#[test]
fn a_harness_that_is_alone_gets_the_seeds_and_the_only_dictionary_of_its_folder() {
    let project = Project::new();
    project.write("fuzzing/read.c", harness(""));
    project.write("fuzzing/inputs/one", "1");
    project.write("fuzzing/json.dict", "\"null\"\n");
    let written = || {
        project.cgfuzz("init").expect(0);
        let text = project.text("cgfuzz.toml");
        std::fs::remove_file(project.path("cgfuzz.toml")).unwrap();
        ["fuzzing/inputs", ".dict"].map(|name| text.contains(name))
    };
    assert_eq!(written(), [true, true]);
    project.write("fuzzing/xml.dict", "\"<\"\n");
    assert_eq!(written(), [true, false]);
    project.write("fuzzing/write.c", harness(""));
    assert_eq!(written(), [false, false]);
}

#[test]
fn a_python_package_in_src_is_imported_from_there() {
    let project = Project::new();
    project.write(
        "pyproject.toml",
        "[project]\nname = 'tally'\nversion = '1'\n",
    );
    project.write(
        "src/tally/__init__.py",
        "def parse(data):\n    if data == b'BUG':\n        return {}[1]\n",
    );
    project.write(
        "fuzz/fuzz_tally.py",
        "import tally\ndef TestOneInput(data):\n    tally.parse(data)\n",
    );
    project.write("fuzz/seeds/bug", "BUG");
    project.write("fuzz/seeds/other", "fine");
    project.cgfuzz("init").expect(0);
    assert_eq!(
        project.cgfuzz(REPLAY).expect(1).only_finding()["file"],
        "src/tally/__init__.py"
    );
}

#[test]
#[ignore = "needs pip, the package setuptools and Python's headers"]
fn a_python_extension_is_built_with_sanitizers_outside_the_checkout() {
    let project = Project::new();
    project.write(
        "setup.py",
        "from setuptools import Extension, setup\n\
         setup(name='tally', version='1', packages=['tally'], ext_modules=[Extension('tally.fast', ['fast.c'])])\n",
    );
    project.write(
        "fast.c",
        "#include <Python.h>\nstatic PyObject *last(PyObject *self, PyObject *data) {\n\
         return PyLong_FromLong(PyBytes_Size(data) == 3 ? PyBytes_AsString(data)[9] : 0); }\n\
         static PyMethodDef methods[] = {{\"last\", last, METH_O}, {0}};\n\
         static PyModuleDef module = {PyModuleDef_HEAD_INIT, \"fast\", 0, -1, methods};\n\
         PyMODINIT_FUNC PyInit_fast(void) { return PyModule_Create(&module); }\n",
    );
    project.write("tally/__init__.py", "from .fast import last\ndef parse(data):\n    return {}[1] if data == b'K' else last(data)\n");
    project.write(
        "fuzz_tally.py",
        "import tally\ndef TestOneInput(data):\n    tally.parse(data)\n",
    );
    for seed in ["BUG", "K", "fine"] {
        project.write(&format!("seeds/{seed}"), seed);
    }
    let before = files_in(&project, ".");
    project.cgfuzz("init").expect(0);
    assert_eq!(
        project.cgfuzz(REPLAY).expect(1).each("file"),
        ["fast.c", "tally/__init__.py"]
    );
    assert_eq!(files_in(&project, "."), before);
}

/// A workspace in which the harness's program has another name than its file.
fn with_crate(dependency: &str, library: &str, harness: &str) -> Project {
    let project = Project::new();
    project.write("Cargo.toml", "[workspace]\nresolver = '2'\nmembers = ['crates/tally', 'crates/tally/fuzz']\n[profile.release]\nstrip = true\n");
    let package =
        |name: &str| format!("[package]\nname = '{name}'\nversion = '0.1.0'\nedition = '2021'\n");
    project.write("crates/tally/Cargo.toml", package("tally"));
    project.write("crates/tally/src/lib.rs", library);
    project.write(
        "crates/tally/fuzz/Cargo.toml",
        package("tally-fuzz")
            + "[[bin]]\nname = 'fuzz_parse'\npath = 'fuzz_targets/parse.rs'\n[dependencies]\ntally = { path = '..' }\n"
            + dependency,
    );
    project.write(
        "crates/tally/fuzz/fuzz_targets/parse.rs",
        format!("#![no_main]\n{harness}\n"),
    );
    project
}

#[test]
fn rust_is_built_from_source_and_its_short_comparisons_are_solved() {
    // What `fuzz_target!` expands to, so that the test needs no crate.
    let harness = "macro_rules! fuzz_target { ($run:expr) => {\n\
                   #[no_mangle] extern \"C\" fn LLVMFuzzerTestOneInput(data: *const u8, size: usize) -> i32 {\n\
                   $run(unsafe { std::slice::from_raw_parts(data, size) }); 0 } } }\nfuzz_target!(tally::parse);";
    let library = "pub fn parse(data: &[u8]) {\n    assert!(!data.starts_with(b\"TALLY\"));\n}\n";
    let project = with_crate("", library, harness);
    assert_eq!(
        project.cgfuzz("init --json").expect(0).json()["targets"][0]["name"],
        "fuzz_parse"
    );
    let search = "run --target fuzz_parse --sanitize none --seed abcdefg --iterations 200000 --stop-on-first --json";
    let finding = project.cgfuzz(search).expect(1).only_finding();
    assert_eq!(
        (&finding["class"], &finding["file"]),
        (&"panic".into(), &"crates/tally/src/lib.rs".into())
    );
    assert_eq!(
        project.list(""),
        [
            "Cargo.toml",
            "cgfuzz-state",
            "cgfuzz.toml",
            "crates",
            "target"
        ]
    );
    edit(
        &project,
        "crates/tally/src/lib.rs",
        "assert!(!",
        "std::hint::black_box(",
    );
    assert_eq!(
        project.cgfuzz("triage --json").expect(0).each("status"),
        ["fixed"]
    );
}

#[test]
#[ignore = "needs the crate libfuzzer-sys"]
fn an_arbitrary_input_is_shown_in_its_debug_form() {
    let library = "pub fn area(name: &str, w: u16, h: u16) -> u16 {\n    if name == \"big\" { w * h } else { 0 }\n}\n";
    let harness =
        "libfuzzer_sys::fuzz_target!(|v: (u16, u16, String)| { tally::area(&v.2, v.0, v.1); });";
    let project = with_crate("libfuzzer-sys = '0.4'\n", library, harness);
    project
        .cgfuzz("build crates/tally/fuzz/fuzz_targets/parse.rs -o shape --sanitize none")
        .expect(0);
    let finding = project
        .cgfuzz("run --target shape --seed 0000big --seed 0000tiny --iterations 0 --json")
        .expect(1)
        .only_finding();
    assert_eq!(finding["function"], "area");
    let id = finding["id"].as_str().unwrap();
    let replayed = project.cgfuzz(&format!("replay {id}")).expect(1).stdout;
    let written = project.text(&format!("crashes/crash_{id}.txt"));
    project.cgfuzz("report --markdown list.md");
    let summary = project.text("list.md");
    assert!(summary.contains("The input stands for"), "{summary}");
    let is_own_frame = |line: &str| line.starts_with("  #") && line.contains("tally::area");
    assert!(summary.lines().any(is_own_frame), "{summary}");
    project.write("inputs/one", "0000tiny");
    let counted = project
        .cgfuzz("cov --target shape --corpus inputs")
        .expect(0)
        .stdout;
    assert!(
        counted.contains("tally/src/lib.rs") && !counted.contains("arbitrary-"),
        "{counted}"
    );
    for text in [
        &replayed,
        &written,
        finding["input_value"].as_str().unwrap(),
    ] {
        assert!(text.lines().any(|line| line.trim() == "\"big\","), "{text}");
    }
}

#[test]
#[ignore = "needs the crate libfuzzer-sys"]
fn rust_gets_asan_from_a_compiler_that_has_it() {
    let library = "pub fn last(data: &[u8]) -> u8 {\n    unsafe { data.as_ptr().add(if data.len() == 3 { 3 } else { 0 }).read_volatile() }\n}\n";
    let harness = "libfuzzer_sys::fuzz_target!(|data: &[u8]| { if !data.is_empty() { tally::last(data); } });";
    let project = with_crate("libfuzzer-sys = '0.4'\n", library, harness);
    let mut run = project.command("run --target crates/tally/fuzz/fuzz_targets/parse.rs --seed BUG --seed fine --iterations 0 --json");
    // This makes any compiler a nightly one.
    let finding = Ran::of(run.env("RUSTC_BOOTSTRAP", "1"))
        .expect(1)
        .only_finding();
    assert_eq!(
        (&finding["class"], &finding["function"]),
        (&"heap-buffer-overflow".into(), &"last".into())
    );
    assert_eq!(finding["input_value"], serde_json::Value::Null);
}
