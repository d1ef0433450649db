//! Earley's parser, which takes any grammar. It turns seeds, stored inputs and the finds of other
//! workers and other mutators into trees, so the corpus can stay plain bytes.

use std::collections::HashSet;

use super::rules::{Rules, START, Symbol};

/// An ambiguous grammar can take cubic time. These keep one input to some tens of milliseconds.
const MOST_STEPS: usize = 2_000_000;
const MOST_ITEMS: usize = 400_000;
const MOST_NODES: usize = 1 << 16;
const NONE: u32 = u32::MAX;

/// The FIRST set of a rule or a nonterminal: a bit for each byte that its texts can begin with.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
struct FirstSet {
    bytes: [u64; 4],
    can_be_empty: bool,
}

impl FirstSet {
    fn add_bytes_of(&mut self, other: &Self) {
        self.bytes
            .iter_mut()
            .zip(other.bytes)
            .for_each(|(ours, theirs)| *ours |= theirs);
    }

    fn of_rule(symbols: &[Symbol], of_names: &[Self]) -> Self {
        let mut all = Self::default();
        all.can_be_empty = symbols.iter().all(|symbol| match symbol {
            Symbol::Text(text) => {
                all.bytes[usize::from(text[0] / 64)] |= 1 << (text[0] % 64);
                false
            }
            Symbol::Name(name) => {
                all.add_bytes_of(&of_names[*name]);
                of_names[*name].can_be_empty
            }
        });
        all
    }

    fn allows(&self, next: Option<&u8>) -> bool {
        self.can_be_empty
            || next.is_some_and(|byte| self.bytes[usize::from(byte / 64)] >> (byte % 64) & 1 == 1)
    }
}

pub struct Parser {
    rules: Rules,
    /// For each nonterminal (called a name here), the numbers of its rules with their FIRST sets.
    alternatives: Vec<Vec<(u32, FirstSet)>>,
}

/// A rule matched from input position `origin` up to its symbol `dot`. Only the first derivation is kept.
#[derive(Debug, Clone, Copy)]
struct Item {
    rule: u32,
    dot: u32,
    origin: u32,
    /// The item before the last symbol was matched, and that symbol's finished item if it is a name.
    previous: u32,
    child: u32,
}

struct Chart<'a> {
    parser: &'a Parser,
    input: &'a [u8],
    items: Vec<Item>,
    /// By position: the items that end there and are still to be looked at.
    agenda: Vec<Vec<u32>>,
    /// For each position, the items whose next symbol there is a name, each with that name.
    waiting: Vec<Vec<(usize, u32)>>,
    /// By name: the last position where it was predicted, and the item that matched it empty there.
    predicted: Vec<(usize, u32)>,
    /// The (rule, dot, origin) of each item advanced over a name at this position, to avoid duplicates.
    advanced: HashSet<(u32, u32, u32)>,
    steps: usize,
}

impl Parser {
    pub fn new(rules: Rules) -> Self {
        let mut of_names = vec![FirstSet::default(); rules.name_count()];
        let mut has_changed = true;
        while std::mem::take(&mut has_changed) {
            for rule in rules.all().iter().rev().chain(rules.all()) {
                let mut joined = FirstSet::of_rule(&rule.symbols, &of_names);
                let known = of_names[rule.name];
                joined.add_bytes_of(&known);
                joined.can_be_empty |= known.can_be_empty;
                has_changed |= joined != known;
                of_names[rule.name] = joined;
            }
        }
        let mut alternatives = vec![Vec::new(); rules.name_count()];
        for (rule, number) in rules.all().iter().zip(0..) {
            alternatives[rule.name].push((number, FirstSet::of_rule(&rule.symbols, &of_names)));
        }
        Self {
            rules,
            alternatives,
        }
    }

    /// The rule numbers of a parse tree of `input`, in preorder.
    pub fn parse(&self, input: &[u8]) -> Option<Vec<usize>> {
        if input.len() > MOST_NODES {
            return None;
        }
        let mut chart = Chart {
            parser: self,
            input,
            items: Vec::new(),
            agenda: vec![Vec::new(); input.len() + 1],
            waiting: vec![Vec::new(); input.len() + 1],
            predicted: vec![(usize::MAX, NONE); self.alternatives.len()],
            advanced: HashSet::new(),
            steps: 0,
        };
        let root = chart.fill()?;
        chart.tree_under(root)
    }
}

impl Chart<'_> {
    /// Returns the item that spans the input.
    fn fill(&mut self) -> Option<u32> {
        let rules = self.parser.rules.all();
        self.predict(START, 0);
        for at in 0..=self.input.len() {
            self.advanced.clear();
            while let Some(number) = self.agenda[at].pop() {
                let item = self.items[number as usize];
                let rule = &rules[item.rule as usize];
                match rule.symbols.get(item.dot as usize) {
                    Some(Symbol::Text(text)) if self.input[at..].starts_with(text) => {
                        self.add(
                            Item {
                                dot: item.dot + 1,
                                previous: number,
                                child: NONE,
                                ..item
                            },
                            at + text.len(),
                        );
                    }
                    Some(Symbol::Text(_)) => {}
                    Some(&Symbol::Name(name)) => {
                        self.waiting[at].push((name, number));
                        self.predict(name, at);
                        let (_, empty) = self.predicted[name];
                        if empty != NONE {
                            self.advance(number, empty, at);
                        }
                    }
                    None if (rule.name, item.origin, at) == (START, 0, self.input.len()) => {
                        return Some(number);
                    }
                    None => self.finish(rule.name, number, at),
                }
                if self.steps > MOST_STEPS || self.items.len() > MOST_ITEMS {
                    return None;
                }
            }
        }
        None
    }

    fn add(&mut self, item: Item, end: usize) {
        self.agenda[end].push(self.items.len() as u32);
        self.items.push(item);
    }

    fn predict(&mut self, name: usize, at: usize) {
        if self.predicted[name].0 == at {
            return;
        }
        self.predicted[name] = (at, NONE);
        for &(rule, beginnings) in &self.parser.alternatives[name] {
            self.steps += 1;
            if beginnings.allows(self.input.get(at)) {
                self.add(
                    Item {
                        rule,
                        dot: 0,
                        origin: at as u32,
                        previous: NONE,
                        child: NONE,
                    },
                    at,
                );
            }
        }
    }

    fn finish(&mut self, name: usize, child: u32, at: usize) {
        let origin = self.items[child as usize].origin as usize;
        if origin == at {
            self.predicted[name].1 = child;
        }
        self.steps += self.waiting[origin].len();
        for index in 0..self.waiting[origin].len() {
            let (wanted, parent) = self.waiting[origin][index];
            if wanted == name {
                self.advance(parent, child, at);
            }
        }
    }

    fn advance(&mut self, previous: u32, child: u32, at: usize) {
        let item = self.items[previous as usize];
        if self.advanced.insert((item.rule, item.dot, item.origin)) {
            self.add(
                Item {
                    dot: item.dot + 1,
                    previous,
                    child,
                    ..item
                },
                at,
            );
        }
    }

    fn tree_under(&self, root: u32) -> Option<Vec<usize>> {
        let mut rules = Vec::new();
        let mut stack = vec![root];
        while let Some(number) = stack.pop() {
            let mut item = self.items[number as usize];
            rules.push(item.rule as usize);
            // Children are met last to first, so the first ends up on top.
            while item.previous != NONE {
                stack.extend(Some(item.child).filter(|&child| child != NONE));
                item = self.items[item.previous as usize];
            }
            if rules.len() + stack.len() > MOST_NODES {
                return None;
            }
        }
        Some(rules)
    }
}
