//! Drafts Atheris harnesses for a Python module.
//!
//! ```text
//! interface   finds the module, and has the user's interpreter describe it
//! plan        a draft as data, and the functions that can take the input
//! source      writes drafts for a trial and for the user
//! judging     tells a rejected input, a wrong call and a bug apart
//! ```
//!
//! Few libraries declare what they return, so each trial notes the classes of its results, and the follow-up calls
//! are chosen from those.

mod interface;
mod judging;
mod plan;
mod source;

use std::collections::{BTreeSet, HashSet};
use std::fs;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use anyhow::{Result, ensure};
use cgfuzz_base::error::Context;
use cgfuzz_base::hashing::hash;
use cgfuzz_runner::Target;
use cgfuzz_runner::build::project::Project;
pub use interface::recognises;
use interface::{Function, Interface, Kind, Module};
use plan::{Action, Draft, Entry, FollowUp, Subject};

use super::calls::{self, MAX_FOLLOW_UPS};
use super::drafter::{Blame, DRAFT_PREFIX, Drafter, Harness, Variant};
use super::trial::{Failed, Trial};
use super::words::Words;
use super::{DraftOptions, Job, output};

/// Each draft of a batch pays for the imports of all, so a batch is small.
const BATCH_SIZE: usize = 8;
const MAX_RESULT_CLASSES: usize = 3;
const MAX_ACTIONS: usize = 24;

pub struct PythonDrafter {
    options: DraftOptions,
    module: Module,
    interface: Interface,
    entries: Vec<Entry>,
    /// Has a folder for each entry, in which its trials note the classes of its results.
    notes: PathBuf,
}

/// A class of which a trial has seen a result.
struct Seen {
    class: String,
    is_iterator: bool,
}

impl PythonDrafter {
    pub(super) fn open(job: &Job, word: &Path) -> Result<Self> {
        let module = Module::find(word, job.options)?;
        job.progress.show(&format!("reading {}", module.name));
        let interface = module.describe(job)?;
        let entries = plan::entries(&interface);
        ensure!(
            !entries.is_empty(),
            "{} has no public function or class that takes bytes, text or a stream as its one required argument, \
             other than as a path, URL or command; name another module, or write a harness by hand",
            module.name
        );
        Ok(Self {
            options: job.options.clone(),
            module,
            interface,
            entries,
            notes: job.scratch.join("results"),
        })
    }

    fn function(&self, draft: &Draft) -> &Function {
        &self.interface.functions[draft.entry.function]
    }

    fn notes_of(&self, draft: &Draft) -> PathBuf {
        self.notes.join(hash(&draft.entry).to_string())
    }

    fn results(&self, draft: &Draft) -> Vec<Seen> {
        let notes = fs::read_dir(self.notes_of(draft))
            .into_iter()
            .flatten()
            .flatten();
        let names: BTreeSet<_> = notes.map(|note| note.file_name()).collect();
        let seen = names.iter().filter_map(|name| {
            let (kind, class) = name.to_str()?.split_once(' ')?;
            Some(Seen {
                class: class.to_owned(),
                is_iterator: kind == "iterator",
            })
        });
        seen.collect()
    }

    fn follow_ups(&self, draft: &Draft) -> Vec<FollowUp> {
        let function = self.function(draft);
        let results = self.results(draft);
        let classes = &self.interface.classes;
        let own = results
            .iter()
            .filter_map(|seen| classes.iter().position(|class| class.id == seen.class));
        let mut subjects: Vec<_> = own
            .take(MAX_RESULT_CLASSES)
            .map(|class| (Subject::Instance(class), class))
            .collect();
        let keeps_input = calls::feeds(&Words::of(function.short_name()))
            || results.iter().all(|seen| seen.class == "builtins.NoneType");
        if function.kind == Kind::Method && keeps_input && subjects.is_empty() {
            subjects.extend(function.class.map(|class| (Subject::Receiver, class)));
        }
        let mut all = Vec::new();
        if results.iter().any(|seen| !seen.is_iterator) {
            let writers = plan::writers_for(&self.interface, function).into_iter();
            all.extend(writers.map(|writer| FollowUp {
                subject: Subject::Result,
                action: Action::Call(writer),
            }));
        }
        for (subject, class) in subjects {
            let actions = plan::actions_on(&self.interface, class).into_iter();
            all.extend(
                actions
                    .take(MAX_ACTIONS)
                    .map(|action| FollowUp { subject, action }),
            );
        }
        let finish = draft.entry.finish.map(Action::Call);
        all.retain(|one| Some(one.action) != finish && !draft.follow_ups.contains(one));
        all
    }
}

impl Drafter for PythonDrafter {
    type Draft = Draft;

    fn openings(&self) -> Vec<Draft> {
        let opening = |entry: &Entry| Draft {
            entry: entry.clone(),
            follow_ups: Vec::new(),
            caught: self.rejections_of(&self.interface.functions[entry.function]),
            foreseen: BTreeSet::new(),
        };
        self.entries.iter().map(opening).collect()
    }

    fn variants(&self, draft: &Draft) -> Vec<Variant<Draft>> {
        if draft.follow_ups.len() >= MAX_FOLLOW_UPS {
            return Vec::new();
        }
        let variant = |follow_up: FollowUp| {
            let mut draft = draft.clone();
            draft.follow_ups.push(follow_up);
            draft.follow_ups.sort();
            if let Action::Call(index) = follow_up.action {
                let function = &self.interface.functions[index];
                draft.caught.extend(judging::documented_by(function));
            }
            Variant {
                draft,
                key: hash(follow_up),
                is_alternative: false,
            }
        };
        self.follow_ups(draft).into_iter().map(variant).collect()
    }

    fn combine(&self, base: &Draft, merged: &Draft, variant: &Draft) -> Option<Draft> {
        Some(Draft {
            follow_ups: calls::merge(&base.follow_ups, &merged.follow_ups, &variant.follow_ups)?,
            caught: &merged.caught | &variant.caught,
            ..merged.clone()
        })
    }

    fn build(&self, drafts: &[Draft], folder: &Path) -> Result<Vec<Option<Target>>> {
        let file = folder.join(format!("{DRAFT_PREFIX}s.py"));
        fs::write(&file, self.batch(drafts)).to("write", &file)?;
        let mut arguments = Vec::new();
        for (number, draft) in drafts.iter().enumerate() {
            let notes = self.notes_of(draft);
            fs::create_dir_all(&notes).to("create", &notes)?;
            arguments.push(vec![number.to_string(), notes.display().to_string()]);
        }
        let mut spec = interface::spec_for(&file, &self.options);
        spec.args = arguments.first().cloned().unwrap_or_default();
        let program = Target::open(&spec, &mut |_| {})?;
        let select = |arguments| {
            let mut target = program.clone();
            target.spec.args = arguments;
            Some(target)
        };
        Ok(arguments.into_iter().map(select).collect())
    }

    fn batch_size(&self) -> usize {
        BATCH_SIZE
    }

    fn is_library(&self, place: &str) -> bool {
        let mut roots = self.interface.roots.iter();
        // The modules of an installed project are links to the user's files.
        let project = self.options.project.as_ref();
        let project = project.and_then(|project| project.folder.canonicalize().ok());
        roots.any(|root| Path::new(place).starts_with(root))
            || project.is_some_and(|folder| {
                Path::new(place).starts_with(folder) && !place.contains("/site-packages/")
            })
    }

    fn settle(&self, draft: &Draft, trial: &Trial) -> Option<Draft> {
        Some(Draft {
            foreseen: &draft.foreseen | &self.foresee(trial),
            ..draft.clone()
        })
    }

    fn mend(&self, draft: &Draft, trial: &Trial) -> Vec<Draft> {
        let mut mended = draft.clone();
        for failed in &trial.failures {
            mended.caught.extend(self.rejection(draft, failed));
        }
        Vec::from_iter((mended != *draft).then_some(mended))
    }

    fn blame(&self, draft: &Draft, trial: &Trial, failed: &Failed) -> Blame {
        self.judge(draft, trial, failed)
    }

    fn without(&self, draft: &Draft, failed: &Failed) -> Option<Draft> {
        let blamed = self.failing_follow_up(draft, failed)?;
        let mut shorter = draft.clone();
        shorter.follow_ups.retain(|&follow_up| follow_up != blamed);
        Some(shorter)
    }

    fn merit(&self, draft: &Draft) -> f64 {
        let function = self.function(draft);
        match function.kind {
            _ if !function.is_exported => 0.8,
            Kind::Function | Kind::Static => 1.0,
            _ => 0.95,
        }
    }

    fn harness(&self, draft: &Draft, folder: &Path) -> Harness {
        self.harness_for(draft, folder)
    }

    fn install(&self, harness: &Harness, path: &Path) -> Result<Vec<String>> {
        output::create_file(path, harness.text.as_bytes())?;
        let python = self.options.python.iter();
        let python = python.map(|path| format!("--python={}", path.display()));
        let project = self.options.project.iter().flat_map(Project::options);
        Ok(python.chain(project).collect())
    }

    fn public_functions(&self, reached: &HashSet<Arc<str>>) -> Vec<(String, bool)> {
        let mut seen = HashSet::new();
        let functions = self.interface.functions.iter();
        let public = functions.filter_map(|function| {
            let place = function.place.as_deref()?;
            let class = function.class.map(|class| &self.interface.classes[class]);
            let file = place.rsplit_once(':')?.0;
            let is_listed = class.is_none_or(|class| class.is_public)
                && self.is_library(file)
                && seen.insert((place, function.line));
            is_listed.then(|| (function.full_name(), reached.contains(place)))
        });
        public.collect()
    }

    fn advice(&self) -> String {
        let mut functions = self
            .entries
            .iter()
            .map(|entry| &self.interface.functions[entry.function]);
        if functions.all(|function| function.place.is_none()) {
            return format!(
                "{} is compiled, so its coverage cannot be seen; give its sources with --project, which builds it \
                 with instrumentation",
                self.module.name
            );
        }
        format!(
            "each function of {} that was tried refuses the input's type, acts outside its process, or runs the same \
             Python code on every input; give ordinary inputs with --seeds, or --project if its work is done in C",
            self.module.name
        )
    }
}
