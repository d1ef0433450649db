//! LibAFL's RedQueen and input-to-state mutators, for entries with new edges.
//!
//! RedQueen compares the operands of an input with those of a colored copy, and so finds the one
//! place that a common value such as zero came from. The mutators read the operands from the
//! state's metadata, which is filled here from the target's log.

use std::collections::{BTreeMap, HashSet};
use std::time::{Duration, Instant};

use anyhow::Result;
use cgfuzz_runner::session::{Comparison, Operand};
use libafl::HasMetadata;
use libafl::corpus::CorpusId;
use libafl::mutators::{
    AflppRedQueen, I2SRandReplace, MultiMutator, MutationResult, Mutator, Tokens,
};
use libafl::observers::{
    AflppCmpLogHeader, AflppCmpValuesMetadata, CmpValues, CmpValuesMetadata, CmplogBytes,
};
use libafl::stages::TaintMetadata;
use libafl::state::HasRand;
use libafl_bolts::rands::Rand;

use super::colorize::colorize;
use super::{TimeBudget, run_list, run_mutants};
use crate::engine::context::StageContext;
use crate::engine::types::Input;
use crate::random::RandExt;

/// The share of the search's time that these mutators may take.
const SHARE: f64 = 0.06;
const TIME: Duration = Duration::from_millis(4);
const LONGEST_INPUT: usize = 16 << 10;
const MOST_MUTANTS: usize = 512;
/// The most comparison sites that the mutators are given, and the most hits of each.
const SITES: usize = 256;
const HITS_PER_SITE: usize = 8;
/// A limit on comparisons times offsets, since RedQueen cannot be interrupted. It takes a few milliseconds.
const MOST_TRIES: usize = 100_000;

/// The logged comparisons by site, which is the place in the target's code that made them.
type ComparisonLog = BTreeMap<u32, Vec<Comparison>>;

pub struct RedQueen {
    mutator: AflppRedQueen,
    time_budget: TimeBudget,
    colored: HashSet<CorpusId>,
}

impl RedQueen {
    pub fn new() -> Self {
        Self {
            mutator: AflppRedQueen::new(),
            time_budget: TimeBudget::new(SHARE),
            colored: HashSet::new(),
        }
    }

    /// Returns the weighted count of finds, as in `BatchResult::finds`, or `None` if it skipped the entry.
    pub fn perform(&mut self, context: &mut StageContext, id: CorpusId) -> Result<Option<f64>> {
        let entry = context.entry(id);
        if entry.new_edges == 0
            || !(1..=LONGEST_INPUT).contains(&entry.size)
            || self.time_budget.is_used_up()
        {
            return Ok(None);
        }
        let started = Instant::now();
        let mut input = Vec::new();
        context.copy_input(id, &mut input);
        // Each coloring is random and partial, so another is worth a try now and then.
        let finds = if self.colored.insert(id) || context.rand().one_in(4) {
            self.solve(context, id, input)
        } else {
            replace_at_random(context, id, &input)
        };
        self.time_budget.spent += started.elapsed();
        finds.map(Some)
    }

    fn solve(&mut self, context: &mut StageContext, id: CorpusId, input: Vec<u8>) -> Result<f64> {
        let (colored, finds) = colorize(context, id, &input)?;
        let before = log(context, id, &input)?;
        let after = log(context, id, &colored)?;
        // Only a site whose operands changed with the coloring depends on the input.
        let mut sites: Vec<_> = before
            .iter()
            .filter_map(|(site, hits)| {
                Some((hits, after.get(site).filter(|other| *other != hits)?))
            })
            .collect();
        sites.sort_by_cached_key(|_| context.rand().next());
        let mut tries = 0;
        sites.retain(|(hits, _)| {
            tries += hits.len() * input.len();
            tries <= MOST_TRIES.max(HITS_PER_SITE * input.len())
        });
        let mut metadata = AflppCmpValuesMetadata::new();
        for (slot, (before, after)) in sites.into_iter().take(SITES).enumerate() {
            let width = width_of(before).max(width_of(after));
            metadata.headers.push((slot, header(before, width)));
            metadata
                .orig_cmpvals
                .extend(operands(before, width).map(|values| (slot, values)));
            metadata
                .new_cmpvals
                .extend(operands(after, width).map(|values| (slot, values)));
        }
        context.state.add_metadata(metadata);
        // RedQueen is given no colored ranges, so it looks at every offset of both inputs.
        context
            .state
            .add_metadata(TaintMetadata::new(colored, Vec::new()));
        let input = Input::new(input);
        let mutants = self
            .mutator
            .multi_mutate(context.state, &input, Some(MOST_MUTANTS))?;
        let mut mutants: Vec<_> = mutants
            .into_iter()
            .filter(|mutant| *mutant != input)
            .map(Input::into_inner)
            .collect();
        // RedQueen's tokens would pile up in the state, and havoc collects its own anyway.
        drop(context.state.remove_metadata::<Tokens>());
        mutants.dedup();
        Ok(finds + run_list(context, id, &mutants, TIME)?)
    }
}

fn replace_at_random(context: &mut StageContext, id: CorpusId, input: &[u8]) -> Result<f64> {
    let mut sites: Vec<_> = log(context, id, input)?.into_values().collect();
    sites.sort_by_cached_key(|_| context.rand().next());
    let sites = sites.iter().take(SITES);
    let list = sites
        .filter_map(|hits| operands(hits, width_of(hits)))
        .flatten()
        .collect();
    context.state.add_metadata(CmpValuesMetadata { list });
    run_mutants(context, id, |state, mutant| {
        mutant.extend_from_slice(input);
        let mut has_changed = false;
        for _ in 0..=state.rand_mut().span(4) {
            has_changed |= I2SRandReplace.mutate(state, mutant)? == MutationResult::Mutated;
        }
        Ok(has_changed)
    })
}

/// Packs AFL++'s CmpLog header. From the lowest bit up, it has six bits for the number of hits, five for the
/// operands' width minus one, and one that is set if they are byte strings.
fn header(hits: &[Comparison], width: usize) -> AflppCmpLogHeader {
    let bits = hits.len() | (width - 1) << 6 | usize::from(hits[0].is_bytes) << 11;
    AflppCmpLogHeader::new_with_raw_value(bits as u16)
}

/// A site's operands in LibAFL's form. A loop's counter has none, since no input byte holds it.
fn operands(hits: &[Comparison], width: usize) -> Option<Vec<CmpValues>> {
    let convert = |hit: &Comparison| {
        let left = hit.left.integer();
        let right = hit.right.integer();
        match width {
            _ if hits[0].is_bytes => {
                // LibAFL's mutators take the two operands to be equally long.
                let size = hit.left.bytes().len().max(hit.right.bytes().len());
                CmpValues::Bytes((padded(&hit.left, size), padded(&hit.right, size)))
            }
            1 => CmpValues::U8((left as u8, right as u8, false)),
            2 => CmpValues::U16((left as u16, right as u16, false)),
            4 => CmpValues::U32((left as u32, right as u32, false)),
            _ => CmpValues::U64((left, right, false)),
        }
    };
    let values: Vec<_> = hits.iter().map(convert).collect();
    (!is_loop_counter(&values)).then_some(values)
}

fn padded(operand: &Operand, size: usize) -> CmplogBytes {
    let mut buffer = [0; 32];
    buffer[..operand.bytes().len()].copy_from_slice(operand.bytes());
    CmplogBytes::from_buf_and_len(buffer, size as u8)
}

/// Whether one side goes up or down by one from hit to hit. It may jump once, as a loop restarts.
fn is_loop_counter(values: &[CmpValues]) -> bool {
    let numbers = values.iter().filter_map(CmpValues::to_u64_tuple);
    let (left, right): (Vec<_>, Vec<_>) = numbers.map(|(left, right, _)| (left, right)).unzip();
    let moves_by = |side: &[u64], step: i64| {
        let is_step = |pair: &&[u64]| pair[0].wrapping_add_signed(step) == pair[1];
        side.windows(2).filter(is_step).count() + 2 >= values.len()
    };
    values.len() > 4
        && [left, right]
            .iter()
            .any(|side| moves_by(side, 1) || moves_by(side, -1))
}

fn log(context: &mut StageContext, id: CorpusId, input: &[u8]) -> Result<ComparisonLog> {
    let mut log = ComparisonLog::new();
    if context.log_comparisons(id, input)? {
        for comparison in context.executor.session.comparisons() {
            let hits = log.entry(comparison.site).or_default();
            if hits.len() < HITS_PER_SITE {
                hits.push(comparison);
            }
        }
    }
    Ok(log)
}

/// The width of a site's operands, in bytes. C widens small fields before it compares them, so
/// integers get the least width that holds them.
fn width_of(hits: &[Comparison]) -> usize {
    let operands = hits.iter().flat_map(|hit| [hit.left, hit.right]);
    let widths = operands.map(|operand| match operand.integer() {
        _ if hits[0].is_bytes => operand.bytes().len(),
        value => (value.max(1).ilog2() as usize / 8 + 1).next_power_of_two(),
    });
    widths.max().unwrap_or(0).max(1)
}

#[test]
fn a_loop_counter_is_told_from_values_of_the_input() {
    let is_counter = |sides: &[u8]| {
        let values = sides.iter().map(|&side| CmpValues::U8((9, side, false)));
        is_loop_counter(&values.collect::<Vec<_>>())
    };
    assert!(is_counter(&[0, 1, 2, 0, 1, 2]) && is_counter(&[7, 6, 5, 4, 3]));
    assert!(!is_counter(b"fuzzer") && !is_counter(&[0, 1, 2, 3]));
}
