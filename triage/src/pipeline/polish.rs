//! Minimizes a finding's input while it stays the same bug, then replays it in fresh processes.

use std::collections::{BTreeMap, HashSet};
use std::time::{Duration, Instant};

use cgfuzz_base::error::{Error, Result};
use cgfuzz_base::locking::lock;
use cgfuzz_http::service::Service;

use super::Worker;
use super::filing::keep;
use crate::analysis::Diagnosis;
use crate::case::Case;
use crate::class::Class;
use crate::minimize::{Verdict, minimize_bytes, minimize_list};
use crate::probe::Trial;
use crate::service::shrink;
use crate::store::{KEPT_INPUTS, Record, Replays, Reproducibility};

/// Runs before minimizing that tell a reliable crash from a flaky one, and runs that measure a flaky one.
const RELIABILITY_RUNS: u32 = 12;
const RATE_RUNS: u32 = 40;
const RELIABILITY_TIME: Duration = Duration::from_secs(1);
/// A flaky candidate is run often enough to be seen 99 times in 100, but no more often than this.
const MOST_TRIES: u32 = 30;
/// A candidate that takes this many times as long as the input, and at least this long, is given up.
const SLOWDOWN: u32 = 20;
const SHORTEST_PATIENCE: Duration = Duration::from_millis(250);
/// Candidates for a hang are judged by a tenth of the limit, and the result by the whole.
const HANG_FRACTION: u32 = 10;

/// The runs after which a bug that shows at `rate` stays unseen less than once in 100 times.
pub(super) fn runs_to_see(rate: f64) -> u32 {
    (0.01_f64.ln() / (1.0 - rate.clamp(0.001, 0.999)).ln()).ceil() as u32
}

/// Decides whether a candidate is still the bug, within the finding's budget.
struct Judge<'a> {
    worker: &'a mut Worker,
    id: &'a str,
    class: Class,
    trial: Trial,
    tries: u32,
    used: Duration,
    others: HashSet<String>,
    error: Option<Error>,
}

impl Judge<'_> {
    fn verdict(&mut self, inputs: &[&[u8]]) -> Verdict {
        self.try_verdict(inputs).unwrap_or_else(|error| {
            self.error = Some(error);
            Verdict::Stop
        })
    }

    fn try_verdict(&mut self, inputs: &[&[u8]]) -> Result<Verdict> {
        for _ in 0..self.tries {
            let cost = self.worker.probe.elapsed;
            self.used += cost;
            if self.error.is_some() || !self.worker.shared.queue.may_minimize(cost, self.used) {
                return Ok(Verdict::Stop);
            }
            let found = self.worker.probe.run(inputs, self.trial)?;
            if let ([input], None) = (inputs, &self.worker.probe.mishap) {
                self.file_others(&found, input)?;
            }
            if self
                .worker
                .own(self.id, &found)
                .is_some_and(|own| own.class() == self.class)
            {
                return Ok(Verdict::Fails);
            }
        }
        Ok(Verdict::Passes)
    }

    /// A candidate that is another bug is a find, not a loss. Its timeouts were only hasty.
    fn file_others(&mut self, found: &[Diagnosis], input: &[u8]) -> Result<()> {
        for other in found.iter().filter(|other| other.class() != Class::Timeout) {
            let is_met = || {
                let state = lock(&self.worker.shared.state);
                state.met.contains_key(state.index.resolve(other))
            };
            if self.others.insert(other.id.clone()) && !is_met() {
                self.file_other(other, input)?;
            }
        }
        Ok(())
    }

    fn file_other(&mut self, other: &Diagnosis, input: &[u8]) -> Result<()> {
        // On a service it may be the doing of earlier candidates, which only a restart shows.
        if self.worker.shared.subject.target.service().is_some() && self.trial.is_quick {
            let again = self.worker.probe.run(&[input], self.worker.confirming())?;
            if again.iter().all(|again| again.id != other.id) {
                return Ok(());
            }
        }
        self.worker
            .shared
            .file(other, &Case::alone(input), Reproducibility::Always)
            .map(drop)
    }

    /// Returns the smaller case, and whether it is as small as it gets.
    fn minimize(&mut self, case: &Case) -> (Case, bool) {
        if let Some(can_restart) = self
            .worker
            .shared
            .subject
            .target
            .service()
            .map(Service::can_restart)
        {
            return shrink::minimize(case, can_restart, |candidate, is_fresh| {
                self.trial.is_quick = !is_fresh;
                self.verdict(&[candidate])
            });
        }
        let mut sequence = case.sequence();
        let mut is_minimal = true;
        if sequence.len() > 1 {
            let shortest = minimize_list(&sequence, |inputs| {
                if inputs.is_empty() {
                    Verdict::Passes
                } else {
                    self.verdict(inputs)
                }
            });
            (sequence, is_minimal) = (shortest.items, shortest.is_minimal);
        }
        let mut inputs: Vec<Vec<u8>> = sequence.iter().map(|input| input.to_vec()).collect();
        for place in (0..inputs.len()).rev() {
            let smallest = minimize_bytes(&inputs[place], |candidate| {
                let mut sequence: Vec<&[u8]> = inputs.iter().map(Vec::as_slice).collect();
                sequence[place] = candidate;
                self.verdict(&sequence)
            });
            inputs[place] = smallest.items;
            is_minimal &= smallest.is_minimal;
            if !smallest.is_minimal {
                break;
            }
        }
        (
            Case::of_sequence(&inputs.iter().map(Vec::as_slice).collect::<Vec<_>>()),
            is_minimal,
        )
    }
}

/// A case, and what its runs showed.
struct Polished {
    case: Case,
    diagnosis: Option<Diagnosis>,
    replays: Replays,
    /// Runs that showed the bug, and all runs, before the replays.
    trials: (u32, u32),
    is_finished: bool,
    /// The environment variables that the bug needs, if there was a way to tell.
    variables: Option<BTreeMap<String, String>>,
}

impl Polished {
    fn rate(&self) -> f64 {
        f64::from(self.trials.0 + self.replays.crashes)
            / f64::from((self.trials.1 + self.replays.attempts).max(1))
    }

    fn reproducibility(&self, earlier: Reproducibility) -> Reproducibility {
        match self.rate() {
            // It did fail once when it was filed.
            0.0 if earlier == Reproducibility::Always => Reproducibility::Flaky,
            0.0 => earlier,
            _ if !self.case.history.is_empty() => Reproducibility::Stateful,
            1.0 if earlier != Reproducibility::Flaky => Reproducibility::Always,
            _ => Reproducibility::Flaky,
        }
    }
}

impl Worker {
    /// The diagnosis among `found` that is the finding `id`.
    pub(super) fn own<'a>(&self, id: &str, found: &'a [Diagnosis]) -> Option<&'a Diagnosis> {
        let state = lock(&self.shared.state);
        found
            .iter()
            .find(|diagnosis| state.index.resolve(diagnosis) == id)
    }

    pub(super) fn polish(&mut self, id: &str) -> Result<()> {
        let shared = std::sync::Arc::clone(&self.shared);
        // The restarts for the replays hold up a search, so they wait for their share of its time.
        if let Some(service) = shared.subject.target.service() {
            shared.queue.may_minimize(
                service.restart_time() * shared.settings.attempts,
                Duration::ZERO,
            );
        }
        // The job is queued by a change that may still be under way, so the lock comes first.
        let reading = shared.store.begin()?;
        let Ok(Some(record)) = shared.store.load(id) else {
            return Ok(());
        };
        let Some(exposure) = record.targets.get(&shared.subject.name) else {
            return Ok(());
        };
        let kept = &exposure.inputs[0];
        let Ok(case) = shared.store.read_case(&record, kept) else {
            return Ok(());
        };

        drop(reading);

        let (trials, diagnosis) = self.measure(&record, &case)?;
        let mut polished = Polished {
            case: case.clone(),
            diagnosis,
            replays: Replays::default(),
            trials,
            is_finished: true,
            variables: None,
        };
        if let Some(diagnosis) = polished
            .diagnosis
            .clone()
            .filter(|_| shared.settings.minimizes)
        {
            let mut judge = self.judge(id, &diagnosis, polished.rate());
            (polished.case, polished.is_finished) = judge.minimize(&case);
            // A finding that has had all the time that one can get would gain nothing from another try.
            polished.is_finished |= judge.used >= super::queue::MINIMIZING_LIMIT;
            judge.error.map_or(Ok(()), Err)?;
        }
        polished.is_finished &= shared.settings.minimizes;
        self.replay(id, &mut polished)?;
        // The minimizer's runs are hasty and share a server. If they misled it, the input stays as it was.
        if polished.case != case
            && trials.0 == trials.1
            && polished.replays.crashes < polished.replays.attempts
        {
            polished.case = case;
            self.replay(id, &mut polished)?;
        }
        if polished.replays.crashes == polished.replays.attempts && trials.0 == trials.1 {
            let limit = if record.class() == Class::Timeout {
                self.hang_limit()
            } else {
                self.confirming().timeout
            };
            polished.variables = Some(self.needed_variables(
                &record,
                &polished.case.sequence(),
                Trial::full(limit),
            )?);
        }
        self.store_polished(id, &kept.input, &polished)
    }

    fn measure(&mut self, record: &Record, case: &Case) -> Result<((u32, u32), Option<Diagnosis>)> {
        let is_quick = self.shared.subject.target.service().is_none();
        let mut trial = Trial {
            checks_leaks: record.class() == Class::MemoryLeak,
            is_quick,
            ..self.confirming()
        };
        if record.class() == Class::Timeout {
            trial.timeout = self.hang_limit();
        }
        let (started, inputs) = (Instant::now(), case.sequence());
        let (mut failed, mut runs, mut diagnosis) = (0, 0, None);
        while runs == 0
            || runs
                < if failed == runs {
                    RELIABILITY_RUNS
                } else {
                    RATE_RUNS
                }
                && started.elapsed() < RELIABILITY_TIME
        {
            let found = self.probe.run(&inputs, trial)?;
            runs += 1;
            if let Some(own) = self.own(&record.id, &found) {
                failed += 1;
                diagnosis = Some(own.clone());
            }
            if record.class() == Class::Timeout {
                // A hasty look may place a hang elsewhere, which says nothing against the hang.
                return Ok(((failed, failed), diagnosis));
            }
        }
        Ok(((failed, runs), diagnosis))
    }

    fn hang_limit(&self) -> Duration {
        let limit = self.shared.subject.limits.timeout;
        (limit / HANG_FRACTION).max(limit.min(SHORTEST_PATIENCE / 2))
    }

    fn judge<'a>(&'a mut self, id: &'a str, diagnosis: &Diagnosis, rate: f64) -> Judge<'a> {
        let patience = (self.probe.elapsed * SLOWDOWN)
            .max(SHORTEST_PATIENCE)
            .min(self.confirming().timeout);
        let timeout = if diagnosis.class() == Class::Timeout {
            self.hang_limit()
        } else {
            patience
        };
        Judge {
            trial: Trial {
                checks_leaks: diagnosis.class() == Class::MemoryLeak,
                is_quick: true,
                ..Trial::full(timeout)
            },
            tries: if rate < 1.0 {
                runs_to_see(rate).min(MOST_TRIES)
            } else {
                1
            },
            worker: self,
            id,
            class: diagnosis.class(),
            used: Duration::ZERO,
            others: HashSet::new(),
            error: None,
        }
    }

    fn replay(&mut self, id: &str, polished: &mut Polished) -> Result<()> {
        let inputs = polished.case.sequence();
        let is_hang = polished
            .diagnosis
            .as_ref()
            .is_some_and(|diagnosis| diagnosis.class() == Class::Timeout);
        let limit = if is_hang {
            self.shared.subject.limits.timeout
        } else {
            self.confirming().timeout
        };
        let mut replays = Replays {
            attempts: self.shared.settings.attempts,
            ..Replays::default()
        };
        for _ in 0..replays.attempts {
            let found = self.probe.run(&inputs, Trial::from_scratch(limit))?;
            let own = self.own(id, &found);
            *match own {
                Some(_) => &mut replays.crashes,
                None if found.iter().any(|other| other.class() == Class::Timeout) => {
                    &mut replays.timeouts
                }
                None if found.iter().any(|other| other.fatal) => &mut replays.other,
                None => &mut replays.normal,
            } += 1;
            polished.diagnosis = own.cloned().or(polished.diagnosis.take());
        }
        polished.replays = replays;
        Ok(())
    }

    /// `started_from` names the input that was polished; a better one may have taken its place since.
    fn store_polished(&self, id: &str, started_from: &str, polished: &Polished) -> Result<()> {
        let shared = &self.shared;
        let mut transaction = shared.store.begin()?;
        let Some(mut record) = transaction.load(id)? else {
            return Ok(());
        };
        let exposure = record.targets.get_mut(&shared.subject.name);
        let Some(exposure) = exposure.filter(|exposure| exposure.inputs[0].input == started_from)
        else {
            return Ok(());
        };
        let earlier = exposure.inputs[0].clone();
        let reproducibility = polished.reproducibility(earlier.reproducibility);
        let mut kept = polished.diagnosis.as_ref().map_or_else(
            || earlier.clone(),
            |diagnosis| keep(&mut transaction, diagnosis, &polished.case, reproducibility),
        );
        kept.reproducibility = reproducibility;
        kept.failure_rate = Some(polished.rate()).filter(|&rate| rate < 1.0);
        exposure.is_polished = polished.is_finished;
        if let Some(variables) = &polished.variables {
            exposure.variables.clone_from(variables);
        }
        // The input as found stays too, since a fix that only stops the minimized one is no fix.
        if earlier.input != kept.input
            && earlier.history.is_none()
            && (earlier.input == record.original || earlier.stack != kept.stack)
        {
            exposure.inputs[0] = crate::store::StoredInput {
                reproducibility,
                failure_rate: kept.failure_rate,
                ..earlier
            };
        } else {
            exposure.inputs.remove(0);
        }
        exposure.inputs.retain(|had| had.input != kept.input);
        exposure.inputs.insert(0, kept);
        exposure.inputs.truncate(KEPT_INPUTS);
        if shared.lead(&mut record) {
            record.replays = polished.replays;
            polished
                .diagnosis
                .iter()
                .for_each(|diagnosis| record.describe(diagnosis));
        }
        transaction.commit(&mut record)
    }
}
