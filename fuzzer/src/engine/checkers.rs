//! Several builds in one search (SAND). The fast build searches, and only an input that takes a new
//! set of edges goes through the slower builds with sanitizers.

use std::sync::atomic::{AtomicU64, AtomicUsize, Ordering::Relaxed};

use anyhow::Result;
use cgfuzz_runner::session::{Purpose, Request, Stop};
use cgfuzz_runner::{Fate, Session};
use cgfuzz_triage::pipeline::Intake;
use cgfuzz_triage::subject::Tested;

use super::campaign::Campaign;
use super::hangs;

/// 16 MB. It is emptied when an eighth full, which bounds the share of new patterns taken for known.
const PATTERN_BITS: usize = 1 << 27;

/// The hashes of the sets of edges that any worker has had checked.
pub struct Patterns {
    bits: Vec<AtomicU64>,
    count: AtomicUsize,
}

impl Patterns {
    fn new() -> Self {
        Self { bits: (0..PATTERN_BITS / 64).map(|_| AtomicU64::new(0)).collect(), count: AtomicUsize::new(0) }
    }

    /// Returns whether it is new.
    fn insert(&self, hash: u32) -> bool {
        let place = (hash ^ hash >> 27) as usize % PATTERN_BITS;
        let (word, bit) = (&self.bits[place / 64], 1 << (place % 64));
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

/// One worker's processes of the checking builds, each with the door to its own triage.
pub struct Checkers {
    builds: Vec<(Session, Intake)>,
    chosen: Vec<usize>,
}

impl Checkers {
    pub fn start(campaign: &Campaign, intakes: Vec<Intake>) -> Result<Option<Self>> {
        let mut builds = Vec::new();
        for intake in intakes {
            if let Tested::Program(target) = intake.target() {
                builds.push((Session::start(target, campaign.limits.clone(), Purpose::Search)?, intake));
            }
        }
        Ok((!builds.is_empty()).then_some(Self { builds, chosen: Vec::new() }))
    }

    /// Checks what `fast` ran up to `stop`. `is_hashed` says that it hashed each input's edges.
    pub fn check(
        &mut self,
        campaign: &Campaign,
        fast: &mut Session,
        stop: &Stop,
        is_hashed: bool,
        has_unseen_failure: bool,
    ) -> Result<()> {
        let patterns = campaign.patterns.get_or_init(Patterns::new);
        // A sanitizer tells the cause of a crash, where the fast build shows only its effect.
        let has_crashed = stop.failure.as_ref().is_some_and(|failure| failure.fate != Fate::TimedOut);
        let is_last_wanted = stop.is_novel || has_unseen_failure && has_crashed;
        self.chosen.clear();
        self.chosen.extend((stop.index + 1 - stop.executed..=stop.index).filter(|&index| {
            let is_new = is_hashed && fast.take_hash(index).is_some_and(|hash| patterns.insert(hash));
            is_new || index == stop.index && is_last_wanted
        }));
        let request = Request { ignore_coverage: true, ..Request::default() };
        for (session, intake) in &mut self.builds {
            let mut inputs = self.chosen.iter().map(|&index| fast.input(index)).peekable();
            while inputs.peek().is_some() {
                session.begin_batch();
                while inputs.next_if(|input| session.push(input)).is_some() {}
                while let Some(stop) = hangs::run_or_suspect(session, &request, intake)? {
                    campaign.counts.executions.fetch_add(stop.executed as u64, Relaxed);
                    match stop.failure.as_ref().map(|failure| failure.fate) {
                        Some(Fate::TimedOut) => campaign.counts.timeouts.fetch_add(1, Relaxed),
                        Some(_) => campaign.counts.crashes.fetch_add(1, Relaxed),
                        None => continue,
                    };
                    intake.record(session, &stop)?;
                }
            }
        }
        Ok(())
    }
}
