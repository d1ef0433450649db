//! `cgfuzz cc` and `cgfuzz c++`: the real compiler, with the flags that make its output a target.

use std::env;
use std::ffi::OsString;
use std::io::{self, IsTerminal, Write};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::process::{CommandExt, ExitStatusExt};
use std::path::{Path, PathBuf};
use std::process::Output;

use cgfuzz_base::error::{Context, Result};

use super::arguments::{Arguments, Product};
use super::compiler::nesting;
use super::instrument::WRAP_MAIN;
use super::linker::{Word, Words, matches, misses_harness};
use super::{
    Compiler, Instrumentation, Language, afl_macros, ccache, concessions, exports, oss_fuzz, probe,
    staged,
};
use crate::binary::elf::SANITIZE_SYMBOL_PREFIX;
use crate::binary::toolchain::is_toolchain_library;
use crate::cache::Embedded;
use crate::sanitizer::{Sanitizer, Sanitizers};

/// Makes the linker take the harness out of an archive that comes before our `main`.
const PULL_HARNESS: &str = "-Wl,-u,LLVMFuzzerTestOneInput";

/// Runs the compiler, in place of this process where possible, and returns its exit status.
pub fn compile(language: Language, words: &[OsString]) -> Result<u8> {
    // `CC` led back here through a script or ccache, from a cgfuzz that has added its flags already.
    if nesting() > 0 {
        return replace_process(&Compiler::find_when_nested(language)?, words);
    }
    let compiler = Compiler::find_cached(language)?;
    let words = &oss_fuzz::adapt(&compiler, words)?;
    let arguments = Arguments::parse(words)?;
    let finished = match arguments.product() {
        Product::Foreign if arguments.sanitizers.is_empty() && !arguments.names_libfuzzer => {
            return replace_process(&compiler, words);
        }
        Product::Foreign => compiler.run(&arguments.kept.spelled())?,
        product => match probe::answer(&compiler, words, &arguments)? {
            Some(answer) => answer,
            None => compile_instrumented(&compiler, &arguments, product)?,
        },
    };
    let _ = io::stderr().write_all(&finished.stderr);
    let status = finished.status;
    Ok(status
        .code()
        .unwrap_or_else(|| 128 + status.signal().unwrap_or(0)) as u8)
}

fn replace_process(compiler: &Compiler, words: &[OsString]) -> Result<u8> {
    Err(compiler.command().args(words).exec()).to("run the compiler", compiler.to_string())
}

fn compile_instrumented(
    compiler: &Compiler,
    arguments: &Arguments,
    product: Product,
) -> Result<Output> {
    let instrumentation = Instrumentation {
        sanitizers: sanitizers(arguments)?,
        lines: arguments.has("--coverage -coverage -fprofile-arcs"),
    };
    let mut words = instrument(compiler, &instrumentation, arguments, product)?;
    words.extend(ccache::flags(
        || instrumentation.settings(compiler),
        arguments.has("-E"),
    )?);
    // These print their result, which must not come twice.
    if arguments.has("-E -M -MM") {
        return compiler.run(&words);
    }
    let attempt = |flags: &[OsString]| {
        let words = [&words, flags].concat();
        staged::compile(compiler, &instrumentation.sanitizers, &words, |words| {
            compiler.run(words)
        })
    };
    let finished = concessions::compile(compiler, arguments, attempt)?;
    // A tool with its own `main` may name libFuzzer's library too, so only a failed link shows what is needed.
    let errors = String::from_utf8_lossy(&finished.stderr);
    if arguments.names_libfuzzer && arguments.has_libraries() && misses_harness(&errors) {
        return concessions::compile(compiler, arguments, |flags| {
            attempt(&[flags, &[PULL_HARNESS.into()]].concat())
        });
    }
    Ok(finished)
}

/// A script that runs this subcommand with these variables set, for build systems that want a compiler in one word.
pub fn script_path(language: Language, variables: &[(&str, String)]) -> Result<PathBuf> {
    let (name, subcommand) = match language {
        Language::C => ("cgfuzz-cc", "cc"),
        Language::Cxx => ("cgfuzz-c++", "c++"),
    };
    let quoted = |word: &[u8]| {
        let parts: Vec<_> = word.split(|&byte| byte == b'\'').collect();
        [b"'", &parts.join(&b"'\\''"[..])[..], b"'"].concat()
    };
    let program = env::current_exe().to("find", "cgfuzz")?;
    let mut script = b"#!/bin/sh\n".to_vec();
    for (variable, value) in variables {
        script.extend(format!("export {variable}=").bytes());
        script.extend(quoted(value.as_bytes()));
        script.push(b'\n');
    }
    script.extend(b"exec ");
    script.extend(quoted(program.as_os_str().as_bytes()));
    script.extend(format!(" {subcommand} \"$@\"\n").bytes());
    Embedded {
        name,
        bytes: script.leak(),
    }
    .path()
}

fn instrument(
    compiler: &Compiler,
    instrumentation: &Instrumentation,
    arguments: &Arguments,
    product: Product,
) -> Result<Vec<OsString>> {
    let mut words = Vec::new();
    // The compiler's messages pass through a pipe, so it cannot see the terminal itself.
    if io::stderr().is_terminal() {
        words.push("-fdiagnostics-color=always".into());
    }
    if !arguments.has("-O*") && !instrumentation.lines {
        words.push("-O2".into());
    }
    words.extend(instrumentation.compile_flags(compiler)?);
    let is_libfuzzer = |(name, is_on): &(String, bool)| *is_on && name.starts_with("fuzzer");
    if oss_fuzz::is_active() || arguments.sanitizers.iter().any(is_libfuzzer) {
        words.extend(afl_macros::hidden_from_libfuzzer());
    }
    // `counters.s` only works on gcc's own AT&T output. Without it, the runtime's `edges.c` counts the edges.
    if (arguments.has_assembly() || arguments.has("-masm=intel"))
        && let Some(at) = words.iter().position(|word| word == "-Xassembler")
    {
        words.drain(at..at + 2);
    }
    match product {
        Product::Program => words.extend(link_program(compiler, instrumentation, arguments)?),
        Product::SharedLibrary => {
            // These go first, so that no `-x` of the user's applies to the object file among them.
            words.extend(instrumentation.comparison_wrappers()?);
            words.extend(with_intercepted_libraries(arguments).spelled());
        }
        // The runtimes come with the last link, and would else be there twice.
        Product::PartialLink if compiler.is_clang() => {
            words.extend(arguments.kept.spelled());
            words.push("-fno-sanitize-link-runtime".into());
        }
        _ => words.extend(arguments.kept.spelled()),
    }
    Ok(words)
}

/// The user's words, between those that link the runtime.
fn link_program(
    compiler: &Compiler,
    instrumentation: &Instrumentation,
    arguments: &Arguments,
) -> Result<Vec<OsString>> {
    let asks_for = |test: fn(&str) -> bool| {
        arguments
            .sanitizers
            .iter()
            .any(|(name, is_on)| *is_on && test(name))
    };
    let mut words = instrumentation.link_flags_before()?;
    let setting = Sanitizers::from_environment()?
        .to_string()
        .replace(',', "_");
    words.push(format!("-Wl,--defsym={SANITIZE_SYMBOL_PREFIX}{setting}=1").into());
    if instrumentation.sanitizers.has(Sanitizer::Leak) {
        words.push("-Wl,--defsym=__lsan_is_turned_off=cgfuzz_ignores_leaks".into());
    }
    // clang links libFuzzer first, which pulls a harness out of an archive. This does the same.
    if asks_for(|name| name == "fuzzer") && arguments.has_libraries() {
        words.push(PULL_HARNESS.into());
    }
    // Such a program never enters the runtime, which only has to link.
    if arguments.has_own_start() {
        words.retain(|word| word != WRAP_MAIN);
        words.push(
            "-Wl,--defsym=__real_main=__wrap_main,--defsym=__dso_handle=cgfuzz_logging".into(),
        );
    }
    words.extend(for_program(compiler, arguments)?.spelled());
    words.extend(instrumentation.link_flags_after(compiler)?);
    // A single check such as `shift` needs the sanitizers' runtime too.
    if asks_for(|name| !name.starts_with("fuzzer")) {
        words.retain(|word| word != "-fno-sanitize-link-runtime");
    }
    // libFuzzer brings the C++ library, and build scripts in C come to rely on that.
    if asks_for(|name| name == "fuzzer")
        && compiler.language() == Language::C
        && (compiler.is_clang() || compiler.has_library("libstdc++.so"))
    {
        words.push("-lstdc++".into());
    }
    Ok(words)
}

/// The user's words, changed so that the program has what the runtime and the sanitizers need.
fn for_program(compiler: &Compiler, arguments: &Arguments) -> Result<Words> {
    const NO_LIBRARIES: &str = "-nostdlib -nodefaultlibs -nolibc";
    let mut words = with_intercepted_libraries(arguments);
    exports::keep_visible(&mut words)?;
    // gold warns of clang's own list of the symbols that ASan exports.
    if compiler.is_clang() && arguments.has("-fuse-ld=gold") {
        words
            .list
            .retain(|word| !word.is_for_linker("fatal-warnings"));
    }
    let mut first = Vec::new();
    // The default libraries come last, so they only add what the user's own leave undefined.
    if arguments.has(NO_LIBRARIES) {
        words.list.retain(|word| !word.is(NO_LIBRARIES));
        first.extend(arguments.has("-nostdlib").then_some("-nostartfiles"));
        first.extend(compiler.is_clang().then_some("-nostdlib++"));
    }
    // Only the compiler's own libraries become shared ones. Another might not be found when the program runs.
    if arguments.is_static() {
        words.link_with("-Bstatic", |name| {
            !is_toolchain_library(Path::new(&format!("lib{name}")))
        });
        first.extend((!arguments.has("-static-pie")).then_some("-no-pie"));
    }
    let first = first.into_iter().map(|flag| Word::Compiler(flag.into()));
    words.list.splice(..0, first);
    Ok(words)
}

/// `--as-needed` would drop a library whose functions a sanitizer defines too, though it only passes them on.
fn with_intercepted_libraries(arguments: &Arguments) -> Words {
    let mut words = arguments.kept.clone();
    words.link_with("--no-as-needed", |name| {
        matches(probe::INTERCEPTED_LIBRARIES, name)
    });
    words
}

/// The sanitizers of `CGFUZZ_SANITIZE`, adjusted by the command line. The command line never replaces the
/// list: a build may name a sanitizer when it compiles and not when it links, and both steps must agree.
fn sanitizers(arguments: &Arguments) -> Result<Sanitizers> {
    let ours = Sanitizers::from_environment()?;
    let asked = |name: &str| {
        let last = arguments
            .sanitizers
            .iter()
            .rfind(|(named, _)| named == name || named == "all");
        last.map(|&(_, is_on)| is_on)
    };
    let exclusive = ["address", "memory", "thread", "hwaddress"];
    let has_asked_for_one = exclusive.iter().any(|name| asked(name) == Some(true));
    Ok(Sanitizers::matching(|sanitizer| {
        let is_displaced = sanitizer.is_exclusive() && has_asked_for_one;
        asked(sanitizer.name())
            .unwrap_or_else(|| ours.iter().any(|listed| listed == sanitizer) && !is_displaced)
    }))
}
