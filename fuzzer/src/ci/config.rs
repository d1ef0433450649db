//! What a CI job is given. Its paths are relative to the working directory.

use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use anyhow::Result;
use cgfuzz_triage::cli::options::TargetOptions;
use cgfuzz_triage::store::Suppression;

use super::commands::{TargetBuild, Tree};
use crate::search::{InputOptions, ProgramOptions, SearchOptions, TargetKind};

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
    /// `None` if the targets come from no file.
    pub source: Option<ConfigSource>,
    /// The revision that a pull request is to be merged into.
    pub base: Option<String>,
    /// Without a base, new findings are bisected.
    pub bisects: bool,
}

/// Where a configuration comes from, so that another commit's version of it can be read.
#[derive(Debug, Clone)]
pub struct ConfigSource {
    /// The file's name, without a folder.
    pub name: PathBuf,
    pub read: fn(&Path) -> Result<Vec<TargetConfig>>,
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

impl TargetConfig {
    /// A program that no file describes.
    pub fn of_program(name: &str, target: TargetOptions, commands: Vec<String>) -> Self {
        let path = target.target.iter().map(|path| path.display().to_string());
        let arguments = path.chain(target.cflags.clone()).collect();
        let build = TargetBuild {
            tree: Tree::new(Path::new("."), BuildCommands::default()),
            own: BuildCommands {
                commands,
                timeout: None,
            },
            sanitizers: None,
        };
        Self {
            name: name.to_owned(),
            build,
            arguments,
            kind: TargetKind::Program(Box::new(ProgramOptions {
                target,
                checks: Vec::new(),
                inputs: InputOptions::default(),
            })),
            search: SearchOptions::default(),
            prunes: false,
        }
    }
}
