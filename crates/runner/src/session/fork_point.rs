//! Finds out whether a program reaches the `__AFL_LOOP` or `__AFL_INIT` that it has, and can be forked there.
//!
//! Many programs call them only under some option, or end first if an argument is missing. Those are forked at an
//! earlier point, which is slower and as right.

use cgfuzz_base::error::{Error, Result};

use super::observation::{PROBES, reacts};
use super::{Fate, Limits, Purpose, Session};
use crate::target::{Delivery, ForkPoint, Reset, Server, Target};

impl Target {
    /// Whether it has a fork point that `start_at_last_fork_point` could choose.
    pub(super) fn has_fork_points(&self) -> bool {
        self.plan.server == Server::Linked
            && self.plan.reset != Reset::Exec
            && (self.traits.has_loop || self.traits.is_deferred && !self.is_harness())
    }

    /// Chooses the last fork point that the program reaches with its present arguments, and starts it.
    pub(super) fn start_at_last_fork_point(&mut self, limits: &Limits) -> Result<Session> {
        if self.has_fork_points() {
            if !self.is_harness() {
                self.plan = self.plan.forked_at(ForkPoint::BeforeMain);
            }
            // The arguments have been read by then, so the input cannot be one of them.
            let may_defer = self.spec.input != Some(Delivery::Arg);
            let points = [
                (may_defer && self.traits.has_loop).then_some(ForkPoint::Loop),
                (may_defer && self.traits.is_deferred && !self.is_harness())
                    .then_some(ForkPoint::Init),
            ];
            for point in points.into_iter().flatten() {
                if let Some(session) = self.try_fork_point(point, limits)? {
                    return Ok(session);
                }
            }
        }
        Session::start(self, limits.clone(), Purpose::Search)
    }

    fn try_fork_point(&mut self, point: ForkPoint, limits: &Limits) -> Result<Option<Session>> {
        let mut trial = self.clone();
        trial.plan = self.plan.forked_at(point);
        // A thread that start-up makes on the way to one point says nothing of another.
        trial.cannot_fork = std::sync::Arc::default();
        trial.resolve_delivery()?;
        let mut session = match Session::start(&trial, limits.clone(), Purpose::Search) {
            // A start-up that is too slow would be too slow for each input as well.
            Err(Error::Startup { problem, .. }) if problem != Fate::TimedOut.to_string() => {
                return Ok(None);
            }
            started => started?,
        };
        // A loop may only repeat the work on an input that was read before it.
        if point == ForkPoint::Loop && !reacts(&mut session, &PROBES)? {
            return Ok(None);
        }
        *self = trial;
        Ok(Some(session))
    }
}
