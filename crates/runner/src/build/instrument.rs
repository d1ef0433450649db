//! The flags that instrument a program and link the runtime into it.

use std::collections::BTreeSet;
use std::ffi::OsString;
use std::fmt;
use std::str::FromStr;

use cgfuzz_base::error::{Error, Result};
use serde::{Deserialize, Serialize};

use super::Compiler;
use crate::cache;

/// The comparisons whose operands the runtime logs.
const STRING_COMPARISONS: &[&str] =
    &["memcmp", "bcmp", "strcmp", "strncmp", "strcasecmp", "strncasecmp", "strstr", "strcasestr", "memmem"];

/// An optimizer that knows these deletes a block that is never read, and the bug with it.
const ALLOCATORS: &[&str] =
    &["malloc", "calloc", "realloc", "free", "strdup", "strndup", "aligned_alloc", "posix_memalign"];

/// Stacks stay whole, and each object records the flags that it was compiled with.
const HONEST_CODE: &[&str] = &[
    "-g",
    "-fno-omit-frame-pointer",
    "-fno-optimize-sibling-calls",
    "-frecord-gcc-switches",
    "-DFUZZING_BUILD_MODE_UNSAFE_FOR_PRODUCTION",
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

/// gcc instruments what its optimizer has left. With these that includes reads whose value is unused, writes
/// that nothing reads, and calls whose result is ignored.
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

/// `fuzzer-no-link` is the only way to ask for branches to be kept; the parts unused here go again.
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

/// Whether a recorded command line is one of ours that neither asks for the sanitizer nor opts out of one.
pub(crate) fn omits_sanitizer(command_line: &str, name: &str) -> bool {
    let has = |flag: &str| command_line.split(' ').any(|word| word == flag);
    let is_ours = has("-fno-builtin-strndup") && (has(GCC[0]) || has(CLANG[1]));
    let mut lists = command_line.split(' ').filter_map(|word| word.strip_prefix("-fsanitize="));
    is_ours
        && !command_line.contains(" -fno-sanitize=")
        && !lists.any(|list| list.split(',').any(|asked| asked == name))
}

/// A set of sanitizers that can share a program.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(try_from = "String", into = "String")]
pub struct Sanitizers(BTreeSet<&'static str>);

impl Sanitizers {
    const ALL: [&'static str; 5] = ["address", "undefined", "memory", "thread", "leak"];
    const EXCLUSIVE: [&'static str; 3] = ["address", "memory", "thread"];

    /// The ones that `cgfuzz cc` uses unless its command line says otherwise.
    pub fn from_environment() -> Result<Self> {
        match std::env::var("CGFUZZ_SANITIZE").ok().filter(|list| !list.is_empty()) {
            Some(list) => list.parse().map_err(|problem| Error::Usage(format!("CGFUZZ_SANITIZE: {problem}"))),
            None => Ok(Self::default()),
        }
    }

    pub fn none() -> Self {
        Self(BTreeSet::new())
    }

    pub(crate) fn those(mut is_present: impl FnMut(&str) -> bool) -> Self {
        Self(Self::ALL.into_iter().filter(|name| is_present(name)).collect())
    }

    pub fn has(&self, name: &str) -> bool {
        self.0.contains(name) || name == "leak" && self.0.contains("address")
    }

    pub fn names(&self) -> impl Iterator<Item = &'static str> + '_ {
        self.0.iter().copied()
    }

    /// Whether a read or a computation can be reported although nothing uses its result.
    pub(super) fn checks_accesses(&self) -> bool {
        self.has("address") || self.has("undefined")
    }

    fn intercept_comparisons(&self) -> bool {
        Self::EXCLUSIVE.iter().any(|name| self.has(name))
    }
}

impl Default for Sanitizers {
    fn default() -> Self {
        Self(["address", "undefined"].into())
    }
}

impl FromStr for Sanitizers {
    type Err = String;

    fn from_str(list: &str) -> std::result::Result<Self, String> {
        if list == "none" {
            return Ok(Self::none());
        }
        let known = |word: &str| {
            Self::ALL.into_iter().find(|name| *name == word.trim()).ok_or_else(|| {
                format!("`{word}` is no sanitizer; list some of {}, or give none", Self::ALL.join(", "))
            })
        };
        let set = Self(list.split(',').map(known).collect::<std::result::Result<_, _>>()?);
        if Self::EXCLUSIVE.iter().filter(|name| set.has(name)).count() > 1 {
            return Err(
                "address, memory and thread cannot share a program; make one build for each".to_owned()
            );
        }
        Ok(set)
    }
}

impl TryFrom<String> for Sanitizers {
    type Error = String;

    fn try_from(list: String) -> std::result::Result<Self, String> {
        list.parse()
    }
}

impl From<Sanitizers> for String {
    fn from(set: Sanitizers) -> Self {
        set.to_string()
    }
}

impl fmt::Display for Sanitizers {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        let names: Vec<_> = self.names().collect();
        out.write_str(&if names.is_empty() { "none".to_owned() } else { names.join(",") })
    }
}

#[derive(Debug, Clone, Default)]
#[non_exhaustive]
pub struct Instrumentation {
    pub sanitizers: Sanitizers,
    /// gcov's line counters, besides the edges.
    pub lines: bool,
}

impl Instrumentation {
    pub fn compile_flags(&self, compiler: &Compiler) -> Result<Vec<OsString>> {
        if self.sanitizers.has("memory") && !compiler.is_clang() {
            return Err(Error::Usage(format!(
                "{compiler} has no memory sanitizer; install clang, or set CC=clang"
            )));
        }
        let specific = if compiler.is_clang() { CLANG } else { GCC };
        let mut flags: Vec<OsString> = HONEST_CODE.iter().chain(specific).map(OsString::from).collect();
        flags.extend(
            STRING_COMPARISONS.iter().chain(ALLOCATORS).map(|name| format!("-fno-builtin-{name}").into()),
        );
        flags.extend(self.sanitizers.names().map(|name| format!("-fsanitize={name}").into()));
        // A null dereference stays a fault. In clang this flag turns off UBSan's check of an offset from
        // null, so there `keep_alive` does its job.
        if !(compiler.is_clang() && self.sanitizers.has("undefined")) {
            flags.push("-fno-delete-null-pointer-checks".into());
        }
        if !compiler.is_clang() && self.sanitizers.checks_accesses() {
            flags.extend(GCC_KEEP_ALIVE.iter().map(OsString::from));
        }
        if self.sanitizers.intercept_comparisons() {
            // Fortified functions go around the sanitizer's interceptors.
            flags.push("-U_FORTIFY_SOURCE".into());
        }
        if self.sanitizers.has("undefined") {
            flags.push("-fsanitize=float-cast-overflow".into());
        }
        if self.lines {
            flags.push("--coverage".into());
        }
        if !compiler.is_clang() && cfg!(target_arch = "x86_64") {
            flags.extend(["-Xassembler".into(), cache::COUNTERS.path()?.into()]);
        }
        Ok(flags)
    }

    /// All that cgfuzz and the compiler put into a program, as a text that changes when any of it does.
    pub(super) fn settings(&self, compiler: &Compiler) -> Result<String> {
        let flags =
            [self.compile_flags(compiler)?, self.link_flags_before()?, self.link_flags_after(compiler)?];
        let rewriting = blake3::hash(include_bytes!("keep_alive.rs"));
        Ok(format!("{} {rewriting} {} {flags:?}", env!("CARGO_PKG_VERSION"), compiler.identity()))
    }

    /// What precedes the program's own objects when an executable is linked.
    pub fn link_flags_before(&self) -> Result<Vec<OsString>> {
        // Shared libraries find the runtime's callbacks among the executable's exports.
        let mut flags = vec![cache::RUNTIME.path()?.into(), "-Wl,--wrap=main".into(), "-rdynamic".into()];
        flags.extend(
            self.sanitizers.names().map(|name| format!("-Wl,--defsym=cgfuzz_sanitizer_{name}=1").into()),
        );
        if self.sanitizers.has("address") {
            flags.push("-Wl,--defsym=__asan_on_error=cgfuzz_on_asan_error".into());
        }
        if self.lines {
            flags.push("-Wl,-u,__gcov_dump,-u,__gcov_reset".into());
        }
        Ok(flags)
    }

    /// What follows them.
    pub fn link_flags_after(&self, compiler: &Compiler) -> Result<Vec<OsString>> {
        let mut flags = vec!["-x".into(), "none".into(), cache::HARNESS_MAIN.path()?.into()];
        flags.extend(self.comparison_wrappers()?);
        if compiler.is_clang() && self.sanitizers == Sanitizers::none() {
            flags.push("-fno-sanitize-link-runtime".into());
        }
        flags.extend(["-lm".into(), "-ldl".into(), "-pthread".into()]);
        Ok(flags)
    }

    /// What an executable or a shared library needs to log string comparisons.
    pub fn comparison_wrappers(&self) -> Result<Vec<OsString>> {
        if self.sanitizers.intercept_comparisons() {
            return Ok(Vec::new());
        }
        let wraps = STRING_COMPARISONS.iter().map(|name| format!("-Wl,--wrap={name}").into());
        Ok(wraps.chain([cache::WRAPPERS.path()?.into()]).collect())
    }
}
