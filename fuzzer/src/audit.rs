//! Runs inputs under the sanitizers' own settings, and checks them for leaks.
//!
//! A leak check takes milliseconds and covers all that a process has run. So a harness runs a whole group
//! before one check, and a group that leaks is halved until each leak has its input.

use std::collections::HashSet;

use cgfuzz_base::error::Result;
use cgfuzz_runner::session::{Leaks, Purpose, RunRequest, Stop};
use cgfuzz_runner::target::Reset;
use cgfuzz_runner::{Fate, Limits, Session, Target};
use cgfuzz_triage::{Class, report};

/// Leaks are told apart by this many frames. With more, a recursive parser has thousands of them.
const LEAK_FRAMES: usize = 8;
/// A group is full at this many inputs or bytes.
const GROUP_INPUTS: usize = 4096;
const GROUP_BYTES: usize = 16 << 20;
/// So few inputs of a persistent `main` each get a process, whose end then shows the state that this input left.
const FEW_INPUTS: usize = 8;

/// The innermost frames of the stack that allocated a leaked block.
pub type Leak = Vec<Option<u64>>;
/// A callback for each failure. It is called while the session still holds the input and its history.
pub type OnFailure<'a> = &'a mut dyn FnMut(&mut Session, &Stop) -> Result<()>;

pub fn leaks_of(stop: &Stop) -> Vec<Leak> {
    let reports = stop
        .failure
        .iter()
        .flat_map(|failure| report::parse(&failure.output));
    let leaks = reports.filter(|report| report.class() == Class::MemoryLeak);
    leaks
        .map(|leak| {
            leak.stack
                .iter()
                .take(LEAK_FRAMES)
                .map(|frame| frame.offset)
                .collect()
        })
        .collect()
}

/// Whether the process died while it ran the stop's input.
pub fn has_died(stop: &Stop) -> bool {
    stop.failure
        .as_ref()
        .is_some_and(|failure| failure.fate != Fate::Survived)
}

pub struct Auditor {
    target: Target,
    limits: Limits,
    /// `None` until there is an input to run.
    session: Option<Session>,
    waiting: Vec<Vec<u8>>,
    waiting_bytes: usize,
    /// The leaks that have been traced to an input.
    pinned: HashSet<Leak>,
}

impl Auditor {
    pub fn new(target: &Target, limits: Limits) -> Self {
        Self {
            target: target.clone(),
            limits,
            session: None,
            waiting: Vec::new(),
            waiting_bytes: 0,
            pinned: HashSet::new(),
        }
    }

    /// Adds an input for the next `run`, unless a strict run of this target can show nothing more.
    pub fn push(&mut self, input: &[u8]) {
        let has_sanitizer = !self.target.artifact.sanitizers.is_empty();
        if has_sanitizer
            || self.target.is_loop()
            || self.target.is_harness()
                && self.target.plan.server != cgfuzz_runner::target::Server::Python
        {
            self.waiting_bytes += input.len();
            self.waiting.push(input.to_vec());
        }
    }

    pub fn into_waiting(self) -> Vec<Vec<u8>> {
        self.waiting
    }

    pub fn is_full(&self) -> bool {
        self.waiting.len() >= GROUP_INPUTS || self.waiting_bytes >= GROUP_BYTES
    }

    /// Runs the inputs that were pushed since the last call. Returns whether any of them leaked.
    pub fn run(&mut self, on_failure: OnFailure) -> Result<bool> {
        if self.waiting.is_empty() {
            return Ok(false);
        }
        let waiting = std::mem::take(&mut self.waiting);
        self.waiting_bytes = 0;
        let is_first = self.session.is_none();
        let session = match &mut self.session {
            Some(session) => session,
            none => none.insert(Session::start(
                &self.target,
                self.limits.clone(),
                Purpose::Strict,
            )?),
        };
        let mut audit = Audit {
            session,
            pinned: &mut self.pinned,
            on_failure,
            has_leaked: false,
        };
        if is_first && audit.session.leaks_at_start() {
            audit.run_alone(b"")?;
        }
        let runs_many = !self.target.spec.fork;
        if runs_many && self.target.is_harness() {
            audit.run_group(&waiting)?;
        } else if runs_many && self.target.is_loop() {
            audit.run_in_loop(&waiting)?;
        } else if self.target.plan.reset != Reset::InPlace {
            waiting
                .iter()
                .try_for_each(|input| audit.run_alone(input).map(drop))?;
        } else {
            // One process runs them all, and a new one keeps the full quarantine from filling up.
            audit.session.use_fresh_process();
            waiting
                .iter()
                .try_for_each(|input| audit.run_and_check(input).map(drop))?;
        }
        Ok(audit.has_leaked)
    }
}

struct Audit<'a, 'b> {
    session: &'a mut Session,
    pinned: &'a mut HashSet<Leak>,
    on_failure: OnFailure<'b>,
    has_leaked: bool,
}

impl Audit<'_, '_> {
    fn report(&mut self, stop: &Stop) -> Result<()> {
        if stop.failure.is_none() {
            return Ok(());
        }
        self.pinned.extend(leaks_of(stop));
        (self.on_failure)(self.session, stop)
    }

    /// Returns whether the input fails.
    fn run_alone(&mut self, input: &[u8]) -> Result<bool> {
        self.session.use_fresh_process();
        self.run_and_check(input)
    }

    fn run_and_check(&mut self, input: &[u8]) -> Result<bool> {
        let request = RunRequest {
            ignore_coverage: true,
            leaks: Leaks::AfterLastInput,
            ..RunRequest::default()
        };
        let stop = self.session.run_one(input, &request)?;
        self.has_leaked |= !leaks_of(&stop).is_empty();
        self.report(&stop)?;
        Ok(stop.failure.is_some())
    }

    /// For a persistent `main`, which may end at any input and checks for leaks then. It can also fail on its way
    /// out, so a group with any failure is halved. Returns whether one was found.
    fn run_in_loop(&mut self, inputs: &[Vec<u8>]) -> Result<bool> {
        if inputs.len() <= FEW_INPUTS {
            let run = |has_failed, input: &Vec<u8>| Ok(self.run_alone(input)? || has_failed);
            return inputs.iter().try_fold(false, run);
        }
        if !self.fails_in_loop(inputs, false)? {
            return Ok(false);
        }
        let (early, late) = inputs.split_at(inputs.len() / 2);
        let halves = [self.run_in_loop(early)?, self.run_in_loop(late)?];
        // What neither half shows needs inputs from both, and is reported with them as its history.
        Ok(halves.contains(&true) || self.fails_in_loop(inputs, true)?)
    }

    /// Runs the inputs up to the first failure that is more than a leak which has been traced already.
    fn fails_in_loop(&mut self, inputs: &[Vec<u8>], reports: bool) -> Result<bool> {
        let request = RunRequest {
            ignore_coverage: true,
            leaks: Leaks::AfterLastInput,
            ..RunRequest::default()
        };
        self.session.use_fresh_process();
        let mut rest = inputs;
        while !rest.is_empty() {
            self.session.begin_batch();
            let pushed = rest.iter().take_while(|input| self.session.push(input));
            rest = &rest[pushed.count()..];
            while let Some(stop) = self.session.run(&request)? {
                let Some(failure) = &stop.failure else {
                    continue;
                };
                let leaks = leaks_of(&stop);
                self.has_leaked |= !leaks.is_empty();
                let has_more = has_died(&stop) || failure.output.contains("runtime error:");
                if has_more || leaks.is_empty() || !self.are_all_traced(&leaks) {
                    if reports {
                        self.report(&stop)?;
                    }
                    return Ok(true);
                }
            }
        }
        Ok(false)
    }

    /// Runs the inputs and checks for leaks. An input that kills the process prevents the check of
    /// those before it, so they run again.
    fn run_group(&mut self, inputs: &[Vec<u8>]) -> Result<()> {
        let mut groups = vec![inputs];
        while let Some(group) = groups.pop() {
            match group {
                [] => {}
                [input] => self.run_alone(input).map(drop)?,
                _ => match self.run_in_one_process(group)? {
                    Some(fatal) => groups.extend([&group[fatal + 1..], &group[..fatal]]),
                    None => self.trace_leaks_to_inputs(group)?,
                },
            }
        }
        Ok(())
    }

    /// Returns the index of the input that killed the process, if any did.
    fn run_in_one_process(&mut self, inputs: &[Vec<u8>]) -> Result<Option<usize>> {
        let request = RunRequest {
            ignore_coverage: true,
            leaks: Leaks::Never,
            ..RunRequest::default()
        };
        self.session.use_fresh_process();
        let mut done = 0;
        while done < inputs.len() {
            self.session.begin_batch();
            let pushed = inputs[done..]
                .iter()
                .take_while(|input| self.session.push(input))
                .count();
            while let Some(stop) = self.session.run(&request)? {
                self.report(&stop)?;
                if has_died(&stop) {
                    return Ok(Some(done + stop.index));
                }
            }
            done += pushed;
        }
        Ok(None)
    }

    /// Checks the process that has just run `group` for leaks, and halves the group until each leak is traced
    /// to one input.
    fn trace_leaks_to_inputs(&mut self, group: &[Vec<u8>]) -> Result<()> {
        let leaks = self
            .session
            .check_leaks()?
            .as_ref()
            .map(leaks_of)
            .unwrap_or_default();
        self.has_leaked |= !leaks.is_empty();
        let (early, late) = group.split_at(group.len() / 2);
        for half in [early, late] {
            if !self.are_all_traced(&leaks) {
                self.run_group(half)?;
            }
        }
        // A leak that is left needs inputs from both halves, so it is reported with all of them as
        // its history.
        if !self.are_all_traced(&leaks) && self.run_in_one_process(group)?.is_none() {
            self.session
                .check_leaks()?
                .map_or(Ok(()), |stop| self.report(&stop))?;
            self.pinned.extend(leaks);
        }
        Ok(())
    }

    fn are_all_traced(&self, leaks: &[Leak]) -> bool {
        leaks.iter().all(|leak| self.pinned.contains(leak))
    }
}
