//! What a stage works with, and the one path by which a batch's results reach LibAFL.
//!
//! The target runs a batch of inputs by itself. It returns early with a `Stop` only at an input
//! that needs attention: one that fails, has new coverage, or could replace its parent.

use std::collections::HashSet;
use std::time::{Duration, Instant};

use anyhow::Result;
use cgfuzz_base::locking::lock;
use cgfuzz_runner::session::{RunRequest, Stop};
use libafl::corpus::{Corpus, CorpusId, HasCurrentCorpusId, Testcase};
use libafl::executors::ExitKind;
use libafl::fuzzer::{ExecuteInputResult, ExecutionProcessor, HasScheduler};
use libafl::inputs::HasMutatorBytes;
use libafl::schedulers::Scheduler;
use libafl::state::{HasCorpus, HasRand, HasSolutions};
use libafl_bolts::rands::StdRand;

use super::executor::{BatchExecutor, exit_kind};
use super::scheduler::{CorpusEntry, CostScheduler, TURN_TIME};
use super::storage::CorpusWriter;
use super::strict::Audited;
use super::types::{Fuzzer, Input, Manager, State};

/// A batch of mutants is abandoned once it has taken this many times its planned time.
const OVERRUN: u32 = 4;
/// What a new hit count is worth against a new edge, when ways to mutate are compared.
const BUCKET_WORTH: f64 = 0.25;

pub fn with_input<T>(state: &State, id: CorpusId, read: impl FnOnce(&[u8]) -> T) -> T {
    let testcase = state.corpus().get(id).map(std::cell::RefCell::borrow).ok();
    let input = testcase.as_ref().and_then(|case| case.input().as_ref());
    read(input.map_or(&[], HasMutatorBytes::mutator_bytes))
}

/// Where a batch's inputs come from, which decides what is done with one that is new.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Origin {
    /// Already in the corpus folder, from an earlier run.
    Stored,
    /// Another worker's find, which that worker stores.
    Peer,
    /// Another machine's find, which one worker here runs.
    Remote,
    Seed,
    /// Made by this worker, with the entry that it was made from, if any.
    Mutant(Option<CorpusId>),
}

#[derive(Debug, Default, Clone, Copy)]
pub struct BatchResult {
    pub executed: usize,
    pub time: Duration,
    /// The sum of 1 for each input with a new edge or a new failure, and `BUCKET_WORTH` for a new hit count.
    pub finds: f64,
    /// A shorter mutant has replaced its parent.
    pub has_shrunk: bool,
}

/// A worker's own state besides LibAFL's.
pub struct WorkerState {
    /// The worker's index. Worker 0 does what only one worker needs to do.
    pub number: usize,
    pub storage: CorpusWriter,
    /// The entries that follow `--grammar`. Only a mutant that the grammar made may replace one of
    /// them.
    pub well_formed: HashSet<CorpusId>,
}

impl WorkerState {
    pub fn new(number: usize) -> Self {
        Self {
            number,
            storage: CorpusWriter::new(),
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
        with_input(self.state, id, |input| into.extend_from_slice(input));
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

    /// How many mutants of the entry are expected to run in `time`.
    pub fn mutants_in(&self, id: CorpusId, time: Duration) -> usize {
        let cost = self.entry(id).mutant_cost.max(Duration::from_nanos(50));
        (time.div_duration_f64(cost) as usize).max(1)
    }

    /// The request for mutants of the entry that should take about `time`.
    pub fn request_for(&self, id: CorpusId, time: Duration) -> RunRequest {
        let timeout = self.executor.hangs.limit(self.entry(id).cost);
        RunRequest {
            timeout: Some(timeout),
            slice: Some(time.max(TURN_TIME) * OVERRUN),
            ..RunRequest::default()
        }
    }

    /// Runs an input so that the session holds its comparisons. Returns whether it ran.
    pub fn log_comparisons(&mut self, id: CorpusId, input: &[u8]) -> Result<bool> {
        let mut request = self.request_for(id, TURN_TIME);
        request.log_comparisons = true;
        self.executor.begin(1);
        self.executor.push(input);
        Ok(self.run_batch(Origin::Mutant(None), &request)?.executed > 0)
    }

    /// Runs the pushed mutants of an entry, which should take about `time`.
    pub fn run_mutants_of(&mut self, id: CorpusId, time: Duration) -> Result<BatchResult> {
        self.run_batch(Origin::Mutant(Some(id)), &self.request_for(id, time))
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
        mut look: impl FnMut(&mut Self, &Stop),
    ) -> Result<BatchResult> {
        let started = Instant::now();
        let mut total = BatchResult::default();
        self.executor.audited = match origin {
            Origin::Mutant(_) => Audited::Finds,
            Origin::Remote => Audited::All,
            Origin::Seed | Origin::Stored if self.worker.number == 0 => Audited::All,
            Origin::Seed | Origin::Stored | Origin::Peer => Audited::None,
        };
        self.watch(origin);
        while let Some(stop) = self.executor.advance(request)? {
            total.executed += stop.executed;
            total.finds += self.evaluate(origin, &stop)?;
            look(self, &stop);
            if let Origin::Mutant(Some(parent)) = origin
                && stop.matches_watch
                && stop.failure.is_none()
            {
                self.shrink(parent, self.executor.session.input(stop.index).to_vec())?;
                self.watch(origin);
                total.has_shrunk = true;
            }
            let is_mutant = matches!(origin, Origin::Mutant(_));
            let is_slice_over = |slice| started.elapsed() >= slice;
            if is_mutant && request.slice.is_some_and(is_slice_over) || self.is_stopping() {
                break;
            }
        }
        self.executor.end();
        total.time = started.elapsed();
        Ok(total)
    }

    /// Has the target stop at a mutant that is shorter than its parent and has the features that
    /// the parent brought, since it can replace the parent.
    fn watch(&mut self, origin: Origin) {
        let scheduler = HasScheduler::<Input, State>::scheduler(self.fuzzer);
        match origin {
            Origin::Mutant(Some(parent)) if !self.worker.well_formed.contains(&parent) => {
                self.executor.session.watch(
                    &scheduler.entry(parent).own_features,
                    scheduler.entry(parent).size,
                );
            }
            _ => self.executor.session.watch(&[], 0),
        }
    }

    fn shrink(&mut self, id: CorpusId, input: Vec<u8>) -> Result<()> {
        self.scheduler_mut().entry_mut(id).size = input.len();
        let testcase = self.state.corpus().get(id)?;
        testcase.borrow_mut().set_input(Input::new(input));
        self.worker.storage.note_shrunk(id);
        Ok(())
    }

    /// Puts the input at a stop through the objective and the feedback, and returns how much it
    /// counts in `BatchResult::finds`.
    fn evaluate(&mut self, origin: Origin, stop: &Stop) -> Result<f64> {
        if stop.failure.is_none() && !stop.is_novel {
            return Ok(0.0);
        }
        let input = Input::new(self.executor.session.input(stop.index).to_vec());
        let mut worth = 0.0;
        // LibAFL only tells whether the failure is new. Triage has stored it, so LibAFL's copy is removed.
        if stop.failure.is_some()
            && self.judge(&input, exit_kind(stop))?.0 == ExecuteInputResult::Solution
        {
            if let Some(id) = self.state.solutions().last() {
                self.state.solutions_mut().remove(id)?;
            }
            worth = 1.0;
        }
        // An input that survives its undefined behaviour can still lead somewhere new.
        if stop.is_novel
            && let (_, Some(id)) = self.judge(&input, ExitKind::Ok)?
        {
            self.adopt(origin, id, input.mutator_bytes())?;
            let has_new_edge = self.entry(id).new_edges > 0;
            worth += if has_new_edge { 1.0 } else { BUCKET_WORTH };
        }
        if let Origin::Mutant(Some(parent)) = origin
            && worth > 0.0
        {
            self.scheduler_mut().reward(parent);
        }
        Ok(worth)
    }

    fn judge(
        &mut self,
        input: &Input,
        exit: ExitKind,
    ) -> Result<(ExecuteInputResult, Option<CorpusId>)> {
        let observers = &self.executor.observers;
        let judged = self.fuzzer.evaluate_execution(
            self.state,
            self.manager,
            input,
            observers,
            &exit,
            false,
        );
        Ok(judged?)
    }

    /// Marks a new entry's coverage as seen and, as its origin requires, stores it and shares it.
    fn adopt(&mut self, origin: Origin, id: CorpusId, input: &[u8]) -> Result<()> {
        let scheduler = HasScheduler::<Input, State>::scheduler(self.fuzzer);
        let features = &scheduler.entry(id).own_features;
        let executor = &mut *self.executor;
        for &(edge, bucket) in features {
            executor.session.mark_seen(edge, bucket);
        }
        let used = executor.used();
        executor.campaign.reach(features, &executor.session, used);
        if matches!(origin, Origin::Seed | Origin::Mutant(_)) {
            self.worker.storage.add(&executor.campaign, id, input)?;
        }
        if origin == Origin::Remote {
            // It is stored as it came and never replaced, or every machine would send back a
            // smaller form.
            lock(&executor.campaign.folder).add(input)?;
        }
        if matches!(origin, Origin::Remote | Origin::Mutant(_)) {
            executor.campaign.share(self.worker.number, input);
        }
        if matches!(origin, Origin::Seed | Origin::Mutant(_)) {
            self.scheduler_mut().schedule_soon(id);
        }
        Ok(())
    }

    /// Adds an input to the worker's corpus although it brought no new coverage.
    pub fn keep(&mut self, input: &[u8]) -> Result<CorpusId> {
        let testcase = Testcase::new(Input::new(input.to_vec()));
        let id = self.state.corpus_mut().add(testcase)?;
        HasScheduler::<Input, State>::scheduler_mut(self.fuzzer).on_add(self.state, id)?;
        Ok(id)
    }
}
