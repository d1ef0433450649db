//! A library that is compiled once, and then linked with many drafts of a harness.

use std::collections::BTreeSet;
use std::ffi::OsString;
use std::path::{Path, PathBuf};
use std::process::Command;

use cgfuzz_base::error::{Error, Result};
use cgfuzz_base::threads;

use super::linker::{Word, Words, undefined_symbols};
use super::{Compiler, Language, Recipe};

/// Without inlining, each function that is reached has edges of its own. It also compiles sooner.
const OPTIMIZATION: [&str; 2] = ["-O1", "-fno-inline"];

#[derive(Debug, Clone, Default)]
pub struct Library {
    /// Those that `compile` has yet to turn into objects.
    pub sources: Vec<PathBuf>,
    /// For compiling a source or a harness.
    pub compile_flags: Vec<OsString>,
    pub(super) objects: Vec<PathBuf>,
    pub(super) has_cxx_objects: bool,
    pub(super) has_only_cxx_objects: bool,
    /// Archives, shared libraries and the linker's options.
    pub(super) link_flags: Vec<OsString>,
}

/// How a link has ended.
pub enum Linked {
    Whole,
    /// These symbols are defined nowhere. C++ ones are demangled.
    Lacking(BTreeSet<String>),
}

fn is_cxx(source: &Path) -> bool {
    Language::of(source) == Some(Language::Cxx)
}

impl Library {
    /// Sorts the words of a compiler's command line into sources and flags.
    pub fn of_words(words: &[OsString]) -> Result<Self> {
        let mut library = Self::default();
        for word in Words::parse(words)?.list {
            if let Some(path) = word.input() {
                if !path.is_file() {
                    return Err(Error::Usage(format!(
                        "the source {} does not exist or is no file; after `--`, give the library's sources and flags",
                        path.display()
                    )));
                } else if Language::of(path).is_some() {
                    library.sources.push(path.to_owned());
                } else {
                    library.link_flags.push(path.into());
                }
            } else if matches!(word, Word::Linker(_))
                || word.library().is_some()
                || word.value_of("-L").is_some()
            {
                library.link_flags.extend(word.spelled());
            } else if word.value_of("-o").is_none() && !word.is("-c") {
                library.compile_flags.extend(word.spelled());
            }
        }
        Ok(library)
    }

    /// Whether there is any code besides that in headers.
    pub fn has_code(&self) -> bool {
        !(self.sources.is_empty() && self.objects.is_empty())
    }

    /// Whether it has code, and all of that is C++.
    pub fn has_only_cxx(&self) -> bool {
        self.has_code()
            && (self.objects.is_empty() || self.has_only_cxx_objects)
            && self.sources.iter().all(|source| is_cxx(source))
    }

    /// Compiles the sources into `folder`. `on_source` is told of each.
    pub fn compile(
        &mut self,
        folder: &Path,
        workers: usize,
        on_source: &(dyn Fn(&Path) + Sync),
    ) -> Result<()> {
        let mut recipe = Recipe::new(Vec::new());
        recipe.flags = OPTIMIZATION.map(OsString::from).to_vec();
        recipe.flags.extend(self.compile_flags.iter().cloned());
        let object = |number: usize| folder.join(format!("library-{number}.o"));
        let compile = |number, source: &PathBuf| {
            on_source(source);
            recipe.compile_object(source, &object(number))
        };
        threads::map_in_parallel(&self.sources, workers, || false, compile)?;
        self.has_only_cxx_objects = self.has_only_cxx();
        self.has_cxx_objects |= self.sources.iter().any(|source| is_cxx(source));
        self.objects.extend((0..self.sources.len()).map(object));
        self.sources.clear();
        Ok(())
    }

    /// The compiler with the flags under which the library's headers are read.
    pub fn command(&self, compiler: &Compiler) -> Result<Command> {
        let flags = self.compile_flags.iter();
        let mut command = compiler.command();
        command
            .env("LC_ALL", "C")
            .args(Recipe::default().instrumentation.compile_flags(compiler)?)
            .args(flags.filter(|flag| compiler.language().takes(flag)))
            .args(["-O0", "-fdiagnostics-color=never"]);
        Ok(command)
    }

    /// Links the library with the object of a harness in this language.
    pub fn link(&self, harness: &Path, language: Language, output: &Path) -> Result<Linked> {
        // The library comes first, so that its counters have the same numbers in each program.
        let mut recipe = Recipe::new([&self.objects[..], &[harness.to_owned()]].concat());
        recipe.has_cxx_objects = self.has_cxx_objects || language == Language::Cxx;
        let for_both = self.compile_flags.iter().filter(|flag| {
            let text = flag.to_string_lossy();
            ["-f", "-m", "-pthread", "-stdlib=", "--sysroot="]
                .iter()
                .any(|start| text.starts_with(start))
        });
        recipe.flags = for_both.chain(&self.link_flags).cloned().collect();
        match recipe.run(output) {
            Err(Error::Compile { output, .. }) if undefined_symbols(&output).next().is_some() => {
                let symbols = undefined_symbols(&output).map(str::to_owned);
                Ok(Linked::Lacking(symbols.collect()))
            }
            linked => linked.map(|_| Linked::Whole),
        }
    }
}
