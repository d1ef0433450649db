//! LibAFL's feedback and objective: which inputs join the corpus, and which are new failures.

use std::borrow::Cow;
use std::time::Duration;

use cgfuzz_runner::session::Score;
use libafl::corpus::Testcase;
use libafl::executors::ExitKind;
use libafl::feedbacks::{Feedback, StateInitializer};
use libafl::{Error, HasMetadata};
use libafl_bolts::Named;
use serde::{Deserialize, Serialize};

use super::observer::{Feature, TraceObserver, named};
use super::types::{Input, Manager, Observers, State};

/// The coverage that a new corpus entry brought. The feedbacks attach it to the test case, and the
/// scheduler takes it from there.
#[derive(Debug, Default, Serialize, Deserialize)]
#[expect(
    clippy::unsafe_derive_deserialize,
    reason = "the unsafe method is LibAFL's registration"
)]
pub struct Discovery {
    /// The features that no input had before it.
    pub own_features: Vec<Feature>,
    /// How many of them are edges that were never taken.
    pub new_edges: usize,
    /// All of its features.
    pub trace: Vec<Feature>,
    /// The scores with which it beat every input before it.
    pub records: Vec<Score>,
    /// The time of one run.
    pub cost: Duration,
}

libafl_bolts::impl_serdeany!(Discovery);

/// Keeps an input whose hit count of some edge falls in a bucket that no input's did before.
#[derive(Debug, Default)]
pub struct EdgeFeedback {
    /// For each edge, a bit for each bucket that has been seen.
    seen: Vec<u8>,
}

impl EdgeFeedback {
    fn buckets(&self, edge: u32) -> u8 {
        self.seen.get(edge as usize).copied().unwrap_or(0)
    }

    fn novel<'a>(&'a self, observer: &'a TraceObserver) -> impl Iterator<Item = Feature> + 'a {
        observer
            .features
            .iter()
            .copied()
            .filter(|&(edge, bucket)| bucket & !self.buckets(edge) != 0)
    }
}

impl Feedback<Manager, Input, Observers, State> for EdgeFeedback {
    fn is_interesting(
        &mut self,
        _: &mut State,
        _: &mut Manager,
        _: &Input,
        (observer, ()): &Observers,
        exit: &ExitKind,
    ) -> Result<bool, Error> {
        Ok(*exit == ExitKind::Ok && self.novel(observer).next().is_some())
    }

    fn append_metadata(
        &mut self,
        _: &mut State,
        _: &mut Manager,
        (observer, ()): &Observers,
        testcase: &mut Testcase<Input>,
    ) -> Result<(), Error> {
        let own_features: Vec<_> = self.novel(observer).collect();
        let new_edges = own_features
            .iter()
            .filter(|&&(edge, _)| self.buckets(edge) == 0)
            .count();
        for &(edge, bucket) in &own_features {
            self.seen.resize(self.seen.len().max(edge as usize + 1), 0);
            self.seen[edge as usize] |= bucket;
        }
        testcase.add_metadata(Discovery {
            own_features,
            new_edges,
            trace: observer.features.clone(),
            records: observer.records.clone(),
            cost: observer.cost,
        });
        Ok(())
    }
}

/// Keeps an input that has broken a record. The target has already compared its scores with the best ones.
#[derive(Debug, Default)]
pub struct RecordFeedback;

impl Feedback<Manager, Input, Observers, State> for RecordFeedback {
    fn is_interesting(
        &mut self,
        _: &mut State,
        _: &mut Manager,
        _: &Input,
        (observer, ()): &Observers,
        exit: &ExitKind,
    ) -> Result<bool, Error> {
        Ok(*exit == ExitKind::Ok && !observer.records.is_empty())
    }
}

/// The objective: a sanitizer's report, a fatal signal or a timeout, at a place not seen before.
#[derive(Debug, Default)]
pub struct UnseenFailure;

impl Feedback<Manager, Input, Observers, State> for UnseenFailure {
    fn is_interesting(
        &mut self,
        _: &mut State,
        _: &mut Manager,
        _: &Input,
        (observer, ()): &Observers,
        exit: &ExitKind,
    ) -> Result<bool, Error> {
        Ok(*exit != ExitKind::Ok && observer.is_unseen_failure)
    }
}

named!(EdgeFeedback => "new edges", RecordFeedback => "broken record", UnseenFailure => "unseen failure");

impl<S> StateInitializer<S> for EdgeFeedback {}
impl<S> StateInitializer<S> for RecordFeedback {}
impl<S> StateInitializer<S> for UnseenFailure {}
