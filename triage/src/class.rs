//! The classes of failure, in one table with all that the rules know about each.
//!
//! Reports, diagnoses and records store a class as its "word", a string such as `heap-buffer-overflow`. Code
//! that depends on the class parses that word with [`Class::of`], and matches on the result.

use std::fmt;

use serde::{Deserialize, Serialize};

use Family::{MemoryAccess, Recursion};
use Severity::{Critical, High, Low, Medium};

/// How urgent a bug is. Later variants sort higher.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
#[non_exhaustive]
pub enum Severity {
    /// Wasted resources, or undefined behaviour that touches no memory.
    Low,
    /// The program stops, or computes with bad data.
    Medium,
    /// Memory can be disclosed or corrupted.
    High,
    /// Control flow or the allocator is within an input's reach.
    Critical,
}

/// Written by hand, since the derived form would make `--help` list each variant's comment.
impl clap::ValueEnum for Severity {
    fn value_variants<'a>() -> &'a [Self] {
        &[Self::Low, Self::Medium, Self::High, Self::Critical]
    }

    fn to_possible_value(&self) -> Option<clap::builder::PossibleValue> {
        Some(clap::builder::PossibleValue::new(self.word()))
    }
}

impl Severity {
    fn word(self) -> &'static str {
        match self {
            Self::Low => "low",
            Self::Medium => "medium",
            Self::High => "high",
            Self::Critical => "critical",
        }
    }
}

impl fmt::Display for Severity {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        out.pad(self.word())
    }
}

/// A severity, and the reason that is shown with it.
pub(crate) type Harm = (Severity, &'static str);

/// A limit that the user sets on a run.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Limit {
    Time,
    Memory,
}

/// A group of classes that one bug can show as. A finding's id uses the family's word, not the class's.
#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(crate) enum Family {
    /// A faulty access, whose class depends on where it happens to land.
    #[default]
    MemoryAccess,
    Recursion,
    /// The family that is named after this class.
    Of(Class),
}

impl Family {
    pub fn of(word: &str) -> Self {
        let named = [MemoryAccess, Recursion]
            .into_iter()
            .find(|family| family.word() == word);
        named.unwrap_or_else(|| Self::Of(Class::of(word)))
    }

    pub fn word(&self) -> &str {
        match self {
            MemoryAccess => "memory-access",
            Recursion => "recursion",
            Self::Of(class) => class.word(),
        }
    }
}

/// What is known about one class: its row in the `classes!` table below.
#[derive(Default)]
pub(crate) struct Facts {
    /// `None` if the class alone does not determine the severity.
    pub harm: Option<Harm>,
    /// Replaces `harm` if the faulty access was a write.
    pub harm_of_write: Option<Harm>,
    /// The number in the Common Weakness Enumeration.
    pub cwe: Option<u32>,
    /// The limit that the run went over. Such a failure depends on the options and on the machine's
    /// load, so the pipeline repeats the run, and the gate can be told to let it pass.
    pub limit: Option<Limit>,
    /// A number left its range. That is mended where it is computed, more often than where it is read.
    pub is_arithmetic: bool,
    /// `None` for a class that has a family of its own.
    family: Option<Family>,
}

fn row() -> Facts {
    Facts::default()
}

fn harm(severity: Severity, reason: &'static str) -> Facts {
    Facts {
        harm: Some((severity, reason)),
        ..row()
    }
}

impl Facts {
    fn on_write(mut self, severity: Severity, reason: &'static str) -> Self {
        self.harm_of_write = Some((severity, reason));
        self
    }

    fn cwe(mut self, number: u32) -> Self {
        self.cwe = Some(number);
        self
    }

    fn limit(mut self, limit: Limit) -> Self {
        self.limit = Some(limit);
        self
    }

    fn arithmetic(mut self) -> Self {
        self.is_arithmetic = true;
        self
    }

    fn family(mut self, family: Family) -> Self {
        self.family = Some(family);
        self
    }
}

/// Makes the enum and its conversions from rows of `Variant "word" => facts`.
macro_rules! classes {
    ($($variant:ident $word:literal => $facts:expr,)*) => {
        /// The kind of a failure.
        #[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
        pub enum Class {
            $($variant,)*
            /// A word that the table lacks, such as a Python exception or a sanitizer's new check.
            Other(String),
        }

        impl Class {
            pub fn of(word: &str) -> Self {
                match word {
                    $($word => Self::$variant,)*
                    _ => Self::Other(word.to_owned()),
                }
            }

            pub fn word(&self) -> &str {
                match self {
                    $(Self::$variant => $word,)*
                    Self::Other(word) => word,
                }
            }

            pub(crate) fn facts(&self) -> Facts {
                match self {
                    $(Self::$variant => $facts,)*
                    // Sanitizers compose these words from a region or a function's name.
                    Self::Other(word) if word.contains("-buffer-") => out_of_bounds(),
                    Self::Other(word) if word.ends_with("-param-overlap") => {
                        harm(Medium, "a copy between overlapping ranges garbles data").family(MemoryAccess)
                    }
                    Self::Other(_) if self.is_signal() => harm(Medium, STOPS),
                    Self::Other(_) => row(),
                }
            }
        }
    };
}

fn out_of_bounds() -> Facts {
    harm(Medium, "a read out of bounds can disclose memory")
        .on_write(High, "a write out of bounds can corrupt memory")
        .family(MemoryAccess)
}

fn off_limits() -> Facts {
    harm(Medium, "a read of memory that is off limits")
        .on_write(High, "a write to memory that is off limits")
        .family(MemoryAccess)
}

const NEAR_NULL: &str = "an access near null stops the program but corrupts nothing";
const DEAD_VARIABLE: &str = "an access to a variable that no longer exists";
const OUTSIDE_OBJECT: &str = "an access outside its array or object";
const LARGE_COPY: &str = "a copy larger than its buffer";
const WRONG_RELEASE: &str = "memory is released in the wrong way";
const WRONG_TYPE: &str = "an object is used as another type";
const OMITTED_CODE: &str = "execution runs into code that the compiler left out";
const NO_STACK: &str = "the stack runs out, which stops the program";
const NO_MEMORY: &str = "an input can exhaust memory";
const STOPS: &str = "an input can stop the program";
pub(crate) const SERVICE_FAILS: &str = "a request makes the service fail";

classes! {
    HeapBufferOverflow "heap-buffer-overflow" => out_of_bounds().cwe(119),
    StackBufferOverflow "stack-buffer-overflow" => out_of_bounds().cwe(119),
    GlobalBufferOverflow "global-buffer-overflow" => out_of_bounds().cwe(119),
    ContainerOverflow "container-overflow" => out_of_bounds(),
    IntraObjectOverflow "intra-object-overflow" => out_of_bounds(),
    UnknownCrash "unknown-crash" => off_limits(),
    UseAfterPoison "use-after-poison" => off_limits(),
    TagMismatch "tag-mismatch" => off_limits(),
    Segv "segv" => harm(Medium, "an invalid access, of unknown kind")
        .on_write(High, "a write to a wild address").family(MemoryAccess),
    NullDereference "null-dereference" => harm(Medium, NEAR_NULL).family(MemoryAccess).cwe(476),
    InvalidNullArgument "invalid-null-argument" => harm(Medium, NEAR_NULL).family(MemoryAccess),
    StackUseAfterReturn "stack-use-after-return" => harm(High, DEAD_VARIABLE).family(MemoryAccess),
    StackUseAfterScope "stack-use-after-scope" => harm(High, DEAD_VARIABLE).family(MemoryAccess),
    IndexOutOfBounds "index-out-of-bounds" => harm(Medium, OUTSIDE_OBJECT).family(MemoryAccess).cwe(129),
    InsufficientObjectSize "insufficient-object-size" => harm(Medium, OUTSIDE_OBJECT).family(MemoryAccess),
    FortifyAbort "fortify-abort" => harm(High, LARGE_COPY).family(MemoryAccess),
    NegativeSizeParam "negative-size-param" => harm(High, LARGE_COPY).family(MemoryAccess),
    StackSmashing "stack-smashing" =>
        harm(Critical, "a write ran over a stack frame towards its return address").cwe(119),

    HeapUseAfterFree "heap-use-after-free" =>
        harm(High, "a read of freed memory").on_write(Critical, "a write to freed memory").cwe(416),
    DoubleFree "double-free" => harm(Critical, "freeing twice corrupts the allocator").cwe(415),
    BadFree "bad-free" => harm(High, "freeing what was not allocated corrupts the allocator"),
    AllocDeallocMismatch "alloc-dealloc-mismatch" => harm(Medium, WRONG_RELEASE).family(Family::Of(Class::BadFree)),
    NewDeleteTypeMismatch "new-delete-type-mismatch" => harm(Medium, WRONG_RELEASE).family(Family::Of(Class::BadFree)),
    MemoryLeak "memory-leak" => harm(Low, "memory is never freed").cwe(401),
    UseOfUninitializedValue "use-of-uninitialized-value" =>
        harm(Medium, "uninitialized memory steers the program or leaks out").cwe(457),
    DataRace "data-race" => harm(Medium, "threads use the same memory without synchronization").cwe(362),
    LockOrderInversion "lock-order-inversion" => row(),

    Timeout "timeout" => harm(Low, "an input can keep the program busy").limit(Limit::Time).cwe(400),
    OutOfMemory "out-of-memory" => harm(Low, NO_MEMORY).limit(Limit::Memory).cwe(400),
    AllocationSizeTooBig "allocation-size-too-big" => harm(Low, NO_MEMORY).family(Family::Of(Class::OutOfMemory)),
    CallocOverflow "calloc-overflow" => harm(Low, NO_MEMORY).family(Family::Of(Class::OutOfMemory)),
    ReallocarrayOverflow "reallocarray-overflow" => harm(Low, NO_MEMORY).family(Family::Of(Class::OutOfMemory)),
    StackOverflow "stack-overflow" => harm(Medium, NO_STACK).family(Recursion).cwe(674),

    Abort "abort" => harm(Medium, STOPS),
    AssertionFailure "assertion-failure" => harm(Medium, STOPS).cwe(617),
    Panic "panic" => harm(Medium, STOPS).cwe(248),
    UncaughtException "uncaught-exception" => harm(Medium, STOPS).cwe(248),
    DivideByZero "divide-by-zero" => harm(Medium, STOPS).arithmetic().cwe(369),
    UnexpectedExit "unexpected-exit" => harm(Low, "an input makes the program exit"),
    Unknown "unknown" => row(),

    // Most of UBSan's checks need no row, since the sanitizer alone decides their severity.
    SignedIntegerOverflow "signed-integer-overflow" => row().arithmetic().cwe(190),
    FloatCastOverflow "float-cast-overflow" => row().arithmetic(),
    InvalidShift "invalid-shift" => row().arithmetic(),
    DynamicTypeMismatch "dynamic-type-mismatch" => harm(High, WRONG_TYPE),
    TypeAliasingViolation "type-aliasing-violation" => harm(Low, "memory is accessed as another type than it has"),
    CfiBadType "cfi-bad-type" => harm(High, WRONG_TYPE),
    Unreachable "unreachable" => harm(Medium, OMITTED_CODE),
    MissingReturn "missing-return" => harm(Medium, OMITTED_CODE),

    // Python exceptions have a row only if some code matches on them. `error` is `struct.error`.
    RecursionError "RecursionError" => harm(Medium, NO_STACK).family(Recursion),
    MemoryError "MemoryError" => harm(Low, NO_MEMORY),
    AssertionError "AssertionError" => row(),
    SystemExit "SystemExit" => row(),
    IndexError "IndexError" => row(),
    KeyError "KeyError" => row(),
    StructError "error" => row(),

    ServerError "server-error" => harm(Medium, SERVICE_FAILS),
    DroppedConnection "dropped-connection" => harm(Medium, SERVICE_FAILS),
    ServiceDied "service-died" => harm(High, "a request can stop the service for all its users"),
    SpecViolation "spec-violation" => harm(Low, "a reply breaks the service's description"),
}

impl Class {
    pub(crate) fn family(&self) -> Family {
        self.facts()
            .family
            .unwrap_or_else(|| Family::of(self.word()))
    }

    /// Whether it is named after a signal that has no other class, as `sigpipe` and `sig34` are.
    pub(crate) fn is_signal(&self) -> bool {
        let name = self.word().strip_prefix("sig").unwrap_or_default();
        !name.is_empty()
            && name
                .bytes()
                .all(|byte| byte.is_ascii_lowercase() || byte.is_ascii_digit())
    }

    pub(crate) fn is_arithmetic(&self) -> bool {
        self.facts().is_arithmetic
    }

    /// Whether the run went over `--timeout` or `--memory-limit`.
    pub(crate) fn is_over_limit(&self) -> bool {
        self.facts().limit.is_some()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_word_that_the_table_lacks_keeps_its_spelling_and_follows_the_rules_for_its_shape() {
        for (word, family, severity) in [
            (
                "dynamic-stack-buffer-overflow",
                "memory-access",
                Some(Medium),
            ),
            ("memcpy-param-overlap", "memory-access", Some(Medium)),
            ("YAMLError", "YAMLError", None),
        ] {
            let class = Class::of(word);
            assert_eq!(class.word(), word);
            assert_eq!(class.family().word(), family);
            assert_eq!(class.facts().harm.map(|(severity, _)| severity), severity);
        }
    }
}
