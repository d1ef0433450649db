//! Decodes, matches and words text, and escapes it for URLs, terminals and shells.

use std::borrow::Cow;

use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, percent_decode_str, utf8_percent_encode};
use regex::Regex;

/// Reads UTF-8, or UTF-16 if a byte order mark says so. Drops the mark and replaces invalid bytes.
pub fn decode(bytes: &[u8]) -> Cow<'_, str> {
    encoding_rs::UTF_8.decode(bytes).0
}

/// The bytes to percent-encode: all but letters, digits and those in `kept`.
pub const fn all_but(mut kept: &[u8]) -> AsciiSet {
    let mut set = NON_ALPHANUMERIC.union(AsciiSet::EMPTY);
    while let [byte, rest @ ..] = kept {
        set = set.remove(*byte);
        kept = rest;
    }
    set
}

pub fn percent_encode_set(text: &str, encoded: &'static AsciiSet) -> String {
    utf8_percent_encode(text, encoded).to_string()
}

/// Encodes all but the characters that have no special meaning anywhere in a URL.
pub fn percent_encode(text: &str) -> String {
    percent_encode_set(text, &const { all_but(b"-._~") })
}

pub fn percent_decode(text: &str) -> String {
    percent_decode_str(text).decode_utf8_lossy().into_owned()
}

/// Control characters, and the invisible Unicode marks that reorder or break a line.
fn is_control_like(letter: char) -> bool {
    letter.is_control() || matches!(letter, '\u{2028}'..='\u{202e}' | '\u{2066}'..='\u{2069}')
}

/// Escapes control characters, so that a terminal shows them rather than obeys them.
pub fn printable(text: &str) -> Cow<'_, str> {
    if !text.contains(is_control_like) {
        return Cow::Borrowed(text);
    }
    let mut escaped = String::with_capacity(text.len());
    for letter in text.chars() {
        if is_control_like(letter) {
            escaped.extend(letter.escape_default());
        } else {
            escaped.push(letter);
        }
    }
    Cow::Owned(escaped)
}

/// Like `printable`, but keeps line breaks and turns tabs into spaces.
pub fn printable_lines(text: &str) -> String {
    text.lines()
        .map(|line| printable(&line.replace('\t', "    ")).into_owned())
        .collect::<Vec<_>>()
        .join("\n")
}

/// Quotes a word for a POSIX shell, so that it is both one word and safe to print.
pub fn shell_word(word: &str) -> Cow<'_, str> {
    let is_plain = |letter: char| letter.is_ascii_alphanumeric() || "_-+=.,/:@%".contains(letter);
    if !word.is_empty() && word.chars().all(is_plain) {
        Cow::Borrowed(word)
    } else if word.contains(is_control_like) {
        let escape = |byte: u8| {
            if is_plain(byte.into()) {
                char::from(byte).to_string()
            } else {
                format!("\\x{byte:02x}")
            }
        };
        Cow::Owned(format!(
            "$'{}'",
            word.bytes().map(escape).collect::<String>()
        ))
    } else {
        Cow::Owned(format!("'{}'", word.replace('\'', r"'\''")))
    }
}

/// `1 finding`, `2 findings`, `2 crashes`.
pub fn plural(count: usize, noun: &str) -> String {
    let ending = if noun.ends_with("sh") { "es" } else { "s" };
    format!("{count} {noun}{}", if count == 1 { "" } else { ending })
}

/// The first few parts, and how many more there are.
pub fn name_some(parts: &[String]) -> String {
    name_at_most(parts, 5)
}

pub fn name_at_most(parts: &[String], most: usize) -> String {
    let named = parts[..parts.len().min(most)].join(", ");
    match parts.len().saturating_sub(most) {
        0 => named,
        more => format!("{named} and {more} more"),
    }
}

/// Compiles a regular expression that is written in cgfuzz's own source.
///
/// # Panics
/// If it is not valid.
pub fn pattern(source: &str) -> Regex {
    Regex::new(source).expect("a fixed pattern is valid")
}

#[cfg(test)]
mod tests {
    use std::process::Command;

    #[test]
    fn a_shell_reads_a_quoted_word_back() {
        for word in [
            "plain/a.c",
            "",
            "two words",
            "it's $(x) `y` \\",
            "esc\x1b[31m\nline\u{202e}é'",
        ] {
            let quoted = super::shell_word(word);
            assert!(!quoted.contains(super::is_control_like));
            let echoed = Command::new("bash")
                .args(["-c", &format!("printf %s {quoted}")])
                .output()
                .unwrap();
            assert_eq!(echoed.stdout, word.as_bytes());
        }
    }
}
