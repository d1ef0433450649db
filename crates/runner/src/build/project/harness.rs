//! Compiles a C or C++ harness against a project's build, and links it to the objects that it needs.

use std::collections::{BTreeSet, HashSet};
use std::ffi::OsString;
use std::fs;
use std::path::{Path, PathBuf};

use cgfuzz_base::error::{Context, Error, Result};
use regex::bytes::Regex;

use super::journal::{self, Call, Kind};
use super::libraries::Installed;
use super::objects::{Object, Pool, Rank, Selection, Symbols, is_among_extras};
use super::systems::{Build, BuildSystem, Extent};
use super::workspace::{FailedStep, Workspace, text_of};
use super::{Project, choice, flags};
use crate::build::{Artifact, Compiler, Language, Recipe};

/// How many include folders are added for one source, each after the compiler has missed a header.
pub(super) const MAX_ADDED_FOLDERS: usize = 32;
/// How many symbols are looked for in the text of sources at one time.
const MAX_SEARCHED_SYMBOLS: usize = 500;

/// Builds the project and the one source of `recipe`. `on_build` is told before the build system runs.
pub(crate) fn make(
    project: &Project,
    recipe: &Recipe,
    on_build: &mut dyn FnMut(&str),
) -> Result<Artifact> {
    build_until_linked(
        project,
        recipe,
        |workspace| Ok(workspace.copy_of(&recipe.sources[0])),
        &mut |news| on_build(&format!("a source file; {news}")),
        #[expect(
            clippy::redundant_closure_for_method_calls,
            reason = "the method would be for one lifetime only"
        )]
        |linker| linker.link(),
    )
}

/// Builds the project's libraries, and all the rest if `link` then returns `None`.
pub(super) fn build_until_linked<T>(
    project: &Project,
    recipe: &Recipe,
    harness_in: impl FnOnce(&Workspace) -> Result<PathBuf>,
    on_build: &mut dyn FnMut(&str),
    link: impl Fn(&Linker) -> Result<Option<T>>,
) -> Result<T> {
    let system = BuildSystem::for_project(project)?;
    let folder = project
        .folder
        .canonicalize()
        .to("read the project", &project.folder)?;
    let mut workspace = Workspace::open(
        project,
        &system.origin(&folder),
        &recipe.instrumentation,
        system.name(),
    )?;
    let harness = harness_in(&workspace)?;
    let build = Build {
        system,
        flags: &project.flags,
        harness: &harness,
    };
    let mut is_told = false;
    let mut tell = || {
        if !std::mem::replace(&mut is_told, true) {
            let sanitizers = &recipe.instrumentation.sanitizers;
            on_build(&format!(
                "building its project with {system} (sanitizers: {sanitizers})"
            ));
        }
    };
    let installed = Installed::new(&Compiler::find_cached(Language::C)?);
    let mut attempt = |workspace: &mut Workspace, extent| {
        let failure = build.run(workspace, extent, &mut tell)?;
        let linker = Linker {
            calls: journal::read(&workspace.folder),
            workspace,
            recipe,
            harness: &harness,
            installed: &installed,
            failure,
            is_last_attempt: extent == Extent::Everything,
        };
        link(&linker)
    };
    let linked = match attempt(&mut workspace, Extent::Libraries) {
        Ok(None) => attempt(&mut workspace, Extent::Everything),
        linked => linked,
    };
    if let Ok(Some(product)) = linked {
        if is_told && workspace.state.built.values().any(Option::is_some) {
            on_build("a part of its project does not build, which it does not need");
        }
        return Ok(product);
    }
    // The next run tries again, since the user may install what was missing.
    workspace.state.built.clear();
    workspace.save()?;
    Err(match linked {
        Err(Error::Compile { command, output }) => Error::Compile {
            output: workspace.with_original_paths(&output),
            command,
        },
        Err(error) => error,
        Ok(_) => unreachable!("the last attempt links whatever is missing"),
    })
}

pub(super) struct Linker<'a> {
    pub workspace: &'a Workspace,
    recipe: &'a Recipe,
    pub harness: &'a Path,
    pub installed: &'a Installed,
    pub calls: Vec<Call>,
    /// How the project's build failed, if it did.
    pub failure: Option<FailedStep>,
    is_last_attempt: bool,
}

impl Linker<'_> {
    pub fn may_build_more(&self) -> bool {
        !self.is_last_attempt && self.workspace.state.is_configured
    }

    /// Returns `None` if a header or a symbol is missing that the rest of the project may have.
    fn link(&self) -> Result<Option<Artifact>> {
        let may_build_more = self.may_build_more();
        let harness = match self.compile(self.harness, Rank::WithHarness) {
            Err(Error::Compile { output, .. })
                if may_build_more && flags::missing_header(&output).is_some() =>
            {
                return Ok(None);
            }
            Err(Error::Compile { output, .. })
                if self.failure.is_some() && flags::missing_header(&output).is_some() =>
            {
                return Err(self.failed_build(&output));
            }
            compiled => compiled?,
        };
        let mut pool = self.pool()?;
        if self.workspace.state.is_configured {
            match self.compile_more(&harness, &mut pool, may_build_more) {
                Err(Error::Compile { .. }) if may_build_more => return Ok(None),
                compiled => compiled?,
            }
        }
        let selection = pool.select(&harness, &self.installed.standard);
        match &selection.tie {
            // The rest of the build may link the harness.
            Some(_) if may_build_more => return Ok(None),
            Some(tie) => return Err(tie.error(self.workspace)),
            None => {}
        }
        let (libraries, missing) = self.libraries(&pool, &selection);
        match self.link_recipe(&selection, libraries).make(&mut |_| {}) {
            Err(Error::Compile { .. }) if !missing.is_empty() && may_build_more => Ok(None),
            Err(Error::Compile { output, .. }) if !missing.is_empty() && self.failure.is_some() => {
                Err(self.failed_build(&output))
            }
            linked => linked.map(Some),
        }
    }

    /// The objects of the build, and those of the sources that the user has named.
    pub fn pool(&self) -> Result<Pool> {
        let mut pool = Pool::read(
            self.workspace,
            &self.calls,
            self.harness,
            self.compile_direct()?,
        );
        let named = self.recipe.flags.iter().map(Path::new);
        for source in named.filter(|flag| Language::of(flag).is_some()) {
            let object = self.compile(&self.workspace.copy_of(source), Rank::Named)?;
            pool.add_named(object);
        }
        Ok(pool)
    }

    /// The flags for the installed libraries that the selection needs, and the symbols that none of them defines.
    pub fn libraries(&self, pool: &Pool, selection: &Selection) -> (Vec<String>, BTreeSet<String>) {
        let mut missing = selection.missing.clone();
        let mut libraries =
            self.installed
                .named_by(self.workspace, &self.calls, pool, &mut missing);
        // Without any of the project's code, the search could only find an installed copy of it.
        let has_code =
            selection.objects.len() > 1 || self.is_last_attempt && self.failure.is_none();
        if !missing.is_empty() && has_code {
            libraries.extend(self.installed.defining(selection, &mut missing));
        }
        (libraries, missing)
    }

    /// Compiles the sources that the build hands to the link of the harness, and of which it keeps no object.
    fn compile_direct(&self) -> Result<Vec<Object>> {
        let links = self
            .calls
            .iter()
            .filter(|link| choice::links_harness(link, &self.calls, self.harness));
        let sources: BTreeSet<_> = links
            .flat_map(|link| choice::linked_files(link, &self.calls))
            .filter(|file| Language::of(file).is_some() && file != self.harness)
            .collect();
        let mut objects = Vec::new();
        for source in sources {
            match self.compile(&source, Rank::WithHarness) {
                Ok(object) => objects.push(object),
                // It may be a driver for another engine. If it is needed, `compile_more` reports it.
                Err(Error::Compile { .. }) => {}
                Err(error) => return Err(error),
            }
        }
        Ok(objects)
    }

    /// The project's own error, which is the likely cause of the harness's.
    pub fn failed_build(&self, consequence: &str) -> Error {
        let mut step = self.failure.clone().expect("the callers have checked this");
        let is_telling = |line: &&str| line.contains("error") || line.contains("undefined");
        let first = consequence.lines().find(is_telling).unwrap_or_default();
        step.output = format!(
            "{}\nThe harness needs what was not built: {first}\n--project-flags passes options to the build system",
            step.output
        );
        step.into()
    }

    /// Compiles the sources that define a missing symbol, but of which the build has left no object.
    pub fn compile_more(
        &self,
        harness: &Object,
        pool: &mut Pool,
        may_build_more: bool,
    ) -> Result<()> {
        let mut candidates = None;
        loop {
            let selection = pool.select(harness, &self.installed.standard);
            let Some(definition) =
                pattern_for_definitions(&(&selection.missing | &selection.doubtful))
            else {
                return Ok(());
            };
            let candidates: &mut Vec<_> =
                candidates.get_or_insert_with(|| self.uncompiled_sources(may_build_more));
            let Some(place) = candidates
                .iter()
                .position(|(_, text): &(PathBuf, String)| definition.is_match(text.as_bytes()))
            else {
                return Ok(());
            };
            let (source, _) = candidates.remove(place);
            let is_built = |call: &Call| call.sources.contains(&source);
            match self.compile(&source, Rank::Program) {
                Ok(object) => pool.objects.push(object),
                // The project's own build has failed on it too, and an installed copy must not fill the gap.
                Err(error)
                    if self.calls.iter().any(is_built)
                        && !is_among_extras(&source, &self.workspace.copy) =>
                {
                    return Err(error);
                }
                Err(Error::Compile { .. }) => {}
                Err(error) => return Err(error),
            }
        }
    }

    /// With their texts: the sources that went straight into a program, or whose object is gone, and then the
    /// helpers of the harness.
    pub fn uncompiled_sources(&self, may_build_more: bool) -> Vec<(PathBuf, String)> {
        let has_object = |call: &&Call| call.kind == Kind::Object && call.output.is_file();
        let mut seen: HashSet<_> = self
            .calls
            .iter()
            .filter(has_object)
            .map(|call| call.sources[0].clone())
            .collect();
        let noted = self.calls.iter().flat_map(|call| call.sources.clone());
        let harness = text_of(self.harness);
        let stems: HashSet<_> = flags::included_names(&harness)
            .filter_map(|(name, _)| name.file_stem())
            .collect();
        let folder = self.harness.parent().unwrap_or(self.harness);
        let is_helper = |path: &PathBuf| {
            // The build system knows best how to compile the library, so it gets its chance first.
            let is_beside =
                path.starts_with(folder) && (!may_build_more || folder != self.workspace.project);
            is_beside
                || !may_build_more && path.file_stem().is_some_and(|stem| stems.contains(stem))
        };
        let outside = fs::read_dir(folder)
            .into_iter()
            .flatten()
            .flatten()
            .map(|entry| entry.path());
        let mut helpers: Vec<_> = self
            .workspace
            .files()
            .chain(outside)
            .filter(is_helper)
            .collect();
        helpers.sort_by_key(|path| (path.iter().count(), path.clone()));
        let sources = noted
            .chain(helpers)
            .filter(|path| Language::of(path).is_some() && seen.insert(path.clone()));
        let mut sources: Vec<_> = sources
            .map(|path| (text_of(&path), path))
            .map(|(text, path)| (path, text))
            .collect();
        sources.retain(|(path, text)| {
            path != self.harness && !text.contains("LLVMFuzzerTestOneInput")
        });
        sources
    }

    /// Compiles a source, unless the preprocessor gives the same text as the last time.
    pub fn compile(&self, source: &Path, rank: Rank) -> Result<Object> {
        let mut flags = flags::for_source(self.workspace, &self.calls, source);
        let mut added_folders = 0;
        let file = loop {
            let error = match self.compile_with(source, &flags) {
                Ok(file) => break file,
                Err(error) => error,
            };
            let Error::Compile { output, .. } = &error else {
                return Err(error);
            };
            if let Some(header) = flags::missing_header(output) {
                let flag = flags::flag_for_header(self.workspace, source, header);
                added_folders += 1;
                match flag
                    .filter(|flag| !flags.contains(flag) && added_folders <= MAX_ADDED_FOLDERS)
                {
                    Some(flag) => flags.push(flag),
                    None => return Err(error),
                }
            } else if flags.iter().any(|flag| flag.starts_with("-std=")) {
                // The harness may be written in a newer standard than the library.
                flags.retain(|flag| !flag.starts_with("-std="));
            } else {
                return Err(error);
            }
        };
        let symbols = Symbols::of(&fs::read(&file).to("read", &file)?).unwrap_or_default();
        Ok(Object::new(&file, source, rank, symbols))
    }

    fn compile_with(&self, source: &Path, flags: &[String]) -> Result<PathBuf> {
        let mut recipe = Recipe::new(vec![source.to_owned()]);
        recipe.instrumentation = self.recipe.instrumentation.clone();
        // The user's own folders come first and macros last, since that way both win.
        let users = self.recipe.flags.iter().filter(|flag| {
            !journal::is_linker_input(Path::new(flag)) && Language::of(Path::new(flag)).is_none()
        });
        let is_folder =
            |flag: &&OsString| flag.len() > 2 && flag.as_encoded_bytes().starts_with(b"-I");
        recipe
            .flags
            .extend(users.clone().filter(is_folder).cloned());
        recipe.flags.extend(
            flags
                .iter()
                .chain(&self.workspace.path_flags())
                .map(OsString::from),
        );
        recipe.flags.extend(users.cloned());
        let key = blake3::hash(format!("{recipe:?}").as_bytes());
        let folder = self
            .workspace
            .folder
            .join("objects")
            .join(&key.to_hex()[..16]);
        let object = folder
            .join(source.file_name().unwrap_or_default())
            .with_extension("o");
        let record = folder.join("inputs");
        let inputs = crate::build::fingerprint::of_inputs(&recipe)?.map(|hash| hash.to_string());
        if inputs.is_none() || inputs != fs::read_to_string(&record).ok() {
            fs::create_dir_all(&folder).to("create", &folder)?;
            let _ = fs::remove_file(&record);
            recipe.compile_object(source, &object)?;
            fs::write(&record, inputs.unwrap_or_default()).to("write", &record)?;
        }
        Ok(object)
    }

    /// Its first source is the object of the harness.
    pub fn link_recipe(&self, selection: &Selection, libraries: Vec<String>) -> Recipe {
        let mut seen = HashSet::new();
        let files = selection.objects.iter().map(|object| object.file.clone());
        let (archives, objects): (Vec<_>, Vec<_>) = files
            .filter(|file| seen.insert(file.clone()))
            .partition(|file| file.extension().is_some_and(|kind| kind == "a"));
        let mut recipe = Recipe::new(objects);
        recipe.instrumentation = self.recipe.instrumentation.clone();
        recipe.has_cxx_objects = selection
            .objects
            .iter()
            .any(|object| object.is_cxx || object.symbols.needed.contains("__gxx_personality_v0"));
        recipe
            .flags
            .extend(["-Wl,--as-needed".into(), "-Wl,--start-group".into()]);
        recipe
            .flags
            .extend(archives.into_iter().map(OsString::from));
        let users = self
            .recipe
            .flags
            .iter()
            .filter(|flag| Language::of(Path::new(flag)).is_none());
        recipe.flags.extend(users.cloned());
        recipe
            .flags
            .extend(libraries.into_iter().map(OsString::from));
        recipe
            .flags
            .extend(["-Wl,--end-group".into(), "-Wl,--no-as-needed".into()]);
        recipe
    }
}

/// Matches source text that seems to define one of the symbols: a function with its body, or a variable.
fn pattern_for_definitions(symbols: &BTreeSet<String>) -> Option<Regex> {
    let plain_name = |symbol: &String| {
        let demangled = addr2line::demangle_auto(symbol.into(), None);
        let qualified = demangled.split(['(', '<', '[']).next()?;
        Some(regex::escape(
            qualified
                .rsplit([':', ' '])
                .next()
                .filter(|name| !name.is_empty())?,
        ))
    };
    let names: Vec<_> = symbols
        .iter()
        .filter_map(plain_name)
        .take(MAX_SEARCHED_SYMBOLS)
        .collect();
    let rest = r"\s*(?:\([^;{]*\)[^;{]*\{|(?:\[[^\]]*\])*\s*[=;])";
    let pattern = format!(
        r"(?m-u)(?:^|[\w*&>][ \t]+[*&]*|::)(?:{}){rest}",
        names.join("|")
    );
    Regex::new(&pattern).ok().filter(|_| !names.is_empty())
}

#[test]
fn a_definition_is_told_from_a_call() {
    let symbols = ["parse", "table", "_ZN3lib4Scan4nextEi"]
        .map(str::to_owned)
        .into();
    let pattern = pattern_for_definitions(&symbols).unwrap();
    for text in [
        "int parse(const char *p)\n{",
        "int\nparse(void) {",
        "const int table[2] = {",
        "int Scan::next(int) const {",
    ] {
        assert!(pattern.is_match(text.as_bytes()), "{text}");
    }
    for text in [
        "int parse(void);",
        "  if (parse(p)) {",
        "int reparse(void) {",
        "  return parse(p);",
    ] {
        assert!(!pattern.is_match(text.as_bytes()), "{text}");
    }
}
