//! Fills an entry's turn with random mutants. Bandits choose how they are made and how many
//! mutations are stacked, by what has lately found the most.

use std::time::{Duration, Instant};

use anyhow::Result;
use libafl::corpus::CorpusId;
use libafl::state::HasMaxSize;

use super::solve::SolveStage;
use crate::engine::bandit::Bandit;
use crate::engine::context::{BatchResult, StageContext};
use crate::engine::mutators::{Havoc, Mix};
use crate::engine::scheduler::TURN_TIME;
use crate::engine::techniques::{Technique, Techniques};

/// At first mutants are at most this long, or a little longer than their parent.
const FIRST_SIZE_LIMIT: usize = 64;
/// The size limit grows by an eighth whenever this much time passes without a find.
const STALL: Duration = Duration::from_millis(20);
/// The target samples edge frequencies about this often.
const SAMPLING_GAP: Duration = Duration::from_micros(50);

/// How the mutants of one turn are made.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
enum Strategy {
    Havoc(Mix),
    Technique(Technique),
}

pub struct HavocStage {
    strategies: Bandit<Strategy>,
    /// The most mutations that are stacked on one input.
    depths: Bandit<usize>,
    size_limit: usize,
    /// The time without a find since the size limit last grew.
    stalled: Duration,
    parent: Vec<u8>,
    mutant: Vec<u8>,
    /// The target has been told how often to sample edge frequencies, which is done once.
    is_sampling: bool,
}

impl HavocStage {
    pub fn new(techniques: &Techniques) -> Self {
        let mixes = Mix::ALL
            .into_iter()
            .map(|(mix, bias)| (Strategy::Havoc(mix), bias));
        let strategies = mixes.chain(
            techniques
                .offered()
                .map(|(technique, bias)| (Strategy::Technique(technique), bias)),
        );
        Self {
            strategies: Bandit::new(strategies),
            depths: Bandit::new([(1, 1.0), (2, 1.5), (4, 1.5), (8, 1.0), (16, 0.5), (64, 0.1)]),
            size_limit: FIRST_SIZE_LIMIT,
            stalled: Duration::ZERO,
            parent: Vec::new(),
            mutant: Vec::new(),
            is_sampling: false,
        }
    }

    pub fn perform(
        &mut self,
        context: &mut StageContext,
        id: CorpusId,
        mutator: &mut Havoc,
        solve: &mut SolveStage,
        techniques: &mut Techniques,
    ) -> Result<()> {
        let started = Instant::now();
        let mix = loop {
            match self.strategies.choose(context.rand()) {
                Strategy::Havoc(mix) => break mix,
                strategy @ Strategy::Technique(technique) => {
                    if let Some(finds) = techniques.perform(technique, context, id, mutator)? {
                        self.strategies.record(strategy, started.elapsed(), finds);
                        return Ok(());
                    }
                }
            }
        };
        let strategy = Strategy::Havoc(mix);
        let depth = self.depths.choose(context.rand());
        context.copy_input(id, &mut self.parent);
        let size_limit = self
            .size_limit
            .max(self.parent.len() + self.parent.len() / 4)
            .min(context.executor.campaign.max_size);
        context.state.set_max_size(size_limit);
        let count = context.mutants_in(id, TURN_TIME);
        if mix == Mix::Comparisons {
            solve.prepare(context, id, mutator)?;
            context.copy_input(id, &mut self.parent);
        }
        mutator.prepare(mix, depth, |donor| context.copy_donor(donor));
        self.fill(context, mutator, count);
        if context.executor.session.batch_len() == 0 {
            // Other workers have claimed all that is left of --iterations, so wait instead of spinning.
            std::thread::sleep(TURN_TIME);
        }
        let ran = context.run_mutants_of(id, TURN_TIME)?;
        self.strategies
            .record(strategy, started.elapsed(), ran.finds);
        self.depths.record(depth, started.elapsed(), ran.finds);
        self.learn(context, id, ran);
        Ok(())
    }

    /// Fills the batch with up to `count` mutants of `self.parent`.
    fn fill(&mut self, context: &mut StageContext, mutator: &mut Havoc, count: usize) {
        context.executor.begin(count);
        loop {
            self.mutant.clone_from(&self.parent);
            // Every step of a stack is run as a mutant of its own, so each run costs only one mutation.
            for step in 0..mutator.depth() {
                mutator.step(context.state, &mut self.mutant, step == 0);
                if !context.executor.push(&self.mutant) {
                    return;
                }
            }
        }
    }

    /// Updates the cost of the entry's mutants and the size limit from a batch that has run.
    fn learn(&mut self, context: &mut StageContext, id: CorpusId, ran: BatchResult) {
        if ran.executed == 0 {
            return;
        }
        let cost = ran.time / ran.executed as u32;
        let entry = context.scheduler_mut().entry_mut(id);
        entry.mutant_cost = (entry.mutant_cost + cost) / 2;
        self.stalled = if ran.finds > 0.0 {
            Duration::ZERO
        } else {
            self.stalled + ran.time
        };
        if self.stalled >= STALL {
            self.stalled = Duration::ZERO;
            self.size_limit =
                (self.size_limit + self.size_limit / 8).min(context.executor.campaign.max_size);
        }
        if !self.is_sampling && ran.executed > 1 {
            self.is_sampling = true;
            let interval = (SAMPLING_GAP.div_duration_f64(cost) as u32)
                .clamp(1, 256)
                .next_power_of_two();
            context.executor.session.sample_frequencies(interval);
        }
    }
}
