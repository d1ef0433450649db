//! Finds a repository's harnesses, the project that each is built against, and its seeds.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

use cgfuzz_base::text::shell_word;
use cgfuzz_runner::build::project::BuildSystem;
use cgfuzz_runner::build::{Language, cargo};
use cgfuzz_triage::subject;

use super::tree::{SourceTree, folder, operand, stem, text};

const SEED_FOLDERS: [&str; 5] = ["seed_corpus", "inputs", "testcases", "in", "corpus"];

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

pub fn harnesses(root: &Path) -> Vec<Harness> {
    let tree = SourceTree::of(root);
    let sources: BTreeSet<_> = tree.files().filter(|path| tree.is_harness(path)).collect();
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
        harness.name = free_name(&wanted, &mut taken);
        let is_beside = |other: &&&PathBuf| folder(other) == folder(source);
        let is_alone = sources.iter().filter(is_beside).count() == 1;
        harness.keys.extend(tree.inputs(source, &short, is_alone));
        harness
    };
    sources.iter().map(describe).collect()
}

/// Takes `wanted`, or else the first of `NAME_2`, `NAME_3` and so on that is free.
pub fn free_name(wanted: &str, taken: &mut BTreeSet<String>) -> String {
    let numbered = (2..).map(|number| format!("{wanted}_{number}"));
    let mut names = [wanted.to_owned()].into_iter().chain(numbered);
    names
        .find(|name| taken.insert(name.clone()))
        .unwrap_or_default()
}

impl SourceTree<'_> {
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
        let (sources, includes) = self.companions(&[harness.to_owned()]);
        let mut flags: Vec<_> = includes
            .iter()
            .map(|include| format!("-I{}", text(include)))
            .collect();
        for source in &sources[1..] {
            let path = operand(source);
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

    /// The project that has the code which the harness calls.
    fn c_project(&self, harness: &Path) -> Option<(PathBuf, BuildSystem)> {
        let (sources, includes) = self.companions(&[harness.to_owned()]);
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
            let mut beside = self.files().filter(|path| {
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
