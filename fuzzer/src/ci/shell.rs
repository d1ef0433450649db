//! Runs a build command so that it ends on time, and leaves no process even if cgfuzz is killed.

use std::collections::VecDeque;
use std::ffi::OsString;
use std::io::{self, Read};
use std::os::unix::process::CommandExt;
use std::process::{Child, Command, Stdio};
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};
use std::{env, thread};

use anyhow::{Context, Result, bail};
use cgfuzz_base::interrupts;
use cgfuzz_base::locking::lock;
use cgfuzz_base::processes;
use rustix::process::{Pid, Signal};

use super::TICK;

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

pub fn run(script: &str, limit: Duration) -> Result<()> {
    let started = Instant::now();
    let group = Group::new().context("cannot start /bin/sh")?;
    let (mut reader, writer) = io::pipe()?;
    let mut child = cgfuzz_base::secrets::restrict(&mut Command::new("/bin/sh"))
        .args(["-e", "-c", script])
        .envs(search_path().map(|path| ("PATH", path)))
        .process_group(group.id().as_raw_pid())
        .stdin(Stdio::null())
        .stdout(writer.try_clone()?)
        .stderr(writer)
        .spawn()
        .context("cannot start /bin/sh")?;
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
    let problem = loop {
        match child.try_wait()? {
            Some(status) if status.success() => return Ok(()),
            Some(status) => break format!("failed ({status})"),
            None if interrupts::count() == 0 && started.elapsed() < limit => thread::sleep(TICK),
            None => {
                end_descendants(Pid::from_child(&child));
                child.kill()?;
                child.wait()?;
                break out_of_time(limit);
            }
        }
    };
    drop(group);
    let ended = Instant::now();
    while !reading.is_finished() && ended.elapsed() < OUTPUT_PATIENCE {
        thread::sleep(TICK);
    }
    let output = String::from_utf8_lossy(lock(&tail).make_contiguous()).into_owned();
    bail!(
        "{}",
        format!("the build `{}` {problem}\n{output}", script.trim()).trim_end()
    )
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
