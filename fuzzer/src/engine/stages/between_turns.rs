//! What a worker does between turns: runs the finds of other workers and machines, looks into
//! possible hangs, makes the strict runs that are due, and saves its corpus.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::mpsc::Receiver;
use std::time::{Duration, Instant};

use anyhow::Result;
use cgfuzz_runner::session::RunRequest;
use libafl::corpus::CorpusId;
use libafl::executors::ExitKind;
use libafl::fuzzer::HasScheduler;

use super::load::{run_all, run_arrivals};
use crate::engine::context::{Origin, StageContext};
use crate::engine::executor::exit_kind;
use crate::engine::strict::StrictWork;
use crate::engine::types::{Input, State};

/// Other machines' inputs run for this long between two turns.
const ARRIVALS_TIME: Duration = Duration::from_millis(100);

pub fn perform(context: &mut StageContext, finds_of_others: &Receiver<Arc<[u8]>>) -> Result<()> {
    let finds: Vec<_> = finds_of_others.try_iter().collect();
    let finds = finds.iter().map(|find| &**find);
    run_all(context, Origin::Peer, finds, RunRequest::default())?;
    take_in_arrivals(context)?;
    retry_suspect(context)?;
    context.executor.run_strictly(StrictWork::Now)?;
    let (turn, session) = (context.turn(), &context.executor.session);
    let scheduler = HasScheduler::<Input, State>::scheduler_mut(context.fuzzer);
    scheduler.refresh(turn, session.seen(), |edge| session.frequency(edge));
    for id in scheduler.ratings.culled.drain(..) {
        context.worker.storage.remove(context.state, CorpusId(id))?;
    }
    if context.worker.storage.is_flush_due() {
        let campaign = &context.executor.campaign;
        context.worker.storage.flush(campaign, context.state)?;
    }
    Ok(())
}

fn take_in_arrivals(context: &mut StageContext) -> Result<()> {
    let campaign = &context.executor.campaign;
    let has_loaded = campaign.counts.has_loaded.load(Relaxed);
    let Some(arrivals) = campaign.arrivals.clone().filter(|_| has_loaded) else {
        return Ok(());
    };
    let started = Instant::now();
    while started.elapsed() < ARRIVALS_TIME
        && !context.is_stopping()
        && run_arrivals(context, &arrivals)?
    {}
    Ok(())
}

/// Takes an input that the search stopped before the full timeout, and runs it again with all of that time.
/// It may be a hang, or a slow way to new coverage.
fn retry_suspect(context: &mut StageContext) -> Result<()> {
    if context.is_stopping() {
        return Ok(());
    }
    let Some(suspect) = context.executor.hangs.take_due() else {
        return Ok(());
    };
    let mut has_hung = false;
    // This is no new mutant, so the batch claims none of the iterations that the search may run.
    context.executor.begin_uncounted();
    context.executor.push(&suspect.input);
    let request = RunRequest {
        forks: true,
        ..RunRequest::traced()
    };
    let ran = context.run_batch_with(Origin::Probe, &request, |_, stop| {
        has_hung = exit_kind(stop) == ExitKind::Timeout;
    })?;
    context.executor.hangs.judge(&suspect, ran.time, has_hung);
    Ok(())
}
