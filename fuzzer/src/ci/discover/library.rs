//! Finds the library of a repository that has no harness, and what helps to draft some: examples and sample inputs.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};

use cgfuzz_base::files;
use cgfuzz_runner::build::Language;
use cgfuzz_runner::build::project::python;

use super::headers;
use super::roles::{
    examples_holding, file_name, has_extension, has_word, is_namesake, may_be_of_library,
};
use super::tree::{SourceTree, folder, operand, stem, text};

const SAMPLE_FOLDERS: &str =
    "seeds corpus samples testdata testfiles testcases fixtures inputs data files resources images";
/// These inputs are meant to fail, or are no inputs.
const NO_SAMPLES: &str =
    "crash crashes regression regressions invalid bad fail expected output outputs results golden";
const CODE: &str = "c h cc cpp cxx hh hpp hxx inc py pyi rs sh bat pl rb go java cmake m4 mk";
const NO_INPUTS: &str = "readme license copying makefile cmakelists meson";
const MAX_SAMPLE_FOLDERS: usize = 3;
/// `ci` runs each seed in each job, so a larger set is left for the user to choose from.
const MAX_SAMPLES: usize = 2000;
const LARGEST_SAMPLE: u64 = 1 << 20;

/// What `cgfuzz harness` is to be given. Its paths are relative to the folder that was searched.
#[derive(Debug, Default)]
pub struct Library {
    /// Public headers, or a Python package or module, or a `Cargo.toml`.
    pub interfaces: Vec<PathBuf>,
    pub project: Option<PathBuf>,
    /// What builds it, such as `cmake`. `None` if cgfuzz compiles the files itself.
    pub build_system: Option<&'static str>,
    /// The sources and include folders of a library without a build system.
    pub words: Vec<String>,
    pub examples: Vec<PathBuf>,
    pub seeds: Vec<PathBuf>,
}

pub fn library(root: &Path) -> Option<Library> {
    let tree = SourceTree::of(root);
    let real = files::normalize(root);
    let search = Search {
        tree: &tree,
        repository: file_name(&real),
    };
    let is_package = python::is_project(root) || root.join("Cargo.toml").is_file();
    // A crate or a Python package may have headers for those who call it from C.
    let declared = || {
        let is_native = !is_package || search.has_native_code();
        is_native.then(|| search.native(headers::declared(&tree)))?
    };
    let mut library = declared()
        .or_else(|| search.python().filter(|_| python::is_project(root)))
        .or_else(|| search.rust().filter(|_| is_package))
        .or_else(|| search.native(headers::guessed(&tree, search.repository)))
        .or_else(|| search.rust())
        .or_else(|| search.python())?;
    library.seeds = search.samples();
    Some(library)
}

struct Search<'a> {
    tree: &'a SourceTree<'a>,
    /// The name of its folder.
    repository: &'a str,
}

impl Search<'_> {
    fn own_files(&self) -> impl Iterator<Item = &PathBuf> {
        self.tree.files().filter(|path| may_be_of_library(path))
    }

    fn has_native_code(&self) -> bool {
        self.own_files().any(|path| Language::of(path).is_some())
    }

    fn native(&self, public: BTreeSet<PathBuf>) -> Option<Library> {
        let tree = self.tree;
        let interfaces = headers::outermost(tree, public, self.repository);
        let first = interfaces.first()?;
        let project = tree.project_holding(folder(first), first);
        // A build has nothing to add to a library that is all in its headers.
        let is_built = self.has_native_code() || self.own_files().any(|path| is_template(path));
        let project = project.or_else(|| tree.project_in_build_folder());
        let project = project.filter(|_| is_built);
        Some(Library {
            words: match project {
                Some(_) => Vec::new(),
                None => self.sources_and_folders(&interfaces),
            },
            build_system: project.as_ref().map(|(_, system)| system.name()),
            project: project.map(|(project, _)| text(&project).into()),
            examples: self.examples("c cc cpp cxx"),
            interfaces,
            seeds: Vec::new(),
        })
    }

    fn sources_and_folders(&self, interfaces: &[PathBuf]) -> Vec<String> {
        let own = self.own_files();
        let own = own.filter(|path| self.tree.is_library_source(path));
        let starts: Vec<_> = interfaces.iter().chain(own).cloned().collect();
        let (mut sources, mut folders) = self.tree.companions(&starts);
        sources.retain(|path| Language::of(path).is_some() && examples_holding(path).is_none());
        sources.sort();
        let public = interfaces
            .iter()
            .filter_map(|path| headers::include_folder(path));
        folders.extend(public.map(Path::to_owned));
        let flags = folders.iter().map(|folder| format!("-I{}", text(folder)));
        sources
            .iter()
            .map(|path| operand(path))
            .chain(flags)
            .collect()
    }

    fn python(&self) -> Option<Library> {
        let is_package = |path: &Path| self.tree.root.join(path).join("__init__.py").is_file();
        let modules = || self.own_files().filter(|path| has_extension(path, "py"));
        let packages = modules()
            .filter(|path| stem(path) == "__init__")
            .map(|path| folder(path))
            .filter(|package| *package != "" && !is_package(folder(package)));
        let lone = modules().find(|path| is_namesake(path, self.repository));
        let interface = self.likeliest(packages).or(lone.map(PathBuf::as_path))?;
        let project = self.tree.python_project(interface);
        Some(Library {
            interfaces: vec![interface.to_owned()],
            project: Some(text(project.unwrap_or(folder(interface))).into()),
            build_system: Some("python"),
            examples: self.examples("py"),
            ..Library::default()
        })
    }

    fn rust(&self) -> Option<Library> {
        let is_library = |manifest: &&PathBuf| {
            let root = self.tree.root.join(folder(manifest));
            manifest.ends_with("Cargo.toml")
                && (root.join("src/lib.rs").is_file() || self.tree.read(manifest).contains("[lib]"))
        };
        let crates = self.own_files().filter(is_library).map(|path| folder(path));
        Some(Library {
            interfaces: vec![self.likeliest(crates)?.join("Cargo.toml")],
            build_system: Some("cargo"),
            examples: self.examples("rs"),
            ..Library::default()
        })
    }

    /// The folder that has the repository's name, else the one with the most files.
    fn likeliest<'p>(&self, folders: impl Iterator<Item = &'p Path>) -> Option<&'p Path> {
        folders.max_by_key(|&folder| {
            let files = self.own_files().filter(|path| path.starts_with(folder));
            let is_main = folder == "" || is_namesake(folder, self.repository);
            (is_main, files.count(), Reverse(folder))
        })
    }

    /// The tests and examples that have files with these extensions.
    fn examples(&self, extensions: &str) -> Vec<PathBuf> {
        let sources = self
            .tree
            .files()
            .filter(|path| has_extension(path, extensions));
        let holders: BTreeSet<_> = sources.filter_map(|path| examples_holding(path)).collect();
        holders.into_iter().map(Path::to_owned).collect()
    }

    /// The folders that plainly hold inputs: they are named so, and have no code.
    fn samples(&self) -> Vec<PathBuf> {
        let mut contents = BTreeMap::<_, Vec<_>>::new();
        for path in self.tree.files() {
            for above in folder(path)
                .ancestors()
                .filter(|above| may_hold_samples(above))
            {
                contents.entry(above).or_default().push(path);
            }
        }
        let is_sample = |path: &&PathBuf| {
            let found = self.tree.root.join(path).metadata();
            let is_script = || path.extension().is_none() && self.tree.read(path).starts_with("#!");
            !has_extension(path, CODE)
                && !has_word(&text(folder(path)), NO_SAMPLES)
                && found.is_ok_and(|found| found.len() <= LARGEST_SAMPLE)
                && !is_script()
        };
        let mut folders: Vec<PathBuf> = Vec::new();
        for (place, files) in contents {
            if files.len() <= MAX_SAMPLES
                && !folders.iter().any(|taken| place.starts_with(taken))
                && files.iter().any(|path| !has_word(stem(path), NO_INPUTS))
                && files.iter().all(is_sample)
            {
                folders.push(place.to_owned());
            }
        }
        folders.sort_by_key(|place| place.iter().count());
        folders.truncate(MAX_SAMPLE_FOLDERS);
        folders
    }
}

/// A file from which the build makes a header.
fn is_template(path: &Path) -> bool {
    has_extension(path, "in cmake") && has_extension(&path.with_extension(""), "h hpp")
}

/// The repository's folder of tests or examples, or a folder that is named for its inputs.
fn may_hold_samples(place: &Path) -> bool {
    let name = file_name(place);
    let file = place.join("input");
    match examples_holding(&file) {
        Some(holder) => holder == place && folder(place) == "" || has_word(name, SAMPLE_FOLDERS),
        // Elsewhere, a folder such as `data` or `images` may hold anything.
        None => has_word(name, "seeds corpus testdata testfiles testcases fixtures"),
    }
}

#[cfg(test)]
mod tests {
    use std::fs;

    use super::*;

    /// What is found in a repository `libtally-1.2`. Each file is a path, or `path=text`.
    fn found(files: &[&str]) -> Option<String> {
        let scratch = tempfile::tempdir().unwrap();
        let root = scratch.path().join("libtally-1.2");
        for file in files {
            let (path, content) = file.split_once('=').unwrap_or((file, ""));
            fs::create_dir_all(folder(&root.join(path))).unwrap();
            fs::write(root.join(path), content).unwrap();
        }
        let library = library(&root)?;
        let list = |paths: &[PathBuf]| paths.iter().map(|path| text(path)).collect::<Vec<_>>();
        let parts = [
            list(&library.interfaces),
            list(library.project.as_slice()),
            library.words,
            list(&library.examples),
            list(&library.seeds),
        ];
        Some(parts.map(|part| part.join(" ")).join("|"))
    }

    #[test]
    fn only_the_public_headers_are_taken() {
        let files = [
            "Makefile",
            "include/api.h=#include <api/part.h>",
            "include/api/part.h",
            "include/api/internal/state.h",
            "src/api.c",
            "src/own.h",
            "deps/zlib/include/zlib.h",
            "tests/include/check.h",
            "tests/check.c",
            "tests/data/one.txt",
            "tests/data/README",
            "tests/expected_data/one.txt",
            "docs/images/logo.png",
            "debian/tests/control",
            "examples/run=#!/bin/sh",
        ];
        assert_eq!(found(&files).unwrap(), "include/api.h|.||tests|tests/data");
        let installed = "lib/Makefile=install:\n\tcp api.h $(PREFIX)/include";
        let files = [installed, "lib/api.h", "lib/api.c", "lib/own.h"];
        assert_eq!(found(&files).unwrap(), "lib/api.h|lib|||");
    }

    #[test]
    fn without_a_build_system_all_sources_are_taken_but_programs_and_ports() {
        let files = [
            "src/tally.h",
            "src/util/own.h",
            "src/count.c=#include <own.h>\n#include \"table.c\"",
            "src/table.c",
            "src/io_win32.c",
            "src/tool.c=int main(void) {}",
            "example.c",
        ];
        assert_eq!(
            found(&files).unwrap(),
            "src/tally.h||src/count.c -Isrc/util|example.c|"
        );
        let files = ["a.h", "b.h", "demo.c=#include \"b.h\"", "Makefile"];
        assert_eq!(found(&files).unwrap(), "b.h|||demo.c|");
    }

    #[test]
    fn a_package_or_a_crate_comes_before_the_headers_of_its_own_parts() {
        let files = [
            "pyproject.toml",
            "src/count/__init__.py",
            "src/count/inner/__init__.py",
            "src/count/fast.h",
            "src/count/fast.c",
            "tests/__init__.py",
        ];
        assert_eq!(found(&files).unwrap(), "src/count|.||tests|");
        let files = [
            "Cargo.toml",
            "include/binding.h",
            "macros/Cargo.toml",
            "macros/src/lib.rs",
            "macros/src/more.rs",
            "tally/Cargo.toml",
            "tally/src/lib.rs",
        ];
        assert_eq!(found(&files).unwrap(), "tally/Cargo.toml||||");
        assert_eq!(found(&["Cargo.toml", "src/main.rs", "tool.c"]), None);
    }
}
