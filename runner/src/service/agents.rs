//! The coverage agents of one service: the one at `--coverage-host`, or one in each Python process
//! that `--start` led to. Ours name themselves in their dump, and only they get the further commands.

use std::ffi::OsString;
use std::net::{Ipv4Addr, TcpListener};
use std::time::{Duration, Instant};

use super::address::Address;
use super::http::sleep_until;
use super::lcov::{Channel, DUMP, Lines};
use crate::error::{Context, Error, Result};
use crate::session::Cancel;

const OUR_NAME: &[u8] = b"TN:cgfuzz_agent_1\n";
/// Like `DUMP`, but of the files that were sent before it lists only the lines that were hit.
const HITS: u8 = 0x41;
/// The age in microseconds of the latest exception that ended a request, a line break, and its traceback.
const TRACEBACK: u8 = 0x42;
const LOG_COMPARISONS: u8 = 0x43;
/// A JSON list of pairs; it also ends the logging.
const COMPARISONS: u8 = 0x44;
/// `HITS` is to leave out the lines of its last reply from now on, except while comparisons are logged.
const SETTLE: u8 = 0x45;
const UNSETTLE: u8 = 0x46;

const PATIENCE: Duration = Duration::from_secs(10);
const MAX_AGENTS: usize = 256;

enum Source {
    None,
    Host(String, Address),
    /// The agents connect to us, so a service can have any number of processes.
    Injected(TcpListener),
}

struct Agent {
    channel: Channel,
    is_ours: bool,
}

pub(super) struct Agents {
    source: Source,
    connected: Vec<Agent>,
    pub lines: Lines,
}

impl Agents {
    fn new(source: Source) -> Self {
        Self { source, connected: Vec::new(), lines: Lines::default() }
    }

    pub fn none() -> Self {
        Self::new(Source::None)
    }

    pub fn at(host: &str, allow_remote: bool) -> Result<Self> {
        Ok(Self::new(Source::Host(host.to_owned(), Address::of_agent(host, allow_remote)?)))
    }

    pub fn injected() -> Result<Self> {
        let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, 0)).to("listen on", "127.0.0.1")?;
        listener.set_nonblocking(true).to("listen on", "127.0.0.1")?;
        Ok(Self::new(Source::Injected(listener)))
    }

    /// What a service's environment needs for our agent to start in it.
    pub fn environment(&self, packages: &[String]) -> Result<Vec<(&'static str, OsString)>> {
        let Source::Injected(listener) = &self.source else { return Ok(Vec::new()) };
        let port = listener.local_addr().to("listen on", "127.0.0.1")?.port();
        let mut environment = super::python::environment(packages)?;
        environment.push(("CGFUZZ_AGENT_CONNECT", port.to_string().into()));
        Ok(environment)
    }

    pub fn is_connected(&self) -> bool {
        !self.connected.is_empty()
    }

    pub fn has_ours(&self) -> bool {
        self.connected.iter().any(|agent| agent.is_ours)
    }

    /// Meets the agents of a service that has just come up. What they have seen so far is start-up.
    pub fn greet(&mut self, cancel: &Cancel) -> Result<()> {
        self.connected.clear();
        let hit = self.collect(cancel)?;
        if self.lines.startup.is_empty() {
            self.lines.startup = hit;
        }
        Ok(())
    }

    /// The lines that were hit since the last call.
    pub fn collect(&mut self, cancel: &Cancel) -> Result<Vec<u32>> {
        if let Source::Injected(listener) = &self.source {
            let arrivals =
                std::iter::from_fn(|| listener.accept().ok()).take(MAX_AGENTS - self.connected.len());
            let channels = arrivals.filter_map(|(stream, _)| Channel::new(stream).ok());
            self.connected.extend(channels.map(|channel| Agent { channel, is_ours: false }));
        }
        let mut hit = Vec::new();
        let lines = &mut self.lines;
        self.connected.retain_mut(|agent| agent.dump().map(|dump| hit.extend(lines.read(&dump))).is_ok());
        if let (Source::Host(host, address), true) = (&self.source, self.connected.is_empty()) {
            let (agent, dump) = Agent::reach(host, address, cancel)?;
            self.connected.push(agent);
            hit = self.lines.read(&dump);
        }
        Ok(hit)
    }

    fn ask_ours(&mut self, command: u8) -> Vec<Vec<u8>> {
        let mut answers = Vec::new();
        self.connected.retain_mut(|agent| {
            !agent.is_ours || agent.channel.ask(command, PATIENCE).map(|answer| answers.push(answer)).is_ok()
        });
        answers
    }

    /// The traceback of an exception that was raised after `since`.
    pub fn traceback(&mut self, since: Instant) -> Option<String> {
        let answers = self.ask_ours(TRACEBACK);
        answers.iter().find_map(|answer| {
            let answer = String::from_utf8_lossy(answer);
            let (age, text) = answer.split_once('\n')?;
            (Duration::from_micros(age.parse().ok()?) <= since.elapsed()).then(|| text.to_owned())
        })
    }

    pub fn settle(&mut self) {
        self.ask_ours(SETTLE);
    }

    pub fn unsettle(&mut self) {
        self.ask_ours(UNSETTLE);
    }

    pub fn log_comparisons(&mut self) {
        self.ask_ours(LOG_COMPARISONS);
    }

    pub fn comparisons(&mut self) -> Vec<(String, String)> {
        let answers = self.ask_ours(COMPARISONS);
        answers
            .iter()
            .flat_map(|answer| serde_json::from_slice::<Vec<_>>(answer).unwrap_or_default())
            .collect()
    }
}

impl Agent {
    fn dump(&mut self) -> std::io::Result<Vec<u8>> {
        let dump = self.channel.ask(if self.is_ours { HITS } else { DUMP }, PATIENCE)?;
        self.is_ours |= dump.starts_with(OUR_NAME);
        Ok(dump)
    }

    /// An agent may come up a moment after its service.
    fn reach(host: &str, address: &Address, cancel: &Cancel) -> Result<(Self, Vec<u8>)> {
        let deadline = Instant::now() + Duration::from_secs(2);
        let stream = loop {
            match address.connect() {
                Err(_) if Instant::now() < deadline => {
                    sleep_until(Instant::now() + Duration::from_millis(50), cancel)?;
                }
                connected => break connected,
            }
        };
        let greeted = stream.and_then(Channel::new).and_then(|channel| {
            let mut agent = Self { channel, is_ours: false };
            agent.dump().map(|dump| (agent, dump))
        });
        greeted.map_err(|cause| {
            Error::Unreachable(format!(
                "cannot use the coverage agent at {host}: {cause}; start it with the service, or correct --coverage-host"
            ))
        })
    }
}
