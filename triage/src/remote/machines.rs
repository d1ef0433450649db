//! The progress that each run uploads to the remote, and the reading of it for the status view.

use std::time::{Duration, SystemTime};

use cgfuzz_base::error::Result;
use cgfuzz_base::files::is_content_name;
use serde::{Deserialize, Serialize};

use super::backend::Listed;
use super::{MAX_JSON_OBJECT_BYTES, Remote, in_parallel};
use crate::subject::check_name;

const FOLDER: &str = "machines";
/// A run that was last seen this long before the latest one is no longer shown.
const REMEMBERED: Duration = Duration::from_hours(24);

#[derive(Debug, Clone, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Progress {
    pub executions: u64,
    pub seconds: f64,
    pub workers: usize,
    pub corpus_size: usize,
    /// `edges`, `lines` or `none`.
    pub coverage_kind: String,
    pub covered: usize,
    pub findings: usize,
}

#[derive(Debug, Clone, Default, Serialize, Deserialize)]
#[serde(default)]
#[non_exhaustive]
pub struct Machine {
    pub name: String,
    pub target: String,
    pub sanitizers: String,
    pub interval_seconds: f64,
    pub has_finished: bool,
    #[serde(flatten)]
    pub progress: Progress,
}

#[derive(Debug)]
#[non_exhaustive]
pub struct SeenMachine {
    pub machine: Machine,
    /// This is by the remote's clock, so it is right even if the machine's own clock is wrong.
    pub last_seen: SystemTime,
}

impl Remote {
    pub(super) fn describe(&self, machine: &Machine) -> Result<()> {
        self.put_json(
            &format!("{FOLDER}/{}/{}", machine.target, self.writer()),
            machine,
        )
    }

    /// Lists the runs' status objects, split into recent ones and old ones.
    fn runs(&self) -> Result<(Vec<Listed>, Vec<Listed>)> {
        let mut listed = self.list(FOLDER, "")?;
        listed.retain(|object| {
            let (target, writer) = object.name.split_once('/').unwrap_or_default();
            check_name(target).is_ok() && is_content_name(writer)
        });
        let latest = listed.iter().map(|object| object.modified).max();
        let latest = latest.unwrap_or(SystemTime::UNIX_EPOCH);
        let latest = latest.min(SystemTime::now());
        Ok(listed.into_iter().partition(|object| {
            latest.duration_since(object.modified).unwrap_or_default() < REMEMBERED
        }))
    }

    /// The recent runs of one target or of all, sorted by target and machine name.
    pub fn machines(&self, target: Option<&str>) -> Result<Vec<SeenMachine>> {
        self.identity()?;
        let mut runs = self.runs()?.0;
        runs.retain(|object| {
            target.is_none_or(|target| object.name.split('/').next() == Some(target))
        });
        let read = |object: &Listed| {
            let bytes = self.get(&format!("{FOLDER}/{}", object.name), MAX_JSON_OBJECT_BYTES)?;
            let machine = bytes.and_then(|bytes| serde_json::from_slice(&bytes).ok());
            Ok(machine.map(|machine| SeenMachine {
                machine,
                last_seen: object.modified.max(SystemTime::UNIX_EPOCH),
            }))
        };
        let mut sighted: Vec<_> = in_parallel(&runs, read)?.into_iter().flatten().collect();
        sighted.sort_by_cached_key(|seen| {
            let Machine { target, name, .. } = &seen.machine;
            (target.clone(), name.clone(), seen.last_seen)
        });
        Ok(sighted)
    }

    pub(super) fn forget_old_runs(&self) -> Result<()> {
        let (_, old) = self.runs()?;
        self.delete_all(old.iter().map(|object| format!("{FOLDER}/{}", object.name)))
    }
}
