//! Waits for a request's answer, and holds the running input to its limits of time and memory.

use std::sync::atomic::Ordering;
use std::time::{Duration, Instant};

use super::memory::Word;
use super::process::{self, Process};
use super::{Fate, Purpose, Request, Session, protocol};
use crate::error::{Error, Result};

/// The longest gap between two looks at the target.
const TICK: Duration = Duration::from_millis(10);
/// How long the server may take to notice that its child was killed, before it is given up too.
const SERVER_GRACE: Duration = Duration::from_secs(3);
/// How long an input may take to print its stack. It never does if it blocks the signal.
const STACK_GRACE: Duration = Duration::from_millis(200);
/// Triage takes this many stacks of a hang, whose common part names the loop.
const HANG_SAMPLES: usize = 24;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Ending {
    Answered,
    /// We ended the input.
    Interrupted(Fate),
    /// The server is gone or does not answer, so the target must be started anew.
    Lost(Fate),
}

impl Session {
    fn is_answered(&self) -> bool {
        self.memory.control().answered.load(Ordering::Acquire) == self.requests
    }

    pub(super) fn supervise(&mut self, process: &mut Process, request: &Request) -> Result<Ending> {
        let timeout = request.timeout.unwrap_or(self.limits.timeout);
        let tick = TICK.min(timeout / 4).min(request.slice.unwrap_or(TICK)).max(Duration::from_micros(250));
        let started = Instant::now();
        let (mut running, mut running_since) = (self.log.next as u32, started);
        loop {
            let is_alive = process.wait(tick);
            let now = Instant::now();
            if self.is_answered() {
                return Ok(self.check_memory_after(process, now));
            } else if !is_alive {
                return Ok(Ending::Lost(
                    process.exit_status().map_or(Fate::Signaled(libc::SIGKILL), Fate::of_status),
                ));
            } else if self.limits.cancel.is_set() {
                self.log.leave();
                return Err(Error::Cancelled);
            }
            let is_over_memory = self.is_over_memory(now);
            let control = self.memory.control();
            // A report that is being printed is not a hang, unless it never ends.
            let allowed = if control.crash_key.get() == 0 { timeout } else { timeout + SERVER_GRACE };
            let is_stalled = now - running_since >= allowed;
            if is_stalled || is_over_memory || request.slice.is_some_and(|slice| now - started >= slice) {
                // Before the index is read, so that the input named there stays the last to run.
                control.stop.store(1, Ordering::SeqCst);
            }
            let index = control.index.load(Ordering::SeqCst);
            if is_over_memory {
                return Ok(self.interrupt(process, Fate::OutOfMemory));
            } else if index != running {
                (running, running_since) = (index, now);
            } else if is_stalled {
                return Ok(self.interrupt(process, Fate::TimedOut));
            }
        }
    }

    fn is_over_memory(&mut self, now: Instant) -> bool {
        if now - self.memory_checked < TICK / 2 {
            return false;
        }
        self.memory_checked = now;
        process::resident_bytes(self.memory.control().child.get()) > Some(self.limits.memory)
    }

    /// Memory can also pile up over many quick inputs.
    fn check_memory_after(&mut self, process: &Process, now: Instant) -> Ending {
        let has_failed = self.memory.control().outcome.get() & (protocol::DIED | protocol::REPORTED) != 0;
        if has_failed || now - self.memory_checked < TICK * 2 || !self.is_over_memory(now) {
            return Ending::Answered;
        }
        process.signal(self.memory.control().child.get(), libc::SIGKILL);
        Ending::Lost(Fate::OutOfMemory)
    }

    /// Asks the running input for its stack, then ends it.
    fn interrupt(&self, process: &mut Process, fate: Fate) -> Ending {
        let control = self.memory.control();
        let child = control.child.get();
        let is_hang = fate == Fate::TimedOut;
        control.interrupt.set(if is_hang { protocol::TIMEOUT } else { protocol::OUT_OF_MEMORY });
        let samples = if is_hang && self.purpose == Purpose::Triage { HANG_SAMPLES } else { 1 };
        for taken in 1..=samples {
            if self.is_answered() || !self.sample_stack(process, child, taken) {
                break;
            }
        }
        let deadline = Instant::now() + SERVER_GRACE;
        while !self.is_answered() {
            process.signal(control.child.get(), libc::SIGKILL);
            if !process.wait(TICK) || Instant::now() > deadline {
                return Ending::Lost(fate);
            }
        }
        Ending::Interrupted(fate)
    }

    /// Returns whether the stack came, as the `count`th of its kind.
    fn sample_stack(&self, process: &mut Process, child: u32, count: usize) -> bool {
        process.signal(child, protocol::INTERRUPT_SIGNAL);
        let deadline = Instant::now() + STACK_GRACE;
        while process.wait(Duration::from_micros(300)) && !self.is_answered() && Instant::now() < deadline {
            if process.output.text().matches("SUMMARY: cgfuzz: ").count() >= count {
                return true;
            }
        }
        false
    }
}
