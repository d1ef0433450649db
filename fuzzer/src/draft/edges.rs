//! Names the library's edges in a way that holds from one program of drafts to the next.

use std::collections::HashMap;
use std::path::PathBuf;
use std::sync::Arc;

use cgfuzz_base::hashing::hash;
use cgfuzz_runner::Target;
use cgfuzz_runner::debug_info::with_elf;
use cgfuzz_runner::edge_map::{EdgeMap, EdgePlace};
use object::{Object, ObjectSymbol, SymbolKind};

use super::drafter::DRAFT_PREFIX;

#[derive(Clone)]
pub struct Edge {
    /// A hash of its function and its distance from that function's start, or of its line of Python.
    pub id: u64,
    /// Its symbol, or `FILE:NAME` for Python.
    pub function: Arc<str>,
}

/// A module's functions by their addresses, which ascend.
type Symbols = Vec<(u64, Arc<str>)>;

pub struct EdgeNames<'a> {
    pub program: PathBuf,
    map: EdgeMap,
    is_library: &'a dyn Fn(&str) -> bool,
    symbols: HashMap<PathBuf, Symbols>,
    known: HashMap<u32, Option<Edge>>,
}

impl<'a> EdgeNames<'a> {
    pub fn new(target: &Target, is_library: &'a dyn Fn(&str) -> bool) -> Self {
        Self {
            program: target.artifact.program.clone(),
            map: EdgeMap::of(target),
            is_library,
            symbols: HashMap::new(),
            known: HashMap::new(),
        }
    }

    /// `None` for an edge that is not the library's.
    pub fn name(&mut self, number: u32) -> Option<&Edge> {
        if !self.known.contains_key(&number) {
            let edge = self.look_up(number);
            self.known.insert(number, edge);
        }
        self.known[&number].as_ref()
    }

    fn look_up(&mut self, number: u32) -> Option<Edge> {
        let counts = |place: &str| !place.contains(DRAFT_PREFIX) && (self.is_library)(place);
        match self.map.place(number) {
            Some(EdgePlace::Code { module, counting }) => {
                let symbols = self.symbols.entry(module).or_insert_with_key(read_symbols);
                let after = symbols.partition_point(|(start, _)| *start <= counting.instruction);
                let (start, function) = &symbols[after.checked_sub(1)?];
                counts(function).then(|| Edge {
                    id: hash((function, counting.instruction - start)),
                    function: Arc::clone(function),
                })
            }
            Some(EdgePlace::Python {
                file,
                line,
                function,
            }) => {
                // A module that an input imports runs once, whatever the input.
                let is_counted = function != "<module>" && counts(&file.to_string_lossy());
                is_counted.then(|| Edge {
                    id: hash((&file, line)),
                    function: format!("{}:{function}", file.display()).into(),
                })
            }
            // The library's counters come first in each program, so their numbers are the next best names.
            None => Some(Edge {
                id: number.into(),
                function: "".into(),
            }),
        }
    }
}

#[expect(clippy::ptr_arg, reason = "the type of a map's key")]
fn read_symbols(module: &PathBuf) -> Symbols {
    let read = with_elf(module, |elf| {
        let functions = elf
            .symbols()
            .filter(|symbol| symbol.kind() == SymbolKind::Text && symbol.is_definition());
        let named =
            functions.filter_map(|symbol| Some((symbol.address(), symbol.name().ok()?.into())));
        Some(named.collect())
    });
    let mut symbols: Symbols = read.unwrap_or_default();
    symbols.sort();
    symbols
}
