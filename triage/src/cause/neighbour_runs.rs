//! Runs an input's neighbours quickly and within a budget, and measures each against the input's path.

use std::collections::HashMap;
use std::time::{Duration, Instant};

use cgfuzz_base::error::Error;

use super::deciding::EDGE;
use super::neighbours::{SCREENING_SHARE, Sighting, Trial};
use crate::analysis::Diagnosis;
use crate::class::Class;
use crate::experiment::{CaseResult, Experiment, RunOptions, Trace};

/// The budget for one finding's neighbours. A passing run costs 1, and a failing one more, for its fork and its
/// report. The time is only a bound for slow targets, so that most results do not depend on the machine.
const MAX_COST: u32 = 5000;
const COST_OF_FAILURE: u32 = 8;
const MAX_TIME: Duration = Duration::from_secs(5);

pub(super) struct NeighbourRuns<'a> {
    experiment: &'a mut dyn Experiment,
    resolve: &'a dyn Fn(&Diagnosis) -> String,
    options: RunOptions,
    /// The bucket of each edge on the path. It is `None` for a target that gives no trace.
    path: Option<HashMap<u32, u8>>,
    cost: u32,
    started: Instant,
    /// The most time that the runs may take.
    pub time: Duration,
    /// What ended the runs, if not the budget.
    pub error: Option<Error>,
}

impl<'a> NeighbourRuns<'a> {
    pub fn new(
        experiment: &'a mut dyn Experiment,
        resolve: &'a dyn Fn(&Diagnosis) -> String,
        mut options: RunOptions,
        path: Option<&Trace>,
    ) -> Self {
        options.is_quick = true;
        // A leak check would blame a neighbour for what an earlier one in its process left.
        options.reuses_process = !options.checks_leaks;
        Self {
            experiment,
            resolve,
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
            time: MAX_TIME,
            error: None,
        }
    }

    /// Whether the time, and not the number of runs, has made the search leave something out.
    pub fn is_short_of_time(&self) -> bool {
        self.started.elapsed().div_duration_f64(self.time) > SCREENING_SHARE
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

impl Trial for NeighbourRuns<'_> {
    fn run(&mut self, input: &[u8]) -> Option<Sighting> {
        if self.spent() >= 1.0 {
            return None;
        }
        let result = self.experiment.run_case(&[input], self.options);
        let result = result.map_err(|error| self.error = Some(error)).ok()?;
        self.cost += result.fate.map_or(1, |_| COST_OF_FAILURE);
        Some(Sighting {
            findings: result.diagnoses.iter().map(self.resolve).collect(),
            distance: self.distance(&result),
        })
    }

    fn spent(&self) -> f64 {
        let of_time = self.started.elapsed().div_duration_f64(self.time);
        of_time.max(f64::from(self.cost) / f64::from(MAX_COST))
    }
}
