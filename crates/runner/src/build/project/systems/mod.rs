//! Finds a project's build system, and runs it until the objects are current.

mod cmake;
mod edits;
mod make;
mod meson;

use std::path::{Path, PathBuf};
use std::str::FromStr;
use std::{env, fmt, fs};

use cgfuzz_base::error::{Error, Result};
pub(super) use cmake::INTERFACE_SOURCE;
use serde::{Deserialize, Serialize};

use super::Project;
use super::workspace::{Outcome, Workspace, text_of};

/// The last words of options that turn on parts which a harness does not need, and which often need the network.
const EXTRAS: [&str; 15] = [
    "test",
    "tests",
    "testing",
    "example",
    "examples",
    "bench",
    "benchmark",
    "benchmarks",
    "doc",
    "docs",
    "documentation",
    "demo",
    "demos",
    "samples",
    "doxygen",
];
const NEGATIONS: [&str; 4] = ["disable", "no", "skip", "without"];

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum BuildSystem {
    CMake,
    Meson,
    Autotools,
    Make,
}

/// How much of a project is built.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Extent {
    /// The libraries, and any program of which the harness is a source. A Makefile that names none has its default goal built.
    Libraries,
    Everything,
}

impl BuildSystem {
    /// In the order of preference. The first two say which of their targets are libraries.
    const ALL: [Self; 4] = [Self::CMake, Self::Meson, Self::Autotools, Self::Make];

    pub fn name(self) -> &'static str {
        match self {
            Self::CMake => "cmake",
            Self::Meson => "meson",
            Self::Autotools => "autotools",
            Self::Make => "make",
        }
    }

    /// The file by which a project in `folder` uses this system.
    pub fn top_file(self, folder: &Path) -> Option<PathBuf> {
        let names: &[&str] = match self {
            Self::CMake => &["CMakeLists.txt"],
            Self::Meson => &["meson.build"],
            Self::Autotools => &["configure.ac", "configure.in", "configure"],
            Self::Make => &["GNUmakefile", "makefile", "Makefile"],
        };
        names
            .iter()
            .map(|name| folder.join(name))
            .find(|path| path.is_file())
    }

    /// A program that it needs for the project in `folder`, and that is not installed.
    pub fn missing_tool(self, folder: &Path) -> Option<&'static str> {
        let tools: &[&str] = match self {
            Self::CMake if is_installed("ninja") => &["cmake"],
            Self::CMake => &["cmake", "make"],
            Self::Meson => &["meson", "ninja"],
            Self::Autotools if !folder.join("configure").exists() => &["autoreconf", "make"],
            Self::Autotools | Self::Make => &["make"],
        };
        tools.iter().copied().find(|tool| !is_installed(tool))
    }

    /// Of the systems that the folder has, the first that can run here, or else the first.
    pub fn of(folder: &Path) -> Option<Self> {
        let mut present = Self::ALL
            .into_iter()
            .filter(|system| system.top_file(folder).is_some());
        let usable = present
            .clone()
            .find(|system| system.missing_tool(folder).is_none());
        usable.or_else(|| present.next())
    }

    /// Fails if the project has no such system, or its tools are missing.
    pub fn for_project(project: &Project) -> Result<Self> {
        let folder = &project.folder;
        let shown = folder.display();
        let named = project.system.or_else(|| Self::of(folder));
        let Some(system) = named.filter(|system| system.top_file(folder).is_some()) else {
            let wanted = named.map_or(
                "CMakeLists.txt, meson.build, configure or Makefile".to_owned(),
                |system| format!("files for {system}"),
            );
            return Err(Error::Usage(format!(
                "the project {shown} has no {wanted}; give --project the folder that has"
            )));
        };
        match system.missing_tool(folder) {
            Some(tool) => Err(Error::Usage(format!(
                "the project {shown} is built with {tool}, and there is none on the PATH; install it"
            ))),
            None => Ok(system),
        }
    }

    /// The folder to copy: the project's, or the whole checkout if the build reaches above the project.
    pub(super) fn origin(self, folder: &Path) -> PathBuf {
        let top = self
            .top_file(folder)
            .map(|path| text_of(&path))
            .unwrap_or_default();
        let here = env::current_dir().unwrap_or_default();
        let is_top = |above: &&Path| above.join(".git").exists() || *above == here;
        let checkout = folder
            .ancestors()
            .find(is_top)
            .filter(|_| top.contains(".."));
        checkout.unwrap_or(folder).to_owned()
    }
}

impl fmt::Display for BuildSystem {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        out.write_str(self.name())
    }
}

impl FromStr for BuildSystem {
    type Err = &'static str;

    fn from_str(word: &str) -> std::result::Result<Self, Self::Err> {
        let found = Self::ALL
            .into_iter()
            .find(|system| word.eq_ignore_ascii_case(system.name()));
        found.ok_or("choose cmake, meson, autotools or make")
    }
}

fn is_installed(tool: &str) -> bool {
    env::split_paths(&env::var_os("PATH").unwrap_or_default())
        .any(|folder| folder.join(tool).is_file())
}

fn jobs() -> String {
    format!(
        "-j{}",
        std::thread::available_parallelism().map_or(1, usize::from)
    )
}

/// If the option is a switch for tests, examples or documents, the value that leaves those out.
fn value_without_extras(option: &str) -> Option<bool> {
    let mut spaced = String::new();
    for letter in option.chars() {
        if letter.is_ascii_uppercase() && spaced.ends_with(|last: char| last.is_ascii_lowercase()) {
            spaced.push('_');
        }
        spaced.push(letter);
    }
    let spaced = spaced.to_ascii_lowercase();
    let words: Vec<_> = spaced.split(['_', '-']).collect();
    let last = words.last()?;
    let is_extra = EXTRAS.contains(last) || last.ends_with("tests");
    // `FUZZ_TESTING` may be what builds the harness.
    (is_extra && !spaced.contains("fuzz"))
        .then(|| words.iter().any(|word| NEGATIONS.contains(word)))
}

/// Runs `configure` with our options, and without them if that fails. A project may refuse any of them.
fn configure_with(
    workspace: &Workspace,
    ours: &[String],
    configure: impl Fn(&[String]) -> Outcome,
) -> Outcome {
    let attempt = |options: &[String]| {
        let _ = fs::remove_dir_all(workspace.build_folder());
        configure(options)
    };
    match attempt(ours)? {
        Some(failure) if !ours.is_empty() => Ok(attempt(&[])?.and(Some(failure))),
        outcome => Ok(outcome),
    }
}

pub(super) struct Build<'a> {
    pub system: BuildSystem,
    pub flags: &'a [String],
    /// The copy of the harness.
    pub harness: &'a Path,
}

impl Build<'_> {
    /// Builds as much as can be built, since the part that fails may be one that the harness does not need.
    pub fn run(
        &self,
        workspace: &mut Workspace,
        extent: Extent,
        on_build: &mut dyn FnMut(),
    ) -> Outcome {
        let redoes_configure = |path: &PathBuf| {
            self.system == BuildSystem::Autotools && make::is_read_by_configure(path)
        };
        if workspace.state.edited.keys().any(redoes_configure)
            || !self.is_handwritten(workspace) && edits::may_outdate_generated_files(workspace)
        {
            workspace.start_afresh()?;
        }
        let goals = self.goals(workspace, extent).join(" ");
        if let Some(outcome) = workspace.state.built.get(&goals) {
            return Ok(outcome.clone());
        }
        on_build();
        let mut failure = self.configure_and_build(workspace, extent)?;
        // A handwritten Makefile seldom lists all headers, and a build that fails may stop short of an object.
        let is_doubtful = failure.is_some() || self.is_handwritten(workspace);
        if is_doubtful && !edits::are_all_compiled(workspace) {
            workspace.start_afresh()?;
            failure = self.configure_and_build(workspace, extent)?;
        }
        let goals = self.goals(workspace, extent).join(" ");
        workspace.state.edited.clear();
        workspace.state.built.insert(goals, failure.clone());
        workspace.save()?;
        Ok(failure)
    }

    fn is_handwritten(&self, workspace: &Workspace) -> bool {
        match self.system {
            BuildSystem::CMake | BuildSystem::Meson => false,
            BuildSystem::Autotools => !workspace.project.join("Makefile.am").exists(),
            BuildSystem::Make => true,
        }
    }

    /// The goals for this extent, and for all that earlier harnesses have needed.
    fn goals(&self, workspace: &mut Workspace, extent: Extent) -> Vec<String> {
        workspace.state.harnesses.insert(self.harness.to_owned());
        workspace.state.needs_everything |= extent == Extent::Everything;
        let mut goals = match self.system {
            BuildSystem::CMake => cmake::goals(workspace),
            BuildSystem::Meson => meson::goals(workspace),
            BuildSystem::Autotools | BuildSystem::Make => return make::goals(workspace),
        };
        goals.extend(workspace.state.needs_everything.then(|| "all".to_owned()));
        goals
    }

    fn configure_and_build(&self, workspace: &mut Workspace, extent: Extent) -> Outcome {
        if !workspace.state.is_configured {
            let failure = match self.system {
                BuildSystem::CMake => cmake::configure(workspace, self.flags)?,
                BuildSystem::Meson => meson::configure(workspace, self.flags)?,
                BuildSystem::Autotools => make::configure(workspace, self.flags)?,
                BuildSystem::Make => None,
            };
            if failure.is_some() {
                return Ok(failure);
            }
            workspace.state.is_configured = true;
            workspace.save()?;
        } else if self.system == BuildSystem::CMake {
            // A project that globs its sources notices a new one only then.
            if let Some(failure) = cmake::reconfigure(workspace)? {
                return Ok(Some(failure));
            }
        } else if self.system == BuildSystem::Meson
            && let Some(failure) = meson::build(workspace, &["build.ninja".to_owned()])?
        {
            return Ok(Some(failure));
        }
        let goals = self.goals(workspace, extent);
        match self.system {
            BuildSystem::CMake => cmake::build(workspace, &goals),
            BuildSystem::Meson => meson::build(workspace, &goals),
            BuildSystem::Autotools => make::build_configured(workspace, &goals),
            BuildSystem::Make => make::build(workspace, self.flags, &goals),
        }
    }
}

#[test]
fn switches_for_extras_are_known_by_their_last_word() {
    for (option, value) in [
        ("BUILD_TESTING", Some(false)),
        ("JSON_BuildTests", Some(false)),
        ("with-docs", Some(false)),
        ("ENABLE_UNITTESTS", Some(false)),
        ("X_DISABLE_EXAMPLES", Some(true)),
        ("USE_LATEST", None),
        ("DOC_PARSER", None),
        ("FUZZ_TESTING", None),
    ] {
        assert_eq!(value_without_extras(option), value, "{option}");
    }
}
