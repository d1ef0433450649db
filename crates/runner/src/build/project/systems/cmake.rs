//! CMake. `libraries.cmake` adds a target that depends on the project's libraries, and on nothing else.

use std::collections::BTreeSet;
use std::path::Path;
use std::sync::LazyLock;

use cgfuzz_base::text::pattern;
use regex::Regex;

use super::{configure_with, is_installed, jobs, value_without_extras};
use crate::build::project::workspace::{Outcome, Workspace, text_of};
use crate::cache::Embedded;

const SCRIPT: Embedded = Embedded {
    name: "libraries.cmake",
    bytes: include_bytes!("libraries.cmake"),
};
/// The stem of the script's source file. It is compiled with the flags that the libraries ask of their users.
pub(in crate::build::project) const INTERFACE_SOURCE: &str = "cgfuzz_interface";
/// The script writes here the target to build, and then a target and a source on each line.
const TARGET_LIST: &str = "cgfuzz_targets.txt";

/// The usual flags of this build type, without the `NDEBUG` that would turn off assertions.
const SETTINGS: [&str; 3] = [
    "-DCMAKE_BUILD_TYPE=RelWithDebInfo",
    "-DCMAKE_C_FLAGS_RELWITHDEBINFO=-O2 -g",
    "-DCMAKE_CXX_FLAGS_RELWITHDEBINFO=-O2 -g",
];

static OPTION: LazyLock<Regex> = LazyLock::new(|| {
    let source =
        r"(?im)^\s*(?:\w*option\s*\(\s*([\w${}-]+)|set\s*\(\s*([\w${}-]+)\s+\S+\s+CACHE\s+BOOL)";
    pattern(source)
});
static PROJECT_NAME: LazyLock<Regex> =
    LazyLock::new(|| pattern(r#"(?im)^\s*project\s*\(\s*"?([\w-]+)"#));

/// The definitions that turn off the project's tests, examples and documents.
fn without_extras(workspace: &Workspace) -> Vec<String> {
    let top = text_of(&workspace.project.join("CMakeLists.txt"));
    let name = PROJECT_NAME
        .captures(&top)
        .map(|found| found[1].to_owned())
        .unwrap_or_default();
    let is_script = |path: &Path| {
        path.ends_with("CMakeLists.txt") || path.extension().is_some_and(|kind| kind == "cmake")
    };
    let mut options = BTreeSet::from(["BUILD_TESTING".to_owned()]);
    for text in workspace
        .files()
        .filter(|path| is_script(path))
        .map(|path| text_of(&path))
    {
        let named = OPTION
            .captures_iter(&text)
            .map(|found| found.extract::<1>().1[0]);
        options.extend(named.map(|option| option.replace("${PROJECT_NAME}", &name)));
    }
    let definition = |option: &String| {
        let value = value_without_extras(option).filter(|_| !option.contains('$'))?;
        Some(format!("-D{option}={}", if value { "ON" } else { "OFF" }))
    };
    options.iter().filter_map(definition).collect()
}

/// Ninja is quicker, but it refuses some projects that work with make, such as one with two rules for a file.
pub(super) fn configure(workspace: &Workspace, flags: &[String]) -> Outcome {
    if is_installed("ninja") {
        let configured = configure_for("Ninja", workspace, flags)?;
        if configured.is_some() || !is_installed("make") {
            return Ok(configured);
        }
        let mut listing = workspace.command("ninja");
        listing
            .arg("-C")
            .arg(workspace.build_folder())
            .args(["-t", "rules"]);
        if workspace.run(listing)?.is_none() {
            return Ok(None);
        }
    }
    configure_for("Unix Makefiles", workspace, flags)
}

fn configure_for(generator: &str, workspace: &Workspace, flags: &[String]) -> Outcome {
    let script = SCRIPT.path()?;
    configure_with(workspace, &without_extras(workspace), |options| {
        let mut command = workspace.command("cmake");
        command
            .args([
                "-G",
                generator,
                "-Wno-dev",
                "--no-warn-unused-cli",
                "-S",
                ".",
                "-B",
            ])
            .arg(workspace.build_folder())
            .arg(format!("-DCMAKE_PROJECT_INCLUDE={}", script.display()))
            .args(SETTINGS)
            .args(options)
            .args(flags)
            // CMake 4 would refuse a project that asks for a version before 3.5.
            .env("CMAKE_POLICY_VERSION_MINIMUM", "3.5");
        workspace.run(command)
    })
}

pub(super) fn reconfigure(workspace: &Workspace) -> Outcome {
    let mut command = workspace.command("cmake");
    command.arg(workspace.build_folder());
    workspace.run(command)
}

/// Before CMake 3.19 the script cannot list the targets, and all are built.
pub(super) fn goals(workspace: &Workspace) -> Vec<String> {
    let list = text_of(&workspace.build_folder().join(TARGET_LIST));
    let mut lines = list.lines();
    let libraries = lines.next().unwrap_or("all");
    let sources = lines.filter_map(|line| line.split_once(' '));
    let own = sources
        .filter(|(_, source)| workspace.state.harnesses.contains(Path::new(source)))
        .map(|(target, _)| target);
    [libraries]
        .into_iter()
        .chain(own.collect::<BTreeSet<_>>())
        .map(str::to_owned)
        .collect()
}

pub(super) fn build(workspace: &Workspace, goals: &[String]) -> Outcome {
    let has_ninja = workspace.build_folder().join("build.ninja").exists();
    let mut command = workspace.command(if has_ninja { "ninja" } else { "make" });
    command
        .arg("-C")
        .arg(workspace.build_folder())
        .args([if has_ninja { "-k0" } else { "-k" }, &jobs()])
        .args(goals);
    workspace.run(command)
}
