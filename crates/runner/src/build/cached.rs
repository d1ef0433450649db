//! Builds a source target once, and again when anything that the build reads has changed.

use std::env;
use std::fs::{self, File};
use std::path::{Path, PathBuf};
use std::time::SystemTime;

use cgfuzz_base::error::{Context, Result};
use serde::{Deserialize, Serialize};

use super::{Recipe, fingerprint};
use crate::cache;

/// Environment variables that change a build without showing in the preprocessed source.
const VARIABLES: [&str; 5] = [
    "LIBRARY_PATH",
    "LD_RUN_PATH",
    "COMPILER_PATH",
    "GCC_EXEC_PREFIX",
    "CCC_OVERRIDE_OPTIONS",
];

/// The latest build of a recipe, and what it was made from.
#[derive(Serialize, Deserialize)]
struct CachedBuild {
    folder: String,
    inputs: String,
    /// The files that the linker opened, and their hash.
    linked: Vec<PathBuf>,
    linked_hash: String,
}

/// Returns the program built from `build`'s one source. `on_build` is called if that takes a compile.
pub(crate) fn build_cached(build: &Recipe, on_build: &mut dyn FnMut(&str)) -> Result<PathBuf> {
    let compiler = build.compiler()?;
    // The user's flags may hold relative paths.
    let working_folder = env::current_dir().ok().filter(|_| !build.flags.is_empty());
    let settings = build.instrumentation.settings(&compiler)?;
    let recipe = format!(
        "{build:?} {settings} {working_folder:?} {:?}",
        VARIABLES.map(env::var_os)
    );
    let builds = cache::root()?.join("builds");
    let folder = builds.join(&blake3::hash(recipe.as_bytes()).to_hex()[..16]);
    fs::create_dir_all(&folder).to("create", &folder)?;
    cache::note_use(recipe.as_bytes(), &folder);
    let lock = File::create(folder.join("lock")).to("write in", &folder)?;
    lock.lock().to("lock", &folder)?;

    let name = build.sources[0].file_stem().unwrap_or_default();
    let record = folder.join("current.json");
    let place = |id: &str| folder.join(id).join(name);
    let inputs = fingerprint::of_inputs(build)?;
    if let Some(current) = fs::read(&record)
        .ok()
        .and_then(|text| serde_json::from_slice::<CachedBuild>(&text).ok())
        && inputs.is_some_and(|hash| hash.to_string() == current.inputs)
        && fingerprint::of_files(&current.linked).to_string() == current.linked_hash
        && place(&current.folder).is_file()
    {
        touch(&folder.join(&current.folder));
        return Ok(place(&current.folder));
    }

    on_build(&format!("a source file; building it with {compiler}"));
    let _ = fs::remove_file(&record);
    // Each build has its own folder, so that an earlier one stays whole for a run that uses it.
    let fresh = tempfile::Builder::new()
        .prefix("build-")
        .tempdir_in(&folder)
        .to("write in", &folder)?;
    let mut traced = build.clone();
    traced.flags.push("-Wl,-t".into());
    let linked = fingerprint::traced_files(&traced.compile(&fresh.path().join(name))?.stdout);
    let linked_hash = fingerprint::of_files(&linked).to_string();
    let id = fresh
        .keep()
        .file_name()
        .unwrap_or_default()
        .to_string_lossy()
        .into_owned();
    // After an edit during the build, it is not known which text was compiled.
    if let Some(hash) = inputs
        && fingerprint::of_inputs(build)? == inputs
    {
        let current = CachedBuild {
            folder: id.clone(),
            inputs: hash.to_string(),
            linked,
            linked_hash,
        };
        fs::write(&record, serde_json::to_vec(&current).unwrap_or_default())
            .to("write", &record)?;
    }
    remove_unused(&builds);
    Ok(place(&id))
}

fn touch(path: &Path) {
    let _ = File::open(path).and_then(|file| file.set_modified(SystemTime::now()));
}

/// Deletes the builds that have long gone unused. This only saves space, so errors are ignored.
fn remove_unused(builds: &Path) {
    let list = |folder: &Path| {
        fs::read_dir(folder)
            .into_iter()
            .flatten()
            .flatten()
            .map(|entry| entry.path())
    };
    // CGFUZZ_CACHE may name a folder that has a `builds` of the user's own.
    let is_ours = |path: &PathBuf| {
        path.file_name()
            .is_some_and(|name| name.as_encoded_bytes().starts_with(b"build-"))
    };
    for build in list(builds)
        .flat_map(|recipe| list(&recipe))
        .filter(|path| is_ours(path) && path.is_dir())
    {
        if cache::is_unused(&build) {
            let _ = fs::remove_dir_all(build);
        }
    }
}
