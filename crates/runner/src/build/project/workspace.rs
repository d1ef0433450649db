//! A folder in the cache with one build of a project: the copy of its sources, its objects and its journal.
//!
//! There is one for each list of sanitizers and each other setting, so builds never mix.

use std::collections::{BTreeMap, BTreeSet};
use std::env;
use std::fs::{self, File};
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::time::{Duration, SystemTime};

use cgfuzz_base::error::{Context, Error, Result};
use cgfuzz_base::files::{self, Durability};
use cgfuzz_base::interrupts;
use cgfuzz_base::text::shell_word;
use serde::{Deserialize, Serialize};

use super::mirror::Manifest;
use super::{Project, journal};
use crate::build::{Compiler, Instrumentation, Language, shell};
use crate::cache;

const STATE: &str = "state.json";
/// The names under which a build may call a compiler. The first of each list is the one in `CC` and `CXX`.
const C_NAMES: [&str; 4] = ["cgfuzz-cc", "cc", "gcc", "clang"];
const CXX_NAMES: [&str; 4] = ["cgfuzz-c++", "c++", "g++", "clang++"];
/// Variables that build systems read when they configure.
const VARIABLES: [&str; 9] = [
    "CFLAGS",
    "CXXFLAGS",
    "CPPFLAGS",
    "LDFLAGS",
    "LIBS",
    "CPATH",
    "LIBRARY_PATH",
    "PKG_CONFIG_PATH",
    "CMAKE_PREFIX_PATH",
];
const MAX_TEXT: usize = 16 << 20;

/// A step of the build system that failed, with the end of its output.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub(super) struct FailedStep {
    pub command: String,
    pub output: String,
}

impl From<FailedStep> for Error {
    fn from(step: FailedStep) -> Self {
        Self::Compile {
            command: step.command,
            output: step.output,
        }
    }
}

/// `None` stands for success. An error is a failure of cgfuzz's own, or an interrupt.
pub(super) type Outcome = Result<Option<FailedStep>>;

#[derive(Debug, Default, Serialize, Deserialize)]
pub(super) struct State {
    manifest: Manifest,
    /// For Python, this means that the project is installed.
    pub is_configured: bool,
    /// Whether files have been added since Python's installer last ran.
    pub has_additions: bool,
    /// What has been asked for so far. All of it is kept up to date, since any of its objects may be linked.
    pub harnesses: BTreeSet<PathBuf>,
    pub needs_everything: bool,
    /// How each goal ended that has been built since the sources last changed.
    pub built: BTreeMap<String, Option<FailedStep>>,
    /// The files of the copy that have changed since the objects were last known to be current.
    pub edited: BTreeMap<PathBuf, SystemTime>,
}

pub(super) struct Workspace {
    pub folder: PathBuf,
    /// The user's folder that is copied. It is the project's, or one above it.
    origin: PathBuf,
    pub copy: PathBuf,
    /// The project's folder in the copy.
    pub project: PathBuf,
    pub state: State,
    instrumentation: Instrumentation,
    _lock: File,
}

impl Workspace {
    /// Waits for other builds in it, and brings its copy up to date. `purpose` is whatever else sets it apart.
    pub fn open(
        project: &Project,
        origin: &Path,
        instrumentation: &Instrumentation,
        purpose: &str,
    ) -> Result<Self> {
        let real = project
            .folder
            .canonicalize()
            .to("read the project", &project.folder)?;
        let settings = instrumentation.settings(&Compiler::find_cached(Language::C)?)?;
        let variables = VARIABLES.map(env::var_os);
        let cxx = ["CGFUZZ_CXX", "CXX"].map(env::var_os);
        let key = format!(
            "{} {} {:?} {purpose} {settings} {variables:?} {cxx:?}",
            real.display(),
            origin.display(),
            project.flags
        );
        let folder = cache::folder_for("projects", key.as_bytes())?
            .canonicalize()
            .to("find", "the cache")?;
        let lock = File::create(folder.join("lock")).to("write in", &folder)?;
        lock.lock().to("lock", &folder)?;
        let state = fs::read(folder.join(STATE))
            .ok()
            .and_then(|text| serde_json::from_slice(&text).ok());
        let copy = folder.join("source");
        let mut workspace = Self {
            project: copy
                .join(real.strip_prefix(origin).unwrap_or(Path::new("")))
                .components()
                .collect(),
            copy,
            folder,
            origin: origin.to_owned(),
            state: State::default(),
            instrumentation: instrumentation.clone(),
            _lock: lock,
        };
        match state {
            Some(state) => {
                workspace.state = state;
                workspace.update()?;
            }
            None => workspace.start_afresh()?,
        }
        workspace.write_compilers()?;
        Ok(workspace)
    }

    fn update(&mut self) -> Result<()> {
        // An update that is cut short leaves a copy that no manifest describes.
        let _ = fs::remove_file(self.folder.join(STATE));
        let changes = self.state.manifest.update(&self.origin, &self.copy)?;
        if changes.has_additions || !changes.edited.is_empty() {
            self.state.built.clear();
        }
        self.state.has_additions |= changes.has_additions;
        for path in changes.edited {
            let path = self.copy.join(path);
            let time = fs::metadata(&path).and_then(|found| found.modified());
            self.state
                .edited
                .insert(path, time.unwrap_or_else(|_| SystemTime::now()));
        }
        self.save()
    }

    /// Forgets all that was built.
    pub fn start_afresh(&mut self) -> Result<()> {
        let _ = fs::remove_file(self.folder.join(STATE));
        for name in ["source", "build", "objects", journal::FOLDER] {
            let folder = self.folder.join(name);
            if folder.exists() {
                fs::remove_dir_all(&folder).to("replace", &folder)?;
            }
            fs::create_dir(&folder).to("create", &folder)?;
        }
        self.state = State::default();
        self.update()
    }

    pub fn save(&self) -> Result<()> {
        let text = serde_json::to_vec(&self.state).unwrap_or_default();
        files::write(&self.folder.join(STATE), &text, Durability::Written)
    }

    /// The folder for a build system that keeps its files apart from the sources.
    pub fn build_folder(&self) -> PathBuf {
        self.folder.join("build")
    }

    /// The copies of the user's files.
    pub fn files(&self) -> impl Iterator<Item = PathBuf> {
        self.state.manifest.files().map(|path| self.copy.join(path))
    }

    /// The copy of one of the user's files, or else the file itself.
    pub fn copy_of(&self, path: &Path) -> PathBuf {
        let real = files::normalize(path);
        let copy = real
            .strip_prefix(&self.origin)
            .map(|inside| self.copy.join(inside));
        copy.ok().filter(|copy| copy.exists()).unwrap_or(real)
    }

    pub fn original_of(&self, copy: &Path) -> PathBuf {
        self.origin
            .join(copy.strip_prefix(&self.copy).unwrap_or(copy))
    }

    /// Rewrites a tool's message so that it names the user's files.
    pub fn with_original_paths(&self, text: &str) -> String {
        let origin = self.origin.to_string_lossy();
        text.replace(&*self.copy.to_string_lossy(), &origin)
            .replace(&*self.copy_from_build().to_string_lossy(), &origin)
            .replace("../source/", &format!("{origin}/"))
    }

    /// The copy as Meson spells it in the sources of a unity build.
    fn copy_from_build(&self) -> PathBuf {
        self.build_folder().join("../source")
    }

    /// Flags that make debug information and `__FILE__` name the user's files. Meson's paths are relative.
    pub fn path_flags(&self) -> [String; 3] {
        let origin = self.origin.display();
        [
            self.copy.clone(),
            self.copy_from_build(),
            "../source".into(),
        ]
        .map(|copy| format!("-ffile-prefix-map={}={origin}", copy.display()))
    }

    pub fn compiler_script(&self, language: Language) -> PathBuf {
        let names = if language == Language::C {
            C_NAMES
        } else {
            CXX_NAMES
        };
        self.folder.join("bin").join(names[0])
    }

    /// Writes the scripts that stand for the compilers. They have the usual names too, for a build that ignores `CC`.
    fn write_compilers(&self) -> Result<()> {
        let mut flags = self.path_flags().to_vec();
        flags.extend(self.instrumentation.lines.then(|| "--coverage".to_owned()));
        let text = serde_json::to_vec(&flags).unwrap_or_default();
        fs::write(self.folder.join(journal::EXTRA_FLAGS), text).to("write in", &self.folder)?;
        let folder = self.folder.join("bin");
        fs::create_dir_all(&folder).to("create", &folder)?;
        let program = env::current_exe().to("find", "cgfuzz")?;
        let word = |text: &str| shell_word(text).into_owned();
        for (language, label, names) in [
            (Language::C, "c", C_NAMES),
            (Language::Cxx, "c++", CXX_NAMES),
        ] {
            let mut lines = vec!["#!/bin/sh".to_owned()];
            // The real compiler is chosen as it would be outside the build.
            for name in ["PATH", "CC", "CXX"] {
                lines.push(match env::var(name) {
                    Ok(value) => format!("export {name}={}", word(&value)),
                    Err(_) => format!("unset {name}"),
                });
            }
            lines.push(format!(
                "export CGFUZZ_SANITIZE={}",
                self.instrumentation.sanitizers
            ));
            // The user's own setting may be a relative path.
            lines.push(format!(
                "export CGFUZZ_CACHE={}",
                word(&cache::root()?.to_string_lossy())
            ));
            let [program, workspace] =
                [&program, &self.folder].map(|path| word(&path.to_string_lossy()));
            lines.push(format!(
                "exec {program} {} {workspace} {label} \"$@\"\n",
                journal::COMPILE_FOR
            ));
            let script = self.compiler_script(language);
            let text = lines.join("\n");
            if fs::read(&script).ok().as_deref() != Some(text.as_bytes()) {
                fs::write(&script, text).to("write", &script)?;
                fs::set_permissions(&script, fs::Permissions::from_mode(0o755))
                    .to("write", &script)?;
            }
            for alias in &names[1..] {
                let _ = std::os::unix::fs::symlink(names[0], folder.join(alias));
            }
        }
        Ok(())
    }

    /// A command that runs in the copy of the project, with our compilers.
    pub fn command(&self, program: impl AsRef<std::ffi::OsStr>) -> Command {
        let mut command = shell::command(program, &self.project);
        let mut path = self.folder.join("bin").into_os_string();
        path.extend([":".into(), env::var_os("PATH").unwrap_or_default()]);
        command
            .env("PATH", path)
            .env("PWD", &self.project)
            .env("CC", self.compiler_script(Language::C))
            .env("CXX", self.compiler_script(Language::Cxx))
            // A cache of objects would keep calls from the journal.
            .env("CCACHE_DISABLE", "1")
            .env_remove("MAKEFLAGS");
        command
    }

    pub fn run(&self, command: Command) -> Outcome {
        let words = std::iter::once(command.get_program()).chain(command.get_args());
        let words: Vec<_> = words
            .map(|word| shell_word(&word.to_string_lossy()).into_owned())
            .collect();
        let failure = shell::run(command, Duration::MAX)?;
        if interrupts::count() > 0 {
            return Err(Error::Cancelled);
        } else if failure.as_ref().is_some_and(|failure| failure.was_killed) {
            // What it has left undone says nothing about the project, so no other way is tried.
            return Err(Error::Usage(format!(
                "`{}` was killed; run again to go on with the build",
                words[0]
            )));
        }
        Ok(failure.map(|failure| FailedStep {
            command: format!("{}, in {}", words.join(" "), self.project.display()),
            output: self.with_original_paths(failure.output.trim_end()),
        }))
    }
}

/// The text of a source or build file, which is empty if it cannot be read.
pub(super) fn text_of(path: &Path) -> String {
    let bytes = files::read_limited(path, MAX_TEXT).unwrap_or_default();
    cgfuzz_base::text::decode(&bytes).into_owned()
}
