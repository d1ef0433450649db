//! Starts a program as a server, and finds out whether one is a server at all.

use std::fs;

use cgfuzz_base::error::{Error, Result};

use super::client::Header;
use super::memory::Word;
use super::{Limits, Purpose, Session};
use crate::target::{Delivery, ForkPoint, Reset, Server, Target, unusable};

/// From here on, descriptors are those of the protocol and of AFL's fork server.
const FIRST_RUNTIME_FD: u32 = 198;

impl Target {
    /// Sets the plan for `--input socket`, sees the program wait for a client, and notes where it does.
    pub(super) fn start_as_server(&mut self, limits: &Limits) -> Result<Session> {
        self.plan_for_socket()?;
        let mut session = Session::start(self, limits.clone(), Purpose::Search)?;
        let exchange = session.log_exchange(b"")?;
        let Some(listener) = exchange.listener else {
            return Err(session.startup_error("ended", &session.output()));
        };
        // Threads may race to their listeners, and a finding must meet the same one each time.
        if !exchange.others.is_empty() && self.spec.port.is_none() {
            self.spec.port = Some(listener.without_folder());
            self.socket.other_listeners = exchange.others;
        }
        self.spec.listener = Some(listener);
        self.socket.starts_anew = session.header(Header::StartsAnew).get() != 0;
        Ok(session)
    }

    /// Whether the runtime stands in front of its socket functions, whichever way its input comes.
    pub(super) fn has_socket_hooks(&self) -> bool {
        matches!(self.plan.server, Server::Linked | Server::Preloaded)
    }

    fn plan_for_socket(&mut self) -> Result<()> {
        let is_afl = self.plan.server == Server::Afl && self.traits.takes_preload;
        if is_afl {
            // Its own fork server stays unused, and its counters are read where they are.
            self.plan.server = Server::Preloaded;
        }
        let problem = match self.plan.server {
            Server::Linked | Server::Preloaded => {
                if self.plan.reset != Reset::Exec {
                    self.plan.reset = Reset::Fork;
                }
                self.plan.fork_point = ForkPoint::Client;
                return Ok(());
            }
            Server::Python => {
                "is Python, and --input socket is for compiled programs; use `cgfuzz api` for an HTTP service"
            }
            _ if self.artifact.image.is_script() => {
                "is a script that starts no instrumented program; for --input socket, give --target the server itself"
            }
            _ => {
                "is static, or does not start through the GNU C library, so --input socket cannot stand in for its sockets; link it dynamically"
            }
        };
        Err(unusable(&self.spec.path, problem))
    }

    /// Makes the input come over a socket, if the program waits for a client and leaves stdin alone.
    /// Fails for a server that cannot be fuzzed that way.
    pub(super) fn try_socket(&mut self, limits: &Limits) -> Result<bool> {
        let mut trial = self.clone();
        trial.spec.input = Some(Delivery::Socket);
        trial.socket.stops_at_bind = false;
        trial.cannot_fork = std::sync::Arc::default();
        trial.look_behind_script()?;
        let session = match trial.start_as_server(limits) {
            Err(Error::Startup { .. }) => return Ok(false),
            Err(Error::Unusable { path, problem }) => {
                let problem = format!("only waits on a socket, as a server does. But it {problem}");
                return Err(Error::Unusable { path, problem });
            }
            started => started?,
        };
        // A program may read its input, and then pass it to itself over loopback.
        if session.read_stdin() {
            return Ok(false);
        }
        trial.socket.is_detected = true;
        *self = trial;
        Ok(true)
    }

    /// What the user should know of a server that was found to be one, or that has several listeners.
    pub fn socket_notes(&self) -> Vec<String> {
        let mut notes = Vec::new();
        if self.socket.is_detected {
            notes.push("it waits for a client, so each input is what a client sends, as with --input socket".to_owned());
        }
        let others = self.socket.other_listeners.iter().map(ToString::to_string);
        let others = others.collect::<Vec<_>>().join(", ");
        if !others.is_empty() {
            notes.push(format!("it also listens on {others}; choose with --port"));
        }
        notes
    }
}

impl Session {
    /// Whether a program that was to end at its first `bind` has done so.
    pub(super) fn has_bound(&self) -> bool {
        self.header(Header::HasBound).get() != 0
    }

    /// Called for an input that has timed out. Without the runtime in it, a server shows only in that way.
    pub(super) fn note_if_waiting_on_socket(&self) {
        let process = self.memory.control().child.get();
        if !self.target.socket.stops_at_bind || self.target.has_socket_hooks() {
            return;
        }
        let is_own_socket = |entry: fs::DirEntry| {
            let number = entry.file_name().to_str()?.parse::<u32>().ok()?;
            let link = fs::read_link(entry.path()).ok()?;
            Some(number < FIRST_RUNTIME_FD && link.to_str()?.starts_with("socket:"))
        };
        let descriptors = fs::read_dir(format!("/proc/{process}/fd")).into_iter();
        let mut descriptors = descriptors.flatten().flatten();
        if descriptors.any(|entry| is_own_socket(entry) == Some(true)) {
            self.header(Header::HasBound).set(1);
        }
    }

    /// Whether the server has read any of the last input.
    pub(super) fn has_read_message(&self) -> bool {
        self.target.is_server() && self.await_client() && self.header(Header::HasRead).get() != 0
    }
}
