//! Whether a search has shown anything about its target, from its figures and, in doubt, a checkup.

use anyhow::Result;
use cgfuzz_triage::checkup;
use cgfuzz_triage::gate::BuildEvidence;
use cgfuzz_triage::gate::health::{Claim, Problem, first_unexcused};
use cgfuzz_triage::store::{CorpusUse, Reach, Store};
use cgfuzz_triage::subject::Subject;

use super::{Ready, Summary};
use crate::engine::StopReason;

/// Lazy initialization and counters can make a few finds on a target that ignores its input, but not
/// this many.
const CONVINCING_FINDS: usize = 16;
/// After this many mutants, coverage has had a fair chance to react.
const FAIR_SEARCH: u64 = 128;
const SEEDS_SAMPLED: usize = 8;

/// The health of a target's builds after its search.
pub struct Health {
    /// In the order of the builds.
    problems: Vec<Option<Problem>>,
    corpus: CorpusUse,
    reach: Option<Reach>,
}

impl Health {
    pub fn of_program(
        ready: &Ready,
        corpus: CorpusUse,
        summary: &Summary,
        builds: &[BuildEvidence],
        store: &Store,
    ) -> Result<Self> {
        let total = summary.coverage.total.filter(|_| summary.has_loaded);
        let reach = total.map(|total| Reach {
            covered: summary.coverage.covered,
            total,
        });
        let mut health = Self {
            problems: Vec::new(),
            corpus,
            reach,
        };
        // A checkup of a target that only hangs would take long, and say the same.
        let only_hangs = summary.passes == 0 && summary.timeouts > 0;
        if let Some(problem) = shortfall(summary).or(only_hangs.then_some(Problem::EveryInputFails))
        {
            health.problems.push(Some(problem));
            return Ok(health);
        }
        let examine = |build: &Subject, was_searched: bool| {
            let evidence = builds.iter().find(|evidence| evidence.name == build.name);
            let claim = if was_searched {
                Claim::Searched
            } else {
                evidence.map_or(Claim::Replayed, BuildEvidence::claim)
            };
            let mut samples = checkup::sample_corpus(&health.corpus.folder);
            samples.extend(ready.seeds.iter().take(SEEDS_SAMPLED).cloned());
            samples.extend(checkup::sample_findings(store, &build.name)?);
            checkup::program(&build.target, &build.limits, &samples, claim)
        };
        let own = if summary.finds >= CONVINCING_FINDS {
            None
        } else {
            examine(&ready.subject, summary.mutants >= FAIR_SEARCH)?
        };
        let unit = if summary.coverage.kind == "lines" {
            "lines"
        } else {
            "edges"
        };
        let collapse = health.collapse(store, unit);
        // Some inputs have failed and others passed, though not in a way that the checkup could repeat.
        let is_mixed = summary.crashes > 0 && summary.passes > 0;
        // A comparison with the last healthy run tells the user more than "does not react".
        let own = own.filter(|problem| {
            !matches!(problem, Problem::Inert { .. }) || !(is_mixed || collapse.is_some())
        });
        let leaks = summary
            .leak_check_problem
            .clone()
            .map(Problem::LeaksUnchecked);
        let candidates = [
            checkup::uninstrumented(&ready.subject.target),
            own,
            collapse,
            leaks,
        ];
        let mut problems = vec![first_unexcused(candidates, ready.subject.allows_inert)];
        for build in &ready.checking {
            problems.push(first_unexcused(
                [examine(build, false)?],
                build.allows_inert,
            ));
        }
        health.problems = problems;
        Ok(health)
    }

    pub fn of_service(
        allows_inert: bool,
        corpus: CorpusUse,
        summary: &Summary,
        store: &Store,
    ) -> Self {
        let replies = summary.replies.as_ref().filter(|_| summary.executions > 0);
        let reach = replies
            .filter(|_| summary.has_loaded)
            .map(|replies| replies.operations);
        let mut health = Self {
            problems: Vec::new(),
            corpus,
            reach,
        };
        let refusal = replies
            .and_then(|replies| replies.complaint.clone())
            .map(Problem::NothingSucceeds);
        let candidates = [
            refusal,
            shortfall(summary),
            health.collapse(store, "operations with a success"),
        ];
        health
            .problems
            .push(first_unexcused(candidates, allows_inert));
        health
    }

    fn collapse(&self, store: &Store, unit: &'static str) -> Option<Problem> {
        let (now, then) = (self.reach?, store.baseline(&self.corpus)?);
        now.has_collapsed_from(then)
            .then(|| Problem::collapsed(now, then, unit, &self.corpus))
    }

    /// Completes what triage has learnt of the builds.
    pub fn add_to(&self, builds: &mut [BuildEvidence]) {
        for (build, problem) in builds.iter_mut().zip(&self.problems) {
            build.problem.clone_from(problem);
        }
    }

    /// Stores what a healthy run reached, for the next to be compared with.
    pub fn keep_as_baseline(&self, store: &Store) -> Result<()> {
        Ok(self
            .reach
            .map_or(Ok(()), |reach| store.set_baseline(&self.corpus, reach))?)
    }
}

/// What the search was asked to run and did not get to.
fn shortfall(summary: &Summary) -> Option<Problem> {
    match summary.stop_reason {
        _ if summary.executions == 0 => Some(Problem::NoInputRan),
        Some(StopReason::FirstFinding) => None,
        _ if !summary.has_loaded => Some(Problem::StartingInputsNotRun),
        Some(StopReason::Time) if summary.mutants == 0 => Some(Problem::NoMutantRan),
        _ => None,
    }
}
