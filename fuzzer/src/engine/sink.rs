//! Where a worker hands in its failures: to triage, or to a front end that reports them in its own way.

use cgfuzz_base::error::Result;
use cgfuzz_runner::session::Stop;
use cgfuzz_runner::{Failure, Session};
use cgfuzz_triage::pipeline::Intake;

pub trait FailureSink: Send {
    /// Takes the failure at which `session` stopped, if any. Returns whether it was one not seen before.
    fn record(&mut self, session: &mut Session, stop: &Stop) -> Result<bool>;

    /// Takes a possible hang, which the search has no time to run to its end.
    fn suspect(&self, failure: &Failure, input: &[u8]) -> Result<()>;

    /// Takes an input that has passed and joins the corpus.
    fn note_corpus_entry(&self, _input: &[u8]) {}

    /// Whether the search is to keep the trace of each crash.
    fn wants_traces(&self) -> bool {
        false
    }

    /// Whether a failure has come after which no further input is to run.
    fn ends_search(&self) -> bool {
        false
    }
}

impl FailureSink for Intake {
    fn record(&mut self, session: &mut Session, stop: &Stop) -> Result<bool> {
        Self::record(self, session, stop)
    }

    fn suspect(&self, failure: &Failure, input: &[u8]) -> Result<()> {
        Self::suspect(self, failure, input)
    }

    fn note_corpus_entry(&self, input: &[u8]) {
        Self::note_corpus_entry(self, input);
    }

    fn wants_traces(&self) -> bool {
        Self::wants_traces(self)
    }
}
