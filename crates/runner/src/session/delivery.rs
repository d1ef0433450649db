//! Finds out how a `main` wants its input, by trying stdin, a file and an argument.

use cgfuzz_base::error::{Error, Result};

use super::Limits;
use super::observation::{PROBES, reacts};
use crate::target::{Delivery, Server, Target};

const SEEDS_TRIED: usize = 4;

impl Target {
    /// Chooses how a `main` gets its input, unless the user has said so. Returns false, and chooses stdin, if
    /// the program reacted to none of the ways. Where it is forked depends on that choice, and is chosen too.
    pub fn detect_delivery(&mut self, limits: &Limits, seeds: &[&[u8]]) -> Result<bool> {
        // A program with both a harness and a loop around it may set up in its `main` what the harness needs.
        if self.has_fork_points() && (self.is_harness() || self.spec.input.is_some()) {
            self.start_at_last_fork_point(limits)?;
        }
        if self.is_harness() || self.spec.input.is_some() {
            return Ok(true);
        }
        let probes: Vec<_> = PROBES
            .into_iter()
            .chain(seeds.iter().copied().take(SEEDS_TRIED))
            .collect();
        let argument = self.plan.can_take_argument().then_some(Delivery::Arg);
        for delivery in [Delivery::Stdin, Delivery::File]
            .into_iter()
            .chain(argument)
        {
            self.spec.input = Some(delivery);
            self.look_behind_script()?;
            // AFL++'s deferred start may end for want of a file's name, before its fork server is reached.
            let may_need_file = delivery == Delivery::Stdin
                && self.plan.server == Server::Afl
                && self.traits.is_deferred;
            let mut session = match self.start_at_last_fork_point(limits) {
                Err(Error::Startup { .. } | Error::Runtime { .. }) if may_need_file => continue,
                started => started?,
            };
            if reacts(&mut session, &probes)? {
                return Ok(true);
            }
        }
        self.spec.input = Some(Delivery::Stdin);
        self.look_behind_script()?;
        if self.has_fork_points() {
            self.start_at_last_fork_point(limits)?;
        }
        Ok(false)
    }
}
