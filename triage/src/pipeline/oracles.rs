//! Files the failures at an oracle under the right one of its findings, and works off the candidates.

use std::sync::atomic::Ordering;
use std::sync::{Arc, Mutex};
use std::time::Instant;

use cgfuzz_base::error::Result;
use cgfuzz_base::locking::lock;

use super::Worker;
use super::candidates::{Candidate, Watched};
use crate::analysis::Diagnosis;
use crate::case::Case;
use crate::oracle::{Attribution, Oracle, calls_at_oracle};
use crate::store::{AtOracle, Record, Reproducibility, TargetStatus};

impl Worker {
    /// The oracle that `diagnosis` fails at, if it is at one. `first` is the id of the first finding there.
    fn oracle_at(&self, first: &str, diagnosis: &Diagnosis) -> Option<Arc<Mutex<Oracle>>> {
        let shared = &self.shared;
        if shared.subject.target.service().is_some() {
            return None;
        }
        let on_stack = calls_at_oracle(diagnosis, &shared.analyzer)?;
        let open = || {
            let mut oracle = Oracle::new(
                first,
                diagnosis,
                on_stack,
                (shared.open_experiment)(&shared.subject, &shared.analyzer),
                shared.edge_places.clone(),
                self.confirming_options().timeout,
            );
            oracle.passed_earlier = Arc::clone(shared.passed_earlier());
            Arc::new(Mutex::new(oracle))
        };
        let mut oracles = lock(&shared.oracles);
        Some(Arc::clone(
            oracles.entry(first.to_owned()).or_insert_with(open),
        ))
    }

    fn records_at(&self, first: &str) -> Vec<Record> {
        let ids = lock(&self.shared.state).index.findings_at(first);
        let load = |id: &String| self.shared.store.load(id).ok().flatten();
        ids.iter().filter_map(load).collect()
    }

    /// Brings the oracle up to date with its stored findings and with the search.
    fn learn(&self, first: &str, oracle: &mut Oracle) -> Result<()> {
        let shared = &self.shared;
        oracle.add_passing_edges(lock(&shared.state).candidates.passing_edges.clone());
        oracle.learn(&shared.store, &self.records_at(first), &shared.subject.name)
    }

    /// Stores the branches of the oracle's findings, and tells the search what to look out for.
    fn publish(&self, first: &str, oracle: &Oracle) -> Result<()> {
        let shared = &self.shared;
        for record in self.records_at(first) {
            let recorded = record
                .oracle
                .as_ref()
                .and_then(|oracle| oracle.branches.as_ref());
            if let Some((_, branches)) = oracle.examined(&record.id)
                && recorded != Some(&branches)
            {
                shared
                    .store
                    .update(&record.id, |record| record.set_branches(branches))?;
            }
        }
        let sieve = oracle.sieve();
        shared
            .traces_failures
            .fetch_or(!sieve.marks.is_empty(), Ordering::Relaxed);
        if let Some(watched) = lock(&shared.state).candidates.oracles.get_mut(first) {
            watched.sieve = Some(sieve);
        }
        Ok(())
    }

    /// Has the findings at an oracle examined, and the search's repeats of `diagnosis` sifted.
    fn watch(&self, first: &str, diagnosis: &Diagnosis) {
        let unexamined = || Watched {
            diagnosis: diagnosis.clone(),
            sieve: None,
        };
        let mut state = lock(&self.shared.state);
        state
            .candidates
            .oracles
            .entry(first.to_owned())
            .or_insert_with(unexamined);
        drop(state);
        self.shared.plan_oracle_work();
    }

    /// Watches the place of a finding that has failed its re-check, if it is an oracle. Its further inputs are
    /// tried too, since one that came from another machine may show another bug.
    pub(super) fn look_behind(
        &mut self,
        record: &Record,
        in_target: &TargetStatus,
        diagnosis: &Diagnosis,
    ) -> Result<()> {
        let first = lock(&self.shared.state)
            .index
            .first_at_place(&record.id)
            .to_owned();
        let Some(oracle) = self.oracle_at(&first, diagnosis) else {
            return Ok(());
        };
        let further = in_target.inputs[1..]
            .iter()
            .filter(|stored| stored.input != record.original);
        for stored in further {
            if let Ok(case) = self.shared.store.read_case(record, stored) {
                let mut oracle = lock(&oracle);
                self.learn(&first, &mut oracle)?;
                self.try_input(&first, &mut oracle, &case.input)?;
            }
        }
        self.watch(&first, diagnosis);
        Ok(())
    }

    /// Stores that `case` showed this bug, and returns the finding's id.
    pub(super) fn file(
        &mut self,
        diagnosis: &Diagnosis,
        case: &Case,
        reproducibility: Reproducibility,
    ) -> Result<String> {
        let first = lock(&self.shared.state).index.resolve(diagnosis).to_owned();
        let Some(oracle) = self.oracle_at(&first, diagnosis) else {
            return self.shared.file(None, diagnosis, case, reproducibility);
        };
        let mut oracle = lock(&oracle);
        // The first failure at a place is stored at once, and examined later.
        let id = if self.records_at(&first).is_empty() {
            let finding = (first.as_str(), AtOracle::new(&first, None));
            self.shared
                .file(Some(finding), diagnosis, case, reproducibility)?
        } else {
            self.learn(&first, &mut oracle)?;
            let attribution =
                if reproducibility == Reproducibility::Always && case.memory.is_default() {
                    oracle.attribute(&case.input)?
                } else {
                    oracle.likeliest()
                };
            let id =
                self.file_attributed(&first, &attribution, diagnosis, case, reproducibility)?;
            self.publish(&first, &oracle)?;
            id
        };
        self.watch(&first, diagnosis);
        Ok(id)
    }

    fn file_attributed(
        &mut self,
        first: &str,
        attribution: &Attribution,
        diagnosis: &Diagnosis,
        case: &Case,
        reproducibility: Reproducibility,
    ) -> Result<String> {
        let Attribution::New {
            id,
            input,
            branches,
        } = attribution
        else {
            let finding = (attribution.id(), AtOracle::new(first, None));
            return self
                .shared
                .file(Some(finding), diagnosis, case, reproducibility);
        };
        // The input as it was found may show a known bug too, so only the isolated one is kept.
        let result = self
            .experiment
            .run_case(&[input], self.confirming_options())?;
        let own = self.diagnosis_of(first, &result).unwrap_or(diagnosis);
        let finding = (id.as_str(), AtOracle::new(first, Some(branches.clone())));
        self.shared
            .file(Some(finding), own, &Case::alone(input), reproducibility)
    }

    /// Examines the findings of one oracle, or one candidate.
    pub(super) fn work_on_an_oracle(&mut self) -> Result<()> {
        let started = Instant::now();
        let work = {
            let mut state = lock(&self.shared.state);
            state.next_oracle_work().map(|(first, place)| {
                let candidate = place.and_then(|place| state.candidates.waiting.remove(place));
                let diagnosis = state.candidates.oracles[&first].diagnosis.clone();
                (first, diagnosis, candidate)
            })
        };
        if let Some((first, diagnosis, candidate)) = work
            && let Some(oracle) = self.oracle_at(&first, &diagnosis)
        {
            let mut oracle = lock(&oracle);
            self.learn(&first, &mut oracle)?;
            if let Some(candidate) = candidate {
                self.try_candidate(&first, &mut oracle, &candidate)?;
            }
            self.publish(&first, &oracle)?;
        }
        let mut state = lock(&self.shared.state);
        state.candidates.spent += started.elapsed();
        state.candidates.is_scheduled = false;
        drop(state);
        self.shared.plan_oracle_work();
        Ok(())
    }

    fn try_candidate(
        &mut self,
        first: &str,
        oracle: &mut Oracle,
        candidate: &Candidate,
    ) -> Result<()> {
        let (attribution, is_filed) = self.try_input(first, oracle, &candidate.input)?;
        // Otherwise the search would bring inputs like it again and again.
        if matches!(attribution, Attribution::Unseen(_)) {
            oracle.give_up_on(&candidate.novel);
        }
        if is_filed && let Some(record) = self.shared.store.load(attribution.id())? {
            let is_reported = self.shared.settings.is_worth_stopping(&record);
            self.shared
                .search_has_found
                .fetch_or(is_reported, Ordering::Relaxed);
        }
        Ok(())
    }

    /// Says which bug an input shows, and whether it was filed, as it is if that bug had not failed in this run.
    fn try_input(
        &mut self,
        first: &str,
        oracle: &mut Oracle,
        input: &[u8],
    ) -> Result<(Attribution, bool)> {
        let attribution = oracle.attribute(input)?;
        let has_failed = lock(&self.shared.state).hits.contains_key(attribution.id());
        if has_failed
            || matches!(
                attribution,
                Attribution::Unseen(_) | Attribution::Likeliest(_)
            )
        {
            return Ok((attribution, false));
        }
        let result = self
            .experiment
            .run_case(&[input], self.confirming_options())?;
        let Some(diagnosis) = self.diagnosis_of(first, &result) else {
            return Ok((attribution, false));
        };
        let case = Case::alone(input);
        self.file_attributed(
            first,
            &attribution,
            diagnosis,
            &case,
            Reproducibility::Always,
        )?;
        Ok((attribution, true))
    }

    /// Whether a stored input that still fails at its finding's oracle does so by another finding's bug.
    pub(super) fn fails_by_another_bug(
        &self,
        record: &Record,
        diagnosis: &Diagnosis,
        case: &Case,
    ) -> Result<bool> {
        self.with_shared_oracle(record, diagnosis, |oracle| {
            oracle.is_anothers(&record.id, &case.input)
        })
        .map(|answer| answer == Some(true))
    }

    /// The minimal input of a finding that shares its oracle. The usual minimizer could slide into another's bug.
    pub(super) fn isolated_input(
        &self,
        record: &Record,
        diagnosis: &Diagnosis,
    ) -> Result<Option<Vec<u8>>> {
        let input_of =
            |oracle: &mut Oracle| Ok(oracle.examined(&record.id).map(|(input, _)| input.to_vec()));
        Ok(self
            .with_shared_oracle(record, diagnosis, input_of)?
            .flatten())
    }

    /// Asks the finding's oracle, if other findings fail at it too.
    fn with_shared_oracle<T>(
        &self,
        record: &Record,
        diagnosis: &Diagnosis,
        ask: impl FnOnce(&mut Oracle) -> Result<T>,
    ) -> Result<Option<T>> {
        let (first, is_shared) = {
            let state = lock(&self.shared.state);
            let first = state.index.first_at_place(&record.id);
            (first.to_owned(), state.index.findings_at(first).len() > 1)
        };
        let Some(oracle) = is_shared
            .then(|| self.oracle_at(&first, diagnosis))
            .flatten()
        else {
            return Ok(None);
        };
        let mut oracle = lock(&oracle);
        self.learn(&first, &mut oracle)?;
        let answer = ask(&mut oracle)?;
        self.publish(&first, &oracle)?;
        Ok(Some(answer))
    }

    /// Has an oracle's findings examined again, after one of them has got a smaller input.
    pub(super) fn examine_again(&self, record: &Record) {
        let mut state = lock(&self.shared.state);
        let first = state.index.first_at_place(&record.id).to_owned();
        if let Some(watched) = state.candidates.oracles.get_mut(&first) {
            watched
                .sieve
                .take_if(|sieve| sieve.marks.iter().all(|(id, _)| *id != record.id));
        }
        drop(state);
        self.shared.plan_oracle_work();
    }
}
