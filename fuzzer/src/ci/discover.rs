//! Finds a repository's harnesses, the project that each is built against, and its seeds.

use std::collections::{BTreeMap, BTreeSet};
use std::ffi::OsStr;
use std::fs;
use std::path::{Path, PathBuf};
use std::sync::LazyLock;

use cgfuzz_base::files;
use cgfuzz_base::text::shell_word;
use cgfuzz_runner::build::project::{BuildSystem, included_names, is_generated_folder, python};
use cgfuzz_runner::build::{Language, cargo};
use cgfuzz_triage::subject;
use regex::Regex;

const MAX_DEPTH: usize = 12;
const MAX_SOURCE_BYTES: usize = 4 << 20;
const SEED_FOLDERS: [&str; 5] = ["seed_corpus", "inputs", "testcases", "in", "corpus"];
/// Folders of other people's code, and of what is generated.
const SKIPPED: [&str; 10] = [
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
];

fn pattern(text: &str) -> Regex {
    Regex::new(text).expect("the patterns here are valid")
}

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

/// A harness that was found. Its paths are relative to the folder that was searched.
#[derive(Debug, Default)]
pub struct Harness {
    pub name: String,
    pub source: PathBuf,
    /// The keys and values to write for this target in the configuration file, in order.
    pub keys: Vec<(&'static str, String)>,
    /// What builds the code under test, such as `cmake`. `None` if cgfuzz compiles or loads the files itself.
    pub build_system: Option<&'static str>,
    /// Why the target will not build as things are.
    pub obstacle: Option<String>,
}

/// A repository's files, by their names without the extension.
struct SourceTree<'a> {
    root: &'a Path,
    by_stem: BTreeMap<String, Vec<PathBuf>>,
}

fn stem(path: &Path) -> &str {
    path.file_stem().and_then(OsStr::to_str).unwrap_or_default()
}

fn folder(path: &Path) -> &Path {
    path.parent().unwrap_or(Path::new(""))
}

fn text(path: &Path) -> String {
    if path == "" {
        ".".to_owned()
    } else {
        path.to_string_lossy().into_owned()
    }
}

pub fn harnesses(root: &Path) -> Vec<Harness> {
    let mut tree = SourceTree {
        root,
        by_stem: BTreeMap::new(),
    };
    tree.scan(Path::new(""));
    let sources: BTreeSet<_> = tree
        .by_stem
        .values()
        .flatten()
        .filter(|path| tree.is_harness(path))
        .collect();
    let mut taken = BTreeSet::new();
    let describe = |source: &&PathBuf| {
        let mut harness = tree.recipe(source);
        let is_ambiguous = sources
            .iter()
            .any(|other| other != source && stem(other) == stem(source));
        let long = source.with_extension("");
        let short = harness.name.clone();
        let wanted = subject::default_name(if is_ambiguous {
            &long
        } else {
            Path::new(&short)
        });
        let numbered = (2..).map(|number| format!("{wanted}_{number}"));
        harness.name = [wanted.clone()]
            .into_iter()
            .chain(numbered)
            .find(|name| taken.insert(name.clone()))
            .unwrap_or_default();
        let is_beside = |other: &&&PathBuf| folder(other) == folder(source);
        let is_alone = sources.iter().filter(is_beside).count() == 1;
        harness.keys.extend(tree.inputs(source, &short, is_alone));
        harness
    };
    sources.iter().map(describe).collect()
}

impl SourceTree<'_> {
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

    fn read(&self, path: &Path) -> String {
        let bytes = files::read_limited(&self.root.join(path), MAX_SOURCE_BYTES);
        cgfuzz_base::text::decode(&bytes.unwrap_or_default()).into_owned()
    }

    fn is_harness(&self, path: &Path) -> bool {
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

    /// The harness with the keys that say how to build it, under the name of its program.
    fn recipe(&self, source: &Path) -> Harness {
        let mut harness = Harness {
            name: stem(source).to_owned(),
            source: source.to_owned(),
            keys: vec![("target", text(source))],
            ..Harness::default()
        };
        if cargo::is_source(source) {
            harness.build_system = Some("cargo");
            match cargo::Binary::of(&self.root.join(source)) {
                Ok(binary) => harness.name = binary.name,
                Err(error) => harness.obstacle = Some(error.to_string()),
            }
        } else if Language::of(source).is_none() {
            let project = self.python_project(source);
            harness.build_system = project.map(|_| "python");
            harness
                .keys
                .extend(project.map(|project| ("project", text(project))));
        } else if let Some((project, system)) = self.c_project(source) {
            let tool = system.missing_tool(&self.root.join(&project));
            harness.obstacle =
                tool.map(|tool| format!("its project needs {tool}, and there is none on the PATH"));
            harness.build_system = Some(system.name());
            harness.keys.push(("project", text(&project)));
        } else {
            let flags = self.flags_without_project(source);
            harness
                .keys
                .extend((!flags.is_empty()).then_some(("cflags", flags)));
        }
        harness
    }

    /// The include folders and the further sources of a harness whose code has no build system.
    fn flags_without_project(&self, harness: &Path) -> String {
        let (sources, includes) = self.companions(harness);
        let mut flags: Vec<_> = includes
            .iter()
            .map(|include| format!("-I{}", text(include)))
            .collect();
        for source in &sources[1..] {
            // A name such as `-a.c` must not be taken for an option.
            let mut path = text(source);
            if path.starts_with(['-', '@']) {
                path.insert_str(0, "./");
            }
            match (Language::of(harness), Language::of(source)) {
                (Some(Language::Cxx), Some(Language::C)) => {
                    flags.extend(["-xc".to_owned(), path, "-xnone".to_owned()]);
                }
                (Some(Language::C), Some(Language::Cxx)) => {
                    flags.extend([path, "-lstdc++".to_owned()]);
                }
                _ => flags.push(path),
            }
        }
        let words: Vec<_> = flags.iter().map(|flag| shell_word(flag)).collect();
        words.join(" ")
    }

    /// The nearest folder above the harness that is a Python package's, or that has its modules in `src`.
    fn python_project<'a>(&self, source: &'a Path) -> Option<&'a Path> {
        let has_modules = |above: &Path| {
            let mut files = self.by_stem.values().flatten();
            files.any(|path| {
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

    /// The project that has the code which the harness calls.
    fn c_project(&self, harness: &Path) -> Option<(PathBuf, BuildSystem)> {
        let (sources, includes) = self.companions(harness);
        // The harness's own folder may have a Makefile too, so the library's files say more than it does.
        let of_library = sources
            .iter()
            .filter(|path| !path.starts_with(folder(harness)));
        let places = of_library
            .map(|path| folder(path))
            .chain(includes.iter().map(PathBuf::as_path));
        let mut places =
            places.filter(|place| !place.starts_with(folder(harness)) || folder(harness) == "");
        let from_library = places
            .clone()
            .find_map(|place| self.project_holding(place, harness));
        let has_library = places.next().is_some();
        // A build file among the harnesses does not build a library that lies elsewhere.
        let from_harness = || {
            self.project_holding(folder(harness), harness)
                .filter(|(project, _)| !has_library || project != folder(harness) || project == "")
        };
        from_library
            .or_else(from_harness)
            .or_else(|| self.project_in_build_folder())
    }

    /// Of the projects at or above `place`, the outermost that has the harness too, or else the outermost.
    fn project_holding(&self, place: &Path, harness: &Path) -> Option<(PathBuf, BuildSystem)> {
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
    fn project_in_build_folder(&self) -> Option<(PathBuf, BuildSystem)> {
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

    /// Follows the harness's includes. Returns the sources to compile, which are the harness and, for each
    /// header `x.h`, a source such as `x.c`. Also returns the folders to pass with `-I`.
    fn companions(&self, harness: &Path) -> (Vec<PathBuf>, BTreeSet<PathBuf>) {
        let mut sources = vec![harness.to_owned()];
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
                let is_library = |path: &Path| {
                    Language::of(path).is_some()
                        && !self.is_harness(path)
                        && !C_MAIN.is_match(&self.read(path))
                };
                if Language::of(&header).is_some() {
                    embedded.insert(header.clone());
                } else if let Some(source) = self
                    .nearest(&header, stem(&header), is_library)
                    .filter(|path| !sources.contains(path))
                {
                    sources.push(source.clone());
                    waiting.push(source);
                }
                waiting.push(header);
            }
        }
        sources.retain(|source| source == harness || !embedded.contains(source));
        (sources, includes)
    }

    /// Of the files with this stem that `fits` accepts, the one that shares the most folders with
    /// `from`.
    fn nearest(&self, from: &Path, stem: &str, fits: impl Fn(&Path) -> bool) -> Option<PathBuf> {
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

    /// Looks for seeds and a dictionary under the names that projects and OSS-Fuzz give them. Those that are not
    /// named after the harness count only if it `is_alone` in its folder.
    fn inputs(&self, source: &Path, program: &str, is_alone: bool) -> Vec<(&'static str, String)> {
        let with_names =
            |pattern: &str| [stem(source), program].map(|name| pattern.replace("{}", name));
        let first = |names: &[String], fits: fn(&Path) -> bool| {
            let places = source
                .ancestors()
                .skip(1)
                .take(2)
                .flat_map(|above| names.iter().map(move |name| above.join(name)));
            places
                .into_iter()
                .find(|path| fits(&self.root.join(path)))
                .map(|path| text(&path))
        };
        let own = [
            "{}_seeds",
            "{}_seed_corpus",
            "{}_corpus",
            "seeds/{}",
            "corpus/{}",
            "corpora/{}",
        ]
        .into_iter();
        let seeds: Vec<_> = own
            .chain(is_alone.then_some("seeds"))
            .flat_map(with_names)
            .collect();
        let dictionaries = ["{}.dict", "dict/{}.dict", "dictionaries/{}.dict"]
            .map(with_names)
            .concat();
        let usual_seeds = || {
            let mut paths = SEED_FOLDERS.iter().map(|name| folder(source).join(name));
            paths
                .find(|path| is_alone && self.root.join(path).is_dir())
                .map(|path| text(&path))
        };
        let only_dictionary = || {
            let mut beside = self.by_stem.values().flatten().filter(|path| {
                folder(path) == folder(source)
                    && path.extension().is_some_and(|kind| kind == "dict")
            });
            let only = beside
                .next()
                .filter(|_| is_alone && beside.next().is_none());
            only.map(|path| text(path))
        };
        let found = [
            ("seeds", first(&seeds, Path::is_dir).or_else(usual_seeds)),
            (
                "dict",
                first(&dictionaries, Path::is_file).or_else(only_dictionary),
            ),
        ];
        found
            .into_iter()
            .filter_map(|(key, path)| Some((key, path?)))
            .collect()
    }
}
