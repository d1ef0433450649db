//! Changes only an entry's slack: the bytes that can change without changing the edges that it takes.
//!
//! A condition on several computed values needs several bytes changed at once. In an input that is mostly
//! syntax, havoc seldom manages that without breaking the syntax that leads to the condition.

use std::collections::HashMap;
use std::ops::Range;

use anyhow::Result;
use cgfuzz_runner::session::Hashing;
use libafl::corpus::CorpusId;
use libafl::state::HasRand;
use libafl_bolts::rands::Rand;

use super::run_mutants;
use crate::engine::context::{Origin, StageContext};
use crate::random::RandExt;

/// To find its slack, an input is cut into at most this many parts, and each is changed in turn.
const MOST_PARTS: usize = 128;
const FEWEST_PARTS: usize = 16;
const MOST_CHANGES: usize = 8;
const EDGE_VALUES: [u8; 6] = [0, 1, 0x7f, 0x80, 0xfe, 0xff];

/// The slack of an entry while it had `size` bytes. One that has shrunk since is probed again.
struct Probed {
    size: usize,
    loose: Vec<Range<usize>>,
}

#[derive(Default)]
pub struct Slack {
    probed: HashMap<CorpusId, Probed>,
    input: Vec<u8>,
}

impl Slack {
    pub fn perform(&mut self, context: &mut StageContext, id: CorpusId) -> Result<Option<f64>> {
        let entry = context.entry(id);
        if entry.new_edges == 0 || entry.size == 0 {
            return Ok(None);
        }
        context.copy_input(id, &mut self.input);
        let input = &self.input;
        let size = self.input.len();
        let Some(Probed { loose, .. }) = self.probed.get(&id).filter(|probed| probed.size == size)
        else {
            let (loose, finds) = probe(context, id, input)?;
            self.probed.insert(id, Probed { size, loose });
            return Ok(Some(finds));
        };
        if loose.is_empty() {
            return Ok(None);
        }
        let finds = run_mutants(context, id, |state, mutant| {
            mutant.extend_from_slice(input);
            scatter(state.rand_mut(), loose, mutant);
            Ok(true)
        });
        finds.map(Some)
    }
}

/// Changes a few bytes of neighbouring parts, since values that are used together tend to lie together.
fn scatter(rand: &mut impl RandExt, loose: &[Range<usize>], mutant: &mut [u8]) {
    let first = rand.under(loose.len());
    let changes = 2 + rand.under(MOST_CHANGES - 1);
    for _ in 0..changes {
        let part = &loose[(first + rand.under(changes)) % loose.len()];
        let value = if rand.one_in(4) {
            EDGE_VALUES[rand.under(EDGE_VALUES.len())]
        } else {
            rand.next() as u8
        };
        mutant[part.start + rand.under(part.len())] = value;
    }
}

/// Returns the parts that can change without changing the edges taken, and the worth of the finds
/// made meanwhile. It returns no parts if most are slack, since havoc does as well on such an
/// input.
fn probe(
    context: &mut StageContext,
    id: CorpusId,
    input: &[u8],
) -> Result<(Vec<Range<usize>>, f64)> {
    let affordable = context.mutants_in(id, 2).clamp(FEWEST_PARTS, MOST_PARTS);
    let width = input.len().div_ceil(affordable);
    let parts: Vec<_> = (0..input.len())
        .step_by(width)
        .map(|at| at..input.len().min(at + width))
        .collect();
    context.executor.begin(1 + parts.len());
    context.executor.push(input);
    let mut candidate = Vec::new();
    for part in &parts {
        input.clone_into(&mut candidate);
        candidate[part.clone()]
            .iter_mut()
            .for_each(|byte| *byte ^= context.rand().next() as u8 | 1);
        if !context.executor.push(&candidate) {
            break;
        }
    }
    let mut request = context.request_for(id, 2);
    request.hashing = Some(Hashing::Edges);
    let ran = context.run_batch(Origin::Probe, &request)?;
    let mut hashes = ran.hashes.iter().copied();
    let own = hashes.next().flatten();
    let count = parts.len();
    let is_loose = |(part, hash): (_, Option<_>)| (own.is_some() && hash == own).then_some(part);
    let mut loose: Vec<_> = parts.into_iter().zip(hashes).filter_map(is_loose).collect();
    if loose.len() * 3 > count * 2 {
        loose.clear();
    }
    Ok((loose, ran.worth()))
}
