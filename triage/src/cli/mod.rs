//! The commands that need no fuzzing engine, and what all commands share.

pub mod classify;
pub mod configured;
pub mod explain;
pub mod export;
pub mod findings;
pub mod json;
mod opening;
pub mod options;
pub mod project;
pub mod python;
mod recorded;
pub mod replay;
pub mod report;
pub mod service;
pub mod suppress;
pub mod sync;
mod table;
pub mod triage;
pub mod verdict;

use std::io::{self, Write};
use std::panic::AssertUnwindSafe;
use std::process::ExitCode;

use anyhow::Context;
use cgfuzz_base::console::Console;
use cgfuzz_base::secrets;
use cgfuzz_base::text::printable_lines;
use serde::Serialize;
pub use table::table;

use crate::gate::Exit;
use crate::store::{Record, Store};

/// Parses the command line, runs it, and maps the result to the exit status.
pub fn main<Arguments: clap::Parser>(
    run: impl FnOnce(Arguments) -> anyhow::Result<Exit>,
) -> ExitCode {
    let wants_json = std::env::args_os()
        .take_while(|word| word != "--")
        .any(|word| word == "--json");
    // The panic hook has already printed the message. Turning the panic into an error makes the status 2.
    let run = |arguments| {
        std::panic::catch_unwind(AssertUnwindSafe(|| run(arguments))).unwrap_or_else(|_| {
            Err(anyhow::anyhow!(
                "cgfuzz hit an internal error; what it had stored is intact"
            ))
        })
    };
    let message = match Arguments::try_parse().map(run) {
        Ok(Ok(exit)) => return ExitCode::from(exit as u8),
        Ok(Err(error)) => {
            let message = printable_lines(&describe(&error));
            Console::new().error(&message);
            message
        }
        Err(usage) if !usage.use_stderr() => usage.exit(),
        Err(usage) => {
            let _ = usage.print();
            if has_libfuzzer_flag() {
                Console::new().note("libFuzzer's flags have other names here; see --help");
            }
            let text = usage.to_string();
            let lines = text.lines().map(str::trim);
            let paragraph: Vec<_> = lines.take_while(|line| !line.is_empty()).collect();
            paragraph.join(" ").trim_start_matches("error: ").to_owned()
        }
    };
    if wants_json {
        let _ = print_json(&serde_json::json!({"format": 1, "error": message}));
    }
    ExitCode::from(Exit::Incomplete as u8)
}

fn has_libfuzzer_flag() -> bool {
    let is_one = |word: &str| {
        let name = word
            .strip_prefix('-')
            .and_then(|rest| rest.split_once('='))
            .map(|(name, _)| name);
        name.is_some_and(|name| {
            name.len() > 2
                && name
                    .bytes()
                    .all(|byte| byte.is_ascii_lowercase() || byte == b'_')
        })
    };
    std::env::args_os()
        .take_while(|word| word != "--")
        .any(|word| is_one(&word.to_string_lossy()))
}

/// Formats an error with its causes. A raw stack in it, from a target that died at start-up, is symbolized.
pub fn describe(error: &anyhow::Error) -> String {
    let text = secrets::mask(&format!("{error:#}"));
    if text.contains("#0 0x") {
        crate::analysis::symbolize_text(&text).trim_end().to_owned()
    } else {
        text
    }
}

/// The finding that the user means: by its id or the start of that, also as it stands in a file's name.
pub fn find(store: &Store, id: &str) -> anyhow::Result<Record> {
    let id = id.to_ascii_lowercase();
    let id = id.strip_prefix("crash_").unwrap_or(&id);
    anyhow::ensure!(
        !id.is_empty(),
        "the id is empty; `cgfuzz report` lists the ids"
    );
    Ok(store.find(id)?)
}

/// Writes a result to stdout, with secrets masked. A closed pipe, as with `| head`, is not an error.
pub fn print(text: &str) -> anyhow::Result<()> {
    write_result(&secrets::known().mask_results(text))
}

fn write_result(text: &str) -> anyhow::Result<()> {
    let mut out = io::stdout().lock();
    match out.write_all(text.as_bytes()).and_then(|()| out.flush()) {
        Err(error) if error.kind() == io::ErrorKind::BrokenPipe => Ok(()),
        result => result.context("cannot write the result"),
    }
}

pub fn print_json(value: &impl Serialize) -> anyhow::Result<()> {
    write_result(&(secrets::known().to_json(value)? + "\n"))
}
