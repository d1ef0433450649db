//! The reasons for which a run shows nothing about a build, and how each is told to the user.

use std::fmt;

use crate::store::{CorpusUse, Reach};
use cgfuzz_base::text::{name_some, printable};

/// Why a run without failures proves nothing about a build.
#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Problem {
    NoInputRan,
    StartingInputsNotRun,
    NoMutantRan,
    NothingToReplay,
    /// The check of the build's health was cut short.
    NotExamined,
    EveryInputFails,
    EveryInputRejected,
    /// The coverage does not react to the input. `complaint` is what the program printed about it.
    Inert {
        complaint: String,
    },
    /// A target without coverage exits with the same error for every input.
    EndsAlike {
        status: i32,
        complaint: String,
    },
    Uninstrumented {
        parts: Vec<String>,
        /// cgfuzz has run the build itself, from a clean copy and with its own `CC`.
        is_project_build: bool,
    },
    /// The leak check does not work. The text gives the cause and the fix.
    LeaksUnchecked(String),
    /// A service answers no request with a success. The text describes its replies.
    NothingSucceeds(String),
    /// The corpus reaches far less than it did in the last healthy run.
    Collapsed {
        now: usize,
        then: usize,
        unit: &'static str,
        corpus: String,
    },
}

impl Problem {
    pub fn collapsed(now: Reach, then: Reach, unit: &'static str, corpus: &CorpusUse) -> Self {
        Self::Collapsed {
            now: now.covered,
            then: then.covered,
            unit,
            corpus: corpus.folder.display().to_string(),
        }
    }

    /// Whether this is a problem that `--allow-inert` excuses.
    pub fn is_excused_by_allow_inert(&self) -> bool {
        match self {
            Self::Inert { .. } | Self::Uninstrumented { .. } | Self::Collapsed { .. } => true,
            // A shell exits with 126 or 127 when it cannot start the program, which is never intended.
            Self::EndsAlike { status, .. } => !matches!(status, 126 | 127),
            _ => false,
        }
    }
}

/// The first problem that `--allow-inert`, if it is given, does not cover.
pub fn first_unexcused(
    candidates: impl IntoIterator<Item = Option<Problem>>,
    allows_inert: bool,
) -> Option<Problem> {
    candidates
        .into_iter()
        .flatten()
        .find(|problem| !(allows_inert && problem.is_excused_by_allow_inert()))
}

fn quoted(complaint: &str) -> String {
    if complaint.is_empty() {
        String::new()
    } else {
        format!(" (it says: {})", printable(complaint))
    }
}

impl fmt::Display for Problem {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::NoInputRan => write!(
                out,
                "there was no time to fuzz it: the run ended before its first input; raise --time"
            ),
            Self::StartingInputsNotRun => {
                write!(
                    out,
                    "its starting inputs took all its time, and not all of them ran; raise --time"
                )
            }
            Self::NoMutantRan => write!(out, "its starting inputs took all its time; raise --time"),
            Self::NothingToReplay => write!(
                out,
                "it has no corpus, seed or finding to replay; restore the state folder, or fuzz it first"
            ),
            Self::NotExamined => {
                write!(
                    out,
                    "there was no time to see whether inputs reach its code; raise --time"
                )
            }
            Self::EveryInputFails => {
                write!(
                    out,
                    "every input failed, so nothing behind that bug was fuzzed; fix it first"
                )
            }
            Self::EveryInputRejected => write!(
                out,
                "the harness rejected every input by returning -1; give it a seed that it accepts, or mend its set-up"
            ),
            Self::Inert { complaint } => write!(
                out,
                "the coverage does not react to the input{}; check that the program reads it (--input, @@, its \
                 arguments and its files) and that the code under test is instrumented",
                quoted(complaint)
            ),
            Self::EndsAlike { status, complaint } => write!(
                out,
                "it exits with status {status} whatever the input{}; check its arguments and its files, or give \
                 it a seed that it accepts",
                quoted(complaint)
            ),
            Self::Uninstrumented {
                parts,
                is_project_build: true,
            } => write!(
                out,
                "the code under test has no instrumentation: {}; the project's build names its own compiler for \
                 that, or takes it ready-made. Have it use CC and CXX: drop the line that sets the compiler, or \
                 give `project-flags` that skip it",
                name_some(parts)
            ),
            Self::Uninstrumented { parts, .. } => write!(
                out,
                "the code under test has no instrumentation: {}; rebuild that from a clean tree (`make clean`), with CC='cgfuzz cc'",
                name_some(parts)
            ),
            Self::LeaksUnchecked(sentence) | Self::NothingSucceeds(sentence) => {
                out.write_str(sentence)
            }
            Self::Collapsed {
                now,
                then,
                unit,
                corpus,
            } => write!(
                out,
                "its corpus reaches {now} {unit}, and reached {then} in the last healthy run; mend what stops the \
                 inputs, or if they no longer fit the code, move {corpus} away"
            ),
        }?;
        if self.is_excused_by_allow_inert() {
            out.write_str(". If it is meant to be so, give allow-inert")?;
        }
        Ok(())
    }
}
