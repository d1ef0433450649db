//! Starts a Python file under cgfuzz's Python runtime.

use std::env;
use std::ffi::OsString;
use std::sync::atomic::Ordering;

use cgfuzz_base::error::Result;

use super::Launch;
use crate::cache;
use crate::sanitizer::Sanitizer;
use crate::session::Purpose;
use crate::target::python::{Mode, Python, runtime_folder};
use crate::target::{FILE_PLACEHOLDER, Target};

/// Imports the runtime without leaving its folder, or the scratch folder, on the target's
/// `sys.path`.
const BOOTSTRAP: &str = "import sys; sys.path[:] = [sys.argv[1], *filter(None, sys.path)]; \
    from cgfuzz_runtime.main import main; del sys.path[0], sys.argv[:2]; main()";

impl Python {
    /// Changes a launch that would execute the file into one that has the Python runtime load it.
    pub(super) fn adapt(
        &self,
        launch: &mut Launch,
        target: &Target,
        purpose: Purpose,
    ) -> Result<()> {
        let spec = &target.spec;
        launch.program.clone_from(&self.interpreter.path);
        let runner = [
            launch.program.clone().into(),
            "-c".into(),
            BOOTSTRAP.into(),
            runtime_folder()?.into(),
        ];
        launch.argv.splice(..0, runner);

        let mode = match (self.mode, purpose) {
            (Mode::Inspect, _) => "inspect",
            (_, Purpose::Triage) => "plain",
            (Mode::Branches, _) => "branches",
            (Mode::Lines, _) => "lines",
        };
        let is_script = match self.mode {
            Mode::Inspect => {
                spec.input.is_some() || spec.args.iter().any(|word| word.contains(FILE_PLACEHOLDER))
            }
            _ => self.entry.is_empty(),
        };
        let forks_early = target.cannot_fork.load(Ordering::Relaxed);
        let options = &spec.python;
        let folders = self.module_folders.iter().map(|folder| folder.as_os_str());
        let environment = &mut launch.environment;
        environment.retain(|(name, _)| !["CGFUZZ_SERVE", "LD_BIND_NOW"].contains(name));
        environment.extend([
            ("CGFUZZ_PYTHON_MODE", mode.into()),
            ("CGFUZZ_PYTHON_LEDGER", self.ledger.address().into()),
            (
                "CGFUZZ_PYTHON_FOLDER",
                spec.root
                    .clone()
                    .or_else(|| env::current_dir().ok())
                    .unwrap_or_default()
                    .into(),
            ),
            (
                "CGFUZZ_PYTHON_PROJECT",
                folders.collect::<Vec<_>>().join("\n".as_ref()),
            ),
            (
                "CGFUZZ_PYTHON_FUNCTION",
                options.function.clone().unwrap_or_default().into(),
            ),
            (
                "CGFUZZ_PYTHON_IS_SCRIPT",
                if is_script { "1" } else { "" }.into(),
            ),
            (
                "CGFUZZ_PYTHON_INSTRUMENT",
                options.instrument.join(" ").into(),
            ),
            (
                "CGFUZZ_PYTHON_NO_INSTRUMENT",
                options.no_instrument.join(" ").into(),
            ),
            (
                "CGFUZZ_PYTHON_FORKS_EARLY",
                if forks_early { "1" } else { "" }.into(),
            ),
            ("CGFUZZ_PYTHON_EXPECT", options.expect.join(" ").into()),
            // Python's sets must iterate in the same order in every worker and every replay.
            (
                "PYTHONHASHSEED",
                env::var_os("PYTHONHASHSEED").unwrap_or_else(|| "0".into()),
            ),
            ("PYTHONIOENCODING", "utf-8:surrogateescape".into()),
        ]);
        environment.extend(absolute_module_path().map(|path| ("PYTHONPATH", path)));
        if !self.extensions.is_empty() {
            self.preload(environment)?;
        }
        Ok(())
    }

    fn preload(&self, environment: &mut Vec<(&'static str, OsString)>) -> Result<()> {
        let users = env::var_os("LD_PRELOAD");
        let mut libraries = vec![cache::PRELOAD.path()?.into_os_string()];
        libraries.extend(
            self.extensions
                .preloads
                .iter()
                .cloned()
                .chain(users.clone()),
        );
        let sanitizers = self.extensions.sanitizers();
        // Leak checks are turned off, because the interpreter never frees all of its memory.
        for (_, options) in environment
            .iter_mut()
            .filter(|(name, _)| name.ends_with("SAN_OPTIONS"))
        {
            options.push(":detect_leaks=0");
        }
        environment.extend(users.map(|users| ("CGFUZZ_USER_PRELOAD", users)));
        environment.push(("CGFUZZ_PRELOAD", libraries.join(":".as_ref())));
        environment.push(("CGFUZZ_PYTHON_SANITIZERS", sanitizers.to_string().into()));
        // Python's own pools would hide an overrun of a `bytes` object. A free-threaded one cannot do without them.
        if sanitizers.has(Sanitizer::Address) && !self.interpreter.is_free_threaded {
            environment.push(("PYTHONMALLOC", "malloc".into()));
        }
        Ok(())
    }
}

/// `PYTHONPATH` with absolute paths, since the target runs in a scratch folder.
fn absolute_module_path() -> Option<OsString> {
    let folders = env::var_os("PYTHONPATH").filter(|folders| !folders.is_empty())?;
    let here = env::current_dir().ok()?;
    env::join_paths(env::split_paths(&folders).map(|folder| here.join(folder))).ok()
}
