//! Finds a function's definition in C, C++, Rust or Python by its name and its brackets or indentation.

use std::ops::Range;

/// How far before a line its function may start, and how many mentions of the name are tried.
const MAX_LOOK_BACK: usize = 512 * 1024;
const MAX_CANDIDATES: usize = 64;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Language {
    C,
    Rust,
    Python,
}

impl Language {
    pub fn of(path: &str) -> Self {
        match path.rsplit_once('.') {
            Some((_, "py" | "pyw" | "pyx")) => Self::Python,
            Some((_, "rs")) => Self::Rust,
            _ => Self::C,
        }
    }
}

/// Byte ranges of one function's parts.
pub(super) struct Definition {
    /// What precedes the name on its line: the return type and scope.
    pub prefix: Range<usize>,
    pub parameters: Range<usize>,
    pub body: Range<usize>,
}

impl Definition {
    /// The definition of `name` that holds `line`, in code without comments and literals.
    pub fn around(code: &str, language: Language, name: &str, line: Range<usize>) -> Option<Self> {
        let from = code.floor_char_boundary(line.start.saturating_sub(MAX_LOOK_BACK));
        let is_word = |c: char| c.is_alphanumeric() || c == '_';
        let mentions = code[from..line.end]
            .rmatch_indices(name)
            .map(|(at, _)| from + at);
        let whole = mentions.filter(|&at| {
            !code[..at].ends_with(is_word) && !code[at + name.len()..].starts_with(is_word)
        });
        whole.take(MAX_CANDIDATES).find_map(|at| {
            let prefix = code[..at].rfind('\n').map_or(0, |newline| newline + 1)..at;
            let after = at + name.len();
            let open = after
                + code[after..]
                    .find(['(', ';', '{'])
                    .filter(|&at| code.as_bytes()[after + at] == b'(')?;
            let between = code[after..open].trim();
            if !between.is_empty() && !between.starts_with(['<', '[']) {
                return None;
            }
            let close = closing(code, open, b'(', b')')?;
            let body = match language {
                Language::Python if code[prefix.clone()].trim_end().ends_with("def") => {
                    indented_body(code, &prefix, close)
                }
                Language::Rust if code[prefix.clone()].trim_end().ends_with("fn") => {
                    braced_body(code, close, language)
                }
                Language::C => braced_body(code, close, language),
                _ => None,
            }?;
            (body.end >= line.start).then_some(Self {
                prefix,
                parameters: open + 1..close,
                body,
            })
        })
    }
}

fn closing(code: &str, open: usize, opener: u8, closer: u8) -> Option<usize> {
    let mut depth = 0usize;
    let brackets =
        memchr::memchr2_iter(opener, closer, &code.as_bytes()[open..]).map(|at| open + at);
    brackets.into_iter().find(|&at| {
        depth = if code.as_bytes()[at] == opener {
            depth + 1
        } else {
            depth.saturating_sub(1)
        };
        depth == 0
    })
}

fn braced_body(code: &str, parameters_end: usize, language: Language) -> Option<Range<usize>> {
    let rest = &code[parameters_end + 1..];
    let brace = rest.find('{')?;
    let between = rest[..brace].trim();
    // A call is followed by an operator or a semicolon; a definition by qualifiers or initializers.
    let follows_definition = between.is_empty()
        || between.starts_with(|c: char| c.is_alphabetic() || "_:".contains(c))
        || between.starts_with("->");
    let is_balanced = between.matches('(').count() == between.matches(')').count();
    if !follows_definition || !is_balanced || (between.contains(';') && language == Language::C) {
        return None;
    }
    let open = parameters_end + 1 + brace;
    Some(open + 1..closing(code, open, b'{', b'}')?)
}

fn indented_body(code: &str, prefix: &Range<usize>, parameters_end: usize) -> Option<Range<usize>> {
    let indentation = |line: &str| line.len() - line.trim_start().len();
    let margin = indentation(&code[prefix.clone()]);
    let start = parameters_end + code[parameters_end..].find(':')? + 1;
    let mut lines = code[start..].split_inclusive('\n');
    let first = lines.next()?.len();
    let inside = lines.take_while(|line| {
        line.trim().is_empty() || indentation(line) > margin || line.starts_with(['"', '\''])
    });
    Some(start..start + first + inside.map(str::len).sum::<usize>() - 1)
}

/// Returns two copies of `text` with its byte offsets: one with comments replaced by spaces, and one with the
/// contents of string and character literals replaced too.
pub(super) fn blank_out(text: &str, language: Language) -> (String, String) {
    let bytes = text.as_bytes();
    let mut uncommented = bytes.to_vec();
    let mut code = bytes.to_vec();
    let blank = |copy: &mut [u8]| {
        copy.iter_mut()
            .filter(|byte| **byte != b'\n')
            .for_each(|byte| *byte = b' ');
    };
    let end_of = |from: usize, end: &[u8]| {
        memchr::memmem::find(&bytes[from..], end).map_or(bytes.len(), |at| from + at + end.len())
    };
    let is_python = language == Language::Python;
    let mut at = 0;
    while at < bytes.len() {
        let comment_end = match &bytes[at..] {
            [b'#', ..] if is_python => Some(end_of(at, b"\n")),
            [b'/', b'/', ..] if !is_python => Some(end_of(at, b"\n")),
            [b'/', b'*', ..] if !is_python => Some(end_of(at + 2, b"*/")),
            _ => None,
        };
        if let Some(end) = comment_end {
            blank(&mut uncommented[at..end]);
            blank(&mut code[at..end]);
            at = end;
        } else if let Some(end) = literal_end(bytes, at, language) {
            blank(&mut code[at + 1..end]);
            at = end + 1;
        } else {
            at += 1;
        }
    }
    // Every range that was blanked starts and ends at an ASCII character, so nothing is lossy.
    (
        String::from_utf8_lossy(&uncommented).into_owned(),
        String::from_utf8_lossy(&code).into_owned(),
    )
}

/// The position of the last quote of the literal that starts at `start`.
fn literal_end(bytes: &[u8], start: usize, language: Language) -> Option<usize> {
    let quote = Some(bytes[start]).filter(|byte| matches!(byte, b'"' | b'\''))?;
    if language == Language::Python && bytes[start..].starts_with(&[quote; 3]) {
        return memchr::memmem::find(&bytes[start + 3..], &[quote; 3]).map(|at| start + at + 5);
    }
    // A character literal is short. An apostrophe that is not closed soon is a lifetime or a digit separator.
    let limit = match (quote, language) {
        (b'\'', Language::C | Language::Rust) if bytes.get(start + 1) == Some(&b'\\') => 12,
        (b'\'', Language::C | Language::Rust) => 3,
        _ => 64 * 1024,
    };
    let mut at = start + 1;
    while at < bytes.len().min(start + limit) {
        match bytes[at] {
            b'\\' => at += 2,
            b'\n' if language != Language::Rust => return None,
            byte if byte == quote => return Some(at),
            _ => at += 1,
        }
    }
    None
}
