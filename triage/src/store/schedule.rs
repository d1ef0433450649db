//! What each target's search had learnt when it last ended, so that the next goes on from there. The engine
//! decides what that is. Without it a search only begins afresh.

use std::path::PathBuf;

use cgfuzz_base::error::Result;
use cgfuzz_base::files;
use serde::Serialize;
use serde::de::DeserializeOwned;

use super::{Store, write_json};

const MAX_BYTES: usize = 32 << 20;

impl Store {
    fn schedule_path(&self, target: &str) -> PathBuf {
        self.state("schedule").join(format!("{target}.json"))
    }

    /// The default, if none is stored or it cannot be read.
    #[doc(hidden)]
    pub fn schedule<T: DeserializeOwned + Default>(&self, target: &str) -> T {
        let bytes = files::read_stored(&self.schedule_path(target), MAX_BYTES);
        serde_json::from_slice(&bytes.unwrap_or_default()).unwrap_or_default()
    }

    #[doc(hidden)]
    pub fn set_schedule(&self, target: &str, schedule: &impl Serialize) -> Result<()> {
        write_json(&self.schedule_path(target), schedule)
    }
}
