//! An entry's first turn: what it costs, and how much of it can go.

use anyhow::Result;
use cgfuzz_runner::session::Request;
use libafl::corpus::CorpusId;

use crate::engine::context::{Context, Origin};
use crate::engine::scheduler::SLICE;

/// Trimming stops at chunks of this share of the input; havoc's deletions take it from there.
const FINEST_CHUNKS: usize = 16;
const ROUNDS: usize = 24;

/// Times the entry alone. Until now its cost was the mean of the batch that found it.
pub fn measure(context: &mut Context, id: CorpusId) -> Result<()> {
    let mut input = Vec::new();
    context.copy_input(id, &mut input);
    context.executor.begin(1);
    context.executor.push(&input);
    // An entry without a cost is one that failed, and may be a hang.
    let timeout = context
        .request_for(id, SLICE)
        .timeout
        .filter(|_| context.entry(id).owned.is_empty());
    context.run_batch_with(
        Origin::Mutant(Some(id)),
        &Request {
            timeout,
            ..Request::traced()
        },
        |context, stop| {
            let entry = context.scheduler_mut().entry_mut(id);
            if stop.is_traced {
                entry.cost = stop.elapsed;
            }
            entry.mutant_cost = stop.elapsed;
        },
    )?;
    Ok(())
}

/// Deletes chunks of falling size. The executor keeps any result that still has what the entry brought.
pub fn trim(context: &mut Context, id: CorpusId) -> Result<()> {
    if context.entry(id).owned.is_empty() || context.local.well_formed.contains(&id) {
        return Ok(());
    }
    let (mut input, mut candidate) = (Vec::new(), Vec::new());
    let mut chunk = context.entry(id).size / 2;
    let mut allowance = context.mutants_in(id, SLICE * 4);
    for _ in 0..ROUNDS {
        context.copy_input(id, &mut input);
        if chunk < (input.len() / FINEST_CHUNKS).max(2) || allowance == 0 || context.is_stopping() {
            break;
        }
        context
            .executor
            .begin(allowance.min(input.len() / chunk + 1));
        for end in (chunk..=input.len()).rev().step_by(chunk) {
            candidate.clear();
            candidate.extend_from_slice(&input[..end - chunk]);
            candidate.extend_from_slice(&input[end..]);
            if !context.executor.push(&candidate) {
                break;
            }
        }
        let ran = context.run_batch(Origin::Mutant(Some(id)), &context.request_for(id, SLICE))?;
        allowance = allowance.saturating_sub(ran.executed);
        if !ran.has_shrunk {
            chunk /= 2;
        }
    }
    Ok(())
}
