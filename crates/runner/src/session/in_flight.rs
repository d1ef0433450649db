//! The input that was running when a request was cancelled.

use super::Session;
use super::memory::Word;

impl Session {
    /// Only meaningful straight after `run` has returned `Error::Cancelled`.
    pub fn input_in_flight(&self) -> Option<&[u8]> {
        let index = self.memory.control().index.get() as usize;
        (index < self.batch_len()).then(|| self.input(index))
    }
}
