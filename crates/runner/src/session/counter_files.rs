//! The private `.gcda` files that a target writes its gcov counters to, emptied after each input.
//!
//! Each is a symlink to a memfd of cgfuzz's, for two reasons: on a disk, rewriting a truncated file forces a
//! flush, and a memfd leaves nothing behind however cgfuzz ends.

use std::fs::{self, File};
use std::io;
use std::os::fd::AsRawFd;
use std::os::unix::fs::{FileExt, OpenOptionsExt};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use cgfuzz_base::error::{Context, Error, Result};
use rustix::fs::MemfdFlags;
use rustix::process::Resource;

use crate::gcov::{Counters, Defect, LineMap, Reached};

const LARGEST_FILE: usize = 256 << 20;

struct CounterFile {
    path: PathBuf,
    /// The memfd. If descriptors ran short or `/proc` is inaccessible, it is `None` and the file is on disk.
    memory: Option<File>,
}

pub(super) struct CounterFiles {
    map: Arc<LineMap>,
    files: Vec<CounterFile>,
    buffer: Vec<u8>,
    has_read_any: bool,
}

impl CounterFiles {
    pub fn new(map: Arc<LineMap>) -> Self {
        Self {
            map,
            files: Vec::new(),
            buffer: vec![0; 64 << 10],
            has_read_any: false,
        }
    }

    /// Prepares the files below a new `GCOV_PREFIX`, after collecting what start-up wrote there.
    pub fn attach(&mut self, prefix: &Path, at_startup: &mut Reached) -> Result<()> {
        let paths = self
            .map
            .objects
            .iter()
            .map(|object| prefix.join(&object.file.counters));
        self.files = paths
            .map(|path| CounterFile { path, memory: None })
            .collect();
        self.collect(at_startup)?;
        for file in &mut self.files {
            let folder = file.path.parent().unwrap_or(prefix);
            fs::create_dir_all(folder).to("create", folder)?;
            file.memory = link_to_memory(&file.path);
        }
        Ok(())
    }

    /// Sets `reached` to the lines and arcs that the files show to have run, and empties the files.
    pub fn collect(&mut self, reached: &mut Reached) -> Result<()> {
        reached.clear();
        let mut has_read = false;
        for (file, object) in self.files.iter().zip(&self.map.objects) {
            let size = file.read(&mut self.buffer).unwrap_or(0);
            if size == 0 {
                continue;
            }
            file.empty();
            match Counters::parse(&self.buffer[..size])
                .and_then(|counters| object.solve(&counters, reached))
            {
                Ok(()) => has_read = true,
                Err(defect @ Defect::Stale) if !self.has_read_any => {
                    return Err(Error::Gcov {
                        path: object.file.notes.clone(),
                        defect: defect.to_string(),
                    });
                }
                Err(defect) if !self.has_read_any => {
                    return Err(Error::Gcov {
                        path: Path::new("/").join(&object.file.counters),
                        defect: defect.to_string(),
                    });
                }
                // One input can spoil its own counters, by overwriting memory or leaving a child running.
                Err(_) => {}
            }
        }
        self.has_read_any |= has_read;
        Ok(())
    }

    /// Drops whatever a failed input wrote.
    pub fn discard(&self) {
        self.files.iter().for_each(CounterFile::empty);
    }
}

impl CounterFile {
    /// Reads the file into `buffer`, which grows as needed, and returns the number of bytes read.
    fn read(&self, buffer: &mut Vec<u8>) -> io::Result<usize> {
        let opened;
        let file = if let Some(memory) = &self.memory {
            memory
        } else {
            opened = File::options()
                .read(true)
                .custom_flags(libc::O_NONBLOCK)
                .open(&self.path)?;
            &opened
        };
        let mut size = 0;
        loop {
            size += file.read_at(&mut buffer[size..], size as u64)?;
            if size < buffer.len() || size >= LARGEST_FILE {
                return Ok(size);
            }
            buffer.resize(2 * size, 0);
        }
    }

    /// gcov's library adds to the counts already in a file, so emptying the file resets them to zero.
    fn empty(&self) {
        let _ = match &self.memory {
            Some(memory) => memory.set_len(0),
            None => fs::remove_file(&self.path),
        };
    }
}

fn link_to_memory(path: &Path) -> Option<File> {
    let memory = File::from(rustix::fs::memfd_create("gcda", MemfdFlags::CLOEXEC).ok()?);
    // Descriptors are handed out lowest first, so this leaves half of them for everything else.
    let limit = rustix::process::getrlimit(Resource::Nofile)
        .current
        .unwrap_or(u64::MAX);
    let address = format!("/proc/{}/fd/{}", std::process::id(), memory.as_raw_fd());
    let is_usable = (memory.as_raw_fd() as u64) < limit / 2
        && fs::read_link(&address).is_ok_and(|to| to.to_string_lossy().contains("gcda"))
        && File::options().write(true).open(&address).is_ok();
    (is_usable && std::os::unix::fs::symlink(address, path).is_ok()).then_some(memory)
}
