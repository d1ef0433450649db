//! Uses source lines as coverage feedback in addition to edges, for a target with gcov's counters.

use std::borrow::Cow;
use std::collections::BTreeSet;
use std::sync::Arc;

use cgfuzz_runner::Session;
use cgfuzz_runner::gcov::LineMap;
use libafl::corpus::Testcase;
use libafl::executors::ExitKind;
use libafl::feedbacks::{Feedback, StateInitializer};
use libafl::{Error, HasMetadata};
use libafl_bolts::Named;

use super::feedback::Discovery;
use super::observer::{Feature, named};
use super::types::{Input, Manager, Observers, State};

/// Keeps an input that reaches a line that none reached before it.
#[derive(Debug, Default)]
pub struct LineFeedback {
    seen: BTreeSet<u32>,
}

impl Feedback<Manager, Input, Observers, State> for LineFeedback {
    fn is_interesting(
        &mut self,
        _: &mut State,
        _: &mut Manager,
        _: &Input,
        (observer, ()): &Observers,
        exit: &ExitKind,
    ) -> Result<bool, Error> {
        Ok(*exit == ExitKind::Ok && observer.lines.iter().any(|line| !self.seen.contains(line)))
    }

    /// To the scheduler a line is one more edge, so that rare lines attract it as rare edges do.
    fn append_metadata(
        &mut self,
        _: &mut State,
        _: &mut Manager,
        (observer, ()): &Observers,
        testcase: &mut Testcase<Input>,
    ) -> Result<(), Error> {
        let discovery = testcase.metadata_or_insert_with(Discovery::default);
        for &line in &observer.lines {
            discovery.trace.push((line, 1));
            if self.seen.insert(line) {
                discovery.own_features.push((line, 1));
                discovery.new_edges += 1;
            }
        }
        Ok(())
    }
}

named!( LineFeedback => "new lines");

impl<S> StateInitializer<S> for LineFeedback {}

/// The lines that any worker has reached.
pub struct ReachedLines {
    map: Arc<LineMap>,
    indices: BTreeSet<u32>,
}

impl ReachedLines {
    /// Starts with the lines that ran before the first input. `None` if the target has no gcov lines.
    pub fn at_start_of(session: &Session) -> Option<Self> {
        let indices = session.startup_lines().iter().copied().collect();
        Some(Self {
            map: Arc::clone(session.line_map()?),
            indices,
        })
    }

    /// Returns whether any of the features is a new line.
    pub fn add(&mut self, features: &[Feature]) -> bool {
        let before = self.covered();
        let features = features.iter().map(|&(feature, _)| feature);
        self.indices
            .extend(features.filter(|&feature| (feature as usize) < self.map.lines.len()));
        self.covered() > before
    }

    pub fn covered(&self) -> usize {
        self.indices.len()
    }

    pub fn total(&self) -> usize {
        self.map.lines.len()
    }

    /// Each line as its file's name and its number, sorted.
    pub fn listing(&self) -> Vec<(String, u32)> {
        let lines = self
            .indices
            .iter()
            .map(|&index| self.map.lines[index as usize]);
        let mut listing: Vec<_> = lines
            .map(|line| (self.map.files[line.file as usize].name.clone(), line.number))
            .collect();
        listing.sort();
        listing
    }
}
