//! Exchanges the search's data with the target: traces, scores, comparisons, edge frequencies and custom mutants.

use std::collections::HashMap;
use std::io::Read;
use std::sync::atomic::Ordering;

use cgfuzz_base::error::Result;
use cgfuzz_base::secrets::{self, Secrets};

use super::memory::Word;
use super::{Comparison, Measure, RunRequest, Score, Session, Stop};
use crate::protocol::{self, BLOCK, COMPARISON_SIZE, record_size};

const MAX_DICTIONARY: u64 = 1 << 24;

impl Session {
    /// The most features that `watch` takes.
    pub const MAX_WATCHED: usize = protocol::MAX_WATCHED;

    /// The number of counters, which grows if the target loads an instrumented library.
    pub fn edges(&self) -> usize {
        self.edges
    }

    /// The edges that are the program's own counters, from the section `__libfuzzer_extra_counters`.
    pub fn extra_counters(&self) -> std::ops::Range<u32> {
        let bytes = self.memory.copy(protocol::EXTRA_COUNTERS, 8);
        let ends = bytes.as_chunks().0;
        u32::from_ne_bytes(ends[0])..u32::from_ne_bytes(ends[1])
    }

    /// The edges that the last input took, each with the one-bit bucket of its hit count.
    pub fn trace(&self) -> std::vec::IntoIter<(u32, u8)> {
        let capacity = (protocol::COMPARISONS - protocol::TRACE_BLOCKS) / BLOCK;
        let count = (self.memory.control().trace_blocks.get() as usize).min(capacity);
        let starts = self.memory.words(protocol::TRACE_STARTS, count);
        let words = self
            .memory
            .long_words(protocol::TRACE_BLOCKS, count * BLOCK / 8);
        let mut edges = Vec::with_capacity(count * 8);
        for (start, block) in starts.iter().zip(words.chunks(BLOCK / 8)) {
            for (first, word) in (start.get() as usize..).step_by(8).zip(block) {
                let mut buckets = word.load(Ordering::Relaxed).to_le();
                while buckets != 0 {
                    let byte = buckets.trailing_zeros() as usize / 8;
                    if first + byte < self.edges {
                        edges.push(((first + byte) as u32, (buckets >> (8 * byte)) as u8));
                    }
                    buckets &= !(0xff << (8 * byte));
                }
            }
        }
        edges.into_iter()
    }

    /// The buckets seen so far, by edge. An input is novel if it reaches one that is not here.
    pub fn seen(&self) -> &[u8] {
        &self.memory.host_area()[..self.edges]
    }

    pub fn mark_seen(&mut self, edge: u32, buckets: u8) {
        self.memory.host_area_mut()[..self.edges][edge as usize] |= buckets;
        self.note_seen_change();
    }

    /// Makes these buckets of the edge count as new again.
    pub fn mark_unseen(&mut self, edge: u32, buckets: u8) {
        self.memory.host_area_mut()[..self.edges][edge as usize] &= !buckets;
        self.note_seen_change();
    }

    /// Whether the target can score this measure, and the scores would say more than its edges do.
    pub fn can_score(&self, measure: Measure) -> bool {
        let ability = match measure {
            // These need every comparison, and each would cost a trap.
            Measure::Depth | Measure::Context if self.target.has_breakpoints() => return false,
            Measure::Cases => protocol::MERGES_CASES,
            _ => protocol::CAN_SCORE,
        };
        self.target.logs_comparisons() && self.has_ability(ability)
    }

    /// The best score of the last input in each slot where it beat the record, sorted by slot.
    pub fn broken_records(&self) -> Vec<Score> {
        let count = (self.memory.control().scores.get() as usize).min(protocol::MAX_SCORES);
        let words = self.memory.words(protocol::SCORES, count).iter();
        let scores = words.map(Word::get).map(|word| Score {
            slot: (word >> 8) % (protocol::MEASURES * protocol::SCORE_SLOTS) as u32,
            value: word as u8,
        });
        let mut scores: Vec<_> = scores.collect();
        scores.sort_unstable_by_key(|score| (score.slot, !score.value));
        scores.dedup_by_key(|score| score.slot);
        scores
    }

    /// Makes a score the one that later inputs must beat in its slot, and returns the one that was.
    pub fn set_record(&mut self, score: Score) -> Score {
        let records = &mut self.memory.host_area_mut()[protocol::RECORDS - protocol::SEEN..];
        let record = &mut records[..protocol::LOG - protocol::RECORDS][score.slot as usize];
        let value = std::mem::replace(record, score.value);
        Score { value, ..score }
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
