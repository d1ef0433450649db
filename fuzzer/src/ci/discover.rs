//! Finds a repository's harnesses, and guesses how each is built and where its seeds are.

use std::collections::{BTreeMap, BTreeSet};
use std::ffi::OsStr;
use std::fs;
use std::path::{Path, PathBuf};
use std::sync::LazyLock;

use cgfuzz_base::files;
use cgfuzz_base::text::shell_word;
use cgfuzz_runner::build::Language;
use cgfuzz_triage::subject;
use regex::Regex;

const MAX_DEPTH: usize = 12;
const MAX_SOURCE_BYTES: usize = 4 << 20;
/// Folders of other people's code, and of what is generated.
const SKIPPED: [&str; 9] = [
    "node_modules",
    "site-packages",
    "target",
    "third_party",
    "third-party",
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
static INCLUDE: LazyLock<Regex> =
    LazyLock::new(|| pattern(r#"(?m)^\s*#\s*include\s*["<]([^">\n]+)"#));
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
        let is_ambiguous = sources
            .iter()
            .any(|other| other != source && stem(other) == stem(source));
        let long = source.with_extension("");
        let wanted = subject::default_name(if is_ambiguous {
            &long
        } else {
            Path::new(stem(source))
        });
        let numbered = (2..).map(|number| format!("{wanted}_{number}"));
        let name = [wanted.clone()]
            .into_iter()
            .chain(numbered)
            .find(|name| taken.insert(name.clone()))
            .unwrap_or_default();
        let mut keys = tree.recipe(source, &name);
        let is_beside = |other: &&&PathBuf| folder(other) == folder(source);
        let is_alone = sources.iter().filter(is_beside).count() == 1;
        keys.extend(tree.inputs(source, is_alone));
        Harness {
            name,
            source: (*source).clone(),
            keys,
        }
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
                && path.iter().count() < MAX_DEPTH
            {
                self.scan(&path);
            }
        }
    }

    fn read(&self, path: &Path) -> String {
        String::from_utf8_lossy(
            &files::read_limited(&self.root.join(path), MAX_SOURCE_BYTES).unwrap_or_default(),
        )
        .into_owned()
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

    /// The configuration keys that say how to build the harness and where its program is.
    fn recipe(&self, source: &Path, name: &str) -> Vec<(&'static str, String)> {
        let word = |text: &str| shell_word(text).into_owned();
        if source
            .extension()
            .is_some_and(|extension| extension == "rs")
        {
            let package = source
                .ancestors()
                .find(|above| self.root.join(above).join("Cargo.toml").is_file());
            let package = package.unwrap_or(Path::new(""));
            let platform = format!("{}-unknown-linux-gnu", std::env::consts::ARCH);
            let build = format!(
                "cargo fuzz build --fuzz-dir {} {}",
                word(&text(package)),
                word(stem(source))
            );
            let programs = package.join("target").join(platform).join("release");
            let program = text(&programs.join(stem(source)));
            return vec![("build", build), ("target", program)];
        } else if Language::of(source).is_none() {
            return vec![("target", text(source))];
        }
        let (sources, includes) = self.companions(source);
        let flags = includes
            .iter()
            .map(|include| word(&format!("-I{}", text(include))))
            .collect::<Vec<_>>()
            .join(" ");
        if sources.len() == 1 {
            return [("target", text(source)), ("cflags", flags)]
                .into_iter()
                .filter(|(_, value)| !value.is_empty())
                .collect();
        }
        let sources = sources
            .iter()
            .map(|path| word(&text(path)))
            .collect::<Vec<_>>()
            .join(" ");
        let program = format!("cgfuzz-build/{name}");
        let output = word(&program);
        let build = format!("cgfuzz build {sources} -o {output} -- {flags} -lm");
        vec![("build", build), ("target", program)]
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
            for found in INCLUDE.captures_iter(&self.read(&file)) {
                let named = Path::new(&found[1]);
                let beside = self.root.join(folder(&file)).join(named);
                let header = if beside.is_file() && found[0].contains('"') {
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

    /// Looks for seeds and a dictionary under the names that projects and OSS-Fuzz give them. A plain `seeds`
    /// folder counts only if the harness `is_alone` in its folder.
    fn inputs(&self, source: &Path, is_alone: bool) -> Vec<(&'static str, String)> {
        let stem = stem(source);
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
            .map(|name| name.replace("{}", stem))
            .collect();
        let dictionaries = ["{}.dict", "dict/{}.dict", "dictionaries/{}.dict"]
            .map(|name| name.replace("{}", stem));
        let found = [
            ("seeds", first(&seeds, Path::is_dir)),
            ("dict", first(&dictionaries, Path::is_file)),
        ];
        found
            .into_iter()
            .filter_map(|(key, path)| Some((key, path?)))
            .collect()
    }
}
