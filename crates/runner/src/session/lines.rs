//! Coverage from gcov's counters, for a target that has them.
//!
//! Such a target runs one input per request and writes its counters. They are turned into lines and arcs,
//! which are added to the input's trace and then treated like edges. A feature is an index in that trace: the
//! lines come first, then gcov's arcs if the target has no edge counters, and then the edges.

use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::{Duration, Instant};

use cgfuzz_base::error::{Error, Result};

use super::counter_files::CounterFiles;
use super::memory::Word;
use super::{Fate, Hashing, Purpose, RunRequest, Session, Stop};
use crate::gcov::{LineMap, Reached};
use crate::protocol::{self, BLOCK};
use crate::target::Target;

/// gcov's lines and arcs may take at most half of the coverage map. The rest is for edges.
const MAX_FEATURES: usize = protocol::MAX_EDGES / 2;

pub(super) struct LineCoverage {
    map: Arc<LineMap>,
    files: CounterFiles,
    counts_arcs: bool,
    reached: Reached,
    at_startup: Vec<u32>,
    /// A hit-count bucket for each feature. All are zero between inputs.
    buckets: Vec<[u8; BLOCK]>,
    /// The indices of the blocks in `buckets` that are not all zero.
    touched: Vec<u32>,
    inputs_run: u32,
}

impl LineCoverage {
    pub fn of(target: &Target, purpose: Purpose) -> Result<Option<Box<Self>>> {
        let Some(gcov) = target.gcov.as_ref().filter(|_| purpose == Purpose::Search) else {
            return Ok(None);
        };
        let map = gcov.line_map()?;
        if map.lines.len() > MAX_FEATURES {
            let problem =
                format!("has over {MAX_FEATURES} lines; build fewer of its files with --coverage");
            return Err(Error::Unusable {
                path: target.spec.path.clone(),
                problem,
            });
        }
        let counts_arcs = !target.has_edges() && map.lines.len() + map.arcs <= MAX_FEATURES;
        let features = map.lines.len() + if counts_arcs { map.arcs } else { 0 };
        Ok(Some(Box::new(Self {
            files: CounterFiles::new(map.clone()),
            map,
            counts_arcs,
            reached: Reached::default(),
            at_startup: Vec::new(),
            buckets: vec![[0; BLOCK]; features.div_ceil(BLOCK)],
            touched: Vec::new(),
            inputs_run: 0,
        })))
    }

    fn fill_buckets(&mut self) {
        let first_arc = self.map.lines.len() as u32;
        let arcs = if self.counts_arcs {
            &self.reached.arcs[..]
        } else {
            &[]
        };
        let arcs = arcs
            .iter()
            .map(|&(arc, count)| (first_arc + arc, bucket(count)));
        for (feature, bucket) in self.reached.lines.iter().map(|&line| (line, 1)).chain(arcs) {
            let block = &mut self.buckets[feature as usize / BLOCK];
            if *block == [0; BLOCK] {
                self.touched.push(feature / BLOCK as u32);
            }
            block[feature as usize % BLOCK] = bucket;
        }
    }
}

/// Turns a hit count into its one-bit bucket, in the same way as the runtime.
fn bucket(count: i64) -> u8 {
    match count {
        ..=2 => count as u8,
        3 => 4,
        4..=31 => 2 << count.ilog2(),
        32..=127 => 64,
        128.. => 128,
    }
}

impl Session {
    /// The target's source lines, if it has gcov counters and this session is for the search. A line's index
    /// in the map is also its feature in a trace.
    pub fn line_map(&self) -> Option<&Arc<LineMap>> {
        self.lines.as_ref().map(|lines| &lines.map)
    }

    /// The first feature that is one of the target's own edges.
    pub fn first_edge(&self) -> usize {
        self.lines
            .as_ref()
            .map_or(0, |lines| lines.buckets.len() * BLOCK)
    }

    /// The lines that ran before the first input. Only a program built by cgfuzz keeps them apart;
    /// in any other, they are among the lines of every input.
    pub fn startup_lines(&self) -> &[u32] {
        self.lines.as_ref().map_or(&[], |lines| &lines.at_startup)
    }

    /// Sets up the counter files of a target that has just started, and notes its start-up lines.
    pub(super) fn attach_lines(&mut self) -> Result<()> {
        let Some(lines) = &mut self.lines else {
            return Ok(());
        };
        lines
            .files
            .attach(&self.scratch.join("gcov"), &mut lines.reached)?;
        lines.at_startup.append(&mut lines.reached.lines);
        lines.at_startup.sort_unstable();
        lines.at_startup.dedup();
        Ok(())
    }

    /// Runs the batch one input at a time, and stops where the runtime would if it could see gcov's
    /// coverage.
    pub(super) fn run_with_lines(&mut self, request: &RunRequest, flags: u32) -> Result<Stop> {
        let started = Instant::now();
        let mut elapsed = Duration::ZERO;
        loop {
            let mut stop = self.exchange(
                request,
                request.flags() | flags | protocol::STOP_EACH | protocol::DUMP_LINES,
            )?;
            self.add_lines(&mut stop, request)?;
            elapsed += stop.elapsed;
            stop.is_slice_over = request
                .slice
                .is_some_and(|slice| started.elapsed() >= slice);
            let is_notable = stop.is_novel
                || stop.broke_record
                || stop.matches_watch
                || stop.is_slice_over
                || stop.failure.is_some();
            let stops_each = request.stop_each || flags & protocol::STOP_EACH != 0;
            if is_notable || stops_each || stop.index + 1 == self.log.len() {
                return Ok(Stop { elapsed, ..stop });
            } else if self.limits.cancel.is_set() {
                return Err(Error::Cancelled);
            }
            self.log.next = stop.index + 1;
        }
    }

    fn add_lines(&mut self, stop: &mut Stop, request: &RunRequest) -> Result<()> {
        let Some(lines) = &mut self.lines else {
            return Ok(());
        };
        // A process that crashes writes no gcov counters, so its trace has only edges.
        let fate = stop.failure.as_ref().map(|failure| failure.fate);
        // An input that the harness rejects is of no use to the search, but a report counts its lines.
        let has_lines = stop.is_traced || stop.is_rejected && request.stop_each;
        if !has_lines || fate.is_some_and(|fate| fate != Fate::Survived) {
            lines.files.discard();
            return Ok(());
        }
        lines.files.collect(&mut lines.reached)?;
        lines.fill_buckets();
        lines.inputs_run = lines.inputs_run.wrapping_add(1);

        let memory = &self.memory;
        let control = self.memory.control();
        let is_sampled = lines.inputs_run & control.sample_mask.get() == 0;
        let frequencies = memory.words(protocol::FREQUENCIES, lines.buckets.len() * BLOCK);
        let mut blocks = (control.trace_blocks.get() as usize).min(MAX_FEATURES / BLOCK);
        let mut hash = 0_u64;
        for number in lines.touched.drain(..) {
            let first = number as usize * BLOCK;
            let block = std::mem::take(&mut lines.buckets[number as usize]);
            memory.words(protocol::TRACE_STARTS + 4 * blocks, 1)[0].set(first as u32);
            let words = memory.long_words(protocol::TRACE_BLOCKS + BLOCK * blocks, BLOCK / 8);
            for (word, &bytes) in words.iter().zip(block.as_chunks().0) {
                word.store(u64::from_le_bytes(bytes), Ordering::Relaxed);
            }
            blocks += 1;
            for (feature, bucket) in (first..).zip(block).filter(|&(_, bucket)| bucket != 0) {
                stop.is_novel |=
                    bucket & !memory.host_area()[feature] != 0 && !request.ignore_coverage;
                if is_sampled {
                    frequencies[feature].set(frequencies[feature].get().wrapping_add(1));
                }
                let counted = if request.hashing == Some(Hashing::EdgesAndCounts) {
                    bucket
                } else {
                    1
                };
                hash = hash.wrapping_add(mix((feature as u64) << 8 | u64::from(counted)));
            }
        }
        control.trace_blocks.set(blocks as u32);
        if request.hashing.is_some() {
            let slot = &memory.words(protocol::HASHES, protocol::MAX_BATCH)[stop.index];
            slot.set((slot.get() ^ hash as u32) | 1);
        }
        stop.is_novel &= stop.is_traced;
        stop.matches_watch = stop.is_traced && self.matches_watch(stop.index);
        Ok(())
    }

    /// Whether the input is shorter than the size given to `Session::watch` and has all watched features.
    /// This is checked here because the runtime cannot see the features that come from gcov.
    fn matches_watch(&self, index: usize) -> bool {
        let control = self.memory.control();
        let watched = &control.watch[..(control.watched.get() as usize).min(protocol::MAX_WATCHED)];
        if watched.is_empty() || self.input(index).len() >= control.watch_below.get() as usize {
            return false;
        }
        let mut trace: Vec<u32> = self
            .trace()
            .map(|(edge, bucket)| edge << 8 | u32::from(bucket))
            .collect();
        trace.sort_unstable();
        watched
            .iter()
            .all(|feature| trace.binary_search(&feature.get()).is_ok())
    }
}

fn mix(value: u64) -> u64 {
    let product = u128::from(value ^ 0xa076_1d64_78bd_642f) * 0x9e37_79b9_7f4a_7c15;
    product as u64 ^ (product >> 64) as u64
}
