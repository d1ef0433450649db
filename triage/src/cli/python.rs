//! The options of a Python target.

use std::path::PathBuf;

use cgfuzz_base::text::shell_word;
use cgfuzz_runner::Spec;
use cgfuzz_runner::target::python::{self, Options};

#[derive(Debug, Clone, Default, clap::Args)]
#[command(next_help_heading = "Python")]
#[non_exhaustive]
pub struct PythonOptions {
    /// The interpreter, or a virtual environment [default: the active one, or python3]
    #[arg(long = "python", value_name = "PATH")]
    pub interpreter: Option<PathBuf>,
    /// Exceptions that are no finding, with their subclasses, as in ValueError,yaml.YAMLError
    #[arg(long, value_name = "TYPES", value_delimiter = ',', value_parser = type_name)]
    pub expect: Vec<String>,
    /// Measure only these packages or modules, and the target's file; * is a wildcard
    #[arg(long, value_name = "MODULES", value_delimiter = ',', value_parser = module_pattern)]
    pub instrument: Vec<String>,
    /// Do not measure these packages or modules
    #[arg(long, value_name = "MODULES", value_delimiter = ',', value_parser = module_pattern)]
    pub no_instrument: Vec<String>,
}

fn dotted(text: &str, extra: &str) -> Option<String> {
    let is_name = |part: &str| {
        !part.is_empty()
            && part
                .chars()
                .all(|c| c.is_alphanumeric() || extra.contains(c))
    };
    text.trim()
        .split('.')
        .all(is_name)
        .then(|| text.trim().to_owned())
}

fn type_name(text: &str) -> Result<String, &'static str> {
    dotted(text, "_").ok_or("name an exception's class, as in ValueError or yaml.YAMLError")
}

fn module_pattern(text: &str) -> Result<String, &'static str> {
    dotted(text, "_*?-").ok_or("name a module as `import` does, as in yaml or yaml.scan*")
}

impl PythonOptions {
    /// Overrides the Python settings in `spec`, which may come from a record, with the given options.
    pub(super) fn apply(&self, spec: &mut Spec, is_path_given: bool) {
        if let Some((file, function)) = python::split_function(&spec.path) {
            spec.path = file;
            spec.python.function = Some(function);
        } else if is_path_given && !python::recognises(&spec.path) {
            spec.python = Options::default();
        }
        let options = &mut spec.python;
        options.interpreter = self.interpreter.clone().or(options.interpreter.take());
        for (given, recorded) in [
            (&self.expect, &mut options.expect),
            (&self.instrument, &mut options.instrument),
            (&self.no_instrument, &mut options.no_instrument),
        ] {
            if !given.is_empty() {
                recorded.clone_from(given);
            }
        }
    }

    /// Whether `spec` has an interpreter or a virtual environment that these options did not name.
    pub(super) fn differs_in_interpreter(&self, spec: &Spec) -> bool {
        spec.python.interpreter != self.interpreter || spec.python.environment.is_some()
    }
}

/// The options that decide what a replay runs and reports, for a shell.
pub(super) fn to_words(spec: &Spec) -> Vec<String> {
    let options = &spec.python;
    let interpreter = options
        .interpreter
        .as_ref()
        .or(options.environment.as_ref());
    let interpreter =
        interpreter.map(|path| format!("--python {}", shell_word(&path.to_string_lossy())));
    let expect = options
        .expect
        .iter()
        .map(|name| format!("--expect {}", shell_word(name)));
    interpreter.into_iter().chain(expect).collect()
}
