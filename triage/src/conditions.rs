//! Compares today's options, build and environment with those under which a finding failed. An input
//! that passes under other conditions does not show that the bug is fixed.

use std::collections::BTreeMap;
use std::fs::File;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use cgfuzz_base::files::content_name;
use cgfuzz_base::secrets;
use cgfuzz_http::service::ServiceSpec;
use cgfuzz_runner::Target;
use cgfuzz_runner::target::Port;

use crate::class::{Class, Limit};
use crate::report::Frame;
use crate::store::{BuildStamp, Conditions, TargetStatus};
use crate::subject::{AnyTarget, Subject};

/// A value's hash has this many hex digits: enough to notice a change, too few to guess a password by.
const VALUE_DIGITS: usize = 4;

impl Subject<AnyTarget> {
    /// How this target's options differ from those under which a finding of `class` failed, in a way
    /// that could hide it.
    pub(crate) fn changed_options(
        &self,
        in_target: &TargetStatus,
        class: &Class,
    ) -> Option<String> {
        let sanitizers = self.target.sanitizers();
        if let Some(missing) = sanitizers.first_missing(&in_target.sanitizers) {
            return Some(format!("this build lacks the {missing} sanitizer"));
        }
        let then = Conditions::when_found(in_target);
        let change = match &self.target {
            AnyTarget::Program(target) => self.change_of_program(target, in_target, then.as_ref()?),
            AnyTarget::Service(service) => change_of_service(service.spec(), then.as_ref(), class),
        };
        change
            .or_else(|| self.looser_limit(then.as_ref()?, class))
            .map(str::to_owned)
    }

    fn change_of_program(
        &self,
        target: &Target,
        in_target: &TargetStatus,
        then: &Conditions,
    ) -> Option<&'static str> {
        let now = &target.spec;
        let has_sanitizers = !in_target.sanitizers.is_empty();
        let expects_more = now
            .python
            .expect
            .iter()
            .any(|name| !then.expect.contains(name));
        let is_crash_code = |code| now.crash_exit_codes.contains(code);
        if then.arguments != Conditions::hash(&now.args) {
            Some("the target's arguments differ")
        } else if then.input != now.input || then.input_name != now.input_name {
            Some("the target gets its input in another way")
        } else if now.port.is_some()
            && then.listener != now.listener.as_ref().map(Port::without_folder)
        {
            Some("another --port gets the input")
        } else if then.function != now.python.function {
            Some("another function takes the input")
        } else if expects_more {
            Some("--expect names more")
        } else if !then.crash_exit_codes.iter().all(is_crash_code) {
            Some("--crash-exit-code differs")
        } else if (has_sanitizers || self.target.sanitizers().is_empty())
            && then.sanitizer_options != self.sanitizer_options()
        {
            Some(
                "ASAN_OPTIONS or another sanitizer's variable has changed since it last failed, or the target's .options file has",
            )
        } else {
            None
        }
    }

    fn looser_limit(&self, then: &Conditions, class: &Class) -> Option<&'static str> {
        match class.facts().limit? {
            Limit::Time if self.limits.timeout.as_secs_f64() > then.timeout_seconds => {
                Some("--timeout is longer")
            }
            Limit::Memory if self.limits.memory > then.memory_limit => {
                Some("--memory-limit is higher")
            }
            _ => None,
        }
    }

    /// Whether `program_hash` covers all the code that runs, so that any fix must change the hash.
    pub(crate) fn is_self_contained(&self) -> bool {
        matches!(&self.target, AnyTarget::Program(target) if !target.runs_other_code())
    }

    /// A hash of the program, its libraries and the files among its arguments.
    pub(crate) fn program_hash(&self) -> Option<String> {
        let AnyTarget::Program(target) = &self.target else {
            return None;
        };
        let program = target.artifact.runnable_path();
        // A file among the arguments may be a script or a configuration that the fix is in.
        let as_path = |word: &String| PathBuf::from(word.rsplit('=').next().unwrap_or(word));
        let arguments = target.spec.args.iter().map(as_path);
        let files = [program]
            .into_iter()
            .chain(target.wrapper_script.clone())
            .chain(target.artifact.libraries.iter().cloned())
            .chain(arguments);
        let hashes: Vec<_> = files.filter_map(|path| file_hash(&path)).collect();
        Some(Conditions::hash(&hashes))
    }
}

fn change_of_service(
    now: &ServiceSpec,
    then: Option<&Conditions>,
    class: &Class,
) -> Option<&'static str> {
    if *class == Class::SpecViolation && now.check_against.is_none() {
        Some("--check-replies is not given")
    } else if now.credentials.len() < then?.credentials {
        Some("fewer credentials are given")
    } else {
        (then?.sees_stacks && !now.sees_stacks())
            .then_some("without --start or an agent it cannot be recognised")
    }
}

fn file_hash(path: &Path) -> Option<String> {
    // Files under /proc have no length, and reading some of them blocks.
    path.metadata()
        .ok()
        .filter(|found| found.is_file() && found.len() > 0)?;
    let mut hasher = blake3::Hasher::new();
    hasher.update_reader(File::open(path).ok()?).ok()?;
    Some(hasher.finalize().to_hex()[..16].to_owned())
}

impl BuildStamp {
    /// `program` is the program's hash. The shared libraries that appear in the bug's `stack` are hashed too.
    pub(crate) fn new(program: &str, stack: &[Frame]) -> Self {
        let mut modules: Vec<_> = stack
            .iter()
            .filter_map(|frame| frame.module.as_deref())
            .collect();
        modules.retain(|module| module.contains(".so"));
        modules.sort_unstable();
        modules.dedup();
        let hashed = |module: &str| Some((module.to_owned(), file_hash(Path::new(module))?));
        Self {
            program: program.to_owned(),
            libraries: modules.into_iter().filter_map(hashed).collect(),
        }
    }

    pub(crate) fn is_current(&self, program: &str) -> bool {
        let is_unchanged = |(path, hash)| file_hash(Path::new(path)).as_ref() == Some(hash);
        self.program == program && self.libraries.iter().all(is_unchanged)
    }
}

/// The names of this process's environment variables, without those that every program needs to start
/// or that are compared in another way.
pub(crate) fn optional_variables() -> Vec<String> {
    const NAMES: [&str; 7] = [
        "PATH",
        "HOME",
        "PWD",
        "TMPDIR",
        "PYTHONPATH",
        "PYTHONHOME",
        "VIRTUAL_ENV",
    ];
    const PREFIXES: [&str; 4] = ["LD_", "CGFUZZ_", "PYENV_", "CONDA_"];
    let is_optional = |name: &String| {
        !NAMES.contains(&name.as_str())
            && !PREFIXES.iter().any(|prefix| name.starts_with(prefix))
            && !name.ends_with("SAN_OPTIONS")
    };
    std::env::vars_os()
        .filter_map(|(name, _)| name.into_string().ok())
        .filter(is_optional)
        .collect()
}

/// A short hash of a variable's value, or `None` if it is not set. It is empty for a path, which differs
/// between machines, and for a secret, which a hash would help to guess.
pub(crate) fn variable_hash(name: &str) -> Option<String> {
    let value = secrets::inherited(name)?;
    let is_left_out =
        Path::new(&value).is_absolute() || secrets::known().is_in_operand(value.as_bytes());
    Some(if is_left_out {
        String::new()
    } else {
        content_name(value.as_bytes())[..VALUE_DIGITS].to_owned()
    })
}

/// Describes the first variable that a finding needs and that is now unset or different.
pub(crate) fn changed_variable(needed: &BTreeMap<String, String>) -> Option<String> {
    needed
        .iter()
        .find_map(|(name, then)| match variable_hash(name) {
            None => Some(format!(
                "it failed with the environment variable {name} set, and now that is not"
            )),
            Some(now) if !then.is_empty() && now != *then => Some(format!(
                "it failed with another value of the environment variable {name}"
            )),
            Some(_) => None,
        })
}
