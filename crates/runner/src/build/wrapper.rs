//! `cgfuzz cc` and `cgfuzz c++`: the real compiler, with the flags that make its output a target.

use std::env;
use std::ffi::OsString;
use std::io::{self, Write};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::process::{CommandExt, ExitStatusExt};
use std::path::PathBuf;
use std::process::ExitStatus;

use cgfuzz_base::error::{Context, Result};

use super::arguments::{Arguments, Product, join_response};
use super::compiler::nesting;
use super::staged::{self, Staged};
use super::{Compiler, Instrumentation, Language, ccache};
use crate::binary::elf::SANITIZE_SYMBOL_PREFIX;
use crate::cache::Embedded;
use crate::sanitizer::{Sanitizer, Sanitizers};

/// Warnings that gcc raises wrongly in instrumented code, and that must not fail a `-Werror` build.
const FALSE_ALARMS: [&str; 9] = [
    "array-bounds",
    "format-overflow",
    "format-truncation",
    "maybe-uninitialized",
    "nonnull",
    "restrict",
    "return-type",
    "stringop-overflow",
    "stringop-truncation",
];

/// Runs the compiler, in place of this process where possible, and returns its exit status.
pub fn compile(language: Language, words: &[OsString]) -> Result<u8> {
    // `CC` led back here through a script or ccache, from a cgfuzz that has added its flags already.
    if nesting() > 0 {
        return run(&Compiler::find_when_nested(language)?, words, false);
    }
    let compiler = Compiler::find_cached(language)?;
    let arguments = Arguments::parse(words)?;
    match arguments.product() {
        Product::Foreign if arguments.sanitizers.is_empty() => run(&compiler, words, false),
        Product::Foreign => run(&compiler, &arguments.kept, arguments.had_response_file),
        product => compile_instrumented(&compiler, &arguments, product),
    }
}

fn compile_instrumented(
    compiler: &Compiler,
    arguments: &Arguments,
    product: Product,
) -> Result<u8> {
    let instrumentation = Instrumentation {
        sanitizers: sanitizers(arguments)?,
        lines: arguments.has("--coverage -coverage -fprofile-arcs"),
    };
    let mut words = instrument(compiler, &instrumentation, arguments, product)?;
    words.extend(ccache::flags(
        || instrumentation.settings(compiler),
        arguments.has("-E"),
    )?);
    match staged::prepare(compiler, &instrumentation.sanitizers, &words)? {
        Staged::NotNeeded => run(compiler, &words, arguments.had_response_file),
        Staged::Failed(first) => {
            let _ = io::stderr().write_all(&first.stderr);
            Ok(exit_code(first.status))
        }
        Staged::Ready(second) => {
            let _ = io::stderr().write_all(&second.warnings);
            // The compiler runs as a child, not by exec, since the IR must be removed afterwards.
            run(compiler, &second.words, true)
        }
    }
}

/// A script that runs this subcommand, for build systems that want a compiler in one word.
pub fn script_path(language: Language) -> Result<PathBuf> {
    let (name, subcommand) = match language {
        Language::C => ("cgfuzz-cc", "cc"),
        Language::Cxx => ("cgfuzz-c++", "c++"),
    };
    let program = env::current_exe().to("find", "cgfuzz")?;
    let quoted = program
        .as_os_str()
        .as_bytes()
        .split(|&byte| byte == b'\'')
        .collect::<Vec<_>>()
        .join(&b"'\\''"[..]);
    let script = [
        b"#!/bin/sh\nexec '",
        &quoted[..],
        b"' ",
        subcommand.as_bytes(),
        b" \"$@\"\n",
    ]
    .concat();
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
    if !arguments.sets_optimization() && !instrumentation.lines {
        words.push("-O2".into());
    }
    words.extend(instrumentation.compile_flags(compiler)?);
    // `counters.s` only works on gcc's own AT&T output. Without it, the runtime's `edges.c` counts the edges.
    if (arguments.has_assembly() || arguments.has("-masm=intel"))
        && let Some(at) = words.iter().position(|word| word == "-Xassembler")
    {
        words.drain(at..at + 2);
    }
    let asks_for = |test: fn(&str) -> bool| {
        arguments
            .sanitizers
            .iter()
            .any(|(name, is_on)| *is_on && test(name))
    };
    if product == Product::Program {
        words.extend(instrumentation.link_flags_before()?);
        let setting = Sanitizers::from_environment()?
            .to_string()
            .replace(',', "_");
        words.push(format!("-Wl,--defsym={SANITIZE_SYMBOL_PREFIX}{setting}=1").into());
        if instrumentation.sanitizers.has(Sanitizer::Leak) {
            words.push("-Wl,--defsym=__lsan_is_turned_off=cgfuzz_ignores_leaks".into());
        }
        // clang links libFuzzer first, which pulls a harness out of an archive. This does the same.
        if asks_for(|name| name == "fuzzer") && arguments.has_libraries() {
            words.push("-Wl,-u,LLVMFuzzerTestOneInput".into());
        }
    }
    words.extend_from_slice(&arguments.kept);
    if arguments.has("-Werror") && !compiler.is_clang() {
        words.extend(FALSE_ALARMS.map(|warning| format!("-Wno-error={warning}").into()));
    }
    match product {
        Product::Program => {
            words.extend(instrumentation.link_flags_after(compiler)?);
            // A single check such as `shift` needs the sanitizers' runtime too.
            if asks_for(|name| !name.starts_with("fuzzer")) {
                words.retain(|word| word != "-fno-sanitize-link-runtime");
            }
            // libFuzzer brings the C++ library, and build scripts in C come to rely on that.
            if asks_for(|name| name == "fuzzer")
                && compiler.is_clang()
                && compiler.language() == Language::C
            {
                words.push("-lstdc++".into());
            }
        }
        Product::SharedLibrary => {
            // These go first, so that no `-x` of the user's applies to the object file among them.
            words.splice(..0, instrumentation.comparison_wrappers()?);
        }
        Product::Foreign | Product::Unlinked => {}
    }
    Ok(words)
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

fn run(compiler: &Compiler, words: &[OsString], needs_response_file: bool) -> Result<u8> {
    let mut command = compiler.command();
    if !needs_response_file {
        return Err(command.args(words).exec()).to("run the compiler", compiler.to_string());
    }
    let mut file = tempfile::NamedTempFile::new().to("write in", env::temp_dir())?;
    file.write_all(&join_response(words))
        .to("write", file.path())?;
    let mut argument = OsString::from("@");
    argument.push(file.path());
    let status = command
        .arg(argument)
        .status()
        .to("run the compiler", compiler.to_string())?;
    Ok(exit_code(status))
}

fn exit_code(status: ExitStatus) -> u8 {
    status
        .code()
        .unwrap_or_else(|| 128 + status.signal().unwrap_or(0)) as u8
}
