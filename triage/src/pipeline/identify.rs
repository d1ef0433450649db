//! Finds out which findings a crash belongs to. It replays the input by itself, then repeatedly in case it is
//! flaky, then with its memory set up in other ways, and then after the inputs that preceded it in the same process.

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
use crate::experiment::{CaseResult, RunOptions};
use crate::failure::outside_signal;

use crate::store::{InboxItem, MAX_STORED_INPUTS, Reproducibility};

/// With this many tries, a crash that shows in one run of three is missed once in 3,000 times.
const FLAKY_TRIES: usize = 20;
const STATEFUL_TRIES: usize = 2;
const RETRY_TIME: Duration = Duration::from_secs(3);
/// A history of this many bytes may have been cut short, and can still be stored after doubling.
const TRUNCATED_HISTORY_BYTES: std::ops::Range<usize> = 20 << 20..110 << 20;

#[derive(Debug, Clone, PartialEq, Eq)]
pub(super) enum CrashSource {
    /// From this run's search. `silenced` is the raw key of a fatal report that was not printed.
    Search {
        item: InboxItem,
        silenced: Option<u64>,
        /// The crash itself, since another process may take it from the inbox and this run must report it.
        copy: Arc<(Failure, Case)>,
    },
    /// Left by an earlier run.
    Inbox(InboxItem),
    File(PathBuf),
    /// The repeats of a crash at an oracle that wait in memory.
    Candidates,
}

/// By the id of a report from the search: the finding that it turned out to be, and the hashes of the
/// stacks that were tried. The search's reports are less exact than triage's, so the two ids can differ.
pub(super) type Answers = HashMap<String, (String, HashSet<u64>)>;

/// The finding that one report of the search belongs to.
#[derive(Clone)]
struct Identified {
    id: String,
    /// The finding has an input that shows this very bug reliably, so no other input is wanted.
    is_exact: bool,
}

/// A replay that ends in a memory error may be the search's bug even if the two reports differ, because where
/// a wild access lands, and what follows from the garbage it reads, depends on what the process did before.
fn is_memory_error(diagnosis: &Diagnosis) -> bool {
    diagnosis.fatal
        && (diagnosis.sanitizer() == Some(Sanitizer::Address) || diagnosis.class() == Class::Segv)
}

/// The diagnosis of a replay that best accounts for what the search has `seen`, if any does.
fn same_bug<'a>(seen: &Diagnosis, replayed: &'a [Diagnosis]) -> Option<&'a Diagnosis> {
    let tests: [&dyn Fn(&Diagnosis) -> bool; 4] = [
        &|again| again.id == seen.id || again.placeless_id.as_ref() == Some(&seen.id),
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
    pub(super) fn identify(&mut self, source: &CrashSource) -> Result<()> {
        let (item, silenced, copy) = match source {
            CrashSource::File(path) => return self.identify_file(path),
            CrashSource::Candidates => return self.work_on_an_oracle(),
            CrashSource::Inbox(item) => (item, None, None),
            CrashSource::Search {
                item,
                silenced,
                copy,
            } => (item, *silenced, Some(&**copy)),
        };
        let stored = match item.read() {
            Some((note, case)) => Some((note.failure, case.revealed()?)),
            None => None,
        };
        if let Some((failure, case)) = stored.as_ref().or(copy) {
            let ids = self.identify_crash(failure, case, silenced)?;
            let is_worth_stopping = |id: &String| {
                self.shared.store.load(id).is_ok_and(|found| {
                    found.is_some_and(|record| self.shared.settings.is_worth_stopping(&record))
                })
            };
            let has_found = &self.shared.search_has_found;
            if matches!(source, CrashSource::Search { .. }) && !has_found.load(Ordering::Relaxed) {
                has_found.fetch_or(ids.iter().any(is_worth_stopping), Ordering::Relaxed);
            }
        }
        item.close();
        // Repeats of the crash may have waited to hear whether it is at an oracle.
        self.shared.plan_oracle_work();
        Ok(())
    }

    /// Runs the input, and once more if the run was killed from outside or its report was lost. Such a
    /// failure is blamed on the machine unless it happens again.
    fn run_twice_if_disturbed(
        &mut self,
        input: &[u8],
        options: RunOptions,
    ) -> Result<Arc<[Diagnosis]>> {
        let mut result = self.experiment.run_case(&[input], options)?;
        if result.disturbance.is_some() {
            result = self.experiment.run_case(&[input], options)?;
        }
        Ok(result.diagnoses)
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
        let is_service = self.shared.subject.target.service().is_some();
        if is_service && let Err(problem) = Sequence::parse(&input) {
            self.shared.warn(format!(
                "{} is not a sequence of requests: {problem}",
                path.display()
            ));
            return Ok(());
        }
        let case = Case::alone(&input);
        let mut options = self.confirming_options();
        options.is_quick = true;
        let mut found = Arc::<[Diagnosis]>::default();
        for _ in 0..self.shared.settings.attempts.max(1) {
            found = self.run_twice_if_disturbed(&input, options)?;
            if !found.is_empty() {
                break;
            }
        }
        for diagnosis in found.iter() {
            let id = self.file(diagnosis, &case, Reproducibility::Always)?;
            // A file in the crash directory stays there, so counting it would add a hit at every triage.
            let is_imported = !path.starts_with(self.shared.store.root());
            *lock(&self.shared.state).hits.entry(id).or_default() += u64::from(is_imported);
        }
        let orphan = self.shared.store.as_orphan(path);
        if let Some(orphan) = orphan.filter(|_| !found.is_empty()) {
            orphan.close();
        } else if found.is_empty() {
            lock(&self.shared.state).passed_files.push(path.to_owned());
        }
        Ok(())
    }

    /// Returns the ids of the findings that the crash belongs to, and files those that are new.
    fn identify_crash(
        &mut self,
        failure: &Failure,
        case: &Case,
        silenced: Option<u64>,
    ) -> Result<Vec<String>> {
        let reports = self.shared.subject.target.reports_of(failure);
        let seen = self.shared.analyzer.diagnose(reports.clone());
        let mut findings: Vec<_> = seen
            .iter()
            .map(|diagnosis| self.earlier_answer(diagnosis))
            .collect();
        let mut replayed = Vec::new();
        if silenced.is_some() || seen.is_empty() || findings.iter().any(Option::is_none) {
            let alone = match self.run_twice_if_disturbed(&case.input, self.confirming_options()) {
                Err(error @ Error::Unreachable(_)) => {
                    return self.file_service_death(&seen, case).and(Err(error));
                }
                alone => alone?,
            };
            for diagnosis in alone.iter() {
                let lone = Case::alone(&case.input);
                replayed.push(self.file(diagnosis, &lone, Reproducibility::Always)?);
            }
            for (diagnosis, finding) in seen
                .iter()
                .zip(&mut findings)
                .filter(|(_, finding)| finding.is_none())
            {
                if diagnosis.fatal
                    && outside_signal(failure).is_some()
                    && same_bug(diagnosis, &alone).is_none()
                {
                    self.shared.warn(format!(
                        "a run {}, and not again; that is no finding",
                        failure.fate
                    ));
                    continue;
                }
                *finding = self.reproduce(diagnosis, case, &alone, &replayed)?;
            }
            if let Some(key) = silenced {
                let fatal = alone
                    .iter()
                    .zip(&replayed)
                    .find(|(diagnosis, _)| diagnosis.fatal);
                let id = fatal.map(|(_, id)| id.clone());
                let mut state = lock(&self.shared.state);
                state.raw_stacks.settle(key, id, fatal.is_none());
            }
        }
        for report in reports {
            // Several reports of a run can merge into one bug. Only the one that gave the id is a hit.
            let own = self.shared.analyzer.diagnose(vec![report.clone()]).pop();
            let own = own.map(|diagnosis| diagnosis.id);
            let index = seen
                .iter()
                .position(|diagnosis| Some(&diagnosis.id) == own.as_ref());
            let finding = index.and_then(|index| findings[index].clone());
            let wants_another =
                index.is_some() && finding.as_ref().is_none_or(|found| !found.is_exact);
            let id = finding.map(|found| found.id);
            let mut state = lock(&self.shared.state);
            state.raw_stacks.settle(report.raw_key(), id, wants_another);
        }
        let ids = findings.into_iter().flatten().map(|found| found.id);
        Ok(ids.chain(replayed).collect())
    }

    /// A dead service that cgfuzz cannot restart allows no replay, but its death is still a finding.
    fn file_service_death(&mut self, seen: &[Diagnosis], case: &Case) -> Result<()> {
        let mut ends = seen
            .iter()
            .filter(|seen| matches!(seen.class(), Class::ServiceDied | Class::Timeout));
        ends.try_for_each(|end| {
            self.file(end, &Case::alone(&case.input), Reproducibility::Never)
                .map(drop)
        })
    }

    /// The finding that an earlier report like this one turned out to be, if another run would add nothing.
    fn earlier_answer(&self, seen: &Diagnosis) -> Option<Identified> {
        let state = lock(&self.shared.state);
        let is_hang = seen.class() == Class::Timeout;
        // Without a stack, one hang looks like any other.
        if is_hang && seen.stack.is_empty() {
            return None;
        }
        let (id, stacks) = state.answers.get(&seen.id)?;
        let is_enough =
            is_hang || stacks.contains(&seen.stack_hash) || stacks.len() >= MAX_STORED_INPUTS;
        is_enough.then(|| Identified {
            id: id.clone(),
            is_exact: true,
        })
    }

    /// Finds or makes the finding for what the search has `seen`. `alone` is what the input showed
    /// when it ran by itself, which has been filed already, under `ids`.
    fn reproduce(
        &mut self,
        seen: &Diagnosis,
        case: &Case,
        alone: &[Diagnosis],
        ids: &[String],
    ) -> Result<Option<Identified>> {
        let same = same_bug(seen, alone);
        if let Some((again, id)) = alone.iter().zip(ids).find(|(again, _)| same == Some(again)) {
            let mut state = lock(&self.shared.state);
            let id = id.clone();
            let is_exact =
                again.id == seen.id || again.class() == Class::Timeout || again.line == seen.line;
            if is_exact {
                let answer = state.answers.entry(seen.id.clone());
                let (_, stacks) = answer.or_insert_with(|| (id.clone(), HashSet::new()));
                stacks.insert(seen.stack_hash);
            }
            return Ok(Some(Identified { id, is_exact }));
        }
        if let Some(id) = self.shared.reliable_finding(seen) {
            return Ok(Some(Identified { id, is_exact: true }));
        }
        let id = self.file_unreliable(seen, case)?;
        Ok(id.map(|id| Identified {
            id,
            is_exact: false,
        }))
    }

    /// Files a crash that its input did not repeat: as flaky, with a memory setup, as stateful, or as never reproduced.
    fn file_unreliable(&mut self, seen: &Diagnosis, case: &Case) -> Result<Option<String>> {
        let lone = Case::alone(&case.input);
        let is_hang = seen.class() == Class::Timeout;
        if !is_hang
            && let Some(again) = same_bug(seen, &self.retry(seen, &lone, FLAKY_TRIES)?.diagnoses)
        {
            return self.file(again, &lone, Reproducibility::Flaky).map(Some);
        }
        if let Some((again, lone)) = self.alone_with_memory_setup(seen, &case.input)? {
            return self.file(&again, &lone, Reproducibility::Always).map(Some);
        }
        let mut case = case.clone();
        let mut tries = STATEFUL_TRIES;
        while !case.history.is_empty() {
            let result = self.retry(seen, &case, tries)?;
            if let Some(again) = same_bug(seen, &result.diagnoses) {
                return self.file(again, &case, Reproducibility::Stateful).map(Some);
            }
            let history = case.history.bytes();
            if is_hang
                || !TRUNCATED_HISTORY_BYTES.contains(&history.len())
                || result.elapsed >= RETRY_TIME
            {
                break;
            }
            // A long-lived process hands over only its latest inputs. If the bug needs state to pile
            // up, running those twice can stand in for the ones that are lost.
            case.history = History::from_bytes(history.repeat(2));
            tries = 1;
        }
        // A hang or a stackless out-of-memory that does not repeat is not filed as a bug. It is blamed on a
        // slow machine, or on memory that harmless inputs piled up.
        if is_hang || seen.class() == Class::OutOfMemory && seen.stack.is_empty() {
            return Ok(None);
        }
        self.file(seen, &lone, Reproducibility::Never).map(Some)
    }

    /// Runs the case until it shows the bug, or the tries or the time are used up. Returns the last run.
    fn retry(&mut self, seen: &Diagnosis, case: &Case, tries: usize) -> Result<CaseResult> {
        let started = Instant::now();
        let inputs = case.sequence();
        let options = self.confirming_options();
        let mut result = CaseResult::default();
        for _ in (0..tries).take_while(|_| started.elapsed() < RETRY_TIME) {
            result = self.experiment.run_case(&inputs, options)?;
            if same_bug(seen, &result.diagnoses).is_some() {
                break;
            }
        }
        Ok(result)
    }
}
