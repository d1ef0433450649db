//! The `cgfuzz` command.

mod cli;
mod cmin;
mod corpus;
mod coverage;
mod dictionary;
mod engine;
mod search;

fn main() -> std::process::ExitCode {
    cli::cc::intercept().unwrap_or_else(|| cgfuzz_triage::cli::main(cli::dispatch))
}
