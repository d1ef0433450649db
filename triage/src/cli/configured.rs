//! What a project's `cgfuzz.toml` adds to the commands that run findings: today's build, and today's options.

use std::fmt::Debug;
use std::path::{Path, PathBuf};

use anyhow::{Result, bail};
use cgfuzz_base::console::Console;
use cgfuzz_base::files;
use cgfuzz_runner::Spec;
use cgfuzz_runner::target::python;

use super::opening::Refusal;
use super::options::TargetOptions;
use super::service::EitherTarget;
use crate::store::{Command, Store};
use crate::subject::{AnyTarget, Subject};
use crate::trust::Trust;

/// Runs the `build` commands of a configured target.
pub trait Builder: Debug + Send + Sync {
    fn commands(&self) -> Vec<String>;

    /// Brings the files that `spec` needs up to date, for its sanitizers, and calls `open` while they stay so.
    fn build(&self, spec: &Spec, console: &Console, open: &mut dyn FnMut()) -> Result<()>;
}

/// The `cgfuzz.toml` in the working directory, which need not exist. Unlike a record, it is the user's own.
pub trait Configuration {
    fn file(&self) -> &Path;

    /// The one to use if none is named.
    fn crash_directory(&self) -> &Path;

    /// The one that `cgfuzz ci` fills.
    fn crash_directory_of_job(&self) -> PathBuf;

    /// Runs the build commands of the service `name`, if there is one.
    fn build_service(&self, name: &str, console: &Console) -> Result<()>;

    /// The options of the program `name`.
    fn options(&self, name: &str) -> Option<&TargetOptions>;

    /// The options of the target that has this file as one of its builds. Of several, `name` picks one.
    fn options_for_file(&self, path: &Path, name: &str) -> Option<&TargetOptions>;

    /// Why the file cannot be used, if it has a mistake.
    fn mistake(&self) -> Option<String>;
}

/// Whether two values of `--target` name one file.
pub fn is_same_file(one: &Path, other: &Path) -> bool {
    let file = |path: &Path| {
        let split = python::split_function(path);
        files::normalize(split.as_ref().map_or(path, |(file, _)| file))
    };
    file(one) == file(other)
}

/// A target as a finding has recorded it.
pub(super) struct Recorded<'a> {
    pub store: &'a Store,
    pub name: &'a str,
    pub check_of: Option<&'a str>,
    pub command: Option<&'a Command>,
}

impl Recorded<'_> {
    /// Opens it after the configuration's build, so that no verdict is about an earlier state of the code.
    pub fn open(
        &self,
        console: &mut Console,
        given: EitherTarget,
        configuration: Option<&dyn Configuration>,
    ) -> Result<Subject<AnyTarget>> {
        let is_own =
            |file: &&dyn Configuration| Trust::new(self.store, false).is_of_project(file.file());
        let Some(configuration) = configuration.filter(is_own).filter(|_| !given.is_given()) else {
            return self.open_with(console, given);
        };
        let is_of_job = is_same_file(self.store.root(), &configuration.crash_directory_of_job());
        if let Some(mistake) = configuration.mistake() {
            // The file may hold the build without which a program is stale.
            let is_built = |command: &Command| {
                command.spec.is_compiled() || python::is_source(&command.spec.path)
            };
            if is_of_job && !self.command.is_some_and(is_built) {
                bail!(
                    "the target cannot be built anew, because of {mistake}\nMend that, or give --target"
                );
            }
            console.note(&format!("nothing is built, because of {mistake}"));
        }
        let owner = self.check_of.unwrap_or(self.name);
        configuration.build_service(owner, console)?;
        let named = configuration.options(self.name);
        let configured = named.map(|program| EitherTarget { program, ..given });
        let Some(command) = self.command else {
            return self.open_with(console, configured.unwrap_or(given));
        };
        let mut program = given.program.clone();
        match configuration.options_for_file(&command.locate(self.store).path, owner) {
            Some(options) => program.builder.clone_from(&options.builder),
            // The job's target is another file by now, and nothing keeps the recorded one up to date.
            None if is_of_job => return self.open_with(console, configured.unwrap_or(given)),
            None => {}
        }
        let recorded = EitherTarget {
            program: &program,
            ..given
        };
        match (self.open_with(console, recorded), configured) {
            (Err(error), Some(configured)) if error.is::<Refusal>() => {
                self.open_with(console, configured)
            }
            (opened, _) => opened,
        }
    }

    fn open_with(
        &self,
        console: &mut Console,
        options: EitherTarget,
    ) -> Result<Subject<AnyTarget>> {
        match self.command {
            Some(command) => options.open_recorded(console, self.name, self.store, command),
            None if options.is_given() => options.open(console, &[]),
            None => bail!("the finding came from elsewhere, without a command; give --target"),
        }
    }
}
