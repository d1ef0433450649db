//! The macros that AFL++'s compilers define. They call `runtime/target/afl_macros.c`.
//!
//! They are options and no header, since a header that is included first keeps a precompiled one from being used.
//! Nor are they in a response file, with which gcc hides the link command that libtool and CMake read.

use std::ffi::OsString;

struct Macro {
    /// With its parameters.
    name: &'static str,
    ours: &'static str,
    /// What stands for it in a build without any fuzzer, which runs one input from stdin.
    plain: &'static str,
}

const fn define(name: &'static str, ours: &'static str, plain: &'static str) -> Macro {
    Macro { name, ours, plain }
}

/// Declares a function where it is called, since a source need not use any macro at its top.
const CALL: &str = r#"-D__CGFUZZ_CALL(result,name,parameters,arguments)=(__extension__({ _Pragma("GCC diagnostic push") _Pragma("GCC diagnostic ignored \"-Wpragmas\"") _Pragma("GCC diagnostic ignored \"-Wnested-externs\"") _Pragma("GCC diagnostic ignored \"-Wredundant-decls\"") extern result name parameters __asm__(#name) __attribute__((visibility("default"))); _Pragma("GCC diagnostic pop") name arguments; }))"#;

/// A source tests any of these to choose between a `main` for AFL++ and a harness for libFuzzer.
/// The signatures are AFL++'s own, which sources that call its runtime directly have too.
const FOR_MAIN: [Macro; 7] = [
    define("__AFL_COMPILER", "1", "1"),
    define("__AFL_HAVE_MANUAL_CONTROL", "1", "1"),
    define(
        "__AFL_INIT()",
        r###"__CGFUZZ_CALL(void,cgfuzz_afl_init,(const char *),("##SIG_AFL_DEFER_FORKSRV##"))"###,
        "(void)0",
    ),
    define(
        "__AFL_LOOP(limit)",
        r###"__CGFUZZ_CALL(int,cgfuzz_afl_loop,(unsigned,const char *),((limit),"##SIG_AFL_PERSISTENT##"))"###,
        "({static int afl_runs; !afl_runs++;})",
    ),
    define(
        "__AFL_FUZZ_INIT()",
        r#"extern unsigned char *__afl_fuzz_ptr; extern unsigned *__afl_fuzz_len; extern unsigned char *cgfuzz_afl_buffer(void) __asm__("cgfuzz_afl_buffer"); extern unsigned cgfuzz_afl_length(void) __asm__("cgfuzz_afl_length");"#,
        r#"static unsigned char afl_input[1<<21]; static unsigned afl_size; extern long afl_read(int,void *,unsigned long) __asm__("read");"#,
    ),
    define(
        "__AFL_FUZZ_TESTCASE_BUF",
        "cgfuzz_afl_buffer()",
        "(afl_input+0)",
    ),
    define(
        "__AFL_FUZZ_TESTCASE_LEN",
        "cgfuzz_afl_length()",
        "(afl_size+=afl_read(0,afl_input+afl_size,(1<<20)-afl_size))",
    ),
];

/// These also serve in a harness. Some are statements that need no semicolon, as they are in AFL++.
const FOR_ANY: [Macro; 9] = [
    define(
        "__AFL_COVERAGE()",
        "extern int __afl_selective_coverage;",
        "",
    ),
    define(
        "__AFL_COVERAGE_START_OFF()",
        "extern int __afl_selective_coverage_start_off; int __afl_selective_coverage_start_off = 1;",
        "",
    ),
    define(
        "__AFL_COVERAGE_ON()",
        "__CGFUZZ_CALL(void,cgfuzz_afl_switch_coverage,(int),(1))",
        "(void)0",
    ),
    define(
        "__AFL_COVERAGE_OFF()",
        "__CGFUZZ_CALL(void,cgfuzz_afl_switch_coverage,(int),(0))",
        "(void)0",
    ),
    define(
        "__AFL_COVERAGE_DISCARD()",
        "__CGFUZZ_CALL(void,cgfuzz_afl_discard,(void),())",
        "(void)0",
    ),
    define(
        "__AFL_COVERAGE_SKIP()",
        "__CGFUZZ_CALL(void,cgfuzz_afl_skip,(void),())",
        "(void)0",
    ),
    // cgfuzz checks for leaks itself.
    define("__AFL_LEAK_CHECK()", "{}", "{}"),
    define(
        "__AFL_LSAN_OFF()",
        "__CGFUZZ_CALL(void,cgfuzz_afl_watch_leaks,(int),(0));",
        ";",
    ),
    define(
        "__AFL_LSAN_ON()",
        "__CGFUZZ_CALL(void,cgfuzz_afl_watch_leaks,(int),(1));",
        ";",
    ),
];

impl Macro {
    fn identifier(&self) -> &'static str {
        self.name.split('(').next().unwrap_or_default()
    }
}

pub(super) fn definitions() -> impl Iterator<Item = OsString> {
    let macros = FOR_MAIN.iter().chain(&FOR_ANY);
    macros
        .map(|each| format!("-D{}={}", each.name, each.ours).into())
        .chain([CALL.into()])
}

/// The flags for a command that asks for libFuzzer, under which a source must not choose its `main` for AFL++.
pub(super) fn hidden_from_libfuzzer() -> impl Iterator<Item = OsString> {
    FOR_MAIN
        .iter()
        .map(|each| format!("-U{}", each.identifier()).into())
}

/// The `-D` flags that a plain compiler needs for the macros that `source` mentions.
pub fn plain_flags(source: &[u8], is_harness: bool) -> Vec<String> {
    let for_main = FOR_MAIN.iter().filter(|_| !is_harness);
    for_main
        .chain(&FOR_ANY)
        .filter(|each| memchr::memmem::find(source, each.identifier().as_bytes()).is_some())
        .map(|each| format!("-D{}={}", each.name, each.plain))
        .collect()
}

/// Whether a flag is one of `definitions`, or the start of one.
pub fn is_definition(flag: &str) -> bool {
    flag.starts_with("-D__AFL_") || flag.starts_with("-D__CGFUZZ_")
}
