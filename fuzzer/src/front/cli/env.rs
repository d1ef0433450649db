//! `cgfuzz env`: prints the variables under which an OSS-Fuzz `build.sh` builds for cgfuzz.

use std::env;
use std::fs;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, anyhow};
use cgfuzz_base::console::Console;
use cgfuzz_base::text::shell_word;
use cgfuzz_runner::Sanitizers;
use cgfuzz_runner::build::{Compiler, Instrumentation, Language, oss_fuzz};
use cgfuzz_triage::cli::{print, print_json};
use serde_json::{Map, json};

/// Print the variables under which an OSS-Fuzz build.sh builds for cgfuzz
#[derive(Debug, clap::Args)]
#[command(after_help = "\
The real compiler is the one in CC or CXX, else clang, else gcc.

Examples:
  (eval \"$(cgfuzz env --src ..)\" && bash -eu build.sh) && cgfuzz ci out --time 10m
  CC=gcc cgfuzz env --sanitize undefined --json")]
pub struct Args {
    /// address,undefined, or memory, thread or none [default: $SANITIZER, else address,undefined]
    #[arg(long, value_name = "LIST")]
    sanitize: Option<Sanitizers>,
    /// The folder that holds the project's checkout [default: $SRC, else this folder]
    #[arg(long, value_name = "DIR")]
    src: Option<PathBuf>,
    /// The folder for intermediate files, which is made [default: $WORK, else work]
    #[arg(long, value_name = "DIR")]
    work: Option<PathBuf>,
    /// The folder for the harnesses, which is made [default: $OUT, else out]
    #[arg(long, value_name = "DIR")]
    out: Option<PathBuf>,
    /// Print one JSON object
    #[arg(long)]
    json: bool,
}

pub fn run(args: &Args) -> Result<()> {
    let mut console = Console::new();
    let compiler = Compiler::find(Language::C)?;
    let mut instrumentation = Instrumentation::default();
    instrumentation.sanitizers = args
        .sanitize
        .clone()
        .map_or_else(inherited_sanitizers, Ok)?;
    // A sanitizer that the compiler lacks is reported here, and not from the depths of the build.
    instrumentation.compile_flags(&compiler)?;
    let sanitizers = instrumentation.sanitizers;
    let mut variables = oss_fuzz::variables(&compiler, &sanitizers)?;
    let mut folders = Vec::new();
    for (name, given, default) in [
        ("SRC", &args.src, "."),
        ("WORK", &args.work, "work"),
        ("OUT", &args.out, "out"),
    ] {
        let folder = folder(name, given.as_deref(), default)?;
        if folder.to_string_lossy().contains(char::is_whitespace) {
            console.warn(&format!(
                "{name} has a space in its path, and few build scripts quote it; choose another with --{}",
                name.to_lowercase()
            ));
        }
        folders.push(format!("{name} is {}", folder.display()));
        variables.push((name, folder.into()));
    }
    let mut exports = Vec::new();
    let mut by_name = Map::new();
    for (name, value) in &variables {
        let value = value.to_str().with_context(|| {
            format!(
                "{name} would be {}, which is not UTF-8; rename it",
                value.display()
            )
        })?;
        exports.push(format!("export {name}={}\n", shell_word(value)));
        by_name.insert((*name).to_owned(), value.into());
    }
    console.note(&format!(
        "for {compiler} (sanitizers: {sanitizers}); {}",
        folders.join(", ")
    ));
    if args.json {
        let sanitizers: Vec<_> = sanitizers.names().collect();
        print_json(
            &json!({"format": 1, "compiler": compiler.to_string(), "sanitizers": sanitizers, "variables": by_name}),
        )
    } else {
        print(&exports.concat())
    }
}

/// `SANITIZER=address` is what the default prints, so it must lead to the default again.
fn inherited_sanitizers() -> Result<Sanitizers> {
    let value = |name| env::var(name).ok().filter(|value| !value.is_empty());
    match (value("CGFUZZ_SANITIZE"), value("SANITIZER")) {
        (None, Some(name)) if name != "address" => name
            .parse()
            .map_err(|problem| anyhow!("SANITIZER: {problem}")),
        _ => Ok(Sanitizers::from_environment()?),
    }
}

/// The path is absolute, since scripts change their directory.
fn folder(variable: &str, given: Option<&Path>, default: &str) -> Result<PathBuf> {
    let inherited = env::var_os(variable).filter(|value| !value.is_empty());
    let path = given.map_or_else(
        || inherited.unwrap_or(default.into()).into(),
        Path::to_owned,
    );
    let cannot = |action| {
        format!(
            "cannot {action} {variable}, the folder {}; choose another with --{}",
            path.display(),
            variable.to_lowercase()
        )
    };
    if variable == "SRC" {
        fs::read_dir(&path).with_context(|| cannot("read"))?;
    } else {
        fs::create_dir_all(&path).with_context(|| cannot("create"))?;
    }
    path.canonicalize().with_context(|| cannot("find"))
}
