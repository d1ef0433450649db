//! Syncs a running search's inputs and findings with a remote, in rounds, on a background thread.
//!
//! Nothing waits for that thread without a deadline, and it holds no lock while it makes a request, so
//! a remote that hangs costs the search nothing.

use std::path::{Path, PathBuf};
use std::sync::mpsc::{self, Receiver, RecvTimeoutError, Sender};
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use cgfuzz_base::error::{Error, Result};
use cgfuzz_base::locking::lock;
use cgfuzz_base::text::plural;
use cgfuzz_base::threads;
use serde::Serialize;

use super::{Arrivals, CommonCorpus, CommonFindings, Machine, Progress, Remote, Traffic, random};
use crate::pipeline::Pipeline;
use crate::store::{Record, Status, Store};
use crate::subject::{AnyTarget, Subject};

const TICK: Duration = Duration::from_millis(10);

/// What syncing with a remote transferred, and what is still unsent.
#[derive(Debug, Clone, Default, Serialize)]
#[non_exhaustive]
pub struct SyncReport {
    pub url: String,
    pub rounds: usize,
    #[serde(flatten)]
    pub traffic: Traffic,
    pub unsent_inputs: usize,
    pub unsent_findings: usize,
    /// Why the last round failed, if it did.
    pub error: Option<String>,
}

impl SyncReport {
    pub fn new(
        remote: &Remote,
        corpus: Option<&mut CommonCorpus>,
        findings: &CommonFindings,
    ) -> Result<Self> {
        Ok(Self {
            url: remote.url().to_owned(),
            rounds: 1,
            traffic: remote.traffic(),
            unsent_inputs: corpus.map_or(Ok(Vec::new()), CommonCorpus::unsent)?.len(),
            unsent_findings: findings.unsent()?.len(),
            error: None,
        })
    }
}

#[derive(Default)]
struct SyncerState {
    machine: Machine,
    /// Records merged from the remote, each with whether it came in the first sync and so predates this run.
    merged: Vec<(Record, bool)>,
    /// The first attempt to receive findings has ended, with or without success.
    has_tried: bool,
    rounds: usize,
    has_ended: bool,
    error: Option<String>,
}

struct SyncLoop {
    remote: Remote,
    corpus: CommonCorpus,
    findings: CommonFindings,
    arrivals: Arrivals,
    max_size: usize,
    /// Whether findings have been received successfully at least once.
    has_received_findings: bool,
    shared: Arc<Mutex<SyncerState>>,
}

impl SyncLoop {
    fn run(mut self, interval: Duration, end: &Receiver<()>) {
        // The pause is random, so that machines which started together do not all write at once.
        let pause = || interval.mul_f64(0.75 + (random() % 1000) as f64 / 2000.0);
        self.round(false);
        self.arrivals.catch_up();
        while end.recv_timeout(pause()) == Err(RecvTimeoutError::Timeout) {
            self.round(false);
        }
        lock(&self.shared).machine.has_finished = true;
        self.round(true);
        lock(&self.shared).has_ended = true;
    }

    fn round(&mut self, is_last: bool) {
        let result = match self.exchange_findings(is_last) {
            failed @ Err(Error::Remote { .. }) => failed,
            other => other.and(self.exchange_inputs(is_last)),
        };
        let machine = lock(&self.shared).machine.clone();
        let error = result
            .and_then(|()| self.remote.describe(&machine))
            .err()
            .map(|error| error.to_string());
        let mut shared = lock(&self.shared);
        if let (Some(error), None) = (&error, &shared.error) {
            self.remote.warn(format!(
                "{error}; what is found is kept here, and sent later"
            ));
        }
        shared.rounds += 1;
        shared.error = error;
    }

    fn exchange_findings(&mut self, is_last: bool) -> Result<()> {
        let predates_run = !self.has_received_findings;
        let received = self
            .findings
            .receive(|record| lock(&self.shared).merged.push((record, predates_run)));
        lock(&self.shared).has_tried = true;
        received?;
        self.has_received_findings = true;
        if is_last {
            self.findings.send()
        } else {
            self.findings.send_unless_crowded()
        }
    }

    fn exchange_inputs(&mut self, is_last: bool) -> Result<()> {
        self.corpus.offer(&self.arrivals, self.max_size)?;
        if is_last || !self.corpus.is_crowded() {
            self.corpus.send()
        } else {
            Ok(())
        }
    }
}

fn wait(patience: Duration, gives_up: &dyn Fn() -> bool, is_done: impl Fn() -> bool) -> bool {
    let started = Instant::now();
    while !is_done() {
        if started.elapsed() >= patience || gives_up() {
            return false;
        }
        std::thread::sleep(TICK);
    }
    true
}

fn too_late(remote: &Remote) -> Error {
    remote.failure("it did not finish within --sync-timeout, or the wait was interrupted")
}

/// Sends the findings that have changed, if any have, and waits for that up to `patience`.
pub fn send_findings_within(
    remote: &Remote,
    store: &Store,
    patience: Duration,
    gives_up: &dyn Fn() -> bool,
) -> Result<()> {
    let mut findings = CommonFindings::new(remote, store);
    if findings.unsent()?.is_empty() {
        return Ok(());
    }
    let thread = threads::spawn(move || findings.receive(drop).and_then(|()| findings.send()))?;
    let result = wait(patience, gives_up, || thread.is_finished()).then(|| thread.join().ok());
    result.flatten().unwrap_or_else(|| Err(too_late(remote)))
}

pub struct SyncerSettings<'a> {
    /// The search's corpus folder.
    pub corpus: &'a Path,
    pub max_size: usize,
    pub machine: String,
    /// The time between exchanges.
    pub interval: Duration,
    /// How long a search waits for more of the common corpus.
    pub patience: Duration,
}

pub struct Syncer {
    remote: Remote,
    store: Store,
    target: String,
    corpus: PathBuf,
    arrivals: Arrivals,
    shared: Arc<Mutex<SyncerState>>,
    end: Sender<()>,
}

impl Syncer {
    pub fn start(
        remote: &Remote,
        store: &Store,
        subject: &Subject<impl Clone + Into<AnyTarget>>,
        settings: SyncerSettings,
    ) -> Result<Self> {
        let sanitizers = subject.target.clone().into().sanitizers();
        let machine = Machine {
            name: settings.machine,
            target: subject.name.clone(),
            sanitizers: sanitizers.names().collect::<Vec<_>>().join(","),
            interval_seconds: settings.interval.as_secs_f64(),
            ..Machine::default()
        };
        let shared = Arc::new(Mutex::new(SyncerState {
            machine,
            ..SyncerState::default()
        }));
        let arrivals = Arrivals::new(settings.patience);
        let rounds = SyncLoop {
            remote: remote.clone(),
            corpus: CommonCorpus::new(remote, &subject.name, settings.corpus)?,
            findings: CommonFindings::new(remote, store),
            arrivals: arrivals.clone(),
            max_size: settings.max_size,
            has_received_findings: false,
            shared: Arc::clone(&shared),
        };
        let (end, orders) = mpsc::channel();
        threads::spawn(move || rounds.run(settings.interval, &orders))?;
        Ok(Self {
            remote: remote.clone(),
            store: store.clone(),
            target: subject.name.clone(),
            corpus: settings.corpus.to_owned(),
            arrivals,
            shared,
            end,
        })
    }

    pub fn arrivals(&self) -> Arrivals {
        self.arrivals.clone()
    }

    pub fn take_warnings(&self) -> Vec<String> {
        self.remote.take_warnings()
    }

    /// Waits for other machines' findings, so that triage gives a bug that they know the same id.
    pub fn wait_for_findings(&self, patience: Duration, gives_up: &dyn Fn() -> bool) {
        wait(patience, gives_up, || lock(&self.shared).has_tried);
        lock(&self.shared).merged.clear(); // a pipeline starts by reading the directory
    }

    /// Hands the search's progress to the sync thread, and the records that it has merged to the pipeline.
    pub fn tend(&self, progress: Progress, pipeline: &Pipeline) {
        let merged = {
            let mut shared = lock(&self.shared);
            shared.machine.progress = progress;
            std::mem::take(&mut shared.merged)
        };
        // A finding that another machine reports during this run is not re-checked, and so cannot be closed.
        merged
            .iter()
            .for_each(|(record, predates_run)| pipeline.learn(record, *predates_run));
    }

    /// Has the sync thread send all that is left in one last round, and waits for it up to `patience`.
    pub fn finish(&self, patience: Duration, gives_up: &dyn Fn() -> bool) -> Result<SyncReport> {
        if let left @ 1.. = self.arrivals.close() {
            let inputs = plural(left, "input");
            self.remote.warn(format!(
                "the search ended with {inputs} of other machines still to run"
            ));
        }
        let has_ended =
            self.end.send(()).is_ok() && wait(patience, gives_up, || lock(&self.shared).has_ended);
        // The thread may be stuck, so what is unsent is read from the disk.
        let mut corpus = CommonCorpus::new(&self.remote, &self.target, &self.corpus)?;
        let findings = CommonFindings::new(&self.remote, &self.store);
        let report = SyncReport::new(&self.remote, Some(&mut corpus), &findings)?;
        let shared = lock(&self.shared);
        let error = if has_ended {
            shared.error.clone()
        } else {
            Some(too_late(&self.remote).to_string())
        };
        Ok(SyncReport {
            rounds: shared.rounds,
            error,
            ..report
        })
    }

    /// Reloads a run's findings after syncing. One that failed here stays open even if others call it fixed.
    pub fn refresh(&self, findings: &mut Vec<Record>) -> Result<()> {
        for finding in findings.iter_mut() {
            let current = self.store.update(&finding.id, |record| {
                let own = record
                    .targets
                    .get_mut(&self.target)
                    .filter(|own| own.command.is_some());
                own.into_iter()
                    .for_each(crate::store::TargetStatus::fail_again);
            })?;
            *finding = current.unwrap_or_else(|| finding.clone());
        }
        findings.retain(|finding| finding.status != Status::Fixed);
        crate::store::sort(findings);
        Ok(())
    }
}
