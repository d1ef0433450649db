//! What a CI job is given. Its paths are relative to the working directory.

use std::path::PathBuf;
use std::time::{Duration, Instant};

use cgfuzz_triage::store::Suppression;

use super::commands::TargetBuild;
use crate::search::{SearchOptions, TargetKind};

pub struct JobConfig {
    pub started: Instant,
    /// The whole job's time from `started` on, with builds, triage and reports.
    pub time: Duration,
    /// The processors to share among the targets.
    pub cores: usize,
    /// The folder that is kept between jobs, with the corpora and the crash directory.
    pub state: PathBuf,
    pub reports: PathBuf,
    /// `None` puts the statistics among the reports.
    pub stats: Option<PathBuf>,
    pub targets: Vec<TargetConfig>,
    pub suppressions: Vec<Suppression>,
    /// The repository has more targets than this job runs.
    pub is_partial: bool,
    /// The job only replays stored inputs, and does not fuzz.
    pub is_replay: bool,
}

#[derive(Debug, Clone, Default)]
pub struct BuildCommands {
    pub commands: Vec<String>,
    pub timeout: Option<Duration>,
}

#[derive(Debug, Clone)]
pub struct TargetConfig {
    pub name: String,
    pub build: TargetBuild,
    pub kind: TargetKind,
    /// The stop conditions apply to the sum of the target's turns, and `workers` is an upper limit.
    pub search: SearchOptions,
    /// Whether inputs that add no coverage are removed from its corpus at the end.
    pub prunes: bool,
    /// The arguments that would make `run` or `api` search in the same way.
    pub arguments: Vec<String>,
}
