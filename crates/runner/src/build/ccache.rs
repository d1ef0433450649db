//! Keeps a ccache that runs `cgfuzz cc` from reusing an object that was made under other settings.
//!
//! ccache knows a compile by its command line and its preprocessed source, and our settings are in neither.
//! So the source gets one more header. Its path names the settings, and it mentions `__TIME__`, which makes
//! ccache preprocess each time instead of trusting the command line.

use std::ffi::OsString;
use std::fs;
use std::os::unix::process::parent_id;
use std::path::PathBuf;
use std::process::{Command, Stdio};

use cgfuzz_base::error::{Error, Result};

use crate::cache::Embedded;

/// ccache never caches a source that contains `.incbin`, since it cannot track the included file.
const UNCACHEABLE: &str = "#pragma cgfuzz .incbin \"settings\"\n";

fn parent_ccache() -> Option<PathBuf> {
    let parent = fs::read_link(format!("/proc/{}/exe", parent_id())).ok()?;
    parent
        .file_name()?
        .to_str()?
        .starts_with("ccache")
        .then_some(parent)
}

/// The flags to add, which are none unless ccache started this process.
pub(super) fn flags(
    settings: impl FnOnce() -> Result<String>,
    is_preprocessing: bool,
) -> Result<Vec<OsString>> {
    let Some(ccache) = parent_ccache() else {
        return Ok(Vec::new());
    };
    let asked = Command::new(ccache)
        .arg("--show-config")
        .stdin(Stdio::null())
        .output();
    let config = asked
        .map(|answer| String::from_utf8_lossy(&answer.stdout).into_owned())
        .unwrap_or_default();
    let is_set = |key: &str, value: &str| {
        config
            .lines()
            .any(|line| line.contains(key) && line.contains(value))
    };
    let ignores_time = is_set(" sloppiness = ", "time_macros");
    let never_preprocesses = is_set(" depend_mode = ", "true");
    if never_preprocesses && ignores_time && !is_preprocessing {
        return Err(Error::Usage(
            "with both depend_mode and the sloppiness time_macros, ccache would reuse objects that were built \
             under other settings; set CCACHE_NODEPEND=1 or CCACHE_DISABLE=1"
                .to_owned(),
        ));
    }
    if !is_preprocessing && !never_preprocesses {
        return Ok(Vec::new());
    }
    let pragma = if ignores_time { UNCACHEABLE } else { "" };
    let header = format!(
        "/* __TIME__ {} */\n{pragma}",
        blake3::hash(settings()?.as_bytes())
    );
    let path = Embedded {
        name: "cgfuzz-settings.h",
        bytes: header.into_bytes().leak(),
    }
    .path()?;
    Ok(vec!["-include".into(), path.into()])
}
