//! Builds and tries drafts in batches, mends those that fail, and keeps the evidence of failures.

use std::collections::{BTreeMap, HashSet};
use std::path::Path;
use std::sync::Arc;
use std::time::Instant;

use anyhow::Result;
use cgfuzz_base::error::Context;
use cgfuzz_base::threads;
use cgfuzz_runner::Target;
use cgfuzz_triage::Class;
use cgfuzz_triage::analysis::Diagnosis;
use tempfile::TempDir;

use super::Job;
use super::drafter::{Blame, Drafter};
use super::trial::{Failed, Input, Tester, Trial};

/// How often a mended draft may be mended again.
const MENDS_IN_A_ROW: usize = 3;
/// How many mends of one draft are tried at a time.
const MENDS_AT_ONCE: usize = 6;
/// The fraction of the time after which no further draft is begun, so that those that fail can be mended.
const FIRST_TRIALS_SHARE: f64 = 0.7;
/// A smaller batch is not split among workers, since each part costs a link.
const SMALLEST_BATCH: usize = 4;
const MAX_EVIDENCE: usize = 100;

/// A draft, built and run.
pub struct Tried<Draft> {
    pub draft: Draft,
    /// What `target` was made from and `trial` is of, if the draft has since gained what that trial showed.
    pub unsettled: Option<Draft>,
    pub trial: Trial,
    pub target: Target,
    /// Holds the target's files, which go when the last draft of their batch does.
    folder: Arc<TempDir>,
}

/// A failure that is shown to the user.
pub struct Evidence<Draft> {
    pub draft: Draft,
    pub diagnosis: Diagnosis,
    pub input: Arc<[u8]>,
    /// The draft has used the library as far as can be told rightly, and is not dropped for this.
    pub is_librarys: bool,
    pub reason: String,
    /// As in `Failed`.
    key: u64,
}

/// A failure's class, function and line.
type Place = (String, Option<String>, Option<u32>);

/// What drafts are tried on.
#[derive(Clone, Copy)]
pub struct Conditions<'a> {
    pub inputs: &'a [Input],
    /// The keys of the library's failures that have been seen, and that count against no draft.
    pub known: &'a HashSet<u64>,
    /// After this, no further batch is begun.
    pub deadline: Option<Instant>,
    pub activity: &'a str,
}

pub struct Vetting<'a, D: Drafter> {
    job: &'a Job<'a>,
    drafter: &'a D,
    evidence: BTreeMap<Place, Evidence<D::Draft>>,
}

impl<'a, D: Drafter> Vetting<'a, D> {
    pub fn new(job: &'a Job<'a>, drafter: &'a D) -> Self {
        Self {
            job,
            drafter,
            evidence: BTreeMap::new(),
        }
    }

    /// A failure is laid on the library only if a draft that is kept has shown it, as `known` says, or makes all of
    /// its calls. A draft that lost to others has not been fuzzed, so less is known of it.
    pub fn into_evidence(
        self,
        kept: &[(D::Draft, Trial)],
        known: &HashSet<u64>,
    ) -> Vec<Evidence<D::Draft>> {
        let calls = |draft: &D::Draft| {
            HashSet::<_>::from_iter(self.drafter.harness(draft, Path::new(".")).calls)
        };
        let kept: Vec<_> = kept.iter().map(|(draft, _)| calls(draft)).collect();
        let mut all: Vec<_> = self.evidence.into_values().collect();
        for evidence in all.iter_mut().filter(|evidence| evidence.is_librarys) {
            let own = calls(&evidence.draft);
            if !known.contains(&evidence.key) && !kept.iter().any(|kept| own.is_subset(kept)) {
                evidence.is_librarys = false;
                evidence.reason = format!(
                    "no harness that is kept makes these calls, although {}",
                    evidence.reason
                );
            }
        }
        all
    }

    /// For each draft: itself or a mended one, if that passes or fails only through the library's fault. It is
    /// shorter than `drafts` if the time ran out.
    pub fn vet(
        &mut self,
        drafts: &[D::Draft],
        conditions: Conditions,
    ) -> Result<Vec<Option<Tried<D::Draft>>>> {
        let now = Instant::now();
        let earlier = |deadline: Instant| {
            now + deadline
                .saturating_duration_since(now)
                .mul_f64(FIRST_TRIALS_SHARE)
        };
        let first = Conditions {
            deadline: conditions.deadline.map(earlier),
            ..conditions
        };
        self.resolve(self.try_all(drafts, first)?, conditions)
    }

    /// Like `vet`, for drafts that have had their trial.
    pub fn resolve(
        &mut self,
        first: Vec<Option<Tried<D::Draft>>>,
        conditions: Conditions,
    ) -> Result<Vec<Option<Tried<D::Draft>>>> {
        let mut attempts: Vec<Vec<_>> = first.into_iter().map(Vec::from_iter).collect();
        let originals = attempts.iter().flatten();
        let mut seen: HashSet<_> = originals.map(|tried| tried.draft.clone()).collect();
        let mut latest = vec![0; attempts.len()];
        for round in 0..MENDS_IN_A_ROW {
            if round > 0 && self.is_late(conditions) {
                break;
            }
            let mut ranked = Vec::new();
            for (slot, tried) in attempts.iter().enumerate() {
                let from = std::mem::replace(&mut latest[slot], tried.len());
                if tried.iter().any(|tried| tried.trial.failures.is_empty()) {
                    continue;
                }
                let offered = tried[from..]
                    .iter()
                    .flat_map(|tried| self.drafter.mend(&tried.draft, &tried.trial));
                let unseen = offered.filter(|mend| seen.insert(mend.clone()));
                let mends = unseen.take(MENDS_AT_ONCE).enumerate();
                ranked.extend(mends.map(|(rank, mend)| (rank, slot, mend)));
            }
            // The time may run out, so each draft's likeliest mend comes before any second one.
            ranked.sort_by_key(|(rank, ..)| *rank);
            let (slots, mends): (Vec<_>, Vec<_>) = ranked
                .into_iter()
                .map(|(_, slot, mend)| (slot, mend))
                .unzip();
            for (slot, tried) in slots.into_iter().zip(self.try_all(&mends, conditions)?) {
                attempts[slot].extend(tried);
            }
        }
        Ok(attempts.into_iter().map(|all| self.choose(all)).collect())
    }

    /// Picks among a draft, which comes first, and its mends.
    fn choose(&mut self, mut attempts: Vec<Tried<D::Draft>>) -> Option<Tried<D::Draft>> {
        let drafter = self.drafter;
        let is_excused = |tried: &Tried<_>| {
            let mut failures = tried.trial.failures.iter();
            failures.all(|failed| {
                let blame = drafter.blame(&tried.draft, &tried.trial, failed);
                matches!(blame, Blame::Library(_))
            })
        };
        let clean = attempts
            .iter()
            .position(|tried| tried.trial.failures.is_empty());
        let Some(chosen) = clean.or_else(|| attempts.iter().position(is_excused)) else {
            self.keep_evidence(attempts.first()?);
            return None;
        };
        let (first, mended) = (&attempts[0], &attempts[chosen].draft);
        for failed in &first.trial.failures {
            if let Some(reason) = drafter.doubt_despite(&first.draft, failed, mended) {
                self.add_evidence(first, failed, Blame::Unclear(reason));
            }
        }
        let mut tried = attempts.swap_remove(chosen);
        self.keep_evidence(&tried);
        let settled = drafter.settle(&tried.draft, &tried.trial)?;
        let built = std::mem::replace(&mut tried.draft, settled);
        let text = |draft| drafter.harness(draft, Path::new(".")).text;
        if built != tried.draft && text(&built) != text(&tried.draft) {
            tried.unsettled = Some(built);
        }
        Some(tried)
    }

    fn keep_evidence(&mut self, tried: &Tried<D::Draft>) {
        let mut has_unclear_leak = false;
        for failed in &tried.trial.failures {
            let blame = self.drafter.blame(&tried.draft, &tried.trial, failed);
            // One value that is not freed leaks each of its parts, and the first shows that well enough.
            let is_unclear_leak =
                failed.class() == Class::MemoryLeak && matches!(blame, Blame::Unclear(_));
            if !(is_unclear_leak && has_unclear_leak) {
                self.add_evidence(tried, failed, blame);
            }
            has_unclear_leak |= is_unclear_leak;
        }
    }

    fn add_evidence(&mut self, tried: &Tried<D::Draft>, failed: &Failed, blame: Blame) {
        let (is_librarys, reason) = match blame {
            Blame::Library(reason) => (true, reason),
            Blame::Unclear(reason) => (false, reason),
            Blame::Draft => return,
        };
        let diagnosis = &failed.diagnosis;
        let place = (
            diagnosis.class.clone(),
            diagnosis.function.clone(),
            diagnosis.line,
        );
        let is_wanted = match self.evidence.get(&place) {
            Some(earlier) => is_librarys && !earlier.is_librarys,
            None => self.evidence.len() < MAX_EVIDENCE,
        };
        if is_wanted {
            let evidence = Evidence {
                draft: tried.draft.clone(),
                diagnosis: diagnosis.clone(),
                input: Arc::clone(&tried.trial.runs[failed.runs[0]].input.bytes),
                is_librarys,
                reason,
                key: failed.key,
            };
            self.evidence.insert(place, evidence);
        }
    }

    /// Builds and runs the drafts as they are. It returns fewer if the time ran out.
    pub fn try_all(
        &self,
        drafts: &[D::Draft],
        conditions: Conditions,
    ) -> Result<Vec<Option<Tried<D::Draft>>>> {
        let workers = self.job.options.workers;
        let size = drafts.len().div_ceil(workers).max(SMALLEST_BATCH);
        let batches: Vec<_> = drafts.chunks(size.min(self.drafter.batch_size())).collect();
        let tried = threads::map_in_parallel(
            &batches,
            workers,
            || self.is_late(conditions),
            |_, batch| self.try_batch(batch, conditions),
        )?;
        Ok(tried.into_iter().flatten().collect())
    }

    /// Runs a draft that is built on other inputs.
    pub fn try_again(
        &self,
        tried: &Tried<D::Draft>,
        conditions: Conditions,
    ) -> Result<Option<Tried<D::Draft>>> {
        self.job.progress.show(conditions.activity);
        let is_library = |place: &str| self.drafter.is_library(place);
        let mut tester = Tester::new(&is_library, &self.job.progress)?;
        let trial = tester.run(&tried.target, conditions.inputs, conditions.known)?;
        Ok(trial.map(|trial| Tried {
            draft: tried.draft.clone(),
            unsettled: None,
            trial,
            target: tried.target.clone(),
            folder: Arc::clone(&tried.folder),
        }))
    }

    fn is_late(&self, conditions: Conditions) -> bool {
        let is_over = |deadline| Instant::now() >= deadline;
        self.job.progress.is_interrupted() || conditions.deadline.is_some_and(is_over)
    }

    fn try_batch(
        &self,
        drafts: &[D::Draft],
        conditions: Conditions,
    ) -> Result<Vec<Option<Tried<D::Draft>>>> {
        let progress = &self.job.progress;
        let scratch = &self.job.scratch;
        let folder = Arc::new(tempfile::tempdir_in(scratch).to("write in", scratch)?);
        let targets = match self.drafter.build(drafts, folder.path()) {
            // Ctrl-C reaches the compiler too.
            Err(_) if progress.is_interrupted() => vec![None; drafts.len()],
            built => built?,
        };
        let is_library = |place: &str| self.drafter.is_library(place);
        let mut tester = Tester::new(&is_library, progress)?;
        let mut all = Vec::new();
        for (draft, target) in drafts.iter().zip(targets) {
            let mut tried = None;
            // A trial costs little beside the build, so it is given up only when the whole job is late.
            let is_too_late = progress.is_past(1.0) && self.is_late(conditions);
            if let Some(target) = target.filter(|_| !is_too_late || all.len() < SMALLEST_BATCH) {
                let trial = tester.run(&target, conditions.inputs, conditions.known)?;
                tried = trial.map(|trial| Tried {
                    draft: draft.clone(),
                    unsettled: None,
                    trial,
                    target,
                    folder: Arc::clone(&folder),
                });
            }
            all.push(tried);
            progress.count_tried();
            progress.show(conditions.activity);
        }
        Ok(all)
    }
}
