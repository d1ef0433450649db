//! Runs a case on a program, in a process of its own.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Instant;

use cgfuzz_base::error::Result;
use cgfuzz_runner::session::{Comparison, Leaks, Purpose, RunRequest};
use cgfuzz_runner::target::Server;
use cgfuzz_runner::{Failure, Fate, Limits, Session, Target};

use super::{CaseResult, Experiment, Operands, RunOptions, SharedAnalyzer, Trace};
use crate::analysis::Diagnosis;
use crate::class::Class;
use crate::failure::{LOST_REPORT, outside_signal, printed_by_program, reports_of};
use crate::report::Report;

const MAX_CACHED_CRASHES: usize = 512;

pub(super) struct ProgramExperiment {
    target: Target,
    limits: Limits,
    analyzer: SharedAnalyzer,
    session: Option<(Session, Purpose)>,
    unwinds_fully: bool,
    /// Whether the last case left its process alive and without a report.
    is_process_reusable: bool,
    /// Whether the target is a cargo-fuzz harness. It is found out at the first failure.
    makes_values: Option<bool>,
    /// The input whose value was last asked for, with the answer. A finding's input is run many times.
    last_value: Option<(Vec<u8>, Option<String>)>,
    /// Quick runs tell the target not to print a known crash again. This keeps its report, by `Failure::key`.
    silenced: HashMap<u32, Report>,
    /// Caches the diagnoses of quick runs, by `Report::raw_key` (a hash of a report before symbolizing).
    diagnosed: HashMap<Vec<u64>, Arc<[Diagnosis]>>,
}

impl Experiment for ProgramExperiment {
    fn run_case(&mut self, inputs: &[&[u8]], options: RunOptions) -> Result<CaseResult> {
        // A session for triage runs Python without instrumentation, which leaves nothing to trace.
        let is_traced_python = options.traces && self.target.plan.server == Server::Python;
        let purpose = if is_traced_python {
            Purpose::Strict
        } else {
            Purpose::Triage
        };
        let mut session = match self.session.take() {
            Some((session, started_for)) if started_for == purpose && !options.is_from_scratch => {
                session
            }
            _ => self.start(purpose)?,
        };
        session.set_memory_setup(options.memory);
        if !options.is_quick && !self.silenced.is_empty() {
            self.silenced.clear();
            session.end_silence();
        }
        if !(options.reuses_process && self.is_process_reusable) {
            session.use_fresh_process();
        }
        let started = Instant::now();
        let mut result = CaseResult::default();
        let failures = run_inputs(&mut session, inputs, options, &mut result)?;
        result.elapsed = started.elapsed();
        self.is_process_reusable = failures.is_empty() && !options.logs_reads;
        let reports = self.reports(&failures, &mut session, options.is_quick);
        self.session = Some((session, purpose));
        let is_lost = reports.iter().any(|report| report.message == LOST_REPORT);
        result.disturbance = match failures.iter().find_map(outside_signal) {
            Some(signal) => Some(format!("its run was ended by signal {signal}")),
            None => is_lost.then(|| LOST_REPORT.to_owned()),
        };
        result.fate = failures.last().map(|failure| failure.fate);
        result.diagnoses = self.diagnose(reports, options.is_quick);
        if let Some(diagnoses) = Arc::get_mut(&mut result.diagnoses) {
            // Only diagnoses that are not shared with the cache belong to this very run.
            let input = inputs
                .last()
                .filter(|_| !options.is_quick && !diagnoses.is_empty());
            let value = input.and_then(|input| self.value_of(input));
            for diagnosis in diagnoses {
                diagnosis.input_value.clone_from(&value);
                diagnosis.output = printed_by_program(&failures);
            }
        }
        Ok(result)
    }

    fn sees_leaks(&self) -> bool {
        self.session
            .as_ref()
            .is_none_or(|(session, _)| !session.leak_check_is_broken())
    }
}

impl ProgramExperiment {
    pub fn new(target: Target, limits: Limits, analyzer: SharedAnalyzer) -> Self {
        Self {
            target,
            limits,
            analyzer,
            session: None,
            unwinds_fully: false,
            is_process_reusable: false,
            makes_values: None,
            last_value: None,
            silenced: HashMap::new(),
            diagnosed: HashMap::new(),
        }
    }

    /// The same experiment, with allocations' stacks that go on through code without frame pointers.
    pub fn with_full_unwinding(&self) -> Self {
        Self {
            unwinds_fully: true,
            ..Self::new(
                self.target.clone(),
                self.limits.clone(),
                self.analyzer.clone(),
            )
        }
    }

    fn start(&self, purpose: Purpose) -> Result<Session> {
        let mut session = Session::start(&self.target, self.limits.clone(), purpose)?;
        if self.unwinds_fully {
            session.unwind_allocations_fully();
        }
        Ok(session)
    }

    fn value_of(&mut self, input: &[u8]) -> Option<String> {
        if !*self
            .makes_values
            .get_or_insert_with(|| self.target.makes_values())
        {
            return None;
        }
        self.last_value.take_if(|(last, _)| last != input);
        let ask = || (input.to_vec(), self.target.value_of(input, &self.limits));
        self.last_value.get_or_insert_with(ask).1.clone()
    }

    /// The reports of the failures, with the remembered one for a crash that was not printed.
    fn reports(
        &mut self,
        failures: &[Failure],
        session: &mut Session,
        is_quick: bool,
    ) -> Vec<Report> {
        let mut reports = Vec::new();
        for failure in failures {
            reports.extend(reports_of(failure, &self.target));
            let Some(key) = failure.key else { continue };
            if failure.is_silenced {
                reports.extend(self.silenced.get(&key).cloned());
            } else if let Some(fatal) = reports.last().filter(|last| last.fatal)
                && is_quick
                && self.silenced.len() < MAX_CACHED_CRASHES
            {
                self.silenced.insert(key, fatal.clone());
                session.silence(key);
            }
        }
        reports
    }

    fn diagnose(&mut self, reports: Vec<Report>, is_quick: bool) -> Arc<[Diagnosis]> {
        // Different hangs can have one raw key, so a hang is never answered from the cache.
        if !is_quick
            || reports
                .iter()
                .any(|report| report.class() == Class::Timeout)
        {
            return self.analyzer.diagnose(reports).into();
        }
        if self.diagnosed.len() >= MAX_CACHED_CRASHES {
            self.diagnosed.clear();
        }
        let keys = reports.iter().map(Report::raw_key).collect();
        let cached = self.diagnosed.entry(keys);
        cached
            .or_insert_with(|| self.analyzer.diagnose(reports).into())
            .clone()
    }
}

/// Runs the inputs in order until the process dies. Fills in the output and the trace of `result`.
fn run_inputs(
    session: &mut Session,
    inputs: &[&[u8]],
    options: RunOptions,
    result: &mut CaseResult,
) -> Result<Vec<Failure>> {
    let mut failures = Vec::new();

    let mut rest = inputs;
    while !rest.is_empty() {
        session.begin_batch();
        // Only the last input is traced, so it gets a request of its own.
        let held_back = usize::from(options.traces && rest.len() > 1);
        let offered = rest[..rest.len() - held_back].iter();
        rest = &rest[offered.take_while(|input| session.push(input)).count()..];
        let traces = options.traces && rest.is_empty();
        let checks_leaks = options.checks_leaks && rest.is_empty();
        let request = RunRequest {
            ignore_coverage: true,
            timeout: Some(options.timeout),
            leaks: if checks_leaks {
                Leaks::AfterLastInput
            } else {
                Leaks::Never
            },
            ends_loop: rest.is_empty(),
            stop_each: traces,
            trace_failures: traces,
            last_traced_report: options.last_traced_report,
            log_comparisons: traces && (options.logs_comparisons || options.logs_reads),
            keeps_transcript: !options.is_quick,
            log_reads: traces && options.logs_reads,
            ..RunRequest::default()
        };
        while let Some(stop) = session.run(&request)? {
            result.trace = (traces && stop.is_traced).then(|| trace_of(session, options));
            let Some(failure) = stop.failure else {
                result.output += &session.output();
                continue;
            };
            result.output += &failure.output;
            let has_died = failure.fate != Fate::Survived;
            failures.push(failure);
            if has_died {
                return Ok(failures);
            }
        }
    }
    Ok(failures)
}

fn trace_of(session: &mut Session, options: RunOptions) -> Trace {
    let operands = |comparison: &Comparison| Operands {
        site: Some(comparison.site),
        left: comparison.left.bytes().to_vec(),
        right: comparison.right.bytes().to_vec(),
    };
    let (edges, buckets) = session.trace().unzip();
    let comparisons = options.logs_comparisons.then(|| session.comparisons());
    Trace {
        edges,
        buckets,
        comparisons: comparisons.iter().flatten().map(operands).collect(),
        reads: session.take_reads(),
    }
}
