//! The steps that every search goes through: join the remote, start triage, supervise the engine,
//! finish triage, and leave the remote. The driver owns the deadline, the signals and all printing.

use std::path::Path;
use std::time::{Duration, Instant};

use anyhow::Result;
use cgfuzz_base::console::Console;
use cgfuzz_base::interrupts;
use cgfuzz_triage::cli::findings;
use cgfuzz_triage::pipeline::{Outcome, Pipeline};
use cgfuzz_triage::remote::{Arrivals, SyncReport, Syncer};
use cgfuzz_triage::store::Store;
use cgfuzz_triage::subject::{AnyTarget, Subject};

use super::{FuzzTarget, Recorder, SearchOptions, fleet};
use crate::engine::{Engine, Statistics, StopReason};

const TICK: Duration = Duration::from_millis(50);
/// The live line shows the mean speed over about this long.
const SPEED_WINDOW: Duration = Duration::from_secs(1);
/// The last exchange with the remote gets this long, even if the supervisor has no time left.
const LEAST_SYNC_TIME: Duration = Duration::from_secs(2);

/// Lets the caller watch a search, stop it early, and limit its triage time.
pub trait Supervisor {
    /// Called at every tick. A reason that it returns stops the search.
    fn watch(&mut self, statistics: &Statistics) -> Option<StopReason>;

    /// How long triage may go on. It is asked once the search has ended.
    fn triage_limit(&self) -> Duration {
        Duration::MAX
    }
}

pub struct SearchResult {
    pub statistics: Statistics,
    pub triage: Outcome,
    pub sync: Option<SyncReport>,
}

pub struct SearchDriver<'a> {
    pub options: &'a SearchOptions,
    pub store: &'a Store,
    pub console: &'a mut Console,
    pub recorder: Option<&'a mut Recorder>,
    pub supervisor: Option<&'a mut dyn Supervisor>,
    /// Prints nothing while the engine runs.
    pub is_quiet: bool,
    /// If false, triage is dropped when the engine ends, and its outcome is empty.
    pub finishes_triage: bool,
    syncer: Option<Syncer>,
}

impl<'a> SearchDriver<'a> {
    pub fn new(options: &'a SearchOptions, store: &'a Store, console: &'a mut Console) -> Self {
        Self {
            options,
            store,
            console,
            recorder: None,
            supervisor: None,
            is_quiet: false,
            finishes_triage: true,
            syncer: None,
        }
    }

    /// Starts syncing, if the options name a remote. Returns the inputs that will come from it.
    pub(super) fn join_remote(
        &mut self,
        subject: &Subject<impl Clone + Into<AnyTarget>>,
        corpus: &Path,
        max_size: usize,
    ) -> Result<Option<Arrivals>> {
        if let Some(options) = &self.options.sync {
            self.syncer = fleet::join(options, subject, self.store, corpus, max_size)?;
        }
        Ok(self.syncer.as_ref().map(Syncer::arrivals))
    }

    /// Runs the engine that `start` makes, with triage beside it and after it.
    pub(super) fn run<E: Engine>(
        mut self,
        target: &dyn FuzzTarget,
        start: impl FnOnce(&Pipeline, &mut Console) -> Result<E>,
    ) -> Result<(SearchResult, E::Output)> {
        let pipeline = target.start_triage(self.options, self.store)?;
        let searched =
            start(&pipeline, self.console).and_then(|engine| self.supervise(engine, &pipeline));
        // What was found before an error is still worth finishing, so errors wait until the end.
        let mut triage = if self.finishes_triage {
            let time = self.options.triage_time.min(self.time_left());
            findings::conclude(pipeline, Some(time), self.console)
        } else {
            Ok(Outcome::default())
        };
        let sync = self.leave_remote(triage.as_mut().unwrap_or(&mut Outcome::default()))?;
        let (statistics, output) = searched?;
        let result = SearchResult {
            statistics,
            triage: triage?,
            sync,
        };
        Ok((result, output))
    }

    fn time_left(&self) -> Duration {
        let supervisor = self.supervisor.as_deref();
        supervisor.map_or(Duration::MAX, Supervisor::triage_limit)
    }

    fn leave_remote(&mut self, triage: &mut Outcome) -> Result<Option<SyncReport>> {
        let (Some(syncer), Some(options)) = (&self.syncer, &self.options.sync) else {
            return Ok(None);
        };
        let time_left = self.time_left().max(LEAST_SYNC_TIME);
        let patience = options.sync_timeout.min(time_left);
        fleet::leave(syncer, patience, triage, self.console).map(Some)
    }

    fn supervise<E: Engine>(
        &mut self,
        engine: E,
        pipeline: &Pipeline,
    ) -> Result<(Statistics, E::Output)> {
        let mut speedometer = Speedometer::default();
        // This restarts the progress timer, or a long build would make the first line due at once.
        self.console.end_progress();
        let deadline = self.options.stop.time.unwrap_or(Duration::MAX);
        let time_left = || deadline.saturating_sub(engine.elapsed());
        while !engine.wait(time_left().clamp(TICK / 50, TICK)) {
            if let Some(reason) = self.reason_to_stop(engine.elapsed(), pipeline) {
                engine.stop(reason);
            }
            let statistics = engine.statistics();
            self.tend_link(&statistics, pipeline);
            // No sample is taken while the stored corpus is being run, since its coverage is not new.
            if let Some(recorder) = &mut self.recorder
                && statistics.turns > 0
            {
                recorder.tick(&statistics, pipeline.findings_failed());
            }
            if let Some(supervisor) = &mut self.supervisor
                && let Some(reason) = supervisor.watch(&statistics)
            {
                engine.stop(reason);
            }
            if !self.is_quiet {
                for warning in engine.take_warnings() {
                    self.console.warn(&warning);
                }
                self.show_progress(&statistics, &mut speedometer, pipeline);
            }
        }
        self.console.end_progress();
        if !self.is_quiet {
            for warning in engine.take_warnings() {
                self.console.warn(&warning);
            }
        }
        let (statistics, output) = engine.finish()?;
        self.tend_link(&statistics, pipeline);
        if let Some(recorder) = &mut self.recorder {
            recorder.finish(&statistics, pipeline.findings_failed(), self.console);
        }
        Ok((statistics, output))
    }

    /// The engine counts iterations itself, so only the other conditions are checked here.
    fn reason_to_stop(&self, elapsed: Duration, pipeline: &Pipeline) -> Option<StopReason> {
        let stop = self.options.stop;
        if interrupts::count() > 0 {
            Some(StopReason::Interrupted)
        } else if pipeline.has_failed() {
            Some(StopReason::Error)
        } else if stop.at_first_finding && pipeline.search_has_found() {
            Some(StopReason::FirstFinding)
        } else {
            (elapsed >= stop.time?).then_some(StopReason::Time)
        }
    }

    fn tend_link(&mut self, statistics: &Statistics, pipeline: &Pipeline) {
        if let Some(syncer) = &self.syncer {
            syncer.tend(
                fleet::progress(statistics, pipeline.findings_failed()),
                pipeline,
            );
            for warning in syncer.take_warnings() {
                self.console.warn(&warning);
            }
        }
    }

    fn show_progress(
        &mut self,
        statistics: &Statistics,
        speedometer: &mut Speedometer,
        pipeline: &Pipeline,
    ) {
        for event in pipeline.take_events() {
            findings::announce(self.console, &event);
        }
        let stop = self.options.stop;
        let by_time = stop
            .time
            .map(|time| statistics.seconds / time.as_secs_f64());
        let by_count = stop
            .iterations
            .map(|count| statistics.executions as f64 / count.max(1) as f64);
        let done = by_time.into_iter().chain(by_count).reduce(f64::max);
        let speed = speedometer.update(statistics.executions);
        let line = statistics.live_line(speed, pipeline.findings_failed());
        self.console.progress(done, &line);
    }
}

#[derive(Default)]
struct Speedometer {
    /// When the current window began, and the executions until then.
    window_start: Option<(Instant, u64)>,
    last_window_speed: Option<f64>,
}

impl Speedometer {
    /// Returns the executions per second.
    fn update(&mut self, executions: u64) -> f64 {
        let now = (Instant::now(), executions);
        let (since, before) = *self.window_start.get_or_insert(now);
        let speed = (executions - before) as f64 / since.elapsed().max(TICK).as_secs_f64();
        if since.elapsed() >= SPEED_WINDOW {
            self.window_start = Some(now);
            self.last_window_speed = Some(speed);
        }
        self.last_window_speed.unwrap_or(speed)
    }
}
