//! What the nightly job does with the history: it bisects new findings, back to a commit that it ran on before.

use std::time::{Duration, Instant};

use anyhow::Result;
use cgfuzz_base::console::Console;
use cgfuzz_triage::gate::Presence;
use cgfuzz_triage::pipeline::presence::Reproducer;
use cgfuzz_triage::store::{Record, Reproducibility, Status, Store};

use super::bisect::{Answer, Bisection};
use super::config::ConfigSource;
use super::revisions::{Revisions, Wanted};
use super::target_run::TargetRun;
use crate::history::short;

/// Besides those that halve the history, a bisection builds its ends, and may meet a broken commit.
const FURTHER_BUILDS: u32 = 3;

pub struct Nightly {
    revisions: Revisions,
    head: String,
}

/// The build of the target in which the finding is news that could be bisected.
fn build_to_bisect<'a>(record: &'a Record, target: &str) -> Option<&'a str> {
    let is_due = record.status != Status::Suppressed
        && record.reproducibility != Reproducibility::Never
        && record.introduced_by().is_none();
    let mut builds = record.targets.iter().filter(|_| is_due);
    let found = builds.find(|(build, own)| {
        own.status.is_news() && (*build == target || own.check_of.as_deref() == Some(target))
    });
    Some(found?.0)
}

impl Nightly {
    /// `None` outside a repository, and without git.
    pub fn here(config: Option<ConfigSource>) -> Option<Self> {
        let revisions = Revisions::here(config).ok()?;
        let head = revisions.repository.resolve("HEAD").ok()?;
        Some(Self { revisions, head })
    }

    /// The earlier commits that the job has run the target on, the latest last. Some may be missing from the clone.
    fn earlier(&self, store: &Store, target: &str) -> Vec<String> {
        let mut commits = store.revisions_run(target);
        commits.retain(|commit| *commit != self.head);
        commits
    }

    /// The time that a bisection is expected to take, if there is a commit to start one from.
    pub fn time_needed(
        &self,
        store: &Store,
        targets: &[String],
        build: Duration,
    ) -> Option<Duration> {
        let lasts = targets
            .iter()
            .filter_map(|name| self.earlier(store, name).pop());
        let mut lines =
            lasts.filter_map(|last| self.revisions.repository.line_to(&self.head, &[&last]).ok());
        let commits = lines.find(|line| !line.is_empty())?.len();
        Some(build * (commits.ilog2() + FURTHER_BUILDS))
    }

    pub fn has_work(records: &[Record], targets: &[String]) -> bool {
        let is_due = |record| {
            targets
                .iter()
                .any(|name| build_to_bisect(record, name).is_some())
        };
        records.iter().any(is_due)
    }

    /// Stores the first commit of each new finding, and returns a sentence on each that was looked into.
    pub fn bisect(
        &self,
        runs: &[TargetRun],
        store: &Store,
        records: &mut [Record],
        end: Instant,
    ) -> Result<Vec<String>> {
        let mut sentences = Vec::new();
        for run in runs.iter().filter(|run| run.is_program()) {
            let name = &run.config.name;
            let earlier = self.earlier(store, name);
            let load = |record: &Record| {
                let finding =
                    Reproducer::load(store, record, build_to_bisect(record, name)?).ok()?;
                Some(Wanted {
                    finding,
                    seen_at: None,
                })
            };
            let Some(last) = earlier.last() else { continue };
            let wanted: Vec<_> = records.iter().filter_map(load).collect();
            let mut bisection = Bisection {
                revisions: &self.revisions,
                target: &run.config,
                wanted: &wanted,
                end,
                trusts_good: false,
                console: &run.console,
                trials: Vec::new(),
            };
            for (index, wanted) in wanted.iter().enumerate() {
                let id = &wanted.finding.record.id;
                let answer = self.find(&mut bisection, index, &earlier, &run.console);
                let sentence = match &answer {
                    Ok(answer) => answer.describe(id),
                    Err(error) => format!(
                        "{id} was not bisected: {error:#}. Try `cgfuzz bisect {id} --good {}`",
                        short(last)
                    ),
                };
                run.console.note(&sentence);
                sentences.push(format!("{}.", sentence.lines().next().unwrap_or_default()));
                if let Ok(Answer::First { commit, .. }) = answer
                    && let Some(updated) = store.set_introduced_by(id, commit)?
                    && let Some(record) = records.iter_mut().find(|record| record.id == *id)
                {
                    *record = updated;
                }
            }
        }
        Ok(sentences)
    }

    /// A search may take several nights to find a bug. So if the last night's commit has it, the oldest is tried.
    fn find(
        &self,
        bisection: &mut Bisection,
        finding: usize,
        earlier: &[String],
        console: &Console,
    ) -> Result<Answer> {
        let repository = &self.revisions.repository;
        let mut usable = earlier
            .iter()
            .filter(|commit| repository.is_ancestor(commit, &self.head));
        let Some(last) = usable.next_back() else {
            let advice = repository
                .fetch_advice()
                .unwrap_or("was the history rewritten?");
            anyhow::bail!("no commit that the job ran on is in this history; {advice}");
        };
        let id = &bisection.wanted[finding].finding.record.id;
        console.note(&format!("bisecting {id}, back to {}", short(last)));
        // With uncommitted changes, it may be that no commit has the finding.
        if !repository.diff(&self.head, None)?.files.is_empty() {
            let presence = bisection.sighting(finding, &self.head)?.presence;
            if presence != Presence::Has {
                return Ok(Answer::Absent(self.head.clone(), presence));
            }
        }
        let mut bad = &self.head;
        for good in [last].into_iter().chain(usable.next()) {
            let sighting = bisection.sighting(finding, good)?;
            if sighting.presence != Presence::Has || sighting.borrowed.is_some() {
                return bisection.find(finding, good, bad);
            }
            bad = good;
        }
        Ok(Answer::Older(bad.clone()))
    }

    pub fn note_run(&self, store: &Store, target: &str) -> Result<()> {
        Ok(store.add_revision_run(target, &self.head)?)
    }
}
