//! Renders `crash_<id>.txt`, the description of a finding for people to read.

use std::path::Path;

use cgfuzz_base::text::{plural, printable, shell_word};

use super::{DEFAULT_DIRECTORY, Record, Replays, Store};

impl Store {
    /// The shell command that replays a finding, for a cgfuzz that is started as `program`.
    pub fn replay_command(&self, program: &str, record: &Record) -> String {
        let mut command = format!("{} replay {}", shell_word(program), record.id);
        if self.root != Path::new(DEFAULT_DIRECTORY) {
            command = format!(
                "{command} --crashes={}",
                shell_word(&self.root.to_string_lossy())
            );
        }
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
        ("first seen", record.first_seen.clone()),
        ("replay with", store.replay_command("cgfuzz", record)),
    ];
    let title = format!("{} in {}", record.class, record.place());
    let mut lines = vec![title, record.message.clone(), String::new()];
    for (name, value) in facts {
        lines.push(format!("{:17}{value}", format!("{name}:")));
    }

    let frames = record.program_frames().enumerate();
    let stack = frames.map(|(number, frame)| format!("#{number} {frame}"));
    let source = record.source.as_deref().unwrap_or_default();
    let sections = [
        ("Stack", stack.collect::<Vec<_>>()),
        ("Source", source.lines().map(str::to_owned).collect()),
        ("Report", record.report.lines().map(str::to_owned).collect()),
    ];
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
