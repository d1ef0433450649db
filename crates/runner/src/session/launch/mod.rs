//! The command line and the environment that start a target in its scratch folder.

mod python;

use std::env;
use std::ffi::{OsStr, OsString};
use std::path::{Path, PathBuf};

use cgfuzz_base::error::Result;

use super::sanitizers::SanitizerOptions;
use super::{Limits, Purpose};
use crate::cache;
use crate::protocol::{MAX_EDGES, REPORT_STATUS};
use crate::target::{Delivery, FILE_PLACEHOLDER, ForkPoint, Port, Server, Spec, Target};

/// Tells the runtime that cgfuzz reads the target's stdout, so that it must not stay in a buffer.
const READS_STDOUT: &str = "CGFUZZ_READS_STDOUT";

pub struct Launch {
    /// How the keeper runs the program: `exec` if it serves the protocol itself, `afl` through its
    /// AFL fork server, `spawn` anew for each input, or as `children` that have the runtime but cannot be forked.
    pub mode: &'static str,
    pub program: PathBuf,
    pub argv: Vec<OsString>,
    pub environment: Vec<(&'static str, OsString)>,
    /// The index in `argv` at which the input goes, if it is delivered as an argument.
    pub input_argument: usize,
}

/// What `@@` stands for.
fn placeholder_path(spec: &Spec, scratch: &Path) -> PathBuf {
    match &spec.input_name {
        Some(name) => scratch.join("work").join(name),
        None => scratch.join("input"),
    }
}

pub fn input_file(spec: &Spec, scratch: &Path) -> PathBuf {
    let mut path = placeholder_path(spec, scratch).into_os_string();
    path.push(spec.input_extension().unwrap_or_default());
    path.into()
}

impl Launch {
    pub(super) fn new(
        target: &Target,
        limits: &Limits,
        purpose: Purpose,
        options: &SanitizerOptions,
        scratch: &Path,
    ) -> Result<Self> {
        let (argv, input_argument) =
            arguments(target, limits, &placeholder_path(&target.spec, scratch));
        let has_no_runtime = target.plan.server != Server::Linked && !target.traits.takes_preload;
        let mut environment = vec![
            ("CGFUZZ_SERVE", "1".into()),
            ("CGFUZZ_SCRATCH", scratch.into()),
            (
                "CGFUZZ_INPUT_FILE",
                input_file(&target.spec, scratch).into(),
            ),
            ("TMPDIR", scratch.join("work").into()),
            // The user's own coverage files are never touched.
            ("GCOV_PREFIX", scratch.join("gcov").into()),
            ("GCOV_PREFIX_STRIP", "0".into()),
            ("LLVM_PROFILE_FILE", "/dev/null".into()),
            // Symbols are then bound once in the fork server, not again in every child.
            ("LD_BIND_NOW", "1".into()),
            ("LIBC_FATAL_STDERR_", "1".into()),
            // Rust's own backtrace is slow, and needed only where the runtime cannot take one.
            (
                "RUST_BACKTRACE",
                if purpose == Purpose::Triage && has_no_runtime {
                    "1"
                } else {
                    "0"
                }
                .into(),
            ),
        ];
        let of_file = target.spec.options_file.variables.iter();
        environment.extend(of_file.map(|(name, value)| (*name, value.into())));
        environment.extend(options.variables.clone());
        let working_folder = target.spec.working_folder.iter();
        environment.extend(working_folder.map(|folder| ("CGFUZZ_WORKING_FOLDER", folder.into())));
        environment.extend((purpose == Purpose::Search).then(|| ("CGFUZZ_SEARCHES", "1".into())));
        environment.extend(
            target
                .spec
                .input_name
                .as_ref()
                .map(|_| ("CGFUZZ_INPUT_IS_NAMED", "1".into())),
        );
        // The script's shell and its tools inherit these variables too, and must not take them for their own.
        let wrapped = target
            .wrapper_script
            .as_ref()
            .map(|_| target.artifact.image.name());
        environment.extend(wrapped.map(|program| ("CGFUZZ_PROGRAM", program.into())));
        let value_file = target.spec.value_file.clone();
        environment.extend(value_file.map(|file| (super::value::VARIABLE, file.into())));
        if let Some(log) = &target.probe_log {
            environment.push(("CGFUZZ_PROBE", cache::PROBE.path()?.into()));
            environment.push(("CGFUZZ_PROBE_LOG", log.into()));
        }
        if let Some(folders) = env::var_os("LD_LIBRARY_PATH") {
            let folders = env::split_paths(&folders)
                .map(|folder| std::path::absolute(&folder).unwrap_or(folder));
            environment.extend(
                env::join_paths(folders)
                    .ok()
                    .map(|joined| ("LD_LIBRARY_PATH", joined)),
            );
        }
        if target.traits.takes_preload {
            environment.extend(preload(target)?);
        } else {
            environment.extend(env::var_os("LD_PRELOAD").map(|users| ("CGFUZZ_PRELOAD", users)));
        }
        environment.extend(afl_modes(target));
        environment.extend(socket_mode(target));
        let mode = match target.plan.server {
            Server::Keeper => "spawn",
            Server::Afl => "afl",
            _ if target.starts_children_anew() => "children",
            _ => "exec",
        };
        let program = target
            .wrapper_script
            .clone()
            .unwrap_or_else(|| target.artifact.runnable_path());
        let mut launch = Self {
            mode,
            program,
            argv,
            environment,
            input_argument,
        };
        if let Some(python) = &target.python {
            python.adapt(&mut launch, target, purpose)?;
        }
        if let Some(table) = &target.breakpoints {
            crate::breakpoints::add_to(&mut launch.environment, table)?;
        } else if let (Some(sites), Purpose::Search) = (&target.search_sites, purpose) {
            sites.add_to(&mut launch.environment)?;
        }
        launch.unset(&target.spec.unset_variables);
        Ok(launch)
    }

    pub(super) fn read_stdout(&mut self) {
        self.environment.push((READS_STDOUT, "1".into()));
    }

    pub(super) fn reset_in_place(&mut self) {
        self.environment.push(("CGFUZZ_IN_PLACE", "1".into()));
    }

    pub(super) fn reads_stdout(&self) -> bool {
        self.environment
            .iter()
            .any(|(name, _)| *name == READS_STDOUT)
    }

    /// Tells the keeper to remove these variables from the target's environment, unless cgfuzz sets them.
    fn unset(&mut self, names: &[String]) {
        let is_inherited = |name: &&str| self.environment.iter().all(|(ours, _)| ours != name);
        let names: Vec<_> = names
            .iter()
            .map(String::as_str)
            .filter(is_inherited)
            .collect();
        if !names.is_empty() {
            self.environment
                .push(("CGFUZZ_UNSET", names.join("=").into()));
        }
    }
}

fn socket_mode(target: &Target) -> Option<(&'static str, OsString)> {
    if target.is_server() {
        let wanted = target.spec.port.as_ref().map(Port::pattern);
        return Some(("CGFUZZ_SOCKET", wanted.unwrap_or_default().into()));
    }
    let stops = target.socket.stops_at_bind;
    stops.then(|| ("CGFUZZ_STOPS_AT_BIND", "1".into()))
}

fn afl_modes(target: &Target) -> Vec<(&'static str, OsString)> {
    let mut modes = match (target.plan.server, target.plan.fork_point) {
        (Server::Afl, _) => vec![("AFL_MAP_SIZE", MAX_EDGES.to_string().into())],
        (_, ForkPoint::Init) => return vec![("CGFUZZ_FORK_POINT", "init".into())],
        (_, ForkPoint::Loop) => return vec![("CGFUZZ_FORK_POINT", "loop".into())],
        (_, ForkPoint::BeforeMain | ForkPoint::Client) => Vec::new(),
    };
    if target.plan.server == Server::Afl && target.keeps_state() {
        modes.push(("__AFL_PERSISTENT", "1".into()));
    }
    // Also where its fork server is never used: once that has had its turn, AFL++'s runtime aborts at `dlopen`.
    if target.plan.server != Server::Linked && target.traits.is_deferred {
        modes.push(("__AFL_DEFER_FORKSRV", "1".into()));
    }
    modes
}

/// Makes libFuzzer run one file and leave signals, time and resident memory to cgfuzz.
fn libfuzzer_flags(limits: &Limits) -> impl Iterator<Item = String> {
    let signals = ["segv", "bus", "abrt", "ill", "fpe"].map(|signal| format!("-handle_{signal}=0"));
    signals.into_iter().chain([
        "-timeout=0".to_owned(),
        "-rss_limit_mb=0".to_owned(),
        format!(
            "-malloc_limit_mb={}",
            limits.memory.div_ceil(1 << 20).min(i32::MAX as u64)
        ),
        format!("-error_exitcode={REPORT_STATUS}"),
    ])
}

fn preload(target: &Target) -> Result<Vec<(&'static str, OsString)>> {
    let ours = if target.plan.server == Server::Afl {
        cache::LEAN_PRELOAD
    } else {
        cache::PRELOAD
    };
    let mut libraries = ours.path()?.into_os_string();
    let users = env::var_os("LD_PRELOAD");
    if let Some(users) = &users {
        libraries.extend([OsStr::new(":"), users]);
    }
    Ok(users
        .map(|users| ("CGFUZZ_USER_PRELOAD", users))
        .into_iter()
        .chain([("CGFUZZ_PRELOAD", libraries)])
        .collect())
}

fn arguments(target: &Target, limits: &Limits, input_file: &Path) -> (Vec<OsString>, usize) {
    let mut words = target.spec.args.clone();
    if target.traits.takeover_obstacle.is_some() {
        words.splice(..0, libfuzzer_flags(limits));
    }
    let placeholder = words
        .iter()
        .position(|word| word.contains(FILE_PLACEHOLDER));
    if placeholder.is_none() && matches!(target.spec.input, Some(Delivery::File | Delivery::Arg)) {
        words.push(FILE_PLACEHOLDER.to_owned());
    }
    let input_argument = placeholder.map_or(words.len(), |index| index + 1);
    let expand = |word: &String| match word.split_once(FILE_PLACEHOLDER) {
        Some((before, after)) => [
            OsStr::new(before),
            input_file.as_os_str(),
            OsStr::new(after),
        ]
        .into_iter()
        .collect(),
        None if target.spec.working_folder.is_some() => word.into(),
        None => make_path_absolute(word),
    };
    (
        std::iter::once(
            target
                .wrapper_script
                .as_ref()
                .unwrap_or(&target.artifact.program)
                .into(),
        )
        .chain(words.iter().map(expand))
        .collect(),
        input_argument,
    )
}

/// The target runs in a scratch folder, so an argument that is a relative path, alone or after `--option=`,
/// is made absolute. A bare word that only matches a folder is more likely a subcommand, and is left as it
/// is.
fn make_path_absolute(word: &str) -> OsString {
    let split = if word.starts_with('-') {
        word.find('=').map(|at| at + 1)
    } else {
        Some(0)
    };
    let Some((option, value)) = split.map(|at| word.split_at(at)) else {
        return word.into();
    };
    let path = Path::new(value);
    let is_path = path.is_file() || path.is_dir() && (value.contains('/') || !option.is_empty());
    match std::path::absolute(path) {
        Ok(absolute) if is_path => [OsStr::new(option), absolute.as_os_str()]
            .into_iter()
            .collect(),
        _ => word.into(),
    }
}
