//! Opens the target of a record, and has the project's configuration make up for what a fresh clone lacks.

use std::path::Path;

use anyhow::{Result, bail};
use cgfuzz_base::console::Console;
use cgfuzz_base::error::Error;

use crate::cli::options::{Refusal, TargetOptions};
use crate::cli::service::EitherTarget;
use crate::store::{Command, Store};
use crate::subject::{AnyTarget, Subject};
use crate::trust::Trust;

/// The `cgfuzz.toml` in the working directory, which need not exist. Unlike a record, it is the user's own.
pub trait Configuration {
    fn file(&self) -> &Path;

    /// The one to use if none is named.
    fn crash_directory(&self) -> &Path;

    /// Runs the build commands of the target `name`. Returns false if there are none.
    fn build(&self, name: &str, console: &Console) -> Result<bool>;

    /// The options of the program `name`.
    fn options(&self, name: &str) -> Option<&TargetOptions>;
}

pub(super) struct Recorded<'a> {
    pub store: &'a Store,
    pub name: &'a str,
    pub check_of: Option<&'a str>,
    pub command: Option<&'a Command>,
}

impl Recorded<'_> {
    pub fn open(
        &self,
        console: &mut Console,
        given: EitherTarget,
        configuration: &dyn Configuration,
    ) -> Result<Subject<AnyTarget>> {
        let is_own = Trust::new(self.store, false).is_of_project(configuration.file());
        if given.is_given() || !is_own {
            return self.open_with(console, given);
        }
        let options = configuration.options(self.name);
        let configured = options.map(|program| EitherTarget { program, ..given });
        let open = |console: &mut Console| match configured {
            Some(configured) if self.command.is_none() => self.open_with(console, configured),
            Some(configured) => match self.open_with(console, given) {
                Err(error) if error.is::<Refusal>() => self.open_with(console, configured),
                opened => opened,
            },
            None => self.open_with(console, given),
        };
        match open(console) {
            Err(error) if may_need_build(&error) => {
                if configuration.build(self.check_of.unwrap_or(self.name), console)? {
                    open(console)
                } else {
                    Err(error)
                }
            }
            opened => opened,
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

/// Besides the program, a build may make a source file's header, a Python file's extension or a service.
fn may_need_build(error: &anyhow::Error) -> bool {
    matches!(
        error.downcast_ref(),
        Some(
            Error::Missing(_)
                | Error::Compile { .. }
                | Error::Startup { .. }
                | Error::Unreachable(_)
        )
    )
}
