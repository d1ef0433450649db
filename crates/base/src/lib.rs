//! Utilities that all of cgfuzz uses and that are not about fuzzing: errors, files, text, the console,
//! processes and secrets. The crate is only for the `cgfuzz` binaries, and has no stable interface.

mod cancel;
pub mod clock;
pub mod console;
pub mod error;
pub mod files;
pub mod hashing;
pub mod interrupts;
pub mod locking;
pub mod names;
pub mod processes;
pub mod secrets;
pub mod text;
pub mod threads;
pub mod units;

pub use cancel::Cancel;
