//! Whether a search really tested its target. Its statistics mostly show that. If they leave doubt,
//! a checkup runs some inputs to see whether the coverage reacts to them.

use anyhow::Result;
use cgfuzz_triage::checkup;
use cgfuzz_triage::gate::BuildEvidence;
use cgfuzz_triage::gate::health::Claim;
use cgfuzz_triage::gate::problem::{Problem, first_unexcused};
use cgfuzz_triage::store::{CorpusUse, Reach, Store};
use cgfuzz_triage::subject::Subject;

use super::ProgramTarget;
use crate::api::tally::Replies;
use crate::engine::{Statistics, StopReason};

/// Lazy initialization and counters can make a few finds on a target that ignores its input, but not
/// this many.
const CONVINCING_FINDS: usize = 16;
/// After this many mutants, coverage has had a fair chance to react.
const FAIR_SEARCH: u64 = 128;
const SEEDS_SAMPLED: usize = 8;

/// For each build of a target, the reason why the search did not really test it, if there is one.
pub struct Health {
    /// One for each build: first the one that was fuzzed, then those of `--check`.
    problems: Vec<Option<Problem>>,
    corpus: CorpusUse,
    reach: Option<Reach>,
}

impl Health {
    pub fn of_program(
        program: &ProgramTarget,
        corpus: CorpusUse,
        statistics: &Statistics,
        builds: &[BuildEvidence],
        store: &Store,
    ) -> Result<Self> {
        let total = statistics.coverage.total.filter(|_| statistics.has_loaded);
        let reach = total.map(|total| Reach {
            covered: statistics.coverage.covered,
            total,
        });
        let mut health = Self {
            problems: Vec::new(),
            corpus,
            reach,
        };
        // A checkup of a target that only hangs would take long, and say the same.
        let only_hangs = statistics.passes == 0 && statistics.timeouts > 0;
        if let Some(problem) =
            shortfall(statistics).or(only_hangs.then_some(Problem::EveryInputFails))
        {
            health.problems.push(Some(problem));
            return Ok(health);
        }
        let seeds = program.inputs.sample_seeds(SEEDS_SAMPLED)?;
        let examine = |build: &Subject, was_searched: bool| {
            let evidence = builds.iter().find(|evidence| evidence.name == build.name);
            let claim = if was_searched {
                Claim::Searched
            } else {
                evidence.map_or(Claim::Replayed, BuildEvidence::claim)
            };
            let mut samples = checkup::sample_corpus(&health.corpus.folder);
            samples.extend(seeds.iter().cloned());
            samples.extend(checkup::sample_findings(store, &build.name)?);
            checkup::program(&build.target, &build.limits, &samples, claim)
        };
        let own = if statistics.finds >= CONVINCING_FINDS {
            None
        } else {
            examine(&program.subject, statistics.mutants >= FAIR_SEARCH)?
        };
        let unit = if statistics.coverage.kind == "lines" {
            "lines"
        } else {
            "edges"
        };
        let collapse = health.collapse(store, unit);
        // If some inputs failed and others passed, the target does react, whatever the checkup
        // saw.
        let is_mixed = statistics.crashes > 0 && statistics.passes > 0;
        // "Does not react" is dropped in favour of a collapse in coverage, which tells the user more, unless
        // it quotes an error message that the program printed.
        let own = own.filter(|problem| match problem {
            Problem::Inert { complaint } => {
                !is_mixed && (collapse.is_none() || !complaint.is_empty())
            }
            _ => true,
        });
        let leaks = statistics
            .leak_check_problem
            .clone()
            .map(Problem::LeaksUnchecked);
        let candidates = [
            checkup::uninstrumented(&program.subject.target),
            own,
            collapse,
            leaks,
        ];
        let mut problems = vec![first_unexcused(candidates, program.subject.allows_inert)];
        for build in &program.checking {
            problems.push(first_unexcused(
                [examine(build, false)?],
                build.allows_inert,
            ));
        }
        health.problems = problems;
        Ok(health)
    }

    pub fn of_service(
        replies: Option<&Replies>,
        allows_inert: bool,
        corpus: CorpusUse,
        statistics: &Statistics,
        store: &Store,
    ) -> Self {
        let replies = replies.filter(|_| statistics.executions > 0);
        let reach = replies
            .filter(|_| statistics.has_loaded)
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
            shortfall(statistics),
            health.collapse(store, "operations with a success"),
        ];
        health
            .problems
            .push(first_unexcused(candidates, allows_inert));
        health
    }

    /// The problem, if this search reached far less than the last healthy one with the same corpus.
    fn collapse(&self, store: &Store, unit: &'static str) -> Option<Problem> {
        let now = self.reach?;
        let then = store.baseline(&self.corpus)?;
        now.has_collapsed_from(then)
            .then(|| Problem::collapsed(now, then, unit, &self.corpus))
    }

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

/// The problem, if the search ended before it had run its starting inputs or any mutant.
fn shortfall(statistics: &Statistics) -> Option<Problem> {
    match statistics.stop_reason {
        _ if statistics.executions == 0 => Some(Problem::NoInputRan),
        Some(StopReason::FirstFinding) => None,
        _ if !statistics.has_loaded => Some(Problem::StartingInputsNotRun),
        Some(StopReason::Time) if statistics.mutants == 0 => Some(Problem::NoMutantRan),
        _ => None,
    }
}
