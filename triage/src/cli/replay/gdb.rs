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
use cgfuzz_runner::target::Server;
use cgfuzz_runner::{Delivery, Limits, Sanitizer, Session, Target};
use rustix::process::{Pid, Signal};

use crate::analysis::Diagnosis;
use crate::case::Case;
use crate::class::Class;
use crate::report::Frame;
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
            "--gdb is for compiled programs; `cgfuzz export` writes a command for this finding that `python3 -m pdb` can run"
        );
        let program = &target.artifact.program;
        let mut start = [0; 2];
        std::io::Read::read_exact(
            &mut fs::File::open(program).to("read", program)?,
            &mut start,
        )
        .to("read", program)?;
        ensure!(
            &start != b"#!",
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
            Err(cause) if cause.kind() == ErrorKind::NotFound => {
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
        let script = self.script(found, wanted)?;
        let scratch = tempfile::Builder::new().prefix("cgfuzz-gdb-").tempdir();
        let scratch = scratch.to("make a folder in", std::env::temp_dir())?;
        let folder = std::path::absolute(scratch.path())?;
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
        fs::write(folder.join("input"), input)?;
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

    /// The commands for gdb. No text of a record's or of the target's gets into them.
    fn script(&self, found: &[Diagnosis], wanted: usize) -> Result<String> {
        let inputs = if self.target.is_harness() {
            "../all/*"
        } else {
            ""
        };
        // `TMPDIR` is the scratch folder's `work`, as in a replay.
        let wrapper =
            format!("cd \"$TMPDIR\" && echo $$ >../pid && exec \"$@\" {inputs} <../stdin");
        Ok(format!(
            "set language c\n\
             set breakpoint pending on\n\
             set pagination off\n\
             set confirm off\n\
             set print thread-events off\n\
             set exec-wrapper /bin/sh -c '{wrapper}' sh\n\
             {}\n\
             run\n\
             if $_isvoid($_exitcode) && $_isvoid($_exitsignal)\n\
             backtrace 24\n\
             {}\n\
             else\n\
             echo The program has ended without this fault. It may need a fork, another try, or a check that only cgfuzz makes.\\n\n\
             end\n\
             set language auto\n",
            self.breakpoint(found, wanted)?,
            frame_selection(&found[wanted]).unwrap_or_default()
        ))
    }

    /// What makes gdb stop at the bug, if no signal does.
    fn breakpoint(&self, found: &[Diagnosis], wanted: usize) -> Result<String> {
        let bug = &found[wanted];
        let is_undefined =
            |bug: &&Diagnosis| !bug.fatal && bug.sanitizer.as_deref() == Some("undefined");
        let has_asan = self.target.artifact.sanitizers.has(Sanitizer::Address);
        Ok(match Class::of(&bug.class) {
            Class::MemoryLeak => bail!(
                "a leak has no moment of failure to stop at; without --gdb, the report shows where the memory was allocated"
            ),
            Class::OutOfMemory if !has_asan => bail!(
                "only AddressSanitizer can stop a run under gdb at its memory limit; give --target a build that has it"
            ),
            // The count starts anew with each `run`.
            _ if is_undefined(&bug) => format!(
                "define hook-run\nset $reports = 0\nend\nbreak __ubsan_on_report\ncondition $bpnum ++$reports == {}",
                found[..=wanted].iter().filter(is_undefined).count()
            ),
            // A panic that aborts is stopped by its signal.
            Class::Panic => "break _Unwind_RaiseException".to_owned(),
            Class::UnexpectedExit => "break exit\nbreak _exit".to_owned(),
            // The clock starts once gdb has loaded the program, which can take longer than the limit.
            Class::Timeout => format!(
                "tbreak __libc_start_main\ncommands\nsilent\n\
                 shell (sleep {:.3}; kill -INT \"$(cat \"$TMPDIR\"/../pid)\") </dev/null >/dev/null 2>&1 &\n\
                 continue\nend",
                self.limits.timeout.as_secs_f64()
            ),
            // gdb passes a timer's signal on without a stop.
            _ if bug.message.contains("SIGALRM") => "handle SIGALRM stop".to_owned(),
            _ => String::new(),
        })
    }
}

pub const NO_SERVICE: &str = "--gdb is for programs; start the service in a debugger yourself, and replay the finding with --url";

/// Selects the finding's own frame, which lies below those of the sanitizer and the C library. It is known by its
/// address within a page, which does not depend on where its module is loaded.
fn frame_selection(bug: &Diagnosis) -> Option<String> {
    let is_own =
        |frame: &Frame| frame.file.is_some() && frame.file == bug.file && frame.line == bug.line;
    let place = bug.stack.iter().position(is_own)?;
    let offset = bug.stack[place].offset?;
    let inner = bug.stack[..place].iter().rev();
    let inlined = inner
        .take_while(|frame| frame.offset == Some(offset))
        .count();
    // A report has the address of a call, and gdb the one after it.
    let distance = if cfg!(target_arch = "x86_64") { 1 } else { 4 };
    Some(format!(
        "set $level = 0\n\
         set $fault = -1\n\
         frame apply 256 -q -s set $fault = $fault < 0 && ((long) $pc - {offset} & 0xfff) <= {distance} ? $level : $fault, $level++\n\
         if $fault >= 0\n\
         frame level $fault + {inlined}\n\
         end"
    ))
}
