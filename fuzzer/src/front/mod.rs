//! The front ends: the command line and `cgfuzz.toml`. Both turn what the user wrote into the plain
//! options of `search` and `ci`, which know nothing of either.

pub mod cli;
mod flags;
pub mod toml;
