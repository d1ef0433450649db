//! Grimoire's generalization, in batches: finds the parts of a text that its coverage does not need.

use std::ops::Range;
use std::time::Duration;

use anyhow::Result;
use libafl::corpus::CorpusId;

use crate::engine::context::StageContext;
use crate::engine::scheduler::TURN_TIME;

/// The time to spend on one entry. It is turned into a number of runs within the two limits below.
const TIME: Duration = Duration::from_millis(4);
const LEAST_RUNS: usize = 16;
const MOST_RUNS: usize = 256;
/// Batches are short, because once a cut is accepted, the rest of its batch was made from an outdated text
/// and has to be made again.
const BATCH: usize = 12;

/// A way to choose the parts to try. They run from coarse to fine.
#[derive(Debug, Clone, Copy)]
enum Pass {
    /// Each stretch that ends with one of these bytes.
    Through(&'static [u8]),
    /// What stands between brackets or quotes.
    Inside,
    Words,
    Bytes,
}

const PASSES: [Pass; 6] = [
    Pass::Through(b"\n"),
    Pass::Inside,
    Pass::Through(b";,"),
    Pass::Through(b" ."),
    Pass::Words,
    Pass::Bytes,
];

impl Pass {
    fn parts(self, text: &[u8]) -> Vec<Range<usize>> {
        let mut end = 0;
        let next = |part: &[u8]| {
            end += part.len();
            end - part.len()..end
        };
        match self {
            Self::Through(ends) => text
                .split_inclusive(|byte| ends.contains(byte))
                .map(next)
                .collect(),
            Self::Inside => insides(text),
            Self::Words => text
                .chunk_by(|a, b| a.is_ascii_alphanumeric() && b.is_ascii_alphanumeric())
                .map(next)
                .collect(),
            Self::Bytes => text.chunks(1).map(next).collect(),
        }
    }
}

/// The ranges between matching brackets or quotes, outer ones first.
fn insides(text: &[u8]) -> Vec<Range<usize>> {
    let mut open = Vec::new();
    let mut parts = Vec::new();
    for (at, byte) in text.iter().enumerate() {
        if let Some((_, start)) = open.pop_if(|(closer, _)| closer == byte) {
            parts.push(start..at);
        } else if let Some(kind) = b"([{<\"'".iter().position(|opener| opener == byte) {
            open.push((b")]}>\"'"[kind], at + 1));
        }
    }
    parts.sort_by_key(|part| part.start);
    parts
}

/// The text with one `None` for each stretch that can be removed without losing the entry's own features,
/// which are the edges and hit counts that it was the first to reach.
pub fn generalize(
    context: &mut StageContext,
    id: CorpusId,
    text: &[u8],
) -> Result<Vec<Option<u8>>> {
    let mut kept: Vec<_> = text.iter().copied().map(Some).collect();
    let mut runs_left = context.mutants_in(id, TIME).clamp(LEAST_RUNS, MOST_RUNS);
    let parts: Vec<_> = PASSES.iter().flat_map(|pass| pass.parts(text)).collect();
    let mut parts = parts.as_slice();
    let own_features = context.entry(id).own_features.clone();
    context.executor.session.watch(&own_features, text.len());
    while !parts.is_empty() && runs_left > 0 && !context.is_stopping() {
        let has_bytes =
            |&(_, part): &(usize, &Range<usize>)| kept[part.clone()].iter().any(Option::is_some);
        let batch: Vec<_> = parts
            .iter()
            .enumerate()
            .filter(has_bytes)
            .take(BATCH)
            .collect();
        let Some((last, holds)) =
            try_cuts(context, id, &kept, batch.iter().map(|&(_, part)| part))?
        else {
            break;
        };
        let (position, part) = batch[last];
        if holds {
            kept[part.clone()].fill(None);
        }
        parts = &parts[position + 1..];
        runs_left = runs_left.saturating_sub(last + 1);
    }
    kept.dedup_by(|a, b| a.is_none() && b.is_none());
    Ok(kept)
}

/// Runs the text without each part in turn, until one run keeps the entry's features or fails.
/// Returns the index of the last part tried, and whether the features were kept.
fn try_cuts<'a>(
    context: &mut StageContext,
    id: CorpusId,
    kept: &[Option<u8>],
    parts: impl Iterator<Item = &'a Range<usize>>,
) -> Result<Option<(usize, bool)>> {
    let mut candidate = Vec::new();
    let mut request = context.request_for(id, TURN_TIME);
    request.ignore_coverage = true;
    context.executor.begin(BATCH);
    for part in parts {
        candidate.clear();
        candidate.extend(kept[..part.start].iter().chain(&kept[part.end..]).flatten());
        if !context.executor.push(&candidate) {
            break;
        }
    }
    let stop = context.executor.advance(&request)?;
    context.executor.end();
    // `matches_watch` also means that the run had all the features that `generalize` told the session to watch.
    Ok(stop.map(|stop| (stop.index, stop.matches_watch && stop.failure.is_none())))
}

#[test]
fn brackets_and_quotes_are_paired_outermost_first() {
    let text = br#"f(a, ["b"]) ) {"#;
    let parts: Vec<_> = insides(text).into_iter().map(|part| &text[part]).collect();
    assert_eq!(parts, [&br#"a, ["b"]"#[..], br#""b""#, b"b"]);
}
