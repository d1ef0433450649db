//! A corpus's line coverage: measured in the way that the target allows, and shown in three forms.

mod debug_lines;
pub mod html;
pub mod lcov;
mod meters;
pub mod replay;
mod report;
mod statements;
pub mod summary;

pub use report::{CoverageReport, MeasuredInput, Method, Phase};
