//! What every part of cgfuzz needs and no part of fuzzing: errors, files, text, the console, processes
//! and secrets.
//!
//! This crate serves the `cgfuzz` binaries, and changes with them.

mod cancel;
pub mod console;
pub mod error;
pub mod files;
pub mod interrupts;
pub mod locking;
pub mod names;
pub mod processes;
pub mod secrets;
pub mod text;
pub mod threads;
pub mod units;

pub use cancel::Cancel;
