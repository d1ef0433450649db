//! The harness's `LLVMFuzzerCustomMutator` and `LLVMFuzzerCustomCrossOver`. They live in the target, so
//! the parents go there and the mutants come back.

use std::time::{Duration, Instant};

use anyhow::Result;
use cgfuzz_runner::session::RunRequest;
use cgfuzz_runner::{Fate, Session};
use cgfuzz_triage::analysis::symbolize_text;
use cgfuzz_triage::reports_of;
use libafl::corpus::CorpusId;
use libafl_bolts::rands::Rand;

use super::{TimeBudget, run_list};
use crate::engine::context::StageContext;

/// A mutator that crashes or hangs may waste this share of the time.
const WASTED_SHARE: f64 = 0.1;
const FIRST_TIMEOUT: Duration = Duration::from_millis(50);
/// Every third parent in a batch is another entry, so that the crossover has partners.
const DONOR_INTERVAL: usize = 3;

pub struct CustomMutator {
    has_mutator: bool,
    waste: TimeBudget,
    /// The limit for one mutation. It grows until some mutation has ended in time.
    timeout: Duration,
    has_worked: bool,
    /// The user has been shown a failure of the mutator.
    has_failed: bool,
    parent: Vec<u8>,
    donor: Vec<u8>,
}

impl CustomMutator {
    pub fn of(session: &Session) -> Option<Self> {
        (session.has_custom_mutator() || session.has_custom_crossover()).then(|| Self {
            has_mutator: session.has_custom_mutator(),
            waste: TimeBudget::new(WASTED_SHARE),
            timeout: FIRST_TIMEOUT,
            has_worked: false,
            has_failed: false,
            parent: Vec::new(),
            donor: Vec::new(),
        })
    }

    /// This technique's starting weight in the choice of a turn's technique. It is large if there is a custom
    /// mutator, since such a harness seldom accepts other inputs.
    pub fn bias(&self) -> f64 {
        if self.has_mutator { 60.0 } else { 1.0 }
    }

    pub fn perform(&mut self, context: &mut StageContext, id: CorpusId) -> Result<Option<f64>> {
        if self.waste.is_used_up() {
            return Ok(None);
        }
        context.copy_input(id, &mut self.parent);
        // The harness may call `LLVMFuzzerMutate`, which uses the comparisons that were logged last.
        if !context.log_comparisons(id, &self.parent)? {
            return Ok(None);
        }
        // This batch holds parents, not mutants, so it does not count towards `--iterations`.
        context.executor.begin_uncounted();
        for number in 0..context.mutants_in(id, 1).max(DONOR_INTERVAL + 1) {
            let is_donor = number % DONOR_INTERVAL == 1;
            if is_donor {
                context.copy_donor(&mut self.donor);
            }
            if !context
                .executor
                .push(if is_donor { &self.donor } else { &self.parent })
            {
                break;
            }
        }
        let mutants = self.mutate(context)?;
        run_list(context, id, &mutants, 1).map(Some)
    }

    fn mutate(&mut self, context: &mut StageContext) -> Result<Vec<Vec<u8>>> {
        let started = Instant::now();
        let seed = context.rand().next() as u32;
        let turn = context.turn();
        let session = &mut context.executor.session;
        let campaign = &context.executor.campaign;
        self.timeout = self.timeout.min(campaign.limits.timeout);
        let request = RunRequest {
            timeout: Some(self.timeout),
            slice: Some(turn * 2),
            ..RunRequest::default()
        };
        let (mut mutants, stop) = session.mutate_batch(seed, campaign.max_size, &request)?;
        self.has_worked |= !mutants.is_empty();
        // A size of zero is how a mutator declines.
        mutants.retain(|mutant| !mutant.is_empty());
        match stop.failure.as_ref().map(|failure| failure.fate) {
            None if !mutants.is_empty() => return Ok(mutants),
            Some(Fate::TimedOut) if !self.has_worked && self.timeout < campaign.limits.timeout => {
                self.timeout *= 4;
            }
            Some(fate) if !std::mem::replace(&mut self.has_failed, true) => {
                let reports = stop
                    .failure
                    .iter()
                    .flat_map(|failure| reports_of(failure, session.target()));
                let report = reports.last().map(|report| symbolize_text(&report.text));
                let warning = format!(
                    "the harness's own mutator {fate}; that is no finding, but the mutator gets less time for it\n{}",
                    report.unwrap_or_default()
                );
                campaign.warn(warning.trim_end());
            }
            _ => {}
        }
        self.waste.spent += started.elapsed();
        Ok(mutants)
    }
}
