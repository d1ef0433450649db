//! The start of an entry's first turn: measures its time, and trims it.

use anyhow::Result;
use cgfuzz_runner::session::RunRequest;
use libafl::corpus::CorpusId;

use crate::audit::has_died;
use crate::engine::context::{Origin, StageContext};
use crate::engine::scheduler::TURN_TIME;

/// Trimming stops at chunks of a sixteenth of the input. Havoc's deletions find the smaller cuts.
const FINEST_CHUNKS: usize = 16;
const ROUNDS: usize = 24;

/// Times the entry alone. Until now its cost was the mean of the batch that found it.
pub fn measure(context: &mut StageContext, id: CorpusId) -> Result<()> {
    let mut input = Vec::new();
    context.copy_input(id, &mut input);
    context.executor.begin(1);
    context.executor.push(&input);
    // An entry that brought no coverage may be a seed that hangs, so it gets the short limit.
    let mut request = RunRequest::traced();
    if context.entry(id).own_features.is_empty() {
        request.timeout = context.request_for(id, TURN_TIME).timeout;
    }
    context.run_batch_with(Origin::Mutant(Some(id)), &request, |context, stop| {
        let entry = context.scheduler_mut().entry_mut(id);
        if stop.is_traced && !has_died(stop) {
            entry.cost = stop.elapsed;
        }
        entry.mutant_cost = stop.elapsed;
    })?;
    Ok(())
}

/// Deletes chunks of falling size. A result that still has the features that the entry brought
/// replaces the entry.
pub fn trim(context: &mut StageContext, id: CorpusId) -> Result<()> {
    if context.entry(id).own_features.is_empty() || context.worker.well_formed.contains(&id) {
        return Ok(());
    }
    let mut input = Vec::new();
    let mut candidate = Vec::new();
    let mut chunk = context.entry(id).size / 2;
    let mut runs_left = context.mutants_in(id, TURN_TIME * 4);
    for _ in 0..ROUNDS {
        context.copy_input(id, &mut input);
        if chunk < (input.len() / FINEST_CHUNKS).max(2) || runs_left == 0 || context.is_stopping() {
            break;
        }
        context
            .executor
            .begin(runs_left.min(input.len() / chunk + 1));
        for end in (chunk..=input.len()).rev().step_by(chunk) {
            candidate.clear();
            candidate.extend_from_slice(&input[..end - chunk]);
            candidate.extend_from_slice(&input[end..]);
            if !context.executor.push(&candidate) {
                break;
            }
        }
        let ran = context.run_mutants_of(id, TURN_TIME)?;
        runs_left = runs_left.saturating_sub(ran.executed);
        if !ran.has_shrunk {
            chunk /= 2;
        }
    }
    Ok(())
}
