//! Runs the inputs that a worker starts from, and makes sure that it has something to mutate.

use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use anyhow::Result;
use cgfuzz_runner::session::RunRequest;
use cgfuzz_triage::remote::Arrivals;
use libafl::corpus::CorpusId;

use super::resume::resume;
use crate::corpus::StartingInput;
use crate::engine::context::{Origin, StageContext};
use crate::engine::saved_schedule::SavedSchedule;
use crate::engine::strict::StrictWork;

/// Up to this many seeds are all kept: the user chose them, and they may differ where coverage cannot see.
pub const MAX_SEEDS_ALL_KEPT: usize = 256;
/// Other machines' inputs run in groups of this many.
const ARRIVALS_AT_ONCE: usize = 64;
/// The target returns at least this often, so that the end of the search is noticed.
const SLICE: Duration = Duration::from_millis(50);
/// Tried in turn when nothing else gives the corpus an entry.
const FALLBACKS: [&[u8]; 3] = [b"", b"0", b"fuzz 0123456789\n"];

/// Runs inputs that were not mutated here, all of them, with the full time limit.
pub fn run_all<'a>(
    context: &mut StageContext,
    origin: Origin,
    inputs: impl Iterator<Item = &'a [u8]>,
    request: RunRequest,
) -> Result<()> {
    let request = RunRequest {
        slice: Some(SLICE),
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
    if !context.executor.campaign.runs_long_inputs_whole {
        return Ok(());
    }
    let max_size = context.executor.campaign.max_size;
    let long = inputs.filter(|input| input.len() > max_size);
    let request = RunRequest {
        ignore_coverage: true,
        ..RunRequest::default()
    };
    run_all(
        context,
        Origin::Stored(&[]),
        long.map(Vec::as_slice),
        request,
    )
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

/// Reads the files a batch at a time, so that a large corpus is never in memory as a whole.
fn run_files(context: &mut StageContext, inputs: &[&StartingInput], is_stored: bool) -> Result<()> {
    let request = RunRequest {
        slice: Some(SLICE),
        ..RunRequest::default()
    };
    let mut inputs = inputs.iter().peekable();
    while inputs.peek().is_some() && !context.is_stopping() {
        let mut batch = Vec::new();
        context.executor.begin_uncounted();
        while !context.executor.session.is_batch_full()
            && let Some(&input) = inputs.next()
        {
            if let Some(bytes) = read_cut(context, input)? {
                context.executor.push(&bytes);
                batch.push(input);
            }
        }
        context.run_batch(
            if is_stored {
                Origin::Stored(&batch)
            } else {
                Origin::Seed
            },
            &request,
        )?;
        context.executor.run_strictly(StrictWork::Now)?;
    }
    Ok(())
}

fn read_cut(context: &StageContext, input: &StartingInput) -> Result<Option<Vec<u8>>> {
    let mut bytes = input.read()?;
    bytes
        .iter_mut()
        .for_each(|bytes| bytes.truncate(context.executor.campaign.max_size));
    Ok(bytes)
}

pub fn load(
    context: &mut StageContext,
    stored: &[StartingInput],
    seeds: &[StartingInput],
    schedule: &SavedSchedule,
) -> Result<()> {
    let max_size = context.executor.campaign.max_size;
    if context.worker.number == 0 {
        for long in seeds
            .iter()
            .chain(stored)
            .filter(|input| input.size > max_size)
        {
            run_long_ones_whole(context, long.read()?.iter())?;
        }
    }
    let is_blind = !context.executor.campaign.has_coverage();
    // What the user has just named runs first, in case the time is short.
    for (inputs, is_stored) in [(seeds, false), (stored, true)] {
        let mut inputs: Vec<_> = inputs.iter().collect();
        inputs.sort_by_key(|input| input.rank());
        inputs.dedup_by_key(|input| &input.name);
        if is_blind || !is_stored && inputs.len() <= MAX_SEEDS_ALL_KEPT {
            for input in inputs {
                let origin = if is_stored {
                    Origin::Stored(std::slice::from_ref(&input))
                } else {
                    Origin::Seed
                };
                read_cut(context, input)?.map_or(Ok(()), |bytes| {
                    keep_unless_it_fails(context, origin, &bytes)
                })?;
            }
        } else {
            run_files(context, &inputs, is_stored)?;
        }
    }
    if context.worker.number == 0 {
        run_common_corpus(context)?;
        let is_complete = !context.is_stopping();
        context.executor.run_strictly(StrictWork::AfterLoading)?;
        let counts = &context.executor.campaign.counts;
        counts.has_loaded.store(is_complete, Relaxed);
    }
    resume(context, stored, schedule)?;
    let cut = |input: &'static [u8]| &input[..input.len().min(max_size)];
    if context.scheduler().len() == 0 {
        // Near a seed that crashes there are often other bugs, and inputs that pass.
        for seed in seeds.iter().take(MAX_SEEDS_ALL_KEPT) {
            read_cut(context, seed)?
                .map(|bytes| context.keep(&bytes))
                .transpose()?;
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
        let (campaign, storage) = (&context.executor.campaign, &mut context.worker.storage);
        match origin {
            Origin::Seed if !campaign.has_coverage() => {
                storage.write(campaign, context.state, id)?;
            }
            Origin::Stored([stored]) => {
                storage.note_received(context.state, id, stored.name.clone(), stored.path())?;
            }
            _ => {}
        }
        storage.admit(context.state, id)?;
    }
    if matches!(origin, Origin::Seed) && context.scheduler().len() > entries {
        context
            .scheduler_mut()
            .entry_mut(CorpusId(entries))
            .is_pinned = true;
    }
    Ok(())
}
