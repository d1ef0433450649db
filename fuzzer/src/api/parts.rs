//! LibAFL's parts for a search over sequences of requests: input, observer, feedbacks and scheduler.

use std::borrow::Cow;
use std::collections::HashSet;
use std::time::Duration;

use cgfuzz_http::request::Sequence;
use libafl::corpus::{Corpus, CorpusId, InMemoryCorpus};
use libafl::events::NopEventManager;
use libafl::executors::ExitKind;
use libafl::feedbacks::{Feedback, StateInitializer};
use libafl::fuzzer::NopInputFilter;
use libafl::inputs::BytesInputConverter;
use libafl::observers::Observer;
use libafl::schedulers::Scheduler;
use libafl::state::{HasCorpus, HasRand, StdState};
use libafl::{Error, StdFuzzer};
use libafl_bolts::Named;
use libafl_bolts::rands::StdRand;
use serde::{Deserialize, Serialize};

use crate::engine::named;
use crate::random::RandExt;

pub type State =
    StdState<InMemoryCorpus<SequenceInput>, SequenceInput, StdRand, InMemoryCorpus<SequenceInput>>;
pub type Observers = (RunObserver, ());
pub type Manager = NopEventManager;
pub type Fuzzer =
    StdFuzzer<FairScheduler, NewFeatures, BytesInputConverter, NopInputFilter, UnseenFault>;

#[derive(Debug, Clone, Hash, Serialize, Deserialize)]
pub struct SequenceInput(pub Sequence);

impl libafl::inputs::Input for SequenceInput {}

/// Something that a sequence can be the first to show.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub enum ServiceFeature {
    Line(u32),
    /// An operation, and a status that it gave.
    Status(usize, u16),
    /// A write operation that succeeded, a later operation on the same object, and the later one's status.
    Step(usize, usize, u16),
    /// An operation, and a hash of the field names and types in a reply.
    Outline(usize, u64),
}

#[derive(Debug, Default, Serialize, Deserialize)]
pub struct RunObserver {
    pub features: Vec<ServiceFeature>,
    /// Whether the run ended in a fault that triage has not been given before.
    pub is_unseen_fault: bool,
}

impl<I, S> Observer<I, S> for RunObserver {}

/// Keeps a sequence that shows a feature for the first time.
#[derive(Debug, Default)]
pub struct NewFeatures(HashSet<ServiceFeature>);

impl Feedback<Manager, SequenceInput, Observers, State> for NewFeatures {
    fn is_interesting(
        &mut self,
        _: &mut State,
        _: &mut Manager,
        _: &SequenceInput,
        (observer, ()): &Observers,
        exit: &ExitKind,
    ) -> Result<bool, Error> {
        Ok(*exit == ExitKind::Ok
            && observer
                .features
                .iter()
                .filter(|&&feature| self.0.insert(feature))
                .count()
                > 0)
    }
}

#[derive(Debug, Default)]
pub struct UnseenFault;

impl Feedback<Manager, SequenceInput, Observers, State> for UnseenFault {
    fn is_interesting(
        &mut self,
        _: &mut State,
        _: &mut Manager,
        _: &SequenceInput,
        (observer, ()): &Observers,
        _: &ExitKind,
    ) -> Result<bool, Error> {
        Ok(observer.is_unseen_fault)
    }
}

named!(RunObserver => "run", NewFeatures => "new features", UnseenFault => "unseen fault");

impl<S> StateInitializer<S> for NewFeatures {}
impl<S> StateInitializer<S> for UnseenFault {}

/// Of a few entries drawn at random, picks the one that has had the least time. So new entries come
/// soon, and slow ones seldom.
#[derive(Debug, Default)]
pub struct FairScheduler {
    pub spent: Vec<Duration>,
}

const DRAWN: usize = 4;

impl Scheduler<SequenceInput, State> for FairScheduler {
    fn on_add(&mut self, _: &mut State, _: CorpusId) -> Result<(), Error> {
        self.spent.push(Duration::ZERO);
        Ok(())
    }

    fn next(&mut self, state: &mut State) -> Result<CorpusId, Error> {
        let drawn = (0..DRAWN).map(|_| state.rand_mut().under(self.spent.len()));
        let id = CorpusId(
            drawn
                .min_by_key(|&index| self.spent.get(index))
                .unwrap_or(0),
        );
        self.set_current_scheduled(state, Some(id))?;
        Ok(id)
    }

    fn set_current_scheduled(
        &mut self,
        state: &mut State,
        id: Option<CorpusId>,
    ) -> Result<(), Error> {
        *state.corpus_mut().current_mut() = id;
        Ok(())
    }
}
