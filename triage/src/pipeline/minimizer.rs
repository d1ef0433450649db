//! Makes a case smaller while it shows the same finding, within the time that the queue allows.

use std::collections::HashSet;
use std::time::Duration;

use cgfuzz_base::error::{Error, Result};
use cgfuzz_base::locking::lock;

use super::Worker;
use super::queue::MINIMIZING_LIMIT;
use crate::analysis::Diagnosis;
use crate::case::Case;
use crate::class::Class;
use crate::experiment::{CaseResult, RunOptions};
use crate::minimize::{Verdict, minimize_bytes, minimize_list, minimize_messages};
use crate::service::shrink;
use crate::store::Reproducibility;

pub(super) struct Minimizer<'a> {
    pub worker: &'a mut Worker,
    /// The finding and the class that a candidate must show.
    pub id: &'a str,
    pub class: Class,
    pub options: RunOptions,
    /// How often a candidate runs before it counts as passing.
    pub tries: u32,
    /// How long the latest run took. It is charged to the queue's time budget before the next run starts.
    pub last_run: Duration,
    pub time_used: Duration,
    /// The ids of the other bugs that candidates have shown.
    pub other_ids: HashSet<String>,
    pub error: Option<Error>,
}

impl Minimizer<'_> {
    /// Returns the smaller case, and whether minimizing is finished.
    pub fn minimize(mut self, case: &Case) -> Result<(Case, bool)> {
        let (smaller, is_minimal) = match self.worker.shared.subject.target.service() {
            Some(service) => {
                shrink::minimize(case, service.can_restart(), |candidate, is_fresh| {
                    self.options.is_quick = !is_fresh;
                    self.verdict(&[candidate])
                })
            }
            None => self.minimize_inputs(case),
        };
        // Minimizing also counts as finished at the limit for one finding, since a retry would get no longer.
        let is_finished = is_minimal || self.time_used >= MINIMIZING_LIMIT;
        self.error.map_or(Ok((smaller, is_finished)), Err)
    }

    /// Leaves out earlier inputs first, and then shrinks each of the rest, from the last.
    fn minimize_inputs(&mut self, case: &Case) -> (Case, bool) {
        let mut sequence = case.sequence();
        let mut is_minimal = true;
        if sequence.len() > 1 {
            let shortest = minimize_list(&sequence, |inputs| match inputs {
                [] => Verdict::Passes,
                _ => self.verdict(inputs),
            });
            sequence = shortest.items;
            is_minimal = shortest.is_minimal;
        }
        let mut inputs: Vec<Vec<u8>> = sequence.iter().map(|input| input.to_vec()).collect();
        let has_messages = self.worker.shared.subject.target.is_server();
        for index in (0..inputs.len()).rev() {
            let verdict = |candidate: &[u8]| {
                let mut sequence: Vec<&[u8]> = inputs.iter().map(Vec::as_slice).collect();
                sequence[index] = candidate;
                self.verdict(&sequence)
            };
            let smallest = if has_messages {
                minimize_messages(&inputs[index], verdict)
            } else {
                minimize_bytes(&inputs[index], verdict)
            };
            inputs[index] = smallest.items;
            is_minimal &= smallest.is_minimal;
            if !smallest.is_minimal {
                break;
            }
        }
        let sequence: Vec<&[u8]> = inputs.iter().map(Vec::as_slice).collect();
        let smaller = Case::of_sequence(&sequence).with_memory(case.memory);
        (smaller, is_minimal)
    }

    fn verdict(&mut self, inputs: &[&[u8]]) -> Verdict {
        self.try_verdict(inputs).unwrap_or_else(|error| {
            self.error = Some(error);
            Verdict::Stop
        })
    }

    fn try_verdict(&mut self, inputs: &[&[u8]]) -> Result<Verdict> {
        for _ in 0..self.tries {
            self.time_used += self.last_run;
            let queue = &self.worker.shared.queue;
            if self.error.is_some() || !queue.may_minimize(self.last_run, self.time_used) {
                return Ok(Verdict::Stop);
            }
            let result = self.run(inputs, self.options)?;
            if let ([input], None) = (inputs, &result.disturbance) {
                self.file_other_bugs(&result.diagnoses, input)?;
            }
            let own = self.worker.diagnosis_of(self.id, &result);
            if own.is_some_and(|own| own.class() == self.class) {
                return Ok(Verdict::Fails);
            }
        }
        Ok(Verdict::Passes)
    }

    fn run(&mut self, inputs: &[&[u8]], options: RunOptions) -> Result<CaseResult> {
        let result = self.worker.experiment.run_case(inputs, options)?;
        self.last_run = result.elapsed;
        Ok(result)
    }

    /// A candidate may show a bug that the search has missed. Its timeouts do not count, since
    /// candidates run under a shortened limit.
    fn file_other_bugs(&mut self, diagnoses: &[Diagnosis], input: &[u8]) -> Result<()> {
        for other in diagnoses
            .iter()
            .filter(|other| other.class() != Class::Timeout)
        {
            let has_failed_already = || {
                let state = lock(&self.worker.shared.state);
                state.hits.contains_key(state.index.resolve(other))
            };
            if !self.other_ids.insert(other.id.clone()) || has_failed_already() {
                continue;
            }
            // On a service, earlier candidates may be the cause, which only a restart rules out.
            if self.worker.shared.subject.target.service().is_some() && self.options.is_quick {
                let again = self.run(&[input], self.worker.confirming_options())?;
                if again.diagnoses.iter().all(|again| again.id != other.id) {
                    continue;
                }
            }
            let case = self
                .worker
                .simplest_case(other, input, self.options.memory)?;
            self.worker.file(other, &case, Reproducibility::Always)?;
        }
        Ok(())
    }
}
