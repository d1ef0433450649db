//! Runs the `build` commands of `cgfuzz.toml`, once for each list of sanitizers that a target asks for.
//!
//! Commands write to paths of their own choosing, so a checkout holds the build of one list at a time. A program is
//! opened while its list is in place, and keeps running from its open file when the next list replaces it.

use std::collections::HashMap;
use std::env;
use std::ffi::OsString;
use std::path::{Path, PathBuf};
use std::sync::{Arc, PoisonError, RwLock, RwLockWriteGuard};
use std::time::{Duration, Instant};

use anyhow::{Result, anyhow};
use cgfuzz_base::console::Console;
use cgfuzz_base::interrupts;
use cgfuzz_runner::build::{outputs, shell};
use cgfuzz_runner::{Sanitizers, Spec};
use cgfuzz_triage::cli::configured::Builder;

use super::config::BuildCommands;

const SANITIZE_VARIABLE: &str = "CGFUZZ_SANITIZE";

/// A checkout in which build commands run. All targets of a configuration share it.
#[derive(Debug)]
pub struct Tree {
    root: PathBuf,
    /// The commands that run before those of each target.
    shared: BuildCommands,
    built: RwLock<Built>,
}

/// What this process has built in a tree since it last changed the sanitizers.
#[derive(Debug, Default)]
struct Built {
    sanitizers: Option<Sanitizers>,
    results: HashMap<Vec<String>, Result<(), String>>,
}

impl Tree {
    pub fn new(root: &Path, shared: BuildCommands) -> Arc<Self> {
        Arc::new(Self {
            root: root.to_owned(),
            shared,
            built: RwLock::default(),
        })
    }

    pub(super) fn root(&self) -> &Path {
        &self.root
    }

    fn lock(&self) -> RwLockWriteGuard<'_, Built> {
        self.built.write().unwrap_or_else(PoisonError::into_inner)
    }

    /// Runs the commands, unless that has been done with these sanitizers.
    fn run_once(
        &self,
        done: &mut Built,
        build: &BuildCommands,
        sanitizers: Option<&Sanitizers>,
        limit: Duration,
        console: &Console,
    ) -> Result<(), String> {
        if build.commands.is_empty() {
            return Ok(());
        } else if done.sanitizers.as_ref() != sanitizers {
            done.results.clear();
            done.sanitizers = sanitizers.cloned();
        }
        let limit = build.timeout.map_or(limit, |timeout| timeout.min(limit));
        let run = || {
            let started = Instant::now();
            let mut commands = build.commands.iter();
            commands.try_for_each(|script| {
                let left = limit.saturating_sub(started.elapsed());
                self.run_script(script, sanitizers, left, console)
                    .map_err(|error| format!("{error:#}"))
            })
        };
        let result = done.results.entry(build.commands.clone());
        result.or_insert_with(run).clone()
    }

    fn run_script(
        &self,
        script: &str,
        sanitizers: Option<&Sanitizers>,
        limit: Duration,
        console: &Console,
    ) -> Result<()> {
        anyhow::ensure!(
            interrupts::count() == 0,
            "the job was interrupted before its build"
        );
        let script = script.trim();
        let setting = sanitizers.map(|list| format!(" with {SANITIZE_VARIABLE}={list}"));
        console.note(&format!(
            "building{}: {script}",
            setting.unwrap_or_default()
        ));
        let mut command = shell::command("/bin/sh", &self.root);
        command
            .args(["-e", "-c", script])
            .envs(search_path().map(|path| ("PATH", path)))
            .envs(sanitizers.map(|list| (SANITIZE_VARIABLE, list.to_string())));
        // A script that names the variable keeps its builds apart by itself.
        if !script.contains(SANITIZE_VARIABLE) {
            outputs::keep_to_one_list(&mut command, script, &self.root, sanitizers)?;
        }
        let Some(failure) = shell::run(command, limit)? else {
            return Ok(());
        };
        let text = format!(
            "the build `{script}` {}\n{}",
            failure.problem, failure.output
        );
        Err(anyhow!("{}", text.trim_end()))
    }
}

/// All the commands that one target needs.
#[derive(Debug, Clone)]
pub struct TargetBuild {
    pub tree: Arc<Tree>,
    pub own: BuildCommands,
    /// Those of the build that is fuzzed, if the target asks for any.
    pub sanitizers: Option<Sanitizers>,
}

impl TargetBuild {
    pub fn shared(&self) -> &BuildCommands {
        &self.tree.shared
    }

    /// `None` if there are no commands.
    pub fn builder(&self) -> Option<Arc<dyn Builder>> {
        (!self.commands().is_empty()).then(|| Arc::new(self.clone()) as _)
    }

    pub(super) fn run_shared(&self, limit: Duration, console: &Console) -> Result<(), String> {
        let sanitizers = self.sanitizers.as_ref();
        self.tree.run_once(
            &mut self.tree.lock(),
            self.shared(),
            sanitizers,
            limit,
            console,
        )
    }

    pub fn run(&self, limit: Duration, console: &Console) -> Result<(), String> {
        self.run_with(
            &mut self.tree.lock(),
            self.sanitizers.as_ref(),
            limit,
            console,
        )
    }

    fn run_with(
        &self,
        built: &mut Built,
        sanitizers: Option<&Sanitizers>,
        limit: Duration,
        console: &Console,
    ) -> Result<(), String> {
        [self.shared(), &self.own]
            .into_iter()
            .try_for_each(|build| self.tree.run_once(built, build, sanitizers, limit, console))
    }

    fn is_in_place(&self, built: &Built, sanitizers: Option<&Sanitizers>) -> bool {
        let is_done = |build: &BuildCommands| {
            build.commands.is_empty() || built.results.get(&build.commands) == Some(&Ok(()))
        };
        built.sanitizers.as_ref() == sanitizers && is_done(self.shared()) && is_done(&self.own)
    }
}

impl Builder for TargetBuild {
    fn commands(&self) -> Vec<String> {
        let all = self.shared().commands.iter().chain(&self.own.commands);
        all.map(|command| command.trim().to_owned()).collect()
    }

    fn build(&self, spec: &Spec, console: &Console, open: &mut dyn FnMut()) -> Result<()> {
        // A record of a program that only commands build does not say which sanitizers they were given.
        let configured = self.sanitizers.as_ref().filter(|_| !spec.is_compiled());
        let sanitizers = spec.sanitize.as_ref().or(configured);
        // Targets of one list open side by side, and another list waits for them.
        let built = &self.tree.built;
        let mut in_place = built.read().unwrap_or_else(PoisonError::into_inner);
        if !self.is_in_place(&in_place, sanitizers) {
            drop(in_place);
            let mut built = self.tree.lock();
            self.run_with(&mut built, sanitizers, Duration::MAX, console)
                .map_err(|problem| anyhow!(problem))?;
            in_place = RwLockWriteGuard::downgrade(built);
        }
        open();
        drop(in_place);
        Ok(())
    }
}

/// A `PATH` on which `cgfuzz` is this program, or `None` if the present one will do.
fn search_path() -> Option<OsString> {
    let program = env::current_exe().ok()?;
    let folders: Vec<_> = env::split_paths(&env::var_os("PATH")?).collect();
    let found = folders
        .iter()
        .find_map(|folder| folder.join("cgfuzz").canonicalize().ok());
    let own = program
        .parent()
        .filter(|_| found.as_ref() != Some(&program))?;
    env::join_paths([own.to_owned()].into_iter().chain(folders)).ok()
}
