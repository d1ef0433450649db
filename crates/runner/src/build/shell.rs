//! Runs a build command so that it ends on time, and leaves no process even if cgfuzz is killed.

use std::collections::VecDeque;
use std::ffi::OsStr;
use std::io::{self, Read};
use std::os::unix::process::CommandExt;
use std::path::Path;
use std::process::{Child, Command, Stdio};
use std::sync::{Arc, Mutex};
use std::thread;
use std::time::{Duration, Instant};

use cgfuzz_base::error::{Context, Result};
use cgfuzz_base::interrupts;
use cgfuzz_base::locking::lock;
use cgfuzz_base::processes;
use rustix::process::{Pid, Signal};

const TICK: Duration = Duration::from_millis(10);
/// How much of the end of a failed command's output is shown.
const SHOWN_BYTES: usize = 6000;
/// How long to wait for a failed command's last output, since a daemon may hold the pipe open for ever.
const OUTPUT_PATIENCE: Duration = Duration::from_millis(200);

/// A process group whose leader kills it once our end of a pipe closes, which happens even if
/// cgfuzz is killed.
struct Group(Child);

impl Group {
    fn new() -> io::Result<Self> {
        let mut leader = Command::new("/bin/sh");
        leader
            .args(["-c", "trap '' INT TERM HUP; read line; kill -s KILL 0"])
            .process_group(0);
        leader
            .stdin(Stdio::piped())
            .stdout(Stdio::null())
            .stderr(Stdio::null())
            .spawn()
            .map(Self)
    }

    fn id(&self) -> Pid {
        Pid::from_child(&self.0)
    }
}

impl Drop for Group {
    fn drop(&mut self) {
        let _ = rustix::process::kill_process_group(self.id(), Signal::KILL);
        let _ = self.0.wait();
    }
}

/// Kills every descendant of one of our processes or threads, even those that left the process group.
pub fn end_descendants(parent: Pid) {
    let send = |signal: Signal| {
        move |process: u32| {
            _ = Pid::from_raw(process.cast_signed())
                .map(|process| rustix::process::kill_process(process, signal));
        }
    };
    // Each is stopped first, so that it starts no child between the listing and its end.
    let found = processes::descendants_of(
        parent.as_raw_pid().cast_unsigned(),
        usize::MAX,
        send(Signal::STOP),
    );
    found.into_iter().for_each(send(Signal::KILL));
}

/// A command for a step of a build. It inherits none of cgfuzz's own secrets, and git in it sees the checkout
/// that holds `folder`.
pub fn command(program: impl AsRef<OsStr>, folder: &Path) -> Command {
    let mut command = Command::new(program);
    cgfuzz_base::secrets::restrict(&mut command).current_dir(folder);
    // A git hook that runs cgfuzz has these set, perhaps for another checkout.
    for name in ["GIT_DIR", "GIT_WORK_TREE", "GIT_INDEX_FILE"] {
        command.env_remove(name);
    }
    command
}

/// A step of a build that did not succeed.
#[derive(Debug)]
pub struct StepFailure {
    /// As in "failed (exit status: 1)".
    pub problem: String,
    /// What it printed last.
    pub output: String,
    /// A signal ended it.
    pub was_killed: bool,
}

/// Runs the command for at most `limit`, and returns how it failed, if it did.
pub fn run(mut command: Command, limit: Duration) -> Result<Option<StepFailure>> {
    let program = command.get_program().to_owned();
    let started = Instant::now();
    let group = Group::new().to("start", "/bin/sh")?;
    let (mut reader, writer) = io::pipe().to("make a pipe for", &program)?;
    let mut child = command
        .process_group(group.id().as_raw_pid())
        .stdin(Stdio::null())
        .stdout(writer.try_clone().to("make a pipe for", &program)?)
        .stderr(writer)
        .spawn()
        .to("start", &program)?;
    // The command holds the pipe's writing end.
    drop(command);
    let tail = Arc::new(Mutex::new(VecDeque::new()));
    let kept = Arc::clone(&tail);
    let reading = cgfuzz_base::threads::spawn(move || {
        let mut buffer = vec![0; 64 << 10];
        while let Ok(size @ 1..) = reader.read(&mut buffer) {
            let mut kept = lock(&kept);
            kept.extend(&buffer[..size]);
            let excess = kept.len().saturating_sub(SHOWN_BYTES);
            kept.drain(..excess);
        }
    })?;
    let (problem, was_killed) = loop {
        match child.try_wait().to("wait for", &program)? {
            Some(status) if status.success() => return Ok(None),
            Some(status) => break (format!("failed ({status})"), status.code().is_none()),
            None if interrupts::count() == 0 && started.elapsed() < limit => thread::sleep(TICK),
            None => {
                end_descendants(Pid::from_child(&child));
                child.kill().to("end", &program)?;
                child.wait().to("wait for", &program)?;
                break (out_of_time(limit), true);
            }
        }
    };
    drop(group);
    let ended = Instant::now();
    while !reading.is_finished() && ended.elapsed() < OUTPUT_PATIENCE {
        thread::sleep(TICK);
    }
    let output = String::from_utf8_lossy(lock(&tail).make_contiguous()).into_owned();
    Ok(Some(StepFailure {
        problem,
        output,
        was_killed,
    }))
}

/// Why a step of a build was cut off.
pub fn out_of_time(limit: Duration) -> String {
    if interrupts::count() > 0 {
        return "was interrupted".to_owned();
    }
    format!(
        "did not end within {:.1} s; raise --time or `build-timeout`",
        limit.as_secs_f64()
    )
}
