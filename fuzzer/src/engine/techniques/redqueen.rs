//! LibAFL's RedQueen and input-to-state mutators, for entries with new edges.
//!
//! RedQueen compares the operands of an input with those of a colored copy, and so finds the one place
//! that a common value such as zero came from. Its observer's map is filled here, from a checked copy of
//! the target's log, so nothing that a target writes reaches LibAFL's unchecked reads.

use std::collections::{BTreeMap, HashSet};
use std::time::{Duration, Instant};

use anyhow::Result;
use cgfuzz_runner::session::Comparison;
use libafl::HasMetadata;
use libafl::corpus::CorpusId;
use libafl::executors::ExitKind;
use libafl::mutators::{
    AflppRedQueen, I2SRandReplace, MultiMutator, MutationResult, Mutator, Tokens,
};
use libafl::observers::{
    AflppCmpLogHeader, AflppCmpValuesMetadata, CmpObserver, CmpValuesMetadata, Observer,
};
use libafl::stages::TaintMetadata;
use libafl::state::HasRand;
use libafl_bolts::ownedref::OwnedRefMut;
use libafl_bolts::rands::Rand;
use libafl_targets::{
    AflppCmpLogFnOperands, AflppCmpLogMap, AflppCmpLogObserver, AflppCmpLogOperands,
};

use super::colorize::colorize;
use super::{Allowance, log_comparisons, run_list, run_mutants};
use crate::engine::context::Context;
use crate::engine::types::{Dice, Input, State};

const SHARE: f64 = 0.06;
const TIME: Duration = Duration::from_millis(4);
const LONGEST_INPUT: usize = 16 << 10;
const MOST_MUTANTS: usize = 512;
/// The map takes 144 MB of addresses, but only the pages of these sites are ever touched.
const SITES: usize = 256;
const HITS_PER_SITE: usize = 8;
/// RedQueen tries each comparison at each offset and cannot be interrupted; this is a few milliseconds.
const MOST_TRIES: usize = 100_000;

/// Comparisons by site.
type Log = BTreeMap<u32, Vec<Comparison>>;

pub struct RedQueen {
    observer: AflppCmpLogObserver<'static>,
    mutator: AflppRedQueen,
    allowance: Allowance,
    colored: HashSet<CorpusId>,
}

impl RedQueen {
    pub fn new() -> Self {
        let (map, sites) = (
            OwnedRefMut::Owned(AflppCmpLogMap::boxed()),
            OwnedRefMut::Owned(Box::new(SITES)),
        );
        Self {
            observer: AflppCmpLogObserver::with_size("comparisons", map, true, true, sites),
            mutator: AflppRedQueen::new(),
            allowance: Allowance::new(SHARE),
            colored: HashSet::new(),
        }
    }

    pub fn perform(&mut self, context: &mut Context, id: CorpusId) -> Result<Option<f64>> {
        let entry = context.entry(id);
        if entry.new_edges == 0
            || !(1..=LONGEST_INPUT).contains(&entry.size)
            || self.allowance.is_used_up()
        {
            return Ok(None);
        }
        let (started, mut input) = (Instant::now(), Vec::new());
        context.copy_input(id, &mut input);
        // Each coloring is random and partial, so another is worth a try now and then.
        let finds = if self.colored.insert(id) || context.rand().one_in(4) {
            self.solve(context, id, input)
        } else {
            self.replace_at_random(context, id, &input)
        };
        self.allowance.spent += started.elapsed();
        finds.map(Some)
    }

    fn solve(&mut self, context: &mut Context, id: CorpusId, input: Vec<u8>) -> Result<f64> {
        let (colored, finds) = colorize(context, id, &input)?;
        let (before, after) = (log(context, id, &input)?, log(context, id, &colored)?);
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
        let width = |(before, after): &(&Vec<_>, &Vec<_>)| width_of(before).max(width_of(after));
        self.observe(
            context.state,
            sites.iter().map(|site| (site.0, width(site))),
            true,
        )?;
        self.observe(
            context.state,
            sites.iter().map(|site| (site.1, width(site))),
            false,
        )?;
        // Without ranges it looks everywhere, and it matches both inputs at each place anyway.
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
        drop(context.state.remove_metadata::<Tokens>()); // they would pile up, and havoc harvests its own
        mutants.dedup();
        Ok(finds + run_list(context, id, &mutants, TIME)?)
    }

    fn replace_at_random(
        &mut self,
        context: &mut Context,
        id: CorpusId,
        input: &[u8],
    ) -> Result<f64> {
        let mut sites: Vec<_> = log(context, id, input)?.into_values().collect();
        sites.sort_by_cached_key(|_| context.rand().next());
        self.observe(
            context.state,
            sites.iter().map(|hits| (hits, width_of(hits))),
            true,
        )?;
        let seen = context.state.metadata::<AflppCmpValuesMetadata>()?;
        let list = seen
            .headers()
            .iter()
            .filter_map(|(site, _)| seen.orig_cmpvals().get(site))
            .flatten()
            .cloned()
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

    /// Puts each site's hits, with their width, through the observer and into the state's metadata.
    fn observe<'a>(
        &mut self,
        state: &mut State,
        sites: impl Iterator<Item = (&'a Vec<Comparison>, usize)>,
        is_original: bool,
    ) -> Result<()> {
        let map = self.observer.cmp_map_mut();
        map.headers_mut()[..SITES].fill(AflppCmpLogHeader::new_with_raw_value(0));
        for (slot, (hits, width)) in sites.take(SITES).enumerate() {
            let is_bytes = hits[0].is_bytes;
            // From the lowest bit: six of hits, five of width less one, and one of kind.
            let header = hits.len() | (width - 1) << 6 | usize::from(is_bytes) << 11;
            map.headers_mut()[slot] = AflppCmpLogHeader::new_with_raw_value(header as u16);
            for (hit, Comparison { left, right, .. }) in hits.iter().enumerate() {
                if is_bytes {
                    // LibAFL's mutators take the two operands to be equally long.
                    let size = left.bytes().len().max(right.bytes().len());
                    let [left, right] = [left, right].map(|operand| {
                        let mut bytes = operand.bytes().to_vec();
                        bytes.resize(size, 0);
                        bytes
                    });
                    map.values_mut().fn_operands_mut()[slot][hit] =
                        AflppCmpLogFnOperands::new(&left, &right);
                } else {
                    map.values_mut().operands_mut()[slot][hit] =
                        AflppCmpLogOperands::new(left.integer(), right.integer());
                }
            }
        }
        self.observer.set_original(is_original);
        Ok(self
            .observer
            .post_exec(state, &Input::new(Vec::new()), &ExitKind::Ok)?)
    }
}

fn log(context: &mut Context, id: CorpusId, input: &[u8]) -> Result<Log> {
    let mut log = Log::new();
    if log_comparisons(context, id, input)? {
        for comparison in context.executor.session.comparisons() {
            let hits = log.entry(comparison.site).or_default();
            if hits.len() < HITS_PER_SITE {
                hits.push(comparison);
            }
        }
    }
    Ok(log)
}

/// In bytes. C widens small fields before it compares them, so integers get the least that holds them.
fn width_of(hits: &[Comparison]) -> usize {
    let operands = hits.iter().flat_map(|hit| [hit.left, hit.right]);
    let widths = operands.map(|operand| match operand.integer() {
        _ if hits[0].is_bytes => operand.bytes().len(),
        value => (value.max(1).ilog2() as usize / 8 + 1).next_power_of_two(),
    });
    widths.max().unwrap_or(0).max(1)
}
