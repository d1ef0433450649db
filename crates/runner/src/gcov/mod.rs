//! Reads what `--coverage` builds write, and turns it into source lines without running `gcov`.
//!
//! The compiler leaves a `.gcno` for each object file: its functions' flow graphs, and the lines of
//! each block. The program writes a `.gcda` for each: counters for some of the arcs. A [`LineMap`]
//! holds the notes of a whole program, and says which lines a set of counters stands for.

mod counters;
mod discover;
mod flow;
mod format;
mod map;
mod notes;
mod sources;

pub use counters::Counters;
pub(crate) use discover::{Instrumented, ObjectFile};
pub use format::Defect;
pub(crate) use map::Reached;
pub use map::{FlowGraph, Function, Line, LineMap};
pub use notes::Notes;
pub use sources::{SourceFile, normalize};
