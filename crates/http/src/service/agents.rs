//! The coverage agents of one service: the one at `--coverage-host`, or one injected into each Python process
//! that `--start` led to. "Our" agent is cgfuzz's own. It names itself in its dump (its LCOV reply), and only
//! it is sent commands other than `DUMP`.
//!
//! Compared values and tracebacks may hold secrets, so our agent gives them only to its own Unix user or to a
//! client with its token. An injected agent gets a new token, and sends the first half of it as a greeting.

use std::ffi::OsString;
use std::io::{self, ErrorKind, Read};
use std::net::{Ipv4Addr, TcpListener, TcpStream};
use std::time::{Duration, Instant};

use cgfuzz_base::error::{Context, Error, Result};
use cgfuzz_base::{Cancel, secrets};

use super::address::Address;
use super::client::sleep_until;
use super::lcov::{Channel, DUMP, LineTable};

const OUR_NAME: &[u8] = b"TN:cgfuzz_agent_1\n";
/// The name that our agent gives to another user who has not sent the token.
const LOCKED_NAME: &[u8] = b"TN:cgfuzz_agent_locked\n";
/// Like `DUMP`, but of the files that were sent before it lists only the lines that were hit.
const HITS: u8 = 0x41;
/// Asks for the latest exception that ended a request: its age in microseconds, a line break, its traceback.
const TRACEBACK: u8 = 0x42;
const LOG_COMPARISONS: u8 = 0x43;
/// Asks for the logged comparisons as a JSON list of pairs, and ends the logging.
const COMPARISONS: u8 = 0x44;
/// Tells the agent to omit the lines of its last `HITS` reply from later ones, unless it logs comparisons.
const SETTLE: u8 = 0x45;
/// Undoes every `SETTLE`.
const UNSETTLE: u8 = 0x46;
/// Presents the token. The command is followed by the token's size, as a little-endian u32, and the token.
const UNLOCK: u8 = 0x47;

const TOKEN_VARIABLE: &str = "CGFUZZ_AGENT_TOKEN";
const GREETING_BYTES: usize = 32;

const REPLY_TIMEOUT: Duration = Duration::from_secs(10);
const MAX_AGENTS: usize = 256;

enum AgentSource {
    None,
    Host(String, Address),
    /// The agents connect to us, so a service can have any number of processes.
    Injected(AgentListener),
}

/// The socket that injected agents connect to. Any local process can, so each must show the token.
struct AgentListener {
    listener: TcpListener,
    token: String,
    /// Connections whose greeting has not come yet, oldest first.
    waiting: Vec<TcpStream>,
}

impl AgentListener {
    fn open() -> io::Result<Self> {
        let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, 0))?;
        listener.set_nonblocking(true)?;
        let mut random = [0; 32];
        getrandom::fill(&mut random).map_err(|cause| io::Error::other(cause.to_string()))?;
        let token = blake3::Hash::from_bytes(random).to_hex().to_string();
        secrets::learn_credential(TOKEN_VARIABLE, &token);
        Ok(Self {
            listener,
            token,
            waiting: Vec::new(),
        })
    }

    /// The agents that have greeted since the last call. It never waits for a connection that is silent.
    fn arrivals(&mut self) -> Vec<Channel> {
        let new = std::iter::from_fn(|| self.listener.accept().ok()).take(MAX_AGENTS);
        self.waiting.extend(
            new.map(|(stream, _)| stream)
                .filter(|stream| stream.set_nonblocking(true).is_ok()),
        );
        let mut channels = Vec::new();
        for stream in std::mem::take(&mut self.waiting) {
            match stream.peek(&mut [0; GREETING_BYTES]) {
                Ok(GREETING_BYTES) => channels.extend(self.admit(stream).ok()),
                Ok(1..) => self.waiting.push(stream),
                Err(cause) if cause.kind() == ErrorKind::WouldBlock => self.waiting.push(stream),
                _ => {}
            }
        }
        self.waiting
            .drain(..self.waiting.len().saturating_sub(MAX_AGENTS));
        channels
    }

    fn admit(&self, mut stream: TcpStream) -> io::Result<Channel> {
        let mut greeting = [0; GREETING_BYTES];
        stream.read_exact(&mut greeting)?;
        // Hashes are compared in constant time.
        if blake3::hash(&greeting) != blake3::hash(&self.token.as_bytes()[..GREETING_BYTES]) {
            return Err(ErrorKind::PermissionDenied.into());
        }
        stream.set_nonblocking(false)?;
        let mut channel = Channel::new(stream)?;
        unlock(&mut channel, &self.token)?;
        Ok(channel)
    }
}

fn unlock(channel: &mut Channel, token: &str) -> io::Result<()> {
    let argument = [&(token.len() as u32).to_le_bytes(), token.as_bytes()].concat();
    channel.ask_with(UNLOCK, &argument, REPLY_TIMEOUT).map(drop)
}

struct Agent {
    channel: Channel,
    is_ours: bool,
}

pub(super) struct Agents {
    source: AgentSource,
    connected: Vec<Agent>,
    pub lines: LineTable,
}

impl Agents {
    fn new(source: AgentSource) -> Self {
        Self {
            source,
            connected: Vec::new(),
            lines: LineTable::default(),
        }
    }

    pub fn none() -> Self {
        Self::new(AgentSource::None)
    }

    pub fn at(host: &str, allow_remote: bool) -> Result<Self> {
        Ok(Self::new(AgentSource::Host(
            host.to_owned(),
            Address::of_agent(host, allow_remote)?,
        )))
    }

    pub fn injected() -> Result<Self> {
        Ok(Self::new(AgentSource::Injected(
            AgentListener::open().to("listen on", "127.0.0.1")?,
        )))
    }

    /// What a service's environment needs for our agent to start in it.
    pub fn environment(&self, packages: &[String]) -> Result<Vec<(&'static str, OsString)>> {
        let AgentSource::Injected(AgentListener {
            listener, token, ..
        }) = &self.source
        else {
            return Ok(Vec::new());
        };
        let port = listener.local_addr().to("listen on", "127.0.0.1")?.port();
        let mut environment = super::python::environment(packages)?;
        environment.push(("CGFUZZ_AGENT_CONNECT", port.to_string().into()));
        environment.push((TOKEN_VARIABLE, token.into()));
        Ok(environment)
    }

    pub fn is_connected(&self) -> bool {
        !self.connected.is_empty()
    }

    pub fn has_ours(&self) -> bool {
        self.connected.iter().any(|agent| agent.is_ours)
    }

    /// Connects to the agents of a service that has just started, and records the lines hit so far
    /// as start-up lines.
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
        if let AgentSource::Injected(listener) = &mut self.source {
            let channels = listener
                .arrivals()
                .into_iter()
                .take(MAX_AGENTS - self.connected.len());
            self.connected.extend(channels.map(|channel| Agent {
                channel,
                is_ours: false,
            }));
        }
        let mut hit = Vec::new();
        let lines = &mut self.lines;
        self.connected.retain_mut(|agent| {
            agent
                .dump()
                .map(|dump| hit.extend(lines.read(&dump)))
                .is_ok()
        });
        if let (AgentSource::Host(host, address), true) = (&self.source, self.connected.is_empty())
        {
            let (agent, dump) = Agent::reach(host, address, cancel)?;
            self.connected.push(agent);
            hit = self.lines.read(&dump);
        }
        Ok(hit)
    }

    fn ask_ours(&mut self, command: u8) -> Vec<Vec<u8>> {
        let mut answers = Vec::new();
        self.connected.retain_mut(|agent| {
            !agent.is_ours
                || agent
                    .channel
                    .ask(command, REPLY_TIMEOUT)
                    .map(|answer| answers.push(answer))
                    .is_ok()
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
        let dump = self
            .channel
            .ask(if self.is_ours { HITS } else { DUMP }, REPLY_TIMEOUT)?;
        self.is_ours |= dump.starts_with(OUR_NAME);
        Ok(dump)
    }

    /// Connects and takes a first dump. It retries, since an agent may start a moment after its service.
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
            let mut agent = Self {
                channel,
                is_ours: false,
            };
            let mut dump = agent.dump()?;
            if let (true, Ok(token)) =
                (dump.starts_with(LOCKED_NAME), std::env::var(TOKEN_VARIABLE))
            {
                unlock(&mut agent.channel, token.trim())?;
                // The first dump is kept, since it held the start-up lines and reset their counters.
                dump = [agent.dump()?, dump].concat();
            }
            Ok((agent, dump))
        });
        if greeted
            .as_ref()
            .is_ok_and(|(_, dump)| dump.starts_with(LOCKED_NAME))
        {
            return Err(Error::Unreachable(format!(
                "the agent at {host} answers only its own user or its token; \
                 set {TOKEN_VARIABLE} to the same random text for the service and for cgfuzz"
            )));
        }
        greeted.map_err(|cause| {
            Error::Unreachable(format!(
                "cannot use the coverage agent at {host}: {cause}; start it with the service, or correct --coverage-host"
            ))
        })
    }
}
