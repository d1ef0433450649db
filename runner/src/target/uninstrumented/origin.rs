//! Traces a function without counters back to the archive, object or source file that it came from.
//!
//! A program does not record what it was linked from, so this looks for a file near it that defines a
//! function of the same name and size, and else asks the debug information.

use std::borrow::Cow;
use std::collections::{BTreeMap, BTreeSet, HashSet, VecDeque};
use std::env;
use std::fs::{self, File};
use std::path::{Path, PathBuf};

use addr2line::gimli;
use object::read::archive::ArchiveFile;
use object::{Object, ObjectSection, ObjectSymbol, ReadCache, ReadRef};

use super::code::{Function, Module};
use super::shown;
use crate::target::{Target, libraries};

/// The search for objects and archives ends after so many entries of folders.
const MAX_ENTRIES: usize = 50_000;
const SYSTEM_ARCHIVES: &str = "/usr/lib/x86_64-linux-gnu";
const BUILD_FILES: [&str; 4] = ["Makefile", "makefile", "GNUmakefile", "build.ninja"];

#[derive(Debug, Clone)]
pub(super) struct Origin {
    pub name: String,
    pub is_the_systems: bool,
    /// The build that made it has made instrumented code too, so it took this file for up to date.
    pub is_left_over: bool,
}

impl Origin {
    fn named(name: String) -> Self {
        Self { name, is_the_systems: false, is_left_over: false }
    }
}

pub(super) fn of_library(path: &Path) -> Origin {
    let is_the_systems = libraries::is_the_systems(path);
    Origin {
        name: shown(path),
        is_the_systems,
        is_left_over: !is_the_systems && is_built_with_instrumented(path),
    }
}

/// Where a target's objects and archives may be.
pub(super) struct Search {
    /// Files, and folders to look through, the likeliest first.
    roots: Vec<PathBuf>,
}

impl Search {
    pub fn around(target: &Target) -> Self {
        let named =
            target.spec.flags.iter().map(|flag| PathBuf::from(flag.strip_prefix("-L").unwrap_or(flag)));
        let beside =
            std::path::absolute(&target.spec.path).ok().and_then(|path| Some(path.parent()?.to_owned()));
        let roots = named.chain(beside).chain(env::current_dir());
        Self { roots: roots.filter_map(|root| root.canonicalize().ok()).collect() }
    }

    /// Leaves out the functions that were written in assembler, or that opt out of instrumentation.
    pub fn origins<'a>(
        &self,
        module: &Module,
        functions: impl Iterator<Item = &'a Function>,
    ) -> Vec<(&'a Function, Origin)> {
        let mut wanted: BTreeMap<_, _> =
            functions.map(|function| (function.name.as_str(), function)).collect();
        if wanted.is_empty() {
            return Vec::new();
        }
        let sources = source_files(module, wanted.values().copied()).unwrap_or_default();
        wanted.retain(|_, function| !matches!(sources.get(&function.address), Some(Source::Exempt)));
        let mut origins = Vec::new();
        let system = linker_inputs(&[SYSTEM_ARCHIVES.into()], false);
        for path in linker_inputs(&self.roots, true).chain(system) {
            if wanted.is_empty() {
                break;
            }
            let objects = read_objects(&path, &wanted);
            for object in
                objects.iter().filter(|object| !object.is_instrumented && !object.defines.is_empty())
            {
                let found: Vec<_> =
                    object.defines.iter().filter_map(|name| wanted.remove(name.as_str())).collect();
                if !object.is_assembler {
                    let origin = of_object(&path, object, &objects);
                    origins.extend(found.into_iter().map(|function| (function, origin.clone())));
                }
            }
            for name in objects.iter().flat_map(|object| &object.defines) {
                wanted.remove(name.as_str());
            }
        }
        // A static function that is called from instrumented code lies in an instrumented file.
        origins.extend(wanted.into_values().filter_map(|function| match sources.get(&function.address) {
            Some(Source::File(path)) => Some((function, Origin::named(shown(path)))),
            _ => function.is_global.then(|| (function, Origin::named(describe(function, module)))),
        }));
        origins
    }
}

fn describe(function: &Function, module: &Module) -> String {
    let name = addr2line::demangle_auto(Cow::from(&function.name), None);
    format!("the code of `{name}` in {}", module.path.file_name().unwrap_or_default().display())
}

fn of_object(path: &Path, object: &ObjectFile, all: &[ObjectFile]) -> Origin {
    let is_mixed = all.iter().any(|other| other.is_instrumented);
    let origin = of_library(path);
    if is_mixed {
        Origin { name: format!("{}({})", origin.name, object.name), is_left_over: true, ..origin }
    } else {
        origin
    }
}

/// Whether the folder is that of a build, which has instrumented some other file there.
fn is_built_with_instrumented(path: &Path) -> bool {
    let Some(folder) = path.parent() else { return false };
    // A pattern makes an object. An archive without a rule of its own is prebuilt.
    let is_object = path.extension().is_some_and(|extension| extension == "o");
    let is_built = |name: &&str| {
        fs::read_to_string(folder.join(name)).is_ok_and(|rules| is_object || has_rule(&rules, path))
    };
    let is_instrumented =
        |path: PathBuf| read_objects(&path, &BTreeMap::new()).iter().any(|object| object.is_instrumented);
    BUILD_FILES.iter().any(is_built)
        && list(folder).filter(|path| is_linker_input(path) || is_shared(path)).any(is_instrumented)
}

/// Whether a line of the build file makes `path`.
fn has_rule(rules: &str, path: &Path) -> bool {
    let name = path.file_name().unwrap_or_default().to_string_lossy();
    let mut made = rules.lines().filter_map(|line| Some(line.split_once(':')?.0));
    made.any(|targets| targets.split_whitespace().any(|target| target == name))
}

fn is_linker_input(path: &Path) -> bool {
    path.extension().is_some_and(|extension| extension == "a" || extension == "o")
}

fn is_shared(path: &Path) -> bool {
    path.extension().is_some_and(|extension| extension == "so")
}

fn list(folder: &Path) -> impl Iterator<Item = PathBuf> + use<> {
    let entries = fs::read_dir(folder).into_iter().flatten().flatten().take(MAX_ENTRIES);
    entries.map(|entry| entry.path()).collect::<BTreeSet<_>>().into_iter()
}

/// The archives and objects under `roots`, the shallowest first, and an archive before the objects beside it.
fn linker_inputs(roots: &[PathBuf], descends: bool) -> impl Iterator<Item = PathBuf> + use<> {
    let mut waiting: VecDeque<_> = roots.iter().cloned().collect();
    let mut seen = HashSet::new();
    let batches = std::iter::from_fn(move || {
        let next = waiting.pop_front().filter(|_| seen.len() < MAX_ENTRIES)?;
        let entries: Vec<_> = if next.is_dir() { list(&next).collect() } else { vec![next] };
        let mut files = Vec::new();
        for path in entries.into_iter().filter(|path| seen.insert(path.clone())) {
            let is_hidden = path.file_name().is_some_and(|name| name.as_encoded_bytes().starts_with(b"."));
            if is_linker_input(&path) {
                files.push(path);
            } else if descends
                && (!is_hidden || path.ends_with(".libs"))
                && path.symlink_metadata().is_ok_and(|found| found.is_dir())
            {
                waiting.push_back(path);
            }
        }
        files.sort_by_key(|path| path.extension().is_some_and(|extension| extension == "o"));
        Some(files)
    });
    batches.flatten()
}

/// An object file, which may be the member of an archive.
struct ObjectFile {
    name: String,
    is_instrumented: bool,
    is_assembler: bool,
    /// Which of the wanted functions it has.
    defines: Vec<String>,
}

/// An archive whose index has none of the `wanted` functions is not read, unless none are wanted.
fn read_objects(path: &Path, wanted: &BTreeMap<&str, &Function>) -> Vec<ObjectFile> {
    let Some(file) = path.is_file().then(|| File::open(path).ok()).flatten() else { return Vec::new() };
    let cache = ReadCache::new(file);
    let Ok(archive) = ArchiveFile::parse(&cache) else {
        return read_object(&cache, b"", wanted).into_iter().collect();
    };
    if let Ok(Some(mut index)) = archive.symbols()
        && !wanted.is_empty()
        && !index.any(|symbol| {
            symbol.is_ok_and(|symbol| wanted.contains_key(&*String::from_utf8_lossy(symbol.name())))
        })
    {
        return Vec::new();
    }
    let members = archive.members().map_while(Result::ok).filter_map(|member| {
        let (offset, size) = member.file_range();
        read_object(cache.range(offset, size), member.name(), wanted)
    });
    members.collect()
}

fn read_object<'data>(
    data: impl ReadRef<'data>,
    name: &[u8],
    wanted: &BTreeMap<&str, &Function>,
) -> Option<ObjectFile> {
    let elf = object::File::parse(data).ok()?;
    // Every compiler signs its work there, and no assembler does.
    let is_assembler = elf.section_by_name(".comment").is_none();
    let name = String::from_utf8_lossy(name).into_owned();
    let mut object = ObjectFile { name, is_instrumented: false, is_assembler, defines: Vec::new() };
    for symbol in elf.symbols() {
        let Ok(name) = symbol.name() else { continue };
        object.is_instrumented |= name.starts_with("__sanitizer_cov_") || name == "__afl_area_ptr";
        if symbol.is_definition() && wanted.get(name).is_some_and(|function| function.size == symbol.size()) {
            object.defines.push(name.to_owned());
        }
    }
    Some(object)
}

enum Source {
    File(PathBuf),
    /// An assembler file, or one whose other functions have counters.
    Exempt,
}

/// What the debug information says of the functions, by their addresses.
fn source_files<'a>(
    module: &Module,
    functions: impl Iterator<Item = &'a Function>,
) -> Option<BTreeMap<u64, Source>> {
    let cache = ReadCache::new(File::open(&module.path).ok()?);
    let elf = object::File::parse(&cache).ok()?;
    let sections = gimli::DwarfSections::load(|id| {
        let section = elf.section_by_name(id.name()).filter(|_| !id.name().starts_with(".debug_loc"));
        section.map_or(Ok(Cow::default()), |section| section.uncompressed_data())
    });
    let sections = sections.ok()?;
    let dwarf = sections.borrow(|section| gimli::EndianSlice::new(section, gimli::LittleEndian));
    let lines = addr2line::Context::from_dwarf(dwarf).ok()?;
    let unit_at = |address: u64| lines.find_dwarf_and_unit(address).skip_all_loads();
    let name_at = |address: u64| {
        let unit = unit_at(address)?;
        let folder = unit.comp_dir.map(|folder| folder.to_string_lossy()).unwrap_or_default();
        Some(Path::new(&*folder).join(&*unit.name?.to_string_lossy()))
    };
    let instrumented: HashSet<_> =
        module.instrumented.iter().filter_map(|&address| name_at(address)).collect();
    let source = |function: &Function| {
        let path = name_at(function.address)?;
        let is_assembler =
            path.extension().is_some_and(|kind| ["s", "S", "sx", "asm"].iter().any(|known| kind == *known));
        let source =
            if is_assembler || instrumented.contains(&path) { Source::Exempt } else { Source::File(path) };
        Some((function.address, source))
    };
    Some(functions.filter_map(source).collect())
}
