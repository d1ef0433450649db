//! Mutates by `--grammar`, on the trees of LibAFL's Nautilus.
//!
//! Nautilus's own splicing needs a store that writes a file for each subtree, so here the subtrees come
//! from the trees of other entries.

use std::collections::HashMap;
use std::rc::Rc;
use std::sync::Arc;

use anyhow::Result;
use libafl::common::nautilus::grammartec::mutator::Mutator;
use libafl::common::nautilus::grammartec::newtypes::{NTermId, NodeId};
use libafl::common::nautilus::grammartec::recursion_info::RecursionInfo;
use libafl::common::nautilus::grammartec::tree::{Tree, TreeLike, TreeMutation};
use libafl::corpus::CorpusId;
use libafl::state::HasRand;
use libafl_bolts::rands::StdRand;

use super::run_mutants;
use crate::engine::context::StageContext;
use crate::engine::storage::with_input;
use crate::grammar::Grammar;
use crate::random::RandExt;

/// A new subtree has up to this many nodes more than the smallest one for its nonterminal.
const SPARE_NODES: usize = 128;
/// About 50 MB. Past it the trees are dropped, and parsed again when they are needed.
const REMEMBERED_NODES: usize = 1 << 20;
const DONORS: usize = 4;
/// How many random nodes are tried in the search for a subtree of the wanted nonterminal.
const SUBTREE_TRIES: usize = 48;

pub struct Nautilus {
    grammar: Arc<Grammar>,
    /// Each entry's size when it was parsed, which shows whether it has shrunk since, and its tree
    /// if it has one.
    trees: HashMap<CorpusId, (usize, Option<Rc<Tree>>)>,
    nodes: usize,
    /// The latest trees, to take subtrees from and to stand in for entries that have none.
    donors: Vec<Rc<Tree>>,
}

impl Nautilus {
    pub fn new(grammar: Arc<Grammar>) -> Self {
        Self {
            grammar,
            trees: HashMap::new(),
            nodes: 0,
            donors: Vec::new(),
        }
    }

    /// Parses the entry, and returns its tree if it follows the grammar. Such an entry is marked as well
    /// formed, so that it is never shrunk to an input that breaks the grammar.
    pub fn learn(&mut self, context: &mut StageContext, id: CorpusId) -> Option<Rc<Tree>> {
        let size = context.entry(id).size;
        if let Some((_, tree)) = self.trees.get(&id).filter(|(known, _)| *known == size) {
            return tree.clone();
        }
        let tree = with_input(context.state, id, |input| self.grammar.parse(input)).map(Rc::new);
        if self.nodes > REMEMBERED_NODES {
            self.nodes = 0;
            self.trees.retain(|_, (_, tree)| tree.is_none());
        }
        if let Some(tree) = &tree {
            self.nodes += tree.size();
            context.worker.well_formed.insert(id);
        }
        self.trees.insert(id, (size, tree.clone()));
        tree
    }

    pub fn perform(&mut self, context: &mut StageContext, id: CorpusId) -> Result<f64> {
        for _ in 0..DONORS {
            let donor = context.pick_donor();
            let tree = self.learn(context, donor);
            self.donors.extend(tree);
        }
        self.donors
            .drain(..self.donors.len().saturating_sub(DONORS));
        let parent = self
            .learn(context, id)
            .or_else(|| context.rand().pick(&self.donors).cloned());
        let mut mutator = TreeMutator::new(&self.grammar, parent.as_deref(), &self.donors);
        // The mark is lifted for this turn: these mutants follow the grammar, so one may replace the entry.
        let is_well_formed = context.worker.well_formed.remove(&id);
        let finds = run_mutants(context, id, |state, mutant| {
            mutator.write_mutant(state.rand_mut(), mutant)?;
            Ok(true)
        });
        context
            .worker
            .well_formed
            .extend(is_well_formed.then_some(id));
        finds
    }
}

struct TreeMutator<'a> {
    grammar: &'a Grammar,
    parent: Option<&'a Tree>,
    recursions: Option<Vec<RecursionInfo>>,
    donors: &'a [Rc<Tree>],
    fresh: Tree,
}

impl<'a> TreeMutator<'a> {
    fn new(grammar: &'a Grammar, parent: Option<&'a Tree>, donors: &'a [Rc<Tree>]) -> Self {
        let recursions = parent.and_then(|parent| parent.calc_recursions(&grammar.nautilus));
        Self {
            grammar,
            parent,
            recursions,
            donors,
            fresh: Tree::from_rule_vec(Vec::new(), &grammar.nautilus),
        }
    }

    fn write_mutant(&mut self, rand: &mut StdRand, out: &mut Vec<u8>) -> Result<()> {
        let rules = &self.grammar.nautilus;
        let Some(parent) = self.parent.filter(|_| !rand.one_in(32)) else {
            self.generate(rand, Grammar::start());
            self.fresh.unparse_to(rules, out);
            return Ok(());
        };
        // Repeating a recursion makes a long input that is slow to make and to run, so it is done
        // seldom.
        if let Some(recursions) = self.recursions.as_mut().filter(|_| rand.one_in(48)) {
            let mut write = |mutant: &TreeMutation, _: &_| {
                mutant.unparse_to(rules, out);
                Ok(())
            };
            return Ok(Mutator::new(rules)
                .mut_random_recursion(rand, parent, recursions, rules, &mut write)?);
        }
        let mut changed = None;
        while rand.one_in(3) {
            changed = Some(
                self.replace_subtree(rand, changed.as_ref().unwrap_or(parent))
                    .to_tree(rules),
            );
        }
        self.replace_subtree(rand, changed.as_ref().unwrap_or(parent))
            .unparse_to(rules, out);
        Ok(())
    }

    fn generate(&mut self, rand: &mut StdRand, name: NTermId) {
        let size = self.grammar.nautilus.get_min_len_for_nt(name) + rand.span(SPARE_NODES) - 1;
        self.fresh
            .generate_from_nt(rand, name, size, &self.grammar.nautilus);
    }

    /// Replaces a random subtree with a new one, with one of a donor, or with another of the same
    /// tree.
    fn replace_subtree<'t>(&'t mut self, rand: &mut StdRand, tree: &'t Tree) -> TreeMutation<'t> {
        let rules = &self.grammar.nautilus;
        let any_node = |rand: &mut StdRand, tree: &Tree| NodeId::from(rand.under(tree.size()));
        let node = any_node(rand, tree);
        let name = tree.get_nonterm_id(node, rules);
        let source = match rand.under(4) {
            0 => Some(tree),
            1 => rand.pick(self.donors).map(Rc::as_ref),
            _ => None,
        };
        if let Some(source) = source
            && let Some(other) = (0..SUBTREE_TRIES)
                .map(|_| any_node(rand, source))
                .find(|&other| other != node && source.get_nonterm_id(other, rules) == name)
        {
            return tree.mutate_replace_from_tree(node, source, other);
        }
        self.generate(rand, name);
        tree.mutate_replace_from_tree(node, &self.fresh, NodeId::from(0))
    }
}
