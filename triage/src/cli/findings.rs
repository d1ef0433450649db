//! Tells of findings as triage makes them, and waits for it to finish.

use std::path::{Path, PathBuf};
use std::time::Duration;

use cgfuzz_base::console::{Colour, Console};
use cgfuzz_base::error::Result;
use cgfuzz_base::interrupts;
use cgfuzz_base::text::{plural, shell_word};

use crate::pipeline::{Event, Outcome, Pipeline};
use crate::store::Status;

/// Triage gets this long after a first interrupt.
const INTERRUPTED_TRIAGE: Duration = Duration::from_secs(5);
const TICK: Duration = Duration::from_millis(100);

/// How this user starts cgfuzz, so that a printed command can be pasted.
pub fn program_name() -> String {
    let invoked = PathBuf::from(std::env::args_os().next().unwrap_or_default());
    if invoked
        .parent()
        .is_none_or(|folder| folder == Path::new(""))
    {
        return "cgfuzz".to_owned();
    }
    invoked.with_file_name("cgfuzz").display().to_string()
}

/// Prints one event of the triage pipeline: a warning, or a finding that failed or was fixed.
pub fn announce(console: &mut Console, event: &Event) {
    let (record, status, colour) = match event {
        Event::Warning(text) => return console.warn(text),
        Event::Failed(record) if record.status.is_news() => (record, record.status, Colour::Red),
        Event::Failed(record) => (record, record.status, Colour::Dim),
        Event::Fixed(record) => (record, Status::Fixed, Colour::Green),
    };
    let title = format!("{} {} in {}", record.id, record.class, record.place());
    console.announce(&status.to_string(), colour, &title);
}

/// Lets triage finish within `time`, showing its progress, and warns of any work that is left undone.
pub fn conclude(
    mut pipeline: Pipeline,
    time: Option<Duration>,
    console: &mut Console,
) -> Result<Outcome> {
    pipeline.wind_down(time);
    loop {
        match interrupts::count() {
            0 => {}
            1 => pipeline.wind_down(Some(INTERRUPTED_TRIAGE)),
            _ => pipeline.wind_down(Some(Duration::ZERO)),
        }
        let is_over = pipeline.wait(TICK);
        for event in &pipeline.take_events() {
            announce(console, event);
        }
        if is_over {
            break;
        }
        let (done, all) = pipeline.progress();
        let text = format!(
            "triage: {done} of {all} steps, {}",
            plural(pipeline.findings_failed(), "finding")
        );
        console.progress(Some(done as f64 / all.max(1) as f64), &text);
    }
    console.end_progress();
    let outcome = pipeline.finish();
    for event in &pipeline.take_events() {
        announce(console, event);
    }
    let outcome = outcome?;
    let resume = format!(
        "`cgfuzz triage {}` goes on from here",
        shell_word(&pipeline.store().root().to_string_lossy())
    );
    if outcome.untriaged() > 0 {
        console.warn(&format!(
            "triage ended with {} still to look at; {resume}",
            plural(outcome.untriaged(), "crash")
        ));
    }
    if outcome.unminimized > 0 {
        console.warn(&format!(
            "{} may get smaller still; {resume}",
            plural(outcome.unminimized, "input")
        ));
    }
    if outcome.unexplained > 0 {
        console.warn(&format!(
            "there was no time to look for the cause of {}; {resume}",
            plural(outcome.unexplained, "finding")
        ));
    }
    Ok(outcome)
}
