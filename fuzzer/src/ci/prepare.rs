//! Gets the targets ready. Build commands run one at a time, since they share a source tree. Then the targets
//! are opened in parallel, which compiles them if need be and detects their kind.

use std::sync::Arc;
use std::thread::{self, JoinHandle};
use std::time::{Duration, Instant, SystemTime};

use anyhow::{Result, anyhow, bail};
use cgfuzz_base::console::Console;
use cgfuzz_base::{interrupts, threads};
use cgfuzz_runner::build::shell;
use cgfuzz_triage::cli::configured::Builder;
use rustix::process::Pid;

use super::TICK;
use super::commands::{TargetBuild, Tree};
use super::config::{BuildCommands, TargetConfig};
use super::target_run::TargetRun;
use crate::search::{FuzzTarget, TargetKind};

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

/// Builds and opens a configured target in another checkout of the repository, such as a git worktree. The
/// absolute root of `tree` stands for the folder of `cgfuzz.toml` there.
///
/// The `build` commands run in that root, and the paths of `target`, `project`, `cflags` and `check` are taken from
/// there. Seeds, dictionaries and the corpus stay those of the working directory. Only `build-timeout` and an
/// interrupt limit the time.
fn open_under(
    tree: Arc<Tree>,
    target: &TargetConfig,
    console: &mut Console,
) -> Result<Box<dyn FuzzTarget>> {
    let build = TargetBuild {
        tree,
        ..target.build.clone()
    };
    let mut kind = target.kind.clone();
    let TargetKind::Program(program) = &mut kind else {
        bail!(
            "{} is a service, which can only be started in the working directory",
            target.name
        );
    };
    program.move_to(build.tree.root())?;
    program.target.builder = build.builder();
    kind.open(&target.search, console)
}

/// Builds and opens every target. Each is then either usable or has an error.
pub fn all(runs: &mut [TargetRun], cores: usize, end: Instant, console: &Console) {
    let started = SystemTime::now();
    let Some(first) = runs.first().map(|run| run.config.build.clone()) else {
        return;
    };
    if let Err(error) = first.run_shared(limit(first.shared(), 1.0, end), console) {
        console.error(&error);
        // No target is fuzzed, since the programs of an earlier build would not be the current
        // code.
        runs.iter_mut()
            .for_each(|run| run.error = Some(error.clone()));
        return;
    }
    let share = if runs.len() == 1 || have_one_project(runs) {
        1.0
    } else {
        BUILD_SHARE
    };
    for run in runs.iter_mut() {
        let build = &run.config.build;
        // A build with other sanitizers may replace this one's files, so it runs when its program is opened.
        let is_due = build.sanitizers == first.sanitizers
            || matches!(run.config.kind, TargetKind::Service(_));
        if is_due && let Err(error) = build.run(limit(&build.own, share, end), &run.console) {
            run.fail(&error);
        }
    }
    open_all(runs, cores, share, end);
    for run in runs.iter_mut() {
        let build = &run.config.build;
        let Some(target) = run.target.as_ref().filter(|_| build.sanitizers.is_none()) else {
            continue;
        };
        let commands = build.commands();
        let checked = target
            .builds()
            .iter()
            .try_for_each(|build| build.target.check_built_by(&commands, started));
        if let Err(left_over) = checked {
            run.fail(&left_over.to_string());
        }
    }
}

/// Whether all targets wait for the build of one project, so that to cut it short would help none of them.
fn have_one_project(runs: &[TargetRun]) -> bool {
    let project_of = |run: &TargetRun| match &run.config.kind {
        TargetKind::Program(program) if run.config.build.own.commands.is_empty() => {
            program.target.project.over(None)
        }
        _ => None,
    };
    let mut projects = runs.iter().map(project_of);
    let first = projects.next().flatten();
    first.is_some() && projects.all(|other| other == first)
}

fn open_all(runs: &mut [TargetRun], cores: usize, share: f64, end: Instant) {
    let mut waiting = runs.iter_mut().filter(|run| run.error.is_none());
    let mut running: Vec<(&mut TargetRun, Opening)> = Vec::new();
    loop {
        running.retain_mut(|(run, opening)| {
            match opening.settle() {
                None => return true,
                Some(Ok(target)) => run.target = Some(target),
                Some(Err(error)) => run.fail(&cgfuzz_triage::cli::describe(&error)),
            }
            false
        });
        let room = if interrupts::count() > 0 {
            0
        } else {
            cores - running.len()
        };
        running.extend(waiting.by_ref().take(room).map(|run| {
            let limit = limit(&run.config.build.own, share, end);
            let config = run.config.clone();
            let open = move || {
                config
                    .kind
                    .open(&config.search, &mut Console::named(&config.name))
            };
            (run, Opening::start(open, limit))
        }));
        if running.is_empty() {
            return;
        }
        thread::sleep(TICK);
    }
}

/// [`open_under`], with a deadline.
pub fn open_under_until(
    tree: Arc<Tree>,
    target: &TargetConfig,
    mut console: Console,
    end: Instant,
) -> Result<Box<dyn FuzzTarget>> {
    let target = target.clone();
    let open = move || open_under(tree, &target, &mut console);
    let mut opening = Opening::start(open, end.saturating_duration_since(Instant::now()));
    loop {
        match opening.settle() {
            Some(opened) => return opened,
            None => thread::sleep(TICK),
        }
    }
}

type Opened = Result<Box<dyn FuzzTarget>>;

/// A thread that opens one target. It may be stuck in a compiler, so it is not waited for past `limit`.
struct Opening {
    /// `None` once it has been settled.
    thread: Option<Result<JoinHandle<Opened>>>,
    thread_id: Option<Pid>,
    started: Instant,
    limit: Duration,
}

impl Opening {
    fn start(open: impl FnOnce() -> Opened + Send + 'static, limit: Duration) -> Self {
        let (sender, thread_id) = std::sync::mpsc::channel();
        let thread = threads::spawn(move || {
            let _ = sender.send(rustix::thread::gettid());
            open()
        });
        Self {
            thread: Some(thread.map_err(Into::into)),
            thread_id: thread_id.recv().ok(),
            started: Instant::now(),
            limit,
        }
    }

    /// The result, if the thread has ended or is past its limit.
    fn settle(&mut self) -> Option<Opened> {
        let is_due = interrupts::count() > 0 || self.started.elapsed() >= self.limit;
        let thread = self
            .thread
            .take_if(|thread| is_due || thread.as_ref().map_or(true, JoinHandle::is_finished))?;
        Some(thread.and_then(|thread| {
            if thread.is_finished() {
                let opened = thread.join();
                return opened.unwrap_or_else(|_| Err(anyhow!("opening it hit an internal error")));
            }
            // A build has several steps, and may go on to the next when one is ended.
            for _ in (0..ENDING_TICKS).take_while(|_| !thread.is_finished()) {
                self.thread_id.into_iter().for_each(shell::end_descendants);
                thread::sleep(TICK);
            }
            Err(anyhow!(
                "compiling and starting it {}",
                shell::out_of_time(self.limit)
            ))
        }))
    }
}
