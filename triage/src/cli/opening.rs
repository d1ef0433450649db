//! Opens the target that the options or a record describe: checks its trust, builds it, and finds out how it runs.

use std::path::Path;

use anyhow::{Result, ensure};
use cgfuzz_base::console::Console;
use cgfuzz_base::interrupts;
use cgfuzz_base::text::shell_word;
use cgfuzz_runner::beside::{self, OptionsFile};
use cgfuzz_runner::build::project::Project;
use cgfuzz_runner::target::python;
use cgfuzz_runner::{Delivery, Spec, Target};

use super::options::{ExitCodes, TargetOptions};
use super::project::ProjectOptions;
use super::python::PythonOptions;
use crate::store::{Command, Store};
use crate::subject::{DEFAULT_TIMEOUT, Subject};
use crate::trust::{self, Part, Trust};
use crate::wording::prefixed;

impl TargetOptions {
    /// Opens the target of `--target`, and prints what kind of target it is. `seeds` help to detect how it
    /// takes its input.
    pub fn open(&self, console: &mut Console, seeds: &[&[u8]]) -> Result<Subject> {
        ensure!(
            self.target.is_some(),
            "this command needs --target, with a source file or a program"
        );
        self.open_over(console, &self.name().unwrap_or_default(), None, seeds)
    }

    /// Opens the target that a record describes, with these options overriding the record. Anyone may have
    /// written the record, so what is taken from it must pass the trust check, and is printed first.
    pub fn open_recorded(
        &self,
        console: &mut Console,
        name: &str,
        store: &Store,
        recorded: &Command,
    ) -> Result<Subject> {
        let trust = Trust::new(store, self.target.is_some());
        let mut recorded = recorded.clone();
        recorded.spec = recorded.locate(store);
        let mut spec = self.spec_over(Some(&recorded));
        if !spec.path.exists() && self.builder.is_none() {
            return Err(cgfuzz_base::error::Error::Missing(spec.path).into());
        } else if let Some(objection) = self.objection(&trust, &spec) {
            return Err(refusal(name, &objection, &to_options(&spec)));
        }
        let objection = self
            .args
            .is_empty()
            .then(|| trust.objection(Part::Arguments(&recorded.spec)));
        if let Some(objection) = objection.flatten() {
            ensure!(
                self.target.is_some(),
                refusal(name, &objection, &to_options(&spec))
            );
            // The command line cannot ask for an empty list of arguments, so a target that `--target` names
            // runs without the untrusted ones instead of being refused.
            console.warn(&format!(
                "the recorded arguments are left out, since {objection}; to use them, add -- {}",
                shell_words(&spec.args)
            ));
            recorded.spec.args.clear();
            spec.args.clear();
        }
        if self.target.is_none()
            || spec.args != self.args
            || spec.flags != self.flags()?
            || self.python.differs_in_interpreter(&spec)
        {
            console.note(&format!("running, as recorded: {}", to_options(&spec)));
        }
        self.open_over(console, name, Some(&recorded), &[])
    }

    /// These options with the gaps filled from a record, for a build in another folder. The parts that come from
    /// the record must pass the trust check.
    pub fn over_recorded(&self, name: &str, store: &Store, recorded: &Command) -> Result<Self> {
        let trust = Trust::new(store, self.target.is_some());
        let spec = self.spec_over(Some(recorded));
        let arguments = || {
            trust
                .objection(Part::Arguments(&spec))
                .filter(|_| self.args.is_empty())
        };
        if let Some(objection) = self.objection(&trust, &spec).or_else(arguments) {
            return Err(refusal(name, &objection, &to_options(&spec)));
        }
        let limits = self.limits(Some(recorded), DEFAULT_TIMEOUT);
        let function = prefixed(":", spec.python.function.as_ref());
        Ok(Self {
            target: Some(format!("{}{function}", spec.path.display()).into()),
            input: spec.input,
            input_name: spec.input_name,
            port: spec.port,
            crash_exit_code: Some(ExitCodes(spec.crash_exit_codes))
                .filter(|codes| !codes.0.is_empty()),
            timeout: Some(limits.timeout),
            memory_limit: Some(limits.memory),
            sanitize: spec.sanitize,
            library: spec.libraries,
            no_breakpoints: spec.no_breakpoints,
            cflags: vec![shell_words(&spec.flags)],
            project: spec
                .project
                .map_or_else(ProjectOptions::default, |project| ProjectOptions {
                    folder: Some(project.folder),
                    build_system: project.system,
                    project_flags: vec![shell_words(&project.flags)],
                }),
            ignore_frame: self.ignored_frames(Some(recorded)),
            python: PythonOptions {
                interpreter: spec.python.interpreter.or(spec.python.environment),
                expect: spec.python.expect,
                instrument: spec.python.instrument,
                no_instrument: spec.python.no_instrument,
            },
            args: spec.args,
            ..self.clone()
        })
    }

    /// Why a part of `spec` that came from the record cannot be trusted. The caller checks the arguments.
    fn objection(&self, trust: &Trust, spec: &Spec) -> Option<String> {
        let path = self.target.as_deref();
        let names_function = path.and_then(python::split_function).is_some();
        let is_environment_active = std::env::var_os("VIRTUAL_ENV").is_some_and(|folder| {
            !folder.is_empty() && Path::new(&folder).join("bin/python").exists()
        });
        let chooses_python = self.python.interpreter.is_some()
            || is_environment_active && spec.python.interpreter.is_none();
        let inherited = [
            self.target.is_none().then_some(Part::Program(spec)),
            self.cflags.is_empty().then_some(Part::Flags(spec)),
            (spec.project.is_some() && spec.project != self.project.over(None))
                .then_some(Part::Project(spec)),
            (!chooses_python).then_some(Part::Python(spec)),
            (!names_function).then_some(Part::Function(spec)),
        ];
        inherited
            .into_iter()
            .flatten()
            .find_map(|part| trust.objection(part))
    }

    fn open_over(
        &self,
        console: &mut Console,
        name: &str,
        recorded: Option<&Command>,
        seeds: &[&[u8]],
    ) -> Result<Subject> {
        self.flags()?;
        self.project.check()?;
        let mut spec = self.spec_over(recorded);
        self.run_build_commands(&spec, console)?;
        spec.options_file = read_options_file(&spec.path, console)?;
        let shown = spec.path.display();
        let mut target = self.build_and_open(&spec, console)?;
        let mut limits = self.limits(recorded, DEFAULT_TIMEOUT);
        if self.memory_limit.is_none() {
            limits.allocation = spec.options_file.allocation_limit;
        }
        // A record holds the limits under which its finding failed, wherever they came from.
        if recorded.is_none() {
            let file = &spec.options_file;
            limits.timeout = self.timeout.or(file.timeout).unwrap_or(limits.timeout);
            limits.memory = self
                .memory_limit
                .or(file.memory_limit)
                .unwrap_or(limits.memory);
        }
        limits.cancel = interrupts::listen();
        let mut reacts = target.detect_delivery(&limits, seeds)?;
        if self.library.is_empty() {
            target.forget_missing_libraries();
        } else if target.has_edges() || target.has_lines() {
            console.warn(
                "--library is for a binary without instrumentation, so it adds no coverage here",
            );
        }
        if !self.needs_no_edges {
            target.try_breakpoints(&limits, seeds)?;
        }
        // A binary may show by its coverage alone that it takes its input as an argument.
        if !reacts && target.has_breakpoints() && target.wrapper_script.is_none() {
            target.spec.input = None;
            reacts = target.detect_delivery(&limits, seeds)?;
        }
        console.note(&format!("{shown} is {}", target.describe()));
        for note in target.socket_notes() {
            console.note(&note);
        }
        if !reacts {
            console.warn("the program reacts to neither stdin, a file nor an argument, so stdin is used; choose with --input, or put @@ after --");
        }
        if target.is_harness()
            && (self.input.is_some() || self.input_name.is_some() || self.crash_exit_code.is_some())
        {
            console
                .warn("--input, --input-name and --crash-exit-code are for a program with a main, so they do nothing here");
        }
        let mut subject = Subject::new(name.to_owned(), target, limits);
        subject.ignored_frames = self.ignored_frames(recorded);
        subject.build_commands = self
            .builder
            .iter()
            .flat_map(|builder| builder.commands())
            .collect();
        trust::remember(&subject.to_any())?;
        Ok(subject)
    }

    /// Runs its `build` commands now, for a caller that reads files which they may make, such as seeds.
    pub fn build(&self, console: &Console) -> Result<()> {
        self.run_build_commands(&self.spec_over(None), console)
    }

    fn run_build_commands(&self, spec: &Spec, console: &Console) -> Result<()> {
        let builder = self.builder.as_ref();
        builder.map_or(Ok(()), |builder| builder.build(spec, console, &mut || {}))
    }

    fn build_and_open(&self, spec: &Spec, console: &Console) -> Result<Target> {
        let shown = spec.path.display();
        let open = |spec: &Spec| {
            Target::open(spec, &mut |what| {
                console.note(&format!("{shown} is {what}"));
            })
        };
        let Some(builder) = &self.builder else {
            return Ok(open(spec)?);
        };
        // Of a target that only its commands build, the sanitizers are their business.
        let mut built = spec.clone();
        let asked = built.sanitize.take_if(|_| !spec.is_compiled());
        let mut opened = None;
        builder.build(spec, console, &mut || opened = Some(open(&built)))?;
        let target = opened.expect("a builder that succeeds has called back")?;
        let missing = asked.and_then(|list| target.artifact.sanitizers.first_missing(&list));
        if let Some(sanitizer) = missing {
            anyhow::bail!(
                "{shown} lacks the sanitizer {sanitizer} after its build; have that compile with `cgfuzz cc`, which reads CGFUZZ_SANITIZE, and clean what an earlier build has left"
            );
        }
        Ok(target)
    }
}

fn read_options_file(target: &Path, console: &mut Console) -> Result<OptionsFile> {
    let Some(path) = beside::options_file(target) else {
        return Ok(OptionsFile::default());
    };
    let file = OptionsFile::read(&path)?;
    if !file.taken.is_empty() {
        console.note(&format!(
            "using {}, where no option says otherwise: {}",
            path.display(),
            file.taken.join(", ")
        ));
    }
    file.warnings().for_each(|warning| console.warn(&warning));
    Ok(file)
}

fn shell_words(words: &[String]) -> String {
    let quoted: Vec<_> = words.iter().map(|word| shell_word(word)).collect();
    quoted.join(" ")
}

/// The options that name this target, for a shell.
fn to_options(spec: &Spec) -> String {
    let function = prefixed(":", spec.python.function.as_ref());
    let mut words = vec![format!(
        "--target {}",
        shell_word(&format!("{}{function}", spec.path.display()))
    )];
    // `--cflags` splits its value as a shell does, so each flag is quoted for both.
    for flag in &spec.flags {
        words.push(format!("--cflags={}", shell_word(&shell_word(flag))));
    }
    words.extend(
        spec.project
            .iter()
            .flat_map(Project::options)
            .map(|word| shell_word(&word).into_owned()),
    );
    words.extend(
        spec.input_name
            .as_ref()
            .map(|name| format!("--input-name={}", shell_word(name))),
    );
    words.extend((spec.input == Some(Delivery::Socket)).then(|| "--input socket".to_owned()));
    let port = spec.port.as_ref();
    words.extend(port.map(|port| format!("--port={}", shell_word(&port.to_string()))));
    for library in &spec.libraries {
        words.push(format!("--library={}", shell_word(library)));
    }
    words.extend(super::python::to_words(spec));
    if !spec.args.is_empty() {
        words.push(format!("-- {}", shell_words(&spec.args)));
    }
    words.join(" ")
}

/// The error for a recorded command that is not trusted. The user can still run it by passing `options`.
#[derive(Debug, thiserror::Error)]
#[error(
    "the recorded command was not run: you have not run it here before, and {objection}. Read it, and \
     give these options or your own:\n  --name {} {options}",
    shell_word(name)
)]
pub(super) struct Refusal {
    name: String,
    objection: String,
    options: String,
}

pub(super) fn refusal(name: &str, objection: &str, options: &str) -> anyhow::Error {
    anyhow::Error::new(Refusal {
        name: name.to_owned(),
        objection: objection.to_owned(),
        options: options.to_owned(),
    })
}
