//! Recovers the count of every arc and block from the few that have a counter.
//!
//! The arcs without a counter form a spanning tree, and what enters a block leaves it. So a leaf of
//! the tree determines its one unknown arc, and the tree is solved from its leaves inwards. That
//! order depends on the graph alone, so it is worked out once.

const ENTRY: usize = 0;
const EXIT: usize = 1;

#[derive(Debug, Clone, Copy)]
pub(super) struct Arc {
    pub from: u32,
    pub to: u32,
    pub is_counted: bool,
}

#[derive(Debug)]
pub(super) struct Graph {
    blocks: usize,
    arcs: Vec<Arc>,
    counted: Vec<u32>,
    /// The order of solving. Each step is a leaf block and the index of its one unknown arc.
    steps: Vec<(u32, u32)>,
}

/// One function's counts. It is reused, so that solving allocates nothing.
#[derive(Debug, Default)]
pub(super) struct Flow {
    pub arcs: Vec<i64>,
    entering: Vec<i64>,
    leaving: Vec<i64>,
}

impl Flow {
    pub fn has_run(&self, block: u32) -> bool {
        let counts = if block as usize == ENTRY {
            &self.leaving
        } else {
            &self.entering
        };
        counts[block as usize] > 0
    }

    fn set(&mut self, number: u32, arc: Arc, count: i64) {
        self.arcs[number as usize] = count;
        for sum in [
            &mut self.leaving[arc.from as usize],
            &mut self.entering[arc.to as usize],
        ] {
            *sum = sum.wrapping_add(count);
        }
    }
}

impl Graph {
    /// `blocks` is the number of basic blocks. Both ends of every arc must be less than it.
    pub fn new(blocks: usize, arcs: Vec<Arc>) -> Self {
        let (counted, unknown): (Vec<u32>, Vec<u32>) =
            (0..arcs.len() as u32).partition(|&number| arcs[number as usize].is_counted);
        let ends = |number: u32| {
            [
                arcs[number as usize].from as usize,
                arcs[number as usize].to as usize,
            ]
        };
        // For each block, how many unknown arcs touch it, and the XOR of their numbers. When only
        // one is left, the XOR is its number.
        let mut touching = vec![(0_u32, 0_u32); blocks];
        for number in unknown {
            for block in ends(number) {
                touching[block] = (touching[block].0 + 1, touching[block].1 ^ number);
            }
        }
        let mut steps = Vec::new();
        let mut candidates: Vec<usize> = (0..blocks).collect();
        while let Some(leaf) = candidates.pop() {
            // Flow begins and ends in these two, so they are the tree's root.
            if let (1, number) = touching[leaf]
                && leaf != ENTRY
                && leaf != EXIT
            {
                steps.push((leaf as u32, number));
                for block in ends(number) {
                    touching[block] = (touching[block].0 - 1, touching[block].1 ^ number);
                    candidates.push(block);
                }
            }
        }
        Self {
            blocks,
            arcs,
            counted,
            steps,
        }
    }

    pub fn blocks(&self) -> usize {
        self.blocks
    }

    /// The two blocks of each arc.
    pub fn ends(&self) -> Vec<(usize, usize)> {
        self.arcs
            .iter()
            .map(|arc| (arc.from as usize, arc.to as usize))
            .collect()
    }

    pub fn arcs(&self) -> usize {
        self.arcs.len()
    }

    pub fn counters(&self) -> usize {
        self.counted.len()
    }

    pub fn solve(&self, counters: impl Iterator<Item = i64>, flow: &mut Flow) {
        let sizes = [self.arcs.len(), self.blocks, self.blocks];
        for (counts, size) in [&mut flow.arcs, &mut flow.entering, &mut flow.leaving]
            .into_iter()
            .zip(sizes)
        {
            counts.clear();
            counts.resize(size, 0);
        }
        for (&number, count) in self.counted.iter().zip(counters) {
            flow.set(number, self.arcs[number as usize], count);
        }
        for &(leaf, number) in &self.steps {
            let arc = self.arcs[number as usize];
            let surplus = flow.entering[leaf as usize].wrapping_sub(flow.leaving[leaf as usize]);
            flow.set(
                number,
                arc,
                if arc.from == leaf {
                    surplus
                } else {
                    surplus.wrapping_neg()
                },
            );
        }
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::{Arc, Flow, Graph};

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: prop::test_runner::RngSeed::Fixed(1), ..Default::default() })]

        #[test]
        fn the_counts_of_any_walks_are_recovered(
            walks in prop::collection::vec(prop::collection::vec(2..12_u32, 1..30), 1..5),
        ) {
            let mut arcs = Vec::<Arc>::new();
            let mut counts = Vec::<i64>::new();
            // The entry and the exit start out as one component of the spanning tree.
            let mut components: Vec<u32> = (0..12).map(|block| block.max(1)).collect();
            for walk in walks {
                for pair in [&[0], &walk[..], &[1]].concat().windows(2) {
                    if let Some(known) = arcs.iter().position(|arc| [arc.from, arc.to] == pair) {
                        counts[known] += 1;
                        continue;
                    }
                    let kept = components[pair[0] as usize];
                    let merged = components[pair[1] as usize];
                    components.iter_mut().filter(|of| **of == merged).for_each(|of| *of = kept);
                    arcs.push(Arc { from: pair[0], to: pair[1], is_counted: kept == merged });
                    counts.push(1);
                }
            }
            let counters = arcs.iter().zip(&counts).filter(|(arc, _)| arc.is_counted).map(|(_, &count)| count);
            let mut flow = Flow::default();
            Graph::new(12, arcs.clone()).solve(counters, &mut flow);
            prop_assert_eq!(flow.arcs, counts);
        }
    }
}
