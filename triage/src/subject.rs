//! A target as triage knows it: by name, with its limits, and with a way to find it again.

use std::path::{Component, Path};
use std::time::Duration;

use cgfuzz_runner::{Limits, Spec, Target};

use crate::files;
use crate::store::{Command, Exposure, Store};

pub const DEFAULT_TIMEOUT: Duration = Duration::from_secs(1);
pub const DEFAULT_MEMORY: u64 = 2 << 30;
const LONGEST_NAME: usize = 120;

#[derive(Debug, Clone)]
#[non_exhaustive]
pub struct Subject {
    pub name: String,
    pub target: Target,
    pub limits: Limits,
    pub ignored_frames: Vec<String>,
}

/// A target's name by default: its path from the working directory, as one file name.
pub fn default_name(path: &Path) -> String {
    let path = files::shortest(path);
    let parts = path.components().filter(|part| matches!(part, Component::Normal(_)));
    let name = parts.map(|part| part.as_os_str().to_string_lossy()).collect::<Vec<_>>().join("_");
    let name: String = name.chars().map(|letter| if is_name_letter(letter) { letter } else { '_' }).collect();
    if name.len() <= LONGEST_NAME {
        return name.trim_start_matches('.').to_owned();
    }
    format!(
        "{}_{}",
        files::content_name(name.as_bytes()),
        &name[name.ceil_char_boundary(name.len() - LONGEST_NAME / 2)..]
    )
}

fn is_name_letter(letter: char) -> bool {
    letter.is_alphanumeric() || "._-+".contains(letter)
}

/// A name becomes a folder's, here and on a remote.
pub fn check_name(name: &str) -> Result<String, String> {
    if !name.is_empty()
        && name.len() <= LONGEST_NAME
        && !name.starts_with('.')
        && name.chars().all(is_name_letter)
    {
        return Ok(name.to_owned());
    }
    Err(format!("use up to {LONGEST_NAME} letters, digits and `._-+`, and no dot at the start"))
}

impl Subject {
    pub fn new(name: String, target: Target, limits: Limits) -> Self {
        Self { name, target, limits, ignored_frames: Vec::new() }
    }

    pub(crate) fn command(&self, store: &Store) -> Command {
        let mut spec = self.target.spec.clone();
        let path_from_here = files::relative_to(&spec.path, store.root());
        spec.path = files::shortest(&spec.path);
        Command {
            spec,
            path_from_here,
            timeout_seconds: self.limits.timeout.as_secs_f64(),
            memory_limit: self.limits.memory,
            ignored_frames: self.ignored_frames.clone(),
        }
    }

    /// Why an input that passes now would not show that a finding of `class` is fixed, if so.
    pub(crate) fn cannot_clear(&self, exposure: &Exposure, class: &str) -> Option<String> {
        if let Some(missing) = exposure.sanitizers.names().find(|name| !self.target.sanitizers.has(name)) {
            return Some(format!("this build lacks the {missing} sanitizer"));
        }
        let (then, now) = (exposure.command.as_ref()?, &self.target.spec);
        let counts_same_exits =
            then.spec.crash_exit_codes.iter().all(|code| now.crash_exit_codes.contains(code));
        let problem = match class {
            _ if then.spec.args != now.args => "the target's arguments differ",
            _ if then.spec.input != now.input => "the target gets its input in another way",
            _ if !counts_same_exits => "--crash-exit-code differs",
            "timeout" if self.limits.timeout > then.timeout() => "--timeout is longer",
            "out-of-memory" if self.limits.memory > then.memory_limit => "--memory-limit is higher",
            _ => return None,
        };
        Some(problem.to_owned())
    }
}

impl Command {
    /// The target where it is today. The crash directory may have moved with it, or without it.
    pub fn locate(&self, store: &Store) -> Spec {
        let mut spec = self.spec.clone();
        let beside = store.root().join(&self.path_from_here);
        if beside.is_file() {
            spec.path = files::shortest(&beside);
        }
        spec
    }

    pub fn timeout(&self) -> Duration {
        Duration::try_from_secs_f64(self.timeout_seconds)
            .ok()
            .filter(|time| !time.is_zero())
            .unwrap_or(DEFAULT_TIMEOUT)
    }
}
