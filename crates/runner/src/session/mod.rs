//! Runs batches of inputs in a target's process, and survives whatever they do to it.
//!
//! A caller begins a batch, pushes inputs, and calls [`Session::run`] until it returns `None`. Each
//! call runs on until an input needs attention; after a crash the next call goes on in a new process.

mod breakpoint_trial;
mod breakpoints;
mod client;
mod counter_files;
mod delivery;
mod feedback;
mod fork_point;
mod in_place;
mod input_log;
pub mod launch;
mod leaks;
mod lines;
mod memory;
mod observation;
mod output;
mod pipes;
pub mod process;
mod reads;
mod runtime_errors;
mod sanitizers;
mod socket;
mod startup;
mod stopwatch;
mod transcript;
mod types;
mod value;
mod watchdog;
mod wrapper_script;

use std::path::PathBuf;
use std::sync::atomic::Ordering;
use std::time::{Duration, Instant};

pub use crate::sanitizer_settings::users_sanitizer_settings;
use breakpoints::BreakpointRuns;
use cgfuzz_base::error::{Context, Result};
pub use client::{Exchange, Side, Step};
use in_place::InPlace;
use input_log::InputLog;
use lines::LineCoverage;
use memory::{SharedMemory, Word};
pub use observation::{InputEnd, Observation};
use process::Process;
pub use reads::{CodeAddress, Read, ReadLog};
use sanitizers::{ProgramFacts, SanitizerOptions};
pub use transcript::{Passage, Stream};
pub use types::{
    Comparison, Failure, Fate, Hashing, Leaks, Limits, Measure, Operand, Purpose, RunRequest,
    Score, Stop,
};
use watchdog::RequestEnd;

use crate::protocol;
use crate::target::Target;

const SCRATCH_CHECK_INTERVAL: Duration = Duration::from_secs(1);
/// Reading this much of a target's stdout can take a noticeable part of an input's time.
const COSTLY_STDOUT: usize = 256 << 10;

pub struct Session {
    target: Target,
    limits: Limits,
    purpose: Purpose,
    /// Declared before `memory`, so that the process is dropped before its shared memory is.
    process: Option<Process>,
    memory: SharedMemory,
    scratch: PathBuf,
    facts: ProgramFacts,
    /// The options that the running process was started with.
    options: SanitizerOptions,
    startup_output: String,
    /// False if the target's stdout goes to `/dev/null`.
    reads_stdout: bool,
    log: InputLog,
    /// The log offset at which the history of the last `Stop`'s input begins.
    history_start: usize,
    requests: u32,
    /// When the last request was sent.
    sent: Instant,
    edges: usize,
    lines: Option<Box<LineCoverage>>,
    in_place: Option<InPlace>,
    breakpoints: Option<Box<BreakpointRuns>>,
    memory_checked: Instant,
    peak_memory: u64,
    scratch_checked: Instant,
}

impl Session {
    pub fn start(target: &Target, limits: Limits, purpose: Purpose) -> Result<Self> {
        let _pause = limits.clock.pause();
        let mut session = Self {
            target: target.clone(),
            limits,
            purpose,
            process: None,
            memory: SharedMemory::new().to("make shared memory for", &target.spec.path)?,
            scratch: PathBuf::new(),
            facts: ProgramFacts::default(),
            options: SanitizerOptions::default(),
            startup_output: String::new(),
            reads_stdout: purpose == Purpose::Triage,
            log: InputLog::default(),
            history_start: 0,
            requests: 0,
            sent: Instant::now(),
            edges: 0,
            lines: LineCoverage::of(target, purpose)?,
            in_place: None,
            breakpoints: BreakpointRuns::of(target, purpose),
            memory_checked: Instant::now(),
            peak_memory: 0,
            scratch_checked: Instant::now(),
        };
        // Only a search reads the frequencies, and counting them for every input would slow any other session.
        if purpose != Purpose::Search {
            session.sample_frequencies(1 << 31);
        }
        session.in_place = session.tries_in_place().then(InPlace::new);
        session.process = Some(session.launch()?);
        Ok(session)
    }

    pub fn target(&self) -> &Target {
        &self.target
    }

    pub fn limits(&self) -> &Limits {
        &self.limits
    }

    /// The most resident memory that the target has been seen with, in bytes. It is looked at now and then.
    pub fn peak_memory(&self) -> u64 {
        self.peak_memory
    }

    /// Starts an empty batch, and drops the inputs of the last one that have not run.
    pub fn begin_batch(&mut self) {
        if self.scratch_checked.elapsed() > SCRATCH_CHECK_INTERVAL {
            self.scratch_checked = Instant::now();
            if process::is_scratch_overfull(&self.scratch) {
                self.restart();
            }
        }
        self.log.begin(self.purpose);
    }

    /// Adds an input, unless the batch is full. An empty batch takes any input.
    #[inline]
    pub fn push(&mut self, input: &[u8]) -> bool {
        let has_room = !self.log.is_full();
        if has_room {
            self.log.push(self.memory.host_area_mut(), input);
        }
        has_room
    }

    pub fn is_batch_full(&self) -> bool {
        self.log.is_full()
    }

    pub fn batch_len(&self) -> usize {
        self.log.len()
    }

    pub fn input(&self, index: usize) -> &[u8] {
        self.log.input(self.memory.host_area(), index)
    }

    /// The input that was running when `run` returned `Error::Cancelled`. It must be asked for at once.
    pub fn input_in_flight(&self) -> Option<&[u8]> {
        let index = self.memory.control().index.get() as usize;
        (index < self.batch_len()).then(|| self.input(index))
    }

    /// The inputs that ran before `stop`'s in the same process, oldest first. If they have
    /// overflowed the log, only the latest are left.
    pub fn history(&self, stop: &Stop) -> impl Iterator<Item = &[u8]> {
        let inputs = self
            .log
            .between(self.memory.host_area(), self.history_start, stop.index);
        inputs.take_while(|_| self.target.keeps_state())
    }

    /// Gives the next input a process that has run no other.
    pub fn use_fresh_process(&mut self) {
        self.log.forget_process();
    }

    /// Ends the target and its fork server, so that the next input executes the program anew.
    pub fn restart(&mut self) {
        self.process = None;
        self.log.forget_process();
    }

    pub fn run_one(&mut self, input: &[u8], request: &RunRequest) -> Result<Stop> {
        self.begin_batch();
        self.push(input);
        Ok(self.run(request)?.unwrap_or_default())
    }

    /// Continues the batch from where it last stopped. Returns `None` if all of its inputs have run.
    pub fn run(&mut self, request: &RunRequest) -> Result<Option<Stop>> {
        let first = self.log.next;
        if first >= self.log.len() {
            return Ok(None);
        }
        let mut flags = 0;
        if self.fork_reason().is_some() {
            flags = protocol::FORK;
        } else if self.isolates_inputs() {
            self.use_fresh_process();
            flags = protocol::STOP_EACH;
        }
        let stop = self.run_on(request, flags)?;
        let mut stop = self.check_in_place(stop, request)?;
        self.add_leak_at_start(&mut stop, request);
        stop.executed = stop.index + 1 - first;
        self.log.next = stop.index + 1;
        Ok(Some(stop))
    }

    /// Whether `--fork` has taken from a harness or a loop the many inputs that its process would run. Triage
    /// decides that for itself, since a stored finding may need a history.
    fn isolates_inputs(&self) -> bool {
        self.target.spec.fork && self.target.keeps_state() && self.purpose != Purpose::Triage
    }

    /// Runs from the batch's next input to a stop, with `flags` besides the request's own.
    fn run_on(&mut self, request: &RunRequest, flags: u32) -> Result<Stop> {
        match self.lines {
            Some(_) => self.run_with_lines(request, flags),
            None if self.breakpoints.is_some() => self.run_with_breakpoints(request),
            None => self.exchange(request, request.flags() | flags),
        }
    }

    /// Sends one request and interprets its answer.
    fn exchange(&mut self, request: &RunRequest, flags: u32) -> Result<Stop> {
        let (mut process, ending) = match self.attempt(request, flags)? {
            (process, RequestEnd::Disturbed(fate)) => {
                drop(process);
                self.log.forget_process();
                self.rerun_after_disturbance(fate, request, flags)?
            }
            // The search discards stdout, so an input must not time out only because it is read here.
            (process, RequestEnd::Interrupted(Fate::TimedOut))
                if process.pipes.stdout_size > COSTLY_STDOUT =>
            {
                drop(process);
                self.log.forget_process();
                self.reads_stdout = false;
                return self.exchange(request, flags);
            }
            undisturbed => undisturbed,
        };
        let started = self.sent;
        let control = self.memory.control();
        let outcome = if ending == RequestEnd::Answered {
            control.outcome.get()
        } else {
            0
        };
        let fate = match ending {
            RequestEnd::Answered if outcome & protocol::DIED != 0 => {
                Some(Fate::of_status(self.exit_status()))
            }
            RequestEnd::Answered => (outcome & protocol::REPORTED != 0).then_some(Fate::Survived),
            RequestEnd::Interrupted(fate)
            | RequestEnd::Lost(fate)
            | RequestEnd::Disturbed(fate) => Some(fate),
        };
        let is_traced = outcome & (protocol::TRACED | protocol::REJECTED) == protocol::TRACED;
        let stop = Stop {
            index: self.running_index(),
            executed: 0,
            elapsed: match fate {
                None => Duration::from_micros(control.microseconds.get().into()),
                Some(_) => started.elapsed(),
            },
            is_traced,
            is_rejected: outcome & protocol::REJECTED != 0,
            is_novel: is_traced && outcome & protocol::NOVEL != 0,
            broke_record: is_traced && outcome & protocol::BROKE_RECORD != 0,
            matches_watch: is_traced && outcome & protocol::SMALLER != 0,
            is_slice_over: request
                .slice
                .is_some_and(|slice| started.elapsed() >= slice),
            outgrew_quarantine: outcome & protocol::OUTGREW_QUARANTINE != 0,
            outgrew_fake_stack: outcome & protocol::OUTGREW_FAKE_STACK != 0,
            leak_may_be_older: outcome & protocol::LEAK_MAY_BE_OLDER != 0,
            ran_in_place: match ending {
                RequestEnd::Lost(_) => flags & protocol::FORK == 0 && self.resets_in_place(),
                _ => control.outcome.get() & protocol::IN_PLACE != 0,
            },
            failure: fate.and_then(|fate| self.failure(fate, &mut process)),
        };
        if let Some(error) = stop
            .failure
            .as_ref()
            .and_then(|failure| self.failed_leak_check(failure))
        {
            self.log.forget_process();
            return Err(error);
        }
        self.edges = self
            .edges
            .max(control.edges.get() as usize)
            .min(protocol::MAX_EDGES);
        self.history_start = self.log.process_start().unwrap_or_default();
        let is_fatal =
            fate.is_some_and(|fate| fate != Fate::Survived) && outcome & protocol::GOES_ON == 0;
        if ending == RequestEnd::Answered && self.resets_in_place() {
            // Any failure was a fork's, so the process that is reset may go on.
        } else if is_fatal || outcome & protocol::RETIRED != 0 {
            self.log.forget_process();
        } else if fate == Some(Fate::Survived) {
            // UBSan reports each site only once per process, so the process is replaced: the same site may be
            // another bug when it is reached from another caller.
            self.log.end_process_after_lap();
        }
        if matches!(ending, RequestEnd::Answered | RequestEnd::Interrupted(_)) {
            self.process = Some(process);
        }
        Ok(stop)
    }

    /// Sends one request and waits for its end. After an error the target is started anew.
    fn attempt(&mut self, request: &RunRequest, flags: u32) -> Result<(Process, RequestEnd)> {
        let mut process = match self.process.take() {
            Some(process) => process,
            None => self.launch()?,
        };
        let control = self.memory.control();
        let last_traced_report = request.last_traced_report.unwrap_or(0);
        control.last_traced_report.set(last_traced_report);
        control.comparison_seed.set(request.comparison_seed);
        control
            .measure
            .set(request.measure.map_or(0, |measure| measure as u32));
        // A thread may have crashed since the last answer, and its report is then for this request.
        let has_crashed = control.has_crashed.get() != 0 && self.log.process_start().is_some();
        if !(has_crashed && self.target.is_harness()) {
            process.begin_run(request.keeps_transcript);
        }
        self.send(&mut process, flags);
        let ending = self.supervise(&mut process, request)?;
        self.check_runtime(&mut process)
            .inspect_err(|_| self.log.forget_process())?;
        Ok((process, ending))
    }

    /// The index in the batch of the input that is running, or that ran last.
    fn running_index(&self) -> usize {
        (self.memory.control().index.get() as usize).clamp(self.log.next, self.log.len() - 1)
    }

    fn send(&mut self, process: &mut Process, flags: u32) {
        let fresh = if self.log.note_next_run() {
            protocol::FRESH
        } else {
            0
        };
        let control = self.memory.control();
        control.flags.set(flags | fresh);
        control.first.set(self.log.next as u32);
        control.index.set(self.log.next as u32);
        control.count.set(self.log.len() as u32);
        control.offset.set(self.log.offset_of(self.log.next) as u32);
        for cleared in [
            &control.stop,
            &control.outcome,
            &control.crash_key,
            &control.crash_known,
            &control.in_leak_check,
            &control.is_reporting,
        ] {
            cleared.set(0);
        }
        self.sent = Instant::now();
        self.requests = self.requests.wrapping_add(1);
        control.request.store(self.requests, Ordering::Release);
        process.wake();
    }

    fn failure(&self, fate: Fate, process: &mut Process) -> Option<Failure> {
        process.drain();
        let control = self.memory.control();
        let mut failure = Failure::new(fate, self.readable(process.output.text()));
        if let Some(transcript) = &process.transcript {
            failure.transcript = transcript.passages();
        }
        // When memory has grown over a great many inputs, the last one's stack says nothing about
        // the cause.
        if fate == Fate::OutOfMemory && self.purpose != Purpose::Triage && self.log.has_wrapped() {
            failure.output.clear();
        }
        // 0 means no key, and 1 that the runtime faulted while it computed one.
        failure.key = Some(control.crash_key.get()).filter(|&key| key > 1);
        failure.is_silenced = failure.key.is_some() && control.crash_known.get() != 0;
        // A `main` may return the sanitizers' exit status for reasons of its own.
        let is_plain_exit = fate == Fate::Reported
            && !self.target.is_harness()
            && !self
                .target
                .spec
                .crash_exit_codes
                .contains(&(protocol::REPORT_STATUS as u8))
            && failure.key.is_none()
            && !["Sanitizer", "runtime error:", "cgfuzz:", "libFuzzer:"]
                .iter()
                .any(|sign| failure.output.contains(sign));
        (!is_plain_exit).then_some(failure)
    }

    /// Rewrites a report's frames as `module+offset`, the form that triage symbolizes.
    fn readable(&self, output: String) -> String {
        let output = if self.options.symbolizes {
            sanitizers::strip_names(&output)
        } else {
            output
        };
        // The kernel adds this suffix to the name of a program whose file has been replaced.
        if output.contains(" (deleted)+0x") {
            output.replace(" (deleted)+0x", "+0x")
        } else {
            output
        }
    }

    /// From now on, a crash whose `Failure::key` is `key` ends without printing its report.
    pub fn silence(&mut self, key: u32) {
        self.memory.control().known_crashes[key as usize % protocol::KNOWN_SLOTS].set(key);
    }

    /// Lets every crash print its report again.
    pub fn end_silence(&mut self) {
        self.memory
            .control()
            .known_crashes
            .iter()
            .for_each(|slot| slot.set(0));
    }

    /// What the target has written to stderr since the run began or last stopped.
    pub fn output(&self) -> String {
        self.process
            .as_ref()
            .map(|process| process.output.text())
            .unwrap_or_default()
    }

    fn has_ability(&self, ability: u32) -> bool {
        self.memory.control().abilities.get() & ability != 0
    }

    /// Restarts with ASan's full quarantine, for a target whose inputs free more than the small one holds.
    pub fn use_full_quarantine(&mut self) {
        self.facts.needs_full_quarantine = true;
        self.restart();
    }

    /// Whether an input has started a thread, as far as the runtime can tell.
    pub fn has_used_threads(&self) -> bool {
        self.has_ability(protocol::USED_THREADS)
    }

    /// The wait status of the last process that ended.
    pub fn exit_status(&self) -> i32 {
        self.memory.control().status.get().cast_signed()
    }

    pub(crate) fn read_stdin(&self) -> bool {
        self.memory.control().read_stdin.get() != 0
    }

    pub(crate) fn input_file(&self) -> PathBuf {
        launch::input_file(&self.target.spec, &self.scratch)
    }
}
