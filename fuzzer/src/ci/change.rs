//! The lines that a pull request changes: they steer the search, and the summary says which no input reached.

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use cgfuzz_base::files;
use cgfuzz_base::text::plural;
use cgfuzz_triage::provenance::is_source;
use serde::Serialize;

use super::target_run::TargetRun;
use crate::coverage::CoverageReport;
use crate::coverage::nearby_edges::{self, LinesByFile};
use crate::engine::Focus;
use crate::history::Diff;

pub struct Change {
    /// The lines that were added or edited.
    changed: LinesByFile,
    /// Those, and the places where lines were removed, since a bug may be a check that is gone.
    touched: LinesByFile,
}

/// How much of a change the targets' inputs reach.
#[derive(Debug, Default, Serialize)]
pub struct ChangeCoverage {
    /// The changed lines that have code in some target.
    pub total: usize,
    pub covered: usize,
    pub unreached: Vec<UnreachedLine>,
    /// The changed source files of which no target has any code.
    pub outside: Vec<String>,
}

#[derive(Debug, Serialize)]
pub struct UnreachedLine {
    file: String,
    line: u32,
}

impl Change {
    pub fn new(root: &Path, diff: &Diff) -> Self {
        let mut changed = LinesByFile::new();
        let mut touched = LinesByFile::new();
        for file in &diff.files {
            let Some(path) = &file.path else { continue };
            let mut lines = file.changed_lines();
            if !lines.is_empty() {
                changed.insert(root.join(path), lines.clone());
            }
            lines.extend(file.lines_after_removals());
            touched.insert(root.join(path), lines);
        }
        Self { changed, touched }
    }

    /// Has the target's search favour the inputs that reach the change, and keep some of those that fail.
    pub fn steer(&self, run: &mut TargetRun) {
        let builds = run.target.as_ref().map(|target| target.builds());
        let Some(subject) = builds.as_ref().and_then(|builds| builds.first()) else {
            return;
        };
        run.config.search.failing = Some(Arc::default());
        match nearby_edges::distances(&subject.target, &subject.limits, &self.touched) {
            Ok(distances) => run.config.search.focus = Some(Arc::new(Focus::new(&distances))),
            Err(error) => run.console.warn(&format!(
                "the search is not steered to the changed lines: {error:#}"
            )),
        }
    }

    /// A line is reached if it is so in any of the reports.
    pub fn coverage<'a>(
        &self,
        reports: impl Iterator<Item = &'a CoverageReport>,
    ) -> ChangeCoverage {
        let mut measured = BTreeMap::<PathBuf, BTreeMap<u32, bool>>::new();
        for (_, file) in reports.flat_map(CoverageReport::files) {
            let path = file.path.canonicalize().unwrap_or_default();
            let Some(changed) = self.changed.get(&path) else {
                continue;
            };
            let reached = measured.entry(path).or_default();
            for (&line, hit) in file.lines.iter().filter(|(line, _)| changed.contains(line)) {
                *reached.entry(line).or_default() |= hit.is_some();
            }
        }
        let shown = |path: &Path| files::shortest(path).display().to_string();
        let mut coverage = ChangeCoverage::default();
        for (path, lines) in &measured {
            coverage.total += lines.len();
            let unreached = lines.iter().filter(|(_, is_reached)| !**is_reached);
            coverage
                .unreached
                .extend(unreached.map(|(&line, _)| UnreachedLine {
                    file: shown(path),
                    line,
                }));
        }
        coverage.covered = coverage.total - coverage.unreached.len();
        let is_outside = |path: &&PathBuf| is_source(path) && !measured.contains_key(*path);
        let outside = self.changed.keys().filter(is_outside);
        coverage.outside = outside.map(|path| shown(path)).collect();
        coverage
    }
}

impl ChangeCoverage {
    pub fn sentence(&self) -> String {
        let head = match self.total {
            0 => "No changed line has code in a target.".to_owned(),
            total => format!(
                "Inputs reached {} of {} with code.",
                self.covered,
                plural(total, "changed line")
            ),
        };
        if self.unreached.is_empty() && self.outside.is_empty() {
            head
        } else {
            format!("{head} No input reached:")
        }
    }

    /// For each file, its unreached lines, as in `parse.c:12, 30-33`.
    pub fn listing(&self) -> Vec<String> {
        let describe = |lines: &[UnreachedLine]| {
            let runs = lines.chunk_by(|one, next| one.line + 1 == next.line);
            let ends = runs.map(|run| BTreeSet::from([run[0].line, run[run.len() - 1].line]));
            let spans = ends.map(|ends| {
                ends.iter()
                    .map(u32::to_string)
                    .collect::<Vec<_>>()
                    .join("-")
            });
            format!("{}:{}", lines[0].file, spans.collect::<Vec<_>>().join(", "))
        };
        let files = self.unreached.chunk_by(|one, next| one.file == next.file);
        let outside = self.outside.iter();
        let outside = outside.map(|file| format!("{file}, of which no target has any code"));
        files.map(describe).chain(outside).collect()
    }
}
