//! Finds the program that a script starts, as the wrappers of libtool and of many builds do.
//!
//! The script always runs, since it may set up what the program needs. It runs once for a whole fork server only
//! if it has been seen to leave the input alone and to do nothing after the program. Otherwise it runs for each input.

use std::collections::HashSet;
use std::env;
use std::ffi::{OsStr, OsString};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::time::Duration;

use cgfuzz_base::error::{Context, Result};

use super::{Fate, Limits, Purpose, RunRequest, Session};
use crate::build::Artifact;
use crate::sanitizer::Sanitizers;
use crate::target::{Delivery, Entry, Reset, Server, Target};

/// The bits of a record of `runtime/probe/probe.c`, which explains them.
const REPLACES_SCRIPT: u8 = 1;
const HAS_STDIN: u8 = 2;
const HAS_FILE: u8 = 4;

const PROBE_INPUT: &[u8] = b"probe\n";
const PROBE_MEMORY: u64 = 16 << 30;
/// A libFuzzer binary never ends, so the first try is short. libtool may link the program again before it starts it.
const PROBE_TIMEOUTS: [Duration; 2] = [Duration::from_secs(1), Duration::from_secs(5)];
/// Only the last so many different programs are examined.
const MOST_PROGRAMS: usize = 64;
const SYSTEM_FOLDERS: [&str; 4] = ["/bin", "/sbin", "/usr/bin", "/usr/sbin"];
/// The blocks of these programs say little about the script that they run, and their crashes are not its bugs.
const INTERPRETERS: [&str; 12] = [
    "sh", "bash", "dash", "env", "timeout", "python", "perl", "ruby", "node", "java", "php", "lua",
];

/// One start of a program.
struct Start {
    program: PathBuf,
    facts: u8,
    /// Its `LD_LIBRARY_PATH`, with absolute paths.
    library_path: OsString,
}

impl Target {
    /// If the target is a script that starts a program that can be measured, makes that program the target.
    /// The plan depends on how the input is delivered, so this is called again when that changes.
    pub(crate) fn look_behind_script(&mut self) -> Result<()> {
        let path = self
            .wrapper_script
            .as_ref()
            .unwrap_or(&self.artifact.program);
        if self.wrapper_script.is_none()
            && (self.plan.server != Server::Keeper || !self.artifact.image.is_script())
        {
            return Ok(());
        }
        let mut script = Self::of_artifact(&self.spec, Artifact::read(path, &self.spec.path)?)?;
        script.socket = self.socket.clone();
        for timeout in PROBE_TIMEOUTS {
            let (starts, has_timed_out) = programs_started_by(&script, timeout)?;
            if let Some(mut wrapped) = behind(&script, &starts) {
                wrapped.resolve_delivery()?;
                *self = wrapped;
                return Ok(());
            } else if !has_timed_out {
                break;
            }
        }
        *self = script;
        Ok(())
    }
}

/// Runs the script once. Returns the programs in the order of their starts, and whether the time ran out.
fn programs_started_by(script: &Target, timeout: Duration) -> Result<(Vec<Start>, bool)> {
    let log = tempfile::NamedTempFile::new().to("make a file in", env::temp_dir())?;
    let mut probed = script.clone();
    probed.probe_log = Some(std::path::absolute(log.path()).to("find", log.path())?);
    let mut session = Session::start(&probed, Limits::new(timeout, PROBE_MEMORY), Purpose::Search)?;
    let stop = session.run_one(PROBE_INPUT, &RunRequest::default())?;
    drop(session);
    let records = std::fs::read(log.path()).to("read", log.path())?;
    let fields: Vec<_> = records
        .split(|&byte| byte == 0)
        .map(OsStr::from_bytes)
        .collect();
    let start = |[digit, program, folder, library_path]: &[&OsStr; 4]| {
        let folders = env::split_paths(library_path).map(|entry| Path::new(folder).join(entry));
        Some(Start {
            program: program.into(),
            facts: digit.to_str()?.parse().ok()?,
            library_path: env::join_paths(folders).unwrap_or_default(),
        })
    };
    let starts = fields.as_chunks().0.iter().filter_map(start).collect();
    Ok((
        starts,
        stop.failure
            .is_some_and(|failure| failure.fate == Fate::TimedOut),
    ))
}

/// The last instrumented program that the script starts. If there is none, it is the last that can take breakpoints
/// and that is no mere tool of the script's: one that takes the script's place, or that is not the system's.
fn measured_program<'a>(script: &Target, starts: &'a [Start]) -> Option<(&'a Start, Target)> {
    let mut seen = HashSet::new();
    let programs = starts
        .iter()
        .rev()
        .filter(|start| seen.insert(&start.program));
    let mut binary = None;
    for start in programs.take(MOST_PROGRAMS) {
        let artifact =
            Artifact::read_with(&start.program, &start.program, Some(&start.library_path));
        let Ok(target) = artifact.and_then(|artifact| Target::of_artifact(&script.spec, artifact))
        else {
            continue;
        };
        if target.has_edges()
            || target.has_lines()
            || target.artifact.sanitizers != Sanitizers::none()
        {
            return Some((start, target));
        }
        let is_systems = SYSTEM_FOLDERS
            .iter()
            .any(|folder| start.program.starts_with(folder));
        let name = start
            .program
            .file_name()
            .unwrap_or_default()
            .to_string_lossy();
        // The first start is that of the script's own interpreter.
        let is_interpreter = start.program == starts[0].program
            || INTERPRETERS.contains(&name.trim_end_matches(|last: char| !last.is_alphabetic()));
        if !is_interpreter
            && !script.spec.no_breakpoints
            && target.plan.server == Server::Preloaded
            && (start.facts & REPLACES_SCRIPT != 0 || !is_systems)
        {
            binary.get_or_insert((start, target));
        }
    }
    binary
}

/// The target for the program that the script starts, if cgfuzz can run it that way.
fn behind(script: &Target, starts: &[Start]) -> Option<Target> {
    let (start, mut target) = measured_program(script, starts)?;
    let gets_input = match script.spec.input {
        None | Some(Delivery::Stdin) => start.facts & HAS_STDIN != 0,
        Some(Delivery::File) => start.facts & HAS_FILE != 0,
        Some(Delivery::Arg) => false,
        Some(Delivery::Socket) => true,
    };
    let is_started_once = starts
        .iter()
        .filter(|other| other.program == start.program)
        .count()
        == 1;
    // A harness never returns to the script, so it does not matter what would come after it.
    let is_last_step = start.facts & REPLACES_SCRIPT != 0 || target.is_harness();
    if !(gets_input && is_started_once && is_last_step) {
        match (target.plan.server, target.plan.entry) {
            // A harness that cgfuzz has linked has a `main` that runs files.
            (Server::Linked, _) | (Server::Preloaded, Entry::Main) => {
                target.plan.entry = Entry::Main;
                target.plan.reset = Reset::Exec;
            }
            _ => return None,
        }
    }
    target.socket = script.socket.clone();
    target.wrapper_script = Some(script.artifact.program.clone());
    (target.plan.server != Server::Keeper).then_some(target)
}
