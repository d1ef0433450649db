//! Triage for one target, on threads of its own, beside a search or after it.
//!
//! ```text
//! recheck   the stored findings against today's build, first, since they anchor their ids
//! identify  a crash: reproduce it, and store it under its signature at once
//! polish    a stored finding: minimize it, and replay it in fresh processes
//! ```
//!
//! Each step leaves the crash directory whole, so whatever is cut off is picked up by a later run.

mod filing;
mod identify;
mod intake;
mod polish;
mod queue;
mod recheck;

use std::collections::{BTreeSet, HashMap, HashSet};
use std::path::PathBuf;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex};
use std::thread::JoinHandle;
use std::time::Duration;

use cgfuzz_runner::session::Cancel;
pub use intake::Intake;
use intake::Sightings;
use queue::{Job, Queue};

use crate::error::{Error, Result};
use crate::locking::lock;
use crate::probe::Probe;
use crate::store::{self, Command, Index, Record, Store};
use crate::subject::{Subject, Tested};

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
}

impl Settings {
    pub fn new(attempts: u32, workers: usize) -> Self {
        Self { attempts, workers, minimizes: true, excluded: HashSet::new() }
    }
}

/// What the user should hear of while triage goes on.
#[derive(Debug)]
#[non_exhaustive]
pub enum Event {
    /// A finding failed for the first time in this run. It is on disk by now.
    Met(Box<Record>),
    Fixed(Box<Record>),
    Warning(String),
}

/// What a pipeline did.
#[derive(Debug, Default)]
#[non_exhaustive]
pub struct Outcome {
    /// The findings that failed in this run or have not been reported yet, most urgent first.
    pub findings: Vec<Record>,
    pub fixed: Vec<String>,
    /// Imported and loose files that did not fail.
    pub passed_files: Vec<PathBuf>,
    /// Crashes that there was no time for. They stay in the inbox.
    pub untriaged: usize,
    /// Stored findings that there was no time to re-check.
    pub unchecked: usize,
    /// Findings that there was no time to minimize to the end, or to replay.
    pub unpolished: usize,
}

#[derive(Default)]
struct State {
    index: Index,
    /// The findings that failed in this run, and the hits to add to each.
    met: HashMap<String, u64>,
    /// Those that this run made, with the one hit that made them.
    created: BTreeSet<String>,
    settled: identify::Settled,
    sightings: Sightings,
    fixed: Vec<String>,
    passed_files: Vec<PathBuf>,
    events: Vec<Event>,
    error: Option<Error>,
}

struct Shared {
    store: Store,
    subject: Subject<Tested>,
    command: Command,
    settings: Settings,
    queue: Queue,
    state: Mutex<State>,
    search_has_found: AtomicBool,
}

impl Shared {
    fn warn(&self, warning: String) {
        lock(&self.state).events.push(Event::Warning(warning));
    }
}

/// One thread's view: the shared state, and a target process of its own.
struct Worker {
    shared: Arc<Shared>,
    probe: Probe,
}

impl Worker {
    fn work(mut self, number: usize) {
        let shared = Arc::clone(&self.shared);
        while let Some(claim) = shared.queue.take(number) {
            let result = match claim.job() {
                Job::Recheck(id) => self.recheck(id),
                Job::Identify(source) => self.identify(source),
                Job::Polish(id) => self.polish(id),
            };
            self.probe.take_warnings().into_iter().for_each(|warning| shared.warn(warning));
            if let Err(error) = result {
                claim.give_back();
                if !error.is_cancelled() {
                    lock(&shared.state).error.get_or_insert(error);
                }
                shared.queue.close();
            }
        }
    }
}

pub struct Pipeline {
    shared: Arc<Shared>,
    threads: Vec<JoinHandle<()>>,
    /// The triage of other builds of the target.
    companions: Vec<Pipeline>,
}

impl Pipeline {
    /// Starts with the target's stored findings and what waits for it in the inbox. Until `finish`
    /// is near, it takes only a small share of a processor for minimizing.
    pub fn start(
        store: &Store,
        subject: &Subject<impl Clone + Into<Tested>>,
        settings: Settings,
    ) -> Result<Self> {
        let mut subject = subject.to_tested();
        subject.limits.cancel = Cancel::default(); // triage outlasts the search
        let analyzer = Arc::new(Mutex::new(subject.analyzer()?));
        let listing = store.list()?;
        let threads = settings.workers.max(2);
        let shared = Arc::new(Shared {
            store: store.clone(),
            command: subject.command(store),
            queue: Queue::new(settings.workers),
            subject,
            settings,
            state: Mutex::default(),
            search_has_found: AtomicBool::new(false),
        });
        for record in &listing.records {
            lock(&shared.state).index.add(record);
            if record.targets.contains_key(&shared.subject.name) {
                shared.queue.push(Job::Recheck(record.id.clone()));
            }
        }
        for (ticket, _) in
            store.waiting().into_iter().filter(|(_, arrival)| arrival.target == shared.subject.name)
        {
            shared.queue.push(Job::Identify(identify::Source::Inbox(ticket)));
        }
        let spawn = |number| {
            let probe = Probe::sharing(&shared.subject, Arc::clone(&analyzer));
            let worker = Worker { shared: Arc::clone(&shared), probe };
            std::thread::spawn(move || worker.work(number))
        };
        Ok(Self { threads: (0..threads).map(spawn).collect(), shared, companions: Vec::new() })
    }

    /// Triages another build of the target too. Events, counts and the outcome then cover both.
    pub fn add_companion(&mut self, build: &Subject) -> Result<()> {
        self.companions.push(Self::start(&self.shared.store, build, self.shared.settings.clone())?);
        Ok(())
    }

    /// Where one search worker hands in the failures of each other build.
    pub fn companion_intakes(&self) -> Vec<Intake> {
        self.companions.iter().map(Self::intake).collect()
    }

    pub(crate) fn store(&self) -> &Store {
        &self.shared.store
    }

    fn builds(&self) -> impl Iterator<Item = &Shared> {
        std::iter::once(self).chain(&self.companions).map(|pipeline| &*pipeline.shared)
    }

    /// Where one search worker hands in its failures.
    pub fn intake(&self) -> Intake {
        Intake::new(Arc::clone(&self.shared))
    }

    /// Triages a file, and leaves it as it is.
    pub fn import(&self, path: PathBuf) {
        self.shared.queue.push(Job::Identify(identify::Source::File(path)));
    }

    /// Tries another target's finding on this one. That can add this target to it, never fix it.
    pub fn try_finding(&self, id: &str) {
        self.shared.queue.push(Job::Recheck(id.to_owned()));
    }

    /// Learns of a record that was merged into the directory after the start.
    pub fn learn(&self, record: &Record, rechecks: bool) {
        lock(&self.shared.state).index.add(record);
        if rechecks && record.targets.contains_key(&self.shared.subject.name) {
            self.shared.queue.push(Job::Recheck(record.id.clone()));
        }
    }

    pub fn take_events(&self) -> Vec<Event> {
        self.builds().flat_map(|build| std::mem::take(&mut lock(&build.state).events)).collect()
    }

    /// How many findings have failed in this run.
    pub fn findings_met(&self) -> usize {
        let mut ids = BTreeSet::new();
        self.builds().for_each(|build| ids.extend(lock(&build.state).met.keys().cloned()));
        ids.len()
    }

    /// Whether a crash of the search has turned out to be a finding that is not suppressed.
    pub fn search_has_found(&self) -> bool {
        self.builds().any(|build| build.search_has_found.load(Ordering::Relaxed))
    }

    /// Whether an error has ended triage; `finish` returns it.
    pub fn has_failed(&self) -> bool {
        self.builds().any(|build| lock(&build.state).error.is_some())
    }

    /// Jobs done, and jobs known of.
    pub fn progress(&self) -> (usize, usize) {
        self.builds()
            .map(|build| build.queue.progress())
            .fold((0, 0), |sum, one| (sum.0 + one.0, sum.1 + one.1))
    }

    /// Gives triage all its workers, and at most `time` more. A later call can only shorten that.
    pub fn wind_down(&self, time: Option<Duration>) {
        self.builds().for_each(|build| build.queue.wind_down(time));
    }

    /// Waits up to `patience` after `wind_down`, and says whether all is done or the time is up.
    pub fn wait(&self, patience: Duration) -> bool {
        self.builds().all(|build| build.queue.wait_until_done(patience))
    }

    /// Ends what is still running, and stores the counts of hits.
    pub fn finish(&mut self) -> Result<Outcome> {
        let others: Vec<_> = self.companions.iter_mut().map(Self::finish).collect();
        let mut outcome = self.finish_own()?;
        for other in others {
            let other = other?;
            let ids: BTreeSet<_> =
                outcome.findings.iter().chain(&other.findings).map(|record| record.id.clone()).collect();
            outcome.findings = self.shared.store.list()?.records;
            outcome.findings.retain(|record| ids.contains(&record.id));
            outcome.fixed.extend(other.fixed);
            outcome.fixed.sort();
            outcome.fixed.dedup();
            outcome.untriaged += other.untriaged;
            outcome.unchecked += other.unchecked;
            outcome.unpolished += other.unpolished;
        }
        Ok(outcome)
    }

    fn finish_own(&mut self) -> Result<Outcome> {
        self.stop();
        let Shared { store, subject, queue, .. } = &*self.shared;
        let mut state = lock(&self.shared.state);
        if let Some(error) = state.error.take() {
            return Err(error);
        }
        let State { sightings, met, created, .. } = &mut *state;
        sightings.credit(met);
        for (id, hits) in met.iter_mut() {
            let more = std::mem::take(hits).saturating_sub(created.remove(id).into());
            let mut transaction = store.begin()?;
            if let Some(mut record) = store.load(id)?.filter(|_| more > 0) {
                record.hits = record.hits.saturating_add(more);
                record.last_seen = store::now();
                transaction.commit(&mut record)?;
            }
        }
        let is_ours = |record: &Record| {
            met.contains_key(&record.id)
                || record.status.is_news()
                    && record.targets.get(&subject.name).is_some_and(|own| own.status.is_news())
        };
        let findings: Vec<_> = store.list()?.records.into_iter().filter(is_ours).collect();
        let is_unpolished =
            |record: &&Record| record.targets.get(&subject.name).is_some_and(|own| !own.is_polished);
        state.passed_files.sort();
        Ok(Outcome {
            unpolished: if self.shared.settings.minimizes {
                findings.iter().filter(is_unpolished).count()
            } else {
                0
            },
            findings,
            fixed: std::mem::take(&mut state.fixed),
            passed_files: std::mem::take(&mut state.passed_files),
            untriaged: queue.unidentified(),
            unchecked: queue.unchecked(),
        })
    }

    fn stop(&mut self) {
        self.shared.queue.close();
        self.shared.subject.limits.cancel.set();
        for thread in self.threads.drain(..) {
            if thread.join().is_err() {
                let error =
                    Error::Usage("triage hit an internal error; the inputs are kept in the inbox".to_owned());
                lock(&self.shared.state).error.get_or_insert(error);
            }
        }
    }
}

impl Drop for Pipeline {
    fn drop(&mut self) {
        self.stop();
    }
}
