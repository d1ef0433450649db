//! `--check`: slower builds of a target, usually with sanitizers, that rerun inputs with a new set of edges.

use std::path::{Path, PathBuf};

use anyhow::{Result, bail, ensure};
use cgfuzz_base::console::Console;
use cgfuzz_runner::Sanitizers;
use cgfuzz_runner::build;
use cgfuzz_triage::cli::options::TargetOptions;
use cgfuzz_triage::cli::project::ProjectOptions;
use cgfuzz_triage::subject::{Subject, default_name};

/// The sanitizers that a `--check` lists, or `None` if it names a file.
pub fn sanitizers_in(check: &Path) -> Option<Sanitizers> {
    check.to_str().filter(|_| !check.is_file())?.parse().ok()
}

/// The sanitizers that are asked of the build that is fuzzed. Beside `--check`, the default is none.
pub fn fuzzed_sanitizers(options: &TargetOptions, checks: &[PathBuf]) -> Option<Sanitizers> {
    let is_checked = options.is_compiled() && !checks.is_empty();
    options
        .sanitize
        .clone()
        .or(is_checked.then(Sanitizers::none))
}

/// Returns the build that is fuzzed, and the builds of `--check`.
pub fn open_builds(
    options: &TargetOptions,
    checks: &[PathBuf],
    seeds: &[&[u8]],
    console: &mut Console,
) -> Result<(Subject, Vec<Subject>)> {
    let is_source = options.is_compiled();
    if let Some(list) = checks.iter().find_map(|check| sanitizers_in(check)) {
        ensure!(
            is_source,
            "--check {list} needs a C, C++ or Rust source file as --target; for a program, name its other build"
        );
    }
    // Beside a source file, a bare word that names no file is more likely a misspelt sanitizer than a program.
    for check in checks.iter().filter(|check| is_source && !check.exists()) {
        let word = check.to_string_lossy();
        if !word.contains('/')
            && let Err(problem) = word.parse::<Sanitizers>()
        {
            bail!("--check {word} names no file, and {problem}");
        }
    }
    let mut options = options.clone();
    options.sanitize = fuzzed_sanitizers(&options, checks);
    let fast = options.open(console, seeds)?;
    ensure!(
        checks.is_empty() || fast.target.has_edges(),
        "--check chooses inputs by their edges, and --target reports none; build it with `cgfuzz build --sanitize none`"
    );
    let mut builds: Vec<Subject> = Vec::new();
    for check in checks {
        let mut build = options_of(check, &options, &fast).open(console, seeds)?;
        build.check_of = Some(fast.name.clone());
        let is_repeat = |other: &Subject| {
            other.name == build.name
                || other.target.artifact.program == build.target.artifact.program
                    && other.target.spec.sanitize == build.target.spec.sanitize
        };
        ensure!(
            !builds.iter().chain([&fast]).any(is_repeat),
            "--check {} names a build for the second time",
            check.display()
        );
        if build.target.artifact.sanitizers == Sanitizers::none() {
            console.warn(&format!(
                "--check {} has no sanitizer, so it sees little more than the target",
                check.display()
            ));
        }
        builds.push(build);
    }
    Ok((fast, builds))
}

/// A checking build is a target of its own in the records, so that its findings are replayed on it.
fn options_of(check: &Path, fast_options: &TargetOptions, fast: &Subject) -> TargetOptions {
    let mut options = fast_options.clone();
    options.input = fast.target.spec.input;
    options.port.clone_from(&fast.target.spec.port);
    options.coverage = false;
    options.sanitize = sanitizers_in(check);
    if let Some(list) = &options.sanitize {
        options.name = Some(format!(
            "{}+{}",
            fast.name,
            list.names().collect::<Vec<_>>().join("+")
        ));
    } else {
        options.name = options
            .name
            .map(|name| format!("{name}+{}", default_name(check)));
        options.target = Some(check.to_owned());
        if !build::is_source(check) {
            options.cflags.clear();
            options.project = ProjectOptions::default();
        }
    }
    options
}
