//! The two folders of a job: the state that is kept between jobs, and the reports.

use std::fs;
use std::io::ErrorKind;
use std::path::Path;

use anyhow::Result;
use cgfuzz_base::error::Context;
use cgfuzz_triage::export::Format;
use cgfuzz_triage::store::{Store, Suppression};

pub const REPORTS: [(Format, &str); 4] = [
    (Format::Sarif, "findings.sarif"),
    (Format::Junit, "junit.xml"),
    (Format::Markdown, "summary.md"),
    (Format::Html, "index.html"),
];
pub const STATS: &str = "stats.jsonl";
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
        cgfuzz_base::files::check_own_report(&folder.join(name))?;
    }
    for name in REPORTS.map(|(_, name)| name).into_iter().chain([STATS]) {
        match fs::remove_file(folder.join(name)) {
            Err(cause) if cause.kind() == ErrorKind::NotFound => {}
            removed => removed.to("replace", folder.join(name))?,
        }
    }
    Ok(rustix::fs::access(folder, rustix::fs::Access::WRITE_OK).to("write in", folder)?)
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
