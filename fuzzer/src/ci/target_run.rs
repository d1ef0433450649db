//! One target's state during a job: its turns, its unfinished triage, and the pruning of its corpus.

use std::path::{Path, PathBuf};
use std::time::Duration;

use cgfuzz_base::console::Console;
use cgfuzz_base::{Cancel, interrupts};
use cgfuzz_triage::cli::{describe, findings};
use cgfuzz_triage::gate::problem::Problem;
use cgfuzz_triage::gate::{BuildEvidence, Doubt, Recheck, TargetEvidence};
use cgfuzz_triage::pipeline::Outcome;
use cgfuzz_triage::store::{Record, Status, Store};

use super::config::TargetConfig;
use super::coverage::TargetLines;
use super::prune;
use crate::coverage::CoverageReport;
use crate::engine::StopReason;
use crate::search::{
    FuzzTarget, Health, Measurement, Recorder, SearchDriver, StatsFile, Supervisor, TargetKind,
};

pub struct TargetRun {
    pub config: TargetConfig,
    pub console: Console,
    pub recorder: Recorder,
    /// `None` until it is built or started.
    pub target: Option<Box<dyn FuzzTarget>>,
    pub error: Option<String>,
    /// What its turns have learnt of each build.
    builds: Vec<BuildEvidence>,
    health: Option<Health>,
    /// The measurement behind `lines`.
    pub coverage: Option<CoverageReport>,
    failing_inputs: Vec<PathBuf>,
    /// How many inputs pruning removed.
    pub pruned: usize,
    pub turns: u64,
    /// Its line coverage at the job's end, or why that was not measured.
    pub lines: Option<Result<TargetLines, String>>,
    /// How many findings still wait to be minimized, replayed or explained.
    unfinished: usize,
    /// The corpus, if it is to be pruned. One that the user named never is, since it may be in
    /// version control.
    prunable: Option<PathBuf>,
}

impl TargetRun {
    pub fn new(
        mut config: TargetConfig,
        state: &Path,
        store: &Store,
        stats_file: &StatsFile,
    ) -> Self {
        let own = state.join("corpus").join(&config.name);
        let prunable = (config.prunes && config.search.corpus.is_none()).then(|| own.clone());
        config.search.corpus.get_or_insert(own);
        Self {
            console: Console::named(&config.name),
            recorder: Recorder::new(store, &config.name, Some(stats_file.clone())),
            config,
            target: None,
            error: None,
            builds: Vec::new(),
            health: None,
            coverage: None,
            failing_inputs: Vec::new(),
            pruned: 0,
            turns: 0,
            lines: None,
            unfinished: 0,
            prunable,
        }
    }

    pub fn fail(&mut self, error: &str) {
        self.console.error(error);
        self.error.get_or_insert_with(|| error.to_owned());
    }

    pub fn is_usable(&self) -> bool {
        self.target.is_some() && self.error.is_none()
    }

    /// Whether it is a program, and has been built.
    pub fn is_program(&self) -> bool {
        self.target.is_some() && matches!(self.config.kind, TargetKind::Program(_))
    }

    /// Has the inputs of its findings measured with the corpus, since a changed line that fails has been reached.
    pub fn measure_findings_too(&mut self, store: &Store, records: &[Record]) {
        let is_ours =
            |record: &&Record| record.is_of(&self.config.name) && record.status != Status::Fixed;
        let inputs = records
            .iter()
            .filter(is_ours)
            .map(|record| store.path(&record.id, "bin"));
        self.failing_inputs = inputs.filter(|input| input.is_file()).collect();
    }

    pub fn untriaged(&self) -> usize {
        self.builds.iter().map(|build| build.untriaged).sum()
    }

    fn absorb(&mut self, outcome: Outcome) {
        self.unfinished = outcome.unminimized + outcome.unexplained;
        if self.builds.is_empty() {
            self.builds = outcome.builds;
        } else {
            self.builds
                .iter_mut()
                .zip(outcome.builds)
                .for_each(|(build, later)| build.extend(later));
        }
    }

    /// Fuzzes for at most `time`. Returns whether the target is done for this job, because it failed or met
    /// one of its own stop conditions, which count over all its turns.
    pub fn take_turn(
        &mut self,
        store: &Store,
        workers: usize,
        time: Duration,
        supervisor: &mut dyn Supervisor,
    ) -> bool {
        let Some(target) = &mut self.target else {
            return true;
        };
        let mut options = self.config.search.clone();
        let (seconds, executions) = self
            .recorder
            .total()
            .map_or((0.0, 0), |sum| (sum.seconds, sum.executions));
        let stop = &mut options.stop;
        let own_time = stop
            .time
            .map(|time| time.saturating_sub(Duration::from_secs_f64(seconds)));
        stop.time = Some(own_time.unwrap_or(time).min(time));
        stop.iterations = stop
            .iterations
            .map(|count| count.saturating_sub(executions));
        options.workers = workers;
        options.rng_seed = options.rng_seed.map(|seed| seed.wrapping_add(self.turns));
        self.turns += 1;
        let mut driver = SearchDriver::new(&options, store, &mut self.console);
        driver.recorder = Some(&mut self.recorder);
        driver.supervisor = Some(supervisor);
        match target.fuzz(driver) {
            Ok(result) => {
                let statistics = result.statistics;
                self.absorb(result.triage);
                let has_ended = matches!(
                    statistics.stop_reason,
                    Some(
                        StopReason::Iterations
                            | StopReason::Plateau
                            | StopReason::FirstFinding
                            | StopReason::Error
                    )
                );
                has_ended || own_time.is_some_and(|time| statistics.seconds >= time.as_secs_f64())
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
        self.is_usable() && (self.untriaged() + self.unfinished > 0 || has_unchecked)
    }

    pub fn finish_triage(&mut self, store: &Store, workers: usize, time: Duration) {
        let Some(target) = &self.target else { return };
        let mut options = self.config.search.clone();
        options.workers = options.workers.min(workers);
        let pipeline = target.start_triage(&options, store);
        let time = Some(time.min(options.triage_time));
        match pipeline
            .and_then(|pipeline| Ok(findings::conclude(pipeline, time, &mut self.console)?))
        {
            Ok(outcome) => self.absorb(outcome),
            Err(error) => self.fail(&describe(&error)),
        }
    }

    /// Checks the target's health. To be called after its last turn.
    pub fn examine(&mut self, store: &Store) {
        let (Some(target), Some(total)) = (&self.target, self.recorder.total()) else {
            return;
        };
        match target.health(&self.config.search, total, &self.builds, store) {
            Ok(health) => self.health = Some(health),
            Err(error) => self.fail(&describe(&error)),
        }
    }

    /// What the gate needs to judge this target.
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
        TargetEvidence {
            policy: self.config.search.policy,
            error: self.error.clone(),
            builds,
        }
    }

    /// A corpus that could not be pruned is still a good one, so that is only a warning.
    pub fn prune(&mut self, cancel: &Cancel) {
        let builds = self
            .target
            .as_deref()
            .map(FuzzTarget::builds)
            .unwrap_or_default();
        let (Some(program), Some(folder)) = (builds.first(), &self.prunable) else {
            return;
        };
        match prune::remove_redundant(program, folder, cancel) {
            Ok(count) => self.pruned = count,
            Err(_) if cancel.is_set() => self.console.warn("there was no time to prune the corpus"),
            Err(error) => self
                .console
                .warn(&format!("the corpus was not pruned: {error:#}")),
        }
    }

    /// Also for a target that shows nothing, since its blockers may say why.
    pub fn measurement(&mut self) -> Option<Measurement> {
        self.health.as_ref()?;
        self.target
            .as_mut()?
            .measurement(&self.config.search, &self.failing_inputs)
    }

    pub fn keep_baseline(&self, store: &Store) -> anyhow::Result<()> {
        self.health
            .as_ref()
            .map_or(Ok(()), |health| health.keep_as_baseline(store))
    }
}
