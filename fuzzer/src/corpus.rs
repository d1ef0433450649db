//! The corpus on disk: plain files, named by content.

use std::collections::{HashMap, HashSet};
use std::fs;
use std::io::ErrorKind;
use std::path::{Path, PathBuf};

use anyhow::{Result, bail, ensure};
use cgfuzz_base::console::Console;
use cgfuzz_base::error::{Context, Error};
use cgfuzz_base::files::scan::Scan;
use cgfuzz_base::files::{self, Durability, content_name};
use cgfuzz_http::request::Sequence;

/// Starting inputs are held in memory, so there is a limit to their total size.
const MAX_TOTAL_BYTES: usize = 4 << 30;

/// The corpus folder of a target: the one that the user chose, or else `corpus/NAME`.
pub fn folder_of(target_name: &str, chosen: Option<&Path>) -> PathBuf {
    chosen.map_or_else(|| Path::new("corpus").join(target_name), Path::to_owned)
}

/// Reads inputs. A file that has vanished since it was listed is skipped: another run may have removed it.
pub fn read_all(paths: &[PathBuf]) -> Result<Vec<Vec<u8>>> {
    let mut inputs = Vec::new();
    let mut total = 0;
    for path in paths {
        match files::read_input(path) {
            Err(Error::Io { cause, .. }) if cause.kind() == ErrorKind::NotFound => {}
            read => {
                let input = read?;
                total += input.len();
                inputs.push(input);
            }
        }
        ensure!(
            total <= MAX_TOTAL_BYTES,
            "the inputs up to {} hold over 4 GiB; name fewer or smaller ones",
            path.display()
        );
    }
    Ok(inputs)
}

/// Reads a service's seeds. A dotfile that does not parse, such as `.gitkeep`, only causes a warning.
pub fn read_sequences(root: &Path, console: &mut Console) -> Result<Vec<Sequence>> {
    let scan = Scan::of(root)?;
    scan.warnings()
        .iter()
        .for_each(|warning| console.warn(warning));
    let mut sequences = Vec::new();
    for path in &scan.files {
        match Sequence::parse(&files::read_input(path)?) {
            Ok(sequence) => sequences.push(sequence),
            Err(_) if files::is_hidden(path, root) => {
                console.warn(&format!(
                    "{} is not run: it is not a sequence of requests",
                    path.display()
                ));
            }
            Err(problem) => bail!(
                "{} is not a sequence of requests: {problem}",
                path.display()
            ),
        }
    }
    Ok(sequences)
}

pub struct CorpusFolder {
    path: PathBuf,
    /// The content names of the inputs that were there at the start. Their files are never removed.
    inherited: HashSet<String>,
    /// The files that this run wrote, and how many corpus entries each stands for.
    written: HashMap<String, usize>,
    /// A warning for each thing in the folder that is no input.
    passed_over: Vec<String>,
}

impl CorpusFolder {
    /// Makes the folder if need be, and returns it with its inputs, smallest first.
    pub fn open(path: &Path) -> Result<(Self, Vec<Vec<u8>>)> {
        fs::create_dir_all(path).to("create the corpus folder", path)?;
        rustix::fs::access(path, rustix::fs::Access::WRITE_OK)
            .to("write in the corpus folder", path)?;
        files::remove_partial(path);
        let scan = Scan::of(path)?;
        let mut inputs = read_all(&scan.files)?;
        let mut inherited = HashSet::new();
        inputs.retain(|input| inherited.insert(content_name(input)));
        inputs.sort_by_key(Vec::len);
        let passed_over = scan.warnings();
        Ok((
            Self {
                path: path.to_owned(),
                inherited,
                written: HashMap::new(),
                passed_over,
            },
            inputs,
        ))
    }

    pub fn passed_over(&self) -> &[String] {
        &self.passed_over
    }

    pub fn path(&self) -> &Path {
        &self.path
    }

    pub fn len(&self) -> usize {
        self.inherited.len() + self.written.len()
    }

    /// Writes the input to the folder unless it is there already. Returns its name, to pass to `release`.
    pub fn add(&mut self, input: &[u8]) -> Result<String> {
        let name = content_name(input);
        // A corpus is committed and shared, so an input that holds a secret lives for this run only.
        if self.inherited.contains(&name) || cgfuzz_base::secrets::known().is_in_input(input) {
            return Ok(name);
        } else if !self.written.contains_key(&name) {
            let path = self.path.join(&name);
            // A file of this name with other contents was edited by someone, and is left alone.
            if path.symlink_metadata().is_ok()
                && files::read_stored(&path, input.len()).ok().as_deref() != Some(input)
            {
                return Ok(name);
            }
            files::write(&path, input, Durability::Written)?;
        }
        *self.written.entry(name.clone()).or_default() += 1;
        Ok(name)
    }

    /// Undoes one `add`, when a smaller input has taken over from that one.
    pub fn release(&mut self, name: &str) {
        let Some(users) = self.written.get_mut(name) else {
            return;
        };
        *users -= 1;
        if *users == 0 {
            self.written.remove(name);
            let _ = fs::remove_file(self.path.join(name)); // a file too many does no harm
        }
    }
}
