//! Runs sequences on a service, and brings the service back when one has ended it.

use std::collections::HashMap;
use std::hash::{BuildHasher, RandomState};
use std::time::{Duration, Instant};

use cgfuzz_base::Cancel;
use cgfuzz_base::error::{Error, Result};
use cgfuzz_base::secrets::{self, mask};
use cgfuzz_runner::session::Limits;

use super::address::Address;
use super::agents::Agents;
use super::client::{Client, NoReply, Reply, sleep_until};
use super::fault::{Fault, Symptom};
use super::journal::Journal;
use super::started::Started;
use super::{Run, SendOptions, ServiceSpec, contract};
use crate::openapi::document::Document;
use crate::request::credentials::Filled;
use crate::request::sequence::{Request, Sequence, UNIQUE, plain, replace_text, walk};

const START_TIME: Duration = Duration::from_mins(1);
/// How long something else gets to bring back a service that cgfuzz did not start.
const COMEBACK_TIME: Duration = Duration::from_secs(10);
const DYING_TIME: Duration = Duration::from_secs(3);
/// Many servers log a traceback after they have replied. An operation that twice logged none is not waited for.
const LOG_TIME: Duration = Duration::from_millis(200);
const QUIET_ERRORS: u8 = 2;
const STACK_MARKS: [&str; 3] = ["Traceback (most", "panicked at", "==ERROR"];
const POLL: Duration = Duration::from_millis(10);
/// A started service is renewed after this many writes, which bounds its state and the history of a
/// failure, but no sooner than keeps restarts to a twentieth of the time.
const RENEWAL_WRITES: usize = 2000;
const RENEWAL_FACTOR: u32 = 20;
const MAX_QUOTED: usize = 64;
const MAX_BODY_KEPT: usize = 16 << 10;
const MAX_LOG_KEPT: usize = 128 << 10;

pub(super) struct Connection {
    spec: ServiceSpec,
    credentials: Filled,
    memory_limit: u64,
    contract: Option<Document>,
    client: Client,
    pub agents: Agents,
    started: Option<Started>,
    is_up: bool,
    is_pristine: bool,
    pub startup_time: Duration,
    journal: Journal,
    /// By operation, the errors in a row that left no traceback in the log.
    quiet: HashMap<String, u8>,
}

impl Connection {
    pub fn open(spec: &ServiceSpec, limits: &Limits) -> Result<Self> {
        let credentials = Filled::read(&spec.credentials)?;
        let address = Address::of_url(&spec.url, spec.allow_remote)?;
        let agents = match (&spec.coverage_host, &spec.start) {
            (Some(host), _) => Agents::at(host, spec.allow_remote)?,
            (None, Some(_)) if !spec.no_agent => Agents::injected()?,
            _ => Agents::none(),
        };
        if spec.start.is_some() && address.connect().is_ok() {
            let url = &spec.url;
            return Err(Error::Usage(format!(
                "something already listens at {url}; stop it, so that --start can use the port"
            )));
        }
        let mut connection = Self {
            contract: spec
                .check_against
                .as_deref()
                .map(Document::read)
                .transpose()?,
            client: Client::new(&spec.url, address, spec.rate)?,
            spec: spec.clone(),
            credentials,
            memory_limit: limits.memory,
            agents,
            started: None,
            is_up: false,
            is_pristine: true,
            startup_time: Duration::ZERO,
            journal: Journal::default(),
            quiet: HashMap::new(),
        };
        connection.bring_up(Duration::ZERO, &limits.cancel)?;
        Ok(connection)
    }

    fn bring_up(&mut self, patience: Duration, cancel: &Cancel) -> Result<()> {
        (self.is_up, self.started) = (false, None);
        self.client.disconnect();
        let began = Instant::now();
        if let Some(command) = &self.spec.start {
            let environment = self.agents.environment(&self.spec.instrument)?;
            self.started = Some(Started::spawn(command, environment, self.memory_limit)?);
            (self.journal, self.is_pristine) = (Journal::default(), true);
        }
        let patience = if self.started.is_some() {
            START_TIME
        } else {
            patience
        };
        while let Err(cause) = self.knock(cancel)? {
            let url = &self.spec.url;
            let problem = match self
                .started
                .as_ref()
                .map(|started| (started, started.fate(POLL)))
            {
                Some((started, Some(fate))) => format!(
                    "the service {fate} before it answered at {url}; --start must keep it in the foreground{}",
                    last_words(started)
                ),
                _ if began.elapsed() < patience => {
                    sleep_until(Instant::now() + POLL, cancel)?;
                    continue;
                }
                Some((started, None)) => {
                    format!(
                        "the service did not answer at {url} within a minute ({cause}); check --url{}",
                        last_words(started)
                    )
                }
                None => format!(
                    "the service at {url} does not answer ({cause}); start it, correct --url, or give --start"
                ),
            };
            return Err(Error::Unreachable(mask(&problem)));
        }
        self.agents.greet(cancel)?;
        (self.is_up, self.startup_time) = (true, began.elapsed());
        Ok(())
    }

    /// An open port is not enough: a server may listen before its application is loaded.
    fn knock(&mut self, cancel: &Cancel) -> Result<std::result::Result<(), String>> {
        if let Err(cause) = self.client.address.connect() {
            return Ok(Err(cause.to_string()));
        }
        let mut wire = Request::new("OPTIONS", "/").wire();
        self.credentials.add_to(&mut wire);
        Ok(match self.client.send(&wire, COMEBACK_TIME, cancel)? {
            Ok(_) => Ok(()),
            Err(NoReply::Dropped(cause)) => Err(cause),
            Err(_) => Err("no reply in time".to_owned()),
        })
    }

    fn is_due_for_renewal(&self, asked: &SendOptions) -> bool {
        self.started.as_ref().is_some_and(|started| {
            asked.is_fresh && !self.is_pristine
                || self.journal.writes.requests.len() >= RENEWAL_WRITES
                    && started.since.elapsed() >= self.startup_time * RENEWAL_FACTOR
        })
    }

    pub fn run(
        &mut self,
        sequence: &Sequence,
        asked: &SendOptions,
        cancel: &Cancel,
    ) -> Result<Run> {
        if !self.is_up || self.is_due_for_renewal(asked) {
            self.bring_up(COMEBACK_TIME, cancel)?;
        }
        if asked.logs_comparisons {
            self.agents.log_comparisons();
        }
        self.is_pristine = false;
        let (began, sent_before) = (Instant::now(), self.client.sent);
        let (mut run, mut sent) = (
            Run {
                unique: unique_word(),
                ..Run::default()
            },
            Vec::new(),
        );
        for request in &sequence.requests {
            let Some(mut request) = follow_links(request, &run.replies) else {
                break;
            };
            let mut concrete = request.clone();
            replace_text(&mut concrete.values, UNIQUE, &run.unique);
            // A link may have brought a secret back from a reply, and what was sent can end up in a file.
            secrets::known().mask_values(&mut request.values);
            sent.push(request);
            if !self.exchange(&concrete, asked.timeout, cancel, &mut run)? {
                break;
            }
        }
        (run.elapsed, run.requests) = (began.elapsed(), self.client.sent - sent_before);
        if self.is_up {
            // Also when triage runs, or the search would be credited with those lines.
            run.lines = self.agents.collect(cancel)?;
            if asked.settles_lines && run.fault.is_none() && !run.lines.is_empty() {
                self.agents.settle();
            }
            if asked.logs_comparisons {
                run.comparisons = self.agents.comparisons();
                let secrets = secrets::known();
                let is_secret = |operand: &str| secrets.is_in_operand(operand.as_bytes());
                run.comparisons
                    .retain(|(left, right)| !is_secret(left) && !is_secret(right));
            }
        }
        if run
            .fault
            .as_ref()
            .is_some_and(|fault| (asked.wants_case)(fault))
        {
            run.case = Some((
                self.journal.writes.clone(),
                self.journal.standalone(sequence, &sent),
            ));
        }
        self.journal.record(&sent, &run.replies);
        run.lines_known = self.agents.lines.places.len();
        Ok(run)
    }

    /// Sends one request, and says whether the sequence goes on.
    fn exchange(
        &mut self,
        request: &Request,
        timeout: Duration,
        cancel: &Cancel,
        run: &mut Run,
    ) -> Result<bool> {
        let mut wire = request.wire();
        self.credentials.add_to(&mut wire);
        self.started.iter().for_each(Started::clear_log);
        let since = Instant::now();
        let (symptom, log) = match self.client.send(&wire, timeout, cancel)? {
            Ok(reply) if reply.status >= 500 => {
                let body = mask(&String::from_utf8_lossy(&reply.body));
                let symptom = Symptom::Status(
                    reply.status,
                    body[..body.floor_char_boundary(MAX_BODY_KEPT)].to_owned(),
                );
                run.replies.push(reply);
                (symptom, self.traceback(request, since))
            }
            Ok(reply) => {
                let broken = self
                    .contract
                    .as_ref()
                    .and_then(|document| contract::check(document, request, &reply));
                let status = reply.status;
                run.replies.push(reply);
                let Some(broken) = broken else {
                    return Ok(true);
                };
                (Symptom::Violation(status, mask(&broken)), String::new())
            }
            Err(NoReply::Unsendable) => return Ok(false),
            Err(NoReply::TimedOut) => {
                self.is_up = false;
                (Symptom::Hung, String::new())
            }
            Err(NoReply::Dropped(cause)) => self.after_drop(request, &cause, since, cancel)?,
        };
        let log = mask(&log);
        let log = log[log.ceil_char_boundary(log.len().saturating_sub(MAX_LOG_KEPT))..].to_owned();
        let mut quoted = Vec::new();
        walk(&request.values, "", &mut |_, value| {
            quoted.extend(value.is_string().then(|| mask(&plain(value))));
        });
        quoted.truncate(MAX_QUOTED);
        run.fault = Some(Fault {
            operation: request.operation(),
            symptom,
            log,
            quoted,
        });
        Ok(false)
    }

    fn after_drop(
        &mut self,
        request: &Request,
        cause: &str,
        since: Instant,
        cancel: &Cancel,
    ) -> Result<(Symptom, String)> {
        let is_answering = self.knock(cancel)?.is_ok();
        let patience = if is_answering {
            Duration::ZERO
        } else {
            DYING_TIME
        };
        let fate = self
            .started
            .as_ref()
            .and_then(|started| started.fate(patience));
        if is_answering && fate.is_none() {
            return Ok((
                Symptom::Dropped(mask(cause)),
                self.traceback(request, since),
            ));
        }
        self.is_up = false;
        Ok((
            Symptom::Died(fate),
            self.started.as_ref().map(Started::log).unwrap_or_default(),
        ))
    }

    fn traceback(&mut self, request: &Request, since: Instant) -> String {
        // Our agent knows which request an exception belongs to, which a log cannot tell.
        let asks_agent = self.agents.has_ours() && !self.agents.lines.places.is_empty();
        let quiet = self.quiet.entry(request.operation()).or_default();
        let is_expected = *quiet < QUIET_ERRORS && (asks_agent || self.started.is_some());
        let deadline = Instant::now()
            + if is_expected {
                LOG_TIME
            } else {
                Duration::ZERO
            };
        let mut earlier = String::new();
        loop {
            let text = match &self.started {
                Some(started) if !asks_agent => started.log(),
                _ => self.agents.traceback(since).unwrap_or_default(),
            };
            let has_stack = STACK_MARKS.iter().any(|mark| text.contains(mark));
            if has_stack && (asks_agent || text == earlier || Instant::now() >= deadline + LOG_TIME)
            {
                *quiet = 0;
                return text;
            } else if !has_stack && Instant::now() >= deadline {
                *quiet = quiet.saturating_add(1);
                return text;
            }
            earlier = text;
            std::thread::sleep(POLL / 2);
        }
    }
}

/// `None` if an earlier reply lacks a value, which ends the sequence.
fn follow_links(request: &Request, replies: &[Reply]) -> Option<Request> {
    let mut filled = request.clone();
    for link in &request.links {
        let source = replies.get(link.reply).filter(|reply| reply.is_success())?;
        *filled.values.pointer_mut(&link.to)? = source.value(&link.from)?;
    }
    Some(filled)
}

fn unique_word() -> String {
    let bits = RandomState::new().hash_one(Instant::now());
    let digits = std::iter::successors(Some(bits), |bits| Some(bits / 26));
    digits
        .take(UNIQUE.len())
        .map(|bits| char::from(b'a' + (bits % 26) as u8))
        .collect()
}

fn last_words(started: &Started) -> String {
    let log = started.log();
    let lines: Vec<_> = log.lines().collect();
    if lines.is_empty() {
        String::new()
    } else {
        format!(
            ". It printed:\n{}",
            lines[lines.len().saturating_sub(30)..].join("\n")
        )
    }
}
