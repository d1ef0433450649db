//! Finds out which bugs a crash is: alone if it can, else by trying again, else with its history.

use std::collections::{HashMap, HashSet};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::{Duration, Instant};

use cgfuzz_base::error::{Error, Result};
use cgfuzz_base::files;
use cgfuzz_base::locking::lock;
use cgfuzz_http::request::Sequence;
use cgfuzz_runner::{Failure, Sanitizer};

use super::Worker;
use crate::analysis::Diagnosis;
use crate::case::{Case, History};
use crate::class::Class;
use crate::failure::outside_signal;
use crate::probe::{Diagnoses, Trial};

use crate::store::{KEPT_INPUTS, Reproducibility, Status, Ticket};

/// A crash that fails one run in three is missed once in 3,000 times.
const FLAKY_TRIES: usize = 20;
const FLAKY_TIME: Duration = Duration::from_secs(3);
/// A history of this many bytes may be only the end of a longer one, and twice as much can still be stored.
const CUT_HISTORY: std::ops::Range<usize> = 20 << 20..110 << 20;

#[derive(Debug, Clone, PartialEq, Eq)]
pub(super) enum Source {
    /// From this run's search. `silenced` is the raw key of a fatal report that was not printed.
    Search {
        ticket: Ticket,
        silenced: Option<u64>,
        /// Another run may take the ticket from the inbox, and the crash is still this run's too.
        copy: Arc<(Failure, Case)>,
    },
    /// Left by an earlier run.
    Inbox(Ticket),
    File(PathBuf),
}

/// What the search's reports have turned out to be: for the id of such a report, the finding and
/// the stacks tried. A report of the search is less exact than one of triage, so the ids can differ.
pub(super) type Settled = HashMap<String, (String, HashSet<u64>)>;

/// Memory errors can stand in for each other, and for whatever follows from the garbage they read:
/// where a wild access lands depends on what the process did before.
fn is_memory_error(diagnosis: &Diagnosis) -> bool {
    diagnosis.fatal
        && (diagnosis.sanitizer() == Some(Sanitizer::Address) || diagnosis.class() == Class::Segv)
}

fn explanation<'a>(seen: &Diagnosis, replayed: &'a [Diagnosis]) -> Option<&'a Diagnosis> {
    let tests: [&dyn Fn(&Diagnosis) -> bool; 4] = [
        &|again| again.id == seen.id,
        &|again| again.line.is_some() && (&again.file, again.line) == (&seen.file, seen.line),
        &|again| {
            again.class().is_over_limit() && seen.class().is_over_limit()
                || seen.class() == Class::Unknown && again.fatal
        },
        &|again| is_memory_error(again) && seen.class() != Class::MemoryLeak,
    ];
    tests
        .iter()
        .find_map(|test| replayed.iter().find(|again| test(again)))
}

impl Worker {
    pub(super) fn identify(&mut self, source: &Source) -> Result<()> {
        let (ticket, silenced, copy) = match source {
            Source::File(path) => return self.identify_file(path),
            Source::Inbox(ticket) => (ticket, None, None),
            Source::Search {
                ticket,
                silenced,
                copy,
            } => (ticket, *silenced, Some(&**copy)),
        };
        let stored = match ticket.read() {
            Some((arrival, case)) => Some((arrival.failure, case.revealed()?)),
            None => None,
        };
        if let Some((failure, case)) = stored.as_ref().or(copy) {
            let ids = self.identify_crash(failure, case, silenced)?;
            let counts = |id: &String| {
                self.shared
                    .store
                    .load(id)
                    .is_ok_and(|found| found.is_some_and(|r| r.status != Status::Suppressed))
            };
            if matches!(source, Source::Search { .. })
                && !self.shared.search_has_found.load(Ordering::Relaxed)
            {
                self.shared
                    .search_has_found
                    .fetch_or(ids.iter().any(counts), Ordering::Relaxed);
            }
        }
        ticket.close();
        Ok(())
    }

    /// A timeout counts only if it also passes a longer limit, away from the search's load.
    pub(super) fn confirming(&self) -> Trial {
        Trial::full(self.shared.subject.limits.timeout.mul_f64(1.5))
    }

    /// A run that was ended from outside, or whose report was lost, is the machine's doing unless it
    /// happens again.
    fn run_twice_if_in_doubt(&mut self, inputs: &[&[u8]], trial: Trial) -> Result<Diagnoses> {
        let found = self.probe.run(inputs, trial)?;
        if self.probe.mishap.is_some() {
            self.probe.run(inputs, trial)
        } else {
            Ok(found)
        }
    }

    fn identify_file(&mut self, path: &Path) -> Result<()> {
        let input = match files::read_input(path) {
            Ok(input) => input,
            Err(error) => {
                lock(&self.shared.state)
                    .unread_files
                    .push(error.to_string());
                return Ok(());
            }
        };
        if let (Some(_), Err(problem)) = (
            self.shared.subject.target.service(),
            Sequence::parse(&input),
        ) {
            self.shared.warn(format!(
                "{} is not a sequence of requests: {problem}",
                path.display()
            ));
            return Ok(());
        }
        let case = Case::alone(&input);
        let mut found = Diagnoses::default();
        for _ in 0..self.shared.settings.attempts.max(1) {
            found = self.run_twice_if_in_doubt(
                &[&input],
                Trial {
                    is_quick: true,
                    ..self.confirming()
                },
            )?;
            if !found.is_empty() {
                break;
            }
        }
        for diagnosis in found.iter() {
            let id = self
                .shared
                .file(diagnosis, &case, Reproducibility::Always)?;
            *lock(&self.shared.state).met.entry(id).or_default() +=
                u64::from(!path.starts_with(self.shared.store.root()));
        }
        if let Some(orphan) = self
            .shared
            .store
            .as_orphan(path)
            .filter(|_| !found.is_empty())
        {
            orphan.close();
        } else if found.is_empty() {
            lock(&self.shared.state).passed_files.push(path.to_owned());
        }
        Ok(())
    }

    /// Returns the findings that the crash is.
    fn identify_crash(
        &mut self,
        failure: &Failure,
        case: &Case,
        silenced: Option<u64>,
    ) -> Result<Vec<String>> {
        let reports = self.shared.subject.target.reports_of(failure);
        let seen = self.probe.diagnose(reports.clone());
        let mut verdicts: Vec<_> = seen
            .iter()
            .map(|diagnosis| self.settled(diagnosis))
            .collect();
        let mut replayed = Vec::new();
        if silenced.is_some() || seen.is_empty() || verdicts.iter().any(Option::is_none) {
            let alone = match self.run_twice_if_in_doubt(&[&case.input], self.confirming()) {
                Err(error @ Error::Unreachable(_)) => {
                    return self.file_last_words(&seen, case).and(Err(error));
                }
                alone => alone?,
            };
            for diagnosis in alone.iter() {
                replayed.push(self.shared.file(
                    diagnosis,
                    &Case::alone(&case.input),
                    Reproducibility::Always,
                )?);
            }
            for (diagnosis, verdict) in seen
                .iter()
                .zip(&mut verdicts)
                .filter(|(_, verdict)| verdict.is_none())
            {
                if diagnosis.fatal
                    && outside_signal(failure).is_some()
                    && explanation(diagnosis, &alone).is_none()
                {
                    self.shared.warn(format!(
                        "a run {}, and not again; that is no finding",
                        failure.fate
                    ));
                    continue;
                }
                *verdict = self.reproduce(diagnosis, case, &alone)?;
            }
            if let Some(key) = silenced {
                let fatal = alone
                    .iter()
                    .zip(&replayed)
                    .find(|(diagnosis, _)| diagnosis.fatal);
                lock(&self.shared.state).sightings.settle(
                    key,
                    fatal.map(|(_, id)| id.clone()),
                    fatal.is_none(),
                );
            }
        }
        for report in reports {
            // Of the reports that are one bug, only the one that names it counts as a hit.
            let own = self
                .probe
                .diagnose(vec![report.clone()])
                .pop()
                .map(|diagnosis| diagnosis.id);
            let place = seen
                .iter()
                .position(|diagnosis| Some(&diagnosis.id) == own.as_ref());
            let verdict = place.and_then(|place| verdicts[place].clone());
            let wants_another =
                place.is_some() && verdict.as_ref().is_none_or(|(_, is_exact)| !is_exact);
            lock(&self.shared.state).sightings.settle(
                report.raw_key(),
                verdict.map(|(id, _)| id),
                wants_another,
            );
        }
        Ok(verdicts
            .into_iter()
            .flatten()
            .map(|(id, _)| id)
            .chain(replayed)
            .collect())
    }

    /// A service that has died and that cgfuzz cannot start allows no replay, but its end is a finding.
    fn file_last_words(&self, seen: &[Diagnosis], case: &Case) -> Result<()> {
        let mut ends = seen
            .iter()
            .filter(|seen| matches!(seen.class(), Class::ServiceDied | Class::Timeout));
        ends.try_for_each(|end| {
            self.shared
                .file(end, &Case::alone(&case.input), Reproducibility::Never)
                .map(drop)
        })
    }

    /// The finding that an earlier report like this one came to, if another run would add nothing.
    fn settled(&self, seen: &Diagnosis) -> Option<(String, bool)> {
        let state = lock(&self.shared.state);
        // Without a stack, one hang looks like any other.
        let is_telling = seen.class() != Class::Timeout || !seen.stack.is_empty();
        let (id, stacks) = state.settled.get(&seen.id).filter(|_| is_telling)?;
        let is_enough = stacks.contains(&seen.stack_hash)
            || stacks.len() >= KEPT_INPUTS
            || seen.class() == Class::Timeout;
        is_enough.then(|| (id.clone(), true))
    }

    /// Files what the search saw, unless the run `alone` explains it. Returns the finding, and
    /// whether it is that very bug with an input that shows it reliably.
    fn reproduce(
        &mut self,
        seen: &Diagnosis,
        case: &Case,
        alone: &[Diagnosis],
    ) -> Result<Option<(String, bool)>> {
        if let Some(again) = explanation(seen, alone) {
            let mut state = lock(&self.shared.state);
            let id = state.index.resolve(again).to_owned();
            let is_exact =
                again.id == seen.id || again.class() == Class::Timeout || again.line == seen.line;
            if is_exact {
                state
                    .settled
                    .entry(seen.id.clone())
                    .or_insert_with(|| (id.clone(), HashSet::new()))
                    .1
                    .insert(seen.stack_hash);
            }
            return Ok(Some((id, is_exact)));
        }
        if let Some(id) = self.shared.met_reliably(seen) {
            return Ok(Some((id, true)));
        }
        let lone = Case::alone(&case.input);
        let is_hang = seen.class() == Class::Timeout;
        let attempts = [
            (
                &lone,
                if is_hang { 0 } else { FLAKY_TRIES },
                Reproducibility::Flaky,
            ),
            (
                case,
                if case.history.is_empty() { 0 } else { 2 },
                Reproducibility::Stateful,
            ),
        ];
        for (case, tries, reproducibility) in attempts {
            if let Some(again) = self.try_for(seen, case, tries)? {
                return Ok(Some((
                    self.shared.file(&again, case, reproducibility)?,
                    false,
                )));
            }
        }
        // A long-lived process hands over only its latest inputs. Repeated, they fill a table as all did.
        let mut repeated = case.clone();
        while !is_hang
            && CUT_HISTORY.contains(&repeated.history.bytes().len())
            && self.probe.elapsed < FLAKY_TIME
        {
            repeated.history = History::from_bytes(repeated.history.bytes().repeat(2));
            if let Some(again) = self.try_for(seen, &repeated, 1)? {
                return Ok(Some((
                    self.shared
                        .file(&again, &repeated, Reproducibility::Stateful)?,
                    false,
                )));
            }
        }
        // A slow moment, or memory that honest inputs piled up, is the machine's doing and no bug.
        if is_hang || seen.class() == Class::OutOfMemory && seen.stack.is_empty() {
            return Ok(None);
        }
        Ok(Some((
            self.shared.file(seen, &lone, Reproducibility::Never)?,
            false,
        )))
    }

    fn try_for(
        &mut self,
        seen: &Diagnosis,
        case: &Case,
        tries: usize,
    ) -> Result<Option<Diagnosis>> {
        let (started, inputs) = (Instant::now(), case.sequence());
        for _ in (0..tries).take_while(|_| started.elapsed() < FLAKY_TIME) {
            let found = self.probe.run(&inputs, self.confirming())?;
            if let Some(again) = explanation(seen, &found) {
                return Ok(Some(again.clone()));
            }
        }
        Ok(None)
    }
}
