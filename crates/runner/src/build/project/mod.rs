//! Builds a project with its own build system, and links a harness to its code.
//!
//! ```text
//! mirror      copies the project into the cache, so that no build touches the checkout
//! systems     run CMake, Meson, autotools or make there, with cgfuzz as the compiler
//! journal     notes each call of that compiler: the flags, the object, the libraries
//! flags       gives the harness the include folders and macros of the library's own sources
//! objects     picks the objects that define what the harness needs
//! choice      decides between several definitions of a symbol, or refuses to guess
//! libraries   adds the system's libraries that those need
//! library     does the same for all that some headers declare, so that harnesses can be drafted
//! ```
//!
//! Nothing depends on what the project calls its libraries, or on whether they are static or shared.

mod choice;
mod flags;
mod harness;
pub mod journal;
mod libraries;
mod library;
mod mirror;
mod objects;
pub mod python;
mod systems;
mod workspace;

use std::path::{Path, PathBuf};

use cgfuzz_base::text::shell_word;
pub use flags::included_names;
pub(crate) use harness::make;
pub use mirror::is_generated_folder;
use serde::{Deserialize, Serialize};
pub use systems::BuildSystem;

/// The project whose code a harness calls.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct Project {
    pub folder: PathBuf,
    /// `None` takes the first that the folder has.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub system: Option<BuildSystem>,
    /// The user's arguments for `cmake`, `meson setup`, `configure`, `make`, `cargo` or `pip install`.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub flags: Vec<String>,
}

impl Project {
    /// The user's file of which `path` is the copy in a workspace.
    pub(crate) fn original_of(&self, path: &Path) -> Option<PathBuf> {
        let workspaces = crate::cache::root()
            .ok()?
            .join("projects")
            .canonicalize()
            .ok()?;
        let real = path.canonicalize().ok()?;
        let inside: PathBuf = real.strip_prefix(workspaces).ok()?.iter().skip(1).collect();
        let origin = BuildSystem::for_project(self)
            .ok()?
            .origin(&self.folder.canonicalize().ok()?);
        Some(origin.join(inside.strip_prefix("source").ok()?))
    }

    /// The command-line options that name it.
    pub fn options(&self) -> Vec<String> {
        let mut words = vec![format!("--project={}", self.folder.display())];
        words.extend(self.system.map(|system| format!("--build-system={system}")));
        // The option splits its value as a shell does.
        words.extend(
            self.flags
                .iter()
                .map(|flag| format!("--project-flags={}", shell_word(flag))),
        );
        words
    }
}
