//! Drafts harnesses for a library that has none.
//!
//! ```text
//! drafter    what a language supplies: first drafts, variants of a draft, mends, and who is to blame
//! trial      runs a draft on a list of inputs, and says what it reached and how it failed
//! confine    stops a compiled draft that would act outside its process
//! vetting    builds drafts in batches, mends those that fail, and keeps those that pass
//! burst      fuzzes one draft for a moment, which grows the inputs that all drafts share
//! search     adds calls to the best drafts while their coverage grows
//! output     writes the harnesses, and the evidence of failures
//! ```

mod burst;
mod calls;
mod confine;
mod drafter;
mod edges;
mod native;
mod output;
mod progress;
mod python;
mod rust;
mod search;
mod trial;
mod vetting;
mod words;

use std::ffi::OsString;
use std::path::PathBuf;
use std::time::Duration;

use anyhow::{Result, ensure};
use cgfuzz_base::error::Context;
use cgfuzz_runner::build::project::Project;
use drafter::Drafter;
pub use output::{FAILURES_FOLDER, Outcome};
use progress::Progress;
use trial::Input;

/// What to draft harnesses for, and how long.
#[derive(Debug, Clone)]
pub struct DraftOptions {
    /// C or C++ headers, or one Python module, or one Rust crate.
    pub interfaces: Vec<PathBuf>,
    /// The library's sources and the compiler's flags.
    pub words: Vec<OsString>,
    /// The project that builds the library, in place of sources.
    pub project: Option<Project>,
    /// The interpreter or the virtual environment for a Python module.
    pub python: Option<PathBuf>,
    pub seeds: Vec<PathBuf>,
    /// Files and folders of the project's tests and examples.
    pub examples: Vec<PathBuf>,
    pub output: PathBuf,
    pub time: Duration,
    pub workers: usize,
    pub rng_seed: u64,
}

pub fn run(options: &DraftOptions) -> Result<Outcome> {
    let progress = Progress::new(options.time);
    output::check_folder(&options.output)?;
    let scratch = tempfile::Builder::new().prefix("cgfuzz-drafts-").tempdir();
    let scratch = scratch.to("make a folder in", std::env::temp_dir())?;
    let seeds = Input::read_seeds(&options.seeds, &progress)?;
    let job = Job {
        options,
        seeds,
        scratch: scratch.path().to_owned(),
        progress,
    };
    let is_rust = |path: &&PathBuf| rust::recognises(path);
    let is_python = |path: &&PathBuf| !is_rust(path) && python::recognises(path);
    let crate_path = options.interfaces.iter().find(is_rust);
    let module = options.interfaces.iter().find(is_python);
    ensure!(
        options.python.is_none() || module.is_some(),
        "--python is for a Python module; drop it"
    );
    if let Some(path) = crate_path.or(module) {
        ensure!(
            options.interfaces.len() == 1
                && options.words.is_empty()
                && options.examples.is_empty(),
            "{} is taken for a {}; give it alone, since further files, --examples and words after -- are for C and C++",
            path.display(),
            if crate_path.is_some() {
                "Rust crate"
            } else {
                "Python module"
            }
        );
    }
    match (crate_path, module) {
        (Some(path), _) => job.draft_with(&rust::RustDrafter::open(&job, path)?),
        (_, Some(word)) => job.draft_with(&python::PythonDrafter::open(&job, word)?),
        _ => job.draft_with(&native::NativeDrafter::open(&job)?),
    }
}

/// One run of `cgfuzz harness`.
struct Job<'a> {
    options: &'a DraftOptions,
    seeds: Vec<Input>,
    /// A folder that is removed at the end.
    scratch: PathBuf,
    progress: Progress,
}

impl Job<'_> {
    fn draft_with(&self, drafter: &impl Drafter) -> Result<Outcome> {
        self.progress.begin_search();
        let found = search::run(self, drafter);
        self.progress.end();
        output::write(self, drafter, found?)
    }
}
