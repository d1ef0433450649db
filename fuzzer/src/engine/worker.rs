//! One worker: a LibAFL fuzzer with its own state, executor and target process.
//!
//! The loop is ours and not LibAFL's `fuzz_one`, whose executors run one input at a time.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use anyhow::Result;
use cgfuzz_triage::pipeline::Intake;
use libafl::corpus::InMemoryCorpus;
use libafl::feedbacks::EagerOrFeedback;
use libafl::state::StdState;
use libafl_bolts::rands::StdRand;

use super::affinity::CpuAffinity;
use super::campaign::{Campaign, WorkerStart};
use super::config::StopReason;
use super::context::{StageContext, WorkerState};
use super::executor::BatchExecutor;
use super::feedback::{EdgeFeedback, RecordFeedback, UnseenFailure};
use super::lines::LineFeedback;
use super::saved_schedule::SavedSchedule;
use super::scheduler::CostScheduler;
use super::sink::FailureSink;
use super::stages::{self, Stages};
use super::strict::StrictWork;
use super::types::{Fuzzer, Manager, NewCoverage, State};

fn fuzzer_and_state(campaign: &Campaign, rng_seed: u64) -> Result<(Fuzzer, State)> {
    let mut feedback = NewCoverage::new(
        EagerOrFeedback::new(EdgeFeedback::default(), LineFeedback::default()),
        RecordFeedback,
    );
    let mut objective = UnseenFailure;
    let rand = StdRand::with_seed(rng_seed);
    let corpus = InMemoryCorpus::new;
    let state = StdState::new(rand, corpus(), corpus(), &mut feedback, &mut objective)?;
    let mut scheduler = CostScheduler::new();
    scheduler.ratings.focus.clone_from(&campaign.focus);
    let fuzzer = Fuzzer::new(scheduler, feedback, objective);
    Ok((fuzzer, state))
}

/// `sink` takes this worker's failures, and `checking` takes those of each `--check` build to triage.
pub fn run(
    campaign: &Arc<Campaign>,
    start: WorkerStart,
    sink: Box<dyn FailureSink>,
    checking: Vec<Intake>,
) -> Result<()> {
    let mut executor = match BatchExecutor::start(campaign, start.number, sink, checking) {
        Ok(executor) => executor,
        Err(error) => return ignore_cancellation(error),
    };
    let rng_seed = campaign.rng_seed.wrapping_add((start.number as u64) << 40);
    let (mut fuzzer, mut state) = fuzzer_and_state(campaign, rng_seed)?;
    let mut worker = WorkerState::new(start.number, campaign.workers());
    let mut context = StageContext {
        fuzzer: &mut fuzzer,
        executor: &mut executor,
        state: &mut state,
        manager: &mut Manager::new(),
        worker: &mut worker,
    };
    let mut stages = Stages::new(context.executor, start.finds_of_others, &start.schedule);
    let loaded = stages::load(&mut context, &start.stored, &start.seeds, &start.schedule);
    // The last worker to get here frees the list of starting inputs.
    drop((start.stored, start.seeds, start.schedule));
    if start.number == 0 && campaign.counts.has_loaded.load(Relaxed) {
        let _ = campaign.after_loading.set(campaign.snapshot());
    }
    loaded
        .and_then(|()| search(campaign, &mut context, &mut stages))
        .or_else(ignore_cancellation)?;
    if campaign.stop_reason() != Some(StopReason::Interrupted) {
        context.executor.hand_over_suspects()?;
    }
    context.worker.storage.flush(campaign, context.state)?;
    campaign.add_schedule(SavedSchedule::of_worker(&context, stages.saved()));
    if campaign.strict_limits.cancel.is_set() {
        return Ok(());
    }
    executor
        .run_strictly(StrictWork::AtEnd)
        .or_else(ignore_cancellation)
}

/// Gives entries their turns until the search stops.
fn search(campaign: &Campaign, context: &mut StageContext, stages: &mut Stages) -> Result<()> {
    let mut affinity = CpuAffinity::new();
    while !context.is_stopping() {
        campaign.counts.turns.fetch_add(1, Relaxed);
        affinity.tend(context.executor.session.has_used_threads());
        stages.take_turn(context)?;
    }
    Ok(())
}

/// The end of a search cancels the run that is under way, which is no error.
pub fn ignore_cancellation(error: anyhow::Error) -> Result<()> {
    match error.downcast_ref() {
        Some(cgfuzz_base::error::Error::Cancelled) => Ok(()),
        _ => Err(error),
    }
}
