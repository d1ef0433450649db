//! Turns crashes into a list of distinct bugs: classified, minimized, replayed and stored.

pub mod analysis;
pub mod report;
