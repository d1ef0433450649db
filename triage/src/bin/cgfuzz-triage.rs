//! `cgfuzz triage` as a binary of its own, without the fuzzing engine.

use std::process::ExitCode;

use cgfuzz_runner::build::project::journal;
use cgfuzz_triage::cli::{self, triage};

/// Triage what is waiting, loose or imported, and re-check every finding
#[derive(clap::Parser)]
#[command(name = "cgfuzz-triage", version)]
struct Arguments {
    #[command(flatten)]
    triage: triage::Args,
}

fn main() -> ExitCode {
    cgfuzz_base::processes::keep_exit_statuses();
    journal::compile_if_asked()
        .unwrap_or_else(|| cli::main(|arguments: Arguments| triage::run(&arguments.triage, None)))
}
