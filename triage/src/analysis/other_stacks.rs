//! The stacks of a report besides the faulting one, each named by what happened there.

use serde::{Deserialize, Serialize};

use super::rethrow::calls;
use crate::class::Class;
use crate::report::{Frame, Report};

/// A stack of a report other than the faulting one.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct OtherStack {
    /// What happened there, in words that "at" can follow, such as `allocated`, `freed` or `rethrown`.
    pub event: String,
    /// Symbolized, innermost first.
    pub frames: Vec<Frame>,
}

impl OtherStack {
    /// Also where memory that is used uninitialized was created.
    pub(crate) const ALLOCATED: &str = "allocated";
    pub(crate) const FREED: &str = "freed";
    pub(super) const RETHROWN: &str = "rethrown";
    /// Where an exception met a `noexcept`, or a destructor that it may not leave.
    pub(super) const TERMINATED: &str = "terminated";

    pub(super) fn all_of(report: &Report) -> Vec<Self> {
        let other_event = match report.class() {
            Class::DataRace => "also accessed",
            Class::LockOrderInversion => "locked in the other order",
            _ => "cause raised",
        };
        let stacks = [
            (Self::FREED, &report.freed),
            (Self::ALLOCATED, &report.allocated),
            (other_event, &report.other),
        ];
        let rethrows = report.rethrows.iter().map(|frames| {
            let is_thrown = report.class() == Class::Panic
                || ["__cxa_throw", "rethrow"]
                    .iter()
                    .any(|name| calls(frames, name));
            (
                if is_thrown {
                    Self::RETHROWN
                } else {
                    Self::TERMINATED
                },
                frames,
            )
        });
        let all = stacks.into_iter().chain(rethrows);
        all.filter(|(_, frames)| !frames.is_empty())
            .map(|(event, frames)| Self {
                event: event.to_owned(),
                frames: frames.clone(),
            })
            .collect()
    }
}
