//! Finds the blockers: the branches that hide the most unreached code, and the values that they compared.
//!
//! Each kind of code adds its control flow to one `Graph`: `native` from machine code, `gcov` from the compiler's
//! notes, and `python` from syntax trees. `graph` ranks the branches, and `values` runs some inputs again.

mod dominators;
pub(super) mod gcov;
pub(super) mod graph;
pub(super) mod native;
pub(super) mod python;
mod shares;
pub(super) mod values;

use std::collections::{HashMap, HashSet};

use cgfuzz_base::text::plural;
use graph::{Graph, Ranking};

use super::report::{Blocker, BlockerKind, CoverageReport};

/// How many blockers a report has.
const LISTED: usize = 20;
const LONGEST_SOURCE: usize = 200;

/// Adds the blockers to the report, without values, and says what the graph could not tell.
pub(super) fn describe(graph: &Graph, ranking: &Ranking, report: &mut CoverageReport) {
    let mut sources = HashMap::new();
    for found in ranking.branches.iter().take(LISTED) {
        let (index, line) = found.place;
        let file = report.file(index);
        let source = sources
            .entry(index)
            .or_insert_with(|| file.source().unwrap_or_default());
        let text = source
            .lines()
            .nth(line.saturating_sub(1) as usize)
            .map(str::trim);
        let blocker = Blocker {
            function: file.function_at(line),
            file_index: index,
            file: file.name.clone(),
            line,
            unreached: found.hidden,
            exclusive: found.exclusive,
            kind: if found.is_dead_end {
                BlockerKind::DeadEnd
            } else {
                BlockerKind::Branch
            },
            source: text.map(|text| text.chars().take(LONGEST_SOURCE).collect()),
            compared: Vec::new(),
            compared_at: None,
        };
        report.blockers.push(blocker);
    }
    note_files_without_flow(graph, report);
}

/// Ranks the blockers again, now that they have values. Code that several lead to goes to those whose values change
/// with the input, since the others test an option or a state.
pub(super) fn prefer_varying(ranking: &Ranking, report: &mut CoverageReport) {
    let varies = |blocker: &Blocker| blocker.compared.len() > 1;
    let listed = ranking.branches.iter().zip(&report.blockers);
    let varying: Vec<_> = listed
        .filter(|(_, blocker)| varies(blocker))
        .map(|(branch, _)| branch.id)
        .collect();
    let preferred = ranking.pieces.count_leaders(&varying);
    for (branch, blocker) in ranking.branches.iter().zip(&mut report.blockers) {
        blocker.unreached =
            branch.exclusive + ranking.pieces.share(branch.id, &preferred, varies(blocker));
    }
    report.blockers.retain(|blocker| blocker.unreached > 0);
    report
        .blockers
        .sort_by_key(|blocker| std::cmp::Reverse(blocker.unreached));
}

fn note_files_without_flow(graph: &Graph, report: &mut CoverageReport) {
    let known: HashSet<_> = graph.files().collect();
    let files = report.files();
    let unknown: Vec<_> = files
        .iter()
        .filter(|(index, file)| !known.contains(index) && file.lines.values().any(Option::is_none))
        .collect();
    if let Some((_, first)) = unknown.first() {
        let note = format!(
            "Blockers cannot be told in {}, such as {}. That needs x86-64 code with -g and symbols, in a program that \
             is linked dynamically; or a plain --coverage build.",
            plural(unknown.len(), "file"),
            first.name
        );
        report.blocker_notes.push(note);
    }
}
