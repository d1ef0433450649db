//! Undoes what terminals, editors, mail and CI systems do to a log.

use std::borrow::Cow;
use std::sync::LazyLock;

use cgfuzz_base::text::decode;
use regex::Regex;

/// If more text than this precedes a report on its first line, it is other output and not a log prefix.
const MAX_PREFIX_BYTES: usize = 300;

fn pattern(text: &str) -> Regex {
    Regex::new(text).expect("a fixed pattern")
}

/// Terminal escapes, also as `cat -v` and JSON spell them, and with the escape character lost.
static ESCAPE: LazyLock<Regex> = LazyLock::new(|| {
    pattern(
        r"(?:\x1b|\^\[|\\e|\\033|\\x1b|\\u001b|␛|�)\[[0-9;?]*[A-Za-z]|\x1b\][^\x07\x1b\n]*(?:\x07|\x1b\\)|\x1b\([A-Z]|\[[0-9]{1,2}(?:;[0-9]{1,3})*m",
    )
});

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
        r"|[^ \t]+:[0-9]+:[0-9]+: runtime error: ",
        r"|(?:Current thread|Thread) 0x[0-9a-f]+ .*\(most recent call first\)",
    ))
});

/// The text of a saved log, as its program printed it.
pub(super) fn clean(bytes: &[u8]) -> String {
    let text = decode(bytes)
        .replace("\r\r\n", "\n")
        .replace("\r\n", "\n")
        .replace('\r', "\n");
    let text = unwrap_json_lines(&text);
    let text = ESCAPE.replace_all(&text, "");
    let text = if text.is_ascii() {
        text
    } else {
        text.replace('\u{a0}', " ").replace('\u{feff}', "").into()
    };
    let prefix_end = |line| KNOWN_PREFIX.find(line).map_or(0, |found| found.end());
    let lines: Vec<&str> = text.lines().map(|line| &line[prefix_end(line)..]).collect();
    strip_prefixes(&lines)
}

/// Docker, journald and log shippers keep each line in a JSON object.
fn unwrap_json_lines(text: &str) -> Cow<'_, str> {
    if !text.starts_with("{\"") && !text.contains("\n{\"") {
        return Cow::Borrowed(text);
    }
    let message = |line: &str| {
        let object: serde_json::Value =
            serde_json::from_str(Some(line).filter(|line| line.starts_with("{\""))?).ok()?;
        let keys = ["log", "message", "MESSAGE", "msg", "textPayload"];
        keys.iter()
            .find_map(|key| Some(object.get(key)?.as_str()?.trim_end().to_owned()))
    };
    text.lines()
        .map(|line| message(line).unwrap_or_else(|| line.to_owned()) + "\n")
        .collect()
}

/// Learns a log's line prefix from what stands before a report's first line, whatever its form.
fn strip_prefixes(lines: &[&str]) -> String {
    let mut out = String::new();
    let mut prefix_sample = "";
    let mut done = 0;
    let emit = |out: &mut String, lines: &[&str], prefix_sample: &str| {
        for line in lines {
            out.extend([strip_like(line, prefix_sample).unwrap_or(line), "\n"]);
        }
    };
    for (index, line) in lines.iter().enumerate() {
        let Some(anchor) = ANCHOR.find(line) else {
            continue;
        };
        let prefix = line[..anchor.start()].trim();
        // Python prints an exception group's tracebacks behind a margin of `|`, which is not a log prefix.
        let is_gutter =
            |rest: &str| rest.is_empty() || (anchor.as_str().contains("Traceback") && rest == "|");
        let is_explained = strip_like(&line[..anchor.start()], prefix_sample)
            .is_some_and(|rest| is_gutter(rest.trim()));
        let next = lines
            .get(index + 1)
            .or_else(|| lines.get(index.checked_sub(1)?));
        if is_explained
            || prefix.len() > MAX_PREFIX_BYTES
            || next.is_none_or(|next| strip_like(next, prefix).is_none())
        {
            continue;
        }
        // Lines just before the anchor, such as an assertion's message, have the new prefix too.
        let before = lines[done..index]
            .iter()
            .rev()
            .take_while(|line| !prefix.is_empty() && strip_like(line, prefix).is_some());
        let start = index - before.count();
        emit(&mut out, &lines[done..start], prefix_sample);
        emit(&mut out, &lines[start..=index], prefix);
        prefix_sample = prefix;
        done = index + 1;
    }
    emit(&mut out, &lines[done..], prefix_sample);
    out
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
