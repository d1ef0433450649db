//! Makes a Python project importable: from its sources where that is enough, and else through `pip`.

use std::ffi::OsStr;
use std::fs;
use std::os::unix::fs::symlink;
use std::path::{Path, PathBuf};

use cgfuzz_base::error::{Context, Result};
use cgfuzz_base::files;

use super::Project;
use super::workspace::{Outcome, Workspace, text_of};
use crate::build::{Instrumentation, shell};

const BUILD_FILES: [&str; 3] = ["pyproject.toml", "setup.py", "setup.cfg"];
/// One of these in a build file means that a part of the project is compiled.
const COMPILED_SIGNS: [&str; 9] = [
    "ext_modules",
    "ext-modules",
    "cffi_modules",
    "cythonize",
    "Extension(",
    "mesonpy",
    "scikit_build",
    "skbuild",
    "maturin",
];
const PRETENDED_VERSION: &str = "SETUPTOOLS_SCM_PRETEND_VERSION";
const PACKAGE_FOLDERS: [&str; 3] = ["src", "lib", "python"];

/// Each step is taken only if the harness cannot be imported after the one before.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Step {
    Sources,
    /// The project is installed, which compiles its extensions and makes its generated modules and its metadata.
    Installed,
    WithDependencies,
}

impl Step {
    pub fn first(project: &Project) -> Self {
        let text = BUILD_FILES
            .map(|name| text_of(&project.folder.join(name)))
            .concat();
        let is_compiled = COMPILED_SIGNS.iter().any(|sign| text.contains(sign));
        if is_compiled || !project.flags.is_empty() {
            Self::Installed
        } else {
            Self::Sources
        }
    }

    pub fn next(self, project: &Project) -> Option<Self> {
        match self {
            Self::Sources => is_project(&project.folder).then_some(Self::Installed),
            Self::Installed => Some(Self::WithDependencies),
            Self::WithDependencies => None,
        }
    }
}

fn is_module(path: &Path) -> bool {
    path.extension() == Some(OsStr::new("py"))
}

pub fn is_project(folder: &Path) -> bool {
    BUILD_FILES.iter().any(|name| folder.join(name).is_file())
}

/// The folders that go first on `sys.path`.
pub(crate) fn module_folders(
    project: &Project,
    step: Step,
    interpreter: &Path,
    instrumentation: &Instrumentation,
    on_build: &mut dyn FnMut(&str),
) -> Result<Vec<PathBuf>> {
    let origin = project
        .folder
        .canonicalize()
        .to("read the project", &project.folder)?;
    if step == Step::Sources {
        // Such a folder may also be a package itself, or hold only C.
        let holds_modules = |folder: &PathBuf| {
            let mut files = files::walk(folder).unwrap_or_default().into_iter();
            !folder.join("__init__.py").exists() && files.any(|file| is_module(&file))
        };
        let folders = PACKAGE_FOLDERS
            .iter()
            .map(|name| origin.join(name))
            .filter(holds_modules);
        return Ok(folders.chain([origin.clone()]).collect());
    }
    let mut workspace = Workspace::open(
        project,
        &origin,
        instrumentation,
        &interpreter.to_string_lossy(),
    )?;
    let installer = Installer {
        interpreter,
        flags: &project.flags,
    };
    let site = workspace.build_folder().join("site");
    if !is_installed(&workspace, &site) {
        on_build("a Python file; installing its project with pip, into cgfuzz's cache");
        // setuptools would keep an extension whose header has changed, and a module that is gone.
        workspace.start_afresh()?;
        installer.install(&workspace, &site)?;
        link_to_originals(&workspace, &site)?;
        workspace.state.is_configured = true;
        workspace.state.has_additions = false;
        workspace.save()?;
    }
    if step == Step::Installed {
        return Ok(vec![site]);
    }
    let declared = BUILD_FILES
        .iter()
        .chain(&["requirements.txt"])
        .map(|name| text_of(&origin.join(name)));
    let declared = blake3::hash(declared.collect::<String>().as_bytes());
    let dependencies = workspace
        .folder
        .join(format!("dependencies-{}", &declared.to_hex()[..16]));
    if !dependencies.exists() {
        on_build(
            "a Python file; installing its project's dependencies with pip, into cgfuzz's cache",
        );
        installer.install_dependencies(&workspace, &site, &dependencies)?;
    }
    Ok(vec![site, dependencies])
}

/// An edit needs no new installation if it is in a module that is only linked there, or is not there at all.
fn is_installed(workspace: &Workspace, site: &Path) -> bool {
    let mut copies = files::walk(site).unwrap_or_default();
    copies.retain(|file| !file.is_symlink());
    let is_followed = |path: &PathBuf| {
        let is_copied = copies
            .iter()
            .any(|copy| copy.file_name() == path.file_name());
        path.ends_with("cgfuzz.toml")
            || is_module(path) && path.exists() && !is_copied && !path.ends_with("setup.py")
    };
    let state = &workspace.state;
    state.is_configured && !state.has_additions && state.edited.keys().all(is_followed)
}

struct Installer<'a> {
    interpreter: &'a Path,
    flags: &'a [String],
}

impl Installer<'_> {
    fn pip(
        &self,
        workspace: &Workspace,
        mut command: std::process::Command,
        options: &[&str],
        folder: &Path,
    ) -> Outcome {
        let _ = fs::remove_dir_all(folder);
        command
            .args([
                "-m",
                "pip",
                "install",
                "--disable-pip-version-check",
                "--no-compile",
            ])
            .args(options)
            .arg("--target")
            .arg(folder)
            .args(self.flags)
            .arg(".");
        // The copy has no history from which a version could be worked out.
        if !workspace.project.join("PKG-INFO").exists()
            && std::env::var_os(PRETENDED_VERSION).is_none()
        {
            command.env(PRETENDED_VERSION, "0.0.0");
        }
        workspace.run(command)
    }

    /// The build tools that are installed are tried first, since to fetch others needs the network.
    fn install(&self, workspace: &Workspace, site: &Path) -> Result<()> {
        let pip = |options: &[&str]| {
            self.pip(
                workspace,
                workspace.command(self.interpreter),
                options,
                site,
            )
        };
        if pip(&[
            "--no-deps",
            "--no-build-isolation",
            "--check-build-dependencies",
        ])?
        .is_none()
        {
            return Ok(());
        }
        pip(&["--no-deps"])?.map_or(Ok(()), |failure| Err(failure.into()))
    }

    fn install_dependencies(
        &self,
        workspace: &Workspace,
        site: &Path,
        folder: &Path,
    ) -> Result<()> {
        let partial = workspace.folder.join("dependencies");
        // They are not under test, so they get the plain compiler.
        let command = shell::command(self.interpreter, &workspace.project);
        if let Some(failure) = self.pip(workspace, command, &[], &partial)? {
            return Err(failure.into());
        }
        // pip has installed the project itself too, and that copy would go stale.
        for entry in fs::read_dir(site).to("read", site)?.flatten() {
            for own in files::walk(&entry.path())? {
                let _ = fs::remove_file(
                    partial
                        .join(own.strip_prefix(site).unwrap_or(&own))
                        .as_path(),
                );
            }
        }
        fs::rename(&partial, folder).to("write", folder)
    }
}

/// Replaces each installed module that is a copy of one of the user's by a link to that. The Python runtime
/// follows such links, so that findings and coverage name the user's files.
fn link_to_originals(workspace: &Workspace, site: &Path) -> Result<()> {
    let sources: Vec<_> = workspace.files().filter(|path| is_module(path)).collect();
    for installed in files::walk(site)?
        .into_iter()
        .filter(|path| is_module(path))
    {
        let content = fs::read(&installed).to("read", &installed)?;
        let is_same = |source: &&PathBuf| {
            source.file_name() == installed.file_name()
                && fs::read(source).is_ok_and(|text| text == content)
        };
        let likeness = |source: &&PathBuf| {
            let shared = source
                .iter()
                .rev()
                .zip(installed.iter().rev())
                .take_while(|(one, other)| one == other);
            (shared.count(), std::cmp::Reverse(source.iter().count()))
        };
        if let Some(source) = sources.iter().filter(is_same).max_by_key(likeness) {
            fs::remove_file(&installed).to("replace", &installed)?;
            symlink(workspace.original_of(source), &installed).to("write", &installed)?;
        }
    }
    Ok(())
}
