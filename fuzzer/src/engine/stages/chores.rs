//! What a worker does between turns.

use std::sync::Arc;
use std::sync::mpsc::Receiver;
use std::time::{Duration, Instant};

use anyhow::Result;
use cgfuzz_runner::Fate;
use cgfuzz_runner::session::Request;
use libafl::fuzzer::HasScheduler;

use super::load::run_all;
use crate::engine::context::{Context, Origin};
use crate::engine::types::{Input, State};

/// Other machines' inputs run in groups of this many, for this long between two turns.
const ARRIVALS_AT_ONCE: usize = 64;
const ARRIVALS_TIME: Duration = Duration::from_millis(100);

pub fn perform(context: &mut Context, finds_of_others: &Receiver<Arc<[u8]>>) -> Result<()> {
    let finds: Vec<_> = finds_of_others.try_iter().collect();
    run_all(context, Origin::Peer, finds.iter().map(|find| &**find), Request::default())?;
    take_in_arrivals(context)?;
    retry_suspect(context)?;
    let session = &context.executor.session;
    HasScheduler::<Input, State>::scheduler_mut(context.fuzzer).refresh(|edge| session.frequency(edge));
    if context.local.storage.is_flush_due() {
        context.local.storage.flush(&context.executor.campaign, context.state)?;
    }
    Ok(())
}

fn take_in_arrivals(context: &mut Context) -> Result<()> {
    let Some(arrivals) = context.executor.campaign.arrivals.clone() else { return Ok(()) };
    let started = Instant::now();
    while started.elapsed() < ARRIVALS_TIME && !context.is_stopping() {
        let inputs = arrivals.take(ARRIVALS_AT_ONCE);
        if inputs.is_empty() {
            break;
        }
        run_all(context, Origin::Remote, inputs.iter().map(Vec::as_slice), Request::default())?;
    }
    Ok(())
}

/// Gives an input that was cut short the full limit. It is a hang, or a slow way to somewhere new.
fn retry_suspect(context: &mut Context) -> Result<()> {
    if context.is_stopping() {
        return Ok(());
    }
    let Some(suspect) = context.executor.hangs.take_due() else { return Ok(()) };
    let mut has_hung = false;
    context.executor.begin_unclaimed();
    context.executor.push(&suspect.input);
    let ran = context.run_batch_with(Origin::Mutant(None), &Request::traced(), |_, stop| {
        has_hung = stop.failure.as_ref().is_some_and(|failure| failure.fate == Fate::TimedOut);
    })?;
    context.executor.hangs.judge(&suspect, ran.time, has_hung);
    Ok(())
}
