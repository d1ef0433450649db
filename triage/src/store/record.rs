//! What `crash_<id>.json` holds.

use std::collections::BTreeMap;
use std::fmt;
use std::path::PathBuf;
use std::time::SystemTime;

use cgfuzz_base::files::{content_name, is_content_name};
use cgfuzz_http::service::ServiceSpec;
use cgfuzz_runner::target::Port;
use cgfuzz_runner::{Delivery, MemorySetup, Sanitizers, Spec};
use serde::{Deserialize, Serialize};

use super::origin::Bisected;
use super::{AtOracle, Explanation, Provenance};
use crate::analysis::{Diagnosis, OtherStack, Outline, SIGNATURE_SCHEME, Severity, is_machinery};
use crate::class::{Class, Family};
use crate::report::{Frame, base_name};
use crate::wording::prefixed;

pub const FORMAT: u64 = 1;

/// In rising order of urgency: a finding has the most urgent status among its targets.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
#[non_exhaustive]
pub enum Status {
    Fixed,
    Suppressed,
    /// An earlier run has reported it, and it has not been shown to be fixed.
    Known,
    New,
    Regressed,
}

impl Status {
    /// Whether it is new or regressed, which it stays until a finished run has reported it.
    pub fn is_news(self) -> bool {
        self >= Self::New
    }

    pub fn is_open(self) -> bool {
        self >= Self::Known
    }
}

/// From the most useful to the least.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
#[non_exhaustive]
pub enum Reproducibility {
    Always,
    Flaky,
    /// It fails only after a history of earlier inputs in the same process.
    Stateful,
    Never,
}

macro_rules! display_as_serialized {
    ($($kind:ty),*) => {$(
        impl fmt::Display for $kind {
            fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
                out.pad(&format!("{self:?}").to_lowercase())
            }
        }
    )*};
}
display_as_serialized!(Status, Reproducibility);

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
#[non_exhaustive]
pub struct Replays {
    pub attempts: u32,
    /// Replays that showed this bug, also when the bug is a timeout.
    pub crashes: u32,
    pub normal: u32,
    pub timeouts: u32,
    /// Replays that failed with another bug only.
    #[serde(skip_serializing_if = "is_zero")]
    pub other: u32,
}

#[expect(
    clippy::trivially_copy_pass_by_ref,
    reason = "serde passes a reference"
)]
fn is_zero(count: &u32) -> bool {
    *count == 0
}

/// How to run a target again.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Command {
    /// Its path is relative to the working directory, if it lies below that.
    #[serde(flatten)]
    pub spec: Spec,
    /// The target's path again, but relative to the crash directory.
    pub path_from_here: PathBuf,
    /// For a service, in place of the two above.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub service: Option<ServiceSpec>,
    pub timeout_seconds: f64,
    pub memory_limit: u64,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub ignored_frames: Vec<String>,
    /// A hash of the user's `ASAN_OPTIONS` and the like, if any were set.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub sanitizer_options: Option<String>,
    /// The target may pass its checkup although its coverage does not react to the input.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub allow_inert: bool,
}

/// Hashes of the code that a finding last failed in. If that same code passes, it is luck and not a fix.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct BuildStamp {
    pub program: String,
    /// By path, the shared libraries on the finding's stack.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub libraries: BTreeMap<String, String>,
}

/// The parts of a command that decide whether a bug shows. Other machines get these in place of the
/// command, since they cannot be used to run anything.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Conditions {
    /// A hash of the target's arguments.
    pub arguments: String,
    pub input: Option<Delivery>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub input_name: Option<String>,
    /// Of a server: the listener that got the input.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub listener: Option<Port>,
    pub crash_exit_codes: Vec<u8>,
    /// The Python function that takes the input, and the exceptions that are no finding.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub function: Option<String>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub expect: Vec<String>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub sanitizer_options: Option<String>,
    /// Of a service: how many credentials it was sent, and whether its tracebacks could be read.
    #[serde(default)]
    pub credentials: usize,
    #[serde(default)]
    pub sees_stacks: bool,
    pub timeout_seconds: f64,
    pub memory_limit: u64,
}

impl Conditions {
    pub(crate) fn of(command: &Command) -> Self {
        Self {
            arguments: Self::hash(&command.spec.args),
            input: command.spec.input,
            input_name: command.spec.input_name.clone(),
            listener: command.spec.listener.as_ref().map(Port::without_folder),
            crash_exit_codes: command.spec.crash_exit_codes.clone(),
            function: command.spec.python.function.clone(),
            expect: command.spec.python.expect.clone(),
            sanitizer_options: command.sanitizer_options.clone(),
            credentials: command
                .service
                .as_ref()
                .map_or(0, |service| service.credentials.len()),
            sees_stacks: command
                .service
                .as_ref()
                .is_some_and(ServiceSpec::sees_stacks),
            timeout_seconds: command.timeout().as_secs_f64(),
            memory_limit: command.memory_limit,
        }
    }

    /// Taken from the stored command, or else as another machine sent them.
    pub(crate) fn when_found(in_target: &TargetStatus) -> Option<Self> {
        let from_command = in_target.command.as_ref().map(Self::of);
        from_command.or_else(|| in_target.conditions.clone())
    }

    pub(crate) fn hash(arguments: &[String]) -> String {
        let arguments = super::redact::without_secrets(arguments);
        let bytes = arguments.iter().flat_map(|word| word.bytes().chain([0]));
        content_name(&bytes.collect::<Vec<_>>())
    }
}

/// An input that is kept with a finding. Files are named by content, so a record never holds a path.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct StoredInput {
    /// The content name of the input, which is a hash of its bytes. `history` is a content name too.
    pub input: String,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub history: Option<String>,
    /// A hash of the functions on its stack.
    pub stack: String,
    pub reproducibility: Reproducibility,
    /// The share of runs that fail, as measured, if that is not all of them.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub failure_rate: Option<f64>,
    /// What the memory must be like for it to fail.
    #[serde(default, skip_serializing_if = "MemorySetup::is_default")]
    pub memory: MemorySetup,
}

impl StoredInput {
    /// Lower is better: it fails more reliably, or without a memory setup.
    pub(crate) fn rank(&self) -> (Reproducibility, bool) {
        (self.reproducibility, !self.memory.is_default())
    }
}

/// A finding in one target.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct TargetStatus {
    pub status: Status,
    /// Dropped from a record that came from elsewhere, so that such a record cannot make cgfuzz run anything.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub command: Option<Command>,
    /// Stands in for `command` in a record that was imported or came from another machine.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub conditions: Option<Conditions>,
    /// How often it has come back after a fix.
    #[serde(default, skip_serializing_if = "is_zero")]
    pub regressions: u32,
    pub sanitizers: Sanitizers,
    /// The first is the one to replay.
    pub inputs: Vec<StoredInput>,
    /// Whether the first input has been minimized and replayed.
    #[serde(rename = "is_polished")]
    pub is_minimized: bool,
    /// For a build of `--check`, the name of the target that it checks.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub check_of: Option<String>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub build: Option<BuildStamp>,
    /// How the build that it last failed in was made.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub provenance: Option<Provenance>,
    /// The environment variables that the bug needs, each with a short hash of its value.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub variables: BTreeMap<String, String>,
    /// The user has said that the target is gone, so the finding is not due for a re-check.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub is_forgotten: bool,
}

impl TargetStatus {
    /// One without a command or an input yet.
    pub(crate) fn new(status: Status, sanitizers: Sanitizers) -> Self {
        Self {
            status,
            command: None,
            conditions: None,
            regressions: 0,
            sanitizers,
            inputs: Vec::new(),
            is_minimized: false,
            check_of: None,
            build: None,
            provenance: None,
            variables: BTreeMap::new(),
            is_forgotten: false,
        }
    }

    /// It has just failed, which is a regression if it was fixed.
    pub(crate) fn fail_again(&mut self) {
        if self.status == Status::Fixed {
            self.status = Status::Regressed;
            self.regressions = self.regressions.saturating_add(1);
        }
    }
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Record {
    pub format: u64,
    pub id: String,
    pub class: String,
    pub function: Option<String>,
    pub file: Option<String>,
    pub line: Option<u32>,
    pub message: String,
    pub severity: Severity,
    pub severity_reason: String,
    pub status: Status,
    /// The reason, while the status is `suppressed`.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub suppression: Option<String>,
    pub reproducibility: Reproducibility,
    pub replays: Replays,
    pub original_size: usize,
    pub minimized_size: usize,
    pub hits: u64,
    /// How many of `hits` each writer has counted, as of the last time that the record was merged or shared.
    /// A merge keeps each writer's larger count, so that no hit is counted twice.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub hits_by_writer: BTreeMap<String, u64>,
    pub first_seen: String,
    pub last_seen: String,

    /// The version of the rules that made its latest id or alias.
    pub signature_scheme: u32,
    /// The group of classes that this one bug can show as, such as all faulty memory accesses.
    pub family: String,
    /// Other ids that this bug has had, for example after an edit of its line.
    #[serde(default)]
    pub aliases: Vec<String>,
    /// The ids that this bug gets on a machine without the source code. They are kept apart from `aliases`,
    /// because another bug in the same function may get the same ones.
    #[serde(default)]
    pub sourceless_ids: Vec<String>,
    /// The content names of `crash_<id>.bin` and `crash_<id>.orig`.
    pub minimized: String,
    pub original: String,
    pub targets: BTreeMap<String, TargetStatus>,

    pub stack: Vec<Frame>,
    /// Numbered source lines around the fault.
    pub source: Option<String>,
    pub report: String,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub other_stacks: Vec<OtherStack>,
    /// The end of what the target printed on its failing run.
    #[serde(default)]
    pub output: String,
    /// What a cargo-fuzz harness makes of the input, in its `Debug` form, unless that is plain bytes.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub input_value: Option<String>,
    /// The commit that it was last seen on.
    #[serde(default)]
    pub revision: Option<String>,
    /// Read it through [`Self::introduced_by`].
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(crate) bisected: Option<Bisected>,
    /// What experiments have shown of its cause. Read it through [`Self::explanation`].
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(crate) explanation: Option<Explanation>,
    /// Set if it fails at a harness's own check of a result, which other bugs can fail at too.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub oracle: Option<AtOracle>,
    /// Fields of a later release of the same format, kept as they are.
    #[serde(flatten)]
    pub extra: BTreeMap<String, serde_json::Value>,
}

pub(crate) fn now() -> String {
    humantime::format_rfc3339_seconds(SystemTime::now()).to_string()
}

impl Record {
    /// A record without targets, for `input`, whose content name is `name`.
    pub(crate) fn new(diagnosis: &Diagnosis, name: &str, input: &[u8]) -> Self {
        let mut record = Self {
            format: FORMAT,
            id: diagnosis.id.clone(),
            class: String::new(),
            function: None,
            file: None,
            line: None,
            message: String::new(),
            severity: diagnosis.severity,
            severity_reason: String::new(),
            status: Status::New,
            suppression: None,
            reproducibility: Reproducibility::Never,
            replays: Replays::default(),
            original_size: input.len(),
            minimized_size: input.len(),
            hits: 0,
            hits_by_writer: BTreeMap::new(),
            first_seen: now(),
            last_seen: now(),
            signature_scheme: SIGNATURE_SCHEME,
            family: String::new(),
            aliases: Vec::new(),
            sourceless_ids: Vec::new(),
            minimized: name.to_owned(),
            original: name.to_owned(),
            targets: BTreeMap::new(),
            stack: Vec::new(),
            source: None,
            report: String::new(),
            other_stacks: Vec::new(),
            output: String::new(),
            input_value: None,
            revision: None,
            bisected: None,
            explanation: None,
            oracle: None,
            extra: BTreeMap::new(),
        };
        record.describe(diagnosis);
        record
    }

    pub(crate) fn class(&self) -> Class {
        Class::of(&self.class)
    }

    pub(crate) fn family(&self) -> Family {
        Family::of(&self.family)
    }

    /// Copies what the bug looks like in today's build.
    pub(crate) fn describe(&mut self, diagnosis: &Diagnosis) {
        self.learn_ids(diagnosis);
        let seen = diagnosis.clone();
        self.class = seen.class;
        self.family = seen.family;
        self.message = seen.message + &self.route();
        self.function = seen.function;
        self.line = seen.line;
        self.file = seen.file.map(|file| crate::store::project_path(&file));
        self.severity = seen.severity;
        self.severity_reason = seen.severity_reason;
        self.stack = seen.stack;
        self.source = seen.source;
        self.report = seen.text;
        self.other_stacks = seen.other_stacks;
        self.output = seen.output;
        self.input_value = seen.input_value;
    }

    /// Remembers the ids of the diagnosis, so that the record is found under them too.
    pub(crate) fn learn_ids(&mut self, diagnosis: &Diagnosis) {
        self.signature_scheme = SIGNATURE_SCHEME;
        // The ids of a place belong to its first finding.
        if let Some(oracle) = self
            .oracle
            .as_mut()
            .filter(|oracle| oracle.first != self.id)
        {
            if oracle.first != diagnosis.id && !oracle.aliases.contains(&diagnosis.id) {
                oracle.aliases.push(diagnosis.id.clone());
            }
            return;
        }
        if !self.answers_to(&diagnosis.id) && !self.sourceless_ids.contains(&diagnosis.id) {
            self.aliases.push(diagnosis.id.clone());
        }
        for id in &diagnosis.aliases {
            if !self.sourceless_ids.contains(id) {
                self.sourceless_ids.push(id.clone());
            }
        }
    }

    /// What identifies its bug as long as none of its ids was made by today's rules.
    pub(crate) fn outline(&self) -> Option<Outline> {
        (self.signature_scheme < SIGNATURE_SCHEME).then(|| {
            Outline::new(
                self.signature_scheme,
                [&self.id]
                    .into_iter()
                    .chain(&self.aliases)
                    .cloned()
                    .collect(),
                self.class(),
                &self.message,
                (self.function.clone(), self.line),
                &self.stack,
            )
        })
    }

    pub fn answers_to(&self, id: &str) -> bool {
        self.id == id || self.aliases.iter().any(|alias| alias == id)
    }

    /// The content names of everything that the record needs on disk.
    pub fn contents(&self) -> impl Iterator<Item = &str> {
        let stored = self
            .targets
            .values()
            .flat_map(|in_target| &in_target.inputs);
        let stored =
            stored.flat_map(|stored| std::iter::once(&stored.input).chain(&stored.history));
        [&self.minimized, &self.original]
            .into_iter()
            .chain(stored)
            .map(String::as_str)
    }

    /// Whether the target named `name` has the finding, in any of its builds.
    pub fn is_of(&self, name: &str) -> bool {
        self.targets
            .iter()
            .any(|(build, in_target)| build == name || in_target.check_of.as_deref() == Some(name))
    }

    /// The target whose input is `crash_<id>.bin`.
    pub fn main_target(&self) -> Option<(&String, &TargetStatus)> {
        let has_main_input = |in_target: &TargetStatus| {
            in_target
                .inputs
                .first()
                .is_some_and(|stored| stored.input == self.minimized)
        };
        self.targets
            .iter()
            .rev()
            .max_by_key(|(_, in_target)| (has_main_input(in_target), in_target.command.is_some()))
    }

    /// The stack without the frames of cgfuzz's runtime that called the target.
    pub(crate) fn program_frames(&self) -> impl Iterator<Item = &Frame> {
        self.stack.iter().take_while(|frame| {
            let function = frame.function.as_deref().unwrap_or_default();
            !function.starts_with("cgfuzz_run_")
        })
    }

    /// `function (file:line)`, as far as those are known.
    pub fn place(&self) -> String {
        let line = prefixed(":", self.line);
        match (&self.function, &self.file) {
            (Some(function), Some(file)) => format!("{function} ({file}{line})"),
            (Some(function), None) => function.clone(),
            (None, Some(file)) => format!("{file}{line}"),
            (None, None) => self
                .stripped_place()
                .unwrap_or_else(|| "an unknown place".to_owned()),
        }
    }

    /// `module+offset` of the innermost frame that is not the platform's.
    fn stripped_place(&self) -> Option<String> {
        let frame = self.stack.iter().find(|frame| !is_machinery(frame))?;
        let module = base_name(frame.module.as_deref()?);
        Some(format!("{module}+{:#x}", frame.offset?))
    }

    /// Parses a record from anywhere. Its names become file names, so they are checked.
    pub fn parse(bytes: &[u8]) -> Result<Self, String> {
        let mut record: Self = serde_json::from_slice(bytes).map_err(|cause| cause.to_string())?;
        // What an earlier release stored may hold a secret, which must not travel on.
        record.mask_text();
        if record.format != FORMAT {
            Err(format!("its format is {}", record.format))
        } else if !is_content_name(&record.id)
            || !is_content_name(record.first_at_place())
            || !record.contents().all(is_content_name)
        {
            Err("an id or a content name is not 16 hex digits".to_owned())
        } else if record.targets.is_empty()
            || record.targets.values().any(|own| own.inputs.is_empty())
        {
            Err("it has no input".to_owned())
        } else {
            Ok(record)
        }
    }
}
