//! Asks a cargo-fuzz harness which value it makes of an input, in its `Debug` form.

use std::fs::File;
use std::io::Read;

use memchr::memmem;

use super::{Limits, Purpose, RunRequest, Session};
use crate::target::Target;

pub(super) const VARIABLE: &str = "RUST_LIBFUZZER_DEBUG_PATH";
const MAX_BYTES: usize = 16 << 10;

impl Target {
    /// Whether it is a harness that `fuzz_target!` has made.
    pub fn makes_values(&self) -> bool {
        let has_variable = |bytes: Vec<u8>| memmem::find(&bytes, VARIABLE.as_bytes()).is_some();
        self.is_harness()
            && self.python.is_none()
            && self.artifact.image.bytes().is_ok_and(has_variable)
    }

    /// `None` if the harness takes plain bytes, or fails before it has a value.
    pub fn value_of(&self, input: &[u8], limits: &Limits) -> Option<String> {
        let folder = tempfile::tempdir().ok()?;
        let file = std::path::absolute(folder.path().join("value")).ok()?;
        let mut target = self.clone();
        target.spec.value_file = Some(file.clone());
        let mut session = Session::start(&target, limits.clone(), Purpose::Triage).ok()?;
        session.run_one(input, &RunRequest::default()).ok()?;
        let mut bytes = Vec::new();
        File::open(file)
            .ok()?
            .take(MAX_BYTES as u64)
            .read_to_end(&mut bytes)
            .ok()?;
        let text = String::from_utf8_lossy(&bytes);
        let text = text.trim_end();
        let is_plain = format!("{:?}", &input[..input.len().min(MAX_BYTES)]).starts_with(text);
        let rest = if bytes.len() == MAX_BYTES {
            "\n(cut short)"
        } else {
            ""
        };
        (!is_plain).then(|| format!("{text}{rest}"))
    }
}
