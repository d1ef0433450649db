//! A target as triage knows it: by name, with its limits, and with a way to find it again.

use std::path::{Component, Path, PathBuf};
use std::time::Duration;

use cgfuzz_runner::build::Sanitizers;
use cgfuzz_runner::service::{Fault, Service, ServiceSpec};
use cgfuzz_runner::target::users_sanitizer_settings;
use cgfuzz_runner::{Failure, Limits, Spec, Target};

use crate::analysis::{self, Analyzer};
use crate::report::Report;
use crate::store::{Command, Conditions, Exposure, Store};
use crate::{files, probe, service};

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
}

/// Either kind of target. A search knows which it has, and triage takes both.
#[derive(Debug, Clone)]
pub enum Tested {
    Program(Box<Target>),
    Service(Service),
}

impl From<Target> for Tested {
    fn from(target: Target) -> Self {
        Self::Program(Box::new(target))
    }
}

impl From<Service> for Tested {
    fn from(service: Service) -> Self {
        Self::Service(service)
    }
}

impl Tested {
    pub fn service(&self) -> Option<&Service> {
        match self {
            Self::Program(_) => None,
            Self::Service(service) => Some(service),
        }
    }

    pub(crate) fn sanitizers(&self) -> Sanitizers {
        match self {
            Self::Program(target) => target.sanitizers.clone(),
            Self::Service(_) => "none".parse().unwrap_or_default(),
        }
    }

    pub(crate) fn reports_of(&self, failure: &Failure) -> Vec<Report> {
        match self {
            Self::Program(target) => probe::reports_of(failure, target),
            Self::Service(_) => Fault::of(failure).iter().map(service::report_of).collect(),
        }
    }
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

impl<T: Clone + Into<Tested>> Subject<T> {
    pub fn new(name: String, target: T, limits: Limits) -> Self {
        Self { name, target, limits, ignored_frames: Vec::new() }
    }

    pub fn to_tested(&self) -> Subject<Tested> {
        let Self { name, target, limits, ignored_frames } = self.clone();
        Subject { name, target: target.into(), limits, ignored_frames }
    }
}

impl Subject<Tested> {
    pub(crate) fn analyzer(&self) -> Result<Analyzer, analysis::Error> {
        let analyzer = Analyzer::new(&self.ignored_frames)?;
        Ok(match &self.target {
            Tested::Program(target) => analyzer.of_running(&target.image),
            Tested::Service(_) => analyzer,
        })
    }

    pub(crate) fn command(&self, store: &Store) -> Command {
        let (mut spec, mut path_from_here) = (Spec::default(), PathBuf::new());
        if let Tested::Program(target) = &self.target {
            spec = target.spec.clone();
            path_from_here = files::relative_to(&spec.path, store.root());
            spec.path = files::shortest(&spec.path);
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
        }
    }

    fn sanitizer_options(&self) -> Option<String> {
        let (settings, sanitizers) = (users_sanitizer_settings(), self.target.sanitizers());
        (!settings.is_empty() && sanitizers.names().next().is_some()).then(|| Conditions::hash(&settings))
    }

    /// Why an input that passes now would not show that a finding of `class` is fixed, if so.
    pub(crate) fn cannot_clear(&self, exposure: &Exposure, class: &str) -> Option<String> {
        let target = match &self.target {
            Tested::Program(target) => target,
            Tested::Service(service) => return self.service_cannot_clear(service.spec(), exposure, class),
        };
        if let Some(missing) = exposure.sanitizers.names().find(|name| !target.sanitizers.has(name)) {
            return Some(format!("this build lacks the {missing} sanitizer"));
        }
        let then = Conditions::when_found(exposure)?;
        let now = &target.spec;
        let counts_same_exits = then.crash_exit_codes.iter().all(|code| now.crash_exit_codes.contains(code));
        let problem = match class {
            _ if then.arguments != Conditions::hash(&now.args) => "the target's arguments differ",
            _ if then.input != now.input => "the target gets its input in another way",
            _ if then.function != now.python.function => "another function takes the input",
            _ if now.python.expect.iter().any(|name| !then.expect.contains(name)) => "--expect names more",
            _ if !counts_same_exits => "--crash-exit-code differs",
            _ if then.sanitizer_options != self.sanitizer_options()
                && exposure.sanitizers.names().next().is_some() =>
            {
                "ASAN_OPTIONS or another sanitizer's variable has changed since it last failed"
            }
            "timeout" if self.limits.timeout.as_secs_f64() > then.timeout_seconds => "--timeout is longer",
            "out-of-memory" if self.limits.memory > then.memory_limit => "--memory-limit is higher",
            _ => return None,
        };
        Some(problem.to_owned())
    }

    fn service_cannot_clear(&self, now: &ServiceSpec, exposure: &Exposure, class: &str) -> Option<String> {
        if class == service::SPEC_VIOLATION && now.check_against.is_none() {
            return Some("--check-replies is not given".to_owned());
        }
        let then = Conditions::when_found(exposure)?;
        let problem = match class {
            _ if now.credentials.len() < then.credentials => "fewer credentials are given",
            _ if then.sees_stacks && !now.sees_stacks() => {
                "without --start or an agent it cannot be recognised"
            }
            "timeout" if self.limits.timeout.as_secs_f64() > then.timeout_seconds => "--timeout is longer",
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
