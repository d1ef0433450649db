//! The log of inputs in shared memory. Batches are appended for as long as one process runs them,
//! so the log is also the history needed to reproduce a crash that depends on earlier inputs. When
//! it is full it wraps around, and the oldest inputs are overwritten. One pass through it is a lap.

use std::ops::Range;

use cgfuzz_base::files::MAX_INPUT;

use super::Purpose;
use crate::protocol::{LOG, MAX_BATCH, SEEN, SIZE, record_size};

/// The log wraps around once it holds this many bytes.
const LAP: usize = 24 << 20;
/// The search's first process is replaced after one lap, so that its whole history is kept. Each
/// process that lives that long is followed by one that may live this many times as long.
const LIFETIME_GROWTH: u32 = 4;
/// A batch is full at this size, so that it stays in the processor's cache.
const BATCH_BYTES: usize = 256 << 10;

/// Offsets count from the start of the log.
#[derive(Default)]
pub(super) struct InputLog {
    /// The offset of each input's record in the current batch.
    starts: Vec<u32>,
    end: usize,
    /// The index of the first input that has not run.
    pub next: usize,
    /// The offset of the current process's first record, or `None` if the next input gets a new
    /// process.
    process_start: Option<usize>,
    /// Offsets of this lap's records, about `BATCH_BYTES` apart. After a wrap, the history is read
    /// from the first of them that has not been overwritten.
    checkpoints: Vec<usize>,
    /// The highest offset that this lap has written to.
    written: usize,
    previous_lap: Option<Lap>,
    /// The laps that the current process has finished.
    laps: u32,
    /// How many of the search's processes were replaced because of their age.
    generation: u32,
    /// The process is to be replaced after this lap, whatever its age.
    ends_with_lap: bool,
    /// This lap's inputs have been checked for leaks, so they may be overwritten.
    may_begin_lap: bool,
}

struct Lap {
    checkpoints: Vec<usize>,
    end: usize,
}

/// `host_area` is the part of the shared memory that only cgfuzz writes. It starts at the offset `SEEN`.
fn log_area(host_area: &[u8]) -> &[u8] {
    &host_area[LOG - SEEN..]
}

fn inputs_in(log: &[u8], mut range: Range<usize>) -> impl Iterator<Item = &[u8]> {
    std::iter::from_fn(move || {
        let input = (!range.is_empty()).then(|| input_at(log, range.start))?;
        range.start += record_size(input.len());
        Some(input)
    })
}

fn input_at(log: &[u8], offset: usize) -> &[u8] {
    let (size, rest) = log[offset..].split_first_chunk().unwrap_or((&[0; 4], &[]));
    &rest[..rest.len().min(u32::from_ne_bytes(*size) as usize)]
}

impl InputLog {
    /// Starts a batch. Inputs of the last one that never ran are no part of the history.
    pub fn begin(&mut self, purpose: Purpose) {
        self.written = self.written.max(self.end);
        self.end = self.offset_of(self.next);
        self.starts.clear();
        self.next = 0;
        // A lap may grow to twice its size while it waits for its inputs to be checked for leaks.
        let is_lap_over = self.end
            > if self.may_begin_lap || purpose == Purpose::Strict {
                LAP
            } else {
                2 * LAP
            };
        if is_lap_over && self.process_start.is_some() {
            self.end_lap(purpose);
        }
        if is_lap_over || self.process_start.is_none() {
            self.end = 0;
            self.written = 0;
            self.may_begin_lap = false;
        }
    }

    fn end_lap(&mut self, purpose: Purpose) {
        if purpose == Purpose::Search && self.is_final_lap() {
            self.generation += u32::from(!self.ends_with_lap);
            self.process_start = None;
        } else {
            self.previous_lap = Some(Lap {
                checkpoints: std::mem::take(&mut self.checkpoints),
                end: self.end,
            });
            self.laps += 1;
            self.process_start = Some(0);
        }
    }

    pub fn is_lap_over(&self) -> bool {
        !self.may_begin_lap && self.offset_of(self.next) > LAP
    }

    pub fn allow_next_lap(&mut self) {
        self.may_begin_lap = true;
    }

    /// Whether the search replaces its process after this lap.
    pub fn is_final_lap(&self) -> bool {
        self.ends_with_lap || self.laps + 1 >= LIFETIME_GROWTH.saturating_pow(self.generation)
    }

    pub fn end_process_after_lap(&mut self) {
        self.ends_with_lap = true;
    }

    pub fn has_wrapped(&self) -> bool {
        self.laps > 0
    }

    pub fn len(&self) -> usize {
        self.starts.len()
    }

    pub fn is_full(&self) -> bool {
        self.starts.len() >= MAX_BATCH || self.end - self.offset_of(0) >= BATCH_BYTES
    }

    /// Appends an input, truncated to `MAX_INPUT` bytes. The batch must not be full.
    #[inline]
    pub fn push(&mut self, host_area: &mut [u8], input: &[u8]) {
        const { assert!(2 * LAP + BATCH_BYTES + record_size(MAX_INPUT) <= SIZE - LOG) };
        let input = &input[..input.len().min(MAX_INPUT)];
        let record = &mut host_area[LOG - SEEN + self.end..][..4 + input.len()];
        record[..4].copy_from_slice(&(input.len() as u32).to_ne_bytes());
        record[4..].copy_from_slice(input);
        self.starts.push(self.end as u32);
        self.end += record_size(input.len());
    }

    pub fn offset_of(&self, index: usize) -> usize {
        self.starts
            .get(index)
            .map_or(self.end, |&start| start as usize)
    }

    pub fn input<'a>(&self, host_area: &'a [u8], index: usize) -> &'a [u8] {
        input_at(log_area(host_area), self.starts[index] as usize)
    }

    /// Notes that the next input is about to run, and returns whether it needs a new process.
    pub fn note_next_run(&mut self) -> bool {
        let is_fresh = self.process_start.is_none();
        let offset = self.offset_of(self.next);
        if is_fresh {
            self.process_start = Some(offset);
            self.checkpoints.clear();
            self.previous_lap = None;
            self.laps = 0;
            self.ends_with_lap = false;
        }
        if self
            .checkpoints
            .last()
            .is_none_or(|&checkpoint| offset >= checkpoint + BATCH_BYTES)
        {
            self.checkpoints.push(offset);
        }
        is_fresh
    }

    /// Makes the next input start a new process, with an empty history.
    pub fn forget_process(&mut self) {
        self.process_start = None;
    }

    pub fn process_start(&self) -> Option<usize> {
        self.process_start
    }

    /// Returns a process's history: what has not been overwritten of the previous lap, then the inputs from
    /// the offset `start` up to, but not including, the batch's input `index`.
    pub fn between<'a>(
        &self,
        host_area: &'a [u8],
        start: usize,
        index: usize,
    ) -> impl Iterator<Item = &'a [u8]> + use<'a> {
        let written = self.written.max(self.end);
        let left = self.previous_lap.as_ref().and_then(|lap| {
            Some(
                *lap.checkpoints
                    .iter()
                    .find(|&&checkpoint| checkpoint >= written)?..lap.end,
            )
        });
        inputs_in(log_area(host_area), left.unwrap_or_default())
            .chain(inputs_in(log_area(host_area), start..self.offset_of(index)))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Runs numbered inputs of many sizes. Returns the numbers of those that began a process, and the history.
    fn run(purpose: Purpose, count: u32) -> (Vec<u32>, Vec<u32>) {
        let mut host_area = vec![0; LOG - SEEN + 3 * LAP];
        let mut log = InputLog::default();
        let mut firsts = Vec::new();
        for number in 0..count {
            if log.is_lap_over() {
                log.allow_next_lap();
            }
            log.begin(purpose);
            log.push(
                &mut host_area,
                &number.to_ne_bytes().repeat(25_000 + number as usize % 97),
            );
            log.push(&mut host_area, &vec![0xff; 150_000]); // never runs
            firsts.extend(log.note_next_run().then_some(number));
            log.next = 1;
        }
        let history = log.between(&host_area, log.process_start().unwrap(), 0);
        (
            firsts,
            history
                .map(|input| u32::from_ne_bytes(*input.first_chunk().unwrap()))
                .collect(),
        )
    }

    #[test]
    fn a_long_life_keeps_its_latest_inputs_in_order() {
        let (firsts, history) = run(Purpose::Strict, 600);
        assert_eq!(firsts, [0]);
        assert!(history.len() > 240);
        assert_eq!(
            history,
            (599 - history.len() as u32..599).collect::<Vec<_>>()
        );
    }

    #[test]
    fn each_process_of_the_search_lives_longer_than_the_last() {
        let (firsts, history) = run(Purpose::Search, 1300);
        assert_eq!(firsts, [0, 252, 1260]);
        assert_eq!(history, (1260..1299).collect::<Vec<_>>());
    }
}
