//! Decides whose code a frame is: the program's, a dependency's, or the platform's.

use std::collections::HashSet;
use std::sync::LazyLock;

use regex::Regex;

use super::names::Name;
use crate::report::{Frame, base_name, with_slashes};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Origin {
    /// The program's source, which includes header-only libraries.
    Own,
    /// An installed Python package, a measured module of its standard library or a crate from a registry,
    /// which may be what is being fuzzed.
    Dependency,
    /// Python's standard library, or a system library other than the C and C++ ones.
    Library,
    /// The C, C++ and Rust standard libraries, sanitizers and interpreters.
    Runtime,
    /// A fuzzing engine, which calls the harness.
    Engine,
}

fn pattern(alternatives: &[&str]) -> Regex {
    Regex::new(&format!("(?-u){}", alternatives.join("|"))).expect("a fixed pattern")
}

static RUNTIME_MODULE: LazyLock<Regex> = LazyLock::new(|| {
    pattern(&[
        r"^lib(c|m|dl|rt|pthread|gcc_s|unwind|stdc\+\+|c\+\+|c\+\+abi|[almt]san|ubsan|hwasan)(-[0-9.]+)?\.so",
        r"^(libclang_rt\.|ld-linux|ld-musl|linux-vdso|\[vdso\]|libstd-|libpython[0-9]|python[0-9.]*[dt]?$)",
        r"^(cgfuzz-preload\.so|[a-z]+san_with_fuzzer\.so|core_with(out)?_libfuzzer\.)",
        // Windows. With `continue_on_error`, MSVC's ASan calls any module of the system "Windows".
        r"(?i:^(ntdll|kernel32|kernelbase|ucrtbased?|msvcrt|(msvc[pr]|vcruntime)[0-9][0-9a-z_]*|verifier)\.dll$)|^Windows$",
        r"(?i:^(clang_rt\.[0-9a-z_-]*|lib(c\+\+|stdc\+\+|gcc_s|unwind|winpthread)[0-9a-z_-]*|std-[0-9a-f]+|python3[0-9]*t?(_d)?)\.dll$)",
    ])
});

static RUNTIME_FILE: LazyLock<Regex> = LazyLock::new(|| {
    pattern(&[
        // The C and C++ libraries' headers, and the compilers' own.
        r"/include/(c\+\+|bits|sys|[a-z0-9_]+-linux-[a-z]+/(bits|sys|c\+\+))/",
        r"^/usr/include/(stdlib|stdio|string|strings|wchar|ctype|unistd|math|byteswap)\.h$",
        r"/lib(64)?/(gcc/[a-z0-9_-]+/[0-9.]+|clang/[0-9.]+)/include/|/cgfuzz_include/",
        r"(^|/)(libsanitizer|compiler-rt|libstdc\+\+-v3|libsupc\+\+|libgcc|libcxx|libcxxabi|sysdeps|nptl|csu)/",
        r"(^|/)(glibc|musl)(-[0-9A-Za-z._-]+)?/",
        r"^(\.\.?/)*(libio|stdio-common|wcsmbs|stdlib|malloc|assert)/",
        r"(^|/)(([almt]|ub|hwa)san_[a-z_]+\.(cpp|cc|inc|h)(\.o)?|sanitizer_(common|allocator|stacktrace)[a-z_.]*)$",
        // Microsoft's C and C++ libraries as they were built and as they are installed, and MinGW's.
        r"(?i:(^|/)(vctools|minkernel|windows kits|vc/tools/msvc|vc/include|mingw-w64-crt)/)",
        // Rust's standard library.
        r"^/rustc/|^/rust/deps/|/rustlib/src/|(^|/)library/(std|core|alloc|panic_[a-z]+|test|backtrace)/",
        // CPython's sources, and code that it generates.
        r"(^|^\.\./|/(Python-3[0-9a-z.]*|cpython[0-9a-z.-]*|python[0-9.-]*)/)(Python|Objects|Modules|Include|Programs)/",
        r"/include/python3|^<(frozen |string>)",
    ])
});

static ENGINE_FILE: LazyLock<Regex> = LazyLock::new(|| {
    pattern(&[
        r"(^|/)cgfuzz_runtime/|/(libfuzzer-sys|afl|honggfuzz)-[0-9]|-packages/atheris/|(^|/)libhfuzz/",
        r"(^|/)(Fuzzer(Loop|Driver|Main|Util[A-Za-z]*|TracePC|Interceptors)\.cpp|aflpp_driver\.c|afl_driver\.cpp)",
        r"(^|/)afl-(compiler|llvm)-rt",
    ])
});

static RUNTIME_FUNCTION: LazyLock<Regex> = LazyLock::new(|| {
    pattern(&[
        r"^_{2,3}(interceptor|sanitizer|[almt]san|ubsan|hwasan|libc|GI|cxa|gxx|stack_chk|fortify|pthread|assert|rust|rdl|rg)_",
        r"^_(Unwind|IO|dl|int)_|^_start$|^__clang_call_terminate$|^__clone3?$|^__restore_rt$",
        r"^__(printf_buffer|isoc23_|isoc99_|clang_trap_msg$|(ty|rt|n)san_)",
        r"^_{1,2}asan_wrap_|^__(scrt|acrt|vcrt)_|CRTStartup$|^`(scalar|vector) deleting ",
    ])
});

/// Names that suggest a runtime's function, unless the frame's source file is the program's own.
static LIKELY_RUNTIME_FUNCTION: LazyLock<Regex> = LazyLock::new(|| {
    pattern(&[
        r"^__|^_?Py[A-Z_]|^pthread_|^operator (new|delete)|^rust_(panic|begin_unwind|oom)|^([almt]|ub)san_",
    ])
});

static LIBC_FUNCTIONS: LazyLock<HashSet<&str>> = LazyLock::new(|| {
    include_str!("libc_functions.txt")
        .split_whitespace()
        .collect()
});

/// Folders of glibc whose names other projects use too.
const GLIBC_FOLDERS: [&str; 12] = [
    "string", "debug", "signal", "posix", "io", "misc", "time", "elf", "math", "locale", "setjmp",
    "iconv",
];
const RUNTIME_NAMESPACES: [&str; 16] = [
    "std",
    "__gnu_cxx",
    "__gnu_debug",
    "__cxxabiv1",
    "__sanitizer",
    "__interception",
    "__asan",
    "__lsan",
    "__msan",
    "__tsan",
    "__ubsan",
    "__hwasan",
    "__rtsan",
    "__rustc",
    "panic_abort",
    "panic_unwind",
];
const ENGINE_FUNCTIONS: [&str; 5] = [
    "LLVMFuzzerRunDriver",
    "ExecuteFilesOnyByOne",
    "HonggfuzzMain",
    "HonggfuzzRunOneInput",
    "rust_fuzzer_test_input",
];

/// Whether a module is part of the platform, so that its debug information is not worth loading.
pub(super) fn is_runtime_module(path: &str) -> bool {
    RUNTIME_MODULE.is_match(base_name(path))
}

/// Whether a source file belongs to a standard library, a compiler or an interpreter.
pub fn is_runtime_file(path: &str) -> bool {
    RUNTIME_FILE.is_match(path)
}

/// Whether a source file belongs to a fuzzing engine.
pub fn is_engine_file(path: &str) -> bool {
    ENGINE_FILE.is_match(path)
}

/// Whether a source file is one that Cargo has downloaded.
pub fn is_crate_dependency(path: &str) -> bool {
    path.contains("/registry/src/") || path.contains("/git/checkouts/")
}

/// Whether a frame is in a standard library, a sanitizer or a fuzzing engine.
pub(crate) fn is_machinery(frame: &Frame) -> bool {
    let name = Name::parse(frame.function.as_deref().unwrap_or_default());
    matches!(origin(frame, &name), Origin::Runtime | Origin::Engine)
}

/// Whether a source file belongs to Python's standard library.
pub(crate) fn is_library_source(path: &str) -> bool {
    origin_of_source(path) == Origin::Library
}

pub(super) fn is_system_module(path: &str) -> bool {
    ["/lib/", "/lib64/", "/usr/lib/", "/usr/lib64/"]
        .iter()
        .any(|folder| path.starts_with(folder))
        || path
            .get(1..11)
            .is_some_and(|folder| folder.eq_ignore_ascii_case(r":\Windows\"))
}

pub(super) fn origin(frame: &Frame, name: &Name) -> Origin {
    let short = name.unqualified();
    let root = name.root().unwrap_or("");
    let file = frame.file.as_deref().map(with_slashes);
    if short.starts_with("cgfuzz_")
        || ENGINE_FUNCTIONS.contains(&short)
        || file
            .as_deref()
            .is_some_and(|file| ENGINE_FILE.is_match(file))
        || (matches!(root, "fuzzer" | "libfuzzer_sys" | "atheris") && frame.line.is_none())
    {
        return Origin::Engine;
    }
    if frame.module.as_deref().is_some_and(is_runtime_module) || RUNTIME_FUNCTION.is_match(short) {
        return Origin::Runtime;
    }
    let is_libc_name = name.root().is_none()
        && (LIKELY_RUNTIME_FUNCTION.is_match(short) || LIBC_FUNCTIONS.contains(short));
    if let Some(file) = file.as_deref() {
        let folder = file
            .trim_start_matches("./")
            .split_once('/')
            .map_or("", |(folder, _)| folder);
        // Some distributions record glibc's files without any folder.
        let may_be_glibc = GLIBC_FOLDERS.contains(&folder)
            || (folder.is_empty() && !file.starts_with('/') && is_c(file));
        // Wherever the C++ library is installed, only its headers have no extension.
        let is_standard_header = root == "std" && !base_name(file).contains('.');
        if RUNTIME_FILE.is_match(file) || is_standard_header || (may_be_glibc && is_libc_name) {
            return Origin::Runtime;
        }
        if frame.is_measured {
            return Origin::Dependency;
        } else if frame.line.is_some() {
            return origin_of_source(file);
        }
    }
    // In C++, whose symbols have argument lists, `core` may be anyone's namespace.
    let is_rust_library = matches!(root, "core" | "alloc" | "hashbrown" | "backtrace")
        && !frame
            .function
            .as_deref()
            .is_some_and(|function| function.ends_with(')') || function.ends_with("const"));
    let is_unknown = frame.function.is_none() && frame.module.is_none() && frame.file.is_none();
    if is_libc_name || is_rust_library || is_unknown || RUNTIME_NAMESPACES.contains(&root) {
        Origin::Runtime
    } else if !frame.is_in_target
        && frame
            .module
            .as_deref()
            .is_some_and(|path| is_system_module(path) || path.contains("/lib-dynload/"))
    {
        Origin::Library
    } else {
        Origin::Own
    }
}

fn is_c(file: &str) -> bool {
    file.rsplit_once('.')
        .is_some_and(|(_, extension)| matches!(extension, "c" | "S"))
}

fn origin_of_source(file: &str) -> Origin {
    let is_under = |folders: &[&str]| folders.iter().any(|folder| file.contains(folder));
    let is_python_package = is_under(&["/site-packages/", "/dist-packages/"]);
    if is_python_package || is_crate_dependency(file) {
        Origin::Dependency
    } else if is_under(&[
        "/lib/python3",
        "/lib64/python3",
        "/lib/python2",
        "/lib/pypy",
    ]) || is_on_windows_python_path(file)
    {
        Origin::Library
    } else {
        Origin::Own
    }
}

/// On Windows, Python's standard library is in a folder named `Lib`, whatever Python's own is named.
fn is_on_windows_python_path(file: &str) -> bool {
    let is_python = file
        .rsplit_once('.')
        .is_some_and(|(_, extension)| extension == "py");
    is_python
        && file.get(1..3) == Some(":/")
        && (file.contains("/Lib/") || file.contains("/lib/") && file.contains("/Python"))
}

pub(crate) fn is_entry_point(name: &str) -> bool {
    matches!(
        name,
        "main"
            | "wmain"
            | "WinMain"
            | "wWinMain"
            | "LLVMFuzzerTestOneInput"
            | "__libfuzzer_sys_run"
            | "TestOneInput"
            | "test_one_input"
            | "fuzz"
            | "target"
            | "<module>"
    )
}
