//! The configuration for a folder of built harnesses, such as OSS-Fuzz's `$OUT`.
//!
//! It names only the programs. Their options, dictionaries and seeds are found beside them at each run.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, anyhow, ensure};
use cgfuzz_base::console::Console;
use cgfuzz_base::files;
use cgfuzz_base::text::name_some;
use cgfuzz_runner::target::Programs;
use cgfuzz_triage::subject;
use toml_writer::{ToTomlKey, ToTomlValue};

use super::{ConfigFile, DEFAULT_FILE};
use crate::ci::discover::Harness;

struct BuiltTarget {
    name: String,
    /// Relative to the configuration's folder, if it is within that.
    program: String,
}

/// Whether a folder holds a built harness.
fn has_targets(folder: &Path) -> bool {
    Programs::in_folder(folder).is_ok_and(|programs| !programs.harnesses.is_empty())
}

/// The harnesses in `folder`, for a configuration in `home`. There is at least one.
fn targets(folder: &Path, home: &Path, console: &Console) -> Result<Vec<BuiltTarget>> {
    let Programs { harnesses, others } = Programs::in_folder(folder)?;
    if !others.is_empty() {
        let names: Vec<_> = others
            .iter()
            .map(|path| path.display().to_string())
            .collect();
        console.note(&format!(
            "passed over {}: not a program with LLVMFuzzerTestOneInput",
            name_some(&names)
        ));
    }
    ensure!(
        !harnesses.is_empty(),
        "{} holds no built harness; name the folder that the build leaves them in, such as $OUT",
        folder.display()
    );
    let mut taken = BTreeSet::new();
    let describe = |path: &PathBuf| {
        // The name does not depend on the folder, so that findings and corpora stay with a target that moves.
        let name = subject::default_name(Path::new(path.file_name().unwrap_or_default()));
        ensure!(
            taken.insert(name.clone()),
            "two harnesses in {} would have the name {name}; rename one",
            folder.display()
        );
        let program = files::relative_to(path, home);
        let program = if program.starts_with("..") && path.is_absolute() {
            path
        } else {
            &program
        };
        let program = program.to_str().with_context(|| {
            format!("{} has a path that is not UTF-8; rename it", path.display())
        })?;
        Ok(BuiltTarget {
            name,
            program: program.to_owned(),
        })
    };
    harnesses.iter().map(describe).collect()
}

impl BuiltTarget {
    fn table(&self) -> String {
        format!(
            "\n[targets.{}]\ntarget = {}\n",
            self.name.to_toml_key(),
            self.program.to_toml_value()
        )
    }
}

/// The harnesses for a configuration in `home`: those built in `folder`, else the sources, else those built in `home`.
pub fn or_sources(
    folder: Option<&Path>,
    home: &Path,
    sources: impl FnOnce() -> Vec<Harness>,
) -> Result<Vec<Harness>> {
    if folder.is_none() {
        let found = sources();
        if !found.is_empty() || !has_targets(home) {
            return Ok(found);
        }
    }
    let built = targets(folder.unwrap_or(home), home, &Console::new())?;
    let describe = |BuiltTarget { name, program }| Harness {
        name,
        source: PathBuf::from(&program),
        keys: vec![("target", program)],
        ..Harness::default()
    };
    Ok(built.into_iter().map(describe).collect())
}

/// The configuration of a job, and the folder that its paths start from.
///
/// A `cgfuzz.toml` in the named folder wins over what is built there. With no folder named and no such file here,
/// the harnesses in the working directory are taken.
pub fn or_file(
    folder: Option<&Path>,
    file: &Path,
    console: &mut Console,
) -> Result<(ConfigFile, PathBuf)> {
    let here = Path::new(".");
    let is_built_here =
        file == DEFAULT_FILE && !file.exists() && folder.is_none() && has_targets(here);
    let folder = folder
        .or(file.is_dir().then_some(file))
        .or(is_built_here.then_some(here));
    let file = folder.map_or_else(|| file.to_owned(), |folder| folder.join(DEFAULT_FILE));
    if let Some(folder) = folder.filter(|_| !file.exists()) {
        let text: String = targets(folder, here, console)?
            .iter()
            .map(BuiltTarget::table)
            .collect();
        let config = super::parse(text.as_bytes())
            .map_err(|(_, problem)| anyhow!("{}: {problem}", folder.display()))?;
        return Ok((config, here.to_owned()));
    }
    let config = super::read(&file)?;
    config
        .warning
        .iter()
        .for_each(|warning| console.warn(warning));
    let home = file.parent().filter(|folder| *folder != "");
    Ok((config, home.unwrap_or(here).to_owned()))
}
