//! Runs the inputs that a worker starts from, and makes sure that it has something to mutate.

use std::sync::atomic::Ordering::Relaxed;

use anyhow::Result;
use cgfuzz_runner::session::RunRequest;
use cgfuzz_triage::remote::Arrivals;

use crate::engine::context::{Origin, StageContext};
use crate::engine::scheduler::TURN_TIME;
use crate::engine::strict::StrictWork;

/// Up to this many seeds are all kept: the user chose them, and they may differ where coverage cannot see.
const MAX_SEEDS_ALL_KEPT: usize = 256;
/// Other machines' inputs run in groups of this many.
const ARRIVALS_AT_ONCE: usize = 64;
/// Tried in turn when nothing else gives the corpus an entry.
const FALLBACKS: [&[u8]; 3] = [b"", b"0", b"fuzz 0123456789\n"];

/// Runs inputs that were not mutated here, all of them, with the full time limit.
pub fn run_all<'a>(
    context: &mut StageContext,
    origin: Origin,
    inputs: impl Iterator<Item = &'a [u8]>,
    request: RunRequest,
) -> Result<()> {
    // The time slice only makes the target return now and then, so that the end of the search is noticed.
    let request = RunRequest {
        slice: Some(TURN_TIME * 50),
        ..request
    };
    let mut inputs = inputs.peekable();
    while inputs.peek().is_some() && !context.is_stopping() {
        context.executor.begin_uncounted();
        let mut push = |input: &&[u8]| context.executor.push(input);
        while inputs.next_if(&mut push).is_some() {}
        context.run_batch(origin, &request)?;
        context.executor.run_strictly(StrictWork::Now)?;
    }
    Ok(())
}

/// Runs a few of the inputs that have come from other machines. Returns whether there were any.
pub fn run_arrivals(context: &mut StageContext, arrivals: &Arrivals) -> Result<bool> {
    let inputs = arrivals.take(ARRIVALS_AT_ONCE);
    let max_size = context.executor.campaign.max_size;
    run_long_ones_whole(context, inputs.iter())?;
    let cut = inputs
        .iter()
        .map(|input| &input[..input.len().min(max_size)]);
    run_all(context, Origin::Remote, cut, RunRequest::default())?;
    Ok(!inputs.is_empty())
}

/// Runs inputs longer than `--max-input-size` uncut, since the search cuts them and a bug may need the rest.
fn run_long_ones_whole<'a>(
    context: &mut StageContext,
    inputs: impl Iterator<Item = &'a Vec<u8>>,
) -> Result<()> {
    let max_size = context.executor.campaign.max_size;
    let long = inputs.filter(|input| input.len() > max_size);
    let request = RunRequest {
        ignore_coverage: true,
        ..RunRequest::default()
    };
    run_all(context, Origin::Stored, long.map(Vec::as_slice), request)
}

/// Waits for the corpus that other machines share and runs it, if `--iterations` or `--plateau` could end the
/// search before it arrives. Any other search runs those inputs as they come.
fn run_common_corpus(context: &mut StageContext) -> Result<()> {
    let campaign = &context.executor.campaign;
    let Some(arrivals) = campaign
        .arrivals
        .clone()
        .filter(|_| campaign.budget.is_limited())
    else {
        return Ok(());
    };
    while !context.is_stopping() && arrivals.wait() {
        run_arrivals(context, &arrivals)?;
    }
    Ok(())
}

pub fn load(context: &mut StageContext, stored: &[Vec<u8>], seeds: &[Vec<u8>]) -> Result<()> {
    let max_size = context.executor.campaign.max_size;
    let cut = |input| <[u8]>::split_at(input, max_size.min(<[u8]>::len(input))).0;
    if context.worker.number == 0 {
        run_long_ones_whole(context, seeds.iter().chain(stored))?;
    }
    let is_blind = !context.executor.campaign.has_coverage();
    // What the user has just named runs first, in case the time is short.
    for (inputs, origin) in [(seeds, Origin::Seed), (stored, Origin::Stored)] {
        let mut inputs: Vec<&[u8]> = inputs.iter().map(|input| cut(input.as_slice())).collect();
        inputs.sort_by_key(|input| (input.len(), *input));
        inputs.dedup();
        if is_blind || origin == Origin::Seed && inputs.len() <= MAX_SEEDS_ALL_KEPT {
            inputs
                .iter()
                .try_for_each(|input| keep_unless_it_fails(context, origin, input))?;
        } else {
            run_all(context, origin, inputs.into_iter(), RunRequest::default())?;
        }
    }
    if context.worker.number == 0 {
        run_common_corpus(context)?;
        let is_complete = !context.is_stopping();
        context.executor.run_strictly(StrictWork::AfterLoading)?;
        let counts = &context.executor.campaign.counts;
        counts.has_loaded.store(is_complete, Relaxed);
    }
    if context.scheduler().len() == 0 {
        // Near a seed that crashes there are often other bugs, and inputs that pass.
        for seed in seeds.iter().take(MAX_SEEDS_ALL_KEPT) {
            context.keep(cut(seed.as_slice()))?;
        }
        FALLBACKS
            .iter()
            .try_for_each(|input| keep_unless_it_fails(context, Origin::Seed, cut(input)))?;
    }
    if context.scheduler().len() == 0 {
        context.keep(cut(FALLBACKS[2]))?;
    }
    Ok(())
}

/// Runs an input and adds it to the corpus, even if it brings no coverage, unless it fails or is
/// rejected.
fn keep_unless_it_fails(context: &mut StageContext, origin: Origin, input: &[u8]) -> Result<()> {
    if context.is_stopping() {
        return Ok(());
    }
    let entries = context.scheduler().len();
    let mut has_passed = false;
    context.executor.begin_uncounted();
    context.executor.push(input);
    context.run_batch_with(origin, &RunRequest::traced(), |_, stop| {
        has_passed = stop.failure.is_none() && !stop.is_rejected;
    })?;
    if has_passed && context.scheduler().len() == entries {
        let id = context.keep(input)?;
        if origin == Origin::Seed && !context.executor.campaign.has_coverage() {
            let campaign = &context.executor.campaign;
            context.worker.storage.add(campaign, id, input)?;
        }
    }
    Ok(())
}
