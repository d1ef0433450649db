//! What a stage works with, and the one way in which it runs a batch.
//!
//! The target runs a batch of inputs by itself. It returns early with a `Stop` only at an input
//! that needs attention: one that fails, has new coverage, breaks a record, or could replace its parent.

use std::collections::HashSet;
use std::time::{Duration, Instant};

use anyhow::Result;
use cgfuzz_runner::session::{RunRequest, Stop};
use libafl::corpus::{CorpusId, HasCurrentCorpusId};
use libafl::fuzzer::HasScheduler;
use libafl::schedulers::Scheduler;
use libafl::state::HasRand;
use libafl_bolts::rands::{Rand, StdRand};

use super::calibration::{Calibration, Candidate};
use super::entry::CorpusEntry;
use super::executor::BatchExecutor;
use super::pace::Pace;
use super::scheduler::CostScheduler;
use super::storage::{CorpusStorage, with_input};
use super::strict::Audited;
use super::types::{Fuzzer, Input, Manager, State};
use crate::corpus::StartingInput;

/// A batch of mutants is abandoned once it has taken this many times its planned time.
const OVERRUN: u32 = 4;

/// Where a batch's inputs come from, which decides what is done with one that is new.
#[derive(Debug, Clone, Copy)]
pub enum Origin<'a> {
    /// Already in the corpus folder, from an earlier run. The list is that of the batch, or empty.
    Stored(&'a [&'a StartingInput]),
    /// Another worker's find, which that worker stores.
    Peer,
    /// Another machine's find, which one worker here runs.
    Remote,
    Seed,
    /// Made by this worker from an entry, which it replaces if it is shorter and does as much.
    Mutant(CorpusId),
    /// Made by this worker to learn something, and not to replace any entry.
    Probe,
}

impl Origin<'_> {
    pub fn is_own(self) -> bool {
        matches!(self, Self::Mutant(_) | Self::Probe)
    }
}

#[derive(Debug, Default, Clone)]
pub struct BatchResult {
    pub executed: usize,
    pub time: Duration,
    /// The index of each input that was a find, with its worth: 1 for a new edge or failure, and a little for a new hit count.
    pub finds: Vec<(usize, f64)>,
    /// If the request asked for them, the hash of each input's trace.
    pub hashes: Vec<Option<u32>>,
    /// A shorter mutant has replaced its parent.
    pub has_shrunk: bool,
}

impl BatchResult {
    pub fn worth(&self) -> f64 {
        self.finds.iter().map(|&(_, worth)| worth).sum()
    }
}

/// A worker's own state besides LibAFL's.
pub struct WorkerState {
    /// The worker's index. Worker 0 does what only one worker needs to do.
    pub number: usize,
    pub storage: CorpusStorage,
    pub pace: Pace,
    pub calibration: Calibration,
    /// How many turns have passed since an entry with a new edge joined the corpus.
    pub dry_turns: u64,
    /// The worth of all finds so far.
    pub worth: f64,
    /// The entries that follow `--grammar`. Only a mutant that the grammar made may replace one of
    /// them.
    pub well_formed: HashSet<CorpusId>,
}

impl WorkerState {
    pub fn new(number: usize, workers: usize) -> Self {
        Self {
            number,
            storage: CorpusStorage::new(workers),
            pace: Pace::default(),
            calibration: Calibration::new(),
            dry_turns: 0,
            worth: 0.0,
            well_formed: HashSet::new(),
        }
    }
}

pub struct StageContext<'a> {
    pub fuzzer: &'a mut Fuzzer,
    pub executor: &'a mut BatchExecutor,
    pub state: &'a mut State,
    pub manager: &'a mut Manager,
    pub worker: &'a mut WorkerState,
}

impl StageContext<'_> {
    pub fn scheduler(&self) -> &CostScheduler {
        HasScheduler::<Input, State>::scheduler(self.fuzzer)
    }

    pub fn scheduler_mut(&mut self) -> &mut CostScheduler {
        HasScheduler::<Input, State>::scheduler_mut(self.fuzzer)
    }

    pub fn entry(&self, id: CorpusId) -> &CorpusEntry {
        self.scheduler().entry(id)
    }

    pub fn rand(&mut self) -> &mut StdRand {
        self.state.rand_mut()
    }

    pub fn copy_input(&self, id: CorpusId, into: &mut Vec<u8>) {
        into.clear();
        // A file on disk may be longer than `--max-input-size`.
        let size = self.entry(id).size;
        with_input(self.state, id, |input| {
            into.extend_from_slice(&input[..size.min(input.len())]);
        });
    }

    /// Chooses the entry whose turn it is, and tells LibAFL's mutators.
    pub fn next_entry(&mut self) -> Result<CorpusId> {
        let id = HasScheduler::<Input, State>::scheduler_mut(self.fuzzer).next(self.state)?;
        self.state.set_corpus_id(id)?;
        Ok(id)
    }

    /// Picks an entry at random, by weight, for mutations to copy parts from.
    pub fn pick_donor(&mut self) -> CorpusId {
        HasScheduler::<Input, State>::scheduler(self.fuzzer).sample(self.state.rand_mut())
    }

    pub fn copy_donor(&mut self, into: &mut Vec<u8>) {
        let donor = self.pick_donor();
        self.copy_input(donor, into);
    }

    pub fn is_stopping(&self) -> bool {
        self.executor.campaign.stop_reason().is_some()
    }

    /// The planned time of one turn.
    pub fn turn(&self) -> Duration {
        self.worker.pace.turn()
    }

    /// How many mutants of the entry are expected to run in so many turns.
    pub fn mutants_in(&self, id: CorpusId, turns: u32) -> usize {
        let cost = self.entry(id).mutant_cost.max(Duration::from_nanos(50));
        ((self.turn() * turns).div_duration_f64(cost) as usize).max(1)
    }

    /// The request for mutants of the entry that should take about so many turns.
    pub fn request_for(&self, id: CorpusId, turns: u32) -> RunRequest {
        RunRequest {
            timeout: Some(self.executor.hangs.limit(self.entry(id).cost)),
            slice: Some(self.turn() * turns * OVERRUN),
            measure: self.scheduler().measure,
            ..RunRequest::default()
        }
    }

    /// Runs an input so that the session holds its comparisons. Returns whether it ran.
    pub fn log_comparisons(&mut self, id: CorpusId, input: &[u8]) -> Result<bool> {
        let request = RunRequest {
            log_comparisons: true,
            comparison_seed: self.rand().next() as u32 | 1,
            measure: None,
            ..self.request_for(id, 1)
        };
        self.executor.begin(1);
        self.executor.push(input);
        Ok(self.run_batch(Origin::Probe, &request)?.executed > 0)
    }

    /// Runs the pushed mutants of an entry, which should take about so many turns.
    pub fn run_mutants_of(&mut self, id: CorpusId, turns: u32) -> Result<BatchResult> {
        self.run_batch(Origin::Mutant(id), &self.request_for(id, turns))
    }

    /// Runs the batch that has been pushed, until it ends or the request's time slice is over.
    pub fn run_batch(&mut self, origin: Origin, request: &RunRequest) -> Result<BatchResult> {
        self.run_batch_with(origin, request, |_, _| {})
    }

    /// Like `run_batch`, and calls `look` at each stop, while the session still holds its trace.
    pub fn run_batch_with(
        &mut self,
        origin: Origin,
        request: &RunRequest,
        look: impl FnMut(&mut Self, &Stop),
    ) -> Result<BatchResult> {
        let started = Instant::now();
        let mut result = BatchResult::default();
        let mut candidates = Vec::new();
        let mut outcome = self.run_to_end(origin, request, look, &mut result, &mut candidates);
        result.time = started.elapsed();
        if request.hashing.is_some() {
            let hashes = (0..result.executed).map(|index| self.executor.session.take_hash(index));
            result.hashes = hashes.collect();
        }
        self.executor.end();
        // The end of the search may cancel a run at any point, and the finds before it must still be stored.
        for mut candidate in candidates {
            // gcov's lines are promised to be exact, so no input is dropped from them.
            let is_doubted = origin.is_own() && !self.executor.campaign.target.has_lines();
            if is_doubted && outcome.is_ok() && !self.is_stopping() {
                outcome =
                    self.worker
                        .calibration
                        .run(self.executor, &mut candidate, request.measure);
            }
            let index = candidate.index;
            result
                .finds
                .extend(self.admit(origin, candidate)?.map(|worth| (index, worth)));
        }
        self.worker.worth += result.worth();
        if let Origin::Mutant(parent) = origin {
            self.scheduler_mut().reward(parent, result.worth());
        }
        outcome.map(|()| result)
    }

    fn run_to_end(
        &mut self,
        origin: Origin,
        request: &RunRequest,
        mut look: impl FnMut(&mut Self, &Stop),
        result: &mut BatchResult,
        candidates: &mut Vec<Candidate>,
    ) -> Result<()> {
        let started = Instant::now();
        self.executor.audited = match origin {
            Origin::Mutant(_) | Origin::Probe => Audited::Finds,
            Origin::Remote => Audited::All,
            Origin::Seed if self.worker.number == 0 => Audited::Seeds,
            Origin::Stored(_) if self.worker.number == 0 => Audited::All,
            Origin::Seed | Origin::Stored(_) | Origin::Peer => Audited::None,
        };
        self.watch(origin);
        while let Some(stop) = self.executor.advance(request)? {
            result.executed += stop.executed;
            if self.is_new_failure(&stop)? {
                result.finds.push((stop.index, 1.0));
            }
            look(self, &stop);
            // An input that survives its undefined behaviour can still lead somewhere new.
            if stop.is_novel || stop.broke_record {
                candidates.push(self.candidate_at(&stop));
            }
            if let Origin::Mutant(parent) = origin
                && stop.matches_watch
                && stop.failure.is_none()
            {
                self.shrink(parent, self.executor.session.input(stop.index).to_vec())?;
                self.watch(origin);
                result.has_shrunk = true;
            }
            let is_slice_over = |slice| started.elapsed() >= slice;
            if origin.is_own() && request.slice.is_some_and(is_slice_over) || self.is_stopping() {
                break;
            }
        }
        Ok(())
    }

    /// Has the target stop at a mutant that is shorter than its parent and has the features that
    /// the parent brought, since it can replace the parent.
    fn watch(&mut self, origin: Origin) {
        let scheduler = HasScheduler::<Input, State>::scheduler(self.fuzzer);
        match origin {
            Origin::Mutant(parent) if !self.worker.well_formed.contains(&parent) => {
                let entry = scheduler.entry(parent);
                self.executor.session.watch(&entry.own_features, entry.size);
            }
            _ => self.executor.session.watch(&[], 0),
        }
    }

    fn shrink(&mut self, id: CorpusId, input: Vec<u8>) -> Result<()> {
        // A seed may have a structure that its coverage does not show, so it also stays as the user gave it.
        if std::mem::take(&mut self.scheduler_mut().entry_mut(id).is_pinned) {
            let mut original = Vec::new();
            self.copy_input(id, &mut original);
            let (copy, cost) = (self.keep(&original)?, self.entry(id).cost);
            let entry = self.scheduler_mut().entry_mut(copy);
            (entry.is_pinned, entry.cost, entry.mutant_cost) = (true, cost, cost);
        }
        let entry = HasScheduler::<Input, State>::scheduler_mut(self.fuzzer).entry_mut(id);
        with_input(self.state, id, |old| entry.note_shrunk(old, &input));
        self.worker
            .storage
            .replace(&self.executor.campaign, self.state, id, input)
    }
}
