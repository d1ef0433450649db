//! Runs one case in a process of its own, and says which bugs it showed.

use std::collections::HashMap;
use std::sync::{Arc, Mutex, MutexGuard};
use std::time::{Duration, Instant};

use cgfuzz_base::error::{Error, Result};
use cgfuzz_base::locking::lock;
use cgfuzz_http::curl;
use cgfuzz_http::service::{SendOptions, Service};
use cgfuzz_runner::session::{Leaks, Purpose, Request};
use cgfuzz_runner::{Failure, Fate, Session, Target};

use crate::analysis::{Analyzer, Diagnosis};
use crate::class::Class;
use crate::failure::{LOST_REPORT, outside_signal, reports_of};
use crate::report::Report;
use crate::service::{self, shrink};
use crate::subject::{AnyTarget, Subject};

const CACHED_RUNS: usize = 512;

pub type Diagnoses = Arc<[Diagnosis]>;

/// How to run a case.
#[derive(Debug, Clone, Copy)]
#[non_exhaustive]
pub struct Trial {
    pub timeout: Duration,
    pub checks_leaks: bool,
    /// Start the target from its file, as a user's own command would, not from the fork server.
    pub is_from_scratch: bool,
    /// A crash seen before may be answered from memory, so its text may be another input's.
    /// A service is not restarted first, so it holds what earlier cases left.
    pub is_quick: bool,
}

impl Trial {
    pub fn full(timeout: Duration) -> Self {
        Self {
            timeout,
            checks_leaks: true,
            is_from_scratch: false,
            is_quick: false,
        }
    }

    pub fn from_scratch(timeout: Duration) -> Self {
        Self {
            is_from_scratch: true,
            ..Self::full(timeout)
        }
    }
}

pub struct Probe {
    subject: Subject<AnyTarget>,
    analyzer: Arc<Mutex<Analyzer>>,
    session: Option<Session>,
    /// The fatal report behind each key that the target has been told to keep quiet about.
    silenced: HashMap<u32, Report>,
    diagnosed: HashMap<Vec<u64>, Diagnoses>,
    /// How long the last case took.
    pub elapsed: Duration,
    /// Why the last case, if it passed, does not show that a bug is gone.
    pub(crate) doubt: Option<String>,
    /// Why the last case says nothing about the target at all: it was ended from outside, or its report is lost.
    pub(crate) mishap: Option<String>,
}

impl Probe {
    pub fn new(subject: &Subject<impl Clone + Into<AnyTarget>>) -> Result<Self> {
        let subject = subject.to_any();
        Ok(Self::sharing(
            &subject,
            Arc::new(Mutex::new(subject.analyzer()?)),
        ))
    }

    /// Debug information is large, so the probes of one target share an analyzer.
    pub(crate) fn sharing(subject: &Subject<AnyTarget>, analyzer: Arc<Mutex<Analyzer>>) -> Self {
        let (silenced, diagnosed) = (HashMap::new(), HashMap::new());
        Self {
            subject: subject.clone(),
            analyzer,
            session: None,
            silenced,
            diagnosed,
            elapsed: Duration::ZERO,
            doubt: None,
            mishap: None,
        }
    }

    /// A probe of the same program, started in another way.
    pub(crate) fn for_variant(&self, subject: &Subject<AnyTarget>) -> Self {
        Self::sharing(subject, Arc::clone(&self.analyzer))
    }

    pub(crate) fn analyzer(&self) -> MutexGuard<'_, Analyzer> {
        lock(&self.analyzer)
    }

    pub fn take_warnings(&self) -> Vec<String> {
        lock(&self.analyzer).take_warnings()
    }

    pub(crate) fn diagnose(&self, reports: Vec<Report>) -> Vec<Diagnosis> {
        let mut found = lock(&self.analyzer).diagnose(reports);
        // The target's output is masked already, but its source may have a secret written in it.
        for source in found
            .iter_mut()
            .filter_map(|diagnosis| diagnosis.source.as_mut())
        {
            *source = cgfuzz_base::secrets::mask(source);
        }
        found
    }

    /// Whether a leak would be seen.
    pub(crate) fn sees_leaks(&self) -> bool {
        !self
            .session
            .as_ref()
            .is_some_and(Session::leak_check_is_broken)
    }

    /// Runs `inputs` in order in one new process.
    pub fn run(&mut self, inputs: &[&[u8]], trial: Trial) -> Result<Diagnoses> {
        match self.subject.target.clone() {
            AnyTarget::Program(target) => self.run_program(&target, inputs, trial),
            AnyTarget::Service(service) => self.run_service(&service, inputs, trial),
        }
    }

    fn run_service(
        &mut self,
        service: &Service,
        inputs: &[&[u8]],
        trial: Trial,
    ) -> Result<Diagnoses> {
        let sequence = shrink::joined(inputs).map_err(Error::NotASequence)?;
        let mut asked = SendOptions::new(trial.timeout);
        asked.is_fresh = !trial.is_quick;
        let started = Instant::now();
        let run = service.run(&sequence, &asked, &self.subject.limits.cancel)?;
        (self.elapsed, self.doubt) = (started.elapsed(), service::doubt_about(&sequence, &run));
        let mut found = self.diagnose(run.fault.iter().map(service::report_of).collect());
        for diagnosis in &mut found {
            diagnosis.text = curl::append(&diagnosis.text, &sequence, service.spec());
        }
        Ok(found.into())
    }

    fn run_program(
        &mut self,
        target: &Target,
        inputs: &[&[u8]],
        trial: Trial,
    ) -> Result<Diagnoses> {
        let mut session = match self.session.take() {
            Some(session) if !trial.is_from_scratch => session,
            _ => Session::start(target, self.subject.limits.clone(), Purpose::Triage)?,
        };
        if !trial.is_quick && !self.silenced.is_empty() {
            self.silenced.clear();
            session.end_silence();
        }
        let started = Instant::now();
        let failures = run_sequence(&mut session, inputs, trial)?;
        self.elapsed = started.elapsed();
        let mut reports = Vec::new();
        for failure in &failures {
            reports.extend(reports_of(failure, target));
            match (failure.key, reports.last()) {
                (Some(key), _) if failure.is_silenced => {
                    reports.extend(self.silenced.get(&key).cloned())
                }
                (Some(key), Some(fatal))
                    if trial.is_quick && fatal.fatal && self.silenced.len() < CACHED_RUNS =>
                {
                    self.silenced.insert(key, fatal.clone());
                    session.silence(key);
                }
                _ => {}
            }
        }
        self.session = Some(session);
        let is_lost = reports.iter().any(|report| report.message == LOST_REPORT);
        let signal = failures
            .iter()
            .find_map(outside_signal)
            .map(|signal| format!("its run was ended by signal {signal}"));
        self.mishap = signal.or_else(|| is_lost.then(|| LOST_REPORT.to_owned()));
        Ok(if trial.is_quick {
            self.diagnose_quickly(reports)
        } else {
            self.diagnose(reports).into()
        })
    }

    fn diagnose_quickly(&mut self, reports: Vec<Report>) -> Diagnoses {
        // A hang's key is that of its first sample, which says too little.
        if reports
            .iter()
            .any(|report| report.class() == Class::Timeout)
        {
            return self.diagnose(reports).into();
        }
        if self.diagnosed.len() >= CACHED_RUNS {
            self.diagnosed.clear();
        }
        let keys = reports.iter().map(Report::raw_key).collect();
        let analyzer = &self.analyzer;
        self.diagnosed
            .entry(keys)
            .or_insert_with(|| lock(analyzer).diagnose(reports).into())
            .clone()
    }
}

/// Ends at the first failure that the process does not survive.
fn run_sequence(session: &mut Session, inputs: &[&[u8]], trial: Trial) -> Result<Vec<Failure>> {
    let mut failures = Vec::new();
    let mut rest = inputs;
    session.fork_afresh();
    while !rest.is_empty() {
        session.begin_batch();
        rest = &rest[rest.iter().take_while(|input| session.push(input)).count()..];
        let leaks = if trial.checks_leaks && rest.is_empty() {
            Leaks::AfterLastInput
        } else {
            Leaks::Never
        };
        let request = Request {
            ignore_coverage: true,
            timeout: Some(trial.timeout),
            leaks,
            ..Request::default()
        };
        while let Some(stop) = session.run(&request)? {
            failures.extend(stop.failure);
            if failures
                .last()
                .is_some_and(|failure| failure.fate != Fate::Survived)
            {
                return Ok(failures);
            }
        }
    }
    Ok(failures)
}
