//! The two folders of a job: the state that is kept between jobs, and the reports.

use std::fs;
use std::io::ErrorKind;
use std::path::{Path, PathBuf};

use anyhow::Result;
use cgfuzz_base::error::Context;
use cgfuzz_base::files::{self, Durability};
use cgfuzz_triage::export::Format;
use cgfuzz_triage::store::{Store, Suppression};

pub const REPORTS: [(Format, &str); 4] = [
    (Format::Sarif, "findings.sarif"),
    (Format::Junit, "junit.xml"),
    (Format::Markdown, "summary.md"),
    (Format::Html, "index.html"),
];
pub const STATS: &str = "stats.jsonl";
/// Among the reports: the inputs that fail only with a pull request's change.
const NEW_INPUTS: &str = "new-inputs";
const NEW_INPUT_PREFIX: &str = "crash_";
/// This suffix on its reason marks a suppression as coming from the configuration, not `cgfuzz suppress`.
const CONFIGURED: &str = " (configured)";

/// Makes a folder if it is missing, with a `.gitignore` that keeps it out of version control.
pub fn create_folder(folder: &Path) -> Result<()> {
    if !folder.is_dir() {
        fs::create_dir_all(folder).to("create", folder)?;
        fs::write(folder.join(".gitignore"), "*\n").to("write in", folder)?;
    }
    Ok(())
}

/// Removes the last job's reports, so that they are not taken for those of a job that gets killed.
pub fn clear_reports(folder: &Path) -> Result<()> {
    create_folder(folder)?;
    for (_, name) in REPORTS {
        files::check_own_report(&folder.join(name))?;
    }
    for name in REPORTS.map(|(_, name)| name).into_iter().chain([STATS]) {
        match fs::remove_file(folder.join(name)) {
            Err(cause) if cause.kind() == ErrorKind::NotFound => {}
            removed => removed.to("replace", folder.join(name))?,
        }
    }
    let inputs = folder.join(NEW_INPUTS);
    files::check_plain(&inputs)?;
    for entry in fs::read_dir(&inputs).into_iter().flatten().flatten() {
        if entry
            .file_name()
            .to_string_lossy()
            .starts_with(NEW_INPUT_PREFIX)
        {
            fs::remove_file(entry.path()).to("replace", entry.path())?;
        }
    }
    Ok(rustix::fs::access(folder, rustix::fs::Access::WRITE_OK).to("write in", folder)?)
}

/// Returns the input's file.
pub fn save_new_input(reports: &Path, id: &str, input: &[u8]) -> Result<PathBuf> {
    let folder = reports.join(NEW_INPUTS);
    fs::create_dir_all(&folder).to("create", &folder)?;
    let file = folder.join(format!("{NEW_INPUT_PREFIX}{id}.bin"));
    files::write(&file, input, Durability::Written)?;
    Ok(file)
}

pub fn create_state(state: &Path) -> Result<()> {
    create_folder(state)?;
    Ok(cgfuzz_triage::store::check_nightly_state(state)?)
}

/// Opens the crash directory, and stores the configured suppressions in it, so that `report` and
/// `triage` agree with the job.
pub fn open_store(state: &Path, mut configured: Vec<Suppression>) -> Result<Store> {
    create_state(state)?;
    let mut store = Store::create(&state.join("crashes"))?;
    configured
        .iter_mut()
        .for_each(|suppression| suppression.reason += CONFIGURED);
    store.edit_suppressions(|all| {
        all.retain(|suppression| !suppression.reason.ends_with(CONFIGURED));
        all.extend(configured);
    })?;
    Ok(store)
}
