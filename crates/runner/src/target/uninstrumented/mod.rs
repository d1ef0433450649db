//! Finds the parts of a target that have no edge counters, and judges whether they are the code under test.
//!
//! A binary does not say what its harness is meant to test. So the answer is yes only on evidence: the
//! instrumented code is mere glue around such a part, or the part is the project's only library, or one build
//! made both the part and instrumented code. Any other part is taken for a dependency.

mod origin;

use std::collections::{BTreeSet, HashSet};
use std::fs;
use std::path::{Path, PathBuf};

use origin::{Origin, OriginFinder};

use super::{HARNESS, Server, Target};
use crate::binary::module::{self, Decisions, Module};
use crate::binary::toolchain;
use crate::build;
use crate::sanitizer::Sanitizer;

/// Code that a target calls, and that neither guides the search nor is checked by a sanitizer.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Uninstrumented {
    /// Archives, objects, shared libraries, source files or Python modules.
    pub parts: Vec<String>,
    /// Whether they are what the target is there to test, and not only its dependencies.
    pub hides_code_under_test: bool,
}

impl Target {
    /// Returns `None` if only system libraries lack instrumentation, or if the target has no edge counters.
    pub fn uninstrumented(&self) -> Option<Uninstrumented> {
        if let Some(python) = &self.python {
            return python.uninstrumented();
        }
        if !self.has_edges() || self.has_breakpoints() || !cfg!(target_arch = "x86_64") {
            return None;
        }
        let program = self.artifact.runnable_path();
        let entry = if self.is_harness() { HARNESS } else { "main" };
        let mut modules = vec![Module::read(&program, Some(entry))?];
        // Another compiler may count edges in a way that is not recognised here.
        if !modules[0].has_counters && self.plan.server != Server::Linked {
            modules[0].uninstrumented_calls.clear();
        }
        modules.extend(
            self.artifact
                .libraries
                .iter()
                .filter_map(|path| Module::read(path, None)),
        );
        let search = OriginFinder::around(self);
        let mut found = find_parts(&modules, &search);
        // MSan does not see what a system library writes, so under it every one matters.
        if self.artifact.sanitizers.has(Sanitizer::Memory) {
            for part in system_libraries(&modules, &search) {
                let parts = &mut found.get_or_insert_default().parts;
                if !parts.contains(&part.origin.name) {
                    parts.push(part.origin.name);
                }
            }
        }
        for part in modules.iter().filter_map(|module| self.unsanitized(module)) {
            let found = found.get_or_insert_default();
            found.parts.push(part);
            found.hides_code_under_test = true;
        }
        if let Some(project) = &self.spec.project {
            for part in found.iter_mut().flat_map(|found| &mut found.parts) {
                if let Some(original) = project.original_of(Path::new(part.as_str())) {
                    *part = shown(&original);
                }
            }
        }
        found
    }

    /// Whether code can run that is in neither the program nor its libraries, as a plug-in or a script does.
    pub fn runs_other_code(&self) -> bool {
        let program = self.artifact.runnable_path();
        let mut modules = std::iter::once(&program).chain(&self.artifact.libraries);
        self.wrapper_script.is_some()
            || modules
                .any(|path| Module::read(path, None).is_none_or(|module| module.runs_other_code))
    }

    /// Describes the module's objects that `cgfuzz cc` compiled without one of the program's sanitizers.
    fn unsanitized(&self, module: &Module) -> Option<String> {
        let is_missing = |name: &&str| {
            module
                .command_lines
                .iter()
                .any(|line| build::omits_sanitizer(line, name))
        };
        let name = self
            .artifact
            .sanitizers
            .names()
            .filter(|name| *name != "leak")
            .find(is_missing)?;
        let file = module.path.file_name().unwrap_or_default().display();
        Some(format!(
            "the objects in {file} that were compiled without the {name} sanitizer"
        ))
    }
}

/// Uninstrumented code of one origin, and how many places call it.
struct Part {
    origin: Origin,
    calls: usize,
}

/// Lists the uninstrumented parts, and decides if they are the code under test. `modules[0]` is the program.
fn find_parts(modules: &[Module], search: &OriginFinder) -> Option<Uninstrumented> {
    let mut parts = parts_within(modules, search);
    let decisions: Decisions = modules.iter().map(|module| module.decisions).sum();
    let has_library = modules.iter().any(|module| module.has_instrumented_library);
    if !has_library && parts.is_empty() {
        parts = system_libraries(modules, search);
    }
    let calls = parts.iter().map(|part| part.calls).sum();
    let may_be_glue = !has_library && decisions.could_be_glue(calls);
    // Glue is instrumented code with few branches for the number of calls that it makes into the parts.
    // Nearly every program calls a system library, so the test is stricter if those are the only parts.
    let only_system = parts.iter().all(|part| part.origin.is_system_library);
    let is_glue = may_be_glue && (!only_system || decisions.is_surely_glue(calls));
    if !(only_system && may_be_glue) {
        parts.retain(|part| !part.origin.is_system_library);
    }
    let is_under_test =
        |origin: &Origin| origin.is_stale || origin.is_built_by_project && !has_library;
    let hides_code_under_test = is_glue || parts.iter().any(|part| is_under_test(&part.origin));
    let names: BTreeSet<_> = parts.into_iter().map(|part| part.origin.name).collect();
    (!names.is_empty()).then(|| Uninstrumented {
        parts: names.into_iter().collect(),
        hides_code_under_test,
    })
}

/// Counts the places in `modules` that call an imported function with one of these names.
fn calls_to(names: &HashSet<String>, modules: &[Module]) -> usize {
    let imports = modules.iter().flat_map(|module| &module.imports);
    imports
        .filter(|(name, _)| names.contains(*name))
        .map(|(_, calls)| calls)
        .sum()
}

fn parts_within(modules: &[Module], search: &OriginFinder) -> Vec<Part> {
    let mut parts = Vec::new();
    for (index, module) in modules.iter().enumerate() {
        if index > 0 && !module.has_counters {
            let calls = calls_to(
                &module.uninstrumented_exports.keys().cloned().collect(),
                modules,
            );
            if calls > 0 && !toolchain::is_toolchain_library(&module.path) {
                parts.push(Part {
                    origin: search.of_file(&module.path),
                    calls,
                });
            }
            continue;
        }
        let mut called = module.uninstrumented_calls.clone();
        for (name, calls) in modules.iter().flat_map(|other| &other.imports) {
            if let Some(function) = module.uninstrumented_exports.get(name) {
                *called.entry(function.clone()).or_default() += calls;
            }
        }
        let origins = search.origins(module, called.keys());
        parts.extend(origins.into_iter().map(|(function, origin)| Part {
            origin,
            calls: called[function],
        }));
    }
    parts
}

/// The system libraries that instrumented code calls, other than the C and C++ runtimes.
fn system_libraries(modules: &[Module], search: &OriginFinder) -> Vec<Part> {
    let part = |path: &PathBuf| {
        let calls = calls_to(&module::exports(path)?, modules);
        (calls > 0).then(|| Part {
            origin: search.of_file(path),
            calls,
        })
    };
    search
        .system_libraries
        .iter()
        .filter(|path| !toolchain::is_toolchain_library(path))
        .filter_map(part)
        .collect()
}

/// Shows a path relative to the working directory, if it lies below it.
pub(super) fn shown(path: &Path) -> String {
    let here = fs::canonicalize(".").unwrap_or_default();
    path.strip_prefix(here)
        .unwrap_or(path)
        .display()
        .to_string()
}
