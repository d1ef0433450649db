//! Gets past comparisons by logging their operands and writing one side where the input has the other.

use std::collections::HashMap;
use std::time::Duration;

use anyhow::Result;
use cgfuzz_runner::session::{Comparison, Operand, Request};
use libafl::corpus::CorpusId;

use crate::engine::context::{Context, Origin};
use crate::engine::mutators::{Havoc, Patch, PatchFinder};
use crate::engine::scheduler::SLICE;
use crate::engine::types::Dice;

/// An entry with a new edge gets this long for its patches; one with only a new hit count, a slice.
const NEW_EDGE_TIME: Duration = Duration::from_millis(6);
const MOST_PATCHES: usize = 2048;
const REMEMBERED_GOALS: usize = 1 << 16;
/// A goal that some input has met counts as tried this often.
const MET: u32 = 64;

#[derive(Default)]
pub struct SolveStage {
    /// How often a value has been tried at a site, so that the untried come first.
    tries: HashMap<(u32, Operand), u32>,
    finder: PatchFinder,
    input: Vec<u8>,
    mutant: Vec<u8>,
}

impl SolveStage {
    /// Tries each patch on its own, as far as the time goes.
    pub fn first_turn(&mut self, context: &mut Context, id: CorpusId, mutator: &mut Havoc) -> Result<()> {
        let time = if context.entry(id).new_edges > 0 { NEW_EDGE_TIME } else { SLICE };
        let count = context.mutants_in(id, time).clamp(16, MOST_PATCHES);
        let patches = self.find(context, id, count, mutator)?;
        let max_size = context.executor.campaign.max_size;
        let mut patches = patches.iter().peekable();
        while patches.peek().is_some() && !context.is_stopping() {
            context.executor.begin(patches.len());
            while patches
                .next_if(|patch| {
                    self.mutant.clone_from(&self.input);
                    patch.apply(&mut self.mutant, max_size);
                    context.executor.push(&self.mutant)
                })
                .is_some()
            {}
            if context.run_batch(Origin::Mutant(Some(id)), &context.request_for(id, time * 4))?.executed == 0
            {
                break;
            }
        }
        Ok(())
    }

    /// Gives the mutator the entry's patches, to stack with each other and with havoc.
    pub fn prepare(&mut self, context: &mut Context, id: CorpusId, mutator: &mut Havoc) -> Result<()> {
        let count = context.mutants_in(id, SLICE).clamp(32, 256);
        mutator.patches = self.find(context, id, count, mutator)?;
        Ok(())
    }

    fn find(
        &mut self,
        context: &mut Context,
        id: CorpusId,
        count: usize,
        mutator: &mut Havoc,
    ) -> Result<Vec<Patch>> {
        context.copy_input(id, &mut self.input);
        let mut comparisons = self.log(context, id)?;
        mutator.tokens.harvest(&self.input, &comparisons);
        if self.tries.len() >= REMEMBERED_GOALS {
            self.tries.clear();
        }
        for met in comparisons.iter().filter(|comparison| comparison.left == comparison.right) {
            let tries = self.tries.entry(goal(met)).or_default();
            *tries = (*tries).max(MET);
        }
        comparisons.retain(|comparison| comparison.left != comparison.right);
        comparisons.sort_by_cached_key(|comparison| {
            let tries = self.tries.get(&goal(comparison)).copied().unwrap_or(0) as usize;
            context.rand().under((tries + 1) << 8)
        });
        self.finder.begin(&self.input);
        let mut patches = Vec::new();
        for comparison in &comparisons {
            let before = patches.len();
            self.finder.find(&self.input, comparison, context.rand(), &mut patches);
            if patches.len() > before {
                *self.tries.entry(goal(comparison)).or_default() += 1;
            }
            if patches.len() >= count {
                break;
            }
        }
        Ok(patches)
    }

    fn log(&self, context: &mut Context, id: CorpusId) -> Result<Vec<Comparison>> {
        if !context.executor.campaign.target.logs_comparisons() {
            return Ok(Vec::new());
        }
        context.executor.begin(1);
        context.executor.push(&self.input);
        let ran = context.run_batch(
            Origin::Mutant(None),
            &Request { log_comparisons: true, ..context.request_for(id, SLICE) },
        )?;
        Ok(if ran.executed > 0 { context.executor.session.comparisons() } else { Vec::new() })
    }
}

/// A site and the constant that it wants. A site that compares two variables is one goal.
fn goal(comparison: &Comparison) -> (u32, Operand) {
    let wanted = match comparison {
        Comparison { left_is_constant: true, left, .. } => *left,
        Comparison { is_bytes: true, right, .. } => *right,
        _ => Operand::new(&[]),
    };
    (comparison.site, wanted)
}
