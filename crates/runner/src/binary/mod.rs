//! Reads what a program is from its file, and runs none of it.

mod code;
pub(crate) mod counters;
pub mod elf;
pub mod image;
pub(crate) mod instructions;
pub mod libraries;
pub mod module;
pub mod toolchain;
