//! Finds the first commit that has a finding.
//!
//! It follows first parents, and enters a merged branch only if the merge is to blame. The two ends are built only
//! if the answer lies beside them, and one build answers for all the findings of a target.

use std::time::Instant;

use anyhow::{Result, bail, ensure};
use cgfuzz_base::console::Console;
use cgfuzz_base::interrupts;
use cgfuzz_triage::gate::Presence;
use cgfuzz_triage::store::FirstCommit;

use super::config::TargetConfig;
use super::revisions::{Checkouts, Revisions, Sighting, Wanted};
use crate::history::probes::{self, Candidate, Mark, Step};
use crate::history::{Commit, short};

/// After this many commits without an answer, the newest is built, in case none can be.
const SKIPS_BEFORE_DOUBT: usize = 3;
const MOST_SKIPS: usize = 24;

#[derive(Debug)]
pub enum Answer {
    First {
        commit: FirstCommit,
        /// Why the bug may be older than the finding.
        caveat: Option<String>,
    },
    /// One of these is the first, and they could not be told apart. They are in the order of the history.
    Among(Vec<String>),
    /// This commit, which was taken for good, has the finding.
    Older(String),
    /// This commit, which was taken for bad, does not show the finding.
    Absent(String, Presence),
}

/// A commit that has been built, or has failed to.
pub struct Trial {
    pub commit: String,
    /// One for each wanted finding.
    pub sightings: Vec<Sighting>,
}

pub struct Bisection<'a> {
    pub revisions: &'a Revisions,
    pub target: &'a TargetConfig,
    pub wanted: &'a [Wanted],
    pub end: Instant,
    /// The user has named the good commit, so it counts as good even if it cannot be built.
    pub trusts_good: bool,
    pub console: &'a Console,
    pub trials: Vec<Trial>,
}

/// One search through the history.
#[derive(Clone, Copy)]
struct Question {
    /// The index of the finding among the wanted ones.
    finding: usize,
    /// What a commit counts as if another bug ends the input there, or if it only fails in a borrowed file.
    doubtful: Mark,
}

impl Bisection<'_> {
    /// `good` and `bad` are full hashes.
    pub fn find(&mut self, finding: usize, good: &str, bad: &str) -> Result<Answer> {
        let mut question = Question {
            finding,
            doubtful: Mark::Good,
        };
        let (answer, before) = self.search(question, good, bad)?;
        let (Answer::First { commit, .. }, Some(before)) = (&answer, before) else {
            return Ok(answer);
        };
        let sighting = self.sighting(finding, &before)?;
        if !self.is_doubtful(&sighting) {
            return Ok(answer);
        }
        // The bug may have come before that which hides it, or before the harness that shows it.
        question.doubtful = Mark::Bad;
        if self.mark(question, good)? != Mark::Bad
            && let (Answer::First { commit, caveat }, _) = self.search(question, good, &before)?
            && self.sighting(finding, &commit.commit)?.presence == Presence::Has
        {
            return Ok(Answer::First { commit, caveat });
        }
        let caveat = match sighting.presence {
            Presence::Hidden(other) => Some(format!(
                "before it the input ends at another bug, {other}, which may have hidden this one"
            )),
            _ => sighting.borrowed.map(|file| {
                let file = file.display();
                format!("the commit before it lacks {file} and was built with today's, so the bug may have been in other code before")
            }),
        };
        Ok(Answer::First {
            commit: commit.clone(),
            caveat,
        })
    }

    /// Also returns the parent of the first commit.
    fn search(
        &mut self,
        question: Question,
        good: &str,
        bad: &str,
    ) -> Result<(Answer, Option<String>)> {
        let repository = &self.revisions.repository;
        let mut line = repository.line_to(bad, &[good])?;
        ensure!(
            !line.is_empty(),
            "the good commit {} already contains {}; name an older one",
            short(good),
            short(bad)
        );
        let mut merge: Option<Commit> = None;
        loop {
            let open = self.narrow(question, &line)?;
            let first = open[open.len() - 1].clone();
            if self.mark(question, &first.hash)? != Mark::Bad {
                let presence = self.sighting(question.finding, &first.hash)?.presence;
                return Ok((Answer::Absent(first.hash, presence), None));
            }
            let mut among: Vec<_> = open.iter().map(|commit| commit.hash.clone()).collect();
            if let Some(before) = open[0].parents.first() {
                match (self.mark(question, before)?, &merge) {
                    // The branch began when the bug was there, and its merge brought the bug back.
                    (Mark::Bad, Some(merge)) => return Ok((first_is(merge), None)),
                    (Mark::Bad, None) => return Ok((Answer::Older(before.clone()), None)),
                    (Mark::Skipped, None) if !self.trusts_good => among.insert(0, before.clone()),
                    _ => {}
                }
            } else if let Some(advice) = repository.fetch_advice() {
                bail!("the history ends at {}; {advice}", short(&open[0].hash));
            }
            if among.len() > 1 {
                return Ok((Answer::Among(among), None));
            }
            let mut branch = Vec::new();
            let mut unbuilt = Vec::new();
            for tip in first.parents.iter().skip(1) {
                branch = repository.line_to(tip, &[good, &first.parents[0]])?;
                if self.has_finding(question, &mut branch, &mut unbuilt)? {
                    break;
                }
                branch.clear();
            }
            if branch.is_empty() && unbuilt.is_empty() {
                return Ok((first_is(&first), first.parents.first().cloned()));
            } else if branch.is_empty() {
                unbuilt.reverse();
                unbuilt.push(first.hash);
                return Ok((Answer::Among(unbuilt), None));
            }
            line = branch;
            merge = Some(first);
        }
    }

    /// Whether the newest commit of a merged branch that can be built has the finding. The branch then ends there.
    /// The newer ones, which cannot be built, move to `unbuilt`.
    fn has_finding(
        &mut self,
        question: Question,
        branch: &mut Vec<Commit>,
        unbuilt: &mut Vec<String>,
    ) -> Result<bool> {
        while let Some(tip) = branch.last() {
            check_skips(unbuilt.len())?;
            match self.mark(question, &tip.hash)? {
                Mark::Skipped => unbuilt.extend(branch.pop().map(|commit| commit.hash)),
                mark => return Ok(mark == Mark::Bad),
            }
        }
        Ok(false)
    }

    /// Builds commits until none is left that could tell more. Returns those that may be the first.
    fn narrow<'c>(&mut self, question: Question, line: &'c [Commit]) -> Result<&'c [Commit]> {
        loop {
            let candidate = |commit: &Commit| Candidate {
                is_cosmetic: commit.is_cosmetic,
                mark: self.known_mark(question, &commit.hash),
            };
            let candidates: Vec<_> = line.iter().map(candidate).collect();
            let index = match probes::next(&candidates) {
                Step::Try(index) => index,
                Step::Done(open) => return Ok(&line[open]),
            };
            let marks: Vec<_> = candidates.iter().filter_map(|commit| commit.mark).collect();
            let skips = marks.iter().filter(|&&mark| mark == Mark::Skipped).count();
            check_skips(skips)?;
            let tip = &line[line.len() - 1..];
            if skips == SKIPS_BEFORE_DOUBT
                && skips == marks.len()
                && self.mark(question, &tip[0].hash)? != Mark::Bad
            {
                return Ok(tip);
            }
            self.sighting(question.finding, &line[index].hash)?;
        }
    }

    /// A file that was never committed is borrowed by all commits alike, so it sets none apart.
    fn is_doubtful(&self, sighting: &Sighting) -> bool {
        match (&sighting.presence, &sighting.borrowed) {
            (Presence::Has, Some(file)) => !self.revisions.repository.tracked(file).is_empty(),
            (presence, _) => matches!(presence, Presence::Hidden(_)),
        }
    }

    fn known_mark(&self, question: Question, commit: &str) -> Option<Mark> {
        let trial = self.trials.iter().find(|trial| trial.commit == commit)?;
        let sighting = &trial.sightings[question.finding];
        Some(match sighting.presence {
            _ if self.is_doubtful(sighting) => question.doubtful,
            Presence::Has => Mark::Bad,
            Presence::Lacks => Mark::Good,
            _ => Mark::Skipped,
        })
    }

    fn mark(&mut self, question: Question, commit: &str) -> Result<Mark> {
        self.sighting(question.finding, commit)?;
        Ok(self.known_mark(question, commit).unwrap_or(Mark::Skipped))
    }

    /// Builds the commit, unless that has been done.
    pub fn sighting(&mut self, finding: usize, commit: &str) -> Result<Sighting> {
        if let Some(trial) = self.trials.iter().find(|trial| trial.commit == commit) {
            return Ok(trial.sightings[finding].clone());
        }
        self.check_time()?;
        let wanted: Vec<_> = self.wanted.iter().collect();
        let sightings = self
            .revisions
            .build(commit, self.target, &mut Checkouts::default(), self.end)
            .and_then(|built| built.look_for(&wanted, self.end))
            .unwrap_or_else(|error| {
                let failure = Presence::Unknown(format!("it cannot be built: {error:#}"));
                vec![failure.into(); wanted.len()]
            });
        let sighting = sightings[finding].clone();
        // A build that was cut off says nothing about its commit.
        if matches!(sighting.presence, Presence::Unknown(_)) {
            self.check_time()?;
        }
        let result = sighting.presence.to_string();
        let result = result.lines().next().unwrap_or_default();
        self.console.note(&format!("{}: {result}", short(commit)));
        self.trials.push(Trial {
            commit: commit.to_owned(),
            sightings,
        });
        Ok(sighting)
    }

    fn check_time(&self) -> Result<()> {
        ensure!(interrupts::count() == 0, "the search was interrupted");
        ensure!(Instant::now() < self.end, "the time was up");
        Ok(())
    }
}

fn check_skips(skips: usize) -> Result<()> {
    ensure!(
        skips < MOST_SKIPS,
        "{skips} commits could not be built or run, so the search was given up"
    );
    Ok(())
}

fn first_is(commit: &Commit) -> Answer {
    Answer::First {
        commit: FirstCommit {
            commit: commit.hash.clone(),
            subject: cgfuzz_base::secrets::mask(&commit.subject),
        },
        caveat: None,
    }
}

impl Answer {
    /// A sentence without its full stop, on the finding `id`.
    pub fn describe(&self, id: &str) -> String {
        match self {
            Self::First { commit, caveat } => {
                let caveat = caveat.as_ref().map(|caveat| format!("; {caveat}"));
                format!(
                    "{id} was introduced by {commit}{}",
                    caveat.unwrap_or_default()
                )
            }
            Self::Among(commits) => {
                let hashes: Vec<_> = commits.iter().map(|hash| short(hash)).collect();
                format!(
                    "{id} came with one of {}, of which only the last could be built and run",
                    hashes.join(", ")
                )
            }
            Self::Older(commit) => format!("{id} is already in {}", short(commit)),
            Self::Absent(commit, presence) => {
                format!("{id} does not show at {}: {presence}", short(commit))
            }
        }
    }
}
