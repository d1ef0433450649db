//! `cgfuzz agent`: runs a Python service with the coverage agent in it, for `api --coverage-host`.

use std::ffi::OsString;
use std::os::unix::process::CommandExt;
use std::process::Command;

use anyhow::{Context, Result};
use cgfuzz_http::service::python;
use cgfuzz_triage::cli::print;

/// Run a Python service with the coverage agent in it, for `api --coverage-host`
#[derive(Debug, clap::Args)]
#[command(after_help = "\
Example:
  cgfuzz agent --port 3001 -- python app.py")]
pub struct Args {
    /// The agent's port, on 127.0.0.1
    #[arg(long, default_value_t = 3001)]
    port: u16,
    /// Measure these packages or modules [default: the code below the working directory]
    #[arg(long, value_name = "MODULES", value_delimiter = ',')]
    instrument: Vec<String>,
    /// Only print the folder that holds the agent, for PYTHONPATH
    #[arg(long, conflicts_with = "command")]
    print_path: bool,
    #[arg(
        value_name = "COMMAND",
        trailing_var_arg = true,
        required_unless_present = "print_path"
    )]
    command: Vec<OsString>,
}

pub fn run(args: &Args) -> Result<()> {
    let Some((program, arguments)) = args.command.split_first() else {
        return print(&format!(
            "{}\n",
            cgfuzz_runner::target::python::agent_folder()?.display()
        ));
    };
    let mut command = Command::new(program);
    command
        .args(arguments)
        .envs(python::environment(&args.instrument)?);
    let failure = command
        .env("CGFUZZ_AGENT_PORT", args.port.to_string())
        .exec();
    Err(failure).with_context(|| format!("cannot run {}", program.display()))
}
