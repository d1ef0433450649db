//! One worker: a LibAFL fuzzer with its own state, executor and target process.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use anyhow::Result;
use cgfuzz_triage::pipeline::Intake;
use libafl::corpus::InMemoryCorpus;
use libafl::fuzzer::Fuzzer as _;
use libafl::state::StdState;
use libafl_bolts::rands::StdRand;

use super::campaign::{Campaign, Start, StopReason};
use super::context::Local;
use super::executor::BatchExecutor;
use super::feedback::{EdgeFeedback, UnseenFailure};
use super::lines::LineFeedback;
use super::placement::Placement;
use super::scheduler::CostScheduler;
use super::stages::{self, Turn};
use super::strict::Due;
use super::types::{Fuzzer, Manager, NewCoverage, State};

fn fuzzer_and_state(rng_seed: u64) -> Result<(Fuzzer, State)> {
    let (mut feedback, mut objective) = (
        NewCoverage::new(EdgeFeedback::default(), LineFeedback::default()),
        UnseenFailure,
    );
    let (corpus, solutions) = (InMemoryCorpus::new(), InMemoryCorpus::new());
    let state = StdState::new(
        StdRand::with_seed(rng_seed),
        corpus,
        solutions,
        &mut feedback,
        &mut objective,
    )?;
    Ok((
        Fuzzer::new(CostScheduler::new(), feedback, objective),
        state,
    ))
}

pub fn run(
    campaign: &Arc<Campaign>,
    start: Start,
    intake: Intake,
    checking: Vec<Intake>,
) -> Result<()> {
    let is_cancelled = |error: &anyhow::Error| {
        matches!(
            error.downcast_ref(),
            Some(cgfuzz_base::error::Error::Cancelled)
        )
    };
    let mut executor = match BatchExecutor::start(campaign, start.number, intake, checking) {
        Err(error) if is_cancelled(&error) => return Ok(()),
        started => started?,
    };
    let Start {
        number,
        stored,
        seeds,
        finds_of_others,
    } = start;
    let (mut fuzzer, mut state) =
        fuzzer_and_state(campaign.rng_seed.wrapping_add((number as u64) << 40))?;
    let mut manager = Manager::new();
    let mut turn = Turn::new(Local::new(number), &executor, finds_of_others);

    let mut result = stages::load(
        &mut turn.context(&mut fuzzer, &mut executor, &mut state, &mut manager),
        &stored,
        &seeds,
    );
    drop((stored, seeds));
    let (mut stages, mut placement) = ((turn, ()), Placement::new());
    while result.is_ok() && campaign.stop_reason().is_none() {
        campaign.counts.rounds.fetch_add(1, Relaxed);
        placement.tend(executor.session.has_used_threads());
        let round = fuzzer.fuzz_one(&mut stages, &mut executor, &mut state, &mut manager);
        result = stages
            .0
            .take_error()
            .map_or_else(|| round.map(drop).map_err(Into::into), Err);
    }
    let unless_cancelled = |error| {
        if is_cancelled(&error) {
            Ok(())
        } else {
            Err(error)
        }
    };
    result.or_else(unless_cancelled)?;
    if campaign.stop_reason() != Some(StopReason::Interrupted) {
        executor.hand_over_suspects()?;
    }
    stages.0.local.storage.flush(campaign, &state)?;
    if campaign.strict_limits.cancel.is_set() {
        return Ok(());
    }
    executor.run_strictly(Due::AtEnd).or_else(unless_cancelled)
}
