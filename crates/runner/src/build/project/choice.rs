//! Decides between several definitions of one symbol by what the project's own links do.

use std::collections::HashMap;
use std::fs;
use std::path::{Path, PathBuf};

use cgfuzz_base::error::Error;

use super::journal::{Call, Kind};
use super::objects::Object;
use super::workspace::Workspace;

pub(super) fn links_harness(link: &Call, calls: &[Call], harness: &Path) -> bool {
    let compiles_it = |call: &Call| call.sources.iter().any(|source| source == harness);
    link.kind != Kind::Object
        && (compiles_it(link)
            || calls
                .iter()
                .any(|call| compiles_it(call) && link.inputs.contains(&call.output)))
}

/// The sources, objects and libraries of a link in their order, and then those of its shared libraries.
pub(super) fn linked_files(link: &Call, calls: &[Call]) -> Vec<PathBuf> {
    let mut files = Vec::new();
    let mut links = vec![link];
    let mut next = 0;
    while let Some(&link) = links.get(next) {
        next += 1;
        files.extend(link.sources.iter().cloned());
        for file in link.libraries.iter().filter_map(|word| file_of(word, link)) {
            let is_new = |call: &&Call| {
                call.kind == Kind::SharedLibrary
                    && call.output == file
                    && !links.iter().any(|known| known.output == file)
            };
            let library = calls.iter().find(is_new);
            links.extend(library);
            files.push(file);
        }
    }
    files
}

/// The file that a path or a `-l` stands for. A shared library is often named by a symbolic link to it.
fn file_of(word: &str, link: &Call) -> Option<PathBuf> {
    let Some(name) = word.strip_prefix("-l") else {
        return Path::new(word).canonicalize().ok();
    };
    let names = name.strip_prefix(':').map_or_else(
        || vec![format!("lib{name}.so"), format!("lib{name}.a")],
        |exact| vec![exact.to_owned()],
    );
    link.libraries
        .iter()
        .filter_map(|word| word.strip_prefix("-L"))
        .flat_map(|folder| names.iter().map(move |name| Path::new(folder).join(name)))
        .find_map(|path| path.canonicalize().ok())
}

/// The objects with the least key, in their order.
pub(super) fn least<K: Ord>(mut objects: Vec<&Object>, key: impl Fn(&Object) -> K) -> Vec<&Object> {
    if objects.len() > 1 {
        let best = objects.iter().map(|object| key(object)).min();
        objects.retain(|object| Some(key(object)) == best);
    }
    objects
}

/// Of definitions of equal rank that `user` needs, those that the evidence leaves.
pub(super) fn narrow<'a>(
    equals: &[&'a Object],
    user: &Object,
    definers: &HashMap<&str, Vec<&Object>>,
) -> Vec<&'a Object> {
    let precedes = |one: &Object, other: &Object| {
        let is_earlier = |(link, position): (&usize, &usize)| {
            one.positions.get(link).is_some_and(|own| own < position)
        };
        !other.positions.is_empty() && other.positions.iter().all(is_earlier)
    };
    // It has to be linked for another symbol, and its rival would then clash with it.
    let is_indispensable = |object: &Object| {
        let mut wanted = user
            .symbols
            .needed
            .iter()
            .filter(|name| object.symbols.strong.contains(*name));
        wanted.any(|name| {
            let mut all = definers.get(name.as_str()).into_iter().flatten();
            all.all(|other| other.source == object.source)
        })
    };
    least(equals.to_vec(), |object| {
        (
            equals.iter().any(|other| precedes(other, object)),
            object.links.is_disjoint(&user.links),
            !is_indispensable(object),
        )
    })
}

/// Two sources define a symbol, and nothing says which is meant.
pub(super) struct Tie<'a> {
    symbol: &'a str,
    sources: [&'a Path; 2],
}

impl<'a> Tie<'a> {
    pub fn among(symbol: &'a str, equals: &[&'a Object]) -> Option<Self> {
        let (first, others) = equals.split_first()?;
        let rival = others
            .iter()
            .find(|other| !is_same_code(&first.source, &other.source))?;
        Some(Self {
            symbol,
            sources: [first.source.as_path(), rival.source.as_path()],
        })
    }

    pub fn error(&self, workspace: &Workspace) -> Error {
        let [one, other] = self
            .sources
            .map(|source| workspace.with_original_paths(&source.to_string_lossy()));
        Error::Usage(format!(
            "both {one} and {other} define `{}`, and the project's build does not say which the harness is to get; \
             name that source in `cflags` (--cflags), or give the `project-flags` with which the project links \
             the harness itself or builds only one of them",
            addr2line::demangle_auto(self.symbol.into(), None)
        ))
    }
}

/// A build may copy or generate a source once for a static library and once for a shared one.
fn is_same_code(one: &Path, other: &Path) -> bool {
    one == other
        || match (fs::read(one), fs::read(other)) {
            (Ok(one), Ok(other)) => one == other,
            // Only the name is known of a member of an archive that came ready-made.
            _ => one.file_name() == other.file_name(),
        }
}
