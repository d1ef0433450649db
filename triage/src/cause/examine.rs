//! Runs the experiments on one finding, and makes its explanation of what they show.

use std::time::Duration;

use cgfuzz_base::error::{Error, Result};
use cgfuzz_base::secrets;
use cgfuzz_runner::session::ReadLog;

use super::deciding::Neighbourhood;
use super::neighbour_runs::NeighbourRuns;
use super::neighbours::{Neighbour, explore};
use super::readers::{self, without_helpers};
use super::suspects::{self, Leads};
use crate::analysis::{CallSite, Diagnosis};
use crate::case::Case;
use crate::class::Class;
use crate::experiment::{CaseResult, Experiment, RunOptions, SharedAnalyzer};
use crate::report;
use crate::store::{ByteChange, Companion, Explanation, FaultPlace, Record};

/// A neighbour that takes this many times as long as the input, and at least this long, is given up.
const SLOWDOWN: u32 = 10;
const MIN_TIMEOUT: Duration = Duration::from_millis(200);
/// Logging reads costs two signals for each.
const TIME_TO_LOG_READS: Duration = Duration::from_secs(3);
const PASSING_CANDIDATES: usize = 3;
/// Recursion makes the depth of a stack chance, so only this many callers are compared.
const CALLERS_COMPARED: usize = 3;
const MAX_IDS_KEPT: usize = 64;

/// Runs the experiments on one target.
pub(crate) struct Examiner<'a> {
    pub experiment: &'a mut dyn Experiment,
    pub analyzer: &'a SharedAnalyzer,
    /// The id of the first finding at a diagnosis's place.
    pub resolve: &'a dyn Fn(&Diagnosis) -> String,
    pub timeout: Duration,
    pub program_hash: Option<&'a str>,
    /// The time for one input's neighbours, if triage has too little left for their full budget.
    pub hurry: Option<Duration>,
}

/// A run of a stored input that showed the finding `id`.
struct FailingRun<'a> {
    id: &'a str,
    input: &'a [u8],
    options: RunOptions,
    result: CaseResult,
    /// The finding of each of the result's diagnoses.
    shown: Vec<String>,
    own: Diagnosis,
}

/// What varying a failing input gave.
struct Variants {
    neighbours: Vec<Neighbour>,
    /// Of the unchanged input, as is the length.
    reads: ReadLog,
    path_length: usize,
    is_hurried: bool,
}

impl FailingRun<'_> {
    fn neighbourhood<'a>(&'a self, variants: &'a Variants) -> Neighbourhood<'a> {
        Neighbourhood::new(
            self.input,
            self.id,
            &variants.neighbours,
            variants.path_length,
        )
    }
}

impl Examiner<'_> {
    /// `cases` are the record's stored ones, with the minimized input first. The only error is that the run was
    /// cancelled: any other becomes the explanation's obstacle, since a cause is a view and must not fail a job.
    pub fn examine(&mut self, record: &Record, cases: &[Case]) -> Result<Explanation> {
        let mut explanation = match self.try_to_examine(record, cases) {
            Err(Error::Cancelled) => return Err(Error::Cancelled),
            Err(error) => with_obstacle(&format!(
                "the experiments on its input could not be run: {error}"
            )),
            Ok(explanation) => explanation,
        };
        explanation.input.clone_from(&record.minimized);
        explanation.program = self.program_hash.map(str::to_owned);
        Ok(explanation)
    }

    fn try_to_examine(&mut self, record: &Record, cases: &[Case]) -> Result<Explanation> {
        let case = &cases[0];
        if secrets::known().is_in_input(&case.input) {
            return Ok(with_obstacle(
                "its input holds a secret, so it was not varied",
            ));
        }
        let Some(run) = self.run_unchanged(record, case)? else {
            return Ok(with_obstacle(
                "its input did not fail in the experiments' own run, so they show nothing",
            ));
        };
        let variants = self.vary(&run)?;
        let neighbourhood = run.neighbourhood(&variants);
        let fields = readers::fields(&variants.reads, &neighbourhood.effects, self.analyzer);
        let own = &run.own;
        let call_sites = |frames: &Vec<_>| self.analyzer.lock().call_sites(frames.clone());
        let fault = call_sites(&own.stack);
        let other_stacks: Vec<_> = own
            .other_stacks
            .iter()
            .map(|stack| (stack.event.as_str(), call_sites(&stack.frames)))
            .collect();
        let leads = Leads {
            fault: &fault,
            fault_macro: self
                .analyzer
                .lock()
                .macro_at(&own.stack)
                .filter(|_| own.class().is_arithmetic()),
            other_stacks: &other_stacks,
            fields: &fields,
            branches: record.branches(),
        };
        let mut explanation = Explanation {
            is_hurried: variants.is_hurried,
            deciding_bytes: neighbourhood.deciding_bytes().collect(),
            nearest_passing: self.confirm_passing(&case.input, &neighbourhood, run.options)?,
            suspects: suspects::of_finding(&leads),
            fault: fault_place(&fault),
            companions: neighbourhood.companions(&run.shown),
            turns_into: neighbourhood.turns_into(&run.shown),
            fields: fields.into_iter().map(|read| read.field).collect(),
            ..Explanation::default()
        };
        explanation
            .companions
            .extend(self.further_companions(record, &cases[1..], &run.shown)?);
        explanation.companions.truncate(MAX_IDS_KEPT);
        explanation.turns_into.truncate(MAX_IDS_KEPT);
        Ok(explanation)
    }

    /// `None` if the case does not show the finding.
    fn run_unchanged<'a>(
        &mut self,
        record: &'a Record,
        case: &'a Case,
    ) -> Result<Option<FailingRun<'a>>> {
        let id = record.first_at_place();
        let mut options = RunOptions::new(self.timeout).with_memory(case.memory);
        options.checks_leaks = record.class() == Class::MemoryLeak;
        options.traces = true;
        let result = self.experiment.run_case(&[&case.input], options)?;
        let shown: Vec<_> = result.diagnoses.iter().map(self.resolve).collect();
        let own = shown
            .iter()
            .position(|one| one == id)
            .map(|place| result.diagnoses[place].clone());
        Ok(own.map(|own| FailingRun {
            id,
            input: &case.input,
            options,
            result,
            shown,
            own,
        }))
    }

    fn vary(&mut self, run: &FailingRun) -> Result<Variants> {
        let FailingRun {
            id, input, options, ..
        } = *run;
        let mut up_to_fault = options;
        up_to_fault.last_traced_report = self.report_number(&run.result, &run.own);
        let shortened = match up_to_fault.last_traced_report {
            Some(_) => self.experiment.run_case(&[input], up_to_fault)?.trace,
            None => None,
        };
        let path = shortened.as_ref().or(run.result.trace.as_ref());
        up_to_fault.logs_reads = true;
        up_to_fault.timeout += TIME_TO_LOG_READS;
        let logged = self.experiment.run_case(&[input], up_to_fault)?.trace;
        let reads = logged.map(|trace| trace.reads).unwrap_or_default();

        let timeout = self.neighbour_timeout(input, id, options, run.result.elapsed)?;
        let mut trial = NeighbourRuns::new(
            self.experiment,
            self.resolve,
            RunOptions { timeout, ..options },
            path,
        );
        trial.time = self.hurry.unwrap_or(trial.time).min(trial.time);
        let neighbours = explore(
            input,
            id,
            &readers::last_read_times(&reads, input.len()),
            &mut trial,
        );
        let is_hurried = self.hurry == Some(trial.time) && trial.is_short_of_time();
        trial.error.map_or(Ok(()), Err)?;
        Ok(Variants {
            is_hurried,
            neighbours,
            reads,
            path_length: path.map_or(0, |path| path.edges.len()),
        })
    }

    /// Minimizing drops whatever else an input shows. So the first of the other stored inputs that has a further
    /// failure in the same function is varied too. Failures elsewhere are too often other bugs to be worth that.
    fn further_companions(
        &mut self,
        record: &Record,
        cases: &[Case],
        known: &[String],
    ) -> Result<Vec<Companion>> {
        for case in cases.iter().filter(|case| case.history.is_empty()) {
            let Some(run) = self.run_unchanged(record, case)? else {
                continue;
            };
            let mut failures = run.shown.iter().zip(run.result.diagnoses.iter());
            if failures.any(|(id, other)| !known.contains(id) && other.function == run.own.function)
            {
                let mut companions = run.neighbourhood(&self.vary(&run)?).companions(&run.shown);
                companions.retain(|companion| !known.contains(&companion.finding));
                // The minimized input fails without them, so this finding does not follow from any.
                companions
                    .iter_mut()
                    .for_each(|companion| companion.is_earlier = false);
                return Ok(companions);
            }
        }
        Ok(Vec::new())
    }

    /// Which of the run's reports of undefined behaviour is the finding's, counted from 1. The program ran on
    /// after it, and what it did then has no bearing on the finding.
    fn report_number(&self, result: &CaseResult, own: &Diagnosis) -> Option<u32> {
        let survived = report::parse(&result.output)
            .into_iter()
            .filter(|report| !report.fatal);
        let mut diagnoses = survived.flat_map(|report| self.analyzer.diagnose(vec![report]));
        let place = diagnoses.position(|one| one.id == own.id || one.leads_to(own))?;
        Some(place as u32 + 1)
    }

    /// A program may run on for long after the undefined behaviour that is the finding. Its neighbours need not.
    fn neighbour_timeout(
        &mut self,
        input: &[u8],
        id: &str,
        options: RunOptions,
        usual: Duration,
    ) -> Result<Duration> {
        if usual * SLOWDOWN > MIN_TIMEOUT {
            let hurried = RunOptions {
                timeout: MIN_TIMEOUT / SLOWDOWN,
                ..options
            };
            let result = self.experiment.run_case(&[input], hurried)?;
            if result.diagnoses.iter().all(|one| (self.resolve)(one) != id) {
                return Ok((usual * SLOWDOWN).min(options.timeout));
            }
        }
        Ok(MIN_TIMEOUT.min(options.timeout))
    }

    /// The neighbours shared processes, so the one that is shown to the user must pass in a fresh one too.
    fn confirm_passing(
        &mut self,
        input: &[u8],
        neighbourhood: &Neighbourhood,
        options: RunOptions,
    ) -> Result<Option<ByteChange>> {
        for neighbour in neighbourhood.passing().into_iter().take(PASSING_CANDIDATES) {
            let result = self
                .experiment
                .run_case(&[&neighbour.change.apply(input)], options)?;
            if result.fate.is_none() {
                return Ok(Some(neighbour.change.clone()));
            }
        }
        Ok(None)
    }
}

fn with_obstacle(sentence: &str) -> Explanation {
    Explanation {
        obstacle: Some(sentence.to_owned()),
        ..Explanation::default()
    }
}

fn fault_place(fault: &[CallSite]) -> FaultPlace {
    let Some((line, callers)) = without_helpers(fault).split_first() else {
        return FaultPlace::default();
    };
    FaultPlace {
        function: Some(line.function.clone()),
        line: Some(line.key()),
        calls: callers
            .iter()
            .take(CALLERS_COMPARED)
            .map(CallSite::key)
            .collect(),
    }
}
