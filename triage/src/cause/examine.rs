//! Runs the experiments on one finding, and makes its explanation of what they show.

use std::collections::HashMap;
use std::time::{Duration, Instant};

use cgfuzz_base::error::{Error, Result};
use cgfuzz_base::secrets;

use super::deciding::{EDGE, Neighbourhood};
use super::neighbours::{Sighting, Trial, explore};
use super::readers::{self, without_helpers};
use super::suspects::{self, Leads};
use crate::analysis::{CallSite, Diagnosis, OtherStack};
use crate::case::Case;
use crate::class::Class;
use crate::experiment::{CaseResult, Experiment, RunOptions, SharedAnalyzer, Trace};
use crate::report;
use crate::store::{ByteChange, Explanation, FaultPlace, Record};

/// The budget for one finding's neighbours. A passing run costs 1, and a failing one more, for its fork and its
/// report. The time is only a bound for slow targets, so that most results do not depend on the machine.
const MAX_COST: u32 = 6000;
const COST_OF_FAILURE: u32 = 8;
const MAX_TIME: Duration = Duration::from_secs(5);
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
}

impl Examiner<'_> {
    /// `case` must be the record's minimized input. The only error is that the run was cancelled: any other
    /// becomes the explanation's obstacle, since a cause is a view and must not fail a job.
    pub fn examine(&mut self, record: &Record, case: &Case) -> Result<Explanation> {
        let mut explanation = match self.try_to_examine(record, case) {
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

    fn try_to_examine(&mut self, record: &Record, case: &Case) -> Result<Explanation> {
        let input = case.input.as_slice();
        if secrets::known().is_in_input(input) {
            return Ok(with_obstacle(
                "its input holds a secret, so it was not varied",
            ));
        }
        let id = record.first_at_place();
        let mut options = RunOptions::new(self.timeout).with_memory(case.memory);
        options.checks_leaks = record.class() == Class::MemoryLeak;
        options.traces = true;
        let whole = self.experiment.run_case(&[input], options)?;
        let shown: Vec<_> = whole.diagnoses.iter().map(self.resolve).collect();
        let Some(own) = shown
            .iter()
            .position(|one| one == id)
            .map(|place| &whole.diagnoses[place])
        else {
            return Ok(with_obstacle(
                "its input did not fail in the experiments' own run, so they show nothing",
            ));
        };

        let mut up_to_fault = options;
        up_to_fault.last_traced_report = self.report_number(&whole, own);
        let shortened = match up_to_fault.last_traced_report {
            Some(_) => self.experiment.run_case(&[input], up_to_fault)?.trace,
            None => None,
        };
        let path = shortened.as_ref().or(whole.trace.as_ref());
        up_to_fault.logs_reads = true;
        up_to_fault.timeout += TIME_TO_LOG_READS;
        let logged = self.experiment.run_case(&[input], up_to_fault)?.trace;
        let reads = logged.map(|trace| trace.reads).unwrap_or_default();

        let timeout = self.neighbour_timeout(input, id, options, whole.elapsed)?;
        let mut trial = NeighbourRuns::new(self, RunOptions { timeout, ..options }, path);
        let neighbours = explore(
            input,
            id,
            &readers::last_read_times(&reads, input.len()),
            &mut trial,
        );
        trial.error.map_or(Ok(()), Err)?;
        let neighbourhood = Neighbourhood::new(
            input,
            id,
            &neighbours,
            path.map_or(0, |path| path.edges.len()),
        );
        let fields = readers::fields(&reads, &neighbourhood.effects, self.analyzer);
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
            deciding_bytes: neighbourhood.deciding_bytes().collect(),
            nearest_passing: self.confirm_passing(input, &neighbourhood, options)?,
            suspects: suspects::of_finding(&leads),
            fault: fault_place(&leads),
            companions: neighbourhood.companions(&shown),
            turns_into: neighbourhood.turns_into(&shown),
            fields: fields.into_iter().map(|read| read.field).collect(),
            ..Explanation::default()
        };
        explanation.companions.truncate(MAX_IDS_KEPT);
        explanation.turns_into.truncate(MAX_IDS_KEPT);
        Ok(explanation)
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

fn fault_place(leads: &Leads) -> FaultPlace {
    let Some((line, callers)) = without_helpers(leads.fault).split_first() else {
        return FaultPlace::default();
    };
    let allocation = leads
        .other_stacks
        .iter()
        .find(|(event, _)| *event == OtherStack::ALLOCATED);
    let allocation = allocation.and_then(|(_, stack)| without_helpers(stack).first());
    FaultPlace {
        function: Some(line.function.clone()),
        line: Some(line.key()),
        calls: callers
            .iter()
            .take(CALLERS_COMPARED)
            .map(CallSite::key)
            .collect(),
        allocation: allocation.map(CallSite::key),
    }
}

/// Runs neighbours quickly, and measures each against the failing input's path.
struct NeighbourRuns<'a, 'target> {
    examiner: &'a mut Examiner<'target>,
    options: RunOptions,
    /// The bucket of each edge on the path. It is `None` for a target that gives no trace.
    path: Option<HashMap<u32, u8>>,
    cost: u32,
    started: Instant,
    error: Option<Error>,
}

impl<'a, 'target> NeighbourRuns<'a, 'target> {
    fn new(
        examiner: &'a mut Examiner<'target>,
        mut options: RunOptions,
        path: Option<&Trace>,
    ) -> Self {
        options.is_quick = true;
        // A leak check would blame a neighbour for what an earlier one in its process left.
        options.reuses_process = !options.checks_leaks;
        Self {
            examiner,
            options,
            path: path.map(|path| {
                path.edges
                    .iter()
                    .copied()
                    .zip(path.buckets.iter().copied())
                    .collect()
            }),
            cost: 0,
            started: Instant::now(),
            error: None,
        }
    }

    fn distance(&self, result: &CaseResult) -> Option<u32> {
        let Some(path) = &self.path else {
            return (!result.shows(&Class::Timeout)).then_some(0);
        };
        let trace = result.trace.as_ref()?;
        let mut distance = EDGE * path.len() as u32;
        for (edge, bucket) in trace.edges.iter().zip(&trace.buckets) {
            let kept = path
                .get(edge)
                .map_or(0, |failing| EDGE - u32::from(bucket < failing));
            distance = distance.saturating_sub(kept);
        }
        Some(distance)
    }
}

impl Trial for NeighbourRuns<'_, '_> {
    fn run(&mut self, input: &[u8]) -> Option<Sighting> {
        if self.spent() >= 1.0 {
            return None;
        }
        let result = self.examiner.experiment.run_case(&[input], self.options);
        let result = result.map_err(|error| self.error = Some(error)).ok()?;
        self.cost += result.fate.map_or(1, |_| COST_OF_FAILURE);
        Some(Sighting {
            findings: result.diagnoses.iter().map(self.examiner.resolve).collect(),
            distance: self.distance(&result),
        })
    }

    fn spent(&self) -> f64 {
        let of_time = self.started.elapsed().div_duration_f64(MAX_TIME);
        of_time.max(f64::from(self.cost) / f64::from(MAX_COST))
    }
}
