//! The `cgfuzz` command.

mod cli;
mod corpus;
mod coverage;
mod dictionary;
mod engine;
mod search;

fn main() -> std::process::ExitCode {
    cgfuzz_triage::cli::main(cli::dispatch)
}
