//! `-minimize_crash` and `-cleanse_crash`. Both keep a change only if the input still shows the same bug.

use std::fs;
use std::ops::Range;
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use anyhow::{Result, bail};
use cgfuzz_base::error::Context;
use cgfuzz_base::text::{printable, printable_lines};
use cgfuzz_triage::Class;
use cgfuzz_triage::analysis::Diagnosis;
use cgfuzz_triage::experiment::{self, Experiment, RunOptions, SharedAnalyzer};
use cgfuzz_triage::minimize::{Verdict, minimize_bytes};
use cgfuzz_triage::subject::Subject;

use super::log;
use super::options::{Options, positive};

/// The time for minimizing if the user sets no limit.
const DEFAULT_TIME: Duration = Duration::from_mins(10);
/// A candidate gets this many times as long as the input took, so that one that hangs costs little.
const SLOWDOWN: u32 = 10;
const SHORTEST_TIMEOUT: Duration = Duration::from_secs(1);
/// What a byte that does not matter becomes: the first of these that keeps the bug.
const BLANKS: [u8; 2] = [b' ', 0xff];

/// A failing input, and the means to tell whether another shows its bug.
struct Bug {
    input: Vec<u8>,
    diagnosis: Diagnosis,
    experiment: Box<dyn Experiment>,
    run_options: RunOptions,
}

impl Bug {
    fn of(path: &Path, options: &Options) -> Result<Self> {
        let input = options.read_input(path)?;
        let limits = options.limits();
        let mut run_options = RunOptions::new(limits.timeout);
        let subject = Subject::new(String::new(), options.open_target()?, limits).to_any();
        let mut experiment = experiment::open(&subject, &SharedAnalyzer::new(&subject)?);
        let result = experiment.run_case(&[&input], run_options)?;
        let counts = |bug: &&Diagnosis| bug.fatal || !options.survives_undefined;
        let Some(diagnosis) = result.diagnoses.iter().rfind(counts).cloned() else {
            bail!("the input {} did not crash", path.display());
        };
        run_options.is_quick = true;
        run_options.checks_leaks = Class::of(&diagnosis.class) == Class::MemoryLeak;
        let enough = (result.elapsed * SLOWDOWN).max(SHORTEST_TIMEOUT);
        run_options.timeout = run_options.timeout.min(enough);
        Ok(Self {
            input,
            diagnosis,
            experiment,
            run_options,
        })
    }

    fn is_shown_by(&mut self, candidate: &[u8]) -> Result<bool> {
        let result = self.experiment.run_case(&[candidate], self.run_options)?;
        let mut bugs = result.diagnoses.iter();
        Ok(bugs.any(|bug| bug.id == self.diagnosis.id && bug.class == self.diagnosis.class))
    }
}

pub fn minimize(options: &Options) -> Result<u8> {
    let started = Instant::now();
    let [path] = options.paths.as_slice() else {
        bail!("-minimize_crash should be given one input file");
    };
    let mut bug = Bug::of(path, options)?;
    let original = bug.input.clone();
    log(&printable(&format!(
        "CRASH_MIN: '{}' ({} bytes) caused a crash. Will try to minimize it further",
        path.display(),
        original.len()
    )));
    log(&printable_lines(&bug.diagnosis.text));
    let output = options.artifact_path("minimized-from", &original);
    let mut runs_left = positive(options.runs);
    let unlimited = runs_left.map_or(DEFAULT_TIME, |_| Duration::MAX);
    let time = options.total_time().unwrap_or(unlimited);
    let mut outcome = Ok(());
    // Each better input is written at once, since callers end a minimizer that takes too long.
    let minimized = minimize_bytes(&original, |candidate| {
        if started.elapsed() >= time || runs_left == Some(0) {
            return Verdict::Stop;
        }
        runs_left = runs_left.map(|runs| runs - 1);
        keep_if_shown(&mut bug, candidate, &output).map_or_else(
            |error| {
                outcome = Err(error);
                Verdict::Stop
            },
            |is_shown| {
                if is_shown {
                    Verdict::Fails
                } else {
                    Verdict::Passes
                }
            },
        )
    });
    outcome?;
    fs::write(&output, &minimized.items).to("write", &output)?;
    options.announce_artifact(&output);
    if !minimized.is_minimal {
        log("INFO: -max_total_time or -runs has ended the minimizing early");
    }
    log(&printable(&format!(
        "CRASH_MIN: failed to minimize beyond {} ({} bytes), exiting",
        output.display(),
        minimized.items.len()
    )));
    Ok(0)
}

fn keep_if_shown(bug: &mut Bug, candidate: &[u8], output: &Path) -> Result<bool> {
    let is_shown = bug.is_shown_by(candidate)?;
    if is_shown {
        fs::write(output, candidate).to("write", output)?;
    }
    Ok(is_shown)
}

pub fn cleanse(options: &Options) -> Result<u8> {
    let ([path], Some(output)) = (options.paths.as_slice(), &options.exact_artifact_path) else {
        bail!("-cleanse_crash should be given one input file and -exact_artifact_path");
    };
    let bug = Bug::of(path, options)?;
    fs::write(output, &bug.input).to("write", output)?;
    let mut cleanser = Cleanser {
        bug,
        output: output.clone(),
    };
    // Blanking one byte can free another that came before it.
    loop {
        let before = cleanser.bug.input.clone();
        cleanser.blank(0..before.len())?;
        if cleanser.bug.input == before {
            return Ok(0);
        }
    }
}

struct Cleanser {
    bug: Bug,
    output: PathBuf,
}

impl Cleanser {
    /// Blanks the whole range if the bug allows that, and else as much of each half as it does.
    fn blank(&mut self, range: Range<usize>) -> Result<()> {
        let is_blank = |byte: &u8| BLANKS.contains(byte);
        if self.bug.input[range.clone()].iter().all(is_blank) {
            return Ok(());
        }
        let blanks = if range.len() == 1 {
            &BLANKS[..]
        } else {
            &BLANKS[..1]
        };
        for &blank in blanks {
            let mut candidate = self.bug.input.clone();
            let needless = candidate[range.clone()].iter_mut();
            needless
                .filter(|byte| !is_blank(byte))
                .for_each(|byte| *byte = blank);
            if keep_if_shown(&mut self.bug, &candidate, &self.output)? {
                self.bug.input = candidate;
                let last = range.end - 1;
                log(&format!(
                    "CLEANSE: Replaced bytes {} to {last} with {blank:#x}",
                    range.start
                ));
                return Ok(());
            }
        }
        if range.len() > 1 {
            let middle = range.start.midpoint(range.end);
            self.blank(range.start..middle)?;
            self.blank(middle..range.end)?;
        }
        Ok(())
    }
}
