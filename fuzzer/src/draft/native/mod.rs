//! Drafts harnesses for C and C++.
//!
//! ```text
//! read        the interface, from the headers; the order of calls and the constants, from examples
//! roles       what each parameter is for; `contracts` adds what comments demand
//! catalog     which functions make, change and free a value; `constants` adds the numbers to pass
//! plan        a draft as data; `binding` finds a call's arguments, and `growth` the next plans to try
//! render      a plan as source; `batch` builds many at once
//! outcomes    how each call shows success, from a trial
//! blame       whose fault a failure is, and what may mend it
//! ```

mod batch;
mod binding;
mod blame;
mod catalog;
mod constants;
mod contracts;
mod growth;
mod outcomes;
mod plan;
mod read;
mod render;
mod roles;
mod variables;

use std::collections::{BTreeMap, BTreeSet, HashSet};
use std::path::Path;
use std::sync::{Arc, Mutex};

use anyhow::{Result, bail, ensure};
use blame::Case;
use catalog::Catalog;
use cgfuzz_base::locking::lock;
use cgfuzz_base::text::{name_some, plural, shell_word};
use cgfuzz_runner::Target;
use cgfuzz_runner::build::library::Library;
use growth::{MAX_CHOICES, MAX_STEPS};
use plan::{Argument, Plan, Purpose};
use read::{Examples, Headers, Style};
use render::{Preamble, render};

use super::drafter::{Blame, Drafter, Harness, Variant};
use super::trial::{Failed, Trial};
use super::{Job, confine, output};

/// How the symbols of C++'s standard library begin, whose templates are compiled with the library's.
const STANDARD_SYMBOLS: [&str; 7] = [
    "_ZSt",
    "_ZNSt",
    "_ZNKSt",
    "_ZNSa",
    "_ZN9__gnu_cxx",
    "_ZNK9__gnu_cxx",
    "LLVMFuzzer",
];

pub struct NativeDrafter {
    headers: Headers,
    library: Library,
    catalog: Catalog,
    openings: Vec<Plan>,
    /// The options that `cgfuzz run` needs to build a harness.
    options: Vec<String>,
    /// The library has sources or objects, and is not all in its headers.
    has_code: bool,
    has_seeds: bool,
    /// The functions that a link has shown to be defined nowhere.
    undefined: Mutex<BTreeSet<String>>,
}

impl NativeDrafter {
    pub fn open(job: &Job) -> Result<Self> {
        let (options, progress) = (job.options, &job.progress);
        let mut library = match &options.project {
            Some(project) => {
                let on_build = &mut |news: &str| progress.note(news);
                Library::of_project(project, &options.interfaces, &options.words, on_build)?
            }
            None => Library::of_words(&options.words)?,
        };
        let headers = Headers::check(&options.interfaces, &mut library, &job.scratch)?;
        let interface = headers.read(&library, &job.scratch)?;
        let examples = Examples::read(&options.examples, &interface)?;
        let catalog = Catalog::new(interface, examples);
        let openings = catalog.openings(job.seeds.first().map(|seed| seed.bytes.len()));
        let functions = plural(catalog.interface.functions.len(), "function");
        if openings.is_empty() {
            ensure!(
                catalog.openings(Some(0)).is_empty(),
                "the functions of the header take bytes without a length, so only a sample shows how to call them; \
                 give one with --seeds"
            );
            bail!(
                "the header has no usable function: of its {functions}, none takes bytes, a string, a file or a stream \
                 with other arguments that a draft can make; name the header that declares the parser or the decoder"
            );
        }
        progress.note(&format!(
            "the interface has {functions}; building the library with {}",
            headers.compiler
        ));
        let has_code = library.has_code();
        library.sources.push(confine::write_source(&job.scratch)?);
        library.compile(&job.scratch, options.workers, &|source| {
            progress.show(&format!(
                "compiling {}",
                source.file_name().unwrap_or_default().display()
            ));
        })?;
        let words = options.words.iter().map(|word| word.to_string_lossy());
        let words: Vec<_> = words.map(|word| shell_word(&word).into_owned()).collect();
        let project = options
            .project
            .iter()
            .flat_map(cgfuzz_runner::build::project::Project::options);
        let flags = (!words.is_empty()).then(|| format!("--cflags={}", words.join(" ")));
        Ok(Self {
            options: project.chain(flags).collect(),
            has_code,
            has_seeds: !job.seeds.is_empty(),
            undefined: Mutex::default(),
            headers,
            library,
            catalog,
            openings,
        })
    }

    fn preamble(&self, folder: &Path) -> Preamble {
        let is_strict = |flag: &std::ffi::OsString| {
            flag == "-ansi" || flag.to_string_lossy().starts_with("-std=c")
        };
        Preamble {
            prelude: self.headers.prelude,
            macros: self.headers.implementation_macros.clone(),
            includes: self.headers.includes_from(folder),
            hides_posix: !self.headers.is_cxx() && self.library.compile_flags.iter().any(is_strict),
        }
    }

    fn case<'a>(&'a self, plan: &'a Plan, failed: &'a Failed) -> Case<'a> {
        let rendered = render(&self.catalog, plan, &self.preamble(Path::new(".")), None);
        Case::new(&self.catalog, plan, rendered, failed)
    }
}

fn lacks_sources(symbols: &BTreeSet<String>) -> String {
    format!(
        "no source defines {}; after `--`, give all of the library's sources, and the libraries that they need",
        name_some(&symbols.iter().cloned().collect::<Vec<_>>())
    )
}

impl Drafter for NativeDrafter {
    type Draft = Plan;

    fn openings(&self) -> Vec<Plan> {
        self.openings.clone()
    }

    fn variants(&self, plan: &Plan) -> Vec<Variant<Plan>> {
        self.catalog.variants(plan)
    }

    fn combine(&self, base: &Plan, merged: &Plan, variant: &Plan) -> Option<Plan> {
        let plan = merged.combine(base, variant)?;
        let mut arguments = plan.steps.iter().flat_map(|step| &step.arguments);
        let has_long_table = arguments.any(
            |argument| matches!(argument, Argument::Choice(values) if values.len() > MAX_CHOICES),
        );
        (plan.steps.len() <= MAX_STEPS.max(merged.steps.len()) && !has_long_table).then_some(plan)
    }

    fn proof(&self, base: &Plan, variant: &Plan) -> Option<Plan> {
        self.catalog.proof(base, variant)
    }

    fn build(&self, plans: &[Plan], folder: &Path) -> Result<Vec<Option<Target>>> {
        self.build_batch(plans, folder)
    }

    fn batch_size(&self) -> usize {
        // A C++ header takes seconds to compile, however few the drafts.
        if self.headers.is_cxx() { 64 } else { 32 }
    }

    fn is_library(&self, symbol: &str) -> bool {
        !STANDARD_SYMBOLS
            .iter()
            .any(|start| symbol.starts_with(start))
    }

    fn settle(&self, plan: &Plan, trial: &Trial) -> Option<Plan> {
        self.catalog.settle(plan, trial)
    }

    fn mend(&self, plan: &Plan, trial: &Trial) -> Vec<Plan> {
        let failures = trial.failures.iter();
        failures
            .flat_map(|failed| self.case(plan, failed).mends(trial))
            .collect()
    }

    fn doubt_despite(&self, original: &Plan, failed: &Failed, mended: &Plan) -> Option<String> {
        self.case(original, failed).doubt_despite(mended)
    }

    fn blame(&self, plan: &Plan, trial: &Trial, failed: &Failed) -> Blame {
        self.case(plan, failed).blame(trial)
    }

    fn without(&self, plan: &Plan, failed: &Failed) -> Option<Plan> {
        self.case(plan, failed).without()
    }

    fn merit(&self, plan: &Plan) -> f64 {
        self.catalog.merit(plan)
    }

    fn has_succeeded(&self, plan: &Plan, trial: &Trial) -> bool {
        self.catalog.has_succeeded(plan, trial)
    }

    fn can_grow(&self, plan: &Plan) -> bool {
        let mut values = plan.values_at(Some(plan.feed().function)).into_iter();
        values.any(|value| self.catalog.type_of(value).record().is_some())
    }

    fn is_last_resort(&self, plan: &Plan) -> bool {
        self.catalog.takes_no_length(plan)
    }

    fn harness(&self, plan: &Plan, folder: &Path) -> Harness {
        let name = |step: &plan::Step| self.catalog.function(step.function).name.clone();
        let uses = plan
            .steps
            .iter()
            .filter(|step| step.purpose == Purpose::Use);
        // A call that only stores the input says less about the harness than the one that reads it.
        let reader = uses
            .clone()
            .next()
            .filter(|_| self.catalog.prepares(plan.feed().function));
        let words = &self
            .catalog
            .function(reader.unwrap_or(plan.feed()).function)
            .words;
        Harness {
            file_name: format!("fuzz_{}.{}", words.snake_case(), self.headers.extension()),
            text: render(&self.catalog, plan, &self.preamble(folder), None).text,
            calls: [plan.feed()].into_iter().chain(uses).map(name).collect(),
        }
    }

    fn install(&self, harness: &Harness, path: &Path) -> Result<Vec<String>> {
        output::create_file(path, harness.text.as_bytes())?;
        Ok(self.options.clone())
    }

    fn public_functions(&self, reached: &HashSet<Arc<str>>) -> Vec<(String, bool)> {
        let mut functions = BTreeMap::new();
        let initializer = self
            .catalog
            .initializer
            .map(|id| self.catalog.function(id).short_name());
        for function in self
            .catalog
            .interface
            .functions
            .iter()
            .filter(|function| function.style != Style::Macro)
        {
            // In a C++ symbol each name stands after its length, and a constructor is `C1` or `C2`.
            let name = function.short_name();
            let end = if function.style == Style::Constructor {
                "C"
            } else {
                ""
            };
            let mangled = format!("{}{name}{end}", name.len());
            let is_reached = reached.contains(name)
                || initializer == Some(name)
                || self.headers.is_cxx()
                    && reached
                        .iter()
                        .any(|symbol| symbol.starts_with("_Z") && symbol.contains(&mangled));
            functions.insert(function.name.clone(), is_reached);
        }
        functions.into_iter().collect()
    }

    fn advice(&self) -> String {
        let undefined = lock(&self.undefined);
        if !undefined.is_empty() {
            lacks_sources(&undefined)
        } else if !self.has_code && !self.headers.is_cxx() {
            "no coverage of the library shows; after `--`, give its sources, since a library that is built already has no \
             instrumentation"
                .to_owned()
        } else if self.has_seeds {
            "each fails, leaks, acts outside its process, or does the same for every input; check that the library accepts the seeds, or show \
             how it is called with --examples"
                .to_owned()
        } else {
            "each fails, leaks, acts outside its process, or does the same for every input; give an ordinary input with --seeds, or show how \
             the library is called with --examples"
                .to_owned()
        }
    }
}
