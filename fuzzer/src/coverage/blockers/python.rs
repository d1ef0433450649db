//! Adds Python's statements to the graph, from the flow that the runtime's `flow.py` has written.

use std::collections::{BTreeMap, HashMap, HashSet};

use serde::Deserialize;

use super::graph::{Graph, Node};
use crate::coverage::report::{CoverageReport, Place};

/// A name that has more definitions than this in other files, such as `read`, says nothing about the callee.
const MOST_CANDIDATES: usize = 3;

#[derive(Debug, Clone, Copy, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "lowercase")]
enum Kind {
    Statement,
    Way,
    Entry,
    Exit,
    Variable,
}

#[derive(Deserialize)]
struct Step {
    kind: Kind,
    line: u32,
    last_line: u32,
    way: usize,
    next: Vec<usize>,
    calls: Vec<String>,
    uses: Vec<String>,
}

#[derive(Deserialize)]
struct Flow {
    steps: Vec<Step>,
    names: Vec<(String, usize)>,
    exits: Vec<(usize, usize)>,
    /// The site and the line of each comparison.
    sites: Vec<(u32, u32)>,
}

impl Flow {
    /// The target can write to the ledger, so its numbers are checked.
    fn parse(text: &str) -> Option<Self> {
        let flow: Self = serde_json::from_str(text).ok()?;
        let next = flow.steps.iter().flat_map(|step| step.next.iter().copied());
        let named = flow.names.iter().map(|&(_, step)| step);
        let mut all = next
            .chain(named)
            .chain(flow.exits.iter().flat_map(|&(entry, exit)| [entry, exit]));
        let is_whole = all.all(|step| step < flow.steps.len());
        is_whole.then_some(flow)
    }

    /// The way to each statement such as the `return` of `if done: return`, whose line says nothing about it.
    fn inline_bodies(&self) -> HashMap<usize, usize> {
        let ways = self.steps.iter().filter(|step| step.kind == Kind::Way);
        let firsts = ways.filter_map(|way| Some((*way.next.first()?, way)));
        let inline = firsts.filter(|&(first, way)| self.steps[first].line == way.line);
        inline.map(|(first, way)| (first, way.way)).collect()
    }
}

/// For each reached statement that has any, the sites of its comparisons in the log.
pub type Sites = HashMap<usize, Vec<u32>>;

/// `files` has each file's flow, by its index in the report.
pub fn add(graph: &mut Graph, files: &BTreeMap<usize, String>, report: &CoverageReport) -> Sites {
    let flows: Vec<_> = files
        .iter()
        .filter_map(|(file, text)| Some((*file, Flow::parse(text)?)))
        .collect();
    let mut names = HashMap::<&str, Vec<(usize, usize)>>::new();
    let mut base = graph.nodes.len();
    for (file, flow) in &flows {
        for (name, step) in &flow.names {
            names.entry(name).or_default().push((*file, base + step));
        }
        base += flow.steps.len();
    }
    let mut sites = Sites::new();
    let mut returns = Vec::new();
    for (file, flow) in &flows {
        let base = graph.nodes.len();
        let resolve = |words: &[String]| {
            let defined = words.iter().filter_map(|word| names.get(word.as_str()));
            defined.flat_map(|all| candidates(all, *file)).collect()
        };
        let inline_bodies = flow.inline_bodies();
        for (index, step) in flow.steps.iter().enumerate() {
            let place = (*file, step.line);
            let is_statement = step.kind == Kind::Statement;
            let is_reached = match step.kind {
                Kind::Statement => match inline_bodies.get(&index) {
                    Some(&way) => is_taken(report, place, way),
                    None => report.is_reached(place),
                },
                Kind::Way => is_taken(report, place, step.way),
                Kind::Entry => step
                    .next
                    .iter()
                    .map(|&first| &flow.steps[first])
                    .any(|first| {
                        first.kind == Kind::Statement && report.is_reached((*file, first.line))
                    }),
                Kind::Exit | Kind::Variable => false,
            };
            let own = flow
                .sites
                .iter()
                .filter(|(_, line)| (step.line..=step.last_line).contains(line));
            if is_statement && is_reached {
                sites.insert(base + index, own.map(|&(site, _)| site).collect());
            }
            if step
                .next
                .iter()
                .any(|&next| flow.steps[next].kind == Kind::Exit)
                && is_reached
            {
                returns.push(base + index);
            }
            graph.nodes.push(Node {
                is_reached,
                lines: Vec::from_iter(is_statement.then_some(place)),
                place: Some(place),
                next: step.next.iter().map(|next| base + next).collect(),
                calls: resolve(&step.calls),
                uses: resolve(&step.uses),
                ..Node::default()
            });
        }
        graph.exits.extend(
            flow.exits
                .iter()
                .map(|(entry, exit)| (base + entry, vec![base + exit])),
        );
    }
    mark_exits(graph, returns);
    sites.retain(|_, own| !own.is_empty());
    sites
}

/// The definitions in the same file, or else those elsewhere if they are few.
fn candidates(all: &[(usize, usize)], file: usize) -> Vec<usize> {
    let has_own = all.iter().any(|&(other, _)| other == file);
    let fits = |other: usize| {
        if has_own {
            other == file
        } else {
            all.len() <= MOST_CANDIDATES
        }
    };
    all.iter()
        .filter(|&&(other, _)| fits(other))
        .map(|&(_, node)| node)
        .collect()
}

/// A statement's own decision is the last on its line, after those in its expressions.
fn is_taken(report: &CoverageReport, (file, line): Place, way: usize) -> bool {
    let mut decisions = report
        .file(file)
        .branches
        .range((line, 0)..=(line, usize::MAX));
    // A `match` whose only case takes everything is no decision.
    decisions.next_back().map_or(
        way == 0 && report.is_reached((file, line)),
        |(_, counts)| counts.get(way).is_some_and(|&count| count > 0),
    )
}

/// No probe shows that a function has returned. It is taken to have, if one of its last statements ran and all the
/// functions that this entered have returned.
fn mark_exits(graph: &mut Graph, mut last_statements: Vec<usize>) {
    let exits: HashSet<_> = graph.exits.values().flatten().copied().collect();
    loop {
        let (waiting, done): (Vec<usize>, Vec<usize>) = last_statements
            .iter()
            .partition(|&&node| !graph.awaited_exits(node).is_empty());
        if done.is_empty() {
            return;
        }
        for node in done {
            for next in graph.nodes[node]
                .next
                .clone()
                .into_iter()
                .filter(|next| exits.contains(next))
            {
                graph.nodes[next].is_reached = true;
            }
        }
        last_statements = waiting;
    }
}
