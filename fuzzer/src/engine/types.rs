//! The concrete LibAFL types, named once.

use libafl::StdFuzzer;
use libafl::corpus::InMemoryCorpus;
use libafl::events::NopEventManager;
use libafl::feedbacks::EagerOrFeedback;
use libafl::fuzzer::NopInputFilter;
use libafl::inputs::{BytesInput, BytesInputConverter};
use libafl::state::StdState;
use libafl_bolts::rands::{Rand, StdRand};

use super::feedback::{EdgeFeedback, UnseenFailure};
use super::lines::{LineFeedback, LineObserver};
use super::observer::{EdgeObserver, FailureObserver};
use super::scheduler::CostScheduler;

pub type Input = BytesInput;
pub type State = StdState<InMemoryCorpus<Input>, Input, StdRand, InMemoryCorpus<Input>>;
pub type Observers = (EdgeObserver, (FailureObserver, (LineObserver, ())));
/// Workers are threads and share through the campaign, so there are no events to manage.
pub type Manager = NopEventManager;
pub type NewCoverage = EagerOrFeedback<EdgeFeedback, LineFeedback>;
pub type Fuzzer =
    StdFuzzer<CostScheduler, NewCoverage, BytesInputConverter, NopInputFilter, UnseenFailure>;

/// Random choices that take any bound, zero included.
pub trait Dice: Rand {
    /// Below `bound`, or zero.
    #[inline]
    fn under(&mut self, bound: usize) -> usize {
        ((u128::from(self.next()) * bound as u128) >> 64) as usize
    }

    #[inline]
    fn one_in(&mut self, count: usize) -> bool {
        self.under(count) == 0
    }

    #[inline]
    fn pick<'a, T>(&mut self, items: &'a [T]) -> Option<&'a T> {
        items.get(self.under(items.len()))
    }

    /// From 1 to `limit`, with each order of magnitude as likely as the next.
    #[inline]
    fn span(&mut self, limit: usize) -> usize {
        let magnitude = self.under((usize::BITS - limit.leading_zeros()) as usize);
        1 + self.under((2 << magnitude).min(limit))
    }
}

impl<R: Rand> Dice for R {}
