//! Measures by breakpoints all the native code that the target's own meter does not count: an archive without
//! gcov's counters, a plug-in, a C extension of Python. What cannot be measured either way is listed.

use std::collections::{BTreeSet, HashMap, HashSet};
use std::path::{Path, PathBuf};
use std::rc::Rc;

use anyhow::Result;
use cgfuzz_base::text::plural;
use cgfuzz_runner::Target;
use cgfuzz_runner::flow::ModuleFlow;
use cgfuzz_runner::gcov::LineMap;
use cgfuzz_runner::target::{Owner, Server};

use super::debug_lines::{self, ModuleLines};
use super::report::{CoverageReport, LeftOut, Method, Place};

const FUNCTIONS_NAMED: usize = 3;
const NO_LINES: &str = "no debug information; build it with -g, and do not strip it";

/// The modules of a target, as far as they are known. A run may show more.
pub struct Modules {
    /// The user's own libraries.
    libraries: Vec<PathBuf>,
    seen: HashSet<PathBuf>,
    read: HashMap<PathBuf, Rc<Module>>,
    left_out: Vec<LeftOut>,
}

impl Modules {
    pub fn of(target: &Target) -> Self {
        let mut modules = Self {
            libraries: Vec::new(),
            seen: HashSet::from([target.artifact.image.name().to_owned()]),
            read: HashMap::new(),
            left_out: Vec::new(),
        };
        let libraries = target.artifact.libraries.iter();
        modules.add(
            target,
            libraries.filter_map(|path| path.canonicalize().ok()),
            true,
        );
        modules
    }

    /// Takes note of libraries that the target has loaded, and says whether one of them is still to be measured.
    pub fn add(
        &mut self,
        target: &Target,
        loaded: impl IntoIterator<Item = PathBuf>,
        can_measure: bool,
    ) -> bool {
        let known = self.libraries.len();
        for library in loaded {
            if !self.seen.insert(library.clone()) {
                continue;
            }
            let reason = match target.owner_of(&library) {
                Owner::Platform => continue,
                Owner::System => "a system library",
                Owner::User if !library.is_file() => "the file is gone",
                Owner::User if !can_measure => "the target keeps loading new files",
                Owner::User => {
                    self.libraries.push(library);
                    continue;
                }
            };
            self.left_out.push(LeftOut::file(&library, reason));
        }
        self.libraries.len() > known
    }

    /// What has no place in any report of this target.
    pub fn left_out(&self) -> &[LeftOut] {
        &self.left_out
    }

    /// Returns the target to start, and the modules that breakpoints are to measure in it.
    pub fn prepare(
        &mut self,
        target: &Target,
        wanted: &dyn Fn(&Path) -> bool,
    ) -> Result<(Target, Vec<Rc<Module>>)> {
        let target = target.with_gcov_of(&self.libraries)?;
        let counted = target
            .line_map()?
            .as_deref()
            .map(Counted::of)
            .unwrap_or_default();
        let is_python = target.plan.server == Server::Python;
        let program = (!is_python).then_some(&target.artifact.program);
        let mut modules = Vec::new();
        for path in program.into_iter().chain(&self.libraries) {
            let read = || Rc::new(Module::read(&target, path, wanted, &counted));
            modules.push(self.read.entry(path.clone()).or_insert_with(read).clone());
        }
        Ok((target, modules))
    }
}

/// Without another meter, the attempt to plant says best what is wrong.
pub fn can_plant(target: &Target) -> bool {
    target.takes_breakpoints() || !target.has_lines()
}

/// What a module's file says. It is read once, however often the target is started again.
pub struct Module {
    pub path: PathBuf,
    pub lines: ModuleLines,
    /// The files that `lines` refers to.
    pub declared: CoverageReport,
    pub flow: ModuleFlow,
    pub gaps: Vec<LeftOut>,
}

impl Module {
    fn read(
        target: &Target,
        path: &Path,
        wanted: &dyn Fn(&Path) -> bool,
        counted: &Counted,
    ) -> Self {
        let mut declared = CoverageReport::new(Method::Breakpoints);
        let mut lines = ModuleLines::default();
        let mut flow = ModuleFlow::default();
        if can_plant(target) {
            lines = debug_lines::read(
                path,
                wanted,
                &|source| counted.has_source(source),
                &mut declared,
            );
        }
        if !lines.statements.is_empty() || !lines.skipped.is_empty() {
            // Assembly may keep data among its instructions, and a breakpoint there would corrupt it.
            let is_compiled = |&(file, _): &Place| {
                let ending = declared.file(file).path.extension().unwrap_or_default();
                !["s", "S", "asm"].iter().any(|assembly| ending == *assembly)
            };
            flow = ModuleFlow::read(path, &|code| {
                let own = lines
                    .statements
                    .range(code.clone())
                    .chain(lines.skipped.range(code));
                own.flat_map(|(_, places)| places).any(is_compiled)
            });
        }
        Self {
            path: path.to_owned(),
            gaps: gaps(target, path, &lines, counted),
            lines,
            declared,
            flow,
        }
    }
}

/// What gcov's counters measure.
#[derive(Default)]
struct Counted {
    sources: HashSet<PathBuf>,
    functions: HashSet<String>,
}

impl Counted {
    fn of(map: &LineMap) -> Self {
        let real = |path: &PathBuf| path.canonicalize().unwrap_or_else(|_| path.clone());
        Self {
            sources: map.files.iter().map(|file| real(&file.path)).collect(),
            functions: map
                .functions
                .iter()
                .map(|function| function.name.clone())
                .collect(),
        }
    }

    /// A path that leads nowhere is from a build that has moved, and only its last part still holds.
    fn has_source(&self, source: &Path) -> bool {
        match source.canonicalize() {
            Ok(real) => self.sources.contains(&real),
            Err(_) => self
                .sources
                .iter()
                .any(|known| known.file_name() == source.file_name()),
        }
    }
}

/// What neither gcov nor breakpoints can measure of one module.
fn gaps(target: &Target, module: &Path, lines: &ModuleLines, counted: &Counted) -> Vec<LeftOut> {
    let is_program = module == target.artifact.program;
    let shown = if is_program {
        &target.spec.path
    } else {
        module
    };
    let mut gaps: Vec<_> = lines
        .defect
        .iter()
        .map(|defect| LeftOut::file(shown, defect))
        .collect();
    if !lines.has_any() && !target.has_gcov_in(module) {
        if gaps.is_empty() {
            gaps.push(LeftOut::file(shown, NO_LINES));
        }
        return gaps;
    }
    let is_measured =
        |name: &str, address| counted.functions.contains(name) || lines.describes(address);
    let functions = target.unmeasured_functions(module, &is_measured);
    if !functions.is_empty() {
        let reason = if target.takes_breakpoints() {
            NO_LINES
        } else {
            "no gcov counters, in a program that takes no breakpoints; build it with --coverage"
        };
        gaps.push(LeftOut {
            name: name_functions(&functions),
            reason: reason.to_owned(),
        });
    }
    gaps
}

fn name_functions(functions: &BTreeSet<String>) -> String {
    let named = functions.iter().take(FUNCTIONS_NAMED);
    let named: Vec<_> = named.map(|name| format!("`{name}`")).collect();
    let more = match functions.len() - named.len() {
        0 => String::new(),
        count => format!(" and {}", plural(count, "other function")),
    };
    format!("the code behind {}{more}", named.join(", "))
}
