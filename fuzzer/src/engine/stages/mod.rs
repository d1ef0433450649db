//! What happens to a corpus entry in its turn. The first turn measures it, trims it and solves its
//! comparisons. Every turn then runs a batch of its mutants.

mod between_turns;
mod havoc;
mod inspect;
mod load;
mod solve;

use std::sync::Arc;
use std::sync::mpsc::Receiver;
use std::time::Instant;

use anyhow::Result;
use havoc::HavocStage;
use libafl::corpus::CorpusId;
pub use load::load;
use solve::SolveStage;

use super::constants::Constants;
use super::context::StageContext;
use super::executor::BatchExecutor;
use super::mutators::Havoc;
use super::techniques::Techniques;

pub struct Stages {
    finds_of_others: Receiver<Arc<[u8]>>,
    mutator: Havoc,
    solve: SolveStage,
    havoc: HavocStage,
    techniques: Techniques,
}

impl Stages {
    pub fn new(executor: &BatchExecutor, finds_of_others: Receiver<Arc<[u8]>>) -> Self {
        let campaign = &executor.campaign;
        let dictionary = [campaign.tokens.clone(), executor.session.dictionary()].concat();
        let mut mutator = Havoc::new(&dictionary, campaign.max_size);
        let constants = campaign
            .constants
            .get_or_init(|| Constants::of(&campaign.target));
        mutator.tokens.add_constants(constants);
        let techniques = Techniques::new(executor);
        Self {
            finds_of_others,
            mutator,
            solve: SolveStage::new(),
            havoc: HavocStage::new(&techniques),
            techniques,
        }
    }

    pub fn take_turn(&mut self, context: &mut StageContext, id: CorpusId) -> Result<()> {
        let started = Instant::now();
        if context.entry(id).turns == 0 {
            inspect::measure(context, id)?;
            self.techniques.first_turn(context, id);
            inspect::trim(context, id)?;
            self.solve.first_turn(context, id, &mut self.mutator)?;
        }
        self.havoc.perform(
            context,
            id,
            &mut self.mutator,
            &mut self.solve,
            &mut self.techniques,
        )?;
        context.scheduler_mut().charge(id, started.elapsed());
        between_turns::perform(context, &self.finds_of_others)
    }
}
