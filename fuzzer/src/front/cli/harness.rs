//! `cgfuzz harness`: drafts harnesses for a library.

use std::ffi::OsString;
use std::fmt::Write;
use std::path::PathBuf;
use std::time::Duration;

use anyhow::Result;
use cgfuzz_base::console::Console;
use cgfuzz_base::text::{name_at_most, plural, printable_lines, shell_word};
use cgfuzz_base::units;
use cgfuzz_triage::cli::findings::program_name;
use cgfuzz_triage::cli::project::ProjectOptions;
use cgfuzz_triage::cli::{print, print_json};

use crate::draft::{self, DraftOptions, FAILURES_FOLDER, Outcome};
use crate::front::toml::drafted;

/// The text output names this many of each, and the JSON all.
const SHOWN_CALLS: usize = 3;
const SHOWN_UNREACHED: usize = 40;
const SHOWN_FAILURES: usize = 10;

/// Draft harnesses for a C or C++ library, a Python module or a Rust crate, and keep the best
#[derive(Debug, clap::Args)]
#[command(after_help = "\
Examples:
  cgfuzz harness include/parser.h --seeds samples -o fuzz -- src/*.c -Iinclude
  cgfuzz harness include/parser.h --project . --examples tests -o fuzz
  cgfuzz harness stb_truetype.h --seeds font.ttf -o fuzz    a library in one header
  cgfuzz harness mypackage -o fuzz                          a Python module, by its name or its path
  cgfuzz harness Cargo.toml -o fuzz                         a Rust crate")]
pub struct Args {
    /// The library's public headers; or a Python module; or a crate's Cargo.toml
    #[arg(required = true, value_name = "HEADER")]
    interfaces: Vec<PathBuf>,
    /// The folder for the harnesses; no file in it is replaced
    #[arg(short, long, value_name = "DIR")]
    output: PathBuf,
    /// Ordinary inputs that the library accepts: a file, a folder or a zip
    #[arg(long, value_name = "PATH")]
    seeds: Vec<PathBuf>,
    /// The project's tests or examples, which show the order of calls and their constants: a file or a folder
    #[arg(long, value_name = "PATH")]
    examples: Vec<PathBuf>,
    /// How long to take, of which the library's build uses at most half; it ends earlier when nothing is left to try
    #[arg(long, value_name = "D", default_value = "1m", value_parser = units::positive_duration)]
    time: Duration,
    /// Parallel workers, or `auto`
    #[arg(long, value_name = "N", default_value = "auto", value_parser = units::workers)]
    workers: usize,
    /// Seed of the random choices; timing also steers the search
    #[arg(long, value_name = "N", default_value = "1")]
    rng_seed: u64,
    #[command(flatten)]
    project: ProjectOptions,
    /// For a Python module: the interpreter, or a virtual environment [default: the active one, or python3]
    #[arg(long, value_name = "PATH")]
    python: Option<PathBuf>,
    /// Print one JSON object
    #[arg(long)]
    json: bool,
    /// The library's sources, and flags for the compiler and the linker
    #[arg(last = true, value_name = "SOURCES FLAGS")]
    words: Vec<OsString>,
}

pub fn run(args: Args) -> Result<()> {
    args.project.check()?;
    let options = DraftOptions {
        interfaces: args.interfaces,
        words: args.words,
        project: args.project.over(None),
        python: args.python,
        seeds: args.seeds,
        examples: args.examples,
        output: args.output,
        time: args.time,
        workers: args.workers,
        rng_seed: args.rng_seed,
    };
    let outcome = draft::run(&options)?;
    if args.json {
        let mut object = serde_json::to_value(&outcome)?;
        object["format"] = 1.into();
        print_json(&object)?;
    } else {
        print(&summary(&outcome))?;
    }
    let console = Console::new();
    console.note(&next_steps(&options, &outcome));
    if let Some(advice) = drafted::advice(&options, &outcome) {
        console.note(&advice);
    }
    Ok(())
}

/// The table of harnesses, the functions that none reaches, and the failures.
pub fn summary(outcome: &Outcome) -> String {
    let paths = outcome.harnesses.iter();
    let paths: Vec<_> = paths
        .map(|written| written.path.display().to_string())
        .collect();
    let width = paths.iter().map(|path| path.chars().count()).max();
    let width = width.unwrap_or(0);
    let mut text = format!("{:width$}  EDGES    NEW  FUNCTIONS  CALLS\n", "HARNESS");
    for (path, written) in paths.iter().zip(&outcome.harnesses) {
        let _ = writeln!(
            text,
            "{path:width$} {:6} {:6} {:10}  {}",
            written.edges,
            written.new_edges,
            written.functions,
            name_at_most(&written.calls, SHOWN_CALLS)
        );
    }
    if !outcome.unreached.is_empty() {
        let _ = writeln!(
            text,
            "\nNot reached, {} of {}: {}",
            outcome.unreached.len(),
            plural(outcome.public_functions, "public function"),
            name_at_most(&outcome.unreached, SHOWN_UNREACHED)
        );
    }
    for shown in outcome.failures.iter().take(SHOWN_FAILURES) {
        let function = shown.function.as_ref().map(|name| format!(" in {name}"));
        let place = shown.file.as_ref().zip(shown.line);
        let place = place.map(|(file, line)| format!(" at {file}:{line}"));
        let _ = writeln!(
            text,
            "\n{}{}{}\n  blame: {}, since {}\n  evidence: {}",
            shown.class,
            function.unwrap_or_default(),
            place.unwrap_or_default(),
            shown.blame,
            shown.reason,
            shown.report.display()
        );
    }
    if let more @ 1.. = outcome.failures.len().saturating_sub(SHOWN_FAILURES) {
        let _ = writeln!(
            text,
            "\n{FAILURES_FOLDER} has {}",
            plural(more, "more failure")
        );
    }
    printable_lines(&text) + "\n"
}

fn next_steps(options: &DraftOptions, outcome: &Outcome) -> String {
    let best = &outcome.harnesses[0];
    let command = |target: &PathBuf, seeds: &[PathBuf], end: &str| {
        let mut words = vec![program_name(), "run".into(), "--target".into()];
        words.push(target.display().to_string());
        words.extend(best.options.iter().cloned());
        for path in seeds {
            words.extend(["--seeds".into(), path.display().to_string()]);
        }
        let words: Vec<_> = words.iter().map(|word| shell_word(word)).collect();
        format!("{} {end}", words.join(" "))
    };
    let mut text = format!(
        "kept {} of {} in {}; to fuzz the best:\n  {}",
        outcome.harnesses.len(),
        plural(outcome.drafts_tried, "draft"),
        units::clock(Duration::from_secs_f64(outcome.seconds)),
        command(&best.path, &options.seeds, "--time 10m")
    );
    if let Some(shown) = outcome.failures.first() {
        let seeds = std::slice::from_ref(&shown.input);
        let _ = write!(
            text,
            "\nto minimize and explain the first failure:\n  {}",
            command(&shown.harness, seeds, "--iterations 0")
        );
    }
    text
}
