//! Takes off what a logger, a mail program or a CI system has put before each line.

use std::collections::VecDeque;
use std::sync::LazyLock;

use cgfuzz_base::text::pattern;
use regex::Regex;

/// If more text than this precedes a report on its first line, it is other output and not a log prefix.
const MAX_PREFIX_BYTES: usize = 300;
/// A prefix that is learnt is also taken off this much of the text before it.
const MAX_HELD_BYTES: usize = 1 << 20;
/// What a line takes in memory besides its text.
const LINE_OVERHEAD: usize = 64;

/// Prefixes that need no report beside them to be recognised: mail quotes and timestamps.
static KNOWN_PREFIX: LazyLock<Regex> = LazyLock::new(|| {
    pattern(
        r"^(?: *> ?|\[?[0-9]{4}-[0-9]{2}-[0-9]{2}[T ][0-9:.,]{8,}(?:Z|[+-][0-9:]{4,5})?\]? ?|\[[0-9:. ]{5,}\] ?)+",
    )
});

/// Text that starts a line of a report, so that whatever precedes it was added later.
static ANCHOR: LazyLock<Regex> = LazyLock::new(|| {
    pattern(concat!(
        r"==[0-9]+== ?(?:ERROR|WARNING): |WARNING: ThreadSanitizer|#0 +(?:0x|[A-Za-z_])|thread '[^']*' (?:\([0-9]+\) )?panicked at",
        r"|(?:\+ Exception Group )?Traceback \(most recent call last\)|Fatal Python error: |terminate called after",
        r#"|(?:Program|Thread [0-9.]+ "[^"]*") received signal|Program terminated with signal"#,
        r"|(?:(?-u:\b)[A-Za-z]:[\\/][^:]*|[^ \t]+):[0-9]+:[0-9]+: runtime error: ",
        r"|Fatal glibc error: |memory allocation of [0-9]+ bytes failed|In function:$|Debug Assertion Failed!",
        r"|(?:Current thread|Thread) 0x[0-9a-f]+ .*\(most recent call first\)",
    ))
});

/// Learns a log's line prefix from what stands before a report's first line, whatever its form.
#[derive(Default)]
pub(super) struct Prefixes {
    sample: String,
    /// The latest lines, whose prefix may not be known yet.
    held: VecDeque<String>,
    held_bytes: usize,
}

impl Prefixes {
    /// Takes the next line, and appends to `out` those whose prefix is now settled.
    pub fn push(&mut self, mut line: String, out: &mut String) {
        line.drain(..KNOWN_PREFIX.find(&line).map_or(0, |found| found.end()));
        self.learn(Some(&line), out);
        while self.held_bytes > MAX_HELD_BYTES {
            self.release(1, out);
        }
        self.held_bytes += line.len() + LINE_OVERHEAD;
        self.held.push_back(line);
    }

    pub fn finish(mut self, out: &mut String) {
        self.learn(None, out);
        self.release(self.held.len(), out);
    }

    fn release(&mut self, count: usize, out: &mut String) {
        for line in self.held.drain(..count) {
            self.held_bytes -= line.len() + LINE_OVERHEAD;
            out.extend([strip_like(&line, &self.sample).unwrap_or(&line), "\n"]);
        }
    }

    fn learn(&mut self, next: Option<&str>, out: &mut String) {
        let Some(prefix) = self.new_prefix(next) else {
            return;
        };
        // Lines just before the anchor, such as an assertion's message, have the new prefix too.
        let has_it = |line: &&String| !prefix.is_empty() && strip_like(line, &prefix).is_some();
        let before = self.held.iter().rev().skip(1).take_while(has_it).count();
        self.release(self.held.len() - 1 - before, out);
        self.sample = prefix;
        self.release(self.held.len(), out);
    }

    /// What stands before an anchor on the latest line, if that is a new prefix and a neighbour has it too.
    fn new_prefix(&self, next: Option<&str>) -> Option<String> {
        let mut latest = self.held.iter().rev().map(String::as_str);
        let line = latest.next()?;
        let anchor = ANCHOR.find(line)?;
        let prefix = line[..anchor.start()].trim();
        // Python prints an exception group's tracebacks behind a margin of `|`, which is not a log prefix.
        let is_gutter =
            |rest: &str| rest.is_empty() || (anchor.as_str().contains("Traceback") && rest == "|");
        let is_explained = strip_like(&line[..anchor.start()], &self.sample)
            .is_some_and(|rest| is_gutter(rest.trim()));
        if is_explained || prefix.len() > MAX_PREFIX_BYTES {
            return None;
        }
        strip_like(next.or_else(|| latest.next())?, prefix)?;
        Some(prefix.to_owned())
    }
}

/// Strips from `line` a prefix shaped like `prefix_sample`. Padding may differ. If the sample has a digit, as
/// a timestamp does, its numbers and words (a weekday, a level, a stream) may differ too.
fn strip_like<'a>(line: &'a str, prefix_sample: &str) -> Option<&'a str> {
    let split_word = |text: &str| {
        text.find(|c: char| !c.is_alphanumeric())
            .unwrap_or(text.len())
    };
    let words_vary = prefix_sample.contains(|c: char| c.is_ascii_digit());
    let mut line = line;
    let mut prefix_sample = prefix_sample;
    while let Some(first) = prefix_sample.chars().next() {
        line = line.trim_start();
        if first.is_alphanumeric() {
            let wanted = &prefix_sample[..split_word(prefix_sample)];
            let found = &line[..split_word(line)];
            let starts_with_digit = |word: &str| word.starts_with(|c: char| c.is_ascii_digit());
            let is_alike = words_vary
                && !found.is_empty()
                && starts_with_digit(wanted) == starts_with_digit(found);
            if wanted != found && !is_alike {
                return None;
            }
            line = &line[found.len()..];
            prefix_sample = &prefix_sample[wanted.len()..];
        } else {
            line = line.strip_prefix(first)?;
            prefix_sample = &prefix_sample[first.len_utf8()..];
        }
        prefix_sample = prefix_sample.trim_start();
    }
    Some(line)
}
