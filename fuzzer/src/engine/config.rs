//! What a search is given, and when it ends.

use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use cgfuzz_runner::{Limits, Target};
use cgfuzz_triage::remote::Arrivals;
use serde::Serialize;

use super::failing::FailingInputs;
use super::focus::Focus;
use super::saved_schedule::SavedSchedule;
use super::techniques::Technique;
use crate::corpus::{CorpusFolder, StartingInput};
use crate::grammar::Grammar;

/// All that a search of a program needs, with the files read and the defaults filled in.
pub struct SearchConfig {
    pub target: Target,
    pub limits: Limits,
    pub folder: CorpusFolder,
    /// The inputs that the corpus folder holds.
    pub stored: Vec<StartingInput>,
    pub seeds: Vec<StartingInput>,
    /// What the last search of this target had learnt.
    pub schedule: SavedSchedule,
    /// The inputs that other machines find while the search runs.
    pub arrivals: Option<Arrivals>,
    pub focus: Option<Arc<Focus>>,
    pub failing: Option<Arc<FailingInputs>>,
    pub tokens: Vec<Vec<u8>>,
    pub grammar: Option<Arc<Grammar>>,
    pub disabled: Vec<Technique>,
    /// The size of the longest mutant, in bytes.
    pub max_size: usize,
    /// A longer starting input runs whole once before it is cut, since a bug may need the rest.
    pub runs_long_inputs_whole: bool,
    /// Mutants are printable ASCII and white space.
    pub makes_only_ascii: bool,
    pub workers: usize,
    pub rng_seed: u64,
    pub stop: StopConditions,
}

/// The search ends at the first of these that is met. With none, it ends at Ctrl-C.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub struct StopConditions {
    pub time: Option<Duration>,
    /// The number of mutants to run, over all workers.
    pub iterations: Option<u64>,
    /// The number of mutants in a row without new coverage.
    pub plateau: Option<u64>,
    /// For `plateau`, only a new source line is new coverage, and not a new edge or hit count.
    pub plateau_counts_only_lines: bool,
    pub at_first_finding: bool,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize)]
#[serde(rename_all = "kebab-case")]
pub enum StopReason {
    Iterations,
    Time,
    Plateau,
    FirstFinding,
    Interrupted,
    Error,
}

impl fmt::Display for StopReason {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        out.write_str(match self {
            Self::Iterations => "stopped by --iterations",
            Self::Time => "stopped by --time",
            Self::Plateau => "stopped by --plateau",
            Self::FirstFinding => "stopped at the first finding",
            Self::Interrupted => "interrupted",
            Self::Error => "stopped by an error",
        })
    }
}
