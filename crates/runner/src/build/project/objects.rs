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
    pub is_cxx: bool,
    pub rank: Rank,
    /// The library that it went into.
    pub library: Option<PathBuf>,
    pub symbols: Symbols,
}

impl Object {
    pub fn new(file: &Path, is_cxx: bool, rank: Rank, symbols: Symbols) -> Self {
        Self {
            file: file.to_owned(),
            is_cxx,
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
}

/// The objects for one harness.
pub(super) struct Selection<'a> {
    pub objects: Vec<&'a Object>,
    /// What none of them defines, and the toolchain's libraries do not either.
    pub missing: BTreeSet<String>,
    /// What was found only among tests or beside a `main`. The real definition may have failed to compile.
    pub doubtful: BTreeSet<String>,
}

impl Pool {
    pub fn read(workspace: &Workspace, calls: &[Call], harness: &Path) -> Self {
        let compiled: HashMap<_, _> = calls
            .iter()
            .filter(|call| call.kind == Kind::Object)
            .map(|call| (&call.output, call))
            .collect();
        let is_harness = |path: &PathBuf| {
            path == harness
                || compiled
                    .get(path)
                    .is_some_and(|call| call.sources[0] == harness)
        };
        let mut files: BTreeMap<&PathBuf, (Rank, Option<&PathBuf>)> = compiled
            .keys()
            .map(|&file| (file, (Rank::Program, None)))
            .collect();
        let mut pool = Self::default();
        for link in calls.iter().filter(|call| call.kind != Kind::Object) {
            let is_library = link.kind == Kind::SharedLibrary;
            pool.library_names
                .extend(library_name(&link.output).filter(|_| is_library));
            let has_harness = link.inputs.iter().chain(&link.sources).any(is_harness);
            for input in link
                .inputs
                .iter()
                .filter(|input| input.extension().is_some_and(|kind| kind == "o"))
            {
                let (rank, library) = files.entry(input).or_insert((Rank::Program, None));
                if has_harness {
                    *rank = Rank::WithHarness;
                } else if is_library {
                    *rank = Rank::Library.min(*rank);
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
            let is_extra = rank != Rank::WithHarness
                && source.is_some_and(|source| is_among_extras(source, &workspace.copy));
            let is_cxx = source.is_some_and(|source| is_cxx(source));
            let mut object = Object::new(
                file,
                is_cxx,
                if is_extra { Rank::Extra } else { rank },
                symbols,
            );
            object.library = library.cloned();
            by_content.insert(blake3::hash(&bytes), pool.objects.len());
            pool.objects.push(object);
        }
        let mut archives = Vec::new();
        for folder in [workspace.build_folder(), workspace.copy.clone()] {
            find_archives(&folder, 0, &mut archives);
        }
        archives.sort();
        for archive in archives {
            pool.add_archive(&archive, &by_content, calls, &workspace.copy);
        }
        pool.objects
            .retain(|object| !object.symbols.strong.contains("LLVMFuzzerTestOneInput"));
        pool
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
                let mut object = Object::new(path, false, rank, symbols);
                object.library = Some(path.to_owned());
                self.objects.push(object);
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
                    let best = candidates
                        .filter(|other| !is_standard || is_mate(other))
                        .min_by_key(|other| {
                            (
                                clashes(other),
                                other.rank,
                                !is_mate(other),
                                !other.symbols.strong.contains(name),
                            )
                        });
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
        let mut object = Object::new(Path::new(name), false, rank, symbols);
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
}
