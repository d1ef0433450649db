//! Lets a command inside a repository use its `cgfuzz.toml`: from any folder, and with `--target NAME`.
//!
//! The command line is parsed a second time for that, with the target's keys as the options' defaults. So an option
//! that is given wins, and an option that is added to a command needs nothing here.

use std::any::TypeId;
use std::collections::BTreeMap;
use std::env;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail};
use cgfuzz_base::console::Console;
use cgfuzz_base::files;
use cgfuzz_runner::target::python;
use cgfuzz_triage::cli::configured::{Configuration, is_same_file};
use cgfuzz_triage::cli::options::TargetOptions;
use cgfuzz_triage::cli::project::ProjectOptions;
use cgfuzz_triage::store::DEFAULT_DIRECTORY;
use clap::builder::{PathBufValueParser, TypedValueParser};
use clap::parser::ValueSource;
use clap::{Arg, ArgAction, ArgMatches, CommandFactory, FromArgMatches};

use super::Command;
use crate::ci::{self, TargetConfig};
use crate::front::toml::{ConfigurationHere, DEFAULT_FILE};
use crate::search::TargetKind;

/// The commands that take a target or a crash directory from the file.
const COMMANDS: [&str; 11] = [
    "run", "cov", "cmin", "triage", "replay", "explain", "report", "export", "suppress", "ci",
    "bisect",
];
/// These keys are the job's policy, and not a part of the target.
const KEYS_OF_THE_JOB: [&str; 3] = ["fail-on", "workers", "target"];
/// These options take other words too, so their value is a path only if there is such a file.
const MAYBE_PATHS: [&str; 4] = ["target", "what", "check", "interpreter"];

/// Returns the command as it is meant here, with the configuration. This may change the working directory.
pub fn adapt(command: Command) -> Result<(Command, ConfigurationHere)> {
    let here = ConfigurationHere::default();
    let parsed = Command::command().try_get_matches()?;
    let Some((name, given)) = parsed
        .subcommand()
        .filter(|(name, _)| COMMANDS.contains(name))
    else {
        return Ok((command, here));
    };
    let target = given.try_get_one::<PathBuf>("target").ok().flatten();
    let is_file =
        target.is_some_and(|path| path.is_file() || python::split_function(path).is_some());
    let below = if is_file || names_its_place(name, given) {
        None
    } else {
        enter_repository()?
    };
    let named = match target.filter(|_| !is_file).and_then(|word| word.to_str()) {
        Some(word) => named_target(&here, word)?,
        None => None,
    };
    let mut command = command;
    if below.is_some() || named.is_some() {
        let defaults = named
            .map(|target| defaults(&here, target, name, given))
            .transpose()?
            .unwrap_or_default();
        let parser = Command::command().mut_subcommand(name, |subcommand| {
            subcommand.mut_args(|option| adapted(option, given, below.as_deref(), &defaults))
        });
        command = Command::from_arg_matches(&parser.try_get_matches()?)?;
    }
    if let Command::Bisect(args) = &mut command {
        args.configured = named.map(|target| target.name.clone());
    }
    if let Some(options) = target_options(&mut command) {
        match named.and_then(|target| here.options(&target.name)) {
            Some(configured) => {
                options.target.clone_from(&configured.target);
                options.builder.clone_from(&configured.builder);
            }
            None => build_as_configured(options, &here),
        }
    }
    Ok((command, here))
}

fn target_options(command: &mut Command) -> Option<&mut TargetOptions> {
    Some(match command {
        Command::Run(args) => &mut args.program.target,
        Command::Cov(args) => &mut args.target,
        Command::Cmin(args) => &mut args.target,
        Command::Triage(args) => &mut args.target,
        Command::Replay(args) => &mut args.target,
        Command::Explain(args) => &mut args.target,
        Command::Bisect(args) => &mut args.target,
        _ => return None,
    })
}

fn is_given(given: &ArgMatches, id: &str) -> bool {
    given.try_contains_id(id).is_ok() && given.value_source(id) == Some(ValueSource::CommandLine)
}

/// Whether the command says itself where its findings or its configuration are, or has findings right here.
fn names_its_place(command: &str, given: &ArgMatches) -> bool {
    let has_target = matches!(command, "run" | "cov" | "cmin" | "ci");
    is_given(given, "config")
        || is_given(given, "folder")
        || !has_target
            && (is_given(given, "crashes")
                || is_given(given, "directory")
                || Path::new(DEFAULT_DIRECTORY).exists())
}

/// Goes up to the folder that has `cgfuzz.toml`, within the checkout. Returns the way back from there.
fn enter_repository() -> Result<Option<PathBuf>> {
    let Ok(here) = env::current_dir() else {
        return Ok(None);
    };
    let Some(top) = here
        .ancestors()
        .find(|folder| folder.join(".git").exists() || folder.join(DEFAULT_FILE).exists())
    else {
        return Ok(None);
    };
    // Its commands will be run, so it must not be one that someone else has put in a shared folder such as /tmp.
    let owner = |path: &Path| path.metadata().ok().map(|found| found.uid());
    if top == here || owner(&top.join(DEFAULT_FILE)) != owner(&here) {
        return Ok(None);
    }
    env::set_current_dir(top).with_context(|| format!("cannot enter {}", top.display()))?;
    Console::new().note(&format!(
        "working in {}, which has {DEFAULT_FILE}",
        top.display()
    ));
    Ok(Some(files::relative_to(&here, top)))
}

/// The target that `--target` names, if the word is meant as a name.
fn named_target<'a>(here: &'a ConfigurationHere, word: &str) -> Result<Option<&'a TargetConfig>> {
    if let Some(target) = here.target(word) {
        if matches!(target.kind, TargetKind::Service(_)) {
            bail!(
                "{word} is a service; fuzz it with `cgfuzz ci --only {word}`, and give its findings --url or no option"
            );
        }
        return Ok(Some(target));
    } else if word.contains(['/', '.']) || here.options_for_file(Path::new(word), word).is_some() {
        return Ok(None);
    } else if let Some(mistake) = here.mistake() {
        bail!("{word} names no file, and no target can be looked up because of {mistake}");
    }
    let names: Vec<_> = here
        .targets()
        .iter()
        .map(|target| target.name.as_str())
        .collect();
    if !names.is_empty() {
        bail!(
            "{word} is neither a file nor a target of {DEFAULT_FILE}; the names there are {}",
            names.join(", ")
        );
    }
    Ok(None)
}

/// The values for each option that the target's keys stand for. `args` has the words after `--`.
fn defaults(
    here: &ConfigurationHere,
    target: &TargetConfig,
    command: &str,
    given: &ArgMatches,
) -> Result<BTreeMap<String, Vec<String>>> {
    let mut values = BTreeMap::<String, Vec<String>>::new();
    let mut parts = target.arguments.splitn(2, |word| word == "--");
    for word in parts.next().unwrap_or_default() {
        let word = word.trim_start_matches('-');
        let (key, value) = word.split_once('=').unwrap_or((word, "true"));
        if !KEYS_OF_THE_JOB.contains(&key) {
            values
                .entry(key.to_owned())
                .or_default()
                .push(value.to_owned());
        }
    }
    values.extend(
        parts
            .next()
            .map(|words| ("args".to_owned(), words.to_vec())),
    );
    values.insert("name".to_owned(), vec![target.name.clone()]);
    // A target's `time` limits its search.
    if command == "bisect" {
        values.remove("time");
    }
    // The command sees the build that the job fuzzes.
    if let Some(list) = target
        .build
        .sanitizers
        .as_ref()
        .filter(|_| command != "run")
    {
        values.insert("sanitize".to_owned(), vec![list.to_string()]);
    }
    let text = |path: &Path| vec![path.to_string_lossy().into_owned()];
    let corpus = here.state().join("corpus").join(&target.name);
    if command == "run" || corpus.is_dir() && !is_given(given, "sync") {
        values.entry("corpus".to_owned()).or_insert(text(&corpus));
    }
    if matches!(command, "run" | "cmin") {
        values.insert("crashes".to_owned(), text(here.crash_directory()));
        ci::create_folder(here.state())?;
    }
    Ok(values)
}

/// Gives the option its configured default, or makes the path that was given for it lead from the new folder.
fn adapted(
    option: Arg,
    given: &ArgMatches,
    below: Option<&Path>,
    defaults: &BTreeMap<String, Vec<String>>,
) -> Arg {
    let id = option.get_id().as_str();
    if !is_given(given, id) {
        let values = defaults
            .get(option.get_long().unwrap_or(id))
            .filter(|_| id != "what" && id != "id");
        return match values {
            Some(_) if matches!(option.get_action(), ArgAction::SetTrue) => {
                option.default_value("true")
            }
            Some(values) => {
                option.default_values(values.iter().map(|value| &*value.clone().leak()))
            }
            None => option,
        };
    }
    let is_path = option.get_value_parser().type_id() == TypeId::of::<PathBuf>();
    let Some(below) = below.filter(|_| is_path).map(Path::to_owned) else {
        return option;
    };
    let is_sure = !MAYBE_PATHS.contains(&id);
    option.value_parser(PathBufValueParser::new().map(move |path| {
        let moved = below.join(&path);
        if path != Path::new("-") && (is_sure || moved.exists()) {
            moved
        } else {
            path
        }
    }))
}

/// A file that is a configured target is built as configured, unless the command says how to build it.
fn build_as_configured(options: &mut TargetOptions, here: &ConfigurationHere) {
    let name = options.name().unwrap_or_default();
    let Some(path) = options.target.clone() else {
        return;
    };
    let Some(configured) = here.options_for_file(&path, &name) else {
        return;
    };
    options.builder.clone_from(&configured.builder);
    let is_fuzzed_build = configured
        .target
        .as_deref()
        .is_some_and(|file| is_same_file(file, &path));
    if is_fuzzed_build && options.cflags.is_empty() && options.project == ProjectOptions::default()
    {
        options.cflags.clone_from(&configured.cflags);
        options.project.clone_from(&configured.project);
    }
}
