//! Runs a case under gdb, and stops it at one bug.
//!
//! The program runs by itself there, without cgfuzz's fork server, so that gdb's `run` repeats it. It gets the
//! arguments and the environment of a replay, and a scratch folder to work in.

use std::ffi::{OsStr, OsString};
use std::fs;
use std::io::ErrorKind;
use std::os::unix::ffi::OsStrExt;
use std::path::Path;
use std::process::Command;
use std::time::Duration;

use anyhow::{Context as _, Result, bail, ensure};
use cgfuzz_base::error::Context;
use cgfuzz_base::{interrupts, secrets};
use cgfuzz_runner::session::Purpose;
use cgfuzz_runner::session::launch::input_file;
use cgfuzz_runner::target::Server;
use cgfuzz_runner::{Delivery, Limits, Sanitizer, Session, Target};
use rustix::process::{Pid, Signal};

use super::gdb_script;
use crate::analysis::Diagnosis;
use crate::case::Case;
use crate::class::Class;
use crate::subject::{AnyTarget, Subject};

/// A harness gets its inputs as arguments, and the kernel limits the size of those.
const MAX_INPUTS: usize = 50_000;
const TICK: Duration = Duration::from_millis(20);
/// These follow a replay's settings. A report ends in a signal, which gdb sees. Leak checks fail under gdb.
const SANITIZER_SETTINGS: &str =
    ":abort_on_error=1:detect_leaks=0:symbolize=1:stack_trace_format=DEFAULT";

pub struct Debugger<'a> {
    target: &'a Target,
    limits: &'a Limits,
    case: &'a Case,
}

impl<'a> Debugger<'a> {
    /// Fails if gdb is missing, or cannot run this case.
    pub fn new(subject: &'a Subject<AnyTarget>, case: &'a Case) -> Result<Self> {
        let AnyTarget::Program(target) = &subject.target else {
            bail!(NO_SERVICE);
        };
        ensure!(
            target.plan.server != Server::Python,
            "--gdb is for compiled programs; `cgfuzz export` writes a plain `python3` command for a finding, which stops at a breakpoint()"
        );
        ensure!(
            target.wrapper_script.is_none() && !target.artifact.image.is_script(),
            "gdb cannot run a script; give --target the program that {} starts",
            target.spec.path.display()
        );
        ensure!(
            case.history.is_empty() || target.is_harness(),
            "this bug needs earlier inputs, and only a fuzzer can give a persistent `main` several; replay it without --gdb"
        );
        ensure!(
            case.sequence().len() <= MAX_INPUTS,
            "this bug needs more than {MAX_INPUTS} inputs, which is too many for --gdb; `cgfuzz triage` may shorten them"
        );
        match Command::new("gdb").arg("--version").output() {
            Err(error) if error.kind() == ErrorKind::NotFound => {
                bail!("--gdb needs gdb, and there is none on the PATH; install it")
            }
            answer => answer.context("cannot start gdb")?,
        };
        Ok(Self {
            target,
            limits: &subject.limits,
            case,
        })
    }

    /// Returns when gdb ends. `found` are the bugs of a replay, in order, and `wanted` is the place of one.
    pub fn stop_at(&self, found: &[Diagnosis], wanted: usize) -> Result<()> {
        let scratch = tempfile::Builder::new().prefix("cgfuzz-gdb-").tempdir();
        let scratch = scratch.to("make a folder in", std::env::temp_dir())?;
        let folder = std::path::absolute(scratch.path())?;
        let script = gdb_script::new(self.target, self.limits, found, wanted, &folder)?;
        self.write_files(&folder, &script).to("write in", &folder)?;
        let mut gdb = self.command(&folder, &found[wanted])?;
        // Ctrl-C is now the user's way to get gdb's prompt.
        interrupts::leave_ctrl_c_to_child();
        let mut gdb = gdb.spawn().context("cannot start gdb")?;
        while gdb.try_wait()?.is_none() {
            if interrupts::count() > 0 {
                rustix::process::kill_process(Pid::from_child(&gdb), Signal::TERM)?;
                gdb.wait()?;
            }
            std::thread::sleep(TICK);
        }
        Ok(())
    }

    fn write_files(&self, folder: &Path, script: &str) -> std::io::Result<()> {
        fs::create_dir(folder.join("work"))?;
        fs::write(folder.join("script.gdb"), script)?;
        let input = self.case.input.as_slice();
        fs::write(input_file(&self.target.spec, folder), input)?;
        let is_on_stdin = self.target.spec.input == Some(Delivery::Stdin);
        fs::write(folder.join("stdin"), if is_on_stdin { input } else { &[] })?;
        fs::create_dir(folder.join("all"))?;
        for (number, input) in self.case.sequence().into_iter().enumerate() {
            fs::write(folder.join(format!("all/{number:05}")), input)?;
        }
        Ok(())
    }

    fn command(&self, folder: &Path, bug: &Diagnosis) -> Result<Command> {
        let session = Session::start(self.target, self.limits.clone(), Purpose::Triage)?;
        let mut launch = session.launch_in(folder)?;
        if self.target.spec.input == Some(Delivery::Arg) {
            let before_nul = self.case.input.split(|&byte| byte == 0).next();
            launch.argv[launch.input_argument] =
                OsStr::from_bytes(before_nul.unwrap_or_default()).into();
        }
        let has_asan = self.target.artifact.sanitizers.has(Sanitizer::Address);
        for (name, setting) in self.case.memory.variables(has_asan) {
            match launch
                .environment
                .iter_mut()
                .find(|(known, _)| *known == name)
            {
                Some((_, value)) => value.push(format!(":{setting}")),
                None => launch.environment.push((name, setting.into())),
            }
        }
        let mut gdb = Command::new("gdb");
        secrets::restrict(&mut gdb);
        for (name, mut value) in launch.environment {
            if name.ends_with("SAN_OPTIONS") {
                value.push(SANITIZER_SETTINGS);
            }
            if name == "ASAN_OPTIONS" && Class::of(&bug.class) == Class::OutOfMemory {
                let limit = self.limits.memory >> 20;
                value.push(format!(
                    ":max_allocation_size_mb={limit}:hard_rss_limit_mb={limit}"
                ));
            }
            // A server needs the runtime for its client. The script passes this on, since gdb must not load it.
            if self.target.is_server() && matches!(name, "CGFUZZ_SOCKET" | "CGFUZZ_PRELOAD") {
                gdb.env(name, &value)
                    .env("CGFUZZ_SOCKET_INPUT", input_file(&self.target.spec, folder));
            }
            // These would make the program wait for a fuzzer.
            if !name.starts_with("CGFUZZ_") && !name.starts_with("__AFL") {
                gdb.env(name, value);
            }
        }
        // gdb quotes the arguments for a POSIX shell. It would ask before using debuginfod, and take the first
        // piped command for the answer.
        gdb.env("SHELL", "/bin/sh").env_remove("DEBUGINFOD_URLS");
        gdb.args(["-q", "-x"]).arg(folder.join("script.gdb"));
        let arguments: &[OsString] = &launch.argv[1..];
        gdb.arg("--args").arg(&launch.program).args(arguments);
        Ok(gdb)
    }
}

pub const NO_SERVICE: &str = "--gdb is for programs; start the service in a debugger yourself, and replay the finding with --url";
