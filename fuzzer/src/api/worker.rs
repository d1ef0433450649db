//! The search of a service. It first sends every operation once, after the requests that it depends on. Then
//! it alternates between queued tasks, which follow up on new entries and logged comparisons, and turns of
//! random mutation.

use std::cmp::Reverse;
use std::collections::BinaryHeap;
use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::Result;
use cgfuzz_base::files::content_name;
use cgfuzz_base::locking::lock;
use cgfuzz_http::request::Sequence;
use cgfuzz_http::service::Run;
use cgfuzz_triage::pipeline::Intake;
use cgfuzz_triage::remote::Arrivals;
use libafl::corpus::{Corpus, CorpusId, InMemoryCorpus};
use libafl::executors::ExitKind;
use libafl::fuzzer::{ExecutionProcessor, HasScheduler};
use libafl::schedulers::Scheduler;
use libafl::state::{HasCorpus, HasRand, HasSolutions, StdState};
use libafl_bolts::rands::StdRand;

use super::compose::Composer;
use super::executor::ServiceExecutor;
use super::generate::Fill;
use super::parts::{
    FairScheduler, Fuzzer, Manager, NewFeatures, SequenceInput, State, UnseenFault,
};
use super::pattern::Patterns;
use super::solve::{self, Solver};
use super::tasks::{Priority, Task, TaskQueue};
use super::values::ValueMutator;
use super::{ServiceCampaign, ServiceSearchConfig, sequences, setup};
use crate::corpus::CorpusFolder;
use crate::coverage::Phase;
use crate::engine::{StopReason, ignore_cancellation};
use crate::random::RandExt;

const MUTANTS_PER_TURN: usize = 8;
const TASKS_PER_TURN: usize = 6;
const RETRIES_PER_TURN: usize = 6;
const ARRIVALS_PER_TURN: usize = 32;
/// At most this many missing optional values are tried for one new corpus entry.
const MAX_ADDITIONS: usize = 64;

struct ServiceWorker {
    campaign: Arc<ServiceCampaign>,
    fuzzer: Fuzzer,
    state: State,
    executor: ServiceExecutor,
    values: ValueMutator,
    patterns: Patterns,
    solver: Solver,
    tasks: TaskQueue,
    /// For each operation that may not have succeeded yet: the iteration of its next try, the number of
    /// tries so far, and its index.
    retries: BinaryHeap<Reverse<(u64, u64, usize)>>,
    has_comparisons: bool,
    folder: CorpusFolder,
    arrivals: Option<Arrivals>,
    is_line_reached: Vec<bool>,
    has_seen_lines: bool,
    phase: Phase,
    iterations: u64,
    last_find: u64,
}

pub fn run(
    campaign: &Arc<ServiceCampaign>,
    config: ServiceSearchConfig,
    intake: Intake,
) -> Result<()> {
    let mut feedback = NewFeatures::default();
    let mut objective = UnseenFault;
    let rand = StdRand::with_seed(campaign.rng_seed);
    let mut worker = ServiceWorker {
        campaign: Arc::clone(campaign),
        state: StdState::new(
            rand,
            InMemoryCorpus::new(),
            InMemoryCorpus::new(),
            &mut feedback,
            &mut objective,
        )?,
        fuzzer: Fuzzer::new(FairScheduler::default(), feedback, objective),
        executor: ServiceExecutor::new(campaign, intake),
        values: ValueMutator::new(campaign.rng_seed),
        patterns: Patterns::default(),
        solver: Solver::default(),
        tasks: TaskQueue::default(),
        retries: (0..campaign.description.operations.len())
            .map(|operation| Reverse((0, 0, operation)))
            .collect(),
        has_comparisons: campaign.service.has_comparisons(),
        folder: config.folder,
        arrivals: config.arrivals,
        is_line_reached: Vec::new(),
        has_seen_lines: false,
        phase: Phase::Seeds,
        iterations: 0,
        last_find: 0,
    };
    config
        .tokens
        .iter()
        .for_each(|token| worker.values.add_token(&String::from_utf8_lossy(token)));
    // The agent leaves out lines that an earlier search has seen, but this search must see them all again.
    campaign.service.report_all_lines_again();
    worker.reach(&campaign.service.lines().startup);
    worker
        .search(&config.sequences)
        .or_else(ignore_cancellation)
}

/// The sequence with its secrets masked, since the corpus may be committed or sent to other
/// machines.
fn stored_form(sequence: &Sequence) -> Vec<u8> {
    let mut stored = sequence.clone();
    let secrets = cgfuzz_base::secrets::known();
    stored
        .requests
        .iter_mut()
        .for_each(|request| secrets.mask_values(&mut request.values));
    stored.to_bytes()
}

impl ServiceWorker {
    fn search(&mut self, stored: &[Sequence]) -> Result<()> {
        self.try_every_operation()?;
        setup::check_access(&self.campaign);
        if !self.has_seen_lines {
            setup::warn_of_blind_agent(&self.campaign, self.has_comparisons);
        }
        stored
            .iter()
            .try_for_each(|sequence| self.evaluate(sequence).map(drop))?;
        // A search that is limited by a number of iterations could end before the corpus that other machines
        // share has arrived, so it waits for that corpus first.
        let stop = self.campaign.stop;
        let is_counted = stop.iterations.or(stop.plateau).is_some();
        while is_counted
            && !self.campaign.is_stopped()
            && self.arrivals.as_ref().is_some_and(Arrivals::wait)
        {
            self.take_in_arrivals()?;
        }
        lock(&self.campaign.progress).has_loaded = !self.campaign.is_stopped();
        self.phase = Phase::Fuzzing;
        self.check_counts();
        while !self.campaign.is_stopped() {
            lock(&self.campaign.progress).turns += 1;
            let before = self.iterations;
            self.take_in_arrivals()?;
            for _ in 0..TASKS_PER_TURN {
                match self.tasks.take() {
                    Some(Task::Try(sequence)) => self.try_mutant(&sequence)?,
                    Some(Task::LogComparisons(sequence)) if !self.has_comparisons => {
                        self.try_mutant(&sequence)?;
                    }
                    Some(Task::LogComparisons(sequence)) => {
                        self.try_by(&sequence, Self::log_comparisons)?;
                    }
                    Some(Task::Study(entry)) => self.study(&entry)?,
                    None => break,
                }
            }
            self.retry_refused()?;
            if self.state.corpus().is_empty() || self.state.rand_mut().one_in(8) {
                self.invent()?;
            } else {
                self.take_turn()?;
            }
            if self.iterations == before {
                // Nothing could be sent, as when every operation is paused after hangs.
                std::thread::sleep(Duration::from_millis(1));
            }
        }
        Ok(())
    }

    fn take_in_arrivals(&mut self) -> Result<()> {
        let arrivals = self.arrivals.as_ref();
        let inputs = arrivals.map_or(Vec::new(), |arrivals| arrivals.take(ARRIVALS_PER_TURN));
        for sequence in inputs.iter().flat_map(|input| Sequence::parse(input)) {
            if self.campaign.description.allows(&sequence) && self.may_send(&sequence) {
                self.evaluate(&sequence)?;
            }
        }
        Ok(())
    }

    fn compose<T>(&mut self, work: impl FnOnce(&mut Composer, &mut ValueMutator) -> T) -> T {
        let mut composer = Composer {
            description: &self.campaign.description,
            links: &mut self.executor.links,
            patterns: &mut self.patterns,
            rand: self.state.rand_mut(),
        };
        let result = work(&mut composer, &mut self.values);
        let warnings = self.patterns.take_warnings();
        lock(&self.campaign.progress).warnings.extend(warnings);
        result
    }

    /// Sends every operation twice: with as few optional values as possible, and then with as many. The first
    /// pass also learns what replies hold, so the second can fill more slots from earlier replies.
    fn try_every_operation(&mut self) -> Result<()> {
        for fill in [Fill::Least, Fill::Most] {
            for operation in 0..self.campaign.description.operations.len() {
                if self.campaign.is_stopped() {
                    return Ok(());
                }
                let mut sequence = Sequence::default();
                self.compose(|composer, _| composer.append(&mut sequence, operation, fill));
                self.evaluate(&sequence)?;
            }
        }
        Ok(())
    }

    fn entry(&self, id: CorpusId) -> Result<Sequence> {
        Ok(self.state.corpus().cloned_input_for_id(id)?.0)
    }

    /// Runs new sequences of a few operations on one object, made from the description alone.
    fn invent(&mut self) -> Result<()> {
        for _ in 0..MUTANTS_PER_TURN {
            let sequence = self.compose(|composer, _| {
                let mut sequence = Sequence::default();
                let first = composer.any_operation();
                composer.append(&mut sequence, first, Fill::Some);
                let path = &composer.description.operations[first].template.path;
                let relatives = composer.links.relatives(path);
                for _ in 0..composer.rand.under(3) {
                    let next = composer.rand.pick(&relatives).copied().unwrap_or(first);
                    composer.append(&mut sequence, next, Fill::Some);
                }
                sequence
            });
            self.try_mutant(&sequence)?;
        }
        Ok(())
    }

    /// Sends a new request to an operation that has never succeeded. Another alternative of its schema, or
    /// a link that has been learnt since, may be what it needs. An operation waits longer after each try,
    /// so one that cannot succeed soon costs little.
    fn retry_refused(&mut self) -> Result<()> {
        for _ in 0..RETRIES_PER_TURN {
            let Some(Reverse((due, tries, operation))) = self.retries.peek().copied() else {
                break;
            };
            if due > self.iterations {
                break;
            }
            self.retries.pop();
            let described = &self.campaign.description.operations[operation];
            if lock(&self.campaign.progress).tally.has_succeeded(described) {
                continue;
            }
            let due = self.iterations + tries * tries;
            self.retries.push(Reverse((due, tries + 1, operation)));
            let fill = [Fill::Least, Fill::Some][tries as usize % 2];
            let mut sequence = Sequence::default();
            self.compose(|composer, _| composer.append(&mut sequence, operation, fill));
            self.try_mutant(&sequence)?;
        }
        Ok(())
    }

    fn take_turn(&mut self) -> Result<()> {
        let started = Instant::now();
        let id = self.fuzzer.scheduler_mut().next(&mut self.state)?;
        let count = self.state.corpus().count();
        let other = CorpusId(self.state.rand_mut().under(count));
        let parent = self.entry(id)?;
        let other = self.entry(other)?;
        for _ in 0..MUTANTS_PER_TURN {
            let mut mutant = parent.clone();
            self.compose(|composer, values| {
                sequences::mutate(composer, values, &mut mutant, &other);
            });
            if mutant != parent {
                self.try_mutant(&mutant)?;
            }
        }
        self.fuzzer.scheduler_mut().spent[id.0] += started.elapsed();
        Ok(())
    }

    /// Logs an entry's comparisons, and queues a copy with each optional value that it lacks. A
    /// value that is left out cannot be replaced by what the code wants. Each is added alone, since
    /// one that is refused would hide the others.
    fn study(&mut self, entry: &Sequence) -> Result<()> {
        if self.has_comparisons && self.may_send(entry) {
            self.log_comparisons(entry)?;
        }
        let last = entry.requests.len() - 1;
        let Some(operation) = self.campaign.description.find(&entry.requests[last]) else {
            return Ok(());
        };
        let mut composer = Composer {
            description: &self.campaign.description,
            links: &mut self.executor.links,
            patterns: &mut self.patterns,
            rand: self.state.rand_mut(),
        };
        for (parent, name) in composer
            .missing(operation, &entry.requests[last])
            .iter()
            .take(MAX_ADDITIONS)
        {
            let mut fuller = entry.clone();
            composer.add_member(
                operation,
                &mut fuller.requests[last],
                parent,
                name,
                Fill::Most,
            );
            let is_new = self.solver.is_first((operation, parent, name));
            let priority = if is_new {
                Priority::NewField
            } else {
                Priority::Repeat
            };
            self.tasks.add(priority, Task::LogComparisons(fuller));
        }
        Ok(())
    }

    /// Like `evaluate`, and queues the changes that the comparisons suggest.
    fn log_comparisons(&mut self, sequence: &Sequence) -> Result<bool> {
        let (run, exit) = self.executor.execute(sequence, true)?;
        // The service compared real values, so the placeholders for unique values are filled in as they were
        // sent.
        let seen = solve::with_unique_filled_in(sequence, &run.unique);
        run.comparisons
            .iter()
            .for_each(|(_, wanted)| self.values.add_token(wanted));
        let path = run.lines.iter().fold(0_u64, |sum, &line| {
            sum.wrapping_add(libafl_bolts::hash_64_fast(line.into()))
        });
        for (priority, candidate) in self
            .solver
            .candidates(sequence, &seen, &run.comparisons, path)
        {
            self.tasks.add(priority, Task::Try(candidate));
        }
        self.judge(sequence, &run, exit)
    }

    fn may_send(&self, sequence: &Sequence) -> bool {
        !self.campaign.is_stopped()
            && !self.executor.is_paused(sequence)
            && sequences::is_within_limits(sequence)
    }

    fn try_mutant(&mut self, mutant: &Sequence) -> Result<()> {
        self.try_by(mutant, Self::evaluate)
    }

    /// Runs a mutant by means of `run`, and counts it as an iteration.
    fn try_by(
        &mut self,
        mutant: &Sequence,
        run: fn(&mut Self, &Sequence) -> Result<bool>,
    ) -> Result<()> {
        if !self.may_send(mutant) {
            return Ok(());
        }
        self.iterations += 1;
        lock(&self.campaign.progress).mutants = self.iterations;
        if run(self, mutant)? {
            self.last_find = self.iterations;
        }
        self.check_counts();
        Ok(())
    }

    fn check_counts(&self) {
        let stop = &self.campaign.stop;
        let since_find = self.iterations - self.last_find;
        if self.iterations >= stop.iterations.unwrap_or(u64::MAX) {
            self.campaign.end(StopReason::Iterations);
        } else if stop.plateau.is_some_and(|count| since_find >= count) {
            self.campaign.end(StopReason::Plateau);
        }
    }

    /// Runs a sequence, and says whether it joined the corpus.
    fn evaluate(&mut self, sequence: &Sequence) -> Result<bool> {
        if self.campaign.is_stopped() {
            return Ok(false);
        }
        let (run, exit) = self.executor.execute(sequence, false)?;
        self.judge(sequence, &run, exit)
    }

    /// Puts a run through the feedback and the objective, and returns whether it joined the corpus.
    fn judge(&mut self, sequence: &Sequence, run: &Run, exit: ExitKind) -> Result<bool> {
        // Sending stops at a request that needs a value which an earlier reply did not hold, so only the
        // requests that were sent are kept.
        let sent = sequence.requests.iter().take(run.replies.len().max(1));
        let input = SequenceInput(Sequence::new(sent.cloned().collect()));
        let observers = &self.executor.observers;
        let (_, id) = self.fuzzer.evaluate_execution(
            &mut self.state,
            &mut Manager::new(),
            &input,
            observers,
            &exit,
            false,
        )?;
        // The failure has already gone to triage, so LibAFL's copy is dropped to save memory.
        if let Some(solution) = self.state.solutions().first() {
            self.state.solutions_mut().remove(solution)?;
        }
        if id.is_some() {
            self.folder.add(&stored_form(&input.0))?;
            self.tasks
                .add(Priority::NewEntry, Task::Study(input.0.clone()));
        }
        self.count_lines(&input.0, run, id.is_some());
        Ok(id.is_some())
    }

    /// Marks `lines` as reached, and returns those that had not been reached before.
    fn reach(&mut self, lines: &[u32]) -> Vec<u32> {
        let end = lines.iter().max().map_or(0, |&last| last as usize + 1);
        let size = end.max(self.is_line_reached.len());
        self.is_line_reached.resize(size, false);
        let new: Vec<_> = lines
            .iter()
            .copied()
            .filter(|&line| !std::mem::replace(&mut self.is_line_reached[line as usize], true))
            .collect();
        lock(&self.campaign.progress).lines.covered += new.len();
        new
    }

    fn count_lines(&mut self, sequence: &Sequence, run: &Run, is_kept: bool) {
        self.has_seen_lines |= !run.lines.is_empty();
        let new = self.reach(&run.lines);
        let mut progress = lock(&self.campaign.progress);
        progress.lines.total = run.lines_known;
        progress.corpus_size = self.folder.len();
        if !new.is_empty() {
            let bytes = stored_form(sequence);
            let name = if is_kept {
                let path = self.folder.path().join(content_name(&bytes));
                path.display().to_string()
            } else {
                "a failing sequence".to_owned()
            };
            progress.tally.note_first(name, &bytes, self.phase, new);
        }
    }
}
