//! Names what copying or saving has left in a line of a user's file, which is often invisible.

use std::path::Path;

use cgfuzz_base::text;

/// The first of these that a line holds is named.
const STRAYS: [(&str, &str); 8] = [
    (
        "```",
        "a Markdown code fence; delete that line and the closing one",
    ),
    ("\0", "NUL bytes; if the file is UTF-16, save it as UTF-8"),
    ("\x1b[", "a terminal's colour codes; delete them"),
    ("\u{a0}", "a no-break space; type a plain one"),
    ("\u{200b}", "a zero-width space; type the line again"),
    (
        "\u{feff}",
        "a byte order mark, as from joining two files; type the line again",
    ),
    ("\u{201c}", "curly quotes; write \""),
    ("\u{201d}", "curly quotes; write \""),
];

/// Adds the likely cause to the `problem` that a reader has with the line `number` of `lines`.
pub fn explain<'a>(
    (number, problem): (usize, String),
    mut lines: impl Iterator<Item = &'a [u8]>,
) -> (usize, String) {
    let line = lines.nth(number.saturating_sub(1)).unwrap_or_default();
    let holds = |stray: &str| memchr::memmem::find(line, stray.as_bytes()).is_some();
    match STRAYS.iter().find(|(stray, _)| holds(stray)) {
        Some((_, cause)) => (number, format!("{problem}. The line has {cause}")),
        None => (number, problem),
    }
}

/// Within quotes a no-break space is valid and may be meant, so it is kept. But it is more often from a web page.
pub fn no_break_space_warning(path: &Path, saved: &[u8]) -> Option<String> {
    let index = text::decode(saved)
        .lines()
        .position(has_quoted_no_break_space)?;
    Some(format!(
        "{}, line {}: a no-break space is taken as it is; type a plain one, or an escape if it is meant",
        path.display(),
        index + 1
    ))
}

fn has_quoted_no_break_space(line: &str) -> bool {
    let is_comment = ["#", "//"]
        .iter()
        .any(|sign| line.trim_start().starts_with(sign));
    let mut quoted = line.split(['"', '\'']).skip(1).step_by(2);
    !is_comment && quoted.any(|part| part.contains('\u{a0}'))
}
