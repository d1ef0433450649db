//! Chooses the entry to fuzz next. It deals in slices of time, not in runs, so a slow entry, or one
//! whose mutants keep crashing, costs no more than a quick one.
//!
//! LibAFL's power schedules do not fit: they count path frequencies on evaluated inputs, and a batch
//! hides nearly all of its inputs from LibAFL. Here the target samples edge frequencies itself.

use std::collections::VecDeque;
use std::time::{Duration, Instant};

use libafl::corpus::{Corpus, CorpusId};
use libafl::schedulers::Scheduler;
use libafl::state::{HasCorpus, HasRand};
use libafl::{Error, HasMetadata};
use libafl_bolts::rands::Rand;

use super::context::with_input;
use super::feedback::Discovery;
use super::observer::Feature;
use super::types::{Input, State};
use crate::random::RandExt;

/// The time that one turn of an entry gets.
pub const TURN_TIME: Duration = Duration::from_millis(1);
/// Weights are recomputed no more often than this, nor for more than a fiftieth of the time.
const REFRESH_INTERVAL: Duration = Duration::from_millis(10);
const REFRESH_FACTOR: u32 = 50;
/// An entry's weight halves once this much time has been spent on it without a find.
const FATIGUE: Duration = Duration::from_millis(8);
/// The factor on the weight of an entry that brought no new edge and is not the best for any edge.
const UNFAVOURED: f64 = 0.1;

#[derive(Debug, Default)]
pub struct CorpusEntry {
    /// The features that it was the first to have. A shorter input may replace it only if it has
    /// them too.
    pub own_features: Box<[Feature]>,
    pub new_edges: usize,
    pub size: usize,
    /// The time of one run of the entry.
    pub cost: Duration,
    /// The mean time of one of its mutants, with their crashes and hangs.
    pub mutant_cost: Duration,
    pub turns: u32,
    /// The time spent on it without success: each turn adds to it, and each find halves it.
    idle: Duration,
}

impl CorpusEntry {
    /// Lower is better: small and fast.
    fn burden(&self) -> f64 {
        (self.cost.as_secs_f64() + 1e-6) * (self.size + 8) as f64
    }
}

#[derive(Debug)]
pub struct CostScheduler {
    /// By corpus id; entries are replaced, never removed.
    entries: Vec<CorpusEntry>,
    /// For each edge, the entry with the least burden that takes it.
    best: Vec<Option<u32>>,
    /// The edges that have a best entry, so that a refresh need not walk the whole map.
    reached: Vec<u32>,
    /// Finds that have not had a turn.
    fresh: VecDeque<usize>,
    cumulative_weights: Vec<f64>,
    refresh_due: Instant,
}

impl CostScheduler {
    pub fn new() -> Self {
        Self {
            entries: Vec::new(),
            best: Vec::new(),
            reached: Vec::new(),
            fresh: VecDeque::new(),
            cumulative_weights: Vec::new(),
            refresh_due: Instant::now(),
        }
    }

    pub fn len(&self) -> usize {
        self.entries.len()
    }

    pub fn entry(&self, id: CorpusId) -> &CorpusEntry {
        &self.entries[id.0]
    }

    pub fn entry_mut(&mut self, id: CorpusId) -> &mut CorpusEntry {
        &mut self.entries[id.0]
    }

    /// Gives a find its first turn soon, while its surroundings are unexplored.
    pub fn schedule_soon(&mut self, id: CorpusId) {
        if self.entries[id.0].new_edges > 0 {
            self.fresh.push_front(id.0);
        } else {
            self.fresh.push_back(id.0);
        }
    }

    /// Makes the entry the best for each of `edges` whose best entry so far has a greater burden.
    fn rate(&mut self, id: CorpusId, edges: impl Iterator<Item = u32>) {
        let burden = self.entries[id.0].burden();
        for edge in edges {
            self.best
                .resize(self.best.len().max(edge as usize + 1), None);
            let best = &mut self.best[edge as usize];
            if best.is_none() {
                self.reached.push(edge);
            }
            if best.is_none_or(|rival| burden < self.entries[rival as usize].burden()) {
                *best = Some(id.0 as u32);
            }
        }
    }

    pub fn charge(&mut self, id: CorpusId, time: Duration) {
        let entry = &mut self.entries[id.0];
        entry.turns += 1;
        entry.idle += time;
    }

    /// Notes that a mutant of the entry was a find.
    pub fn reward(&mut self, id: CorpusId) {
        self.entries[id.0].idle /= 2;
    }

    /// Recomputes the weights if that is due, from how often each edge has been taken.
    pub fn refresh(&mut self, frequency: impl Fn(u32) -> u32) {
        let started = Instant::now();
        if started < self.refresh_due && !self.cumulative_weights.is_empty() {
            return;
        }
        // For each entry, the frequency of the rarest edge that it is the best for.
        let mut rarest_led = vec![None::<u32>; self.entries.len()];
        let mut commonest = 1;
        for &edge in &self.reached {
            let (count, Some(best)) = (frequency(edge), self.best[edge as usize]) else {
                continue;
            };
            let rarest = &mut rarest_led[best as usize];
            *rarest = Some(rarest.map_or(count, |rarest| rarest.min(count)));
            commonest = commonest.max(count);
        }
        // The score of an edge: 1 for the commonest, and 1 more for each halving of the frequency.
        let surprise = |count: u32| {
            1.0 + ((f64::from(commonest) + 1.0) / (f64::from(count.min(commonest)) + 1.0)).log2()
        };
        let mut total = 0.0;
        self.cumulative_weights.clear();
        for (entry, led) in self.entries.iter().zip(rarest_led) {
            let own = entry.own_features.iter().take(8);
            let rarest = own.map(|&(edge, _)| frequency(edge)).chain(led).min();
            let rarity = surprise(rarest.unwrap_or(commonest)).powi(2);
            let is_favoured = led.is_some() || entry.new_edges > 0;
            let favour = if is_favoured { 1.0 } else { UNFAVOURED };
            let fatigue = entry.idle.div_duration_f64(FATIGUE);
            let freshness = (1.0 + 3.0 * fatigue).sqrt().recip();
            // An entry whose single run outlasts a turn gets fewer turns, so that it takes no more time.
            let cost = entry.mutant_cost.max(entry.cost);
            let overrun = cost.div_duration_f64(TURN_TIME).max(1.0);
            total += rarity * favour * freshness / overrun;
            self.cumulative_weights.push(total);
        }
        self.refresh_due =
            Instant::now() + REFRESH_INTERVAL.max(started.elapsed() * REFRESH_FACTOR);
    }

    /// An entry at random, by weight.
    pub fn sample(&self, rand: &mut impl Rand) -> CorpusId {
        let point = rand.next_float() * self.cumulative_weights.last().unwrap_or(&0.0);
        let index = self.cumulative_weights.partition_point(|&sum| sum < point);
        CorpusId(index.min(self.entries.len() - 1))
    }
}

impl Scheduler<Input, State> for CostScheduler {
    fn on_add(&mut self, state: &mut State, id: CorpusId) -> Result<(), Error> {
        let testcase = state.corpus().get(id)?;
        let discovery = testcase.borrow_mut().remove_metadata::<Discovery>();
        let discovery = *discovery.unwrap_or_default();
        self.entries.push(CorpusEntry {
            own_features: discovery.own_features.into(),
            new_edges: discovery.new_edges,
            size: with_input(state, id, <[u8]>::len),
            cost: discovery.cost,
            mutant_cost: discovery.cost,
            ..CorpusEntry::default()
        });
        self.rate(id, discovery.edges.into_iter());
        Ok(())
    }

    fn next(&mut self, state: &mut State) -> Result<CorpusId, Error> {
        let fresh = if state.rand_mut().one_in(2) {
            self.fresh.pop_front()
        } else {
            None
        };
        let id = fresh.map_or_else(|| self.sample(state.rand_mut()), CorpusId);
        self.set_current_scheduled(state, Some(id))?;
        Ok(id)
    }

    fn set_current_scheduled(
        &mut self,
        state: &mut State,
        id: Option<CorpusId>,
    ) -> Result<(), Error> {
        *state.corpus_mut().current_mut() = id;
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use libafl_bolts::rands::StdRand;

    use super::*;

    const QUICK: Duration = Duration::from_micros(10);

    /// Each entry is given as the one edge that it takes, its size and its cost.
    fn scheduler_of(entries: [(u32, usize, Duration); 2]) -> CostScheduler {
        let mut scheduler = CostScheduler::new();
        for (id, (edge, size, cost)) in entries.into_iter().enumerate() {
            scheduler.entries.push(CorpusEntry {
                size,
                cost,
                ..CorpusEntry::default()
            });
            scheduler.rate(CorpusId(id), [edge].into_iter());
        }
        scheduler
    }

    /// The percentage of the turns that go to the second entry.
    fn share_of_second(mut scheduler: CostScheduler, edge_frequencies: [u32; 2]) -> usize {
        scheduler.refresh(|edge| edge_frequencies[edge as usize]);
        let mut rand = StdRand::with_seed(1);
        (0..10_000)
            .filter(|_| scheduler.sample(&mut rand) == CorpusId(1))
            .count()
            / 100
    }

    #[test]
    fn the_entry_with_the_rarer_edge_gets_more_turns() {
        let equals = || scheduler_of([(0, 10, QUICK), (1, 10, QUICK)]);
        assert!((45..55).contains(&share_of_second(equals(), [1000, 1000])));
        assert!(share_of_second(equals(), [1000, 1]) > 95);
    }

    #[test]
    fn of_two_entries_with_one_edge_the_smaller_is_favoured_and_the_other_not_starved() {
        let scheduler = scheduler_of([(0, 100, QUICK), (0, 10, QUICK)]);
        assert!((85..95).contains(&share_of_second(scheduler, [1, 1])));
    }

    #[test]
    fn a_slow_entry_gets_fewer_turns_and_so_the_same_time() {
        let scheduler = scheduler_of([(0, 10, QUICK), (1, 10, TURN_TIME * 9)]);
        assert!((8..12).contains(&share_of_second(scheduler, [1, 1])));
    }

    #[test]
    fn time_without_a_find_lowers_the_weight_and_finds_restore_it() {
        let share_after = |finds: usize| {
            let mut scheduler = scheduler_of([(0, 10, QUICK), (1, 10, QUICK)]);
            scheduler.charge(CorpusId(1), FATIGUE);
            (0..finds).for_each(|_| scheduler.reward(CorpusId(1)));
            share_of_second(scheduler, [1, 1])
        };
        assert!((30..36).contains(&share_after(0)));
        assert!((47..53).contains(&share_after(10)));
    }

    #[test]
    fn a_find_with_a_new_edge_goes_before_one_with_a_new_hit_count() {
        let mut scheduler = scheduler_of([(0, 10, QUICK), (1, 10, QUICK)]);
        scheduler.entry_mut(CorpusId(1)).new_edges = 1;
        scheduler.schedule_soon(CorpusId(0));
        scheduler.schedule_soon(CorpusId(1));
        assert_eq!(scheduler.fresh, [1, 0]);
    }
}
