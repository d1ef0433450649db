//! `cgfuzz lines`: fuzzes a `--coverage` program until no new line comes, and prints the lines reached.

use std::path::PathBuf;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use cgfuzz_base::console::Console;
use cgfuzz_base::text::{plural, printable};
use cgfuzz_base::units;
use cgfuzz_runner::Delivery;
use cgfuzz_triage::cli::options::TargetOptions;
use cgfuzz_triage::cli::print;
use cgfuzz_triage::store::Store;

use crate::corpus::StartingInput;
use crate::engine::{Statistics, StopConditions, StopReason};
use crate::front::flags::InputFlags;
use crate::search::{
    FuzzTarget, InputOptions, ProgramTarget, SearchDriver, SearchOptions, Supervisor,
};

/// The seeds, if the user gives none.
const URLS: [&str; 3] = [
    "http://www.example.com/search?q=fuzzing",
    "https://example.org:8080/a/b.html?x=1&y=two+words#top",
    "name=J%6f%20Doe",
];

/// `--show` prints at each new line, and this often without one.
const SHOW_INTERVAL: Duration = Duration::from_secs(1);

/// Fuzz a `gcc --coverage` program until no new line comes, and print the lines reached
#[derive(Debug, clap::Args)]
#[command(mut_arg("corpus", |corpus| corpus.help("Keep the inputs here, and resume from them [default: keep none]")))]
#[command(after_help = "\
Example:
  gcc --coverage -o test.exe test.c
  cgfuzz lines ./test.exe -show")]
pub struct Args {
    /// A program built with --coverage
    #[arg(value_name = "BIN")]
    program: PathBuf,
    /// Print progress on stderr; -show does the same
    #[arg(long)]
    show: bool,
    /// A parser reads `-show` as `-s how`.
    #[arg(short = 's', hide = true, value_parser = ["how"])]
    short_show: Option<String>,
    /// Stop after N inputs in a row without a new line
    #[arg(long, value_name = "N", default_value_t = 20_000, value_parser = clap::value_parser!(u64).range(1..))]
    plateau: u64,
    /// Stop after this long at the latest
    #[arg(long, value_name = "D", value_parser = units::positive_duration)]
    time: Option<Duration>,
    /// Stop after N mutated inputs at the latest
    #[arg(long, value_name = "N")]
    iterations: Option<u64>,
    /// How the program gets the input: stdin, file or arg
    #[arg(long, value_name = "HOW", default_value = "arg")]
    input: Delivery,
    /// Limit for one input [default: 1]
    #[arg(long, value_name = "D", value_parser = units::positive_duration)]
    timeout: Option<Duration>,
    /// Triage the inputs that crash or hang into this directory [default: only count them]
    #[arg(long, value_name = "DIR")]
    crashes: Option<PathBuf>,
    /// Parallel workers, or `auto`
    #[arg(long, value_name = "N", default_value = "1", value_parser = units::workers)]
    workers: usize,
    /// Seed of the random choices [default: random]
    #[arg(long, value_name = "N")]
    rng_seed: Option<u64>,
    /// The program's other arguments; @@ stands for the input
    #[arg(last = true, value_name = "ARGS")]
    arguments: Vec<String>,
    #[command(flatten)]
    inputs: InputFlags,
}

pub fn run(args: Args) -> Result<()> {
    let mut console = Console::new();
    let mut target = TargetOptions::default();
    target.target = Some(args.program.clone());
    target.input = Some(args.input);
    target.timeout = args.timeout;
    target.args = args.arguments;
    let subject = target.open(&mut console, &[])?;
    ensure!(
        subject.target.has_lines(),
        "{} has no gcov counters that cgfuzz can read; build it with `gcc --coverage`, or a harness with `cgfuzz build --coverage`",
        args.program.display()
    );
    let corpus = args.inputs.corpus.clone();
    let mut inputs = InputOptions::from(args.inputs).read()?;
    if inputs.seeds.is_empty() {
        inputs.seeds = URLS
            .map(|url| StartingInput::of_text(url.as_bytes()))
            .into();
    }
    let mut program = ProgramTarget {
        warning: None,
        subject,
        checking: Vec::new(),
        inputs,
        reached_lines: Vec::new(),
    };
    let scratch = tempfile::tempdir()
        .context("cannot make a temporary folder; set TMPDIR to a writable one")?;
    let unkept_crashes = scratch.path().join("crashes");
    let store = Store::create(args.crashes.as_ref().unwrap_or(&unkept_crashes))?;
    let options = SearchOptions {
        workers: args.workers,
        rng_seed: args.rng_seed,
        corpus: corpus.or_else(|| Some(scratch.path().join("corpus"))),
        stop: StopConditions {
            time: args.time,
            iterations: args.iterations,
            plateau: Some(args.plateau),
            plateau_counts_only_lines: true,
            at_first_finding: false,
        },
        ..SearchOptions::default()
    };

    let mut progress = (args.show || args.short_show.is_some()).then(|| ProgressPrinter {
        shown_lines: 0,
        shown_at: Instant::now(),
    });
    let mut driver = SearchDriver::new(&options, &store, &mut console);
    driver.is_quiet = true;
    driver.finishes_triage = args.crashes.is_some();
    driver.supervisor = progress.as_mut().map(|printer| printer as _);
    let statistics = program.fuzz(driver)?.statistics;
    if let Some(printer) = &mut progress {
        printer.show(&statistics);
    }
    let reached = program.reached_lines;
    ensure!(
        statistics.executions > 0,
        "the run ended before its first input; allow it more time"
    );
    if args.crashes.is_none()
        && let failures @ 1.. = statistics.crashes + statistics.timeouts
    {
        let failures = plural(failures as usize, "input");
        console.warn(&format!(
            "{failures} crashed or hung, and gcov has no lines for those; add --crashes DIR to triage them"
        ));
    }
    ensure!(
        !reached.is_empty(),
        "no run of {} wrote its gcov counters; it must return from main or call exit, not crash or call _exit",
        args.program.display()
    );
    let listing: Vec<_> = reached
        .iter()
        .map(|(file, line)| format!("{}:{line}", printable(file)))
        .collect();
    print(&format!("{}\n{}\n", listing.len(), listing.join(", ")))
}

struct ProgressPrinter {
    shown_lines: usize,
    shown_at: Instant,
}

impl ProgressPrinter {
    fn show(&mut self, statistics: &Statistics) {
        let lines = statistics.coverage.lines().unwrap_or_default();
        self.shown_lines = lines.covered;
        self.shown_at = Instant::now();
        Console::new().note(&format!(
            "iteration {}: {} inputs generated, {} of {} lines covered",
            statistics.turns, statistics.executions, lines.covered, lines.total
        ));
    }
}

impl Supervisor for ProgressPrinter {
    fn watch(&mut self, statistics: &Statistics) -> Option<StopReason> {
        let covered = statistics.coverage.lines().unwrap_or_default().covered;
        if covered > self.shown_lines || self.shown_at.elapsed() >= SHOW_INTERVAL {
            self.show(statistics);
        }
        None
    }
}
