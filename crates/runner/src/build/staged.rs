//! Compiles with clang in two steps, so that `keep_alive` can work on the IR between them.
//!
//! The first step turns each source into IR. The second is the command as it was, under a virtual file
//! system in which each source's name leads to its IR, so that no output and no report names a scratch file.

use std::ffi::{OsStr, OsString};
use std::fs::{self, File};
use std::io::{BufReader, BufWriter, Write};
use std::path::{Path, PathBuf};
use std::process::{Output, Stdio};

use cgfuzz_base::error::{Context, Result};
use serde_json::json;

use super::linker::{Word, Words, matches};
use super::{Compiler, Language, keep_alive, response_file};
use crate::sanitizer::Sanitizers;

/// These rule out two steps: clang generates no code, or the first step would misname its extra output files.
const SINGLE_STEP_OPTIONS: &str = "-E -M -MM -MJ -fsyntax-only --precompile --analyze -emit-llvm -emit-ast -### \
    --coverage -coverage -ftest-coverage -save-temps -fmodule-output -emit-pch";

/// A C or C++ input.
pub(super) struct SourceArgument {
    /// Its index among the words.
    at: usize,
    pub path: PathBuf,
    /// The value of the last `-x` before it, or `none`.
    pub language: OsString,
}

/// A command's sources, and what it takes to compile each of them alone.
#[derive(Default)]
pub(super) struct Compilation {
    pub sources: Vec<SourceArgument>,
    last_input: usize,
    /// The words that are not an input, about the output or for the linker.
    pub flags: Vec<OsString>,
    output: Option<PathBuf>,
}

impl Compilation {
    pub fn of(words: &Words) -> Self {
        let mut line = Self::default();
        let mut language = OsStr::new("none");
        for (at, word) in words.list.iter().enumerate() {
            if let Some(named) = word.value_of("-x") {
                language = named;
            } else if let Some(output) = word.value_of("-o").or(word.value_of("--output")) {
                line.output = Some(output.into());
            } else if let Some(path) = word.input() {
                line.last_input = at;
                line.sources
                    .extend(is_source(path, language).then(|| SourceArgument {
                        at,
                        path: path.to_owned(),
                        language: language.to_owned(),
                    }));
            } else if !word.is("-c") && !matches!(word, Word::Linker(_)) {
                line.flags.extend(word.spelled());
            }
        }
        line
    }

    fn has(&self, prefixes: &[&str]) -> bool {
        self.flags.iter().any(|flag| {
            prefixes
                .iter()
                .any(|prefix| flag.to_string_lossy().starts_with(prefix))
        })
    }

    fn needs_two_steps(&self) -> bool {
        let flags = || self.flags.iter().map(|flag| flag.to_string_lossy());
        let is_optimized = flags()
            .rfind(|flag| flag.starts_with("-O"))
            .is_some_and(|level| level != "-O0");
        let forbids =
            |flag: &str| matches(SINGLE_STEP_OPTIONS, flag.split('=').next().unwrap_or(flag));
        is_optimized && !self.sources.is_empty() && !flags().any(|flag| forbids(&flag))
    }

    /// Names the `-MD` file and its make target, which clang cannot derive: the first step writes to stdout.
    fn dependency_flags(&self, source: &Path) -> Vec<OsString> {
        let object = || Path::new(source.file_name().unwrap_or_default()).with_extension("o");
        let output = self.output.clone().unwrap_or_else(object);
        let mut flags = Vec::new();
        if self.has(&["-MD", "-MMD"]) && !self.has(&["-MF"]) {
            flags.extend(["-MF".into(), output.with_extension("d").into()]);
        }
        if self.has(&["-MD", "-MMD", "-Wp,-MD", "-Wp,-MMD"]) && !self.has(&["-MT", "-MQ"]) {
            flags.extend(["-MQ".into(), output.into()]);
        }
        flags
    }
}

/// Whether this is a C or C++ source that the virtual file system can redirect: a file with a UTF-8 path.
fn is_source(path: &Path, language: &OsStr) -> bool {
    let is_c = if language == "none" {
        Language::of(path).is_some()
    } else {
        language == "c" || language == "c++"
    };
    is_c && path != "-"
        && path.is_file()
        && std::path::absolute(path).is_ok_and(|path| path.to_str().is_some())
}

/// Compiles `words`, in two steps if need be. `run` runs the compiler for the last or only one.
pub(super) fn compile(
    compiler: &Compiler,
    sanitizers: &Sanitizers,
    words: &[OsString],
    run: impl FnOnce(&[OsString]) -> Result<Output>,
) -> Result<Output> {
    if !compiler.is_clang() || !sanitizers.checks_accesses() {
        return run(words);
    }
    let mut parsed = Words::parse(words)?;
    let line = Compilation::of(&parsed);
    if !line.needs_two_steps() {
        return run(words);
    }
    let folder = tempfile::tempdir().to("make a folder in", std::env::temp_dir())?;
    let mut warnings = Vec::new();
    let mut redirections = Vec::new();
    for source in &line.sources {
        let path = &source.path;
        let ir = folder.path().join(format!("{}.ll", source.at));
        let mut first = line.flags.clone();
        first.extend(line.dependency_flags(path));
        first.extend(
            [
                "-S",
                "-emit-llvm",
                "-Xclang",
                "-disable-llvm-passes",
                "-o",
                "-",
                "-x",
            ]
            .map(OsString::from),
        );
        first.extend([source.language.clone(), path.into()]);
        let finished = emit_ir(compiler, &first, &ir)?;
        warnings.extend(finished.stderr);
        if !finished.status.success() {
            return Ok(Output {
                stderr: warnings,
                ..finished
            });
        }
        let name = std::path::absolute(path).to("find", path)?;
        redirections
            .push(json!({"type": "file", "name": name, "external-contents": ir.to_string_lossy()}));
    }
    let overlay = folder.path().join("overlay.json");
    let description = json!({"version": 0, "use-external-names": false, "roots": redirections});
    fs::write(&overlay, description.to_string()).to("write", &overlay)?;
    let list = &mut parsed.list;
    for SourceArgument { at, language, .. } in line.sources.into_iter().rev() {
        // clang warns of a `-x` that no input follows.
        if at != line.last_input {
            list.insert(at + 1, Word::Pair("-x".into(), language));
        }
        list.insert(at, Word::Pair("-x".into(), "ir".into()));
    }
    list.extend(
        ["-ivfsoverlay".into(), overlay.into()].map(|word| Word::Pair("-Xclang".into(), word)),
    );
    let finished = run(&parsed.spelled())?;
    warnings.extend(&finished.stderr);
    Ok(Output {
        stderr: warnings,
        ..finished
    })
}

fn emit_ir(compiler: &Compiler, words: &[OsString], ir: &Path) -> Result<Output> {
    // The words may have come from a response file, and be too long for a command line.
    let response = ir.with_extension("words");
    fs::write(&response, response_file::join(words)).to("write", &response)?;
    let mut argument = OsString::from("@");
    argument.push(&response);
    let messages = ir.with_extension("messages");
    let mut command = compiler.command();
    command
        .arg(argument)
        .stdout(Stdio::piped())
        .stderr(File::create(&messages).to("write", &messages)?);
    let mut output = BufWriter::new(File::create(ir).to("write", ir)?);
    let mut child = command
        .spawn()
        .to("run the compiler", compiler.to_string())?;
    let rewritten = child.stdout.take().map_or(Ok(()), |text| {
        keep_alive::rewrite(BufReader::new(text), &mut output, compiler.major_version())
            .and_then(|()| output.flush())
    });
    let finished = child
        .wait_with_output()
        .to("run the compiler", compiler.to_string())?;
    rewritten.to("write", ir)?;
    Ok(Output {
        stderr: fs::read(&messages).to("read", &messages)?,
        ..finished
    })
}
