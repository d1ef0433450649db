//! OSS-Fuzz's layout: `cgfuzz env`, the files beside a target, zips, and a folder of built harnesses.

mod common;

use common::{Project, Ran, harness};
use serde_json::json;

const CRASHES_ON_A: &str =
    "if (size && data[0] == 'A') abort();\nif (size && data[0] == 'B')\nsink++;";

/// Runs Python statements with `z`, a zip of this name that is open for writing.
fn write_zip(project: &Project, name: &str, statements: &str) {
    let script = format!(
        "import zipfile\nwith zipfile.ZipFile('{name}', 'w', zipfile.ZIP_DEFLATED) as z:\n  {statements}"
    );
    Ran::of(project.program("python3").args(["-Wignore", "-c", &script])).expect(0);
}

/// Runs a `build.sh` under the variables that `cgfuzz env` prints.
fn build(project: &Project, options: &str, script: &str) -> Ran {
    let exports = project.cgfuzz(&format!("env {options}")).expect(0).stdout;
    project.write("build.sh", exports + script);
    Ran::of(project.program("sh").args(["-eu", "build.sh"]))
}

#[test]
fn a_zip_and_an_octal_dictionary_beside_the_target_are_used_unless_others_are_given() {
    let project = Project::new();
    project.build("h", &harness(CRASHES_ON_A), "--sanitize none");
    write_zip(&project, "h_seed_corpus.zip", "z.writestr('deep/a', 'A')");
    project.write(
        "h.dict",
        "\"\" # Uses: 1042\n\"GIF\\377\\000\" # Uses: 77\n",
    );
    project.write("other", "B");
    project.write("other.dict", "\"B\"");
    project
        .cgfuzz("run --target h --iterations 0 --seeds other --dict other.dict")
        .expect(0)
        .says("h_seed_corpus.zip is not used, since --seeds is given")
        .says("h.dict is not used, since --dict is given");
    let ran = project
        .cgfuzz("run --target h --iterations 0 --json")
        .expect(1);
    let ran = ran
        .says("using h_seed_corpus.zip")
        .says("using h.dict")
        .says("from 1 seed ");
    assert_eq!(ran.only_finding()["class"], "abort");
    project.write("h.dict", "# nothing yet\n");
    project
        .cgfuzz("run --target h --iterations 0")
        .expect(1)
        .says("h.dict holds no token");
    project.write("h.dict", "\"\\400\"");
    project
        .cgfuzz("run --target h --iterations 0")
        .expect(2)
        .says("h.dict, line 1");
    project.assert_nothing_is_left();
}

#[test]
fn the_dictionary_of_an_options_file_reaches_the_search() {
    let project = Project::new();
    // The comparison of hashes gives the solver nothing.
    let body = "uint32_t hash = 0; for (size_t at = 0; at < size && at < 6; at++) hash = hash * 31 + data[at];
                if (size > 6) abort(); if (size) sink++; if (hash * 2654435761u == MAGIC) *nowhere = 1;";
    let hash = b"\xffq\x01Zw\0".iter().fold(0_u32, |hash, &byte| {
        hash.wrapping_mul(31).wrapping_add(byte.into())
    });
    let source = harness(&body.replace("MAGIC", &format!("{}u", hash.wrapping_mul(2_654_435_761))));
    project.write("fuzz/h.c", source);
    project.write("fuzz/h.options", "[libfuzzer]\nmax_len = 6\ndict = words\n");
    project.write("fuzz/words", "\"\\377q\\1Zw\\0\"\n");
    let run = "run --target fuzz/h.c --sanitize none --iterations 200000 --stop-on-first --json";
    let ran = project
        .cgfuzz(run)
        .expect(1)
        .says("using fuzz/words as --dict");
    assert_ne!(ran.only_finding()["class"], "abort");
    let ran = project.cgfuzz(&format!(
        "{run} --max-input-size 64 --crashes longer --corpus more --dict fuzz/words"
    ));
    assert!(ran.expect(1).each("class").contains(&"abort".to_owned()));
}

#[test]
fn limits_come_from_the_options_file_unless_they_are_given_and_other_keys_are_named() {
    let project = Project::new();
    project.build("h", &harness(CRASHES_ON_A), "--sanitize none");
    let options = "[libfuzzer]\ntimeout = 25\nrss_limit_mb = 512\nlen_control = 0\ndict = gone.dict\n\
                   [afl]\nn = 3\n[asan]\nsymbolize = 1\n[env]\nLD_PRELOAD = x.so\n";
    project.write("h.options", options);
    for (given, seconds, megabytes) in [
        ("", 25.0, 512),
        ("--timeout 2 --memory-limit 1G", 2.0, 1024),
    ] {
        let mut ran = project
            .cgfuzz(&format!(
                "run --target h --seed A --iterations 0 --json --crashes in{megabytes} {given}"
            ))
            .expect(1);
        for words in [
            "using h.options",
            "from [libfuzzer] len_control",
            "from [libfuzzer] dict",
            "from [afl] n",
            "from [asan] symbolize",
            "from [env] ld_preload",
        ] {
            ran = ran.says(words);
        }
        let name = format!(
            "in{megabytes}/crash_{}.json",
            ran.only_finding()["id"].as_str().unwrap()
        );
        let record: serde_json::Value = serde_json::from_slice(&project.read(&name)).unwrap();
        let command = &record["targets"]["h"]["command"];
        assert_eq!(command["timeout_seconds"], seconds);
        assert_eq!(command["memory_limit"], megabytes << 20);
    }
    project.write("h.options", "[libfuzzer]\nmax_len = long\n");
    project
        .cgfuzz("run --target h")
        .expect(2)
        .says("h.options: [libfuzzer] max_len cannot be `long`");
}

#[test]
fn the_search_keeps_to_the_length_the_letters_and_the_allocations_of_an_options_file() {
    let project = Project::new();
    let body =
        "if (size > 4) abort(); for (size_t at = 0; at < size; at++) if (data[at] > 127) abort();
                if (size == 4 && data[0] == 'M') { nowhere = malloc(3 << 20); free(nowhere); }";
    project.build("h", &harness(body), "--sanitize address");
    let options = "[libfuzzer]\nmax_len = 4\nonly_ascii = 1\n";
    project.write("h.options", options);
    project
        .cgfuzz("run --target h --seed lengthy --iterations 3000")
        .expect(0)
        .says("max_len = 4 will be cut");
    project.write("large", "Mmmm");
    project.cgfuzz("replay large --target h").expect(0);
    project.write("h.options", format!("{options}malloc_limit_mb = 2\n"));
    project.cgfuzz("replay large --target h").expect(1);
    project
        .cgfuzz("replay large --target h --memory-limit 1G")
        .expect(0);
}

#[test]
fn sanitizer_options_and_variables_hold_in_every_command() {
    let project = Project::new();
    let body = "if (!getenv(\"T_MODE\")) abort(); if (size && data[0] == 'L') { nowhere = malloc(9); nowhere = 0; }";
    project.build("h", &harness(body), "--sanitize address");
    project.write("in/leak", "L");
    project.write("in/plain", "p");
    let variable = "[env]\nT_MODE = 1\n";
    for section in ["[libfuzzer]", "[asan]"] {
        project.write(
            "h.options",
            format!("{variable}{section}\ndetect_leaks = 0\n"),
        );
        project.cgfuzz("replay in/leak --target h").expect(0);
    }
    project
        .cgfuzz("run --target h --seeds in --iterations 0")
        .expect(0);
    project.cgfuzz("triage --target h --import in").expect(0);
    let kept = project
        .cgfuzz("cmin --target h --corpus in -o small --json")
        .expect(0);
    assert_eq!(kept.json()["failed"], 0);
    let mut replay = project.command("replay in/leak --target h");
    Ran::of(replay.env("ASAN_OPTIONS", "detect_leaks=1"))
        .expect(1)
        .says("your environment overrides");

    // A finding is not fixed by an option that hides it.
    project.write("h.options", variable);
    project.cgfuzz("triage --target h --import in").expect(1);
    project.write("h.options", format!("{variable}[asan]\ndetect_leaks = 0\n"));
    let ran = project.cgfuzz("triage --json").expect(2);
    assert_eq!(ran.json()["fixed"], json!([]));
    assert!(ran.stdout.contains(".options file"), "{}", ran.stdout);
}

#[test]
fn every_command_that_takes_inputs_takes_a_zip() {
    let project = Project::new();
    project.build("h", &harness(CRASHES_ON_A), "--sanitize none --coverage");
    // Two entries of one name, a path that leads outside, and a link.
    let entries = "z.writestr('x', 'A'); z.writestr('x', 'p'); z.writestr('../../escaped', 'B'); z.writestr('empty/', '')
  link = zipfile.ZipInfo('link'); link.external_attr = 0o120777 << 16; z.writestr(link, '../h')";
    write_zip(&project, "corpus.zip", entries);
    project
        .cgfuzz("run --target h --seeds corpus.zip --iterations 0")
        .expect(1)
        .says("from 3 seeds")
        .says("1 link in corpus.zip");
    let imported = project
        .cgfuzz("triage imported --target h --import corpus.zip --json")
        .expect(1);
    assert_eq!(imported.findings().len(), 1);
    let passed = imported.json()["not_crashing"].clone();
    assert_eq!(passed.as_array().unwrap().len(), 2);
    assert!(
        passed
            .as_array()
            .unwrap()
            .contains(&json!("corpus.zip/escaped")),
        "{passed}"
    );
    let kept = project
        .cgfuzz("cmin --target h --corpus corpus.zip -o small --json")
        .expect(0)
        .json();
    assert_eq!([&kept["inputs"], &kept["failed"]], [3, 1]);
    project.write("folder/b", "B");
    write_zip(&project, "h_seed_corpus.zip", "z.writestr('b', 'B')");
    project.write("none/empty", "");
    let lines = |options: &str| {
        project
            .cgfuzz(&format!(
                "cov --target h --corpus none --lcov lines {options}"
            ))
            .expect(0);
        project.text("lines")
    };
    assert_eq!(lines(""), lines("--seeds folder"));
    assert_ne!(lines(""), lines("--seeds none"));
    project
        .cgfuzz("run --target h --corpus corpus.zip")
        .expect(2)
        .says("give --seeds corpus.zip");
    assert!(!project.temporary().join("../escaped").exists());
    project.assert_nothing_is_left();
}

#[test]
fn a_target_that_reads_zips_still_gets_them_whole() {
    let project = Project::new();
    let body = "if (size > 1 && data[0] == 'P' && data[1] == 'K') abort();";
    project.build("h", &harness(body), "--sanitize none");
    project.write("folder/note", "n");
    write_zip(&project, "folder/seeds.zip", "z.writestr('a', 'a')");
    write_zip(&project, "sample.zip", "z.writestr('a', 'a')");
    write_zip(&project, "nested_corpus.zip", "z.write('sample.zip')");
    project.write("broken.zip", "PK\x03\x04");
    for (number, (seeds, status)) in [
        ("folder", 1),
        ("sample.zip", 1),
        ("nested_corpus.zip", 1),
        ("folder/seeds.zip", 0),
    ]
    .into_iter()
    .enumerate()
    {
        let folders = format!("--crashes crashes{number} --corpus corpus{number}");
        project
            .cgfuzz(&format!(
                "run --target h --seeds {seeds} --iterations 0 {folders}"
            ))
            .expect(status);
    }
    project
        .cgfuzz("triage --target h --import broken.zip")
        .expect(1);
    project.write("broken.zip", "no zip, and no crash");
    project
        .cgfuzz("triage --target h --import broken.zip")
        .expect(2)
        .says("cannot unpack broken.zip");
}

#[test]
fn a_zip_that_is_damaged_or_too_large_is_refused() {
    let project = Project::new();
    project.write("h.c", harness(""));
    let declaring = |count: u32, size: u32| {
        format!(
            "[z.writestr(str(n), 'a' * 99) for n in range({count})]\n  for entry in z.filelist: entry.file_size = {size}"
        )
    };
    for (statements, words) in [
        (declaring(1, 300 << 20), "over the limit of 256 MiB"),
        (declaring(5, 250 << 20), "over the limit of 1 GiB"),
        (declaring(1, 3), "cannot unpack seeds.zip: 0: "),
        (
            "z.writestr('a', 'a'); z.filelist *= 200_001".to_owned(),
            "more than 200000 entries",
        ),
        (
            "z.writestr('a', 'a'); z.filelist[0].CRC += 1".to_owned(),
            "cannot unpack seeds.zip: a: ",
        ),
        (
            "z.writestr('a', 'a'); z.filelist[0].flag_bits |= 1".to_owned(),
            "needs a password",
        ),
    ] {
        write_zip(&project, "seeds.zip", &statements);
        project
            .cgfuzz("run --target h.c --seeds seeds.zip --iterations 0")
            .expect(2)
            .says(words);
    }
    project.write("h_seed_corpus.zip", &project.read("seeds.zip")[..40]);
    project
        .cgfuzz("run --target h.c --iterations 0")
        .expect(2)
        .says("cannot unpack h_seed_corpus.zip");
    project.assert_nothing_is_left();
}

const BUILD: &str = r#"
test "$FUZZING_ENGINE $SANITIZER $ARCHITECTURE" = "libfuzzer address $(uname -m)"
case "$CFLAGS" in *-fsanitize=address*) ;; *) exit 3 ;; esac
cd "$WORK"
"$CC" $CFLAGS -gline-tables-only -Wno-error=vla-cxx-extension -fno-sanitize=function -c "$SRC/h.c"
ar rc libh.a h.o
$CC $CFLAGS $LIB_FUZZING_ENGINE h.o -o "$OUT/first"
env -i PATH="$PATH" CGFUZZ_CACHE="$CGFUZZ_CACHE" $CC -lFuzzingEngine libh.a -o "$OUT/second"
test -f "$LIB_FUZZING_ENGINE_DEPRECATED"
echo 'int main(void) { return 0; }' >tool.c
$CC $CFLAGS tool.c libh.a "$LIB_FUZZING_ENGINE_DEPRECATED" -o linked_with_engine
./linked_with_engine
$CC $CFLAGS tool.c -lFuzzingEngine -lm -o "$OUT/tool"
"$OUT/tool"
$CC $CFLAGS -shared -fPIC "$SRC/h.c" -o "$OUT/plugin"
cp "$OUT/first" "$OUT/llvm-symbolizer"
cp h.o "$OUT"
ln -s "$CGFUZZ" "$OUT/cgfuzz"
"#;

#[test]
fn a_build_script_fills_a_folder_that_ci_and_init_take() {
    let project = Project::new();
    let guard = "#ifndef FUZZING_BUILD_MODE_UNSAFE_FOR_PRODUCTION\n#error\n#endif\n";
    let body =
        "char *block = malloc(2); if (size) sink = block[data[0] == 'A' ? 2 : 0]; free(block);";
    project.write("h.c", guard.to_owned() + &harness(body));
    build(&project, "", BUILD).expect(0);
    write_zip(
        &project,
        "out/second_seed_corpus.zip",
        "z.writestr('a', 'A'); z.writestr('b', 'B')",
    );
    write_zip(
        &project,
        "out/first_seed_corpus.zip",
        "z.writestr('b', 'B')",
    );
    let ran = project
        .cgfuzz("ci out --replay-only --json")
        .expect(1)
        .says("passed over out/plugin, out/tool:");
    let names = |ran: &Ran| {
        let targets = ran.json()["targets"].as_array().unwrap().clone();
        targets
            .iter()
            .map(|target| target["name"].clone())
            .collect::<Vec<_>>()
    };
    assert_eq!(names(&ran), ["first", "second"]);
    assert_eq!(ran.only_finding()["class"], "heap-buffer-overflow");
    let mut within = project.command("ci --check --json");
    assert_eq!(
        names(&Ran::of(within.current_dir(project.path("out"))).expect(0)),
        names(&ran)
    );
    for line in ["init out --json", "init --config out/cgfuzz.toml --json"] {
        assert_eq!(names(&project.cgfuzz(line).expect(0)), names(&ran));
    }
    // The written configuration has the same targets, so the finding is known.
    project
        .cgfuzz("ci --replay-only --only second")
        .expect(0)
        .says("using out/second_seed_corpus.zip");
    project.write("empty/README", "");
    project
        .cgfuzz("ci empty --time 1")
        .expect(2)
        .says("empty holds no built harness");
}

#[test]
fn env_quotes_for_a_shell_and_refuses_what_cannot_build() {
    let project = Project::new();
    let options = "--sanitize undefined --out it's$here";
    let variables = project
        .cgfuzz(&format!("env {options} --json"))
        .expect(0)
        .json()["variables"]
        .clone();
    assert_eq!(variables["SANITIZER"], "undefined");
    let echoed = build(&project, options, "printf %s \"$OUT\"")
        .expect(0)
        .stdout;
    assert_eq!(variables["OUT"], echoed);
    assert_eq!(
        project.path("it's$here").canonicalize().unwrap().to_str(),
        Some(&*echoed)
    );
    project
        .cgfuzz("env --sanitize memory")
        .expect(2)
        .says("no memory sanitizer");
    project.cgfuzz("env --src nowhere").expect(2).says("--src");
    Ran::of(project.command("env").env("SANITIZER", "coverage"))
        .expect(2)
        .says("SANITIZER: `coverage`");
}

#[test]
#[ignore = "needs g++, clang-19, CMake and make"]
fn a_script_for_clang_and_libcxx_builds_with_either_compiler() {
    for compiler in ["gcc", "clang-19"] {
        let project = Project::with_compiler(compiler);
        let source = "#include <cstdint>\n#include <string>\nextern \"C\" int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
                      if (std::string(data, data + size) == \"A\") __builtin_trap();\nreturn 0; }";
        project.write("h.cc", source);
        project.write(
            "CMakeLists.txt",
            "cmake_minimum_required(VERSION 3.13)\nproject(h CXX)\nfind_library(ENGINE FuzzingEngine)\n\
             add_executable(first h.cc)\ntarget_link_libraries(first ${ENGINE})\n",
        );
        let script = r#"export CXXFLAGS="$CXXFLAGS -stdlib=libc++"
            cmake -S "$SRC" -B "$WORK" && cmake --build "$WORK" && cp "$WORK/first" "$OUT"
            $CXX $CXXFLAGS -c h.cc
            $CC $CFLAGS h.o $LIB_FUZZING_ENGINE -lc++ -o "$OUT/second""#;
        build(&project, "", script).expect(0);
        project.write("a", "A");
        for name in ["first", "second"] {
            project
                .cgfuzz(&format!("replay a --target out/{name}"))
                .expect(1);
        }
    }
}
