//! RedQueen's colorization, in batches: randomizes as much of an input as leaves its path the same, so
//! that an operand shows where in the input it came from.

use std::ops::Range;

use anyhow::Result;
use cgfuzz_runner::session::Hashing;
use libafl::corpus::CorpusId;

use crate::engine::context::{Origin, StageContext};
use crate::random::RandExt;

const TURNS: u32 = 3;
const LEAST_RUNS: usize = 32;
const MOST_RUNS: usize = 1024;

/// Another byte of the same kind, so that text stays text and numbers stay numbers.
fn recolor(byte: u8, rand: &mut impl RandExt) -> u8 {
    let (first, count) = match byte {
        b'0'..=b'9' => (b'0', 10),
        b'a'..=b'z' => (b'a', 26),
        b'A'..=b'Z' => (b'A', 26),
        _ => (0, 256),
    };
    first + ((usize::from(byte - first) + 1 + rand.under(count - 1)) % count) as u8
}

/// Returns the colored input, and the worth of the finds made meanwhile.
pub fn colorize(context: &mut StageContext, id: CorpusId, input: &[u8]) -> Result<(Vec<u8>, f64)> {
    let paint: Vec<_> = input
        .iter()
        .map(|&byte| recolor(byte, context.rand()))
        .collect();
    let mut request = context.request_for(id, TURNS);
    request.hashing = Some(Hashing::EdgesAndCounts);
    let mut runs_left = context.mutants_in(id, TURNS).clamp(LEAST_RUNS, MOST_RUNS);
    let mut colored = input.to_vec();
    let mut confirmed = input.to_vec();
    let mut candidate = Vec::new();
    // The hash of the path that the unchanged input takes.
    let mut path = None;
    let mut finds = 0.0;
    let mut ranges: Vec<Range<usize>> = std::iter::once(0..input.len()).collect();
    while !context.is_stopping() {
        // Ranges that are harmless alone may not be so together, so each round first runs all the
        // changes kept so far.
        context.executor.begin(1 + ranges.len().min(runs_left));
        context.executor.push(&colored);
        for range in &ranges {
            candidate.clone_from(&colored);
            candidate[range.clone()].copy_from_slice(&paint[range.clone()]);
            if !context.executor.push(&candidate) {
                break;
            }
        }
        let ran = context.run_batch(Origin::Probe, &request)?;
        finds += ran.worth();
        runs_left = runs_left.saturating_sub(ran.executed);
        let Some((&Some(sum), tried)) = ran.hashes.split_first() else {
            break;
        };
        if *path.get_or_insert(sum) != sum {
            break;
        }
        confirmed.clone_from(&colored);
        if tried.is_empty() {
            break;
        }
        let untried = ranges.split_off(tried.len());
        for (range, &hash) in std::mem::replace(&mut ranges, untried)
            .into_iter()
            .zip(tried)
        {
            if hash == path {
                colored[range.clone()].copy_from_slice(&paint[range]);
            } else if range.len() > 1 {
                let middle = range.start.midpoint(range.end);
                ranges.extend([range.start..middle, middle..range.end]);
            }
        }
    }
    Ok((confirmed, finds))
}
