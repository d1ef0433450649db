//! Meson. Its introspection files say which targets are libraries.

use std::path::PathBuf;
use std::sync::LazyLock;

use cgfuzz_base::text::pattern;
use regex::Regex;
use serde::Deserialize;

use super::{configure_with, jobs, value_without_extras};
use crate::build::project::objects::is_among_extras;
use crate::build::project::workspace::{Outcome, Workspace, text_of};

const SETTINGS: [&str; 4] = [
    "-Dbuildtype=debugoptimized",
    "-Db_ndebug=false",
    "-Db_lto=false",
    "-Dwerror=false",
];

static OPTION: LazyLock<Regex> =
    LazyLock::new(|| pattern(r"^\s*'([\w-]+)'(?s:.*?)\btype\s*:\s*'(\w+)'"));

#[derive(Deserialize)]
struct Target {
    #[serde(rename = "type")]
    kind: String,
    defined_in: PathBuf,
    filename: Vec<PathBuf>,
    #[serde(rename = "target_sources")]
    parts: Vec<Part>,
    build_by_default: bool,
}

#[derive(Deserialize)]
struct Part {
    #[serde(default)]
    sources: Vec<PathBuf>,
}

/// The options that turn off the project's tests, examples and documents.
fn without_extras(workspace: &Workspace) -> Vec<String> {
    let text = ["meson.options", "meson_options.txt"]
        .map(|name| text_of(&workspace.project.join(name)))
        .join("\n");
    let definition = |declaration: &str| {
        let (_, [name, kind]) = OPTION.captures(declaration)?.extract();
        let value = match (kind, value_without_extras(name)?) {
            ("boolean", is_on) => is_on.to_string(),
            ("feature", false) => "disabled".to_owned(),
            _ => return None,
        };
        Some(format!("-D{name}={value}"))
    };
    text.split("option(")
        .skip(1)
        .filter_map(definition)
        .collect()
}

pub(super) fn configure(workspace: &Workspace, flags: &[String]) -> Outcome {
    let mut ours = without_extras(workspace);
    // An optional dependency is then done without. The second attempt may download one that is required.
    ours.push("-Dwrap_mode=nodownload".to_owned());
    configure_with(workspace, &ours, |options| {
        let mut command = workspace.command("meson");
        let options = SETTINGS
            .into_iter()
            .chain(options.iter().map(String::as_str));
        command
            .arg("setup")
            .arg(workspace.build_folder())
            .args(options.filter(|option| !is_overridden(option, flags)))
            .args(flags);
        workspace.run(command)
    })
}

/// Meson refuses an option that is given both as `-Dname` and as `--name`.
fn is_overridden(option: &str, flags: &[String]) -> bool {
    let name = option[2..]
        .split('=')
        .next()
        .unwrap_or_default()
        .replace('_', "-");
    flags
        .iter()
        .any(|flag| flag.starts_with(&format!("--{name}")))
}

pub(super) fn goals(workspace: &Workspace) -> Vec<String> {
    let folder = workspace.build_folder();
    let targets: Vec<Target> =
        serde_json::from_str(&text_of(&folder.join("meson-info/intro-targets.json")))
            .unwrap_or_default();
    let is_wanted = |target: &&Target| {
        let is_library = matches!(target.kind.as_str(), "static library" | "shared library");
        is_library
            && target.build_by_default
            && !is_among_extras(&target.defined_in, &workspace.copy)
            || target.parts.iter().any(|part| {
                part.sources
                    .iter()
                    .any(|source| workspace.state.harnesses.contains(source))
            })
    };
    let files = targets
        .iter()
        .filter(is_wanted)
        .flat_map(|target| &target.filename);
    let goals =
        files.filter_map(|file| Some(file.strip_prefix(&folder).ok()?.to_str()?.to_owned()));
    // Without any goal, ninja would build the tests of a library that has only headers.
    goals.chain(["build.ninja".to_owned()]).collect()
}

pub(super) fn build(workspace: &Workspace, goals: &[String]) -> Outcome {
    let mut command = workspace.command("ninja");
    command
        .arg("-C")
        .arg(workspace.build_folder())
        .args(["-k0", &jobs()])
        .args(goals);
    workspace.run(command)
}
