//! Measures a corpus's line coverage and what blocks it, and shows that as a summary, an HTML page or an LCOV file.

mod blockers;
mod breakpoints;
mod debug_lines;
pub mod html;
pub mod inputs;
pub mod lcov;
mod meters;
mod modules;
pub mod nearby_edges;
pub mod replay;
mod report;
mod scope;
mod statements;
pub mod summary;

pub use report::{Blocker, CoverageReport, LineTotals, MeasuredInput, Method, Phase};
