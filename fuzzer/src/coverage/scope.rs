//! Decides which source files count in a target's coverage.

use std::cell::{Cell, OnceCell};
use std::path::Path;

use cgfuzz_runner::Target;
use cgfuzz_triage::analysis::{is_crate_dependency, is_engine_file, is_runtime_file};

use super::debug_lines;
use super::report::{CoverageReport, Method};

const HARNESS_FOLDERS: [&str; 3] = ["fuzz", "fuzz_targets", "fuzzers"];

pub struct Scope<'a> {
    target: &'a Target,
    has_all_files: bool,
    has_own_crate: OnceCell<bool>,
}

impl<'a> Scope<'a> {
    pub fn new(target: &'a Target, has_all_files: bool) -> Self {
        Self {
            target,
            has_all_files,
            has_own_crate: OnceCell::new(),
        }
    }

    pub fn has(&self, path: &Path) -> bool {
        let path = path.to_string_lossy();
        // A harness with no crate of the user's behind it is there to test one that Cargo has downloaded.
        let is_foreign = || {
            is_crate_dependency(&path)
                && (is_arbitrary(&path)
                    || *self.has_own_crate.get_or_init(|| self.finds_own_crate()))
        };
        !is_engine_file(&path) && (self.has_all_files || !is_runtime_file(&path) && !is_foreign())
    }

    /// Whether the program has lines of the user's Rust code besides the harness.
    fn finds_own_crate(&self) -> bool {
        let harness = self.target.spec.path.canonicalize().unwrap_or_default();
        let is_found = Cell::new(false);
        let look = |path: &Path| {
            let text = path.to_string_lossy();
            let is_users =
                !is_crate_dependency(&text) && !is_runtime_file(&text) && !is_engine_file(&text);
            let mut folders = path.iter().rev().skip(1).take(2);
            let is_harness = path == harness
                || folders.any(|folder| HARNESS_FOLDERS.iter().any(|name| folder == *name));
            let is_rust = path.extension().is_some_and(|kind| kind == "rs");
            if is_users && is_rust && !is_harness && path.is_file() {
                is_found.set(true);
            }
            is_users
        };
        let mut unused = CoverageReport::new(Method::Breakpoints);
        debug_lines::read(&self.target.artifact.program, &look, &|_| true, &mut unused);
        is_found.get()
    }
}

/// The crate `arbitrary` only turns the input into the harness's arguments.
fn is_arbitrary(path: &str) -> bool {
    path.split('/')
        .filter_map(|folder| folder.strip_prefix("arbitrary-"))
        .any(|version| version.starts_with(|first: char| first.is_ascii_digit()))
}
