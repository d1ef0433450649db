//! Fuzzing: libFuzzer's flags become a `SearchConfig`, and the engine runs until a limit or a failure.

use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::{Duration, Instant};
use std::{fs, io};

use anyhow::{Context as _, Result};
use cgfuzz_base::error::{Context, Error};
use cgfuzz_base::files::scan::Scan;
use cgfuzz_base::text::{printable, printable_lines};
use cgfuzz_base::{files, interrupts, processes, text};
use cgfuzz_runner::Target;
use cgfuzz_runner::session::Measure;

use super::failures::Failures;
use super::options::{Options, positive};
use super::progress::Progress;
use super::reload::Reloader;
use super::{BROKEN_PIPE, has_lost_reader, interrupted, log, sha1_name};
use crate::corpus::{CorpusFolder, StartingInput};
use crate::dictionary;
use crate::engine::{
    Engine, MAX_SEEDS_ALL_KEPT, ProgramEngine, SavedSchedule, SearchConfig, StopConditions,
    StopReason, Technique,
};

const TICK: Duration = Duration::from_millis(50);
/// Without `-max_len`, the longest starting input sets the limit, within these.
const LEAST_MAX_SIZE: usize = 4096;
const MOST_MAX_SIZE: usize = 1 << 20;
const MAX_WORKERS: u64 = 1024;
const MAX_LIST_BYTES: usize = 64 << 20;

pub fn run(options: &Arc<Options>) -> Result<u8> {
    let started = Instant::now();
    let is_asked_to_end = interrupts::listen_for_user_signals();
    let target = options.open_target()?;
    // With no folder, the corpus lasts only as long as the search.
    let temporary;
    let output = if let Some(path) = options.paths.first().filter(|path| takes_new_inputs(path)) {
        path.as_path()
    } else {
        let made = tempfile::Builder::new().prefix("cgfuzz-corpus-").tempdir();
        temporary = made.to("make a folder in", std::env::temp_dir())?;
        temporary.path()
    };
    let interval = positive(options.reload).map(Duration::from_secs);
    let mut reloader = interval.map(|interval| Reloader::new(output, interval));
    let (config, starting_runs) = configure(options, &target, output, reloader.as_ref())?;
    let mut progress = Progress::new(options, started, starting_runs, config.max_size);
    let failures = Failures::new(options);
    let engine = ProgramEngine::start_with(config, || (failures.sink(), Vec::new()));

    let deadline = options.total_time().unwrap_or(Duration::MAX);
    let has_stop_file = || {
        let file = options.stop_file.as_ref().map(fs::metadata);
        file.is_some_and(|file| file.is_ok_and(|file| file.len() > 0))
    };
    loop {
        let has_ended = engine.wait(TICK);
        let loaded = engine.snapshot_after_loading();
        progress.update(loaded, engine.snapshot(), failures.ignored());
        failures.print_ignored();
        for warning in engine.take_warnings() {
            warn(&warning);
        }
        if has_ended {
            break;
        } else if failures.has_fatal() {
            engine.stop(StopReason::FirstFinding);
        } else if has_lost_reader(io::stderr()) {
            engine.stop(StopReason::Error);
        } else if interrupts::count() > 0 || is_asked_to_end.load(Ordering::Relaxed) {
            engine.stop(StopReason::Interrupted);
        } else if loaded.is_some() && (started.elapsed() >= deadline || has_stop_file()) {
            // As in libFuzzer, every starting input runs, however short the time is.
            engine.stop(StopReason::Time);
        } else if let Some(reloader) = &mut reloader {
            reloader.tick();
        }
    }
    let last = engine.snapshot();
    let mut finished = engine.finish().map(drop);
    if finished.is_ok()
        && !is_asked_to_end.load(Ordering::Relaxed)
        && !has_lost_reader(io::stderr())
    {
        finished = failures.run_suspects(&target).map_err(Into::into);
    }
    failures.print_ignored();
    // A failure that was found is told, whatever has gone wrong since.
    let status = match failures.take_fatal() {
        Some(crash) if crash.is_of_closed_output() => BROKEN_PIPE,
        Some(crash) => {
            crash.print(options);
            crash.write_artifact(options);
            crash.ending.status(options)
        }
        None if interrupts::count() > 0 => interrupted(),
        None if has_lost_reader(io::stderr()) => BROKEN_PIPE,
        None => {
            finished?;
            progress.print_done(&last, failures.ignored());
            0
        }
    };
    progress.print_end(&last, status);
    Ok(status)
}

/// Also returns how many runs libFuzzer would make before its first mutant.
fn configure(
    options: &Options,
    target: &Target,
    output: &Path,
    reloader: Option<&Reloader>,
) -> Result<(SearchConfig, u64)> {
    let tokens = read_dictionary(options)?;
    let (mut folder, mut inputs) = CorpusFolder::open(output)?;
    match reloader {
        Some(reloader) => folder.name_files_by(reloader.namer()),
        None => folder.name_files_by(sha1_name),
    }
    folder
        .passed_over()
        .iter()
        .for_each(|warning| warn(warning));
    for path in &options.paths {
        let count = if path == output {
            inputs.len()
        } else {
            let scan = Scan::of(path)?;
            scan.warnings().iter().for_each(|warning| warn(warning));
            inputs.extend(StartingInput::of_files(&scan.files)?);
            scan.files.len()
        };
        log(&printable(&format!(
            "INFO: {count:8} files found in {}",
            path.display()
        )));
    }
    inputs.extend(StartingInput::of_files(&listed_seeds(options)?)?);
    // libFuzzer writes only what is new to the first folder.
    folder.regard_as_stored(&inputs);

    let longest = inputs.iter().map(|input| input.size).max().unwrap_or(0);
    let max_size = options.max_len().unwrap_or_else(|| {
        let size = longest.clamp(LEAST_MAX_SIZE, MOST_MAX_SIZE);
        log(&format!(
            "INFO: -max_len is not provided; libFuzzer will not generate inputs larger than {size} bytes"
        ));
        size
    });
    announce(&inputs, options);

    // The first run is of the empty input, and a search without a corpus makes up one input.
    let starting_runs = 1 + inputs.len().max(1) as u64;
    let runs = u64::try_from(options.runs).ok();
    let iterations = runs.map(|runs| runs.saturating_sub(starting_runs));
    let empty = [StartingInput::of_text(b"")];
    // libFuzzer never writes the empty input.
    folder.regard_as_stored(&empty);
    if iterations == Some(0) {
        // The engine tries it along with its first mutants, and here there are none.
        inputs.extend(empty);
    }
    // A few files are seeds, all worth keeping. Many are a corpus, which need not be held in memory.
    let (seeds, stored) = if inputs.len() <= MAX_SEEDS_ALL_KEPT {
        (inputs, Vec::new())
    } else {
        (Vec::new(), inputs)
    };
    let nearness = Technique::Measure(Measure::Nearness);
    let config = SearchConfig {
        focus: None,
        failing: None,
        target: target.clone(),
        limits: options.limits(),
        folder,
        stored,
        seeds,
        schedule: SavedSchedule::default(),
        arrivals: reloader.map(|reloader| reloader.arrivals.clone()),
        tokens,
        grammar: None,
        disabled: Vec::from_iter((options.use_value_profile == 0).then_some(nearness)),
        max_size,
        runs_long_inputs_whole: false,
        makes_only_ascii: options.only_ascii != 0,
        workers: positive(options.fork).unwrap_or(1).min(MAX_WORKERS) as usize,
        rng_seed: options.seed.cast_unsigned(),
        stop: StopConditions {
            iterations,
            ..StopConditions::default()
        },
    };
    Ok((config, starting_runs))
}

fn takes_new_inputs(path: &Path) -> bool {
    let is_writable = rustix::fs::access(path, rustix::fs::Access::WRITE_OK).is_ok();
    if path.is_dir() && !is_writable {
        warn(&format!(
            "{} is read-only, so new inputs are not kept",
            path.display()
        ));
    }
    path.is_dir() && is_writable
}

fn warn(warning: &str) {
    log(&format!("WARNING: {}", printable_lines(warning)));
}

fn read_dictionary(options: &Options) -> Result<Vec<Vec<u8>>> {
    let Some(path) = &options.dict else {
        return Ok(Vec::new());
    };
    let mut warnings = Vec::new();
    let tokens = dictionary::read(path, &mut warnings)?;
    warnings.iter().for_each(|warning| warn(warning));
    if options.verbosity != 0 && !tokens.is_empty() {
        log(&format!("Dictionary: {} entries", tokens.len()));
    }
    Ok(tokens)
}

/// The files of `-seed_inputs`.
fn listed_seeds(options: &Options) -> Result<Vec<PathBuf>> {
    let given = options.seed_inputs.as_deref().unwrap_or_default();
    let list = match given.strip_prefix('@') {
        Some(file) => {
            text::decode(&files::read_limited(Path::new(file), MAX_LIST_BYTES)?).into_owned()
        }
        None => given.to_owned(),
    };
    let names = list
        .split([',', '\n', '\r'])
        .filter(|name| !name.is_empty());
    let existing = |name| match Path::new(name) {
        path if path.is_file() => Ok(path.to_owned()),
        path => Err(Error::Missing(path.to_owned())).context("-seed_inputs"),
    };
    names.map(existing).collect()
}

fn announce(inputs: &[StartingInput], options: &Options) {
    let sizes = || inputs.iter().map(|input| input.size);
    if let (Some(least), Some(most)) = (sizes().min(), sizes().max()) {
        let resident = processes::resident_bytes(std::process::id()).unwrap_or(0);
        log(&format!(
            "INFO: seed corpus: files: {} min: {least}b max: {most}b total: {}b rss: {}Mb",
            inputs.len(),
            sizes().sum::<usize>(),
            resident >> 20,
        ));
    } else {
        log("INFO: A corpus is not provided, starting from an empty corpus");
    }
    if options.fork != 0 {
        log(&format!(
            "INFO: -fork={}: fuzzing in separate process(s)",
            options.fork
        ));
    }
}
