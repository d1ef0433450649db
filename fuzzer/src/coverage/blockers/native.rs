//! Adds machine code to the graph. A breakpoint on each basic block has shown whether it was reached.

use std::collections::{BTreeMap, HashMap};
use std::path::{Path, PathBuf};

use cgfuzz_runner::debug_info::DebugInfo;
use cgfuzz_runner::flow::{Callee, ModuleFlow};

use super::graph::{Graph, Node};
use crate::coverage::report::{CoverageReport, Place};

/// One module, as a replay has seen it.
pub struct MeasuredModule<'a> {
    pub path: &'a Path,
    pub flow: &'a ModuleFlow,
    /// The report's lines that begin at each address.
    pub statements: BTreeMap<u64, Vec<Place>>,
    /// For each address that was reached, the first input to do so. That is `None` at start-up.
    pub hits: &'a HashMap<u64, Option<usize>>,
}

/// Where in the machine code a node is that left a way untaken.
#[derive(Debug, Clone)]
pub struct Site {
    pub module: PathBuf,
    pub function: u64,
    pub branch: u64,
    pub first_input: Option<usize>,
}

/// Returns the site of each node of the frontier.
pub fn add(
    graph: &mut Graph,
    modules: &[MeasuredModule],
    report: &CoverageReport,
) -> HashMap<usize, Site> {
    let mut count = graph.nodes.len();
    let mut numbers = Vec::new();
    let mut exports = HashMap::new();
    for MeasuredModule { flow, .. } in modules {
        let addresses = flow.blocks.keys().chain(flow.tables.keys());
        let own: HashMap<u64, usize> = addresses.copied().zip(count..).collect();
        count += flow.blocks.len() + flow.tables.len();
        for (name, address) in &flow.exports {
            if let Some(&entry) = own.get(address) {
                exports.entry(name.as_str()).or_insert(entry);
            }
        }
        numbers.push(own);
    }
    for (module, numbers) in modules.iter().zip(&numbers) {
        add_module(graph, module, numbers, &exports);
    }
    let mut sites = HashMap::new();
    for (module, numbers) in modules.iter().zip(&numbers) {
        let blocks = module.flow.blocks.iter();
        let frontier: Vec<_> = blocks
            .filter(|(start, _)| graph.is_frontier(numbers[start]))
            .collect();
        let ends: Vec<_> = frontier.iter().map(|(_, block)| block.last).collect();
        for ((start, block), place) in frontier.iter().zip(places(module, &ends, report)) {
            graph.nodes[numbers[start]].place = place;
            let site = Site {
                module: module.path.to_owned(),
                function: block.function,
                branch: block.last,
                first_input: module.hits[start],
            };
            sites.insert(numbers[start], site);
        }
    }
    sites
}

fn add_module(
    graph: &mut Graph,
    module: &MeasuredModule,
    numbers: &HashMap<u64, usize>,
    exports: &HashMap<&str, usize>,
) {
    let flow = module.flow;
    let nodes = |addresses: &[u64]| {
        addresses
            .iter()
            .filter_map(|to| numbers.get(to).copied())
            .collect()
    };
    for (start, block) in &flow.blocks {
        let callee = match &block.callee {
            Some(Callee::Local(address)) => numbers.get(address),
            Some(Callee::Import(name)) => exports.get(name.as_str()),
            Some(Callee::Pointer) | None => None,
        };
        if block.returns && flow.wanted.contains(&block.function) {
            graph
                .exits
                .entry(numbers[&block.function])
                .or_default()
                .push(numbers[start]);
        }
        let reports = |to: &u64| flow.blocks.get(to).is_some_and(|next| next.reports);
        graph.nodes.push(Node {
            is_reached: module.hits.contains_key(start),
            lines: module
                .statements
                .range(*start..block.end)
                .flat_map(|(_, places)| places)
                .copied()
                .collect(),
            place: None,
            next: nodes(&block.next),
            calls: callee.copied().into_iter().collect(),
            uses: nodes(&block.uses),
            calls_pointer: block.callee == Some(Callee::Pointer),
            is_check: block.next.len() > 1 && block.next.iter().any(reports),
        });
    }
    graph
        .nodes
        .extend(flow.tables.values().map(|pointers| Node {
            uses: nodes(pointers),
            ..Node::default()
        }));
}

/// The line of each instruction. If it was inlined from a file that the report leaves out, that is the line of the
/// call.
pub fn places(
    module: &MeasuredModule,
    addresses: &[u64],
    report: &CoverageReport,
) -> Vec<Option<Place>> {
    if addresses.is_empty() {
        return Vec::new();
    }
    let debug = DebugInfo::of(module.path);
    let index = debug.as_ref().and_then(DebugInfo::index);
    let mut files = HashMap::new();
    let mut exact = |address| {
        let mut frames = debug
            .as_ref()?
            .finish(index.as_ref()?.find_frames(address))
            .ok()?;
        while let Some(frame) = frames.next().ok()? {
            let location = frame.location?;
            let path = location.file?;
            let file = *files
                .entry(path.to_owned())
                .or_insert_with(|| report.find_file(Path::new(path)));
            if let Some(file) = file {
                return Some((file, location.line?));
            }
        }
        None
    };
    // The optimizer leaves some instructions without a line, and the statement before them then stands in.
    let earlier = |address: u64| {
        let (_, block) = module.flow.blocks.range(..=address).next_back()?;
        let (_, lines) = module
            .statements
            .range(block.function..=address)
            .next_back()?;
        lines.last().copied()
    };
    let place = |&address: &u64| exact(address).or_else(|| earlier(address));
    addresses.iter().map(place).collect()
}
