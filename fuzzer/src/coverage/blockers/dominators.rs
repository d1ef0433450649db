//! The dominator tree, by the iteration in Cooper, Harvey and Kennedy, "A Simple, Fast Dominance Algorithm".

pub struct Dominators {
    /// The nodes that the root leads to. Each comes before its dominators, so the root is last.
    pub postorder: Vec<usize>,
    /// Each node's immediate dominator. It is the root for the root, and for a node that cannot be reached.
    pub parents: Vec<usize>,
}

impl Dominators {
    pub fn of(edges: &[Vec<usize>], root: usize) -> Self {
        let postorder = postorder(edges, root);
        let mut numbers = vec![0; edges.len()];
        let mut sources = vec![Vec::new(); edges.len()];
        for (number, &node) in postorder.iter().enumerate() {
            numbers[node] = number;
            edges[node].iter().for_each(|&to| sources[to].push(node));
        }
        let mut parents = vec![root; edges.len()];
        let mut is_placed = vec![false; edges.len()];
        is_placed[root] = true;
        let mut has_changed = true;
        while std::mem::take(&mut has_changed) {
            for &node in postorder.iter().rev().skip(1) {
                let common = |mut one: usize, mut other: usize| {
                    while one != other {
                        if numbers[one] < numbers[other] {
                            one = parents[one];
                        } else {
                            other = parents[other];
                        }
                    }
                    one
                };
                let placed = sources[node]
                    .iter()
                    .copied()
                    .filter(|&from| is_placed[from]);
                let parent = placed.reduce(common).unwrap_or(root);
                has_changed |= !is_placed[node] || parents[node] != parent;
                parents[node] = parent;
                is_placed[node] = true;
            }
        }
        Self { postorder, parents }
    }
}

/// The nodes that `root` leads to, each after those that were first reached through it.
pub fn postorder(edges: &[Vec<usize>], root: usize) -> Vec<usize> {
    let mut is_seen = vec![false; edges.len()];
    is_seen[root] = true;
    let mut order = Vec::new();
    let mut path = vec![(root, edges[root].iter())];
    while let Some((node, rest)) = path.last_mut() {
        if let Some(&next) = rest.find(|&&next| !is_seen[next]) {
            is_seen[next] = true;
            path.push((next, edges[next].iter()));
        } else {
            order.push(*node);
            path.pop();
        }
    }
    order
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: prop::test_runner::RngSeed::Fixed(1), ..Default::default() })]

        #[test]
        fn a_node_dominates_what_cannot_be_reached_without_it(
            edges in prop::collection::vec(prop::collection::vec(0..12_usize, 0..4), 12),
        ) {
            let tree = Dominators::of(&edges, 0);
            for gate in 1..edges.len() {
                let mut closed = edges.clone();
                closed[gate].clear();
                let still_reached = postorder(&closed, 0);
                for &node in tree.postorder.iter().filter(|&&node| node != gate) {
                    let mut above = std::iter::successors(Some(node), |&at| (at != 0).then(|| tree.parents[at]));
                    prop_assert_eq!(above.any(|at| at == gate), !still_reached.contains(&node));
                }
            }
        }
    }
}
