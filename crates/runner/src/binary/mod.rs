//! Reads what a program is from its file, and runs none of it.

pub(crate) mod blocks;
pub(crate) mod calls;
mod code;
pub(crate) mod counters;
pub mod debug_info;
pub mod elf;
pub mod flow;
pub mod functions;
pub mod image;
pub(crate) mod instructions;
pub mod libraries;
pub mod module;
pub mod operands;
mod program;
pub mod toolchain;
