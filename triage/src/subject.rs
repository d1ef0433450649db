//! A target with its name and limits, and the command that a record stores to run it again.

use std::path::{Component, Path, PathBuf};
use std::time::Duration;

use cgfuzz_base::files;
use cgfuzz_http::service::{Fault, Service};
use cgfuzz_runner::beside::OptionsFile;
use cgfuzz_runner::session::users_sanitizer_settings;
use cgfuzz_runner::{Failure, Limits, Sanitizers, Spec, Target};

use crate::report::Report;
use crate::store::{Command, Conditions, Store};
use crate::{failure, service};

pub const DEFAULT_TIMEOUT: Duration = Duration::from_secs(1);
pub const DEFAULT_MEMORY: u64 = 2 << 30;
const LONGEST_NAME: usize = 120;

#[derive(Debug, Clone)]
#[non_exhaustive]
pub struct Subject<T = Target> {
    pub name: String,
    pub target: T,
    pub limits: Limits,
    pub ignored_frames: Vec<String>,
    /// If this is an extra build that `--check` asked for, the name of the fuzzed target that it checks.
    pub check_of: Option<String>,
    /// `--allow-inert`: the gate may pass it although its coverage does not react to the input.
    pub allows_inert: bool,
    /// The commands of `cgfuzz.toml` that built it. A record shows them, and nothing runs them from there.
    pub build_commands: Vec<String>,
}

/// Either kind of target. A search knows which it has, and triage takes both.
#[derive(Debug, Clone)]
pub enum AnyTarget {
    Program(Box<Target>),
    Service(Service),
}

impl From<Target> for AnyTarget {
    fn from(target: Target) -> Self {
        Self::Program(Box::new(target))
    }
}

impl From<Service> for AnyTarget {
    fn from(service: Service) -> Self {
        Self::Service(service)
    }
}

impl AnyTarget {
    pub fn service(&self) -> Option<&Service> {
        match self {
            Self::Program(_) => None,
            Self::Service(service) => Some(service),
        }
    }

    /// Whether it is a program whose input is what a client sends.
    pub(crate) fn is_server(&self) -> bool {
        matches!(self, Self::Program(target) if target.is_server())
    }

    pub(crate) fn sanitizers(&self) -> Sanitizers {
        match self {
            Self::Program(target) => target.artifact.sanitizers.clone(),
            Self::Service(_) => Sanitizers::none(),
        }
    }

    pub(crate) fn reports_of(&self, failure: &Failure) -> Vec<Report> {
        match self {
            Self::Program(target) => failure::reports_of(failure, target),
            Self::Service(_) => Fault::of(failure).iter().map(service::report_of).collect(),
        }
    }
}

/// A target's name by default: its path from the working directory, as one file name.
pub fn default_name(path: &Path) -> String {
    let path = files::shortest(path);
    let parts = path
        .components()
        .filter(|part| matches!(part, Component::Normal(_)));
    let name = parts
        .map(|part| part.as_os_str().to_string_lossy())
        .collect::<Vec<_>>()
        .join("_");
    let name: String = name
        .chars()
        .map(|letter| if is_name_letter(letter) { letter } else { '_' })
        .collect();
    if name.len() <= LONGEST_NAME {
        return name.trim_start_matches('.').to_owned();
    }
    let end = &name[name.ceil_char_boundary(name.len() - LONGEST_NAME / 2)..];
    format!("{}_{end}", files::content_name(name.as_bytes()))
}

fn is_name_letter(letter: char) -> bool {
    letter.is_alphanumeric() || "._-+".contains(letter)
}

/// Checks that a target's name is safe to use as a folder's name, both locally and on a remote.
pub fn check_name(name: &str) -> Result<String, String> {
    if !name.is_empty()
        && name.len() <= LONGEST_NAME
        && !name.starts_with('.')
        && name.chars().all(is_name_letter)
    {
        return Ok(name.to_owned());
    }
    Err(format!(
        "use up to {LONGEST_NAME} letters, digits and `._-+`, and no dot at the start"
    ))
}

impl<T: Clone + Into<AnyTarget>> Subject<T> {
    pub fn new(name: String, target: T, limits: Limits) -> Self {
        Self {
            name,
            target,
            limits,
            ignored_frames: Vec::new(),
            check_of: None,
            allows_inert: false,
            build_commands: Vec::new(),
        }
    }

    pub fn to_any(&self) -> Subject<AnyTarget> {
        Subject {
            name: self.name.clone(),
            target: self.target.clone().into(),
            limits: self.limits.clone(),
            ignored_frames: self.ignored_frames.clone(),
            check_of: self.check_of.clone(),
            allows_inert: self.allows_inert,
            build_commands: self.build_commands.clone(),
        }
    }
}

impl Subject<AnyTarget> {
    pub(crate) fn command(&self, store: &Store) -> Command {
        let mut spec = Spec::default();
        let mut path_from_here = PathBuf::new();
        if let AnyTarget::Program(target) = &self.target {
            spec = target.spec.clone();
            path_from_here = files::relative_to(&spec.path, store.root());
            spec.path = files::shortest(&spec.path);
            spec.options_file = OptionsFile::default();
            spec.python.environment = spec.python.environment.as_deref().map(files::shortest);
        }
        Command {
            spec,
            service: self.target.service().map(|service| service.spec().clone()),
            path_from_here,
            timeout_seconds: self.limits.timeout.as_secs_f64(),
            memory_limit: self.limits.memory,
            ignored_frames: self.ignored_frames.clone(),
            sanitizer_options: self.sanitizer_options(),
            allow_inert: self.allows_inert,
        }
        .concealed()
    }

    /// A hash of the sanitizers' options and of what the target's options file adds to its environment.
    pub(crate) fn sanitizer_options(&self) -> Option<String> {
        let AnyTarget::Program(target) = &self.target else {
            return None;
        };
        let mut settings = users_sanitizer_settings();
        if target.artifact.sanitizers.is_empty() {
            settings.clear();
        }
        settings.extend(target.spec.options_file.conditions());
        (!settings.is_empty()).then(|| Conditions::hash(&settings))
    }
}

impl Command {
    /// The target's spec, with its path corrected if it has moved together with the crash directory.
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
