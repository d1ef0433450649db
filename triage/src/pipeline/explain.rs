//! The step that runs the experiments on a finding's cause, and stores what they show.

use cgfuzz_base::error::Result;

use super::Worker;

impl Worker {
    pub(super) fn explain(&mut self, _id: &str) -> Result<()> {
        Ok(())
    }
}
