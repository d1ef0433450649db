//! The test programs by which a build system learns what the platform has. The plain compiler answers them.
//!
//! An instrumented one would often answer wrongly. A sanitizer defines functions that the C library lacks, and
//! ends a program that tries what a huge `malloc` returns. libtool and CMake would also take our runtime for a
//! part of the compiler, and link it into everything.

use std::ffi::OsString;
use std::path::Path;
use std::process::Output;

use cgfuzz_base::error::Result;
use cgfuzz_base::files;
use memchr::memmem;

use super::arguments::{Arguments, Product};
use super::instrument::FUZZING_MACRO;
use super::linker::undefined_symbols;
use super::{Compiler, afl_macros, oss_fuzz};

/// How the symbols begin that instrumented code needs.
const INSTRUMENTATION: [&str; 10] = [
    "__afl_",
    "__asan_",
    "__msan_",
    "__tsan_",
    "__ubsan_",
    "__sanitizer_",
    "__sancov_",
    "__gcov_",
    "llvm_gc",
    "cgfuzz_",
];

/// How the functions begin that a sanitizer intercepts although the C library may not have them. A call of one
/// links, and then jumps to address zero.
const INTERCEPTED: [&str; 9] = [
    "crypt",
    "cfree",
    "xdr",
    "b64_",
    "__b64_",
    "__isoc23_",
    "free_sized",
    "free_aligned_sized",
    "pthread_mutexattr_getrobust_np",
];
/// The libraries that have those functions.
pub(super) const INTERCEPTED_LIBRARIES: &str = "crypt resolv tirpc";
const LARGEST_PROBE: usize = 1 << 20;

/// The plain compiler's answer, if the command is a probe that it can answer.
pub(super) fn answer(
    compiler: &Compiler,
    words: &[OsString],
    arguments: &Arguments,
) -> Result<Option<Output>> {
    if let Some(fewer) = oss_fuzz::without_own_sanitizers(words)? {
        return answer(compiler, &fewer, &Arguments::parse(&fewer)?);
    }
    let mut paths = arguments.files.iter().chain(&arguments.output);
    let asks_about_us = arguments.names_libfuzzer || !arguments.sanitizers.is_empty();
    if arguments.reads_stdin() {
        Ok(None)
    } else if !asks_about_us && paths.any(|path| is_probe(path)) {
        let macros = afl_macros::definitions().chain([FUZZING_MACRO.into()]);
        let answer = compiler.run(&[&macros.collect::<Vec<_>>(), words].concat())?;
        // A probe may link a library that we have instrumented.
        let needs_us = lacks(&answer, &INSTRUMENTATION);
        Ok((!needs_us).then_some(answer))
    } else if arguments.product() == Product::Program && may_test_intercepted(arguments) {
        let answer = compiler.run(&arguments.kept.spelled())?;
        Ok(lacks(&answer, &INTERCEPTED).then_some(answer))
    } else {
        Ok(None)
    }
}

/// Autoconf, CMake and Meson each name their probes in one way.
fn is_probe(path: &Path) -> bool {
    let begins = |part: &std::ffi::OsStr, start: &str| part.to_string_lossy().starts_with(start);
    let name = path.file_name().unwrap_or_default();
    begins(name, "conftest")
        || path.iter().any(|part| begins(part, "cmTC_"))
        || begins(name, "testfile.") && path.iter().any(|part| part == "meson-private")
}

/// A handwritten configure script has names of its own, but its probe too is one small file.
fn may_test_intercepted(arguments: &Arguments) -> bool {
    let [file] = &arguments.files[..] else {
        return false;
    };
    file.is_file()
        && files::read_limited(file, LARGEST_PROBE).is_ok_and(|content| {
            INTERCEPTED
                .iter()
                .any(|name| memmem::find(&content, name.as_bytes()).is_some())
        })
}

/// Whether a link failed for want of a symbol that begins in one of these ways.
fn lacks(answer: &Output, beginnings: &[&str]) -> bool {
    let errors = String::from_utf8_lossy(&answer.stderr);
    !answer.status.success()
        && undefined_symbols(&errors)
            .any(|symbol| beginnings.iter().any(|start| symbol.starts_with(start)))
}
