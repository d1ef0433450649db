//! The variables under which an OSS-Fuzz `build.sh` builds for cgfuzz, and what such a script takes for granted:
//! the newest clang, with libc++.

use std::env;
use std::ffi::OsString;
use std::path::{Path, PathBuf};

use cgfuzz_base::error::{Context, Result};

use super::instrument::FUZZING_MACRO;
use super::linker::{Word, Words, matches};
use super::{Compiler, Language, wrapper};
use crate::cache::Embedded;
use crate::sanitizer::{Sanitizer, Sanitizers};

/// The compilers that `variables` names set this for `cgfuzz cc`.
const MARK: &str = "CGFUZZ_OSS_FUZZ";

/// For scripts that want the engine as a file. `cgfuzz cc` links its own in place of a file of this name.
const ENGINE_ARCHIVE: Embedded = Embedded {
    name: "libFuzzingEngine.a",
    bytes: b"!<arch>\n",
};

/// Options that gcc refuses, and that make no difference to the code.
const ONLY_CLANGS_OPTIONS: &str = "-gline-tables-only -gmlt -Qunused-arguments -fcolor-diagnostics \
    -fno-color-diagnostics -ferror-limit=* -fstandalone-debug -fno-limit-debug-info -Weverything \
    -fno-sanitize-coverage=* -fno-sanitize-link-runtime -fsanitize-link-c++-runtime";
/// Checks that gcc lacks, so that it need not be told to leave them out.
const ONLY_CLANGS_CHECKS: &str = "function integer unsigned-integer-overflow unsigned-shift-base implicit-* \
    local-bounds nullability* memory hwaddress";

/// The value of `$SANITIZER`, which names just one.
fn main_sanitizer(sanitizers: &Sanitizers) -> &'static str {
    let mut known = sanitizers
        .iter()
        .filter(|&sanitizer| sanitizer != Sanitizer::Leak);
    known.next().map_or("none", Sanitizer::name)
}

fn sanitizer_flag(sanitizers: &Sanitizers) -> Option<String> {
    (!sanitizers.is_empty()).then(|| format!("-fsanitize={sanitizers}"))
}

/// All variables but the folders. The compiler and the sanitizers are written into the scripts that `CC` and `CXX`
/// name, so that they hold under a build tool that clears the environment.
pub fn variables(
    compiler: &Compiler,
    sanitizers: &Sanitizers,
) -> Result<Vec<(&'static str, OsString)>> {
    let mut settings = vec![
        (MARK, "1".to_owned()),
        ("CGFUZZ_SANITIZE", sanitizers.to_string()),
        ("CGFUZZ_CC", compiler.to_string()),
    ];
    // A project in C needs no C++ compiler.
    settings.extend(
        Compiler::find(Language::Cxx)
            .ok()
            .map(|found| ("CGFUZZ_CXX", found.to_string())),
    );
    let cxx = wrapper::script_path(Language::Cxx, &settings)?;
    let sanitizer_flags = sanitizer_flag(sanitizers).unwrap_or_default();
    // `cgfuzz cc` adds these by itself, but scripts look for them.
    let flags = format!("-O2 -g -fno-omit-frame-pointer {FUZZING_MACRO} {sanitizer_flags}");
    let archive = ENGINE_ARCHIVE.path()?;
    let libraries = archive.parent().unwrap_or(&archive);
    Ok(vec![
        ("CC", wrapper::script_path(Language::C, &settings)?.into()),
        ("CXX", cxx.clone().into()),
        ("CCC", cxx.into()),
        ("CFLAGS", flags.trim_end().into()),
        ("CXXFLAGS", flags.trim_end().into()),
        ("CXXFLAGS_EXTRA", OsString::new()),
        ("SANITIZER", main_sanitizer(sanitizers).into()),
        ("SANITIZER_FLAGS", sanitizer_flags.into()),
        ("COVERAGE_FLAGS", OsString::new()),
        ("FUZZING_ENGINE", "libfuzzer".into()),
        (
            "FUZZING_LANGUAGE",
            env::var_os("FUZZING_LANGUAGE").unwrap_or("c++".into()),
        ),
        ("ARCHITECTURE", env::consts::ARCH.into()),
        ("LIB_FUZZING_ENGINE", "-fsanitize=fuzzer".into()),
        ("LIB_FUZZING_ENGINE_DEPRECATED", archive.clone().into()),
        ("LIBRARY_PATH", with_folder("LIBRARY_PATH", libraries)?),
        (
            "CMAKE_LIBRARY_PATH",
            with_folder("CMAKE_LIBRARY_PATH", libraries)?,
        ),
        ("CGFUZZ", env::current_exe().to("find", "cgfuzz")?.into()),
    ])
}

/// A search path of this process, with `folder` at its front.
fn with_folder(variable: &str, folder: &Path) -> Result<OsString> {
    let given = env::var_os(variable).filter(|list| !list.is_empty());
    let others = given
        .iter()
        .flat_map(env::split_paths)
        .filter(|other| other != folder);
    let joined = env::join_paths([folder.to_owned()].into_iter().chain(others));
    joined
        .map_err(std::io::Error::other)
        .to("add to a search path", folder)
}

pub(super) fn is_active() -> bool {
    env::var_os(MARK).is_some()
}

/// The words without the `-fsanitize=` of our own `CFLAGS`, if they have it. In a probe it asks nothing.
pub(super) fn without_own_sanitizers(words: &[OsString]) -> Result<Option<Vec<OsString>>> {
    let flag = sanitizer_flag(&Sanitizers::from_environment()?).map(OsString::from);
    let flag = flag.filter(|flag| is_active() && words.contains(flag));
    Ok(flag.map(|flag| {
        words
            .iter()
            .filter(|word| **word != flag)
            .cloned()
            .collect()
    }))
}

/// Translates the words of a `build.sh` for the compiler at hand.
pub(super) fn adapt(compiler: &Compiler, words: &[OsString]) -> Result<Vec<OsString>> {
    if !is_active() {
        return Ok(words.to_vec());
    }
    let mut parsed = Words::parse(words)?;
    let mut is_changed = false;
    let names_libcxx = parsed.list.iter().any(|word| for_libstdcxx(word).is_some());
    let lacks_libcxx = names_libcxx && !has_libcxx(compiler, &parsed);
    for word in std::mem::take(&mut parsed.list) {
        let replacement = for_libstdcxx(&word).filter(|_| lacks_libcxx);
        match replacement.or_else(|| for_gcc(&word).filter(|_| !compiler.is_clang())) {
            None => parsed.list.push(word),
            Some(text) => {
                is_changed = true;
                parsed
                    .list
                    .extend((!text.is_empty()).then(|| Word::Compiler(text.into())));
            }
        }
    }
    Ok(if is_changed {
        parsed.spelled()
    } else {
        words.to_vec()
    })
}

/// The system has it, or the command brings a build of its own, as it must for MSan.
fn has_libcxx(compiler: &Compiler, words: &Words) -> bool {
    let folders: Vec<_> = words
        .list
        .iter()
        .filter_map(|word| word.value_of("-L"))
        .map(PathBuf::from)
        .collect();
    let is_found = |name: &&str| {
        folders.iter().any(|folder| folder.join(name).exists())
            || compiler.is_clang() && compiler.has_library(name)
    };
    compiler.is_clang() && words.list.iter().any(|word| word.is("-nostdinc++"))
        || ["libc++.so", "libc++.a"].iter().any(is_found)
}

/// What takes the place of a word that asks for libc++. An empty text is nothing.
fn for_libstdcxx(word: &Word) -> Option<String> {
    if word.is("-stdlib=libc++ --stdlib=libc++") {
        return Some(String::new());
    }
    matches("c++ c++abi :libc++.a :libc++abi.a", word.library()?).then(|| "-lstdc++".to_owned())
}

/// What takes the place of a word that only clang understands. An empty text is nothing.
fn for_gcc(word: &Word) -> Option<String> {
    if word.is(ONLY_CLANGS_OPTIONS) || word.is("-stdlib=* --stdlib=*") {
        return Some(String::new());
    } else if let Some(warning) = word.value_of("-Wno-error=") {
        // gcc refuses a warning that it does not know in this spelling, and accepts it in the other.
        return Some(format!("-Wno-{}", warning.to_str()?));
    }
    [
        "-fno-sanitize=",
        "-fsanitize-recover=",
        "-fno-sanitize-recover=",
    ]
    .iter()
    .find_map(|option| {
        let names = word.value_of(option)?.to_str()?.split(',');
        let known = names.filter(|name| !name.is_empty() && !matches(ONLY_CLANGS_CHECKS, name));
        let known: Vec<_> = known
            .map(|name| {
                if name == "array-bounds" {
                    "bounds"
                } else {
                    name
                }
            })
            .collect();
        Some(if known.is_empty() {
            String::new()
        } else {
            format!("{option}{}", known.join(","))
        })
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn gcc_gets_what_it_understands() {
        for (word, expected) in [
            ("-gline-tables-only", Some("")),
            ("-Wno-error=int-conversion", Some("-Wno-int-conversion")),
            (
                "-fno-sanitize=function,vptr,array-bounds,",
                Some("-fno-sanitize=vptr,bounds"),
            ),
            ("-fno-sanitize=unsigned-integer-overflow", Some("")),
            // A check that is asked for is never dropped in silence.
            ("-fsanitize=integer", None),
            ("-Wall", None),
        ] {
            assert_eq!(
                for_gcc(&Word::Compiler(word.into())).as_deref(),
                expected,
                "{word}"
            );
        }
    }

    #[test]
    fn one_sanitizer_names_the_build() {
        for (list, name) in [
            ("undefined,address", "address"),
            ("undefined,memory", "memory"),
            ("leak,undefined", "undefined"),
            ("none", "none"),
        ] {
            assert_eq!(main_sanitizer(&list.parse().unwrap()), name);
        }
    }
}
