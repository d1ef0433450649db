//! The inputs in shared memory. Batches are appended, never overwritten, while one process runs
//! them, so the log is also the history that a stateful crash needs.

use super::Purpose;
use super::protocol::{LOG, MAX_BATCH, SEEN, SIZE, record_size};

/// The longest input that a session takes.
pub const MAX_INPUT: usize = 256 << 20;
/// The process is replaced after this many bytes of inputs.
const HISTORY: usize = 24 << 20;
/// A batch is full at this size, so that it stays in the processor's cache.
const BATCH_BYTES: usize = 256 << 10;

/// Offsets count from the start of the log.
#[derive(Default)]
pub(super) struct Log {
    /// Of each record in the batch.
    starts: Vec<u32>,
    end: usize,
    /// The index of the first input that has not run.
    pub next: usize,
    /// Of the first record that the current process ran; `None` if the next input gets a new process.
    process_start: Option<usize>,
}

fn area(ours: &[u8]) -> &[u8] {
    &ours[LOG - SEEN..]
}

fn input_at(log: &[u8], offset: usize) -> &[u8] {
    let (size, rest) = log[offset..].split_first_chunk().unwrap_or((&[0; 4], &[]));
    &rest[..rest.len().min(u32::from_ne_bytes(*size) as usize)]
}

impl Log {
    /// Starts a batch. Inputs of the last one that never ran are no part of the history.
    pub fn begin(&mut self, purpose: Purpose) {
        // Triage replays a whole history, in batches that may be cut differently.
        let limit = if purpose == Purpose::Search { HISTORY } else { 2 * HISTORY };
        self.end = self.offset_of(self.next);
        if self.end > limit || self.process_start.is_none() {
            self.process_start = None;
            self.end = 0;
        }
        self.starts.clear();
        self.next = 0;
    }

    pub fn len(&self) -> usize {
        self.starts.len()
    }

    pub fn is_full(&self) -> bool {
        self.starts.len() >= MAX_BATCH || self.end - self.offset_of(0) >= BATCH_BYTES
    }

    /// Cuts an input at `MAX_INPUT`. The batch must not be full.
    #[inline]
    pub fn push(&mut self, ours: &mut [u8], input: &[u8]) {
        const { assert!(2 * HISTORY + BATCH_BYTES + record_size(MAX_INPUT) <= SIZE - LOG) };
        let input = &input[..input.len().min(MAX_INPUT)];
        let record = &mut ours[LOG - SEEN + self.end..][..4 + input.len()];
        record[..4].copy_from_slice(&(input.len() as u32).to_ne_bytes());
        record[4..].copy_from_slice(input);
        self.starts.push(self.end as u32);
        self.end += record_size(input.len());
    }

    pub fn offset_of(&self, index: usize) -> usize {
        self.starts.get(index).map_or(self.end, |&start| start as usize)
    }

    pub fn input<'a>(&self, ours: &'a [u8], index: usize) -> &'a [u8] {
        input_at(area(ours), self.starts[index] as usize)
    }

    /// Notes that the next input is about to run, and says whether it needs a new process.
    pub fn enter(&mut self) -> bool {
        let is_fresh = self.process_start.is_none();
        self.process_start.get_or_insert(self.offset_of(self.next));
        is_fresh
    }

    /// Forgets the current process, and returns where its history began.
    pub fn leave(&mut self) -> Option<usize> {
        self.process_start.take()
    }

    pub fn process_start(&self) -> Option<usize> {
        self.process_start
    }

    /// The inputs from the record at `start` up to, and without, the batch's input `index`.
    pub fn between<'a>(
        &self,
        ours: &'a [u8],
        start: usize,
        index: usize,
    ) -> impl Iterator<Item = &'a [u8]> + use<'a> {
        let (log, end) = (area(ours), self.offset_of(index));
        let mut offset = start;
        std::iter::from_fn(move || {
            let input = (offset < end).then(|| input_at(log, offset))?;
            offset += record_size(input.len());
            Some(input)
        })
    }
}
