//! Inserts and removes bytes in a binary format, and mends the size and offset fields that this would leave stale.
//! A parser rejects a stale field at once, so plain havoc seldom makes a part of such a format grow.

mod layout;
mod learn;

use std::collections::HashMap;
use std::time::{Duration, Instant};

use anyhow::Result;
use layout::Field;
use libafl::corpus::CorpusId;
use libafl::state::HasRand;
use libafl_bolts::rands::{Rand, StdRand};

use super::{TimeBudget, run_mutants};
use crate::engine::context::StageContext;
use crate::engine::mutators::Havoc;
use crate::random::RandExt;

/// The share of the search's time for learning fields.
const SHARE: f64 = 0.03;
const ADVANCE: Duration = Duration::from_millis(50);
const LONGEST_INPUT: usize = 64 << 10;
/// Most entries differ from their parent in a few values, so a layout is tried on others of the same size.
const LAYOUTS_PER_SIZE: usize = 8;
const LONGEST_CHANGE: usize = 256;

pub struct Fields {
    /// By the size of the input.
    layouts: HashMap<usize, Vec<Vec<Field>>>,
    /// The size that each entry had when its fields were learnt.
    learnt: HashMap<CorpusId, usize>,
    learning: TimeBudget,
}

impl Fields {
    pub fn new() -> Self {
        Self {
            layouts: HashMap::new(),
            learnt: HashMap::new(),
            learning: TimeBudget::with_advance(SHARE, ADVANCE),
        }
    }

    /// The fields of the known layout that fits the input best, if most of one does.
    fn known_fields(&self, input: &[u8]) -> Option<Vec<Field>> {
        let fitting = self.layouts.get(&input.len())?.iter().filter_map(|layout| {
            let fields: Vec<_> = layout
                .iter()
                .copied()
                .filter(|field| field.is_in(input))
                .collect();
            (fields.len() * 4 >= layout.len() * 3).then_some(fields)
        });
        fitting.max_by_key(Vec::len)
    }

    pub fn perform(
        &mut self,
        context: &mut StageContext,
        id: CorpusId,
        havoc: &Havoc,
    ) -> Result<Option<f64>> {
        let mut input = Vec::new();
        context.copy_input(id, &mut input);
        if input.len() > LONGEST_INPUT || !input.iter().any(u8::is_ascii_control) {
            return Ok(None);
        }
        let worth_before = context.worker.worth;
        let mut fields = self.known_fields(&input);
        let has_room = input.len() + 32 <= context.executor.campaign.max_size;
        if fields.is_none()
            && has_room
            && self
                .learning
                .allows(context.entry(id).cost * learn::expected_runs(&input))
            && self.learnt.insert(id, input.len()) != Some(input.len())
        {
            let started = Instant::now();
            let layout = learn::learn(context, id, &input)?;
            self.learning.spent += started.elapsed();
            if layout.is_empty() {
                return Ok(Some(context.worker.worth - worth_before));
            }
            let layouts = self.layouts.entry(input.len()).or_default();
            layouts.insert(0, layout.clone());
            layouts.truncate(LAYOUTS_PER_SIZE);
            fields = Some(layout);
        }
        let Some(fields) = fields else {
            return Ok(None);
        };
        let mut donor = Vec::new();
        context.copy_donor(&mut donor);
        let (mut mended, mut block) = (Vec::new(), Vec::new());
        run_mutants(context, id, |state, mutant| {
            let rand = state.rand_mut();
            mutant.extend_from_slice(&input);
            mended.clone_from(&fields);
            for _ in 0..rand.span(3) {
                let at = place_in(rand, mutant.len(), &mended);
                block.clear();
                let removed = if rand.one_in(4) {
                    rand.span(LONGEST_CHANGE).min(mutant.len() - at)
                } else {
                    write_block(rand, &mutant[..at], &donor, havoc, &mut block);
                    0
                };
                layout::replace(mutant, &mut mended, at..at + removed, &block);
            }
            Ok(true)
        })?;
        Ok(Some(context.worker.worth - worth_before))
    }
}

/// A place in what some field measures, and often its end.
fn place_in(rand: &mut StdRand, size: usize, fields: &[Field]) -> usize {
    let place = match rand.pick(fields) {
        Some(field) if rand.one_in(2) => field.end(),
        Some(field) => field.anchor + rand.under(field.value + 1),
        None => rand.under(size + 1),
    };
    place.min(size)
}

/// Writes the bytes to insert after `before`.
fn write_block(
    rand: &mut StdRand,
    before: &[u8],
    donor: &[u8],
    havoc: &Havoc,
    block: &mut Vec<u8>,
) {
    let size = rand.span(LONGEST_CHANGE);
    // Records and tables are mostly aligned.
    let size = if rand.one_in(2) {
        size.next_multiple_of(4)
    } else {
        size
    };
    match rand.under(6) {
        0 | 1 => block.extend_from_slice(&before[before.len().saturating_sub(size)..]),
        2 => block.extend(donor[rand.under(donor.len())..].iter().take(size)),
        3 => block.resize(size, [0, 0, 1, 0xff][rand.under(4)]),
        4 => block.extend_from_slice(havoc.tokens.pick(rand).unwrap_or(&[0])),
        _ => block.extend((0..size).map(|_| rand.next() as u8)),
    }
}
