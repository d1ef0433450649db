//! `--check`: several builds in one search, as in the SAND paper. The fast build searches, and an input that takes a
//! new set of edges also goes through the slower builds with sanitizers.
//!
//! Two things are added to the paper's way, since it misses bugs that a search under the sanitizer finds:
//!
//! - A bug can depend on a value and not on the path. So whole batches are checked too, for a share of the time.
//! - The fast build survives most bad reads. An input with one must not join the corpus, or its mutants would all
//!   end at that bug in the checking build, and hide every bug behind it.

use std::ops::Range;
use std::sync::atomic::{AtomicU64, AtomicUsize, Ordering::Relaxed};
use std::time::Instant;

use anyhow::Result;
use cgfuzz_runner::session::{RunRequest, Stop};
use cgfuzz_runner::{Fate, Session};
use cgfuzz_triage::pipeline::Intake;
use cgfuzz_triage::subject::AnyTarget;

use super::campaign::Campaign;
use super::hangs;
use super::strict::{Audited, StrictRuns, StrictWork};
use super::time_budget::TimeBudget;
use crate::audit::has_died;

/// The size of the bit set in `Patterns`, which takes 16 MB. It is emptied when an eighth full, so that at
/// most one new pattern in eight is mistaken for a known one.
const PATTERN_BITS: usize = 1 << 27;

/// Whole batches are checked for as long as the checking builds have had less than this share of the time.
const LEAST_SHARE: f64 = 0.3;

/// A pattern is the set of edges that an input takes. These are the hashes of the patterns that any
/// worker has had checked.
pub struct Patterns {
    bits: Vec<AtomicU64>,
    count: AtomicUsize,
}

impl Patterns {
    fn new() -> Self {
        Self {
            bits: (0..PATTERN_BITS / 64).map(|_| AtomicU64::new(0)).collect(),
            count: AtomicUsize::new(0),
        }
    }

    /// Returns whether it is new.
    fn insert(&self, hash: u32) -> bool {
        let place = (hash ^ hash >> 27) as usize % PATTERN_BITS;
        let word = &self.bits[place / 64];
        let bit = 1 << (place % 64);
        if word.load(Relaxed) & bit != 0 {
            return false;
        }
        if self.count.fetch_add(1, Relaxed) == PATTERN_BITS / 8 {
            self.bits.iter().for_each(|word| word.store(0, Relaxed));
            self.count.store(0, Relaxed);
        }
        word.fetch_or(bit, Relaxed);
        true
    }
}

struct CheckingBuild {
    session: Session,
    strict: StrictRuns,
    /// Each build has its own triage.
    intake: Intake,
}

/// One worker's processes of the checking builds.
pub struct Checkers {
    builds: Vec<CheckingBuild>,
    /// The indices in the fast build's batch of the inputs to check.
    chosen: Vec<usize>,
    least_time: TimeBudget,
}

impl Checkers {
    pub fn start(campaign: &Campaign, worker: usize, intakes: Vec<Intake>) -> Result<Option<Self>> {
        let mut builds = Vec::new();
        for intake in intakes {
            if let AnyTarget::Program(target) = intake.target() {
                let session = campaign.start_session(target)?;
                builds.push(CheckingBuild {
                    strict: StrictRuns::new(campaign, &session, worker),
                    session,
                    intake,
                });
            }
        }
        Ok((!builds.is_empty()).then_some(Self {
            builds,
            chosen: Vec::new(),
            least_time: TimeBudget::new(LEAST_SHARE),
        }))
    }

    /// Adds these inputs of `fast`'s batch to the next audit of each build.
    pub fn queue(
        &mut self,
        fast: &Session,
        inputs: Range<usize>,
        audited: Audited,
        are_mutants: bool,
    ) {
        for build in &mut self.builds {
            build.strict.queue(
                inputs.clone().map(|index| fast.input(index)),
                audited,
                are_mutants,
            );
        }
    }

    pub fn run_strictly(&mut self, due: StrictWork) -> Result<()> {
        self.builds
            .iter_mut()
            .try_for_each(|build| build.strict.run(due, &mut build.session, &mut build.intake))
    }

    /// Runs again, on each checking build, the inputs up to `stop` that had a new pattern, new coverage or a
    /// new crash on `fast`. `is_hashed` says whether `fast` recorded a hash of each input's edges. Returns whether
    /// the last input killed some checking build.
    pub fn check(
        &mut self,
        campaign: &Campaign,
        fast: &mut Session,
        stop: &Stop,
        is_hashed: bool,
        has_unseen_failure: bool,
    ) -> Result<bool> {
        let started = Instant::now();
        let patterns = campaign.patterns.get_or_init(Patterns::new);
        // A sanitizer tells the cause of a crash, where the fast build shows only its effect.
        let fate = stop.failure.as_ref().map(|failure| failure.fate);
        let has_crashed = fate.is_some_and(|fate| fate != Fate::TimedOut);
        let is_last_wanted = stop.is_novel
            || stop.broke_record
            || stop.matches_watch
            || has_unseen_failure && has_crashed;
        let has_time = !self.least_time.is_used_up();
        let mut is_wanted = |index: usize| {
            let hash = is_hashed.then(|| fast.take_hash(index)).flatten();
            hash.is_some_and(|hash| patterns.insert(hash) || has_time)
                || index == stop.index && is_last_wanted
        };
        let ran = stop.index + 1 - stop.executed..=stop.index;
        self.chosen.clear();
        self.chosen.extend(ran.filter(|&index| is_wanted(index)));
        let (counts, last) = (&campaign.counts, fast.input(stop.index));
        let request = RunRequest {
            ignore_coverage: true,
            ..RunRequest::default()
        };
        let mut is_last_fatal = false;
        for CheckingBuild {
            session,
            strict,
            intake,
        } in &mut self.builds
        {
            let inputs = self.chosen.iter().map(|&index| fast.input(index));
            let mut inputs = inputs.peekable();
            while inputs.peek().is_some() {
                session.begin_batch();
                while inputs.next_if(|input| session.push(input)).is_some() {}
                while let Some(stop) = hangs::run_or_suspect(session, &request, intake)? {
                    counts.executions.fetch_add(stop.executed as u64, Relaxed);
                    campaign.note_fork_reason(session);
                    is_last_fatal |= has_died(&stop) && session.input(stop.index) == last;
                    strict.follow(session, &stop, intake)?;
                    match stop.failure.as_ref().map(|failure| failure.fate) {
                        Some(Fate::TimedOut) => counts.timeouts.fetch_add(1, Relaxed),
                        Some(_) => {
                            // Inputs are chosen for these builds by their edges, so they are as varied as a corpus.
                            if let Some(failing) = &campaign.failing {
                                failing.offer(session.input(stop.index), false, &[], None);
                            }
                            counts.crashes.fetch_add(1, Relaxed)
                        }
                        None => continue,
                    };
                    strict.record(session, &stop, intake)?;
                }
            }
        }
        self.least_time.spent += started.elapsed();
        Ok(is_last_fatal)
    }
}
