//! The concrete LibAFL types, named once.

use libafl::StdFuzzer;
use libafl::corpus::InMemoryCorpus;
use libafl::events::NopEventManager;
use libafl::feedbacks::EagerOrFeedback;
use libafl::fuzzer::NopInputFilter;
use libafl::inputs::{BytesInput, BytesInputConverter};
use libafl::state::StdState;
use libafl_bolts::rands::StdRand;

use super::feedback::{EdgeFeedback, RecordFeedback, UnseenFailure};
use super::lines::LineFeedback;
use super::observer::TraceObserver;
use super::scheduler::CostScheduler;

pub type Input = BytesInput;
pub type State = StdState<InMemoryCorpus<Input>, Input, StdRand, InMemoryCorpus<Input>>;
pub type Observers = (TraceObserver, ());
/// Workers are threads that share their finds through `Campaign`, so LibAFL's events are not needed.
pub type Manager = NopEventManager;
pub type NewCoverage = EagerOrFeedback<EagerOrFeedback<EdgeFeedback, LineFeedback>, RecordFeedback>;
pub type Fuzzer =
    StdFuzzer<CostScheduler, NewCoverage, BytesInputConverter, NopInputFilter, UnseenFailure>;
