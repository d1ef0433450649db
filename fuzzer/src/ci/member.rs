//! One target through a job: its turns, the triage that they leave, and the pruning of its corpus.

use std::path::{Path, PathBuf};
use std::time::Duration;

use cgfuzz_base::console::Console;
use cgfuzz_base::{Cancel, interrupts};
use cgfuzz_triage::cli::{describe, findings};
use cgfuzz_triage::gate::health::Problem;
use cgfuzz_triage::gate::{BuildEvidence, Doubt, Policy, Recheck, TargetEvidence};
use cgfuzz_triage::pipeline::Outcome;
use cgfuzz_triage::store::Store;

use super::config::TargetConfig;
use super::prune;
use super::work::Opened;
use crate::engine::StopReason;
use crate::search::{Health, Recorder, StatsFile, Supervisor};

pub struct Member {
    pub config: TargetConfig,
    pub console: Console,
    pub recorder: Recorder,
    pub ready: Option<Opened>,
    pub error: Option<String>,
    /// What its turns have learnt of each build.
    builds: Vec<BuildEvidence>,
    health: Option<Health>,
    pub pruned: usize,
    pub turns: u64,
    unpolished: usize,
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
            builds: Vec::new(),
            health: None,
            pruned: 0,
            turns: 0,
            unpolished: 0,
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

    pub fn untriaged(&self) -> usize {
        self.builds.iter().map(|build| build.untriaged).sum()
    }

    fn absorb(&mut self, outcome: Outcome) {
        self.unpolished = outcome.unpolished;
        if self.builds.is_empty() {
            self.builds = outcome.builds;
        } else {
            self.builds
                .iter_mut()
                .zip(outcome.builds)
                .for_each(|(build, later)| build.extend(later));
        }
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
        let Some(ready) = &self.ready else {
            return true;
        };
        let mut job = self.config.job.clone();
        let (seconds, executions) = self
            .recorder
            .total()
            .map_or((0.0, 0), |sum| (sum.seconds, sum.executions));
        job.set_workers(workers);
        let stop = &mut job.course_mut().stop;
        let own_time = stop
            .time
            .map(|time| time.saturating_sub(Duration::from_secs_f64(seconds)));
        stop.time = Some(own_time.unwrap_or(time).min(time));
        stop.iterations = stop
            .iterations
            .map(|count| count.saturating_sub(executions));
        *job.rng_seed() = job.rng_seed().map(|seed| seed.wrapping_add(self.turns));
        self.turns += 1;
        match job.fuzz(
            ready,
            store,
            &mut self.recorder,
            &mut self.console,
            supervisor,
        ) {
            Ok((summary, outcome)) => {
                self.absorb(outcome);
                let has_ended = matches!(
                    summary.stop_reason,
                    Some(
                        StopReason::Iterations
                            | StopReason::Plateau
                            | StopReason::FirstFinding
                            | StopReason::Error
                    )
                );
                has_ended || own_time.is_some_and(|time| summary.seconds >= time.as_secs_f64())
            }
            Err(error) => {
                self.fail(&describe(&error));
                true
            }
        }
    }

    pub fn has_triage_left(&self) -> bool {
        let mut rechecks = self.builds.iter().flat_map(|build| build.rechecks.values());
        let has_unchecked = self.builds.is_empty()
            || rechecks.any(|recheck| *recheck == Recheck::Unknown(Doubt::NoTime));
        self.is_usable() && (self.untriaged() + self.unpolished > 0 || has_unchecked)
    }

    pub fn finish_triage(&mut self, store: &Store, workers: usize, time: Duration) {
        let Some(ready) = &self.ready else { return };
        let mut job = self.config.job.clone();
        job.set_workers(job.workers().min(workers));
        let pipeline = job.start_triage(ready, store);
        let time = Some(time.min(job.course().triage_time));
        match pipeline
            .and_then(|pipeline| Ok(findings::conclude(pipeline, time, &mut self.console)?))
        {
            Ok(outcome) => self.absorb(outcome),
            Err(error) => self.fail(&describe(&error)),
        }
    }

    /// To be called after its last turn.
    pub fn examine(&mut self, store: &Store) {
        let (Some(ready), Some(total)) = (&self.ready, self.recorder.total()) else {
            return;
        };
        match self.config.job.health(ready, total, &self.builds, store) {
            Ok(health) => self.health = Some(health),
            Err(error) => self.fail(&describe(&error)),
        }
    }

    pub fn evidence(&mut self, is_replay: bool) -> TargetEvidence {
        if self.error.is_none() && self.health.is_none() && interrupts::count() > 0 {
            self.fail("the job was interrupted before it was fuzzed");
        }
        let mut builds = self.builds.clone();
        if builds.is_empty() {
            builds.push(BuildEvidence {
                name: self.config.name.clone(),
                ..BuildEvidence::default()
            });
        }
        match &self.health {
            Some(health) => health.add_to(&mut builds),
            None => builds[0].problem = self.error.is_none().then_some(Problem::NoInputRan),
        }
        let is_empty = self
            .recorder
            .total()
            .is_some_and(|total| total.starting_inputs == Some(0));
        if is_replay && is_empty && builds.iter().all(|build| build.rechecks.is_empty()) {
            builds[0].problem.get_or_insert(Problem::NothingToReplay);
        }
        let policy = Policy {
            fail_on: self.config.job.course().triage.fail_on,
            fail_on_timeout: self.config.policy.fail_on_timeout,
            fail_on_out_of_memory: self.config.policy.fail_on_out_of_memory,
        };
        TargetEvidence {
            policy,
            error: self.error.clone(),
            builds,
        }
    }

    /// A corpus that could not be pruned is still a good one, so that is only a warning.
    pub fn prune(&mut self, cancel: &Cancel) {
        let (Some(Opened::Program(ready)), Some(folder)) = (&self.ready, &self.prunable) else {
            return;
        };
        match prune::remove_redundant(&ready.subject, folder, cancel) {
            Ok(count) => self.pruned = count,
            Err(_) if cancel.is_set() => self.console.warn("there was no time to prune the corpus"),
            Err(error) => self
                .console
                .warn(&format!("the corpus was not pruned: {error:#}")),
        }
    }

    pub fn keep_baseline(&self, store: &Store) -> anyhow::Result<()> {
        self.health
            .as_ref()
            .map_or(Ok(()), |health| health.keep_as_baseline(store))
    }
}
