//! Builds a cargo-fuzz harness with plain Cargo: edge counters on any compiler, and sanitizers on a nightly one.

use std::env;
use std::ffi::OsString;
use std::fs::{self, File};
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::time::Duration;

use cgfuzz_base::error::{Context, Error, Result};
use serde::Deserialize;

use super::{Artifact, Compiler, Instrumentation, Language, shell};
use crate::cache::Embedded;
use crate::sanitizer::{Sanitizer, Sanitizers};

const RUSTC_FLAGS: [&str; 12] = [
    "--cfg=fuzzing",
    "-Cpasses=sancov-module",
    "-Cllvm-args=-sanitizer-coverage-level=3",
    "-Cllvm-args=-sanitizer-coverage-inline-8bit-counters",
    "-Cllvm-args=-sanitizer-coverage-trace-compares",
    // LLVM would expand a short comparison of slices after the instrumentation, and so never log it.
    "-Cllvm-args=-max-loads-per-memcmp=0",
    // Branch-free code hides progress, and merged code makes two bugs one.
    "-Cllvm-args=-simplifycfg-branch-fold-threshold=0",
    "-Cllvm-args=-enable-tail-merge=false",
    "-Cdebug-assertions",
    "-Coverflow-checks",
    "-Cforce-frame-pointers",
    "-Ccodegen-units=1",
];
/// The project's own release profile may strip what triage needs.
const PROFILE: [(&str, &str); 3] = [
    ("CARGO_PROFILE_RELEASE_DEBUG", "1"),
    ("CARGO_PROFILE_RELEASE_STRIP", "none"),
    ("CARGO_PROFILE_RELEASE_LTO", "off"),
];
/// `libfuzzer-sys` links this in place of libFuzzer, which it would otherwise compile.
const EMPTY_ARCHIVE: Embedded = Embedded {
    name: "libno_libfuzzer.a",
    bytes: b"!<arch>\n",
};

pub fn is_source(path: &Path) -> bool {
    path.extension().is_some_and(|extension| extension == "rs")
}

#[derive(Deserialize)]
struct Metadata {
    packages: Vec<Package>,
    target_directory: PathBuf,
    workspace_root: PathBuf,
}

#[derive(Deserialize)]
struct Package {
    manifest_path: PathBuf,
    targets: Vec<PackageTarget>,
}

#[derive(Deserialize)]
struct PackageTarget {
    name: String,
    kind: Vec<String>,
    src_path: PathBuf,
    #[serde(default, rename = "required-features")]
    required_features: Vec<String>,
}

/// The program that Cargo makes of a source file.
pub struct Binary {
    pub name: String,
    is_example: bool,
    features: Vec<String>,
    package: PathBuf,
    workspace: PathBuf,
    target_directory: PathBuf,
}

impl Binary {
    /// Asks Cargo, since neither the name nor the folder follows from the file's path.
    pub fn of(source: &Path) -> Result<Self> {
        let unusable = |problem: String| Error::Unusable {
            path: source.to_owned(),
            problem,
        };
        let real = source.canonicalize().to("read", source)?;
        let mut folders = real.ancestors();
        let Some(folder) = folders.find(|folder| folder.join("Cargo.toml").is_file()) else {
            let problem = "is in no Cargo package; give it a Cargo.toml with a [[bin]] and the dependency libfuzzer-sys";
            return Err(unusable(problem.to_owned()));
        };
        let answer = shell::command("cargo", folder)
            .args(["metadata", "--no-deps", "--format-version=1"])
            .stdin(Stdio::null())
            .output()
            .map_err(|cause| {
                unusable(format!(
                    "needs cargo, which cannot be started ({cause}); install Rust"
                ))
            })?;
        let metadata: Metadata =
            serde_json::from_slice(&answer.stdout).map_err(|_| Error::Compile {
                command: format!("cargo metadata, in {}", folder.display()),
                output: String::from_utf8_lossy(&answer.stderr).trim().to_owned(),
            })?;
        let is_ours = |target: &PackageTarget| {
            target
                .kind
                .iter()
                .any(|kind| kind == "bin" || kind == "example")
                && target
                    .src_path
                    .canonicalize()
                    .is_ok_and(|path| path == real)
        };
        let found = metadata.packages.into_iter().find_map(|package| {
            let target = package.targets.into_iter().find(is_ours)?;
            Some((package.manifest_path.parent()?.to_owned(), target))
        });
        let Some((package, target)) = found else {
            let manifest = folder.join("Cargo.toml");
            return Err(unusable(format!(
                "is no program of its package; add a [[bin]] for it to {}",
                manifest.display()
            )));
        };
        Ok(Self {
            is_example: target.kind.iter().any(|kind| kind == "example"),
            name: target.name,
            features: target.required_features,
            package,
            workspace: metadata.workspace_root,
            target_directory: metadata.target_directory,
        })
    }

    fn build(
        &self,
        toolchain: &Toolchain,
        sanitizers: &Sanitizers,
        flags: &[String],
    ) -> Result<PathBuf> {
        // Cargo would rebuild everything whenever the flags in one folder change.
        let builds = self.target_directory.join("cgfuzz");
        let folder = builds.join(sanitizers.to_string().replace(',', "-"));
        fs::create_dir_all(&folder).to("create", &folder)?;
        fs::write(builds.join(".gitignore"), "*\n").to("write in", &builds)?;
        let lock = File::create(builds.join("lock")).to("write in", &builds)?;
        lock.lock().to("lock", &builds)?;
        let _lock_file = LentLockFile::new(&self.workspace, &builds);

        let kind = if self.is_example {
            "--example"
        } else {
            "--bin"
        };
        let mut command = toolchain.command("cargo", &self.package);
        // With `--target`, build scripts and macros are compiled without our flags.
        command
            .args([
                "rustc",
                "--release",
                "--target",
                &toolchain.host,
                kind,
                &self.name,
            ])
            .args(
                self.features
                    .iter()
                    .map(|name| format!("--features={name}")),
            )
            .args(flags);
        if sanitizers.has(Sanitizer::Memory) || sanitizers.has(Sanitizer::Thread) {
            command.arg("-Zbuild-std");
        }
        command
            .arg("--")
            .args(link_arguments(sanitizers)?)
            .envs(PROFILE)
            .env("CARGO_TARGET_DIR", &folder)
            .env(
                "CARGO_ENCODED_RUSTFLAGS",
                rustc_flags(sanitizers).join("\x1f"),
            )
            .env("CUSTOM_LIBFUZZER_PATH", EMPTY_ARCHIVE.path()?)
            .env("CUSTOM_LIBFUZZER_STD_CXX", "none");
        if let Some(failure) = shell::run(command, Duration::MAX)? {
            if failure.was_killed {
                return Err(Error::Usage(
                    "cargo was stopped; run again to go on with the build".to_owned(),
                ));
            }
            return Err(Error::Compile {
                command: format!(
                    "cargo rustc --release {kind} {}, in {}",
                    self.name,
                    self.package.display()
                ),
                output: failure.output.trim_end().to_owned(),
            });
        }
        let mut program = folder.join(&toolchain.host).join("release");
        program.extend(self.is_example.then_some("examples"));
        Ok(program.join(&self.name))
    }
}

fn rustc_flags(sanitizers: &Sanitizers) -> Vec<String> {
    let mut flags: Vec<_> = RUSTC_FLAGS.map(str::to_owned).into();
    flags.extend(sanitizers.names().map(|name| format!("-Zsanitizer={name}")));
    let users = env::var("RUSTFLAGS").unwrap_or_default();
    flags.extend(users.split_whitespace().map(str::to_owned));
    flags
}

/// The arguments for rustc that link cgfuzz's runtime. rustc itself links the sanitizers.
fn link_arguments(sanitizers: &Sanitizers) -> Result<Vec<OsString>> {
    let linker = Compiler::probe(vec!["cc".to_owned()], Language::C).ok_or_else(|| {
        Error::Usage("Rust links with `cc`, and there is none; install gcc".to_owned())
    })?;
    let instrumentation = Instrumentation {
        sanitizers: sanitizers.clone(),
        lines: false,
    };
    let mut words = instrumentation.link_flags_before()?;
    words.push("-Wl,-u,LLVMFuzzerTestOneInput".into());
    words.extend(instrumentation.link_flags_after(&linker)?);
    // These come after rustc's own libraries, so they need the C library once more.
    words.push("-lc".into());
    let arguments = words
        .into_iter()
        .map(|word| ["-Clink-arg=".into(), word].into_iter().collect());
    Ok(arguments.chain(["-Clinker=cc".into()]).collect())
}

/// Where a workspace has no `Cargo.lock`, the one that Cargo writes is kept among the builds between them. The
/// checkout then stays clean, and the next build needs no network.
struct LentLockFile {
    in_use: PathBuf,
    kept: PathBuf,
}

impl LentLockFile {
    fn new(workspace: &Path, builds: &Path) -> Option<Self> {
        let in_use = workspace.join("Cargo.lock");
        if in_use.symlink_metadata().is_ok() {
            return None;
        }
        let kept = builds.join("Cargo.lock");
        let _ = fs::copy(&kept, &in_use);
        Some(Self { in_use, kept })
    }
}

impl Drop for LentLockFile {
    fn drop(&mut self) {
        if fs::copy(&self.in_use, &self.kept).is_ok() {
            let _ = fs::remove_file(&self.in_use);
        }
    }
}

struct Toolchain {
    /// rustup's name for it. `None` is the one that the package would get anyway.
    name: Option<String>,
    version: String,
    host: String,
}

impl Toolchain {
    fn command(&self, program: &str, folder: &Path) -> Command {
        let Some(name) = &self.name else {
            return shell::command(program, folder);
        };
        let mut command = shell::command("rustup", folder);
        command.args(["run", name, program]);
        command
    }

    fn find(name: Option<String>, folder: &Path) -> Option<Self> {
        let mut toolchain = Self {
            name,
            version: String::new(),
            host: String::new(),
        };
        let answer = toolchain
            .command("rustc", folder)
            .arg("-vV")
            .output()
            .ok()?;
        let answer = String::from_utf8_lossy(&answer.stdout);
        let field = |label: &str| answer.lines().find_map(|line| line.strip_prefix(label));
        field("release: ")?.clone_into(&mut toolchain.version);
        field("host: ")?.clone_into(&mut toolchain.host);
        Some(toolchain)
    }

    fn has_sanitizers(&self) -> bool {
        self.version.contains("nightly")
            || env::var_os("RUSTC_BOOTSTRAP").is_some_and(|value| value == "1")
    }

    /// The newest nightly that rustup has installed. None is downloaded.
    fn nightly(folder: &Path) -> Option<Self> {
        let listed = shell::command("rustup", folder)
            .args(["toolchain", "list"])
            .output()
            .ok()?;
        let listed = String::from_utf8_lossy(&listed.stdout);
        let names = listed.lines().filter_map(|line| line.split(' ').next());
        // The rolling one has no date in its name, and so sorts after those that have.
        let newest = names.filter(|name| name.starts_with("nightly")).max()?;
        Self::find(Some(newest.to_owned()), folder)
    }
}

/// Builds the harness. `flags` are Cargo's. Without `asked`, it gets ASan if a nightly compiler can build it.
pub(crate) fn make(
    source: &Path,
    other_checkout: Option<&Path>,
    asked: Option<&Sanitizers>,
    flags: &[String],
    on_build: &mut dyn FnMut(&str),
) -> Result<Artifact> {
    let mut binary = Binary::of(source)?;
    // In a target folder that two checkouts share, Cargo takes the newer build for that of both.
    if let Some(root) = other_checkout {
        binary.target_directory = root.join("target");
    }
    let usual = Toolchain::find(None, &binary.package).ok_or_else(|| {
        Error::Usage("rustc does not run; install Rust, or see what `rustc -vV` says".to_owned())
    })?;
    // Rust has no UBSan. Its debug assertions and overflow checks are always on.
    let wanted = asked.cloned().unwrap_or_default();
    let wanted = Sanitizers::matching(|one| {
        one != Sanitizer::Undefined && wanted.iter().any(|listed| listed == one)
    });
    let needs_other = !wanted.is_empty() && !usual.has_sanitizers();
    let nightly = needs_other
        .then(|| Toolchain::nightly(&binary.package))
        .flatten();
    let mut build = |toolchain: &Toolchain, sanitizers: &Sanitizers, remark: &str| {
        let compiler = format!("rustc {}", toolchain.version);
        on_build(&format!(
            "a Rust harness; building {} with {compiler}{remark}",
            binary.name
        ));
        let program = binary.build(toolchain, sanitizers, flags)?;
        Ok(Artifact {
            built_with: Some(compiler),
            ..Artifact::read(&program, source)?
        })
    };
    match nightly {
        Some(nightly) => match build(&nightly, &wanted, "") {
            Err(Error::Compile { .. }) if asked.is_none() => build(
                &usual,
                &Sanitizers::none(),
                ", without ASan, since the nightly compiler failed",
            ),
            result => result,
        },
        None if !needs_other => build(&usual, &wanted, ""),
        None if asked.is_none() => build(
            &usual,
            &Sanitizers::none(),
            ", without ASan, which needs a nightly compiler",
        ),
        None => Err(Error::Usage(format!(
            "Rust has the sanitizer {wanted} only in a nightly compiler; install one with `rustup toolchain install nightly`, or give --sanitize none"
        ))),
    }
}
