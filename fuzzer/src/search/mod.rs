//! Supervises one search: starts the engine, owns the deadline and the signals, and does all the printing.

mod checks;
mod course;
mod fleet;
mod health;
mod job;
mod options;
mod stats;
mod summary;

use std::time::{Duration, Instant};

use anyhow::Result;
use cgfuzz_base::console::Console;
use cgfuzz_base::interrupts;
use cgfuzz_base::text::plural;
use cgfuzz_triage::pipeline::Pipeline;
pub use course::{SearchOptions, Supervisor};
pub use health::Health;
pub use job::{Job, Ready};
pub use options::{InputOptions, StopOptions};
pub use stats::{Recorder, StatsFile};
pub use summary::{Coverage, LineCount, Replies, Summary};

use crate::engine::{Engine, Plan, StopReason};

const TICK: Duration = Duration::from_millis(50);
/// The speed on the live line is that of about this long.
const SPEED_WINDOW: Duration = Duration::from_secs(1);

/// An engine at work, on a program or on a service.
pub trait Search {
    fn elapsed(&self) -> Duration;
    /// Waits up to `patience`, and says whether all workers have ended.
    fn wait(&self, patience: Duration) -> bool;
    fn stop(&self, reason: StopReason);
    fn summary(&self) -> Summary;
    fn take_warnings(&self) -> Vec<String>;
    /// How many turns corpus entries have had.
    fn rounds(&self) -> u64;
}

/// Searches until the plan, an interrupt or an error says to stop. `watch` is called at every tick.
pub fn run(
    plan: Plan,
    pipeline: &Pipeline,
    console: &mut Console,
    watch: &mut dyn FnMut(&Engine, &Summary, &mut Console),
) -> Result<Summary> {
    let (stop, has_coverage) = (plan.stop.clone(), plan.has_coverage());
    console.note(&announcement(&plan));
    if !has_coverage {
        console.warn("the target has no coverage instrumentation, so it is fuzzed blind; build it with `cgfuzz build`, or with CC='cgfuzz cc'");
    }
    let engine = Engine::start(plan, pipeline);
    supervise(
        &engine,
        &stop,
        pipeline,
        console,
        &mut |summary, console| watch(&engine, summary, console),
    );
    engine.finish()
}

/// Returns when the engine has ended. `tick` is called with the figures so far.
pub fn supervise(
    engine: &dyn Search,
    stop: &StopOptions,
    pipeline: &Pipeline,
    console: &mut Console,
    tick: &mut dyn FnMut(&Summary, &mut Console),
) {
    let mut speed = Speedometer::default();
    console.end_progress(); // the time of a build is no reason for a first line
    while !engine.wait(stop.time.map_or(TICK, |time| {
        time.saturating_sub(engine.elapsed()).clamp(TICK / 50, TICK)
    })) {
        engine
            .take_warnings()
            .iter()
            .for_each(|warning| console.warn(warning));
        pipeline
            .take_events()
            .iter()
            .for_each(|event| cgfuzz_triage::cli::findings::announce(console, event));
        if let Some(reason) = reason_to_stop(stop, engine, pipeline) {
            engine.stop(reason);
        }
        let summary = engine.summary();
        tick(&summary, console);
        let by_time = stop.time.map(|time| summary.seconds / time.as_secs_f64());
        let by_count = stop
            .iterations
            .map(|count| summary.executions as f64 / count.max(1) as f64);
        let line = summary.live_line(speed.update(summary.executions), pipeline.findings_met());
        console.progress(by_time.into_iter().chain(by_count).reduce(f64::max), &line);
    }
    console.end_progress();
    engine
        .take_warnings()
        .iter()
        .for_each(|warning| console.warn(warning));
}

fn announcement(plan: &Plan) -> String {
    let ending = match plan.stop {
        StopOptions {
            time: None,
            iterations: None,
            plateau: None,
            stop_on_first: false,
        } => "; Ctrl-C ends it",
        _ => "",
    };
    format!(
        "fuzzing with {}, from {} and {} in {} (--rng-seed {}){ending}",
        plural(plan.workers, "worker"),
        plural(plan.seeds.len(), "seed"),
        plural(plan.stored.len(), "input"),
        plan.folder.path().display(),
        plan.rng_seed,
    )
}

pub fn reason_to_stop(
    stop: &StopOptions,
    engine: &dyn Search,
    pipeline: &Pipeline,
) -> Option<StopReason> {
    let reasons = [
        (interrupts::count() > 0, StopReason::Interrupted),
        (pipeline.has_failed(), StopReason::Error),
        (
            stop.stop_on_first && pipeline.search_has_found(),
            StopReason::FirstFinding,
        ),
        (
            stop.time.is_some_and(|time| engine.elapsed() >= time),
            StopReason::Time,
        ),
    ];
    reasons
        .into_iter()
        .find_map(|(applies, reason)| applies.then_some(reason))
}

#[derive(Default)]
struct Speedometer {
    mark: Option<(Instant, u64)>,
    settled: Option<f64>,
}

impl Speedometer {
    fn update(&mut self, executions: u64) -> f64 {
        let (since, before) = *self.mark.get_or_insert((Instant::now(), executions));
        let speed = (executions - before) as f64 / since.elapsed().max(TICK).as_secs_f64();
        if since.elapsed() >= SPEED_WINDOW {
            (self.mark, self.settled) = (Some((Instant::now(), executions)), Some(speed));
        }
        self.settled.unwrap_or(speed)
    }
}
