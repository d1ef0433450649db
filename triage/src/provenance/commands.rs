//! Spells out the commands that build a C or C++ target.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

use cgfuzz_base::files;
use cgfuzz_base::text::shell_word;
use cgfuzz_runner::build::project::Project;
use cgfuzz_runner::build::{Language, afl_macros, cargo};
use cgfuzz_runner::{Sanitizer, Target};

use super::binary::BuildInfo;

/// A program with more sources than this has a build system, for which one command is no substitute.
const MAX_SOURCES: usize = 64;
/// A larger source is not searched for AFL++'s macros.
const MAX_SOURCE_BYTES: usize = 1 << 20;
const FUZZING_MODE: &str = "-DFUZZING_BUILD_MODE_UNSAFE_FOR_PRODUCTION";

/// The `cgfuzz build` that makes what cgfuzz makes of a source file.
pub(super) fn with_cgfuzz(target: &Target) -> String {
    let spec = &target.spec;
    let output = spec.path.file_stem().unwrap_or_default().to_string_lossy();
    let sanitizers = if cargo::is_source(&spec.path) {
        target.artifact.sanitizers.to_string()
    } else {
        spec.sanitize.clone().unwrap_or_default().to_string()
    };
    let project: Vec<_> = spec.project.iter().flat_map(Project::options).collect();
    let source = word_for(&spec.path);
    let mut words = vec![
        "cgfuzz",
        "build",
        &source,
        "-o",
        &output,
        "--sanitize",
        &sanitizers,
    ];
    words.extend(project.iter().map(String::as_str));
    words.extend(spec.coverage.then_some("--coverage"));
    words.extend(spec.flags.first().map(|_| "--"));
    words.extend(spec.flags.iter().map(String::as_str));
    joined(words)
}

pub(super) fn plain_for_source(target: &Target, info: &BuildInfo) -> String {
    let flags = [vec![FUZZING_MODE.to_owned()], target.spec.flags.clone()].concat();
    plain(
        target,
        info,
        std::slice::from_ref(&target.spec.path),
        &flags,
    )
}

/// A command that is inferred from what the program records. `None` if that is too little, or too much.
pub(super) fn plain_for_binary(target: &Target, info: &BuildInfo) -> Option<String> {
    let is_rust = info.compiler.as_ref()?.contains("rustc");
    let are_c = info
        .sources
        .iter()
        .all(|source| Language::of(source).is_some());
    if is_rust || !are_c || !(1..=MAX_SOURCES).contains(&info.sources.len()) {
        return None;
    }
    // clang records `-DNAME` as `-D NAME`.
    let recorded = info.command_line.replace(" -D ", " -D");
    let is_kept = |flag: &&str| {
        flag.starts_with("-std=") || flag.starts_with("-D") && !afl_macros::is_definition(flag)
    };
    let mut flags: Vec<_> = recorded
        .split(' ')
        .filter(is_kept)
        .map(str::to_owned)
        .collect();
    if recorded.contains("-fsanitize-coverage=trace-pc,trace-cmp")
        && !recorded.contains(FUZZING_MODE)
    {
        flags.push(FUZZING_MODE.to_owned());
    }
    let headers = info
        .files
        .iter()
        .filter(|file| !info.sources.contains(file));
    let folders: BTreeSet<_> = headers
        .filter_map(|header| header.parent())
        .map(files::shortest)
        .collect();
    let own_folders = folders.iter().filter(|folder| folder.is_relative());
    flags.extend(own_folders.map(|folder| format!("-I{}", Path::new(".").join(folder).display())));
    flags.extend(
        target
            .artifact
            .libraries
            .iter()
            .map(|library| word_for(library)),
    );
    Some(plain(target, info, &info.sources, &flags))
}

/// It does not optimize, since an optimizer can remove a faulty access before the sanitizer sees it.
fn plain(target: &Target, info: &BuildInfo, sources: &[PathBuf], flags: &[String]) -> String {
    let is_clang = info
        .compiler
        .as_ref()
        .is_some_and(|name| name.contains("clang"));
    let is_cxx = sources
        .iter()
        .any(|source| Language::of(source) == Some(Language::Cxx));
    let compiler = match (is_clang, is_cxx) {
        (true, true) => "clang++",
        (true, false) => "clang",
        (false, true) => "g++",
        (false, false) => "gcc",
    };
    let mut words = vec![compiler.to_owned(), "-g".to_owned()];
    let sanitizers = &target.artifact.sanitizers;
    let mut checks: Vec<_> = sanitizers.names().collect();
    checks.extend(
        sanitizers
            .has(Sanitizer::Undefined)
            .then_some("float-cast-overflow"),
    );
    words.extend(
        checks
            .first()
            .map(|_| format!("-fsanitize={}", checks.join(","))),
    );
    words.extend(sources.iter().map(|source| word_for(source)));
    let text = |source: &PathBuf| files::read_limited(source, MAX_SOURCE_BYTES).unwrap_or_default();
    let text: Vec<_> = sources.iter().flat_map(text).collect();
    words.extend(afl_macros::plain_flags(&text, target.is_harness()));
    words.extend_from_slice(flags);
    joined(words.iter().map(String::as_str).chain(["-lm", "-pthread"]))
}

fn word_for(path: &Path) -> String {
    files::shortest(path).display().to_string()
}

fn joined<'a>(words: impl IntoIterator<Item = &'a str>) -> String {
    words
        .into_iter()
        .map(shell_word)
        .collect::<Vec<_>>()
        .join(" ")
}
