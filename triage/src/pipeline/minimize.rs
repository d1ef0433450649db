//! The last step for a finding: measures how reliably its input fails, minimizes the input, replays it
//! in fresh processes, and stores the result.

use std::collections::{BTreeMap, HashSet};
use std::sync::Arc;
use std::time::{Duration, Instant};

use cgfuzz_base::error::Result;

use super::Worker;
use super::filing::stage_case;
use super::minimizer::Minimizer;
use crate::analysis::Diagnosis;
use crate::case::Case;
use crate::class::Class;
use crate::experiment::RunOptions;
use crate::store::{MAX_STORED_INPUTS, Record, Replays, Reproducibility, StoredInput};

/// An input that fails this often in a row counts as reliable.
const RELIABILITY_RUNS: u32 = 12;
/// The failure rate of any other input is measured over this many runs.
const RATE_RUNS: u32 = 40;
const MEASURING_TIME: Duration = Duration::from_secs(1);
/// A flaky candidate is run often enough to be seen 99 times in 100, but no more often than this.
const MAX_TRIES: u32 = 30;
/// A candidate that takes this many times as long as the input, and at least this long, is given up.
const SLOWDOWN: u32 = 20;
const MIN_CANDIDATE_TIMEOUT: Duration = Duration::from_millis(250);
/// While a hang is minimized, the time limit is divided by this. The final replays use the whole limit.
const HANG_FRACTION: u32 = 10;
/// Thousands of replays may be asked for, and the results of a batch are all in memory at once.
const REPLAYS_PER_BATCH: usize = 16;

/// The runs after which a bug that shows at `rate` stays unseen less than once in 100 times.
pub(super) fn runs_to_see(rate: f64) -> u32 {
    (0.01_f64.ln() / (1.0 - rate.clamp(0.001, 0.999)).ln()).ceil() as u32
}

/// A finding's case, and what its runs have shown so far.
#[derive(Default)]
struct MeasuredCase {
    case: Case,
    diagnosis: Option<Diagnosis>,
    /// The runs before minimizing, how many of them showed the bug, and how long the last one took.
    runs: u32,
    failed_runs: u32,
    last_run: Duration,
    replays: Replays,
    is_minimized: bool,
    /// The environment variables that the bug needs, if there was a way to tell.
    variables: Option<BTreeMap<String, String>>,
}

impl MeasuredCase {
    fn failure_rate(&self) -> f64 {
        f64::from(self.failed_runs + self.replays.crashes)
            / f64::from((self.runs + self.replays.attempts).max(1))
    }

    fn reproducibility(&self, earlier: Reproducibility) -> Reproducibility {
        match self.failure_rate() {
            // No run failed now, but the input did fail once, when it was filed.
            0.0 if earlier == Reproducibility::Always => Reproducibility::Flaky,
            0.0 => earlier,
            _ if !self.case.history.is_empty() => Reproducibility::Stateful,
            1.0 if earlier != Reproducibility::Flaky => Reproducibility::Always,
            _ => Reproducibility::Flaky,
        }
    }
}

impl Worker {
    pub(super) fn minimize_and_replay(&mut self, id: &str) -> Result<()> {
        let shared = Arc::clone(&self.shared);
        // Each replay restarts the service and so holds up a search. This waits until triage's share
        // of the time covers those restarts.
        if let Some(service) = shared.subject.target.service() {
            let cost = service.restart_time() * shared.settings.attempts;
            shared.queue.may_minimize(cost, Duration::ZERO);
        }
        // The change that queued this task may still be under way, so the store's lock comes first.
        let store_lock = shared.store.begin()?;
        let Ok(Some(record)) = shared.store.load(id) else {
            return Ok(());
        };
        let Some(in_target) = record.targets.get(&shared.subject.name) else {
            return Ok(());
        };
        let stored = &in_target.inputs[0];
        let Ok(mut case) = shared.store.read_case(&record, stored) else {
            return Ok(());
        };
        drop(store_lock);

        let mut measured = self.measure(&record, &case)?;
        // An earlier release kept the history of a crash that only needs a memory setup.
        if let Some(seen) = measured
            .diagnosis
            .as_ref()
            .filter(|_| !case.history.is_empty())
            && let Some((again, lone)) = self.alone_with_memory_setup(seen, &case.input)?
            && again.id == seen.id
        {
            case = lone;
            measured = self.measure(&record, &case)?;
        }
        let is_reliable = measured.failed_runs == measured.runs;
        if shared.settings.minimizes {
            let isolated = match measured.diagnosis.as_ref().filter(|_| is_reliable) {
                Some(diagnosis) => self.isolated_input(&record, diagnosis)?,
                None => None,
            };
            match isolated {
                Some(input) => {
                    measured.case = Case::alone(&input);
                    measured.is_minimized = true;
                }
                None => self.minimize(id, &mut measured)?,
            }
        }
        self.replay(id, &mut measured)?;
        // The minimizer's quick runs share a fork server. If they misled it, the input stays as it was.
        if measured.case != case
            && is_reliable
            && measured.replays.crashes < measured.replays.attempts
        {
            measured.case = case;
            self.replay(id, &mut measured)?;
        }
        if is_reliable && measured.replays.crashes == measured.replays.attempts {
            let options =
                RunOptions::new(self.measuring_timeout(&record)).with_memory(measured.case.memory);
            let variables = self.needed_variables(&record, &measured.case.sequence(), options)?;
            measured.variables = Some(variables);
        }
        self.store_result(id, &stored.input, &measured)?;
        self.examine_again(&record);
        Ok(())
    }

    fn measure(&mut self, record: &Record, case: &Case) -> Result<MeasuredCase> {
        let options = RunOptions {
            checks_leaks: record.class() == Class::MemoryLeak,
            is_quick: self.shared.subject.target.service().is_none(),
            memory: case.memory,
            ..RunOptions::new(self.measuring_timeout(record))
        };
        let started = Instant::now();
        let inputs = case.sequence();
        let mut measured = MeasuredCase {
            case: case.clone(),
            ..MeasuredCase::default()
        };
        loop {
            let result = self.experiment.run_case(&inputs, options)?;
            measured.runs += 1;
            measured.last_run = result.elapsed;
            if let Some(own) = self.diagnosis_of(&record.id, &result) {
                measured.failed_runs += 1;
                measured.diagnosis = Some(own.clone());
            }
            if record.class() == Class::Timeout {
                // The short limit may catch a hang in another function, so a miss is not counted.
                measured.runs = measured.failed_runs;
                return Ok(measured);
            }
            let is_reliable = measured.failed_runs == measured.runs;
            let wanted = if is_reliable {
                RELIABILITY_RUNS
            } else {
                RATE_RUNS
            };
            if measured.runs >= wanted || started.elapsed() >= MEASURING_TIME {
                return Ok(measured);
            }
        }
    }

    fn measuring_timeout(&self, record: &Record) -> Duration {
        match record.class() {
            Class::Timeout => self.short_hang_timeout(),
            _ => self.confirming_options().timeout,
        }
    }

    fn short_hang_timeout(&self) -> Duration {
        let limit = self.shared.subject.limits.timeout;
        (limit / HANG_FRACTION).max(limit.min(MIN_CANDIDATE_TIMEOUT / 2))
    }

    fn minimize(&mut self, id: &str, measured: &mut MeasuredCase) -> Result<()> {
        let Some(class) = measured.diagnosis.as_ref().map(Diagnosis::class) else {
            // An input that does not fail cannot be made smaller, now or in a later run.
            measured.is_minimized = true;
            return Ok(());
        };
        let timeout = match class {
            Class::Timeout => self.short_hang_timeout(),
            _ => (measured.last_run * SLOWDOWN)
                .max(MIN_CANDIDATE_TIMEOUT)
                .min(self.confirming_options().timeout),
        };
        let minimizer = Minimizer {
            options: RunOptions {
                checks_leaks: class == Class::MemoryLeak,
                is_quick: true,
                memory: measured.case.memory,
                ..RunOptions::new(timeout)
            },
            tries: match measured.failure_rate() {
                1.0 => 1,
                rate => runs_to_see(rate).min(MAX_TRIES),
            },
            worker: self,
            id,
            class,
            last_run: measured.last_run,
            time_used: Duration::ZERO,
            other_ids: HashSet::new(),
            error: None,
        };
        (measured.case, measured.is_minimized) = minimizer.minimize(&measured.case)?;
        Ok(())
    }

    fn replay(&mut self, id: &str, measured: &mut MeasuredCase) -> Result<()> {
        let mut options = self.confirming_options().with_memory(measured.case.memory);
        options.is_from_scratch = true;
        if measured.diagnosis.as_ref().map(Diagnosis::class) == Some(Class::Timeout) {
            options.timeout = self.shared.subject.limits.timeout;
        }
        let inputs = measured.case.sequence();
        let cases = vec![inputs.as_slice(); self.shared.settings.attempts as usize];
        let mut replays = Replays::default();
        for batch in cases.chunks(REPLAYS_PER_BATCH) {
            for result in self.experiment.run(batch, options)? {
                replays.attempts += 1;
                if let Some(own) = self.diagnosis_of(id, &result) {
                    replays.crashes += 1;
                    measured.diagnosis = Some(own.clone());
                } else if result.shows(&Class::Timeout) {
                    replays.timeouts += 1;
                } else if result.diagnoses.iter().any(|other| other.fatal) {
                    replays.other += 1;
                } else {
                    replays.normal += 1;
                }
            }
        }
        measured.replays = replays;
        Ok(())
    }

    /// `started_from` names the input that was minimized. If a better one has taken its place since,
    /// nothing is stored.
    fn store_result(&self, id: &str, started_from: &str, measured: &MeasuredCase) -> Result<()> {
        let shared = &self.shared;
        let mut transaction = shared.store.begin()?;
        let Some(mut record) = transaction.load(id)? else {
            return Ok(());
        };
        let in_target = record.targets.get_mut(&shared.subject.name);
        let Some(in_target) = in_target.filter(|own| own.inputs[0].input == started_from) else {
            return Ok(());
        };
        let earlier = in_target.inputs.remove(0);
        let reproducibility = measured.reproducibility(earlier.reproducibility);
        let mut stored = match &measured.diagnosis {
            Some(diagnosis) => {
                stage_case(&mut transaction, diagnosis, &measured.case, reproducibility)
            }
            None => earlier.clone(),
        };
        stored.reproducibility = reproducibility;
        stored.failure_rate = Some(measured.failure_rate()).filter(|&rate| rate < 1.0);
        in_target.is_minimized = measured.is_minimized;
        if let Some(variables) = &measured.variables {
            in_target.variables.clone_from(variables);
        }
        // The unminimized input is kept too, so that a patch which only stops the minimized one is not a fix.
        if earlier.history.is_none()
            && (earlier.input == record.original || earlier.stack != stored.stack)
        {
            let as_found = StoredInput {
                reproducibility,
                failure_rate: stored.failure_rate,
                ..earlier
            };
            in_target.inputs.insert(0, as_found);
        }
        in_target.inputs.retain(|other| other.input != stored.input);
        in_target.inputs.insert(0, stored);
        in_target.inputs.truncate(MAX_STORED_INPUTS);
        if shared.make_main_input(&mut record) {
            record.replays = measured.replays;
            if let Some(diagnosis) = &measured.diagnosis {
                record.describe(diagnosis);
            }
        }
        transaction.commit(&mut record)
    }
}
