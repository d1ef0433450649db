//! Runs a stored finding's inputs on today's build: it is still there, it is back, or it is fixed.

use std::sync::Arc;

use cgfuzz_runner::service::{Request, Sequence};

use super::filing::stack_name;
use super::polish::runs_to_see;
use super::queue::Job;
use super::{Event, Worker};
use crate::analysis::Diagnosis;
use crate::case::Case;
use crate::error::Result;
use crate::locking::lock;
use crate::probe::Trial;
use crate::store::{Kept, Record, Reproducibility, Status};

/// A flaky finding whose rate was never measured is taken to fail this rarely.
const UNKNOWN_RATE: f64 = 0.02;

enum Answer {
    Fails(Box<Diagnosis>),
    Passes,
    /// The input cannot show whether the bug is gone, for this reason.
    Unclear(String),
}

fn clean_runs_needed(kept: &Kept, attempts: u32) -> u32 {
    match (kept.failure_rate, kept.reproducibility) {
        (_, Reproducibility::Never) => attempts,
        // The rate comes from a few dozen runs, so the true one may well be half of it.
        (Some(rate), _) => runs_to_see((rate / 2.0).max(UNKNOWN_RATE)),
        (None, Reproducibility::Flaky) => runs_to_see(UNKNOWN_RATE),
        (None, _) => attempts,
    }
    .max(1)
}

impl Worker {
    pub(super) fn recheck(&mut self, id: &str) -> Result<()> {
        let shared = Arc::clone(&self.shared);
        let Ok(Some(record)) = shared.store.load(id) else { return Ok(()) };
        let own = record.targets.get(&shared.subject.name);
        let Some(exposure) = own.or(record.main_target().map(|(_, exposure)| exposure)) else {
            return Ok(());
        };
        let mut doubt = shared.subject.cannot_clear(exposure, &record.class);
        // Once fixed, one run of each input is enough to watch for its return.
        let attempts = if exposure.status == Status::Fixed { 1 } else { shared.settings.attempts };
        for kept in &exposure.inputs {
            let answer = match shared.store.read_case(&record, kept) {
                Ok(case) => match self.refusal(&case) {
                    Some(reason) => (Answer::Unclear(reason), case),
                    None => (self.ask(&record, &case, clean_runs_needed(kept, attempts))?, case),
                },
                Err(error) => (Answer::Unclear(error.to_string()), Case::default()),
            };
            match answer {
                (Answer::Fails(diagnosis), _) if own.is_some() => return self.reopen(id, kept, &diagnosis),
                (Answer::Fails(diagnosis), case) => {
                    let mut diagnosis = *diagnosis;
                    id.clone_into(&mut diagnosis.id);
                    return shared.file(&diagnosis, &case, kept.reproducibility).map(drop);
                }
                (Answer::Unclear(reason), _) => doubt = doubt.or(Some(reason)),
                (Answer::Passes, _) => {}
            }
        }
        if record.class == "memory-leak" && !self.probe.sees_leaks() {
            doubt = Some("leaks cannot be checked here".to_owned());
        }
        if exposure.status.is_news() && exposure.command.is_none() && exposure.conditions.is_some() {
            doubt = doubt.or(Some("another machine has just found it".to_owned()));
        }
        let never_failed = exposure.inputs.iter().all(|kept| kept.reproducibility == Reproducibility::Never);
        match doubt {
            _ if own.is_none() || exposure.status == Status::Fixed || never_failed => Ok(()),
            Some(reason) => {
                shared.warn(format!("{id} ({}) did not fail, but stays open: {reason}", record.class));
                Ok(())
            }
            None => self.close(id),
        }
    }

    /// Why a case must not be sent to the service, if so.
    fn refusal(&self, case: &Case) -> Option<String> {
        self.shared.subject.target.service()?;
        case.sequence().into_iter().find_map(|input| {
            let Ok(sequence) = Sequence::parse(input) else {
                return Some("its input is not a sequence of requests".to_owned());
            };
            let mut operations = sequence.requests.iter().map(Request::operation);
            let excluded = operations.find(|operation| self.shared.settings.excluded.contains(operation))?;
            Some(format!("it needs {excluded}, which is excluded"))
        })
    }

    fn ask(&mut self, record: &Record, case: &Case, runs: u32) -> Result<Answer> {
        let limit = self.shared.subject.limits.timeout;
        let trial = if record.class == "timeout" { Trial::full(limit) } else { self.confirming() };
        let inputs = case.sequence();
        for _ in 0..runs {
            let found = self.probe.run(&inputs, trial)?;
            let own = self.own(&record.id, &found).or_else(|| self.moved(record, &found));
            if let Some(own) = own {
                return Ok(Answer::Fails(Box::new(own.clone())));
            }
            let kind =
                if case.history.is_empty() { Reproducibility::Always } else { Reproducibility::Stateful };
            for other in found.iter() {
                self.shared.file(other, case, kind)?;
            }
            if let Some(doubt) = self.probe.doubt.take() {
                return Ok(Answer::Unclear(doubt));
            }
            // The input lives on under the other bug, so this one comes back if that only hid it.
            if found.iter().any(|other| other.fatal) {
                break;
            }
        }
        Ok(Answer::Passes)
    }

    /// The same bug under an id that nothing has: its line was edited, or the rules for ids changed.
    fn moved<'a>(&self, record: &Record, found: &'a [Diagnosis]) -> Option<&'a Diagnosis> {
        let state = lock(&self.shared.state);
        found.iter().find(|diagnosis| {
            (diagnosis.family == record.family || diagnosis.class == record.class)
                && diagnosis.function == record.function
                && state.index.find(diagnosis).is_none()
        })
    }

    fn reopen(&self, id: &str, failing: &Kept, diagnosis: &Diagnosis) -> Result<()> {
        let shared = &self.shared;
        let mut transaction = shared.store.begin()?;
        let Some(before) = transaction.load(id)? else { return Ok(()) };
        let mut record = before.clone();
        let Some(exposure) = record.targets.get_mut(&shared.subject.name) else { return Ok(()) };
        exposure.fail_again();
        // Options under which it still fails are fit to show its fix.
        if let Some(command) = &mut exposure.command {
            command.sanitizer_options.clone_from(&shared.command.sanitizer_options);
        }
        if shared.subject.cannot_clear(exposure, &before.class).is_none() || exposure.command.is_none() {
            exposure.command = Some(shared.command.clone());
        }
        if let Some(place) = exposure.inputs.iter().position(|kept| kept.input == failing.input) {
            exposure.inputs[..=place].rotate_right(1);
            let first = &mut exposure.inputs[0];
            first.stack = stack_name(diagnosis);
            exposure.is_polished &= place == 0 && first.reproducibility != Reproducibility::Never;
        }
        if !exposure.is_polished {
            shared.queue.push(Job::Polish(id.to_owned()));
        }
        record.learn_ids(diagnosis);
        if shared.lead(&mut record) {
            record.describe(diagnosis);
        }
        shared.save_met(&mut transaction, &mut record, Some(&before))
    }

    fn close(&self, id: &str) -> Result<()> {
        let shared = &self.shared;
        let mut transaction = shared.store.begin()?;
        let Some(mut record) = transaction.load(id)? else { return Ok(()) };
        // Another finding's input has shown this bug in the meantime.
        if lock(&shared.state).met.contains_key(id) {
            return Ok(());
        }
        record
            .targets
            .entry(shared.subject.name.clone())
            .and_modify(|exposure| exposure.status = Status::Fixed);
        transaction.commit(&mut record)?;
        let mut state = lock(&shared.state);
        state.fixed.push(id.to_owned());
        state.events.push(Event::Fixed(Box::new(record)));
        Ok(())
    }
}
