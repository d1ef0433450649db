//! Adds the flow graphs of gcov's notes, for files whose machine code is of no use, as without `-g`.

use std::collections::{HashMap, HashSet};
use std::sync::LazyLock;

use cgfuzz_base::text::pattern;
use cgfuzz_runner::gcov::LineMap;
use cgfuzz_triage::analysis::qualified_name;
use regex::Regex;

use super::graph::{Graph, Node};
use crate::coverage::report::{CoverageReport, Place};

/// gcov's numbers for the two blocks that every function has.
const ENTRY: usize = 0;
const EXIT: usize = 1;

static CALL: LazyLock<Regex> = LazyLock::new(|| pattern(r"([A-Za-z_]\w*)\s*\("));

/// `places` has the report's line for each line of the map, and `taken` the arcs that inputs took. Returns whether
/// anything was added.
pub fn add(
    graph: &mut Graph,
    map: &LineMap,
    places: &[Option<Place>],
    taken: &HashSet<u32>,
    report: &CoverageReport,
) -> bool {
    let known: HashSet<_> = graph.files().collect();
    let first = graph.nodes.len();
    let mut entries = HashMap::<String, Vec<usize>>::new();
    let mut headings = HashSet::new();
    for function in map.flow_graphs() {
        let place = |&(block, line): &(u32, u32)| Some((block as usize, places[line as usize]?));
        let lines: Vec<_> = function.lines.iter().filter_map(place).collect();
        if lines.iter().all(|(_, (file, _))| known.contains(file)) || function.blocks <= EXIT {
            continue;
        }
        let base = graph.nodes.len();
        graph
            .nodes
            .resize_with(base + function.blocks, Node::default);
        let blocks = &mut graph.nodes[base..];
        for (number, &(from, to)) in (function.first_arc..).zip(&function.arcs) {
            // Made-up arcs lead from each call to the exit, in case it never returns, and from the entry to a `setjmp`.
            let has_others = || function.arcs.iter().any(|arc| arc.0 == from && arc.1 != to);
            if to == EXIT && has_others() {
                continue;
            }
            blocks[from].next.push(base + to);
            blocks[from].is_reached |= taken.contains(&number);
            blocks[to].is_reached |= taken.contains(&number);
        }
        for &(block, place) in &lines {
            blocks[block].lines.push(place);
            blocks[block].place = Some(place);
        }
        headings.extend(
            lines
                .iter()
                .map(|&(_, place)| place)
                .filter(|place| place.1 == function.first_line),
        );
        let name = qualified_name(function.name);
        let name = name.rsplit("::").next().unwrap_or_default();
        entries
            .entry(name.to_owned())
            .or_default()
            .push(base + ENTRY);
    }
    // The notes name no callee, so the source's text has to.
    let mut sources = HashMap::<usize, Vec<String>>::new();
    for node in &mut graph.nodes[first..] {
        for &(file, line) in node.lines.iter().filter(|place| !headings.contains(place)) {
            let read = || {
                report
                    .file(file)
                    .source()
                    .unwrap_or_default()
                    .lines()
                    .map(str::to_owned)
                    .collect()
            };
            let text = sources
                .entry(file)
                .or_insert_with(read)
                .get(line.saturating_sub(1) as usize);
            let names = CALL.captures_iter(text.map_or("", String::as_str));
            node.calls
                .extend(names.filter_map(|call| entries.get(&call[1])).flatten());
        }
    }
    graph.nodes.len() > first
}
