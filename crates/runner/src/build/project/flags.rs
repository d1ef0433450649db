//! The flags under which a harness sees the project's headers as the project's own sources do.

use std::collections::{HashMap, HashSet};
use std::fs;
use std::path::{Path, PathBuf};
use std::sync::LazyLock;

use cgfuzz_base::text::pattern;
use regex::Regex;

use super::journal::Call;
use super::objects::{is_among_extras, is_cxx};
use super::systems::INTERFACE_SOURCE;
use super::workspace::{Workspace, text_of};

const FOLDER_OPTIONS: [&str; 4] = ["-I", "-isystem", "-iquote", "-idirafter"];
/// A project's file with such a name is a replacement for other platforms.
const STANDARD_HEADERS: [&str; 31] = [
    "assert", "ctype", "dirent", "endian", "err", "errno", "error", "fcntl", "float", "getopt",
    "inttypes", "limits", "locale", "malloc", "math", "memory", "pthread", "regex", "setjmp",
    "signal", "stdarg", "stdbool", "stddef", "stdint", "stdio", "stdlib", "string", "strings",
    "time", "unistd", "wchar",
];
const MAX_DEPTH: usize = 16;

static INCLUDE: LazyLock<Regex> =
    LazyLock::new(|| pattern(r#"(?m)^\s*#\s*include\s*(["<])([^">\n]+)"#));
/// As clang and gcc say it.
static NOT_FOUND: LazyLock<Regex> =
    LazyLock::new(|| pattern(r"error: (?:'([^'\n]+)' file not found|([^\n]+): No such file)"));

/// What a source includes, each with whether its name is in quotes.
pub fn included_names(text: &str) -> impl Iterator<Item = (&Path, bool)> {
    INCLUDE.captures_iter(text).map(|found| {
        let (_, [opening, name]) = found.extract();
        (Path::new(name), opening == "\"")
    })
}

/// The header that the compiler's errors say is missing.
pub(super) fn missing_header(errors: &str) -> Option<&Path> {
    Some(Path::new(NOT_FOUND.captures(errors)?.extract::<1>().1[0]))
}

pub(super) fn folder_of(flag: &str) -> Option<&Path> {
    FOLDER_OPTIONS
        .iter()
        .find_map(|option| flag.strip_prefix(option))
        .map(Path::new)
}

/// The flags for `source`: those that the build gave it, or else those of the library's sources.
pub(super) fn for_source(workspace: &Workspace, calls: &[Call], source: &Path) -> Vec<String> {
    let text = text_of(source);
    let mut flags = match calls
        .iter()
        .find(|call| call.sources.iter().any(|own| own == source))
    {
        Some(own) => own.flags.clone(),
        None => of_library(workspace, calls, source, &text),
    };
    // A header that the compiler does not find in the project, it might find in an installed copy of the project.
    for (name, is_quoted) in included_names(&text) {
        let beside = source.parent().filter(|_| is_quoted);
        let mut folders = flags
            .iter()
            .filter_map(|flag| folder_of(flag))
            .chain(beside);
        let is_standard = name.starts_with("sys")
            || name.extension().is_none()
            || STANDARD_HEADERS
                .iter()
                .any(|stem| name.with_extension("") == Path::new(stem));
        if !folders.any(|folder| folder.join(name).is_file()) && !is_standard {
            flags.extend(flag_for_header(workspace, source, name));
        }
    }
    flags
}

fn of_library(workspace: &Workspace, calls: &[Call], source: &Path, text: &str) -> Vec<String> {
    let is_interface = |call: &&Call| {
        call.sources
            .iter()
            .any(|own| own.file_stem().is_some_and(|stem| stem == INTERFACE_SOURCE))
    };
    let compiling = calls.iter().filter(|call| !call.sources.is_empty());
    let (interface, mut others): (Vec<_>, Vec<_>) = compiling.partition(is_interface);
    let mut counts = HashMap::new();
    for call in &others {
        *counts.entry(&call.flags).or_insert(0_usize) += call.sources.len();
    }
    let stems: HashSet<_> = included_names(text)
        .filter_map(|(name, _)| name.file_stem())
        .collect();
    let is_extra = |call: &Call| is_among_extras(&call.sources[0], &workspace.copy);
    // The best guide is the source that belongs to an included header, and else the most usual flags.
    others.sort_by_key(|call| {
        let is_included = call
            .sources
            .iter()
            .any(|own| own.file_stem().is_some_and(|stem| stems.contains(stem)));
        std::cmp::Reverse((!is_extra(call), is_included, counts[&call.flags]))
    });
    let guide = others.first().filter(|call| !is_extra(call));
    let mut flags = Vec::new();
    for call in guide.into_iter().chain(&interface) {
        // An old standard of C would refuse most harnesses, and its headers do not need it.
        let fits = |flag: &&String| {
            let is_for_cxx =
                flag.starts_with("-std") || *flag == "-fno-rtti" || *flag == "-fpermissive";
            !is_for_cxx || is_cxx(source) && is_cxx(&call.sources[0])
        };
        let has_standard = flags.iter().any(|flag: &String| flag.starts_with("-std="));
        let own = call.flags.iter().filter(fits);
        flags.extend(
            own.filter(|flag| !(has_standard && flag.starts_with("-std=")))
                .cloned(),
        );
    }
    let folders = others
        .iter()
        .filter(|call| !is_extra(call))
        .flat_map(|call| &call.flags);
    flags.extend(folders.filter(|flag| folder_of(flag).is_some()).cloned());
    let mut seen = HashSet::new();
    flags.retain(|flag| seen.insert(flag.clone()));
    flags
}

/// The `-I` for the header of this name that lies nearest to `source`, among the sources and what was generated.
pub(super) fn flag_for_header(workspace: &Workspace, source: &Path, name: &Path) -> Option<String> {
    let mut found = Vec::new();
    for folder in [workspace.build_folder(), workspace.copy.clone()] {
        find_folders_with(name, &folder, 0, &mut found);
    }
    let best = found.into_iter().max_by_key(|folder| {
        let shared = folder
            .iter()
            .zip(source)
            .take_while(|(one, other)| one == other)
            .count();
        let shallow = std::cmp::Reverse((folder.iter().count(), folder.clone()));
        (
            !is_among_extras(folder, &workspace.copy),
            folder.starts_with(workspace.build_folder()),
            shared,
            shallow,
        )
    })?;
    Some(format!("-I{}", best.display()))
}

fn find_folders_with(name: &Path, folder: &Path, depth: usize, found: &mut Vec<PathBuf>) {
    if folder.join(name).is_file() {
        found.push(folder.to_owned());
    }
    for entry in fs::read_dir(folder).into_iter().flatten().flatten() {
        if depth < MAX_DEPTH && entry.file_type().is_ok_and(|kind| kind.is_dir()) {
            find_folders_with(name, &entry.path(), depth + 1, found);
        }
    }
}

#[test]
fn both_compilers_name_a_missing_header() {
    for errors in [
        "h.c:1:10: fatal error: 'a/b.h' file not found",
        "h.c:1:10: fatal error: a/b.h: No such file or directory",
    ] {
        assert_eq!(missing_header(errors), Some(Path::new("a/b.h")));
    }
    assert_eq!(
        missing_header("h.c:1:1: error: unknown type name 'x'"),
        None
    );
}
