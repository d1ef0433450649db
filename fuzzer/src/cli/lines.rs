//! `cgfuzz lines`: fuzzes a `--coverage` program until no new line comes, and prints the lines reached.

use std::path::PathBuf;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use cgfuzz_base::console::Console;
use cgfuzz_base::text::{plural, printable};
use cgfuzz_base::units;
use cgfuzz_runner::Delivery;
use cgfuzz_triage::cli::options::TargetOptions;
use cgfuzz_triage::cli::{findings, print};
use cgfuzz_triage::pipeline::{Pipeline, Settings};
use cgfuzz_triage::store::Store;

use crate::engine::{Engine, Plan};
use crate::search::{self, InputOptions, Search, StopOptions};

const URLS: [&str; 3] = [
    "http://www.example.com/search?q=fuzzing",
    "https://example.org:8080/a/b.html?x=1&y=two+words#top",
    "name=J%6f%20Doe",
];
const TICK: Duration = Duration::from_millis(50);
/// `--show` prints at each new line, and this often without one.
const SHOW_INTERVAL: Duration = Duration::from_secs(1);
const REPRODUCTION_ATTEMPTS: u32 = 3;
const TRIAGE_TIME: Duration = Duration::from_mins(1);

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
    inputs: InputOptions,
}

pub fn run(mut args: Args) -> Result<()> {
    let mut console = Console::new();
    let mut target = TargetOptions::default();
    (target.target, target.input) = (Some(args.program.clone()), Some(args.input));
    (target.timeout, target.args) = (args.timeout, args.arguments.clone());
    let subject = target.open(&mut console, &[])?;
    ensure!(
        subject.target.has_lines(),
        "{} has no gcov counters that cgfuzz can read; build it with `gcc --coverage`, or a harness with `cgfuzz build --coverage`",
        args.program.display()
    );
    let mut seeds = args.inputs.read_seeds()?;
    if seeds.is_empty() {
        seeds = URLS.map(Vec::from).into();
    }
    let scratch = tempfile::tempdir()
        .context("cannot make a temporary folder; set TMPDIR to a writable one")?;
    args.inputs
        .corpus
        .get_or_insert_with(|| scratch.path().join("corpus"));
    let store = Store::create(
        args.crashes
            .as_ref()
            .unwrap_or(&scratch.path().join("crashes")),
    )?;
    let mut plan = args.inputs.plan(&subject, seeds, &mut console)?;
    (plan.workers, plan.tokens) = (args.workers, args.inputs.read_dictionaries()?);
    plan.grammar = args.inputs.read_grammar()?;
    plan.rng_seed = args.rng_seed.unwrap_or(plan.rng_seed);
    plan.stop = StopOptions {
        time: args.time,
        iterations: args.iterations,
        plateau: Some(args.plateau),
        ..plan.stop
    };
    plan.is_plateau_of_lines = true;

    let pipeline = Pipeline::start(
        &store,
        &subject,
        Settings::new(REPRODUCTION_ATTEMPTS, args.workers),
    )?;
    let engine = supervise(
        plan,
        &pipeline,
        (args.show || args.short_show.is_some()).then_some(&console),
    );
    let reached = engine.reached_lines();
    let summary = engine.finish()?;
    ensure!(
        summary.executions > 0,
        "the run ended before its first input; allow it more time"
    );
    if args.crashes.is_some() {
        findings::conclude(pipeline, Some(TRIAGE_TIME), &mut console)?;
    } else if let failures @ 1.. = summary.crashes + summary.timeouts {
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

/// Returns the engine once its workers have ended.
fn supervise(plan: Plan, pipeline: &Pipeline, progress: Option<&Console>) -> Engine {
    let stop = plan.stop.clone();
    let engine = Engine::start(plan, pipeline);
    let (mut shown_lines, mut shown_at) = (0, Instant::now());
    loop {
        let has_ended = engine.wait(TICK);
        let summary = engine.summary();
        let lines = summary.coverage.lines().unwrap_or_default();
        if let Some(console) = progress
            && (has_ended || lines.covered > shown_lines || shown_at.elapsed() >= SHOW_INTERVAL)
        {
            (shown_lines, shown_at) = (lines.covered, Instant::now());
            console.note(&format!(
                "iteration {}: {} inputs generated, {} of {} lines covered",
                engine.rounds(),
                summary.executions,
                lines.covered,
                lines.total
            ));
        }
        if has_ended {
            return engine;
        } else if let Some(reason) = search::reason_to_stop(&stop, &engine, pipeline) {
            engine.stop(reason);
        }
    }
}
