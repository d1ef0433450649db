//! A repository's files, and what their names and includes say of how they are built.

use std::collections::{BTreeMap, BTreeSet};
use std::ffi::OsStr;
use std::fs;
use std::path::{Path, PathBuf};
use std::sync::LazyLock;

use cgfuzz_base::files;
use cgfuzz_base::text::pattern;
use cgfuzz_runner::build::Language;
use cgfuzz_runner::build::project::{BuildSystem, included_names, is_generated_folder, python};
use regex::Regex;

use crate::draft::FAILURES_FOLDER;

const MAX_DEPTH: usize = 12;
const MAX_SOURCE_BYTES: usize = 4 << 20;
/// Folders of other people's code, and of what is generated.
const SKIPPED: [&str; 11] = [
    "node_modules",
    "site-packages",
    "target",
    "third_party",
    "third-party",
    "subprojects",
    "vendor",
    "cgfuzz-build",
    "cgfuzz-state",
    "CMakeFiles",
    FAILURES_FOLDER,
];

static C_HARNESS: LazyLock<Regex> = LazyLock::new(|| {
    pattern(r"(?m)^[^/*\n]*\bLLVMFuzzerTestOneInput\s*\([^;{]*\)[\s\w]*(//.*\s*)?\{")
});
static C_MAIN: LazyLock<Regex> = LazyLock::new(|| pattern(r"(?m)^(int\s+)?main\s*\("));
static CMAKE_OR_MESON_PROJECT: LazyLock<Regex> =
    LazyLock::new(|| pattern(r"(?im)^\s*project\s*\("));
static PYTHON_HARNESS: LazyLock<Regex> =
    LazyLock::new(|| pattern(r"(?m)^def TestOneInput\(|\batheris\.Setup\("));
/// Other code has functions of these names too, so they count only if the path contains "fuzz".
static PYTHON_MAYBE: LazyLock<Regex> = LazyLock::new(|| pattern(r"(?m)^def (fuzz|target)\(\s*\w"));
static RUST_HARNESS: LazyLock<Regex> =
    LazyLock::new(|| pattern(r"(?m)^\s*(libfuzzer_sys::)?fuzz_target!"));

/// A repository's files, by their names without the extension.
pub struct SourceTree<'a> {
    pub root: &'a Path,
    by_stem: BTreeMap<String, Vec<PathBuf>>,
}

pub fn stem(path: &Path) -> &str {
    path.file_stem().and_then(OsStr::to_str).unwrap_or_default()
}

pub fn folder(path: &Path) -> &Path {
    path.parent().unwrap_or(Path::new(""))
}

pub fn text(path: &Path) -> String {
    if path == "" {
        ".".to_owned()
    } else {
        path.to_string_lossy().into_owned()
    }
}

/// The path as a compiler's argument. A name such as `-a.c` must not be taken for an option.
pub fn operand(path: &Path) -> String {
    let mut word = text(path);
    if word.starts_with(['-', '@']) {
        word.insert_str(0, "./");
    }
    word
}

impl<'a> SourceTree<'a> {
    pub fn of(root: &'a Path) -> Self {
        let mut tree = Self {
            root,
            by_stem: BTreeMap::new(),
        };
        tree.scan(Path::new(""));
        tree
    }

    /// Their paths are relative to the root.
    pub fn files(&self) -> impl Iterator<Item = &PathBuf> + Clone {
        self.by_stem.values().flatten()
    }

    fn scan(&mut self, inside: &Path) {
        for entry in fs::read_dir(self.root.join(inside))
            .into_iter()
            .flatten()
            .flatten()
        {
            let (Ok(name), Ok(kind)) = (entry.file_name().into_string(), entry.file_type()) else {
                continue;
            };
            let path = inside.join(&name);
            if name.starts_with('.') {
                continue;
            }
            if kind.is_file() {
                self.by_stem
                    .entry(stem(&path).to_owned())
                    .or_default()
                    .push(path);
            } else if kind.is_dir()
                && !SKIPPED.contains(&name.as_str())
                && !is_generated_folder(&entry.path())
                && path.iter().count() < MAX_DEPTH
            {
                self.scan(&path);
            }
        }
    }

    pub fn read(&self, path: &Path) -> String {
        let bytes = files::read_limited(&self.root.join(path), MAX_SOURCE_BYTES);
        cgfuzz_base::text::decode(&bytes.unwrap_or_default()).into_owned()
    }

    pub fn is_harness(&self, path: &Path) -> bool {
        match path.extension().and_then(OsStr::to_str) {
            Some("py") => {
                let source = self.read(path);
                PYTHON_HARNESS.is_match(&source)
                    || text(path).contains("fuzz") && PYTHON_MAYBE.is_match(&source)
            }
            Some("rs") => RUST_HARNESS.is_match(&self.read(path)),
            _ => Language::of(path).is_some() && C_HARNESS.is_match(&self.read(path)),
        }
    }

    /// Whether it is C or C++, and neither a harness nor a program.
    pub fn is_library_source(&self, path: &Path) -> bool {
        Language::of(path).is_some() && !self.is_harness(path) && !C_MAIN.is_match(&self.read(path))
    }

    /// The nearest folder above the harness that is a Python package's, or that has its modules in `src`.
    pub fn python_project<'p>(&self, source: &'p Path) -> Option<&'p Path> {
        let has_modules = |above: &Path| {
            self.files().any(|path| {
                path.starts_with(above.join("src"))
                    && path.extension().is_some_and(|kind| kind == "py")
            })
        };
        let mut folders = source.ancestors().skip(1);
        let declared = folders
            .clone()
            .find(|above| python::is_project(&self.root.join(above)));
        declared.or_else(|| folders.find(|above| has_modules(above)))
    }

    /// Of the projects at or above `place`, the outermost that has the harness too, or else the outermost.
    pub fn project_holding(&self, place: &Path, harness: &Path) -> Option<(PathBuf, BuildSystem)> {
        let projects: Vec<_> = place
            .ancestors()
            .filter_map(|above| Some((above, self.system_of(above)?)))
            .collect();
        // A Makefile may only be a part of the one above, or may only call the real build system below.
        let is_whole = |(_, system): &&(&Path, BuildSystem)| *system != BuildSystem::Make;
        let whole = || projects.iter().filter(is_whole);
        let is_around_harness = |(above, _): &&(&Path, BuildSystem)| {
            harness.starts_with(above) && *above != folder(harness)
        };
        let found = whole()
            .find(is_around_harness)
            .or_else(|| whole().next_back())
            .or(projects.last());
        found.map(|(above, system)| ((*above).to_owned(), *system))
    }

    /// Some projects keep their build files in a folder of their own.
    pub fn project_in_build_folder(&self) -> Option<(PathBuf, BuildSystem)> {
        let folders = ["src", "lib", "cmake", "build/cmake", "build/meson"].map(Path::new);
        folders
            .into_iter()
            .find_map(|folder| Some((folder.to_owned(), self.system_of(folder)?)))
    }

    /// The system with which the folder is built by itself. Its `CMakeLists.txt` may also be a part of one above.
    fn system_of(&self, inside: &Path) -> Option<BuildSystem> {
        let folder = self.root.join(inside);
        let system = BuildSystem::of(&folder)?;
        let top = inside.join(system.top_file(&folder)?.file_name()?);
        let may_be_part = matches!(system, BuildSystem::CMake | BuildSystem::Meson) && inside != "";
        let is_generated = system == BuildSystem::Make && folder.join("Makefile.in").exists();
        let is_part =
            is_generated || may_be_part && !CMAKE_OR_MESON_PROJECT.is_match(&self.read(&top));
        (!is_part).then_some(system)
    }

    /// Follows the includes of `starts`. Returns the files to compile, which are those and, for each header `x.h`,
    /// a source such as `x.c`. The first start stays first. Also returns the folders to pass with `-I`.
    pub fn companions(&self, starts: &[PathBuf]) -> (Vec<PathBuf>, BTreeSet<PathBuf>) {
        let mut sources = starts.to_vec();
        let mut includes = BTreeSet::new();
        // Source files that another one includes, and that must not be compiled again.
        let mut embedded = BTreeSet::new();
        let mut waiting = sources.clone();
        let mut seen = BTreeSet::new();
        while let Some(file) = waiting.pop() {
            for (named, is_quoted) in included_names(&self.read(&file)) {
                let beside = self.root.join(folder(&file)).join(named);
                let header = if beside.is_file() && is_quoted {
                    files::relative_to(&beside, self.root)
                } else {
                    let Some(header) =
                        self.nearest(&file, stem(named), |path| path.ends_with(named))
                    else {
                        continue;
                    };
                    let include = header.ancestors().nth(named.iter().count());
                    includes.extend(include.map(Path::to_owned));
                    header
                };
                if !seen.insert(header.clone()) {
                    continue;
                }
                if Language::of(&header).is_some() {
                    embedded.insert(header.clone());
                } else if let Some(source) = self
                    .nearest(&header, stem(&header), |path| self.is_library_source(path))
                    .filter(|path| !sources.contains(path))
                {
                    sources.push(source.clone());
                    waiting.push(source);
                }
                waiting.push(header);
            }
        }
        sources.retain(|source| *source == starts[0] || !embedded.contains(source));
        (sources, includes)
    }

    /// Of the files with this stem that `fits` accepts, the one that shares the most folders with
    /// `from`.
    pub fn nearest(
        &self,
        from: &Path,
        stem: &str,
        fits: impl Fn(&Path) -> bool,
    ) -> Option<PathBuf> {
        let shared = |path: &Path| {
            path.iter()
                .zip(from)
                .take_while(|(one, other)| one == other)
                .count()
        };
        self.by_stem
            .get(stem)?
            .iter()
            .filter(|path| fits(path))
            .max_by_key(|path| (shared(path), *path))
            .cloned()
    }
}
