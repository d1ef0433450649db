//! The job's line coverage: an LCOV file and a page for each target, and the change since the last job.
//!
//! It measures the build that was fuzzed, so it needs no second one. It has no say in the verdict: what cannot be
//! measured in time is a warning, and the next job keeps more time for it.

use std::fs;
use std::path::{Path, PathBuf};
use std::thread::{self, JoinHandle};
use std::time::{Duration, Instant};

use anyhow::{Result, anyhow};
use cgfuzz_base::error::Context;
use cgfuzz_base::files::{self, Durability};
use cgfuzz_base::text::plural;
use cgfuzz_base::{Cancel, interrupts, secrets, threads};
use cgfuzz_triage::export::LineResult;
use serde::{Deserialize, Serialize};

use super::TICK;
use super::target_run::TargetRun;
use crate::coverage::{Blocker, CoverageReport, LineTotals, html, lcov};
use crate::search::Measurement;

/// The name of its folder, among the reports and in the state.
const FOLDER: &str = "coverage";
/// At most this share of a job's time is kept from the search.
const LARGEST_RESERVE: f64 = 0.1;
/// For a target that was never measured, unless the job is short.
const FIRST_RESERVE: Duration = Duration::from_secs(30);
/// A corpus grows, and machines differ.
const MARGIN: f64 = 1.5;
/// The inputs get this share of the time that is left. The rest is for the blockers' ranking and the page.
const RUNNING_SHARE: f64 = 0.85;
const BLOCKERS_KEPT: usize = 5;
const LARGEST_RECORD: usize = 4096;
const NO_TIME: &str = "there was no time left; the next job keeps more for it";

#[derive(Debug, Clone, Copy, Serialize, Deserialize)]
struct Count {
    covered: u32,
    total: u32,
}

/// What the state keeps of a target's last measurement.
#[derive(Debug, Default, Serialize, Deserialize)]
struct Stored {
    lines: Option<Count>,
    seconds: Option<f64>,
    ran_out_of_time: bool,
}

#[derive(Debug, Serialize)]
pub struct TargetLines {
    #[serde(flatten)]
    now: Count,
    /// Of the last job in which the target was healthy.
    previous: Option<Count>,
    blockers: Vec<Blocker>,
}

/// What a measuring thread hands back.
struct Rendered {
    report: CoverageReport,
    totals: LineTotals,
    blockers: Vec<Blocker>,
    page: String,
    tracefile: String,
}

pub struct JobCoverage {
    state: PathBuf,
    reports: PathBuf,
}

impl JobCoverage {
    /// Removes the last job's files for these targets, so that they are not taken for this job's.
    pub fn new(state: &Path, reports: &Path, runs: &[TargetRun]) -> Result<Self> {
        let job = Self {
            state: state.join(FOLDER),
            reports: reports.join(FOLDER),
        };
        files::check_plain(&job.state)?;
        files::check_plain(&job.reports)?;
        for file in runs.iter().flat_map(|run| job.files_of(run)) {
            files::check_own_report(&file)?;
            if file.is_file() {
                fs::remove_file(&file).to("replace", &file)?;
            }
        }
        Ok(job)
    }

    fn files_of(&self, run: &TargetRun) -> [PathBuf; 2] {
        ["html", "info"].map(|ending| self.reports.join(format!("{}.{ending}", run.config.name)))
    }

    fn record_of(&self, run: &TargetRun) -> PathBuf {
        self.state.join(format!("{}.json", run.config.name))
    }

    /// A record that is missing or damaged only means that there is nothing to compare with.
    fn stored(&self, run: &TargetRun) -> Stored {
        let bytes = files::read_stored(&self.record_of(run), LARGEST_RECORD).unwrap_or_default();
        serde_json::from_slice(&bytes).unwrap_or_default()
    }

    /// How much earlier all other work is to end.
    pub fn reserve(&self, runs: &[TargetRun], cores: usize, time: Duration) -> Duration {
        let stored: Vec<_> = runs.iter().map(|run| self.stored(run)).collect();
        reserve(&stored, cores, time)
    }

    /// Sets `TargetRun::lines`, by `end`. `is_baseline` says for each run whether the next job is to compare with it.
    pub fn measure(
        &self,
        runs: &mut [TargetRun],
        is_baseline: &[bool],
        cores: usize,
        end: Instant,
    ) {
        let cancel = Cancel::default();
        let started = Instant::now();
        let cancel_at = started
            + end
                .saturating_duration_since(started)
                .mul_f64(RUNNING_SHARE);
        let mut waiting = 0..runs.len();
        let mut running: Vec<(usize, Instant, JoinHandle<Result<Rendered>>)> = Vec::new();
        while !running.is_empty() || !waiting.is_empty() {
            if interrupts::count() > 0 || Instant::now() >= cancel_at {
                cancel.set();
            }
            // Reading a large program's debug information cannot be cancelled, so a late thread is left behind.
            let is_late = interrupts::count() > 0 || Instant::now() >= end;
            for (index, began, thread) in
                running.extract_if(.., |(.., thread)| is_late || thread.is_finished())
            {
                let joined = thread.is_finished().then(|| thread.join());
                let rendered = joined.map(|result| {
                    result.unwrap_or_else(|_| Err(anyhow!("it hit an internal error")))
                });
                let rendered = rendered.filter(|result| result.is_ok() || !cancel.is_set());
                self.finish(
                    &mut runs[index],
                    rendered,
                    began.elapsed(),
                    is_baseline[index],
                );
            }
            while running.len() < cores
                && let Some(index) = waiting.next()
            {
                let run = &mut runs[index];
                let Some(measurement) = run.measurement() else {
                    continue;
                };
                let (name, flag) = (run.config.name.clone(), cancel.clone());
                let thread = (!cancel.is_set())
                    .then(|| threads::spawn(move || render(measurement, &name, &flag)));
                match thread {
                    Some(Ok(thread)) => running.push((index, Instant::now(), thread)),
                    Some(Err(error)) => {
                        self.finish(run, Some(Err(error.into())), Duration::ZERO, false);
                    }
                    None => self.finish(run, None, Duration::ZERO, is_baseline[index]),
                }
            }
            thread::sleep(TICK);
        }
    }

    /// `rendered` is `None` if there was no time.
    fn finish(
        &self,
        run: &mut TargetRun,
        rendered: Option<Result<Rendered>>,
        time: Duration,
        is_baseline: bool,
    ) {
        if rendered.is_none() && interrupts::count() > 0 {
            run.lines = Some(Err("the job was interrupted".to_owned()));
            return;
        }
        let mut stored = self.stored(run);
        stored.seconds = Some(time.as_secs_f64());
        stored.ran_out_of_time = rendered.is_none();
        let lines = rendered
            .unwrap_or_else(|| Err(anyhow!(NO_TIME)))
            .and_then(|rendered| {
                for (file, text) in self
                    .files_of(run)
                    .iter()
                    .zip([rendered.page, rendered.tracefile])
                {
                    write(file, &text)?;
                }
                let now = Count {
                    covered: rendered.totals.covered as u32,
                    total: rendered.totals.total as u32,
                };
                run.coverage = Some(rendered.report);
                let previous = stored.lines.replace(now);
                Ok(TargetLines {
                    now,
                    previous,
                    blockers: rendered.blockers,
                })
            });
        let keep = || write(&self.record_of(run), &serde_json::to_string(&stored)?);
        if is_baseline && let Err(error) = keep() {
            run.console.warn(&format!("{error:#}"));
        }
        let lines = lines.map_err(|error| format!("{error:#}"));
        if let Err(reason) = &lines {
            run.console
                .warn(&format!("its line coverage was not measured: {reason}"));
        }
        run.lines = Some(lines);
    }
}

/// Goes by how long the last job took to measure each target. Triage would otherwise use all the time of a night
/// with findings.
fn reserve(stored: &[Stored], cores: usize, time: Duration) -> Duration {
    let most = time.mul_f64(LARGEST_RESERVE);
    let needed = |stored: &Stored| match stored.seconds {
        _ if stored.ran_out_of_time => f64::INFINITY,
        Some(seconds) => MARGIN * seconds,
        None => (most / 2).min(FIRST_RESERVE).as_secs_f64(),
    };
    let seconds = stored.iter().map(needed).sum::<f64>() / cores.min(stored.len()) as f64;
    Duration::try_from_secs_f64(seconds).map_or(most, |needed| needed.min(most))
}

fn render(measurement: Measurement, name: &str, cancel: &Cancel) -> Result<Rendered> {
    let mut report = measurement(cancel)?;
    // A page of coverage quotes the source, where a secret may be written out.
    let mask = |text: String| secrets::known().mask_results(&text);
    let page = mask(html::render(&report, name)?);
    report.blockers.truncate(BLOCKERS_KEPT);
    Ok(Rendered {
        totals: report.tally(),
        page,
        tracefile: mask(lcov::render(&report)),
        blockers: std::mem::take(&mut report.blockers),
        report,
    })
}

fn write(file: &Path, text: &str) -> Result<()> {
    let folder = file.parent().unwrap_or(file);
    fs::create_dir_all(folder).to("create", folder)?;
    Ok(files::write(file, text.as_bytes(), Durability::Written)?)
}

impl Count {
    fn describe(self) -> String {
        let totals = LineTotals {
            covered: self.covered as usize,
            total: self.total as usize,
            ..LineTotals::default()
        };
        format!("{} of {} ({})", self.covered, self.total, totals.percent())
    }
}

impl TargetLines {
    fn change(&self) -> String {
        let Some(previous) = self.previous else {
            return "first measurement".to_owned();
        };
        let lines = plural(self.now.covered.abs_diff(previous.covered) as usize, "line");
        match self.now.covered.cmp(&previous.covered) {
            std::cmp::Ordering::Equal if self.now.total == previous.total => "no change".to_owned(),
            std::cmp::Ordering::Less => format!("-{lines}, from {}", previous.describe()),
            _ => format!("+{lines}, from {}", previous.describe()),
        }
    }
}

/// The target's row in the reports; `None` if it has no lines to measure.
pub fn row(run: &TargetRun) -> Option<LineResult> {
    let mut row = LineResult::default();
    row.name.clone_from(&run.config.name);
    match run.lines.as_ref()? {
        Ok(lines) => {
            row.lines = lines.now.describe();
            row.change = lines.change();
            row.page = Some(format!("{FOLDER}/{}.html", run.config.name));
            row.blocker = lines.blockers.first().map(|first| {
                let hidden = plural(first.unreached, "line");
                format!(
                    "{} ({}:{}) hides {hidden}",
                    first.function, first.file, first.line
                )
            });
        }
        Err(reason) => row.lines = format!("not measured: {reason}"),
    }
    Some(row)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_reserve_follows_the_last_job_and_has_a_limit() {
        for (records, time, expected) in [
            (r#"[{"ran_out_of_time": false}]"#, 3600, 30),
            (r#"[{"ran_out_of_time": false}]"#, 100, 5),
            (r#"[{"seconds": 4, "ran_out_of_time": false}]"#, 3600, 6),
            (r#"[{"seconds": 4, "ran_out_of_time": true}]"#, 3600, 360),
            (
                r#"[{"seconds": 1e300, "ran_out_of_time": false}]"#,
                3600,
                360,
            ),
            (r#"[{"seconds": -1, "ran_out_of_time": false}]"#, 3600, 360),
        ] {
            let stored: Vec<Stored> = serde_json::from_str(records).unwrap();
            let kept = reserve(&stored, 4, Duration::from_secs(time));
            assert_eq!(kept.as_secs(), expected, "{records}");
        }
    }
}
