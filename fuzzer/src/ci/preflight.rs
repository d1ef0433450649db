//! `cgfuzz ci --check`: looks for the files and tools that a configuration names, and builds nothing.

use std::path::{Path, PathBuf};

use anyhow::{Result, ensure};
use cgfuzz_base::console::Console;
use cgfuzz_runner::build::project::BuildSystem;
use cgfuzz_runner::build::{self, Language, cargo};
use cgfuzz_runner::target::python;
use cgfuzz_triage::cli::configured::Builder;

use super::config::TargetConfig;
use crate::search::{ProgramOptions, TargetKind};

/// A file that a key names.
struct Named {
    key: &'static str,
    path: PathBuf,
}

fn named(
    key: &'static str,
    paths: impl IntoIterator<Item = impl AsRef<Path>>,
) -> impl Iterator<Item = Named> {
    paths.into_iter().map(move |path| Named {
        key,
        path: path.as_ref().to_owned(),
    })
}

/// Fails with every problem that would stop a target. What a `build` command may yet make is only a warning.
pub fn check(targets: &[TargetConfig], console: &mut Console) -> Result<()> {
    let mut problems = Vec::new();
    for target in targets {
        let name = &target.name;
        let commands = target.build.commands().join("\n");
        for Named { key, path } in files_of(target)
            .into_iter()
            .filter(|file| !file.path.exists())
        {
            let problem = format!(
                "{name}: `{key}` names {}, which does not exist",
                path.display()
            );
            let is_program = matches!(key, "target" | "check")
                && !build::is_source(&path)
                && !python::is_source(&path);
            let is_mentioned = path
                .file_name()
                .is_some_and(|file| commands.contains(&*file.to_string_lossy()));
            // A service's build often writes its description.
            let may_be_made = is_program || is_mentioned || key == "spec";
            if commands.is_empty() || !may_be_made {
                problems.push(problem);
            } else if !is_program {
                console.warn(&format!("{problem} yet"));
            }
        }
        if let TargetKind::Program(program) = &target.kind
            && let Err(error) = check_build(program)
        {
            // The commands may be what fetches or generates the project.
            if commands.is_empty() {
                problems.push(format!("{name}: {error}"));
            } else {
                console.warn(&format!("{name}: {error}"));
            }
        }
    }
    ensure!(problems.is_empty(), "{}", problems.join("\n"));
    Ok(())
}

fn files_of(target: &TargetConfig) -> Vec<Named> {
    let program = match &target.kind {
        TargetKind::Program(program) => program,
        TargetKind::Service(api) => {
            let inputs = named("seeds", &api.seeds).chain(named("dict", &api.dictionaries));
            return named("spec", [&api.description]).chain(inputs).collect();
        }
    };
    let (options, inputs) = (&program.target, &program.inputs);
    let file = options
        .target
        .iter()
        .map(|path| python::split_function(path).map_or(path.clone(), |(file, _)| file));
    // A bare word is looked for on the PATH.
    let interpreter = options
        .python
        .interpreter
        .iter()
        .filter(|path| path.iter().count() > 1);
    let flags = options.flags().unwrap_or_default();
    let sources = flags
        .iter()
        .filter(|flag| !flag.starts_with('-') && Language::of(Path::new(flag)).is_some());
    let has_commands = !target.build.commands().is_empty();
    let built = flags
        .iter()
        .filter_map(|flag| match flag.strip_prefix("-I") {
            Some(folder) => Some(folder).filter(|folder| !folder.is_empty()),
            None => Some(flag.as_str()).filter(|flag| {
                !flag.starts_with('-')
                    && Path::new(flag)
                        .extension()
                        .is_some_and(|kind| kind == "a" || kind == "o" || kind == "so")
            }),
        });
    named("target", file)
        .chain(named("project", &options.project.folder))
        .chain(named("check", program.check_files()))
        .chain(named("python", interpreter))
        .chain(named("seeds", &inputs.seed_paths))
        .chain(named("dict", &inputs.dictionaries))
        .chain(named("grammar", &inputs.grammar))
        .chain(named("cflags", sources))
        .chain(named("cflags", built.filter(|_| !has_commands)))
        .collect()
}

/// Fails if the target's build system is not there, or does not know the harness.
fn check_build(program: &ProgramOptions) -> Result<()> {
    let options = &program.target;
    options.flags()?;
    options.project.check()?;
    let Some(path) = options.target.as_deref().filter(|path| path.is_file()) else {
        return Ok(());
    };
    let project = options
        .project
        .over(None)
        .filter(|project| project.folder.exists());
    if cargo::is_source(path) {
        cargo::Binary::of(path)?;
    } else if let Some(project) = project.filter(|_| Language::of(path).is_some()) {
        BuildSystem::for_project(&project)?;
    }
    Ok(())
}
