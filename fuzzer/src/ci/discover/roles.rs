//! Tells what a file of a repository is for, by the words in its path.

use std::ffi::OsStr;
use std::path::Path;

use super::tree::{folder, stem};

const EXAMPLES: &str =
    "test tests testing testsuite unittest unittests example examples sample samples demo demos";
/// Besides tests and examples, these folders hold no part of the library that is built here.
const SIDE_FOLDERS: &str = "bench benches benchmark benchmarks fuzz fuzzer fuzzers fuzzing doc docs documentation tools \
    scripts contrib bindings wrappers debian cmake m4 deps extern external externals 3rdparty thirdparty vendored";
const OTHER_PLATFORMS: &str =
    "win win32 win64 windows msvc android ios macos darwin vms os2 os400 amiga dos msdos";
const PRIVATE: &str = "private priv internal internals impl detail details config";

fn words(name: &str) -> impl Iterator<Item = String> {
    name.split(|letter: char| !letter.is_ascii_alphanumeric())
        .map(str::to_ascii_lowercase)
}

fn is_among(word: &str, list: &str) -> bool {
    let mut listed = list.split_whitespace();
    listed.any(|listed| listed.eq_ignore_ascii_case(word))
}

/// Whether the name has one of these words, which are separated by spaces.
pub fn has_word(name: &str, list: &str) -> bool {
    words(name).any(|word| is_among(&word, list))
}

pub fn file_name(path: &Path) -> &str {
    path.file_name().and_then(OsStr::to_str).unwrap_or_default()
}

pub fn has_extension(path: &Path, list: &str) -> bool {
    let extension = path.extension().and_then(OsStr::to_str);
    extension.is_some_and(|extension| is_among(extension, list))
}

pub fn is_header(path: &Path) -> bool {
    has_extension(path, "h hh hpp hxx")
}

/// The outermost folder of tests or examples that has the file, or else the file if it is named like one.
pub fn examples_holding(file: &Path) -> Option<&Path> {
    let folders = folder(file).ancestors();
    let named = folders.filter(|above| has_word(file_name(above), EXAMPLES));
    named
        .last()
        .or_else(|| has_word(stem(file), EXAMPLES).then_some(file))
}

/// Whether the file may be a part of the library: no test, tool, vendored code or port to another platform.
pub fn may_be_of_library(file: &Path) -> bool {
    let mut folders = folder(file).ancestors().map(file_name);
    examples_holding(file).is_none()
        && !folders.any(|name| is_among(name, SIDE_FOLDERS))
        && !has_word(&file.with_extension("").to_string_lossy(), OTHER_PLATFORMS)
}

pub fn is_private(header: &Path) -> bool {
    has_word(&header.with_extension("").to_string_lossy(), PRIVATE) || stem(header).ends_with("_p")
}

/// Whether a file or a package has the name of the repository's folder, as `yaml.h` has that of `libyaml-0.2.5`.
pub fn is_namesake(path: &Path, repository: &str) -> bool {
    let plain = |name: &str| {
        let is_version = |word: &String| word.starts_with(|first: char| first.is_ascii_digit());
        let joined: String = words(name).take_while(|word| !is_version(word)).collect();
        joined.trim_start_matches("lib").to_owned()
    };
    let name = plain(stem(path));
    !name.is_empty() && name == plain(repository)
}
