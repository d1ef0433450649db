//! Imports go one way between the top-level modules of each crate. Cargo already refuses a circle of crates.

use std::collections::{BTreeMap, BTreeSet};
use std::fs;
use std::path::{Path, PathBuf};

use regex::Regex;

/// For each top-level module, those that it names, each with a file that does so.
type Imports = BTreeMap<String, BTreeMap<String, PathBuf>>;

fn source_files(folder: &Path) -> Vec<PathBuf> {
    let mut files = Vec::new();
    for entry in fs::read_dir(folder).unwrap() {
        let path = entry.unwrap().path();
        if path.is_dir() {
            files.extend(source_files(&path));
        } else if path.extension().is_some_and(|extension| extension == "rs") {
            files.push(path);
        }
    }
    files
}

/// The first name of each path that goes on from `text`: `a` of `a::b`, and `a` and `c` of `{a::b, c}`.
fn first_names(text: &str) -> Vec<&str> {
    fn name(text: &str) -> &str {
        let mut words = text
            .trim_start()
            .split(|c: char| c != '_' && !c.is_alphanumeric());
        words.next().unwrap()
    }
    if !text.starts_with('{') {
        return vec![name(text)];
    }
    let mut names = Vec::new();
    let mut depth = 0;
    for (at, character) in text.char_indices() {
        match character {
            '{' => depth += 1,
            '}' if depth == 1 => break,
            '}' => depth -= 1,
            _ => {}
        }
        if depth == 1 && matches!(character, '{' | ',') {
            names.push(name(&text[at + 1..]));
        }
    }
    names
}

/// The module that each item comes from which the crate's root exports again.
fn exports(root: &str) -> BTreeMap<String, String> {
    let export = Regex::new(r"pub use (\w+)::([^;]+);").unwrap();
    let word = Regex::new(r"\w+").unwrap();
    let mut modules = BTreeMap::new();
    for found in export.captures_iter(root) {
        for item in word.find_iter(&found[2]) {
            modules.insert(item.as_str().to_owned(), found[1].to_owned());
        }
    }
    modules
}

fn imports(source: &Path) -> Imports {
    let exports = exports(&fs::read_to_string(source.join("lib.rs")).unwrap());
    let comment = Regex::new("//.*").unwrap();
    let mut imports = Imports::new();
    for file in source_files(source) {
        let relative = file.strip_prefix(source).unwrap().with_extension("");
        let path: Vec<_> = relative.iter().filter(|part| *part != "mod").collect();
        let module = path[0].to_str().unwrap();
        if ["lib", "main", "bin"].contains(&module) {
            continue;
        }
        let text = fs::read_to_string(&file).unwrap();
        let text = comment.replace_all(&text, "");
        // Unit tests may use any module, and in them `super` means the file itself.
        let code = text.split("#[cfg(test)]\nmod tests {").next().unwrap();
        let root = Regex::new(&format!(r"\b(crate::|(super::){{{}}})", path.len())).unwrap();
        for found in root.find_iter(code) {
            for name in first_names(&code[found.end()..]) {
                let other = exports.get(name).map_or(name, String::as_str);
                if other != module {
                    let named = imports.entry(module.to_owned()).or_default();
                    named.insert(other.to_owned(), relative.clone());
                }
            }
        }
    }
    imports
}

fn reaches<'a>(
    imports: &'a Imports,
    from: &'a str,
    to: &str,
    seen: &mut BTreeSet<&'a str>,
) -> bool {
    let mut next = imports.get(from).into_iter().flat_map(BTreeMap::keys);
    from == to || seen.insert(from) && next.any(|module| reaches(imports, module, to, seen))
}

/// Each import that is part of a circle.
fn circles(source: &Path) -> Vec<String> {
    let imports = imports(source);
    let mut lines = Vec::new();
    for (module, named) in &imports {
        for (other, file) in named {
            if reaches(&imports, other, module, &mut BTreeSet::new()) {
                lines.push(format!("{} imports {other}", file.display()));
            }
        }
    }
    lines
}

#[test]
fn no_modules_import_each_other() {
    let repository = Path::new(env!("CARGO_MANIFEST_DIR")).parent().unwrap();
    let mut crates = vec![repository.join("fuzzer"), repository.join("triage")];
    let others = fs::read_dir(repository.join("crates")).unwrap();
    crates.extend(others.map(|entry| entry.unwrap().path()));
    for folder in crates {
        let circles = circles(&folder.join("src"));
        assert!(circles.is_empty(), "in {}: {circles:#?}", folder.display());
    }
}

#[test]
fn a_circle_is_seen_however_its_imports_are_written() {
    let source = tempfile::tempdir().unwrap();
    fs::create_dir(source.path().join("b")).unwrap();
    let write = |name: &str, text: &str| fs::write(source.path().join(name), text).unwrap();
    write("lib.rs", "pub use a::{First, Second};");
    write("a.rs", "use crate::{d::{x, y}, b::Item};");
    write("b/inner.rs", "fn f() { super::super::c::g() }");
    write("c.rs", "// crate::a is only mentioned");
    assert_eq!(circles(source.path()), [""; 0]);
    write("c.rs", "use crate::Second;");
    assert_eq!(
        circles(source.path()),
        ["a imports b", "b/inner imports c", "c imports a"]
    );
}
