//! The messages of an input for a server.
//!
//! They lie one after another, and the text `~~next~~` with a line break stands between two. So any file is an input
//! of one message, and an editor or `printf` can write several. `runtime/socket/client.c` splits by the same rule.

use std::ops::Range;

use memchr::memmem;

const MARK: &[u8] = b"~~next~~";
pub const SEPARATOR: &[u8] = b"~~next~~\n";

/// Where each message lies. There is at least one, and a separator at the very end begins no further one.
pub fn ranges(input: &[u8]) -> Vec<Range<usize>> {
    let mut ranges = Vec::new();
    let mut start = 0;
    let mut from = 0;
    while let Some(found) = memmem::find(&input[from..], MARK) {
        let at = from + found;
        let line_break = match input[at + MARK.len()..] {
            [b'\n', ..] => 1,
            [b'\r', b'\n', ..] => 2,
            _ => {
                from = at + 1;
                continue;
            }
        };
        ranges.push(start..at);
        start = at + MARK.len() + line_break;
        from = start;
    }
    if start < input.len() || ranges.is_empty() {
        ranges.push(start..input.len());
    }
    ranges
}

pub fn split(input: &[u8]) -> Vec<&[u8]> {
    let ranges = ranges(input).into_iter();
    ranges.map(|range| &input[range]).collect()
}

pub fn join(messages: &[&[u8]]) -> Vec<u8> {
    let mut input = messages.join(SEPARATOR);
    if matches!(messages, [_, .., []]) {
        input.extend(SEPARATOR);
    }
    input
}

/// A text of one message and several lines, with each line as a message. `None` for any other input.
pub fn line_by_line(input: &[u8]) -> Option<Vec<u8>> {
    let is_text = !input.contains(&0) && str::from_utf8(input).is_ok();
    let lines: Vec<_> = input.split_inclusive(|&byte| byte == b'\n').collect();
    (is_text && lines.len() > 1 && split(input) == [input]).then(|| join(&lines))
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    #[test]
    fn a_separator_needs_its_line_break() {
        let parts = |input: &str| -> Vec<String> {
            let text = |message: &[u8]| String::from_utf8_lossy(message).into_owned();
            split(input.as_bytes()).into_iter().map(text).collect()
        };
        assert_eq!(parts(""), [""]);
        assert_eq!(parts("a\n~~next~~\nb~~next~~\r\nc"), ["a\n", "b", "c"]);
        assert_eq!(parts("a~~next~~b~~next~~"), ["a~~next~~b~~next~~"]);
        assert_eq!(parts("~~next~~next~~\n~~next~~\n"), ["~~next", ""]);
    }

    #[test]
    fn only_a_plain_text_is_split_into_lines() {
        assert_eq!(line_by_line(b"a\r\nb").unwrap(), b"a\r\n~~next~~\nb");
        for input in [&b"a\n"[..], b"a\n\0b", b"a\n~~next~~\nb\nc\n"] {
            assert_eq!(line_by_line(input), None);
        }
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: proptest::test_runner::RngSeed::Fixed(1), failure_persistence: None, ..Default::default() })]

        #[test]
        fn splitting_and_joining_keeps_the_messages(input in "(~~next~~|~|next|\r|\n|a){0,12}") {
            let messages = split(input.as_bytes());
            let joined = join(&messages);
            prop_assert_eq!(split(&joined), messages);
        }
    }
}
