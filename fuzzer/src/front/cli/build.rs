//! `cgfuzz build`: compiles a target.

use std::ffi::OsString;
use std::path::PathBuf;

use anyhow::Result;
use cgfuzz_base::console::Console;
use cgfuzz_base::text::shell_word;
use cgfuzz_runner::Sanitizers;
use cgfuzz_runner::build::Recipe;
use cgfuzz_triage::cli::findings::program_name;
use cgfuzz_triage::cli::print_json;

/// Compile a target, with the compiler in CC or CXX, else clang, else gcc
#[derive(Debug, clap::Args)]
#[command(after_help = "\
Examples:
  cgfuzz build harness.c parser.c -o fuzz-parser
  cgfuzz build harness.cc -o fast --sanitize none -- -Iinclude -lz")]
pub struct Args {
    /// C and C++ sources, objects and archives, with a `main` or an LLVMFuzzerTestOneInput
    #[arg(required = true, value_name = "SOURCE")]
    sources: Vec<PathBuf>,
    /// The program to write
    #[arg(short, long, value_name = "BIN")]
    output: PathBuf,
    /// address,undefined, or memory, thread or none
    #[arg(long, value_name = "LIST", default_value_t)]
    sanitize: Sanitizers,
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

pub fn run(args: Args) -> Result<()> {
    let mut build = Recipe::new(args.sources);
    build.instrumentation.sanitizers = args.sanitize.clone();
    build.instrumentation.lines = args.coverage;
    build.flags = args.flags;
    let warnings = build.run(&args.output)?;
    let console = Console::new();
    let compiler = build.compiler()?.to_string();
    let output = args.output.to_string_lossy();
    if !warnings.is_empty() {
        console.note(&warnings);
    }
    let next = format!(
        "{} run --target {}",
        shell_word(&program_name()),
        shell_word(&output)
    );
    console.note(&format!(
        "built {output} with {compiler} (sanitizers: {}); to fuzz it: {next}",
        args.sanitize
    ));
    if args.json {
        let sanitizers: Vec<_> = args.sanitize.names().collect();
        print_json(
            &serde_json::json!({"format": 1, "output": output, "compiler": compiler, "sanitizers": sanitizers}),
        )?;
    }
    Ok(())
}
