//! The types of a session's requests and results.

use std::fmt;
use std::time::Duration;

use cgfuzz_base::Cancel;
use cgfuzz_base::clock::Clock;
use serde::{Deserialize, Serialize};

use super::Passage;
use crate::protocol::{self, OPERAND_BYTES};

#[derive(Debug, Clone)]
#[non_exhaustive]
pub struct Limits {
    /// For one input.
    pub timeout: Duration,
    /// For resident memory and for a single allocation, in bytes.
    pub memory: u64,
    /// For a single allocation, if that is to differ from `memory`.
    pub allocation: Option<u64>,
    pub cancel: Cancel,
    /// Each session pauses this during its first start of the target. A search keeps its time by it.
    pub clock: Clock,
}

impl Limits {
    pub fn new(timeout: Duration, memory: u64) -> Self {
        Self {
            timeout,
            memory,
            allocation: None,
            cancel: Cancel::default(),
            clock: Clock::start(),
        }
    }
}

/// What a session is for, which decides how it trades speed for thoroughness.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Purpose {
    /// For fuzzing, where speed comes first: cheap sanitizer settings, short allocation stacks, and
    /// one stack sample of a hang.
    Search,
    /// For running the search's inputs again under the sanitizers' full settings. The process is
    /// never replaced because of its age.
    Strict,
    /// For reproducing failures: full sanitizer settings, full reports, and Python code without
    /// instrumentation.
    Triage,
}

/// What to hash of each input's trace.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Hashing {
    Edges,
    EdgesAndCounts,
}

/// What an input can be scored on besides its edges. `runtime/target/scores.c` defines each.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
#[repr(u32)]
pub enum Measure {
    Nearness = protocol::NEARNESS,
    Matches = protocol::MATCHES,
    Depth = protocol::DEPTH,
    Context = protocol::CONTEXT,
    Cases = protocol::CASES,
}

impl Measure {
    pub const ALL: [Self; protocol::MEASURES] = [
        Self::Nearness,
        Self::Matches,
        Self::Depth,
        Self::Context,
        Self::Cases,
    ];
}

/// An input's score in one slot of a measure's table.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Score {
    pub slot: u32,
    pub value: u8,
}

/// When to run LeakSanitizer's check.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub enum Leaks {
    /// After an input that changed the set of live heap blocks, if the time budget for checks allows.
    #[default]
    Sometimes,
    AfterLastInput,
    Never,
}

/// How to run a batch. The default stops at new coverage and at failures.
#[derive(Debug, Clone, Copy, Default)]
#[expect(clippy::struct_excessive_bools, reason = "independent switches")]
pub struct RunRequest {
    /// Stop after every input, so that its trace can be read.
    pub stop_each: bool,
    pub ignore_coverage: bool,
    pub log_comparisons: bool,
    /// With `log_comparisons`: if not 0, it picks some later hits of each comparison to be logged as well.
    pub comparison_seed: u32,
    /// Without `log_comparisons`: stop at an input that breaks a record of this measure.
    pub measure: Option<Measure>,
    /// Keep the trace of an input up to its crash. `Stop::is_traced` says whether that worked: it
    /// does not for a hang, for a process that was killed, or for a crash of Python itself.
    pub trace_failures: bool,
    /// With `trace_failures`: end the trace at this report of UBSan's, counted from 1. The process must
    /// be replaced afterwards.
    pub last_traced_report: Option<u32>,
    /// With `trace_failures` and `log_comparisons`: fill the log that `Session::take_reads` returns. The run
    /// may then behave differently, and the process must be replaced afterwards.
    pub log_reads: bool,
    /// Fill in `Failure::transcript`. It has stdout only in a session for triage.
    pub keeps_transcript: bool,
    pub hashing: Option<Hashing>,
    /// With breakpoints: every run looks for the features of `Session::watch`, which otherwise only some do. And
    /// `stop_each` gives only those and the unseen ones, which costs far less than a whole trace.
    pub needs_only_watched: bool,
    pub leaks: Leaks,
    /// Lets a persistent `main` leave its loop after the last input and run to its end, as it does by hand.
    /// `Leaks::AfterLastInput` implies this.
    pub ends_loop: bool,
    /// Gives each input a fork, even if the `main` is reset in place.
    pub forks: bool,
    /// Overrides `Limits::timeout` for this request.
    pub timeout: Option<Duration>,
    /// Once this time has passed, stop as soon as the running input has finished.
    pub slice: Option<Duration>,
}

impl RunRequest {
    pub fn traced() -> Self {
        Self {
            stop_each: true,
            ..Self::default()
        }
    }

    pub(super) fn flags(&self) -> u32 {
        let when = |wanted: bool, flag: u32| if wanted { flag } else { 0 };
        when(self.stop_each, protocol::STOP_EACH)
            | when(self.ignore_coverage, protocol::NO_COVERAGE)
            | when(self.log_comparisons, protocol::LOG_COMPARISONS)
            | when(self.measure.is_some(), protocol::SCORE)
            | when(self.trace_failures, protocol::TRACE_FAILURES)
            | when(self.forks, protocol::FORK)
            | when(self.log_reads, protocol::LOG_READS)
            | when(self.hashing == Some(Hashing::Edges), protocol::HASH_EDGES)
            | when(
                self.hashing == Some(Hashing::EdgesAndCounts),
                protocol::HASH_COUNTS,
            )
            | when(self.leaks == Leaks::AfterLastInput, protocol::CHECK_LEAKS)
            | when(self.leaks == Leaks::Never, protocol::NO_LEAKS)
            | when(
                self.ends_loop || self.leaks == Leaks::AfterLastInput,
                protocol::END_LOOP,
            )
    }
}

/// Where a run through the batch stopped. All inputs before `index` passed without anything new.
#[derive(Debug, Default)]
#[non_exhaustive]
#[expect(
    clippy::struct_excessive_bools,
    reason = "independent facts about one input"
)]
pub struct Stop {
    pub index: usize,
    /// How many inputs ran, this one included.
    pub executed: usize,
    /// The time that they took, measured inside the target.
    pub elapsed: Duration,
    /// `Session::trace` holds this input's trace, and the harness did not reject the input.
    pub is_traced: bool,
    /// The harness returned -1.
    pub is_rejected: bool,
    /// The input reached an edge or a hit count that is not in `Session::seen`.
    pub is_novel: bool,
    /// `Session::broken_records` holds the scores with which the input beat all earlier ones.
    pub broke_record: bool,
    /// The input is shorter than the size given to `Session::watch`, and has all the watched features.
    pub matches_watch: bool,
    /// `RunRequest::slice` has passed.
    pub is_slice_over: bool,
    /// The input freed more than the search's small ASan quarantine holds, which may hide a use after free.
    pub outgrew_quarantine: bool,
    /// The input wrapped around the search's small ASan fake stack, which may hide a use after return.
    pub outgrew_fake_stack: bool,
    /// The failure has a leak, which an earlier input of the same process may have caused.
    pub leak_may_be_older: bool,
    /// This is the result of a run without a fork.
    pub ran_in_place: bool,
    pub failure: Option<Failure>,
}

/// How the process ended. The fate decides whether an input failed, and the output only adds details.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
#[non_exhaustive]
pub enum Fate {
    /// A sanitizer reported undefined behaviour or a leak, and the input ran to its end.
    Survived,
    /// A sanitizer or the runtime printed a fatal report.
    Reported,
    Exited(i32),
    Signaled(i32),
    TimedOut,
    OutOfMemory,
}

impl Fate {
    pub fn of_status(status: i32) -> Self {
        match (status & 0x7f, status >> 8 & 0xff) {
            (0, protocol::REPORT_STATUS) => Self::Reported,
            (0, code) => Self::Exited(code),
            (signal, _) => Self::Signaled(signal),
        }
    }
}

impl fmt::Display for Fate {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Survived => out.write_str("reported an error"),
            Self::Reported => out.write_str("crashed"),
            Self::Exited(code) => write!(out, "exited with status {code}"),
            Self::Signaled(signal) => write!(out, "was killed by signal {signal}"),
            Self::TimedOut => out.write_str("hung"),
            Self::OutOfMemory => out.write_str("passed --memory-limit"),
        }
    }
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Failure {
    pub fate: Fate,
    /// What the target wrote to stderr since the run began or last stopped. Very long output is shortened.
    pub output: String,
    /// With `RunRequest::keeps_transcript`: the end of stdout and stderr, in the order written.
    #[serde(skip)]
    pub transcript: Vec<Passage>,
    /// A hash of a fatal error's raw stack, valid in this session.
    #[serde(skip)]
    pub key: Option<u32>,
    /// The key was given to `Session::silence`, so the output lacks the fatal report.
    #[serde(skip)]
    pub is_silenced: bool,
}

impl Failure {
    pub fn new(fate: Fate, output: String) -> Self {
        Self {
            fate,
            output,
            transcript: Vec::new(),
            key: None,
            is_silenced: false,
        }
    }
}

/// One side of a comparison: a little-endian integer, or the start of a string.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub struct Operand {
    bytes: [u8; OPERAND_BYTES],
    size: u8,
}

impl Operand {
    pub fn new(source: &[u8]) -> Self {
        let (mut bytes, size) = ([0; OPERAND_BYTES], source.len().min(OPERAND_BYTES));
        bytes[..size].copy_from_slice(&source[..size]);
        Self {
            bytes,
            size: size as u8,
        }
    }

    pub fn bytes(&self) -> &[u8] {
        &self.bytes[..usize::from(self.size)]
    }

    pub fn integer(&self) -> u64 {
        self.bytes
            .first_chunk()
            .map_or(0, |low| u64::from_le_bytes(*low))
    }
}

/// One comparison from the log that `RunRequest::log_comparisons` turns on.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub struct Comparison {
    /// Identifies the comparing instruction.
    pub site: u32,
    /// Whether the operands are byte strings rather than integers.
    pub is_bytes: bool,
    pub left_is_constant: bool,
    pub left: Operand,
    pub right: Operand,
}

impl Comparison {
    pub(super) fn decode(entry: &[u8]) -> Option<Self> {
        let (
            &[
                a,
                b,
                c,
                d,
                is_bytes,
                left_is_constant,
                left_size,
                right_size,
            ],
            operands,
        ) = entry.split_first_chunk()?;
        let (left, right) = operands.split_at_checked(OPERAND_BYTES)?;
        let is_integer = left_size == right_size && matches!(left_size, 1 | 2 | 4 | 8);
        (is_bytes != 0 || is_integer).then_some(Self {
            site: u32::from_ne_bytes([a, b, c, d]),
            is_bytes: is_bytes != 0,
            left_is_constant: left_is_constant != 0,
            left: Operand::new(left.get(..usize::from(left_size))?),
            right: Operand::new(right.get(..usize::from(right_size))?),
        })
    }
}
