//! Runs cases on a target and says what each one showed, in the same way for programs and services.

mod leaks;
mod program;
mod service;

use std::sync::{Arc, Mutex, MutexGuard};
use std::time::Duration;

use cgfuzz_base::error::Result;
use cgfuzz_base::locking::lock;
use cgfuzz_base::secrets;
use cgfuzz_runner::session::ReadLog;
use cgfuzz_runner::{Fate, MemorySetup};

use crate::analysis::{Analyzer, Diagnosis};
use crate::class::Class;
use crate::report::Report;
use crate::subject::{AnyTarget, Subject};

/// A way to run cases. A case is a list of inputs, which run in order in one fresh process.
pub trait Experiment: Send {
    fn run_case(&mut self, inputs: &[&[u8]], options: RunOptions) -> Result<CaseResult>;

    /// One result for each case of the batch, in order.
    fn run(&mut self, batch: &[&[&[u8]]], options: RunOptions) -> Result<Vec<CaseResult>> {
        batch
            .iter()
            .map(|inputs| self.run_case(inputs, options))
            .collect()
    }

    /// False once the leak check has turned out not to work on this machine.
    fn sees_leaks(&self) -> bool {
        true
    }
}

/// The experiment for this kind of target. Nothing is started until the first run.
pub fn open(subject: &Subject<AnyTarget>, analyzer: &SharedAnalyzer) -> Box<dyn Experiment> {
    let limits = subject.limits.clone();
    let analyzer = analyzer.clone();
    match subject.target.clone() {
        AnyTarget::Program(target) => {
            let program = program::ProgramExperiment::new(*target, limits, analyzer);
            Box::new(leaks::WithLeakPlaces::new(program))
        }
        AnyTarget::Service(service) => Box::new(service::ServiceExperiment {
            service,
            cancel: limits.cancel,
            analyzer,
        }),
    }
}

#[derive(Debug, Clone, Copy)]
#[non_exhaustive]
#[expect(clippy::struct_excessive_bools, reason = "independent switches")]
pub struct RunOptions {
    /// The time limit for each input, not for the whole case.
    pub timeout: Duration,
    pub checks_leaks: bool,
    /// Start the program from its file, as a user's own command would, not from the fork server.
    pub is_from_scratch: bool,
    /// Trades exactness for speed. A program's known crash is diagnosed from a cache, so the report's
    /// text may be another input's. A service is not restarted, so it holds what earlier cases left.
    pub is_quick: bool,
    /// Fill in [`CaseResult::trace`].
    pub traces: bool,
    /// With `traces`: end the trace at this report of undefined behaviour, counted from 1.
    pub last_traced_report: Option<u32>,
    /// With `traces`: fill in [`Trace::comparisons`].
    pub logs_comparisons: bool,
    /// With `traces`: fill in [`Trace::reads`]. The run can then fail in ways that a normal one does not.
    pub logs_reads: bool,
    /// Run in the last case's process if that case passed, which saves a fork but keeps its state.
    pub reuses_process: bool,
    /// The case's own setup. A program restarts when it changes.
    pub memory: MemorySetup,
}

impl RunOptions {
    /// An exact run, with the leak check and without a trace.
    pub fn new(timeout: Duration) -> Self {
        Self {
            timeout,
            checks_leaks: true,
            is_from_scratch: false,
            is_quick: false,
            traces: false,
            last_traced_report: None,
            logs_comparisons: false,
            logs_reads: false,
            reuses_process: false,
            memory: MemorySetup::default(),
        }
    }

    #[must_use]
    pub fn with_memory(self, memory: MemorySetup) -> Self {
        Self { memory, ..self }
    }
}

#[derive(Debug, Default)]
#[non_exhaustive]
pub struct CaseResult {
    /// How the process ended at the case's last failure; `None` if nothing failed.
    pub fate: Option<Fate>,
    /// One for each bug that the case showed.
    pub diagnoses: Arc<[Diagnosis]>,
    /// A program's stderr, which may lack its last bytes if nothing failed. For a service, what it
    /// printed during the failing request.
    pub output: String,
    /// `None` if it was not asked for, or could not be taken, as from a process that hung.
    pub trace: Option<Trace>,
    pub elapsed: Duration,
    /// Why a pass does not show that a bug is gone, as when a service refused the credentials.
    pub doubt: Option<String>,
    /// Why the run says nothing about the target at all: it was ended from outside, or its report is lost.
    pub disturbance: Option<String>,
}

impl CaseResult {
    pub(crate) fn shows(&self, class: &Class) -> bool {
        self.diagnoses
            .iter()
            .any(|diagnosis| diagnosis.class() == *class)
    }
}

/// What a program's last input, or all of a service's requests, did up to the end or the crash.
#[derive(Debug)]
pub struct Trace {
    /// The numbers of a program's edges, or of a service's lines.
    pub edges: Vec<u32>,
    /// For each of `edges`, the bucket of its hit count. A higher count has a higher bucket.
    pub buckets: Vec<u8>,
    pub comparisons: Vec<Operands>,
    /// Empty for a target whose reads cannot be logged, such as Python code or a service.
    pub reads: ReadLog,
}

#[derive(Debug)]
pub struct Operands {
    /// Which comparison in the code it was. A service's agent does not say.
    pub site: Option<u32>,
    pub left: Vec<u8>,
    pub right: Vec<u8>,
}

/// Debug information is large, so all the experiments on one target use one analyzer.
#[derive(Clone)]
pub struct SharedAnalyzer(Arc<Mutex<Analyzer>>);

impl SharedAnalyzer {
    pub fn new(subject: &Subject<AnyTarget>) -> Result<Self> {
        let mut analyzer = Analyzer::new(&subject.ignored_frames)?;
        if let AnyTarget::Program(target) = &subject.target {
            analyzer = analyzer.of_running(target);
        }
        Ok(Self(Arc::new(Mutex::new(analyzer))))
    }

    pub(crate) fn lock(&self) -> MutexGuard<'_, Analyzer> {
        lock(&self.0)
    }

    pub(crate) fn diagnose(&self, reports: Vec<Report>) -> Vec<Diagnosis> {
        let mut diagnoses = self.lock().diagnose(reports);
        // The target's output is masked already, but its source may have a secret written in it.
        for diagnosis in &mut diagnoses {
            diagnosis.source = diagnosis.source.as_deref().map(secrets::mask);
        }
        diagnoses
    }
}
