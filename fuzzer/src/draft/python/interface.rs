//! Finds the module that the user means, and has the user's interpreter describe it.

use std::collections::{HashMap, HashSet};
use std::fs;
use std::path::{Path, PathBuf};

use anyhow::{Result, bail, ensure};
use cgfuzz_base::error::{Context, Error};
use cgfuzz_base::files;
use cgfuzz_runner::{Spec, Target};
use serde::Deserialize;

use crate::draft::words::is_among;
use crate::draft::{DraftOptions, Job};

const LARGEST_DESCRIPTION: usize = 64 << 20;
/// A missing file with one of these endings is no dotted name of a module.
const NATIVE_EXTENSIONS: &str = "h hh hpp hxx H inc inl c cc cpp cxx";
const NO_LIBRARIES: &str =
    "test tests testing docs doc examples benchmarks scripts tools fuzz setup conftest noxfile";

/// What `cgfuzz_runtime/interface.py` writes.
#[derive(Deserialize)]
pub struct Interface {
    file: Option<PathBuf>,
    /// The folders of the top package, or the one file of a plain module.
    pub roots: Vec<PathBuf>,
    pub functions: Vec<Function>,
    pub classes: Vec<Class>,
    pub exceptions: Vec<Exception>,
    /// The classes that each function's `raise` statements name, by its `Function::place`.
    pub raises: HashMap<String, Vec<String>>,
    /// The names that follow `self.` anywhere in its source.
    used_on_self: HashSet<String>,
}

impl Interface {
    /// Whether a method is an undocumented step of its own class's work, which expects the steps before it.
    pub fn is_inner_step(&self, function: &Function) -> bool {
        function.kind == Kind::Method
            && !function.has_docstring
            && self.used_on_self.contains(function.short_name())
    }
}

#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord, Hash, Deserialize)]
pub struct Name {
    /// What must be imported. `None` for a built-in.
    pub module: Option<String>,
    pub path: String,
}

impl Name {
    pub fn built_in(name: &str) -> Self {
        Self {
            module: None,
            path: name.to_owned(),
        }
    }

    pub fn last(&self) -> &str {
        self.path.rsplit('.').next().unwrap_or_default()
    }
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Kind {
    Function,
    Constructor,
    /// A class method or a static method.
    Static,
    Method,
    Property,
}

#[derive(Deserialize)]
pub struct Function {
    pub kind: Kind,
    /// Its own name, or that of its class.
    pub name: Name,
    pub member: Option<String>,
    pub class: Option<usize>,
    /// The module that the user named has it, or an `__all__` lists it.
    pub is_exported: bool,
    /// Without `self`. `None` for a compiled function without a signature.
    pub parameters: Option<Vec<Parameter>>,
    pub returns: Vec<String>,
    /// `FILE:NAME`, as a trial names the functions that it has reached.
    pub place: Option<String>,
    pub line: u32,
    pub is_generator: bool,
    pub has_docstring: bool,
    /// The exceptions that its docstring names, other than the library's own and those of `ValueError`.
    pub documented: Vec<Name>,
}

impl Function {
    pub fn short_name(&self) -> &str {
        self.member.as_deref().unwrap_or(self.name.last())
    }

    pub fn full_name(&self) -> String {
        match &self.member {
            Some(member) => format!("{}.{member}", self.name.path),
            None => self.name.path.clone(),
        }
    }

    /// `None` if its signature is unknown.
    pub fn required(&self) -> Option<Vec<&Parameter>> {
        let parameters = self.parameters.as_ref()?.iter();
        Some(parameters.filter(|one| one.is_required).collect())
    }
}

#[derive(Deserialize)]
pub struct Parameter {
    pub name: String,
    /// The members of its annotation's union, such as `str` and `IO[bytes]`.
    pub types: Vec<String>,
    pub is_required: bool,
    pub is_keyword_only: bool,
}

#[derive(Deserialize)]
pub struct Class {
    /// Its module and its qualified name, as a trial notes them of a result.
    pub id: String,
    pub name: Name,
    pub is_public: bool,
    pub can_be_made_empty: bool,
    pub special_methods: Vec<String>,
}

#[derive(Deserialize)]
pub struct Exception {
    pub class: String,
    /// The most general of the library's classes that it derives from, which may be itself.
    pub base: Name,
    pub is_value_error: bool,
    pub is_warning: bool,
}

/// The module to draft for.
pub struct Module {
    pub name: String,
    /// The folder that a harness must put on `sys.path`.
    pub folder: Option<PathBuf>,
    /// Its source, if the user has named it by a path.
    file: Option<PathBuf>,
}

fn is_dotted_name(text: &str) -> bool {
    text.split('.').all(|part| {
        part.starts_with(|first: char| first.is_alphabetic() || first == '_')
            && part.chars().all(|c| c.is_alphanumeric() || c == '_')
    })
}

fn is_source(path: &Path) -> bool {
    cgfuzz_runner::target::python::is_source(path)
}

fn is_package(folder: &Path) -> bool {
    folder.join("__init__.py").is_file()
}

/// Whether the user means a Python module by this word.
pub fn recognises(word: &Path) -> bool {
    let is_native = |end: &std::ffi::OsStr| is_among(&end.to_string_lossy(), NATIVE_EXTENSIONS);
    let is_name = word.to_str().is_some_and(is_dotted_name)
        && !word.is_file()
        && !word.extension().is_some_and(is_native);
    is_source(word)
        || is_package(word)
        || cgfuzz_runner::build::project::python::is_project(word)
        || is_name
}

/// The one package or module of a project.
fn library_of(project: &Path) -> Result<PathBuf> {
    let folders = ["src", "lib", "python", ""].map(|name| project.join(name));
    let entries = folders.iter().flat_map(fs::read_dir).flatten().flatten();
    let mut found: Vec<_> = entries.map(|entry| entry.path()).collect();
    found.retain(|path| {
        let name = path.file_stem().unwrap_or_default().to_string_lossy();
        (is_package(path) || is_source(path)) && !is_among(&name, NO_LIBRARIES)
    });
    if found.iter().any(|path| is_package(path)) {
        found.retain(|path| is_package(path));
    }
    found.sort();
    let names: Vec<_> = found.iter().map(|path| path.to_string_lossy()).collect();
    match &found[..] {
        [only] => Ok(only.clone()),
        [] => bail!(
            "{} has no package at its top or in src; name the package's folder",
            project.display()
        ),
        _ => bail!("name one of the project's modules: {}", names.join(", ")),
    }
}

impl Module {
    pub fn find(word: &Path, options: &DraftOptions) -> Result<Self> {
        let path = if is_source(word) || is_package(word) {
            word.to_owned()
        } else if cgfuzz_runner::build::project::python::is_project(word) {
            library_of(word)?
        } else {
            return Self::named(word.to_string_lossy().into_owned(), None, None);
        };
        let mut path = path.canonicalize().to("read", &path)?;
        if path.ends_with("__init__.py") {
            path.pop();
        }
        let file = if path.is_dir() {
            path.join("__init__.py")
        } else {
            path.clone()
        };
        let mut above = path.ancestors().skip(1);
        let folder = above.find(|folder| !is_package(folder)).unwrap_or(&path);
        let inside = path.strip_prefix(folder)?.with_extension("");
        let name = inside.to_string_lossy().replace('/', ".");
        ensure!(
            is_dotted_name(&name),
            "{} cannot be imported, since {name} is no name of a module; rename it",
            word.display()
        );
        // `--project` puts the module on the path itself.
        let folder = options.project.is_none().then(|| folder.to_owned());
        Self::named(name, folder, Some(file))
    }

    fn named(name: String, folder: Option<PathBuf>, file: Option<PathBuf>) -> Result<Self> {
        ensure!(
            !name.ends_with("__main__") && name != "setup",
            "to import {name} would run a program; name the library, or fuzz a script with `cgfuzz run --target`"
        );
        Ok(Self { name, folder, file })
    }

    /// Loads it as `cgfuzz run` loads a harness: in the same interpreter, and under the same limits.
    pub fn describe(&self, job: &Job) -> Result<Interface> {
        let name = &self.name;
        let script = job.scratch.join("cgfuzz_describe.py");
        let answer = job.scratch.join("interface.json");
        let text = format!(
            "import sys\n{}import {name}\nfrom cgfuzz_runtime.interface import describe\n\
             describe(\"{name}\", {})\ndef fuzz(data): pass\n",
            self.path_statement(),
            literal(&answer)
        );
        fs::write(&script, text).to("write", &script)?;
        match Target::open(&spec_for(&script, job.options), &mut |step| {
            job.progress.note(step);
        }) {
            Err(Error::Startup {
                problem, output, ..
            }) => bail!(
                "{name} cannot be imported; install it and what it needs, give its path, or choose another \
                 interpreter with --python\n{}",
                without_script(&output, &script).unwrap_or(problem)
            ),
            opened => drop(opened?),
        }
        let interface: Interface =
            serde_json::from_slice(&files::read_limited(&answer, LARGEST_DESCRIPTION)?)?;
        if let (Some(_), Some(given), Some(found)) = (&self.folder, &self.file, &interface.file) {
            ensure!(
                found.canonicalize().is_ok_and(|found| found == *given),
                "`import {name}` gives {} and not {}; rename the module",
                found.display(),
                given.display()
            );
        }
        Ok(interface)
    }

    /// The line that makes the module importable from a scratch folder.
    pub fn path_statement(&self) -> String {
        let statement = |folder: &PathBuf| format!("sys.path.insert(0, {})\n", literal(folder));
        self.folder.as_ref().map(statement).unwrap_or_default()
    }
}

/// A traceback without the frame of our own script, which the user has never seen.
fn without_script(output: &str, script: &Path) -> Option<String> {
    let script = script.to_string_lossy();
    let mut is_ours = false;
    let lines = output.trim().lines().filter(|line| {
        is_ours = line.contains(&*script) || is_ours && line.starts_with("    ");
        !is_ours
    });
    Some(lines.collect::<Vec<_>>().join("\n")).filter(|text| !text.is_empty())
}

/// A string of JSON is one of Python too.
pub fn literal(path: &Path) -> String {
    serde_json::Value::from(path.to_string_lossy()).to_string()
}

pub fn spec_for(file: &Path, options: &DraftOptions) -> Spec {
    let mut spec = Spec::new(file);
    spec.python.interpreter.clone_from(&options.python);
    spec.project.clone_from(&options.project);
    spec
}
