//! What a search of a program starts from: seeds, the corpus, dictionaries and a grammar.

use std::ffi::OsString;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use anyhow::{Result, ensure};
use cgfuzz_base::console::Console;
use cgfuzz_base::files::archives;
use cgfuzz_base::text::{plural, shell_word};
use cgfuzz_runner::{beside, messages};
use cgfuzz_triage::subject::Subject;

use super::SearchOptions;
use crate::corpus::{self, CorpusFolder, StartingInput};
use crate::dictionary;
use crate::engine::{SavedSchedule, SearchConfig, Technique};
use crate::grammar::Grammar;

const DEFAULT_MAX_SIZE: usize = 4096;
/// A longer text is a document and not a list of commands, and each message costs time.
const LONGEST_SPLIT_SEED: usize = 4096;

#[derive(Debug, Clone, Default)]
pub struct InputOptions {
    pub literal_seeds: Vec<OsString>,
    /// Files, folders and zips of seeds.
    pub seed_paths: Vec<PathBuf>,
    /// `None` stands for the longest starting input, and at least 4096 bytes.
    pub max_size: Option<usize>,
    pub dictionaries: Vec<PathBuf>,
    pub grammar: Option<PathBuf>,
    pub disabled: Vec<Technique>,
}

/// The contents of the files that [`InputOptions`] name.
pub struct Inputs {
    options: InputOptions,
    pub seeds: Vec<StartingInput>,
    tokens: Vec<Vec<u8>>,
    pub grammar: Option<Arc<Grammar>>,
    warnings: Vec<String>,
}

impl InputOptions {
    pub fn read(&self) -> Result<Inputs> {
        let literals = self.literal_seeds.iter();
        let mut seeds: Vec<_> = literals
            .map(|text| StartingInput::of_text(text.as_bytes()))
            .collect();
        let mut warnings = Vec::new();
        for path in &self.seed_paths {
            ensure!(
                path.exists(),
                "--seeds {} does not exist; name a file, a folder or a zip",
                path.display()
            );
            seeds.extend(StartingInput::of_seeds(path, &mut warnings)?);
        }
        let tokens = dictionary::read_all(&self.dictionaries, &mut warnings)?;
        let grammar = self.grammar.as_deref().map(Grammar::read).transpose()?;
        warnings.extend(grammar.as_ref().and_then(|grammar| grammar.warning.clone()));
        Ok(Inputs {
            options: self.clone(),
            seeds,
            tokens,
            grammar: grammar.map(Arc::new),
            warnings,
        })
    }
}

/// The seeds that are given, or else the zip beside the target. Says which it is, and what a zip stands for.
pub fn seeds_or_archive(given: &[PathBuf], target: &Path, console: &Console) -> Vec<PathBuf> {
    for path in given.iter().filter(|path| archives::is_zip(path)) {
        console.note(&format!(
            "the seeds are the files in {}{}",
            path.display(),
            if archives::may_be_single_input(path) {
                ", and that zip itself"
            } else {
                "; for the zip itself to be one, put it in a folder"
            }
        ));
    }
    given_or_beside(given, beside::seed_archive(target), "--seeds", console)
}

fn given_or_beside(
    given: &[PathBuf],
    beside: Option<PathBuf>,
    option: &str,
    console: &Console,
) -> Vec<PathBuf> {
    let Some(path) = beside else {
        return given.to_vec();
    };
    let shown = path.display();
    if given.is_empty() {
        console.note(&format!("using {shown} as {option}"));
        return vec![path];
    } else if given
        .iter()
        .all(|other| other.canonicalize().ok() != path.canonicalize().ok())
    {
        console.note(&format!(
            "{shown} is not used, since {option} is given; to use both, give it with {option} too"
        ));
    }
    given.to_vec()
}

impl Inputs {
    /// Takes the dictionary that lies beside the target, unless one is given.
    pub(super) fn add_from_beside(&mut self, subject: &Subject, console: &Console) -> Result<()> {
        let spec = &subject.target.spec;
        let file = &spec.options_file;
        let found = file
            .dictionary
            .clone()
            .or_else(|| beside::dictionary(&spec.path));
        let given = &self.options.dictionaries;
        let chosen = given_or_beside(given, found, "--dict", console);
        if let Some(path) = chosen.first().filter(|_| given.is_empty()) {
            self.tokens = dictionary::read(path, &mut self.warnings)?;
            // A build may generate the file, and find nothing to put in it.
            if self.tokens.is_empty() {
                self.warnings
                    .push(format!("{} holds no token", path.display()));
            }
        }
        Ok(())
    }

    /// Adds each seed of several lines once more, with a message for each line. Some servers need a whole request
    /// in one read, and others take each read for one command.
    pub(super) fn add_line_by_line(&mut self) -> Result<()> {
        let mut further = Vec::new();
        for seed in self
            .seeds
            .iter()
            .filter(|seed| seed.size <= LONGEST_SPLIT_SEED)
        {
            let lines = seed.read()?.as_deref().and_then(messages::line_by_line);
            further.extend(lines.as_deref().map(StartingInput::of_text));
        }
        self.seeds.append(&mut further);
        Ok(())
    }

    /// The contents of the first few seeds.
    pub fn sample_seeds(&self, count: usize) -> Result<Vec<Vec<u8>>> {
        corpus::contents(self.seeds.iter().take(count))
    }

    /// Opens the corpus, warns of likely mistakes, and puts together what the engine needs.
    pub(super) fn configure(
        &self,
        subject: &Subject,
        search: &SearchOptions,
        schedule: SavedSchedule,
        console: &mut Console,
    ) -> Result<SearchConfig> {
        let options = &self.options;
        for text in options
            .literal_seeds
            .iter()
            .filter(|text| Path::new(text).exists())
        {
            console.warn(&format!(
                "--seed {0} is that text itself; to start from the file, use --seeds {0}",
                shell_word(&text.to_string_lossy())
            ));
        }
        if !options.seed_paths.is_empty() && self.seeds.len() == options.literal_seeds.len() {
            console.warn("--seeds names no files, so it adds no starting input");
        }
        let (folder, stored) = CorpusFolder::open(&search.corpus_folder(&subject.name))?;
        for warning in self.warnings.iter().chain(folder.passed_over()) {
            console.warn(warning);
        }
        let sizes = || self.seeds.iter().chain(&stored).map(|input| input.size);
        let longest = sizes().max().unwrap_or(0);
        let file = &subject.target.spec.options_file;
        // Under libFuzzer a harness never sees an input over its `max_len`, and may rely on that.
        let max_len = file.max_size.filter(|_| options.max_size.is_none());
        let max_size = options
            .max_size
            .or(max_len)
            .unwrap_or(longest.max(DEFAULT_MAX_SIZE));
        if let long @ 1.. = sizes().filter(|&size| size > max_size).count() {
            let count = plural(long, "starting input");
            console.warn(&if max_len.is_some() {
                format!("{count} longer than max_len = {max_size} will be cut")
            } else {
                format!("{count} longer than --max-input-size {max_size} will run whole once, then be cut")
            });
        }
        Ok(SearchConfig {
            target: subject.target.clone(),
            limits: subject.limits.clone(),
            folder,
            stored,
            seeds: self.seeds.clone(),
            schedule,
            arrivals: None,
            focus: search.focus.clone(),
            failing: search.failing.clone(),
            tokens: self.tokens.clone(),
            grammar: self.grammar.clone(),
            disabled: options.disabled.clone(),
            max_size,
            runs_long_inputs_whole: max_len.is_none(),
            makes_only_ascii: file.makes_only_ascii,
            workers: search.workers,
            rng_seed: search.pick_rng_seed(),
            stop: search.stop,
        })
    }
}
