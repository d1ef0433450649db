//! `cgfuzz completions`: prints a shell's completion script.

use anyhow::Result;
use cgfuzz_triage::cli::{print, print_json};
use clap::CommandFactory;

/// Print the script that completes commands and options in a shell
#[derive(Debug, clap::Args)]
#[command(after_help = "\
Examples:
  cgfuzz completions bash > ~/.local/share/bash-completion/completions/cgfuzz
  cgfuzz completions zsh > ~/.zfunc/_cgfuzz
  cgfuzz completions fish > ~/.config/fish/completions/cgfuzz.fish")]
pub struct Args {
    /// The shell
    shell: clap_complete::Shell,
    /// Print one JSON object
    #[arg(long)]
    json: bool,
}

pub fn run(args: &Args) -> Result<()> {
    let mut script = Vec::new();
    clap_complete::generate(
        args.shell,
        &mut super::Command::command(),
        "cgfuzz",
        &mut script,
    );
    let script = String::from_utf8(script)?;
    if args.json {
        print_json(&serde_json::json!({"format": 1, "script": script}))
    } else {
        print(&script)
    }
}
