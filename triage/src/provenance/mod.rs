//! Finds out which revision, compiler and command a target's build came from.

mod binary;
mod checkout;
mod commands;
mod revision;

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

use binary::BuildInfo;
use cgfuzz_runner::Target;
use cgfuzz_runner::build::Language;
use cgfuzz_runner::target::Server;
pub use checkout::{Checkout, git_in};
use revision::Revision;
pub use revision::is_source;

use crate::store::Provenance;
use crate::subject::{AnyTarget, Subject};

#[derive(Debug)]
pub(crate) struct BuildOrigin {
    pub revision: Option<String>,
    pub provenance: Option<Provenance>,
}

impl BuildOrigin {
    /// Called once in a run, when the first finding fails.
    pub fn of(subject: &Subject<AnyTarget>) -> Self {
        let (revision, mut provenance) = match &subject.target {
            AnyTarget::Program(target) if target.plan.server == Server::Python => of_python(target),
            AnyTarget::Program(target) if target.spec.is_compiled() => of_source(target),
            AnyTarget::Program(target) => of_binary(target),
            AnyTarget::Service(service) if service.can_restart() => (
                Revision::of_source(Path::new("."), &[]),
                Provenance::default(),
            ),
            // A service that was already running may come from anywhere.
            AnyTarget::Service(_) => Default::default(),
        };
        provenance.revision_caveat = revision.caveat;
        if !subject.build_commands.is_empty() {
            // Where cgfuzz builds a whole project, no other command makes the program.
            let needs_own = provenance.plain_build_command.is_none() && !provenance.is_inferred;
            let own = provenance.build_command.take().filter(|_| needs_own);
            let commands: Vec<_> = subject.build_commands.iter().cloned().chain(own).collect();
            provenance.build_command = Some(commands.join("\n"));
            provenance.is_configured = true;
        }
        Self {
            revision: revision.commit,
            provenance: Some(provenance).filter(|known| *known != Provenance::default()),
        }
    }

    /// Only `ci` knows the commands of `cgfuzz.toml`, so a run that does not keeps those of `earlier`.
    pub fn provenance_after(&self, earlier: Option<Provenance>) -> Option<Provenance> {
        let Some(earlier) = earlier.filter(|earlier| earlier.is_configured) else {
            return self.provenance.clone();
        };
        let mut provenance = self.provenance.clone().unwrap_or_default();
        if !provenance.is_configured {
            provenance.build_command = earlier.build_command;
            provenance.is_configured = true;
        }
        Some(provenance)
    }
}

/// The sources and headers that a binary's debug information names.
pub(crate) fn source_files(binary: &Path) -> BTreeSet<PathBuf> {
    BuildInfo::read(binary).files
}

fn of_python(target: &Target) -> (Revision, Provenance) {
    let description = target.describe();
    let mut words = description.split(' ').skip_while(|word| *word != "CPython");
    let provenance = Provenance {
        compiler: words.nth(1).map(|version| format!("CPython {version}")),
        ..Provenance::default()
    };
    (Revision::of_source(&target.spec.path, &[]), provenance)
}

fn of_source(target: &Target) -> (Revision, Provenance) {
    let info = BuildInfo::read(&target.artifact.runnable_path());
    // No one call of a compiler builds a whole project.
    let is_alone = target.spec.project.is_none() && Language::of(&target.spec.path).is_some();
    let provenance = Provenance {
        build_command: Some(commands::with_cgfuzz(target)),
        plain_build_command: is_alone.then(|| commands::plain_for_source(target, &info)),
        compiler: info.compiler,
        ..Provenance::default()
    };
    let used: Vec<_> = info.files.into_iter().collect();
    (Revision::of_source(&target.spec.path, &used), provenance)
}

fn of_binary(target: &Target) -> (Revision, Provenance) {
    let program = target.artifact.runnable_path();
    let info = BuildInfo::read(&program);
    let libraries = &target.artifact.libraries;
    let of_libraries: Vec<_> = libraries
        .iter()
        .map(|library| BuildInfo::read(library))
        .collect();
    let mut binaries = vec![(program.as_path(), &info)];
    binaries.extend(libraries.iter().map(AsRef::as_ref).zip(&of_libraries));
    let inferred = commands::plain_for_binary(target, &info);
    let provenance = Provenance {
        compiler: info.compiler.clone(),
        is_inferred: inferred.is_some(),
        build_command: inferred.clone(),
        plain_build_command: inferred,
        ..Provenance::default()
    };
    (Revision::of_binaries(&binaries), provenance)
}
