//! The front ends: the command line, `cgfuzz.toml` and libFuzzer's flags. Each turns what the user wrote into
//! the plain options of `search`, `ci` or the engine, which know nothing of them.

pub mod cli;
mod flags;
pub mod libfuzzer;
pub mod toml;
