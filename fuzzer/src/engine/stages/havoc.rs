//! Fills an entry's turn with random mutants. Bandits choose how they are made, how many mutations are
//! stacked, and where in the entry they go, by what has lately found the most.

use std::ops::Range;
use std::time::{Duration, Instant};

use anyhow::Result;
use libafl::corpus::CorpusId;
use libafl::state::HasMaxSize;

use crate::engine::bandit::Bandit;
use crate::engine::campaign::Campaign;
use crate::engine::context::{BatchResult, StageContext};
use crate::engine::mutators::{Havoc, Mix, Recipe, is_text};
use crate::engine::progress::MutationProgress;
use crate::engine::solver::Solver;
use crate::engine::techniques::{Technique, Techniques};
use crate::random::RandExt;

/// The size limit that a search starts with.
const FIRST_SIZE_LIMIT: usize = 64;
/// The size limit grows by an eighth whenever this many turns pass without a find.
const STALL: u32 = 20;
/// The target samples edge frequencies about this often, and for at most one run in eight.
const SAMPLING_GAP: Duration = Duration::from_micros(50);
/// About what one mutation costs. No more time goes into a mutant than into its run.
const MUTATION_COST: Duration = Duration::from_nanos(200);
/// About what it costs to make a mutant by tokens.
const EDIT_COST: Duration = Duration::from_nanos(1500);
/// A window reaches up to this far before an entry's focus, and this far after it.
const WINDOW: Range<usize> = 16..128;

/// How the mutants of one turn are made.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
enum Strategy {
    Havoc(Mix),
    Technique(Technique),
}

/// Each mix, with its weight for binary entries and for text before any has found something.
const MIXES: [(Mix, [f64; 2]); 5] = [
    (Mix::Values, [2.0, 0.4]),
    (Mix::Text, [0.4, 1.5]),
    (Mix::Blocks, [1.0, 1.5]),
    (Mix::Comparisons, [0.5, 0.5]),
    (Mix::Syntax, [0.0, 5.0]),
];

/// Mutations are made one on top of another. The input runs after every `stride` of them, `runs` times in all.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
struct Stack {
    stride: usize,
    runs: usize,
}

/// Each stack, with its weight for binary entries and for text. A text seldom parses after many changes, while a
/// binary record often needs several new fields at once.
const STACKS: [(Stack, [f64; 2]); 7] = [
    (Stack { stride: 1, runs: 1 }, [0.6, 1.5]),
    (Stack { stride: 1, runs: 4 }, [0.8, 0.8]),
    (Stack { stride: 2, runs: 1 }, [1.0, 1.5]),
    (Stack { stride: 4, runs: 1 }, [1.5, 1.0]),
    (Stack { stride: 8, runs: 1 }, [1.5, 0.3]),
    (
        Stack {
            stride: 16,
            runs: 2,
        },
        [1.0, 0.1],
    ),
    (
        Stack {
            stride: 32,
            runs: 2,
        },
        [0.4, 0.05],
    ),
];

/// How much longer than their parent a turn's mutants may be. Long ones run slowly, but some code needs them.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
enum Growth {
    ByAQuarter,
    Double,
    ToSizeLimit,
}

const GROWTHS: [(Growth, f64); 3] = [
    (Growth::ByAQuarter, 2.0),
    (Growth::Double, 1.0),
    (Growth::ToSizeLimit, 0.5),
];
/// Even the shortest entry may grow by this many bytes.
const LEAST_GROWTH: usize = 32;

/// The choices for one kind of entry. Text and binary entries need different ones, and a target may have both.
struct Bandits {
    strategies: Bandit<Strategy>,
    stacks: Bandit<Stack>,
    growths: Bandit<Growth>,
    /// Whether mutations keep to a window around the entry's focus.
    focuses: Bandit<bool>,
}

impl Bandits {
    fn new(campaign: &Campaign, techniques: &Techniques, is_for_text: bool) -> Self {
        let is_on = |mix| mix != Mix::Syntax || campaign.uses(Technique::Syntax);
        let mixes = MIXES.into_iter().filter(|&(mix, _)| is_on(mix));
        let mixes =
            mixes.map(|(mix, weights)| (Strategy::Havoc(mix), weights[usize::from(is_for_text)]));
        let others = techniques
            .offered(is_for_text)
            .map(|(technique, bias)| (Strategy::Technique(technique), bias));
        let focus = if campaign.uses(Technique::Focus) {
            1.0
        } else {
            0.0
        };
        Self {
            strategies: Bandit::new(mixes.chain(others)),
            stacks: Bandit::new(
                STACKS.map(|(stack, weights)| (stack, weights[usize::from(is_for_text)])),
            ),
            growths: Bandit::new(GROWTHS),
            focuses: Bandit::new([
                (false, 1.0),
                (true, focus * if is_for_text { 1.0 } else { 1.5 }),
            ]),
        }
    }
}

pub struct HavocStage {
    /// For binary entries, and for text.
    bandits: [Bandits; 2],
    size_limit: usize,
    /// The turns without a find since the size limit last grew.
    stalled: u32,
    parent: Vec<u8>,
    /// The part of the parent that is being mutated, and the whole mutant if that part is not all of it.
    part: Vec<u8>,
    whole: Vec<u8>,
    /// For each mutant of the batch.
    recipes: Vec<Recipe>,
}

impl HavocStage {
    pub fn new(campaign: &Campaign, techniques: &Techniques) -> Self {
        Self {
            bandits: [false, true]
                .map(|is_for_text| Bandits::new(campaign, techniques, is_for_text)),
            size_limit: FIRST_SIZE_LIMIT,
            stalled: 0,
            parent: Vec::new(),
            part: Vec::new(),
            whole: Vec::new(),
            recipes: Vec::new(),
        }
    }

    pub fn progress(&self) -> MutationProgress {
        let tallies = |bandits: &Bandits| {
            [
                bandits.strategies.tallies(),
                bandits.stacks.tallies(),
                bandits.growths.tallies(),
                bandits.focuses.tallies(),
            ]
        };
        MutationProgress {
            size_limit: self.size_limit,
            turns: self.bandits.iter().flat_map(tallies).collect(),
            menus: Vec::new(),
        }
    }

    pub fn resume(&mut self, progress: &MutationProgress) {
        self.size_limit = progress
            .size_limit
            .clamp(FIRST_SIZE_LIMIT, cgfuzz_base::files::MAX_INPUT);
        for (bandits, [strategies, stacks, growths, focuses]) in
            self.bandits.iter_mut().zip(progress.turns.as_chunks().0)
        {
            bandits.strategies.resume(strategies);
            bandits.stacks.resume(stacks);
            bandits.growths.resume(growths);
            bandits.focuses.resume(focuses);
        }
    }

    pub fn perform(
        &mut self,
        context: &mut StageContext,
        id: CorpusId,
        mutator: &mut Havoc,
        solver: &mut Solver,
        techniques: &mut Techniques,
    ) -> Result<()> {
        let started = Instant::now();
        context.copy_input(id, &mut self.parent);
        let kind = usize::from(is_text(&self.parent));
        // On the quickest targets, bytes give several runs in the time that one edit of tokens takes.
        let run = context.worker.pace.usual_cost();
        let syntax = run.div_duration_f64(run + EDIT_COST).max(0.05);
        let scale = |strategy| {
            if strategy == Strategy::Havoc(Mix::Syntax) {
                syntax
            } else {
                1.0
            }
        };
        let strategies = &mut self.bandits[kind].strategies;
        let mix = loop {
            match strategies.choose_scaled(context.rand(), scale) {
                Strategy::Havoc(mix) => break mix,
                strategy @ Strategy::Technique(technique) => {
                    if let Some(worth) =
                        techniques.perform(technique, context, id, mutator, solver)?
                    {
                        strategies.record(strategy, started.elapsed().as_secs_f64(), worth);
                        return Ok(());
                    }
                }
            }
        };
        let turns = if mix == Mix::Comparisons {
            solver.prepare(context, id, &self.parent, mutator)?
        } else {
            1
        };
        let growth = self.bandits[kind].growths.choose(context.rand());
        let stack = self.bandits[kind].stacks.choose(context.rand());
        // A patch has its own place.
        let window = self.window(context, id).filter(|_| mix != Mix::Comparisons);
        let is_focused = window.is_some() && self.bandits[kind].focuses.choose(context.rand());
        let part = window.clone().filter(|_| is_focused);
        mutator.begin_turn(mix, &self.parent, part.clone(), |donor| {
            context.copy_donor(donor);
        });
        // Edits of tokens need to see the whole text, for its brackets.
        let part = part
            .filter(|_| mix != Mix::Syntax)
            .unwrap_or(0..self.parent.len());
        let size_limit = self
            .size_limit_for(growth)
            .min(context.executor.campaign.max_size);
        context
            .state
            .set_max_size(size_limit.saturating_sub(self.parent.len() - part.len()));
        context.executor.begin(context.mutants_in(id, turns));
        self.fill(context, mutator, stack, part);
        if context.executor.session.batch_len() == 0 {
            // Other workers have claimed all that is left of --iterations, so wait instead of spinning.
            std::thread::sleep(Duration::from_millis(1));
        }
        let ran = context.run_mutants_of(id, turns)?;
        let finds = ran
            .finds
            .iter()
            .map(|&(index, worth)| (self.recipes[index], worth));
        mutator.end_turn(&finds.collect::<Vec<_>>());
        let (bandits, seconds) = (&mut self.bandits[kind], started.elapsed().as_secs_f64());
        bandits
            .strategies
            .record(Strategy::Havoc(mix), seconds, ran.worth());
        bandits.stacks.record(stack, seconds, ran.worth());
        bandits.growths.record(growth, seconds, ran.worth());
        if window.is_some() {
            bandits.focuses.record(is_focused, seconds, ran.worth());
        }
        self.learn(context, id, &ran);
        Ok(())
    }

    fn size_limit_for(&self, growth: Growth) -> usize {
        let size = self.parent.len();
        let wanted = match growth {
            Growth::ByAQuarter => size + size / 4,
            Growth::Double => 2 * size,
            Growth::ToSizeLimit => self.size_limit.max(2 * size),
        };
        wanted.max(size + LEAST_GROWTH)
    }

    /// The bytes around the change that made the entry a find. What follows that change is now read by new code.
    fn window(&self, context: &mut StageContext, id: CorpusId) -> Option<Range<usize>> {
        let focus = context.entry(id).focus.clone()?;
        let rand = context.rand();
        let start = focus.start.saturating_sub(rand.span(WINDOW.start));
        let end = (focus.end + 4 + rand.span(WINDOW.end)).min(self.parent.len());
        (start < end && (end - start) * 2 <= self.parent.len()).then_some(start..end)
    }

    /// Fills the batch with mutants of `self.parent` that differ from it only in `part`.
    fn fill(
        &mut self,
        context: &mut StageContext,
        mutator: &mut Havoc,
        stack: Stack,
        part: Range<usize>,
    ) {
        let parent = &self.parent;
        let affordable = context
            .worker
            .pace
            .usual_cost()
            .div_duration_f64(MUTATION_COST) as usize;
        let stride = stack.stride.min(affordable).max(1);
        let (started, turn) = (Instant::now(), context.turn());
        let runs = stack.runs * stack.stride / stride;
        self.recipes.clear();
        loop {
            parent[part.clone()].clone_into(&mut self.part);
            let mut recipe = 0;
            for run in 0..runs {
                for step in 0..stride {
                    mutator.step(context.state, &mut self.part, run + step == 0);
                }
                recipe |= mutator.take_recipe();
                let mutant = if part.len() == parent.len() {
                    &self.part
                } else {
                    parent[..part.start].clone_into(&mut self.whole);
                    self.whole.extend_from_slice(&self.part);
                    self.whole.extend_from_slice(&parent[part.end..]);
                    &self.whole
                };
                if !context.executor.push(mutant) {
                    return;
                }
                self.recipes.push(recipe);
                // A quick target runs a mutant in less time than it takes to make one.
                if self.recipes.len().is_multiple_of(64) && started.elapsed() > turn {
                    return;
                }
            }
        }
    }

    /// Updates the costs and the size limit from a batch that has run.
    fn learn(&mut self, context: &mut StageContext, id: CorpusId, ran: &BatchResult) {
        if ran.executed == 0 {
            return;
        }
        let cost = ran.time / ran.executed as u32;
        let entry = context.scheduler_mut().entry_mut(id);
        entry.mutant_cost = (entry.mutant_cost + cost) / 2;
        context.worker.pace.note(cost);
        self.stalled = if ran.worth() > 0.0 {
            0
        } else {
            self.stalled + 1
        };
        if self.stalled >= STALL {
            self.stalled = 0;
            self.size_limit =
                (self.size_limit + self.size_limit / 8).min(context.executor.campaign.max_size);
        }
        let interval = SAMPLING_GAP.div_duration_f64(context.worker.pace.usual_cost()) as u32;
        context
            .executor
            .session
            .sample_frequencies(interval.clamp(8, 256).next_power_of_two());
    }
}
