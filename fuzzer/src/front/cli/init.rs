//! `cgfuzz init`: writes a `cgfuzz.toml` from the harnesses that it finds, or from those that it drafts.

use std::collections::BTreeSet;
use std::env;
use std::ffi::OsString;
use std::fmt::Write;
use std::io::{self, IsTerminal};
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Context, Result, anyhow, bail, ensure};
use cgfuzz_base::console::Console;
use cgfuzz_base::files::{self, Durability};
use cgfuzz_base::text::{name_some, plural, printable, shell_word};
use cgfuzz_base::units;
use cgfuzz_runner::build::project::Project;
use cgfuzz_triage::cli::{print, print_json};
use serde_json::{Value, json};
use toml_writer::{ToTomlKey, ToTomlValue};

use super::harness::summary;
use crate::ci::discover::{self, Harness, Library};
use crate::draft::{self, DraftOptions};
use crate::front::toml::{DEFAULT_FILE, drafted, folder};

const DRAFTS_FOLDER: &str = "fuzz";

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

/// Write a cgfuzz.toml from the C, C++, Python and cargo-fuzz harnesses in a repository, or draft some
#[derive(Debug, clap::Args)]
#[command(after_help = "\
Examples:
  cgfuzz init && cgfuzz ci --time 1m
  cgfuzz init --draft                      in a library that has no harness yet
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
    /// If there is no harness, draft some into fuzz/ without asking
    #[arg(long, conflicts_with = "folder")]
    draft: bool,
    /// The time for drafting, with the library's build
    #[arg(long, value_name = "D", default_value = "2m", value_parser = units::positive_duration)]
    time: Duration,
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
    let mut console = Console::new();
    if harnesses.is_empty() {
        let library = library_to_draft(args, root, &console)?;
        return draft_and_write(args, root, &library, &console);
    } else if args.draft {
        console.note("nothing is drafted, since there are harnesses; `cgfuzz harness` drafts more");
    }
    write(
        &args.config,
        &harnesses.iter().map(table).collect::<String>(),
    )?;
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
    console.note(&next_step(args, harnesses.len()));
    Ok(())
}

fn write(config: &Path, tables: &str) -> Result<()> {
    let text = [HEAD, tables, TAIL].concat();
    Ok(files::write(config, text.as_bytes(), Durability::Written)?)
}

fn next_step(args: &Args, targets: usize) -> String {
    format!(
        "wrote {} with {}; try it with `cgfuzz ci --time 1m`",
        args.config.display(),
        plural(targets, "target")
    )
}

/// The repository's library, if the user wants harnesses drafted for it. Otherwise there is nothing to write.
fn library_to_draft(args: &Args, root: &Path, console: &Console) -> Result<Library> {
    let missing = format!(
        "no harness was found in {}",
        files::normalize(root).display()
    );
    let by_hand = format!(
        "write one with LLVMFuzzerTestOneInput, TestOneInput or fuzz_target!, or for a program with a main write \
         {} yourself:\n[targets.tool]\ntarget = \"tool.c\"",
        args.config.display()
    );
    let Some(library) = discover::library(root) else {
        ensure!(
            !args.draft,
            "{missing}, and no public header, Python package or library crate to draft one from; name it to \
             `cgfuzz harness`, or {by_hand}"
        );
        bail!("{missing}; {by_hand}");
    };
    let can_ask = !args.json && io::stdin().is_terminal() && io::stderr().is_terminal();
    if args.draft || can_ask {
        console.note(&format!(
            "{missing}, but some can be drafted:{}",
            plan(&library)
        ));
    }
    ensure!(
        args.draft || can_ask && is_agreed(args.time, console)?,
        "{missing}; `cgfuzz init --draft` drafts some from {}. Or {by_hand}",
        name_paths(&library.interfaces)
    );
    Ok(library)
}

fn name_paths(paths: &[PathBuf]) -> String {
    name_some(
        &paths
            .iter()
            .map(|path| discover::text(path))
            .collect::<Vec<_>>(),
    )
}

/// A new line for each thing that drafting would use.
fn plan(library: &Library) -> String {
    let project = library.project.as_ref().zip(library.build_system);
    let project = project.map(|(folder, system)| format!("{} ({system})", folder.display()));
    let mut text = String::new();
    for (label, value) in [
        ("from", name_paths(&library.interfaces)),
        ("project", project.unwrap_or_default()),
        ("sources", name_some(&library.words)),
        ("examples", name_paths(&library.examples)),
        ("seeds", name_paths(&library.seeds)),
        ("into", format!("{DRAFTS_FOLDER}/")),
    ] {
        if !value.is_empty() {
            let _ = write!(text, "\n  {label:9} {}", printable(&value));
        }
    }
    text
}

fn is_agreed(time: Duration, console: &Console) -> Result<bool> {
    console.note(&format!(
        "This builds and runs the library's code, for about {}. Draft them now? [Y/n]",
        humantime::format_duration(time)
    ));
    let mut answer = String::new();
    let length = io::stdin().read_line(&mut answer);
    let has_answered = length.context("cannot read the answer")? > 0;
    Ok(has_answered && matches!(answer.trim().to_lowercase().as_str(), "" | "y" | "yes"))
}

fn draft_and_write(args: &Args, root: &Path, library: &Library, console: &Console) -> Result<()> {
    // The flags that drafting reports are then relative to the configuration, as its keys must be.
    let config = files::normalize(&args.config);
    env::set_current_dir(root).with_context(|| format!("cannot enter {}", root.display()))?;
    let options = DraftOptions {
        interfaces: library.interfaces.clone(),
        words: library.words.iter().map(OsString::from).collect(),
        project: library.project.clone().map(|folder| Project {
            folder,
            ..Project::default()
        }),
        python: None,
        seeds: library.seeds.clone(),
        examples: library.examples.clone(),
        output: DRAFTS_FOLDER.into(),
        time: args.time,
        workers: std::thread::available_parallelism().map_or(1, usize::from),
        rng_seed: 1,
    };
    let outcome = draft::run(&options).map_err(|error| {
        anyhow!(
            "{error:#}\nIf `init` has chosen the wrong files, correct and run this, and then `init` again:\n  {}",
            command_for(library)
        )
    })?;
    let tables = drafted::tables(&options, &outcome, Path::new("."), BTreeSet::new());
    write(
        &config,
        &tables
            .iter()
            .map(|table| table.text.as_str())
            .collect::<String>(),
    )?;
    if args.json {
        let targets = tables.iter().zip(&outcome.harnesses).map(|(table, written)| {
            json!({"name": table.name, "source": written.path, "build_system": library.build_system})
        });
        return print_json(&json!({
            "format": 1,
            "config": args.config.to_string_lossy(),
            "targets": targets.collect::<Value>(),
            "drafted": outcome,
        }));
    }
    print(&summary(&outcome))?;
    console.note(&next_step(args, tables.len()));
    Ok(())
}

/// The `cgfuzz harness` that drafts in the same way.
fn command_for(library: &Library) -> String {
    let mut words = vec!["cgfuzz".to_owned(), "harness".to_owned()];
    words.extend(library.interfaces.iter().map(|path| discover::text(path)));
    for (option, paths) in [
        ("--project", library.project.as_slice()),
        ("--examples", &library.examples),
        ("--seeds", &library.seeds),
    ] {
        words.extend(
            paths
                .iter()
                .flat_map(|path| [option.to_owned(), discover::text(path)]),
        );
    }
    words.extend(["-o".to_owned(), DRAFTS_FOLDER.to_owned()]);
    words.extend((!library.words.is_empty()).then(|| "--".to_owned()));
    words.extend(library.words.iter().cloned());
    let words: Vec<_> = words.iter().map(|word| shell_word(word)).collect();
    words.join(" ")
}
