//! A search's progress in libFuzzer's lines.

use std::time::{Duration, Instant};

use super::failures::Ignored;
use super::log;
use super::options::Options;
use crate::engine::Snapshot;

/// libFuzzer prints no `pulse` before this.
const FIRST_PULSE: Duration = Duration::from_secs(2);
/// Under `-fork`, the gap between two lines starts at a second and grows to this.
const LONGEST_GAP: Duration = Duration::from_secs(30);

pub struct Progress<'a> {
    options: &'a Options,
    started: Instant,
    /// How many runs libFuzzer would count for the starting inputs.
    starting_runs: u64,
    max_size: usize,
    /// The state of the search at the last line, from `INITED` on.
    printed: Option<Snapshot>,
    fork_lines: u32,
    fork_line_due: Duration,
}

impl<'a> Progress<'a> {
    pub fn new(
        options: &'a Options,
        started: Instant,
        starting_runs: u64,
        max_size: usize,
    ) -> Self {
        Self {
            options,
            started,
            starting_runs,
            max_size,
            printed: None,
            fork_lines: 0,
            fork_line_due: Duration::from_secs(1),
        }
    }

    /// The runs that `-runs` counts. cgfuzz repeats some inputs to check them, and those are left out.
    fn runs(&self, now: &Snapshot) -> u64 {
        if now.has_loaded {
            self.starting_runs + now.mutants
        } else {
            now.executions.min(self.starting_runs) + now.mutants
        }
    }

    fn speed(&self, now: &Snapshot) -> u64 {
        let seconds = self.started.elapsed().as_secs_f64();
        if seconds < 1.0 {
            return 0;
        }
        (self.runs(now) as f64 / seconds) as u64
    }

    fn print(&self, event: &str, now: &Snapshot) {
        if self.options.verbosity == 0 {
            return;
        }
        let corpus_bytes = match now.corpus_bytes {
            bytes @ ..0x4000 => format!("{bytes}b"),
            bytes @ ..0x100_0000 => format!("{}Kb", bytes >> 10),
            bytes => format!("{}Mb", bytes >> 20),
        };
        log(&format!(
            "#{}\t{event:6} cov: {} ft: {} corp: {}/{corpus_bytes} lim: {} exec/s: {} rss: {}Mb",
            self.runs(now),
            now.edges,
            now.features,
            now.corpus_size,
            self.max_size,
            self.speed(now),
            now.peak_memory >> 20,
        ));
    }

    fn print_fork_line(&mut self, now: &Snapshot, ignored: Ignored) {
        let elapsed = self.started.elapsed();
        self.fork_lines += 1;
        self.fork_line_due = elapsed + Duration::from_secs(self.fork_lines.into()).min(LONGEST_GAP);
        log(&format!(
            "#{}: cov: {} ft: {} corp: {} exec/s: {} oom/timeout/crash: {}/{}/{} time: {}s job: {} dft_time: 0",
            self.runs(now),
            now.edges,
            now.features,
            now.corpus_size,
            self.speed(now),
            ignored.ooms,
            ignored.timeouts,
            ignored.crashes,
            elapsed.as_secs(),
            self.fork_lines,
        ));
    }

    /// Prints the lines that are due. `loaded` is the state once the starting inputs had run.
    pub fn update(&mut self, loaded: Option<Snapshot>, now: Snapshot, ignored: Ignored) {
        let Some(loaded) = loaded else { return };
        if self.printed.is_none() && self.options.fork == 0 {
            self.print("INITED", &loaded);
        }
        if self.printed.is_none() && loaded.features == 0 {
            log(
                "WARNING: no interesting inputs were found so far. Is the code instrumented for coverage?",
            );
        }
        let last = *self.printed.get_or_insert(loaded);
        let has_doubled = self.runs(&now).checked_ilog2() > self.runs(&last).checked_ilog2();
        if self.options.fork != 0 {
            if self.started.elapsed() >= self.fork_line_due {
                self.print_fork_line(&now, ignored);
            }
        } else if now.features > last.features {
            self.print("NEW", &now);
        } else if has_doubled && self.started.elapsed() >= FIRST_PULSE {
            self.print("pulse", &now);
        }
        self.printed = Some(now);
    }

    /// For a search that has reached its limit without a failure.
    pub fn print_done(&mut self, now: &Snapshot, ignored: Ignored) {
        if self.options.fork != 0 {
            self.print_fork_line(now, ignored);
        } else if self.options.verbosity != 0 {
            self.print("DONE", now);
            let seconds = self.started.elapsed().as_secs();
            log(&format!(
                "Done {} runs in {seconds} second(s)",
                self.runs(now)
            ));
        }
    }

    pub fn print_end(&self, now: &Snapshot, status: u8) {
        if self.options.print_final_stats != 0 {
            log(&format!(
                "stat::number_of_executed_units: {}\n\
                 stat::average_exec_per_sec:     {}\n\
                 stat::new_units_added:          {}\n\
                 stat::slowest_unit_time_sec:    {}\n\
                 stat::peak_rss_mb:              {}",
                self.runs(now),
                self.speed(now),
                now.new_files,
                now.slowest.as_secs(),
                now.peak_memory >> 20,
            ));
        }
        if self.options.fork != 0 {
            let seconds = self.started.elapsed().as_secs();
            log(&format!("INFO: exiting: {status} time: {seconds}s"));
        }
    }
}
