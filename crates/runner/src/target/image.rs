//! The program as it was when the run began. A rebuild replaces the file, and the run keeps this one.

use std::fs::{self, File};
use std::io::Read;
use std::os::fd::AsRawFd;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;

#[derive(Debug, Clone)]
pub struct Image {
    /// Without links, which is how the program names itself in a report.
    name: PathBuf,
    file: Arc<File>,
}

impl Image {
    /// Returns the bytes too, which are sure to be this file's.
    pub(crate) fn open(program: &Path) -> std::io::Result<(Self, Vec<u8>)> {
        let (mut file, mut bytes) = (File::open(program)?, Vec::new());
        file.read_to_end(&mut bytes)?;
        Ok((Self { name: program.canonicalize()?, file: Arc::new(file) }, bytes))
    }

    pub fn name(&self) -> &Path {
        &self.name
    }

    /// A path that still leads to the image, if its name no longer does.
    pub fn stand_in(&self) -> Option<PathBuf> {
        let identity = |found: fs::Metadata| (found.dev(), found.ino());
        let is_replaced =
            fs::metadata(&self.name).map(identity).ok() != self.file.metadata().map(identity).ok();
        is_replaced.then(|| format!("/proc/{}/fd/{}", std::process::id(), self.file.as_raw_fd()).into())
    }
}
