//! `cgfuzz init`: writes a `cgfuzz.toml` from the harnesses that it finds.

use std::path::{Path, PathBuf};

use anyhow::{Result, ensure};
use cgfuzz_base::console::Console;
use cgfuzz_base::files::{self, Durability};
use cgfuzz_base::text::{plural, printable};
use cgfuzz_triage::cli::{print, print_json};
use serde_json::{Value, json};
use toml_writer::{ToTomlKey, ToTomlValue};

use crate::ci::discover::{self, Harness};
use crate::front::toml::{DEFAULT_FILE, folder};

const HEAD: &str = r#"# The targets of `cgfuzz ci`. Paths are relative to this file.
# Each option of `cgfuzz run` is a key, in [defaults] or in a target's table.
# A `project` is built with its own build system, outside the checkout; `project-flags` passes options to that.

[defaults]
fail-on = "new"
fail-on-timeout = true
fail-on-out-of-memory = true
"#;

const TAIL: &str = r#"
# [[suppress]]
# pattern = "class=memory-leak,file=third_party/*"
# reason = "not our code"
"#;

/// Write a cgfuzz.toml from the C, C++, Python and cargo-fuzz harnesses in a repository
#[derive(Debug, clap::Args)]
#[command(after_help = "\
Examples:
  cgfuzz init && cgfuzz ci --time 1m
  cgfuzz init out                          the harnesses that a build.sh left in out
  cgfuzz init --config fuzz/cgfuzz.toml    look only under fuzz/")]
pub struct Args {
    /// A folder of built harnesses, such as OSS-Fuzz's $OUT, to take in place of sources
    #[arg(value_name = "DIR")]
    folder: Option<PathBuf>,
    /// The file to write; its folder is searched
    #[arg(long, value_name = "FILE", default_value = DEFAULT_FILE)]
    config: PathBuf,
    /// Replace the file if it exists
    #[arg(long)]
    force: bool,
    /// Print one JSON object
    #[arg(long)]
    json: bool,
}

fn table(harness: &Harness) -> String {
    let name = harness.name.to_toml_key();
    let keys: Vec<_> = harness
        .keys
        .iter()
        .map(|(key, value)| format!("{key} = {}\n", value.to_toml_value()))
        .collect();
    format!("\n[targets.{name}]\n{}", keys.concat())
}

pub fn run(args: &Args) -> Result<()> {
    let shown = args.config.to_string_lossy();
    ensure!(
        args.force || !args.config.exists(),
        "{shown} already exists; edit it, or replace it with --force"
    );
    let root = args
        .config
        .parent()
        .filter(|folder| *folder != "")
        .unwrap_or(Path::new("."));
    let harnesses = folder::or_sources(args.folder.as_deref(), root, || discover::harnesses(root))?;
    ensure!(
        !harnesses.is_empty(),
        "no harness was found in {}; write one with LLVMFuzzerTestOneInput, TestOneInput or fuzz_target!, or \
         for a program with a main write {shown} yourself:\n[targets.tool]\ntarget = \"tool.c\"",
        files::normalize(root).display()
    );
    let text = [HEAD, &harnesses.iter().map(table).collect::<String>(), TAIL].concat();
    files::write(&args.config, text.as_bytes(), Durability::Written)?;
    let mut console = Console::new();
    for found in &harnesses {
        if let Some(obstacle) = &found.obstacle {
            console.warn(&format!("{} cannot be built yet: {obstacle}", found.name));
        }
    }
    if args.json {
        let targets = harnesses
            .iter()
            .map(|found| json!({"name": found.name, "source": found.source, "build_system": found.build_system}));
        return print_json(
            &json!({"format": 1, "config": shown, "targets": targets.collect::<Value>()}),
        );
    }
    for found in &harnesses {
        print(&format!(
            "{}  {}{}\n",
            found.name,
            printable(&found.source.to_string_lossy()),
            found
                .build_system
                .map(|system| format!("  ({system})"))
                .unwrap_or_default()
        ))?;
    }
    let count = plural(harnesses.len(), "target");
    console.note(&format!(
        "wrote {shown} with {count}; try it with `cgfuzz ci --time 1m`"
    ));
    Ok(())
}
