//! The meter for native code: a breakpoint on each line that nothing else counts, and on each basic block.

use std::collections::{BTreeMap, BTreeSet, HashMap, HashSet};
use std::path::PathBuf;
use std::rc::Rc;

use anyhow::Result;
use cgfuzz_runner::Target;
use cgfuzz_runner::breakpoints::Breakpoints;

use super::blockers::native::MeasuredModule;
use super::modules::{Module, can_plant};
use super::report::{CoverageReport, Method, Place, SourceFunction};

/// Each breakpoint fires once, at the first input to reach it.
pub struct BreakpointMeter {
    breakpoints: Option<Breakpoints>,
    modules: Vec<PlantedModule>,
    /// The module and the address of each breakpoint, indexed by its number.
    planted: Vec<(usize, u64)>,
}

struct PlantedModule {
    module: Rc<Module>,
    /// The report's index of each of its files.
    files: HashMap<usize, usize>,
    /// The first input to reach each address; `None` stands for start-up.
    hits: HashMap<u64, Option<usize>>,
}

impl BreakpointMeter {
    /// Makes the target's sessions plant the breakpoints.
    pub fn plant(target: &mut Target, modules: Vec<Rc<Module>>) -> Result<Self> {
        let mut planted = Vec::new();
        let mut by_module = Vec::new();
        for (number, module) in modules.iter().enumerate() {
            let flow = &module.flow;
            let blocks = flow
                .blocks
                .iter()
                .filter(|(_, block)| flow.wanted.contains(&block.function));
            let addresses = blocks
                .map(|(start, _)| start)
                .chain(module.lines.statements.keys());
            let addresses: BTreeSet<_> = addresses.copied().collect();
            planted.extend(addresses.iter().map(|&address| (number, address)));
            if !addresses.is_empty() {
                by_module.push((module.path.clone(), Vec::from_iter(addresses)));
            }
        }
        let breakpoints =
            can_plant(target).then(|| Breakpoints::new(&target.spec.path, &by_module));
        let breakpoints = breakpoints.transpose()?;
        breakpoints.iter().for_each(|all| target.plant(all));
        let modules = modules.into_iter().map(|module| PlantedModule {
            module,
            files: HashMap::new(),
            hits: HashMap::new(),
        });
        Ok(Self {
            breakpoints,
            modules: modules.collect(),
            planted,
        })
    }

    pub fn has_lines(&self) -> bool {
        self.modules
            .iter()
            .any(|planted| !planted.module.lines.statements.is_empty())
    }

    /// Adds its files, and what it had to leave out, to the report that the target's own meter has begun.
    pub fn declare(&mut self, report: &mut CoverageReport) {
        let counted: HashSet<_> = report.files().iter().map(|(index, _)| *index).collect();
        for PlantedModule { module, files, .. } in &mut self.modules {
            for (ours, file) in module.declared.files() {
                let index = report.add_file(&file.path);
                files.insert(ours, index);
                if !counted.contains(&index) {
                    report.set_method(index, Method::Breakpoints);
                }
                file.lines
                    .keys()
                    .for_each(|&line| report.add_line((index, line)));
                for (&line, function) in &file.functions {
                    let copy = SourceFunction {
                        symbol: function.symbol.clone(),
                        lines: function.lines.clone(),
                    };
                    report.add_function((index, line), copy);
                }
            }
            report.left_out.extend_from_slice(&module.gaps);
        }
    }

    /// The lines that were reached since the last call, by the input of this number or else at start-up.
    pub fn take(&mut self, input: Option<usize>) -> Result<Vec<Place>> {
        let has_lines = self.has_lines();
        let Some(breakpoints) = self
            .breakpoints
            .as_mut()
            .filter(|_| !self.planted.is_empty())
        else {
            return Ok(Vec::new());
        };
        let hits = match breakpoints.take_hits() {
            // Only the blockers depend on these breakpoints, and the report says where it has none.
            Err(_) if !has_lines => {
                self.planted.clear();
                Vec::new()
            }
            hits => hits?,
        };
        let mut places = Vec::new();
        for (number, address) in hits.into_iter().map(|hit| self.planted[hit]) {
            let PlantedModule {
                module,
                files,
                hits,
            } = &mut self.modules[number];
            hits.insert(address, input);
            let lines = module.lines.statements.get(&address).into_iter().flatten();
            places.extend(lines.map(|(file, line)| (files[file], *line)));
        }
        Ok(places)
    }

    /// The shared libraries that the target has loaded so far.
    pub fn loaded(&self) -> Result<Vec<PathBuf>> {
        let loaded = self.breakpoints.as_ref().map(Breakpoints::loaded_libraries);
        Ok(loaded.transpose()?.unwrap_or_default())
    }

    /// The modules whose basic blocks were measured.
    pub fn measured(&self, report: &CoverageReport) -> Vec<MeasuredModule<'_>> {
        let mut measured = Vec::new();
        for PlantedModule {
            module,
            files,
            hits,
        } in self.modules.iter().filter(|_| !self.planted.is_empty())
        {
            let mut indices: HashMap<_, _> = files
                .iter()
                .map(|(&ours, &index)| (ours, Some(index)))
                .collect();
            let mut statements = BTreeMap::<u64, Vec<Place>>::new();
            for (&address, places) in module.lines.statements.iter().chain(&module.lines.skipped) {
                let translated = places.iter().filter_map(|&(file, line)| {
                    let find = || report.find_file(&module.declared.file(file).path);
                    Some(((*indices.entry(file).or_insert_with(find))?, line))
                });
                statements.entry(address).or_default().extend(translated);
            }
            measured.push(MeasuredModule {
                path: &module.path,
                flow: &module.flow,
                statements,
                hits,
            });
        }
        measured
    }
}
