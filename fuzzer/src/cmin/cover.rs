//! Chooses few and small inputs that together have every feature of all of them.
//!
//! Set cover is NP-hard, so this is a heuristic. It first takes each input that alone has some feature, and
//! then chooses greedily. Last it drops the inputs that later choices made redundant, and exchanges each of
//! the others for the smallest input that can replace it.

use std::cmp::Reverse;
use std::collections::{BinaryHeap, HashSet};

/// A sparse bit set: the words that are not zero, in order, each with its index.
type Features = Vec<(u32, u64)>;

struct Candidate {
    id: usize,
    features: Features,
}

/// The inputs on offer and their features. Features are renumbered as they first appear, which
/// packs those that occur together into few words.
#[derive(Default)]
pub struct Cover {
    candidates: Vec<Candidate>,
    /// A hash of each set of features, since only the first input with that set can be chosen.
    distinct: HashSet<blake3::Hash>,
    /// For each of the caller's feature ids, its new number plus one, or zero if it has not appeared.
    numbers: Vec<u32>,
    /// For each new number, the first candidate that has the feature, and how many candidates have it.
    holders: Vec<(usize, u32)>,
    /// Scratch space for `add`, all zero between its calls.
    words: Vec<u64>,
}

fn members(features: &Features) -> impl Iterator<Item = usize> + '_ {
    features.iter().flat_map(|&(index, word)| {
        std::iter::successors(Some(word), |rest| {
            Some(rest & (rest - 1)).filter(|&rest| rest != 0)
        })
        .map(move |rest| index as usize * 64 + rest.trailing_zeros() as usize)
    })
}

fn contains(features: &Features, number: usize) -> bool {
    let found = features.binary_search_by_key(&(number / 64), |&(index, _)| index as usize);
    found.is_ok_and(|at| features[at].1 >> (number % 64) & 1 == 1)
}

impl Cover {
    /// Offers an input. Of two that would do equally well the earlier is chosen, so offer small ones first.
    pub fn add(&mut self, id: usize, features: impl Iterator<Item = usize>) {
        let mut touched = Vec::new();
        for feature in features {
            let number = self.number(feature);
            if self.words[number / 64] == 0 {
                touched.push((number / 64) as u32);
            }
            self.words[number / 64] |= 1 << (number % 64);
        }
        touched.sort_unstable();
        let features: Features = touched
            .into_iter()
            .map(|index| (index, std::mem::take(&mut self.words[index as usize])))
            .collect();
        let bytes: Vec<u8> = features
            .iter()
            .flat_map(|&(index, word)| (u128::from(index) << 64 | u128::from(word)).to_le_bytes())
            .collect();
        if self.distinct.insert(blake3::hash(&bytes)) {
            members(&features).for_each(|number| self.holders[number].1 += 1);
            self.candidates.push(Candidate { id, features });
        }
    }

    fn number(&mut self, feature: usize) -> usize {
        if feature >= self.numbers.len() {
            self.numbers.resize(feature + 1, 0);
        }
        if self.numbers[feature] == 0 {
            self.holders.push((self.candidates.len(), 0));
            self.words.resize(self.holders.len().div_ceil(64), 0);
            self.numbers[feature] = self.holders.len() as u32;
        }
        self.numbers[feature] as usize - 1
    }

    /// Every feature that was offered, in order.
    pub fn features(&self) -> impl Iterator<Item = usize> + '_ {
        (0..self.numbers.len()).filter(|&feature| self.numbers[feature] != 0)
    }

    /// The ids of the chosen inputs, in the order offered.
    pub fn solve(&self) -> Vec<usize> {
        let mut chosen = self.choose_greedily();
        while self.improve(&mut chosen) {}
        chosen.sort_unstable();
        chosen
            .into_iter()
            .map(|at| self.candidates[at].id)
            .collect()
    }

    fn choose_greedily(&self) -> Vec<usize> {
        let gain = |at: usize, covered: &[u64]| -> u32 {
            let features = &self.candidates[at].features;
            features
                .iter()
                .map(|&(index, word)| (word & !covered[index as usize]).count_ones())
                .sum()
        };
        let take = |at: usize, covered: &mut [u64]| {
            self.candidates[at]
                .features
                .iter()
                .for_each(|&(index, word)| covered[index as usize] |= word);
        };
        let mut covered = vec![0; self.words.len()];
        let mut chosen: Vec<_> = self
            .holders
            .iter()
            .filter(|(_, count)| *count == 1)
            .map(|&(at, _)| at)
            .collect();
        chosen.dedup();
        chosen.iter().for_each(|&at| take(at, &mut covered));

        // A candidate's gain only ever falls, so it is recounted only when it reaches the top of the heap.
        let mut queue: BinaryHeap<_> = (0..self.candidates.len())
            .map(|at| (gain(at, &covered), Reverse(at)))
            .collect();
        while let Some((promised @ 1.., Reverse(at))) = queue.pop() {
            let actual = gain(at, &covered);
            if actual == promised {
                take(at, &mut covered);
                chosen.push(at);
            } else {
                queue.push((actual, Reverse(at)));
            }
        }
        chosen
    }

    /// Drops or exchanges each chosen input, from the largest down. Returns whether any changed.
    fn improve(&self, chosen: &mut Vec<usize>) -> bool {
        let features = |at: usize| members(&self.candidates[at].features);
        let mut holders = vec![0_u32; self.holders.len()];
        chosen
            .iter()
            .flat_map(|&at| features(at))
            .for_each(|number| holders[number] += 1);
        chosen.sort_unstable_by_key(|&at| Reverse(at));
        let mut has_changed = false;
        chosen.retain_mut(|at| {
            let mut own: Vec<_> = features(*at)
                .filter(|&number| holders[number] == 1)
                .collect();
            own.sort_unstable_by_key(|&number| self.holders[number].1); // the rarest rules out the most
            let earliest = own.iter().map(|&number| self.holders[number].0).max();
            let stands_in = |other: &usize| {
                own.iter()
                    .all(|&number| contains(&self.candidates[*other].features, number))
            };
            let successor = earliest.map(|earliest| (earliest..*at).find(stands_in).unwrap_or(*at));
            if successor != Some(*at) {
                has_changed = true;
                features(*at).for_each(|number| holders[number] -= 1);
                successor
                    .into_iter()
                    .flat_map(features)
                    .for_each(|number| holders[number] += 1);
            }
            successor.map(|successor| *at = successor).is_some()
        });
        has_changed
    }
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeSet;

    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::Cover;

    fn solve<'a, Set: IntoIterator<Item = &'a usize>>(
        sets: impl IntoIterator<Item = Set>,
    ) -> Vec<usize> {
        let mut cover = Cover::default();
        sets.into_iter()
            .enumerate()
            .for_each(|(id, set)| cover.add(id, set.into_iter().copied()));
        cover.solve()
    }

    #[test]
    fn one_large_input_beats_many_small_ones() {
        assert_eq!(solve([&[1][..], &[2], &[3], &[1, 2, 3]]), [3]);
    }

    #[test]
    fn an_input_gives_way_to_a_smaller_one_that_does_its_part() {
        // Greedy takes the last, then the second and the third, which leave it only feature 0.
        let sets = [
            &[0][..],
            &[1, 2, 7],
            &[3, 4, 8],
            &[7],
            &[8],
            &[0, 1, 2, 3, 4],
        ];
        assert_eq!(solve(sets), [0, 1, 2]);
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..ProptestConfig::default() })]

        #[test]
        fn every_feature_stays_and_no_input_is_spare(
            sets in prop::collection::vec(prop::collection::btree_set(0..150_usize, 0..40), 0..60),
        ) {
            let union = |ids: &[usize]| ids.iter().flat_map(|&id| &sets[id]).collect::<BTreeSet<_>>();
            let chosen = solve(&sets);
            let all = union(&(0..sets.len()).collect::<Vec<_>>());
            prop_assert_eq!(&union(&chosen), &all);
            for spare in 0..chosen.len() {
                prop_assert_ne!(&union(&[&chosen[..spare], &chosen[spare + 1..]].concat()), &all);
            }
        }
    }
}
