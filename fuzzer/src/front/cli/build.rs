//! `cgfuzz build`: compiles a target.

use std::ffi::OsString;
use std::fs;
use std::path::PathBuf;

use anyhow::{Result, ensure};
use cgfuzz_base::console::Console;
use cgfuzz_base::error::Context;
use cgfuzz_base::text::shell_word;
use cgfuzz_runner::build::{self, Recipe, cargo};
use cgfuzz_runner::{Sanitizers, Spec, Target};
use cgfuzz_triage::cli::findings::program_name;
use cgfuzz_triage::cli::print_json;
use cgfuzz_triage::cli::project::ProjectOptions;

/// Compile a target, with the compiler in CC or CXX, else clang, else gcc
#[derive(Debug, clap::Args)]
#[command(after_help = "\
Examples:
  cgfuzz build harness.c parser.c -o fuzz-parser
  cgfuzz build harness.cc -o fast --sanitize none -- -Iinclude -lz
  cgfuzz build fuzz/parse.c -o parse --project .    with the code of this CMake, Meson or make project
  cgfuzz build fuzz/fuzz_targets/parse.rs -o parse")]
pub struct Args {
    /// C and C++ sources, objects and archives, with a `main` or an LLVMFuzzerTestOneInput; or one cargo-fuzz harness
    #[arg(required = true, value_name = "SOURCE")]
    sources: Vec<PathBuf>,
    /// The program to write
    #[arg(short, long, value_name = "BIN")]
    output: PathBuf,
    /// address,undefined (the default), or memory, thread or none
    #[arg(long, value_name = "LIST")]
    sanitize: Option<Sanitizers>,
    #[command(flatten)]
    project: ProjectOptions,
    /// Count gcov lines as well as edges
    #[arg(long)]
    coverage: bool,
    /// Print one JSON object
    #[arg(long)]
    json: bool,
    /// Flags for the compiler and the linker
    #[arg(last = true, value_name = "FLAGS")]
    flags: Vec<OsString>,
}

impl Args {
    /// Builds the program, and returns its compiler and its sanitizers.
    fn build(&self, console: &Console) -> Result<(String, Sanitizers)> {
        let mut recipe = Recipe::new(self.sources.clone());
        recipe.instrumentation.sanitizers = self.sanitize.clone().unwrap_or_default();
        recipe.instrumentation.lines = self.coverage;
        recipe.flags.clone_from(&self.flags);
        self.project.check()?;
        let project = self.project.over(None);
        let first = &self.sources[0];
        if project.is_none() && !self.sources.iter().any(|source| cargo::is_source(source)) {
            let warnings = recipe.run(&self.output)?;
            if !warnings.is_empty() {
                console.note(&warnings);
            }
            return Ok((
                recipe.compiler()?.to_string(),
                recipe.instrumentation.sanitizers,
            ));
        }
        ensure!(
            build::is_source(first)
                && (self.sources.len() == 1
                    || self.sources.iter().all(|source| !cargo::is_source(source))),
            "give the harness first, and a Rust one alone"
        );
        recipe.check_paths(&self.output)?;
        let others = self.sources[1..].iter().map(|source| source.as_os_str());
        let flags = others.chain(self.flags.iter().map(OsString::as_os_str));
        let mut spec = Spec::new(first);
        spec.sanitize.clone_from(&self.sanitize);
        spec.coverage = self.coverage;
        spec.flags = flags
            .map(|flag| flag.to_string_lossy().into_owned())
            .collect();
        spec.project = project;
        let shown = first.display();
        let artifact = Target::open(&spec, &mut |what| {
            console.note(&format!("{shown} is {what}"));
        })?
        .artifact;
        // A program that is running cannot be written to, but it can be replaced.
        let _ = fs::remove_file(&self.output);
        fs::copy(artifact.runnable_path(), &self.output).to("write", &self.output)?;
        Ok((artifact.built_with.unwrap_or_default(), artifact.sanitizers))
    }
}

pub fn run(args: &Args) -> Result<()> {
    let console = Console::new();
    let (compiler, sanitizers) = args.build(&console)?;
    let output = args.output.to_string_lossy();
    let next = format!(
        "{} run --target {}",
        shell_word(&program_name()),
        shell_word(&output)
    );
    console.note(&format!(
        "built {output} with {compiler} (sanitizers: {sanitizers}); to fuzz it: {next}"
    ));
    if args.json {
        let sanitizers: Vec<_> = sanitizers.names().collect();
        print_json(
            &serde_json::json!({"format": 1, "output": output, "compiler": compiler, "sanitizers": sanitizers}),
        )?;
    }
    Ok(())
}
