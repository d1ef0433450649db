//! `-jobs` and `-workers`: the harness's command, run several times with a log for each.

use std::fs::File;
use std::io;
use std::num::NonZero;
use std::os::unix::process::ExitStatusExt;
use std::process::{Child, Command, ExitStatus};
use std::time::Duration;

use anyhow::Result;
use cgfuzz_base::error::Context;
use cgfuzz_base::interrupts;
use cgfuzz_base::text::shell_word;
use rustix::process::{Pid, Signal};

use super::options::{Options, positive};
use super::{interrupted, log};

const TICK: Duration = Duration::from_millis(20);

/// A job that is dropped while it runs is asked to end, and waited for.
struct Job {
    number: i64,
    process: Child,
}

fn log_name(number: i64) -> String {
    format!("fuzz-{number}.log")
}

impl Job {
    fn start(number: i64, options: &Options) -> Result<Self> {
        let name = log_name(number);
        let file = File::create(&name).to("write", &name)?;
        if options.verbosity != 0 {
            let arguments = options.arguments.iter().map(AsRef::as_ref);
            let words: Vec<_> = std::iter::once(options.program.as_os_str())
                .chain(arguments)
                .map(|word| shell_word(&word.to_string_lossy()).into_owned())
                .collect();
            log(&format!("{} >{name} 2>&1", words.join(" ")));
        }
        let process = Command::new(&options.program)
            .args(&options.arguments)
            .current_dir(&options.working_folder)
            .env("CGFUZZ_IS_JOB", "1")
            .stdout(file.try_clone().to("write", &name)?)
            .stderr(file)
            .spawn()
            .to("start", &options.program)?;
        Ok(Self { number, process })
    }

    fn print_end(&self, status: ExitStatus) {
        let code = status.code().or(status.signal().map(|signal| 128 + signal));
        log(&format!(
            "================== Job {} exited with exit code {} ============",
            self.number,
            code.unwrap_or_default()
        ));
        // The log stays on disk, so nothing is lost if it cannot be shown.
        let _ = File::open(log_name(self.number))
            .and_then(|mut file| io::copy(&mut file, &mut io::stderr()));
    }
}

impl Drop for Job {
    fn drop(&mut self) {
        if matches!(self.process.try_wait(), Ok(None)) {
            let _ = rustix::process::kill_process(Pid::from_child(&self.process), Signal::TERM);
            let _ = self.process.wait();
        }
    }
}

pub fn run(options: &Options) -> Result<u8> {
    let cancel = interrupts::listen();
    let workers = positive(options.workers).map_or_else(
        || {
            let processors = std::thread::available_parallelism().map_or(1, NonZero::get);
            let workers = (processors / 2).clamp(1, options.jobs as usize);
            if workers > 1 {
                log(&format!("Running {workers} workers"));
            }
            workers
        },
        |workers| workers as usize,
    );
    let mut waiting = 0..options.jobs;
    let mut running: Vec<Job> = Vec::new();
    let mut has_failed = false;
    while !(waiting.is_empty() && running.is_empty()) {
        if cancel.is_set() {
            return Ok(interrupted());
        }
        for number in waiting.by_ref().take(workers - running.len()) {
            running.push(Job::start(number, options)?);
        }
        std::thread::sleep(TICK);
        for mut job in std::mem::take(&mut running) {
            match job.process.try_wait()? {
                Some(status) => {
                    has_failed |= !status.success();
                    job.print_end(status);
                }
                None => running.push(job),
            }
        }
    }
    Ok(has_failed.into())
}
