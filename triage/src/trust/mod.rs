//! Decides which parts of a recorded command may be used without the user giving them again.
//!
//! A crash directory arrives from caches and colleagues, so anyone may have written its commands. A
//! part is trusted if this user has run it before, or if it keeps to the project at hand and starts
//! nothing else. Whatever is not known to be harmless is not trusted.

mod flags;
mod project;
#[cfg(test)]
mod tests;
mod words;

use std::path::Path;

use cgfuzz_base::error::Result;
use cgfuzz_base::files;
use cgfuzz_http::request::credentials::{Credential, Piece};
use cgfuzz_http::service::ServiceSpec;
use cgfuzz_runner::{Spec, remembered};
use project::Project;
use serde_json::{Value, json};

use crate::store::Store;
use crate::subject::{AnyTarget, Subject};

/// A part of a command that can run something, or send something somewhere.
#[derive(Clone, Copy)]
pub(crate) enum Part<'a> {
    Program(&'a Spec),
    Arguments(&'a Spec),
    Flags(&'a Spec),
    /// The project whose build system is run, and the arguments for that.
    Project(&'a Spec),
    /// The interpreter, or the virtual environment.
    Python(&'a Spec),
    Function(&'a Spec),
    /// Where a service and its agent listen, and what starts it.
    Service(&'a ServiceSpec),
    Credential(&'a ServiceSpec, &'a Credential),
    /// The file with the API description that replies are checked against.
    Description(&'a ServiceSpec),
}

impl Part<'_> {
    /// The text under which it is remembered as trusted. That includes the working directory if the part
    /// can hold relative paths, since those mean other files in another folder.
    fn fact(self) -> String {
        let full = |path: &Path| Value::from(files::normalize(path).to_string_lossy());
        let here = full(Path::new("."));
        let fact = match self {
            Self::Program(spec) => json!(["program", full(&spec.path)]),
            Self::Arguments(spec) => {
                let names_files = spec
                    .args
                    .iter()
                    .any(|word| words::names_relative_path(word));
                let folder = names_files.then_some(here);
                json!(["arguments", full(&spec.path), spec.args, spec.input, folder])
            }
            Self::Flags(spec) => json!(["flags", spec.flags, here]),
            Self::Project(spec) => json!(["project", spec.project, here]),
            Self::Python(spec) => json!(["python", python_of(spec).map(full)]),
            Self::Function(spec) => json!(["function", full(&spec.path), spec.python.function]),
            Self::Service(spec) => {
                let folder = spec.start.is_some().then_some(here);
                json!(["service", spec.url, spec.coverage_host, spec.start, folder])
            }
            Self::Credential(spec, credential) => json!(["credential", spec.url, credential]),
            Self::Description(spec) => {
                json!(["description", spec.check_against.as_deref().map(full)])
            }
        };
        fact.to_string()
    }
}

fn python_of(spec: &Spec) -> Option<&Path> {
    spec.python
        .interpreter
        .as_deref()
        .or(spec.python.environment.as_deref())
}

/// Notes that this user has run the target, so that its records need no options later.
pub(crate) fn remember(subject: &Subject<AnyTarget>) -> Result<()> {
    // Use the command as a record stores it, so that the two match. Any crash directory will do for that.
    let command = subject.command(&Store::at(Path::new(".")));
    let parts: Vec<_> = if let Some(spec) = &command.service {
        let credentials = spec
            .credentials
            .iter()
            .map(|credential| Part::Credential(spec, credential));
        credentials
            .chain([Part::Service(spec), Part::Description(spec)])
            .collect()
    } else {
        let spec = &command.spec;
        vec![
            Part::Program(spec),
            Part::Arguments(spec),
            Part::Flags(spec),
            Part::Project(spec),
            Part::Python(spec),
            Part::Function(spec),
        ]
    };
    parts
        .iter()
        .try_for_each(|part| remembered::add(&part.fact()))
}

/// Judges the commands of one crash directory.
pub(crate) struct Trust {
    project: Project,
    is_target_named: bool,
}

impl Trust {
    pub fn new(store: &Store, is_target_named: bool) -> Self {
        Self {
            project: Project::new(Path::new("."), store.root()),
            is_target_named,
        }
    }

    /// Why the part may be used only if the user gives it again, or `None` if it is trusted.
    pub fn objection(&self, part: Part) -> Option<String> {
        self.risk(part)
            .filter(|_| !remembered::contains(&part.fact()))
    }

    /// Whether the file is the project's own, and not one that came with a crash directory.
    pub fn is_of_project(&self, file: &Path) -> bool {
        self.project.owns(file)
    }

    fn risk(&self, part: Part) -> Option<String> {
        let project = &self.project;
        let foreign = |path: &Path| {
            (!project.owns(path))
                .then(|| format!("{} is not a file of this project", path.display()))
        };
        match part {
            Part::Program(spec) => foreign(&spec.path),
            Part::Arguments(spec) => match words::first_doubtful(&spec.args, project) {
                Some(word) => Some(format!("its argument {word} could start something else")),
                // A program such as `sh` runs its very input, unless its arguments say otherwise.
                None => foreign(&spec.path).filter(|_| !self.is_target_named),
            },
            Part::Flags(spec) => flags::first_doubtful(&spec.flags, project)
                .map(|flag| format!("its compiler flag {flag} could bring in or start something else")),
            Part::Project(spec) => {
                let built = spec.project.as_ref()?;
                let flag = built.flags.first();
                foreign(&built.folder)
                    .or(flag.map(|flag| format!("its build's argument {flag} could start something else")))
            }
            Part::Python(spec) => {
                // A virtual environment that is not there is passed over.
                let is_used = |path: &&Path| spec.python.interpreter.is_some() || path.exists();
                let python = python_of(spec).filter(is_used).filter(|python| !project.has_python(python))?;
                Some(format!("{} is neither this project's Python nor one on the PATH", python.display()))
            }
            Part::Function(spec) => {
                let function =
                    spec.python.function.as_ref().filter(|name| !words::defines(&spec.path, name))?;
                Some(format!("{} does not itself define {function}", spec.path.display()))
            }
            Part::Service(spec) => match &spec.start {
                // `--start` refuses an address that is taken, so only what it starts gets the requests.
                Some(start) if !spec.allow_remote && spec.coverage_host.is_none() => {
                    (!words::starts_project_program(start, project)).then(|| {
                        "its --start is more than a program of this project with plain arguments".to_owned()
                    })
                }
                _ => Some("any service could be listening at its address".to_owned()),
            },
            Part::Credential(_, credential) => credential.pieces().iter().find_map(|piece| match piece {
                // A `CGFUZZ_HEADER_` variable is only ever set for cgfuzz to send, so it is allowed.
                Piece::Variable(name) if !name.starts_with("CGFUZZ_HEADER_") => {
                    Some(format!("it would send the environment variable {name}"))
                }
                _ => None,
            }),
            Part::Description(spec) => foreign(spec.check_against.as_deref()?),
        }
    }
}
