//! The gate that `run`, `api`, `triage` and `ci` share. From a job's evidence it decides the exit status,
//! which findings are closed or acknowledged (no longer new), and which corpora may be pruned.
//!
//! ```text
//! runs of a finding's inputs -> recheck: Fails, Passes or Unknown --+
//! runs of a build            -> health: a Problem, or none ---------+-> judge -> JobVerdict
//! the same on a pull request's base -> presence --------------------+
//! stored findings, inbox, damage, policy ---------------------------+
//! ```
//!
//! All the steps are pure functions. "Passed" and "fixed" are claims that need evidence, so taking evidence
//! away never makes a failing job pass, or an open finding fixed.

pub mod health;
mod presence;
pub mod problem;
mod recheck;
#[cfg(test)]
mod tests;

use std::collections::{BTreeMap, BTreeSet};
use std::fmt;

use cgfuzz_base::text::plural;
use health::Claim;
pub use presence::Presence;
use problem::Problem;
pub use recheck::{Doubt, InputRuns, Recheck, RunEnd};

use crate::class::{Class, Limit, Severity};
use crate::store::{Record, Status};

/// A command's exit status. A command that returns an error also exits with status 2.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Exit {
    Passed = 0,
    /// A finding failed the gate.
    Failed = 1,
    /// Part of the job could not be done, and the command has said so.
    Incomplete = 2,
}

/// Which findings make the exit status 1.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, clap::ValueEnum, serde::Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum FailOn {
    #[default]
    Any,
    New,
    Never,
}

/// Which of a target's findings fail the gate.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Policy {
    pub fail_on: FailOn,
    /// Findings below this are reported, and never fail the gate.
    pub min_severity: Severity,
    pub fail_on_timeout: bool,
    pub fail_on_out_of_memory: bool,
}

impl Policy {
    pub fn new(fail_on: FailOn) -> Self {
        Self {
            fail_on,
            min_severity: Severity::Low,
            fail_on_timeout: true,
            fail_on_out_of_memory: true,
        }
    }

    /// Whether the finding fails the gate as long as its bug is there.
    fn stops(self, finding: &StoredFinding) -> bool {
        let is_gated = match finding.class.facts().limit {
            Some(Limit::Time) => self.fail_on_timeout,
            Some(Limit::Memory) => self.fail_on_out_of_memory,
            None => true,
        };
        let is_wanted = match self.fail_on {
            FailOn::Any => true,
            FailOn::New => finding.status.is_news(),
            FailOn::Never => false,
        };
        is_gated && is_wanted && finding.severity >= self.min_severity && !finding.is_suppressed
    }
}

/// What the gate needs of a stored finding in one build.
#[derive(Debug, Clone)]
pub struct StoredFinding {
    pub id: String,
    pub build: String,
    pub class: Class,
    pub severity: Severity,
    pub status: Status,
    pub is_suppressed: bool,
}

impl StoredFinding {
    /// One for each build that has the finding.
    pub fn all_of(record: &Record) -> impl Iterator<Item = Self> {
        record.targets.iter().map(|(build, in_target)| Self {
            id: record.id.clone(),
            build: build.clone(),
            class: record.class(),
            severity: record.severity,
            status: in_target.status,
            is_suppressed: record.status == Status::Suppressed,
        })
    }
}

/// What a job has learnt about one build of a target.
#[derive(Debug, Clone, Default)]
pub struct BuildEvidence {
    /// The name under which records know it.
    pub name: String,
    pub problem: Option<Problem>,
    /// By id, each finding that was due for a re-check or that failed in the job.
    pub rechecks: BTreeMap<String, Recheck>,
    /// How many crashes still wait for triage in the crash directory's inbox.
    pub untriaged: usize,
    /// In the job of a pull request: by id, whether its base has each finding. One that is missing is unknown.
    pub on_base: Option<BTreeMap<String, Presence>>,
}

impl BuildEvidence {
    /// What a job without a search is about to assert of this build, which its health check must support.
    pub fn claim(&self) -> Claim {
        if self
            .rechecks
            .values()
            .any(|recheck| *recheck == Recheck::Passes)
        {
            Claim::Fixed
        } else {
            Claim::Replayed
        }
    }

    /// The policy for one finding. A pull request answers for whatever fails in its job, known or not, unless
    /// its base fails in the same way.
    fn policy_for(&self, id: &str, policy: Policy) -> Policy {
        let Some(on_base) = &self.on_base else {
            return policy;
        };
        let has_failed = self.rechecks.get(id) == Some(&Recheck::Fails);
        let fail_on = match on_base.get(id) {
            Some(Presence::Has) => FailOn::Never,
            Some(Presence::Incomparable) => policy.fail_on,
            _ if has_failed && policy.fail_on == FailOn::New => FailOn::Any,
            _ => policy.fail_on,
        };
        Policy { fail_on, ..policy }
    }

    fn presence(&self, id: &str) -> Option<&Presence> {
        self.on_base.as_ref()?.get(id)
    }

    /// Adds what a later run in the same job has learnt.
    pub fn extend(&mut self, later: Self) {
        self.untriaged = later.untriaged;
        for (id, recheck) in later.rechecks {
            let earlier = self.rechecks.remove(&id);
            self.rechecks.insert(
                id,
                earlier.map_or(recheck.clone(), |earlier| earlier.then(recheck)),
            );
        }
    }
}

#[derive(Debug, Clone)]
pub struct TargetEvidence {
    pub policy: Policy,
    /// Why cgfuzz could not do its work on the target, as when its build failed.
    pub error: Option<String>,
    /// The build that was fuzzed, followed by those of `--check`.
    pub builds: Vec<BuildEvidence>,
}

#[derive(Debug, Clone, Default)]
pub struct Evidence {
    pub targets: Vec<TargetEvidence>,
    pub findings: Vec<StoredFinding>,
    /// Records that could not be read, which may be of any target.
    pub damaged: usize,
    /// A job that was meant to run to its end was interrupted. Stopping an open-ended search is not that.
    pub is_interrupted: bool,
}

#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord)]
pub struct FindingIn {
    pub id: String,
    pub build: String,
}

/// A finding that neither failed nor can be closed.
#[derive(Debug, Clone)]
pub struct Undecided {
    pub id: String,
    pub class: String,
    pub reason: String,
    /// It keeps the job from passing.
    pub is_blocking: bool,
}

impl fmt::Display for Undecided {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(
            out,
            "{} ({}) did not fail, but stays open: {}",
            self.id, self.class, self.reason
        )
    }
}

#[derive(Debug, Clone, Default)]
pub struct TargetVerdict {
    /// Why the job shows nothing about the target.
    pub problem: Option<String>,
    /// Takes the place of `problem` if the job has shown a bug anyway. It is then only a warning.
    pub caveat: Option<String>,
    pub fixed: BTreeSet<FindingIn>,
    /// The findings that pass in a pull request, and stay open since its base may still have them.
    pub fixed_by_change: BTreeSet<FindingIn>,
    pub undecided: Vec<Undecided>,
    /// Its corpus may be pruned, and its coverage is fit to compare later runs with.
    pub is_healthy: bool,
    /// The findings that failed in this job and that the policy does not let pass.
    failing: BTreeSet<String>,
    /// The new and regressed findings that the policy does not let pass, whichever run found them.
    news: BTreeSet<FindingIn>,
    /// The crashes that are not yet triaged.
    waiting: usize,
    /// The findings whose re-check could not be carried out.
    obstructed: usize,
}

#[derive(Debug, Clone)]
pub struct JobVerdict {
    pub exit: Exit,
    /// Why the job did not pass; empty if it did.
    pub reasons: String,
    /// The ids of the findings that fail the gate.
    pub failing: BTreeSet<String>,
    /// The ids of the findings that failed, and that the pull request's base has too.
    pub excused: BTreeSet<String>,
    /// The job is a pull request's, so it does not speak for the main branch.
    pub is_of_change: bool,
    /// In the order of the evidence.
    pub targets: Vec<TargetVerdict>,
}

impl JobVerdict {
    /// Whether the job's new findings may be marked as known. An incomplete job may have failed for another
    /// reason, or be read by nobody, so its findings stay new. So do a pull request's, for the nightly job to report.
    pub fn may_acknowledge(&self) -> bool {
        self.exit != Exit::Incomplete && !self.is_of_change
    }

    /// Whether the target's corpus may be pruned, and later jobs be compared with this one.
    pub fn may_keep(&self, target: &TargetVerdict) -> bool {
        target.is_healthy && !self.is_of_change
    }
}

pub fn judge(evidence: &Evidence) -> JobVerdict {
    let mut by_build: BTreeMap<&str, Vec<&StoredFinding>> = BTreeMap::new();
    for finding in &evidence.findings {
        by_build.entry(&finding.build).or_default().push(finding);
    }
    let judge_one = |target| judge_target(target, &by_build);
    let targets: Vec<_> = evidence.targets.iter().map(judge_one).collect();
    let fixed: BTreeSet<_> = targets
        .iter()
        .flat_map(|target| target.fixed.iter().chain(&target.fixed_by_change))
        .collect();
    let news = targets
        .iter()
        .flat_map(|target| &target.news)
        .filter(|finding| !fixed.contains(finding));
    let failed = targets.iter().flat_map(|target| &target.failing);
    let failing: BTreeSet<_> = failed
        .chain(news.map(|finding| &finding.id))
        .cloned()
        .collect();
    let sum = |count: fn(&TargetVerdict) -> usize| targets.iter().map(count).sum::<usize>();
    let is_broken = |(target, verdict): &(&TargetEvidence, &TargetVerdict)| {
        target.error.is_some() || verdict.problem.is_some()
    };
    let judged = evidence.targets.iter().zip(&targets);
    let broken = judged.filter(is_broken).count();
    let waiting = sum(|target| target.waiting);
    let undecided = sum(|target| {
        let is_blocking = |finding: &&Undecided| finding.is_blocking;
        target.undecided.iter().filter(is_blocking).count()
    });

    let is_incomplete =
        evidence.is_interrupted || broken + evidence.damaged + sum(|target| target.obstructed) > 0;
    let exit = match (is_incomplete, failing.len() + waiting, undecided) {
        (false, 1.., _) => Exit::Failed,
        (false, 0, 0) => Exit::Passed,
        _ => Exit::Incomplete,
    };
    let mut reasons = Vec::from_iter(evidence.is_interrupted.then(|| "interrupted".to_owned()));
    if broken > 0 {
        let all = plural(targets.len(), "target");
        reasons.push(format!("{broken} of {all} could not be fuzzed"));
    }
    let counts = [
        (evidence.damaged, "record", "could not be read"),
        (failing.len(), "finding", "failed the gate"),
        (undecided, "finding", "could not be re-checked"),
        (waiting, "crash", "still to triage"),
    ];
    for (count, noun, what) in counts.into_iter().filter(|(count, ..)| *count > 0) {
        reasons.push(format!("{} {what}", plural(count, noun)));
    }
    JobVerdict {
        exit,
        reasons: reasons.join(", "),
        excused: &excused(evidence) - &failing,
        is_of_change: builds_of(evidence).any(|build| build.on_base.is_some()),
        failing,
        targets,
    }
}

fn builds_of(evidence: &Evidence) -> impl Iterator<Item = &BuildEvidence> {
    evidence.targets.iter().flat_map(|target| &target.builds)
}

fn excused(evidence: &Evidence) -> BTreeSet<String> {
    let rechecks = builds_of(evidence).flat_map(|build| {
        let is_excused = |(id, recheck): &(&String, &Recheck)| {
            **recheck == Recheck::Fails && build.presence(id) == Some(&Presence::Has)
        };
        build.rechecks.iter().filter(is_excused)
    });
    rechecks.map(|(id, _)| id.clone()).collect()
}

fn judge_target(
    target: &TargetEvidence,
    by_build: &BTreeMap<&str, Vec<&StoredFinding>>,
) -> TargetVerdict {
    let problem = target.builds.iter().enumerate().find_map(|(place, build)| {
        let which = if place > 0 {
            format!("in the build {}, ", build.name)
        } else {
            String::new()
        };
        Some(format!("{which}{}", build.problem.as_ref()?))
    });
    let untriaged = target.builds.iter().map(|build| build.untriaged).sum();
    let mut verdict = TargetVerdict {
        is_healthy: target.error.is_none() && problem.is_none(),
        waiting: if target.policy.fail_on == FailOn::Never {
            0
        } else {
            untriaged
        },
        ..TargetVerdict::default()
    };
    let findings = || {
        target.builds.iter().flat_map(|build| {
            let own = by_build.get(build.name.as_str()).into_iter().flatten();
            own.map(move |&finding| (finding, build, build.policy_for(&finding.id, target.policy)))
        })
    };
    let key = |finding: &StoredFinding| FindingIn {
        id: finding.id.clone(),
        build: finding.build.clone(),
    };
    let mut has_shown_bug = verdict.waiting > 0;
    for (finding, build, policy) in findings() {
        match build.rechecks.get(&finding.id) {
            Some(Recheck::Fails) if policy.stops(finding) => {
                has_shown_bug = true;
                verdict.failing.insert(finding.id.clone());
            }
            Some(Recheck::Passes)
                if finding.status.is_open() && verdict.is_healthy && untriaged == 0 =>
            {
                if build.on_base.is_none() || build.presence(&finding.id) == Some(&Presence::Lacks)
                {
                    verdict.fixed.insert(key(finding));
                } else {
                    verdict.fixed_by_change.insert(key(finding));
                }
            }
            // A crash that has no id yet may be this very bug.
            Some(Recheck::Passes) if verdict.is_healthy => {
                let doubt = Doubt::Inconclusive(
                    "a crash that waits for triage may be the same bug".to_owned(),
                );
                verdict.leave_open(finding, &doubt, policy);
            }
            Some(Recheck::Unknown(doubt)) => verdict.leave_open(finding, doubt, policy),
            Some(Recheck::Fails | Recheck::Passes) | None => {}
        }
    }
    // A new or regressed finding fails the gate until it is reported or fixed, whichever run found it.
    let news =
        findings().filter(|(finding, _, policy)| finding.status.is_news() && policy.stops(finding));
    verdict.news = news.map(|(finding, ..)| key(finding)).collect();
    if has_shown_bug {
        verdict.caveat = problem;
    } else {
        verdict.problem = problem;
    }
    verdict
}

impl TargetVerdict {
    fn leave_open(&mut self, finding: &StoredFinding, doubt: &Doubt, policy: Policy) {
        let is_obstacle = matches!(doubt, Doubt::NoTime | Doubt::Obstacle(_));
        // A fixed finding is only checked for a regression, so it is enough that its inputs ran.
        if *doubt == Doubt::NeverFailed || !is_obstacle && !finding.status.is_open() {
            return;
        }
        let is_obstructed = is_obstacle && !finding.is_suppressed;
        self.obstructed += usize::from(is_obstructed);
        self.undecided.push(Undecided {
            id: finding.id.clone(),
            class: finding.class.word().to_owned(),
            reason: doubt.to_string(),
            is_blocking: is_obstructed
                || policy.stops(finding) && !matches!(doubt, Doubt::Excluded(_)),
        });
    }
}
