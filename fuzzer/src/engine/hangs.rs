//! Keeps hangs from using up the search. A mutant is cut short at a limit learned from its parent,
//! and becomes a suspect. A small share of the time goes to running suspects to `--timeout`, first
//! those that were cut short at a new place in the code.

use std::collections::HashMap;
use std::time::{Duration, Instant};

use anyhow::Result;
use cgfuzz_base::error::Error;
use cgfuzz_base::hashing::hash;
use cgfuzz_runner::session::{RunRequest, Stop};
use cgfuzz_runner::{Failure, Fate, Session};
use cgfuzz_triage::report;

use super::sink::FailureSink;
use super::time_budget::TimeBudget;

/// A mutant is cut short at this many times its parent's time.
const SLOWDOWN: u32 = 20;
/// The starting value of `Hangs::floor`, the shortest time limit for a mutant. It grows on a slow machine.
const FIRST_FLOOR: Duration = Duration::from_millis(20);
/// The share of the search's time for running suspects to the full timeout.
const SHARE: f64 = 0.03;
/// The advance on that share is half of the timeout, up to this. With more, slow inputs would take a search over.
const LONGEST_ADVANCE: Duration = Duration::from_secs(1);
/// The most suspects that wait at a time.
const SUSPECTS: usize = 16;
/// The most suspects that triage gets when the search ends.
const HANDED_OVER: usize = 4;
const REMEMBERED_PLACES: usize = 4096;
/// A batch lasts milliseconds, so one that has run this long when the search ends is stuck in an input.
const STUCK: Duration = Duration::from_millis(200);

/// Continues the session's batch. If the search ends while the target is stuck in an input, that input goes
/// to triage, which has the time to see whether it is a hang.
pub fn run_or_suspect(
    session: &mut Session,
    request: &RunRequest,
    sink: &dyn FailureSink,
) -> Result<Option<Stop>> {
    let started = Instant::now();
    let result = session.run(request);
    if matches!(result, Err(Error::Cancelled))
        && started.elapsed() >= STUCK.min(session.limits().timeout)
        && let Some(input) = session.input_in_flight()
    {
        sink.suspect(&Failure::new(Fate::TimedOut, String::new()), input)?;
    }
    Ok(result?)
}

/// An input that was cut short, and may be a hang or only slow.
pub struct Suspect {
    pub input: Vec<u8>,
    pub failure: Failure,
    place: u64,
}

pub struct Hangs {
    timeout: Duration,
    floor: Duration,
    suspects: Vec<Suspect>,
    /// For each place (see `place_of`), how many of its suspects ended in time, or `None` once one has hung.
    cleared: HashMap<u64, Option<u32>>,
    time_budget: TimeBudget,
}

/// A hash of where the input was when it was cut short: its callers, and only roughly the innermost
/// frame, since a loop can be caught at any of its instructions.
fn place_of(failure: &Failure) -> u64 {
    let report = report::parse(&failure.output).pop();
    let stack = report.map(|report| report.stack).unwrap_or_default();
    let callers = stack.iter().skip(1).take(4);
    let callers: Vec<_> = callers.map(|frame| (frame.offset, frame.line)).collect();
    let innermost = stack.first().map(|frame| frame.offset.map(|at| at >> 8));
    hash((callers, innermost))
}

impl Hangs {
    pub fn new(timeout: Duration) -> Self {
        Self {
            timeout,
            floor: FIRST_FLOOR,
            suspects: Vec::new(),
            cleared: HashMap::new(),
            time_budget: TimeBudget::with_advance(SHARE, (timeout / 2).min(LONGEST_ADVANCE)),
        }
    }

    /// The limit for the mutants of an input that takes `cost`.
    pub fn limit(&self, cost: Duration) -> Duration {
        (cost * SLOWDOWN).max(self.floor).min(self.timeout)
    }

    /// Notes an input that was cut short. Returns whether it was at the place of a known hang.
    pub fn suspect(&mut self, failure: &Failure, input: &[u8]) -> bool {
        let place = place_of(failure);
        let is_known = self.cleared.get(&place) == Some(&None);
        if !is_known && self.suspects.iter().all(|suspect| suspect.place != place) {
            self.suspects.push(Suspect {
                input: input.to_vec(),
                failure: failure.clone(),
                place,
            });
            self.suspects
                .sort_by_key(|suspect| self.cleared.get(&suspect.place));
            self.suspects.truncate(SUSPECTS);
        }
        is_known
    }

    /// Notes an input that ran past `--timeout`, which makes its place that of a known hang.
    pub fn confirm(&mut self, failure: &Failure) {
        self.cleared.insert(place_of(failure), None);
    }

    /// The next suspect, if there is time for one.
    pub fn take_due(&mut self) -> Option<Suspect> {
        self.suspects
            .retain(|suspect| self.cleared.get(&suspect.place) != Some(&None));
        let is_due = !self.suspects.is_empty() && !self.time_budget.is_used_up();
        is_due.then(|| self.suspects.remove(0))
    }

    /// Records the result of running a suspect again with the full timeout.
    pub fn judge(&mut self, suspect: &Suspect, took: Duration, has_hung: bool) {
        self.time_budget.spent += took;
        if self.cleared.len() >= REMEMBERED_PLACES {
            self.cleared.clear();
        }
        let cleared = self.cleared.entry(suspect.place).or_insert(Some(0));
        *cleared = cleared.filter(|_| !has_hung).map(|count| count + 1);
        if took < self.floor / 2 {
            // The input is quick, so a busy machine or a leak check had delayed it, and will delay others.
            self.floor = self.floor.mul_f64(1.5).min(self.timeout);
        }
    }

    /// Takes a few of the waiting suspects, from places where none has yet been run to the full timeout.
    pub fn take_rest(&mut self) -> Vec<Suspect> {
        self.suspects
            .drain(..)
            .filter(|suspect| !self.cleared.contains_key(&suspect.place))
            .take(HANDED_OVER)
            .collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const TIMEOUT: Duration = Duration::from_secs(1000);

    /// A timeout in a loop that was called from `line`.
    fn cut_short_at(line: u32) -> Failure {
        let output = format!(
            "==1==ERROR: libFuzzer: timeout after 1 seconds\n    #0 0x10 in spin /t.c:1:1\n    #1 0x20 in main /t.c:{line}:1\n"
        );
        Failure::new(Fate::TimedOut, output)
    }

    #[test]
    fn the_limit_follows_the_parent_between_the_floor_and_the_timeout() {
        let hangs = Hangs::new(TIMEOUT);
        assert_eq!(hangs.limit(Duration::ZERO), FIRST_FLOOR);
        assert_eq!(hangs.limit(Duration::from_secs(1)), Duration::from_secs(20));
        assert_eq!(hangs.limit(TIMEOUT), TIMEOUT);
    }

    #[test]
    fn a_place_has_one_suspect_and_none_once_it_has_hung() {
        let mut hangs = Hangs::new(TIMEOUT);
        assert!(!hangs.suspect(&cut_short_at(5), b"first"));
        assert!(!hangs.suspect(&cut_short_at(5), b"second"));
        let suspect = hangs.take_due().unwrap();
        assert_eq!(suspect.input, b"first");
        assert!(hangs.take_due().is_none());
        hangs.judge(&suspect, LONGEST_ADVANCE / 2, true);
        assert!(hangs.suspect(&cut_short_at(5), b"third"));
        assert!(hangs.take_due().is_none());
    }

    #[test]
    fn a_false_alarm_raises_the_floor_and_puts_new_places_first() {
        let mut hangs = Hangs::new(TIMEOUT);
        hangs.suspect(&cut_short_at(5), b"quick");
        let suspect = hangs.take_due().unwrap();
        hangs.judge(&suspect, Duration::ZERO, false);
        assert!(hangs.limit(Duration::ZERO) > FIRST_FLOOR);
        hangs.suspect(&cut_short_at(5), b"old place");
        hangs.suspect(&cut_short_at(6), b"new place");
        assert_eq!(hangs.take_due().unwrap().input, b"new place");
        assert!(hangs.take_rest().is_empty());
    }

    #[test]
    fn suspects_that_there_is_no_time_for_are_left_to_triage() {
        let mut hangs = Hangs::new(TIMEOUT);
        hangs.suspect(&cut_short_at(5), b"hang");
        hangs.suspect(&cut_short_at(6), b"waits");
        let suspect = hangs.take_due().unwrap();
        hangs.judge(&suspect, TIMEOUT, true);
        assert!(hangs.take_due().is_none());
        assert_eq!(hangs.take_rest()[0].input, b"waits");
    }
}
