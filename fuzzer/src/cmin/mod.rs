//! Finds a small set of small inputs with the coverage of a whole corpus.

mod cover;

use std::collections::HashSet;
use std::fs;
use std::ops::Range;
use std::path::PathBuf;

use cgfuzz_base::error::{Context, Result};
use cgfuzz_base::files;
use cgfuzz_runner::Session;
use cgfuzz_runner::session::{Leaks, RunRequest, Stop};
pub use cover::Cover;

use crate::audit::{self, Auditor};

/// Each edge has a feature for each of its hit-count buckets.
pub const BUCKETS: usize = 8;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Keep {
    Edges,
    HighestCounts,
    AllCounts,
}

impl Keep {
    /// A harness may store any value in a counter of its own, so there a high one does not stand for the lower.
    fn at(self, edge: u32, extra_counters: &Range<u32>) -> Self {
        match self {
            Self::HighestCounts if extra_counters.contains(&edge) => Self::AllCounts,
            _ => self,
        }
    }

    /// The features of an edge whose count fell in the bucket with this bit.
    pub fn features(self, edge: u32, bit: u8) -> impl Iterator<Item = usize> {
        let bucket = bit.trailing_zeros() as usize;
        let buckets = match self {
            Self::Edges => 0..=0,
            // An input with a high hit count also covers all the lower buckets of that edge.
            Self::HighestCounts => 0..=bucket,
            Self::AllCounts => bucket..=bucket,
        };
        buckets.map(move |bucket| edge as usize * BUCKETS + bucket)
    }
}

/// Every file is in either `kept` or `dropped`, with its size. Both lists have the smallest first.
#[derive(Debug, Default)]
pub struct Selection {
    pub kept: Vec<(PathBuf, u64)>,
    /// Files that add no coverage, or that fail.
    pub dropped: Vec<(PathBuf, u64)>,
    /// How many different inputs failed.
    pub failed: usize,
    pub edges: usize,
}

/// Runs the files and chooses those to keep, without changing any. `on_stop` is called after each file and
/// each failed audit, with the number of files run so far, so that the caller can triage failures.
pub fn select(
    session: &mut Session,
    paths: Vec<PathBuf>,
    keep: Keep,
    on_stop: &mut dyn FnMut(&mut Session, &Stop, usize) -> Result<()>,
) -> Result<Selection> {
    let sized = |path: PathBuf| Ok((fs::metadata(&path).to("read", &path)?.len(), path));
    let mut inputs = paths.into_iter().map(sized).collect::<Result<Vec<_>>>()?;
    inputs.sort();
    // The auditor checks for leaks, so these runs need not.
    let request = RunRequest {
        ignore_coverage: true,
        leaks: Leaks::Never,
        ..RunRequest::traced()
    };
    let extra_counters = session.extra_counters();
    let mut failed = HashSet::new();
    let mut auditor = Auditor::new(session.target(), session.limits().clone());
    let mut cover = Cover::default();
    let mut selection = Selection::default();
    for (id, (_, path)) in inputs.iter().enumerate() {
        let input = files::read_input(path)?;
        let mut stop = session.run_one(&input, &request)?;
        on_stop(session, &stop, id + 1)?;
        if stop.failure.is_some() {
            failed.insert(blake3::hash(&input));
        }
        if !audit::has_died(&stop) {
            auditor.push(&input);
        }
        if stop.failure.is_some() && !stop.is_traced {
            // An earlier input, or a busy machine, may be to blame, and this one's coverage still counts.
            stop = session.run_one(&input, &request)?;
        }
        if stop.is_traced {
            let features = |(edge, bit)| keep.at(edge, &extra_counters).features(edge, bit);
            cover.add(id, session.trace().flat_map(features));
        }
        if auditor.is_full() || id + 1 == inputs.len() {
            auditor.run(&mut |strict, stop| {
                failed.insert(blake3::hash(strict.input(stop.index)));
                on_stop(strict, stop, id + 1)
            })?;
        }
    }
    selection.failed = failed.len();
    let mut edges: Vec<_> = cover.features().map(|feature| feature / BUCKETS).collect();
    edges.dedup();
    selection.edges = edges.len();
    let chosen = cover.solve();
    for (id, (size, path)) in inputs.into_iter().enumerate() {
        let list = if chosen.binary_search(&id).is_ok() {
            &mut selection.kept
        } else {
            &mut selection.dropped
        };
        list.push((path, size));
    }
    Ok(selection)
}
