//! Renders `crash_<id>.txt`, the description of a finding for people to read.

use std::path::Path;

use cgfuzz_base::text::{plural, printable, shell_word};
use cgfuzz_runner::Sanitizer;

use super::{DEFAULT_DIRECTORY, Record, Replays, Store, TargetStatus};
use crate::analysis::OtherStack;
use crate::report::Frame;
use crate::wording::prefixed;

impl Store {
    /// The shell command `subcommand` for a finding here, for a cgfuzz that is started as `program`.
    fn command_for(&self, program: &str, subcommand: &str, record: &Record) -> String {
        let command = format!("{} {subcommand} {}", shell_word(program), record.id);
        if self.root == Path::new(DEFAULT_DIRECTORY) {
            return command;
        }
        let root = self.root.to_string_lossy();
        format!("{command} --crashes={}", shell_word(&root))
    }

    pub(crate) fn write_up(&self, record: &Record) -> String {
        render(self, record)
    }

    pub fn explain_command(&self, program: &str, record: &Record) -> String {
        self.command_for(program, "explain", record)
    }

    pub fn replay_command(&self, program: &str, record: &Record) -> String {
        let mut command = self.command_for(program, "replay", record);
        if record
            .targets
            .values()
            .all(|in_target| in_target.command.is_none())
        {
            command += " --target TARGET";
        }
        command
    }
}

impl TargetStatus {
    /// A sentence on the state of memory that its input needs, if that needs any.
    pub(crate) fn memory_advice(&self) -> Option<String> {
        self.inputs[0]
            .memory
            .advice(self.sanitizers.has(Sanitizer::Address))
    }
}

impl OtherStack {
    /// As in `Freed at`.
    pub(crate) fn heading(&self) -> String {
        let mut letters = self.event.chars();
        let first = letters.next().into_iter().flat_map(char::to_uppercase);
        first.chain(letters).collect::<String>() + " at"
    }

    /// Its frames up to the first of cgfuzz's runtime. That one stays, since the input is allocated there.
    pub(crate) fn program_frames(&self) -> &[Frame] {
        let is_ours = |frame: &Frame| {
            let function = frame.function.as_deref().unwrap_or_default();
            function.starts_with("cgfuzz_run_")
        };
        let last = self.frames.iter().position(is_ours);
        last.map_or(&self.frames, |last| &self.frames[..=last])
    }

    pub(crate) fn lines(&self) -> Vec<String> {
        numbered(self.program_frames().iter())
    }
}

fn numbered<'a>(frames: impl Iterator<Item = &'a Frame>) -> Vec<String> {
    let line = |(number, frame)| format!("#{number} {frame}");
    frames.enumerate().map(line).collect()
}

fn describe(replays: Replays) -> String {
    let Replays {
        attempts,
        crashes,
        normal,
        timeouts,
        other,
    } = replays;
    let others = if other > 0 {
        format!(", {other} hit another bug")
    } else {
        String::new()
    };
    format!(
        "{crashes} of {attempts} showed the bug ({normal} normal, {timeouts} timed out{others})"
    )
}

pub(super) fn render(store: &Store, record: &Record) -> String {
    let reason = record.suppression.as_ref();
    let reason = reason.map_or(String::new(), |reason| format!(" ({reason})"));
    let size = plural(record.minimized_size, "byte");
    let sizes = format!("{size}, minimized from {}", record.original_size);
    let targets: Vec<_> = record.targets.keys().cloned().collect();
    let provenance = record
        .main_target()
        .and_then(|(_, in_target)| in_target.provenance.clone());
    let provenance = provenance.unwrap_or_default();
    let revision = match (&record.revision, provenance.revision_caveat) {
        (Some(commit), Some(caveat)) => format!("{commit} ({caveat})"),
        (None, Some(caveat)) => format!("not known ({caveat})"),
        (commit, None) => commit.clone().unwrap_or_default(),
    };
    let is_inferred = provenance.is_inferred && !provenance.is_configured;
    let build_title = if is_inferred {
        "Build, inferred from the program"
    } else {
        "Build"
    };
    let memory = record
        .main_target()
        .and_then(|(_, in_target)| in_target.memory_advice());
    let facts = [
        ("id", record.id.clone()),
        (
            "severity",
            format!("{} ({})", record.severity, record.severity_reason),
        ),
        ("status", format!("{}{reason}", record.status)),
        ("targets", targets.join(", ")),
        ("input", format!("crash_{}.bin, {sizes}", record.id)),
        ("replays", describe(record.replays)),
        ("reproducibility", record.reproducibility.to_string()),
        ("memory", memory.unwrap_or_default()),
        ("first seen", record.first_seen.clone()),
        ("revision", revision),
        ("introduced by", prefixed("", record.introduced_by())),
        ("compiler", provenance.compiler.unwrap_or_default()),
        ("replay with", store.replay_command("cgfuzz", record)),
        ("explain with", store.explain_command("cgfuzz", record)),
    ];
    let title = format!("{} in {}", record.class, record.place());
    let mut lines = vec![title, record.message.clone(), String::new()];
    for (name, value) in facts.into_iter().filter(|(_, value)| !value.is_empty()) {
        lines.push(format!("{:17}{value}", format!("{name}:")));
    }

    let lines_of = |text: &str| text.lines().map(str::to_owned).collect();
    let source = record.source.as_deref().unwrap_or_default();
    let mut sections = vec![("Stack".to_owned(), numbered(record.program_frames()))];
    for stack in &record.other_stacks {
        sections.push((stack.heading(), stack.lines()));
    }
    sections.extend([
        ("Source".to_owned(), lines_of(source)),
        (
            "Input value".to_owned(),
            lines_of(record.input_value.as_deref().unwrap_or_default()),
        ),
        ("Output".to_owned(), lines_of(&record.output)),
        (
            build_title.to_owned(),
            lines_of(&provenance.build_command.unwrap_or_default()),
        ),
        ("Report".to_owned(), lines_of(&record.report)),
    ]);
    for (title, body) in sections.into_iter().filter(|(_, body)| !body.is_empty()) {
        lines.extend([String::new(), format!("{title}:")]);
        lines.extend(
            body.iter()
                .map(|line| format!("  {}", line.replace('\t', "    "))),
        );
    }
    lines
        .iter()
        .flat_map(|line| [printable(line.trim_end()), "\n".into()])
        .collect()
}
