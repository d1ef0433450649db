//! The subcommands. Those that need no engine live in the triage crate.

mod agent;
mod api;
mod bisect;
mod build;
pub mod cc;
mod ci;
mod cmin;
mod completions;
mod cov;
mod env;
mod fuzz;
mod harness;
mod init;
mod lines;
mod man;
mod repository;
mod run;
mod sync;

use anyhow::Result;
use cgfuzz_triage::cli::configured::Configuration;
use cgfuzz_triage::cli::{classify, explain, export, replay, report, suppress, triage};
use cgfuzz_triage::gate::Exit;

/// A coverage-guided fuzzer that returns a list of distinct bugs: classified, minimized, replayed and remembered
#[derive(Debug, clap::Parser)]
#[command(name = "cgfuzz", version, max_term_width = 110)]
#[command(after_help = "\
Start with:   cgfuzz run --target parser.c --time 1m
Exit status:  0 nothing failed the gate, 1 a finding did, 2 the job could not be done")]
pub enum Command {
    Run(Box<run::Args>),
    Api(Box<api::Args>),
    Triage(triage::Args),
    Replay(replay::Args),
    Explain(explain::Args),
    Bisect(Box<bisect::Args>),
    Report(report::Args),
    Export(export::Args),
    Suppress(suppress::Args),
    Classify(classify::Args),
    Agent(agent::Args),
    Build(build::Args),
    Lines(Box<lines::Args>),
    Cov(Box<cov::Args>),
    /// Compile as cc does, for make, CMake and configure
    #[command(override_help = cc::HELP)]
    Cc,
    /// Compile as c++ does
    #[command(name = "c++", override_help = cc::HELP)]
    Cxx,
    Env(env::Args),
    Cmin(Box<cmin::Args>),
    Harness(Box<harness::Args>),
    Init(init::Args),
    Ci(Box<ci::Args>),
    Completions(completions::Args),
    Man(man::Args),
    Sync(sync::Args),
}

pub fn dispatch(command: Command) -> Result<Exit> {
    let passed = |()| Exit::Passed;
    let (command, here) = repository::adapt(command)?;
    match command {
        Command::Run(args) => run::run(*args),
        Command::Api(args) => api::run(*args),
        Command::Triage(args) => triage::run(&args, Some(&here)),
        Command::Replay(mut args) => replay::run(&mut args, &here),
        Command::Explain(mut args) => explain::run(&mut args, &here).map(passed),
        Command::Bisect(args) => bisect::run(&args, here.crash_directory()),
        Command::Report(args) => report::run(args, here.crash_directory()).map(passed),
        Command::Export(args) => export::run(&args, here.crash_directory()).map(passed),
        Command::Suppress(args) => suppress::run(&args, here.crash_directory()).map(passed),
        Command::Classify(args) => classify::run(args).map(passed),
        Command::Agent(args) => agent::run(&args).map(passed),
        Command::Build(args) => build::run(&args).map(passed),
        Command::Lines(args) => lines::run(*args).map(passed),
        Command::Cov(args) => cov::run(*args).map(passed),
        Command::Cc | Command::Cxx => anyhow::bail!("`cc` and `c++` must be the first argument"),
        Command::Env(args) => env::run(&args).map(passed),
        Command::Harness(args) => harness::run(*args).map(passed),
        Command::Init(args) => init::run(&args).map(passed),
        Command::Ci(args) => ci::run(&args),
        Command::Completions(args) => completions::run(&args).map(passed),
        Command::Man(args) => man::run(&args).map(passed),
        Command::Cmin(args) => cmin::run(&args),
        Command::Sync(args) => sync::run(&args),
    }
}
