//! Numbers the source lines of a whole program, and turns its gcov counters into those lines.

use std::collections::{BTreeSet, HashMap};
use std::fs;
use std::io::ErrorKind;
use std::path::Path;

use cgfuzz_base::error::{Context, Error, Result};

use super::flow::{Flow, Graph};
use super::sources::Sources;
use super::{Counters, Defect, Notes, ObjectFile, SourceFile};

const LARGEST_NOTES: u64 = 1 << 30;

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
#[non_exhaustive]
pub struct Line {
    /// An index in [`LineMap::files`].
    pub file: u32,
    pub number: u32,
}

#[derive(Debug)]
#[non_exhaustive]
pub struct Function {
    /// The mangled name.
    pub name: String,
    pub start: Line,
    /// The numbers of its executable lines in the file where it starts.
    pub lines: BTreeSet<u32>,
}

#[derive(Debug, Default)]
#[non_exhaustive]
pub struct LineMap {
    pub files: Vec<SourceFile>,
    /// Every executable line, once. Elsewhere a line is known by its index here.
    pub lines: Vec<Line>,
    pub functions: Vec<Function>,
    pub(crate) arcs: usize,
    pub(crate) objects: Vec<Object>,
}

#[derive(Debug)]
pub(crate) struct Object {
    pub file: ObjectFile,
    stamp: u32,
    functions: HashMap<[u32; 3], Solver>,
}

/// Turns one function's counters into arcs and lines.
#[derive(Debug)]
struct Solver {
    /// Its index in `LineMap::functions`.
    function: usize,
    graph: Graph,
    first_arc: u32,
    /// Pairs of a block and the index in `LineMap::lines` of a line that is reached if the block runs.
    lines: Vec<(u32, u32)>,
}

/// One function's blocks, of which the first is its entry and the second its exit.
#[derive(Debug)]
#[non_exhaustive]
pub struct FlowGraph<'a> {
    pub name: &'a str,
    pub first_line: u32,
    pub blocks: usize,
    /// The two blocks of each arc.
    pub arcs: Vec<(usize, usize)>,
    /// The number of its first arc in the whole program.
    pub first_arc: u32,
    /// Pairs of a block and an index in `LineMap::lines`.
    pub lines: &'a [(u32, u32)],
}

/// The lines and arcs that a set of counters shows to have run.
#[derive(Debug, Default)]
pub(crate) struct Reached {
    /// Indices in `LineMap::lines`, possibly repeated.
    pub lines: Vec<u32>,
    /// For each arc that was taken, its number in the whole program and how often it was taken.
    pub arcs: Vec<(u32, i64)>,
    flow: Flow,
}

impl Reached {
    pub fn clear(&mut self) {
        self.lines.clear();
        self.arcs.clear();
    }
}

impl LineMap {
    pub(super) fn load(objects: &[ObjectFile]) -> Result<Self> {
        let mut map = Self::default();
        let mut sources = Sources::default();
        let mut indices = HashMap::new();
        for object in objects {
            let notes = read_notes(&object.notes)?;
            let add = |spelled: &_| {
                sources.add(Path::new(spelled), notes.folder.as_deref(), &object.notes)
            };
            let files: Vec<u32> = notes.files.iter().map(add).collect();
            map.add(object, notes, &files, &mut indices);
        }
        Ok(Self {
            files: sources.finish(),
            ..map
        })
    }

    fn add(
        &mut self,
        object: &ObjectFile,
        notes: Notes,
        files: &[u32],
        indices: &mut HashMap<Line, u32>,
    ) {
        let mut functions = HashMap::new();
        for function in notes.functions {
            let start = Line {
                file: files[function.file],
                number: function.first_line,
            };
            let mut own_lines = BTreeSet::new();
            let mut lines = Vec::new();
            for entry in function.lines {
                let line = Line {
                    file: files[entry.file],
                    number: entry.line,
                };
                let index = *indices.entry(line).or_insert_with(|| {
                    self.lines.push(line);
                    self.lines.len() as u32 - 1
                });
                lines.push((entry.block, index));
                own_lines.extend((line.file == start.file).then_some(line.number));
            }
            self.functions.push(Function {
                name: function.name,
                start,
                lines: own_lines,
            });
            let graph = Graph::new(function.blocks as usize, function.arcs);
            let first_arc = self.arcs as u32;
            self.arcs += graph.arcs();
            functions.insert(
                function.key,
                Solver {
                    function: self.functions.len() - 1,
                    graph,
                    first_arc,
                    lines,
                },
            );
        }
        self.objects.push(Object {
            file: object.clone(),
            stamp: notes.stamp,
            functions,
        });
    }

    pub fn flow_graphs(&self) -> Vec<FlowGraph<'_>> {
        let solvers = self
            .objects
            .iter()
            .flat_map(|object| object.functions.values());
        let mut graphs: Vec<_> = solvers
            .map(|solver| FlowGraph {
                name: &self.functions[solver.function].name,
                first_line: self.functions[solver.function].start.number,
                blocks: solver.graph.blocks(),
                arcs: solver.graph.ends(),
                first_arc: solver.first_arc,
                lines: &solver.lines,
            })
            .collect();
        graphs.sort_by_key(|graph| graph.first_arc);
        graphs
    }

    /// The numbers of the lines, in whatever file, that one object's counters stand for.
    pub fn lines_of(
        notes: Notes,
        counters: &Counters,
    ) -> std::result::Result<BTreeSet<u32>, Defect> {
        let files: Vec<u32> = (0..notes.files.len() as u32).collect();
        let mut map = Self::default();
        let mut reached = Reached::default();
        map.add(
            &ObjectFile {
                counters: "".into(),
                notes: "".into(),
            },
            notes,
            &files,
            &mut HashMap::new(),
        );
        map.objects[0].solve(counters, &mut reached)?;
        Ok(reached
            .lines
            .iter()
            .map(|&index| map.lines[index as usize].number)
            .collect())
    }
}

impl Object {
    /// Adds the lines and arcs that the counters show to have run to `reached`.
    pub fn solve(
        &self,
        counters: &Counters,
        reached: &mut Reached,
    ) -> std::result::Result<(), Defect> {
        if counters.stamp != self.stamp || counters.functions.len() > self.functions.len() {
            return Err(Defect::Stale);
        }
        for function in counters
            .functions
            .iter()
            .filter(|function| function.has_run())
        {
            let solver = self
                .functions
                .get(&function.key)
                .filter(|of| of.graph.counters() == function.len);
            let Solver {
                graph,
                first_arc,
                lines,
                ..
            } = solver.ok_or(Defect::Stale)?;
            let flow = &mut reached.flow;
            graph.solve(function.values(), flow);
            reached.lines.extend(
                lines
                    .iter()
                    .filter(|(block, _)| flow.has_run(*block))
                    .map(|(_, line)| line),
            );
            reached.arcs.extend(
                (*first_arc..)
                    .zip(flow.arcs.iter().copied())
                    .filter(|&(_, count)| count > 0),
            );
        }
        Ok(())
    }
}

fn read_notes(path: &Path) -> Result<Notes> {
    let faulty = |defect: Defect| Error::Gcov {
        path: path.to_owned(),
        defect: defect.to_string(),
    };
    match fs::metadata(path) {
        Err(cause) if cause.kind() == ErrorKind::NotFound => Err(faulty(Defect::Missing)),
        Ok(found) if !found.is_file() || found.len() > LARGEST_NOTES => {
            Err(faulty(Defect::Foreign))
        }
        _ => Notes::parse(&fs::read(path).to("read", path)?).map_err(faulty),
    }
}
