//! Options that several commands share, under the same names.

use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use anyhow::Result;
use cgfuzz_base::text::shell_word;
use cgfuzz_base::units;
use cgfuzz_runner::build::flags_under;
use cgfuzz_runner::target::{Port, check_input_name};
use cgfuzz_runner::{Delivery, Limits, Sanitizers, Spec};

use super::configured::Builder;
use super::project::{ProjectOptions, split_flags};
use super::python::PythonOptions;
use crate::analysis::Severity;
use crate::gate::{FailOn, Policy};
use crate::store::Command;
use crate::subject::{self, DEFAULT_MEMORY};

/// Below this no sanitized program starts.
const LEAST_MEMORY: u64 = 16 << 20;

#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct ExitCodes(pub Vec<u8>);

pub fn exit_codes(list: &str) -> Result<ExitCodes, String> {
    if list == "nonzero" {
        return Ok(ExitCodes((1..=255).collect()));
    }
    let codes = list
        .split(',')
        .map(|code| code.trim().parse().ok())
        .collect::<Option<_>>();
    codes
        .map(ExitCodes)
        .ok_or_else(|| "list statuses from 0 to 255, as in 1,134, or give nonzero".to_owned())
}

pub fn memory_limit(text: &str) -> Result<u64, String> {
    Some(units::size(text)?)
        .filter(|&size| size >= LEAST_MEMORY)
        .ok_or_else(|| "give at least 16M; a plain number is bytes".to_owned())
}

/// Which target to run, and how.
#[derive(Debug, Clone, Default, clap::Args)]
#[command(next_help_heading = "Target")]
#[non_exhaustive]
#[expect(clippy::struct_excessive_bools, reason = "independent switches")]
pub struct TargetOptions {
    /// A C, C++, Rust or Python source file, a program, or the name of a target in cgfuzz.toml
    #[arg(long, value_name = "T")]
    pub target: Option<PathBuf>,
    /// The target's name in the corpus folder and the records [default: from its path]
    #[arg(long, value_parser = subject::check_name)]
    pub name: Option<String>,
    /// How a `main` gets the input: stdin, file, arg, or socket for a server [default: found by trying]
    #[arg(long, value_name = "HOW")]
    pub input: Option<Delivery>,
    /// The input file's name, such as in.pic; the file then lies in the target's working folder
    #[arg(long, value_name = "NAME", value_parser = check_input_name)]
    pub input_name: Option<String>,
    /// Which of a server's sockets gets the input, as 21, udp:53 or unix:PATH; none is opened [default: its first]
    #[arg(long, value_name = "PORT")]
    pub port: Option<Port>,
    /// Exit statuses of a `main` that count as a crash, or `nonzero`
    #[arg(long, value_name = "LIST", value_parser = exit_codes)]
    pub crash_exit_code: Option<ExitCodes>,
    /// Give each input a fresh process; by default a search resets a `main` in place where it can
    #[arg(long)]
    pub fork: bool,
    /// Limit for one input [default: 1]
    #[arg(long, value_name = "D", value_parser = units::positive_duration)]
    pub timeout: Option<Duration>,
    /// Limit for the target's memory, and for one allocation [default: 2G]
    #[arg(long, value_name = "SIZE", value_parser = memory_limit)]
    pub memory_limit: Option<u64>,
    /// For a source file: address,undefined (the default), memory, thread, leak or none
    #[arg(long, value_name = "LIST")]
    pub sanitize: Option<Sanitizers>,
    /// For a source file: compiler and linker flags, as in --cflags='-Iinclude -lz'; repeatable
    #[arg(long, value_name = "FLAGS", allow_hyphen_values = true)]
    pub cflags: Vec<String>,
    #[command(flatten)]
    pub project: ProjectOptions,
    /// For a source file: count gcov lines as well as edges
    #[arg(long)]
    pub coverage: bool,
    /// For a binary without instrumentation: also measure this shared library, by name or path; repeatable
    #[arg(long, value_name = "NAME")]
    pub library: Vec<String>,
    /// For a binary without instrumentation: leave its code as it is, and fuzz it blind
    #[arg(long, conflicts_with = "library")]
    pub no_breakpoints: bool,
    /// Pass over frames whose function, file or module matches this glob; repeatable
    #[arg(long, value_name = "PATTERN")]
    pub ignore_frame: Vec<String>,
    #[command(flatten)]
    pub python: PythonOptions,
    /// The target's arguments; @@ stands for the input file
    #[arg(last = true, value_name = "ARGS", help_heading = "Target")]
    pub args: Vec<String>,
    /// Runs its `build` commands of `cgfuzz.toml`, if it has any.
    #[arg(skip)]
    pub builder: Option<Arc<dyn Builder>>,
    /// The command has no use for a search's coverage, so a binary need not be disassembled.
    #[arg(skip)]
    pub needs_no_edges: bool,
    /// The checkout that it is of, if that is not the working directory.
    #[arg(skip)]
    pub(super) root: Option<PathBuf>,
}

impl TargetOptions {
    /// The name of the target that was given, if one was.
    pub fn name(&self) -> Option<String> {
        self.name
            .clone()
            .or_else(|| self.target.as_deref().map(subject::default_name))
    }

    /// Makes the paths mean the files of the checkout at the absolute `root`.
    pub fn move_to(&mut self, root: &Path) -> Result<()> {
        self.name = self.name();
        let flags = flags_under(root, &self.flags()?);
        self.cflags = flags
            .iter()
            .map(|flag| shell_word(flag).into_owned())
            .collect();
        self.project.folder = self.project.over(None).map(|project| project.folder);
        for path in self.target.iter_mut().chain(&mut self.project.folder) {
            *path = root.join(&*path);
        }
        for library in self.library.iter_mut().filter(|name| name.contains('/')) {
            *library = root.join(&*library).display().to_string();
        }
        self.root = Some(root.to_owned());
        Ok(())
    }

    /// Whether cgfuzz compiles the target or its project, and so can do that for any sanitizers.
    pub fn is_compiled(&self) -> bool {
        self.spec_over(None).is_compiled()
    }

    /// The words of `--cflags`.
    pub fn flags(&self) -> Result<Vec<String>> {
        split_flags("--cflags", &self.cflags)
    }

    /// The recorded spec, or else the default one, overridden by these options.
    pub(super) fn spec_over(&self, recorded: Option<&Command>) -> Spec {
        let mut spec = recorded
            .map(|command| command.spec.clone())
            .unwrap_or_default();
        if let Some(path) = &self.target {
            if path.extension() != spec.path.extension() {
                spec.sanitize = None;
                spec.flags = Vec::new();
                spec.coverage = false;
                spec.project = None;
            }
            spec.path.clone_from(path);
        }
        self.python.apply(&mut spec, self.target.is_some());
        if !self.args.is_empty() {
            spec.args.clone_from(&self.args);
            spec.input = None;
        }
        if self.input.is_some_and(|input| input != Delivery::Socket) || !self.args.is_empty() {
            spec.port = None;
        }
        spec.port = self.port.clone().or(spec.port);
        spec.input = self.input.or(spec.input);
        spec.input_name = self.input_name.clone().or(spec.input_name);
        spec.sanitize = self.sanitize.clone().or(spec.sanitize);
        spec.coverage |= self.coverage;
        spec.fork = self.fork;
        if !self.library.is_empty() {
            spec.libraries.clone_from(&self.library);
            spec.no_breakpoints = false;
        }
        spec.no_breakpoints |= self.no_breakpoints;
        spec.project = self.project.over(spec.project.take());
        spec.root.clone_from(&self.root);
        if !self.cflags.is_empty() {
            spec.flags = self.flags().unwrap_or_default();
        }
        spec.crash_exit_codes = self
            .crash_exit_code
            .clone()
            .map_or(spec.crash_exit_codes, |codes| codes.0);
        spec
    }

    /// The limits that are given, or else the recorded ones, or else the defaults.
    pub(super) fn limits(&self, recorded: Option<&Command>, default_timeout: Duration) -> Limits {
        let timeout = recorded.map_or(default_timeout, Command::timeout);
        let memory = recorded.map_or(DEFAULT_MEMORY, |command| command.memory_limit);
        let timeout = self.timeout.unwrap_or(timeout);
        Limits::new(timeout, self.memory_limit.unwrap_or(memory))
    }

    pub(super) fn ignored_frames(&self, recorded: Option<&Command>) -> Vec<String> {
        match recorded {
            Some(command) if self.ignore_frame.is_empty() => command.ignored_frames.clone(),
            _ => self.ignore_frame.clone(),
        }
    }
}

/// How findings are confirmed and judged.
#[derive(Debug, Clone, clap::Args)]
#[command(next_help_heading = "Triage")]
#[non_exhaustive]
pub struct TriageOptions {
    /// Replays of each finding
    #[arg(long, value_name = "N", default_value_t = 3, value_parser = clap::value_parser!(u32).range(1..=10_000))]
    pub reproduction_attempts: u32,
    /// Which findings make the exit status 1: any that failed and is not suppressed, or new and regressed ones
    #[arg(long, value_name = "WHICH", default_value = "any")]
    pub fail_on: FailOn,
    /// Findings below this severity are listed, and do not make the exit status 1
    #[arg(long, value_name = "LEVEL", default_value = "low", ignore_case = true)]
    pub min_severity: Severity,
}

impl TriageOptions {
    pub fn policy(&self) -> Policy {
        Policy {
            min_severity: self.min_severity,
            ..Policy::new(self.fail_on)
        }
    }
}
