//! Exchanges the search's data with the target: traces, comparisons, edge frequencies and custom mutants.

use std::collections::HashMap;
use std::io::Read;
use std::sync::atomic::Ordering;

use cgfuzz_base::error::Result;
use cgfuzz_base::secrets::{self, Secrets};

use super::memory::Word;
use super::{Comparison, RunRequest, Session, Stop};
use crate::protocol::{self, BLOCK, COMPARISON_SIZE, record_size};

const MAX_DICTIONARY: u64 = 1 << 24;

impl Session {
    /// The number of counters, which grows if the target loads an instrumented library.
    pub fn edges(&self) -> usize {
        self.edges
    }

    /// The edges that the last input took, each with the one-bit bucket of its hit count.
    pub fn trace(&self) -> impl Iterator<Item = (u32, u8)> + '_ {
        let capacity = (protocol::COMPARISONS - protocol::TRACE_BLOCKS) / BLOCK;
        let count = (self.memory.control().trace_blocks.get() as usize).min(capacity);
        let starts = self.memory.words(protocol::TRACE_STARTS, count);
        let words = self
            .memory
            .long_words(protocol::TRACE_BLOCKS, count * BLOCK / 8);
        let words = words
            .iter()
            .map(|word| word.load(Ordering::Relaxed))
            .enumerate()
            .filter(|&(_, word)| word != 0);
        let edges = words.flat_map(move |(number, word)| {
            let first = starts[number / (BLOCK / 8)]
                .get()
                .saturating_add((number % (BLOCK / 8) * 8) as u32);
            (0..8)
                .map(move |byte| first.saturating_add(byte))
                .zip(word.to_le_bytes())
        });
        edges.filter(|&(edge, bucket)| bucket != 0 && (edge as usize) < self.edges)
    }

    /// The buckets seen so far, by edge. An input is novel if it reaches one that is not here.
    pub fn seen(&self) -> &[u8] {
        &self.memory.host_area()[..self.edges]
    }

    pub fn mark_seen(&mut self, edge: u32, buckets: u8) {
        self.memory.host_area_mut()[..self.edges][edge as usize] |= buckets;
    }

    /// Stops a run at any input that is shorter than `size` and has all these (edge, bucket)
    /// features. An empty list, or one that is too long for the target, switches that off.
    pub fn watch(&mut self, features: &[(u32, u8)], size: usize) {
        let control = self.memory.control();
        let features = if features.len() <= protocol::MAX_WATCHED {
            features
        } else {
            &[]
        };
        for (slot, &(edge, bucket)) in control.watch.iter().zip(features) {
            slot.set(edge << 8 | u32::from(bucket));
        }
        control.watched.set(features.len() as u32);
        control.watch_below.set(size as u32);
    }

    /// Makes only one input in every `interval`, a power of two, count towards `frequency`.
    pub fn sample_frequencies(&mut self, interval: u32) {
        self.memory.control().sample_mask.set(interval - 1);
    }

    /// How many sampled inputs took the edge.
    pub fn frequency(&self, edge: u32) -> u32 {
        self.memory.words(protocol::FREQUENCIES, self.edges)[edge as usize].get()
    }

    /// Returns and clears the trace hash of the batch's input `index`. It is `None` if there was no trace.
    pub fn take_hash(&mut self, index: usize) -> Option<u32> {
        let slot = &self.memory.words(protocol::HASHES, protocol::MAX_BATCH)[index];
        let hash = slot.get();
        slot.set(0);
        (hash != 0).then_some(hash)
    }

    /// The comparisons of the last input that logged any, in order, without repeats. Those with a secret
    /// are left out, so that the search cannot copy one into an input.
    pub fn comparisons(&self) -> Vec<Comparison> {
        let count =
            (self.memory.control().comparisons.get() as usize).min(protocol::MAX_COMPARISONS);
        let log = self
            .memory
            .copy(protocol::COMPARISONS, count * COMPARISON_SIZE);
        let mut comparisons = log
            .chunks_exact(COMPARISON_SIZE)
            .filter_map(Comparison::decode)
            .collect();
        remove_secrets(&mut comparisons, &secrets::known());
        comparisons
    }

    /// The tokens found in the target itself, by AFL++'s link-time instrumentation or by the Python
    /// runtime.
    pub fn dictionary(&self) -> Vec<Vec<u8>> {
        let mut saved = Vec::new();
        let _ = std::fs::File::open(self.scratch.join("dictionary"))
            .and_then(|file| file.take(MAX_DICTIONARY).read_to_end(&mut saved));
        let mut rest = saved.as_slice();
        let tokens = std::iter::from_fn(|| {
            let (&size, after) = rest.split_first()?;
            let token;
            (token, rest) = after.split_at_checked(size.into())?;
            Some(token.to_vec())
        });
        tokens.filter(|token| !token.is_empty()).collect()
    }

    /// Whether the harness has an `LLVMFuzzerCustomMutator`.
    pub fn has_custom_mutator(&self) -> bool {
        self.memory.control().abilities.get() & protocol::CAN_MUTATE != 0
    }

    /// Whether the harness has an `LLVMFuzzerCustomCrossOver`.
    pub fn has_custom_crossover(&self) -> bool {
        self.memory.control().abilities.get() & protocol::CAN_CROSS_OVER != 0
    }

    /// Passes the batch to the harness's custom mutators instead of running it. If a mutator crashes, the
    /// `Stop` has a failure and the earlier mutants are still returned. Only the request's time limits apply.
    pub fn mutate_batch(
        &mut self,
        seed: u32,
        max_size: usize,
        request: &RunRequest,
    ) -> Result<(Vec<Vec<u8>>, Stop)> {
        let area = protocol::FREQUENCIES - protocol::MUTANTS;
        let control = self.memory.control();
        control.mutation_seed.set(seed);
        control.mutation_max_size.set(max_size.min(area / 2) as u32);
        control.mutants.set(0);
        let stop = self.exchange(request, protocol::MUTATE)?;
        let mut mutants = Vec::new();
        let mut offset = 0;
        for _ in 0..(self.memory.control().mutants.get() as usize).min(self.log.len()) {
            let size = self.memory.words(protocol::MUTANTS + offset, 1)[0].get() as usize;
            if size > max_size || offset + record_size(size) >= area {
                break;
            }
            mutants.push(self.memory.copy(protocol::MUTANTS + offset + 4, size));
            offset += record_size(size);
        }
        Ok((mutants, stop))
    }
}

fn remove_secrets(comparisons: &mut Vec<Comparison>, secrets: &Secrets) {
    if secrets.is_empty() {
        return;
    }
    // A loop may compare a secret piece by piece, so each site's operands are joined before the check.
    let mut sides = HashMap::<u32, [Vec<u8>; 2]>::new();
    for comparison in comparisons
        .iter()
        .filter(|one| !one.is_bytes && !one.left_is_constant)
    {
        let texts = sides.entry(comparison.site).or_default();
        for (text, operand) in texts.iter_mut().zip([comparison.left, comparison.right]) {
            text.extend(operand.bytes().iter().take_while(|&&byte| byte != 0));
        }
    }
    sides.retain(|_, texts| texts.iter().any(|text| secrets.has_secret_prefix(text)));
    comparisons.retain(|one| {
        !sides.contains_key(&one.site)
            && !secrets.is_in_operand(one.left.bytes())
            && !secrets.is_in_operand(one.right.bytes())
    });
}

#[cfg(test)]
mod tests {
    use std::sync::Arc;

    use super::*;
    use crate::session::Operand;

    #[test]
    fn a_loop_over_a_secret_is_left_out_and_one_over_a_keyword_is_not() {
        let byte_by_byte = |site: u32, text: &'static str| {
            text.bytes().map(move |byte| Comparison {
                site,
                is_bytes: false,
                left_is_constant: false,
                left: Operand::new(&[b'?', 0, 0, 0]),
                right: Operand::new(&[byte, 0, 0, 0]),
            })
        };
        let mut comparisons = byte_by_byte(1, "madeUp0")
            .chain(byte_by_byte(2, "keyword"))
            .collect();
        remove_secrets(
            &mut comparisons,
            &Arc::<Secrets>::default().with_command("PASSWORD=madeUp0123 app"),
        );
        assert_eq!(comparisons, byte_by_byte(2, "keyword").collect::<Vec<_>>());
    }
}
