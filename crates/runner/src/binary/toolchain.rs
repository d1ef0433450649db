//! Tells by its name what belongs to the compiler, the sanitizers, an engine or a language's own library.

use std::path::Path;

const RUNTIME_PREFIXES: [&str; 11] = [
    "__",
    "_exit",
    "_Exit",
    "_Unwind_",
    "_GLOBAL__",
    "_R",
    "rust_",
    "cgfuzz_",
    "LLVMFuzzerMutate",
    "LLVMFuzzerRunDriver",
    "Annotate",
];
/// glibc links these into each program.
const STATIC_IN_LIBC: [&str; 10] = [
    "atexit",
    "at_quick_exit",
    "pthread_atfork",
    "stat",
    "fstat",
    "lstat",
    "stat64",
    "fstat64",
    "lstat64",
    "mknod",
];
/// What follows `_Z` or `_ZN` in the mangled names of `std`, thunks, guards, `new`, `delete`, and libFuzzer's own.
const MANGLED_PREFIXES: [&str; 9] = [
    "S",
    "T",
    "G",
    "nw",
    "na",
    "dl",
    "da",
    "6fuzzer",
    "18FuzzedDataProvider",
];
const LIBRARIES: &str = "ld-linux-x86-64 libc libm libmvec libdl librt libpthread libresolv libutil libgcc_s \
    libatomic libgomp libomp libstdc++ libc++ libc++abi libunwind libasan libubsan liblsan libtsan libclang_rt";

/// Functions of the C and C++ libraries that never return, without their leading underscores.
const NEVER_RETURN: &str = "abort exit Exit quick_exit err errx verr verrx pthread_exit thrd_exit longjmp siglongjmp \
    longjmp_chk assert_fail assert_perror_fail stack_chk_fail chk_fail cxa_throw cxa_rethrow cxa_bad_cast \
    cxa_bad_typeid cxa_call_unexpected cxa_throw_bad_array_new_length Unwind_Resume ZSt9terminatev \
    ubsan_handle_builtin_unreachable ubsan_handle_missing_return";

/// Whether a function whose code is not read is known never to return.
pub(super) fn never_returns(symbol: &str) -> bool {
    let name = symbol
        .rsplit_once("interceptor_")
        .map_or(symbol, |(_, name)| name);
    let name = name
        .trim_start_matches("trampoline_")
        .trim_start_matches('_');
    NEVER_RETURN.split_whitespace().any(|listed| listed == name)
        || name.starts_with("asan_report_") && !name.ends_with("_noabort")
        || is_sanitizer_report(symbol) && (name.ends_with("_abort") || name.ends_with("_noreturn"))
        || name.starts_with("ZSt") && (name.contains("__throw_") || name.contains("_assert_fail"))
}

pub(super) fn is_sanitizer_report(symbol: &str) -> bool {
    ["__asan_report_", "__ubsan_handle_", "__msan_warning"]
        .iter()
        .any(|prefix| symbol.starts_with(prefix))
}

/// Whether only a sanitizer's own runtime defines the function. A program may define its options and hooks.
pub fn is_sanitizer_interface(symbol: &str) -> bool {
    let prefixes = [
        "__interceptor_",
        "__sanitizer_",
        "__asan_",
        "__lsan_",
        "__msan_",
        "__tsan_",
        "__ubsan_",
    ];
    let programs_own = ["_default_", "_on_", "_hook", "_is_turned_off", "_summary"];
    prefixes.iter().any(|prefix| symbol.starts_with(prefix))
        && !programs_own.iter().any(|part| symbol.contains(part))
}

/// Whether the compiler wrote the function to set its instrumentation up.
pub(super) fn is_instrumentation_glue(name: &str) -> bool {
    [
        "asan.",
        "msan.",
        "tsan.",
        "sancov.",
        "_sub_",
        "__llvm_gcov_",
    ]
    .iter()
    .any(|prefix| name.starts_with(prefix))
}

/// Whether a function of the toolchain is from the library of C++ or Rust, and so may call the user's code.
pub(super) fn is_language_library(name: &str) -> bool {
    let is_cxx = name
        .strip_prefix("_Z")
        .map(|rest| rest.trim_start_matches(['Z', 'N', 'K']));
    is_rust(name)
        || name.starts_with("_R")
        || is_cxx.is_some_and(|rest| rest.starts_with(['S', 'T']) || rest.starts_with("9__gnu_cxx"))
}

pub(super) fn is_toolchain_function(name: &str) -> bool {
    RUNTIME_PREFIXES
        .iter()
        .any(|prefix| name.starts_with(prefix))
        || STATIC_IN_LIBC.contains(&name)
        || is_instrumentation_glue(name)
        || name.strip_prefix("_Z").is_some_and(is_toolchain_mangled)
}

fn is_toolchain_mangled(mangled: &str) -> bool {
    let name = mangled.trim_start_matches(['Z', 'N', 'K', 'V', 'R', 'O', 'L']);
    let is_reserved = name
        .trim_start_matches(|letter: char| letter.is_ascii_digit())
        .starts_with("__");
    let is_rusts = ["3std", "4core", "5alloc"]
        .iter()
        .any(|prefix| name.starts_with(prefix));
    is_reserved
        || is_rusts
        || MANGLED_PREFIXES
            .iter()
            .any(|prefix| name.starts_with(prefix))
}

/// Whether the name ends in the hash of Rust's legacy mangling. Cargo instruments every crate alike, so such
/// a function without counters is the standard library's.
pub(super) fn is_rust(name: &str) -> bool {
    let hash = name
        .strip_suffix('E')
        .and_then(|name| name.get(name.len().checked_sub(19)?..));
    name.starts_with("_ZN") && hash.is_some_and(|hash| hash.starts_with("17h"))
}

pub(crate) fn is_toolchain_library(path: &Path) -> bool {
    let name = path.file_name().unwrap_or_default().to_string_lossy();
    let stem = name.split('.').next().unwrap_or_default();
    // Before 2.34, glibc's files have names such as `libm-2.31.so`.
    LIBRARIES
        .split_whitespace()
        .any(|library| stem == library || stem.strip_suffix("-2") == Some(library))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_toolchains_functions_are_told_from_the_users() {
        for name in [
            "__asan_report_load1",
            "_Znwm",
            "_ZNKSt6locale4nameEv",
            "_ZN9__gnu_cxx4poolEv",
            "atexit",
        ] {
            assert!(is_toolchain_function(name), "{name}");
        }
        for name in [
            "parse",
            "statistics",
            "_Z5parsePKhm",
            "_ZN6Stream4readEv",
            "_ZNK4Lexer4peekEv",
        ] {
            assert!(!is_toolchain_function(name), "{name}");
        }
    }
}
