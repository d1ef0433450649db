//! The corpus on disk: plain files, named by content.

use std::collections::{HashMap, HashSet};
use std::fs;
use std::io::ErrorKind;
use std::path::{Path, PathBuf};

use anyhow::{Result, ensure};
use cgfuzz_triage::error::{Context, Error};
use cgfuzz_triage::files::{self, Durability, content_name};

/// Starting inputs are held in memory, so there is a limit to their total size.
const MAX_TOTAL_BYTES: usize = 4 << 30;

/// Reads inputs. One that has gone since it was listed, as another run's can, is passed over.
pub fn read_all(paths: &[PathBuf]) -> Result<Vec<Vec<u8>>> {
    let (mut inputs, mut total) = (Vec::new(), 0);
    for path in paths {
        match files::read_input(path) {
            Err(Error::Io { cause, .. }) if cause.kind() == ErrorKind::NotFound => {}
            read => inputs.push(read?),
        }
        total += inputs.last().map_or(0, Vec::len);
        ensure!(
            total <= MAX_TOTAL_BYTES,
            "the inputs up to {} hold over 4 GiB; name fewer or smaller ones",
            path.display()
        );
    }
    Ok(inputs)
}

pub struct CorpusFolder {
    path: PathBuf,
    /// The content names of the inputs that were there at the start. Their files are never removed.
    inherited: HashSet<String>,
    /// Those that this run wrote, and how many entries each stands for.
    written: HashMap<String, usize>,
}

impl CorpusFolder {
    /// Makes the folder if need be, and returns it with its inputs, smallest first.
    pub fn open(path: &Path) -> Result<(Self, Vec<Vec<u8>>)> {
        fs::create_dir_all(path).to("create the corpus folder", path)?;
        rustix::fs::access(path, rustix::fs::Access::WRITE_OK)
            .map_err(Into::into)
            .to("write in the corpus folder", path)?;
        files::remove_partial(path);
        let mut inputs = read_all(&files::walk(path)?)?;
        let mut inherited = HashSet::new();
        inputs.retain(|input| inherited.insert(content_name(input)));
        inputs.sort_by_key(Vec::len);
        Ok((Self { path: path.to_owned(), inherited, written: HashMap::new() }, inputs))
    }

    pub fn path(&self) -> &Path {
        &self.path
    }

    pub fn len(&self) -> usize {
        self.inherited.len() + self.written.len()
    }

    /// Returns the input's name, for `release`.
    pub fn add(&mut self, input: &[u8]) -> Result<String> {
        let name = content_name(input);
        if self.inherited.contains(&name) {
            return Ok(name);
        } else if !self.written.contains_key(&name) {
            files::write(&self.path.join(&name), input, Durability::Written)?;
        }
        *self.written.entry(name.clone()).or_default() += 1;
        Ok(name)
    }

    /// Undoes one `add`, when a smaller input has taken over from that one.
    pub fn release(&mut self, name: &str) {
        let Some(users) = self.written.get_mut(name) else { return };
        *users -= 1;
        if *users == 0 {
            self.written.remove(name);
            let _ = fs::remove_file(self.path.join(name)); // a file too many does no harm
        }
    }
}
