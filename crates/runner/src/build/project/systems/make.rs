//! Autotools and plain make. Both build among the copied sources, since few such projects work from another folder.

use std::collections::BTreeSet;
use std::ffi::OsStr;
use std::fs;
use std::path::Path;
use std::sync::LazyLock;

use cgfuzz_base::text::pattern;
use regex::Regex;

use super::{BuildSystem, configure_with, is_installed, jobs};
use crate::build::Language;
use crate::build::project::workspace::{Outcome, Workspace, text_of};

/// Autoconf only warns of an option that a project does not have.
const AUTOCONF_OPTIONS: [&str; 8] = [
    "--disable-option-checking",
    "--disable-shared",
    "--enable-static",
    "--disable-tests",
    "--disable-examples",
    "--disable-doc",
    "--disable-docs",
    "--disable-maintainer-mode",
];
/// A clone's time stamps make Automake's rules ask for the very versions of these that made the release.
const NO_REGENERATION: [&str; 5] = [
    "ACLOCAL=:",
    "AUTOCONF=:",
    "AUTOHEADER=:",
    "AUTOMAKE=:",
    "MAKEINFO=:",
];
const BOOTSTRAP_SCRIPTS: [&str; 4] = ["autogen.sh", "bootstrap", "bootstrap.sh", "buildconf"];

static LIBRARY_GOAL: LazyLock<Regex> =
    LazyLock::new(|| pattern(r"(?m)^(all|lib|libs|library|static|[\w/.-]+\.a)\s*:(?:[^=]|$)"));
/// A compiler that our scripts stand in for, with flags that a value on the command line would lose.
static COMPILER_WITH_FLAGS: LazyLock<Regex> = LazyLock::new(|| {
    pattern(r"(?m)^(?:CC|CXX)\s*(?::?=\s*(?:cc|gcc|clang|c\+\+|g\+\+|clang\+\+)[ \t]+-|\+=)")
});

pub(super) fn is_read_by_configure(path: &Path) -> bool {
    let extension = path.extension().and_then(OsStr::to_str);
    matches!(extension, Some("ac" | "am" | "m4" | "in")) || path.ends_with("configure")
}

/// Whether `configure` is missing, or older than what it and the Makefiles are made from.
fn needs_bootstrap(workspace: &Workspace) -> bool {
    let modified = |path: &Path| fs::metadata(path).and_then(|found| found.modified()).ok();
    let is_behind = |source: &Path| match source.file_name().and_then(OsStr::to_str) {
        Some("configure.ac" | "configure.in") => {
            modified(source) > modified(&source.with_extension(""))
        }
        Some("Makefile.am") => modified(source) > modified(&source.with_extension("in")),
        _ => false,
    };
    workspace
        .files()
        .any(|path| path.starts_with(&workspace.project) && is_behind(&path))
}

fn bootstrap(workspace: &Workspace) -> Outcome {
    let mut command = workspace.command("autoreconf");
    command.args(["--force", "--install"]);
    let Some(failure) = workspace.run(command)? else {
        return Ok(None);
    };
    let mut scripts = BOOTSTRAP_SCRIPTS.into_iter();
    let Some(script) = scripts.find(|name| workspace.project.join(name).is_file()) else {
        return Ok(Some(failure));
    };
    let mut command = workspace.command("sh");
    command.arg(format!("./{script}")).env("NOCONFIGURE", "1");
    workspace.run(command)
}

pub(super) fn configure(workspace: &Workspace, flags: &[String]) -> Outcome {
    let script = workspace.project.join("configure");
    let mut failure = None;
    if is_installed("autoreconf") && needs_bootstrap(workspace) {
        failure = bootstrap(workspace)?;
    }
    if failure.is_some() && !script.exists() {
        return Ok(failure);
    }
    let text = text_of(&script);
    let ours = if text.contains("GNU Autoconf") {
        &AUTOCONF_OPTIONS[..]
    } else {
        &[]
    };
    let ours: Vec<_> = ours.iter().map(|&option| option.to_owned()).collect();
    // An archive may have lost the right to execute it.
    let first_line = text.lines().next().and_then(|line| line.strip_prefix("#!"));
    let mut interpreter = first_line.unwrap_or_default().split_whitespace();
    let program = interpreter.next().unwrap_or("sh");
    let outcome = configure_with(workspace, &ours, |options| {
        let mut command = workspace.command(program);
        command
            .args(interpreter.clone())
            .arg("./configure")
            .args(options)
            .args(flags);
        workspace.run(command)
    })?;
    Ok(outcome.map(|own| failure.unwrap_or(own)))
}

fn makefile(workspace: &Workspace) -> String {
    BuildSystem::Make
        .top_file(&workspace.project)
        .map(|path| text_of(&path))
        .unwrap_or_default()
}

/// The goals that are likely to make the libraries, or everything. An empty list stands for the default goal.
pub(super) fn goals(workspace: &Workspace) -> Vec<String> {
    let text = makefile(workspace);
    let known: BTreeSet<_> = LIBRARY_GOAL
        .captures_iter(&text)
        .map(|found| found[1].to_owned())
        .collect();
    let those = |is_wanted: fn(&str) -> bool| {
        let goals: Vec<_> = known
            .iter()
            .filter(|goal| is_wanted(goal))
            .cloned()
            .collect();
        (!goals.is_empty()).then_some(goals)
    };
    let libraries = those(|goal| goal.contains('.')).or_else(|| those(|goal| goal != "all"));
    let all = those(|goal| goal == "all");
    // Automake makes a project's generated headers only on the way to `all`.
    let goals = if workspace.project.join("Makefile.am").exists() {
        None
    } else if workspace.state.needs_everything {
        all.map(|all| [all, libraries.unwrap_or_default()].concat())
    } else {
        libraries
    };
    goals.unwrap_or_default()
}

pub(super) fn build_configured(workspace: &Workspace, goals: &[String]) -> Outcome {
    run_make(workspace, &NO_REGENERATION.map(str::to_owned), goals)
}

pub(super) fn build(workspace: &Workspace, flags: &[String], goals: &[String]) -> Outcome {
    let mut words = Vec::new();
    if !COMPILER_WITH_FLAGS.is_match(&makefile(workspace)) {
        for (name, language) in [("CC", Language::C), ("CXX", Language::Cxx)] {
            words.push(format!(
                "{name}={}",
                workspace.compiler_script(language).display()
            ));
        }
    }
    words.extend_from_slice(flags);
    run_make(workspace, &words, goals)
}

/// What fails in parallel is tried once more in order, since many Makefiles leave out a dependency.
fn run_make(workspace: &Workspace, words: &[String], goals: &[String]) -> Outcome {
    let make = |jobs: &str| {
        let mut command = workspace.command("make");
        command.args(["-k", jobs]).args(words).args(goals);
        workspace.run(command)
    };
    let jobs = jobs();
    match make(&jobs)? {
        Some(_) if jobs != "-j1" => make("-j1"),
        outcome => Ok(outcome),
    }
}
