//! Decides which turns score their mutants on a measure, such as how near a comparison came to holding.
//!
//! Scoring slows a run, and records lead to new code less often than edges do. So each measure has a small share
//! of the turns, which grows while no new edge is found, and falls again when the measure itself stops moving.

use std::time::Duration;

use anyhow::Result;
use cgfuzz_runner::session::{Measure, RunRequest};
use libafl::corpus::CorpusId;

use super::bandit::Bandit;
use super::context::StageContext;
use super::executor::BatchExecutor;
use super::strict::Audited;
use super::techniques::Technique;

/// A measure's weight against that of plain turns, at the least and at the most.
const LEAST_WEIGHT: f64 = 0.001;
const MOST_WEIGHT: f64 = 0.6;
/// A measure has a quarter of its greatest weight after this many turns without a new edge.
const DROUGHT: f64 = 200.0;
/// It loses three quarters of that again after this many of its own turns without a record.
const STANDSTILL: f64 = 20.0;
/// It keeps this much however long it stands still, since in a drought plain turns do no better.
const LASTING_SHARE: f64 = 0.05;
/// How many entries are scored in one batch.
const ENTRIES_AT_ONCE: usize = 256;

#[derive(Default, Clone, Copy)]
struct Climb {
    /// The entries before this one have been scored.
    scored: usize,
    turns_without_record: u32,
}

pub struct Climber {
    bandit: Bandit<Option<Measure>>,
    climbs: [Climb; Measure::ALL.len()],
    /// How many entries there were when the turn began.
    entries_before: usize,
}

impl Climber {
    pub fn new(executor: &BatchExecutor) -> Self {
        let is_on = |&measure: &Measure| {
            executor.session.can_score(measure)
                && executor.campaign.uses(Technique::Measure(measure))
        };
        let measures = Measure::ALL.into_iter().filter(is_on).map(Some);
        Self {
            bandit: Bandit::new(
                [None]
                    .into_iter()
                    .chain(measures)
                    .map(|choice| (choice, 1.0)),
            ),
            climbs: Default::default(),
            entries_before: 0,
        }
    }

    pub fn has(&self, measure: Measure) -> bool {
        (0..self.bandit.len()).any(|number| self.bandit.choice(number) == Some(measure))
    }

    pub fn begin_turn(&mut self, context: &mut StageContext) -> Result<()> {
        let dry_turns = context.worker.dry_turns as f64;
        let drought = (dry_turns / (dry_turns + DROUGHT)).powi(2);
        let weight = |measure: Measure| {
            let standstill =
                f64::from(self.climbs[measure as usize].turns_without_record) / STANDSTILL;
            LEAST_WEIGHT + MOST_WEIGHT * drought * (1.0 + standstill).powi(-2).max(LASTING_SHARE)
        };
        let mut measure = self
            .bandit
            .choose_scaled(context.rand(), |choice| choice.map_or(1.0, weight));
        if let Some(chosen) = measure
            && (context.executor.trap_time.is_used_up() || !self.score_entries(context, chosen)?)
        {
            measure = None;
        }
        context.scheduler_mut().measure = measure;
        self.entries_before = context.scheduler().len();
        Ok(())
    }

    pub fn end_turn(&mut self, context: &mut StageContext, time: Duration, worth: f64) {
        let measure = context.scheduler_mut().measure.take();
        let finds = &context.scheduler().ratings.entries[self.entries_before..];
        let has_record = finds
            .iter()
            .any(|find| measure.is_some() && find.measure == measure);
        self.bandit.record(measure, time.as_secs_f64(), worth);
        if let Some(measure) = measure {
            let turns = &mut self.climbs[measure as usize].turns_without_record;
            *turns = if has_record {
                *turns / 4
            } else {
                turns.saturating_add(1)
            };
        }
    }

    /// Scores some of the entries that the measure has not seen, since a mutant is to be kept only if it beats the
    /// whole corpus. Returns whether all are done.
    pub fn score_entries(&mut self, context: &mut StageContext, measure: Measure) -> Result<bool> {
        let scored = &mut self.climbs[measure as usize].scored;
        let mut ids = Vec::new();
        let mut input = Vec::new();
        let mut time = Duration::ZERO;
        context.executor.begin_uncounted();
        while *scored < context.scheduler().len()
            && ids.len() < ENTRIES_AT_ONCE
            && time < context.turn() * 4
        {
            let (id, entry) = (CorpusId(*scored), context.entry(CorpusId(*scored)));
            let is_wanted = match entry.measure {
                None => entry.new_edges > 0,
                // One that holds records has been scored, and one that holds none came from an earlier search.
                Some(own) => own == measure && entry.records == 0,
            };
            if is_wanted && !entry.is_culled {
                time += entry.cost;
                context.copy_input(id, &mut input);
                if !context.executor.push(&input) {
                    break;
                }
                ids.push(id);
            }
            *scored += 1;
        }
        let request = RunRequest {
            ignore_coverage: true,
            measure: Some(measure),
            ..RunRequest::default()
        };
        context.executor.audited = Audited::None;
        context.executor.session.watch(&[], 0);
        while let Some(stop) = context.executor.advance(&request)? {
            let records = std::mem::take(&mut context.executor.observers.0.records);
            for &record in &records {
                context.executor.session.set_record(record);
            }
            context
                .scheduler_mut()
                .ratings
                .award(ids[stop.index].0, &records);
        }
        context.executor.end();
        for id in ids {
            if context.entry(id).measure.is_some() && context.entry(id).records == 0 {
                context.scheduler_mut().ratings.cull(id.0);
            }
        }
        Ok(*scored == context.scheduler().len())
    }
}
