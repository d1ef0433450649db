//! A job's use of the git history: a pull request is compared with its base, and a nightly job bisects.

use std::time::{Duration, Instant};

use anyhow::Result;
use cgfuzz_base::console::Console;
use cgfuzz_triage::export::JobResult;
use cgfuzz_triage::gate::{JobVerdict, TargetEvidence};
use cgfuzz_triage::store::{Record, Store};
use serde_json::{Value, json};

use super::base::{Base, TIME_FOR_INPUTS};
use super::change::ChangeCoverage;
use super::config::JobConfig;
use super::nightly::Nightly;
use super::target_run::TargetRun;
use super::turns::Reserve;
use crate::history::short;

/// Says whether any of the findings, of the targets with these names, needs a build of another commit.
type HasWork = fn(&[Record], &[String]) -> bool;

/// Today's build may have come from a cache, so another commit's is expected to take this many times as long.
const BUILD_FACTOR: u32 = 2;
/// The least and the most of the time for searching that is set aside for building other commits.
const RESERVED_SHARES: (f64, f64) = (0.1, 0.4);
/// To check a commit out and run a few inputs takes about this long.
const OVERHEAD: Duration = Duration::from_secs(2);

#[derive(Default)]
pub struct Past {
    base: Option<Base>,
    nightly: Option<Nightly>,
    bisects: bool,
    /// The time that the build of another commit is expected to take.
    build_time: Duration,
    /// The same for all targets at all commits of the base.
    base_time: Duration,
    coverage: Option<ChangeCoverage>,
    bisections: Vec<String>,
}

impl Past {
    pub fn new(config: &JobConfig, console: &mut Console) -> Self {
        let source = config.source.clone();
        match &config.base {
            Some(revision) => Self {
                base: Some(Base::find(revision, source, &config.reports, console)),
                ..Self::default()
            },
            None => Self {
                nightly: Nightly::here(source),
                bisects: config.bisects,
                ..Self::default()
            },
        }
    }

    /// To be called once the targets are built, which took `build_time`.
    pub fn prepare(&mut self, runs: &mut [TargetRun], build_time: Duration) {
        self.build_time = build_time * BUILD_FACTOR + OVERHEAD;
        let programs = runs.iter().filter(|run| run.is_program()).count() as u32;
        let commits = self.base.as_ref().map_or(0, |base| base.commits.len()) as u32;
        self.base_time = (build_time * BUILD_FACTOR + OVERHEAD * programs) * commits;
        if let Some(change) = self.base.as_ref().and_then(|base| base.change.as_ref()) {
            runs.iter_mut().for_each(|run| change.steer(run));
        }
    }

    /// The part of its `time` that the search must give up if it has a finding to look into.
    pub fn reserve<'a>(
        &self,
        runs: &[TargetRun],
        store: &'a Store,
        time: Duration,
    ) -> Option<Reserve<'a>> {
        let programs = runs.iter().filter(|run| run.is_program());
        let names: Vec<_> = programs.map(|run| run.config.name.clone()).collect();
        let (needed, has_work): (_, HasWork) = match (&self.base, &self.nightly) {
            (Some(base), _) if !base.commits.is_empty() => (
                self.base_time + TIME_FOR_INPUTS.0 * names.len() as u32,
                Base::has_work,
            ),
            (_, Some(nightly)) if self.bisects => (
                nightly.time_needed(store, &names, self.build_time)?,
                Nightly::has_work,
            ),
            _ => return None,
        };
        let (least, most) = RESERVED_SHARES;
        Some(Reserve {
            time: needed.clamp(time.mul_f64(least), time.mul_f64(most)),
            is_needed: Box::new(move || {
                store.list().is_ok_and(|all| has_work(&all.records, &names))
            }),
        })
    }

    pub fn has_change(&self) -> bool {
        self.base.as_ref().is_some_and(|base| base.change.is_some())
    }

    /// Adds what a pull request's base has to the evidence, which is in the order of `runs`.
    pub fn compare(
        &mut self,
        runs: &mut [TargetRun],
        evidence: &mut [TargetEvidence],
        store: &Store,
        end: Instant,
    ) -> Result<()> {
        let Some(base) = &mut self.base else {
            return Ok(());
        };
        let mut programs = runs.iter().filter(|run| run.is_program());
        // A line may have been reached in a target that could not be measured.
        if programs.clone().count() > 0 && programs.all(|run| run.coverage.is_some()) {
            let reports = runs.iter().filter_map(|run| run.coverage.as_ref());
            self.coverage = base.change.as_ref().map(|change| change.coverage(reports));
        }
        base.compare(runs, evidence, store, end, self.base_time)
    }

    /// Bisects a nightly job's new findings.
    pub fn bisect(
        &mut self,
        runs: &[TargetRun],
        store: &Store,
        records: &mut [Record],
        end: Instant,
    ) -> Result<()> {
        if let Some(nightly) = self.nightly.as_ref().filter(|_| self.bisects) {
            self.bisections = nightly.bisect(runs, store, records, end)?;
        }
        Ok(())
    }

    /// Stores that a nightly job has run the target on today's commit.
    pub fn note_run(&self, store: &Store, target: &str) -> Result<()> {
        let nightly = self.nightly.as_ref();
        nightly.map_or(Ok(()), |nightly| nightly.note_run(store, target))
    }

    pub fn describe(&self, verdict: &JobVerdict, job: &mut JobResult) {
        job.history.clone_from(&self.bisections);
        let Some(base) = &self.base else { return };
        job.excused = Some(verdict.excused.clone());
        if let Some(commit) = base.commits.first() {
            let count = verdict.excused.len();
            let excused = (count > 0).then(|| format!(" It has {count} of the findings too."));
            job.history.push(format!(
                "The base is {} ({}).{}",
                base.revision,
                short(commit),
                excused.unwrap_or_default()
            ));
        }
        for (id, file) in &base.new_inputs {
            job.history.push(format!(
                "The base has {id} too, but the change opens a new way to it: {} passes on the base and fails here. \
                 Either the change has a bug of its own at that place, or it lets new input reach the old one.",
                file.display()
            ));
        }
        for text in base.problem.iter().chain(&base.doubts) {
            let line = text.lines().next().unwrap_or_default();
            job.history.push(format!("Warning: {line}"));
        }
        if let Some(coverage) = &self.coverage {
            job.history.push(coverage.sentence());
            job.unreached_changes = coverage.listing();
        } else if self.has_change() {
            let sentence = "It was not measured which changed lines the inputs reach.";
            job.history.push(sentence.to_owned());
        }
    }

    /// The `base` of the job's JSON.
    pub fn base_json(&self, verdict: &JobVerdict) -> Value {
        self.base.as_ref().map_or(Value::Null, |base| {
            let files = base.new_inputs.iter();
            let new_inputs: Value = files
                .map(|(id, file)| json!({"id": id, "file": file.to_string_lossy()}))
                .collect();
            json!({
                "revision": base.revision, "commit": base.commits.first(), "problem": base.problem,
                "excused": verdict.excused, "changed_lines": self.coverage,
                "new_inputs": new_inputs,
            })
        })
    }
}
