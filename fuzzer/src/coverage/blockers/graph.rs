//! A program's control flow in any language, and the ranking of its branches.
//!
//! The ranking looks at the unreached code alone. A root leads to each source line at which inputs left a way
//! untaken, and that line leads on into the unreached code, through calls too. A line's score is the number of
//! unreached lines that it dominates, which no other such line leads to, and its share of the others.

use std::collections::{BTreeMap, HashMap, HashSet};

use super::dominators::{Dominators, postorder};
use super::shares::Pieces;
use crate::coverage::report::Place;

/// A basic block or a statement. Other nodes stand for tables of functions, and count as unreached.
#[derive(Debug, Default)]
pub struct Node {
    pub is_reached: bool,
    pub lines: Vec<Place>,
    /// The line of the branch or the call at its end. It is needed only where the node `is_frontier`.
    pub place: Option<Place>,
    pub next: Vec<usize>,
    /// The entries of the functions that it calls.
    pub calls: Vec<usize>,
    /// The functions and tables that it names without calling them.
    pub uses: Vec<usize>,
    pub calls_pointer: bool,
    /// Its branch is a sanitizer's, and not the program's.
    pub is_check: bool,
}

#[derive(Debug, Default)]
pub struct Graph {
    pub nodes: Vec<Node>,
    /// For the entry of each measured function, the nodes at which it returns.
    pub exits: HashMap<usize, Vec<usize>>,
}

#[derive(Debug)]
pub struct Branch {
    pub place: Place,
    /// Its own node, for `Ranking::pieces`.
    pub id: usize,
    /// How many unreached lines only it leads to.
    pub exclusive: usize,
    /// Those, and an even share of the lines that other branches lead to as well.
    pub hidden: usize,
    /// The nodes on this line that left a way untaken. In the first branches, the one that hides most is first.
    pub nodes: Vec<usize>,
    /// No input went on from there by any way.
    pub is_dead_end: bool,
}

#[derive(Debug, Default)]
pub struct Ranking {
    /// Those that hide any line, the most first.
    pub branches: Vec<Branch>,
    pub pieces: Pieces,
}

impl Graph {
    pub fn files(&self) -> impl Iterator<Item = usize> {
        self.nodes
            .iter()
            .flat_map(|node| &node.lines)
            .map(|&(file, _)| file)
    }

    fn unreached<'a>(&'a self, nodes: &'a [usize]) -> impl Iterator<Item = usize> + 'a {
        nodes
            .iter()
            .copied()
            .filter(|&node| !self.nodes[node].is_reached)
    }

    pub fn is_frontier(&self, node: usize) -> bool {
        let node = &self.nodes[node];
        node.is_reached && self.unreached(&node.next).next().is_some()
    }

    pub fn is_dead_end(&self, node: usize) -> bool {
        let node = &self.nodes[node];
        node.is_check || self.unreached(&node.next).count() == node.next.len()
    }

    /// The exits of the functions that the node entered, and that have never returned.
    pub fn awaited_exits(&self, node: usize) -> Vec<usize> {
        let entered = self.nodes[node]
            .calls
            .iter()
            .filter(|&&entry| self.nodes[entry].is_reached);
        let exits = entered.filter_map(|entry| self.exits.get(entry));
        let untaken = exits.filter(|exits| self.unreached(exits).count() == exits.len());
        untaken.flatten().copied().collect()
    }

    /// The edges between unreached nodes, with one more node after them that stands for any call of a pointer.
    fn unreached_edges(&self) -> Vec<Vec<usize>> {
        let pointer = self.nodes.len();
        let mut edges = vec![Vec::new(); pointer + 1];
        let mut is_named = vec![false; pointer];
        for (node, edges) in self
            .nodes
            .iter()
            .zip(&mut edges)
            .filter(|(node, _)| !node.is_reached)
        {
            for list in [&node.next, &node.calls, &node.uses] {
                edges.extend(self.unreached(list));
            }
            edges.iter().for_each(|&to| is_named[to] = true);
            edges.extend(node.calls_pointer.then_some(pointer));
        }
        // A callback that reached code has stored is behind the calls of pointers, if none of those has run.
        let reached = || self.nodes.iter().filter(|node| node.is_reached);
        if !reached().any(|node| node.calls_pointer) {
            let stored = reached().flat_map(|node| self.unreached(&node.uses));
            edges[pointer] = stored.filter(|&to| !is_named[to]).collect();
        }
        edges
    }

    /// The nodes that `starts` lead to within their function, by way of those that are reached or of those that are
    /// not. The first of the other kind on each path are among them.
    fn follow(&self, starts: &[usize], through_reached: bool) -> HashSet<usize> {
        let mut found: HashSet<_> = starts.iter().copied().collect();
        let mut pending = starts.to_vec();
        while let Some(node) = pending.pop() {
            let node = &self.nodes[node];
            if node.is_reached == through_reached {
                pending.extend(node.next.iter().filter(|&&next| found.insert(next)));
            }
        }
        found
    }

    /// If a call that never returned is in a loop, no input has had a second round of that. This gives the loop's
    /// branches, such as the one on a record's type, which a further round could take in another way.
    fn branches_of_cut_loop(&self, call: usize) -> Vec<usize> {
        let mut heads = self.follow(&self.nodes[call].next, false);
        heads.retain(|&node| self.nodes[node].is_reached);
        let body = self.follow(&Vec::from_iter(heads), true);
        let is_branch = |&node: &usize| self.is_frontier(node) && !self.is_dead_end(node);
        let mut branches: Vec<_> = body
            .iter()
            .copied()
            .filter(|_| body.contains(&call))
            .filter(is_branch)
            .collect();
        branches.retain(|&node| self.follow(&[node], true).contains(&call));
        branches.sort_unstable();
        branches
    }

    /// Adds the untaken ways to `edges`, and returns the nodes that have one by their lines.
    fn add_frontier(&self, edges: &mut [Vec<usize>]) -> BTreeMap<Option<Place>, Vec<usize>> {
        let mut frontier = BTreeMap::<_, Vec<_>>::new();
        for node in (0..self.nodes.len()).filter(|&node| self.nodes[node].is_reached) {
            let next = &self.nodes[node].next;
            let mut untaken: Vec<_> = self.unreached(next).collect();
            let awaited = self.awaited_exits(node);
            // A call's sequel may have been reached by another way, as when it is the head of a loop.
            if (next.len() == 1 || self.is_dead_end(node)) && !awaited.is_empty() {
                // The callee always throws or exits, so the sequel is behind whatever keeps it from returning.
                untaken.extend(self.branches_of_cut_loop(node));
                awaited
                    .iter()
                    .for_each(|&exit| edges[exit].extend(&untaken));
            } else if !untaken.is_empty() {
                edges[node] = untaken;
                frontier
                    .entry(self.nodes[node].place)
                    .or_default()
                    .push(node);
            }
        }
        frontier
    }

    pub fn rank(&self, is_unreached: &dyn Fn(Place) -> bool) -> Ranking {
        let mut edges = self.unreached_edges();
        let frontier = self.add_frontier(&mut edges);
        // The compiler copies code, so a line is a node of its own, to which all its copies lead.
        let first_line = edges.len();
        let mut lines = HashMap::new();
        for (index, node) in self
            .nodes
            .iter()
            .enumerate()
            .filter(|(_, node)| !node.is_reached)
        {
            for &place in node.lines.iter().filter(|&&place| is_unreached(place)) {
                let next = first_line + lines.len();
                edges[index].push(*lines.entry(place).or_insert(next));
            }
        }
        let first_branch = first_line + lines.len();
        edges.resize(first_branch, Vec::new());
        edges.extend(frontier.values().cloned());
        let root = edges.len();
        edges.push((first_branch..root).collect());

        let tree = Dominators::of(&edges, root);
        let mut dominated = vec![0; edges.len()];
        dominated[first_line..first_branch].fill(1);
        for &node in tree.postorder.iter().filter(|&&node| node != root) {
            dominated[tree.parents[node]] += dominated[node];
        }
        let pieces = Pieces::of(&edges, &tree, &dominated, first_branch..root);
        let branch = |((place, nodes), id): ((Option<Place>, _), usize)| {
            let hidden = dominated[id] + pieces.share(id, &[], false);
            let place = place.filter(|_| hidden > 0)?;
            Some(Branch {
                place,
                id,
                exclusive: dominated[id],
                hidden,
                nodes,
                is_dead_end: false,
            })
        };
        let mut branches: Vec<_> = frontier
            .into_iter()
            .zip(first_branch..)
            .filter_map(branch)
            .collect();
        branches.sort_by_key(|branch| std::cmp::Reverse(branch.hidden));
        for (number, branch) in branches.iter_mut().enumerate() {
            // A line also has the branches of instrumentation, which lead to no line.
            branch.nodes.sort_by_cached_key(|&node| {
                let behind = (number < super::LISTED).then(|| postorder(&edges, node));
                let behind = behind.iter().flatten().filter(|&&to| to >= first_line);
                std::cmp::Reverse((behind.count(), dominated[node]))
            });
            branch.is_dead_end = self.is_dead_end(branch.nodes[0]);
        }
        Ranking { branches, pieces }
    }
}
