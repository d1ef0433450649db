//! Finds the crate that the user means, and writes the manifests of the packages that depend on it.

use std::fmt::Write;
use std::path::{Path, PathBuf};
use std::process::Stdio;

use anyhow::{Context as _, Result, anyhow, bail};
use cgfuzz_base::error::Context;
use cgfuzz_runner::build::{cargo, shell};
use serde::Deserialize;
use toml_writer::ToTomlValue;

pub const MANIFEST: &str = "Cargo.toml";

#[derive(Deserialize)]
struct Metadata {
    packages: Vec<Member>,
    workspace_root: PathBuf,
}

#[derive(Deserialize)]
struct Member {
    name: String,
    manifest_path: PathBuf,
    targets: Vec<MemberTarget>,
}

#[derive(Deserialize)]
struct MemberTarget {
    name: String,
    kind: Vec<String>,
    src_path: PathBuf,
    edition: String,
}

impl Member {
    fn library(&self) -> Option<&MemberTarget> {
        let can_be_linked = |kind: &String| ["lib", "rlib", "dylib"].contains(&kind.as_str());
        let mut targets = self.targets.iter();
        targets.find(|target| target.kind.iter().any(can_be_linked))
    }
}

pub struct Package {
    pub name: String,
    /// The name under which code refers to its library.
    pub crate_name: String,
    pub folder: PathBuf,
    pub root_file: PathBuf,
    /// Its `use` paths begin at the crate's root.
    pub is_edition_2015: bool,
    pub lock_file: PathBuf,
    features: Features,
}

#[derive(Default)]
struct Features {
    named: Vec<String>,
    lacks_default: bool,
}

impl Features {
    fn of(flags: &[String]) -> Result<Self> {
        let mut features = Self::default();
        let mut flags = flags.iter().map(String::as_str);
        while let Some(flag) = flags.next() {
            let list = match flag {
                "--no-default-features" => {
                    features.lacks_default = true;
                    Some("")
                }
                "--features" | "-F" => flags.next(),
                _ => flag.strip_prefix("--features="),
            };
            let list = list.with_context(|| {
                format!("for a crate, --project-flags takes --features LIST and --no-default-features, and not {flag}")
            })?;
            let names = list.split([',', ' ']).filter(|name| !name.is_empty());
            features.named.extend(names.map(str::to_owned));
        }
        Ok(features)
    }
}

/// Whether the user means a crate by this path.
pub fn recognises(path: &Path) -> bool {
    path.ends_with(MANIFEST)
        || cargo::is_source(path)
        || path.join(MANIFEST).is_file() && !path.join("__init__.py").exists()
}

impl Package {
    /// `flags` are the user's options for Cargo.
    pub fn find(path: &Path, flags: &[String]) -> Result<Self> {
        let features = Features::of(flags)?;
        let real = path.canonicalize().to("read", path)?;
        let mut folders = real.ancestors();
        let Some(folder) = folders.find(|folder| folder.join(MANIFEST).is_file()) else {
            bail!(
                "{} is in no Cargo package; give the crate's {MANIFEST}",
                path.display()
            );
        };
        let answer = shell::command("cargo", folder)
            .args(["metadata", "--no-deps", "--format-version=1"])
            .stdin(Stdio::null())
            .output()
            .map_err(|cause| {
                anyhow!("a crate needs cargo, which cannot be started ({cause}); install Rust")
            })?;
        let Ok(metadata) = serde_json::from_slice::<Metadata>(&answer.stdout) else {
            let said = String::from_utf8_lossy(&answer.stderr);
            bail!("Cargo cannot read {}:\n{}", path.display(), said.trim());
        };
        let mut members: Vec<_> = metadata.packages.iter().collect();
        let is_meant = |member: &&Member| member.manifest_path.parent() == Some(folder);
        if members.iter().any(is_meant) {
            members.retain(is_meant);
        }
        let libraries: Vec<_> = members
            .into_iter()
            .filter_map(|member| Some((member, member.library()?)))
            .collect();
        let (member, library) = match libraries[..] {
            [only] => only,
            [] => bail!(
                "{} has no library that a harness could link; move the code to src/lib.rs, with the crate type \
                 `lib`, or fuzz the program with `cgfuzz run --target`",
                path.display()
            ),
            _ => {
                let manifests = libraries.iter().map(|(member, _)| {
                    cgfuzz_base::files::shortest(&member.manifest_path)
                        .display()
                        .to_string()
                });
                let manifests: Vec<_> = manifests.collect();
                bail!(
                    "{} is a workspace; name one of {}",
                    path.display(),
                    manifests.join(", ")
                )
            }
        };
        Ok(Self {
            name: member.name.clone(),
            crate_name: library.name.replace('-', "_"),
            folder: member.manifest_path.with_file_name(""),
            root_file: library.src_path.clone(),
            is_edition_2015: library.edition == "2015",
            lock_file: metadata.workspace_root.join("Cargo.lock"),
            features,
        })
    }

    fn dependency(&self, way: &Path) -> String {
        let way = way.to_string_lossy();
        let way = if way.is_empty() { "." } else { &way };
        let mut text = format!("{} = {{ path = {}", self.name, way.to_toml_value());
        if self.features.lacks_default {
            text += ", default-features = false";
        }
        if !self.features.named.is_empty() {
            let _ = write!(text, ", features = {}", self.features.named.to_toml_value());
        }
        text + " }"
    }

    /// The manifest of the program of drafts. That is not optimized, so that the library's generic functions are
    /// not inlined into the drafts, where their edges would not count.
    pub fn trial_manifest(&self, name: &str) -> String {
        format!(
            "[package]\nname = \"{name}\"\nversion = \"0.0.0\"\nedition = \"2021\"\n\
             [[bin]]\nname = \"{name}\"\npath = \"main.rs\"\n\
             [dependencies]\n{}\n\
             [profile.release]\nopt-level = 0\n\
             [profile.release.package.\"*\"]\nopt-level = 1\n\
             [workspace]\n",
            self.dependency(&self.folder)
        )
    }

    /// The manifest of a cargo-fuzz package in `folder`, which has no harness yet.
    pub fn fuzz_manifest(&self, folder: &Path) -> String {
        format!(
            "[package]\nname = \"{}-fuzz\"\nversion = \"0.0.0\"\nedition = \"2021\"\npublish = false\n\n\
             [package.metadata]\ncargo-fuzz = true\n\n\
             [dependencies]\nlibfuzzer-sys = \"0.4\"\n{}\n\n\
             # This keeps the package out of any workspace around it.\n[workspace]\n",
            self.name,
            self.dependency(&cgfuzz_base::files::relative_to(&self.folder, folder))
        )
    }
}
