//! Starts the target and waits until it is ready for inputs.

use std::path::Path;
use std::sync::atomic::Ordering;
use std::time::Duration;

use cgfuzz_base::error::{Error, Result};

use cgfuzz_base::processes;

use super::launch::Launch;
use super::memory::Word;
use super::process::{self, Process};
use super::runtime_errors::runtime_error_message;
use super::sanitizers::SanitizerOptions;
use super::stopwatch::Stopwatch;
use super::{Fate, Session};
use crate::protocol;
use crate::target::{Delivery, Server};

/// Start-up may take this long, or ten times the limit for one input if that is more.
const STARTUP_LIMIT: Duration = Duration::from_secs(20);
/// Python gets longer, because it instruments modules as it imports them, which is slow for a large package.
const PYTHON_STARTUP_LIMIT: Duration = Duration::from_mins(2);
/// Under high-entropy ASLR an older sanitizer fails about one start in four.
const ATTEMPTS: usize = 12;
const TICK: Duration = Duration::from_millis(20);
const SHOWN_LINES: usize = 30;
const SHOWN_COLUMNS: usize = 400;

impl Session {
    pub(super) fn launch(&mut self) -> Result<Process> {
        let mut attempts = 1;
        loop {
            self.scratch = if self.tries_in_place() {
                process::scratch_path_in_memory()
            } else {
                process::scratch_path()
            };
            self.check_scratch_space()?;
            self.options = self.sanitizer_options();
            let program = self.target.artifact.runnable_path();
            let mut launch = self.launch_in(&self.scratch)?;
            if self.reads_stdout {
                launch.read_stdout();
            }
            if self.tries_in_place() {
                launch.reset_in_place();
            }
            self.configure(&launch);
            let mut process = Process::spawn(&launch, &self.scratch, self.memory.file())?;
            let fate = self.await_ready(&mut process)?;
            // A rebuild may have replaced the file just before it was executed.
            let is_replaced = self.target.artifact.runnable_path() != program;
            if (is_replaced || self.learn_from_start()) && attempts < ATTEMPTS {
                attempts += 1;
                continue;
            }
            let Some(fate) = fate else {
                process.drain();
                self.startup_output = process.output.text();
                self.edges = self
                    .edges
                    .max(self.memory.control().edges.get() as usize)
                    .min(protocol::MAX_EDGES);
                self.attach_lines()?;
                return Ok(process);
            };
            let output = process.output.text();
            if self.memory.control().in_leak_check.get() != 0 {
                return Err(self.leak_check_cannot_start());
            } else if let Some(complaint) = runtime_error_message(&output) {
                return Err(self.runtime_error(complaint));
            } else if attempts == ATTEMPTS || !may_be_aslr(fate, &output) {
                return Err(self.startup_error(&fate.to_string(), &output));
            }
            attempts += 1;
        }
    }

    pub(super) fn startup_error(&self, ending: &str, output: &str) -> Error {
        Error::Startup {
            path: self.target.spec.path.clone(),
            problem: if self.target.is_server() {
                format!("never waited for a client: it {ending}")
            } else {
                ending.to_owned()
            },
            output: last_lines(output) + self.advice_on_data(output),
        }
    }

    /// What to do for a program whose start-up has looked in vain for a file in cgfuzz's cache.
    fn advice_on_data(&self, output: &str) -> &'static str {
        let artifact = &self.target.artifact;
        let folder = artifact.program.parent().and_then(Path::to_str);
        if artifact.built_with.is_some()
            && folder.is_some_and(|folder| output.contains(folder))
            && !output.contains("#0 ")
        {
            "\nif it looks for files from its own path, put the program there with `cgfuzz build`"
        } else {
            ""
        }
    }

    /// How this session starts its target, if `scratch` is the scratch folder.
    pub fn launch_in(&self, scratch: &Path) -> Result<Launch> {
        Launch::new(
            &self.target,
            &self.limits,
            self.purpose,
            &self.options,
            scratch,
        )
    }

    fn sanitizer_options(&self) -> SanitizerOptions {
        SanitizerOptions::new(&self.target, &self.limits, self.purpose, &self.facts)
    }

    /// Reads the program's built-in sanitizer options, and returns whether it must restart with other
    /// options, or without a fork server.
    fn learn_from_start(&mut self) -> bool {
        for (slot, text) in self.facts.built_in_options.iter_mut().enumerate() {
            let bytes = self.memory.copy(
                protocol::OWN_OPTIONS + slot * protocol::OPTIONS_SLOT,
                protocol::OPTIONS_SLOT,
            );
            *text =
                String::from_utf8_lossy(bytes.split(|&byte| byte == 0).next().unwrap_or_default())
                    .into_owned();
        }
        self.facts.leaks_at_start |= self.has_ability(protocol::LEAKS_AT_START);
        let cannot_fork = self.has_ability(protocol::CANNOT_FORK);
        self.target
            .cannot_fork
            .fetch_or(cannot_fork, Ordering::Relaxed);
        cannot_fork || self.sanitizer_options() != self.options
    }

    fn configure(&mut self, launch: &Launch) {
        // Known crashes print no report. They are known by a hash of stack addresses, which may differ now.
        self.end_silence();
        self.clear_exchange();
        let control = self.memory.control();
        control.version.set(protocol::VERSION);
        control.delivery.set(match self.target.spec.input {
            _ if self.target.is_harness() => protocol::HARNESS,
            Some(Delivery::File) => protocol::FILE,
            Some(Delivery::Arg) => protocol::ARGUMENT,
            Some(Delivery::Socket) => protocol::SOCKET,
            Some(Delivery::Stdin) | None => protocol::STDIN,
        });
        control.first_edge.set(self.first_edge() as u32);
        control
            .quarantine_mb
            .set(self.options.cheap_quarantine_mb.unwrap_or(0));
        control
            .fake_stack_log
            .set(self.options.cheap_fake_stack_log.unwrap_or(0));
        control.input_argument.set(launch.input_argument as u32);
        let allocation = self.limits.allocation.unwrap_or(self.limits.memory);
        control
            .malloc_limit_mb
            .set(allocation.div_ceil(1 << 20).try_into().unwrap_or(0));
        for (word, bits) in control.crash_statuses.iter().enumerate() {
            let codes = self
                .target
                .crash_statuses()
                .filter(|&code| usize::from(code / 32) == word);
            bits.set(codes.fold(0, |bits, code| bits | 1 << (code % 32)));
        }
        for cleared in [
            &control.ready,
            &control.abilities,
            &control.child,
            &control.gave_up,
            &control.is_starting,
            &control.in_leak_check,
        ] {
            cleared.set(0);
        }
        for counter in [&control.request, &control.accepted, &control.answered] {
            counter.set(self.requests);
        }
    }

    pub(super) fn startup_limit(&self) -> Duration {
        let limit = if self.target.plan.server == Server::Python {
            PYTHON_STARTUP_LIMIT
        } else {
            STARTUP_LIMIT
        };
        limit.max(self.limits.timeout * 10)
    }

    /// A Python target that cannot be forked starts in a child of its server.
    fn starting_memory(&self, process: &Process) -> Option<u64> {
        let child = Some(self.memory.control().child.get()).filter(|&child| child != 0);
        processes::resident_bytes(child.or_else(|| process.server())?)
    }

    /// Waits for the target to start. Returns `None` once it is ready, or its fate if it failed to get there.
    fn await_ready(&self, process: &mut Process) -> Result<Option<Fate>> {
        let limit = self.startup_limit();
        let mut stopwatch = Stopwatch::start(TICK);
        loop {
            let is_alive = process.wait(TICK);
            if self.memory.control().ready.load(Ordering::Acquire) == protocol::VERSION && is_alive
            {
                return Ok(None);
            } else if self.limits.cancel.is_set() {
                return Err(Error::Cancelled);
            } else if !is_alive {
                return Ok(Some(
                    process
                        .exit_status()
                        .map_or(Fate::Exited(127), Fate::of_status),
                ));
            } else if self.starting_memory(process) > Some(self.limits.memory) {
                return Ok(Some(Fate::OutOfMemory));
            } else if stopwatch.read() > limit
                || process.output.text().matches("DEADLYSIGNAL").count() > 8
            {
                return Ok(Some(Fate::TimedOut));
            }
        }
    }
}

/// Whether the sanitizer died during its own set-up, as older ones do by chance under high-entropy ASLR.
fn may_be_aslr(fate: Fate, output: &str) -> bool {
    let signs = [
        "DEADLYSIGNAL",
        "unexpected memory mapping",
        "Shadow memory range interleaves",
    ];
    !output.contains("#0 ")
        && (fate == Fate::Signaled(libc::SIGSEGV) || signs.iter().any(|sign| output.contains(sign)))
}

fn last_lines(output: &str) -> String {
    let lines: Vec<_> = output
        .lines()
        .map(|line| &line[..line.floor_char_boundary(SHOWN_COLUMNS)])
        .collect();
    // A sanitizer's report says the most at its start.
    let report = lines.iter().position(|line| line.contains("ERROR: "));
    let start = report.unwrap_or(lines.len().saturating_sub(SHOWN_LINES));
    lines[start..lines.len().min(start + SHOWN_LINES)].join("\n")
}
