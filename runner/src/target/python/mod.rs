//! Python files, which the runner in `runtime/cgfuzz_runtime` serves.

mod extensions;
mod interpreter;
mod ledger;
pub(crate) mod runtime;

use std::env;
use std::ffi::OsString;
use std::io::Read;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use extensions::Extensions;
pub use interpreter::Interpreter;
use ledger::Ledger;
pub use ledger::{Function, LineMap, SourceFile};
pub use runtime::runtime_folder;
use serde::{Deserialize, Serialize};

use super::launch::Launch;
use super::recognise::Traits;
use super::{FILE_PLACEHOLDER, Image, Kind, Spec, Target, Uninstrumented, unusable};
use crate::build::Sanitizers;
use crate::cache;
use crate::error::{Context, Result};
use crate::session::{Limits, Purpose, Session};

/// Finds the runner without leaving its folder, or the scratch folder, on the target's path.
const BOOTSTRAP: &str = "import sys; sys.path[:] = [sys.argv[1], *filter(None, sys.path)]; \
    from cgfuzz_runtime.main import main; del sys.path[0], sys.argv[:2]; main()";
/// The user's own limits apply from the first real session on.
const INSPECTION_TIMEOUT: Duration = Duration::from_secs(1);
const INSPECTION_MEMORY: u64 = 16 << 30;

/// What the user can say about a Python target.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
#[non_exhaustive]
pub struct Options {
    #[serde(skip_serializing_if = "Option::is_none")]
    pub interpreter: Option<PathBuf>,
    /// The virtual environment that was active, for a replay without one.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub environment: Option<PathBuf>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub function: Option<String>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub instrument: Vec<String>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub no_instrument: Vec<String>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub expect: Vec<String>,
}

impl Options {
    pub fn is_empty(&self) -> bool {
        *self == Self::default()
    }
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
enum Mode {
    Inspect,
    Branches,
    Lines,
}

#[derive(Debug, Clone)]
pub(super) struct Python {
    interpreter: Interpreter,
    mode: Mode,
    ledger: Arc<Ledger>,
    extensions: Extensions,
    /// The function that takes the input; empty for a script.
    pub entry: String,
}

pub fn is_source(path: &Path) -> bool {
    path.extension().is_some_and(|extension| extension == "py")
}

/// Takes `FILE.py:FUNCTION` apart, unless a file has that very name.
pub fn split_function(path: &Path) -> Option<(PathBuf, String)> {
    let (file, function) = path.to_str()?.rsplit_once(':')?;
    (is_source(Path::new(file)) && !function.is_empty() && !path.exists())
        .then(|| (file.into(), function.to_owned()))
}

/// Whether a file is Python by its name, or by the interpreter on its first line.
pub fn recognises(path: &Path) -> bool {
    let mut start = Vec::new();
    let _ = std::fs::File::open(path).and_then(|file| file.take(256).read_to_end(&mut start));
    let first_line = start.split(|&byte| byte == b'\n').next().unwrap_or_default();
    is_source(path) || first_line.starts_with(b"#!") && memchr::memmem::find(first_line, b"python").is_some()
}

impl Target {
    /// Loads the file once, to learn its entry and its C extensions. What fails here is no finding.
    pub(super) fn from_python(spec: &Spec, file: PathBuf) -> Result<Self> {
        if spec.sanitize.is_some() || !spec.flags.is_empty() || spec.coverage {
            return Err(unusable(
                &spec.path,
                "is Python; --sanitize, --cflags and --coverage are for C and C++",
            ));
        }
        let mut spec = spec.clone();
        let interpreter = Interpreter::choose(&mut spec.python)?;
        let ledger = Arc::new(Ledger::new().to("make shared memory for", &spec.path)?);
        let mut python = Python {
            interpreter,
            mode: Mode::Inspect,
            ledger,
            extensions: Extensions::default(),
            entry: String::new(),
        };
        let mut target = Self {
            spec,
            kind: Kind::Python,
            image: Image::open(&file).to("read", &file)?.0,
            program: file,
            is_harness: false,
            sanitizers: Sanitizers::none(),
            libraries: Vec::new(),
            gcov: None,
            breakpoints: None,
            built_with: None,
            setting: None,
            python: None,
            traits: Traits { has_edges: true, survives_reports: true, ..Traits::default() },
        };
        let limits = Limits::new(INSPECTION_TIMEOUT, INSPECTION_MEMORY);
        loop {
            target.python = Some(python.clone());
            let started = Session::start(&target, limits.clone(), Purpose::Triage).map(drop);
            // The runner stops short of each extension that it meets for the first time.
            let libraries = python.ledger.libraries();
            if libraries.len() == target.libraries.len() || started.is_ok() {
                started?;
                break;
            }
            python.extensions = Extensions::examine(&libraries)?;
            (target.libraries, target.sanitizers) = (libraries, python.extensions.sanitizers());
        }
        (python.entry, python.mode) = (python.ledger.entry(), Mode::Branches);
        target.is_harness = !python.entry.is_empty();
        target.python = Some(python);
        Ok(target)
    }

    /// A copy of a Python target whose features are its statements; `None` for any other target.
    pub fn with_python_lines(&self) -> Result<Option<Self>> {
        let Some(python) = self.python.clone() else { return Ok(None) };
        let ledger = Arc::new(Ledger::new().to("make shared memory for", &self.spec.path)?);
        Ok(Some(Self { python: Some(Python { mode: Mode::Lines, ledger, ..python }), ..self.clone() }))
    }

    /// The files that such a copy has imported so far.
    pub fn python_lines(&self) -> LineMap {
        self.python.as_ref().map(|python| python.ledger.line_map()).unwrap_or_default()
    }
}

impl Python {
    pub fn uninstrumented(&self) -> Option<Uninstrumented> {
        let parts: Vec<_> =
            self.ledger.unmeasured().iter().map(|path| super::uninstrumented::shown(path)).collect();
        (!parts.is_empty()).then(|| Uninstrumented { parts, hides_code_under_test: self.ledger.is_glue() })
    }

    pub fn origin(&self) -> String {
        let extensions = if self.extensions.is_empty() { "" } else { " with instrumented C extensions" };
        format!("a Python file{extensions}, run by {}", self.interpreter)
    }

    /// Turns the launch of the file, as if it were a program, into that of the runner.
    pub fn adapt(&self, launch: &mut Launch, spec: &Spec, purpose: Purpose) -> Result<()> {
        launch.program.clone_from(&self.interpreter.path);
        let runner = [launch.program.clone().into(), "-c".into(), BOOTSTRAP.into(), runtime_folder()?.into()];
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
        let (options, environment) = (&spec.python, &mut launch.environment);
        environment.retain(|(name, _)| !["CGFUZZ_SERVE", "LD_BIND_NOW"].contains(name));
        environment.extend([
            ("CGFUZZ_PYTHON_MODE", mode.into()),
            ("CGFUZZ_PYTHON_LEDGER", self.ledger.address().into()),
            ("CGFUZZ_PYTHON_FOLDER", env::current_dir().unwrap_or_default().into()),
            ("CGFUZZ_PYTHON_FUNCTION", options.function.clone().unwrap_or_default().into()),
            ("CGFUZZ_PYTHON_IS_SCRIPT", if is_script { "1" } else { "" }.into()),
            ("CGFUZZ_PYTHON_INSTRUMENT", options.instrument.join(" ").into()),
            ("CGFUZZ_PYTHON_NO_INSTRUMENT", options.no_instrument.join(" ").into()),
            ("CGFUZZ_PYTHON_EXPECT", options.expect.join(" ").into()),
            // The order of a set must be the same in every worker and every replay.
            ("PYTHONHASHSEED", env::var_os("PYTHONHASHSEED").unwrap_or_else(|| "0".into())),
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
        libraries.extend(self.extensions.preloads.iter().cloned().chain(users.clone()));
        let sanitizers = self.extensions.sanitizers();
        // The interpreter never frees all that it holds.
        for (_, options) in environment.iter_mut().filter(|(name, _)| name.ends_with("SAN_OPTIONS")) {
            options.push(":detect_leaks=0");
        }
        environment.extend(users.map(|users| ("CGFUZZ_USER_PRELOAD", users)));
        environment.push(("CGFUZZ_PRELOAD", libraries.join(":".as_ref())));
        environment.push(("CGFUZZ_PYTHON_SANITIZERS", sanitizers.to_string().into()));
        if sanitizers.has("address") {
            // Python's own pools would hide an overrun of a `bytes` object.
            environment.push(("PYTHONMALLOC", "malloc".into()));
        }
        Ok(())
    }
}

/// The target runs in a scratch folder.
fn absolute_module_path() -> Option<OsString> {
    let folders = env::var_os("PYTHONPATH").filter(|folders| !folders.is_empty())?;
    let here = env::current_dir().ok()?;
    env::join_paths(env::split_paths(&folders).map(|folder| here.join(folder))).ok()
}
