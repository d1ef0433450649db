//! Gives a binary without instrumentation the coverage of its basic blocks, and of those of named libraries.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use cgfuzz_base::error::{Context, Error, Result};

use super::{Coverage, Server, Target};
use crate::binary::blocks::ModuleBlocks;
use crate::binary::elf::Elf;
use crate::binary::toolchain;
use crate::breakpoints::{Breakpoints, SearchSites};
use crate::protocol::MAX_EDGES;

impl Target {
    /// Whether its edges come from breakpoints. They have no hit counts, and a whole trace costs many plain runs.
    pub fn has_breakpoints(&self) -> bool {
        self.plan.coverage.breakpoints
    }

    /// Why it has no coverage, to follow the word "since". It is `None` if it has some, or if that was not tried.
    pub fn why_blind(&self) -> Option<&str> {
        self.why_blind.as_deref()
    }

    /// Makes every later session plant these breakpoints, in the place of those for a search.
    pub fn plant(&mut self, breakpoints: &Breakpoints) {
        self.remove_search_sites();
        self.breakpoints = Some(breakpoints.path());
    }

    pub(crate) fn remove_search_sites(&mut self) {
        if self.search_sites.take().is_some() {
            self.plan.coverage = Coverage::default();
        }
    }

    /// Gives it breakpoints, unless it has coverage of its own. If it cannot take them, `why_blind` says so.
    pub(crate) fn add_search_sites(&mut self) -> Result<()> {
        if self.has_edges() || self.has_lines() {
            return Ok(());
        }
        let bytes = self.artifact.image.bytes().to("read", &self.spec.path)?;
        if let Some(obstacle) = self.obstacle_to_breakpoints(&bytes)? {
            self.why_blind = Some(obstacle.to_owned());
            return Ok(());
        }
        let mut modules = Vec::new();
        let libraries = self.named_libraries()?;
        match ModuleBlocks::read(&bytes) {
            Ok(blocks) => modules.push((self.artifact.runnable_path(), blocks)),
            Err(problem) if libraries.is_empty() => {
                self.why_blind = Some(problem.to_owned());
                return Ok(());
            }
            Err(_) => {}
        }
        drop(bytes);
        for library in libraries {
            let bytes = std::fs::read(&library).to("read", &library)?;
            let blocks = ModuleBlocks::read(&bytes).map_err(|problem| {
                let shown = library.display();
                Error::Usage(format!(
                    "{shown} takes no breakpoints, since {problem}; drop it from --library"
                ))
            })?;
            modules.push((library, blocks));
        }
        let sites = SearchSites::new(&self.spec.path, modules)?;
        if sites.count() > MAX_EDGES {
            self.why_blind = Some(format!("it has over {MAX_EDGES} blocks and edges"));
            return Ok(());
        }
        self.search_sites = Some(Arc::new(sites));
        self.plan = self.plan.with_edges();
        self.plan.coverage.breakpoints = true;
        Ok(())
    }

    fn obstacle_to_breakpoints(&self, bytes: &[u8]) -> Result<Option<&'static str>> {
        Ok(match Elf::parse_if_elf(&self.spec.path, bytes)? {
            _ if self.spec.no_breakpoints => Some("--no-breakpoints asks for that"),
            _ if self.plan.server == Server::Preloaded => None,
            None => Some("it is a script, and no program that it starts can be measured"),
            Some(elf) if elf.loader().is_none() => {
                Some("it is linked statically, and so takes no breakpoints")
            }
            Some(_) => Some(
                "it does not start through the GNU C library alone (musl, Go), and so takes no breakpoints",
            ),
        })
    }

    /// The libraries that it loads at its start, without those of the compiler and the C library.
    pub(crate) fn own_libraries(&self) -> impl Iterator<Item = &PathBuf> {
        let artifact = &self.artifact;
        let all = artifact.libraries.iter().chain(&artifact.system_libraries);
        all.filter(|library| !toolchain::is_toolchain_library(library))
    }

    /// Whether it loads a library, other than the platform's, that no breakpoints measure.
    pub fn has_unnamed_libraries(&self) -> bool {
        let named = self.named_libraries().unwrap_or_default();
        self.own_libraries().any(|library| !named.contains(library))
    }

    /// The files that `--library` names, with links resolved.
    pub fn named_libraries(&self) -> Result<Vec<PathBuf>> {
        let mut found = Vec::new();
        for name in &self.spec.libraries {
            let library = self.find_library(name)?;
            if !found.contains(&library) && library != self.artifact.image.name() {
                found.push(library);
            }
        }
        if found.len() >= SearchSites::MAX_MODULES {
            let most = SearchSites::MAX_MODULES - 1;
            return Err(Error::Usage(format!("--library takes up to {most} files")));
        }
        Ok(found)
    }

    /// Drops the libraries that a record names and that this build does not have.
    pub fn forget_missing_libraries(&mut self) {
        let mut libraries = std::mem::take(&mut self.spec.libraries);
        libraries.retain(|name| self.find_library(name).is_ok());
        self.spec.libraries = libraries;
    }

    fn find_library(&self, name: &str) -> Result<PathBuf> {
        let loaded = self.own_libraries().find(|path| is_named(path, name));
        let file = || Some(Path::new(name).canonicalize().ok()?).filter(|path| path.is_file());
        let found = loaded.cloned().or_else(file);
        let stem = name.strip_prefix("lib").unwrap_or(name);
        let spelt_out = PathBuf::from(format!("lib{stem}"));
        if toolchain::is_toolchain_library(found.as_ref().unwrap_or(&spelt_out)) {
            return Err(Error::Usage(format!(
                "--library {name} is part of the compiler or the C library, which cgfuzz's runtime uses too; drop it"
            )));
        }
        found.ok_or_else(|| {
            let names: Vec<_> = self.own_libraries().map(|path| short_name(path)).collect();
            let choice = if names.is_empty() {
                String::new()
            } else {
                format!("one of {}, or ", names.join(", "))
            };
            Error::Usage(format!(
                "--library {name} is no file, and {} loads no such library at its start; give {choice}the path of a plug-in",
                self.spec.path.display()
            ))
        })
    }
}

/// A library's file name without its extension and version, such as `libjq`.
pub(crate) fn short_name(library: &Path) -> String {
    let name = library.file_name().unwrap_or_default().to_string_lossy();
    name.split(".so").next().unwrap_or_default().to_owned()
}

/// Whether `name` is the start of the library's file name, up to a dot or a dash. It may lack the `lib`.
fn is_named(library: &Path, name: &str) -> bool {
    let file = library.file_name().unwrap_or_default().to_string_lossy();
    let rest = file
        .strip_prefix(name)
        .or_else(|| file.strip_prefix("lib")?.strip_prefix(name));
    let is_version = |rest: &str| {
        rest.strip_prefix('-')
            .is_some_and(|version| version.starts_with(|first: char| first.is_ascii_digit()))
    };
    rest.is_some_and(|rest| rest.is_empty() || rest.starts_with('.') || is_version(rest))
}

#[test]
fn a_library_goes_by_the_start_of_its_name() {
    let library = Path::new("/usr/lib/libjq.so.1.0.4");
    for name in ["libjq", "jq", "libjq.so", "libjq.so.1", "libjq.so.1.0.4"] {
        assert!(is_named(library, name), "{name}");
    }
    for name in ["libj", "lib", "", "libjq.so.2", "usr"] {
        assert!(!is_named(library, name), "{name}");
    }
    assert!(is_named(Path::new("libbfd-2.40-system.so"), "libbfd"));
    assert!(!is_named(Path::new("libctf-nobfd.so.0"), "libctf"));
}
