//! Which entry the corpus needs for each feature and each record, and which is the best for each edge.
//!
//! Every feature has one owner. An entry is culled when a lighter one has all the features that it owns, and
//! so takes them over, or when it was kept for records alone and has lost them all.

use std::collections::HashMap;
use std::sync::Arc;

use cgfuzz_runner::session::Score;

use super::entry::CorpusEntry;
use super::focus::Focus;
use super::observer::Feature;

const NOBODY: u32 = u32::MAX;

#[derive(Clone, Copy)]
struct Rating {
    id: u32,
    /// Which rating of that entry it is.
    number: u32,
    burden: f32,
}

struct EdgeRating {
    edge: u32,
    /// That of the entry with the least burden that takes the edge.
    best: Rating,
    /// For each bucket of hit counts.
    owners: [u32; 8],
}

#[derive(Default)]
pub struct Ratings {
    /// By corpus id. A culled entry keeps its place.
    pub entries: Vec<CorpusEntry>,
    /// How often each entry has been rated. An entry that shrinks may lose edges, so only its last rating counts.
    times_rated: Vec<u32>,
    /// Only the edges that have been reached, so that no walk has to cover the whole map.
    reached: Vec<EdgeRating>,
    /// For each edge, its index in `reached`.
    indices: Vec<u32>,
    record_holders: HashMap<u32, u32>,
    /// Entries that have been culled, and whose bytes and files are yet to be freed.
    pub culled: Vec<usize>,
    pub focus: Option<Arc<Focus>>,
}

impl Ratings {
    #[inline]
    fn index_of(&mut self, edge: u32) -> usize {
        match self.indices.get(edge as usize) {
            Some(&index) if index != NOBODY => index as usize,
            _ => self.add_edge(edge),
        }
    }

    fn add_edge(&mut self, edge: u32) -> usize {
        self.indices
            .resize(self.indices.len().max(edge as usize + 1), NOBODY);
        self.indices[edge as usize] = self.reached.len() as u32;
        self.reached.push(EdgeRating {
            edge,
            best: Rating {
                id: NOBODY,
                number: 0,
                burden: f32::MAX,
            },
            owners: [NOBODY; 8],
        });
        self.reached.len() - 1
    }

    fn owner_of(&mut self, (edge, bucket): Feature) -> &mut u32 {
        let index = self.index_of(edge);
        &mut self.reached[index].owners[bucket.trailing_zeros() as usize % 8]
    }

    pub fn add(&mut self, entry: CorpusEntry) -> usize {
        let id = self.entries.len();
        for &feature in &entry.own_features {
            *self.owner_of(feature) = id as u32;
        }
        self.entries.push(entry);
        self.times_rated.push(0);
        id
    }

    /// Rates an entry by its whole trace, when it is new and after it has shrunk.
    pub fn rate(&mut self, id: usize, trace: &[Feature]) {
        let entry = &mut self.entries[id];
        (entry.edges, entry.is_stale) = (trace.len(), false);
        if let Some(focus) = &self.focus {
            entry.focus_edges = focus.edges_in(trace);
        }
        if entry.measure.is_some() || entry.is_culled {
            return;
        }
        self.times_rated[id] += 1;
        let own = Rating {
            id: id as u32,
            number: self.times_rated[id],
            burden: entry.burden() as f32,
        };
        for &(edge, _) in trace {
            let index = self.index_of(edge);
            let best = self.reached[index].best;
            if own.burden < best.burden || self.holder(best).is_none() {
                self.reached[index].best = own;
            }
        }
    }

    /// Culls the larger and slower entries whose own features are all in the trace of this one.
    pub fn cull_rivals_of(&mut self, id: usize, trace: &[Feature]) {
        let mut owners: Vec<_> = trace
            .iter()
            .map(|&feature| *self.owner_of(feature))
            .collect();
        let (size, burden) = (self.entries[id].size, self.entries[id].burden());
        owners.retain(|&owner| {
            let rival = self.entries.get(owner as usize);
            rival.is_some_and(|rival| {
                size < rival.size && burden < rival.burden() && !rival.is_pinned
            })
        });
        owners.sort_unstable();
        for shared in owners.chunk_by(PartialEq::eq) {
            let rival = shared[0] as usize;
            if shared.len() == self.entries[rival].own_features.len() {
                self.take_over(rival, id);
            }
        }
    }

    /// The entry of a rating, unless it has been culled or rated again since.
    fn holder(&self, rating: Rating) -> Option<usize> {
        let id = rating.id as usize;
        (self.times_rated.get(id) == Some(&rating.number)).then_some(id)
    }

    fn take_over(&mut self, old: usize, new: usize) {
        let features = std::mem::take(&mut self.entries[old].own_features);
        for &feature in &features {
            *self.owner_of(feature) = new as u32;
        }
        self.entries[new].own_features.extend(features);
        self.entries[new].new_edges += self.entries[old].new_edges;
        self.cull(old);
    }

    pub fn cull(&mut self, id: usize) {
        if !std::mem::replace(&mut self.entries[id].is_culled, true) {
            self.culled.push(id);
            self.times_rated[id] += 1;
        }
    }

    /// Makes the entry the holder of the records that it has broken.
    pub fn award(&mut self, id: usize, records: &[Score]) {
        self.entries[id].records += records.len();
        for record in records {
            if let Some(beaten) = self.record_holders.insert(record.slot, id as u32) {
                let entry = &mut self.entries[beaten as usize];
                entry.records -= 1;
                if entry.records == 0 && entry.measure.is_some() {
                    self.cull(beaten as usize);
                }
            }
        }
    }

    /// Each edge that has been reached, with the entry that is the best for it.
    pub fn best_entries(&self) -> impl Iterator<Item = (u32, usize)> {
        self.reached.iter().filter_map(|rating| {
            let owner = || rating.owners.into_iter().find(|&owner| owner != NOBODY);
            let best = self.holder(rating.best).or_else(|| Some(owner()? as usize));
            Some((rating.edge, best?))
        })
    }
}

#[cfg(test)]
mod tests {
    use cgfuzz_runner::session::Measure;
    use proptest::prelude::*;

    use super::*;

    /// Adds an entry as the feedback would, if it has a new edge.
    fn offer(ratings: &mut Ratings, size: usize, edges: &[u32]) -> Option<usize> {
        let trace: Vec<_> = edges.iter().map(|&edge| (edge, 1)).collect();
        let mut own_features = trace.clone();
        own_features.retain(|&feature| *ratings.owner_of(feature) == NOBODY);
        own_features.first()?;
        let id = ratings.add(CorpusEntry {
            own_features,
            size,
            ..CorpusEntry::default()
        });
        ratings.rate(id, &trace);
        ratings.cull_rivals_of(id, &trace);
        Some(id)
    }

    #[test]
    fn an_entry_is_culled_only_by_a_smaller_one_with_all_that_it_brought() {
        let mut ratings = Ratings::default();
        offer(&mut ratings, 50, &[1, 2]);
        offer(&mut ratings, 10, &[1, 3]);
        offer(&mut ratings, 90, &[1, 2, 4]);
        assert_eq!(ratings.culled, [0; 0]);
        offer(&mut ratings, 20, &[1, 2, 5]);
        assert_eq!(ratings.culled, [0]);
    }

    #[test]
    fn an_entry_that_shrinks_is_no_longer_the_best_for_an_edge_that_it_lost() {
        let mut ratings = Ratings::default();
        offer(&mut ratings, 50, &[1, 2]);
        offer(&mut ratings, 10, &[1, 3]);
        assert!(ratings.best_entries().any(|best| best == (1, 1)));
        ratings.rate(1, &[(3, 1)]);
        assert_eq!(
            ratings.best_entries().collect::<Vec<_>>(),
            [(1, 0), (2, 0), (3, 1)]
        );
    }

    #[test]
    fn an_entry_that_was_kept_for_records_goes_with_the_last_of_them() {
        let mut ratings = Ratings::default();
        let record = |slot| Score { slot, value: 1 };
        for slots in [&[record(1), record(2)][..], &[record(1)], &[record(2)]] {
            assert_eq!(ratings.culled, [0; 0]);
            let id = ratings.add(CorpusEntry {
                measure: Some(Measure::Nearness),
                ..CorpusEntry::default()
            });
            ratings.award(id, slots);
        }
        assert_eq!(ratings.culled, [0]);
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: proptest::test_runner::RngSeed::Fixed(1), ..Default::default() })]

        #[test]
        fn culling_loses_no_edge(
            inputs in prop::collection::vec((0..50_usize, prop::collection::btree_set(0..24_u32, 1..8)), 1..30),
        ) {
            let mut ratings = Ratings::default();
            let mut kept = Vec::new();
            for (size, edges) in &inputs {
                kept.extend(offer(&mut ratings, *size, &Vec::from_iter(edges.clone())).map(|id| (id, edges)));
            }
            kept.retain(|&(id, _)| !ratings.entries[id].is_culled);
            for edge in inputs.iter().flat_map(|(_, edges)| edges) {
                prop_assert!(kept.iter().any(|(_, edges)| edges.contains(edge)));
            }
        }
    }
}
