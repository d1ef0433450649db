//! The flags that instrument a program and link the runtime into it.

use std::ffi::OsString;

use cgfuzz_base::error::{Error, Result};

use super::{Compiler, afl_macros, exports};
use crate::cache::{self, Embedded};
use crate::sanitizer::{Sanitizer, Sanitizers};

/// The comparisons whose operands the runtime logs.
const STRING_COMPARISONS: &[&str] = &[
    "memcmp",
    "bcmp",
    "strcmp",
    "strncmp",
    "strcasecmp",
    "strncasecmp",
    "strstr",
    "strcasestr",
    "memmem",
];

/// These get `-fno-builtin`, or the optimizer would delete a block that is never read, and the bug with it.
const ALLOCATORS: &[&str] = &[
    "malloc",
    "calloc",
    "realloc",
    "free",
    "strdup",
    "strndup",
    "aligned_alloc",
    "posix_memalign",
];

pub(super) const FUZZING_MACRO: &str = "-DFUZZING_BUILD_MODE_UNSAFE_FOR_PRODUCTION";
pub(super) const WRAP_MAIN: &str = "-Wl,--wrap=main";

/// `<fuzzer/FuzzedDataProvider.h>`, for a compiler that has none.
pub const PROVIDER_HEADER: &[u8] =
    include_bytes!("../../runtime/include/fuzzer/FuzzedDataProvider.h");
/// Triage knows by this folder's name that a frame in that header is not the user's.
const INCLUDE_FOLDER: &str = "cgfuzz_include";
const PROVIDER: Embedded = Embedded {
    name: "cgfuzz_include/fuzzer/FuzzedDataProvider.h",
    bytes: PROVIDER_HEADER,
};

/// For both compilers: keeps stack traces complete, and records each object's flags in it.
const COMMON: &[&str] = &[
    "-g",
    "-fno-omit-frame-pointer",
    "-fno-optimize-sibling-calls",
    "-frecord-gcc-switches",
    FUZZING_MACRO,
];

/// Merging look-alike code would make two bugs one, and branch-free code hides progress.
const GCC: &[&str] = &[
    "-fsanitize-coverage=trace-pc,trace-cmp",
    "-fno-ipa-icf",
    "-fno-tree-tail-merge",
    "-fno-crossjumping",
    "-fno-ssa-phiopt",
    "-fno-tree-switch-conversion",
    "--param=logical-op-non-short-circuit=0",
];

/// gcc instruments only the code that its optimizer leaves. These flags make it leave unused reads,
/// dead writes, and calls whose result is ignored, any of which can be the bug.
const GCC_KEEP_ALIVE: &[&str] = &[
    "-fno-dce",
    "-fno-tree-dce",
    "-fno-tree-dse",
    "-fno-tree-sink",
    "-fno-allocation-dce",
    "-fno-ipa-pure-const",
    "-fno-ipa-modref",
    "-fno-ipa-sra",
    "-fno-ipa-reference-addressable",
];

/// Only `fuzzer-no-link` stops clang from turning branches into selects. The instrumentation that
/// it adds and cgfuzz does not use is turned off again.
const CLANG: &[&str] = &[
    "-fsanitize=fuzzer-no-link",
    "-fno-sanitize-coverage=indirect-calls,stack-depth,pc-table",
    "-Qunused-arguments",
    "-mllvm",
    "-enable-tail-merge=false",
    "-mllvm",
    "-simplifycfg-sink-common=false",
    "-mllvm",
    "-simplifycfg-hoist-common=false",
];

/// Whether an object's recorded flags show that cgfuzz built it without this sanitizer or `-fno-sanitize=`.
pub(crate) fn omits_sanitizer(command_line: &str, name: &str) -> bool {
    let has = |flag: &str| command_line.split(' ').any(|word| word == flag);
    let is_ours = has("-fno-builtin-strndup") && (has(GCC[0]) || has(CLANG[1]));
    let mut lists = command_line
        .split(' ')
        .filter_map(|word| word.strip_prefix("-fsanitize="));
    is_ours
        && !command_line.contains(" -fno-sanitize=")
        && !lists.any(|list| list.split(',').any(|asked| asked == name))
}

#[derive(Debug, Clone, Default)]
#[non_exhaustive]
pub struct Instrumentation {
    pub sanitizers: Sanitizers,
    /// Whether to add gcov's line counters besides the edge counters.
    pub lines: bool,
}

impl Instrumentation {
    pub fn compile_flags(&self, compiler: &Compiler) -> Result<Vec<OsString>> {
        if self.sanitizers.has(Sanitizer::Memory) && !compiler.is_clang() {
            return Err(Error::Usage(format!(
                "{compiler} has no memory sanitizer; install clang, or set CC=clang"
            )));
        }
        let specific = if compiler.is_clang() { CLANG } else { GCC };
        let mut flags: Vec<OsString> = COMMON.iter().chain(specific).map(OsString::from).collect();
        flags.extend(
            STRING_COMPARISONS
                .iter()
                .chain(ALLOCATORS)
                .map(|name| format!("-fno-builtin-{name}").into()),
        );
        flags.extend(
            self.sanitizers
                .names()
                .map(|name| format!("-fsanitize={name}").into()),
        );
        // This flag keeps a null dereference from being optimized away. In clang it also turns off UBSan's
        // check of an offset from null, so there `keep_alive` sets a function attribute instead.
        if !(compiler.is_clang() && self.sanitizers.has(Sanitizer::Undefined)) {
            flags.push("-fno-delete-null-pointer-checks".into());
        }
        if !compiler.is_clang() && self.sanitizers.checks_accesses() {
            flags.extend(GCC_KEEP_ALIVE.iter().map(OsString::from));
        }
        if self.sanitizers.intercepts_comparisons() {
            // Fortified functions go around the sanitizer's interceptors.
            flags.push("-U_FORTIFY_SOURCE".into());
        }
        if self.sanitizers.has(Sanitizer::Undefined) {
            flags.push("-fsanitize=float-cast-overflow".into());
        }
        if self.sanitizers.has(Sanitizer::Memory) {
            // Level 2 would also record each store of the value, which is slower and no part of an id.
            flags.push("-fsanitize-memory-track-origins=1".into());
        }
        if self.lines {
            flags.push("--coverage".into());
        }
        flags.extend(afl_macros::definitions());
        // This folder is searched last, so the compiler's own header wins, and so does a project's copy.
        let headers = cache::unpack(&[PROVIDER])?.join(INCLUDE_FOLDER);
        flags.extend(["-idirafter".into(), headers.into()]);
        if !compiler.is_clang() && cfg!(target_arch = "x86_64") {
            flags.extend(["-Xassembler".into(), cache::COUNTERS.path()?.into()]);
        }
        Ok(flags)
    }

    /// All that cgfuzz and the compiler put into a program, as a text that changes when any of it does.
    pub(super) fn settings(&self, compiler: &Compiler) -> Result<String> {
        let flags = [
            self.compile_flags(compiler)?,
            self.link_flags_before()?,
            self.link_flags_after(compiler)?,
        ];
        let rewriting = blake3::hash(include_bytes!("keep_alive.rs"));
        Ok(format!(
            "{} {rewriting} {} {flags:?}",
            env!("CARGO_PKG_VERSION"),
            compiler.identity()
        ))
    }

    /// The flags that precede the program's own objects when an executable is linked.
    pub fn link_flags_before(&self) -> Result<Vec<OsString>> {
        let mut flags = vec![
            cache::RUNTIME.path()?.into(),
            WRAP_MAIN.into(),
            "-Wl,--wrap=_Unwind_RaiseException".into(),
        ];
        flags.extend(exports::of_runtime()?);
        flags.extend(
            self.sanitizers
                .names()
                .map(|name| format!("-Wl,--defsym=cgfuzz_sanitizer_{name}=1").into()),
        );
        if self.sanitizers.has(Sanitizer::Address) {
            flags.push("-Wl,--defsym=__asan_on_error=cgfuzz_on_asan_error".into());
        }
        if self.lines {
            flags.push("-Wl,-u,__gcov_dump,-u,__gcov_reset".into());
        }
        Ok(flags)
    }

    pub fn link_flags_after(&self, compiler: &Compiler) -> Result<Vec<OsString>> {
        let mut flags = vec![
            "-x".into(),
            "none".into(),
            cache::HARNESS_MAIN.path()?.into(),
        ];
        flags.extend(self.comparison_wrappers()?);
        if compiler.is_clang() && self.sanitizers == Sanitizers::none() {
            flags.push("-fno-sanitize-link-runtime".into());
        }
        // `-pthread` would also change how sources are compiled, and a precompiled header would not fit them.
        flags.extend(["-lm".into(), "-ldl".into(), "-lpthread".into()]);
        Ok(flags)
    }

    /// What an executable or a shared library needs to log string comparisons.
    pub fn comparison_wrappers(&self) -> Result<Vec<OsString>> {
        if self.sanitizers.intercepts_comparisons() {
            return Ok(Vec::new());
        }
        let wraps = STRING_COMPARISONS
            .iter()
            .map(|name| format!("-Wl,--wrap={name}").into());
        Ok(wraps.chain([cache::WRAPPERS.path()?.into()]).collect())
    }
}
