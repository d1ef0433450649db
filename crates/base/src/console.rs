//! Writes notes, warnings and a progress line to stderr. On a terminal the progress line is redrawn in place,
//! and elsewhere it is printed now and then. Secrets are masked and control characters are escaped here,
//! since much of the text comes from the target.

use std::collections::HashSet;
use std::io::{self, IsTerminal, Write};
use std::time::{Duration, Instant};

use indicatif::{ProgressBar, ProgressStyle};

use crate::secrets;
use crate::text::{printable, printable_lines};

/// Off a terminal, the gap between progress lines starts at this and doubles up to the longest.
const FIRST_GAP: Duration = Duration::from_secs(1);
const LONGEST_GAP: Duration = Duration::from_secs(30);

#[derive(Debug, Clone, Copy)]
#[non_exhaustive]
pub enum Colour {
    Red = 31,
    Green = 32,
    Yellow = 33,
    Dim = 2,
}

/// Whether to use colours on a stream, given whether it is a terminal.
pub fn has_colours(is_terminal: bool) -> bool {
    let is_set = |name| std::env::var_os(name).is_some_and(|value| !value.is_empty());
    is_terminal
        && !is_set("NO_COLOR")
        && std::env::var_os("TERM").is_some_and(|term| term != "dumb")
}

pub fn paint(text: &str, colour: Colour, has_colours: bool) -> String {
    if has_colours {
        format!("\x1b[{}m{text}\x1b[0m", colour as u8)
    } else {
        text.to_owned()
    }
}

pub struct Console {
    live: Option<ProgressBar>,
    is_terminal: bool,
    has_colours: bool,
    last_plain: Instant,
    plain_gap: Duration,
    warned: HashSet<String>,
    prefix: String,
}

impl Default for Console {
    fn default() -> Self {
        Self::new()
    }
}

impl Console {
    pub fn new() -> Self {
        let is_terminal = io::stderr().is_terminal()
            && std::env::var_os("TERM").is_some_and(|term| term != "dumb");
        let last_plain = Instant::now();
        let plain_gap = FIRST_GAP;
        Self {
            live: None,
            is_terminal,
            has_colours: has_colours(is_terminal),
            last_plain,
            plain_gap,
            warned: HashSet::new(),
            prefix: String::new(),
        }
    }

    /// A console for one of several parallel tasks. Each line starts with `name`, and none is redrawn.
    pub fn named(name: &str) -> Self {
        let mut console = Self::new();
        console.is_terminal = false;
        console.prefix = format!("[{}] ", printable(name));
        console
    }

    fn write(&self, line: &str) {
        let line = secrets::known().with_labelled(line).mask_results(line);
        let text: String = line
            .split('\n')
            .flat_map(|line| [&self.prefix, line, "\n"])
            .collect();
        // A closed stderr must not end a run.
        let write = || drop(io::stderr().write_all(text.as_bytes()));
        self.live
            .as_ref()
            .map_or_else(write, |live| live.suspend(write));
    }

    fn labelled(&self, label: &str, colour: Colour, text: &str) {
        self.write(&format!(
            "{} {}",
            paint(label, colour, self.has_colours),
            printable_lines(text)
        ));
    }

    pub fn note(&self, text: &str) {
        self.write(&printable_lines(&secrets::mask(text)));
    }

    /// Prints a warning, unless the same one was printed before.
    pub fn warn(&mut self, text: &str) {
        if self.warned.insert(text.to_owned()) {
            self.labelled("warning:", Colour::Yellow, &secrets::mask(text));
        }
    }

    pub fn error(&self, text: &str) {
        self.labelled("error:", Colour::Red, &secrets::mask(text));
    }

    /// Says something under a coloured label, unless it has been said before.
    pub fn announce(&mut self, label: &str, colour: Colour, text: &str) {
        if self.warned.insert(format!("{label} {text}")) {
            self.labelled(&format!("{label}:"), colour, &printable(text));
        }
    }

    /// Updates the progress line. `done` is the finished fraction of the work, if its total is known.
    pub fn progress(&mut self, done: Option<f64>, text: &str) {
        if self.is_terminal {
            let live = self.live.get_or_insert_with(|| {
                let template = if done.is_some() {
                    "[{bar:12}] {wide_msg}"
                } else {
                    "{spinner} {wide_msg}"
                };
                let style = ProgressStyle::with_template(template)
                    .unwrap_or_else(|_| ProgressStyle::default_bar());
                ProgressBar::new(1000).with_style(style.progress_chars("=> "))
            });
            live.set_message(printable(&secrets::known().mask_results(text)).into_owned());
            live.set_position((done.unwrap_or(0.0) * 1000.0) as u64);
            live.tick();
        } else if self.last_plain.elapsed() >= self.plain_gap {
            self.last_plain = Instant::now();
            self.plain_gap = (self.plain_gap * 2).min(LONGEST_GAP);
            self.note(&done.map_or_else(
                || text.to_owned(),
                |done| format!("[{:3.0}%] {text}", done.min(1.0) * 100.0),
            ));
        }
    }

    pub fn end_progress(&mut self) {
        if let Some(live) = self.live.take() {
            live.finish_and_clear();
        }
        self.last_plain = Instant::now();
        self.plain_gap = FIRST_GAP;
    }
}

impl Drop for Console {
    fn drop(&mut self) {
        self.end_progress();
    }
}
