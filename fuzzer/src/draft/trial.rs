//! Runs one draft on a list of inputs, and records what it reaches and how it fails.

use std::collections::{HashMap, HashSet};
use std::path::PathBuf;
use std::sync::Arc;
use std::time::{Duration, Instant};

use cgfuzz_base::error::{Error, Result};
use cgfuzz_base::hashing::hash;
use cgfuzz_runner::session::{Leaks, Purpose, RunRequest, Stop};
use cgfuzz_runner::{Failure, Fate, Limits, Session, Target};
use cgfuzz_triage::analysis::{Analyzer, Diagnosis};
use cgfuzz_triage::report::Frame;
use cgfuzz_triage::subject::{DEFAULT_MEMORY, DEFAULT_TIMEOUT};
use cgfuzz_triage::{Class, outside_signal, reports_of};

use super::drafter::{DRAFT_PREFIX, READER};
use super::edges::EdgeNames;
use super::progress::Progress;
use crate::search::InputOptions;

/// Every draft runs on each seed, so further seeds are left out.
const MAX_SEEDS: usize = 200;
const LARGEST_SEED: usize = 4 << 20;
/// A trial ends after this many crashes, since each costs a process.
const MAX_CRASHES: usize = 24;
/// After this long, a trial leaves out the rest of what fuzzing has found.
const LONGEST_TRIAL: Duration = Duration::from_secs(3);

/// Inputs of several kinds. Most libraries reject most of them, which shows what a rejection looks like.
const JUNK: [&[u8]; 9] = [
    b"",
    b"a",
    b"1",
    b"{\"key\": [true, 1.5, \"text\"]}",
    b"<a href='/'>text</a>",
    b"key = 1\n[section]\n- item: *a*\n",
    b"\x89\xff\x01",
    b"\xff\xfe\x00\x01\x80)]}>\"\\%\x7f\xc3(\x00\x00\xf7\x1b:;,@\x05",
    &[0; 64],
];

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Origin {
    Seed,
    Junk,
    /// Fuzzing has made it.
    Found,
    /// Fuzzing has seen it fail, so a trial must not leave it out.
    Failing,
}

#[derive(Debug, Clone)]
pub struct Input {
    pub bytes: Arc<[u8]>,
    pub origin: Origin,
}

impl Input {
    pub fn new(bytes: &[u8], origin: Origin) -> Self {
        Self {
            bytes: bytes.into(),
            origin,
        }
    }

    /// The seeds and the junk. One piece of junk is as long as a seed, for a draft that passes over short inputs.
    pub fn starting(seeds: &[Self]) -> Vec<Self> {
        let zeros = seeds.first().map(|seed| vec![0; seed.bytes.len()]);
        let junk = JUNK
            .into_iter()
            .chain(zeros.as_deref())
            .map(|bytes| Self::new(bytes, Origin::Junk));
        seeds.iter().cloned().chain(junk).collect()
    }

    /// The smallest come first.
    pub fn read_seeds(paths: &[PathBuf], progress: &Progress) -> anyhow::Result<Vec<Self>> {
        let options = InputOptions {
            seed_paths: paths.to_vec(),
            ..InputOptions::default()
        };
        let mut seeds = options.read()?.seeds;
        let count = seeds.len();
        anyhow::ensure!(
            count > 0 || paths.is_empty(),
            "--seeds names no files; put an ordinary input there, or drop the option"
        );
        seeds.retain(|seed| seed.size <= LARGEST_SEED);
        seeds.sort_by_key(|seed| seed.size);
        seeds.truncate(MAX_SEEDS);
        if seeds.len() < count {
            progress.warn(&format!(
                "drafting uses {} of the {count} seeds: the smallest {MAX_SEEDS} at most, of up to 4 MiB each",
                seeds.len()
            ));
        }
        let contents = crate::corpus::contents(seeds.iter())?.into_iter();
        Ok(contents
            .map(|bytes| Self::new(&bytes, Origin::Seed))
            .collect())
    }
}

/// What one input did.
pub struct Run {
    pub input: Input,
    /// The extra counters that the draft has set, counted from 0. A drafter uses them to see inside its drafts.
    pub marks: Vec<u32>,
    /// How many of the library's edges it took.
    pub edges: usize,
    /// It took an edge that no earlier input of the trial did.
    pub is_novel: bool,
    pub has_failed: bool,
}

/// One way in which a draft has failed.
pub struct Failed {
    pub diagnosis: Diagnosis,
    /// Tells failures apart by the bug, and by the library's function through which the draft came to it.
    pub key: u64,
    /// The indexes in `Trial::runs` of the inputs that fail so. A leak has only the first one.
    pub runs: Vec<usize>,
    pub is_on_seed: bool,
}

impl Failed {
    pub fn class(&self) -> Class {
        Class::of(&self.diagnosis.class)
    }
}

pub fn is_draft_frame(frame: &Frame) -> bool {
    let mut names = frame.file.iter().chain(&frame.function);
    names.any(|name| name.contains(DRAFT_PREFIX))
}

#[derive(Default)]
pub struct Trial {
    /// In the order of the inputs. It has fewer if the trial was cut short.
    pub runs: Vec<Run>,
    pub edges: HashSet<u64>,
    /// The functions that those edges are in.
    pub functions: HashSet<Arc<str>>,
    /// Without those that the caller knew already.
    pub failures: Vec<Failed>,
    /// The edges that some inputs took and others did not.
    pub varying: HashSet<u64>,
}

pub fn limits() -> Limits {
    Limits::new(DEFAULT_TIMEOUT, DEFAULT_MEMORY)
}

/// Runs the trials of one thread. It keeps what it has read of the latest program.
pub struct Tester<'a> {
    is_library: &'a dyn Fn(&str) -> bool,
    progress: &'a Progress,
    names: Option<EdgeNames<'a>>,
    analyzer: Analyzer,
}

impl<'a> Tester<'a> {
    pub fn new(is_library: &'a dyn Fn(&str) -> bool, progress: &'a Progress) -> Result<Self> {
        Ok(Self {
            is_library,
            progress,
            names: None,
            analyzer: Analyzer::new(&[])?,
        })
    }

    /// `None` if the draft fails before its first input. `known` has the keys of failures to leave out.
    pub fn run(
        &mut self,
        target: &Target,
        inputs: &[Input],
        known: &HashSet<u64>,
    ) -> Result<Option<Trial>> {
        let mut session = match Session::start(target, limits(), Purpose::Strict) {
            Err(Error::Startup { .. }) => return Ok(None),
            started => started?,
        };
        if let Some(problem) = session.leak_check_problem() {
            self.progress.warn(&problem);
        }
        let mut trial = Trial::default();
        let mut silenced = HashMap::new();
        let mut hits = HashMap::new();
        let (mut crashes, mut is_given_up) = (0, false);
        let request = RunRequest {
            leaks: Leaks::Never,
            ..RunRequest::traced()
        };
        let started = Instant::now();
        for input in inputs {
            let is_slow = input.origin == Origin::Found && started.elapsed() > LONGEST_TRIAL;
            if is_slow || is_given_up && input.origin != Origin::Failing {
                continue;
            }
            let stop = session.run_one(&input.bytes, &request)?;
            self.note_trace(&session, &stop, input, &mut trial, &mut hits);
            let Some(failure) = stop.failure else {
                continue;
            };
            let diagnoses = match failure.key.filter(|_| failure.is_silenced) {
                Some(key) => silenced.get(&key).cloned().unwrap_or_default(),
                None => self.diagnose(&failure, target),
            };
            if let Some(key) = failure.key {
                session.silence(key);
                silenced.insert(key, diagnoses.clone());
            }
            let index = trial.runs.len() - 1;
            trial.add_failures(index, diagnoses, known);
            crashes += usize::from(failure.fate != Fate::Survived);
            is_given_up |= crashes >= MAX_CRASHES
                || matches!(failure.fate, Fate::TimedOut | Fate::OutOfMemory);
        }
        let traced = trial.runs.iter().filter(|run| run.edges > 0).count();
        hits.retain(|_, count| *count < traced);
        trial.varying = hits.into_keys().collect();
        if !is_given_up || trial.failures.is_empty() {
            self.find_leak(&mut session, &mut trial, known)?;
        }
        Ok(Some(trial))
    }

    /// Adds the input's run to the trial. `hits` counts the inputs that have taken each edge.
    fn note_trace(
        &mut self,
        session: &Session,
        stop: &Stop,
        input: &Input,
        trial: &mut Trial,
        hits: &mut HashMap<u64, usize>,
    ) {
        let target = session.target();
        self.names
            .take_if(|names| names.program != target.artifact.program);
        let names = self
            .names
            .get_or_insert_with(|| EdgeNames::new(target, self.is_library));
        let mut run = Run {
            input: input.clone(),
            marks: Vec::new(),
            edges: 0,
            is_novel: false,
            has_failed: stop.failure.is_some(),
        };
        let marks = session.extra_counters();

        for (number, _) in stop
            .is_traced
            .then(|| session.trace())
            .into_iter()
            .flatten()
        {
            if marks.contains(&number) {
                run.marks.push(number - marks.start);
            } else if let Some(edge) = names.name(number) {
                run.edges += 1;
                let count = hits.entry(edge.id).or_default();
                *count += 1;
                if *count == 1 {
                    trial.edges.insert(edge.id);
                    trial.functions.insert(Arc::clone(&edge.function));
                    run.is_novel = true;
                }
            }
        }
        trial.runs.push(run);
    }

    fn diagnose(&mut self, failure: &Failure, target: &Target) -> Vec<Diagnosis> {
        if outside_signal(failure).is_some() {
            return Vec::new();
        }
        let mut diagnoses = self.analyzer.diagnose(reports_of(failure, target));
        // The reader fills what the library tells it to, so a failure there is judged like one in the library.
        let functions = diagnoses.iter_mut().filter_map(|one| one.function.as_mut());
        for function in
            functions.filter(|name| name.starts_with(DRAFT_PREFIX) && name.contains(READER))
        {
            READER.clone_into(function);
        }
        diagnoses
    }

    /// Looks for the first input that leaks, among those that have passed.
    fn find_leak(
        &mut self,
        session: &mut Session,
        trial: &mut Trial,
        known: &HashSet<u64>,
    ) -> Result<()> {
        let passed: Vec<_> = (0..trial.runs.len())
            .filter(|&index| !trial.runs[index].has_failed)
            .collect();
        let mut leaks_of = |indexes: &[usize]| -> Result<Vec<Diagnosis>> {
            let inputs = indexes.iter().map(|&index| &*trial.runs[index].input.bytes);
            let Some(failure) = check_for_leaks(session, inputs)? else {
                return Ok(Vec::new());
            };
            let mut leaks = self.diagnose(&failure, session.target());
            leaks.retain(|leak| {
                Class::of(&leak.class) == Class::MemoryLeak && !known.contains(&key_of(leak))
            });
            Ok(leaks)
        };
        let mut leaks = leaks_of(&passed)?;
        let mut suspects = &passed[..];
        // A result that is never freed leaks at the first input, so that one is tried by itself.
        let mut middle = 1;
        while !leaks.is_empty() && suspects.len() > 1 {
            let (first, rest) = suspects.split_at(middle);
            let of_first = leaks_of(first)?;
            if of_first.is_empty() {
                suspects = rest;
            } else {
                (suspects, leaks) = (first, of_first);
            }
            middle = suspects.len() / 2;
        }
        if let Some(&index) = suspects.first().filter(|_| !leaks.is_empty()) {
            trial.runs[index].has_failed = true;
            trial.add_failures(index, leaks, known);
        }
        Ok(())
    }
}

/// Runs the inputs in a fresh process, and returns the report of the leak check after them.
fn check_for_leaks<'a>(
    session: &mut Session,
    inputs: impl Iterator<Item = &'a [u8]>,
) -> Result<Option<Failure>> {
    let request = RunRequest {
        ignore_coverage: true,
        leaks: Leaks::AfterLastInput,
        ..RunRequest::default()
    };
    session.use_fresh_process();
    let mut inputs = inputs.peekable();
    while inputs.peek().is_some() {
        session.begin_batch();
        while inputs.next_if(|input| session.push(input)).is_some() {}
        while let Some(stop) = session.run(&request)? {
            let has_leak = |failure: &Failure| failure.output.contains("LeakSanitizer");
            if let Some(failure) = stop.failure.filter(has_leak) {
                return Ok(Some(failure));
            }
        }
    }
    Ok(None)
}

fn key_of(diagnosis: &Diagnosis) -> u64 {
    let inside = diagnosis.stack.iter();
    let entered = inside.take_while(|frame| !is_draft_frame(frame)).last();
    let place = (&diagnosis.class, &diagnosis.function, diagnosis.line);
    hash((place, entered.map(|frame| &frame.function)))
}

impl Trial {
    fn add_failures(&mut self, run: usize, diagnoses: Vec<Diagnosis>, known: &HashSet<u64>) {
        let is_on_seed = self.runs[run].input.origin == Origin::Seed;
        for diagnosis in diagnoses {
            let key = key_of(&diagnosis);
            if let Some(failed) = self.failures.iter_mut().find(|failed| failed.key == key) {
                failed.runs.push(run);
                failed.is_on_seed |= is_on_seed;
            } else if !known.contains(&key) {
                self.failures.push(Failed {
                    diagnosis,
                    key,
                    runs: vec![run],
                    is_on_seed,
                });
            }
        }
    }

    /// Whether its coverage depends on the input.
    pub fn reacts(&self) -> bool {
        !self.varying.is_empty()
    }

    /// How many of its edges are not among these.
    pub fn gain_over(&self, edges: &HashSet<u64>) -> usize {
        self.edges.difference(edges).count()
    }
}
