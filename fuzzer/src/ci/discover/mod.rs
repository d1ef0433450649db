//! Finds what `cgfuzz init` is to write for a repository.
//!
//! ```text
//! tree        the repository's files, their includes and their projects
//! harnesses   the harnesses that it has, with the keys that build them
//! library     if it has none, the library to draft some for, with its examples and sample inputs
//! headers     which headers of a C or C++ library are public
//! roles       what a file is for, by its path
//! ```

mod harnesses;
mod headers;
mod library;
mod roles;
mod tree;

pub use harnesses::{Harness, free_name, harnesses};
pub use library::{Library, library};
pub use tree::text;
