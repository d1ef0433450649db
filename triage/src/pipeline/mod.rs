//! Triage for one target, on threads of its own, beside a search or after it.
//!
//! ```text
//! recheck   the stored findings against today's build, first, so that a new crash of a
//!           known bug gets that finding's id
//! identify  a crash: reproduce it, and store it under its signature at once
//! minimize  a stored finding: minimize its input, and replay it in fresh processes
//! explain   a minimized finding: vary its input, to learn where its cause is
//! ```
//!
//! Each step leaves the crash directory whole, so whatever is cut off is picked up by a later run.

mod candidates;
mod drift;
mod explain;
mod filing;
mod identify;
mod intake;
mod memory;
mod minimize;
mod minimizer;
mod oracles;
pub mod presence;
mod queue;
mod recheck;
#[cfg(test)]
mod tests;
mod variables;

use std::collections::{BTreeMap, BTreeSet, HashMap, HashSet};
use std::path::PathBuf;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex, OnceLock};
use std::thread::JoinHandle;
use std::time::Duration;

use cgfuzz_base::error::{Error, Result};
use cgfuzz_base::locking::lock;
use cgfuzz_base::{Cancel, threads};
pub use intake::Intake;
use intake::RawStacks;
use queue::{Queue, Task};

use crate::analysis::Diagnosis;
use crate::cause;
use crate::class::Severity;
use crate::experiment::{self, CaseResult, Experiment, RunOptions, SharedAnalyzer};
use crate::gate::{BuildEvidence, Doubt, Recheck};
use crate::oracle::{EdgePlaces, Oracle};
use crate::provenance::BuildOrigin;
use crate::store::{self, Command, Index, PassedInputs, Record, Store, StoredInput};
use crate::subject::{AnyTarget, Subject};

#[derive(Debug, Clone)]
#[non_exhaustive]
pub struct Settings {
    /// Replays of each finding.
    pub attempts: u32,
    /// Threads, once no search needs the processors.
    pub workers: usize,
    pub minimizes: bool,
    /// Operations of a service, as `DELETE /notes/{id}`, that no stored finding may send.
    pub excluded: HashSet<String>,
    /// If the target has been run with several commands, the findings and crashes of this one.
    pub scope: Option<Scope>,
    /// A finding below this does not count for `Pipeline::search_has_found`.
    pub min_severity: Severity,
}

#[derive(Debug, Clone, Default)]
pub struct Scope {
    pub findings: BTreeSet<String>,
    /// The inputs of crashes in the inbox, which is the folder where crashes wait for triage.
    pub waiting: BTreeSet<PathBuf>,
}

impl Settings {
    pub fn new(attempts: u32, workers: usize) -> Self {
        Self {
            attempts,
            workers,
            minimizes: true,
            excluded: HashSet::new(),
            scope: None,
            min_severity: Severity::Low,
        }
    }

    /// Whether a search that is to stop at its first finding stops at this one.
    fn is_worth_stopping(&self, record: &crate::store::Record) -> bool {
        record.status != crate::store::Status::Suppressed && record.severity >= self.min_severity
    }
}

/// What the user should hear of while triage goes on.
#[derive(Debug)]
#[non_exhaustive]
pub enum Event {
    /// A finding failed for the first time in this run. It is on disk by now.
    Failed(Box<Record>),
    Fixed(Box<Record>),
    Warning(String),
}

/// What a pipeline did.
#[derive(Debug, Default)]
#[non_exhaustive]
pub struct Outcome {
    /// The findings that failed in this run or have not been reported yet, most urgent first.
    pub findings: Vec<Record>,
    /// For the gate, which alone closes findings. Each build's health is still to be filled in.
    pub builds: Vec<BuildEvidence>,
    /// Imported and loose files that did not fail. A loose file is an input that lies in the crash directory
    /// and belongs to no finding.
    pub passed_files: Vec<PathBuf>,
    /// Why imported and loose files could not be run.
    pub unread_files: Vec<String>,
    /// Findings that there was no time to minimize to the end, or to replay.
    pub unminimized: usize,
    /// Findings for which there was no time to run the experiments on their cause.
    pub unexplained: usize,
}

impl Outcome {
    /// Crashes that there was no time for. They stay in the inbox.
    pub fn untriaged(&self) -> usize {
        self.builds.iter().map(|build| build.untriaged).sum()
    }
}

#[derive(Default)]
struct State {
    index: Index,
    /// By id, the findings that have failed in this run, each with the hits to add to its record.
    hits: HashMap<String, u64>,
    /// The findings that this run created. Their records count the first hit already.
    created: BTreeSet<String>,
    /// Which finding each report from the search turned out to be.
    answers: identify::Answers,
    /// The search's crashes, counted by unsymbolized stack, so that a repeated one needs no triage.
    raw_stacks: RawStacks,
    candidates: candidates::Candidates,
    /// The inputs that have joined the search's corpus.
    corpus: PassedInputs,
    rechecks: BTreeMap<String, Recheck>,
    /// The inputs of each finding that has passed its re-check, as they were then.
    passed_inputs: HashMap<String, Vec<StoredInput>>,
    /// The findings whose stored inputs have not shown the bug in this run.
    not_reproduced: HashSet<String>,
    passed_files: Vec<PathBuf>,
    unread_files: Vec<String>,
    events: Vec<Event>,
    error: Option<Error>,
}

/// Makes an experiment on a target. Tests pass one that runs nothing.
type OpenExperiment =
    dyn Fn(&Subject<AnyTarget>, &SharedAnalyzer) -> Box<dyn Experiment> + Send + Sync;

/// What the threads of one pipeline have in common.
struct PipelineContext {
    store: Store,
    subject: Subject<AnyTarget>,
    command: Command,
    settings: Settings,
    analyzer: SharedAnalyzer,
    open_experiment: Box<OpenExperiment>,
    queue: Queue,
    state: Mutex<State>,
    search_has_found: AtomicBool,
    edge_places: EdgePlaces,
    /// By the id of the first finding at each. An oracle is locked before the store and the state.
    oracles: Mutex<HashMap<String, Arc<Mutex<Oracle>>>>,
    /// A finding at an oracle is known, so the search is to trace its crashes.
    traces_failures: AtomicBool,
    passed_earlier: OnceLock<Arc<PassedInputs>>,
    program_hash: OnceLock<Option<String>>,
    origin: OnceLock<BuildOrigin>,
}

impl PipelineContext {
    fn program_hash(&self) -> Option<&str> {
        self.program_hash
            .get_or_init(|| self.subject.program_hash())
            .as_deref()
    }

    /// Queues a re-check. Its result is "no time" until it has run, so that a re-check which is cut off
    /// cannot mark a finding as fixed.
    fn plan_recheck(&self, id: &str) {
        lock(&self.state)
            .rechecks
            .entry(id.to_owned())
            .or_insert(Recheck::Unknown(Doubt::NoTime));
        self.queue.push(Task::Recheck(id.to_owned()));
    }

    fn warn(&self, warning: String) {
        lock(&self.state).events.push(Event::Warning(warning));
    }
}

/// One triage thread, with an experiment of its own.
struct Worker {
    shared: Arc<PipelineContext>,
    experiment: Box<dyn Experiment>,
}

impl Worker {
    /// The diagnosis in `result` that is at the place of the finding `id`.
    fn diagnosis_of<'a>(&self, id: &str, result: &'a CaseResult) -> Option<&'a Diagnosis> {
        let state = lock(&self.shared.state);
        result
            .diagnoses
            .iter()
            .find(|diagnosis| state.index.resolve(diagnosis) == state.index.first_at_place(id))
    }

    /// The time limit is longer than the search's, so that an input which is only slow is no timeout.
    fn confirming_options(&self) -> RunOptions {
        RunOptions::new(self.shared.subject.limits.timeout.mul_f64(1.5))
    }

    fn work(mut self, number: usize) {
        let shared = Arc::clone(&self.shared);
        while let Some(running) = shared.queue.take(number) {
            let result = match running.task() {
                Task::Recheck(id) => self.recheck(id),
                Task::Identify(source) => self.identify(source),
                Task::Minimize(id) => self.minimize_and_replay(id),
                Task::Explain(id) | Task::ExplainAgain(id) => self.explain(id),
            };
            let warnings = shared.analyzer.lock().take_warnings();
            for warning in warnings {
                shared.warn(warning);
            }
            if let Err(error) = result {
                running.give_back();
                if !matches!(error, Error::Cancelled) {
                    lock(&shared.state).error.get_or_insert(error);
                }
                shared.queue.close();
            }
        }
    }
}

pub struct Pipeline {
    shared: Arc<PipelineContext>,
    threads: Vec<JoinHandle<()>>,
    /// The triage of other builds of the target.
    companions: Vec<Pipeline>,
}

impl Pipeline {
    /// Starts with the target's stored findings and what waits for it in the inbox. Until `finish`
    /// is near, it takes only a small share of a processor for minimizing.
    pub fn start(
        store: &Store,
        subject: &Subject<impl Clone + Into<AnyTarget>>,
        settings: Settings,
    ) -> Result<Self> {
        let subject = subject.to_any();
        Self::start_with(store, subject, settings, Box::new(experiment::open))
    }

    fn start_with(
        store: &Store,
        mut subject: Subject<AnyTarget>,
        settings: Settings,
        open_experiment: Box<OpenExperiment>,
    ) -> Result<Self> {
        // Triage goes on after the search has been cancelled.
        subject.limits.cancel = Cancel::default();
        let analyzer = SharedAnalyzer::new(&subject)?;
        let listing = store.list()?;
        let shared = Arc::new(PipelineContext {
            store: store.clone(),
            command: subject.command(store),
            queue: Queue::new(settings.workers),
            edge_places: EdgePlaces::new(&subject.target, &analyzer),
            oracles: Mutex::default(),
            passed_earlier: OnceLock::new(),
            traces_failures: AtomicBool::new(false),
            analyzer,
            open_experiment,
            subject,
            settings,
            state: Mutex::default(),
            search_has_found: AtomicBool::new(false),
            program_hash: OnceLock::new(),
            origin: OnceLock::new(),
        });
        let name = &shared.subject.name;
        let scope = shared.settings.scope.as_ref();
        for record in &listing.records {
            lock(&shared.state).index.add(record);
            if record.targets.contains_key(name)
                && scope.is_none_or(|scope| scope.findings.contains(&record.id))
            {
                shared.plan_recheck(&record.id);
            }
        }
        for (item, note) in store.waiting() {
            if note.target == *name
                && scope.is_none_or(|scope| scope.waiting.contains(&item.input()))
            {
                shared
                    .queue
                    .push(Task::Identify(identify::CrashSource::Inbox(item)));
            }
        }
        let mut pipeline = Self {
            threads: Vec::new(),
            shared: Arc::clone(&shared),
            companions: Vec::new(),
        };
        // There are at least two threads, since during a search one only minimizes and another does the rest.
        for number in 0..shared.settings.workers.max(2) {
            let worker = Worker {
                shared: Arc::clone(&shared),
                experiment: (shared.open_experiment)(&shared.subject, &shared.analyzer),
            };
            pipeline
                .threads
                .push(threads::spawn(move || worker.work(number))?);
        }
        Ok(pipeline)
    }

    /// Triages another build of the target too. Events, counts and the outcome then cover both.
    pub fn add_companion(&mut self, build: &Subject) -> Result<()> {
        let companion = Self::start(self.store(), build, self.shared.settings.clone())?;
        self.companions.push(companion);
        Ok(())
    }

    /// An intake for each companion build, for one search worker.
    pub fn companion_intakes(&self) -> Vec<Intake> {
        self.companions.iter().map(Self::intake).collect()
    }

    pub(crate) fn store(&self) -> &Store {
        &self.shared.store
    }

    fn builds(&self) -> impl Iterator<Item = &PipelineContext> {
        std::iter::once(self)
            .chain(&self.companions)
            .map(|pipeline| &*pipeline.shared)
    }

    /// Where one search worker hands in its failures.
    pub fn intake(&self) -> Intake {
        Intake::new(Arc::clone(&self.shared))
    }

    /// Triages a file, and leaves it as it is.
    pub fn import(&self, path: PathBuf) {
        self.shared
            .queue
            .push(Task::Identify(identify::CrashSource::File(path)));
    }

    /// Tries another target's finding on this one. That can add this target to it, never fix it.
    pub fn try_finding(&self, id: &str) {
        self.shared.queue.push(Task::Recheck(id.to_owned()));
    }

    /// Learns of a record that was merged into the directory after the start. If `rechecks` is true and this
    /// target has the finding, it is re-checked too.
    pub fn learn(&self, record: &Record, rechecks: bool) {
        lock(&self.shared.state).index.add(record);
        if rechecks && record.targets.contains_key(&self.shared.subject.name) {
            self.shared.plan_recheck(&record.id);
        }
    }

    pub fn take_events(&self) -> Vec<Event> {
        self.builds()
            .flat_map(|build| std::mem::take(&mut lock(&build.state).events))
            .collect()
    }

    /// How many findings have failed in this run.
    pub fn findings_failed(&self) -> usize {
        let mut ids = BTreeSet::new();
        self.builds()
            .for_each(|build| ids.extend(lock(&build.state).hits.keys().cloned()));
        ids.len()
    }

    /// Whether a crash of the search has turned out to be a finding that is neither suppressed nor too mild.
    pub fn search_has_found(&self) -> bool {
        self.builds()
            .any(|build| build.search_has_found.load(Ordering::Relaxed))
    }

    /// Whether an error has ended triage; `finish` returns it.
    pub fn has_failed(&self) -> bool {
        self.builds()
            .any(|build| lock(&build.state).error.is_some())
    }

    /// How many tasks are done, and how many there are so far.
    pub fn progress(&self) -> (usize, usize) {
        self.builds()
            .map(|build| build.queue.progress())
            .fold((0, 0), |sum, one| (sum.0 + one.0, sum.1 + one.1))
    }

    /// Gives triage all its workers, and at most `time` more. A later call can only shorten that.
    pub fn wind_down(&self, time: Option<Duration>) {
        self.builds().for_each(|build| build.queue.wind_down(time));
    }

    /// Waits up to `timeout` after `wind_down`, and says whether all is done or the time is up.
    pub fn wait(&self, timeout: Duration) -> bool {
        self.builds()
            .all(|build| build.queue.wait_until_done(timeout))
    }

    /// Ends what is still running, and stores the counts of hits.
    pub fn finish(&mut self) -> Result<Outcome> {
        let others: Vec<_> = self.companions.iter_mut().map(Self::finish).collect();
        let mut outcome = self.finish_own()?;
        for other in others {
            let other = other?;
            let both = outcome.findings.iter().chain(&other.findings);
            let ids: BTreeSet<_> = both.map(|record| record.id.clone()).collect();
            outcome.findings = self.shared.store.list()?.records;
            outcome.findings.retain(|record| ids.contains(&record.id));
            outcome.builds.extend(other.builds);
            outcome.unminimized += other.unminimized;
            outcome.unexplained += other.unexplained;
        }
        Ok(outcome)
    }

    fn finish_own(&mut self) -> Result<Outcome> {
        self.stop();
        self.shared.warn_of_waiting_candidates();
        self.shared.store_passed_inputs();
        let PipelineContext {
            store,
            subject,
            queue,
            ..
        } = &*self.shared;
        let mut state = lock(&self.shared.state);
        if let Some(error) = state.error.take() {
            return Err(error);
        }
        let State {
            raw_stacks,
            hits,
            created,
            rechecks,
            passed_inputs,
            candidates,
            ..
        } = &mut *state;
        raw_stacks.credit(hits);
        for (id, count) in hits.iter_mut() {
            let more = std::mem::take(count).saturating_sub(created.remove(id).into());
            let mut transaction = store.begin()?;
            if let Some(mut record) = store.load(id)?.filter(|_| more > 0) {
                record.hits = record.hits.saturating_add(more);
                record.last_seen = store::now();
                transaction.commit(&mut record)?;
            }
        }
        let is_ours = |record: &Record| {
            let own = record.targets.get(&subject.name);
            let is_news = record.status.is_news() && own.is_some_and(|own| own.status.is_news());
            is_news || hits.contains_key(&record.id)
        };
        let records = store.list()?.records;
        for record in &records {
            let inputs = record.targets.get(&subject.name).map(|own| &own.inputs);
            if passed_inputs
                .get(&record.id)
                .is_some_and(|passed| Some(passed) != inputs)
            {
                let doubt = Doubt::Inconclusive(
                    "another run has given it a new input meanwhile".to_owned(),
                );
                rechecks.insert(record.id.clone(), Recheck::Unknown(doubt));
            }
        }
        rechecks.extend(hits.keys().map(|id| (id.clone(), Recheck::Fails)));
        let build = BuildEvidence {
            name: subject.name.clone(),
            problem: None,
            on_base: None,
            rechecks: std::mem::take(rechecks),
            // Candidates are repeats of a known crash, and are not in the inbox.
            untriaged: queue
                .unidentified()
                .saturating_sub(candidates.is_scheduled.into()),
        };
        let findings: Vec<_> = records.into_iter().filter(is_ours).collect();
        let is_unminimized = |record: &&Record| {
            record
                .targets
                .get(&subject.name)
                .is_some_and(|own| !own.is_minimized)
        };
        state.passed_files.sort();
        let is_unexplained = |record: &&Record| {
            queue.has_waiting(&Task::Explain(record.id.clone()))
                && record.explanation().is_none()
                && cause::obstacle(record).is_none()
        };
        Ok(Outcome {
            unexplained: findings.iter().filter(is_unexplained).count(),
            unminimized: if self.shared.settings.minimizes {
                findings.iter().filter(is_unminimized).count()
            } else {
                0
            },
            findings,
            builds: vec![build],
            passed_files: std::mem::take(&mut state.passed_files),
            unread_files: std::mem::take(&mut state.unread_files),
        })
    }

    fn stop(&mut self) {
        self.shared.queue.close();
        self.shared.subject.limits.cancel.set();
        for thread in self.threads.drain(..) {
            if thread.join().is_err() {
                let error = Error::Usage(
                    "triage hit an internal error; the inputs are kept in the inbox".to_owned(),
                );
                lock(&self.shared.state).error.get_or_insert(error);
            }
        }
        // This ends the processes of their experiments.
        lock(&self.shared.oracles).clear();
    }
}

impl Drop for Pipeline {
    fn drop(&mut self) {
        self.stop();
    }
}
