//! Tells from the text around a match whether it is a secret, or only looks like one.

use super::reference::START;

/// Whether what lies between `before` and `after` is a word, and no part of a name or a path.
pub(super) fn stands_alone(before: &[u8], after: &[u8]) -> bool {
    let joins = |byte: &u8| byte.is_ascii_alphanumeric() || b"_-/".contains(byte);
    let goes_on = match after {
        [b'.', next, ..] => next.is_ascii_alphanumeric(),
        [next, ..] => joins(next) || *next == b'(',
        [] => false,
    };
    !goes_on
        && !before
            .last()
            .is_some_and(|byte| joins(byte) || *byte == b'.')
}

/// Whether `before` ends within a `${NAME}` or a reference, so that masking twice changes nothing.
pub(super) fn is_in_placeholder(before: &[u8]) -> bool {
    let is_name = |byte: &u8| byte.is_ascii_uppercase() || byte.is_ascii_digit() || *byte == b'_';
    let name = before.iter().rev().take_while(|byte| is_name(byte)).count();
    let opening = &before[..before.len() - name];
    opening.ends_with(START.as_bytes())
        || opening.ends_with(b"${") && name > 0
        || opening.ends_with(&START.as_bytes()[..START.len() - "secret:".len()])
}

/// Whether `before` ends on a line that a finding's class or id is made from: a sanitizer's heading, a stack
/// frame, or the code that Python quotes under one.
pub(super) fn is_in_report_line(before: &[u8]) -> bool {
    let mut lines = before.rsplit(|&byte| byte == b'\n');
    let line = lines.next().unwrap_or_default();
    let is_python_frame = |line: &[u8]| line.trim_ascii_start().starts_with(b"File \"");
    let is_numbered = line
        .trim_ascii_start()
        .strip_prefix(b"#")
        .is_some_and(|rest| {
            let digits = rest.iter().take_while(|byte| byte.is_ascii_digit()).count();
            rest[digits..].starts_with(b" 0x")
        });
    let has = |mark: &str| memchr::memmem::find(line, mark.as_bytes()).is_some();
    is_numbered
        || is_python_frame(line)
        || line.starts_with(b"    ") && lines.next().is_some_and(is_python_frame)
        || has("Sanitizer: ")
        || has(": runtime error: ")
}
