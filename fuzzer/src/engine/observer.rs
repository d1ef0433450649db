//! What the executor saw of the input that stopped a batch.

use std::borrow::Cow;
use std::time::Duration;

use cgfuzz_runner::Session;
use cgfuzz_runner::session::Score;
use libafl::observers::Observer;
use libafl_bolts::Named;
use serde::{Deserialize, Serialize};

/// An edge, and the one-bit bucket of its hit count.
pub type Feature = (u32, u8);

/// Holds lists rather than a whole coverage map, so that its cost does not grow with the target's size.
#[derive(Debug, Default, Serialize, Deserialize)]
pub struct TraceObserver {
    /// Empty if the input left no trace: it crashed, or the harness rejected it.
    pub features: Vec<Feature>,
    /// The gcov lines that it reached, by their index in the target's line map.
    pub lines: Vec<u32>,
    /// The scores with which it broke records of the turn's measure.
    pub records: Vec<Score>,
    /// The mean time of the inputs that ran since the previous stop, this one included.
    pub cost: Duration,
    /// The input failed with a stack, before symbolization, that no other input of this search had shown.
    pub is_unseen_failure: bool,
}

impl TraceObserver {
    pub fn clear_trace(&mut self) {
        self.features.clear();
        self.lines.clear();
        self.records.clear();
    }

    pub fn all_features(&self) -> impl Iterator<Item = Feature> {
        let lines = self.lines.iter().map(|&line| (line, 1));
        self.features.iter().copied().chain(lines)
    }

    /// A session numbers its lines first, and its edges after them.
    pub fn read_trace(&mut self, session: &Session) {
        self.features = session.trace().collect();
        if let Some(map) = session.line_map() {
            let is_line = |&mut (index, _): &mut Feature| (index as usize) < map.lines.len();
            let lines = self.features.extract_if(.., is_line);
            self.lines.extend(lines.map(|(line, _)| line));
        }
    }
}

/// Implements LibAFL's `Named`, which every observer and feedback needs.
macro_rules! named {
    ($($part:ty => $name:literal),*) => {$(
        impl Named for $part {
            fn name(&self) -> &Cow<'static, str> {
                &Cow::Borrowed($name)
            }
        }
    )*};
}
pub(crate) use named;

named!(TraceObserver => "trace");

impl<I, S> Observer<I, S> for TraceObserver {}
