//! Keeps the corpus folder in step with one worker's corpus, and only so much of that corpus in memory.
//!
//! A find is written at once. The smaller inputs that later take its place come by the thousand, so
//! only the latest of each is written, now and then.

use std::collections::{HashMap, HashSet};
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use anyhow::Result;
use cgfuzz_base::files;
use cgfuzz_base::locking::lock;
use libafl::corpus::{Corpus, CorpusId};
use libafl::inputs::HasMutatorBytes;
use libafl::state::HasCorpus;

use super::campaign::Campaign;
use super::types::{Input, State};

const FLUSH_INTERVAL: Duration = Duration::from_secs(20);
/// The workers together hold this many bytes of their corpus. Further entries are read from their files.
const MEMORY: usize = 128 << 20;
/// Reading an entry of this size would cost more time than it saves memory.
const ALWAYS_IN_MEMORY: usize = 1024;

/// An entry that is not in memory, and whose file someone has removed, is empty.
pub fn with_input<T>(state: &State, id: CorpusId, read: impl FnOnce(&[u8]) -> T) -> T {
    let Ok(testcase) = state.corpus().get(id).map(std::cell::RefCell::borrow) else {
        return read(&[]);
    };
    match (testcase.input(), testcase.file_path()) {
        (Some(input), _) => read(input.mutator_bytes()),
        (None, Some(path)) => read(&files::read_input(path).unwrap_or_default()),
        (None, None) => read(&[]),
    }
}

pub struct CorpusStorage {
    /// The file name of each entry that this worker stored.
    written: HashMap<CorpusId, String>,
    /// The content name under which each other entry came to it.
    received: HashMap<CorpusId, String>,
    shrunk: HashSet<CorpusId>,
    /// The files of culled entries.
    obsolete: Vec<String>,
    flushed: Instant,
    /// How many more bytes may stay in memory.
    room: isize,
}

impl CorpusStorage {
    pub fn new(workers: usize) -> Self {
        Self {
            written: HashMap::new(),
            received: HashMap::new(),
            shrunk: HashSet::new(),
            obsolete: Vec::new(),
            flushed: Instant::now(),
            room: (MEMORY / workers).cast_signed(),
        }
    }

    /// The name by which a later search will find the entry in the corpus folder.
    pub fn name_of(&self, id: CorpusId) -> Option<&str> {
        self.written
            .get(&id)
            .or_else(|| self.received.get(&id))
            .map(String::as_str)
    }

    /// Writes the entry to the corpus folder, in place of any earlier form of it.
    pub fn write(&mut self, campaign: &Campaign, state: &State, id: CorpusId) -> Result<()> {
        let mut folder = lock(&campaign.folder);
        let name = with_input(state, id, |input| folder.add(input))?;
        *state.corpus().get(id)?.borrow_mut().file_path_mut() = folder.file_of(&name);
        if let Some(old) = self.written.insert(id, name) {
            folder.release(&old);
        }
        self.shrunk.remove(&id);
        Ok(())
    }

    /// Notes where an entry that this worker does not write has its file, if it has one.
    pub fn note_received(
        &mut self,
        state: &State,
        id: CorpusId,
        name: String,
        file: Option<&Path>,
    ) -> Result<()> {
        self.received.insert(id, name);
        *state.corpus().get(id)?.borrow_mut().file_path_mut() = file.map(PathBuf::from);
        Ok(())
    }

    /// To be called once for each new or replaced entry. Drops its bytes if memory is short and it has a file.
    pub fn admit(&mut self, state: &State, id: CorpusId) -> Result<()> {
        let mut testcase = state.corpus().get(id)?.borrow_mut();
        let size = testcase
            .input()
            .as_ref()
            .map_or(0, |input| input.mutator_bytes().len());
        if self.has_room_for(size) || testcase.file_path().is_none() {
            self.room -= size.cast_signed();
        } else {
            *testcase.input_mut() = None;
        }
        Ok(())
    }

    fn has_room_for(&self, size: usize) -> bool {
        size <= ALWAYS_IN_MEMORY || size.cast_signed() <= self.room
    }

    fn set_input(&mut self, state: &State, id: CorpusId, input: Option<Input>) -> Result<()> {
        let mut testcase = state.corpus().get(id)?.borrow_mut();
        let old = std::mem::replace(testcase.input_mut(), input);
        self.room += old.map_or(0, |old| old.mutator_bytes().len().cast_signed());
        *testcase.file_path_mut() = None;
        Ok(())
    }

    /// Puts a smaller input in the entry's place.
    pub fn replace(
        &mut self,
        campaign: &Campaign,
        state: &State,
        id: CorpusId,
        input: Vec<u8>,
    ) -> Result<()> {
        let size = input.len();
        self.set_input(state, id, Some(Input::new(input)))?;
        if !self.has_room_for(size) {
            self.write(campaign, state, id)?;
        } else if self.written.contains_key(&id) {
            self.shrunk.insert(id);
        }
        self.admit(state, id)
    }

    /// Frees a culled entry's bytes. If this worker wrote its file, the next `flush` removes that.
    pub fn remove(&mut self, state: &State, id: CorpusId) -> Result<()> {
        self.shrunk.remove(&id);
        self.obsolete.extend(self.written.remove(&id));
        self.set_input(state, id, None)
    }

    pub fn has_written(&self, id: CorpusId) -> bool {
        self.written.contains_key(&id)
    }

    pub fn is_flush_due(&self) -> bool {
        self.flushed.elapsed() >= FLUSH_INTERVAL
    }

    pub fn flush(&mut self, campaign: &Campaign, state: &State) -> Result<()> {
        self.flushed = Instant::now();
        for id in std::mem::take(&mut self.shrunk) {
            self.write(campaign, state, id)?;
        }
        // Only now are the entries that took over from these on disk in their present form.
        for name in self.obsolete.drain(..) {
            lock(&campaign.folder).release(&name);
        }
        Ok(())
    }
}
