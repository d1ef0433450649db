//! Measures an entry and trims it at the start of its first turn, and rates it again when it has shrunk.

use anyhow::Result;
use cgfuzz_runner::session::RunRequest;
use libafl::corpus::CorpusId;

use crate::audit::has_died;
use crate::engine::context::{Origin, StageContext};

/// Trimming stops at chunks of a sixteenth of the input. Havoc's deletions find the smaller cuts.
const FINEST_CHUNKS: usize = 16;
const TRIMMING_TURNS: u32 = 2;
const ROUNDS: usize = 24;
const YOUNG_TURNS: u32 = 4;

/// An entry that has not been timed alone has only the mean cost of its batch, or no cost at all.
pub fn measure_if_unknown(context: &mut StageContext, id: CorpusId) -> Result<()> {
    if !context.entry(id).is_timed {
        measure(context, id)?;
    }
    Ok(())
}

pub fn rate_if_stale(context: &mut StageContext, id: CorpusId) -> Result<()> {
    // With breakpoints that takes a whole trace, and a young entry soon shrinks again.
    let can_wait = context.executor.campaign.target.has_breakpoints()
        && (context.entry(id).turns < YOUNG_TURNS || context.executor.trap_time.is_used_up());
    if context.entry(id).is_stale && !can_wait && !context.is_stopping() {
        measure(context, id)?;
    }
    Ok(())
}

/// Runs the entry alone, and rates it by its time and its trace.
fn measure(context: &mut StageContext, id: CorpusId) -> Result<()> {
    let mut input = Vec::new();
    context.copy_input(id, &mut input);
    context.executor.begin(1);
    context.executor.push(&input);
    // An entry that brought no coverage may be a seed that hangs, so it gets the short limit.
    let mut request = RunRequest::traced();
    if context.entry(id).own_features.is_empty() {
        request.timeout = context.request_for(id, 1).timeout;
    }
    context.run_batch_with(Origin::Probe, &request, |context, stop| {
        context.scheduler_mut().entry_mut(id).mutant_cost = stop.elapsed;
        if stop.is_traced && !has_died(stop) {
            let entry = context.scheduler_mut().entry_mut(id);
            entry.cost = stop.elapsed;
            entry.is_timed = true;
            context.worker.pace.note(stop.elapsed);
            context
                .worker
                .calibration
                .remove_unstable(&mut context.executor.observers.0);
            let trace: Vec<_> = context.executor.observers.0.all_features().collect();
            context.scheduler_mut().ratings.rate(id.0, &trace);
            context.cull_rivals_of(id, &trace);
        }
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
    let mut runs_left = context.mutants_in(id, TRIMMING_TURNS);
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
        let request = RunRequest {
            needs_only_watched: true,
            ..context.request_for(id, 1)
        };
        let ran = context.run_batch(Origin::Mutant(id), &request)?;
        runs_left = runs_left.saturating_sub(ran.executed);
        if !ran.has_shrunk {
            chunk /= 2;
        }
    }
    Ok(())
}
