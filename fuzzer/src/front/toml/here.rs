//! The `cgfuzz.toml` in the working directory, for the commands other than `ci`.

use std::path::{Path, PathBuf};
use std::sync::OnceLock;
use std::time::Duration;

use anyhow::{Result, anyhow};
use cgfuzz_base::console::Console;
use cgfuzz_triage::cli::configured::{Configuration, is_same_file};
use cgfuzz_triage::cli::options::TargetOptions;
use cgfuzz_triage::store::{DEFAULT_DIRECTORY, NIGHTLY_STATE, Store};

use super::{ConfigFile, DEFAULT_FILE};
use crate::ci::TargetConfig;
use crate::search::{ProgramOptions, TargetKind};

/// The file is read when it is first needed. A mistake in it is an error only for what needs the file.
#[derive(Default)]
pub struct ConfigurationHere {
    config: OnceLock<Option<Result<ConfigFile>>>,
    crashes: OnceLock<PathBuf>,
}

fn program_of(target: &TargetConfig) -> Option<&ProgramOptions> {
    match &target.kind {
        TargetKind::Program(program) => Some(program),
        TargetKind::Service(_) => None,
    }
}

impl ConfigurationHere {
    fn read(&self) -> Option<&Result<ConfigFile>> {
        let file = Path::new(DEFAULT_FILE);
        let read = || file.is_file().then(|| super::read(file));
        self.config.get_or_init(read).as_ref()
    }

    fn config(&self) -> Option<&ConfigFile> {
        self.read()?.as_ref().ok()
    }

    pub fn targets(&self) -> &[TargetConfig] {
        self.config().map_or(&[], |config| &config.targets)
    }

    pub fn target(&self, name: &str) -> Option<&TargetConfig> {
        self.targets().iter().find(|target| target.name == name)
    }

    /// The folder that `cgfuzz ci` keeps between jobs.
    pub fn state(&self) -> &Path {
        let configured = self
            .config()
            .and_then(|config| config.settings.state.as_deref());
        configured.unwrap_or(Path::new(NIGHTLY_STATE))
    }
}

impl Configuration for ConfigurationHere {
    fn file(&self) -> &Path {
        Path::new(DEFAULT_FILE)
    }

    fn crash_directory(&self) -> &Path {
        self.crashes.get_or_init(|| {
            let own = Path::new(DEFAULT_DIRECTORY);
            let of_job = self.crash_directory_of_job();
            let is_empty = || {
                Store::open(own)
                    .and_then(|store| store.ids())
                    .is_ok_and(|ids| ids.is_empty())
            };
            let is_unused = !own.exists() || of_job.is_dir() && is_empty();
            if self.read().is_some() && is_unused {
                of_job
            } else {
                own.to_owned()
            }
        })
    }

    fn crash_directory_of_job(&self) -> PathBuf {
        self.state().join(DEFAULT_DIRECTORY)
    }

    fn build_service(&self, name: &str, console: &Console) -> Result<()> {
        let service = self
            .target(name)
            .filter(|target| program_of(target).is_none());
        let built = service.map_or(Ok(()), |service| service.build.run(Duration::MAX, console));
        built.map_err(|problem| anyhow!(problem))
    }

    fn options(&self, name: &str) -> Option<&TargetOptions> {
        Some(&program_of(self.target(name)?)?.target)
    }

    fn options_for_file(&self, path: &Path, name: &str) -> Option<&TargetOptions> {
        let has_file = |program: &&ProgramOptions| {
            let mut files = program.target.target.iter().chain(program.check_files());
            files.any(|file| is_same_file(file, path))
        };
        let targets = self.target(name).into_iter().chain(self.targets());
        Some(&targets.filter_map(program_of).find(has_file)?.target)
    }

    fn mistake(&self) -> Option<String> {
        Some(format!("{:#}", self.read()?.as_ref().err()?))
    }
}
