//! Gets the targets ready. Build commands run one at a time, since they share a source tree. Then the targets
//! are opened in parallel, which compiles them if need be and detects their kind.

use std::collections::HashMap;
use std::thread::{self, JoinHandle};
use std::time::{Duration, Instant, SystemTime};

use anyhow::{Result, anyhow};
use cgfuzz_base::console::Console;
use cgfuzz_base::{interrupts, threads};
use rustix::process::Pid;

use super::config::BuildCommands;
use super::target_run::TargetRun;
use super::{TICK, shell};
use crate::search::FuzzTarget;

/// Without a `build-timeout`, one target's build may take this share of the time that is left, so
/// that one that hangs leaves the others some.
const BUILD_SHARE: f64 = 0.6;
/// When opening a target times out, its processes are killed once a tick, for at most this many ticks.
const ENDING_TICKS: usize = 100;

/// The time for a build: its own timeout, or else `share` of the time until `end`.
fn limit(build: &BuildCommands, share: f64, end: Instant) -> Duration {
    let left = end.saturating_duration_since(Instant::now());
    build
        .timeout
        .map_or(left.mul_f64(share), |timeout| timeout.min(left))
}

fn run_commands(build: &BuildCommands, limit: Duration, console: &Console) -> Result<(), String> {
    let started = Instant::now();
    for command in &build.commands {
        if interrupts::count() > 0 {
            return Err("the job was interrupted before its build".to_owned());
        }
        console.note(&format!("building: {}", command.trim()));
        shell::run(command, limit.saturating_sub(started.elapsed()))
            .map_err(|error| format!("{error:#}"))?;
    }
    Ok(())
}

/// Runs a build outside a job, where only its own timeout limits it.
pub fn build_now(build: &BuildCommands, console: &Console) -> Result<(), String> {
    interrupts::listen();
    run_commands(build, build.timeout.unwrap_or(Duration::MAX), console)
}

/// Builds and opens every target. Each is then either usable or has an error.
pub fn all(
    shared: &BuildCommands,
    runs: &mut [TargetRun],
    cores: usize,
    end: Instant,
    console: &Console,
) {
    let started = SystemTime::now();
    if let Err(error) = run_commands(shared, limit(shared, 1.0, end), console) {
        console.error(&error);
        // No target is fuzzed, since the programs of an earlier build would not be the current
        // code.
        runs.iter_mut()
            .for_each(|run| run.error = Some(error.clone()));
        return;
    }
    let share = if runs.len() == 1 { 1.0 } else { BUILD_SHARE };
    let mut results = HashMap::new();
    for run in runs.iter_mut() {
        let build = &run.config.build;
        let result = results
            .entry(build.commands.clone())
            .or_insert_with(|| run_commands(build, limit(build, share, end), &run.console));
        if let Err(error) = result {
            run.fail(error);
        }
    }
    open_all(runs, cores, share, end);
    for run in runs.iter_mut() {
        let Some(target) = &run.target else {
            continue;
        };
        let commands = [shared.commands.as_slice(), &run.config.build.commands].concat();
        let checked = target
            .builds()
            .iter()
            .try_for_each(|build| build.target.check_built_by(&commands, started));
        if let Err(left_over) = checked {
            run.fail(&left_over.to_string());
        }
    }
}

fn open_all(runs: &mut [TargetRun], cores: usize, share: f64, end: Instant) {
    let mut waiting = runs.iter_mut().filter(|run| run.error.is_none());
    let mut running: Vec<Opening> = Vec::new();
    loop {
        running.retain_mut(|opening| !opening.settle());
        let room = if interrupts::count() > 0 {
            0
        } else {
            cores - running.len()
        };
        running.extend(waiting.by_ref().take(room).map(|run| {
            let limit = limit(&run.config.build, share, end);
            Opening::start(run, limit)
        }));
        if running.is_empty() {
            return;
        }
        thread::sleep(TICK);
    }
}

/// A thread that opens one target. It may be stuck in a compiler, so it is not waited for past `limit`.
struct Opening<'a> {
    run: &'a mut TargetRun,
    thread: Option<JoinHandle<Result<Box<dyn FuzzTarget>>>>,
    thread_id: Option<Pid>,
    started: Instant,
    limit: Duration,
}

impl<'a> Opening<'a> {
    fn start(run: &'a mut TargetRun, limit: Duration) -> Self {
        let config = run.config.clone();
        let mut console = Console::named(&config.name);
        let (sender, thread_id) = std::sync::mpsc::channel();
        let thread = threads::spawn(move || {
            let _ = sender.send(rustix::thread::gettid());
            config.kind.open(&config.search, &mut console)
        });
        let thread = thread
            .inspect_err(|error| run.fail(&error.to_string()))
            .ok();
        Self {
            run,
            thread,
            thread_id: thread_id.recv().ok(),
            started: Instant::now(),
            limit,
        }
    }

    /// Stores the result if the thread has ended or is past its limit, and returns whether it did.
    fn settle(&mut self) -> bool {
        if self.thread.is_none() {
            return true;
        }
        let opened = match self.thread.take_if(|thread| thread.is_finished()) {
            Some(thread) => thread
                .join()
                .unwrap_or_else(|_| Err(anyhow!("opening it hit an internal error"))),
            None if interrupts::count() == 0 && self.started.elapsed() < self.limit => {
                return false;
            }
            None => {
                // A build has several steps, and may go on to the next when one is ended.
                for _ in 0..ENDING_TICKS {
                    if self
                        .thread
                        .as_ref()
                        .is_some_and(|thread| !thread.is_finished())
                    {
                        self.thread_id.into_iter().for_each(shell::end_descendants);
                        thread::sleep(TICK);
                    }
                }
                Err(anyhow!(
                    "compiling and starting it {}",
                    shell::out_of_time(self.limit)
                ))
            }
        };
        match opened {
            Ok(target) => self.run.target = Some(target),
            Err(error) => self.run.fail(&cgfuzz_triage::cli::describe(&error)),
        }
        true
    }
}
