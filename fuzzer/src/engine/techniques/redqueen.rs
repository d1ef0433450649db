//! RedQueen: solves the comparisons of a colored copy of an entry. In that copy every byte that the path does not
//! depend on is random, so an operand such as zero, which the entry holds in many places, comes from just one.

use anyhow::Result;
use libafl::corpus::CorpusId;

use super::colorize::colorize;
use crate::engine::context::StageContext;
use crate::engine::mutators::Havoc;
use crate::engine::solver::Solver;

const LONGEST_INPUT: usize = 64 << 10;

/// Returns the worth of the finds, or `None` if it skipped the entry.
pub fn perform(
    context: &mut StageContext,
    id: CorpusId,
    havoc: &mut Havoc,
    solver: &mut Solver,
) -> Result<Option<f64>> {
    let entry = context.entry(id);
    if entry.new_edges == 0 || !(1..=LONGEST_INPUT).contains(&entry.size) {
        return Ok(None);
    }
    let mut input = Vec::new();
    context.copy_input(id, &mut input);
    let (colored, worth) = colorize(context, id, &input)?;
    Ok(Some(worth + solver.solve(context, id, colored, havoc)?))
}
