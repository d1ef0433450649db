//! The options of a search, and the plan that they resolve to.

use std::ffi::OsString;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Result, ensure};
use cgfuzz_base::console::Console;
use cgfuzz_base::files::scan::Scan;
use cgfuzz_base::files::{self, MAX_INPUT};
use cgfuzz_base::text::{plural, shell_word};
use cgfuzz_base::units;
use cgfuzz_triage::subject::Subject;

use crate::corpus::{self, CorpusFolder};
use crate::dictionary;
use crate::engine::{Plan, Technique};
use crate::grammar::Grammar;

const DEFAULT_MAX_SIZE: usize = 4096;

fn input_size(text: &str) -> Result<usize, String> {
    let size = usize::try_from(units::size(text)?)
        .ok()
        .filter(|&size| size <= MAX_INPUT);
    size.ok_or_else(|| format!("an input can have at most {}M", MAX_INPUT >> 20))
}

/// What the search starts from.
#[derive(Debug, Clone, Default, clap::Args)]
#[command(next_help_heading = "Inputs")]
pub struct InputOptions {
    /// One starting input, literally; repeatable
    #[arg(long, value_name = "TEXT", allow_hyphen_values = true)]
    pub seed: Vec<OsString>,
    /// Starting inputs, a file or a folder; only read; repeatable
    #[arg(long, value_name = "PATH")]
    pub seeds: Vec<PathBuf>,
    /// The corpus, read and written, so that the same command resumes [default: corpus/NAME]
    #[arg(long, value_name = "DIR")]
    pub corpus: Option<PathBuf>,
    /// The longest input [default: 4096, or the longest seed]
    #[arg(long, value_name = "SIZE", value_parser = input_size)]
    pub max_input_size: Option<usize>,
    /// Tokens, in libFuzzer's and AFL's syntax; repeatable
    #[arg(long, value_name = "FILE")]
    pub dict: Vec<PathBuf>,
    /// The syntax of valid inputs, in EBNF or in Nautilus's JSON
    #[arg(long, value_name = "FILE")]
    pub grammar: Option<PathBuf>,
    /// Techniques to leave out, to measure what they bring
    #[arg(long, value_name = "LIST", value_delimiter = ',', hide = true)]
    pub disable: Vec<Technique>,
}

impl InputOptions {
    pub fn read_seeds(&self) -> Result<Vec<Vec<u8>>> {
        let mut seeds: Vec<_> = self
            .seed
            .iter()
            .map(|text| text.as_bytes().to_vec())
            .collect();
        for path in &self.seeds {
            ensure!(
                path.exists(),
                "--seeds {} does not exist; name a file or a folder",
                path.display()
            );
            seeds.extend(corpus::read_all(&files::walk(path)?)?);
        }
        Ok(seeds)
    }

    pub fn read_dictionaries(&self) -> Result<Vec<Vec<u8>>> {
        Ok(self
            .dict
            .iter()
            .map(|path| dictionary::read(path))
            .collect::<Result<Vec<_>>>()?
            .concat())
    }

    pub fn read_grammar(&self) -> Result<Option<Arc<Grammar>>> {
        self.grammar
            .as_deref()
            .map(|path| Grammar::read(path).map(Arc::new))
            .transpose()
    }

    pub fn corpus_path(&self, name: &str) -> PathBuf {
        self.corpus
            .clone()
            .unwrap_or_else(|| Path::new("corpus").join(name))
    }

    /// Opens the corpus, and makes a plan for one worker that runs until it is stopped.
    pub fn plan(
        &self,
        subject: &Subject,
        seeds: Vec<Vec<u8>>,
        console: &mut Console,
    ) -> Result<Plan> {
        for text in self.seed.iter().filter(|text| Path::new(text).exists()) {
            let word = text.to_string_lossy();
            console.warn(&format!(
                "--seed {0} is that text itself; to start from the file, use --seeds {0}",
                shell_word(&word)
            ));
        }
        if !self.seeds.is_empty() && seeds.len() == self.seed.len() {
            console.warn("--seeds names no files, so it adds no starting input");
        }
        let (folder, stored) = CorpusFolder::open(&self.corpus_path(&subject.name))?;
        for path in &self.seeds {
            Scan::of(path)?
                .warnings()
                .iter()
                .for_each(|warning| console.warn(warning));
        }
        folder
            .passed_over()
            .iter()
            .for_each(|warning| console.warn(warning));
        let sizes = || seeds.iter().chain(&stored).map(Vec::len);
        let max_size = self
            .max_input_size
            .unwrap_or_else(|| sizes().max().unwrap_or(0).max(DEFAULT_MAX_SIZE));
        if let long @ 1.. = sizes().filter(|&size| size > max_size).count() {
            let count = plural(long, "starting input");
            console.warn(&format!(
                "{count} longer than --max-input-size {max_size} will run whole once, then be cut"
            ));
        }
        Ok(Plan {
            disabled: self.disable.clone(),
            ..Plan::new(subject, folder, stored, seeds, max_size)
        })
    }
}

/// When the search ends. With none of these, that is at Ctrl-C.
#[derive(Debug, Clone, Default, clap::Args)]
#[command(next_help_heading = "When to stop [default: at Ctrl-C]")]
pub struct StopOptions {
    /// After this long: 30, 500ms, 10m, 2h
    #[arg(long, value_name = "D", value_parser = units::positive_duration)]
    pub time: Option<Duration>,
    /// After N mutated inputs, over all workers
    #[arg(long, value_name = "N", value_parser = units::count)]
    pub iterations: Option<u64>,
    /// After N inputs in a row without new coverage
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u64).range(1..))]
    pub plateau: Option<u64>,
    /// At the first finding
    #[arg(long)]
    pub stop_on_first: bool,
}
