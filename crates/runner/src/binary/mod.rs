//! Reads what a program is from its file, and runs none of it.

pub mod elf;
pub mod image;
pub mod libraries;
