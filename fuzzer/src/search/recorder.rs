//! Records a search's statistics over time: the lines of `--stats`, and the history that reports
//! plot.

use std::fs::{self, File};
use std::io::Write;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::SystemTime;

use anyhow::Result;
use cgfuzz_base::console::Console;
use cgfuzz_base::error::Context;
use cgfuzz_triage::store::{Period, Store};
use serde::Serialize;

use crate::engine::Statistics;

/// The gap between samples is this share of the time so far, within these bounds in seconds.
const GAP_SHARE: f64 = 0.1;
const GAPS: (f64, f64) = (0.1, 5.0);
/// The seconds between two writes of the history. A kill loses at most this much of it.
const SAVE_GAP: f64 = 30.0;

/// The file of `--stats`. Each line is one append, so that several writers can share it.
#[derive(Clone)]
pub struct StatsFile {
    path: PathBuf,
    file: Arc<File>,
}

impl StatsFile {
    pub fn open(path: &Path) -> Result<Self> {
        if let Some(folder) = path.parent() {
            fs::create_dir_all(folder).to("create", folder)?;
        }
        let file = File::options()
            .create(true)
            .append(true)
            .open(path)
            .to("write the statistics to", path)?;
        Ok(Self {
            path: path.to_owned(),
            file: Arc::new(file),
        })
    }

    fn append(&self, line: &StatsLine) -> Result<()> {
        let text = serde_json::to_string(line)? + "\n";
        Ok((&*self.file)
            .write_all(text.as_bytes())
            .to("write", &self.path)?)
    }
}

#[derive(Serialize)]
struct StatsLine<'a> {
    format: u32,
    time: String,
    target: &'a str,
    #[serde(flatten)]
    statistics: &'a Statistics,
    /// Executions a second, since the line before.
    speed: u64,
    findings: usize,
}

/// Records one target's statistics through any number of searches, with totals that carry over.
pub struct Recorder {
    store: Store,
    name: String,
    file: Option<StatsFile>,
    /// The searches that have ended, added up.
    total: Option<Statistics>,
    /// The seconds and executions of the last sample.
    sampled: (f64, u64),
    unsaved: Vec<Period>,
    /// The last error in writing statistics, which `finish` shows as a warning.
    problem: Option<String>,
}

impl Recorder {
    pub fn new(store: &Store, name: &str, file: Option<StatsFile>) -> Self {
        Self {
            store: store.clone(),
            name: name.to_owned(),
            file,
            total: None,
            sampled: (0.0, 0),
            unsaved: Vec::new(),
            problem: None,
        }
    }

    pub fn total(&self) -> Option<&Statistics> {
        self.total.as_ref()
    }

    pub fn tick(&mut self, statistics: &Statistics, findings: usize) {
        let mut now = self.continued(statistics);
        now.stop_reason = None;
        if now.seconds - self.sampled.0 >= (now.seconds * GAP_SHARE).clamp(GAPS.0, GAPS.1) {
            self.sample(&now, findings);
            let unsaved_seconds: f64 = self.unsaved.iter().map(|period| period.seconds).sum();
            if unsaved_seconds >= SAVE_GAP {
                self.save();
            }
        }
    }

    /// Records the end of a search. If statistics could not be written, that is only a warning.
    pub fn finish(&mut self, statistics: &Statistics, findings: usize, console: &mut Console) {
        let total = self.continued(statistics);
        self.sample(&total, findings);
        self.total = Some(total);
        self.save();
        if let Some(problem) = self.problem.take() {
            console.warn(&format!("some statistics were lost: {problem}"));
        }
    }

    /// Adds the earlier searches to the current one's statistics.
    fn continued(&self, statistics: &Statistics) -> Statistics {
        let mut sum = statistics.clone();
        if let Some(earlier) = &self.total {
            sum.executions += earlier.executions;
            sum.seconds += earlier.seconds;
            sum.passes += earlier.passes;
            sum.mutants += earlier.mutants;
            sum.finds = sum.finds.max(earlier.finds);
            sum.has_loaded |= earlier.has_loaded;
            sum.crashes += earlier.crashes;
            sum.timeouts += earlier.timeouts;
            if earlier.coverage.covered > sum.coverage.covered {
                sum.coverage = earlier.coverage;
            }
        }
        sum
    }

    fn sample(&mut self, statistics: &Statistics, findings: usize) {
        let (since, before) = std::mem::replace(
            &mut self.sampled,
            (statistics.seconds, statistics.executions),
        );
        let period = Period::new(
            statistics.seconds - since,
            statistics.executions - before,
            statistics.coverage.covered,
        );
        let time = humantime::format_rfc3339_millis(SystemTime::now()).to_string();
        let line = StatsLine {
            format: 1,
            time,
            target: &self.name,
            statistics,
            speed: period.speed() as u64,
            findings,
        };
        if let Some(Err(error)) = self.file.as_ref().map(|file| file.append(&line)) {
            self.problem = Some(error.to_string());
        }
        self.unsaved.push(period);
    }

    fn save(&mut self) {
        let periods = std::mem::take(&mut self.unsaved);
        if let Err(error) = self.store.extend_history(&self.name, periods) {
            self.problem = Some(error.to_string());
        }
    }
}
