//! Watches over a `main` that is reset in place (`runtime/in_place/`), and goes back to forks if it cannot be.
//!
//! The runtime has a fork run every input that fails or cannot be undone. What it cannot notice is state that
//! its reset has missed. So some inputs run again in a fork, which must give the same trace and exit status: that is
//! a proof.

use std::collections::HashSet;
use std::time::{Duration, Instant};

use cgfuzz_base::error::Result;

use super::memory::Word;
use super::{Fate, Leaks, Purpose, RunRequest, Session, Stop};
use crate::protocol;
use crate::target::Reset;

/// So many proofs are made at the start whatever they cost, and so many after one has failed.
const FIRST_PROOFS: u32 = 16;
const PROOFS_AFTER_FAILURE: u32 = 4;
/// The share of the time for later proofs. Inputs with new coverage may use all of it, and others half.
const PROOF_SHARE: f64 = 0.02;
/// The forks that show which of an input's edges are left to chance, before a difference is blamed on the reset.
const CONTROL_FORKS: usize = 6;
/// A failed proof adds this to the distrust and a passed one takes 1 away, so three close together end the mode.
const DISTRUST_OF_FAILURE: u32 = 16;
const MOST_DISTRUST: u32 = 36;
/// The mode ends at this many failures that no fork repeats, and one more for each million runs.
const MOST_FALSE_FAILURES: u64 = 3;
/// It also ends once this many inputs have needed a fork, if they are nine in ten.
const LEAST_HINDERED: u64 = 16;

/// The words of `struct cgfuzz_resets`.
#[derive(Debug, Clone, Copy, Default)]
struct Counts {
    is_refused: bool,
    runs: u32,
    hindered: u32,
    false_failures: u32,
    obstacle: u32,
    obstacle_detail: u32,
}

pub(super) struct InPlace {
    /// Why every input gets a fork, once that is so.
    fork_reason: Option<String>,
    last_read: Counts,
    runs: u64,
    hindered: u64,
    false_failures: u64,
    proofs_owed: u32,
    distrust: u32,
    started: Instant,
    spent_on_proofs: Duration,
    /// The edges that have differed between two forks of one input.
    unstable: HashSet<u32>,
}

/// What a proof compares.
#[derive(PartialEq, Eq)]
struct Behaviour {
    status: i32,
    trace: HashSet<(u32, u8)>,
}

impl Behaviour {
    fn differing_edges<'a>(&'a self, other: &'a Self) -> impl Iterator<Item = u32> {
        let features = self.trace.symmetric_difference(&other.trace);
        features.map(|&(edge, _)| edge)
    }
}

impl InPlace {
    pub fn new() -> Self {
        Self {
            fork_reason: None,
            last_read: Counts::default(),
            runs: 0,
            hindered: 0,
            false_failures: 0,
            proofs_owed: FIRST_PROOFS,
            distrust: 0,
            started: Instant::now(),
            spent_on_proofs: Duration::ZERO,
            unstable: HashSet::new(),
        }
    }

    pub fn has_ended(&self) -> bool {
        self.fork_reason.is_some()
    }

    fn is_proof_due(&self, stop: &Stop) -> bool {
        let share = PROOF_SHARE / if stop.is_novel { 1.0 } else { 2.0 };
        self.proofs_owed > 0 || self.spent_on_proofs < self.started.elapsed().mul_f64(share)
    }

    fn note_proof(&mut self, has_passed: bool) {
        if has_passed {
            self.proofs_owed = self.proofs_owed.saturating_sub(1);
            self.distrust = self.distrust.saturating_sub(1);
        } else {
            self.proofs_owed = self.proofs_owed.max(PROOFS_AFTER_FAILURE);
            self.distrust += DISTRUST_OF_FAILURE;
        }
    }

    fn add(&mut self, counts: Counts) {
        let before = std::mem::replace(&mut self.last_read, counts);
        self.runs += u64::from(counts.runs.wrapping_sub(before.runs));
        self.hindered += u64::from(counts.hindered.wrapping_sub(before.hindered));
        self.false_failures += u64::from(counts.false_failures.wrapping_sub(before.false_failures));
    }

    fn reason_to_end(&self) -> Option<String> {
        let is_mostly_hindered =
            self.hindered >= LEAST_HINDERED && self.hindered * 10 >= self.runs * 9;
        if self.last_read.is_refused || is_mostly_hindered {
            Some(describe_obstacle(self.last_read))
        } else if self.false_failures >= MOST_FALSE_FAILURES + self.runs / 1_000_000 {
            Some("inputs failed without a fork and passed with one".to_owned())
        } else if self.distrust > MOST_DISTRUST {
            Some("inputs took other paths without a fork, so the program has state that cgfuzz cannot put back".to_owned())
        } else {
            None
        }
    }
}

fn describe_obstacle(counts: Counts) -> String {
    let number = counts.obstacle_detail;
    match counts.obstacle {
        protocol::SYSTEM_CALL => {
            return format!("the program makes system call {number}, which cannot be undone");
        }
        protocol::STARTS_THREAD => "the program starts threads",
        protocol::STARTS_PROGRAM => "the program forks or executes another",
        protocol::SENDS_SIGNAL => "the program sends signals",
        protocol::SETS_LIMIT => "the program changes its resource limits",
        protocol::CHANGES_MAPPING => "the program remaps memory that its start-up has mapped",
        protocol::LOADS_LIBRARY => "the program loads a library as it runs",
        protocol::FREES_STARTUP_BLOCK => {
            "the program frees memory of its start-up, which its sanitizer cannot give back"
        }
        protocol::TOO_MUCH_MEMORY => "the program has too much memory to put back",
        protocol::TOO_MANY_DESCRIPTORS => {
            "the program starts with too many descriptors, or `ulimit -n` is under 256"
        }
        protocol::UNKNOWN_SANITIZER => "only the state of ASan and UBSan can be put back",
        protocol::MINGLED_SANITIZER => {
            "its sanitizer is linked in where cgfuzz cannot tell it from the program"
        }
        protocol::NO_PAGE_MAP => {
            "this system has no /proc/self/pagemap to tell what an input wrote"
        }
        protocol::NO_FILTER => "this system has no seccomp filters, or is older than Linux 5.9",
        protocol::NO_PATCHING => "this system forbids changing a program's code",
        _ => "the program died while its state was being copied",
    }
    .to_owned()
}

impl Session {
    /// Why a `main` that was to be reset in place gets a fork for each input instead.
    pub fn fork_reason(&self) -> Option<&str> {
        self.in_place.as_ref()?.fork_reason.as_deref()
    }

    /// How many inputs have begun without a fork, less those that then needed one for what they did.
    pub fn runs_in_place(&self) -> u64 {
        let of_mode = |mode: &InPlace| mode.runs.saturating_sub(mode.hindered);
        self.in_place.as_ref().map_or(0, of_mode)
    }

    pub(super) fn tries_in_place(&self) -> bool {
        self.purpose != Purpose::Triage && self.target.plan.reset == Reset::InPlace
    }

    /// Whether inputs run without a fork, unless their request asks for one.
    pub(super) fn resets_in_place(&self) -> bool {
        self.in_place.as_ref().is_some_and(|mode| !mode.has_ended())
    }

    /// Returns `stop`, or that of a fork which has run the same input to confirm its failure or to prove the mode.
    pub(super) fn check_in_place(&mut self, stop: Stop, request: &RunRequest) -> Result<Stop> {
        let Some(mut mode) = self.in_place.take_if(|mode| !mode.has_ended()) else {
            return Ok(stop);
        };
        let checked = self.confirm_or_prove(&mut mode, stop, request);
        let words = self.memory.words(protocol::RESETS, 6);
        mode.add(Counts {
            is_refused: words[0].get() != 0,
            runs: words[1].get(),
            hindered: words[2].get(),
            false_failures: words[3].get(),
            obstacle: words[4].get(),
            obstacle_detail: words[5].get(),
        });
        mode.fork_reason = mode.reason_to_end();
        if mode.has_ended() {
            self.log.forget_process();
        }
        self.in_place = Some(mode);
        checked
    }

    fn confirm_or_prove(
        &mut self,
        mode: &mut InPlace,
        stop: Stop,
        request: &RunRequest,
    ) -> Result<Stop> {
        let has_short_timeout = request.timeout.is_some_and(|it| it < self.limits.timeout);
        match stop.failure.as_ref().map(|failure| failure.fate) {
            _ if !stop.ran_in_place => Ok(stop),
            // That only makes it a suspect, which gets its full time in a fork.
            Some(Fate::TimedOut) if has_short_timeout => Ok(stop),
            Some(_) => {
                let forked = self.fork_again(&stop, request, 0)?;
                mode.false_failures += u64::from(forked.failure.is_none());
                Ok(forked)
            }
            None if stop.is_traced && mode.is_proof_due(&stop) => {
                let started = Instant::now();
                let proved = self.prove(mode, &stop, request);
                mode.spent_on_proofs += started.elapsed();
                proved
            }
            None => Ok(stop),
        }
    }

    fn fork_again(&mut self, stop: &Stop, request: &RunRequest, flags: u32) -> Result<Stop> {
        let alone = RunRequest {
            forks: true,
            stop_each: true,
            leaks: Leaks::Never,
            timeout: None,
            slice: None,
            ..*request
        };
        self.log.next = stop.index;
        let forked = self.run_on(&alone, flags)?;
        Ok(Stop {
            // The search weighs an input by what it costs without a fork.
            elapsed: stop.elapsed,
            is_slice_over: stop.is_slice_over,
            outgrew_quarantine: stop.outgrew_quarantine,
            outgrew_fake_stack: stop.outgrew_fake_stack,
            ..forked
        })
    }

    fn behaviour(&self) -> Behaviour {
        Behaviour {
            status: self.exit_status(),
            trace: self.trace().collect(),
        }
    }

    fn prove(&mut self, mode: &mut InPlace, stop: &Stop, request: &RunRequest) -> Result<Stop> {
        let in_place = self.behaviour();
        let mut forked = self.fork_again(stop, request, 0)?;
        let first = self.behaviour();
        let mut is_status_excused = in_place.status == first.status;
        let mut controls_left = CONTROL_FORKS;
        let has_passed = loop {
            match forked.failure.as_ref().map(|failure| failure.fate) {
                // Only some processes report undefined behaviour that is known, and time is no measure.
                Some(Fate::Survived | Fate::TimedOut) => return Ok(forked),
                Some(_) => break false,
                None => {}
            }
            let mut differing = in_place.differing_edges(&first);
            if is_status_excused && differing.all(|edge| mode.unstable.contains(&edge)) {
                break true;
            } else if controls_left == 0 {
                break false;
            }
            controls_left -= 1;
            forked = self.fork_again(stop, request, protocol::SHIFT_HEAP)?;
            if forked.failure.is_none() {
                let control = self.behaviour();
                is_status_excused |= control.status != first.status;
                mode.unstable.extend(control.differing_edges(&first));
            }
        };
        mode.note_proof(has_passed);
        if !has_passed {
            self.log.forget_process();
        }
        Ok(forked)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn ends_after(proofs: impl IntoIterator<Item = bool>) -> bool {
        let mut mode = InPlace::new();
        proofs.into_iter().any(|has_passed| {
            mode.note_proof(has_passed);
            mode.reason_to_end().is_some()
        })
    }

    #[test]
    fn failed_proofs_end_the_mode_when_they_come_close_together() {
        assert!(!ends_after((0..10_000).map(|number| number % 20 != 0)));
        assert!(ends_after(
            (0..10_020).map(|number| number < 10_000 || number % 5 != 0)
        ));
    }

    #[test]
    fn an_obstacle_ends_the_mode_only_if_nearly_every_input_meets_it() {
        let reason = |runs, hindered| {
            let mut mode = InPlace::new();
            mode.add(Counts {
                runs,
                hindered,
                obstacle: protocol::STARTS_THREAD,
                ..Counts::default()
            });
            mode.reason_to_end()
        };
        assert_eq!(reason(3, 3), None);
        assert_eq!(reason(1000, 500), None);
        assert_eq!(reason(20, 19).unwrap(), "the program starts threads");
    }
}
