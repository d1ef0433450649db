//! Finds an entry's size and offset fields by experiment, as the FrameShift paper does. A number is such a field if
//! raising it loses edges, and inserting as many bytes at the place that it points to brings them back.

use anyhow::Result;
use libafl::corpus::CorpusId;

use super::layout::{self, Field};
use crate::engine::context::{Origin, StageContext};

/// By how much a number is raised. It keeps the alignment that many formats need.
const SHIFT: usize = 32;
const MOST_CANDIDATES: usize = 256;
/// Besides the start of the input and its own place, a field may count from this many places that others point to.
const MOST_ANCHORS: usize = 3;

/// For each byte that could be the low one of a number within the input's size, the widest such number.
fn candidates(input: &[u8]) -> Vec<Field> {
    let ending_at = |low: usize| {
        let shapes = [4, 2, 1]
            .into_iter()
            .flat_map(|width| [(width, true), (width, false)]);
        let mut fields = shapes.filter_map(|(width, is_big_endian)| {
            let at = if is_big_endian {
                (low + 1).checked_sub(width)?
            } else {
                low
            };
            Field::read(input, at, width, is_big_endian)
        });
        fields.find(|field| {
            field.value <= input.len() && (field.value + SHIFT) >> (8 * field.width) == 0
        })
    };
    let mut fields: Vec<_> = (0..input.len())
        .filter(|&low| input[low] != 0)
        .filter_map(ending_at)
        .collect();
    // Any byte can pass for a field of one byte, so those are the first to be left out.
    fields.sort_by_key(|field| field.width == 1);
    fields.truncate(MOST_CANDIDATES);
    fields.sort_by_key(|field| field.at);
    fields
}

struct Experiments<'a> {
    id: CorpusId,
    input: &'a [u8],
    /// For each edge, whether the unchanged input takes it.
    takes: Vec<bool>,
    edges: usize,
}

impl Experiments<'_> {
    /// For each input that there was time to run, how many of the unchanged input's edges it lacks.
    fn losses(&mut self, context: &mut StageContext, inputs: &[Vec<u8>]) -> Result<Vec<usize>> {
        let mut request = context.request_for(self.id, 4);
        request.stop_each = true;
        let mut losses = Vec::new();
        while losses.len() < inputs.len() && !context.is_stopping() {
            let rest = &inputs[losses.len()..];
            context.executor.begin(rest.len());
            if rest
                .iter()
                .take_while(|input| context.executor.push(input))
                .count()
                == 0
            {
                break;
            }
            context.run_batch_with(Origin::Probe, &request, |context, _| {
                let edges = context
                    .executor
                    .observers
                    .0
                    .all_features()
                    .map(|(edge, _)| edge as usize);
                if self.takes.is_empty() {
                    self.takes.resize(context.executor.session.edges(), false);
                    self.edges = edges.map(|edge| self.takes[edge] = true).count();
                    losses.push(0);
                } else {
                    let kept = edges
                        .filter(|&edge| self.takes.get(edge) == Some(&true))
                        .count();
                    losses.push(self.edges.saturating_sub(kept));
                }
            })?;
        }
        Ok(losses)
    }

    /// The anchor with which the candidate best makes up for its `loss`, if with any it makes up for a fifth.
    /// More cannot be asked, since the sizes inside it are still unknown, and so stale.
    fn anchor_of(
        &mut self,
        context: &mut StageContext,
        candidate: Field,
        loss: usize,
        known: &[Field],
    ) -> Result<Option<Field>> {
        let pointed_to = known
            .iter()
            .map(Field::end)
            .filter(|&end| end > 0 && end < self.input.len());
        let mut others: Vec<_> = pointed_to.collect();
        // A table's inner offsets count from its start, and its size follows its offset in a directory.
        let table_start = others
            .iter()
            .copied()
            .filter(|&end| end <= candidate.at)
            .max();
        others.drain(..others.len().saturating_sub(MOST_ANCHORS - 1));
        let own = [
            candidate.bytes().end,
            candidate.at,
            0,
            candidate.bytes().end + 4,
        ];
        let anchors = own.into_iter().chain(table_start).chain(others);
        let mut trials: Vec<_> = anchors
            .map(|anchor| Field {
                anchor,
                ..candidate
            })
            .collect();
        trials.retain(|field| {
            field.end() <= self.input.len()
                && !(field.at + 1..field.bytes().end).contains(&field.end())
        });
        let with_gap = |&field: &Field| {
            let (mut input, mut fields) = (self.input.to_vec(), [known, &[field]].concat());
            layout::replace(
                &mut input,
                &mut fields,
                field.end()..field.end(),
                &[0; SHIFT],
            );
            input
        };
        let inputs: Vec<_> = trials.iter().map(with_gap).collect();
        let losses = self.losses(context, &inputs)?;
        let best = trials.into_iter().zip(losses).min_by_key(|&(_, left)| left);
        Ok(best
            .filter(|&(_, left)| left * 5 <= loss * 4)
            .map(|(field, _)| field))
    }
}

pub fn expected_runs(input: &[u8]) -> u32 {
    3 * input.len().min(MOST_CANDIDATES) as u32
}

pub fn learn(context: &mut StageContext, id: CorpusId, input: &[u8]) -> Result<Vec<Field>> {
    let mut experiments = Experiments {
        id,
        input,
        takes: Vec::new(),
        edges: 0,
    };
    let candidates = candidates(input);
    let raised = candidates.iter().map(|&field| {
        let mut mutant = input.to_vec();
        Field {
            value: field.value + SHIFT,
            ..field
        }
        .write(&mut mutant);
        mutant
    });
    let inputs: Vec<_> = [input.to_vec()].into_iter().chain(raised).collect();
    let losses = experiments.losses(context, &inputs)?;
    let least_loss = (experiments.edges / 100).max(1);
    let mut waiting: Vec<_> = candidates
        .into_iter()
        .zip(losses.into_iter().skip(1))
        .collect();
    waiting.retain(|&(_, loss)| loss >= least_loss);
    let mut known: Vec<Field> = Vec::new();
    // An inner size can only be confirmed once the sizes around it are mended too, and those may come after it.
    for _ in 0..2 {
        let known_before = known.len();
        for (candidate, loss) in std::mem::take(&mut waiting) {
            let overlaps = |field: &Field| {
                field.at < candidate.bytes().end && candidate.at < field.bytes().end
            };
            if !known.iter().any(overlaps) {
                match experiments.anchor_of(context, candidate, loss, &known)? {
                    Some(field) => known.push(field),
                    None => waiting.push((candidate, loss)),
                }
            }
        }
        waiting.retain(|(candidate, _)| {
            known[known_before..]
                .iter()
                .any(|field| field.at > candidate.at)
                && candidate.width > 1
        });
    }
    Ok(known)
}
