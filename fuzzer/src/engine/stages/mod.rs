//! What happens to an entry in its turn.

mod chores;
mod havoc;
mod inspect;
mod load;
mod solve;

use std::sync::Arc;
use std::sync::mpsc::Receiver;
use std::time::Instant;

use anyhow::Result;
use havoc::HavocStage;
use libafl::corpus::{CorpusId, HasCurrentCorpusId};
use libafl::stages::{Restartable, Stage};
pub use load::load;
use solve::SolveStage;

use super::campaign::Campaign;
use super::constants::Constants;
use super::context::{Context, Local};
use super::executor::BatchExecutor;
use super::mutators::Havoc;
use super::techniques::Techniques;
use super::types::{Fuzzer, Manager, State};

/// The LibAFL stage that fills batches. It sequences the steps below, which share one mutator.
pub struct Turn {
    pub local: Local,
    steps: Steps,
    /// LibAFL's errors are strings, so ours waits here.
    error: Option<anyhow::Error>,
}

struct Steps {
    finds_of_others: Receiver<Arc<[u8]>>,
    mutator: Havoc,
    solve: SolveStage,
    havoc: HavocStage,
    techniques: Techniques,
}

impl Steps {
    fn perform(&mut self, context: &mut Context, id: CorpusId) -> Result<()> {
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
        chores::perform(context, &self.finds_of_others)
    }
}

impl Turn {
    pub fn new(
        local: Local,
        executor: &BatchExecutor,
        finds_of_others: Receiver<Arc<[u8]>>,
    ) -> Self {
        let dictionary = [
            executor.campaign.tokens.clone(),
            executor.session.dictionary(),
        ]
        .concat();
        let mut mutator = Havoc::new(&dictionary, executor.campaign.max_size);
        let Campaign {
            constants, target, ..
        } = &*executor.campaign;
        mutator
            .tokens
            .add_constants(constants.get_or_init(|| Constants::of(target)));
        let techniques = Techniques::new(executor);
        let steps = Steps {
            finds_of_others,
            mutator,
            solve: SolveStage::new(),
            havoc: HavocStage::new(&techniques),
            techniques,
        };
        Self {
            local,
            steps,
            error: None,
        }
    }

    pub fn context<'a>(
        &'a mut self,
        fuzzer: &'a mut Fuzzer,
        executor: &'a mut BatchExecutor,
        state: &'a mut State,
        manager: &'a mut Manager,
    ) -> Context<'a> {
        Context {
            fuzzer,
            executor,
            state,
            manager,
            local: &mut self.local,
        }
    }

    pub fn take_error(&mut self) -> Option<anyhow::Error> {
        self.error.take()
    }
}

impl Stage<BatchExecutor, Manager, State, Fuzzer> for Turn {
    fn perform(
        &mut self,
        fuzzer: &mut Fuzzer,
        executor: &mut BatchExecutor,
        state: &mut State,
        manager: &mut Manager,
    ) -> Result<(), libafl::Error> {
        if let Some(id) = state.current_corpus_id()? {
            self.error = self
                .steps
                .perform(
                    &mut Context {
                        fuzzer,
                        executor,
                        state,
                        manager,
                        local: &mut self.local,
                    },
                    id,
                )
                .err();
        }
        Ok(())
    }
}

/// The engine never shares a process with the target, so a stage is never restarted.
impl Restartable<State> for Turn {
    fn should_restart(&mut self, _: &mut State) -> Result<bool, libafl::Error> {
        Ok(true)
    }

    fn clear_progress(&mut self, _: &mut State) -> Result<(), libafl::Error> {
        Ok(())
    }
}
