//! Compiles a source that the plain compiler accepts and the instrumenting one does not.
//!
//! Instrumented code raises warnings of its own, which `-Werror` makes errors. UBSan's checks turn constant
//! expressions into others, and inline assembly may need the registers that ASan and the frame pointer take.

use std::ffi::OsString;
use std::process::Output;

use cgfuzz_base::error::{Context, Result};
use memchr::memmem;

use super::Compiler;
use super::arguments::{Arguments, Product};
use super::staged::Compilation;

/// Flags to add, and what the source then goes without.
struct Concession {
    flags: &'static str,
    loses: Option<&'static str>,
}

/// The least first. The last is only for an object, since a program must have the sanitizer that it names.
const CONCESSIONS: [Concession; 4] = [
    Concession {
        flags: "-w",
        loses: None,
    },
    Concession {
        flags: "-w -fomit-frame-pointer",
        loses: Some("frame pointers"),
    },
    Concession {
        flags: "-w -fno-sanitize=undefined,float-cast-overflow -fdelete-null-pointer-checks",
        loses: Some("UBSan"),
    },
    Concession {
        flags: "-w -fno-sanitize=address,undefined,float-cast-overflow -fdelete-null-pointer-checks \
                -fomit-frame-pointer",
        loses: Some("ASan and UBSan"),
    },
];

/// `attempt` runs the instrumented command with further flags. If no concession helps, the first errors stand.
pub(super) fn compile(
    compiler: &Compiler,
    arguments: &Arguments,
    attempt: impl Fn(&[OsString]) -> Result<Output>,
) -> Result<Output> {
    let first = attempt(&[])?;
    if first.status.success() || has_failed_to_link(&first) || !is_valid(compiler, arguments)? {
        return Ok(first);
    }
    let count = CONCESSIONS.len() - usize::from(arguments.product() != Product::Unlinked);
    for concession in &CONCESSIONS[..count] {
        let flags: Vec<_> = concession
            .flags
            .split_whitespace()
            .map(Into::into)
            .collect();
        let mut next = attempt(&flags)?;
        if let Some(lost) = concession.loses.filter(|_| next.status.success()) {
            next.stderr.extend(warning(&first, lost).bytes());
        }
        if next.status.success() || has_failed_to_link(&next) {
            return Ok(next);
        }
    }
    Ok(first)
}

fn warning(failed: &Output, lost: &str) -> String {
    let errors = String::from_utf8_lossy(&failed.stderr);
    let error = errors.lines().find(|line| line.contains("error"));
    format!(
        "cgfuzz: warning: compiled without {lost}, to get past this: {}\n",
        error.unwrap_or("the compiler failed")
    )
}

fn has_failed_to_link(failed: &Output) -> bool {
    ["ld returned", "linker command failed"]
        .iter()
        .any(|words| memmem::find(&failed.stderr, words.as_bytes()).is_some())
}

/// Whether the plain compiler accepts each of the sources.
fn is_valid(compiler: &Compiler, arguments: &Arguments) -> Result<bool> {
    let line = Compilation::of(&arguments.kept);
    let folder = tempfile::tempdir().to("make a folder in", std::env::temp_dir())?;
    for source in &line.sources {
        let mut plain = line.flags.clone();
        plain.extend(compiler.is_clang().then(|| "-Qunused-arguments".into()));
        plain.extend([
            "-x".into(),
            source.language.clone(),
            source.path.clone().into(),
        ]);
        plain.extend([
            "-c".into(),
            "-o".into(),
            folder.path().join("plain.o").into(),
        ]);
        if !compiler.run(&plain)?.status.success() {
            return Ok(false);
        }
    }
    Ok(!line.sources.is_empty() && !arguments.reads_stdin())
}
