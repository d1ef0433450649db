//! Concludes from an input's neighbours which bytes decide its failure, and in what way.
//!
//! A byte decides a failure if another value removes it while the run's path up to the fault stays nearly the
//! same. A magic number removes it too, but takes most of the path with it.

use std::collections::{BTreeMap, BTreeSet};

use super::neighbours::Neighbour;
use crate::store::{Companion, Lean, Role};

/// The distance that one missing edge adds. An edge that was only taken less often adds 1.
pub(super) const EDGE: u32 = 4;
/// A byte is deciding up to this much, or up to half as much again, above the least distance of any byte.
const DECIDING_SLACK: u32 = 4 * EDGE;
/// It still contributes up to this much above, or up to twice the least distance.
const CONTRIBUTING_SLACK: u32 = 16 * EDGE;
/// A change that loses over 60% of the path says nothing about the fault, unless the path is tiny.
const MOST_LOST_PERCENT: u32 = 60;
const NEVER_TOO_FAR: u32 = 8 * EDGE;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) struct ByteEffect {
    /// The least distance of a change to it that removes the finding.
    pub distance: u32,
    pub role: Role,
    pub lean: Lean,
    /// Set if no other value that was tried kept the finding.
    pub only_value: Option<u8>,
}

/// What the neighbours of one input say about the finding `id`.
pub(super) struct Neighbourhood<'a> {
    id: &'a str,
    neighbours: &'a [Neighbour],
    /// By offset.
    pub effects: BTreeMap<usize, ByteEffect>,
    deciding_limit: u32,
}

impl<'a> Neighbourhood<'a> {
    /// `path_length` is the number of edges that the input takes up to its fault.
    pub fn new(input: &[u8], id: &'a str, neighbours: &'a [Neighbour], path_length: usize) -> Self {
        let too_far = (path_length as u32).saturating_mul(EDGE * MOST_LOST_PERCENT) / 100;
        let too_far = too_far.max(NEVER_TOO_FAR);
        let mut trials = BTreeMap::<usize, ByteTrials>::new();
        for neighbour in neighbours {
            let change = &neighbour.change;
            for (offset, &value) in change.offsets().zip(&change.bytes) {
                let trials = trials.entry(offset).or_default();
                // Bytes that matter only together each have other values that fail.
                trials.has_other_failing_value |= neighbour.shows(id) || change.bytes.len() > 1;
                let distance = neighbour
                    .distance_without(id)
                    .filter(|&distance| distance <= too_far);
                trials
                    .removals
                    .extend(distance.map(|distance| (value, distance)));
            }
        }
        let least = trials
            .values()
            .filter_map(ByteTrials::distance)
            .min()
            .unwrap_or(0);
        let deciding_limit = least + DECIDING_SLACK.max(least / 2);
        let contributing_limit = least + CONTRIBUTING_SLACK.max(least);
        let effect = |(offset, trials): (usize, ByteTrials)| {
            let distance = trials.distance()?;
            let role = match distance {
                _ if distance == least => Role::MostDeciding,
                // Each tag on the way to the fault has just one value, and only the last says much about it.
                _ if !trials.has_other_failing_value => return None,
                _ if distance <= least + EDGE => Role::MostDeciding,
                _ if distance <= deciding_limit => Role::Deciding,
                _ if distance <= contributing_limit => Role::Contributing,
                _ => return None,
            };
            let effect = ByteEffect {
                distance,
                role,
                lean: trials.lean(input[offset], distance),
                only_value: (!trials.has_other_failing_value).then_some(input[offset]),
            };
            Some((offset, effect))
        };
        Self {
            id,
            neighbours,
            effects: trials.into_iter().filter_map(effect).collect(),
            deciding_limit,
        }
    }

    pub fn deciding_bytes(&self) -> impl Iterator<Item = usize> {
        self.effects
            .keys()
            .copied()
            .filter(|&offset| self.is_deciding(offset))
    }

    fn is_deciding(&self, offset: usize) -> bool {
        self.effects
            .get(&offset)
            .is_some_and(|effect| effect.role <= Role::Deciding)
    }

    /// The neighbours that show no finding at all, nearest first.
    pub fn passing(&self) -> Vec<&'a Neighbour> {
        let mut passing: Vec<_> = self
            .neighbours
            .iter()
            .filter(|neighbour| neighbour.sighting.findings.is_empty())
            .collect();
        passing.sort_by_key(|neighbour| {
            let is_deciding = self.is_deciding(neighbour.change.offset);
            (
                neighbour.sighting.distance.unwrap_or(u32::MAX),
                !is_deciding,
                neighbour.change.bytes.len(),
            )
        });
        passing
    }

    /// `shown` has the findings of the unchanged input, in order.
    pub fn companions(&self, shown: &[String]) -> Vec<Companion> {
        let is_near = |neighbour: &&Neighbour| {
            self.is_deciding(neighbour.change.offset)
                && neighbour
                    .distance_without(self.id)
                    .is_some_and(|distance| distance <= self.deciding_limit)
        };
        let near: Vec<_> = self.neighbours.iter().filter(is_near).collect();
        let own_place = shown.iter().position(|id| id == self.id).unwrap_or(0);
        let others = shown.iter().enumerate().filter(|(_, id)| *id != self.id);
        others
            .map(|(place, id)| {
                let gone = near.iter().filter(|neighbour| !neighbour.shows(id)).count();
                Companion {
                    finding: id.clone(),
                    is_earlier: place < own_place,
                    goes_along: gone > 0 && 2 * gone >= near.len(),
                    is_independent: gone == 0,
                }
            })
            .collect()
    }

    /// The further findings that other values of the deciding bytes lead to. Tags are left out, since another
    /// tag simply leads to other code.
    pub fn turns_into(&self, shown: &[String]) -> Vec<String> {
        let is_size =
            |offset| self.is_deciding(offset) && self.effects[&offset].only_value.is_none();
        let varied = self
            .neighbours
            .iter()
            .filter(|neighbour| is_size(neighbour.change.offset));
        let ids: BTreeSet<_> = varied
            .flat_map(|neighbour| &neighbour.sighting.findings)
            .collect();
        ids.into_iter()
            .filter(|id| !shown.contains(id))
            .cloned()
            .collect()
    }
}

/// The values that were tried at one offset.
#[derive(Default)]
struct ByteTrials {
    /// Each value that removed the finding, with its run's distance.
    removals: Vec<(u8, u32)>,
    has_other_failing_value: bool,
}

impl ByteTrials {
    fn distance(&self) -> Option<u32> {
        self.removals.iter().map(|&(_, distance)| distance).min()
    }

    /// Only the nearest removals count, since any absurd value may be refused early.
    fn lean(&self, failing: u8, least: u32) -> Lean {
        let nearest = || {
            self.removals
                .iter()
                .filter(move |(_, distance)| *distance <= least + EDGE)
        };
        let below = nearest().filter(|(value, _)| *value < failing).count();
        let above = nearest().filter(|(value, _)| *value > failing).count();
        if below > 2 * above {
            Lean::TooLarge
        } else if above > 2 * below {
            Lean::TooSmall
        } else {
            Lean::Neither
        }
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::super::neighbours::{Sighting, Trial, explore};
    use super::*;

    /// A program with a magic byte, a tag, and two lengths whose product it does not check.
    struct Model {
        at: usize,
        runs: usize,
    }

    impl Trial for Model {
        fn run(&mut self, input: &[u8]) -> Option<Sighting> {
            self.runs += 1;
            let area = |at: usize| u32::from(u16::from_be_bytes([input[at], input[at + 1]]));
            let (fails, lost_edges) = match input {
                [b'M', b'T', ..] => (area(self.at) > 100, 0),
                [b'M', ..] => (false, 3),
                _ => (false, 50),
            };
            Some(Sighting {
                findings: fails.then(|| "bug".to_owned()).into_iter().collect(),
                distance: Some(lost_edges * EDGE),
            })
        }

        fn spent(&self) -> f64 {
            0.0
        }
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: proptest::test_runner::RngSeed::Fixed(1), cases: 64, ..Default::default() })]

        #[test]
        fn a_length_is_found_wherever_it_lies_and_whether_or_not_one_byte_can_mend_it(
            at in 2_usize..2000,
            rest in 0_usize..2000,
            high in 0_u8..=255,
            low in 101_u8..=255,
        ) {
            let mut input = vec![b'0'; at + 2 + rest];
            input[..2].copy_from_slice(b"MT");
            input[at..at + 2].copy_from_slice(&[high, low]);
            let mut model = Model { at, runs: 0 };
            let neighbours = explore(&input, "bug", &vec![0; input.len()], &mut model);
            let neighbourhood = Neighbourhood::new(&input, "bug", &neighbours, 60);
            let deciding: Vec<_> = neighbourhood.deciding_bytes().collect();
            prop_assert!(deciding.contains(&(at + 1)), "{deciding:?}");
            prop_assert!(deciding.iter().all(|offset| (at..at + 2).contains(offset)), "{deciding:?}");
            prop_assert_eq!(neighbourhood.effects[&(at + 1)].lean, Lean::TooLarge);
            let nearest = neighbourhood.passing()[0].change.apply(&input);
            prop_assert_eq!(model.run(&nearest), Some(Sighting { findings: Vec::new(), distance: Some(0) }));
            // The filler is passed over in blocks, and not byte by byte.
            prop_assert!(model.runs < 250, "{} runs", model.runs);
        }
    }
}
