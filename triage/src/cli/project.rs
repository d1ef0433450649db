//! The options that name the project which a harness is built against.

use std::path::{Path, PathBuf};

use anyhow::Result;
use cgfuzz_runner::build::project::{BuildSystem, Project};

#[derive(Debug, Clone, Default, PartialEq, Eq, clap::Args)]
#[non_exhaustive]
pub struct ProjectOptions {
    /// For a source file: build the project in this folder with its own build system, and link its code
    #[arg(id = "project", long = "project", value_name = "DIR")]
    pub folder: Option<PathBuf>,
    /// The project's: cmake, meson, autotools or make [default: the first of these that it has]
    #[arg(long, value_name = "SYSTEM")]
    pub build_system: Option<BuildSystem>,
    /// Arguments for the project's cmake, meson setup, configure, make, cargo or pip install; repeatable
    #[arg(long, value_name = "FLAGS", allow_hyphen_values = true)]
    pub project_flags: Vec<String>,
}

impl ProjectOptions {
    pub fn check(&self) -> Result<()> {
        self.flags().map(drop)
    }

    fn flags(&self) -> Result<Vec<String>> {
        split_flags("--project-flags", &self.project_flags)
    }

    /// The recorded project, overridden by these options. To name a project drops what was recorded of another.
    pub fn over(&self, recorded: Option<Project>) -> Option<Project> {
        let named = |folder: &Path| Project {
            folder: folder.to_owned(),
            ..Project::default()
        };
        let implied = || (*self != Self::default()).then(|| named(Path::new(".")));
        let given = self.folder.as_deref().map(named);
        let mut project = given.or(recorded).or_else(implied)?;
        project.system = self.build_system.or(project.system);
        if !self.project_flags.is_empty() {
            project.flags = self.flags().unwrap_or_default();
        }
        Some(project)
    }
}

/// The words of an option whose values are split as by a shell.
pub(super) fn split_flags(option: &str, texts: &[String]) -> Result<Vec<String>> {
    let split = |text: &String| {
        shlex::split(text).ok_or_else(|| anyhow::anyhow!("{option} has an unclosed quote: {text}"))
    };
    let lists: Result<Vec<_>> = texts.iter().map(split).collect();
    Ok(lists?.concat())
}
