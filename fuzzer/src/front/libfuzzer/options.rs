//! What the harness says of its command line. It has checked the flags and filled in their defaults
//! (`crates/runner/runtime/driver/engine.c`).

use std::ffi::OsString;
use std::fs;
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::Result;
use base64::Engine as _;
use cgfuzz_base::files::{self, MAX_INPUT};
use cgfuzz_base::interrupts;
use cgfuzz_base::text::printable;
use cgfuzz_runner::{Limits, Spec, Target};

use super::{log, sha1_name};

/// These stand for "no limit".
const ENDLESS: Duration = Duration::from_hours(24 * 365);
const BOUNDLESS: u64 = 1 << 60;
/// A failing input up to this size is also printed.
const LONGEST_PRINTED: usize = 256;

#[derive(Debug, clap::Parser)]
#[command(rename_all = "snake_case")]
pub struct Options {
    #[arg(long)]
    pub program: PathBuf,
    /// Where the harness was started. Its `LLVMFuzzerInitialize` may since have moved this process elsewhere.
    #[arg(long)]
    pub working_folder: PathBuf,
    /// The harness's own arguments, as the user gave them.
    #[arg(long = "argument")]
    pub arguments: Vec<OsString>,
    /// The exit status that the user's sanitizer options give to a report.
    #[arg(long)]
    pub sanitizer_status: i64,
    /// The signals, of those that libFuzzer would report, that the user has left to the sanitizer.
    #[arg(long = "sanitizer_signal")]
    pub sanitizer_signals: Vec<String>,
    #[arg(long)]
    pub survives_undefined: bool,

    #[arg(long)]
    pub runs: i64,
    #[arg(long)]
    max_total_time: i64,
    #[arg(long)]
    pub stop_file: Option<PathBuf>,
    #[arg(long)]
    max_len: i64,
    #[arg(long)]
    pub seed: i64,
    #[arg(long)]
    pub seed_inputs: Option<String>,
    #[arg(long)]
    pub dict: Option<PathBuf>,
    #[arg(long)]
    pub only_ascii: i64,
    #[arg(long)]
    pub use_value_profile: i64,
    #[arg(long)]
    pub reload: i64,
    #[arg(long)]
    pub timeout: i64,
    #[arg(long)]
    pub rss_limit_mb: i64,
    #[arg(long)]
    malloc_limit_mb: i64,
    #[arg(long)]
    pub jobs: i64,
    #[arg(long)]
    pub workers: i64,
    #[arg(long)]
    pub fork: i64,
    #[arg(long)]
    pub ignore_crashes: i64,
    #[arg(long)]
    pub ignore_timeouts: i64,
    #[arg(long)]
    pub ignore_ooms: i64,
    #[arg(long)]
    pub merge: i64,
    #[arg(long)]
    pub set_cover_merge: i64,
    #[arg(long)]
    pub merge_control_file: Option<PathBuf>,
    #[arg(long)]
    pub minimize_crash: i64,
    #[arg(long)]
    pub cleanse_crash: i64,
    #[arg(long, default_value = "./")]
    artifact_prefix: OsString,
    #[arg(long)]
    pub exact_artifact_path: Option<PathBuf>,
    #[arg(long)]
    pub error_exitcode: i64,
    #[arg(long)]
    pub timeout_exitcode: i64,
    #[arg(long)]
    pub print_final_stats: i64,
    #[arg(long)]
    pub verbosity: i64,

    pub paths: Vec<PathBuf>,
}

/// libFuzzer's limits are off unless they are above zero.
pub fn positive(number: i64) -> Option<u64> {
    u64::try_from(number).ok().filter(|&number| number > 0)
}

impl Options {
    pub fn open_target(&self) -> Result<Target> {
        let mut spec = Spec::new(&self.program);
        let arguments = self.arguments.iter();
        spec.args = arguments
            .map(|word| word.to_string_lossy().into_owned())
            .collect();
        spec.working_folder = Some(self.working_folder.clone());
        Ok(Target::open(&spec, &mut |_| {})?)
    }

    pub fn limits(&self) -> Limits {
        let bytes = |megabytes| positive(megabytes).map(|megabytes| megabytes << 20);
        let timeout = positive(self.timeout).map_or(ENDLESS, Duration::from_secs);
        let mut limits = Limits::new(timeout, bytes(self.rss_limit_mb).unwrap_or(BOUNDLESS));
        limits.allocation =
            (self.malloc_limit_mb != 0).then(|| bytes(self.malloc_limit_mb).unwrap_or(BOUNDLESS));
        limits.cancel = interrupts::listen();
        limits
    }

    pub fn total_time(&self) -> Option<Duration> {
        positive(self.max_total_time).map(Duration::from_secs)
    }

    pub fn max_len(&self) -> Option<usize> {
        positive(self.max_len).map(|size| (size as usize).min(MAX_INPUT))
    }

    /// Reads a file, and cuts it to `-max_len`.
    pub fn read_input(&self, path: &Path) -> Result<Vec<u8>> {
        let mut input = files::read_input(path)?;
        input.truncate(self.max_len().unwrap_or(MAX_INPUT));
        Ok(input)
    }

    /// Where an artifact of this kind goes, if it is named after `input`.
    pub fn artifact_path(&self, kind: &str, input: &[u8]) -> PathBuf {
        self.exact_artifact_path.clone().unwrap_or_else(|| {
            let mut path = self.artifact_prefix.clone();
            path.push(format!("{kind}-{}", sha1_name(input)));
            path.into()
        })
    }

    pub fn announce_artifact(&self, path: &Path) {
        let prefix = self.artifact_prefix.to_string_lossy();
        log(&printable(&format!(
            "artifact_prefix='{prefix}'; Test unit written to {}",
            path.display()
        )));
    }

    /// Writes in place and not by renaming, since the path may be a device such as `/dev/null`. If that
    /// fails, the input is only printed, and the run's status still tells of the failure.
    pub fn write_artifact(&self, path: &Path, input: &[u8]) {
        let written = fs::write(path, input);
        match &written {
            Ok(()) => self.announce_artifact(path),
            Err(cause) => log(&printable(&format!(
                "ERROR: cannot write {}: {cause}; `base64 -d` makes it from the next line",
                path.display()
            ))),
        }
        if input.len() <= LONGEST_PRINTED || written.is_err() {
            let encoded = base64::engine::general_purpose::STANDARD.encode(input);
            log(&format!("Base64: {encoded}"));
        }
    }
}
