//! libFuzzer's command line. A harness that cgfuzz linked reads its flags and runs files by itself
//! (`crates/runner/runtime/driver/`). For all other work it becomes `cgfuzz libfuzzer`, which is this module.
//!
//! The words, files and exit statuses here are libFuzzer's, since other people's scripts read them.

mod control_file;
mod crash;
mod failures;
mod fuzz;
mod jobs;
mod merge;
mod options;
mod profile;
mod progress;
mod reduce;
mod reload;

use std::env;
use std::io::{self, Write};
use std::os::fd::AsFd;
use std::process::ExitCode;
use std::sync::Arc;

use anyhow::Result;
use cgfuzz_base::error::Error;
use cgfuzz_base::text::printable_lines;
use clap::Parser;
use options::Options;
use rustix::event::{PollFd, PollFlags, Timespec};

const OWN_ERROR: u8 = 1;
const OUT_OF_MEMORY: u8 = 71;
const INTERRUPTED: u8 = 72;
/// What a shell says of a program that SIGPIPE has ended, as it ends libFuzzer in `./harness 2>&1 | head`.
const BROKEN_PIPE: u8 = 141;

/// Runs the command if it is `libfuzzer`, whose exit statuses are not those of the other commands.
pub fn intercept() -> Option<ExitCode> {
    let words = env::args_os().skip(1);
    if env::args_os().nth(1)? != "libfuzzer" {
        return None;
    }
    let status = match Options::try_parse_from(words) {
        Ok(options) => run(&Arc::new(options)).unwrap_or_else(|error| status_of(&error)),
        Err(usage) => {
            log(&format!(
                "ERROR: this command is for a harness that this version of cgfuzz has linked; link the harness \
                 again, and run it\n{usage}"
            ));
            OWN_ERROR
        }
    };
    Some(ExitCode::from(status))
}

fn run(options: &Arc<Options>) -> Result<u8> {
    if options.jobs > 0 {
        jobs::run(options)
    } else if options.minimize_crash != 0 {
        reduce::minimize(options)
    } else if options.cleanse_crash != 0 {
        reduce::cleanse(options)
    } else if options.merge != 0 || options.set_cover_merge != 0 {
        merge::run(options)
    } else {
        fuzz::run(options)
    }
}

fn status_of(error: &anyhow::Error) -> u8 {
    if matches!(error.downcast_ref(), Some(Error::Cancelled)) {
        return interrupted();
    }
    let message = printable_lines(&cgfuzz_triage::cli::describe(error));
    log(&format!("ERROR: {message}"));
    if matches!(error.downcast_ref(), Some(Error::Startup { .. })) {
        log(
            "INFO: the harness had started once already. A search runs several copies of it at once, so its \
             start-up must not need a lock, a port or a file of a fixed name for itself",
        );
    }
    OWN_ERROR
}

fn interrupted() -> u8 {
    let process = std::process::id();
    log(&format!(
        "=={process}== libFuzzer: run interrupted; exiting"
    ));
    INTERRUPTED
}

/// Prints lines in one write, since the harness prints to the same stream.
fn log(lines: &str) {
    let _ = io::stderr().write_all(format!("{lines}\n").as_bytes());
}

/// Whether a stream is a pipe that nobody reads any more.
fn has_lost_reader(stream: impl AsFd) -> bool {
    let mut streams = [PollFd::new(&stream, PollFlags::empty())];
    let _ = rustix::event::poll(&mut streams, Some(&Timespec::default()));
    streams[0].revents().contains(PollFlags::ERR)
}

/// libFuzzer's name for an input.
fn sha1_name(input: &[u8]) -> String {
    sha1_smol::Sha1::from(input).digest().to_string()
}
