//! The installed libraries that a project's objects need.

use std::collections::{BTreeSet, HashSet};
use std::fs::{self, File};
use std::path::{Path, PathBuf};

use object::read::archive::ArchiveFile;
use object::{Object as _, ObjectSymbol, ReadCache};

use super::journal::{Call, Kind};
use super::objects::{Pool, Selection, library_name};
use super::workspace::Workspace;
use crate::binary::libraries::is_system_library;
use crate::binary::toolchain::is_toolchain_library;
use crate::build::Compiler;

const STANDARD: [&str; 8] = [
    "libc.so.6",
    "libm.so.6",
    "libpthread.so.0",
    "libdl.so.2",
    "librt.so.1",
    "libstdc++.so.6",
    "libgcc_s.so.1",
    "libgcc.a",
];

/// What a shared library exports, or what an archive's index lists.
fn defined_by(library: &Path) -> HashSet<String> {
    let Ok(file) = File::open(library) else {
        return HashSet::new();
    };
    let cache = ReadCache::new(file);
    if let Ok(archive) = ArchiveFile::parse(&cache) {
        let index = archive
            .symbols()
            .ok()
            .flatten()
            .into_iter()
            .flatten()
            .flatten();
        return index
            .map(|symbol| String::from_utf8_lossy(symbol.name()).into_owned())
            .collect();
    }
    let Ok(parsed) = object::File::parse(&cache) else {
        return HashSet::new();
    };
    let defined = parsed
        .dynamic_symbols()
        .filter(|symbol| !symbol.is_undefined());
    defined
        .filter_map(|symbol| Some(symbol.name().ok()?.to_owned()))
        .collect()
}

pub(super) struct Installed {
    folders: Vec<PathBuf>,
    /// The symbols that every program gets.
    pub standard: HashSet<String>,
}

impl Installed {
    pub fn new(compiler: &Compiler) -> Self {
        let answer = compiler.ask("-print-search-dirs").unwrap_or_default();
        let listed = answer
            .lines()
            .find_map(|line| line.strip_prefix("libraries: ="))
            .unwrap_or_default();
        let mut folders = Vec::new();
        for folder in listed.split(':').chain(["/usr/local/lib"]) {
            let real = Path::new(folder).canonicalize().ok();
            folders.extend(real.filter(|real| !folders.contains(real)));
        }
        let find = |name: &&str| {
            folders
                .iter()
                .map(|folder| folder.join(name))
                .find(|path| path.is_file())
        };
        let standard = STANDARD
            .iter()
            .filter_map(find)
            .flat_map(|path| defined_by(&path))
            .collect();
        Self { folders, standard }
    }

    /// The linker's flags for the libraries that the project's own links name. What they define is taken out of
    /// `missing`.
    pub fn named_by(
        &self,
        workspace: &Workspace,
        calls: &[Call],
        pool: &Pool,
        missing: &mut BTreeSet<String>,
    ) -> Vec<String> {
        let links = calls.iter().filter(|call| call.kind != Kind::Object);
        let words: Vec<_> = links.flat_map(|call| &call.libraries).collect();
        let named_folders = words
            .iter()
            .filter_map(|word| word.strip_prefix("-L"))
            .map(PathBuf::from);
        let folders: Vec<_> = named_folders.chain(self.folders.iter().cloned()).collect();
        let resolve = |word: &str| match word.strip_prefix("-l") {
            // An installed copy of the project must never stand in for the one that was built.
            Some(name) if pool.library_names.contains(name) => None,
            Some(name) => {
                let names = name.strip_prefix(':').map_or_else(
                    || vec![format!("lib{name}.so"), format!("lib{name}.a")],
                    |exact| vec![exact.to_owned()],
                );
                let mut candidates = folders
                    .iter()
                    .flat_map(|folder| names.iter().map(|name| folder.join(name)));
                candidates.find(|path| path.is_file())
            }
            None => Some(PathBuf::from(word))
                .filter(|path| path.is_file() && library_name(path).is_some()),
        };
        // What the build has made is among the objects. A shared library in the copy came with the project.
        let is_built = |path: &Path| {
            path.starts_with(&workspace.folder)
                && !(path.to_string_lossy().contains(".so")
                    && workspace.original_of(path).exists()
                    && path.starts_with(&workspace.copy))
        };
        let mut flags = Vec::new();
        let mut seen = HashSet::new();
        for word in words.iter().filter(|word| seen.insert(**word)) {
            if ["-pthread", "-fopenmp", "-stdlib="]
                .iter()
                .any(|start| word.starts_with(start))
            {
                flags.push((*word).clone());
            } else if let Some(library) =
                resolve(word).filter(|path| !is_built(path) && !is_sanitizer(path))
            {
                let defined = defined_by(&library);
                missing.retain(|name| !defined.contains(name));
                flags.extend(link_flags(&library));
            }
        }
        flags
    }

    /// Searches all libraries that have their development files, for a project whose build links nothing.
    pub fn defining(&self, selection: &Selection, missing: &mut BTreeSet<String>) -> Vec<String> {
        let entries = self
            .folders
            .iter()
            .flat_map(|folder| fs::read_dir(folder).into_iter().flatten().flatten());
        let paths = entries
            .map(|entry| entry.path())
            .filter(|path| path.extension().is_some_and(|kind| kind == "so"));
        let own = || {
            selection
                .objects
                .iter()
                .flat_map(|object| &object.symbols.strong)
        };
        let mut candidates = Vec::new();
        for path in paths.filter(|path| library_name(path).is_some() && !is_sanitizer(path)) {
            let defined = defined_by(&path);
            // One that defines what the project does is an installed copy of it.
            if missing.iter().any(|name| defined.contains(name))
                && !own().any(|name| defined.contains(name))
            {
                candidates.push((path, defined));
            }
        }
        // A large library that also has these symbols has only bundled the small one.
        candidates.sort_by(|one, other| (one.1.len(), &one.0).cmp(&(other.1.len(), &other.0)));
        let mut flags = Vec::new();
        for (path, defined) in candidates {
            let before = missing.len();
            missing.retain(|name| !defined.contains(name));
            if missing.len() < before {
                flags.extend(link_flags(&path));
            }
        }
        flags
    }
}

fn is_sanitizer(library: &Path) -> bool {
    let name = library_name(library).unwrap_or_default();
    is_toolchain_library(library) && (name.ends_with("san") || name.starts_with("clang_rt"))
}

fn link_flags(library: &Path) -> Vec<String> {
    let folder = library.parent().filter(|_| !is_system_library(library));
    let run_path = folder.map(|folder| format!("-Wl,-rpath,{}", folder.display()));
    [library.to_string_lossy().into_owned()]
        .into_iter()
        .chain(run_path)
        .collect()
}
