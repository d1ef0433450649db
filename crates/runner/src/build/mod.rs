//! Compiles C and C++ sources into a target: sanitizers, edge counters and the runtime.

pub mod afl_macros;
mod arguments;
mod artifact;
mod cached;
pub mod cargo;
mod ccache;
mod compiler;
mod concessions;
mod exports;
mod fingerprint;
mod instrument;
mod keep_alive;
pub mod library;
mod linker;
mod neighbours;
pub mod oss_fuzz;
pub mod outputs;
mod probe;
pub mod project;
mod rebase;
mod response_file;
pub mod shell;
mod staged;
pub mod wrapper;

use std::ffi::OsString;
use std::path::{Path, PathBuf};

pub use artifact::Artifact;
use cached::build_cached;
use cgfuzz_base::error::{Context, Error, Result};
pub use compiler::{Compiler, Language};
pub(crate) use instrument::omits_sanitizer;
pub use instrument::{Instrumentation, PROVIDER_HEADER};
use linker::Words;
pub(crate) use neighbours::link_neighbours;
pub use rebase::flags_under;

/// The most of a compiler's output that an error repeats; the first errors are the ones that matter.
const SHOWN_OUTPUT: usize = 16 << 10;

/// Whether the file is one that cgfuzz compiles: C, C++ or Rust.
pub fn is_source(path: &Path) -> bool {
    Language::of(path).is_some() || cargo::is_source(path)
}

/// What a program is built from.
#[derive(Debug, Clone, Default)]
#[non_exhaustive]
pub struct Recipe {
    pub sources: Vec<PathBuf>,
    pub instrumentation: Instrumentation,
    /// The user's own compiler and linker flags, which come last and so win.
    pub flags: Vec<OsString>,
    /// Some of the sources are objects that were compiled from C++.
    pub(crate) has_cxx_objects: bool,
}

impl Recipe {
    pub fn new(sources: Vec<PathBuf>) -> Self {
        Self {
            sources,
            ..Self::default()
        }
    }

    /// The compiler that links: the C++ one as soon as one source is C++.
    pub fn compiler(&self) -> Result<Compiler> {
        let has_cxx = self.has_cxx_objects
            || self
                .sources
                .iter()
                .any(|source| Language::of(source) == Some(Language::Cxx));
        Compiler::find(if has_cxx { Language::Cxx } else { Language::C })
    }

    /// Builds the program in the cache, unless it is there. `on_build` is told before a compile.
    pub(crate) fn make(&self, on_build: &mut dyn FnMut(&str)) -> Result<Artifact> {
        let program = build_cached(self, on_build)?;
        let artifact = Artifact::read(&program, &self.sources[0])?;
        Ok(Artifact {
            built_with: Some(self.compiler()?.to_string()),
            ..artifact
        })
    }

    /// Builds `output`, and returns the compiler's warnings.
    pub fn run(&self, output: &Path) -> Result<String> {
        Ok(self.compile(output)?.stderr)
    }

    fn compile(&self, output: &Path) -> Result<Printed> {
        self.check_paths(output)?;
        let linker = self.compiler()?;
        let objects = tempfile::tempdir().to("make a folder in", std::env::temp_dir())?;
        let mut warnings = String::new();
        let mut link = self.compile_flags(&linker)?;
        link.extend(self.instrumentation.link_flags_before()?);
        for (number, source) in self.sources.iter().enumerate() {
            if linker.language() == Language::Cxx && Language::of(source) == Some(Language::C) {
                let object = self.object_path(objects.path(), output, source, number);
                warnings += &self.compile_object(source, &object)?.stderr;
                link.push(object.into());
            } else {
                link.push(source.into());
            }
        }
        link.push("-rdynamic".into());
        link.extend(self.usable_flags()?);
        link.extend(self.instrumentation.link_flags_after(&linker)?);
        link.extend(["-o".into(), output.into()]);
        let printed = self
            .execute(&linker, &link)
            .map_err(explain_missing_entry)?;
        Ok(Printed {
            stderr: warnings + &printed.stderr,
            ..printed
        })
    }

    /// The user's flags, without what would lose the edge counters or hide the runtime.
    fn usable_flags(&self) -> Result<Vec<OsString>> {
        let mut words = Words::parse(&self.flags)?;
        arguments::drop_what_hinders_counters(&mut words)?;
        exports::keep_visible(&mut words)?;
        Ok(words.spelled())
    }

    /// The text of all sources, those among the flags too. `None` if the preprocessor fails.
    fn preprocessed(&self) -> Result<Option<Vec<u8>>> {
        let compiler = self.compiler()?;
        let mut command = compiler.command();
        command
            .args(self.compile_flags(&compiler)?)
            .args(&self.sources)
            .args(&self.flags)
            .arg("-E");
        let finished = command
            .output()
            .to("run the compiler", command.get_program())?;
        Ok(finished.status.success().then_some(finished.stdout))
    }

    /// Fails if a source is missing or would be overwritten, and makes the folder of `output`.
    pub fn check_paths(&self, output: &Path) -> Result<()> {
        let written = output.canonicalize().ok();
        let mut is_source = false;
        for source in &self.sources {
            is_source |= Some(source.canonicalize().to("read the source file", source)?) == written;
        }
        // An existing C or C++ file is refused too: in `-o parser.c harness.c`, the output was forgotten.
        if is_source || self::is_source(output) && output.exists() {
            return Err(Error::Usage(format!(
                "-o {} would overwrite a source file",
                output.display()
            )));
        }
        match output
            .parent()
            .filter(|folder| !folder.as_os_str().is_empty())
        {
            Some(folder) => std::fs::create_dir_all(folder).to("create", folder),
            None => Ok(()),
        }
    }

    fn compile_flags(&self, compiler: &Compiler) -> Result<Vec<OsString>> {
        // gcov's lines only match the source when nothing is optimized away.
        let level = if self.instrumentation.lines {
            "-O0"
        } else {
            "-O2"
        };
        Ok([
            vec![level.into()],
            self.instrumentation.compile_flags(compiler)?,
        ]
        .concat())
    }

    /// The `.gcno` file is written beside the object, so in a gcov build the object goes beside the program.
    fn object_path(&self, scratch: &Path, output: &Path, source: &Path, number: usize) -> PathBuf {
        let mut path = if self.instrumentation.lines {
            output.into()
        } else {
            scratch.join("c").into_os_string()
        };
        path.push(format!("-{number}-"));
        path.push(source.file_stem().unwrap_or_default());
        path.push(".o");
        path.into()
    }

    /// Compiles one source, without the flags that are for the linker or for the other language.
    fn compile_object(&self, source: &Path, object: &Path) -> Result<Printed> {
        let language = Language::of(source).unwrap_or(Language::C);
        let applies = |flag: &&OsString| {
            let text = flag.to_string_lossy();
            let is_input = [".a", ".o", ".so"]
                .iter()
                .any(|suffix| text.ends_with(suffix));
            !is_input && language.takes(flag)
        };
        let compiler = Compiler::find(language)?;
        let mut words = self.compile_flags(&compiler)?;
        words.extend(self.usable_flags()?.iter().filter(applies).cloned());
        words.extend(["-c".into(), source.into(), "-o".into(), object.into()]);
        self.execute(&compiler, &words)
    }

    fn execute(&self, compiler: &Compiler, words: &[OsString]) -> Result<Printed> {
        let run = |words: &[OsString]| {
            let mut command = compiler.command();
            command
                .args(words)
                .output()
                .to("run the compiler", command.get_program())
        };
        let finished = staged::compile(compiler, &self.instrumentation.sanitizers, words, run)?;
        let stderr = shorten(&String::from_utf8_lossy(&finished.stderr));
        if finished.status.success() {
            return Ok(Printed {
                stdout: String::from_utf8_lossy(&finished.stdout).into_owned(),
                stderr,
            });
        }
        let words = words.iter().map(|word| word.to_string_lossy());
        // AFL++'s macros would double the command's length, and say nothing of its failure.
        let words: Vec<_> = words
            .filter(|word| !afl_macros::is_definition(word))
            .collect();
        let command = format!("{compiler} {}", words.join(" "));
        Err(Error::Compile {
            command,
            output: stderr.trim_end().to_owned(),
        })
    }
}

struct Printed {
    stdout: String,
    stderr: String,
}

/// Cuts a compiler's output to `SHOWN_OUTPUT`. Warnings go first, so that they cannot push the errors out.
fn shorten(output: &str) -> String {
    let signs = [
        "error: ",
        "undefined reference",
        "multiple definition",
        "ld: ",
    ];
    let first_error = signs.iter().filter_map(|sign| output.find(sign)).min();
    let start = first_error
        .filter(|&at| output.len() > SHOWN_OUTPUT && at > SHOWN_OUTPUT / 2)
        .and_then(|at| output[..at].rfind('\n'))
        .map_or(0, |end| end + 1);
    let rest = &output[start..];
    let note = if start > 0 {
        "(earlier warnings are left out)\n"
    } else {
        ""
    };
    format!("{note}{}", &rest[..rest.floor_char_boundary(SHOWN_OUTPUT)])
}

/// The linker misses the harness only because our `main` calls it, so its words would puzzle.
fn explain_missing_entry(error: Error) -> Error {
    const ADVICE: &str = "the sources define neither `main` nor `int LLVMFuzzerTestOneInput(const uint8_t *data, \
                          size_t size)`; add one (in C++, declare the harness extern \"C\")";
    let Error::Compile {
        command,
        mut output,
    } = error
    else {
        return error;
    };
    if linker::misses_harness(&output) {
        output = format!("{output}\n{ADVICE}");
    }
    Error::Compile { command, output }
}
