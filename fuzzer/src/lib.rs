//! The `cgfuzz` command. It is a library so that its own parsers can be fuzzed; the stable interface is
//! the command line and its JSON.
//!
//! Imports go one way: `front` -> `ci`, `draft` -> `search` -> `api` -> `engine`.

mod api;
mod audit;
mod ci;
mod cmin;
mod corpus;
mod coverage;
mod dictionary;
mod draft;
mod engine;
mod front;
mod grammar;
mod history;
mod random;
mod search;
mod stray;

#[doc(hidden)]
pub use {
    dictionary::parse as parse_dictionary, front::toml::parse as parse_config, grammar::Grammar,
};

#[doc(hidden)]
pub fn main() -> std::process::ExitCode {
    cgfuzz_base::processes::keep_exit_statuses();
    cgfuzz_runner::build::project::journal::compile_if_asked()
        .or_else(front::cli::cc::intercept)
        .or_else(front::libfuzzer::intercept)
        .unwrap_or_else(|| cgfuzz_triage::cli::main(front::cli::dispatch))
}
