//! Picks the objects that define what a harness needs, as a linker picks the members of an archive.
//!
//! To link objects and not libraries puts all the code into the program, and lets a harness call functions that
//! a shared library hides. It also works for a project that makes only programs.

use std::collections::{BTreeMap, BTreeSet, HashMap, HashSet};
use std::ffi::OsStr;
use std::fs;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use object::read::archive::ArchiveFile;
use object::{Object as _, ObjectSymbol};

use super::choice::{self, Tie};
use super::journal::{Call, Kind};
use super::workspace::Workspace;

const EXTRA_FOLDERS: [&str; 10] = [
    "test",
    "tests",
    "testing",
    "example",
    "examples",
    "samples",
    "bench",
    "benchmark",
    "benchmarks",
    "demo",
];
const MAX_DEPTH: usize = 32;

/// Whether the file lies among the tests or examples of the project in `root`.
pub(super) fn is_among_extras(path: &Path, root: &Path) -> bool {
    let inside = path.strip_prefix(root).unwrap_or(Path::new(""));
    inside.iter().any(|part| {
        EXTRA_FOLDERS
            .iter()
            .any(|name| part.eq_ignore_ascii_case(name))
    })
}

/// Where several objects define a symbol, the one of the first rank is taken.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Rank {
    /// The user has named its source.
    Named,
    /// The project's own build links it with the harness.
    WithHarness,
    Library,
    Program,
    /// It may be a mock.
    Extra,
    HasMain,
}

#[derive(Debug, Default)]
pub(super) struct Symbols {
    pub strong: HashSet<String>,
    pub weak: HashSet<String>,
    pub needed: BTreeSet<String>,
    /// It has code that runs before `main`. The sanitizers' own is in sections with a priority in their names.
    has_constructor: bool,
}

impl Symbols {
    pub fn of(bytes: &[u8]) -> Option<Self> {
        let file = object::File::parse(bytes).ok()?;
        let mut symbols = Self {
            has_constructor: file.section_by_name(".init_array").is_some(),
            ..Self::default()
        };
        for symbol in file.symbols().filter(ObjectSymbol::is_global) {
            let name = symbol.name().unwrap_or_default();
            let name = name
                .split_once("@@")
                .map_or(name, |(plain, _)| plain)
                .to_owned();
            match (symbol.is_undefined(), symbol.is_weak()) {
                (true, true) => false,
                (true, false) => symbols.needed.insert(name),
                (false, false) if !symbol.is_common() => symbols.strong.insert(name),
                (false, _) => symbols.weak.insert(name),
            };
        }
        Some(symbols)
    }

    fn defined(&self) -> impl Iterator<Item = &String> {
        self.strong.iter().chain(&self.weak)
    }
}

#[derive(Debug)]
pub(super) struct Object {
    /// The object's file, or the archive that holds it.
    pub file: PathBuf,
    /// What it was compiled from. If that is not known, its own name.
    pub source: PathBuf,
    /// Its position in each of the project's own links of the harness, by the number of the call.
    pub positions: BTreeMap<usize, usize>,
    /// The numbers of the calls that link it into a shared library or straight into a program.
    pub links: BTreeSet<usize>,
    pub is_cxx: bool,
    pub rank: Rank,
    /// The library that it went into.
    pub library: Option<PathBuf>,
    pub symbols: Symbols,
}

impl Object {
    pub fn new(file: &Path, source: &Path, rank: Rank, symbols: Symbols) -> Self {
        Self {
            file: file.to_owned(),
            source: source.to_owned(),
            positions: BTreeMap::new(),
            links: BTreeSet::new(),
            is_cxx: is_cxx(source),
            rank: if symbols.strong.contains("main") {
                Rank::HasMain
            } else {
                rank
            },
            library: None,
            symbols,
        }
    }
}

/// All the objects that a build has made.
#[derive(Default)]
pub(super) struct Pool {
    pub objects: Vec<Object>,
    /// The names of the project's own libraries, as after `-l`.
    pub library_names: HashSet<String>,
    /// The places in `objects` of what a linker gets from each object file, archive or source.
    contents: HashMap<PathBuf, Vec<usize>>,
}

/// The objects for one harness.
pub(super) struct Selection<'a> {
    pub objects: Vec<&'a Object>,
    /// What none of them defines, and the toolchain's libraries do not either.
    pub missing: BTreeSet<String>,
    /// What was found only among tests or beside a `main`. The real definition may have failed to compile.
    pub doubtful: BTreeSet<String>,
    /// The first symbol whose definition was a mere guess.
    pub tie: Option<Tie<'a>>,
}

impl Pool {
    /// `direct` are the objects of the sources that the build compiles in the very call that links the harness.
    pub fn read(
        workspace: &Workspace,
        calls: &[Call],
        harness: &Path,
        direct: Vec<Object>,
    ) -> Self {
        let compiled: HashMap<_, _> = calls
            .iter()
            .filter(|call| call.kind == Kind::Object)
            .map(|call| (&call.output, call))
            .collect();
        let mut files: BTreeMap<&PathBuf, (Rank, Option<&PathBuf>)> = compiled
            .keys()
            .map(|&file| (file, (Rank::Program, None)))
            .collect();
        let mut pool = Self::default();
        for link in calls.iter().filter(|call| call.kind != Kind::Object) {
            let is_library = link.kind == Kind::SharedLibrary;
            pool.library_names
                .extend(library_name(&link.output).filter(|_| is_library));
            for input in link
                .inputs
                .iter()
                .filter(|input| input.extension().is_some_and(|kind| kind == "o"))
            {
                let (rank, library) = files.entry(input).or_insert((Rank::Program, None));
                if is_library {
                    *rank = Rank::Library;
                    *library = Some(&link.output);
                }
            }
        }
        let mut by_content = HashMap::new();
        for (file, (rank, library)) in files {
            let bytes = fs::read(file).unwrap_or_default();
            let Some(symbols) = Symbols::of(&bytes) else {
                continue;
            };
            let source = compiled.get(file).map(|call| &call.sources[0]);
            let is_extra = source.is_some_and(|source| is_among_extras(source, &workspace.copy));
            let mut object = Object::new(
                file,
                source.unwrap_or(file),
                if is_extra { Rank::Extra } else { rank },
                symbols,
            );
            object.library = library.cloned();
            by_content.insert(blake3::hash(&bytes), pool.objects.len());
            pool.add(file, object);
        }
        for object in direct {
            pool.add(&object.source.clone(), object);
        }
        let mut archives = Vec::new();
        for folder in [workspace.build_folder(), workspace.copy.clone()] {
            find_archives(&folder, 0, &mut archives);
        }
        archives.sort();
        for archive in archives {
            pool.add_archive(&archive, &by_content, calls, &workspace.copy);
        }
        pool.follow_links(calls, harness);
        pool.contents.clear();
        pool.objects
            .retain(|object| !object.symbols.strong.contains("LLVMFuzzerTestOneInput"));
        pool
    }

    fn add(&mut self, holder: &Path, object: Object) {
        let places = self.contents.entry(holder.to_owned()).or_default();
        places.push(self.objects.len());
        self.objects.push(object);
    }

    /// Notes which objects the project's build links together, and in what order with the harness.
    fn follow_links(&mut self, calls: &[Call], harness: &Path) {
        let links = calls.iter().enumerate();
        for (number, link) in links.filter(|(_, call)| call.kind != Kind::Object) {
            let has_harness = choice::links_harness(link, calls, harness);
            let mut files = choice::linked_files(link, calls);
            if !has_harness && link.kind == Kind::Program {
                // A test may link a library to a stand-in for another, so a program's libraries say nothing.
                files.retain(|file| link.inputs.contains(file) && library_name(file).is_none());
            }
            let places = files.iter().filter_map(|file| self.contents.get(file));
            for (position, &place) in places.flatten().enumerate() {
                let object = &mut self.objects[place];
                object.links.insert(number);
                if has_harness && object.rank != Rank::HasMain {
                    object.rank = Rank::WithHarness;
                    object.positions.entry(number).or_insert(position);
                }
            }
        }
    }

    /// Adds the object of a source that the user has named. It stays a part of its library.
    pub fn add_named(&mut self, mut object: Object) {
        if let Some(built) = self
            .objects
            .iter()
            .find(|built| built.source == object.source)
        {
            object.library.clone_from(&built.library);
            object.links.clone_from(&built.links);
        }
        self.objects.push(object);
    }

    /// Marks the objects that are members of the archive, and adds the members that no noted call has made.
    fn add_archive(
        &mut self,
        path: &Path,
        by_content: &HashMap<blake3::Hash, usize>,
        calls: &[Call],
        root: &Path,
    ) {
        let bytes = fs::read(path).unwrap_or_default();
        let Ok(archive) = ArchiveFile::parse(&*bytes) else {
            return;
        };
        self.library_names.extend(library_name(path));
        for member in archive.members().map_while(Result::ok) {
            let name = Path::new(OsStr::from_bytes(member.name()));
            let content = if member.is_thin() {
                fs::read(path.with_file_name(name)).unwrap_or_default()
            } else {
                member.data(&*bytes).unwrap_or_default().to_vec()
            };
            if let Some(&place) = by_content.get(&blake3::hash(&content)) {
                self.contents
                    .entry(path.to_owned())
                    .or_default()
                    .push(place);
                let object = &mut self.objects[place];
                if object.rank == Rank::Program {
                    object.rank = Rank::Library;
                }
                object.library.get_or_insert_with(|| path.to_owned());
                continue;
            }
            // A member that differs from the object of its name is left from before an edit.
            let is_noted = calls
                .iter()
                .any(|call| call.output.file_name() == name.file_name());
            let symbols = Symbols::of(&content).filter(|symbols| !is_noted && !is_ours(symbols));
            if let Some(symbols) = symbols {
                let rank = if is_among_extras(path, root) {
                    Rank::Extra
                } else {
                    Rank::Program
                };
                let mut object = Object::new(path, &path.join(name), rank, symbols);
                object.library = Some(path.to_owned());
                self.add(path, object);
            }
        }
    }

    /// `standard` are the symbols of the toolchain's libraries.
    pub fn select<'a>(&'a self, harness: &'a Object, standard: &HashSet<String>) -> Selection<'a> {
        let mut definers: HashMap<&str, Vec<&Object>> = HashMap::new();
        for object in &self.objects {
            for name in object.symbols.defined() {
                definers.entry(name).or_default().push(object);
            }
        }
        let mut objects = vec![harness];
        let mut defined: HashSet<_> = harness.symbols.defined().collect();
        let mut strong: HashSet<_> = harness.symbols.strong.iter().collect();
        let mut missing = BTreeSet::new();
        let mut doubtful = BTreeSet::new();
        let mut tie = None;
        let mut whole_libraries = HashSet::new();
        let mut next = 0;
        while let Some(&user) = objects.get(next) {
            next += 1;
            let is_mate = |other: &Object| user.library.is_some() && other.library == user.library;
            // A library's constructors may register what nothing calls by name.
            let is_new_library = user
                .library
                .as_ref()
                .is_some_and(|library| whole_libraries.insert(library));
            let mates = self
                .objects
                .iter()
                .filter(|other| is_new_library && is_mate(other));
            let mut constructors =
                mates.filter(|other| other.symbols.has_constructor && other.rank < Rank::HasMain);
            let mut needed = user.symbols.needed.iter();
            loop {
                let clashes = |other: &Object| {
                    other
                        .symbols
                        .strong
                        .iter()
                        .any(|name| strong.contains(name))
                };
                let is_taken =
                    |other: &Object| objects.iter().any(|taken| std::ptr::eq(*taken, other));
                let found = if let Some(name) = needed.find(|name| !defined.contains(name)) {
                    let is_standard = standard.contains(name);
                    // Only a library's own code gets its replacement of a standard function.
                    let candidates = definers.get(name.as_str()).into_iter().flatten().copied();
                    let candidates = candidates.filter(|other| !is_standard || is_mate(other));
                    let mut equals = choice::least(candidates.collect(), |other| {
                        (
                            clashes(other),
                            other.rank,
                            !is_mate(other),
                            !other.symbols.strong.contains(name),
                        )
                    });
                    // Weak definitions, such as those of inline functions, are meant to be alike.
                    if equals.len() > 1 && equals[0].symbols.strong.contains(name) {
                        equals = choice::narrow(&equals, user, &definers);
                        tie = tie.or_else(|| Tie::among(name, &equals));
                    }
                    let best = equals.first().copied();
                    missing.extend((best.is_none() && !is_standard).then(|| name.clone()));
                    doubtful.extend(
                        best.filter(|best| best.rank >= Rank::Extra)
                            .map(|_| name.clone()),
                    );
                    best
                } else if let Some(other) = constructors.next() {
                    Some(other).filter(|other| !clashes(other) && !is_taken(other))
                } else {
                    break;
                };
                if let Some(found) = found {
                    defined.extend(found.symbols.defined());
                    strong.extend(&found.symbols.strong);
                    objects.push(found);
                }
            }
        }
        missing.retain(|name| !is_from_runtime(name));
        Selection {
            objects,
            missing,
            doubtful,
            tie,
        }
    }
}

pub(super) fn is_cxx(source: &Path) -> bool {
    crate::build::Language::of(source) == Some(crate::build::Language::Cxx)
}

/// Whether cgfuzz has compiled it. Its source is then gone, if the journal does not have it.
fn is_ours(symbols: &Symbols) -> bool {
    symbols
        .needed
        .iter()
        .any(|name| name.starts_with("__sanitizer_cov_"))
}

/// Symbols that come from the sanitizers, cgfuzz's runtime, the start files or the linker.
fn is_from_runtime(name: &str) -> bool {
    const BEGINNINGS: [&str; 16] = [
        "__asan_",
        "__msan_",
        "__tsan_",
        "__lsan_",
        "__ubsan_",
        "__sanitizer_",
        "__sancov_",
        "__gcov_",
        "__start_",
        "__stop_",
        "__stack_chk_",
        "__cpu_",
        "__afl_",
        "llvm_gc",
        "cgfuzz_",
        "LLVMFuzzer",
    ];
    const NAMES: [&str; 9] = [
        "_GLOBAL_OFFSET_TABLE_",
        "__dso_handle",
        "_DYNAMIC",
        "_end",
        "_etext",
        "__tls_get_addr",
        "atexit",
        "at_quick_exit",
        "pthread_atfork",
    ];
    NAMES.contains(&name) || BEGINNINGS.iter().any(|start| name.starts_with(start))
}

/// `z` for `libz.so.1` and `libz.a`.
pub(super) fn library_name(path: &Path) -> Option<String> {
    let name = path.file_name()?.to_str()?.strip_prefix("lib")?;
    let stem = name
        .strip_suffix(".a")
        .or_else(|| name.split(".so").next())?;
    Some(stem.to_owned())
}

fn find_archives(folder: &Path, depth: usize, found: &mut Vec<PathBuf>) {
    for entry in fs::read_dir(folder).into_iter().flatten().flatten() {
        let path = entry.path();
        match entry.file_type() {
            Ok(kind) if kind.is_dir() && depth < MAX_DEPTH => {
                find_archives(&path, depth + 1, found);
            }
            Ok(kind) if kind.is_file() && path.extension().is_some_and(|kind| kind == "a") => {
                found.push(path);
            }
            _ => {}
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn object(name: &str, rank: Rank, defines: &str, needs: &str) -> Object {
        let symbols = Symbols {
            strong: defines.split_whitespace().map(str::to_owned).collect(),
            needed: needs.split_whitespace().map(str::to_owned).collect(),
            has_constructor: name.contains("registers"),
            ..Symbols::default()
        };
        let mut object = Object::new(Path::new(name), Path::new(name), rank, symbols);
        object.library = name.split_once('/').map(|(library, _)| library.into());
        object
    }

    #[test]
    fn the_library_is_taken_before_a_mock_and_libc_before_a_shim() {
        let pool = Pool {
            objects: vec![
                object("mock", Rank::Extra, "parse", ""),
                object("tool", Rank::Program, "main parse", ""),
                object(
                    "lib/parse",
                    Rank::Library,
                    "parse",
                    "lex malloc inflate __asan_init",
                ),
                object("lib/lex", Rank::Library, "lex", "parse"),
                object("lib/unused", Rank::Library, "unused", "absent"),
                object("lib/registers", Rank::Library, "", ""),
                object("shim/malloc", Rank::Library, "malloc", ""),
            ],
            ..Pool::default()
        };
        let harness = object("harness", Rank::WithHarness, "", "parse");
        let selection = pool.select(&harness, &HashSet::from(["malloc".to_owned()]));
        let files: Vec<_> = selection
            .objects
            .iter()
            .map(|one| one.file.to_str().unwrap())
            .collect();
        assert_eq!(files, ["harness", "lib/parse", "lib/lex", "lib/registers"]);
        assert_eq!(Vec::from_iter(selection.missing), ["inflate"]);
    }

    #[test]
    fn only_different_sources_that_nothing_decides_between_are_a_tie() {
        let chosen = |needs: &str, change: fn(&mut [Object])| {
            let mut pool = Pool::default();
            pool.objects
                .push(object("a/null", Rank::Library, "parse", ""));
            pool.objects
                .push(object("b/real", Rank::Library, "parse reset", ""));
            change(&mut pool.objects);
            let harness = object("harness", Rank::WithHarness, "", needs);
            let selection = pool.select(&harness, &HashSet::new());
            let file = selection.objects[1].file.display().to_string();
            selection.tie.map_or(file, |_| "tie".to_owned())
        };
        assert_eq!(chosen("parse", |_| {}), "tie");
        assert_eq!(chosen("parse reset", |_| {}), "b/real");
        assert_eq!(
            chosen("parse", |all| all[1].source = "a/null".into()),
            "a/null"
        );
        let in_one_link = |all: &mut [Object]| {
            all[0].positions.insert(0, 2);
            all[1].positions.insert(0, 1);
        };
        assert_eq!(chosen("parse", in_one_link), "b/real");
        let in_two_links = |all: &mut [Object]| {
            all[0].positions.insert(0, 2);
            all[1].positions.insert(1, 1);
        };
        assert_eq!(chosen("parse", in_two_links), "tie");
    }
}
