//! The sanitizers, and the sets of them that can share a program.

use std::collections::BTreeSet;
use std::fmt;
use std::str::FromStr;

use cgfuzz_base::error::Error;
use serde::{Deserialize, Serialize};

/// The variants are in alphabetical order, which is the order of a stored list.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Sanitizer {
    Address,
    Leak,
    Memory,
    Thread,
    Undefined,
}

impl Sanitizer {
    const ALL: [Self; 5] = [
        Self::Address,
        Self::Undefined,
        Self::Memory,
        Self::Thread,
        Self::Leak,
    ];

    /// As in `-fsanitize=`.
    pub fn name(self) -> &'static str {
        match self {
            Self::Address => "address",
            Self::Leak => "leak",
            Self::Memory => "memory",
            Self::Thread => "thread",
            Self::Undefined => "undefined",
        }
    }

    /// Whether it has shadow memory and intercepts libc. A program can have only one that does.
    pub(crate) fn is_exclusive(self) -> bool {
        matches!(self, Self::Address | Self::Memory | Self::Thread)
    }
}

impl fmt::Display for Sanitizer {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        out.write_str(self.name())
    }
}

/// A set of sanitizers that can share a program.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(try_from = "String", into = "String")]
pub struct Sanitizers(BTreeSet<Sanitizer>);

impl Sanitizers {
    /// The ones that `cgfuzz cc` uses unless its command line says otherwise.
    pub fn from_environment() -> Result<Self, Error> {
        match std::env::var("CGFUZZ_SANITIZE")
            .ok()
            .filter(|list| !list.is_empty())
        {
            Some(list) => list
                .parse()
                .map_err(|problem| Error::Usage(format!("CGFUZZ_SANITIZE: {problem}"))),
            None => Ok(Self::default()),
        }
    }

    pub fn none() -> Self {
        Self(BTreeSet::new())
    }

    pub(crate) fn matching(mut is_present: impl FnMut(Sanitizer) -> bool) -> Self {
        Self(
            Sanitizer::ALL
                .into_iter()
                .filter(|&sanitizer| is_present(sanitizer))
                .collect(),
        )
    }

    /// AddressSanitizer brings LeakSanitizer along.
    pub fn has(&self, sanitizer: Sanitizer) -> bool {
        self.0.contains(&sanitizer)
            || sanitizer == Sanitizer::Leak && self.0.contains(&Sanitizer::Address)
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// One of `wanted` that this set does not have.
    pub fn first_missing(&self, wanted: &Self) -> Option<Sanitizer> {
        wanted.iter().find(|&sanitizer| !self.has(sanitizer))
    }

    pub fn includes(&self, wanted: &Self) -> bool {
        self.first_missing(wanted).is_none()
    }

    pub fn iter(&self) -> impl Iterator<Item = Sanitizer> + '_ {
        self.0.iter().copied()
    }

    pub fn names(&self) -> impl Iterator<Item = &'static str> + '_ {
        self.iter().map(Sanitizer::name)
    }

    /// Whether these sanitizers can report a read or a computation whose result is unused. The build must
    /// then keep the optimizer from removing such code.
    pub(crate) fn checks_accesses(&self) -> bool {
        self.has(Sanitizer::Address) || self.has(Sanitizer::Undefined)
    }

    /// Whether a sanitizer already intercepts `strcmp` and the like. If none does, the build has to wrap
    /// those functions itself in order to log their arguments.
    pub(crate) fn intercepts_comparisons(&self) -> bool {
        self.iter().any(Sanitizer::is_exclusive)
    }
}

impl Default for Sanitizers {
    fn default() -> Self {
        Self([Sanitizer::Address, Sanitizer::Undefined].into())
    }
}

impl FromStr for Sanitizers {
    type Err = String;

    fn from_str(list: &str) -> Result<Self, String> {
        if list == "none" {
            return Ok(Self::none());
        }
        let known = |word: &str| {
            Sanitizer::ALL
                .into_iter()
                .find(|sanitizer| sanitizer.name() == word.trim())
                .ok_or_else(|| {
                    let names = Sanitizer::ALL.map(Sanitizer::name).join(", ");
                    format!("`{word}` is no sanitizer; list some of {names}, or give none")
                })
        };
        let set = Self(list.split(',').map(known).collect::<Result<_, _>>()?);
        if set
            .iter()
            .filter(|sanitizer| sanitizer.is_exclusive())
            .count()
            > 1
        {
            return Err(
                "address, memory and thread cannot share a program; make one build for each"
                    .to_owned(),
            );
        }
        Ok(set)
    }
}

impl TryFrom<String> for Sanitizers {
    type Error = String;

    fn try_from(list: String) -> Result<Self, String> {
        list.parse()
    }
}

impl From<Sanitizers> for String {
    fn from(set: Sanitizers) -> Self {
        set.to_string()
    }
}

impl fmt::Display for Sanitizers {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        let names: Vec<_> = self.names().collect();
        out.write_str(&if names.is_empty() {
            "none".to_owned()
        } else {
            names.join(",")
        })
    }
}
