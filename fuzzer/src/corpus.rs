//! The corpus on disk: plain files, named by content.

use std::collections::{HashMap, HashSet};
use std::fs::{self, File};
use std::io::ErrorKind;
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use anyhow::{Result, bail, ensure};
use cgfuzz_base::console::Console;
use cgfuzz_base::error::{Context, Error};
use cgfuzz_base::files::archives::{self, Archives};
use cgfuzz_base::files::scan::Scan;
use cgfuzz_base::files::{self, Durability, content_name};
use cgfuzz_http::request::Sequence;

/// A seed or a stored input. A file is read only when it is needed, so a large corpus takes little memory.
#[derive(Debug, Clone)]
pub struct StartingInput {
    /// Its content name.
    pub name: String,
    pub size: usize,
    /// Its first bytes, by which inputs of one size are put in order.
    head: Vec<u8>,
    source: Source,
}

#[derive(Debug, Clone)]
enum Source {
    Text(Vec<u8>),
    File(PathBuf),
    /// A part of a file that has no name, and so cannot outlive the run.
    Spooled {
        file: Arc<File>,
        offset: u64,
    },
}

impl StartingInput {
    fn new(bytes: &[u8], source: Source) -> Self {
        Self {
            name: content_name(bytes),
            size: bytes.len(),
            head: bytes[..bytes.len().min(32)].to_vec(),
            source,
        }
    }

    pub fn of_text(text: &[u8]) -> Self {
        Self::new(text, Source::Text(text.to_vec()))
    }

    /// Reads each file once, so that one that cannot be read is an error before anything runs.
    pub fn of_files(paths: &[PathBuf]) -> Result<Vec<Self>> {
        let mut inputs = Vec::new();
        for path in paths {
            inputs.extend(
                read_if_there(path)?.map(|bytes| Self::new(&bytes, Source::File(path.clone()))),
            );
        }
        Ok(inputs)
    }

    /// The seeds in a file, a folder or a zip. What is passed over is added to `warnings`.
    pub fn of_seeds(path: &Path, warnings: &mut Vec<String>) -> Result<Vec<Self>> {
        let mut archives = Archives::default();
        let paths = archives.seeds(path)?;
        warnings.append(&mut archives.warnings);
        if !archives::is_zip(path) {
            return Self::of_files(&paths);
        }
        let folder = std::env::temp_dir();
        let file = Arc::new(tempfile::tempfile().to("write in", &folder)?);
        let mut inputs = Vec::new();
        let mut offset = 0;
        for path in paths {
            let bytes = files::read_input(&path)?;
            file.write_all_at(&bytes, offset).to("write in", &folder)?;
            let file = Arc::clone(&file);
            inputs.push(Self::new(&bytes, Source::Spooled { file, offset }));
            offset += bytes.len() as u64;
        }
        Ok(inputs)
    }

    /// Short inputs run first, and those of one size in the order of their bytes.
    pub fn rank(&self) -> (usize, &[u8], &str) {
        (self.size, &self.head, &self.name)
    }

    pub fn path(&self) -> Option<&Path> {
        match &self.source {
            Source::Text(_) | Source::Spooled { .. } => None,
            Source::File(path) => Some(path),
        }
    }

    /// `None` if its file is gone.
    pub fn read(&self) -> Result<Option<Vec<u8>>> {
        match &self.source {
            Source::Text(text) => Ok(Some(text.clone())),
            Source::File(path) => read_if_there(path),
            Source::Spooled { file, offset } => {
                let mut bytes = vec![0; self.size];
                file.read_exact_at(&mut bytes, *offset)
                    .to("read an unpacked seed in", std::env::temp_dir())?;
                Ok(Some(bytes))
            }
        }
    }
}

/// The contents of those inputs whose files are still there.
pub fn contents<'a>(inputs: impl IntoIterator<Item = &'a StartingInput>) -> Result<Vec<Vec<u8>>> {
    let read = inputs.into_iter().map(StartingInput::read);
    read.filter_map(Result::transpose).collect()
}

/// A file may vanish after it was listed, since another run may remove it.
fn read_if_there(path: &Path) -> Result<Option<Vec<u8>>> {
    match files::read_input(path) {
        Err(Error::Io { cause, .. }) if cause.kind() == ErrorKind::NotFound => Ok(None),
        read => Ok(Some(read?)),
    }
}

/// The corpus folder of a target: the one that the user chose, or else `corpus/NAME`.
pub fn folder_of(target_name: &str, chosen: Option<&Path>) -> PathBuf {
    chosen.map_or_else(|| Path::new("corpus").join(target_name), Path::to_owned)
}

/// Reads a service's seeds. A dotfile that does not parse, such as `.gitkeep`, only causes a warning.
pub fn read_sequences(root: &Path, console: &mut Console) -> Result<Vec<Sequence>> {
    let mut archives = Archives::default();
    let root = &archives.open(root)?;
    let paths = archives.inputs(root)?;
    archives
        .warnings
        .iter()
        .for_each(|warning| console.warn(warning));
    let mut sequences = Vec::new();
    for path in &paths {
        let shown = archives.shown(&path.to_string_lossy());
        match Sequence::parse(&files::read_input(path)?) {
            Ok(sequence) => sequences.push(sequence),
            Err(_) if files::is_hidden(path, root) => {
                console.warn(&format!(
                    "{shown} is not run: it is not a sequence of requests"
                ));
            }
            Err(problem) => bail!("{shown} is not a sequence of requests: {problem}"),
        }
    }
    Ok(sequences)
}

/// A file that this run wrote.
struct Written {
    path: PathBuf,
    size: usize,
    /// How many corpus entries it stands for.
    users: usize,
}

/// Gives the name of an input's file.
type Namer = dyn Fn(&[u8]) -> String + Send;

pub struct CorpusFolder {
    path: PathBuf,
    /// The content names of the inputs that were there at the start. Their files are never removed.
    inherited: HashSet<String>,
    /// By content name.
    written: HashMap<String, Written>,
    /// The size of all those inputs together.
    bytes: usize,
    namer: Box<Namer>,
    /// A warning for each thing in the folder that is no input.
    passed_over: Vec<String>,
}

impl CorpusFolder {
    /// Makes the folder if need be, and returns it with its inputs, smallest first.
    pub fn open(path: &Path) -> Result<(Self, Vec<StartingInput>)> {
        ensure!(
            !archives::is_zip(path),
            "the corpus is written to, so it cannot be a zip; to start from this one, give --seeds {}",
            path.display()
        );
        fs::create_dir_all(path).to("create the corpus folder", path)?;
        rustix::fs::access(path, rustix::fs::Access::WRITE_OK)
            .to("write in the corpus folder", path)?;
        files::remove_partial(path);
        let scan = Scan::of(path)?;
        let mut inputs = StartingInput::of_files(&scan.files)?;
        let mut inherited = HashSet::new();
        inputs.retain(|input| inherited.insert(input.name.clone()));
        inputs.sort_by_key(|input| input.size);
        let passed_over = scan.warnings();
        Ok((
            Self {
                path: path.to_owned(),
                inherited,
                written: HashMap::new(),
                bytes: inputs.iter().map(|input| input.size).sum(),
                namer: Box::new(content_name),
                passed_over,
            },
            inputs,
        ))
    }

    /// From now on, new files are named by this function and not by their content names.
    pub fn name_files_by(&mut self, namer: impl Fn(&[u8]) -> String + Send + 'static) {
        self.namer = Box::new(namer);
    }

    /// Counts these inputs as part of the corpus, and never writes them, since they have files elsewhere.
    pub fn regard_as_stored(&mut self, inputs: &[StartingInput]) {
        for input in inputs {
            if self.inherited.insert(input.name.clone()) {
                self.bytes += input.size;
            }
        }
    }

    pub fn bytes(&self) -> usize {
        self.bytes
    }

    pub fn new_files(&self) -> usize {
        self.written.len()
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
        } else if let Some(written) = self.written.get_mut(&name) {
            written.users += 1;
            return Ok(name);
        }
        let path = self.path.join((self.namer)(input));
        // A file of this name with other contents was edited by someone, and is left alone.
        if path.symlink_metadata().is_ok()
            && files::read_stored(&path, input.len()).ok().as_deref() != Some(input)
        {
            return Ok(name);
        }
        files::write(&path, input, Durability::Written)?;
        self.bytes += input.len();
        let written = Written {
            path,
            size: input.len(),
            users: 1,
        };
        self.written.insert(name.clone(), written);
        Ok(name)
    }

    /// The file that `add` wrote under this name, if it wrote one.
    pub fn file_of(&self, name: &str) -> Option<PathBuf> {
        Some(self.written.get(name)?.path.clone())
    }

    /// Undoes one `add`, when a smaller input has taken over from that one.
    pub fn release(&mut self, name: &str) {
        let Some(written) = self.written.get_mut(name) else {
            return;
        };
        written.users -= 1;
        if written.users == 0 {
            self.bytes -= written.size;
            let _ = fs::remove_file(&written.path); // a file too many does no harm
            self.written.remove(name);
        }
    }
}
