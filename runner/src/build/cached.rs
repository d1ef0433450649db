//! Builds a source target once, and again when the source, a header, a flag or the compiler changes.

use std::ffi::OsString;
use std::fs::{self, File};
use std::os::unix::ffi::OsStringExt;
use std::path::{Path, PathBuf};
use std::time::{Duration, SystemTime};

use super::Build;
use crate::cache;
use crate::error::{Context, Result};

/// A run that is still going may need its build again, so only builds unused for this long go.
const KEPT_UNUSED: Duration = Duration::from_hours(7 * 24);

/// Returns the program built from `build`'s one source. `on_build` is called if that takes a compile.
pub(crate) fn build_cached(build: &Build, on_build: &mut dyn FnMut(&str)) -> Result<PathBuf> {
    let compiler = build.compiler()?;
    let flags = (build.instrumentation.compile_flags(&compiler)?, build.instrumentation.link_flags_before()?);
    // The user's flags may hold relative paths.
    let working_folder = std::env::current_dir().ok().filter(|_| !build.flags.is_empty());
    let recipe = format!("{build:?} {compiler} {} {flags:?} {working_folder:?}", compiler.version());
    let builds = cache::root()?.join("builds");
    let folder = builds.join(&blake3::hash(recipe.as_bytes()).to_hex()[..16]);
    fs::create_dir_all(&folder).to("create", &folder)?;
    let lock = File::create(folder.join("lock")).to("write in", &folder)?;
    lock.lock().to("lock", &folder)?;

    let name = build.sources[0].file_stem().unwrap_or_default();
    let dependencies = folder.join("dependencies");
    let current = folder.join("current");
    let place = |id: &str| folder.join(id).join(name);
    let recorded = fs::read_to_string(&current).unwrap_or_default();
    if let Some((fingerprint, id)) = recorded.split_once(' ')
        && fingerprint_of(build, &dependencies) == fingerprint
        && place(id).is_file()
    {
        touch(&folder.join(id));
        return Ok(place(id));
    }

    on_build(&format!("a source file; building it with {compiler}"));
    let _ = fs::remove_file(&current);
    // Each build has its own folder, so that an earlier one stays whole for a run that uses it.
    let fresh = tempfile::Builder::new().prefix("build-").tempdir_in(&folder).to("write in", &folder)?;
    let started = SystemTime::now();
    let mut tracked = build.clone();
    tracked.flags.extend(["-MD".into(), "-MF".into(), dependencies.clone().into()]);
    tracked.run(&fresh.path().join(name))?;
    let id = fresh.keep().file_name().unwrap_or_default().to_string_lossy().into_owned();
    let was_edited =
        |path: &PathBuf| modified(path).is_some_and(|time| time > started && time <= SystemTime::now());
    if !inputs(build, &dependencies).iter().any(was_edited) {
        fs::write(&current, format!("{} {id}", fingerprint_of(build, &dependencies)))
            .to("write", &current)?;
    }
    remove_unused(&builds);
    Ok(place(&id))
}

/// The source, its headers, and the files that the flags name: objects, archives and libraries.
fn inputs(build: &Build, dependencies: &Path) -> Vec<PathBuf> {
    let flags = || build.flags.iter().filter_map(|flag| flag.to_str());
    let libraries = flags().filter_map(|flag| flag.strip_prefix("-L")).flat_map(|folder| {
        flags()
            .filter_map(|flag| flag.strip_prefix("-l"))
            .map(move |name| Path::new(folder).join(format!("lib{name}.a")))
    });
    let named = build.flags.iter().map(PathBuf::from).chain(libraries).filter(|path| path.is_file());
    let headers = parse_make_rule(&fs::read(dependencies).unwrap_or_default());
    build.sources.iter().cloned().chain(named).chain(headers).collect()
}

fn fingerprint_of(build: &Build, dependencies: &Path) -> String {
    let mut hasher = blake3::Hasher::new();
    for path in inputs(build, dependencies) {
        hasher.update(blake3::hash(&fs::read(path).unwrap_or_default()).as_bytes());
    }
    hasher.finalize().to_hex().to_string()
}

/// The prerequisites in `target: one two\ words \`.
fn parse_make_rule(rule: &[u8]) -> Vec<PathBuf> {
    let mut words = vec![Vec::new()];
    let mut bytes = rule.iter().copied().peekable();
    while let Some(byte) = bytes.next() {
        let literal = match byte {
            b'\\' if bytes.peek() == Some(&b'\n') => continue,
            b'\\' => bytes.next_if(|next| matches!(next, b' ' | b'#')).unwrap_or(byte),
            b'$' => bytes.next_if_eq(&b'$').unwrap_or(byte),
            b' ' | b'\n' => {
                words.push(Vec::new());
                continue;
            }
            _ => byte,
        };
        words.last_mut().into_iter().for_each(|word| word.push(literal));
    }
    let prerequisites = words.into_iter().skip_while(|word| !word.ends_with(b":")).skip(1);
    prerequisites.filter(|word| !word.is_empty()).map(|word| OsString::from_vec(word).into()).collect()
}

fn modified(path: &Path) -> Option<SystemTime> {
    fs::metadata(path).and_then(|found| found.modified()).ok()
}

fn touch(path: &Path) {
    let _ = File::open(path).and_then(|file| file.set_modified(SystemTime::now()));
}

/// Housekeeping, so errors do not matter.
fn remove_unused(builds: &Path) {
    let list = |folder: &Path| fs::read_dir(folder).into_iter().flatten().flatten().map(|entry| entry.path());
    for build in list(builds).flat_map(|recipe| list(&recipe)).filter(|path| path.is_dir()) {
        if modified(&build).and_then(|time| time.elapsed().ok()).is_some_and(|age| age > KEPT_UNUSED) {
            let _ = fs::remove_dir_all(build);
        }
    }
}

#[cfg(test)]
mod tests {
    use std::path::PathBuf;

    #[test]
    fn make_rules_keep_escaped_characters() {
        let found = super::parse_make_rule(b"out\\ put: a.c \\\n my\\ dir/b$$.h c\\#.h\n");
        assert_eq!(found, ["a.c", "my dir/b$.h", "c#.h"].map(PathBuf::from));
    }
}
