//! One frame of a stack, and the forms in which sanitizers print it.

use std::borrow::Cow;
use std::fmt;

use serde::{Deserialize, Serialize};

use super::windows;

/// clang keeps the reason for a trap as an inlined function, named `__clang_trap_msg$CATEGORY$REASON`.
pub(crate) const TRAP_MESSAGE: &str = "__clang_trap_msg";

/// Each field is `None` where the report does not give it.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(default)]
#[non_exhaustive]
pub struct Frame {
    /// The demangled name, with its scope and arguments.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub function: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub file: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub line: Option<u32>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub column: Option<u32>,
    /// The executable or shared library that holds the code.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub module: Option<String>,
    /// The code's address within `module`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub offset: Option<u64>,
    /// The source line, where the report quotes it.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(crate) code: Option<String>,
    /// The code's address in the process.
    #[serde(skip)]
    pub(crate) address: Option<u64>,
    /// The first eight bytes of the module's build id.
    #[serde(skip)]
    pub(crate) build_id: Option<u64>,
    /// The line on which the function's definition starts.
    #[serde(skip)]
    pub(crate) function_line: Option<u32>,
    /// It is in Python's standard library, and yet is the code under test.
    #[serde(skip)]
    pub(crate) is_measured: bool,
    /// It is in the target itself or in a library that `--library` names, wherever that is installed.
    #[serde(skip)]
    pub(crate) is_in_target: bool,
    /// If its module is stripped, its function.
    #[serde(skip)]
    pub(crate) stripped: Option<StrippedFunction>,
}

/// What a module's tables for unwinding say of a function.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) struct StrippedFunction {
    /// Its address within the module.
    pub start: u64,
    pub size: u64,
    /// The module has a sanitizer linked in, whose functions look like the program's.
    pub may_be_sanitizers: bool,
}

impl Frame {
    /// Reads `file`, `file:line` or `file:line:column`, or Microsoft's `file(line,column)`. Compilers write 0 for "unknown".
    pub(super) fn at(location: &str) -> Self {
        fn split_number(text: &str) -> Option<(&str, u32)> {
            let (rest, number) = text.rsplit_once(':')?;
            Some((rest, number.parse().ok()?))
        }
        let location = location.trim();
        let (file, line, column) = match split_number(location) {
            None => split_bracketed_line(location).unwrap_or((location, 0, 0)),
            Some((rest, last)) => {
                split_number(rest).map_or((rest, last, 0), |(file, line)| (file, line, last))
            }
        };
        Self {
            file: known(file),
            line: Some(line).filter(|&line| line > 0),
            column: Some(column).filter(|&column| column > 0 && line > 0),
            ..Self::default()
        }
    }

    pub(super) fn named(mut self, function: &str) -> Self {
        self.function = known(function);
        self
    }

    fn move_to(&mut self, place: Self) {
        self.file = place.file;
        self.line = place.line;
        self.column = place.column;
    }

    pub(crate) fn file_name(&self) -> Option<&str> {
        self.file.as_deref().map(base_name)
    }

    /// Whether both are known to be on one source line.
    pub(crate) fn is_on_line_of(&self, other: &Self) -> bool {
        self.line.is_some() && self.line == other.line && self.file_name() == other.file_name()
    }
}

impl fmt::Display for Frame {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        let mut space = "";
        if let Some(function) = &self.function {
            out.write_str(function)?;
            space = " ";
        }
        match (&self.file, &self.module, self.offset) {
            (Some(file), ..) => {
                write!(out, "{space}{file}")?;
                [self.line, self.column]
                    .iter()
                    .map_while(|n| *n)
                    .try_for_each(|n| write!(out, ":{n}"))
            }
            (None, Some(module), Some(offset)) => write!(out, "{space}({module}+{offset:#x})"),
            (None, Some(module), None) => write!(out, "{space}({module})"),
            (None, None, _) if self.function.is_none() => out.write_str("(<unknown module>)"),
            (None, None, _) => Ok(()),
        }
    }
}

pub(crate) fn base_name(path: &str) -> &str {
    path.rsplit(['/', '\\']).next().unwrap_or(path)
}

/// A path with `/` between its folders, whichever system it is from.
pub(crate) fn with_slashes(path: &str) -> Cow<'_, str> {
    if path.contains('\\') {
        path.replace('\\', "/").into()
    } else {
        path.into()
    }
}

/// Splits `file(line)` or `file(line,column)`.
fn split_bracketed_line(location: &str) -> Option<(&str, u32, u32)> {
    let (file, numbers) = location.strip_suffix(')')?.rsplit_once('(')?;
    let (line, column) = numbers.split_once(',').unwrap_or((numbers, "0"));
    Some((file, line.parse().ok()?, column.parse().ok()?))
}

/// Without debug information, a function is printed with the distance from its start, as `memset+0x77`.
pub(super) fn without_offset(function: &str) -> &str {
    let split = function.rsplit_once('+');
    split
        .filter(|(_, offset)| parse_hex(offset).is_some())
        .map_or(function, |(name, _)| name)
}

fn known(text: &str) -> Option<String> {
    let text = text.trim();
    (!matches!(text, "" | "??" | "<null>" | "<unknown>")).then(|| text.to_owned())
}

pub(super) fn parse_hex(text: &str) -> Option<u64> {
    u64::from_str_radix(text.strip_prefix("0x")?, 16).ok()
}

/// Splits `#12 rest` into the frame's number and the rest.
pub(super) fn split_number(line: &str) -> Option<(usize, &str)> {
    let (number, rest) = line.trim_start().strip_prefix('#')?.split_once(' ')?;
    Some((number.parse().ok()?, rest.trim_start()))
}

/// Reads `#1 0x55d2 in function file:line:column (module+0x1f) (BuildId: 9a)`, or any part of it.
pub(crate) fn parse_sanitizer_frame(line: &str) -> Option<(usize, Frame)> {
    let (number, mut rest) = split_number(line)?;
    let (first, after) = rest.split_once(' ').unwrap_or((rest, ""));
    let address = parse_hex(first);
    if address.is_some() {
        rest = after.trim_start();
    }
    let mut build_id = None;
    if rest.ends_with(')')
        && let Some(at) = rest.rfind('(')
        && let Some(id) = rest[at..].strip_prefix("(BuildId: ")
    {
        build_id = id.get(..16).and_then(|id| u64::from_str_radix(id, 16).ok());
        rest = rest[..at].trim_end();
    }
    let (rest, module) = split_module(rest);
    // ThreadSanitizer prints no address. Without a module either, this is a line of progress output.
    if address.is_none() && module.is_none() && !rest.ends_with("(<unknown module>)") {
        return parse_tabulated(rest).map(|frame| (number, frame));
    }
    let rest = rest.trim_end_matches("(<unknown module>)").trim_end();
    let (function, location) = split_function(rest.strip_prefix("in ").unwrap_or(rest));
    let frame = Frame {
        module: module.and_then(|(path, _)| known(path)),
        offset: module.map(|(_, offset)| offset),
        address,
        build_id,
        ..Frame::at(location).named(without_offset(function))
    };
    Some((number, frame))
}

/// Reads `function   C:\file.c(8)` or `function   Windows`, as MSVC's ASan prints with `continue_on_error`.
fn parse_tabulated(text: &str) -> Option<Frame> {
    if let Some(function) = text.strip_suffix(" Windows") {
        let mut frame = Frame::default().named(function);
        frame.module = Some("Windows".to_owned());
        return Some(frame);
    }
    let (function, location) = split_function(text);
    split_bracketed_line(location)?;
    Some(Frame::at(location).named(function))
}

/// libc++ ends the reason for a trap with a line break. A sanitizer takes that for the end of the function's
/// name, and then prints each further frame at that address as `PLACE-OF-THE-FRAME-BEFORE FUNCTION`.
pub(super) fn mend_frames_after_trap(stack: &mut Vec<Frame>) {
    let Some(trap) = stack.first() else { return };
    let is_trap = |name: &String| name.starts_with(TRAP_MESSAGE);
    let is_shifted = |frame: &&Frame| frame.address == trap.address && frame.function.is_none();
    let shifted = stack[1..].iter().take_while(is_shifted).count();
    if shifted == 0 || !trap.function.as_ref().is_some_and(is_trap) {
        return;
    }
    for at in 1..shifted {
        let printed = stack[at].file.take().unwrap_or_default();
        let ends_place = |&(at, _): &(usize, &str)| {
            printed[..at].ends_with(|c: char| c.is_ascii_digit()) && printed[..at].contains(':')
        };
        let end = printed.match_indices(' ').find(ends_place);
        let (place, function) = printed.split_at(end.map_or(printed.len(), |(at, _)| at));
        stack[at].function = known(function);
        stack[at - 1].move_to(Frame::at(place));
    }
    let last = stack.remove(shifted);
    stack[shifted - 1].move_to(last);
}

fn split_module(text: &str) -> (&str, Option<(&str, u64)>) {
    let split = || {
        let (head, offset) = text.strip_suffix(')')?.rsplit_once('+')?;
        // The path may hold brackets of its own.
        let open = if head.starts_with("(/") {
            0
        } else {
            let before_drive = windows::find_path(head, '(').map(|at| at - 1);
            before_drive
                .or_else(|| head.rfind("(/"))
                .or_else(|| head.rfind('('))?
        };
        Some((
            head[..open].trim_end(),
            Some((&head[open + 1..], parse_hex(offset)?)),
        ))
    };
    split().unwrap_or((text, None))
}

/// Splits `function file:line`, where either half may hold spaces or be missing.
fn split_function(text: &str) -> (&str, &str) {
    if text.is_empty() || text.starts_with('/') || windows::starts_with_root(text) {
        return ("", text);
    } else if text.starts_with(TRAP_MESSAGE) {
        return (text, "");
    }
    let starts = [" /", " ./", " ../", r" .\", r" ..\"];
    let starts = starts
        .iter()
        .filter_map(|start| Some(text.find(start)? + 1));
    if let Some(at) = starts.chain(windows::find_path(text, ' ')).min() {
        return (&text[..at - 1], &text[at..]);
    }
    let Some((head, last)) = text.rsplit_once(' ') else {
        return (text, "");
    };
    let is_location =
        last == "<null>" || (last.contains(['.', ':']) && !last.contains([')', '>', ']']));
    if last.contains('\\')
        || split_bracketed_line(last).is_some_and(|(file, ..)| file.contains('.'))
    {
        (head, last)
    } else if !is_location || last.contains("::") {
        (text, "")
    } else if let Some(end) = head.rfind(')').filter(|&end| !head[end..].contains("::")) {
        let qualifiers = [" const", " volatile", " &&", " &"];
        let location = qualifiers.iter().fold(&text[end + 1..], |rest, word| {
            rest.strip_prefix(word)
                .filter(|rest| rest.starts_with(' '))
                .unwrap_or(rest)
        });
        (&text[..text.len() - location.len()], location)
    } else if head.contains(['<', ':']) || head.starts_with("operator") {
        (head, last)
    } else {
        text.split_once(' ').unwrap_or((head, last))
    }
}
