//! What stands for a secret in a stored command or input: `${cgfuzz-secret:NAME}`, with `:SPELLING` if it
//! was encoded, and then `:START-END` if only a piece was there.

use std::fmt;
use std::ops::Range;

use super::spelling::{PLAIN, SPELLINGS};
use crate::error::{Error, Result};
use crate::files::MAX_INPUT;

pub(super) const START: &str = "${cgfuzz-secret:";
const LONGEST: usize = 256;

#[derive(Clone, Copy, PartialEq, Eq)]
enum Holder {
    Command,
    Input,
}

impl fmt::Display for Holder {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        out.write_str(match self {
            Self::Command => "the recorded command",
            Self::Input => "the input",
        })
    }
}

pub(super) struct Reference<'a> {
    pub name: &'a str,
    pub spelling: &'a str,
    pub piece: Option<Range<usize>>,
}

impl fmt::Display for Reference<'_> {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self {
            name,
            spelling,
            piece,
        } = self;
        match piece {
            Some(piece) => write!(
                out,
                "{START}{name}:{spelling}:{}-{}}}",
                piece.start, piece.end
            ),
            None if *spelling == PLAIN => write!(out, "{START}{name}}}"),
            None => write!(out, "{START}{name}:{spelling}}}"),
        }
    }
}

impl<'a> Reference<'a> {
    /// Parses the bytes after `START`. Returns the reference and the bytes after its closing brace.
    fn parse(bytes: &'a [u8]) -> Option<(Self, &'a [u8])> {
        let end = bytes.iter().take(LONGEST).position(|&byte| byte == b'}')?;
        let mut fields = std::str::from_utf8(&bytes[..end]).ok()?.splitn(3, ':');
        let name = fields.next().filter(|name| is_name(name))?;
        let spelling = fields.next().unwrap_or(PLAIN);
        let piece = match fields.next() {
            Some(range) => {
                let (start, end) = range.split_once('-')?;
                Some(start.parse().ok()?..end.parse().ok()?)
            }
            None => None,
        };
        Some((
            Self {
                name,
                spelling,
                piece,
            },
            &bytes[end + 1..],
        ))
    }

    fn bytes(&self, holder: Holder) -> Result<Vec<u8>> {
        let name = self.name;
        let missing = || {
            Error::Usage(format!(
                "{holder} held a secret, which is not stored; set the environment variable {name} to it"
            ))
        };
        let known = super::known().value_of(name).map(str::to_owned);
        let set = || {
            std::env::var(name)
                .ok()
                .filter(|value| !value.trim().is_empty())
        };
        let value = known.or_else(set).ok_or_else(missing)?;
        super::learn_credential(name, &value);
        let spelling = SPELLINGS
            .iter()
            .find(|known| known.name == self.spelling)
            .ok_or_else(missing)?;
        let bytes = (spelling.spell)(&value).into_bytes();
        let bytes = bytes
            .get(self.piece.clone().unwrap_or(0..bytes.len()))
            .ok_or_else(missing)?;
        // An untrusted input could use a reference to copy a variable into a stored file. So the value is
        // filled in only if storing the input would turn it into a reference again.
        if holder == Holder::Input
            && !super::known()
                .conceal_input(bytes)
                .starts_with(START.as_bytes())
        {
            return Err(Error::Usage(format!(
                "the input refers to {name}, whose value is too short or too plain to be kept out of files"
            )));
        }
        Ok(bytes.to_vec())
    }
}

fn is_name(name: &str) -> bool {
    !name.is_empty()
        && name
            .bytes()
            .all(|byte| byte.is_ascii_alphanumeric() || byte == b'_')
}

fn fill_in(mut rest: &[u8], holder: Holder) -> Result<Vec<u8>> {
    let mut filled = Vec::with_capacity(rest.len());
    while let Some(at) = memchr::memmem::find(rest, START.as_bytes()) {
        let (before, after) = rest.split_at(at + START.len());
        if let Some((reference, after)) = Reference::parse(after) {
            filled.extend_from_slice(&before[..at]);
            filled.extend(reference.bytes(holder)?);
            rest = after;
        } else {
            filled.extend_from_slice(before);
            rest = after;
        }
        if filled.len() > MAX_INPUT {
            return Err(Error::Usage(format!(
                "{holder} is too large once its secrets are filled in"
            )));
        }
    }
    filled.extend_from_slice(rest);
    Ok(filled)
}

/// A recorded command or argument as it was given. The error names the variable that is missing.
pub fn reveal(command: &str) -> Result<String> {
    Ok(String::from_utf8_lossy(&fill_in(command.as_bytes(), Holder::Command)?).into_owned())
}

/// A stored input as it was when it failed.
pub fn reveal_input(input: &[u8]) -> Result<Vec<u8>> {
    fill_in(input, Holder::Input)
}

/// Each reference in `text` to a whole, unencoded secret, with the name of its variable.
pub fn plain_references(text: &str) -> impl Iterator<Item = (String, &str)> {
    let references = text
        .split(START)
        .skip(1)
        .filter_map(|rest| Some(Reference::parse(rest.as_bytes())?.0));
    let plain =
        references.filter(|reference| reference.spelling == PLAIN && reference.piece.is_none());
    plain.map(|reference| (reference.to_string(), reference.name))
}
