//! Reads what the runtime's client has logged of its exchange with a server (`struct cgfuzz_exchange`).

use std::sync::atomic::{AtomicU32, Ordering};
use std::time::{Duration, Instant};

use cgfuzz_base::error::Result;

use super::memory::Word;
use super::{Leaks, RunRequest, Session};
use crate::protocol::{self, EXCHANGE, LISTENER_TEXT, MAX_LISTENERS, MAX_PASSAGES, PASSAGE_BYTES};
use crate::target::Port;

/// The words at the start of the area, in their order.
#[derive(Clone, Copy)]
pub(super) enum Header {
    HasBound,
    StartsAnew,
    Begun,
    Ended,
    HasRead,
    ListenerCount,
    PassageCount,
}

const HEADER_WORDS: usize = Header::PassageCount as usize + 1;
const CHOSEN: usize = EXCHANGE + 4 * HEADER_WORDS;
const LISTENERS: usize = CHOSEN + LISTENER_TEXT;
const PASSAGES: usize = LISTENERS + MAX_LISTENERS * LISTENER_TEXT;
const PASSAGE_SIZE: usize = 8 + PASSAGE_BYTES;
const _: () = assert!(PASSAGES + MAX_PASSAGES * PASSAGE_SIZE == EXCHANGE + protocol::EXCHANGE_SIZE);

/// A server's crash is answered at once, and its client may then still be reading the last reply.
const CLIENT_GRACE: Duration = Duration::from_secs(2);

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Side {
    Client,
    Server,
}

/// What one side did before the other's turn.
#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Step {
    /// `start` holds the first bytes of the `size` that were sent.
    Sent {
        by: Side,
        start: Vec<u8>,
        size: usize,
    },
    Closed {
        by: Side,
    },
}

#[derive(Debug, Clone, Default)]
#[non_exhaustive]
pub struct Exchange {
    /// Where the client went. `None` if the server never waited for it.
    pub listener: Option<Port>,
    /// The server's other listeners.
    pub others: Vec<Port>,
    pub steps: Vec<Step>,
    /// How many further steps had no room in the log.
    pub left_out: usize,
}

impl Session {
    pub(super) fn header(&self, word: Header) -> &AtomicU32 {
        &self.memory.words(EXCHANGE, HEADER_WORDS)[word as usize]
    }

    pub(super) fn clear_exchange(&self) {
        let header = self.memory.words(EXCHANGE, HEADER_WORDS);
        header.iter().for_each(|word| word.set(0));
    }

    /// Waits until the client is done with the last input. Returns false if the server has met no client yet.
    pub(super) fn await_client(&self) -> bool {
        let begun = self.header(Header::Begun).get();
        let started = Instant::now();
        while self.header(Header::Ended).load(Ordering::Acquire) != begun
            && started.elapsed() < CLIENT_GRACE
        {
            std::thread::sleep(Duration::from_micros(200));
        }
        begun != 0
    }

    /// Runs one input on a server, and returns what went both ways, whether the input failed or not.
    pub fn log_exchange(&mut self, input: &[u8]) -> Result<Exchange> {
        let request = RunRequest {
            leaks: Leaks::Never,
            ..RunRequest::traced()
        };
        self.run_one(input, &request)?;
        if !self.await_client() {
            return Ok(Exchange::default());
        }
        let listener = self.listener_at(CHOSEN);
        let listener_count = self.header(Header::ListenerCount).get() as usize;
        let others = (0..listener_count.min(MAX_LISTENERS))
            .filter_map(|place| self.listener_at(LISTENERS + place * LISTENER_TEXT))
            .filter(|other| Some(other) != listener.as_ref());
        let count = self.header(Header::PassageCount).get() as usize;
        let steps = (0..count.min(MAX_PASSAGES)).filter_map(|place| self.step_at(place));
        Ok(Exchange {
            others: others.collect(),
            listener,
            steps: steps.collect(),
            left_out: count.saturating_sub(MAX_PASSAGES),
        })
    }

    fn listener_at(&self, offset: usize) -> Option<Port> {
        let text = self.memory.copy(offset, LISTENER_TEXT);
        let text = String::from_utf8_lossy(text.split(|&byte| byte == 0).next()?);
        // A path may hold anything, and its kind is still worth knowing.
        let kind = || text.split(':').next()?.parse().ok();
        text.parse().ok().or_else(kind)
    }

    fn step_at(&self, place: usize) -> Option<Step> {
        let offset = PASSAGES + place * PASSAGE_SIZE;
        let words = self.memory.words(offset, 2);
        let size = words[1].get() as usize;
        let sent = |by| Step::Sent {
            by,
            start: self.memory.copy(offset + 8, size.min(PASSAGE_BYTES)),
            size,
        };
        match words[0].get() {
            protocol::FROM_CLIENT => Some(sent(Side::Client)),
            protocol::FROM_SERVER => Some(sent(Side::Server)),
            protocol::CLIENT_ENDS => Some(Step::Closed { by: Side::Client }),
            protocol::SERVER_ENDS => Some(Step::Closed { by: Side::Server }),
            _ => None,
        }
    }
}
