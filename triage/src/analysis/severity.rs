//! How much harm a bug can do, judged from its report alone.

use std::fmt;

use serde::{Deserialize, Serialize};

use crate::report::{Access, HEAP_CORRUPTION, Report};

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

impl fmt::Display for Severity {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        out.pad(match self {
            Self::Low => "low",
            Self::Medium => "medium",
            Self::High => "high",
            Self::Critical => "critical",
        })
    }
}

pub(super) fn assess(report: &Report) -> (Severity, &'static str) {
    use Severity::{Critical, High, Low, Medium};
    let class = report.class.as_str();
    let writes = report.access == Some(Access::Write);
    let is_overflow = class.contains("-buffer-")
        || matches!(class, "container-overflow" | "intra-object-overflow");
    match class {
        "RecursionError" | "stack-overflow" => {
            (Medium, "the stack runs out, which stops the program")
        }
        "MemoryError"
        | "out-of-memory"
        | "allocation-size-too-big"
        | "calloc-overflow"
        | "reallocarray-overflow" => (Low, "an input can exhaust memory"),
        _ if report.python && report.operation.is_some() => {
            (Medium, "a request makes the service fail")
        }
        _ if report.python => (
            Medium,
            "an exception that nothing catches stops the program",
        ),
        "null-dereference" | "invalid-null-argument" => (
            Medium,
            "an access near null stops the program but corrupts nothing",
        ),
        "segv" if report.access == Some(Access::Execute) => {
            (Critical, "a jump to an invalid address")
        }
        "stack-smashing" => (
            Critical,
            "a write ran over a stack frame towards its return address",
        ),
        "double-free" => (Critical, "freeing twice corrupts the allocator"),
        "heap-use-after-free" if writes => (Critical, "a write to freed memory"),
        "heap-use-after-free" => (High, "a read of freed memory"),
        "stack-use-after-return" | "stack-use-after-scope" => {
            (High, "an access to a variable that no longer exists")
        }
        "segv" if writes => (High, "a write to a wild address"),
        "segv" if report.access.is_some() => (Medium, "a read from a wild address"),
        "segv" => (Medium, "an invalid access, of unknown kind"),
        _ if is_overflow && writes => (High, "a write out of bounds can corrupt memory"),
        _ if is_overflow => (Medium, "a read out of bounds can disclose memory"),
        "unknown-crash" | "use-after-poison" | "tag-mismatch" if writes => {
            (High, "a write to memory that is off limits")
        }
        "unknown-crash" | "use-after-poison" | "tag-mismatch" => {
            (Medium, "a read of memory that is off limits")
        }
        "fortify-abort" | "negative-size-param" => (High, "a copy larger than its buffer"),
        "bad-free" => (
            High,
            "freeing what was not allocated corrupts the allocator",
        ),
        "abort" if report.detail == HEAP_CORRUPTION => {
            (High, "the allocator found its records overwritten")
        }
        "dynamic-type-mismatch" | "cfi-bad-type" => (High, "an object is used as another type"),
        "alloc-dealloc-mismatch" | "new-delete-type-mismatch" => {
            (Medium, "memory is released in the wrong way")
        }
        "index-out-of-bounds" | "insufficient-object-size" => {
            (Medium, "an access outside its array or object")
        }
        _ if class.ends_with("-param-overlap") => {
            (Medium, "a copy between overlapping ranges garbles data")
        }
        "use-of-uninitialized-value" => (
            Medium,
            "uninitialized memory steers the program or leaks out",
        ),
        "data-race" => (
            Medium,
            "threads use the same memory without synchronization",
        ),
        "unreachable" | "missing-return" => (
            Medium,
            "execution runs into code that the compiler left out",
        ),
        "assertion-failure" | "abort" | "panic" | "uncaught-exception" | "divide-by-zero" => {
            (Medium, "an input can stop the program")
        }
        "server-error" | "dropped-connection" => (Medium, "a request makes the service fail"),
        "service-died" => (High, "a request can stop the service for all its users"),
        "spec-violation" => (Low, "a reply breaks the service's description"),
        "memory-leak" => (Low, "memory is never freed"),
        "timeout" => (Low, "an input can keep the program busy"),
        "unexpected-exit" => (Low, "an input makes the program exit"),
        _ if report.sanitizer.as_deref() == Some("undefined") => {
            (Low, "undefined behaviour that touches no memory")
        }
        _ => (Medium, "a failure whose effect is not known"),
    }
}
