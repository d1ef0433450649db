//! The `cgfuzz.toml` in the working directory, for the commands that look at findings.

use std::path::{Path, PathBuf};

use anyhow::{Result, anyhow};
use cgfuzz_base::console::Console;
use cgfuzz_triage::cli::options::TargetOptions;
use cgfuzz_triage::cli::replay::Configuration;
use cgfuzz_triage::store::{DEFAULT_DIRECTORY, NIGHTLY_STATE, Store};

use super::{ConfigFile, DEFAULT_FILE};
use crate::ci::{self, TargetConfig};
use crate::search::TargetKind;

pub struct ConfigurationHere {
    /// `None` if there is no file. A mistake in it is an error only for what needs the file.
    config: Option<Result<ConfigFile>>,
    crashes: PathBuf,
}

impl ConfigurationHere {
    pub fn read() -> Self {
        let file = Path::new(DEFAULT_FILE);
        let config = file.is_file().then(|| super::read(file));
        let mut crashes = PathBuf::from(DEFAULT_DIRECTORY);
        if let Some(Ok(config)) = &config {
            let state = config.settings.state.as_deref();
            let configured = state
                .unwrap_or(Path::new(NIGHTLY_STATE))
                .join(DEFAULT_DIRECTORY);
            let ids = Store::open(&crashes).and_then(|store| store.ids());
            let is_unused = !crashes.exists() || ids.is_ok_and(|ids| ids.is_empty());
            if is_unused && configured.is_dir() {
                crashes = configured;
            }
        }
        Self { config, crashes }
    }

    fn target(&self, name: &str) -> Option<&TargetConfig> {
        let config = self.config.as_ref()?.as_ref().ok()?;
        config.targets.iter().find(|target| target.name == name)
    }
}

impl Configuration for ConfigurationHere {
    fn file(&self) -> &Path {
        Path::new(DEFAULT_FILE)
    }

    fn crash_directory(&self) -> &Path {
        &self.crashes
    }

    fn build(&self, name: &str, console: &Console) -> Result<bool> {
        let (config, target) = match (&self.config, self.target(name)) {
            (Some(Ok(config)), Some(target)) => (config, target),
            (Some(Err(mistake)), _) => {
                console.note(&format!("nothing is built, because of {mistake:#}"));
                return Ok(false);
            }
            _ => return Ok(false),
        };
        let builds = [&config.build, &target.build];
        for build in builds {
            ci::build_now(build, console).map_err(|problem| anyhow!(problem))?;
        }
        Ok(builds.iter().any(|build| !build.commands.is_empty()))
    }

    fn options(&self, name: &str) -> Option<&TargetOptions> {
        match &self.target(name)?.kind {
            TargetKind::Program(program) => Some(&program.target),
            TargetKind::Service(_) => None,
        }
    }
}
