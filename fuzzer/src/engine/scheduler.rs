//! Chooses the entry to fuzz next. It deals in slices of time, not in runs, so a slow entry, or one
//! whose mutants keep crashing, costs no more than a quick one.
//!
//! LibAFL's power schedules do not fit: they count path frequencies on evaluated inputs, and a batch
//! hides nearly all of its inputs from LibAFL. Here the target samples edge frequencies itself.

use std::cmp::Reverse;
use std::time::{Duration, Instant};

use cgfuzz_runner::session::Measure;
use libafl::corpus::{Corpus, CorpusId};
use libafl::schedulers::Scheduler;
use libafl::state::{HasCorpus, HasRand};
use libafl::{Error, HasMetadata};
use libafl_bolts::rands::Rand;

use super::entry::CorpusEntry;
use super::feedback::Discovery;
use super::ratings::Ratings;
use super::storage::with_input;
use super::types::{Input, State};
use super::weights;
use crate::random::RandExt;

/// Weights are recomputed no more often than this, nor for more than a fiftieth of the time.
const REFRESH_INTERVAL: Duration = Duration::from_millis(10);
const REFRESH_FACTOR: u32 = 50;
/// A measure may keep this many entries more than the edges do. Past that, its most tired ones are culled.
const SPARE_ENTRIES: usize = 256;
/// This many more may wait for the solver, since one table can match hundreds of rows at once.
const WAITING_MATCHES: usize = 1024;

/// The entries that are kept for one reason: for their edges, or for their records on one measure.
#[derive(Default)]
struct Pool {
    /// Finds that have not had a turn, the latest last.
    fresh: Vec<usize>,
    /// Each entry, with the sum of its weight and of those before it.
    weighted: Vec<(usize, f64)>,
}

impl Pool {
    fn add(&mut self, id: usize, weight: f64) {
        self.weighted.push((id, self.total() + weight));
    }

    fn total(&self) -> f64 {
        self.weighted.last().map_or(0.0, |&(_, sum)| sum)
    }

    fn draw(&self, rand: &mut impl Rand) -> Option<usize> {
        let point = rand.next_float() * self.total();
        let index = self.weighted.partition_point(|&(_, sum)| sum < point);
        self.weighted.get(index).map(|&(id, _)| id)
    }
}

fn pool_of(measure: Option<Measure>) -> usize {
    measure.map_or(0, |measure| 1 + measure as usize)
}

pub struct CostScheduler {
    pub ratings: Ratings,
    pools: [Pool; 1 + Measure::ALL.len()],
    /// The measure on which the current turn's mutants are scored.
    pub measure: Option<Measure>,
    refresh_due: Instant,
}

impl CostScheduler {
    pub fn new() -> Self {
        Self {
            ratings: Ratings::default(),
            pools: Default::default(),
            measure: None,
            refresh_due: Instant::now(),
        }
    }

    /// How many entries there have been, culled ones included.
    pub fn len(&self) -> usize {
        self.ratings.entries.len()
    }

    pub fn entry(&self, id: CorpusId) -> &CorpusEntry {
        &self.ratings.entries[id.0]
    }

    pub fn entry_mut(&mut self, id: CorpusId) -> &mut CorpusEntry {
        &mut self.ratings.entries[id.0]
    }

    /// Gives a find its first turn soon, while its surroundings are unexplored. A new hit count does not
    /// earn that, since an interpreter has thousands of them.
    pub fn schedule_soon(&mut self, id: CorpusId) {
        let entry = &self.ratings.entries[id.0];
        // Once a change has been reached, finds elsewhere must not take half of the turns.
        let focus = self.ratings.focus.as_ref();
        let is_aside =
            entry.focus_edges.is_empty() && focus.is_some_and(|focus| focus.is_reached());
        if !is_aside && (entry.new_edges > 0 || entry.measure.is_some()) {
            self.pools[pool_of(entry.measure)].fresh.push(id.0);
        }
    }

    /// Notes a turn of the entry that took `turns` times as long as a usual one.
    pub fn charge(&mut self, id: CorpusId, turns: f64) {
        let entry = self.entry_mut(id);
        entry.turns = entry.turns.saturating_add(1);
        entry.idle += turns;
    }

    /// Notes that a mutant of the entry was a find of this worth.
    pub fn reward(&mut self, id: CorpusId, worth: f64) {
        self.entry_mut(id).idle *= 0.5_f64.powf(worth);
    }

    /// Recomputes the weights if that is due.
    pub fn refresh(&mut self, turn: Duration, seen: &[u8], frequency: impl Fn(u32) -> u32) {
        let started = Instant::now();
        if started < self.refresh_due && !self.pools[0].weighted.is_empty() {
            return;
        }
        self.pools.iter_mut().for_each(|pool| pool.weighted.clear());
        for (id, weight) in weights::of_entries(&self.ratings, turn, seen, frequency) {
            self.pools[pool_of(self.ratings.entries[id].measure)].add(id, weight);
        }
        self.keep_measures_to_budget();
        self.refresh_due =
            Instant::now() + REFRESH_INTERVAL.max(started.elapsed() * REFRESH_FACTOR);
    }

    fn keep_measures_to_budget(&mut self) {
        let budget = self.pools[0].weighted.len() + SPARE_ENTRIES;
        for pool in self.pools[1..]
            .iter()
            .filter(|pool| pool.weighted.len() > budget)
        {
            let mut ids: Vec<_> = pool.weighted.iter().map(|&(id, _)| id).collect();
            // A match is kept to be solved, and its record stays when it is culled, so it would never come back.
            let rank = |id: usize| {
                let entry = &self.ratings.entries[id];
                let is_waiting = entry.measure == Some(Measure::Matches) && !entry.is_solved;
                (!is_waiting, entry.idle as u64, Reverse(id))
            };
            ids.sort_by_key(|&id| rank(id));
            let waiting = ids.partition_point(|&id| !rank(id).0);
            let budget = waiting.clamp(budget, budget + WAITING_MATCHES);
            ids[budget..].iter().for_each(|&id| self.ratings.cull(id));
        }
    }

    /// An entry of the edges' pool at random, by weight.
    pub fn sample(&self, rand: &mut impl Rand) -> CorpusId {
        let latest = || {
            self.ratings
                .entries
                .iter()
                .rposition(|entry| !entry.is_culled)
        };
        CorpusId(self.draw(0, rand).or_else(latest).unwrap_or(0))
    }

    /// Entries may have been culled since the last refresh, so this makes a few draws.
    fn draw(&self, pool: usize, rand: &mut impl Rand) -> Option<usize> {
        let mut drawn = (0..8).filter_map(|_| self.pools[pool].draw(rand));
        drawn.find(|&id| !self.ratings.entries[id].is_culled)
    }

    fn take_fresh(&mut self, pool: usize) -> Option<usize> {
        let entries = &self.ratings.entries;
        let mut fresh = std::iter::from_fn(|| self.pools[pool].fresh.pop());
        fresh.find(|&id| !entries[id].is_culled && entries[id].turns == 0)
    }

    /// Half of a measure's turns start from its own entries, and the others look for new records.
    fn choose(&mut self, rand: &mut impl Rand) -> CorpusId {
        let pool = if rand.one_in(2) {
            pool_of(self.measure)
        } else {
            0
        };
        let takes_fresh = pool == pool_of(self.measure) && rand.one_in(2);
        let fresh = takes_fresh.then(|| self.take_fresh(pool)).flatten();
        let chosen = fresh.or_else(|| self.draw(pool, rand));
        chosen.map_or_else(|| self.sample(rand), CorpusId)
    }
}

impl Scheduler<Input, State> for CostScheduler {
    fn on_add(&mut self, state: &mut State, id: CorpusId) -> Result<(), Error> {
        let testcase = state.corpus().get(id)?;
        let discovery = testcase.borrow_mut().remove_metadata::<Discovery>();
        let discovery = *discovery.unwrap_or_default();
        let is_for_records = discovery.own_features.is_empty() && !discovery.records.is_empty();
        self.ratings.add(CorpusEntry {
            measure: self.measure.filter(|_| is_for_records),
            own_features: discovery.own_features,
            new_edges: discovery.new_edges,
            size: with_input(state, id, <[u8]>::len),
            cost: discovery.cost,
            mutant_cost: discovery.cost,
            ..CorpusEntry::default()
        });
        self.ratings.rate(id.0, &discovery.trace);
        self.ratings.award(id.0, &discovery.records);
        Ok(())
    }

    fn next(&mut self, state: &mut State) -> Result<CorpusId, Error> {
        let id = self.choose(state.rand_mut());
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
    const TURN: Duration = Duration::from_millis(1);

    /// Each entry is given as the one edge that it takes, its size and its cost. It owns a hit count of that edge.
    fn scheduler_of(entries: [(u32, usize, Duration); 2]) -> CostScheduler {
        let mut scheduler = CostScheduler::new();
        for (id, (edge, size, cost)) in entries.into_iter().enumerate() {
            let feature = (edge, 1 << id);
            scheduler.ratings.add(CorpusEntry {
                own_features: vec![feature],
                size,
                cost,
                ..CorpusEntry::default()
            });
            scheduler.ratings.rate(id, &[feature]);
        }
        scheduler
    }

    fn equals() -> CostScheduler {
        scheduler_of([(0, 10, QUICK), (1, 10, QUICK)])
    }

    /// The percentage of the turns that go to the second entry.
    fn share_of_second(mut scheduler: CostScheduler, edge_frequencies: [u32; 2]) -> usize {
        scheduler.refresh(TURN, &[], |edge| edge_frequencies[edge as usize]);
        let mut rand = StdRand::with_seed(1);
        (0..10_000)
            .filter(|_| scheduler.choose(&mut rand) == CorpusId(1))
            .count()
            / 100
    }

    #[test]
    fn the_entry_with_the_rarer_edge_gets_more_turns() {
        assert!((45..55).contains(&share_of_second(equals(), [1000, 1000])));
        assert!(share_of_second(equals(), [1000, 1]) > 95);
    }

    #[test]
    fn of_two_entries_with_one_edge_the_smaller_is_favoured_and_the_other_not_starved() {
        let scheduler = scheduler_of([(0, 100, QUICK), (0, 10, QUICK)]);
        assert!((85..95).contains(&share_of_second(scheduler, [1, 1])));
    }

    #[test]
    fn an_entry_beside_unreached_code_or_with_a_longer_path_gets_more_turns() {
        let mut scheduler = scheduler_of([(0, 10, QUICK), (20, 10, QUICK)]);
        let seen = [[1; 21].as_slice(), &[0; 20]].concat();
        scheduler.refresh(TURN, &seen, |_| 1);
        let [(_, first), (_, both)] = scheduler.pools[0].weighted[..] else {
            panic!()
        };
        assert!(both - first > first * 4.0);
        let mut scheduler = equals();
        scheduler.entry_mut(CorpusId(1)).edges = 100;
        assert!(share_of_second(scheduler, [1, 1]) > 85);
    }

    #[test]
    fn a_slow_entry_gets_fewer_turns_and_so_the_same_time() {
        let scheduler = scheduler_of([(0, 10, QUICK), (1, 10, TURN * 9)]);
        assert!((8..12).contains(&share_of_second(scheduler, [1, 1])));
    }

    #[test]
    fn a_find_with_a_new_edge_gets_a_turn_soon_and_one_with_a_new_hit_count_waits() {
        let mut scheduler = equals();
        scheduler.entry_mut(CorpusId(0)).new_edges = 1;
        scheduler.schedule_soon(CorpusId(0));
        scheduler.schedule_soon(CorpusId(1));
        assert_eq!(scheduler.take_fresh(0), Some(0));
        assert_eq!(scheduler.take_fresh(0), None);
    }

    #[test]
    fn turns_without_a_find_lower_the_weight_and_finds_restore_it() {
        let share_after = |finds: usize| {
            let mut scheduler = equals();
            scheduler.charge(CorpusId(1), weights::FATIGUE);
            (0..finds).for_each(|_| scheduler.reward(CorpusId(1), 1.0));
            share_of_second(scheduler, [1, 1])
        };
        assert!((30..36).contains(&share_after(0)));
        assert!((47..53).contains(&share_after(10)));
    }

    #[test]
    fn an_entry_that_is_kept_for_a_record_gets_turns_only_from_its_measure() {
        let share_while = |measure| {
            let mut scheduler = equals();
            scheduler.entry_mut(CorpusId(1)).measure = Some(Measure::Depth);
            scheduler.measure = measure;
            share_of_second(scheduler, [1, 1])
        };
        assert_eq!([None, Some(Measure::Nearness)].map(share_while), [0, 0]);
        assert!((45..55).contains(&share_while(Some(Measure::Depth))));
    }

    #[test]
    fn a_measure_cannot_flood_the_corpus() {
        let mut scheduler = equals();
        for _ in 0..1000 {
            scheduler.ratings.add(CorpusEntry {
                measure: Some(Measure::Context),
                ..CorpusEntry::default()
            });
        }
        scheduler.refresh(TURN, &[], |_| 1);
        assert_eq!(scheduler.ratings.culled.len(), 1000 - 2 - SPARE_ENTRIES);
    }
}
