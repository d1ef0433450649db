//! The `cgfuzz` command. It is a library so that its own parsers can be fuzzed; the stable interface is
//! the command line and its JSON.

mod api;
mod audit;
mod ci;
mod cli;
mod cmin;
mod corpus;
mod coverage;
mod dictionary;
mod engine;
mod grammar;
mod search;

#[doc(hidden)]
pub use {ci::config::parse as parse_config, dictionary::parse as parse_dictionary};

#[doc(hidden)]
pub fn main() -> std::process::ExitCode {
    cli::cc::intercept().unwrap_or_else(|| cgfuzz_triage::cli::main(cli::dispatch))
}
