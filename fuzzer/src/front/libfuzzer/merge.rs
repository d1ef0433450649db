//! `-merge`: copies to the first folder a small set of the other folders' files that has all their coverage.

use std::collections::{HashMap, HashSet};
use std::fs::{self, File};
use std::io::BufReader;
use std::path::{Path, PathBuf};
use std::sync::atomic::Ordering;

use anyhow::{Result, ensure};
use cgfuzz_base::error::Context;
use cgfuzz_base::files::scan::Scan;
use cgfuzz_base::files::{self, Durability, MAX_INPUT};
use cgfuzz_base::interrupts;
use cgfuzz_base::text::{printable, printable_lines};
use cgfuzz_runner::Session;
use cgfuzz_runner::session::{Leaks, Purpose, RunRequest};

use super::control_file::{self, Coverage, Writer};
use super::crash::Crash;
use super::options::Options;
use super::{log, profile, sha1_name};
use crate::cmin::{BUCKETS, Cover, Keep};

/// The files of these folders with their sizes, smallest first.
fn list(folders: &[PathBuf]) -> Result<Vec<(u64, PathBuf)>> {
    let mut listed = Vec::new();
    for folder in folders {
        let scan = Scan::of(folder)?;
        for warning in scan.warnings() {
            log(&format!("WARNING: {}", printable_lines(&warning)));
        }
        for path in scan.files {
            listed.push((fs::metadata(&path).to("read", &path)?.len(), path));
        }
    }
    listed.retain(|&(size, _)| size > 0);
    listed.sort();
    Ok(listed)
}

/// Learns the features of files, from the control file or by running them.
struct Meter<'a> {
    options: &'a Options,
    session: Session,
    known: HashMap<PathBuf, Coverage>,
    /// The reports that have been printed.
    printed: HashSet<u64>,
}

impl Meter<'_> {
    /// `None` for an input that fails, which is written as an artifact.
    fn features(&mut self, path: &Path, size: usize) -> Result<Option<Vec<u32>>> {
        if let Some((known_size, features)) = self.known.remove(path)
            && known_size == size
        {
            return Ok(Some(features));
        }
        let input = self.options.read_input(path)?;
        let request = RunRequest {
            ignore_coverage: true,
            leaks: Leaks::Never,
            ..RunRequest::traced()
        };
        let mut stop = self.session.run_one(&input, &request)?;
        if stop.failure.is_some() && self.session.history(&stop).next().is_some() {
            // An earlier input may be to blame, and this one must not be dropped for that.
            self.session.use_fresh_process();
            stop = self.session.run_one(&input, &request)?;
        }
        let trace = self.session.trace().filter(|_| stop.is_traced);
        let features = trace.flat_map(|(edge, bit)| Keep::AllCounts.features(edge, bit));
        let features = features.map(|feature| feature as u32).collect();
        let target = self.session.target();
        let crash_of = |failure| Crash::new(&input, &failure, target, self.options);
        let Some(crash) = stop.failure.and_then(crash_of) else {
            return Ok(Some(features));
        };
        if crash.keys().filter(|&key| self.printed.insert(key)).count() > 0 {
            crash.print(self.options);
        }
        if crash.is_survived(self.options) {
            return Ok(Some(features));
        }
        // UBSan reports a place once in a process, and the next input may fail at the same one.
        self.session.use_fresh_process();
        log(&printable(&format!(
            "MERGE-INNER: '{}' fails, and is left out",
            path.display()
        )));
        crash.write_artifact(self.options);
        Ok(None)
    }
}

/// What an earlier merge has learnt, as far as it holds for these files today.
fn read_control_file(path: &Path, build: &str) -> HashMap<PathBuf, Coverage> {
    let modified = |path: &Path| fs::metadata(path).and_then(|file| file.modified()).ok();
    let is_filled = |file: &File| file.metadata().is_ok_and(|file| file.len() > 0);
    let Some(file) = File::open(path).ok().filter(is_filled) else {
        return HashMap::new();
    };
    log(&printable(&format!(
        "MERGE-OUTER: non-empty control file provided: '{}'",
        path.display()
    )));
    let Some(mut known) = control_file::parse(BufReader::new(file), build) else {
        log("MERGE-OUTER: bad control file, will overwrite it");
        return HashMap::new();
    };
    let written = modified(path);
    known.retain(|file, _| modified(file).is_some_and(|changed| Some(changed) <= written));
    known
}

pub fn run(options: &Options) -> Result<u8> {
    let Some((output, others @ [_, ..])) = options.paths.split_first() else {
        log("INFO: Merge requires two or more corpus dirs");
        return Ok(0);
    };
    ensure!(
        output.is_dir(),
        "{} is no folder; -merge writes to the first one named",
        output.display()
    );
    let is_asked_to_end = interrupts::listen_for_user_signals();
    let (old, new) = (list(std::slice::from_ref(output))?, list(others)?);
    let target = options.open_target()?;
    let control_path = options.merge_control_file.as_deref();
    let mut known = HashMap::new();
    let mut control = None;
    if let Some(path) = control_path {
        let build = files::content_name(&fs::read(&options.program).to("read", &options.program)?);
        known = read_control_file(path, &build);
        let names: Vec<_> = old
            .iter()
            .chain(&new)
            .map(|(_, path)| path.as_path())
            .collect();
        control
            .insert(Writer::create(path)?)
            .begin(&names, old.len(), &build)?;
    }
    log(&format!(
        "MERGE-OUTER: {} files, {} in the initial corpus, {} processed earlier\nMERGE-OUTER: attempt 1",
        old.len() + new.len(),
        old.len(),
        known.len()
    ));
    let mut meter = Meter {
        options,
        session: Session::start(&target, options.limits(), Purpose::Strict)?,
        known,
        printed: HashSet::new(),
    };
    let mut had = HashSet::new();
    let mut passed = Vec::new();
    let mut cover = Cover::default();
    for (index, (size, path)) in old.iter().chain(&new).enumerate() {
        if is_asked_to_end.load(Ordering::Relaxed) {
            log(&format!(
                "=={}== INFO: libFuzzer: exiting as requested",
                std::process::id()
            ));
            return Ok(0);
        }
        let size = (*size as usize).min(options.max_len().unwrap_or(MAX_INPUT));
        let features = meter.features(path, size)?;
        passed.extend(features.is_some().then_some(path.as_path()));
        if let Some(control) = &mut control {
            control.add(index, size, features.as_deref())?;
        }
        let features = features
            .into_iter()
            .flatten()
            .map(|feature| feature as usize);
        let features = features.filter(|feature| feature / BUCKETS < meter.session.edges());
        match index.checked_sub(old.len()) {
            None => had.extend(features),
            Some(id) => cover.add(id, features.filter(|feature| !had.contains(feature))),
        }
    }
    let chosen = cover.solve();
    for &id in &chosen {
        let input = options.read_input(&new[id].1)?;
        files::write(&output.join(sha1_name(&input)), &input, Durability::Written)?;
    }
    profile::write_if_wanted(options, &target, &passed)?;
    let had_edges: HashSet<_> = had.iter().map(|feature| feature / BUCKETS).collect();
    let edges: HashSet<_> = cover.features().map(|feature| feature / BUCKETS).collect();
    log(&format!(
        "MERGE-OUTER: successful in 1 attempt(s)\n\
         MERGE-OUTER: {} new files with {} new features added; {} new coverage edges",
        chosen.len(),
        cover.features().count(),
        edges.difference(&had_edges).count()
    ));
    Ok(0)
}
