//! Compiles C and C++ sources into a target: sanitizers, edge counters and the runtime.

mod arguments;
mod cached;
mod compiler;
mod instrument;
pub mod wrapper;

use std::ffi::OsString;
use std::path::{Path, PathBuf};
use std::process::Command;

pub(crate) use cached::build_cached;
pub use compiler::{Compiler, Language};
pub use instrument::{Instrumentation, Sanitizers};

use crate::error::{Context, Error, Result};

/// The most of a compiler's output that an error repeats; the first errors are the ones that matter.
const SHOWN_OUTPUT: usize = 16 << 10;

#[derive(Debug, Clone, Default)]
#[non_exhaustive]
pub struct Build {
    pub sources: Vec<PathBuf>,
    pub instrumentation: Instrumentation,
    /// The user's own compiler and linker flags, which come last and so win.
    pub flags: Vec<OsString>,
}

impl Build {
    pub fn new(sources: Vec<PathBuf>) -> Self {
        Self { sources, ..Self::default() }
    }

    /// The compiler that links: the C++ one as soon as one source is C++.
    pub fn compiler(&self) -> Result<Compiler> {
        let has_cxx = self.sources.iter().any(|source| Language::of(source) == Some(Language::Cxx));
        Compiler::find(if has_cxx { Language::Cxx } else { Language::C })
    }

    /// Builds `output`, and returns the compiler's warnings.
    pub fn run(&self, output: &Path) -> Result<String> {
        self.check_paths(output)?;
        let linker = self.compiler()?;
        let objects = tempfile::tempdir().to("make a folder in", std::env::temp_dir())?;
        let mut warnings = String::new();
        let mut link = self.command(&linker)?;
        link.args(self.instrumentation.link_flags_before()?);
        for (number, source) in self.sources.iter().enumerate() {
            if linker.language() == Language::Cxx && Language::of(source) == Some(Language::C) {
                let object = self.object_path(objects.path(), output, source, number);
                warnings += &execute(&mut self.compile_c(source, &object)?)?;
                link.arg(object);
            } else {
                link.arg(source);
            }
        }
        link.args(&self.flags).args(self.instrumentation.link_flags_after(&linker)?).arg("-o").arg(output);
        Ok(warnings + &execute(&mut link).map_err(explain_missing_entry)?)
    }

    fn check_paths(&self, output: &Path) -> Result<()> {
        let written = output.canonicalize().ok();
        for source in &self.sources {
            if Some(source.canonicalize().to("read the source file", source)?) == written {
                return Err(Error::Usage(format!("-o {} would overwrite a source file", output.display())));
            }
        }
        match output.parent().filter(|folder| !folder.as_os_str().is_empty()) {
            Some(folder) => std::fs::create_dir_all(folder).to("create", folder),
            None => Ok(()),
        }
    }

    fn command(&self, compiler: &Compiler) -> Result<Command> {
        let mut command = compiler.command();
        // gcov's lines only match the source when nothing is optimized away.
        command.arg(if self.instrumentation.lines { "-O0" } else { "-O2" });
        command.args(self.instrumentation.compile_flags(compiler)?);
        Ok(command)
    }

    /// gcov's notes land beside the object, so with them the object goes beside the program.
    fn object_path(&self, scratch: &Path, output: &Path, source: &Path, number: usize) -> PathBuf {
        let mut path =
            if self.instrumentation.lines { output.into() } else { scratch.join("c").into_os_string() };
        path.push(format!("-{number}-"));
        path.push(source.file_stem().unwrap_or_default());
        path.push(".o");
        path.into()
    }

    /// Compiles one C source of a C++ program, without the flags that are for C++ or the linker.
    fn compile_c(&self, source: &Path, object: &Path) -> Result<Command> {
        let applies = |flag: &&OsString| {
            let text = flag.to_string_lossy();
            let is_input = [".a", ".o", ".so"].iter().any(|suffix| text.ends_with(suffix));
            !(is_input || text.starts_with("-std=") && text.contains("++"))
        };
        let mut command = self.command(&Compiler::find(Language::C)?)?;
        command.args(self.flags.iter().filter(applies)).arg("-c").arg(source).arg("-o").arg(object);
        Ok(command)
    }
}

fn execute(command: &mut Command) -> Result<String> {
    let finished = command.output().to("run the compiler", command.get_program())?;
    let mut output = String::from_utf8_lossy(&finished.stderr).into_owned();
    output.truncate(output.floor_char_boundary(SHOWN_OUTPUT));
    if finished.status.success() {
        return Ok(output);
    }
    let words = std::iter::once(command.get_program()).chain(command.get_args());
    let words: Vec<_> = words.map(|word| word.to_string_lossy()).collect();
    Err(Error::Compile { command: words.join(" "), output: output.trim_end().to_owned() })
}

fn explain_missing_entry(error: Error) -> Error {
    match error {
        Error::Compile { output, .. }
            if output.contains("undefined") && output.contains("LLVMFuzzerTestOneInput") =>
        {
            Error::Usage(
                "the sources define neither `main` nor `int LLVMFuzzerTestOneInput(const uint8_t *data, \
                 size_t size)`; add one (in C++, declare the harness extern \"C\")"
                    .to_owned(),
            )
        }
        other => other,
    }
}
