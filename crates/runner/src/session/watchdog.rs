//! Waits for a request's answer, and holds the running input to its limits of time and memory.

use std::sync::atomic::Ordering;
use std::time::{Duration, Instant};

use cgfuzz_base::error::{Error, Result};

use cgfuzz_base::processes;

use super::memory::Word;
use super::process::Process;
use super::stopwatch::Stopwatch;
use super::{Fate, Purpose, RunRequest, Session};
use crate::protocol;

/// The target's time and memory are checked at least this often.
const TICK: Duration = Duration::from_millis(10);
/// How long the fork server may take to notice that its child was killed, before it is restarted too.
const SERVER_GRACE: Duration = Duration::from_secs(3);
/// How long an input may take to print its stack. It never does if it blocks the signal.
const STACK_GRACE: Duration = Duration::from_millis(200);
/// A leak check reads the whole heap, and may have to look up symbols.
const LEAK_CHECK_LIMIT: Duration = Duration::from_mins(1);
/// Triage samples the stack of a hang this many times. The frames that all samples share locate the loop.
const HANG_SAMPLES: usize = 24;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum RequestEnd {
    Answered,
    /// The watchdog killed the input's process, and the server can go on.
    Interrupted(Fate),
    /// The watchdog killed the input's process, and the target must be started anew.
    Lost(Fate),
    /// The fork server is gone, or a process was paused. The cause may be the input or something outside.
    Disturbed(Fate),
}

/// The input that the target was last seen at.
#[derive(Default)]
struct RunningInput {
    index: u32,
    since: Duration,
    extra_time: Duration,
    /// The processor time that its process had used when the input first looked slow.
    used_before: Option<Duration>,
}

impl Session {
    fn is_answered(&self) -> bool {
        self.memory.control().answered.load(Ordering::Acquire) == self.requests
    }

    pub(super) fn supervise(
        &mut self,
        process: &mut Process,
        request: &RunRequest,
    ) -> Result<RequestEnd> {
        let timeout = request.timeout.unwrap_or(self.limits.timeout);
        let tick = TICK
            .min(timeout / 4)
            .min(request.slice.unwrap_or(TICK))
            .max(Duration::from_micros(250));
        let mut stopwatch = Stopwatch::start(tick);
        let mut running = RunningInput {
            index: self.log.next as u32,
            ..RunningInput::default()
        };
        loop {
            let is_alive = process.wait(tick);
            let now = Instant::now();
            if self.is_answered() {
                return Ok(self.check_memory_after(process, now));
            } else if !is_alive {
                return Ok(RequestEnd::Disturbed(
                    process
                        .exit_status()
                        .map_or(Fate::Signaled(libc::SIGKILL), Fate::of_status),
                ));
            } else if self.limits.cancel.is_set() {
                self.log.forget_process();
                return Err(Error::Cancelled);
            }
            let is_over_memory = self.is_over_memory(now);
            let control = self.memory.control();
            let elapsed = stopwatch.read();
            if control.is_starting.get() != 0 {
                if elapsed > self.startup_limit() {
                    self.log.forget_process();
                    return Err(self.runtime_error(
                        "its start-up hung in a new process, though it had worked in the first"
                            .to_owned(),
                    ));
                }
                running.since = elapsed;
            }
            let is_stalled = self.is_stalled(&mut running, elapsed, timeout);
            if is_stalled
                || is_over_memory
                || request.slice.is_some_and(|slice| now - self.sent >= slice)
            {
                // This is set before the index is read, so that no later input starts after that.
                control.stop.store(1, Ordering::SeqCst);
            }
            let index = control.index.load(Ordering::SeqCst);
            if is_over_memory {
                return Ok(self.interrupt(process, Fate::OutOfMemory));
            } else if index != running.index {
                running = RunningInput {
                    index,
                    since: elapsed,
                    ..RunningInput::default()
                };
            } else if is_stalled {
                return Ok(self.end_hang(process));
            }
        }
    }

    fn is_stalled(&self, running: &mut RunningInput, elapsed: Duration, timeout: Duration) -> bool {
        let taken = elapsed.saturating_sub(running.since);
        let child = self.memory.control().child.get();
        let has_short_timeout = self.purpose == Purpose::Search && timeout < self.limits.timeout;
        if has_short_timeout && taken >= timeout / 4 && running.used_before.is_none() {
            running.used_before = processor_time(child);
        }
        if taken < timeout {
            return false;
        }
        // The extra time never shrinks, or the input would time out as soon as a long leak check ended.
        running.extra_time = running.extra_time.max(self.extra_time());
        // Killing an input loses its process's state. So under the search's shortened timeout, an input that
        // was mostly waiting for a processor gets the user's full timeout.
        let used = running
            .used_before
            .and_then(|before| Some(processor_time(child)?.saturating_sub(before)));
        let is_starved = used.is_some_and(|used| used < timeout / 2) && is_in_state(child, 'R');
        taken
            >= running.extra_time
                + if is_starved {
                    self.limits.timeout
                } else {
                    timeout
                }
    }

    /// Time added to the running input's limit while the runtime, not the input, is at work.
    fn extra_time(&self) -> Duration {
        let control = self.memory.control();
        let looks_up_names = self.options.symbolizes && control.is_reporting.get() != 0;
        if control.in_leak_check.get() != 0 {
            LEAK_CHECK_LIMIT
        } else if control.crash_key.get() != 0 || looks_up_names || control.child.get() == 0 {
            // A report is being printed, or the server waits for a fork to succeed.
            SERVER_GRACE
        } else {
            self.time_for_traps()
        }
    }

    /// Ends an input that has timed out. Only triage checks whether something outside paused the
    /// process, since it runs all of the search's timeouts again.
    fn end_hang(&self, process: &mut Process) -> RequestEnd {
        self.note_if_waiting_on_socket();
        let is_triage = self.purpose == Purpose::Triage;
        let is_paused = is_triage
            && process
                .server()
                .into_iter()
                .chain([self.memory.control().child.get()])
                .any(|process| is_in_state(process, 'T'));
        match self.interrupt(process, Fate::TimedOut) {
            RequestEnd::Lost(fate) if is_triage => RequestEnd::Disturbed(fate),
            _ if is_paused => RequestEnd::Disturbed(Fate::TimedOut),
            ending => ending,
        }
    }

    fn is_over_memory(&mut self, now: Instant) -> bool {
        if now - self.memory_checked < TICK / 2 {
            return false;
        }
        self.memory_checked = now;
        let resident = processes::resident_bytes(self.memory.control().child.get()).unwrap_or(0);
        self.peak_memory = self.peak_memory.max(resident);
        resident > self.limits.memory
    }

    /// Checks the memory limit after an answer too, because memory can pile up over many quick inputs.
    fn check_memory_after(&mut self, process: &Process, now: Instant) -> RequestEnd {
        let has_failed =
            self.memory.control().outcome.get() & (protocol::DIED | protocol::REPORTED) != 0;
        if has_failed || now - self.memory_checked < TICK * 2 || !self.is_over_memory(now) {
            return RequestEnd::Answered;
        }
        process.signal(self.memory.control().child.get(), libc::SIGKILL);
        RequestEnd::Lost(Fate::OutOfMemory)
    }

    /// Asks the running input for its stack, then ends it.
    fn interrupt(&self, process: &mut Process, fate: Fate) -> RequestEnd {
        let control = self.memory.control();
        let child = control.child.get();
        let is_hang = fate == Fate::TimedOut;
        process.pipes.end_lockstep(); // the stacks must come quickly
        control.interrupt.set(if is_hang {
            protocol::TIMEOUT
        } else {
            protocol::OUT_OF_MEMORY
        });
        let samples = if is_hang && self.purpose == Purpose::Triage {
            HANG_SAMPLES
        } else {
            1
        };
        for taken in 1..=samples {
            if self.is_answered() || !self.sample_stack(process, child, taken) {
                break;
            }
        }
        let mut stopwatch = Stopwatch::start(TICK);
        while !self.is_answered() {
            process.signal(control.child.get(), libc::SIGKILL);
            if !process.wait(TICK) || stopwatch.read() > SERVER_GRACE {
                return RequestEnd::Lost(fate);
            }
        }
        RequestEnd::Interrupted(fate)
    }

    /// Signals the input to print its stack, and returns whether the output holds `count` stacks in time.
    fn sample_stack(&self, process: &mut Process, child: u32, count: usize) -> bool {
        process.signal(child, protocol::INTERRUPT_SIGNAL);
        let deadline = Instant::now() + STACK_GRACE;
        while process.wait(Duration::from_micros(300))
            && !self.is_answered()
            && Instant::now() < deadline
        {
            if process.output.text().matches("SUMMARY: cgfuzz: ").count() >= count {
                return true;
            }
        }
        false
    }
}

/// `R` is running or ready to, and `T` is stopped.
fn is_in_state(process: u32, state: char) -> bool {
    let status = std::fs::read(format!("/proc/{process}/status")).unwrap_or_default();
    memchr::memmem::find(&status, format!("\nState:\t{state}").as_bytes()).is_some()
}

fn processor_time(process: u32) -> Option<Duration> {
    let figures = std::fs::read_to_string(format!("/proc/{process}/schedstat")).ok()?;
    figures
        .split(' ')
        .next()?
        .parse()
        .ok()
        .filter(|&used| used > 0)
        .map(Duration::from_nanos)
}
