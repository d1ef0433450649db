//! Runs a batch on a binary whose coverage comes from breakpoints.
//!
//! A plain run meets only the breakpoints that no input has reached, so its trace is partial. No caller gets such a
//! trace unless it asks for one: the input runs again with all of them armed. And no caller gets a failure
//! that only the breakpoints have caused.

use std::collections::HashSet;
use std::time::{Duration, Instant};

use cgfuzz_base::error::Result;

use super::memory::Word;
use super::{Failure, Fate, Leaks, Measure, Purpose, RunRequest, Session, Stop};
use crate::protocol;
use crate::target::Target;

/// The first words of `struct cgfuzz_hits`.
const SEEN_CHANGES: usize = 0;
const TRAPS: usize = 1;
/// The time that a run is granted for each trap, and for all of them.
const TRAP_TIME: Duration = Duration::from_micros(50);
const MOST_TRAP_TIME: Duration = Duration::from_secs(10);
/// A failure is put down to the breakpoints if it comes with them, and not without, this many times in turn.
const ROUNDS: usize = 5;

#[derive(Default)]
pub(super) struct BreakpointRuns {
    /// Until some edge is marked as seen, every run has all breakpoints armed.
    has_seen_edges: bool,
    /// The time of the runs that armed many breakpoints, since it was last taken.
    trap_time: Duration,
    /// Runs the binary as it is. The first failure starts it.
    untouched: Option<Session>,
    /// The keys of the crashes that the untouched binary has had too.
    confirmed: HashSet<u32>,
    /// The fates and keys of the failures that breakpoints have caused.
    refuted: HashSet<(Fate, Option<u32>)>,
}

impl BreakpointRuns {
    pub fn of(target: &Target, purpose: Purpose) -> Option<Box<Self>> {
        (target.has_breakpoints() && purpose == Purpose::Search).then(Box::default)
    }
}

impl Session {
    /// Whether the program has failed on some input only because of the breakpoints.
    pub fn is_disturbed_by_breakpoints(&self) -> bool {
        let runs = self.breakpoints.as_ref();
        runs.is_some_and(|runs| !runs.refuted.is_empty())
    }

    /// The time that has gone into whole traces and into comparisons since the last call, if breakpoints gave them.
    pub fn take_trap_time(&mut self) -> Duration {
        let runs = self.breakpoints.as_mut();
        runs.map_or(Duration::ZERO, |runs| std::mem::take(&mut runs.trap_time))
    }

    /// Makes the target arm and disarm its breakpoints by `Session::seen`, before its next run.
    pub(super) fn note_seen_change(&mut self) {
        if let Some(runs) = &mut self.breakpoints {
            runs.has_seen_edges = true;
            let changes = &self.memory.words(protocol::HITS, 2)[SEEN_CHANGES];
            changes.set(changes.get().wrapping_add(1));
        }
    }

    /// The time that the running input's traps may have taken.
    pub(super) fn time_for_traps(&self) -> Duration {
        if !self.target.has_breakpoints() {
            return Duration::ZERO;
        }
        let traps = self.memory.words(protocol::HITS, 2)[TRAPS].get();
        (TRAP_TIME * traps).min(MOST_TRAP_TIME)
    }

    pub(super) fn run_with_breakpoints(&mut self, request: &RunRequest) -> Result<Stop> {
        let mut flags = request.flags();
        if request.hashing.is_some() {
            flags |= protocol::ARM_ALL;
        } else if request.needs_only_watched {
            flags |= protocol::ARM_WATCHED;
        }
        let runs = self.breakpoints.as_ref();
        let is_whole =
            flags & protocol::ARM_ALL != 0 || runs.is_some_and(|runs| !runs.has_seen_edges);
        // An edge's frequency is the number of finds that take it, since other runs do not show it.
        self.memory.control().sample_mask.set(u32::MAX);
        let mut stop = self.exchange_and_confirm(request, flags)?;
        let is_find = stop.is_novel || stop.broke_record && !request.ignore_coverage;
        if is_whole || request.stop_each && request.needs_only_watched && !is_find {
            return Ok(stop);
        } else if !stop.is_traced || !is_find && !request.stop_each {
            stop.is_traced = false;
            return Ok(stop);
        }
        if stop.is_novel {
            self.memory.control().sample_mask.set(0);
        }
        let whole = self.trace_wholly(stop.index, request)?;
        // The time stays that of the plain run, which is what a mutant of this input will cost.
        Ok(Stop {
            is_traced: whole.is_traced,
            is_novel: whole.is_novel,
            broke_record: stop.broke_record && whole.is_traced,
            failure: stop.failure.or(whole.failure),
            ..stop
        })
    }

    /// Runs one input of the batch once more, and leaves the comparisons and scores of its first run.
    fn trace_wholly(&mut self, index: usize, first: &RunRequest) -> Result<Stop> {
        let request = RunRequest {
            ignore_coverage: first.ignore_coverage,
            trace_failures: first.trace_failures,
            keeps_transcript: first.keeps_transcript,
            leaks: Leaks::Never,
            ..RunRequest::traced()
        };
        self.log.next = index;
        // An edge that only the first run took must be seen too. Calibration then tells whether it is stable.
        let arming = protocol::ARM_ALL | protocol::KEEP_HITS;
        self.exchange_and_confirm(&request, request.flags() | arming)
    }

    fn exchange_and_confirm(&mut self, request: &RunRequest, flags: u32) -> Result<Stop> {
        let started = Instant::now();
        let mut stop = self.exchange(request, flags)?;
        let arms_many = flags & (protocol::ARM_ALL | protocol::LOG_COMPARISONS) != 0
            || request.measure == Some(Measure::Nearness);
        if let Some(runs) = self.breakpoints.as_mut().filter(|_| arms_many) {
            runs.trap_time += started.elapsed();
        }
        // Triage runs a hang again without breakpoints, and drops it if it ends.
        let is_doubted = |failure: &mut Failure| {
            !failure.is_silenced
                && !matches!(
                    failure.fate,
                    Fate::Survived | Fate::TimedOut | Fate::OutOfMemory
                )
        };
        if let Some(failure) = stop.failure.take_if(is_doubted) {
            let mut runs = self.breakpoints.take().unwrap_or_default();
            let confirmed = self.confirm(&mut runs, failure, stop.index, request, flags);
            self.breakpoints = Some(runs);
            stop.failure = confirmed?;
        }
        Ok(stop)
    }

    /// The failure that the untouched binary has on the input, if it has one.
    fn confirm(
        &mut self,
        runs: &mut BreakpointRuns,
        failure: Failure,
        index: usize,
        request: &RunRequest,
        flags: u32,
    ) -> Result<Option<Failure>> {
        if failure.key.is_some_and(|key| runs.confirmed.contains(&key)) {
            return Ok(Some(failure));
        }
        let untouched = match &mut runs.untouched {
            Some(session) => session,
            none => {
                let mut target = self.target.clone();
                target.remove_search_sites();
                none.insert(Self::start(&target, self.limits.clone(), self.purpose)?)
            }
        };
        let input = self.input(index).to_vec();
        let plain = RunRequest {
            leaks: Leaks::Never,
            ..RunRequest::default()
        };
        let identity = (failure.fate, failure.key);
        for _ in 0..ROUNDS {
            match untouched.run_one(&input, &plain)?.failure {
                Some(own) if own.fate == failure.fate => {
                    runs.confirmed.extend(failure.key);
                    return Ok(Some(failure));
                }
                // Its key is of the other session.
                Some(own) => return Ok(Some(Failure { key: None, ..own })),
                None if runs.refuted.contains(&identity) => return Ok(None),
                None => {}
            }
            self.log.next = index;
            let again = self.exchange(request, flags | protocol::STOP_EACH)?;
            // It fails only now and then, with or without breakpoints. Triage says how often.
            if again.failure.is_none() {
                return Ok(Some(failure));
            }
        }
        runs.refuted.insert(identity);
        Ok(None)
    }
}
