//! Tries every value of one byte, next to where the latest finds were changed.
//!
//! A test of a computed byte has no operand in the input, so only chance passes it, and havoc takes some ten
//! thousand runs for that. A harness makes those in a moment, and a binary that is forked for each takes seconds.

use std::collections::HashMap;
use std::time::{Duration, Instant};

use anyhow::Result;
use libafl::corpus::CorpusId;

use super::run_list;
use crate::engine::context::StageContext;
use crate::engine::time_budget::TimeBudget;

/// It starts once this many turns have passed without a new edge.
const DROUGHT: u64 = 32;
/// The share of the search's time for sweeps that find nothing.
const SHARE: f64 = 0.15;
const ADVANCE: Duration = Duration::from_secs(2);
/// The most bytes that are swept in one entry.
const MOST_PLACES: usize = 8;
const TURNS: u32 = 32;

pub struct Sweep {
    /// How many bytes of each entry have been swept.
    swept: HashMap<CorpusId, usize>,
    budget: TimeBudget,
    /// All entries before this one have had their sweeps, or need none.
    first_open: usize,
}

impl Sweep {
    pub fn new() -> Self {
        Self {
            swept: HashMap::new(),
            budget: TimeBudget::with_advance(SHARE, ADVANCE),
            first_open: 0,
        }
    }

    /// Sweeps one byte of the latest entry that has any left, if that is due.
    pub fn perform(&mut self, context: &mut StageContext) -> Result<()> {
        if context.worker.dry_turns < DROUGHT || self.budget.is_used_up() {
            return Ok(());
        }
        let is_open = |id: &CorpusId| {
            let (entry, swept) = (context.entry(*id), self.swept.get(id));
            entry.new_edges > 0
                && !entry.is_culled
                && swept.is_none_or(|&swept| swept < MOST_PLACES.min(entry.size + 1))
        };
        let entries = context.scheduler().len();
        let Some(id) = (self.first_open..entries).map(CorpusId).rfind(is_open) else {
            self.first_open = entries;
            return Ok(());
        };
        if !self.budget.allows(context.worker.pace.usual_cost() * 256) {
            return Ok(());
        }
        let started = Instant::now();
        let mut input = Vec::new();
        context.copy_input(id, &mut input);
        let swept = self.swept.entry(id).or_default();
        let changed = context.entry(id).changed.as_ref();
        let at = (changed.map_or(0, |changed| changed.start + 1) + *swept) % (input.len() + 1);
        *swept += 1;
        if at == input.len() && at < context.executor.campaign.max_size {
            input.push(0);
        }
        let with_value = |value: u8| {
            let mut mutant = input.clone();
            *mutant.get_mut(at)? = value;
            Some(mutant)
        };
        let mut worth = 0.0;
        // A few at a time, so that the copies of a long input do not take much memory.
        for high in (0..=u8::MAX).step_by(16) {
            let mutants: Vec<_> = (high..=high | 15).filter_map(with_value).collect();
            worth += run_list(context, id, &mutants, TURNS)?;
        }
        if worth == 0.0 {
            self.budget.spent += started.elapsed();
        }
        Ok(())
    }
}
