//! Gets the targets ready: the build commands one at a time, since they share a tree, then the
//! compiling and recognising of targets in parallel.

use std::collections::HashMap;
use std::thread::{self, JoinHandle};
use std::time::{Duration, Instant, SystemTime};

use anyhow::{Result, anyhow};
use cgfuzz_base::console::Console;
use cgfuzz_base::{interrupts, threads};
use rustix::process::Pid;

use super::config::BuildCommands;
use super::member::Member;

use super::{TICK, shell};
use crate::search::FuzzTarget;

/// Without a `build-timeout`, one target's build may take this share of the time that is left, so
/// that one that hangs leaves the others some.
const BUILD_SHARE: f64 = 0.6;
/// How long a thread that is past its limit is helped to end.
const ENDING_TICKS: usize = 100;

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

/// Leaves each member either ready or with an error.
pub fn all(
    shared: &BuildCommands,
    members: &mut [Member],
    cores: usize,
    end: Instant,
    console: &Console,
) {
    let started = SystemTime::now();
    if let Err(error) = run_commands(shared, limit(shared, 1.0, end), console) {
        console.error(&error);
        // What an earlier build left is not today's code.
        members
            .iter_mut()
            .for_each(|member| member.error = Some(error.clone()));
        return;
    }
    let share = if members.len() == 1 { 1.0 } else { BUILD_SHARE };
    let mut results = HashMap::new();
    for member in members.iter_mut() {
        let build = &member.config.build;
        let result = results
            .entry(build.commands.clone())
            .or_insert_with(|| run_commands(build, limit(build, share, end), &member.console));
        if let Err(error) = result {
            member.fail(error);
        }
    }
    open_all(members, cores, share, end);
    for member in members.iter_mut() {
        let Some(target) = &member.target else {
            continue;
        };
        let commands = [shared.commands.as_slice(), &member.config.build.commands].concat();
        let checked = target
            .builds()
            .iter()
            .try_for_each(|build| build.target.check_built_by(&commands, started));
        if let Err(left_over) = checked {
            member.fail(&left_over.to_string());
        }
    }
}

fn open_all(members: &mut [Member], cores: usize, share: f64, end: Instant) {
    let mut waiting = members.iter_mut().filter(|member| member.error.is_none());
    let mut running: Vec<Opening> = Vec::new();
    loop {
        running.retain_mut(|opening| !opening.settle());
        let room = if interrupts::count() > 0 {
            0
        } else {
            cores - running.len()
        };
        running.extend(waiting.by_ref().take(room).map(|member| {
            let limit = limit(&member.config.build, share, end);
            Opening::start(member, limit)
        }));
        if running.is_empty() {
            return;
        }
        thread::sleep(TICK);
    }
}

/// A thread that may be stuck in a compiler, so it is not waited for past its limit.
struct Opening<'a> {
    member: &'a mut Member,
    thread: Option<JoinHandle<Result<Box<dyn FuzzTarget>>>>,
    thread_id: Option<Pid>,
    started: Instant,
    limit: Duration,
}

impl<'a> Opening<'a> {
    fn start(member: &'a mut Member, limit: Duration) -> Self {
        let config = member.config.clone();
        let mut console = Console::named(&config.name);
        let (sender, thread_id) = std::sync::mpsc::channel();
        let thread = threads::spawn(move || {
            let _ = sender.send(rustix::thread::gettid());
            config.kind.open(&config.search, &mut console)
        });
        let thread = thread
            .inspect_err(|error| member.fail(&error.to_string()))
            .ok();
        Self {
            member,
            thread,
            thread_id: thread_id.recv().ok(),
            started: Instant::now(),
            limit,
        }
    }

    /// Returns whether it is over.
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
            Ok(target) => self.member.target = Some(target),
            Err(error) => self.member.fail(&cgfuzz_triage::cli::describe(&error)),
        }
        true
    }
}
