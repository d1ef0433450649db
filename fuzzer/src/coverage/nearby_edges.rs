//! Finds the edges of a search that lie on or near given source lines.

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};

use anyhow::Result;
use cgfuzz_runner::edge_map::EdgeMap;
use cgfuzz_runner::session::Purpose;
use cgfuzz_runner::target::Server;
use cgfuzz_runner::{Limits, Session, Target};

use super::debug_lines;
use super::report::{CoverageReport, Method};

/// An edge that is more lines away than this says nothing about a line.
const FARTHEST: u32 = 20;
/// A line without code, such as the rest of a long statement, stands for one with code that is this near.
const SAME_STATEMENT: u32 = 2;

/// Line numbers, by the path of their file without links.
pub type LinesByFile = BTreeMap<PathBuf, BTreeSet<u32>>;

/// For each line of a file that has code, the edges that show that it ran. One with `false` only hints at it.
type EdgesByLine = BTreeMap<u32, Vec<(u32, bool)>>;

/// By edge, the number of lines to the nearest of `wanted`.
pub fn distances(
    target: &Target,
    limits: &Limits,
    wanted: &LinesByFile,
) -> Result<BTreeMap<u32, u32>> {
    let files = if target.plan.server == Server::Python {
        of_python(target, limits, wanted)?
    } else if let Some(map) = target.line_map()? {
        let mut files: Vec<_> = map
            .files
            .iter()
            .map(|file| (file.path.clone(), EdgesByLine::new()))
            .collect();
        for (feature, line) in (0..).zip(&map.lines) {
            let edges = files[line.file as usize].1.entry(line.number);
            edges.or_default().push((feature, true));
        }
        files
    } else {
        of_machine_code(target, wanted)
    };
    let mut distances = BTreeMap::new();
    for (path, code) in &files {
        for &line in lines_in(wanted, path).into_iter().flatten() {
            let near = code.range(line.saturating_sub(FARTHEST)..=line.saturating_add(FARTHEST));
            let nearest = near.clone().map(|(other, _)| other.abs_diff(line)).min();
            let allowance = nearest.unwrap_or(0).min(SAME_STATEMENT);
            for (other, edges) in near {
                for &(edge, is_proof) in edges {
                    let distance = other.abs_diff(line) - allowance + u32::from(!is_proof);
                    let least = distances.entry(edge).or_insert(distance);
                    *least = distance.min(*least);
                }
            }
        }
    }
    Ok(distances)
}

fn lines_in<'a>(wanted: &'a LinesByFile, file: &Path) -> Option<&'a BTreeSet<u32>> {
    wanted.get(&file.canonicalize().ok()?)
}

fn of_python(
    target: &Target,
    limits: &Limits,
    wanted: &LinesByFile,
) -> Result<Vec<(PathBuf, EdgesByLine)>> {
    // Modules get their counters when a search imports them.
    drop(Session::start(target, limits.clone(), Purpose::Search)?);
    let mut files = Vec::new();
    for module in target.python_lines().files {
        let mut code = EdgesByLine::new();
        let counters = (module.first..).zip(&module.lines);
        for (edge, &line) in counters.filter(|(_, line)| **line > 0) {
            code.entry(line).or_default().push((edge, true));
        }
        // Only the first statement of a block has a counter.
        for &line in lines_in(wanted, &module.path).into_iter().flatten() {
            let before = code.range(line.saturating_sub(FARTHEST)..=line).next_back();
            if let Some(edges) = before.map(|(_, edges)| edges.clone()) {
                code.insert(line, edges);
            }
        }
        files.push((module.path, code));
    }
    Ok(files)
}

fn of_machine_code(target: &Target, wanted: &LinesByFile) -> Vec<(PathBuf, EdgesByLine)> {
    let mut report = CoverageReport::new(Method::Breakpoints);
    let mut by_file = BTreeMap::<usize, EdgesByLine>::new();
    let mut edges = 0..;
    for (module, counters) in EdgeMap::of(target).modules() {
        // By address: the counters at which blocks start, and all instructions that stand for an edge.
        let mut blocks = BTreeMap::new();
        let mut marks = BTreeSet::new();
        for (counting, edge) in counters.iter().zip(&mut edges) {
            let Some(counting) = counting else { continue };
            marks.insert((counting.instruction, edge));
            marks.extend(counting.branch.map(|jump| (jump, edge)));
            if !counting.counts_equality {
                blocks.insert(counting.instruction, edge);
            }
        }
        if blocks.is_empty() {
            continue;
        }
        let statements = debug_lines::read(module, &|_| true, &|_| false, &mut report).statements;
        let files = report.files().into_iter();
        let files = files.filter(|(_, file)| lines_in(wanted, &file.path).is_some());
        let files: BTreeSet<_> = files.map(|(index, _)| index).collect();
        let ends = statements.keys().skip(1);
        for ((&start, places), &end) in statements.iter().zip(ends) {
            for &(file, line) in places.iter().filter(|(file, _)| files.contains(file)) {
                let found = by_file.entry(file).or_default().entry(line).or_default();
                let own = marks.range((start, 0)..(end, 0));
                found.extend(own.clone().map(|&(_, edge)| (edge, true)));
                if own.count() == 0 {
                    // The line is in the block before it. clang may count only the blocks that follow that one.
                    found.extend(
                        blocks
                            .range(..start)
                            .next_back()
                            .map(|(_, &edge)| (edge, true)),
                    );
                    found.extend(blocks.range(start..).next().map(|(_, &edge)| (edge, false)));
                }
            }
        }
    }
    let files = report.files().into_iter();
    files
        .filter_map(|(index, file)| Some((file.path.clone(), by_file.remove(&index)?)))
        .collect()
}
