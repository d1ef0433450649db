//! Finds the public headers of a C or C++ library, without running its build.

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};
use std::sync::LazyLock;

use cgfuzz_base::text::pattern;
use cgfuzz_runner::build::Language;
use cgfuzz_runner::build::project::included_names;
use regex::Regex;

use super::roles::{
    examples_holding, file_name, has_extension, is_header, is_namesake, is_private,
    may_be_of_library,
};
use super::tree::{SourceTree, stem};

/// One header that does not compile spoils all, and that gets likelier with each.
const MAX_HEADERS: usize = 20;

/// How a kind of build file says what is installed.
struct Syntax {
    /// Captures a variable's name and its value.
    assignment: Regex,
    /// Captures the files or variables that are installed.
    installation: Regex,
}

static CMAKE: LazyLock<Syntax> = LazyLock::new(|| Syntax {
    assignment: pattern(r"(?i)\b(?:set\s*\(|list\s*\(\s*APPEND)\s*(\w+)([^)]*)"),
    installation: pattern(
        r"(?i)(?:\binstall\s*\(\s*FILES|\bPUBLIC_HEADER|\bPUBLIC\s+FILE_SET)\s([^)]*)",
    ),
});
static MESON: LazyLock<Syntax> = LazyLock::new(|| Syntax {
    assignment: pattern(r"(?m)^\s*(\w+)\s*\+?=\s*(?:files\s*\(|\[)([^)\]]*)"),
    installation: pattern(r"\binstall_headers\s*\(([^)]*)"),
});
/// Automake's variables, and the commands of a handwritten Makefile that copy to a folder of headers.
static MAKE: LazyLock<Syntax> = LazyLock::new(|| Syntax {
    assignment: pattern(r"(?m)^ *(\w+)[ \t]*[:+?]?=(.*)"),
    installation: pattern(
        r"(?im)^\w*include\w*_HEADERS[ \t]*\+?=(.*)|^\t.*?(?:install|\bcp\b)(.*inc.*)",
    ),
});
static NAME: LazyLock<Regex> = LazyLock::new(|| pattern(r"\w[\w.-]*"));

impl Syntax {
    fn of(build_file: &Path) -> Option<&'static Self> {
        match file_name(build_file) {
            "CMakeLists.txt" => Some(&CMAKE),
            "meson.build" => Some(&MESON),
            "Makefile" | "makefile" | "GNUmakefile" | "Makefile.am" | "Makefile.in" => Some(&MAKE),
            _ => None,
        }
    }

    /// The names of the headers that a build file installs, without their folders.
    fn installed_names(&self, text: &str) -> BTreeSet<String> {
        let lines = text
            .lines()
            .filter(|line| !line.trim_start().starts_with('#'));
        let text = lines.collect::<Vec<_>>().join("\n").replace("\\\n", " ");
        let mut values = BTreeMap::<_, Vec<_>>::new();
        for found in self.assignment.captures_iter(&text) {
            let (_, [name, value]) = found.extract();
            values.entry(name).or_default().push(value);
        }
        let installations = self.installation.captures_iter(&text);
        let mut waiting: Vec<_> = installations
            .map(|found| found.extract::<1>().1[0])
            .collect();
        let mut names = BTreeSet::new();
        while let Some(list) = waiting.pop() {
            for name in NAME.find_iter(list).map(|found| found.as_str()) {
                waiting.extend(values.remove(name).unwrap_or_default());
                names.extend(is_header(Path::new(name)).then(|| name.to_owned()));
            }
        }
        names
    }
}

/// The headers that the build installs, and those in a folder `include`.
pub fn declared(tree: &SourceTree) -> BTreeSet<PathBuf> {
    let mut headers = BTreeSet::new();
    for file in tree.files().filter(|file| may_be_of_library(file)) {
        let Some(syntax) = Syntax::of(file) else {
            continue;
        };
        for name in syntax.installed_names(&tree.read(file)) {
            let fits = |path: &Path| path.ends_with(&name) && may_be_public(path);
            headers.extend(tree.nearest(file, stem(Path::new(&name)), fits));
        }
    }
    // A build that installs some headers of that folder has left out the others on purpose.
    if !headers.iter().any(|path| include_folder(path).is_some()) {
        let is_included = |path: &&PathBuf| may_be_public(path) && include_folder(path).is_some();
        headers.extend(tree.files().filter(is_included).cloned());
    }
    headers
}

/// Where nothing is declared: the header that has the repository's name, else those that its programs and tests
/// include, else all.
pub fn guessed(tree: &SourceTree, repository: &str) -> BTreeSet<PathBuf> {
    let all: BTreeSet<_> = tree.files().filter(|path| may_be_public(path)).collect();
    let is_user = |path: &&PathBuf| {
        Language::of(path).is_some()
            && (examples_holding(path).is_some() || !tree.is_library_source(path))
    };
    let used = included_by(tree, tree.files().filter(is_user));
    let those = |fits: &dyn Fn(&Path) -> bool| {
        let fitting = all.iter().copied().filter(|path| fits(path));
        Some(fitting.cloned().collect::<BTreeSet<_>>()).filter(|found| !found.is_empty())
    };
    those(&|path| is_namesake(path, repository))
        .or_else(|| those(&|path| used.contains(path)))
        .or_else(|| those(&|_| true))
        .unwrap_or_default()
}

/// Those of the public headers that a user would include, the likeliest first. Another one includes each of the
/// rest, and many of those do not compile alone.
pub fn outermost(
    tree: &SourceTree,
    mut headers: BTreeSet<PathBuf>,
    repository: &str,
) -> Vec<PathBuf> {
    let is_c = |header: &PathBuf| has_extension(header, "h");
    let is_cxx = |path: &PathBuf| Language::of(path) == Some(Language::Cxx);
    let has_cxx_code = tree
        .files()
        .any(|path| is_cxx(path) && may_be_of_library(path));
    let has_c_code = tree
        .files()
        .any(|path| has_extension(path, "c") && may_be_of_library(path));
    // C++ headers of a C library only wrap it.
    if has_c_code && !has_cxx_code && headers.iter().any(is_c) {
        headers.retain(is_c);
    }
    let inner = included_by(tree, headers.iter());
    let is_inner = |header: &PathBuf| inner.contains(header) && !is_namesake(header, repository);
    if !headers.iter().all(is_inner) {
        headers.retain(|header| !is_inner(header));
    }
    let mut headers = Vec::from_iter(headers);
    headers.sort_by_key(|header| (!is_namesake(header, repository), header.iter().count()));
    headers.truncate(MAX_HEADERS);
    headers
}

pub fn include_folder(header: &Path) -> Option<&Path> {
    header.ancestors().find(|above| above.ends_with("include"))
}

fn may_be_public(path: &Path) -> bool {
    is_header(path) && may_be_of_library(path) && !is_private(path)
}

/// The repository's files that these include directly.
fn included_by<'a>(
    tree: &SourceTree,
    files: impl Iterator<Item = &'a PathBuf>,
) -> BTreeSet<PathBuf> {
    let mut included = BTreeSet::new();
    for file in files {
        for (name, _) in included_names(&tree.read(file)) {
            let parts = name.iter().skip_while(|part| *part == ".." || *part == ".");
            let end: PathBuf = parts.collect();
            let fits = |path: &Path| path.ends_with(&end) && path != file;
            included.extend(tree.nearest(file, stem(name), fits));
        }
    }
    included
}

#[test]
fn each_build_system_says_which_headers_it_installs() {
    for (file, text) in [
        (
            "CMakeLists.txt",
            "set(OWN c.h)\nset(API ${CMAKE_SOURCE_DIR}/a.h)\nlist(APPEND API b.h)\n\
             # install(FILES d.h)\nINSTALL(FILES ${API} DESTINATION include)",
        ),
        (
            "CMakeLists.txt",
            "add_library(x x.c c.h)\nset_target_properties(x PROPERTIES PUBLIC_HEADER \"a.h;src/b.h\")",
        ),
        (
            "meson.build",
            "own = files('c.h')\napi = [\n'a.h']\ninstall_headers(api, 'b.h', subdir: 'x')",
        ),
        (
            "Makefile.am",
            "noinst_HEADERS = c.h\nAPI = $(API) b.h\npkginclude_HEADERS = a.h \\\n\t$(API)\n",
        ),
        (
            "Makefile",
            "API := a.h\nx.o: c.h\ninstall: d.h\n\t$(INSTALL) -m 644 $(API) b.h $(INCDIR)\n",
        ),
    ] {
        let names = Syntax::of(Path::new(file)).unwrap().installed_names(text);
        assert_eq!(Vec::from_iter(names), ["a.h", "b.h"], "{text}");
    }
}
