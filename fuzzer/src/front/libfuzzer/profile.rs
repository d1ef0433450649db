//! A build for source coverage writes its profile when it exits, which the engine's processes never do.
//! OSS-Fuzz measures coverage by merging, so after a merge the harness runs the files by itself.

use std::fs;
use std::os::unix::fs::symlink;
use std::path::Path;
use std::process::{Command, Stdio};

use anyhow::{Result, ensure};
use cgfuzz_base::error::Context;
use cgfuzz_runner::Target;

use super::log;
use super::options::Options;

/// The section of clang's `-fprofile-instr-generate` counters.
const CLANG_COUNTERS: &[u8] = b"__llvm_prf_cnts";

/// `passed` are the files that do not fail.
pub fn write_if_wanted(options: &Options, target: &Target, passed: &[&Path]) -> Result<()> {
    let program = fs::read(&options.program).to("read", &options.program)?;
    if !target.has_lines() && memchr::memmem::find(&program, CLANG_COUNTERS).is_none() {
        return Ok(());
    }
    log("INFO: running the files once more, for the coverage profile");
    let folder = tempfile::tempdir().to("make a folder in", std::env::temp_dir())?;
    let corpus = folder.path();
    for (number, path) in passed.iter().enumerate() {
        let path = std::path::absolute(path)?;
        symlink(path, corpus.join(number.to_string())).to("write in", corpus)?;
    }
    // The user's words stay, for the harness's own sake, but come after the flag that ends libFuzzer's.
    let status = Command::new(&options.program)
        .args([
            "-runs=0",
            "-detect_leaks=0",
            "-exact_artifact_path=/dev/null",
        ])
        .arg(format!("-timeout={}", options.timeout))
        .arg(format!("-rss_limit_mb={}", options.rss_limit_mb))
        .args(options.max_len().map(|size| format!("-max_len={size}")))
        .arg(corpus)
        .arg("-ignore_remaining_args=1")
        .args(&options.arguments)
        .current_dir(&options.working_folder)
        .stdout(Stdio::null())
        .stderr(Stdio::null())
        .status()
        .to("start", &options.program)?;
    ensure!(
        status.success(),
        "the files are merged, but there is no whole coverage profile: run in one process, they end with {status}; \
         -runs=0 shows why"
    );
    Ok(())
}
