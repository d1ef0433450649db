//! One target through a job: its turns, the triage that they leave, and the pruning of its corpus.

use std::collections::{BTreeSet, HashSet};
use std::fs;
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::Result;
use cgfuzz_runner::Session;
use cgfuzz_runner::session::{Cancel, Purpose};
use cgfuzz_triage::cli::console::Console;
use cgfuzz_triage::cli::{describe, findings, interrupts};
use cgfuzz_triage::files;
use cgfuzz_triage::pipeline::Outcome;
use cgfuzz_triage::store::Store;
use cgfuzz_triage::text::plural;

use super::config::TargetConfig;
use super::work::Opened;
use crate::cmin::{self, Keep};
use crate::engine::StopReason;
use crate::search::{Recorder, StatsFile, Supervisor};

pub struct Member {
    pub config: TargetConfig,
    pub console: Console,
    pub recorder: Recorder,
    pub ready: Option<Opened>,
    pub error: Option<String>,
    /// Whether a turn got past its starting inputs.
    pub has_mutated: bool,
    /// The ids of the findings that failed in this job, and of those that it found fixed.
    pub met: BTreeSet<String>,
    pub fixed: BTreeSet<String>,
    pub untriaged: usize,
    pub pruned: usize,
    pub turns: u64,
    unpolished: usize,
    has_rechecked: bool,
    /// A corpus in the state folder. One that the user named may be in version control.
    prunable: Option<PathBuf>,
}

impl Member {
    pub fn new(mut config: TargetConfig, state: &Path, store: &Store, figures: &StatsFile) -> Self {
        let own = state.join("corpus").join(&config.name);
        let prunable = (config.policy.prune && config.job.corpus().is_none()).then(|| own.clone());
        config.job.corpus().get_or_insert(own);
        Self {
            console: Console::named(&config.name),
            recorder: Recorder::new(store, &config.name, Some(figures.clone())),
            config,
            ready: None,
            error: None,
            has_mutated: false,
            met: BTreeSet::new(),
            fixed: BTreeSet::new(),
            untriaged: 0,
            pruned: 0,
            turns: 0,
            unpolished: 0,
            has_rechecked: false,
            prunable,
        }
    }

    pub fn fail(&mut self, error: &str) {
        self.console.error(error);
        self.error.get_or_insert_with(|| error.to_owned());
    }

    pub fn is_usable(&self) -> bool {
        self.ready.is_some() && self.error.is_none()
    }

    fn absorb(&mut self, outcome: Outcome) {
        self.met.extend(outcome.findings.into_iter().map(|record| record.id));
        self.fixed.extend(outcome.fixed);
        self.fixed.retain(|id| !self.met.contains(id));
        (self.untriaged, self.unpolished) = (outcome.untriaged, outcome.unpolished);
        self.has_rechecked |= outcome.unchecked == 0;
    }

    /// Fuzzes for at most `time`. Returns whether the target is done for this job: its own limits
    /// count over all its turns.
    pub fn take_turn(
        &mut self,
        store: &Store,
        workers: usize,
        time: Duration,
        supervisor: &mut dyn Supervisor,
    ) -> bool {
        let Some(ready) = &self.ready else { return true };
        let mut job = self.config.job.clone();
        let (seconds, executions) =
            self.recorder.total().map_or((0.0, 0), |sum| (sum.seconds, sum.executions));
        job.set_workers(workers);
        let stop = &mut job.course_mut().stop;
        let own_time = stop.time.map(|time| time.saturating_sub(Duration::from_secs_f64(seconds)));
        stop.time = Some(own_time.unwrap_or(time).min(time));
        stop.iterations = stop.iterations.map(|count| count.saturating_sub(executions));
        *job.rng_seed() = job.rng_seed().map(|seed| seed.wrapping_add(self.turns));
        self.turns += 1;
        match job.fuzz(ready, store, &mut self.recorder, &mut self.console, supervisor) {
            Ok((summary, outcome)) => {
                self.absorb(outcome);
                let is_content = matches!(
                    summary.stop_reason,
                    Some(StopReason::Iterations | StopReason::Plateau | StopReason::FirstFinding)
                );
                self.has_mutated |= is_content;
                is_content || own_time.is_some_and(|time| summary.seconds >= time.as_secs_f64())
            }
            Err(error) => {
                self.fail(&describe(&error));
                true
            }
        }
    }

    pub fn has_triage_left(&self) -> bool {
        self.is_usable() && (self.untriaged + self.unpolished > 0 || !self.has_rechecked)
    }

    pub fn finish_triage(&mut self, store: &Store, workers: usize, time: Duration) {
        let Some(ready) = &self.ready else { return };
        let mut job = self.config.job.clone();
        job.set_workers(job.workers().min(workers));
        let pipeline = job.start_triage(ready, store);
        let time = Some(time.min(job.course().triage_time));
        match pipeline.and_then(|pipeline| Ok(findings::conclude(pipeline, time, &mut self.console)?)) {
            Ok(outcome) => self.absorb(outcome),
            Err(error) => self.fail(&describe(&error)),
        }
    }

    /// A corpus that could not be pruned is still a good one, so that is only a warning.
    pub fn prune(&mut self, cancel: &Cancel) {
        match self.remove_redundant(cancel) {
            Ok(count) => self.pruned = count,
            Err(_) if cancel.is_set() => self.console.warn("there was no time to prune the corpus"),
            Err(error) => self.console.warn(&format!("the corpus was not pruned: {error:#}")),
        }
    }

    fn remove_redundant(&self, cancel: &Cancel) -> Result<usize> {
        let (Some(Opened::Program(ready)), Some(folder)) = (&self.ready, &self.prunable) else {
            return Ok(0);
        };
        let subject = &ready.subject;
        if !subject.target.has_edges() && !subject.target.has_lines() {
            return Ok(0);
        }
        let mut limits = subject.limits.clone();
        limits.cancel = cancel.clone();
        let mut session = Session::start(&subject.target, limits, Purpose::Search)?;
        // An input that a bug cuts short today has its coverage back after the fix.
        let mut failing = HashSet::new();
        let selection =
            cmin::select(&mut session, files::walk(folder)?, Keep::AllCounts, &mut |session, stop, _| {
                if stop.failure.is_some() {
                    failing.insert(folder.join(files::content_name(session.input(stop.index))));
                }
                if cancel.is_set() { Err(cgfuzz_runner::Error::Cancelled.into()) } else { Ok(()) }
            })?;
        let redundant =
            selection.dropped.iter().filter(|(path, _)| selection.edges > 0 && !failing.contains(path));
        Ok(redundant.filter(|(path, _)| fs::remove_file(path).is_ok()).count())
    }

    /// Makes it an error if the job did not do its work on this target, however that came about.
    pub fn check_work(&mut self, fails_gate: bool) {
        let (executions, passes) = self.recorder.total().map_or((0, 0), |sum| (sum.executions, sum.passes));
        let problem = match () {
            () if self.error.is_some() => return,
            () if !self.has_mutated && interrupts::count() > 0 => {
                "the job was interrupted before it was fuzzed".to_owned()
            }
            () if executions == 0 => "there was no time to fuzz it; raise --time".to_owned(),
            () if !self.has_mutated => "its starting inputs took all its time; raise --time".to_owned(),
            () if !self.has_rechecked => {
                "there was no time to re-check its findings; raise --time".to_owned()
            }
            () if passes == 0 && !fails_gate => format!(
                "every one of its {} failed, so nothing behind that bug was fuzzed",
                plural(executions as usize, "execution")
            ),
            () => return,
        };
        self.fail(&problem);
    }
}
