//! What a service did wrong. Like a program's failure, it is data for triage to classify, not an error.

use cgfuzz_runner::session::{Failure, Fate};
use serde::{Deserialize, Serialize};

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
#[non_exhaustive]
pub enum Symptom {
    /// A 5xx, and the start of its body.
    Status(u16, String),
    /// The connection ended, or carried something other than a whole reply.
    Dropped(String),
    Hung,
    /// The service's process ended. How it did is known only if cgfuzz started it.
    Died(Option<Fate>),
    /// A reply with this status breaks the description in this way.
    Violation(u16, String),
}

impl Symptom {
    pub fn has_reply(&self) -> bool {
        matches!(self, Self::Status(..) | Self::Violation(..))
    }
}

#[derive(Debug, Clone, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Fault {
    pub operation: String,
    pub symptom: Symptom,
    /// The agent's traceback, or what the service printed during the request.
    pub log: String,
    /// The strings that the request carried, which a message may quote.
    pub quoted: Vec<String>,
}

impl Fault {
    /// Wraps the fault as JSON in a `Failure`, so that it can be queued for triage like a program's crash.
    pub fn to_failure(&self) -> Failure {
        Failure::new(
            Fate::Reported,
            serde_json::to_string(self).unwrap_or_default(),
        )
    }

    pub fn of(failure: &Failure) -> Option<Self> {
        serde_json::from_str(&failure.output).ok()
    }
}
