//! Turns a `Spec` into a `Target`. A source file is built, and a Python file is loaded to inspect it.

use std::fs;
use std::io::ErrorKind;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use cgfuzz_base::error::{Context, Error, Result};

use crate::build::project::python::{Step, module_folders};
use crate::build::{Artifact, Instrumentation, Language, Recipe, cargo, link_neighbours, project};
use crate::session::{Limits, Purpose, Session};
use crate::target::python::{self, Extensions, Interpreter, Ledger, Mode, Python};
use crate::target::{Entry, RunPlan, Server, Spec, Target, Traits, check_input_name, unusable};

/// The limits for loading a Python file to inspect it. The user's own apply to all later sessions.
const INSPECTION_TIMEOUT: Duration = Duration::from_secs(1);
const INSPECTION_MEMORY: u64 = 16 << 30;
/// The exceptions that installing a project or its dependencies may cure.
const IMPORT_ERRORS: [&str; 3] = ["ImportError", "ModuleNotFoundError", "PackageNotFoundError"];

impl Target {
    /// Examines the target, and builds it if it is a source file. `on_build` is called before compiling.
    pub fn open(spec: &Spec, on_build: &mut dyn FnMut(&str)) -> Result<Self> {
        let mut spec = spec.clone();
        let project_flags = spec.project.as_mut().map(|project| &mut project.flags);
        for words in [&mut spec.args, &mut spec.flags]
            .into_iter()
            .chain(project_flags)
        {
            // A finding's record stores each secret as the name of a variable, so the values are put back.
            *words = words
                .iter()
                .map(|word| cgfuzz_base::secrets::reveal(word))
                .collect::<Result<_>>()?;
            cgfuzz_base::secrets::learn_arguments(words);
        }
        if let Some((file, function)) = python::split_function(&spec.path) {
            spec.path = file;
            spec.python.function = Some(function);
        }
        let spec = &spec;
        let path = &spec.path;
        let metadata = match fs::metadata(path) {
            Err(cause) if cause.kind() == ErrorKind::NotFound => {
                return Err(Error::Missing(path.clone()));
            }
            found => found.to("read", path)?,
        };
        if !metadata.is_file() {
            return Err(unusable(
                path,
                "is not a file; give --target a source file or a program",
            ));
        }
        let absolute = std::path::absolute(path).to("find", path)?;
        if absolute.to_str().is_none() {
            return Err(unusable(
                &absolute,
                "has a path that is not UTF-8, which a finding's record cannot hold; rename it",
            ));
        }
        if let Some(Err(problem)) = spec.input_name.as_deref().map(check_input_name) {
            return Err(Error::Usage(format!("--input-name: {problem}")));
        }
        let mut target = if python::recognises(path) {
            Self::from_python(spec, &absolute, on_build)?
        } else if !spec.python.is_empty() {
            return Err(unusable(
                path,
                "is not Python; drop --python, --instrument, --no-instrument and --expect",
            ));
        } else if Language::of(path).is_some() {
            Self::from_source(spec, absolute, on_build)?
        } else if cargo::is_source(path) {
            Self::from_rust(spec, on_build)?
        } else if spec.sanitize.is_some()
            || !spec.flags.is_empty()
            || spec.coverage
            || spec.project.is_some()
        {
            return Err(unusable(
                path,
                "is already built; --project, --sanitize, --cflags and --coverage are for a source file",
            ));
        } else {
            Self::of_artifact(spec, Artifact::read(&absolute, path)?)?
        };
        target.resolve_delivery()?;
        target.look_behind_script()?;
        target.check_cxx_library()?;
        Ok(target)
    }

    fn from_source(spec: &Spec, source: PathBuf, on_build: &mut dyn FnMut(&str)) -> Result<Self> {
        let mut recipe = Recipe::new(vec![source]);
        recipe.instrumentation.sanitizers = spec.sanitize.clone().unwrap_or_default();
        recipe.instrumentation.lines = spec.coverage;
        recipe.flags = spec.flags.iter().map(Into::into).collect();
        let artifact = match &spec.project {
            Some(project) => project::make(project, &recipe, on_build)?,
            None => recipe.make(on_build)?,
        };
        link_neighbours(&recipe.sources[0], &artifact.program);
        Self::of_artifact(spec, artifact)
    }

    fn from_rust(spec: &Spec, on_build: &mut dyn FnMut(&str)) -> Result<Self> {
        if !spec.flags.is_empty() || spec.coverage {
            return Err(unusable(
                &spec.path,
                "is Rust; --cflags and --coverage are for C and C++, and --project-flags passes options to Cargo",
            ));
        }
        let flags = spec
            .project
            .as_ref()
            .map_or(&[][..], |project| &project.flags);
        Self::of_artifact(
            spec,
            cargo::make(
                &spec.path,
                spec.root.as_deref(),
                spec.sanitize.as_ref(),
                flags,
                on_build,
            )?,
        )
    }

    /// Builds no more of the file's project than its imports need.
    fn from_python(spec: &Spec, file: &Path, on_build: &mut dyn FnMut(&str)) -> Result<Self> {
        if spec.sanitize.is_some() && spec.project.is_none()
            || !spec.flags.is_empty()
            || spec.coverage
        {
            return Err(unusable(
                &spec.path,
                "is Python; --sanitize, --cflags and --coverage are for C and C++",
            ));
        }
        let mut spec = spec.clone();
        let interpreter = Interpreter::choose(&mut spec.python)?;
        python::runtime::remove_unused_modules()?;
        let Some(project) = &spec.project else {
            return Self::load_python(&spec, file, interpreter, Vec::new());
        };
        let instrumentation = Instrumentation {
            sanitizers: spec.sanitize.clone().unwrap_or_default(),
            lines: false,
        };
        let mut step = Step::first(project);
        let mut folders =
            module_folders(project, step, &interpreter.path, &instrumentation, on_build)?;
        loop {
            let error = match Self::load_python(&spec, file, interpreter.clone(), folders) {
                Err(error) => error,
                loaded => return loaded,
            };
            let text = error.to_string();
            let lacks_module = IMPORT_ERRORS.iter().any(|name| text.contains(name));
            step = step.next(project).filter(|_| lacks_module).ok_or(error)?;
            folders = module_folders(project, step, &interpreter.path, &instrumentation, on_build)
                .map_err(|failure| {
                    Error::Usage(format!(
                        "{text}\nTo install the project might mend that, but {failure}"
                    ))
                })?;
        }
    }

    /// Loads the file to learn its entry and its C extensions. A failure here is an error, not a
    /// finding.
    fn load_python(
        spec: &Spec,
        file: &Path,
        interpreter: Interpreter,
        module_folders: Vec<PathBuf>,
    ) -> Result<Self> {
        let ledger = Arc::new(Ledger::new().to("make shared memory for", &spec.path)?);
        let mut python = Python {
            interpreter,
            mode: Mode::Inspect,
            ledger,
            extensions: Extensions::default(),
            entry: String::new(),
            standard_files: Arc::default(),
            module_folders,
        };
        let mut target = Self {
            artifact: Artifact::script(file, &spec.path)?,
            spec: spec.clone(),
            plan: RunPlan::new(Server::Python, Entry::Main).with_edges(),
            wrapper_script: None,
            cannot_fork: Arc::default(),
            gcov: None,
            breakpoints: None,
            search_sites: None,
            why_blind: None,
            probe_log: None,
            python: None,
            traits: Traits {
                survives_reports: true,
                ..Traits::default()
            },
            socket: crate::target::SocketFacts::default(),
        };
        let limits = Limits::new(INSPECTION_TIMEOUT, INSPECTION_MEMORY);
        loop {
            target.python = Some(python.clone());
            let started = Session::start(&target, limits.clone(), Purpose::Triage).map(drop);
            // When the runtime meets an instrumented C extension that the ledger does not list, it adds it
            // and exits. It is then started again with that extension's sanitizers preloaded.
            let libraries = python.ledger.libraries();
            if libraries.len() == target.artifact.libraries.len() || started.is_ok() {
                started?;
                break;
            }
            python.extensions = Extensions::examine(&libraries)?;
            target.artifact.libraries = libraries;
            target.artifact.sanitizers = python.extensions.sanitizers();
        }
        python.entry = python.ledger.entry();
        python.standard_files = Arc::new(python.ledger.standard_files());
        python.mode = Mode::Branches;
        target.cannot_fork = Arc::new(python.ledger.obstacle_to_fork().is_some().into());
        if !python.entry.is_empty() {
            target.plan.entry = Entry::Harness;
        }
        target.python = Some(python);
        Ok(target)
    }
}
