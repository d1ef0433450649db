//! Keeps the corpus folder in step with one worker's corpus.
//!
//! A find is written at once. The smaller inputs that later take its place come by the thousand, so
//! only the latest of each is written, now and then.

use std::collections::{HashMap, HashSet};
use std::time::{Duration, Instant};

use anyhow::Result;
use cgfuzz_base::locking::lock;
use libafl::corpus::CorpusId;

use super::campaign::Campaign;
use super::context::with_input;
use super::types::State;

const FLUSH_INTERVAL: Duration = Duration::from_secs(20);

pub struct CorpusWriter {
    /// The file name of each entry that this worker stored.
    names: HashMap<CorpusId, String>,
    shrunk: HashSet<CorpusId>,
    flushed: Instant,
}

impl CorpusWriter {
    pub fn new() -> Self {
        Self {
            names: HashMap::new(),
            shrunk: HashSet::new(),
            flushed: Instant::now(),
        }
    }

    pub fn add(&mut self, campaign: &Campaign, id: CorpusId, input: &[u8]) -> Result<()> {
        self.names.insert(id, lock(&campaign.folder).add(input)?);
        Ok(())
    }

    pub fn note_shrunk(&mut self, id: CorpusId) {
        if self.names.contains_key(&id) {
            self.shrunk.insert(id);
        }
    }

    pub fn is_flush_due(&self) -> bool {
        self.flushed.elapsed() >= FLUSH_INTERVAL
    }

    pub fn flush(&mut self, campaign: &Campaign, state: &State) -> Result<()> {
        self.flushed = Instant::now();
        for id in self.shrunk.drain() {
            let mut folder = lock(&campaign.folder);
            if let Some(old) = self
                .names
                .insert(id, with_input(state, id, |input| folder.add(input))?)
            {
                folder.release(&old);
            }
        }
        Ok(())
    }
}
