//! Turns crashes into a list of distinct bugs: classified, minimized, replayed and stored.

pub mod analysis;
pub mod classify;
pub mod cli;
pub mod report;
pub mod text;
