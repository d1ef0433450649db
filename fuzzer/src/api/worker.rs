//! The search itself: first every operation with what it needs, then turns of corpus entries.

use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use cgfuzz_runner::service::sequence::UNIQUE;
use cgfuzz_runner::service::{Run, Sequence};
use cgfuzz_triage::files::content_name;
use cgfuzz_triage::locking::lock;
use cgfuzz_triage::pipeline::Intake;
use libafl::corpus::{Corpus, CorpusId, InMemoryCorpus};
use libafl::fuzzer::{ExecutionProcessor, HasScheduler};
use libafl::schedulers::Scheduler;
use libafl::state::{HasCorpus, HasRand, HasSolutions, StdState};
use libafl_bolts::rands::StdRand;

use super::compose::Composer;
use super::executor::ServiceExecutor;
use super::generate::Fill;
use super::parts::{FairScheduler, Fuzzer, Input, Manager, NewFeatures, State, UnseenFault};
use super::solve::{self, Solver};
use super::values::ValueMutator;
use super::{Campaign, Start, sequences};
use crate::corpus::CorpusFolder;
use crate::coverage::Phase;
use crate::engine::{Dice, StopReason};

const MUTANTS_PER_TURN: usize = 8;

struct Worker {
    campaign: Arc<Campaign>,
    fuzzer: Fuzzer,
    state: State,
    executor: ServiceExecutor,
    values: ValueMutator,
    solver: Solver,
    /// The entries whose comparisons have not been looked at.
    unsolved: Vec<CorpusId>,
    folder: CorpusFolder,
    is_line_reached: Vec<bool>,
    has_seen_lines: bool,
    phase: Phase,
    iterations: u64,
    last_find: u64,
}

pub fn run(campaign: &Arc<Campaign>, start: Start, intake: Intake) -> Result<()> {
    let (mut feedback, mut objective) = (NewFeatures::default(), UnseenFault);
    let (rand, corpus, solutions) =
        (StdRand::with_seed(campaign.rng_seed), InMemoryCorpus::new(), InMemoryCorpus::new());
    let mut worker = Worker {
        campaign: Arc::clone(campaign),
        state: StdState::new(rand, corpus, solutions, &mut feedback, &mut objective)?,
        fuzzer: Fuzzer::new(FairScheduler::default(), feedback, objective),
        executor: ServiceExecutor::new(campaign, intake),
        values: ValueMutator::new(campaign.rng_seed),
        solver: Solver::default(),
        unsolved: Vec::new(),
        folder: start.folder,
        is_line_reached: Vec::new(),
        has_seen_lines: false,
        phase: Phase::Seeds,
        iterations: 0,
        last_find: 0,
    };
    start.tokens.iter().for_each(|token| worker.values.add_token(&String::from_utf8_lossy(token)));
    campaign.service.unsettle_lines();
    worker.reach(&campaign.service.lines().startup);
    match worker.search(&start.sequences) {
        Err(error) if matches!(error.downcast_ref(), Some(cgfuzz_runner::Error::Cancelled)) => Ok(()),
        result => result,
    }
}

impl Worker {
    fn search(&mut self, stored: &[Sequence]) -> Result<()> {
        self.try_every_operation()?;
        self.check_access()?;
        self.check_agent();
        stored.iter().try_for_each(|sequence| self.evaluate(sequence).map(drop))?;
        self.phase = Phase::Fuzzing;
        let has_comparisons = self.campaign.service.has_comparisons();
        self.check_counts();
        while !self.campaign.is_stopped() {
            lock(&self.campaign.progress).rounds += 1;
            let before = self.iterations;
            match self.unsolved.pop() {
                Some(id) if has_comparisons => self.solve(id)?,
                _ if self.state.corpus().is_empty() || self.state.rand_mut().one_in(8) => self.invent()?,
                _ => self.take_turn()?,
            }
            if self.iterations == before && self.unsolved.is_empty() {
                std::thread::sleep(Duration::from_millis(1)); // every operation may be resting
            }
        }
        Ok(())
    }

    fn compose<T>(&mut self, work: impl FnOnce(&mut Composer, &mut ValueMutator) -> T) -> T {
        let (description, links, rand) =
            (&self.campaign.description, &mut self.executor.links, self.state.rand_mut());
        work(&mut Composer { description, links, rand }, &mut self.values)
    }

    /// The first pass also learns what replies hold, so the second can link what the first could not.
    fn try_every_operation(&mut self) -> Result<()> {
        for fill in [Fill::Least, Fill::Most] {
            for operation in 0..self.campaign.description.operations.len() {
                let mut sequence = Sequence::default();
                self.compose(|composer, _| composer.append(&mut sequence, operation, fill));
                self.evaluate(&sequence)?;
            }
        }
        Ok(())
    }

    fn check_access(&self) -> Result<()> {
        let mut progress = lock(&self.campaign.progress);
        let url = &self.campaign.service.spec().url;
        ensure!(
            !progress.tally.is_all(401),
            "{url} answered 401 to every request; give valid credentials with --bearer-env, --basic-env, --api-key-env or --header"
        );
        let statuses = progress.tally.statuses.values();
        let refused =
            statuses.filter(|counts| counts.keys().all(|status| matches!(status, 401 | 403))).count();
        if progress.tally.is_all(404) {
            let hint = self
                .campaign
                .description
                .base_path()
                .map(|(path, _)| format!(", which in the description is {path}"));
            progress.warnings.push(format!(
                "every request was answered 404; --url must end with the API's base path{}",
                hint.unwrap_or_default()
            ));
        } else if refused > 0 {
            progress
                .warnings
                .push(format!("{refused} of the operations answered only 401 or 403; check the credentials"));
        }
        Ok(())
    }

    /// An agent in the wrong process, or on the wrong code, leaves the search blind.
    fn check_agent(&self) {
        if self.has_seen_lines || self.campaign.is_stopped() || !self.campaign.service.has_lines() {
            return;
        }
        let advice = if self.campaign.service.has_comparisons() {
            "name the service's packages with --instrument, and under `cgfuzz agent` serve from one process, without a reloader"
        } else {
            "check that it is in the process that answers, and measures the service's code"
        };
        lock(&self.campaign.progress)
            .warnings
            .push(format!("the agent saw no request run any line; {advice}"));
    }

    fn entry(&self, id: CorpusId) -> Result<Sequence> {
        Ok(self.state.corpus().cloned_input_for_id(id)?.0)
    }

    /// A few operations on one object, made from the description alone.
    fn invent(&mut self) -> Result<()> {
        for _ in 0..MUTANTS_PER_TURN {
            let sequence = self.compose(|composer, _| {
                let (mut sequence, first) = (Sequence::default(), composer.any_operation());
                composer.append(&mut sequence, first, Fill::Some);
                let relatives = composer.relatives(&composer.description.operations[first].template.path);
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

    fn take_turn(&mut self) -> Result<()> {
        let (started, id) = (Instant::now(), self.fuzzer.scheduler_mut().next(&mut self.state)?);
        let count = self.state.corpus().count();
        let other = CorpusId(self.state.rand_mut().under(count));
        let (parent, other) = (self.entry(id)?, self.entry(other)?);
        for _ in 0..MUTANTS_PER_TURN {
            let mut mutant = parent.clone();
            self.compose(|composer, values| sequences::mutate(composer, values, &mut mutant, &other));
            if mutant != parent {
                self.try_mutant(&mutant)?;
            }
        }
        self.fuzzer.scheduler_mut().spent[id.0] += started.elapsed();
        Ok(())
    }

    fn solve(&mut self, id: CorpusId) -> Result<()> {
        let entry = self.entry(id)?;
        self.solve_sequence(&entry)?;
        // The code compares the default of a value that was left out, which leaves nothing to replace.
        let mut full = entry.clone();
        if let Some(last) = full.requests.last_mut() {
            self.compose(|composer, _| composer.complete(last));
        }
        if full != entry && sequences::is_within_limits(&full) { self.solve_sequence(&full) } else { Ok(()) }
    }

    fn solve_sequence(&mut self, entry: &Sequence) -> Result<()> {
        if self.campaign.is_stopped() || self.executor.is_resting(entry) {
            return Ok(());
        }
        let word: String =
            (0..UNIQUE.len()).map(|_| char::from(b'a' + self.state.rand_mut().under(26) as u8)).collect();
        let seen = solve::spelled_out(entry, &word);
        let (run, _) = self.executor.execute(&seen, true)?;
        run.comparisons.iter().for_each(|(_, wanted)| self.values.add_token(wanted));
        let path = run
            .lines
            .iter()
            .fold(0_u64, |sum, &line| sum.wrapping_add(libafl_bolts::hash_64_fast(line.into())));
        for candidate in self.solver.candidates(entry, &seen, &run.comparisons, path) {
            self.try_mutant(&candidate)?;
        }
        Ok(())
    }

    fn try_mutant(&mut self, mutant: &Sequence) -> Result<()> {
        if self.campaign.is_stopped()
            || self.executor.is_resting(mutant)
            || !sequences::is_within_limits(mutant)
        {
            return Ok(());
        }
        self.iterations += 1;
        if self.evaluate(mutant)? {
            self.last_find = self.iterations;
        }
        self.check_counts();
        Ok(())
    }

    fn check_counts(&self) {
        let stop = &self.campaign.stop;
        if stop.iterations.is_some_and(|count| self.iterations >= count) {
            self.campaign.end(StopReason::Iterations);
        } else if stop.plateau.is_some_and(|count| self.iterations - self.last_find >= count) {
            self.campaign.end(StopReason::Plateau);
        }
    }

    /// Runs a sequence, and says whether it joined the corpus.
    fn evaluate(&mut self, sequence: &Sequence) -> Result<bool> {
        if self.campaign.is_stopped() {
            return Ok(false);
        }
        let (run, exit) = self.executor.execute(sequence, false)?;
        // What came after a missing link was never sent.
        let input =
            Input(Sequence::new(sequence.requests.iter().take(run.replies.len().max(1)).cloned().collect()));
        let observers = &self.executor.observers;
        let (_, id) = self.fuzzer.evaluate_execution(
            &mut self.state,
            &mut Manager::new(),
            &input,
            observers,
            &exit,
            false,
        )?;
        // Triage has stored the solution.
        if let Some(solution) = self.state.solutions().first() {
            self.state.solutions_mut().remove(solution)?;
        }
        if let Some(id) = id {
            self.folder.add(&input.0.to_bytes())?;
            self.unsolved.push(id);
        }
        self.count_lines(&input.0, &run, id.is_some());
        Ok(id.is_some())
    }

    /// Returns the lines that nothing had reached.
    fn reach(&mut self, lines: &[u32]) -> Vec<u32> {
        let size = lines.iter().max().map_or(0, |&last| last as usize + 1).max(self.is_line_reached.len());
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
        (progress.lines.total, progress.corpus_size) = (run.lines_known, self.folder.len());
        if !new.is_empty() {
            let bytes = sequence.to_bytes();
            let name = if is_kept {
                self.folder.path().join(content_name(&bytes)).display().to_string()
            } else {
                "a failing sequence".to_owned()
            };
            progress.tally.note_first(name, &bytes, self.phase, new);
        }
    }
}
