//! A search's statistics, as the live line, the closing line and the JSON show them.

use std::fmt;
use std::time::Duration;

use cgfuzz_base::text::plural;
use cgfuzz_base::units::{brief, clock};
use serde::Serialize;

use super::config::StopReason;

#[derive(Debug, Clone, Copy, Serialize)]
pub struct CoverageCount {
    /// `edges`, `lines` or `none`.
    pub kind: &'static str,
    pub covered: usize,
    pub total: Option<usize>,
    /// The line coverage, for a target that has gcov lines as well as edges.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub lines: Option<LineCount>,
}

#[derive(Debug, Clone, Copy, Default, Serialize)]
pub struct LineCount {
    pub covered: usize,
    pub total: usize,
}

impl CoverageCount {
    pub const NONE: Self = Self {
        kind: "none",
        covered: 0,
        total: None,
        lines: None,
    };

    pub fn of_lines(lines: LineCount) -> Self {
        Self {
            kind: "lines",
            covered: lines.covered,
            total: Some(lines.total),
            lines: None,
        }
    }

    /// The lines, whether they come alone or beside edges.
    pub fn lines(&self) -> Option<LineCount> {
        let alone = self.total.filter(|_| self.kind == "lines");
        self.lines.or(alone.map(|total| LineCount {
            covered: self.covered,
            total,
        }))
    }
}

impl fmt::Display for CoverageCount {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        match (self.kind, self.total) {
            ("none", _) => out.write_str("no coverage"),
            (kind, Some(total)) => write!(out, "{}/{total} {kind}", self.covered),
            (kind, None) => write!(out, "{} {kind}", self.covered),
        }?;
        self.lines.map_or(Ok(()), |lines| {
            write!(out, " and {}/{} lines", lines.covered, lines.total)
        })
    }
}

#[derive(Debug, Clone, Serialize)]
pub struct Statistics {
    pub executions: u64,
    pub seconds: f64,
    pub workers: usize,
    pub rng_seed: u64,
    pub corpus_size: usize,
    pub coverage: CoverageCount,
    /// Runs that neither failed nor were cut short.
    #[serde(skip)]
    pub passes: u64,
    /// Runs of inputs that the search made.
    #[serde(skip)]
    pub mutants: u64,
    /// Inputs that reached something that none had before.
    #[serde(skip)]
    pub finds: usize,
    /// Whether every starting input was run.
    #[serde(skip)]
    pub has_loaded: bool,
    /// For a program, the number of its seeds, its stored inputs, and those from other machines.
    #[serde(skip)]
    pub starting_inputs: Option<usize>,
    /// Why leaks could not be looked for, in a build that is meant to find them.
    #[serde(skip)]
    pub leak_check_problem: Option<String>,
    /// How many turns corpus entries have had. It is zero while the starting inputs run.
    #[serde(skip)]
    pub turns: u64,
    pub crashes: u64,
    pub timeouts: u64,
    /// For a `main` that the search has tried to reset in place.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub in_place: Option<InPlaceCount>,
    /// `None` while the search runs.
    pub stop_reason: Option<StopReason>,
}

#[derive(Debug, Clone, Serialize)]
pub struct InPlaceCount {
    /// How many inputs ran without a fork.
    pub executions: u64,
    /// Why the search went back to forks, if it did.
    pub fork_reason: Option<String>,
}

/// The figures of a search of a program that libFuzzer's log has.
#[derive(Debug, Clone, Copy)]
pub struct Snapshot {
    pub executions: u64,
    pub mutants: u64,
    pub has_loaded: bool,
    pub edges: usize,
    pub features: usize,
    pub corpus_size: usize,
    pub corpus_bytes: usize,
    /// The files of the corpus folder that this search has written.
    pub new_files: usize,
    /// The target's resident memory at its highest, in bytes.
    pub peak_memory: u64,
    pub slowest: Duration,
}

impl Statistics {
    /// `speed` is the recent one, in executions a second.
    pub fn live_line(&self, speed: f64, findings: usize) -> String {
        let time = clock(Duration::from_secs_f64(self.seconds));
        let runs = brief(self.executions as f64);
        let speed = brief(speed);
        let findings = plural(findings, "finding");
        format!(
            "{time}  {runs} runs  {speed}/s  {}  corpus {}  {findings}",
            self.coverage, self.corpus_size
        )
    }
}

impl fmt::Display for Statistics {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        let speed = brief(self.executions as f64 / self.seconds.max(1e-6));
        let executions = plural(self.executions as usize, "execution");
        let crashes = plural(self.crashes as usize, "crash");
        let timeouts = plural(self.timeouts as usize, "timeout");
        write!(out, "{executions} in {:.1} s ({speed}/s), ", self.seconds)?;
        write!(out, "{}, corpus {}, ", self.coverage, self.corpus_size)?;
        write!(out, "{crashes}, {timeouts}")?;
        self.stop_reason
            .map_or(Ok(()), |reason| write!(out, "; {reason}"))
    }
}
