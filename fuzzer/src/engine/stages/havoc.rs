//! Fills an entry's turn with random mutants. Bandits choose how they are made, how many mutations are
//! stacked, and how far they may grow, by what has lately found the most.

use std::time::{Duration, Instant};

use anyhow::Result;
use libafl::corpus::CorpusId;
use libafl::state::HasMaxSize;

use super::choices::{Bandits, Growth, Stack, Strategy};
use crate::engine::campaign::Campaign;
use crate::engine::context::{BatchResult, StageContext};
use crate::engine::mutators::{Havoc, Mix, MutationSet, is_text};
use crate::engine::saved_schedule::SavedMutation;
use crate::engine::solver::Solver;
use crate::engine::techniques::{Technique, Techniques};

/// The size limit that a search starts with.
const FIRST_SIZE_LIMIT: usize = 64;
/// The size limit grows by an eighth whenever this many turns pass without a find.
const STALL: u32 = 20;
/// The target samples edge frequencies about this often, and for at most one run in eight.
const SAMPLING_GAP: Duration = Duration::from_micros(50);
/// About what one mutation costs. No more time goes into a mutant than into its run.
const MUTATION_COST: Duration = Duration::from_nanos(200);
/// About what it costs to make a mutant by tokens.
const EDIT_COST: Duration = Duration::from_nanos(1500);
/// Even the shortest entry may grow by this many bytes.
const LEAST_GROWTH: usize = 32;

pub struct HavocStage {
    /// For binary entries, and for text.
    bandits: [Bandits; 2],
    size_limit: usize,
    /// The turns without a find since the size limit last grew.
    stalled: u32,
    parent: Vec<u8>,
    mutant: Vec<u8>,
    /// For each mutant of the batch.
    mutation_sets: Vec<MutationSet>,
}

impl HavocStage {
    pub fn new(campaign: &Campaign, techniques: &Techniques) -> Self {
        Self {
            bandits: [false, true]
                .map(|is_for_text| Bandits::new(campaign, techniques, is_for_text)),
            size_limit: FIRST_SIZE_LIMIT,
            stalled: 0,
            parent: Vec::new(),
            mutant: Vec::new(),
            mutation_sets: Vec::new(),
        }
    }

    pub fn saved(&self) -> SavedMutation {
        SavedMutation {
            size_limit: self.size_limit,
            turns: self.bandits.iter().flat_map(Bandits::tallies).collect(),
            menus: Vec::new(),
        }
    }

    pub fn resume(&mut self, saved: &SavedMutation) {
        self.size_limit = saved
            .size_limit
            .clamp(FIRST_SIZE_LIMIT, cgfuzz_base::files::MAX_INPUT);
        for (bandits, tallies) in self.bandits.iter_mut().zip(saved.turns.as_chunks().0) {
            bandits.resume(tallies);
        }
    }

    pub fn perform(
        &mut self,
        context: &mut StageContext,
        id: CorpusId,
        mutator: &mut Havoc,
        solver: &mut Solver,
        techniques: &mut Techniques,
    ) -> Result<()> {
        let started = Instant::now();
        context.copy_input(id, &mut self.parent);
        let kind = usize::from(is_text(&self.parent));
        // On the quickest targets, bytes give several runs in the time that one edit of tokens takes.
        let run = context.worker.pace.usual_cost();
        let syntax = run.div_duration_f64(run + EDIT_COST).max(0.05);
        let scale = |strategy| {
            if strategy == Strategy::Havoc(Mix::Syntax) {
                syntax
            } else {
                1.0
            }
        };
        let strategies = &mut self.bandits[kind].strategies;
        let mix = loop {
            match strategies.choose_scaled(context.rand(), scale) {
                Strategy::Havoc(Mix::Comparisons)
                | Strategy::Technique(Technique::Fields | Technique::Redqueen | Technique::Slack)
                    if context.executor.trap_time.is_used_up() => {}
                Strategy::Havoc(mix) => break mix,
                strategy @ Strategy::Technique(technique) => {
                    if let Some(worth) =
                        techniques.perform(technique, context, id, mutator, solver)?
                    {
                        strategies.record(strategy, started.elapsed().as_secs_f64(), worth);
                        return Ok(());
                    }
                }
            }
        };
        let turns = if mix == Mix::Comparisons {
            solver.prepare(context, id, &self.parent, mutator)?
        } else {
            1
        };
        let growth = self.bandits[kind].growths.choose(context.rand());
        let stack = self.bandits[kind].stacks.choose(context.rand());
        mutator.begin_turn(mix, &self.parent, |donor| context.copy_donor(donor));
        let size_limit = self
            .size_limit_for(growth)
            .min(context.executor.campaign.max_size);
        context.state.set_max_size(size_limit);
        context.executor.begin(context.mutants_in(id, turns));
        self.fill(context, mutator, stack, turns);
        if context.executor.session.batch_len() == 0 {
            // Other workers have claimed all that is left of --iterations, so wait instead of spinning.
            std::thread::sleep(Duration::from_millis(1));
        }
        let ran = context.run_mutants_of(id, turns)?;
        let finds = ran
            .finds
            .iter()
            .map(|&(index, worth)| (self.mutation_sets[index], worth));
        mutator.end_turn(&finds.collect::<Vec<_>>());
        let (bandits, seconds) = (&mut self.bandits[kind], started.elapsed().as_secs_f64());
        bandits
            .strategies
            .record(Strategy::Havoc(mix), seconds, ran.worth());
        bandits.stacks.record(stack, seconds, ran.worth());
        bandits.growths.record(growth, seconds, ran.worth());
        self.learn(context, id, &ran);
        Ok(())
    }

    fn size_limit_for(&self, growth: Growth) -> usize {
        let size = self.parent.len();
        let wanted = match growth {
            Growth::ByAQuarter => size + size / 4,
            Growth::Double => 2 * size,
            Growth::ToSizeLimit => self.size_limit.max(2 * size),
        };
        wanted.max(size + LEAST_GROWTH)
    }

    /// Fills the batch with mutants of `self.parent`, in no more than the time of so many turns.
    fn fill(&mut self, context: &mut StageContext, mutator: &mut Havoc, stack: Stack, turns: u32) {
        let affordable = context
            .worker
            .pace
            .usual_cost()
            .div_duration_f64(MUTATION_COST) as usize;
        let stride = stack.stride.min(affordable).max(1);
        let deadline = Instant::now() + context.turn() * turns;
        let runs = stack.runs * stack.stride / stride;
        self.mutation_sets.clear();
        loop {
            self.mutant.clone_from(&self.parent);
            let mut used = 0;
            for run in 0..runs {
                for step in 0..stride {
                    mutator.step(context.state, &mut self.mutant, run + step == 0);
                }
                used |= mutator.take_used();
                if !context.executor.push(&self.mutant) {
                    return;
                }
                self.mutation_sets.push(used);
                // A quick target runs a mutant in less time than it takes to make one.
                if self.mutation_sets.len().is_multiple_of(64) && Instant::now() > deadline {
                    return;
                }
            }
        }
    }

    /// Updates the costs and the size limit from a batch that has run.
    fn learn(&mut self, context: &mut StageContext, id: CorpusId, ran: &BatchResult) {
        if ran.executed == 0 {
            return;
        }
        let cost = ran.time / ran.executed as u32;
        let entry = context.scheduler_mut().entry_mut(id);
        entry.mutant_cost = (entry.mutant_cost + cost) / 2;
        context.worker.pace.note(cost);
        self.stalled = if ran.worth() > 0.0 {
            0
        } else {
            self.stalled + 1
        };
        if self.stalled >= STALL {
            self.stalled = 0;
            self.size_limit =
                (self.size_limit + self.size_limit / 8).min(context.executor.campaign.max_size);
        }
        let interval = SAMPLING_GAP.div_duration_f64(context.worker.pace.usual_cost()) as u32;
        context
            .executor
            .session
            .sample_frequencies(interval.clamp(8, 256).next_power_of_two());
    }
}
