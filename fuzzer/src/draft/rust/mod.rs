//! Drafts cargo-fuzz harnesses for a Rust crate.
//!
//! ```text
//! package     asks Cargo for the crate, and writes manifests
//! modules     parses its source, and finds the public path of each item
//! types       reduces a type to a shape, such as "a reader"
//! effects     finds the functions that use files, processes or the network
//! interface   the public types and functions
//! plan        a draft as data, the functions that can take the input, and the steps that can follow
//! source      writes drafts for a trial and for the user
//! symbols     says whose code an edge is in
//! ```
//!
//! Stable Rust has no way to ask the compiler for a crate's interface, so the source is parsed. That can only guess
//! at types, and the compiler has the last word on each draft.

mod effects;
mod interface;
mod modules;
mod package;
mod plan;
mod source;
mod symbols;
mod types;

use std::collections::{BTreeMap, HashSet};
use std::fs::{self, OpenOptions};
use std::io::Write;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use anyhow::{Result, bail, ensure};
use cgfuzz_base::error::{Context, Error};
use cgfuzz_base::hashing::hash;
use cgfuzz_base::locking::lock;
use cgfuzz_runner::build::project::Project;
use cgfuzz_runner::build::{Compiler, Language, cargo, shell};
use cgfuzz_runner::{Sanitizers, Spec, Target};
use interface::{Function, Interface};
use modules::Modules;
pub use package::recognises;
use package::{MANIFEST, Package};
use plan::{Draft, Entry, Step};
use symbols::{PROGRAM, Reached};

use super::calls::{self, MAX_FOLLOW_UPS};
use super::drafter::{Blame, DRAFT_PREFIX, Drafter, Harness, Variant};
use super::trial::{Failed, Trial, is_draft_frame};
use super::{Job, confine, output};

const BATCH_SIZE: usize = 48;
/// The folder of a package's harnesses, as cargo-fuzz names it.
const HARNESS_FOLDER: &str = "fuzz_targets";
/// The package goes into a folder of this name if the one that the user has given holds Rust already.
const SPARE_FOLDER: &str = "drafted";
const FORMATTING_TIME: Duration = Duration::from_secs(10);

pub struct RustDrafter {
    package: Package,
    interface: Interface,
    entries: Vec<Entry>,
    /// The package of the program of drafts. Every batch is built there, so that the crate is compiled once.
    workshop: Mutex<PathBuf>,
    output: PathBuf,
    /// The way from `output` to the package that gets the harnesses.
    way_to_package: PathBuf,
    /// The manifests that this job has made, and so may add to.
    manifests: Mutex<HashSet<PathBuf>>,
}

impl RustDrafter {
    pub(super) fn open(job: &Job, path: &Path) -> Result<Self> {
        let project = job.options.project.as_ref();
        let package = Package::find(path, project.map_or(&[], |project| &project.flags))?;
        let modules = Modules::read(&package.root_file, package.is_edition_2015);
        let interface = Interface::of(&modules, &package.crate_name);
        let workshop = job.scratch.join("package");
        fs::create_dir(&workshop).to("create", &workshop)?;
        output::create_file(
            &workshop.join(MANIFEST),
            package.trial_manifest(PROGRAM).as_bytes(),
        )?;
        link_confinement(&workshop)?;
        // With the crate's own versions, Cargo may need no network.
        if let Ok(versions) = fs::read(&package.lock_file) {
            output::create_file(&workshop.join("Cargo.lock"), &versions)?;
        }
        let drafter = Self {
            entries: interface.entries(),
            package,
            interface,
            workshop: Mutex::new(workshop),
            output: job.options.output.clone(),
            way_to_package: way_to_package(&job.options.output),
            manifests: Mutex::default(),
        };
        // A file that cannot be parsed is most likely wrong, and the compiler says best why.
        if !drafter.entries.is_empty() || !modules.unread.is_empty() {
            job.progress
                .show(&format!("building {}", drafter.package.name));
            drafter.compile(&[], &job.scratch)?;
        }
        for file in &modules.unread {
            let file = file.display();
            job.progress.warn(&format!(
                "{file} cannot be parsed, so its functions get no drafts"
            ));
        }
        ensure!(
            !drafter.entries.is_empty(),
            "{} has no public function that takes bytes, text or a reader, other than as a path, and that is safe \
             and documents no panic; those that a macro defines are not seen, so write a harness by hand",
            drafter.package.name
        );
        Ok(drafter)
    }

    fn function(&self, draft: &Draft) -> &Function {
        &self.interface.functions[self.entries[draft.entry].function]
    }

    /// Builds a program in `folder` of the drafts that compile, and says which those are.
    fn compile(&self, drafts: &[Draft], folder: &Path) -> Result<(PathBuf, Vec<bool>)> {
        let workshop = lock(&self.workshop);
        let file = folder.join(format!("{DRAFT_PREFIX}s.rs"));
        let mut spec = Spec::new(workshop.join("main.rs"));
        fs::write(&spec.path, source::main_file(&file.to_string_lossy()))
            .to("write", &spec.path)?;
        spec.sanitize = Some(Sanitizers::none());
        spec.project = Some(Project {
            flags: ["--message-format=short", "--color=never", "--quiet"]
                .map(str::to_owned)
                .into(),
            ..Project::default()
        });
        let mut left: Vec<_> = drafts.iter().map(Some).collect();
        loop {
            let (text, spans) = self.batch(&left);
            fs::write(&file, text).to("write", &file)?;
            let said = match Target::open(&spec, &mut |_| {}) {
                Err(Error::Compile { output, .. }) => output,
                built => {
                    let program = folder.join(PROGRAM);
                    fs::copy(&built?.artifact.program, &program).to("write", &program)?;
                    return Ok((program, left.iter().map(Option::is_some).collect()));
                }
            };
            let wrong = lines_with_errors(&said);
            let before = left.iter().flatten().count();
            for (draft, span) in left.iter_mut().zip(spans) {
                draft.take_if(|_| wrong.iter().any(|line| span.contains(line)));
            }
            if left.iter().flatten().count() == before {
                bail!(
                    "{} does not build; mend that, or choose its features with --project-flags='--features LIST'\n{said}",
                    self.package.name
                );
            }
        }
    }

    fn failing_step(&self, draft: &Draft, failed: &Failed) -> Option<Step> {
        let line = calls::failing_line(failed)?;
        let mut steps = draft.steps.iter().copied();
        steps.find(|&step| {
            self.step_lines(draft, step)
                .iter()
                .any(|own| own.trim() == line)
        })
    }

    /// Adds the harness to the manifest of its package, which this job must have made.
    fn declare(&self, harness: &Path) -> Result<()> {
        let folder = harness.ancestors().nth(2).unwrap_or(Path::new("."));
        let manifest = folder.join(MANIFEST);
        if lock(&self.manifests).insert(manifest.clone()) {
            output::create_file(&manifest, self.package.fuzz_manifest(folder).as_bytes())?;
        }
        let name = harness.file_stem().unwrap_or_default().to_string_lossy();
        let table = format!(
            "\n[[bin]]\nname = \"{name}\"\npath = \"{HARNESS_FOLDER}/{name}.rs\"\ntest = false\ndoc = false\nbench = false\n"
        );
        let file = OpenOptions::new().append(true).open(&manifest);
        Ok(file
            .and_then(|mut file| file.write_all(table.as_bytes()))
            .to("write", &manifest)?)
    }
}

/// Compiles the filter, and gives the package a build script that links it.
fn link_confinement(package: &Path) -> Result<()> {
    let source = confine::write_source(package)?;
    let object = source.with_extension("o");
    let mut command = Compiler::find(Language::C)?.command();
    command
        .args(["-c", "-g", "-fPIC", "-o"])
        .arg(&object)
        .arg(&source);
    let compiled = command
        .output()
        .to("run the compiler", command.get_program())?;
    ensure!(
        compiled.status.success(),
        "the C compiler fails on cgfuzz's own code; check it and the kernel's headers:\n{}",
        String::from_utf8_lossy(&compiled.stderr)
    );
    let request = format!("cargo:rustc-link-arg={}", object.display());
    let script = format!("fn main() {{ println!(\"{{}}\", {request:?}); }}\n");
    output::create_file(&package.join("build.rs"), script.as_bytes())
}

/// A manifest that exists is not edited, and a new one would take the sources near it from their own package.
fn way_to_package(output: &Path) -> PathBuf {
    let folders = [output.to_owned(), output.join(HARNESS_FOLDER)];
    let mut files = folders.iter().flat_map(fs::read_dir).flatten().flatten();
    if !files.any(|file| file.file_name() == MANIFEST || cargo::is_source(&file.path())) {
        return PathBuf::new();
    }
    let numbered = (2..u32::MAX).map(|number| format!("{SPARE_FOLDER}_{number}"));
    let mut names = [SPARE_FOLDER.to_owned()].into_iter().chain(numbered);
    let free = names.find(|name| output.join(name).symlink_metadata().is_err());
    free.unwrap_or_default().into()
}

/// The lines of the file of drafts at which the compiler's short messages show errors.
fn lines_with_errors(said: &str) -> Vec<usize> {
    let file = format!("{DRAFT_PREFIX}s.rs:");
    let number = |message: &str| message.split_once(&file)?.1.split(':').next()?.parse().ok();
    said.lines().filter_map(number).collect()
}

fn with_steps(entry: usize, steps: Vec<Step>) -> Option<Draft> {
    let consuming = steps.iter().filter(|step| step.consumes());
    (consuming.count() <= 1 && steps.len() <= MAX_FOLLOW_UPS).then_some(Draft { entry, steps })
}

impl Drafter for RustDrafter {
    type Draft = Draft;

    fn openings(&self) -> Vec<Draft> {
        let opening = |(index, entry)| Draft {
            entry: index,
            steps: Vec::from_iter(self.interface.first_step(entry)),
        };
        self.entries.iter().enumerate().map(opening).collect()
    }

    fn variants(&self, draft: &Draft) -> Vec<Variant<Draft>> {
        let steps = self.interface.steps(&self.entries[draft.entry]).into_iter();
        let variant = |step| {
            Some(Variant {
                draft: with_steps(draft.entry, calls::merge(&[], &draft.steps, &[step])?)?,
                key: hash(step),
                is_alternative: false,
            })
        };
        let new = steps.filter(|step| !draft.steps.contains(step));
        new.filter_map(variant).collect()
    }

    fn combine(&self, base: &Draft, merged: &Draft, variant: &Draft) -> Option<Draft> {
        with_steps(
            base.entry,
            calls::merge(&base.steps, &merged.steps, &variant.steps)?,
        )
    }

    fn build(&self, drafts: &[Draft], folder: &Path) -> Result<Vec<Option<Target>>> {
        let (program, compiled) = self.compile(drafts, folder)?;
        let program = Target::open(&Spec::new(program), &mut |_| {})?;
        let select = |(number, has_compiled): (usize, bool)| {
            let mut target = program.clone();
            target.spec.args = vec![number.to_string()];
            has_compiled.then_some(target)
        };
        Ok(compiled.into_iter().enumerate().map(select).collect())
    }

    fn batch_size(&self) -> usize {
        BATCH_SIZE
    }

    fn is_library(&self, place: &str) -> bool {
        symbols::is_library(place)
    }

    fn blame(&self, draft: &Draft, trial: &Trial, failed: &Failed) -> Blame {
        let function = self.function(draft);
        let name = &function.path;
        let stack = failed.diagnosis.stack.iter();
        let mut inside = stack.take_while(|frame| !is_draft_frame(frame));
        let has_library_frame =
            inside.any(|frame| frame.function.as_deref().is_some_and(symbols::is_library));
        let step = self.failing_step(draft, failed);
        let fails_mostly = failed.runs.len() * 2 > trial.runs.len();
        match step {
            _ if confine::has_stopped(failed) => Blame::Draft,
            _ if !has_library_frame && calls::failing_line(failed).is_some() => Blame::Draft,
            // Such as an iterator that has no end.
            Some(_) if calls::nothing_passes(trial) => Blame::Draft,
            Some(step @ (Step::Call(_) | Step::Consume(_))) => Blame::Unclear(format!(
                "{} documents no panic, but may not be meant for every value",
                self.step_name(step)
            )),
            Some(step) => Blame::Library(format!(
                "{} fails on a value that {name} has made",
                self.step_name(step)
            )),
            None if fails_mostly && !plan::is_fallible(&function.output) => {
                Blame::Unclear(format!(
                    "{name} cannot return an error and fails on most inputs, which may be how it refuses them"
                ))
            }
            None => Blame::Library(format!("{name} is safe to call, and documents no panic")),
        }
    }

    fn without(&self, draft: &Draft, failed: &Failed) -> Option<Draft> {
        let blamed = self.failing_step(draft, failed)?;
        let mut shorter = draft.clone();
        shorter.steps.retain(|&step| step != blamed);
        Some(shorter)
    }

    fn harness(&self, draft: &Draft, folder: &Path) -> Harness {
        let mut file = PathBuf::new();
        if folder == self.output {
            file.push(&self.way_to_package);
        }
        file.extend([HARNESS_FOLDER, &format!("{}.rs", self.program_name(draft))]);
        Harness {
            file_name: file.display().to_string(),
            text: self.harness_text(draft),
            calls: self.calls(draft),
        }
    }

    fn install(&self, harness: &Harness, path: &Path) -> Result<Vec<String>> {
        let folder = path.with_file_name("");
        fs::create_dir_all(&folder).to("create", &folder)?;
        output::create_file(path, harness.text.as_bytes())?;
        self.declare(path)?;
        // The text is in rustfmt's style already, but for long lines and the project's own settings.
        let mut rustfmt = shell::command("rustfmt", &folder);
        rustfmt.arg("--edition=2021").args(path.file_name());
        let _ = shell::run(rustfmt, FORMATTING_TIME);
        Ok(Vec::new())
    }

    fn public_functions(&self, reached: &HashSet<Arc<str>>) -> Vec<(String, bool)> {
        let reached = Reached::of(reached);
        let mut all = BTreeMap::new();
        for function in &self.interface.functions {
            let owner = function
                .owner
                .map(|index| &self.interface.types[index].name);
            let is_reached = reached.has(owner.unwrap_or(&self.package.crate_name), &function.name);
            // Most types have several of these, for other things than input.
            if !function.is_conversion || function.name == "from_str" || is_reached {
                all.insert(function.path.clone(), is_reached);
            }
        }
        all.into_iter().collect()
    }

    fn advice(&self) -> String {
        format!(
            "each call of {} that was tried does not compile, fails on most inputs, acts outside its process, or \
             runs the same code on all; give ordinary inputs with --seeds, or its features with --project-flags='--features LIST'",
            self.package.name
        )
    }
}
