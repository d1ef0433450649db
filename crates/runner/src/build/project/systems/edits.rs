//! Judges whether a build system can be trusted to redo all that the edited files affect.

use std::collections::HashSet;
use std::ffi::OsStr;
use std::fs;
use std::path::{Path, PathBuf};
use std::sync::LazyLock;

use cgfuzz_base::text::pattern;
use regex::Regex;

use crate::build::Language;
use crate::build::project::journal::{self, Kind};
use crate::build::project::objects::is_among_extras;
use crate::build::project::workspace::{Workspace, text_of};
use crate::build::rebase::joined;

/// How the names of a project's notes for its readers begin.
const NOTES: [&str; 7] = [
    "README",
    "LICENSE",
    "COPYING",
    "CHANGELOG",
    "NEWS",
    "AUTHORS",
    "CONTRIBUTING",
];
const INERT_EXTENSIONS: [&str; 6] = ["md", "rst", "dict", "jsonl", "sarif", "log"];
const MAX_DEPTH: usize = 32;

static CMAKE_COMMAND: LazyLock<Regex> =
    LazyLock::new(|| pattern(r"(?i)\b(?:add_custom_command|ExternalProject_Add)\s*\([^)]*"));
static MESON_COMMAND: LazyLock<Regex> = LazyLock::new(|| {
    pattern(r"\b(?:custom_target|generator|run_command)\s*\([^)]*|\bcommand\s*:[^)]*")
});
static MAKE_COMMAND: LazyLock<Regex> = LazyLock::new(|| pattern(r"(?m)^\t.*"));
/// A word of a rule, in which make and Ninja each have an escape for a space.
static WORD: LazyLock<Regex> = LazyLock::new(|| pattern(r#"(?:[\\$] |[^\s"])+"#));

fn name_of(path: &Path) -> &str {
    path.file_name().and_then(OsStr::to_str).unwrap_or_default()
}

fn extension_of(path: &Path) -> &str {
    path.extension().and_then(OsStr::to_str).unwrap_or_default()
}

/// The text of the commands that the project's authors wrote into its build files. Those may read any file.
fn own_commands(workspace: &Workspace) -> String {
    let mut commands = String::new();
    for path in workspace.files() {
        let command = match (name_of(&path), extension_of(&path)) {
            ("CMakeLists.txt", _) | (_, "cmake") => &CMAKE_COMMAND,
            ("meson.build", _) => &MESON_COMMAND,
            // Beside a build folder, a Makefile belongs to another build system than the one in use.
            ("Makefile" | "makefile" | "GNUmakefile", _) | (_, "am" | "mk")
                if !is_built_apart(workspace) =>
            {
                &MAKE_COMMAND
            }
            _ => continue,
        };
        commands.extend(
            command
                .find_iter(&text_of(&path))
                .map(|found| found.as_str()),
        );
    }
    commands
}

fn is_built_apart(workspace: &Workspace) -> bool {
    let folder = workspace.build_folder();
    folder.join("CMakeCache.txt").exists() || folder.join("build.ninja").exists()
}

/// Whether no object is made from the file: a document, a seed, a setting of a tool, or a harness.
fn is_inert(workspace: &Workspace, path: &Path, commands: &str) -> bool {
    let inside = path.strip_prefix(&workspace.copy).unwrap_or(path);
    let folders = inside.parent().unwrap_or(inside).to_string_lossy();
    let is_seed = folders.split('/').any(|folder| {
        folder.ends_with("seeds")
            || folder.ends_with("corpus")
            || folders.contains("fuzz") && matches!(folder, "in" | "inputs" | "testcases")
    });
    let (name, extension) = (name_of(path), extension_of(path));
    let is_note = matches!(extension, "" | "md" | "rst" | "txt")
        && NOTES
            .iter()
            .any(|note| name.to_ascii_uppercase().starts_with(note));
    let seems_inert = is_seed
        || INERT_EXTENSIONS.contains(&extension)
        || name == "cgfuzz.toml"
        || inside.to_string_lossy().starts_with(".git");
    is_note
        || seems_inert && !mentions(commands, name)
        || text_of(path).contains("LLVMFuzzerTestOneInput")
}

fn mentions(commands: &str, name: &str) -> bool {
    let ends_name = |letter: char| letter.is_whitespace() || "/\"'(),;<>=".contains(letter);
    commands.split(ends_name).any(|word| word == name)
}

/// Whether each edited file is one that no object depends on, or a source that has gone to the compiler since.
pub(super) fn are_all_compiled(workspace: &Workspace) -> bool {
    let calls = journal::read(&workspace.folder);
    let commands = own_commands(workspace);
    workspace.state.edited.iter().all(|(path, edited)| {
        let mut own = calls
            .iter()
            .filter(|call| call.kind == Kind::Object && call.sources.contains(path))
            .peekable();
        if own.peek().is_none() {
            return is_inert(workspace, path, &commands);
        }
        own.all(|call| {
            let noted = fs::metadata(journal::entry_path(&workspace.folder, &call.output))
                .and_then(|found| found.modified());
            noted.is_ok_and(|noted| noted >= *edited)
        })
    })
}

/// Whether one of the project's own commands may have read an edited file that no rule names as an input.
pub(super) fn may_outdate_generated_files(workspace: &Workspace) -> bool {
    if workspace.state.edited.is_empty() {
        return false;
    }
    let commands = own_commands(workspace);
    if commands.is_empty() {
        return false;
    }
    let inputs = known_inputs(workspace);
    workspace.state.edited.keys().any(|path| {
        let is_test = Language::of(path).is_some()
            && is_among_extras(path, &workspace.copy)
            && !mentions(&commands, name_of(path));
        !inputs.contains(path) && !is_test && !is_inert(workspace, path, &commands)
    })
}

/// The files in the build's rules, with the headers that the compiler has reported.
fn known_inputs(workspace: &Workspace) -> HashSet<PathBuf> {
    let folder = workspace.build_folder();
    let mut inputs = HashSet::new();
    if folder.join("build.ninja").exists() {
        let rules = text_of(&folder.join("build.ninja"));
        for rule in rules.lines().filter(|line| line.starts_with("build ")) {
            inputs.extend(paths_in(rule, &folder));
        }
        let mut ninja = workspace.command("ninja");
        let listed = ninja.arg("-C").arg(&folder).args(["-t", "deps"]).output();
        let headers = listed.map(|output| output.stdout).unwrap_or_default();
        let headers = String::from_utf8_lossy(&headers);
        inputs.extend(headers.lines().map(|line| joined(&folder, line.trim())));
    } else if is_built_apart(workspace) {
        add_make_inputs(&folder, &folder, 0, &mut inputs);
    } else {
        add_make_inputs(&workspace.project, &workspace.project, 0, &mut inputs);
    }
    inputs
}

/// Reads the rules that CMake and the compiler write for make. Their paths start from `base`, where make runs.
fn add_make_inputs(folder: &Path, base: &Path, depth: usize, inputs: &mut HashSet<PathBuf>) {
    let base = if folder.join("Makefile").exists() {
        folder
    } else {
        base
    };
    for entry in fs::read_dir(folder).into_iter().flatten().flatten() {
        let path = entry.path();
        if depth < MAX_DEPTH && entry.file_type().is_ok_and(|kind| kind.is_dir()) {
            add_make_inputs(&path, base, depth + 1, inputs);
        } else if matches!(extension_of(&path), "d" | "Po" | "Plo")
            || matches!(
                name_of(&path),
                "build.make" | "depend.make" | "Makefile.cmake"
            )
        {
            let rules = text_of(&path);
            for rule in rules.lines().filter(|line| !line.starts_with(['\t', '#'])) {
                inputs.extend(paths_in(rule, base));
            }
        }
    }
}

fn paths_in(rule: &str, base: &Path) -> Vec<PathBuf> {
    WORD.find_iter(rule)
        .map(|word| word.as_str().replace("\\ ", " ").replace("$ ", " "))
        .map(|word| joined(base, word.as_str()))
        .collect()
}
