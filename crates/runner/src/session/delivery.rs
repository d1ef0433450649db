//! Finds out how a `main` wants its input, by trying stdin, a file and an argument, and a socket if it binds one.

use cgfuzz_base::error::{Error, Result};

use super::Limits;
use super::observation::{PROBES, reacts};
use crate::target::{Delivery, Server, Target};

const SEEDS_TRIED: usize = 4;

#[derive(PartialEq, Eq)]
enum Trial {
    Reacts,
    /// It was ended where it binds a socket.
    Binds,
    /// A daemon's first process exits with status 0, and its child is killed before it can bind.
    IsInert {
        may_be_daemon: bool,
    },
}

impl Target {
    /// Chooses how a `main` gets its input, unless the user has said so. Returns false, and chooses stdin, if
    /// the program reacted to none of the ways. Where it is forked depends on that choice, and is chosen too.
    pub fn detect_delivery(&mut self, limits: &Limits, seeds: &[&[u8]]) -> Result<bool> {
        if self.is_server() && !self.is_harness() {
            return self.start_as_server(limits).map(|_| true);
        }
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
        // A server must not open its real port, even for a trial.
        // One with AFL++'s macros has been made to take its input in another way.
        let has_macros = self.traits.has_loop || self.traits.is_deferred;
        self.socket.stops_at_bind = !has_macros;
        let mut trial = self.try_deliveries(limits, &probes);
        self.socket.stops_at_bind = false;
        let is_server = match trial {
            Ok(Trial::Binds) => self.try_socket(limits)?,
            // It is most likely no server, so a machine that cannot run one is no error.
            Ok(Trial::IsInert {
                may_be_daemon: true,
            }) => self.try_socket(limits).unwrap_or(false),
            _ => false,
        };
        if is_server {
            return Ok(true);
        }
        if matches!(trial, Ok(Trial::Binds)) {
            trial = self.try_deliveries(limits, &probes);
        }
        if trial? == Trial::Reacts {
            return Ok(true);
        }
        self.spec.input = Some(Delivery::Stdin);
        self.look_behind_script()?;
        if self.has_fork_points() {
            self.start_at_last_fork_point(limits)?;
        }
        Ok(false)
    }

    fn try_deliveries(&mut self, limits: &Limits, probes: &[&[u8]]) -> Result<Trial> {
        let argument = self.plan.can_take_argument().then_some(Delivery::Arg);
        let mut may_be_daemon = false;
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
            let has_reacted = reacts(&mut session, probes)?;
            if session.has_bound() && (self.has_socket_hooks() || !has_reacted) {
                return Ok(Trial::Binds);
            } else if has_reacted {
                return Ok(Trial::Reacts);
            }
            may_be_daemon |= delivery == Delivery::Stdin
                && self.socket.stops_at_bind
                && session.exit_status() == 0;
        }
        Ok(Trial::IsInert { may_be_daemon })
    }
}
