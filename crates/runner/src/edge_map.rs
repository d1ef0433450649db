//! Says where in the program each edge of a trace is.

use std::fs;
use std::path::{Path, PathBuf};

use crate::binary::counters::{Counting, counting_instructions};
use crate::target::python::StatementMap;
use crate::target::{Server, Target};

#[derive(Debug)]
pub enum EdgePlace {
    /// Instructions of an executable or a shared library.
    Code { module: PathBuf, counting: Counting },
    Python {
        file: PathBuf,
        line: u32,
        function: String,
    },
}

/// Holds for the traces of a session that is not a search's, which may count gcov's lines before the edges.
pub struct EdgeMap {
    target: Target,
    /// In the order in which their counters are numbered, each with the instruction of each counter.
    modules: Vec<(PathBuf, Vec<Option<Counting>>)>,
    statements: StatementMap,
}

impl EdgeMap {
    /// Reads the machine code of the program and of the libraries that it loads at its start.
    pub fn of(target: &Target) -> Self {
        let mut modules = Vec::new();
        if matches!(target.plan.server, Server::Linked | Server::Preloaded) {
            let mut add = |path: &Path, bytes: std::io::Result<Vec<u8>>| {
                let instructions = counting_instructions(&bytes.unwrap_or_default());
                modules.push((path.to_owned(), instructions));
            };
            // Each module announces its counters in a constructor, and the loader runs those from the last.
            for library in target.artifact.libraries.iter().rev() {
                add(library, fs::read(library));
            }
            let image = &target.artifact.image;
            add(image.name(), image.bytes());
        }
        Self {
            target: target.clone(),
            modules,
            statements: target.python_lines(),
        }
    }

    /// Each module with its counters. Edges are numbered through all of them, in this order.
    pub fn modules(&self) -> &[(PathBuf, Vec<Option<Counting>>)] {
        &self.modules
    }

    /// `None` if that cannot be told, as for a library that is loaded later, or Python with C extensions.
    pub fn place(&mut self, edge: u32) -> Option<EdgePlace> {
        if let Some(python) = &self.target.python {
            if !python.extensions.is_empty() {
                return None;
            }
            return self.python_place(edge).or_else(|| {
                // An input may have imported the module since the map was read.
                self.statements = self.target.python_lines();
                self.python_place(edge)
            });
        }
        let mut index = edge as usize;
        for (module, instructions) in &self.modules {
            if let Some(&counting) = instructions.get(index) {
                return Some(EdgePlace::Code {
                    module: module.clone(),
                    counting: counting?,
                });
            }
            index -= instructions.len();
        }
        None
    }

    fn python_place(&self, edge: u32) -> Option<EdgePlace> {
        self.statements.files.iter().find_map(|file| {
            let line = *file.lines.get(edge.checked_sub(file.first)? as usize)?;
            let around = file
                .functions
                .iter()
                .filter(|function| (function.first_line..=function.last_line).contains(&line));
            let innermost = around.max_by_key(|function| function.first_line);
            Some(EdgePlace::Python {
                file: file.path.clone(),
                line,
                function: innermost.map_or("<module>", |found| &found.name).to_owned(),
            })
        })
    }
}
