//! Whether another revision has a finding. For a pull request, that decides whom the finding is blamed on.

use std::fmt;

#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Presence {
    /// One of the finding's inputs has shown the same bug there.
    Has,
    /// Its inputs have run often enough there, and got past the place of the bug.
    Lacks,
    /// An input ends at this other bug there, perhaps before it gets to the finding's.
    Hidden(String),
    Unknown(String),
    /// The target is of a kind that cannot be run at another revision.
    Incomparable,
}

impl fmt::Display for Presence {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Has => out.write_str("it has the finding"),
            Self::Lacks => out.write_str("it does not have the finding"),
            Self::Hidden(other) => write!(out, "the input ends at another bug there, {other}"),
            Self::Unknown(reason) => out.write_str(reason),
            Self::Incomparable => out.write_str("a service cannot be run at another revision"),
        }
    }
}
