//! Gets past comparisons by logging their operands and writing one side where the input has the other.

use std::collections::{HashMap, VecDeque};
use std::time::{Duration, Instant};

use anyhow::Result;
use cgfuzz_runner::Fate;
use cgfuzz_runner::session::{Comparison, Operand};
use libafl::corpus::CorpusId;
use libafl_bolts::rands::Rand;

use crate::engine::context::{BatchResult, Origin, StageContext};
use crate::engine::mutators::{Havoc, Patch, PatchFinder};
use crate::engine::scheduler::TURN_TIME;
use crate::engine::time_budget::TimeBudget;
use crate::random::RandExt;

/// An entry with a new edge gets this long to try its patches. Any other gets one turn's time.
const NEW_EDGE_TIME: Duration = Duration::from_millis(6);
/// If crashes or slow runs delay an entry with a new edge, it may go into overtime, up to this total.
const LONGEST: Duration = Duration::from_millis(300);
/// The share of the search's time for the overtime of all entries.
const OVERTIME_SHARE: f64 = 0.1;
const OVERTIME_ADVANCE: Duration = Duration::from_secs(1);
/// How often a patch that ends in a crash is tried again.
const RETRIES: u8 = 3;
const MOST_PATCHES: usize = 2048;
const REMEMBERED_GOALS: usize = 1 << 16;
/// A comparison that some input has satisfied counts as tried this often, so that others come
/// first.
const TRIES_IF_SATISFIED: u32 = 64;

pub struct SolveStage {
    /// How often each `goal` has been tried, so that untried comparisons come first.
    tries: HashMap<(u32, Operand), u32>,
    finder: PatchFinder,
    input: Vec<u8>,
    mutant: Vec<u8>,
    overtime: TimeBudget,
}

impl SolveStage {
    pub fn new() -> Self {
        Self {
            tries: HashMap::new(),
            finder: PatchFinder::default(),
            input: Vec::new(),
            mutant: Vec::new(),
            overtime: TimeBudget::with_advance(OVERTIME_SHARE, OVERTIME_ADVANCE),
        }
    }

    /// Tries each patch on its own, for as long as there is time.
    pub fn first_turn(
        &mut self,
        context: &mut StageContext,
        id: CorpusId,
        mutator: &mut Havoc,
    ) -> Result<()> {
        let has_new_edge = context.entry(id).new_edges > 0;
        let time = if has_new_edge {
            NEW_EDGE_TIME
        } else {
            TURN_TIME
        };
        let count = context.mutants_in(id, time).clamp(16, MOST_PATCHES);
        let patches = self.find(context, id, count, mutator)?;
        let mut waiting: VecDeque<_> = patches.into_iter().map(|patch| (patch, 0)).collect();
        let started = Instant::now();
        while !waiting.is_empty() && !context.is_stopping() {
            let is_overtime = started.elapsed() > time * 4;
            if is_overtime
                && (!has_new_edge || self.overtime.is_used_up() || started.elapsed() > LONGEST)
            {
                break;
            }
            let ran = self.try_patches(context, id, &mut waiting, time)?;
            if is_overtime {
                self.overtime.spent += ran.time;
            }
            if ran.executed == 0 {
                break;
            }
        }
        Ok(())
    }

    /// Runs one batch from the front of `waiting`. A patch that ends in a crash may only have been stopped by
    /// a bug that comes earlier, so it goes to the back, to be tried again with a random byte appended.
    fn try_patches(
        &mut self,
        context: &mut StageContext,
        id: CorpusId,
        waiting: &mut VecDeque<(Patch, u8)>,
        time: Duration,
    ) -> Result<BatchResult> {
        let max_size = context.executor.campaign.max_size;
        context.executor.begin(waiting.len());
        for (patch, crashes) in &*waiting {
            self.mutant.clone_from(&self.input);
            patch.apply(&mut self.mutant, max_size);
            if *crashes > 0 && self.mutant.len() < max_size {
                self.mutant.push(context.rand().next() as u8);
            }
            if !context.executor.push(&self.mutant) {
                break;
            }
        }
        let request = context.request_for(id, time);
        let ran = context.run_batch_with(Origin::Mutant(Some(id)), &request, |_, stop| {
            let is_fatal =
                |fate| !matches!(fate, Fate::Survived | Fate::TimedOut | Fate::OutOfMemory);
            let fate = stop.failure.as_ref().map(|failure| failure.fate);
            if fate.is_some_and(is_fatal)
                && let Some(&(patch, crashes @ ..RETRIES)) = waiting.get(stop.index)
            {
                waiting.push_back((patch, crashes + 1));
            }
        })?;
        waiting.drain(..ran.executed.min(waiting.len()));
        Ok(ran)
    }

    /// Gives the mutator the entry's patches, to stack with each other and with havoc.
    pub fn prepare(
        &mut self,
        context: &mut StageContext,
        id: CorpusId,
        mutator: &mut Havoc,
    ) -> Result<()> {
        let count = context.mutants_in(id, TURN_TIME).clamp(32, 256);
        mutator.patches = self.find(context, id, count, mutator)?;
        Ok(())
    }

    /// Logs the entry's comparisons, and returns about `count` patches, mostly for the least tried ones.
    fn find(
        &mut self,
        context: &mut StageContext,
        id: CorpusId,
        count: usize,
        mutator: &mut Havoc,
    ) -> Result<Vec<Patch>> {
        context.copy_input(id, &mut self.input);
        let mut comparisons = self.log(context, id)?;
        mutator.tokens.harvest(&self.input, &comparisons);
        if self.tries.len() >= REMEMBERED_GOALS {
            self.tries.clear();
        }
        let is_met = |comparison: &&Comparison| comparison.left == comparison.right;
        for met in comparisons.iter().filter(is_met) {
            let tries = self.tries.entry(goal(met)).or_default();
            *tries = (*tries).max(TRIES_IF_SATISFIED);
        }
        comparisons.retain(|comparison| comparison.left != comparison.right);
        comparisons.sort_by_cached_key(|comparison| {
            let tries = self.tries.get(&goal(comparison)).copied().unwrap_or(0) as usize;
            context.rand().under((tries + 1) << 8)
        });
        self.finder.begin(&self.input);
        let mut patches = Vec::new();
        for comparison in &comparisons {
            let before = patches.len();
            self.finder
                .find(&self.input, comparison, context.rand(), &mut patches);
            if patches.len() > before {
                *self.tries.entry(goal(comparison)).or_default() += 1;
            }
            if patches.len() >= count {
                break;
            }
        }
        Ok(patches)
    }

    fn log(&self, context: &mut StageContext, id: CorpusId) -> Result<Vec<Comparison>> {
        let can_log = context.executor.campaign.target.logs_comparisons();
        if can_log && context.log_comparisons(id, &self.input)? {
            return Ok(context.executor.session.comparisons());
        }
        Ok(Vec::new())
    }
}

/// The key under which a comparison's tries are counted: its site and the value that it wants. All
/// comparisons of two integer variables at one site share a key.
fn goal(comparison: &Comparison) -> (u32, Operand) {
    let wanted = if comparison.left_is_constant {
        comparison.left
    } else if comparison.is_bytes {
        comparison.right
    } else {
        Operand::new(&[])
    };
    (comparison.site, wanted)
}
