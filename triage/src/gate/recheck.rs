//! What the runs of a finding's stored inputs say about its bug.

use std::fmt;

#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Recheck {
    Fails,
    /// Every stored input ran to its end often enough, in the conditions under which it had failed.
    Passes,
    Unknown(Doubt),
}

/// Why a finding that did not fail is not shown fixed either.
#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Doubt {
    NoTime,
    /// cgfuzz could not do its job: an input is damaged, or a run was ended from outside.
    Obstacle(String),
    /// The inputs ran, but in a way that could not have shown the bug.
    Inconclusive(String),
    /// The finding needs this operation of a service, which the user has excluded from the job.
    Excluded(String),
    /// None of its inputs has ever shown the bug outside the search.
    NeverFailed,
}

impl fmt::Display for Doubt {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::NoTime => out.write_str("triage ended before its re-check; allow it more time"),
            Self::Obstacle(reason) | Self::Inconclusive(reason) => out.write_str(reason),
            Self::Excluded(operation) => write!(out, "it needs {operation}, which is excluded"),
            Self::NeverFailed => out.write_str("it has never failed outside the search"),
        }
    }
}

/// How one run of a stored input ended.
#[derive(Debug, Clone, PartialEq, Eq)]
pub enum RunEnd {
    SameBug,
    /// The run got past the place of the bug without showing it.
    Clean,
    Unclear(Doubt),
}

#[derive(Debug, Clone)]
pub struct InputRuns {
    /// The clean runs that it takes to rule out luck.
    pub needed: u32,
    pub ends: Vec<RunEnd>,
}

impl Recheck {
    /// `changed` says how today's conditions differ from those under which the finding failed.
    pub fn of(inputs: &[InputRuns], changed: Option<Doubt>) -> Self {
        let ends = || inputs.iter().flat_map(|input| &input.ends);
        if ends().any(|end| *end == RunEnd::SameBug) {
            return Self::Fails;
        }
        let unclear = ends().filter_map(|end| match end {
            RunEnd::Unclear(doubt) => Some(doubt.clone()),
            RunEnd::SameBug | RunEnd::Clean => None,
        });
        let doubts: Vec<_> = changed.into_iter().chain(unclear).collect();
        let obstacle = doubts
            .iter()
            .find(|doubt| matches!(doubt, Doubt::NoTime | Doubt::Obstacle(_)));
        let is_enough = |input: &InputRuns| input.ends.len() >= input.needed.max(1) as usize;
        match obstacle.or(doubts.first()) {
            Some(doubt) => Self::Unknown(doubt.clone()),
            None if !inputs.is_empty() && inputs.iter().all(is_enough) => Self::Passes,
            None => Self::Unknown(Doubt::NoTime),
        }
    }

    /// Combines two re-checks. The later one wins, unless it had no time or the earlier one failed.
    #[must_use]
    pub fn then(self, later: Self) -> Self {
        if self == Self::Fails || later == Self::Unknown(Doubt::NoTime) {
            self
        } else {
            later
        }
    }
}
